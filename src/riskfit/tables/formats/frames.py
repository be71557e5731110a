"""Tables that are in memory, or that arrive as a run of frames: from generators, Polars or Dask."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError, counted, printable, quoted, suggestion
from riskfit.tables.batch import Origin, Request
from riskfit.tables.table import Cache, Reader, Table
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.frame import MOST_ROWS, Frame, batch_rows, is_index, library, unwrapped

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
        from riskfit.tables.values.text import arrow_columns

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


def stream_table(data: Any, memory: int) -> Table:
    if library(data) == "polars" and hasattr(data, "collect_batches"):
        return query_table(data, memory)
    if library(data) == "dask" and hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return dask_table(data, memory)
    if callable(data):
        return generated_table(data)
    if isinstance(data, Iterator) and not hasattr(data, "read"):
        raise RiskfitError(
            "An iterator can be read only once, and a fit makes several passes. "
            "Give the function that makes it instead."
        )
    raise RiskfitError(
        "The data must be a path, a glob or a folder, a Polars, pandas, Dask or Arrow table, "
        f"or a dict of columns, not {type(data).__name__}."
    )


def _frame(data: Any) -> Frame:
    if (frame := data if isinstance(data, Frame) else as_frame(data)) is None:
        raise RiskfitError(f"The stream gave a {type(data).__name__}, not a frame or a dict.")
    return frame


def numbered(run: Iterable[Any], request: Request, name: str = "") -> Iterator[Frame]:
    """A run of frames of any library, cut into batches whose rows are counted through."""
    first = 0
    for frame in map(_frame, run):
        require(request.needed, frame.columns, f"the frame that starts at row {first}")
        columns = {x: unwrapped(frame.columns[x]) for x in request.needed}
        yield from Frame(columns, frame.size, Origin(name, first=first)).cut(request)
        first += frame.size


def _run_once(names: Sequence[str], run: Callable[[Request], Iterable[Any]], memory: int) -> Table:
    """A table whose rows are kept. Workers could only run it again, and get other rows."""
    cache = Cache(memory)

    def frames(request: Request) -> Iterator[Frame]:
        # Any run that has the columns will do, however they are now to be read.
        runs = [*cache.kept, Request(request.needed)]
        own = next(x for x in runs if set(request.needed) <= set(x.columns))
        return cache.replay(lambda own: numbered(run(own), own), own)

    reader = Reader(frames, Conventions(frames))
    return Table(names, reader.batches, lambda: [reader], cache.clear, local=True)


def _generated(start: Callable[[], Any], request: Request) -> Iterator[Frame]:
    return numbered(start(), request)


def generated_table(start: Callable[[], Any]) -> Table:
    """Each call of `start` gives an iterator over the same frames."""
    probe = start()
    if not hasattr(probe, "__iter__") or as_frame(probe) is not None:
        raise RiskfitError("A function given as data must return an iterator of frames or dicts.")
    first = [_frame(frame) for frame in islice(probe, 1)]
    if not first:
        raise RiskfitError("The stream gave no frames.")
    if isinstance(probe, Iterator) and start() is probe:
        raise RiskfitError("A function given as data must return a new iterator at each call.")
    frames = partial(_generated, start)
    reader = Reader(frames, Conventions(frames), quick=True)
    return Table(tuple(first[0].columns), reader.batches, lambda: [reader])


def query_table(query: Any, memory: int) -> Table:
    """A Polars LazyFrame. No public interface tells whether a second run gives the same rows."""
    import polars as pl

    @contextmanager
    def running() -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = printable(str(error).strip().partition("\n")[0])
            raise RiskfitError(f"The LazyFrame's query failed: {cause}") from None

    def run(request: Request) -> Iterator[Any]:
        require(request.needed, names)
        with running():
            yield from query_rows(query, names, request)

    with running():
        names = query.collect_schema().names()
    return _run_once([name for name in names if not is_index(name)], run, memory)


def query_rows(query: Any, names: Sequence[str], request: Request) -> Iterator[Frame]:
    """The needed columns of a LazyFrame whose own are to be called `names`."""
    import polars as pl

    # By position, since Polars reads some names as patterns.
    chosen = query.select(pl.nth([names.index(name) for name in request.needed] or [0]))
    for rows in chosen.collect_batches(chunk_size=batch_rows(request)):
        # Where its chunks end depends on the threads, and every pass must cut alike.
        yield Frame(dict(zip(request.needed, rows.rechunk(), strict=False)), len(rows))


def dask_table(frame: Any, memory: int) -> Table:
    """A Dask DataFrame. Its rows are numbered within each partition when workers read them."""
    from dask import delayed

    # Unknown categories differ from one partition to the next, so their order means nothing.
    categories = [name for name in frame.columns if frame.dtypes[name] == "category"]
    unknown = [str(name) for name in categories if not frame[name].cat.known]

    def run(request: Request) -> Iterator[Frame]:
        chosen = [name for name in frame.columns if str(name) in request.needed]
        for partition in (frame[chosen] if chosen else frame).to_delayed():
            yield _partition(partition.compute(), unknown)

    def parts() -> list[Any]:
        partitions = enumerate(frame.to_delayed())
        frames = [delayed(_partition)(rows, unknown, f"partition {i}") for i, rows in partitions]
        head = delayed(first_rows)(frames[0])
        return [delayed(frame_reader)(head, own) for own in frames]

    return replace(_run_once(tuple(map(str, frame.columns)), run, memory), parts=parts, local=False)


def _partition(rows: Any, unknown: list[str], name: str = "") -> Frame:
    frame = _frame(rows)
    texts = {x: replace(frame.cells(x, True), ordered=False) for x in unknown if x in frame.columns}
    return Frame({**frame.columns, **texts}, frame.size, Origin(name))
