"""Tables that are already in memory, read in place."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfit.errors import RiskfitError, counted, quoted, suggestion
from riskfit.spill import Spill
from riskfit.tables.batch import Batch, Labels, Part, Request
from riskfit.tables.values.frame import MOST_ROWS, Frame, is_index, library, of_one_type, scan_text

if TYPE_CHECKING:
    from riskfit.tables.values.conventions import Conventions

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


def conventions_of(frames: Callable[[Request], Iterable[Frame]]) -> "Callable[[], Conventions]":
    """The conventions of a table's text, which are made when some text first asks for them."""

    @cache
    def conventions() -> "Conventions":
        from riskfit.tables.values.conventions import Conventions

        return Conventions(partial(scan_text, frames))

    return conventions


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
    if isinstance(data, Mapping):
        for name, column in zip(names, columns, strict=True):
            if len(column) != size:
                raise RiskfitError(
                    f"Column {quoted(name)} has {counted(len(column), 'value')}, "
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


@dataclass(frozen=True, slots=True)
class FramePart:
    """Some rows for a worker. `head`, the table's first rows, has the first say on conventions."""

    frame: Frame
    head: Frame
    quick = False

    def batches(self, request: Request) -> Iterator[Batch]:
        require(request.needed, self.frame.columns)
        rules = conventions_of(lambda scan: [*self.head.cut(scan), *self.frame.cut(scan)])
        return of_one_type(frame.batch(request, rules) for frame in self.frame.cut(request))


def first_rows(frame: Frame) -> Frame:
    return frame.slice(frame.columns, 0, min(frame.size, 4096))


class MemoryTable:
    """Numbers are views, made afresh in each pass. What is made from text is kept."""

    def __init__(self, frame: Frame, memory: int) -> None:
        self._frame, self._memory, self._rules = frame, memory, conventions_of(frame.cut)
        self.names, self.rows_hint = tuple(frame.columns), frame.size
        self.close()

    def close(self) -> None:
        self._spill = Spill(self._memory)
        self._made: dict[object, Any] = {}

    def batches(self, request: Request) -> Iterator[Batch]:
        require(request.needed, self._frame.columns)
        return of_one_type(self._batch(frame, request) for frame in self._frame.cut(request))

    def _batch(self, frame: Frame, request: Request) -> Batch:
        def once(name: str, role: str) -> Any:
            place = name, frame.origin.first, frame.size, request.na
            if (place, role) in self._made:
                return self._spill.fetch(self._made[place, role])
            made = (
                frame.keys(name, request)
                if role == "key"
                else frame.column(name, request, self._rules)
            )
            if role == "labels" or not _is_quick(frame.columns[name], role):
                kept = made if self._frame.size <= MOST_ROWS else self._spill.keep(made)
                self._made[place, role] = kept
                if isinstance(made, Labels):
                    self._made[place, "labels"] = kept
            return made

        columns = {x: once(x, "labels" if x in request.labels else "any") for x in request.columns}
        kept = {name: frame.kept(name, columns.get(name), self._rules) for name in request.kept}
        return Batch(
            frame.size, columns, frame.origin, {x: once(x, "key") for x in request.keys}, kept
        )

    def parts(self) -> Sequence[Part]:
        frame, head = self._frame, first_rows(self._frame)
        return [
            FramePart(frame.slice(self.names, start, min(start + _PART_ROWS, frame.size)), head)
            for start in range(0, frame.size, _PART_ROWS)
        ]


def _is_quick(column: Any, role: str) -> bool:
    """Whether a column is read, or its keys are hashed, faster than they could be read back."""
    if isinstance(column, np.ndarray):
        return column.dtype.kind in ("iu" if role == "key" else "iufbMm")
    kind = str(column.dtype if hasattr(column, "dtype") else getattr(column, "type", ""))
    others = () if role == "key" else ("float", "double", "bool", "date", "time", "duration")
    return kind.lower().startswith(("int", "uint", *others))
