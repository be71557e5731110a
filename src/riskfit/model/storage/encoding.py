"""How a model file's fields are spelt in JSON, and the checksum over them."""

import json
import zlib
from hashlib import sha256
from math import isfinite, prod
from typing import Any, Literal

import msgspec
import numpy as np

from riskfit.model.storage.schema import FORMAT, VERSION, ModelFile


class _Array(msgspec.Struct):
    type: Literal["<f8", "<i8"]
    shape: tuple[int, ...]
    crc32: int
    base64: bytes


def encode(file: ModelFile) -> bytes:
    header = {"format": FORMAT, "version": VERSION, "checksum": ""}
    document = header | _spelt(msgspec.to_builtins(file, enc_hook=_pack))
    document["checksum"] = checksum(parse(msgspec.json.encode(document)))
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def parse(text: bytes) -> Any:
    """Every number becomes a float, since other programs may rewrite 1.0 as 1."""
    return json.loads(text, parse_int=float)


def checksum(document: dict[str, Any]) -> str:
    """SHA-256 of every other field of a parsed file, whatever its layout and order of keys."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    return sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def decode(document: dict[str, Any]) -> ModelFile:
    """The typed fields of a parsed file of the current version."""
    fields = {k: v for k, v in document.items() if k not in ("format", "version", "checksum")}
    return msgspec.convert(fields, ModelFile, dec_hook=_unpack, strict=False)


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
