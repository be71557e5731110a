"""The risk of predictions on rows that they were not fitted to."""

from collections.abc import Callable
from functools import partial
from math import exp
from typing import TypeAlias

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.linalg.scaling import Scaling, unscaled
from riskfit.losses import Loss
from riskfit.passes.block import Block
from riskfit.passes.partition import reduce_cluster_sums
from riskfit.passes.rows import Rows
from riskfit.risk.estimate import Risk, make_risk
from riskfit.risk.moments import LossMoments, tally, tally_totals

# A block's losses over exp(exponent), and that exponent. A loss that is NaN is left out.
Scores: TypeAlias = Callable[[Block], tuple[Floats, float]]


def residual_scores(
    loss: Loss, residuals: Callable[[Block], Floats], block: Block
) -> tuple[Floats, float]:
    with np.errstate(over="ignore"):
        return loss.scores(residuals(block), block.values(block.response))


def tally_block(scaling: Scaling, scores: Scores, block: Block) -> LossMoments:
    losses, exponent = scores(block)
    return tally(losses, scaling.weights(block), exponent)


def tally_clusters(rows: Rows, scaling: Scaling, scores: Scores, exponent: float) -> LossMoments:
    """A tally with a cluster's mean loss for a row. `exponent` is that of the rows' own tally."""
    values = partial(_weighted, scaling, scores, exponent)
    return reduce_cluster_sums(
        rows, values, 2, partial(tally_totals, exponent=exponent), LossMoments.merge
    )


def _weighted(scaling: Scaling, scores: Scores, exponent: float, block: Block) -> Floats:
    losses, own = scores(block)
    weights = scaling.weights(block)
    present = (losses == losses) * (1.0 if weights is None else weights)
    return np.array([present, np.nan_to_num(losses) * present * exp(own - exponent)])


def held_out_risk(rows: Rows, loss: Loss, scores: Scores, clustered: bool) -> Risk:
    scaling = rows.first(partial(unscaled, rows.layout))
    by_row = rows.reduce(partial(tally_block, scaling, scores), LossMoments.merge, "Scoring")
    return risk_from_moments(rows, loss, scores, by_row, clustered)


def risk_from_moments(
    rows: Rows, loss: Loss, scores: Scores, by_row: LossMoments, clustered: bool
) -> Risk:
    """Given the moments of the rows' losses. Clusters take another pass."""
    if not clustered:
        return make_risk(loss, by_row)
    if rows.count is None:
        rows.reduce(bool, max, "Scoring")
    scaling = rows.first(partial(unscaled, rows.layout))
    by_cluster = tally_clusters(rows, scaling, scores, by_row.exponent)
    if by_cluster.count < 2:
        raise RiskfitError("These rows are a single cluster, and an interval needs at least two.")
    return make_risk(loss, by_cluster, clustered_rows=by_row.count)
