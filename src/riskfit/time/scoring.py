"""Set the forecasts beside repeating the last value, and find any drift in their errors."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from riskfit.arrays import Floats, Integers, Keys
from riskfit.errors import RiskfitError, significant
from riskfit.risk.moments import LossMoments, Mean, kept_losses, kept_moments
from riskfit.risk.wording import figure
from riskfit.time.lagged import History
from riskfit.time.periods import Periods, period_sums
from riskfit.time.timeline import TimedRows, Timeline

# The test period is cut into this many runs, and a third of them makes each end.
DRIFT_RUNS = 12
# A change is reported if its t statistic is this large, and the typical error changes this much.
LEAST_T, LEAST_RATIO = 4.0, 1.5


def last_value_loss(timeline: Timeline, horizon: int) -> Mean:
    """The mean loss of repeating each series' latest response of at least `horizon` periods ago.

    Where a series has several rows in a period, its value then is their weighted mean.
    """
    loss, history, moments = timeline.loss, History(horizon), []
    for window in timeline:
        history.add(*_cell_means(window))
        rows = window.scored()
        (last,) = history.latest(rows.periods - horizon, rows.series)
        try:
            with np.errstate(over="ignore"):
                repeated = loss.predictions(rows.response, last)
            moments.append(kept_moments(loss, kept_losses(loss, repeated), rows.weights))
        except RiskfitError:
            # Under a loss with a link, a last value of 0 is certain, and may be wrong.
            return Mean(np.inf)
    return reduce(LossMoments.merge, moments).average


def _cell_means(rows: TimedRows) -> tuple[Integers, Keys | None, Floats]:
    """One mean for each series in each period. Each series' periods stay in order."""
    order = slice(None) if rows.series is None else rows.series.argsort(kind="stable")
    periods, weights, response = rows.periods[order], rows.weights[order], rows.response[order]
    series, firsts = None, np.append(True, periods[1:] != periods[:-1])
    if rows.series is not None:
        series = rows.series[order]
        firsts[1:] |= series[1:] != series[:-1]
    if firsts.all():
        return periods, series, response[None]
    totals, sums = period_sums(firsts.cumsum(), np.array([weights, weights * response]))[1]
    return periods[firsts], None if series is None else series[firsts], (sums / totals)[None]


def drift_notes(timeline: Timeline, periods: Periods) -> Iterator[str]:
    loss, by_row, runs = timeline.loss, timeline.by_row, periods.runs(DRIFT_RUNS, periods.tested)
    totals = timeline.totals(runs, lambda rows: (rows.losses, rows.errors))
    if totals.shape[1] < DRIFT_RUNS or not totals[0].all() or not totals[1].any():
        return
    losses, errors = totals[1:] / totals[0]
    ends = totals[:, : DRIFT_RUNS // 3].sum(axis=1), totals[:, -DRIFT_RUNS // 3 :].sum(axis=1)
    (early, early_error), (late, late_error) = (end[1:] / end[0] for end in ends)
    changed = max(early, late) > LEAST_RATIO ** (loss.power or 1) * min(early, late)
    if changed and _changes(np.log(losses + 1e-3 * losses.mean())):
        before, after = (figure(loss, by_row.as_mean(mean)) for mean in (early, late))
        noun = "typical error" if loss.power else "loss"
        yield (
            f"The errors drift over the test period: the {noun} "
            f"is {before} in its first third and {after} in its last. The headline averages them, "
            "and the last is the better guide to what comes next."
        )
    elif loss.power and _changes(errors):
        typical = float(by_row.as_mean(losses.mean()).root(loss.power))
        if abs(late_error - early_error) > typical / 2:
            yield (
                "The errors drift over the test period: actual less forecast averages "
                f"{significant(early_error)} in its first third and {significant(late_error)} in "
                "its last. A trend or a lag of the response may follow such a change."
            )


def _changes(values: Floats) -> bool:
    """Whether a straight line, or one step, explains the values far better than their mean does."""
    positions = np.arange(len(values))
    shapes = np.array([positions, *(positions >= k for k in positions[2:-1])], np.float64)
    shapes -= shapes.mean(axis=1, keepdims=True)
    centred = values - values.mean()
    explained = np.square((shapes * centred).sum(axis=1)) / np.square(shapes).sum(axis=1)
    left = np.square(centred).sum() - explained
    return bool((explained * (len(values) - 2) > LEAST_T**2 * left).any())
