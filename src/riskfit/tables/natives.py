"""A column of NumPy, pandas, Polars or Arrow, or a list, as an array or as labels."""

import sys
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from riskfit.arrays import Array, Mask
from riskfit.errors import RiskfitError
from riskfit.tables.batch import Labels
from riskfit.tables.encoding import distinct, encode_cells, encode_texts, relabel

# Up to this many cells, a Python dictionary beats the fixed cost of a library's call.
_SHORT = 1000


@dataclass(frozen=True, slots=True)
class Values:
    """Numbers, truth values, dates or durations. Integers and truth values mark gaps apart."""

    values: Array
    missing: Mask | None = None


Plain: TypeAlias = Values | Labels


def library(thing: object) -> str:
    """The package that a value's type comes from, found without importing any."""
    for kind in type(thing).__mro__:
        if (name := kind.__module__.partition(".")[0]) in ("polars", "pandas", "pyarrow", "dask"):
            return name
    return ""


def to_plain(column: Any, exact: bool) -> Plain:
    """A view wherever possible. `exact` keeps every digit of decimals and very long integers."""
    if isinstance(column, np.ndarray):
        return _from_numpy(column)
    if isinstance(column, Labels | Values):
        return column
    if isinstance(column, list):
        return _from_cells(column)
    convert = {"polars": _from_polars, "pandas": _from_pandas, "pyarrow": _from_arrow}
    return convert[library(column)](column, exact)


def _from_numpy(column: Array) -> Plain:
    kind = column.dtype.kind
    if type(column) is not np.ndarray and hasattr(column, "mask"):
        if kind not in "fiub":
            return _from_cells(column.tolist())
        return Values(np.asarray(column), np.ma.getmaskarray(column))
    if kind in "fiubMm":
        return Values(
            column if column.dtype.isnative else column.astype(column.dtype.newbyteorder())
        )
    if kind in "cV":
        raise RiskfitError(f"its type is {column.dtype}")
    pandas = sys.modules.get("pandas")
    # Only text is safe to factorize, since 1, 1.0 and True would merge.
    if len(column) > _SHORT and pandas and pandas.api.types.infer_dtype(column) == "string":
        return _factorized(*pandas.factorize(column))
    return _from_cells(column.tolist())


def _from_cells(cells: list[Any]) -> Plain:
    types = set(map(type, cells))
    if str in types and types <= {str, type(None)}:
        return encode_texts(cells)
    if types <= {int, float, np.float64, np.int64, type(None)}:
        try:
            values = np.array(cells, np.float64)
        except OverflowError:
            return encode_cells(cells)
        # Longer integers would lose digits, which matters if they are IDs.
        if types <= {float, np.float64, type(None)} or not (abs(values) >= 2**53).any():
            return Values(values)
    return encode_cells(cells)


def _factorized(codes: Array, cells: Any) -> Labels:
    return relabel(Labels(codes.astype(np.int32), ()), np.asarray(cells).tolist())


def _declared(codes: Array, categories: list[Any], ordered: bool) -> Labels:
    return relabel(Labels(codes.astype(np.int32, copy=False), (), True, ordered), categories)


def _from_pandas(column: Any, exact: bool) -> Plain:
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _declared(column.codes, dtype.categories.tolist(), True)
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(column.__arrow_array__(), exact)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_numpy(np.asarray(column.tz_convert(None)))
    if isinstance(dtype, pd.PeriodDtype):
        return _from_numpy(np.asarray(column.to_timestamp()))
    if isinstance(dtype, pd.StringDtype):
        if dtype.storage == "python" or len(column) > _SHORT:
            return _factorized(*column.factorize())
        return encode_texts(column.__arrow_array__().to_pylist())
    if dtype.kind in "fiub" and hasattr(column, "_mask"):
        # pandas has no public way to see a nullable column without copying it.
        return Values(column._data, column._mask if column._mask.any() else None)
    return _from_numpy(np.asarray(column))


def _from_arrow(column: Any, exact: bool) -> Plain:
    import pyarrow as pa

    if len(column) and (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return _arrow_numbers(getattr(column, "chunks", [column]))
    import polars as pl

    if pa.types.is_dictionary(column.type):
        if isinstance(column, pa.ChunkedArray):
            column = column.unify_dictionaries().combine_chunks()
        codes = pl.Series(column.indices).cast(pl.Int32).fill_null(-1).to_numpy()
        return _declared(codes, column.dictionary.to_pylist(), column.type.ordered)
    if pa.types.is_nested(column.type):
        raise RiskfitError(f"its type is {column.type}")
    if pa.types.is_decimal256(column.type):
        return encode_cells(column.to_pylist())
    try:
        return _from_polars(pl.Series(column), exact)
    except pl.exceptions.PolarsError:
        raise RiskfitError(f"its type is {column.type}") from None


def _arrow_numbers(chunks: list[Any]) -> Values:
    """From the buffers, since Arrow's own conversion imports pandas, which takes half a second."""
    kind = np.dtype(
        {"double": "f8", "float": "f4", "halffloat": "f2"}.get(name := str(chunks[0].type), name)
    )
    chunks = [chunk for chunk in chunks if len(chunk)]
    views = [np.frombuffer(c.buffers()[1], kind, len(c), c.offset * kind.itemsize) for c in chunks]
    values = np.concatenate(views) if views[1:] else views[0]
    if not any(chunk.null_count for chunk in chunks):
        return Values(values)
    missing = np.concatenate(list(map(_arrow_nulls, chunks)))
    return (
        Values(np.where(missing, np.nan, values)) if kind.kind == "f" else Values(values, missing)
    )


def _arrow_nulls(chunk: Any) -> Mask:
    if not chunk.null_count:
        return np.zeros(len(chunk), bool)
    valid = np.frombuffer(chunk.buffers()[0], np.uint8)[chunk.offset // 8 :]
    start = chunk.offset % 8
    return np.logical_not(np.unpackbits(valid, count=start + len(chunk), bitorder="little")[start:])


def _from_polars(column: Any, exact: bool) -> Plain:
    import polars as pl

    dtype = column.dtype
    kind = type(dtype)
    if kind in (pl.Float64, pl.Float32, pl.Date, pl.Datetime, pl.Duration):
        return Values(column.to_numpy())
    if kind in (pl.String, pl.Categorical):
        labels = _polars_text(column)
        return labels if kind is pl.String else Labels(labels.codes, labels.labels, declared=True)
    if kind is pl.Enum:
        codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return _declared(codes, dtype.categories.to_list(), True)
    if kind is pl.Boolean or (dtype.is_integer() and kind not in (pl.Int128, pl.UInt128)):
        if not column.null_count():
            return Values(column.to_numpy())
        return Values(column.fill_null(strategy="zero").to_numpy(), column.is_null().to_numpy())
    if dtype.is_nested():
        raise RiskfitError(f"its type is {dtype}")
    if not exact and (dtype.is_numeric() or kind is pl.Null):
        return Values(column.cast(pl.Float64).to_numpy())
    if not exact and kind is pl.Time:
        return Values(column.to_physical().cast(pl.Duration("ns")).to_numpy())
    return encode_cells(column.to_list())


def _polars_text(column: Any) -> Labels:
    if len(column) <= _SHORT:
        return encode_texts(column.to_list())
    codes, rows = distinct(column.hash().to_numpy())
    return relabel(Labels(codes, ()), column.gather(rows).to_list())
