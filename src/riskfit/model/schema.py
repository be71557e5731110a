"""The fields of a model file, and how they are spelt in JSON."""

import zlib
from dataclasses import dataclass
from math import isfinite, prod
from typing import Any, Literal

import msgspec
import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.matrix import Covariance
from riskfit.design.terms.levels import Levels
from riskfit.design.terms.transforms import State
from riskfit.linalg.checksum import TrainingChecksum
from riskfit.linalg.scaling import Scaling
from riskfit.model.record import Inputs, PenaltyPath
from riskfit.risk.bands import Bands
from riskfit.risk.estimate import Risk
from riskfit.risk.statistics import FitStatistics

FORMAT, VERSION = "riskfit model", 1


@dataclass(frozen=True)
class Header:
    format: str
    version: int


@dataclass(frozen=True)
class ModelFile(Header):
    """Changing a field here, or in a class that it names, makes a new version of the format.

    `levels` and `learned` follow the formula's variables and transforms in order. `basis` and the
    covariance hold only their lower triangles, and a basis that is not exact only its high parts.
    """

    formula: str
    terms: tuple[str, ...]
    coefficients: tuple[float | None, ...]
    loss: str
    penalty: str | None
    risk: Risk
    statistics: FitStatistics
    notes: tuple[str, ...]
    dropped: int
    clusters: int | None
    inputs: Inputs
    others: tuple[str, ...]
    levels: tuple[Levels | None, ...]
    learned: tuple[State, ...]
    dates: tuple[str, ...]
    ranges: dict[str, tuple[float, float]]
    reach: float
    tolerance: float
    scaling: Scaling
    combination: Floats
    bands: Bands
    footprint: TrainingChecksum
    basis: Floats | None
    covariance: Covariance | None
    path: PenaltyPath | None


@dataclass(frozen=True)
class _Array:
    type: Literal["<f8", "<i8"]
    shape: tuple[int, ...]
    crc32: int
    base64: bytes


def encode(file: ModelFile) -> bytes:
    plain = msgspec.to_builtins(file, enc_hook=_pack)
    return msgspec.json.format(msgspec.json.encode(_spelt(plain)), indent=1) + b"\n"


def decode(text: bytes) -> ModelFile:
    return msgspec.json.decode(text, type=ModelFile, dec_hook=_unpack, strict=False)


def decode_header(text: bytes) -> Header:
    return msgspec.json.decode(text, type=Header)


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    kind: Any = "<f8" if value.dtype.kind == "f" else "<i8"
    data = value.astype(kind, copy=False).tobytes()
    return _Array(kind, value.shape, zlib.crc32(data), data)


def _unpack(_kind: type, value: Any) -> Any:
    array = msgspec.convert(value, _Array)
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
