"""NumPy arrays as a batch's numbers, without a copy wherever that is possible."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Array, Floats, Mask
from riskfit.tables.batch import ZONED, Kind, Numbers
from riskfit.tables.values.spellings import sentinels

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
