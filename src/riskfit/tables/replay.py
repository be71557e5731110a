"""Batches that are read ahead of their use, and batches that are made once for many passes."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import TypeVar

from riskfit.spill import Spill, Store
from riskfit.tables.batch import Batch, Request

Item = TypeVar("Item")


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The items, each made on another thread while the one before it is in use."""
    item = next(items, None)
    if item is None:
        return
    pool = ThreadPoolExecutor(1, "riskfit-reader")
    try:
        while item is not None:
            following = pool.submit(next, items, None)
            yield item
            item = following.result()
    finally:
        # Neither Ctrl-C nor an abandoned pass waits for the item in hand.
        pool.shutdown(wait=False)


class _Recording:
    """One reading, which each pass takes up where the furthest pass so far left it."""

    def __init__(self, read: Callable[[], Iterator[Batch]], spill: Spill) -> None:
        self._read = read
        self._source: Iterator[Batch] | None = None
        self._store = Store[Batch](spill)
        self._lock = threading.Lock()

    def batch(self, position: int) -> Batch | None:
        with self._lock:
            if position == len(self._store):
                return self._next()
        return self._store[position]

    def _next(self) -> Batch | None:
        source, self._source = self._source, None
        if source is None:
            # A reading that failed or was interrupted starts again; it must not seem to have ended.
            source = islice(self._read(), len(self._store), None)
        batch = next(source, None)
        if batch is not None:
            self._store.append(batch)
        self._source = source
        return batch


class Replay:
    """Calls `read` once for a request, however many passes follow or overlap."""

    def __init__(self, read: Callable[[Request], Iterator[Batch]], memory: int) -> None:
        self._read = read
        self._spill = Spill(memory)
        self._recordings: dict[Request, _Recording] = {}

    def batches(self, request: Request) -> Iterator[Batch]:
        read = self._read
        new = _Recording(lambda: read(request), self._spill)
        recording = self._recordings.setdefault(request, new)
        for position in count():
            if (batch := recording.batch(position)) is None:
                return
            yield batch
