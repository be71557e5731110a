"""Save a model, and load one from a file that is not trusted."""

from collections.abc import Iterable
from json import JSONDecodeError
from os import PathLike, fspath
from pathlib import Path

import msgspec
import numpy as np

from riskfit.errors import RiskfitError, printable
from riskfit.model.record import FitRecord
from riskfit.model.storage import encoding, migration, schema
from riskfit.model.storage.conversion import Loaded, from_file, to_file
from riskfit.model.storage.redundancy import check_redundancy
from riskfit.model.storage.validation import require
from riskfit.tables import atomic_path

LARGEST_FILE = 1 << 31


def save(record: FitRecord, path: str | PathLike[str], inputs: Iterable[Path] = ()) -> None:
    try:
        text = encoding.encode(to_file(record))
    except UnicodeError:
        raise RiskfitError(
            "A name or level is not valid Unicode, so JSON cannot hold it."
        ) from None
    if len(text) > LARGEST_FILE:
        raise RiskfitError("The model is too wide to save: its file would be over 2 GiB.")
    with atomic_path(path, inputs=inputs) as temporary:
        temporary.write_bytes(text)


def read(path: str | PathLike[str], kind: type[Loaded]) -> Loaded:
    """The model in a file of any version, as a record of that class."""
    if not isinstance(path, str | PathLike):
        raise RiskfitError(f"Give the model file's path, not a {type(path).__name__}.")
    name = printable(fspath(path))
    try:
        text = _content(Path(path).expanduser(), name)
    except (OSError, UnicodeError) as error:
        raise RiskfitError(f"Cannot read {name}: {getattr(error, 'strerror', error)}.") from None
    try:
        with np.errstate(all="ignore"):
            return _record(text, kind)
    except (
        JSONDecodeError,
        msgspec.DecodeError,
        RecursionError,
        UnicodeError,
        RiskfitError,
    ) as error:
        cause = printable(" ".join(str(error).split())[:300]).rstrip(".")
        raise RiskfitError(f"{name} is not a usable riskfit model file: {cause}.") from None


def _record(text: bytes, kind: type[Loaded]) -> Loaded:
    document = encoding.parse(text)
    require(isinstance(document, dict) and document.get("format") == schema.FORMAT, "format")
    version = document.get("version")
    require(isinstance(version, float) and version.is_integer() and version >= 1, "version")
    if version > schema.VERSION:
        raise RiskfitError(f"it has version {version:g}, which needs a newer riskfit")
    current = migration.from_version_1(document) if version == 1 else document
    current = migration.from_version_2(current) if version <= 2 else current
    record = from_file(encoding.decode(current), kind)
    # The checksum comes last, since the other checks can name the field that is wrong.
    if version == 1:
        check_redundancy(record)
    elif document.get("checksum") != encoding.checksum(document):
        raise RiskfitError(
            "it does not match its checksum, so it was damaged or edited after it was saved. "
            "Use another copy, or fit the model again"
        )
    return record


def _content(path: Path, name: str) -> bytes:
    if path.stat().st_size > LARGEST_FILE:
        raise RiskfitError(f"{name} is over 2 GiB, the limit for a model file.")
    with path.open("rb") as file:
        # A device may never end, so only what starts as a JSON object is read on.
        start = file.read(1 << 16).removeprefix(b"\xef\xbb\xbf")
        more = start.lstrip().startswith(b"{") and file.peek(1)
        return start + file.read(LARGEST_FILE) if more else start
