"""Tables that are already in memory, read in place."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError, counted, quoted, suggestion
from riskfit.tables.batch import Request
from riskfit.tables.table import Cache, Reader, Table
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.frame import MOST_ROWS, Frame, is_index, library

_PART_ROWS = 4 * MOST_ROWS


def require(
    wanted: Iterable[str], names: Collection[str], where: str = "the data", more: str = ""
) -> None:
    """Refuse the first wanted column that is absent."""
    for name in wanted:
        if name not in names:
            advice = suggestion(name, names)
            if re.fullmatch(r"Did you mean '.*[^\w.].*'\?", advice):
                advice += " In a formula, put such a name in `backticks`."
            raise RiskfitError(f"There is no column {quoted(name)} in {where}. {advice}{more}")


def refuse_duplicates(names: Sequence[str], where: str = "the data") -> None:
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise RiskfitError(
            f"The column name {quoted(name)} is duplicated: it heads {count} columns of {where}. "
            "Rename all but one."
        )


def as_frame(data: Any) -> Frame | None:
    """The columns of a Polars, pandas or Arrow table, a dict or a record array; else None."""
    source = library(data)
    if isinstance(data, Mapping):
        _refuse_misaligned(data)
        names, columns = list(data), [_as_column(name, data[name]) for name in data]
    elif isinstance(data, np.ndarray) and data.dtype.names:
        return as_frame({name: data[name] for name in data.dtype.names})
    elif source == "polars" and hasattr(data, "get_columns"):
        names, columns = data.columns, data.get_columns()
    elif source == "pandas" and data.ndim == 2:
        names, columns = data.columns.tolist(), [_pandas_array(x) for _, x in data.items()]
    elif source == "pyarrow" and hasattr(data, "column_names"):
        from riskfit.tables.values.cells import arrow_columns

        names, columns = data.column_names, arrow_columns(data)
    else:
        return None
    names = list(map(str, names))
    refuse_duplicates(names)
    size = len(columns[0]) if columns else 0 if isinstance(data, Mapping) else len(data)
    if odd := [i for i, column in enumerate(columns) if len(column) != size]:
        raise RiskfitError(
            f"Column {quoted(names[odd[0]])} has {counted(len(columns[odd[0]]), 'value')}, "
            f"but {quoted(names[0])} has {size:,}."
        )
    return Frame({x: own for x, own in zip(names, columns, strict=True) if not is_index(x)}, size)


def _pandas_array(column: Any) -> Any:
    plain = isinstance(column.dtype, np.dtype)
    return np.asarray(column.values) if plain else getattr(column, "array", column)


def _refuse_misaligned(columns: Mapping[Any, Any]) -> None:
    """Rows are paired by position, where a pandas user would expect their labels to pair them."""
    series = [(str(name), c.index) for name, c in columns.items() if hasattr(c, "iloc")]
    for name, index in series[1:]:
        first, labels = series[0]
        if len(index) == len(labels) and not index.equals(labels) and index.isin(labels).all():
            raise RiskfitError(
                f"The pandas indexes of {quoted(first)} and {quoted(name)} have the same labels in "
                "another order. Align them, or use .to_numpy() to pair the rows by position."
            )


def _as_column(name: object, column: Any) -> Any:
    if isinstance(column, list | tuple | range):
        return column if isinstance(column, list) else list(column)
    source = library(column)
    if source in ("polars", "pyarrow") and hasattr(column, "null_count"):
        if not hasattr(column, "columns"):
            return column
    elif source == "pandas" and getattr(column, "ndim", 0) == 1:
        return _pandas_array(column) if hasattr(column, "values") else column
    elif (array := np.asanyarray(column)).ndim == 1:
        return array
    raise RiskfitError(f"Column {quoted(str(name))} must be a list or a one-dimensional array.")


def _cut(frames: Sequence[Frame], request: Request) -> Iterator[Frame]:
    for frame in frames:
        require(request.needed, frame.columns)
        yield from frame.cut(request)


def first_rows(frame: Frame) -> Frame:
    return frame.slice(frame.columns, 0, min(frame.size, 4096))


def frame_reader(*frames: Frame) -> Reader:
    """Reads the last frame. Any before it is the table's `first_rows`, to settle conventions."""
    return Reader(partial(_cut, frames[-1:]), Conventions(partial(_cut, frames)))


def memory_table(frame: Frame, memory: int) -> Table:
    """Numbers are views, made afresh in each pass. What is made from text is kept."""
    names, size, cache = tuple(frame.columns), frame.size, Cache(memory)

    def parts() -> list[Reader]:
        head, starts = first_rows(frame), range(0, size, _PART_ROWS)
        return [
            frame_reader(head, frame.slice(names, i, min(i + _PART_ROWS, size))) for i in starts
        ]

    batches = partial(frame_reader(frame).batches, cache=cache)
    return Table(names, batches, parts, cache.clear, size)
