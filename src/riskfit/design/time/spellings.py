"""Read a period that is not written as a whole date, such as `2024Q1` or `202401`, as a date."""

import re

import numpy as np

from riskfit.arrays import Floats

_QUARTER = r"(?i)(?P<year>\d{4})[-:. ]?Q(?P<part>[1-4])", r"(?i)Q(?P<part>[1-4])[- ](?P<year>\d{4})"
_MONTH = (r"(?i)(?P<year>\d{4})(?:[-/]|M)(?P<part>0?[1-9]|1[0-2])",)
_NAMED = (
    r"(?i)(?P<part>[a-z]{3,9})[- ](?P<year>\d{4})",
    r"(?i)(?P<year>\d{4})[- ](?P<part>[a-z]{3,9})",
)


def first_day(label: str) -> str:
    """The first day of the month or quarter that the text spells, or else the same text."""
    for pattern in (*_QUARTER, *_MONTH, *_NAMED):
        if found := re.fullmatch(pattern, label):
            year, part = found["year"], found["part"]
            if pattern in _NAMED:
                return f"1 {part} {year}"
            return f"{year}-{3 * int(part) - 2 if pattern in _QUARTER else int(part):02}-01"
    return label


def digit_days(numbers: Floats) -> Floats | None:
    """Days since 1970, if every number spells a month or a day, as 202401 and 20240131 do."""
    known = ~np.isnan(numbers)
    digits = numbers[known]
    if not len(digits) or (digits != np.floor(digits)).any():
        return None
    digits = digits * 100 + 1 if digits[0] < 1e6 else digits
    if not 1800_00_00 < digits.min() <= digits.max() < 2200_00_00:
        return None
    year, month, day = (
        digits.astype(np.int64) // 10**k % m for k, m in ((4, 10**4), (2, 100), (0, 100))
    )
    months = (12 * (year - 1970) + month - 1).view("M8[M]")
    dates = months.astype("M8[D]") + (day - 1)
    if ((month < 1) | (month > 12) | (dates.astype("M8[M]") != months)).any():
        return None
    days = np.full(len(numbers), np.nan)
    days[known] = dates.view(np.int64)
    return days
