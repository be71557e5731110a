"""Arrow arrays from and to NumPy and Python.

These share buffers directly, since Arrow's own conversions import pandas, which is slow.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.arrays import Array, Mask

Strings: TypeAlias = Any  # An Arrow array of large strings.


def from_numpy(values: Array, missing: Mask | None = None) -> Any:
    """An array of numbers, truth values, dates or durations."""
    if values.dtype.kind == "b":
        return from_numpy(values.view(np.uint8), missing).cast(pa.bool_())
    valid = None if missing is None else from_numpy(~missing).buffers()[1]
    data = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def to_numpy(array: Any) -> Array:
    """A view of an array of fixed width. Times are integers, and a null's value is arbitrary."""
    if pa.types.is_boolean(kind := array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    code = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    size, data = kind.byte_width, array.buffers()[1] if len(array) else b""
    return np.frombuffer(data, f"{code}{size}", len(array), len(array) and array.offset * size)


def strings(texts: Iterable[str]) -> Strings:
    encoded = [text.encode() for text in texts]
    return cut(b"".join(encoded), np.cumsum([0, *map(len, encoded)]))


def cut(data: bytes, offsets: Array) -> Strings:
    """The strings that lie between consecutive offsets."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def octets(texts: Strings) -> Array:
    """The bytes of all the strings, end to end."""
    if not len(texts):
        return np.zeros(0, np.uint8)
    _, offsets, data = texts.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[texts.offset, texts.offset + len(texts)]]
    return np.frombuffer(data or b"", np.uint8)[start:stop]


def take(array: Any, rows: Array) -> Any:
    """The rows that a mask or a list of positions picks. A negative position gives a null."""
    if rows.dtype.kind == "b":
        return array if rows.all() else array.filter(from_numpy(rows))
    return array.take(from_numpy(rows, rows < 0 if rows.min(initial=0) < 0 else None))


def put(texts: Strings, chosen: Mask, new: Strings) -> Strings:
    return pc.replace_with_mask(texts, from_numpy(chosen), new)


def lengths(texts: Strings) -> Array:
    return to_numpy(pc.binary_length(texts))


def matches(texts: Strings, pattern: str) -> Mask:
    """Which strings hold a match of a regular expression, in RE2's syntax."""
    return to_numpy(pc.match_substring_regex(texts, pattern)) if len(texts) else np.zeros(0, bool)


def among(texts: Strings, choices: Iterable[str]) -> Mask:
    return to_numpy(pc.is_in(texts, strings(choices)))


def extract(texts: Strings, pattern: str) -> tuple[Mask, list[Strings]]:
    """Which strings match a regular expression, and each named group of those that do."""
    groups = pc.extract_regex(texts, pattern)
    found = to_numpy(groups.is_valid())
    return found, take(groups, found).flatten()
