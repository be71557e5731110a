"""Passes that score predictions under a loss, with their calibration under a link."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from math import nan
from operator import add
from typing import TypeAlias

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling, unscaled
from riskfit.losses import Family, Logistic, Loss, Predictions
from riskfit.losses.family import bounded
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.partition import reduce_cluster_sums
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.risk.bands import Bands, make_bands
from riskfit.risk.estimate import Risk, make_risk
from riskfit.risk.histogram import Grid, Histogram, histogram
from riskfit.risk.moments import LossMoments, Mean, kept_losses, kept_moments, sum_present
from riskfit.risk.statistics import NeighbourSums, neighbour_sums

# Predictions are binned on the link's scale, this many bins to a unit, up to this far from 0.
PER_UNIT, FURTHEST = 64, 48
BINS = 2 * PER_UNIT * FURTHEST
MOST_GROUPS, LEAST_ROWS = 20, 40
# A group with fewer shares than this cannot show their scatter, so it gets the binomial error.
FEW_SHARES = 10


@dataclass(frozen=True, slots=True, eq=False)
class Calibration:
    """Held-out predictions beside what happened, under a loss with a link.

    Attributes:
        groups: A column for each group of similar predictions: its count of rows, or of trials
            for shares, its mean prediction and response, and their difference's standard error.
        familiar: The share of wrong calls under logistic loss, or else the mean squared error.
        familiar_baseline: The same for the best constant.
        total_ratio: The weighted total of the predictions over that of the responses.
        auc: For yes or no, the chance that a yes has a higher prediction than a no.
    """

    groups: Floats
    familiar: float
    familiar_baseline: float
    total_ratio: float = nan
    auc: float = nan


def calibration_sums(
    family: Family, held_out: Predictions, baseline: Predictions, weights: Floats | None
) -> Floats:
    """The count, Σw, Σwμ, Σwy and Σw²(y - μ)² in each bin of the linear predictor.

    A last column starts with the totals of `Family.familiar` for the model and for the baseline,
    and the number of weighted shares.
    """
    linear, sums = bounded(held_out.values), np.zeros((BINS + 1, 5))
    places = (linear + FURTHEST) * PER_UNIT
    _native.calibrate(places, family.mean(linear), held_out.response, weights, sums[:-1])
    scored = (linear == linear) * (1.0 if weights is None else weights)
    sums[-1, :2] = [sum_present(scored * family.familiar(own)) for own in (held_out, baseline)]
    if isinstance(family, Logistic) and weights is not None:
        sums[-1, 2] = np.count_nonzero(held_out.response % 1)
    return sums.T


def make_calibration(sums: Floats, scaling: Scaling, cap_wrong_calls: bool = False) -> Calibration:
    """Join the bins into groups of about equal size. The weights of shares are their trials.

    With even classes, leaving out a row tips the constant's call against that row every time. So
    `cap_wrong_calls` holds the baseline's share of them to that of the rarer class.
    """
    bins, weight = sums[:, :-1], sums[1, :-1].sum()
    if not weight:
        return Calibration(np.zeros((4, 0)), nan, nan)
    bins = bins[:, bins[0] > 0]
    trials = bins[1] / scaling.weight_scale
    shares = sums[2, -1] > 0 and trials.sum() > bins[0].sum()
    sizes = trials if shares else bins[0]
    wanted = min(max(sizes.sum() // LEAST_ROWS, 1), MOST_GROUPS)
    starts = np.unique((sizes.cumsum() - sizes / 2) * wanted // sizes.sum(), True)[1]
    rows, weights, *totals, squares = np.add.reduceat(bins, starts, axis=1)
    counts, means = np.add.reduceat(sizes, starts), totals[0] / weights
    groups = np.array([counts, means, *np.divide([totals[1], np.sqrt(squares)], weights)])
    if shares:
        np.sqrt(np.abs(means * (1 - means)) / counts, out=groups[3], where=rows < FEW_SHARES)
    familiar, baseline = (sums[:2, -1] / weight).tolist()
    if cap_wrong_calls:
        share = float(totals[1].sum() / weight)
        baseline = min(baseline, share, 1 - share)
    predicted, actual = (float(own.sum()) for own in totals)
    yes, no = bins[3], bins[1] - bins[3]
    pairs = float(yes.sum() * no.sum())
    auc = float((yes * (no.cumsum() - no / 2)).sum()) / pairs if pairs and no.min() >= 0 else nan
    return Calibration(groups, familiar, baseline, predicted / actual if actual else nan, auc)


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
    calibration = (
        make_calibration(sums, predictor.scaling, isinstance(loss, Logistic)) if len(sums) else None
    )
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
    return kept_moments(loss, kept_losses(loss, predictions), weights)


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
    values = partial(_weighted_losses, loss, scaling, predict, by_row)
    summarise = partial(_cluster_summary, by_row)
    moments, count = reduce_cluster_sums(
        rows, key, values, 2, summarise, merge_each(LossMoments.merge, add)
    )
    return moments, count


def _cluster_summary(by_row: LossMoments, totals: Floats) -> tuple[LossMoments, int]:
    return by_row.of_clusters(totals), totals.shape[1]


def _weighted_losses(
    loss: Loss, scaling: Scaling, predict: Predict, by_row: LossMoments, block: Block
) -> Floats:
    losses = by_row.relative(loss, kept_losses(loss, predict(block)))
    weights = scaling.weights(block)
    present = (losses == losses) * (1.0 if weights is None else weights)
    return np.array([present, np.nan_to_num(losses) * present])
