"""NumPy arrays as a batch's numbers, without a copy where possible, and days as exact moments."""

from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from riskfit.arrays import Array, Floats, Mask
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import ZONED, Kind, Numbers, Zones
from riskfit.tables.values.conventions import sentinels

MICROSECONDS_A_DAY = 86_400_000_000
_AS_THEY_ARE = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.int32)))


@dataclass(frozen=True, slots=True)
class Values:
    """Numbers, truth values, dates or durations. Dates that had a `zone` are in UTC."""

    values: Array
    missing: Mask | None = None
    zone: str = ""

    def __getitem__(self, rows: slice) -> "Values":
        missing = None if self.missing is None else self.missing[rows]
        return Values(self.values[rows], missing, self.zone)

    def numbers(self, na: tuple[str, ...] | None) -> Numbers:
        values, code = self.values, self.values.dtype.kind
        kind: Kind = "date" if code == "M" else "boolean" if code == "b" else "number"
        if code in "Mm":
            values = in_days(values)
        if self.missing is not None:
            wide = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
            values = np.where(self.missing, np.nan, wide)
        elif values.dtype not in _AS_THEY_ARE or not values.flags.aligned:
            values = values.astype(np.float64)
        for sentinel in sentinels(na) if na and code in "fiu" else ():
            if (found := values == sentinel).any():
                values = np.where(found, np.nan, values)
        if values[0] != values[0] and np.isnan(values).all():
            return Numbers(values, "empty")
        return Numbers(values, kind, ZONED if self.zone else "", self.zone)


def in_days(values: Array) -> Floats:
    """NumPy dates as days since 1970, or durations as days."""
    kind = values.dtype.kind
    if np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "generic"):
        values = values.astype(f"{kind}8[D]")
    unit, count = np.datetime_data(values.dtype)
    per_day = int(np.timedelta64(1, "D").astype(f"m8[{count}{unit}]").astype(np.int64))
    whole, rest = np.divmod(values.view(np.int64), per_day)
    return np.where(np.isnat(values), np.nan, whole + rest / per_day)


def are_whole(values: Array) -> bool:
    """Whether int64 holds every one of these numbers exactly."""
    if values.dtype.kind == "f":
        return bool(((values == np.trunc(values)) & (abs(values) < np.float64(2**63))).all())
    return values.dtype.kind == "i" or (values.dtype.kind == "u" and values.max(initial=0) < 2**63)


def moments(days: Floats) -> Array:
    """As NumPy times, to the microsecond. NaT is for a gap, and past what that type can hold."""
    valid = np.abs(days) < 1e8
    days = np.where(valid, days, 0.0)
    whole = np.floor(days)
    rest = np.rint((days - whole) * MICROSECONDS_A_DAY).astype(np.int64)
    counts = np.asarray(whole.astype(np.int64) * MICROSECONDS_A_DAY + rest)
    return np.where(valid, counts.view("M8[us]"), np.datetime64("NaT", "us"))


def zones_of(column: Numbers) -> Zones:
    if isinstance(zone := column.zone, str):
        return (zone,) if zone else ()
    return tuple(np.unique(zone[~np.isnat(zone)] // np.timedelta64(1, "m")).tolist())


def local_days(column: Numbers) -> Array:
    """The column's values as a clock showed them: in its `home` zone, or else in its own."""
    if column.unit != ZONED:
        return column.values
    if len(column.home) == 1 and isinstance(home := column.home[0], str):
        return _in_zone(column.values, home)
    local = (
        _in_zone(column.values, zone)
        if isinstance(zone := column.zone, str)
        else in_days(moments(column.values) + zone)
    )
    if known := [x for x in column.home if isinstance(x, int)]:
        _refuse_other_offsets(np.rint(1440 * (local - column.values)), known)
    return local


def _refuse_other_offsets(ahead: Floats, known: list[int]) -> None:
    """Offsets name no zone to convert to. An hour's change is summer time, unless it is to UTC."""
    low, high = min(*known, max(known) - 60), max(*known, min(known) + 60)
    if (other := (ahead < low) | (ahead > high) | (ahead == 0) & (0 not in known)).any():
        raise RiskfitError(
            f"The model was fitted to local times at UTC{min(known) / 60:+g}, but these are at "
            f"UTC{ahead[other][0] / 60:+g}. Convert them to the time zone of the training rows."
        )


def _in_zone(days: Array, zone: str) -> Array:
    """The offset is looked up for each day, and for each row only where the clocks change."""
    if zone in ("", "UTC"):
        return days
    try:
        rules = datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
    except (ValueError, OSError, ZoneInfoNotFoundError):
        raise RiskfitError(
            f"This machine's time zone database lacks {quoted(zone)}. Convert the column to "
            "local times without a zone."
        ) from None

    def offsets(own: Floats) -> Array:
        times = (x.replace(tzinfo=UTC) for x in moments(own).tolist())
        return np.array([x.astimezone(rules).utcoffset() for x in times], "m8[us]")

    # Python's calendar has only the years 1 to 9999.
    known = np.nan_to_num(days).clip(-719_000, 2_932_000)
    starts, codes = np.unique(np.floor(known), return_inverse=True)
    ahead = offsets(starts)[codes]
    changing = ahead != offsets(starts + 1)[codes]
    ahead[changing] = offsets(known[changing])
    return in_days(moments(days) + ahead)
