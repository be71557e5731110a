"""Days since 1970 as exact moments, in UTC or on a column's own clock."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import ZONED, Numbers, Zones
from riskfit.tables.values.numbers import in_days

MICROSECONDS_A_DAY = 86_400_000_000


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
    if zone in ("", "UTC"):
        return days
    import pyarrow as pa
    import pyarrow.compute as pc

    from riskfit.tables.values.arrow import from_numpy, to_numpy

    times = moments(days)
    counts = from_numpy(np.where(np.isnat(times), 0, times.view(np.int64)))
    # Arrow knows no change of the clocks after 2037. They fall on whole quarters of an hour.
    late = (
        (times >= np.datetime64("2038")) & (times < np.datetime64("9999")) & (zone[0] not in "+-")
    )
    quarters, codes = np.unique(times[late].astype("M8[15m]"), return_inverse=True)
    starts: list[datetime] = quarters.tolist()
    try:
        local = pc.local_timestamp(counts.cast(pa.timestamp("us", zone))).cast(pa.int64())
        ahead = [x.replace(tzinfo=UTC).astimezone(ZoneInfo(zone)).utcoffset() for x in starts]
    except (pa.ArrowInvalid, ZoneInfoNotFoundError):
        raise RiskfitError(
            f"This machine's time zone database lacks {quoted(zone)}. Convert the column to "
            "local times without a zone."
        ) from None
    shown = to_numpy(local).view("M8[us]").copy()
    shown[late] = times[late] + np.array(ahead, "m8[us]")[codes]
    return np.where(np.isnat(times), np.nan, in_days(shown))
