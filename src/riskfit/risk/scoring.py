"""Passes that score predictions under a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from math import exp, nan
from operator import add
from typing import TypeAlias

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling, unscaled
from riskfit.losses import Family, Logistic, Loss, Predictions
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.partition import reduce_cluster_sums
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.risk.bands import Bands, make_bands
from riskfit.risk.calibration import Calibration, calibration_sums, make_calibration
from riskfit.risk.estimate import Risk, make_risk
from riskfit.risk.histogram import Grid, Histogram, histogram
from riskfit.risk.mean import Mean
from riskfit.risk.moments import LossMoments, cluster_moments, loss_moments
from riskfit.risk.serial import NeighbourSums, neighbour_sums

# Gives each of a block's rows a prediction. It must pickle.
Predict: TypeAlias = Callable[[Block], Predictions]


@dataclass(frozen=True, slots=True, eq=False)
class FitLosses:
    """A fit's losses on its training rows, both as fitted and as held out.

    Attributes:
        held_out: The moments of the rows' held-out losses or, with clusters, of the clusters'.
        scored: How many rows a held-out fit could predict.
        training: The mean loss of the fit itself.
        baseline: The mean held-out loss of the best constant.
        bands: The held-out residuals, for prediction intervals.
        clusters: How many clusters there are, if the rows have any.
        serial_correlation: The residuals' lag-1 correlation, or NaN if a test found none.
        calibration: Under a loss with a link, the predictions beside what happened.
    """

    held_out: LossMoments
    scored: int
    training: Mean
    baseline: Mean
    bands: Bands
    clusters: int | None = None
    serial_correlation: float = nan
    calibration: Calibration | None = None


def predictions_of(predictor: Predictor, block: Block) -> Predictions:
    return block.predictions(predictor.residuals(block))


def block_losses(loss: Loss, scaling: Scaling, predict: Predict, block: Block) -> LossMoments:
    return _moments(loss, predict(block), scaling.weights(block))


def score_fit(
    rows: Rows,
    loss: Loss,
    predictor: Predictor,
    held_out: Predict,
    baseline: Predict,
    grid: Grid,
    key: str | None,
    inflation: float | None = None,
) -> FitLosses:
    """Score the fit, its held-out predictions and the baseline. Clusters take a second pass.

    Given an `inflation`, the bands are of the fit's own errors times that, not of held-out ones.
    """
    centre = rows.first(partial(_usual_error, loss, predictor))
    summarise = partial(_score_block, loss, predictor, held_out, baseline, grid, centre, inflation)
    merge = merge_each(_MERGE_LOSSES, Histogram.merge, NeighbourSums.merge, add)
    (training, by_row, constant), counts, neighbours, sums = rows.reduce(
        summarise, merge, "Estimating the risk"
    )
    bands, means = make_bands(grid, counts), (training.average, constant.average)
    calibration = make_calibration(sums, isinstance(loss, Logistic)) if len(sums) else None
    if key is None:
        return FitLosses(
            by_row, by_row.count, *means, bands, None, neighbours.correlation(), calibration
        )
    by_cluster, clusters = losses_by_cluster(rows, key, loss, predictor.scaling, held_out, by_row)
    return FitLosses(by_cluster, by_row.count, *means, bands, clusters, nan, calibration)


def new_rows_risk(
    rows: Rows, loss: Loss, predict: Predict, by_row: LossMoments | None = None
) -> Risk:
    """The risk of predictions for rows that played no part in them, by cluster if they have one.

    `by_row` spares a pass, if the rows' losses have been summed already.
    """
    scaling, clustered = rows.first(partial(unscaled, rows.layout)), rows.first(_is_clustered)
    if by_row is None or (clustered and rows.known_count is None):
        by_row = rows.reduce(
            partial(block_losses, loss, scaling, predict), LossMoments.merge, "Scoring"
        )
    if not clustered:
        return make_risk(loss, by_row)
    by_cluster, _ = losses_by_cluster(rows, CLUSTER, loss, scaling, predict, by_row)
    if by_cluster.count < 2:
        raise RiskfitError("These rows are a single cluster, and an interval needs at least two.")
    return make_risk(loss, by_cluster, clustered_rows=by_row.count)


_MERGE_LOSSES = merge_each(*[LossMoments.merge] * 3)


def _is_clustered(block: Block) -> bool:
    return CLUSTER in block.keys


def _moments(loss: Loss, predictions: Predictions, weights: Floats | None) -> LossMoments:
    with np.errstate(over="ignore"):
        losses, exponent = loss.scaled_losses(predictions)
    return loss_moments(losses, weights, exponent)


def _usual_error(loss: Loss, predictor: Predictor, block: Block) -> float:
    """The median error of the first rows, which centres the test of serial correlation."""
    return float(np.median(loss.errors(predictions_of(predictor, block.between(0, 4096)))))


def _score_block(
    loss: Loss,
    predictor: Predictor,
    held_out: Predict,
    baseline: Predict,
    grid: Grid,
    centre: float,
    inflation: float | None,
    block: Block,
) -> tuple[tuple[LossMoments, ...], Histogram, NeighbourSums, Floats]:
    # Short runs of rows stay in the cache, and reuse their memory.
    scaling, step = predictor.scaling, max(1 << 15, 64 * predictor.scaling.width)
    fitted, residuals = np.empty((2, block.size))
    moments, neighbours, calibration = [], [], []
    for start in range(0, block.size, step):
        run = block.between(start, start + step)
        own, others, weights = predictions_of(predictor, run), held_out(run), scaling.weights(run)
        constant = baseline(run)
        moments.append(tuple(_moments(loss, kind, weights) for kind in (own, others, constant)))
        neighbours.append(
            neighbour_sums((loss.errors(own) - centre) / scaling.response_unit, weights)
        )
        if isinstance(loss, Family):
            calibration.append(calibration_sums(loss, others, constant, weights))
        # The histogram's predictions are without any offset.
        fitted[start : start + step] = run.values(run.response) - own.residuals
        residuals[start : start + step] = (
            loss.errors(own) * inflation if inflation else loss.errors(others)
        )
    counts = histogram(grid, fitted, residuals)
    return (
        reduce(_MERGE_LOSSES, moments),
        counts,
        reduce(NeighbourSums.merge, neighbours),
        reduce(add, calibration) if calibration else np.zeros(0),
    )


def losses_by_cluster(
    rows: Rows, key: str, loss: Loss, scaling: Scaling, predict: Predict, by_row: LossMoments
) -> tuple[LossMoments, int]:
    """The moments of the clusters' mean losses, and the number of clusters, scored or not."""
    values = partial(_weighted_losses, loss, scaling, predict, by_row.exponent)
    summarise = partial(_cluster_summary, by_row.exponent)
    moments, count = reduce_cluster_sums(
        rows, key, values, 2, summarise, merge_each(LossMoments.merge, add)
    )
    return moments, count


def _cluster_summary(exponent: float, totals: Floats) -> tuple[LossMoments, int]:
    return cluster_moments(totals, exponent), totals.shape[1]


def _weighted_losses(
    loss: Loss, scaling: Scaling, predict: Predict, exponent: float, block: Block
) -> Floats:
    with np.errstate(over="ignore"):
        losses, own = loss.scaled_losses(predict(block))
    weights = scaling.weights(block)
    present = (losses == losses) * (1.0 if weights is None else weights)
    return np.array([present, np.nan_to_num(losses) * present * exp(own - exponent)])
