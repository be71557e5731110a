"""Number the periods of a time column, given the step between them."""

import re
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import date
from typing import Literal

import numpy as np

from riskfit.arrays import Array, Floats, Integers, Keys
from riskfit.errors import RiskfitError, counted, quoted
from riskfit.tables import date_days, missing_labels, read_numbers
from riskfit.tables.batch import Batch, Labels, Numbers, Zones
from riskfit.tables.values.numbers import local_days, moments

# What follows the year in a time written as digits. Left empty, it is a month, or a month and day.
Digits = Literal["", "week", "half", "third", "quarter"]
# The months in each part of a year that is written as one digit.
PARTS = {"half": 6, "third": 4, "quarter": 3}

_WEEK = r"(?i)(\d{4})[- ]?W(\d\d?)(?:-([1-7]))?"
_QUARTER = r"(?i)(?P<year>\d{4})[-:. ]?Q(?P<part>[1-4])", r"(?i)Q(?P<part>[1-4])[- ](?P<year>\d{4})"
_MONTH = (r"(?i)(?P<year>\d{4})(?:[-/]|M)(?P<part>0?[1-9]|1[0-2])",)
_NAMED = (
    r"(?i)(?P<part>[a-z]{3,9})[- ](?P<year>\d{4})",
    r"(?i)(?P<year>\d{4})[- ](?P<part>[a-z]{3,9})",
)


def first_day(label: str) -> str:
    """The first day of the ISO week, month or quarter that the text spells, or else the text."""
    if found := re.fullmatch(_WEEK, label):
        with suppress(ValueError):
            return str(date.fromisocalendar(*map(int, found.groups("1"))))
    for pattern in (*_QUARTER, *_MONTH, *_NAMED):
        if found := re.fullmatch(pattern, label):
            year, part = found["year"], found["part"]
            if pattern in _NAMED:
                return f"1 {part} {year}"
            return f"{year}-{3 * int(part) - 2 if pattern in _QUARTER else int(part):02}-01"
    return label


def digit_days(numbers: Floats, part: Digits) -> Floats | None:
    """Days since 1970, if every number spells a date, as 20240131, 202401 and 20241 do."""
    known = ~np.isnan(numbers)
    digits = numbers[known]
    if not len(digits):
        return None
    base = 10 if part in PARTS else 100 if part or digits[0] < 1e6 else 10_000
    if not 1800 * base < digits.min() <= digits.max() < 2200 * base or (digits % 1).any():
        return None
    year, rest = np.divmod(digits.astype(np.int64), base)
    years, length = (year - 1970).view("M8[Y]"), PARTS.get(part, 1)
    if part == "week":
        # An ISO week belongs to the year of its Thursday.
        thursdays = np.busday_offset(years, rest - 1, "forward", weekmask="Thu")
        dates, valid = thursdays - 3, thursdays.astype("M8[Y]") == years
    else:
        month, day = np.divmod(rest, 100) if base > 100 else (length * (rest - 1) + 1, 1)
        months = years.astype("M8[M]") + (month - 1)
        dates = months.astype("M8[D]") + (day - 1)
        valid = (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == months)
    days = np.full(len(numbers), np.nan)
    days[known] = dates.view(np.int64)
    return days if valid.all() else None


