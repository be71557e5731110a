"""The one kind of table that every source becomes, and what it keeps between passes."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, TypeVar

from riskfit.errors import RiskfitError, quoted
from riskfit.spill import Spill, Store
from riskfit.tables.batch import ZONED, Batch, Numbers, Request
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.frame import Frame

Item = TypeVar("Item")


class Cache:
    """Whatever is costly to make again: in `memory` bytes, and beyond that in a temporary file."""

    def __init__(self, memory: int) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self.clear()

    def clear(self) -> None:
        self._spill = Spill(self._memory)
        self.kept: dict[Any, Any] = {}
        self._readings: dict[Hashable, Iterator[Any]] = {}

    def get(self, key: Hashable) -> Any:
        return self._spill.fetch(self.kept.get(key))

    def put(self, keys: Iterable[Hashable], value: object) -> None:
        self.kept.update(dict.fromkeys(keys, self._spill.keep(value)))

    def replay(self, read: Callable[[Request], Iterator[Item]], request: Request) -> Iterator[Item]:
        """The items of one reading, which each pass takes up where the furthest so far left it."""
        store, readings = self.kept.setdefault(request, Store[Item](self._spill)), self._readings
        for position in count():
            item = None
            with self._lock:
                if position == len(store):
                    # A reading that fails is not put back, so it cannot seem to have ended.
                    reading = readings.pop(request, None) or islice(read(request), position, None)
                    if (item := next(reading, None)) is not None:
                        store.append(item)
                    readings[request] = reading
            if position == len(store):
                return
            yield item or store[position]


@dataclass(frozen=True, slots=True)
class Reader:
    """A table's rows, or a worker's part of them. `frames` starts afresh at each call.

    A worker reads a `quick` one again in each pass, and keeps any other's batches. The first batch
    of each file must pass the `check`.
    """

    frames: Callable[[Request], Iterable[Frame]]
    conventions: Conventions
    quick: bool = False
    check: Callable[[Batch], None] | None = None

    def batches(self, request: Request, cache: Cache | None = None) -> Iterator[Batch]:
        """Refuses a column that has dates in one batch and numbers in another, or loses a zone."""
        first: dict[str, str] = {}
        file = None
        for frame in self.frames(request):
            batch = frame.batch(request, self.conventions, cache)
            if self.check and batch.origin.name != file:
                self.check(batch)
            file = batch.origin.name
            for name, column in batch.columns.items():
                if isinstance(column, Numbers) and column.kind != "empty":
                    dates = "times with a zone" if column.unit == ZONED else "dates"
                    now = dates if column.kind == "date" else "numbers"
                    if first.setdefault(name, now) != now:
                        raise RiskfitError(
                            f"Column {quoted(name)} holds {now} from {batch.origin.locate(0)} on, "
                            f"but {first[name]} before that."
                        )
            yield batch


@dataclass(frozen=True, slots=True)
class Table:
    """Rows that can be read any number of times, always in the same batches.

    Attributes:
        names: Every column's name, in order.
        batches: Reads in this process. Text is parsed once, even if a reading is abandoned.
        parts: The same rows, in order, for workers. Each is a `Reader`, or a Dask `Delayed` one.
        close: Releases whatever was kept between readings.
        rows_hint: About how many rows there are, if that is cheap to know; for progress only.
        local: Whether it is read in this process even if there are workers.
        columnar: Whether each pass decodes the columns that are asked for, and only those.
        repeated: Whether it is a table of counts, whose rows are repeated as they are read.
    """

    names: Sequence[str]
    batches: Callable[[Request], Iterator[Batch]]
    parts: Callable[[], Sequence[Any]]
    close: Callable[[], None] = lambda: None
    rows_hint: int | None = None
    local: bool = False
    columnar: bool = False
    repeated: bool = False
