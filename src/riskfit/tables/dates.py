"""Dates and times: their ordinary spellings, their ISO form, and days since 1970."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

import numpy as np

from riskfit.arrays import Array, Floats

ORDERS = ("dmy", "mdy", "ymd")

_EPOCH = datetime(1970, 1, 1)
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_CLOCK = re.compile(
    r"(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT|(?P<sign>[-+])(?P<east>\d\d)(?::?(?P<more>\d\d))?)?\Z",
    re.IGNORECASE | re.ASCII,
)
_YEAR = r"(?P<c>\d{4}|\d\d)"
_DAY = r"(?P<a>\d\d?)(?:st|nd|rd|th)?"
_MONTH = r"(?P<b>[a-z]{3,9})\.?"
# Each form has the order that it fixes, if any. Short parts between dots would be a version.
_FORMS = (
    (r"(?P<a>\d{4})(?P<s>[-/]|\.(?=\d\d\.\d\d))(?P<b>\d\d?)(?P=s)(?P<c>\d\d?)", "ymd"),
    (r"(?P<a>\d\d?)(?P<s>[-/.])(?P<b>\d\d?)(?P=s)(?P<c>\d{4})", None),
    (r"(?P<a>\d\d?)/(?P<b>\d\d?)/(?P<c>\d\d)", None),
    (r"(?P<a>\d\d)(?P<s>[-.])(?P<b>\d\d)(?P=s)(?P<c>\d\d)", None),
    (rf"{_DAY}\.?[- /]?{_MONTH},?[- /]?{_YEAR}", "dmy"),
    (rf"{_MONTH}[- ]{_DAY},?[- ]{_YEAR}", "dmy"),
)
_TIME_OF_DAY = re.compile(r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?")

# Finds, among labels joined by line breaks, one that may be a date in other than the ISO form.
MAYBE_DATE = re.compile(
    r"^(?!\d{4}-\d\d-\d\d(?: (?!00:00:00)\d\d:\d\d:\d\d)?$)"
    r"(?:\d{1,4}[-/.]\d\d?[-/.]\d|\d\d?[a-z. /-]{3,16},? ?\d\d|[a-z]{3,9}\.?[- ]\d\d?\D{1,4}\d\d)",
    re.IGNORECASE | re.ASCII | re.MULTILINE,
)
ORDER_MATTERS = re.compile(r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]")


def read_date(text: str, order: str) -> datetime | None:
    """The moment, in UTC if a zone is given. `order` settles dates such as 03/04/2025."""
    if not 6 <= len(text) <= 64:
        return None
    clock = _CLOCK.search(text, 6)
    day = _read_day(text[: clock.start()] if clock else text, order)
    try:
        return day + _since_midnight(clock) if day and clock else day
    except (ValueError, OverflowError):
        return None


# CrossProducts are many, but their days are few.
@lru_cache(maxsize=1 << 16)
def _read_day(text: str, order: str) -> datetime | None:
    for form, fixed in _FORMS:
        if found := re.fullmatch(form, text, re.IGNORECASE | re.ASCII):
            parts = dict(zip(fixed or order, found.group("a", "b", "c"), strict=True))
            year, month, day = parts["y"], parts["m"], parts["d"]
            century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
            with suppress(ValueError):
                if month.isalpha():
                    month = [name.startswith(month.lower()) for name in _MONTHS].index(True) + 1
                return datetime(century + int(year), int(month), int(day)) if year[1:] else None
    return None


def _since_midnight(clock: re.Match[str]) -> timedelta:
    hours, minutes, seconds, part, half, sign, east, more = clock.groups("")
    hour, minute, second = int(hours), int(minutes), int(seconds or 0)
    if hour > 23 or minute > 59 or second > 59:
        raise ValueError(clock[0])
    if half:
        hour = hour % 12 + 12 * (half.lower() == "pm")
    if sign:
        minute -= int(sign + "1") * (60 * int(east) + int(more or 0))
    return timedelta(0, 3600 * hour + 60 * minute + second, int(part[:6].ljust(6, "0")))


def read_many_dates(labels: Sequence[str], order: str) -> Floats:
    """`read_date` in days, or NaN, reading each distinct day and each distinct clock just once."""
    import polars as pl

    texts = pl.Series(labels, dtype=pl.String).str.strip_chars()
    parts = texts.str.extract_groups(r"(?s)^(.{6,}?)((?:[Tt]|,? +)[0-9]{1,2}:.*)?$").struct.unnest()
    halves = []
    for part, prefix in zip(parts, ("", "1970-01-01"), strict=True):
        cells = part.fill_null("")
        spellings = cells.unique()
        moments = pl.Series(
            [read_date(prefix + x, order) for x in spellings], dtype=pl.Datetime("us")
        )
        halves.append(cells.replace_strict(spellings, moments.to_physical()))
    return array_days((halves[0] + halves[1]).cast(pl.Datetime("us")).to_numpy())


def read_time_of_day(text: str) -> time | None:
    """Only the full hh:mm:ss counts, since 1:10 may be a ratio and 09:00 a shift's name."""
    return time.fromisoformat(text) if _TIME_OF_DAY.fullmatch(text) else None


def days(value: datetime | time | timedelta) -> float:
    """Days since 1970 or since midnight, rounded exactly as `array_days` rounds them."""
    if isinstance(value, time):
        value = datetime.combine(_EPOCH, value, None)
    span = value - _EPOCH if isinstance(value, datetime) else value
    return span.days + (span.seconds * 10**6 + span.microseconds) / (86_400 * 10**6)


def array_days(values: Array) -> Floats:
    """NumPy dates or durations in days."""
    kind = values.dtype.kind
    if np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "generic"):
        values = values.astype(f"{kind}8[D]")
    unit, count = np.datetime_data(values.dtype)
    per_day = int(np.timedelta64(1, "D").astype(f"m8[{count}{unit}]").astype(np.int64))
    whole, rest = np.divmod(values.view(np.int64), per_day)
    return np.where(np.isnat(values), np.nan, whole + rest / per_day)


def spell_date(value: date) -> str:
    """`2025-04-03`, with the time of day unless it is midnight."""
    if not isinstance(value, datetime):
        return value.isoformat()
    if value.tzinfo is not None:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value.isoformat(" ").removesuffix(" 00:00:00")


def spell_dates(values: Array) -> list[str]:
    """`spell_date` for NumPy dates."""
    texts = np.datetime_as_string(values.astype("M8[us]")).tolist()
    return [t.removesuffix(".000000").removesuffix("T00:00:00").replace("T", " ") for t in texts]
