"""Records kept between passes: in memory up to a budget, and then in a nameless temporary file."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO, Any, Generic, TypeVar, cast

from riskfit.errors import RiskfitError

Record = TypeVar("Record")

# The default budget, in bytes, for rows that are held.
MEMORY = 256_000_000


def temporary_folder_error(error: OSError) -> RiskfitError:
    return RiskfitError(
        f"Cannot write temporary data in {tempfile.tempdir or 'TMPDIR'}: {error.strerror}. "
        "Free some space there, or set TMPDIR to another folder."
    )


class _Offset(int):
    """Where a record's pickle starts in the file."""


class Spill:
    """One budget of `memory` bytes and one file, which any number of stores share.

    The file never has a name, so it is gone however the process ends. A `with` statement frees it
    early, and its stores must not be read afterwards.
    """

    def __init__(self, memory: int) -> None:
        self._room, self._lock = memory, threading.Lock()
        self._file: IO[bytes] | None = None

    def __enter__(self) -> "Spill":
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._close()

    def keep(self, record: object) -> Any:
        """Hold a record, and give what `fetch` finds it by."""
        buffers: list[pickle.PickleBuffer] = []
        size = len(pickle.dumps(record, protocol=5, buffer_callback=buffers.append))
        size += sum(buffer.raw().nbytes for buffer in buffers)
        with self._lock:
            if size <= self._room:
                self._room -= size
                return record
            try:
                if self._file is None:
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115
                    # Closing the buffer instead would try again to write to a full disk.
                    self._close = weakref.finalize(self, self._file.raw.close)
                offset = _Offset(self._file.seek(0, os.SEEK_END))
                pickle.dump(record, self._file, protocol=5)
                self._file.flush()
            except OSError as error:
                raise temporary_folder_error(error) from None
            return offset

    def fetch(self, kept: Any) -> Any:
        if not (self._file and isinstance(kept, _Offset)):
            return kept
        with self._lock:
            self._file.seek(kept)
            return pickle.load(self._file)


class Store(Generic[Record]):
    """A list that only grows. Any thread may read it, also while it is being added to.

    A record that fits the budget is held as it is: do not change it afterwards, and copy a small
    view of a large array first, since only the view's bytes are counted.
    """

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._kept: list[Any] = []

    def append(self, record: Record) -> None:
        self._kept.append(self._spill.keep(record))

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, position: int) -> Record:
        return cast(Record, self._spill.fetch(self._kept[position]))

    def __iter__(self) -> Iterator[Record]:
        return map(self._spill.fetch, self._kept)
