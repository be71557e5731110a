"""Save a model, and load one from a file that is not trusted."""

import json
import zlib
from collections.abc import Iterable
from hashlib import sha256
from math import isfinite, prod
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from riskfit.errors import RiskfitError, printable
from riskfit.model.record import FitRecord
from riskfit.model.storage import migration
from riskfit.model.storage.conversion import Loaded, from_file, to_file
from riskfit.model.storage.schema import FORMAT, VERSION, ModelFile
from riskfit.model.storage.validation import require
from riskfit.tables import atomic_path

LARGEST_FILE = 1 << 31
_DAMAGE = json.JSONDecodeError, msgspec.DecodeError, RecursionError, UnicodeError, RiskfitError


class _Array(msgspec.Struct):
    type: Literal["<f8", "<i8"]
    shape: tuple[int, ...]
    crc32: int
    base64: bytes


def parse(text: bytes) -> Any:
    """Every number becomes a float, since other programs may rewrite 1.0 as 1."""
    return json.loads(text, parse_int=float)


def checksum(document: dict[str, Any]) -> str:
    """SHA-256 of every other field of a parsed file, whatever its layout and order of keys."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    kind: Any = "<f8" if value.dtype.kind == "f" else "<i8"
    data = value.astype(kind, copy=False).tobytes()
    return _Array(kind, value.shape, zlib.crc32(data), data)


def _unpack(_kind: type, value: Any) -> Any:
    array = msgspec.convert(value, _Array, strict=False)
    if 8 * prod(array.shape[:3]) != len(array.base64) or zlib.crc32(array.base64) != array.crc32:
        raise ValueError("An array does not match its shape or its checksum")
    return np.frombuffer(array.base64, array.type).reshape(array.shape).astype(array.type[1:])


def _spelt(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as the strings nan, inf and -inf."""
    if isinstance(value, dict):
        return {key: _spelt(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_spelt, value))
    return str(value) if isinstance(value, float) and not isfinite(value) else value


def save(record: FitRecord, path: str | PathLike[str], inputs: Iterable[Path] = ()) -> None:
    document = {"format": FORMAT, "version": VERSION, "checksum": ""}
    try:
        document |= _spelt(msgspec.to_builtins(to_file(record), enc_hook=_pack))
        document["checksum"] = checksum(parse(msgspec.json.encode(document)))
    except UnicodeError:
        message = "A name or level is not valid Unicode, so JSON cannot hold it."
        raise RiskfitError(message) from None
    text = msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"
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
    except _DAMAGE as error:
        cause = printable(" ".join(str(error).split())[:300]).rstrip(".")
        raise RiskfitError(f"{name} is not a usable riskfit model file: {cause}.") from None


def _record(text: bytes, kind: type[Loaded]) -> Loaded:
    document = parse(text)
    require(isinstance(document, dict) and document.get("format") == FORMAT, "format")
    version = document.get("version")
    require(isinstance(version, float) and version.is_integer() and version >= 1, "version")
    if version > VERSION:
        raise RiskfitError(f"it has version {version:g}, which needs a newer riskfit")
    current = migration.from_version_1(document) if version == 1 else document
    current = migration.from_version_2(current) if version <= 2 else current
    fields = {k: v for k, v in current.items() if k not in ("format", "version", "checksum")}
    record = from_file(msgspec.convert(fields, ModelFile, dec_hook=_unpack, strict=False), kind)
    # The checksum comes last, since the other checks can name the field that is wrong.
    if version == 1:
        migration.check_redundancy(record)
    elif document.get("checksum") != checksum(document):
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
