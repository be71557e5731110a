"""Cut periods into runs long enough to be nearly independent, and take a risk from them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import isnan, nan

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Loss
from riskfit.passes.block import Block
from riskfit.passes.partition import Packed
from riskfit.passes.periods import period_sums, periods_of
from riskfit.passes.rows import Rows
from riskfit.passes.sorting import sort_rows
from riskfit.risk.estimate import Risk, make_risk
from riskfit.risk.moments import LossMoments, cluster_moments
from riskfit.risk.scoring import Predict
from riskfit.risk.serial import NeighbourSums, neighbour_sums

FEWEST_RUNS, MOST_RISK_RUNS = 4, 30
LARGEST_CORRELATION = 0.97


@dataclass(frozen=True, slots=True)
class PeriodCorrelation:
    """The lag-1 correlation of `count` periods' mean residuals, and whether a test finds one."""

    count: int
    value: float
    is_clear: bool

    def runs(self, most: float) -> int:
        """m(1 - r)/(5(1 + r)) for m periods, with r kept within 0 and 0.97, and at least 4."""
        r = 0.0 if isnan(self.value) else min(max(self.value, 0.0), LARGEST_CORRELATION)
        return max(int(min(self.count * (1 - r) / (5 * (1 + r)), most)), FEWEST_RUNS)


def period_correlation(windows: Iterable[Packed]) -> PeriodCorrelation:
    """From windows of periods in order, with residuals in scaled units, and weights."""
    parts, centre = [], None
    for periods, means, weights in (window for window in windows if len(window[0])):
        if (periods[1:] == periods[:-1]).any():
            means = np.divide(*period_sums(periods, np.array([means * weights, weights]))[1])
        centre = means.mean() if centre is None else centre
        parts.append(neighbour_sums(means - centre, None))
    if not parts:
        return PeriodCorrelation(0, nan, False)
    sums = reduce(NeighbourSums.merge, parts)
    mean = sums.total / sums.count
    products = sums.products - mean * (sums.total + mean - sum(sums.ends))
    squares = sums.squares - mean * sums.total
    value = products / squares if squares > 1e-24 * sums.count else nan
    return PeriodCorrelation(sums.count, value, not isnan(sums.correlation()))


def residual_correlation(
    rows: Rows, loss: Loss, scaling: Scaling, predict: Predict
) -> PeriodCorrelation:
    """The correlation of some predictions' residuals from period to period, in one pass."""
    blocks = rows.stream(partial(_residuals, loss, scaling, predict), "Ordering the periods")
    return period_correlation(sort_rows(blocks, rows.runner.memory))


def _residuals(loss: Loss, scaling: Scaling, predict: Predict, block: Block) -> Packed:
    residuals = loss.errors(predict(block)) / scaling.response_unit
    return periods_of(block), residuals, scaling.row_weights(block)


def risk_from_runs(loss: Loss, by_row: LossMoments, totals: Floats) -> Risk:
    """The risk from each run's total weight and loss. Its interval is at least that for rows."""
    rows = make_risk(loss, by_row)
    by_run = cluster_moments(totals, by_row.exponent)
    if by_run.count < 2:
        return rows
    runs = make_risk(loss, by_run, clustered_rows=by_row.count)
    return replace(
        runs,
        spread=float(np.fmax(runs.spread, rows.spread)),
        trials=float(np.fmin(runs.trials, rows.trials)) if runs.spread > 0 else rows.trials,
    )
