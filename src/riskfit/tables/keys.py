"""Cluster keys: one 64-bit hash for a value, however it is stored."""

from typing import Any

import numpy as np

from riskfit.arrays import Array, Keys, Mask
from riskfit.hashing import mixed
from riskfit.tables.batch import Labels
from riskfit.tables.encoding import encode_values
from riskfit.tables.natives import library, to_plain
from riskfit.tables.spellings import missing_labels, sentinels

_MISSING = np.uint64(0)


def read_keys(column: Any, na: tuple[str, ...] | None) -> Keys:
    """Whole numbers hash by value, also when they are text, and all else by its label."""
    if library(column) and (text := _polars_text(column)) is not None:
        return _text_keys(text, na)
    plain = to_plain(column, exact=True)
    if not isinstance(plain, Labels):
        values, missing = plain.values, plain.missing
        if values.dtype.kind == "f":
            missing = np.isnan(values) if missing is None else np.isnan(values) | missing
            values = np.where(missing, 0, values)
        if _whole(values):
            return _integer_keys(values, missing, na)
        plain = encode_values(plain.values, plain.missing)
    import polars as pl

    keys = _text_keys(pl.Series(plain.labels, dtype=pl.String), na)
    return np.append(keys, _MISSING).take(plain.codes)


def _polars_text(column: Any) -> Any:
    """Text that can be hashed where it lies, without listing its labels."""
    if library(column) == "pandas":
        if getattr(column.dtype, "storage", None) != "pyarrow":
            return None
        column = column.__arrow_array__()
    import polars as pl

    if library(column) == "pyarrow":
        return pl.Series(column) if str(column.type).startswith(("str", "large_str")) else None
    return column if column.dtype == pl.String else None


def _whole(values: Array) -> bool:
    if values.dtype.kind == "f":
        return bool(((values == np.trunc(values)) & (abs(values) < np.float64(2**63))).all())
    return values.dtype.kind == "i" or (values.dtype.kind == "u" and values.max(initial=0) < 2**63)


def _integer_keys(values: Array, missing: Mask | None, na: tuple[str, ...] | None) -> Keys:
    keys = mixed(values.astype(np.int64, copy=False).view(np.uint64))
    np.maximum(keys, 1, out=keys)
    if missing is not None:
        keys[missing] = _MISSING
    for sentinel in sentinels(na):
        keys[values == sentinel] = _MISSING
    return keys


def _text_keys(texts: Any, na: tuple[str, ...] | None) -> Keys:
    import polars as pl

    keys: Keys = np.maximum(texts.hash().to_numpy(), 1)
    rows = texts.cast(pl.Float64, strict=False).is_not_null().arg_true()
    if len(rows):
        numerals = texts.gather(rows)
        if numerals.str.contains(".", literal=True).any():
            numerals = numerals.str.replace(r"\.0+$", "")
        integers = numerals.cast(pl.Int64, strict=False)
        # 007 is not 7.
        same = (integers.cast(pl.String) == numerals).fill_null(False)
        keys[rows.filter(same).to_numpy()] = _integer_keys(
            integers.filter(same).to_numpy(), None, na
        )
    gaps = texts.is_in(["", *missing_labels(na)]).fill_null(True)
    if gaps.any():
        keys[gaps.to_numpy()] = _MISSING
    return keys
