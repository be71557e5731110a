"""Passes that score predictions under a loss, with their calibration under a link."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import nan
from operator import add
from typing import Any, TypeAlias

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
from riskfit.passes.runner import Merge, merge_each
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
    return kept_moments(loss, kept_losses(loss, predict(block)), scaling.weights(block))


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
    scaling = predictor.scaling
    # The median error of the first rows centres the test of serial correlation.
    centre = rows.first(
        lambda block: np.median(loss.errors(predictions_of(predictor, block.between(0, 4096))))
    )

    def score(block: Block) -> tuple[Any, ...]:
        own, weights = predictions_of(predictor, block), scaling.weights(block)
        tested, plain = held_out(block), baseline(block)
        losses = (kept_moments(loss, kept_losses(loss, x), weights) for x in (own, tested, plain))
        # The histogram's predictions are without any offset.
        fitted, errors = block.values(block.response) - own.residuals, loss.errors(own)
        counts = histogram(grid, fitted, errors * inflation if inflation else loss.errors(tested))
        neighbours = neighbour_sums((errors - centre) / scaling.response_unit, weights)
        if isinstance(loss, Family):
            return *losses, counts, neighbours, calibration_sums(loss, tested, plain, weights)
        return *losses, counts, neighbours, np.zeros(0)

    merge = merge_each(*[LossMoments.merge] * 3, Histogram.merge, NeighbourSums.merge, add)
    totals = rows.reduce(score, merge, "Estimating the risk")
    training, by_row, constant, counts, neighbours, sums = totals
    calibration = make_calibration(sums, scaling, isinstance(loss, Logistic)) if len(sums) else None
    common = by_row.count, training.average, constant.average, make_bands(grid, counts)
    if key is None:
        return FitLosses(by_row, *common, None, neighbours.correlation(), calibration)
    by_cluster, clusters = _by_cluster(rows, key, loss, scaling, held_out, by_row)
    return FitLosses(by_cluster, *common, clusters, nan, calibration)


def new_rows_risk(
    rows: Rows, loss: Loss, predict: Predict, by_row: LossMoments | None = None
) -> Risk:
    """The risk of predictions for rows that played no part in them, by cluster if they have one.

    `by_row` spares a pass, if the rows' losses have been summed already.
    """
    scaling = rows.first(partial(unscaled, rows.layout))
    clustered = rows.first(lambda block: CLUSTER in block.keys)
    if by_row is None or (clustered and rows.known_count is None):
        summarise = partial(block_losses, loss, scaling, predict)
        by_row = rows.reduce(summarise, LossMoments.merge, "Scoring")
    if not clustered:
        return make_risk(loss, by_row)
    by_cluster, _ = _by_cluster(rows, CLUSTER, loss, scaling, predict, by_row)
    if by_cluster.count < 2:
        raise RiskfitError("These rows are a single cluster, and an interval needs at least two.")
    return make_risk(loss, by_cluster, clustered_rows=by_row.count)


def _by_cluster(
    rows: Rows, key: str, loss: Loss, scaling: Scaling, predict: Predict, by_row: LossMoments
) -> tuple[LossMoments, int]:
    """The moments of the clusters' mean losses, and the number of clusters, scored or not."""

    def values(block: Block) -> Floats:
        losses = by_row.relative(loss, kept_losses(loss, predict(block)))
        present = (losses == losses) * scaling.row_weights(block)
        return np.array([present, np.nan_to_num(losses) * present])

    merge: Merge[tuple[LossMoments, int]] = merge_each(LossMoments.merge, add)
    return reduce_cluster_sums(
        rows, key, values, 2, lambda totals: (by_row.of_clusters(totals), totals.shape[1]), merge
    )
