"""Rows that are read ahead of their use, and rows that are made once for many passes."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from typing import Generic, TypeVar

from riskfit.spill import Spill, Store
from riskfit.tables.batch import Request
from riskfit.threads import allowed_threads

Item = TypeVar("Item")


def ahead(items: Iterator[Item], threads: int | None) -> Iterator[Item]:
    """The items, each made on another thread while the one before it is in use."""
    if (threads or allowed_threads()) == 1:
        yield from items
        return
    item = next(items, None)
    pool = ThreadPoolExecutor(1, "riskfit-reader")
    try:
        while item is not None:
            following = pool.submit(next, items, None)
            yield item
            item = following.result()
    finally:
        # Neither Ctrl-C nor an abandoned pass waits for the item in hand.
        pool.shutdown(wait=False)


class _Recording(Generic[Item]):
    """One reading, which each pass takes up where the furthest pass so far left it."""

    def __init__(self, read: Callable[[], Iterator[Item]], spill: Spill) -> None:
        self._read = read
        self._source: Iterator[Item] | None = None
        self._store = Store[Item](spill)
        self._lock = threading.Lock()

    def item(self, position: int) -> Item | None:
        with self._lock:
            if position == len(self._store):
                return self._next()
        return self._store[position]

    def _next(self) -> Item | None:
        source, self._source = self._source, None
        if source is None:
            # A reading that failed or was interrupted starts again; it must not seem to have ended.
            source = islice(self._read(), len(self._store), None)
        item = next(source, None)
        if item is not None:
            self._store.append(item)
        self._source = source
        return item


class Replay(Generic[Item]):
    """Calls `read` once for a request, however many passes follow or overlap."""

    def __init__(self, read: Callable[[Request], Iterator[Item]], memory: int) -> None:
        self._read = read
        self._spill = Spill(memory)
        self._recordings: dict[Request, _Recording[Item]] = {}

    def items(self, request: Request) -> Iterator[Item]:
        read = self._read
        new = _Recording(lambda: read(request), self._spill)
        recording = self._recordings.setdefault(request, new)
        for position in count():
            if (item := recording.item(position)) is None:
                return
            yield item
