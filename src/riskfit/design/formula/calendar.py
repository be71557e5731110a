"""The parts of a date: its year, quarter, month, day of the month, week or year, and hour."""

from collections.abc import Callable
from functools import partial

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.tables.values.clocks import moments


def _count(unit: str, within: str, times: Array) -> Array:
    """How many whole units have passed since the start of a larger one."""
    return np.asarray(times.astype(f"M8[{unit}]") - times.astype(f"M8[{within}]")).view(np.int64)


def _part(read: Callable[[Array], Array], first: int, days: Floats) -> Floats:
    times = moments(days)
    return np.where(np.isnat(times), np.nan, read(times) + float(first))


def _year(times: Array) -> Array:
    return times.astype("M8[Y]").view(np.int64)


def _quarter(times: Array) -> Array:
    return _count("M", "Y", times) // 3


def _weekday(times: Array) -> Array:
    # The first day of 1970 was a Thursday.
    return (times.astype("M8[D]").view(np.int64) + 3) % 7


CALENDAR: dict[str, Callable[[Floats], Floats]] = {
    "year": partial(_part, _year, 1970),
    "quarter": partial(_part, _quarter, 1),
    "month": partial(_part, partial(_count, "M", "Y"), 1),
    "day": partial(_part, partial(_count, "D", "M"), 1),
    "weekday": partial(_part, _weekday, 1),
    "yday": partial(_part, partial(_count, "D", "Y"), 1),
    "hour": partial(_part, partial(_count, "h", "D"), 0),
}
