"""What happened and what was forecast over time, in few enough points to draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.losses import Family, Loss
from riskfit.losses.family import bounded
from riskfit.passes.periods import Periods
from riskfit.risk.bands import Bands
from riskfit.risk.timeline import TimedRows, Timeline

MOST_POINTS = 1000
BAND_LEVEL = 0.9


@dataclass(frozen=True, slots=True, eq=False)
class Backtest:
    """Weighted means for each period, or for each run of them, at the first one's time.

    Where rows were forecast, all cover those rows alone. Elsewhere only `actual` is known.
    `lower` and `upper` are those of a single row's interval, and `loss` leaves out an `exponent`.
    `end` is the time of the last period.
    """

    times: Floats
    actual: Floats
    forecast: Floats
    lower: Floats
    upper: Floats
    loss: Floats
    exponent: float
    end: float


def make_backtest(
    timeline: Timeline, periods: Periods, bands: Bands, times_of: Callable[[Integers], Floats]
) -> Backtest:
    runs, loss = periods.runs(MOST_POINTS), timeline.loss
    every = sum(
        np.array([runs.sums(x.periods, x.weights * own) for own in (1.0, x.response)])
        for x in timeline
    )
    weights, *totals = timeline.totals(runs, partial(_values, loss))
    with np.errstate(invalid="ignore"):
        actual, losses, linear, *rest = np.array(totals) / weights
        forecast = rest.pop(0) if isinstance(loss, Family) else linear
        offsets = bands.offsets(BAND_LEVEL).at(np.nan_to_num(linear - sum(rest)))
        ends = (
            loss.bounds(loss.linear(forecast), offsets)
            if isinstance(loss, Family)
            else linear + offsets
        )
    actual = np.where(weights > 0, actual, np.divide(*np.asarray(every)[::-1]))
    exponent, times = timeline.by_row.exponent, times_of(runs.starts)
    end = float(times_of(periods.at(np.array([periods.count - 1])))[0])
    return Backtest(times, actual, forecast, ends[0], ends[1], losses, exponent, end)


def _values(loss: Loss, rows: TimedRows) -> Iterator[Floats]:
    """The response, the loss, the linear predictor, any mean by a link, and any offset."""
    linear = rows.response - rows.errors if rows.linear is None else rows.linear
    yield from (rows.response, rows.losses, linear)
    if isinstance(loss, Family):
        yield loss.mean(bounded(linear))
    if rows.offset is not None:
        yield rows.offset
