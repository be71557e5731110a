"""Text to dates and times, in their ordinary spellings."""

import re
from datetime import date
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.arrays import Array, Integers
from riskfit.tables.values import arrow
from riskfit.tables.values.arrow import Strings, lengths, take, to_numpy
from riskfit.tables.values.conventions import ORDERS

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {x[:end]: i for i, x in enumerate(_MONTHS.split(), 1) for end in range(3, 10)}
# A year and a part of it, such as 2014 Jan, which is not a number with a unit.
PART_OF_YEAR = rf"(?i)^\d{{4}} (?:{'|'.join(_MONTH_NUMBERS)}|[qw]\d+)$"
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
_CLOCK = (
    r"^(?:t|,? *)(?:(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<part>\d{1,6})\d*)?)? ?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|gmt|[-+](?P<east>[01]\d)(?::?(?P<more>[0-5]\d))?)?)?$"
)
# Only the full h:mm:ss is a time of day, since 1:10 may be a ratio and 09:00 a shift's name.
TIME_OF_DAY = r"^(?:[01]?\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?$"


def read_dates(texts: Strings) -> tuple[Array, Array]:
    """Each text's moment under each of the `ORDERS`, or NaT; and its offset from UTC, or NaT.

    A moment with an offset is in UTC. Each distinct day and time of day is read once.
    """
    moments = np.full((len(ORDERS), len(texts)), "NaT", "M8[us]")
    ahead = np.full(len(texts), "NaT", "m8[m]")
    if (likely := arrow.matches(texts, _DATE)).any():
        texts = pc.ascii_lower(take(texts, likely))
        sizes, split = lengths(texts), to_numpy(pc.find_substring_regex(texts, _CLOCK_START))
        ends = sizes.cumsum()
        offsets = np.column_stack([np.where(split < 0, ends, ends - sizes + split), ends])
        halves = arrow.cut(arrow.octets(texts).tobytes(), np.append(0, offsets))
        days, clocks = (take(halves, np.arange(i, len(halves), 2)) for i in (0, 1))
        days, clocks = days.dictionary_encode(), clocks.dictionary_encode()
        dates = np.array(list(map(_read_day, days.dictionary.to_pylist())), "M8[D]")
        rows, clock = likely.nonzero()[0], to_numpy(clocks.indices)
        times, zones = read_clocks(clocks.dictionary)
        moments[:, rows] = dates.T[:, to_numpy(days.indices)] + times[clock]
        ahead[rows] = zones[clock]
    return moments, ahead


def read_clocks(texts: Strings) -> tuple[Array, Array]:
    """The time since midnight in UTC, or NaT; and each text's offset from UTC, or NaT."""
    found, (hour, minute, second, part, half, zone, east, more) = arrow.extract(texts, _CLOCK)
    hours = _whole(hour)
    hours = np.where(lengths(half), hours % 12 + 12 * to_numpy(pc.starts_with(half, "p")), hours)
    ahead = (60 * _whole(east) + _whole(more)) * (1 - 2 * to_numpy(pc.starts_with(zone, "-")))
    seconds = 60 * (60 * hours + _whole(minute) - ahead) + _whole(second)
    times, zones = (np.full(len(texts), "NaT", f"m8[{unit}]") for unit in ("us", "m"))
    times[found] = 10**6 * seconds + _whole(pc.ascii_rpad(part, 6, "0"))
    zones[found] = np.where(lengths(zone), ahead.astype("m8[m]"), np.timedelta64("NaT", "m"))
    return times, zones


@lru_cache(maxsize=1 << 16)
def _read_day(text: str) -> tuple[np.datetime64, ...]:
    """The day under each of the `ORDERS`. A month's name, or a long year first, settles it."""
    a, b, c = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(?:st|nd|rd|th)", "", text))
    if a.isalpha() or b.isalpha():
        day, name = (b, a) if a.isalpha() else (a, b)
        return (_day(c, str(_MONTH_NUMBERS.get(name, 0)), day),) * len(ORDERS)
    readings = _day(c, b, a), _day(c, a, b), _day(a, b, c)
    return readings[2:] * len(ORDERS) if len(a) == 4 else readings


def _day(year: str, month: str, day: str) -> np.datetime64:
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    try:
        return np.datetime64(date(century + int(year) if year[1:] else 0, int(month), int(day)))
    except ValueError:
        return np.datetime64("NaT", "D")


def _whole(digits: Strings) -> Integers:
    """An empty string is 0."""
    return to_numpy(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()))
