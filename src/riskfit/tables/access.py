"""A file's bytes: what format they are in, and whether they are still those that were opened."""

import io
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Literal, TypeAlias

from riskfit.errors import RiskfitError, printable
from riskfit.tables.sources import STANDARD_INPUT, Found

Format: TypeAlias = Literal["text", "Parquet", "Arrow", "a workbook"]

_SIGNATURES: dict[bytes, Format] = {
    b"PAR1\x15": "Parquet",
    b"ARROW1\0": "Arrow",
    b"\xff\xff\xff\xff": "Arrow",
    b"PK\x03\x04": "a workbook",
    b"\xd0\xcf\x11\xe0": "a workbook",
}
_EXTENSIONS: dict[str, Format] = {
    ".parquet": "Parquet",
    ".pq": "Parquet",
    ".arrow": "Arrow",
    ".ipc": "Arrow",
    ".feather": "Arrow",
    ".xlsx": "a workbook",
}
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


class _Copy:
    """What a pipe gave, in a file without a name, since a pipe can be read only once."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.lock = threading.Lock()
        while block := pipe.read(1 << 20):
            self.file.write(block)
        self.file.flush()
        self.size = self.file.tell()

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.raw.close()


class _CopyReader(io.RawIOBase):
    """One of several positions in a copy."""

    def __init__(self, copy: _Copy) -> None:
        self._copy, self._position = copy, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, self._copy.size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._copy.lock:
            self._copy.file.seek(self._position)
            count = self._copy.file.readinto(buffer)
        self._position += count
        return count


@dataclass(frozen=True, slots=True)
class File:
    """`name` is for messages. `stamp` is the size and the time of the last change."""

    name: str
    path: str
    stamp: tuple[int, int]
    partitions: tuple[tuple[str, str], ...]
    copy: _Copy | None = None

    def check(self) -> None:
        """Refuse a file that is no longer what it was."""
        if self.copy is None:
            try:
                status = os.stat(self.path)
            except OSError as error:
                raise RiskfitError(f"Cannot read {self.name} again: {error.strerror}.") from None
            if (status.st_size, status.st_mtime_ns) != self.stamp:
                raise RiskfitError(f"The file {self.name} changed while it was being read.")

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_CopyReader(self.copy)) if self.copy else open(self.path, "rb")

    def start(self) -> bytes:
        with self.reading("a file"), self.open() as stream:
            return stream.read(8)

    def format(self) -> Format:
        if not (start := self.start()):
            raise RiskfitError(f"The file {self.name} is empty.")
        by_name = _EXTENSIONS.get(os.path.splitext(self.path)[1].lower(), "text")
        return next((kind for key, kind in _SIGNATURES.items() if start.startswith(key)), by_name)

    def compression(self) -> str | None:
        start = self.start()
        return next((kind for key, kind in _COMPRESSIONS.items() if start.startswith(key)), None)

    @contextmanager
    def reading(self, kind: str, *faults: type[Exception]) -> Iterator[None]:
        """Word a library's complaints, and blame a change in the file before anything else."""
        self.check()
        faults = RiskfitError, OSError, *faults
        try:
            yield
        except faults as error:
            self.check()
            if isinstance(error, RiskfitError):
                raise
            if isinstance(error, OSError) and error.errno:
                raise RiskfitError(
                    f"Cannot read {self.name}: {os.strerror(error.errno)}."
                ) from None
            cause = printable(str(error).strip().partition("\n")[0][:200]).rstrip(".")
            raise RiskfitError(
                f"Cannot read {self.name} as {kind}; it may be corrupt or cut off ({cause})."
            ) from None
        self.check()


def open_file(found: Found) -> File:
    piped = found.path == STANDARD_INPUT
    name = "standard input" if piped else printable(found.path)
    try:
        if piped:
            if sys.stdin is None or sys.stdin.isatty():
                raise RiskfitError("'-' means standard input, but nothing is piped in.")
            copy = _Copy(sys.stdin.buffer)
        elif stat.S_ISREG((status := os.stat(found.path)).st_mode):
            stamp = status.st_size, status.st_mtime_ns
            return File(name, str(os.path.join(os.getcwd(), found.path)), stamp, found.partitions)
        elif stat.S_ISFIFO(status.st_mode):
            with open(found.path, "rb") as pipe:
                copy = _Copy(pipe)
        else:
            raise RiskfitError(f"Cannot read {name}: it is neither a file nor a pipe.")
    except OSError as error:
        raise RiskfitError(f"Cannot read {name}: {error.strerror}.") from None
    return File(name, found.path, (copy.size, 0), found.partitions, copy)
