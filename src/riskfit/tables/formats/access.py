"""A file's bytes: what format they are in, and whether they are still those that were opened."""

import os
import re
import stat
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from riskfit.errors import RiskfitError, printable
from riskfit.spill import temporary_folder_error
from riskfit.tables.formats.sources import STANDARD_INPUT

# How the files of each format start, and their extensions. Anything else is text.
_FORMATS = {
    "Parquet": (rb"PAR1\x15", ".parquet .pq"),
    "Arrow": (rb"ARROW1\0|\xff{4}", ".arrow .ipc .feather"),
    "a workbook": (rb"PK\x03\x04|\xd0\xcf\x11\xe0", ".xlsx"),
}
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "zstd": rb"\x28\xb5\x2f\xfd", "bz2": rb"BZh\d1AY&SY"}
# Formats that are not read: how each starts, its extensions, and what loads it.
_FOREIGN = {
    "a Stata": (rb"<stata_dta>|[\x66-\x73][\1\2]\x01\0", ".dta", "pandas.read_stata(path)"),
    "an SPSS": (rb"\$FL[23]@", ".sav .zsav .por", "pandas.read_spss(path)"),
    "a SAS": (rb"\0{12}\xc2\xea\x81|HEADER RECORD\*", ".sas7bdat .xpt", "pandas.read_sas(path)"),
    "an R": (rb"RD[XA][23]\n", ".rds .rda .rdata", "pyreadr.read_r(path)"),
    "an old Excel (.xls)": (rb"\x09[\0\2\4\x08].\0", "", "pandas.read_excel(path)"),
    "an xz": (rb"\xfd7zXZ\0", "", "pandas.read_csv(path)"),
    "an SQLite": (rb"SQLite format 3\0", "", "pandas.read_sql(query, connection)"),
    "a JSON": (rb'\[?\s*\{\s*"', "", "pandas.read_json(path)"),
}


@dataclass(frozen=True, slots=True)
class File:
    """`name` is for messages, `changed` is the time of the last change, and `start` some bytes.

    `partitions` are the columns that its folders give. A pipe, which can be read only once, has a
    `copy`. A worker's part of a Parquet file has only some row `groups`.
    """

    name: str
    path: str
    size: int
    changed: int
    start: bytes
    format: str
    partitions: dict[str, str]
    copy: Any = None
    groups: range | None = None

    def check(self) -> None:
        """Refuse a file that is no longer what it was."""
        try:
            status = os.stat(self.path) if self.copy is None else None
        except OSError as error:
            raise RiskfitError(f"Cannot read {self.name} again: {error.strerror}.") from None
        if status and (status.st_size, status.st_mtime_ns) != (self.size, self.changed):
            raise RiskfitError(f"The file {self.name} changed while it was being read.")

    def open(self, seekable: bool = False) -> Any:
        """An Arrow stream, for use in a `with` statement."""
        if self.copy is None:
            return pa.OSFile(os.fsencode(self.path))
        return nullcontext(self.copy) if seekable else self.copy.get_stream(0, self.size)

    @property
    def packing(self) -> str | None:
        return next((x for x, start in _COMPRESSIONS.items() if re.match(start, self.start)), None)

    @contextmanager
    def reading(self, kind: str, *faults: type[Exception]) -> Iterator[None]:
        """Word a library's complaints, and blame a change in the file before anything else."""
        self.check()
        faults = RiskfitError, OSError, UnicodeError, pa.ArrowException, *faults
        try:
            yield
        except faults as error:
            self.check()
            if isinstance(error, RiskfitError):
                raise
            said = printable(str(error).strip().partition("\n")[0][:200]).rstrip(".")
            cause = f" as {kind}; it may be corrupt or cut off ({said})"
            if isinstance(error, UnicodeError) and kind == "text":
                cause = f" in this encoding ({said}). Give the right one with --encoding"
            if isinstance(error, OSError) and error.errno:
                cause = f": {os.strerror(error.errno)}"
            raise RiskfitError(f"Cannot read {self.name}{cause}.") from None
        self.check()


def open_file(path: str, partitions: dict[str, str]) -> File:
    name = "standard input" if (piped := path == STANDARD_INPUT) else printable(path)
    if piped and (sys.stdin is None or sys.stdin.isatty()):
        raise RiskfitError("'-' means standard input, but nothing is piped in.")
    try:
        status = None if piped else os.stat(path)
        if status and not (stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode)):
            raise RiskfitError(f"Cannot read {name}: it is neither a file nor a pipe.")
        with nullcontext(sys.stdin.buffer) if piped else open(path, "rb") as stream:
            if status and stat.S_ISREG(status.st_mode):
                copy, start, stamp = None, stream.read(16), (status.st_size, status.st_mtime_ns)
            else:
                copy = _copied(stream)
                start, stamp = copy.read_at(16, 0), (copy.size(), 0)
    except OSError as error:
        raise RiskfitError(f"Cannot read {name}: {error.strerror}.") from None
    path = os.path.join(os.getcwd(), path)
    return File(name, path, *stamp, start, _format(name, start), partitions, copy)


def _format(name: str, start: bytes) -> str:
    if not start:
        raise RiskfitError(f"The file {name} is empty.")
    if found := [kind for kind, (signature, _) in _FORMATS.items() if re.match(signature, start)]:
        return found[0]
    extension, binary = os.path.splitext(name)[1].lower(), not start.isascii() or b"\0" in start
    for kind, (signature, extensions, loader) in _FOREIGN.items():
        if re.match(signature, start) or (binary and extension in extensions.split()):
            raise RiskfitError(
                f"{name} is {kind} file, which riskfit does not read. Load it with "
                f"{loader} and pass the frame, or save it as CSV or .xlsx."
            )
    return next((kind for kind, (_, own) in _FORMATS.items() if extension in own.split()), "text")


def _copied(pipe: IO[bytes]) -> Any:
    """What a pipe gives, in a file without a name."""
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(copy := pa.PythonFile(file, "r"), file.raw.close)
        file.writelines(iter(lambda: pipe.read(1 << 20), b""))
        file.flush()
    except OSError as error:
        raise temporary_folder_error(error) from None
    return copy
