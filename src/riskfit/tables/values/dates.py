"""Text to dates and times, in their ordinary spellings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.arrays import Array, Integers
from riskfit.tables.values.arrow import (
    Strings,
    cut,
    extract,
    lengths,
    matches,
    octets,
    strings,
    take,
    to_numpy,
)
from riskfit.tables.values.spellings import ORDERS

_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_MONTH_NUMBERS = {name[:end]: i + 1 for i, name in enumerate(_MONTHS) for end in range(3, 10)}
_YEAR, _DAY, _MONTH = r"(?:\d{4}|\d\d)", r"\d\d?(?:st|nd|rd|th)?", r"[a-z]{3,9}\.?"
_FORMS = (
    *(rf"\d{{4}}{mark}\d\d?{mark}\d\d?" for mark in "-/"),
    *(rf"\d\d?[{mark}]\d\d?[{mark}]\d{{4}}" for mark in "-/."),
    # Short parts between dots would be a version.
    r"\d{4}\.\d\d\.\d\d|\d\d?/\d\d?/\d\d|\d\d-\d\d-\d\d|\d\d\.\d\d\.\d\d",
    rf"{_DAY}\.?[- /]?{_MONTH},?[- /]?{_YEAR}|{_MONTH}[- ]{_DAY},?[- ]{_YEAR}",
)
_CLOCK_START = r"(?:t|,? +)\d\d?:"
_DATE = rf"(?i)^(?:{'|'.join(_FORMS)})(?:$|{_CLOCK_START})"
_PART = r"(?:(?P<{}>\d+)(?:st|nd|rd|th)?|(?P<{}>[a-z]+))[-/., ]*"
_PARTS = "^" + _PART.format("first", "name") + _PART.format("second", "later") + r"(?P<third>\d+)$"
_CLOCK = (
    r"^(?:t|,? *)(?:(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<part>\d{1,6})\d*)?)? ?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|gmt|[-+](?P<east>\d\d)(?::?(?P<more>\d\d))?)?)?$"
)
# Only the full hh:mm:ss is a time of day, since 1:10 may be a ratio and 09:00 a shift's name.
TIME_OF_DAY = r"^(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?$"


def read_dates(texts: Strings) -> tuple[Array, Array]:
    """Each text's moment under each of the `ORDERS`, or NaT; and its offset from UTC, or NaT.

    A moment with an offset is in UTC. Each distinct day and time of day is read once.
    """
    moments = np.full((len(ORDERS), len(texts)), "NaT", "M8[us]")
    ahead = np.full(len(texts), "NaT", "m8[m]")
    if (likely := matches(texts, _DATE)).any():
        texts = pc.ascii_lower(take(texts, likely))
        sizes, split = lengths(texts), to_numpy(pc.find_substring_regex(texts, _CLOCK_START))
        ends = sizes.cumsum()
        offsets = np.column_stack([np.where(split < 0, ends, ends - sizes + split), ends])
        halves = cut(octets(texts).tobytes(), np.append(0, offsets))
        days, clocks = (
            take(halves, np.arange(i, len(halves), 2)).dictionary_encode() for i in (0, 1)
        )
        rows, clock = likely.nonzero()[0], to_numpy(clocks.indices)
        times, zones = read_clocks(clocks.dictionary)
        moments[:, rows] = _read_days(days.dictionary)[:, to_numpy(days.indices)] + times[clock]
        ahead[rows] = zones[clock]
    return moments, ahead


def read_clocks(texts: Strings) -> tuple[Array, Array]:
    """The time since midnight in UTC, or NaT; and each text's offset from UTC, or NaT."""
    found, (hour, minute, second, part, half, zone, east, more) = extract(texts, _CLOCK)
    hours = _whole(hour)
    hours = np.where(lengths(half), hours % 12 + 12 * to_numpy(pc.starts_with(half, "p")), hours)
    ahead = (60 * _whole(east) + _whole(more)) * (1 - 2 * to_numpy(pc.starts_with(zone, "-")))
    seconds = 60 * (60 * hours + _whole(minute) - ahead) + _whole(second)
    times, zones = (np.full(len(texts), "NaT", f"m8[{unit}]") for unit in ("us", "m"))
    times[found] = 10**6 * seconds + _whole(pc.ascii_rpad(part, 6, "0"))
    zones[found] = np.where(lengths(zone), ahead.astype("m8[m]"), np.timedelta64("NaT", "m"))
    return times, zones


def _read_days(texts: Strings) -> Array:
    found, (first, name, second, later, third) = extract(texts, _PARTS)
    # Each part is its value and its number of digits. A month's name is put in the middle.
    a, b, c = (np.stack([_whole(part), lengths(part)]) for part in (first, second, third))
    named, year_first = lengths(name) + lengths(later) > 0, a[1] == 4
    a = np.where(lengths(name), b, a)
    b[0] = np.where(named, _month(name) + _month(later), b[0])
    days = np.full((len(ORDERS), len(texts)), "NaT", "M8[D]")
    days[:, found] = _day(c, b[0], a[0]), _day(c, a[0], b[0]), _day(a, b[0], c[0])
    for fixed, row in ((named, 0), (year_first, 2)):
        rows = found.nonzero()[0][fixed]
        days[:, rows] = days[row, rows]
    return days


def _day(years: Integers, month: Integers, day: Integers) -> Array:
    year, digits = years
    year = year + np.where(digits == 4, 0, np.where(year >= 69, 1900, 2000))
    months = (12 * (year - 1970) + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    valid = (digits > 1) & (year > 0) & (month >= 1) & (month <= 12)
    return np.where(valid & (days.astype("M8[M]") == months), days, np.datetime64("NaT", "D"))


def _whole(digits: Strings) -> Integers:
    """An empty string is 0."""
    return to_numpy(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()))


def _month(names: Strings) -> Integers:
    """0 for what is no month's name."""
    found = pc.index_in(names, strings(_MONTH_NUMBERS))
    positions = np.where(to_numpy(found.is_valid()), to_numpy(found), -1)
    return np.array([*_MONTH_NUMBERS.values(), 0])[positions]
