"""Tables that arrive as a run of frames: generators, Polars queries and Dask DataFrames."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from riskfit.errors import RiskfitError, printable
from riskfit.tables.batch import Batch, Part, Request
from riskfit.tables.conventions import Conventions
from riskfit.tables.frames import Frame, FramePart, as_frame, head_of, require
from riskfit.tables.pieces import Piece, batch_rows, needed, scan_labels, to_batches
from riskfit.tables.replay import Replay

# Steps of a query that are slow to repeat, or that may then give other rows or another order.
_RUN_ONCE = re.compile(
    r"AGGREGATE|UNIQUE|JOIN|SORT|\.(sample|shuffle|python)|(?i:csv|json|python) SCAN"
)


def _frame(data: Any) -> Frame:
    if (frame := as_frame(data)) is None:
        raise RiskfitError(f"The stream gave a {type(data).__name__}, not a frame or a dict.")
    return frame


@dataclass(frozen=True, slots=True)
class Stream:
    """`frames` starts again from the first row at each call."""

    frames: Callable[[Request], Iterator[Any]]

    def pieces(self, request: Request) -> Iterator[Piece]:
        first = 0
        for frame in map(_frame, self.frames(request)):
            require(needed(request), frame.columns, f"the frame that starts at row {first}")
            yield from frame.pieces(request, first)
            first += frame.size

    def batches(self, request: Request) -> Iterator[Batch]:
        conventions = Conventions(partial(scan_labels, self.pieces))
        return to_batches(self.pieces(request), request, conventions)


class StreamTable:
    """With a `memory` budget the batches are kept; without one, each pass runs the stream."""

    rows_hint = None

    def __init__(
        self,
        names: Sequence[str],
        stream: Stream,
        memory: int | None = None,
        parts: Callable[[], Sequence[Part]] | None = None,
    ) -> None:
        self.names, self._stream, self._memory, self._parts = names, stream, memory, parts
        self.close()

    def close(self) -> None:
        stream, memory = self._stream, self._memory
        self._reader = stream if memory is None else Replay(stream.batches, memory)

    def batches(self, request: Request) -> Iterator[Batch]:
        return self._reader.batches(request)

    def parts(self) -> Sequence[Part]:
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
    return StreamTable(tuple(first[0].columns), Stream(partial(_generate, start)))


def _generate(start: Callable[[], Any], _request: Request) -> Iterator[Any]:
    yield from start()


def query_table(query: Any, memory: int) -> StreamTable:
    """A Polars LazyFrame."""
    import polars as pl

    try:
        names, plan = query.collect_schema().names(), query.explain()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise _failed(error) from None
    stream = Stream(partial(_run_query, query, names))
    return StreamTable(names, stream, memory if _RUN_ONCE.search(plan) else None)


def _run_query(query: Any, names: list[str], request: Request) -> Iterator[Any]:
    import polars as pl

    require(needed(request), names)
    # By position, since Polars reads some names as patterns.
    chosen = query.select(pl.nth([names.index(name) for name in needed(request)] or [0]))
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
    stream = Stream(partial(_compute_partitions, frame))
    return StreamTable(names, stream, memory, partial(_delayed_parts, frame))


def _compute_partitions(frame: Any, request: Request) -> Iterator[Any]:
    chosen = [name for name in frame.columns if str(name) in needed(request)]
    return (partition.compute() for partition in (frame[chosen] if chosen else frame).to_delayed())


def _delayed_parts(frame: Any) -> list[Any]:
    from dask import delayed

    partitions = frame.to_delayed()
    head = delayed(_head)(partitions[0])
    return [delayed(_partition_part)(rows, head, i) for i, rows in enumerate(partitions)]


def _head(partition: Any) -> Frame:
    return head_of(_frame(partition))


def _partition_part(partition: Any, head: Frame, number: int) -> FramePart:
    return FramePart(_frame(partition), 0, head, f"partition {number}")
