"""Rows as their source holds them, and the one way from those to a batch."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from riskfit.arrays import Mask
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import LABEL_MARK, VERBATIM_MARK, Batch, Labels, Numbers, Origin, Request
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.numbers import Values

MOST_ROWS = 262_144
_MOST_CELLS = 4_194_304
# A chunk this long is worth a batch of its own; shorter ones are copied together.
_LONG_CHUNK = 16_384
# The Polars types that the kernels read in place.
_FLOATS, _INTEGERS = ("Float64", "Float32"), ("Int64", "Int32")


def batch_rows(request: Request) -> int:
    """A power of two, as blocks are. Wide batches are shorter, to take about the same memory."""
    rows = max(256, min(MOST_ROWS, _MOST_CELLS // max(1, len(request.columns))))
    return 1 << (rows.bit_length() - 1)


def is_index(name: str) -> bool:
    """Whether pandas or Dask stored its index under this name: it is not one of the columns."""
    return name.startswith("__index_level_") or name == "__null_dask_index__"


def library(thing: object) -> str:
    """The package that a value's type comes from, found without importing any."""
    packages = (kind.__module__.partition(".")[0] for kind in type(thing).__mro__)
    return next((name for name in packages if name in ("polars", "pandas", "pyarrow", "dask")), "")


def unwrapped(column: Any) -> Any:
    """A Polars or pandas column as a NumPy or Arrow array, in place if possible."""
    if isinstance(column, np.ndarray) or (source := library(column)) not in ("polars", "pandas"):
        return column
    kind = type(column.dtype).__name__ if source == "polars" else ""
    if kind in _FLOATS or (kind in _INTEGERS and not column.has_nulls()):
        if column.has_nulls():
            # This is several times as fast as converting gaps, and starts no query as filling does.
            gap = type(column)([np.nan], dtype=column.dtype)
            column = column.zip_with(column.is_not_null(), gap)
        return column.to_numpy()
    from riskfit.tables.values.text import to_arrow

    return to_arrow(column)


