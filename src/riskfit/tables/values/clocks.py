"""Days since 1970 as exact moments, in UTC or on a column's own clock."""

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import Numbers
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


def local_days(column: Numbers) -> Array:
    """The column's values as its own clock showed them. Only a zone makes a difference."""
    if not isinstance(zone := column.zone, str):
        return in_days(moments(column.values) + zone)
    if zone in ("", "UTC"):
        return column.values
    import pyarrow as pa
    import pyarrow.compute as pc

    from riskfit.tables.values.arrow import from_numpy, to_numpy

    times = moments(column.values)
    counts = from_numpy(np.where(np.isnat(times), 0, times.view(np.int64)))
    try:
        local = pc.local_timestamp(counts.cast(pa.timestamp("us", zone))).cast(pa.int64())
    except pa.ArrowInvalid:
        raise RiskfitError(
            f"This machine's time zone database lacks {quoted(zone)}. Convert the column to "
            "local times without a zone."
        ) from None
    return np.where(np.isnat(times), np.nan, in_days(to_numpy(local).view("M8[us]")))
