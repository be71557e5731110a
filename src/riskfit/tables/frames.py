"""Tables that are already in memory, read in place."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError, counted, quoted, suggestion
from riskfit.spill import Spill
from riskfit.tables.batch import Batch, Column, Labels, Origin, Part, Request
from riskfit.tables.conventions import Conventions
from riskfit.tables.natives import library
from riskfit.tables.pieces import MOST_ROWS, Piece, batch_rows, needed, scan_labels, to_batches

# A chunk this long is worth a batch of its own; shorter ones are copied together.
_LONG_CHUNK = 16_384
_PART_ROWS = 4 * MOST_ROWS


def require(wanted: Iterable[str], names: Collection[str], where: str = "the data") -> None:
    """Refuse the first wanted column that is absent."""
    for name in wanted:
        if name not in names:
            advice = suggestion(name, names)
            if re.fullmatch(r"Did you mean '.*[^\w.].*'\?", advice):
                advice += " In a formula, put such a name in `backticks`."
            raise RiskfitError(f"There is no column {quoted(name)} in {where}. {advice}")


def refuse_duplicates(names: Sequence[str], where: str = "the data") -> None:
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise RiskfitError(
            f"The column name {quoted(name)} is duplicated: it heads {count} columns of {where}. "
            "Rename all but one."
        )


@dataclass(frozen=True, slots=True)
class Frame:
    """Columns of one length, each in the form that its library gave it."""

    columns: Mapping[str, Any]
    size: int

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice of an Arrow column would take the whole column with it.
        columns = {
            name: _compact(column) if library(column) == "pyarrow" else column
            for name, column in self.columns.items()
        }
        return Frame, (columns, self.size)

    def slice(self, names: Iterable[str], start: int, stop: int) -> "Frame":
        whole = stop - start == self.size
        columns = self.columns
        return Frame(
            {x: columns[x] if whole else columns[x][start:stop] for x in names}, stop - start
        )

    def pieces(self, request: Request, first: int = 0, name: str = "") -> Iterator[Piece]:
        """Cut where the columns' own chunks end, so that no cut spans two and needs a copy."""
        names, step = needed(request), batch_rows(request)
        require(names, self.columns)
        cuts = [0]
        if self.size > _LONG_CHUNK:
            for end in sorted({end for x in names for end in _chunk_ends(self.columns[x])}):
                if end - cuts[-1] >= _LONG_CHUNK:
                    cuts.append(end)
        for low, high in pairwise([*cuts, self.size]):
            for start in range(low, high, step):
                rows = self.slice(names, start, min(start + step, high))
                yield Piece(rows.size, rows.columns, Origin(name, first=first + start))


def _compact(column: Any) -> Any:
    import pyarrow as pa

    return pa.concat_arrays(getattr(column, "chunks", [column])) if len(column) else column


def _chunk_ends(column: Any) -> Iterable[int]:
    if hasattr(column, "chunk_lengths"):
        return accumulate(column.chunk_lengths())
    return accumulate(map(len, getattr(column, "chunks", ())))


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
        # Making a Series of each column would take longer than a small fit.
        names, columns = data.columns.tolist(), list(data._iter_column_arrays())
    elif source == "pyarrow" and hasattr(data, "column_names"):
        names, columns = data.column_names, data.columns
    else:
        return None
    names = list(map(str, names))
    refuse_duplicates(names)
    size = len(columns[0]) if columns else 0 if isinstance(data, Mapping) else len(data)
    if isinstance(data, Mapping):
        for name, column in zip(names, columns, strict=True):
            if len(column) != size:
                raise RiskfitError(
                    f"Column {quoted(name)} has {counted(len(column), 'value')}, "
                    f"but {quoted(names[0])} has {size:,}."
                )
    return Frame(dict(zip(names, columns, strict=True)), size)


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
        return getattr(column, "array", column)
    elif (array := np.asanyarray(column)).ndim == 1:
        return array
    raise RiskfitError(f"Column {quoted(str(name))} must be a list or a one-dimensional array.")


@dataclass(frozen=True, slots=True)
class FramePart:
    """Some rows for a worker. `head`, the table's first rows, has the first say on conventions."""

    frame: Frame
    first: int
    head: Frame
    name: str = ""

    def batches(self, request: Request) -> Iterator[Batch]:
        pieces = self.frame.pieces(request, self.first, self.name)
        return to_batches(pieces, request, Conventions(self._scan))

    def _scan(self, name: str) -> Iterator[Sequence[str]]:
        for frame in (self.head, self.frame):
            yield from scan_labels(frame.pieces, name)


def head_of(frame: Frame) -> Frame:
    return frame.slice(frame.columns, 0, min(frame.size, 4096))


class MemoryTable:
    """Numbers are views, made afresh in each pass. What is made from text is kept."""

    def __init__(self, frame: Frame, memory: int) -> None:
        self._frame, self._memory = frame, memory
        self._conventions = Conventions(partial(scan_labels, frame.pieces))
        self.names = tuple(frame.columns)
        self.rows_hint = frame.size
        self.close()

    def close(self) -> None:
        self._spill = Spill(self._memory)
        self._kept: dict[object, Any] = {}

    def batches(self, request: Request) -> Iterator[Batch]:
        for piece in self._frame.pieces(request):
            columns = {name: self._column(piece, name, request) for name in request.columns}
            yield Batch(
                piece.size,
                columns,
                piece.origin,
                {x: self._keys(piece, x, request) for x in request.keys},
            )

    def _column(self, piece: Piece, name: str, request: Request) -> Column:
        as_labels = name in request.labels
        place = name, piece.origin.first, piece.size, request.na
        column: Column | None = self._spill.fetch(self._kept.get((place, as_labels)))
        if column is None:
            plain = piece.plain(name, as_labels)
            column = piece.column(name, plain, request, self._conventions)
            if as_labels or isinstance(plain, Labels) or isinstance(piece.columns[name], list):
                kept = self._kept[place, as_labels] = self._keep(column)
                if isinstance(column, Labels):
                    self._kept[place, True] = kept
        return column

    def _keys(self, piece: Piece, name: str, request: Request) -> Any:
        place = name, piece.origin.first, piece.size, request.na
        if place in self._kept:
            return self._spill.fetch(self._kept[place])
        keys = piece.keys(name, request)
        if not _holds_integers(piece.columns[name]):
            self._kept[place] = self._keep(keys)
        return keys

    def _keep(self, record: object) -> Any:
        return record if self._frame.size <= MOST_ROWS else self._spill.keep(record)

    def parts(self) -> Sequence[Part]:
        frame, head = self._frame, head_of(self._frame)
        return [
            FramePart(
                frame.slice(self.names, start, min(start + _PART_ROWS, frame.size)), start, head
            )
            for start in range(0, frame.size, _PART_ROWS)
        ]


def _holds_integers(column: Any) -> bool:
    """Integers hash faster than their keys could be read back."""
    name = str(getattr(column, "dtype", None) or getattr(column, "type", ""))
    return name.lower().startswith(("int", "uint"))
