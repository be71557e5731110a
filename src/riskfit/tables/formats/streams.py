"""Tables that arrive as a run of frames: generators, Polars queries and Dask DataFrames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from riskfit.errors import RiskfitError, printable
from riskfit.tables.batch import Origin, Request
from riskfit.tables.formats.frames import as_frame, first_rows, frame_reader, require
from riskfit.tables.table import Cache, Reader, Table
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.frame import Frame, batch_rows, is_index, library, unwrapped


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


def _frames(run: Callable[[], Iterable[Any]], request: Request) -> Iterator[Frame]:
    first = 0
    for frame in map(_frame, run()):
        require(request.needed, frame.columns, f"the frame that starts at row {first}")
        columns = {name: unwrapped(frame.columns[name]) for name in request.needed}
        yield from Frame(columns, frame.size, Origin(first=first)).cut(request)
        first += frame.size


def _run_once(names: Sequence[str], run: Callable[[Request], Iterable[Any]], memory: int) -> Table:
    """A table whose rows are kept. Workers could only run it again, and get other rows."""
    cache = Cache(memory)

    def frames(request: Request) -> Iterator[Frame]:
        # Any run that has the columns will do, however they are now to be read.
        runs = [*cache.kept, Request(request.needed)]
        own = next(x for x in runs if set(request.needed) <= set(x.columns))
        return cache.replay(lambda own: _frames(partial(run, own), own), own)

    reader = Reader(frames, Conventions(frames))
    return Table(names, reader.batches, lambda: [reader], cache.clear, local=True)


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
    frames = partial(_frames, start)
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
        # By position, since Polars reads some names as patterns.
        chosen = query.select(pl.nth([names.index(name) for name in request.needed] or [0]))
        with running():
            # Where its chunks end depends on the threads, and every pass must cut alike.
            yield from (x.rechunk() for x in chosen.collect_batches(chunk_size=batch_rows(request)))

    with running():
        names = query.collect_schema().names()
    return _run_once([name for name in names if not is_index(name)], run, memory)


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
