"""Number the periods of a time column, by the step between its times."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from riskfit.arrays import Array, Floats, Integers, Keys
from riskfit.design.feed import Job
from riskfit.design.time.spellings import digit_days, first_day
from riskfit.errors import RiskfitError, counted, quoted
from riskfit.passes.partition import Packed
from riskfit.passes.runner import anywhere
from riskfit.passes.sorting import distinct, overlapping, sorted_distinct
from riskfit.spill import Store
from riskfit.tables import date_days, missing_labels, read_numbers
from riskfit.tables.batch import Batch, Labels, Numbers, Request
from riskfit.tables.values.clocks import MICROSECONDS_A_DAY, local_days, moments

# The number of the period at a clock's origin. A key of 0 would mean a missing time.
ORIGIN = 1 << 62
# The share of the gaps between times that must be the usual one.
USUAL_SHARE = 0.9
_DURATIONS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


@dataclass(frozen=True, slots=True)
class Clock:
    """Periods that are `step` apart from the `origin`, in the column's values or in months.

    Times with no usual step have the unit `rank`: each of a table's distinct times is a period.
    `dated` times are days since 1970, and `local` ones are read on the column's own clock.
    A fitted model's origin is the last period of its training rows.
    """

    unit: Literal["value", "month", "rank"]
    origin: float
    step: float
    dated: bool
    local: bool

    def saved(self) -> "Clock":
        """What a model keeps of it, which leaves out the table's distinct times."""
        return Clock(self.unit, self.origin, self.step, self.dated, self.local)

    def counted_from(self, time: float) -> "Clock":
        """The same periods, with the origin at one of their times."""
        origin = float(_months(np.asarray(time))) if self.unit == "month" else time
        return replace(self, origin=origin)

    def keys(self, batch: Batch, name: str, na: tuple[str, ...] | None) -> Keys:
        """Each row's period, or 0 if it has no time."""
        column = time_column(batch, name, na)
        if self.dated and column.kind != "date":
            days = digit_days(_values(column, local=False))
            column = column if days is None else Numbers(days, "date")
        if column.kind != "empty" and (column.kind == "date") != self.dated:
            now, before = ("numbers", "dates") if self.dated else ("dates", "numbers")
            raise RiskfitError(
                f"The time column {quoted(name)} holds {now} from {batch.origin.locate(0)} on, "
                f"but the model was fitted to {before}."
            )
        if column.values.dtype.kind == "i" and (self.unit, self.step) == ("value", 1):
            shifted = np.add(column.values, ORIGIN - int(self.origin), dtype=np.int64)
            return np.asarray(shifted).view(np.uint64)
        values = _values(column, self.local)
        with np.errstate(invalid="ignore"):
            periods = self._steps(values).astype(np.int64)
        periods += ORIGIN
        periods[np.isnan(values)] = 0
        return periods.view(np.uint64)

    def _steps(self, values: Floats) -> Array:
        steps = (_months(values) if self.unit == "month" else values) - self.origin
        steps /= self.step
        # A time halfway between two periods goes to the later, whatever the rounding.
        steps += 0.5001
        return np.floor(steps, out=steps)

    def times_of(self, periods: Integers) -> Floats:
        """The time of each period, in the column's values."""
        values = self.origin + (periods - ORIGIN) * self.step
        if self.unit == "month":
            return values.astype(np.int64).view("M8[M]").astype("M8[D]").astype(np.float64)
        return values

    def later(self, time: float, periods: int) -> float:
        """The last time that is about so many periods after another. With no step, any time is."""
        if self.unit == "rank":
            return np.inf
        return time + (periods + 0.5) * self.step * (365.25 / 12 if self.unit == "month" else 1)

    def spelled(self, period: int) -> str:
        """A period, as people write it."""
        time = float(self.times_of(np.array([period]))[0])
        if self._in_years:
            year, month = divmod(round(12 * time), 12)
            return f"{year}-{month + 1:02}"
        if not self.dated:
            return f"{time:.0f}" if time.is_integer() else f"{time:.10g}"
        moment = moments(np.asarray(time))
        if self.unit == "month":
            return str(moment.astype("M8[M]"))
        return str(moment.astype("M8[s]")).replace("T", " ").removesuffix(" 00:00:00")

    def duration(self, periods: int) -> str:
        """So many periods in words, such as `12 months`."""
        if self.unit == "month" or self._in_years:
            months = round(self.step * (1 if self.dated else 12))
            return (
                counted(periods * months // 12, "year")
                if months % 12 == 0
                else counted(periods * months, "month")
            )
        seconds = round(self.step * 86_400, 6) if self.dated and self.unit == "value" else 0.5
        for noun, length in _DURATIONS.items():
            if seconds % length == 0:
                return counted(periods * int(seconds // length), noun)
        return counted(periods, "period")

    @property
    def _in_years(self) -> bool:
        """Whether the times are months or quarters in years, such as 2007.25, as R writes them."""
        fraction = min(abs(12 * self.step - months) for months in (1, 3)) < 0.01
        return fraction and not self.dated and 1000 < self.origin < 3000


@dataclass(frozen=True, slots=True, eq=False)
class _Ranks(Clock):
    """A clock of the unit `rank`, with one table's distinct times."""

    times: Floats

    def _steps(self, values: Floats) -> Array:
        return self.times.searchsorted(values)

    def times_of(self, periods: Integers) -> Floats:
        return self.times[periods - ORIGIN]


def _ranks(clock: Clock, times: Iterable[Packed]) -> Clock:
    every = np.concatenate([window for (window,) in times])
    return _Ranks("rank", 0.0, 1.0, clock.dated, clock.local, every)


def time_column(batch: Batch, name: str, na: tuple[str, ...] | None) -> Numbers:
    """The column as numbers or dates, even where it was read as a category."""
    column = batch.columns[name]
    if isinstance(column, Labels):
        labels = [first_day(label) for label in column.labels]
        values, is_word = read_numbers(labels, na)
        if (words := np.append(is_word, False)[column.codes]).any():
            row = int(words.argmax())
            raise RiskfitError(
                f"The time column {quoted(name)} must hold dates or numbers, but holds "
                f"{quoted(column.labels[column.codes[row]])} at {batch.origin.locate(row)}."
            )
        first = next((label for label in labels if label not in missing_labels(na)), None)
        cells = np.append(values, np.nan)[column.codes]
        if first is None or np.isnan(cells).all():
            return Numbers(cells, "empty")
        return Numbers(cells, "number" if date_days(first) is None else "date")
    if column.values.dtype.kind == "f" and (infinite := np.isinf(column.values)).any():
        where = batch.origin.locate(int(infinite.argmax()))
        raise RiskfitError(f"The time column {quoted(name)} is infinite at {where}.")
    return column


def learn_clock(job: Job, name: str, na: tuple[str, ...] | None) -> Clock:
    """One pass over the column, or two if its times have a zone and lie days apart."""
    times, dated, zoned = _distinct_times(job, name, na, local=False)
    if not dated and (days := _digit_times(job, times)) is not None:
        times, dated = days, True
    usual = _usual_gap(times, np.diff)
    if local := zoned and usual > 0.9:
        times = _distinct_times(job, name, na, local=True)[0]
        usual = _usual_gap(times, np.diff)
    clock = Clock("value", float(times[0][0][0]), 1.0, dated, local)
    if not usual:
        return clock
    if not dated and all((window == np.floor(window)).all() for (window,) in times):
        return replace(clock, step=_common_step(times, np.diff))
    # Fractions such as twelfths of a year are often written to a few digits.
    step = _regular_step(times, np.diff, usual, 2 / MICROSECONDS_A_DAY if dated else usual / 40)
    if dated and usual > 27 and (not step or step >= 365):
        months = _regular_step(times, _month_gaps, _usual_gap(times, _month_gaps), 0)
        if months and all(_month_gaps(window).all() for window in overlapping(times)):
            return Clock("month", float(_months(np.asarray(clock.origin))), months, dated, local)
    if step:
        exact = round(step * MICROSECONDS_A_DAY) / MICROSECONDS_A_DAY if dated else step
        return replace(clock, step=exact or step)
    return (dated and usual >= 7 and _calendar_clock(clock, times)) or _ranks(clock, times)


def _calendar_clock(clock: Clock, times: Store[Packed]) -> Clock | None:
    """Months or weeks, if every date is on the same day of one, however many holes there are."""
    first = np.array([clock.origin])
    for shift in (0, 1):  # The day after a month's last is a first.
        day = _day_of_month(first + shift)
        if all((_day_of_month(window + shift) == day).all() for (window,) in times):
            step = _common_step(times, _month_gaps)
            return replace(clock, unit="month", origin=float(_months(first)[0]), step=step)
    if not any((gaps % 7).any() for gaps in _gaps(times, np.diff)):
        return replace(clock, step=_common_step(times, np.diff))
    return None


def clock_for(job: Job, name: str, na: tuple[str, ...] | None, fitted: Clock) -> Clock:
    """A fit's clock, for another table. Where times have no step, the periods are this table's."""
    if fitted.unit != "rank":
        return fitted
    times, dated, _ = _distinct_times(job, name, na, fitted.local)
    days = None if dated or not fitted.dated else _digit_times(job, times)
    return _ranks(fitted, times if days is None else days)


def _digit_times(job: Job, times: Store[Packed]) -> Store[Packed] | None:
    """Distinct numbers as days, if they all spell dates. Counted, 202312 is far from 202401."""
    if any(digit_days(window) is None for window in overlapping(times)):
        return None
    days = (own for (window,) in times if (own := digit_days(window)) is not None)
    return sorted_distinct(days, job.runner.memory)


def _values(column: Numbers, local: bool) -> Floats:
    return np.asarray(local_days(column) if local else column.values, np.float64)


def _months(days: Floats) -> Floats:
    return np.asarray(moments(days).astype("M8[M]").view(np.int64), np.float64)


def _day_of_month(days: Floats) -> Floats:
    """The days, with any fraction, since the month began."""
    return np.asarray(days - moments(days).astype("M8[M]").astype("M8[D]").view(np.int64))


def _month_gaps(days: Floats) -> Floats:
    return np.diff(_months(days))


def _distinct_times(
    job: Job, name: str, na: tuple[str, ...] | None, local: bool
) -> tuple[Store[Packed], bool, bool]:
    """The different times in order, whether they are dates, and whether they have a zone."""
    task, found = partial(anywhere, partial(_batch_times, name, na, local)), set()

    def blocks() -> Iterator[Floats]:
        for times, *kind in job.runner.stream(job.feed(Request((name,), na=na)), task, "Reading"):
            found.add(tuple(kind))
            yield times

    times = sorted_distinct(blocks(), job.runner.memory)
    if not len(times):
        raise RiskfitError(f"The time column {quoted(name)} has no values.")
    return times, any(dated for dated, _ in found), any(zoned for _, zoned in found)


def _batch_times(
    name: str, na: tuple[str, ...] | None, local: bool, batch: Batch
) -> tuple[Floats, bool, bool]:
    column = time_column(batch, name, na)
    values, dated = _values(column, local), column.kind == "date"
    gaps = np.isnan(values)
    return distinct(values[~gaps] if gaps.any() else values), dated, dated and bool(column.unit)


def _gaps(times: Iterable[Packed], measure: Callable[[Floats], Floats]) -> Iterator[Floats]:
    return (measure(window) for window in overlapping(times) if len(window) > 1)


def _usual_gap(times: Iterable[Packed], measure: Callable[[Floats], Floats]) -> float:
    """The median of a sample of the gaps, or 0 if there is a single time."""
    count = sum(len(window) for (window,) in times)
    sample = [gaps[:: count // 10_007 + 1].copy() for gaps in _gaps(times, measure)]
    return float(np.quantile(np.concatenate(sample), 0.5, method="lower")) if sample else 0.0


def _regular_step(
    times: Iterable[Packed], measure: Callable[[Floats], Floats], usual: float, slack: float
) -> float:
    """The mean of the gaps that are within the slack of the usual one, or 0 if too few are."""
    count, near, total = 0, 0, 0.0
    for gaps in _gaps(times, measure):
        own = np.abs(gaps - usual) <= slack
        count, near, total = count + len(gaps), near + int(own.sum()), total + gaps.sum(where=own)
    return float(total / near) if near >= USUAL_SHARE * count else 0.0


def _common_step(times: Iterable[Packed], measure: Callable[[Floats], Floats]) -> float:
    """The greatest common divisor of the gaps between whole numbers."""
    step = 0
    for gaps in _gaps(times, measure):
        whole = gaps.clip(max=2.0**62).astype(np.int64)
        step = 1 if step == 1 or whole.min() == 1 else int(np.gcd.reduce(whole, initial=step))
    return float(step)