@dataclass(frozen=True, slots=True)
class Frame:
    """Columns of one length, each as its library or its reader gave it.

    `notes` say what the reader skipped beside these rows.
    """

    columns: Mapping[str, Any]
    size: int
    origin: Origin = field(default_factory=Origin)
    notes: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        columns = {name: _compact(column) for name, column in self.columns.items()}
        return Frame, (columns, self.size, self.origin, self.notes)

    def slice(self, names: Iterable[str], start: int, stop: int) -> "Frame":
        columns = {name: self.columns[name][start:stop] for name in names}
        origin = self.origin.between(start, stop)
        return Frame(columns, stop - start, origin, () if start else self.notes)

    def cut(self, request: Request) -> Iterator["Frame"]:
        """Into batches, where the columns' own chunks end, so that none spans two and is copied."""
        names, step, cuts = request.needed, batch_rows(request), [0]
        for end in sorted({end for name in names for end in _chunk_ends(self.columns[name])}):
            if end - cuts[-1] >= _LONG_CHUNK:
                cuts.append(end)
        whole = replace(self, columns={name: _viewed(self.columns[name]) for name in names})
        for low, high in pairwise([*cuts, self.size]):
            for start in range(low, high, step):
                yield whole.slice(names, start, min(start + step, high))

    def cells(self, name: str, exact: bool) -> Any:
        """A column as `Values` or as `Text`."""
        column = unwrapped(self.columns[name])
        if isinstance(column, np.ndarray) and column.dtype.kind in "fiubMm":
            missing = np.ma.getmaskarray(column) if hasattr(column, "mask") else None
            native = column.dtype.newbyteorder("=")
            return Values(np.asarray(column).astype(native, copy=False), missing)
        from riskfit.tables.values.text import read_cells

        try:
            return read_cells(column, exact)
        except (RiskfitError, UnicodeError) as error:
            where = f" of {self.origin.name}" if self.origin.name else ""
            raise RiskfitError(
                f"Column {quoted(name)}{where} holds neither numbers nor text: {error}."
            ) from None

    def batch(self, request: Request, conventions: Conventions, cache: Any = None) -> Batch:
        """What is slow to make from these rows is kept in the table's `cache`, if there is one."""

        def read(name: str, role: str) -> Any:
            place = name, self.origin.first, self.size, request.na
            if cache and (made := cache.get((place, role))) is not None:
                return made
            cells = self.cells(name, exact=role != "any")
            made = self._read(name, role, cells, request.na, conventions)
            typed = isinstance(cells, Values) and not isinstance(self.columns[name], list)
            if cache and (role == "labels" or not typed):
                roles = {role, "labels"} if isinstance(made, Labels) else {role}
                cache.put([(place, own) for own in roles], made)
            return made

        columns = {x: read(x, "labels" if x in request.labels else "any") for x in request.columns}
        keys = {name: read(name, "key") for name in request.keys}
        keys |= {x + VERBATIM_MARK: read(x, "verbatim") for x in request.verbatim if x in keys}
        kept = {name: self._kept(name, columns.get(name), conventions) for name in request.kept}
        for name in keys.keys() & request.labelled:
            kept[name + LABEL_MARK] = self._key_labels(name, keys[name] == 0, conventions)
        return Batch(self.size, columns, self.origin, keys, kept, self.notes)

    def _read(
        self, name: str, role: str, cells: Any, na: tuple[str, ...] | None, conventions: Conventions
    ) -> Any:
        if isinstance(cells, Values) and role == "any":
            return cells.numbers(na)
        from riskfit.tables.values import reading, text

        if role in ("key", "verbatim"):
            as_is = role == "verbatim" or isinstance(cells, Values)
            return text.read_keys(cells if as_is else self._labels(name, cells, conventions), na)
        if role == "labels" or cells.declared:
            return self._labels(name, cells, conventions).finished()
        return reading.TextColumn(name, cells, self.origin, conventions).typed(na)

    def _labels(self, name: str, cells: Any, conventions: Conventions) -> Any:
        """The cells as `Text`, in the one spelling of levels, whether coded or known by keys."""
        from riskfit.tables.values import reading, text

        if isinstance(cells, Values):
            return text.encode_values(cells)
        return reading.TextColumn(name, cells, self.origin, conventions).as_labels()

    def _key_labels(self, name: str, missing: Mask, conventions: Conventions) -> Any:
        """An Arrow array of each row's label. Integers stay so, since few rows are ever named."""
        from riskfit.tables.values import arrow

        cells = self.cells(name, exact=True)
        if isinstance(cells, Values) and cells.values.dtype.kind in "iu":
            return arrow.from_numpy(cells.values, missing)
        text = self._labels(name, cells, conventions)
        return arrow.take(text.labels, np.where(missing, -1, text.codes))

    def _kept(self, name: str, read: object, conventions: Conventions) -> Any:
        """An Arrow array of the source's type. Text that was `read` as numbers gives those."""
        from riskfit.tables.values import arrow, reading

        if library(column := unwrapped(self.columns[name])) == "pyarrow":
            return _compact(column)
        if isinstance(cells := self.cells(name, exact=True), Values):
            return arrow.from_numpy(cells.values, cells.missing)
        if isinstance(read, Numbers) and read.kind != "date":
            return arrow.from_numpy(read.values, np.isnan(read.values))
        text = reading.TextColumn(name, cells, self.origin, conventions).as_labels(exact=True)
        return arrow.take(text.labels, text.codes)


def _compact(column: Any) -> Any:
    """A slice of an Arrow column would take the whole column with it when pickled."""
    if library(column) != "pyarrow" or not len(column):
        return column
    import pyarrow as pa

    return pa.chunked_array([pa.concat_arrays([x]) for x in getattr(column, "chunks", [column])])


def _viewed(column: Any) -> Any:
    """A NumPy view of a Polars column that allows one, since that is far quicker to slice."""
    plain = hasattr(column, "n_chunks") and type(column.dtype).__name__ in (*_FLOATS, *_INTEGERS)
    whole = plain and column.n_chunks() == 1 and not column.has_nulls()
    return column.to_numpy() if whole else column


def _chunk_ends(column: Any) -> Iterable[int]:
    if hasattr(column, "chunk_lengths"):
        return accumulate(column.chunk_lengths())
    return accumulate(map(len, getattr(column, "chunks", ())))
