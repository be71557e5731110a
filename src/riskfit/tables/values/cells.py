"""A column of any library, or a list, as an array of values or as text."""

import json
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from riskfit.errors import RiskfitError
from riskfit.tables.values.arrow import to_numpy
from riskfit.tables.values.numbers import Values
from riskfit.tables.values.text import Text, codes_of, encode, encode_cells, encode_values


def to_arrow(column: Any) -> Any:
    """A Polars or pandas column as an Arrow array; or in another form, if Arrow has no type."""
    kind = str(column.dtype)
    if hasattr(column, "to_arrow"):
        return column.to_list() if kind in ("Object", "Int128", "UInt128") else column.to_arrow()
    if kind == "category":
        levels = column.categories
        if levels.inferred_type == "string":
            return pa.array(column.as_ordered())
        # Intervals, from pandas.cut, and values of mixed types are spelled by Python.
        text = encode_cells(levels.tolist()).at(column.codes.astype(np.int32))
        return replace(text, declared=True, ordered=True)
    known = hasattr(column, "__arrow_array__") or kind.startswith("datetime")
    return pa.array(column) if known and not kind.startswith("interval") else np.asarray(column)


def arrow_columns(table: Any) -> list[Any]:
    """An Arrow table's or batch's columns, with the types that pandas noted beside them."""
    from_pandas, columns = b"pandas" in (table.schema.metadata or {}), list(table.columns)
    for position, field in enumerate(table.schema):
        kind, noted = field.type, field.metadata or {}
        if from_pandas and pa.types.is_dictionary(kind):
            ordered = pa.dictionary(kind.index_type, kind.value_type, ordered=True)
            columns[position] = columns[position].cast(ordered)
        elif noted.get(b"ARROW:extension:name") == b"pandas.period":
            frequency = json.loads(noted[b"ARROW:extension:metadata"])["freq"]
            columns[position] = _period_starts(columns[position], frequency)
    return columns


def _period_starts(ordinals: Any, frequency: str) -> Any:
    try:
        import pandas as pd
    except ImportError:
        raise RiskfitError("A column of pandas periods can be read only with pandas.") from None
    counts = ordinals.fill_null(np.iinfo(np.int64).min).to_numpy()
    return pa.array(pd.PeriodIndex.from_ordinals(counts, freq=frequency).to_timestamp())


def _one_chunk(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def read_cells(column: Any, exact: bool) -> Values | Text:
    """From NumPy, Arrow or a list. `exact` keeps the spelling of decimals and times of day."""
    if isinstance(column, Values | Text):
        return column
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "cV":
            raise RiskfitError(f"its type is {column.dtype}")
        return _from_list(column.tolist(), exact)
    return (_from_list if isinstance(column, list) else _from_arrow)(column, exact)


def _from_list(column: list[Any], exact: bool) -> Values | Text:
    types, floats = set(map(type, column)), {float, np.float64, type(None)}
    # Longer integers would lose digits, which matters if they are IDs.
    if types <= floats or (
        types <= floats | {int, np.int64} and not any(x and abs(x) >= 2**53 for x in column)
    ):
        return Values(np.array(column, np.float64))
    if not exact and any(issubclass(kind, datetime) for kind in types):
        # As a label, a time would be put in UTC and lose its own clock.
        column = [str(x) if getattr(x, "tzinfo", None) else x for x in column]
    return encode_cells(column)


def _from_arrow(column: Any, exact: bool) -> Values | Text:
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return replace(decode_dictionary(column), declared=True, ordered=kind.ordered)
    column = _one_chunk(column)
    if getattr(kind, "extension_name", "") == "pandas.period":
        return _from_arrow(_period_starts(column.storage, kind.freq), exact)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return encode(column)
    if types.is_nested(kind):
        raise RiskfitError(f"its type is {kind}")
    if types.is_null(kind) or (types.is_decimal(kind) and not exact):
        return _from_arrow(column.cast(pa.float64()), exact)
    if not types.is_primitive(kind) or types.is_interval(kind) or (types.is_time(kind) and exact):
        return encode_cells(column.to_pylist())
    values = to_numpy(column)
    missing = to_numpy(column.is_null()) if column.null_count else None
    if types.is_temporal(kind):
        unit = getattr(kind, "unit", "D" if types.is_date32(kind) else "ms")
        dated = types.is_date(kind) or types.is_timestamp(kind)
        values = values.astype(np.int64, copy=False).view(f"{'M' if dated else 'm'}8[{unit}]")
    return Values(values, missing, getattr(kind, "tz", None) or "")


def decode_dictionary(column: Any) -> Text:
    """Dictionary-encoded cells, whose chunks may each have a dictionary of their own."""
    chunks = getattr(column, "chunks", [column])
    levels = _from_arrow(pa.concat_arrays([chunk.dictionary for chunk in chunks]), exact=True)
    starts = np.cumsum([0, *(len(chunk.dictionary) for chunk in chunks)]).tolist()
    codes = [
        np.where(own < 0, own, own + start) if start else own
        for own, start in zip(map(codes_of, chunks), starts, strict=False)
    ]
    text = levels if isinstance(levels, Text) else encode_values(levels)
    return text.at(np.concatenate(codes) if codes[1:] else codes[0])
