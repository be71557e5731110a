"""Tables that arrive as a run of frames: generators, Polars queries and Dask DataFrames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from riskfit.errors import RiskfitError, printable
from riskfit.tables.batch import Batch, Origin, Part, Request
from riskfit.tables.formats.frames import FramePart, as_frame, conventions_of, first_rows, require
from riskfit.tables.replay import Replay
from riskfit.tables.values.frame import Frame, batch_rows, is_index, of_one_type, unwrapped


def _frame(data: Any) -> Frame:
    if (frame := data if isinstance(data, Frame) else as_frame(data)) is None:
        raise RiskfitError(f"The stream gave a {type(data).__name__}, not a frame or a dict.")
    return frame


def _frames(run: Callable[[Request], Iterator[Any]], request: Request) -> Iterator[Frame]:
    first = 0
    for frame in map(_frame, run(request)):
        require(request.needed, frame.columns, f"the frame that starts at row {first}")
        columns = {name: unwrapped(frame.columns[name]) for name in request.needed}
        yield from Frame(columns, frame.size, Origin(first=first)).cut(request)
        first += frame.size


@dataclass(frozen=True, slots=True)
class Stream:
    """`frames` starts again from the first row at each call."""

    frames: Callable[[Request], Iterator[Frame]]
    quick = True

    def batches(self, request: Request) -> Iterator[Batch]:
        rules = conventions_of(self.frames)
        return of_one_type(frame.batch(request, rules) for frame in self.frames(request))


class StreamTable:
    """With a `memory` budget the stream is run once and kept; without one, each pass runs it.

    A table with no `parts` is `local`: workers could only run it again, and get other rows.
    """

    rows_hint = None

    def __init__(
        self,
        names: Sequence[str],
        run: Callable[[Request], Iterator[Any]],
        memory: int | None = None,
        parts: Callable[[], Sequence[Part]] | None = None,
    ) -> None:
        self.names, self._memory, self._parts = names, memory, parts
        self._stream, self.local = (
            Stream(partial(_frames, run)),
            bool(memory is not None and not parts),
        )
        self.close()

    def close(self) -> None:
        self._replay = Replay(self._stream.frames, self._memory or 0)
        self._runs: list[Request] = []

    def batches(self, request: Request) -> Iterator[Batch]:
        return (self._stream if self._memory is None else Stream(self._kept)).batches(request)

    def _kept(self, request: Request) -> Iterator[Frame]:
        """From the first run that has the columns, however they are now to be read."""
        self._runs.append(Request(request.needed))
        return self._replay.items(
            next(x for x in self._runs if set(request.needed) <= set(x.columns))
        )

    def parts(self) -> Sequence[Part]:
        if self.local:
            raise RiskfitError("Workers cannot share a LazyFrame. Save its rows as Parquet first.")
        return self._parts() if self._parts else [self._stream]


def generated_table(start: Callable[[], Any]) -> StreamTable:
    """Each call of `start` gives an iterator over the same frames."""
    probe = start()
    if not hasattr(probe, "__iter__") or as_frame(probe) is not None:
        raise RiskfitError("A function given as data must return an iterator of frames or dicts.")
    first = [_frame(frame) for frame in islice(probe, 1)]
    if not first:
        raise RiskfitError("The stream gave no frames.")
    if isinstance(probe, Iterator) and start() is probe:
        raise RiskfitError("A function given as data must return a new iterator at each call.")
    return StreamTable(tuple(first[0].columns), partial(_generate, start))


def _generate(start: Callable[[], Any], _request: Request) -> Iterator[Any]:
    yield from start()


def query_table(query: Any, memory: int) -> StreamTable:
    """A Polars LazyFrame. No public interface tells whether a second run gives the same rows."""
    import polars as pl

    try:
        names = query.collect_schema().names()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise _failed(error) from None
    return StreamTable(
        [x for x in names if not is_index(x)], partial(_run_query, query, names), memory
    )


def _run_query(query: Any, names: list[str], request: Request) -> Iterator[Any]:
    import polars as pl

    require(request.needed, names)
    # By position, since Polars reads some names as patterns.
    chosen = query.select(pl.nth([names.index(name) for name in request.needed] or [0]))
    try:
        for frame in chosen.collect_batches(chunk_size=batch_rows(request)):
            # Where its chunks end depends on the threads, and every pass must cut alike.
            yield frame.rechunk()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise _failed(error) from None


def _failed(error: Exception) -> RiskfitError:
    cause = printable(str(error).strip().partition("\n")[0])
    return RiskfitError(f"The LazyFrame's query failed: {cause}")


def dask_table(frame: Any, memory: int) -> StreamTable:
    """A Dask DataFrame. Its rows are numbered within each partition when workers read them."""
    names = tuple(map(str, frame.columns))
    # Unknown categories differ from one partition to the next, so their order means nothing.
    unknown = [x for x in frame.columns if frame.dtypes[x] == "category" and not frame[x].cat.known]
    unknown = list(map(str, unknown))
    return StreamTable(
        names, partial(_computed, frame, unknown), memory, partial(_delayed_parts, frame, unknown)
    )


def _computed(frame: Any, unknown: list[str], request: Request) -> Iterator[Any]:
    chosen = [name for name in frame.columns if str(name) in request.needed]
    for partition in (frame[chosen] if chosen else frame).to_delayed():
        yield _partition(partition.compute(), unknown)


def _delayed_parts(frame: Any, unknown: list[str]) -> list[Any]:
    from dask import delayed

    partitions = enumerate(frame.to_delayed())
    frames = [delayed(_partition)(rows, unknown, f"partition {i}") for i, rows in partitions]
    head = delayed(first_rows)(frames[0])
    return [delayed(FramePart)(own, head) for own in frames]


def _partition(rows: Any, unknown: list[str], name: str = "") -> Frame:
    frame = _frame(rows)
    texts: dict[str, Any] = {x: frame.cells(x, True) for x in unknown if x in frame.columns}
    unordered = {name: replace(text, ordered=False) for name, text in texts.items()}
    return Frame({**frame.columns, **unordered}, frame.size, Origin(name))
