"""Records kept between passes: in memory up to a budget, and then in a nameless temporary file."""

import pickle
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, Generic, TypeVar, cast

import numpy as np

from riskfit.errors import RiskfitError

Record = TypeVar("Record")

# The default budget, in bytes, for rows that are held.
MEMORY = 256_000_000


def temporary_folder_error(error: OSError) -> RiskfitError:
    return RiskfitError(
        f"Cannot write temporary data in {tempfile.tempdir or 'TMPDIR'}: {error.strerror}. "
        "Free some space there, or set TMPDIR to another folder."
    )


@dataclass(frozen=True, slots=True)
class _Written:
    """Where a record lies in the file: its pickle, and then each of its arrays."""

    offset: int
    sizes: tuple[int, ...]


class Spill:
    """One budget of `memory` bytes and one file, which any number of stores share.

    The file never has a name, so it is gone however the process ends.
    """

    def __init__(self, memory: int) -> None:
        self._room = memory
        self._file: IO[bytes] | None = None
        self._end = 0
        self._lock = threading.Lock()

    def __enter__(self) -> "Spill":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        """Free the file. Its stores must not be read afterwards."""
        if self._file is not None:
            self._file.close()

    def keep(self, record: object) -> Any:
        """Hold a record, and give what `fetch` finds it by."""
        buffers: list[pickle.PickleBuffer] = []
        head = pickle.dumps(record, protocol=5, buffer_callback=buffers.append)
        pieces = [memoryview(head), *(buffer.raw() for buffer in buffers)]
        sizes = tuple(piece.nbytes for piece in pieces)
        with self._lock:
            if sum(sizes) <= self._room:
                self._room -= sum(sizes)
                return record
            try:
                self._write(pieces)
            except OSError as error:
                raise temporary_folder_error(error) from None
            self._end += sum(sizes)
            return _Written(self._end - sum(sizes), sizes)

    def _write(self, pieces: list[memoryview]) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._file.seek(self._end)
        for piece in pieces:
            while piece.nbytes:
                piece = piece[self._file.write(piece) :]

    def fetch(self, kept: Any) -> Any:
        if not isinstance(kept, _Written):
            return kept
        pieces = [np.empty(size, np.uint8).data for size in kept.sizes]
        file: Any = self._file
        with self._lock:
            file.seek(kept.offset)
            for piece in pieces:
                while piece.nbytes and (count := file.readinto(piece)):
                    piece = piece[count:]
        return pickle.loads(pieces[0], buffers=pieces[1:])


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