# The number of the period at a clock's origin. A key of 0 would mean a missing time.
ORIGIN = 1 << 62
DAYS_A_MONTH = 365.25 / 12
_DURATIONS = {"week": 604_800, "day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


@dataclass(frozen=True, slots=True)
class Clock:
    """Periods that are `step` apart from the `origin`, in the column's values or in months.

    `dated` times are days since 1970, and `local` ones are read on the clock of the `zones`.
    With the unit `rank`, each of a table's distinct times is a period, once rounded to any `grid`.
    Then `step` is their mean gap, and a gap over the `longest` counts as so many steps.
    A fitted model's origin is the last period of its training rows.
    """

    unit: Literal["value", "month", "rank"]
    origin: float
    step: float
    dated: bool
    local: bool
    zones: Zones = ()
    digits: Digits = ""
    grid: float = 0.0
    longest: float | None = None

    def saved(self) -> "Clock":
        """What a model keeps of it, which leaves out the table's distinct times."""
        return Clock(*(getattr(self, own.name) for own in fields(Clock)))

    def ranking(self, times: Floats) -> "Clock":
        """This clock of the unit `rank`, for a table with these times."""
        times = np.unique(self.rounded(times))
        gaps = np.diff(times, prepend=times[0])
        holes = gaps > (self.longest or np.inf)
        steps = np.where(holes, np.rint(gaps / self.step).clip(2, 1e15), 1)
        own = {own.name: getattr(self, own.name) for own in fields(Clock)}
        return _Ranks(**own, times=times, ranks=steps.astype(np.int64).cumsum() - 1)

    def rounded(self, times: Floats) -> Floats:
        """The nearest times of the `grid`, if there is one."""
        grid = self.grid
        return self.origin + grid * _nearest(times - self.origin, grid) if grid else times

    def as_days(self, values: Floats) -> Floats:
        """Days for any digits that spell dates. Other values are as they were."""
        days = digit_days(values, self.digits) if self.dated else None
        return values if days is None else days

    def values(self, column: Numbers) -> Floats:
        """A column's times, on this clock."""
        own = local_days(replace(column, home=self.zones)) if self.local else column.values
        own = np.asarray(own, np.float64)
        return own if column.kind == "date" else self.as_days(own)

    def counted_from(self, time: float) -> "Clock":
        """The same periods, with the origin at one of their times."""
        origin = float(months_of(np.asarray(time))) if self.unit == "month" else time
        return replace(self, origin=origin)

    def keys(self, batch: Batch, name: str, na: tuple[str, ...] | None) -> Keys:
        """Each row's period, or 0 if it has no time."""
        column = time_column(batch, name, na)
        if self.dated and column.kind != "date":
            days = digit_days(np.asarray(column.values, np.float64), self.digits)
            column = column if days is None else Numbers(days, "date")
        if column.kind != "empty" and (column.kind == "date") != self.dated:
            now, before = ("numbers", "dates") if self.dated else ("dates", "numbers")
            raise RiskfitError(
                f"The time column {quoted(name)} holds {now} from {batch.origin.locate(0)} on, "
                f"but the model was fitted to {before}."
            )
        if column.values.dtype.kind in "iu" and (self.unit, self.step) == ("value", 1):
            shifted = np.add(column.values, ORIGIN - int(self.origin), dtype=np.int64)
            return np.asarray(shifted).view(np.uint64)
        values = self.values(column)
        with np.errstate(invalid="ignore"):
            periods = self._steps(values).astype(np.int64)
        periods += ORIGIN
        periods[np.isnan(values)] = 0
        return periods.view(np.uint64)

    def _steps(self, values: Floats) -> Array:
        values = months_of(values) if self.unit == "month" else values
        return _nearest(values - self.origin, self.step)

    def times_of(self, periods: Integers) -> Floats:
        """The time of each period, in the column's values."""
        values = self.origin + (periods - ORIGIN) * self.step
        if self.unit == "month":
            return values.astype(np.int64).view("M8[M]").astype("M8[D]").astype(np.float64)
        return values

    def later(self, time: float, periods: int) -> float:
        """The last time that is about so many periods after another."""
        if self.unit == "rank":
            return time + (periods - 1) * self.step + (self.longest or np.inf)
        return time + (periods + 0.5) * self.step * (DAYS_A_MONTH if self.unit == "month" else 1)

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
            years, months = divmod(step := round(self.step * (1 if self.dated else 12)), 12)
            return counted(periods * step, "month") if months else counted(periods * years, "year")
        seconds = round(self.step * 86_400, 6) if self.dated and self.unit == "value" else 0.5
        for noun, length in _DURATIONS.items():
            if seconds % length == 0:
                return counted(periods * int(seconds // length), noun)
        return counted(periods, "period")

    @property
    def _in_years(self) -> bool:
        """Whether the times are months or quarters in years, such as 2007.25, as R writes them."""
        fraction = min(abs(12 * self.step - months) for months in (1, 3)) < 0.01
        return fraction and self.unit == "value" and not self.dated and 1000 < self.origin < 3000


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class _Ranks(Clock):
    """A clock of the unit `rank`, with one table's distinct times."""

    times: Floats
    ranks: Integers

    def _steps(self, values: Floats) -> Array:
        return self.ranks.take(self.times.searchsorted(self.rounded(values)), mode="clip")

    def times_of(self, periods: Integers) -> Floats:
        return self.times[self.ranks.searchsorted(periods - ORIGIN)]


def _nearest(lengths: Floats, step: float) -> Floats:
    """So many whole steps. A time halfway between two goes to the later, whatever the rounding."""
    return np.floor(lengths / step + 0.5001)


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


def months_of(days: Floats) -> Floats:
    return np.asarray(moments(days).astype("M8[M]").view(np.int64), np.float64)
