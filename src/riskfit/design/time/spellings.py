"""Read a period that is not written as a whole date, such as `2024Q1` or `202401`, as a date."""

import re
from contextlib import suppress
from datetime import date
from typing import Literal

import numpy as np

from riskfit.arrays import Floats

# What follows the year in a time written as digits. Left empty, it is a month, or a month and day.
Digits = Literal["", "week", "quarter"]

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
    base = 10 if part == "quarter" else 100 if part or digits[0] < 1e6 else 10_000
    if not 1800 * base < digits.min() <= digits.max() < 2200 * base or (digits % 1).any():
        return None
    year, rest = np.divmod(digits.astype(np.int64), base)
    years = (year - 1970).view("M8[Y]")
    if part == "week":
        # An ISO week belongs to the year of its Thursday.
        thursdays = np.busday_offset(years, rest - 1, "forward", weekmask="Thu")
        dates, valid = thursdays - 3, thursdays.astype("M8[Y]") == years
    else:
        month, day = np.divmod(rest, 100) if base > 100 else (3 * rest - 2 if part else rest, 1)
        months = years.astype("M8[M]") + (month - 1)
        dates = months.astype("M8[D]") + (day - 1)
        valid = (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == months)
    days = np.full(len(numbers), np.nan)
    days[known] = dates.view(np.int64)
    return days if valid.all() else None
