"""Keys: one 64-bit hash for a value, however it is stored, in any process and any release."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.arrays import Array, Keys
from riskfit.hashing import mixed
from riskfit.tables.values.arrow import Strings, among, lengths, matches, octets, take, to_numpy
from riskfit.tables.values.numbers import Values, are_whole
from riskfit.tables.values.spellings import missing_labels, number_gaps, sentinels
from riskfit.tables.values.text import Text, encode_values

_MISSING = np.uint64(0)


def read_keys(column: Values | Text, na: tuple[str, ...] | None) -> Keys:
    """Whole numbers hash by value, also when they are text, and all else by its label."""
    if isinstance(column, Values):
        values, missing = column.values, column.missing
        if values.dtype.kind == "f":
            missing = np.isnan(values) if missing is None else np.isnan(values) | missing
            values = np.where(missing, 0, values)
        if are_whole(values):
            keys = _integer_keys(values, na)
            return keys if missing is None else np.where(missing, _MISSING, keys)
        column = encode_values(column)
    labels = column.labels
    keys = np.maximum(_hashes(labels), 1)
    # 7.0 is 7, but 007 is not.
    if (whole := matches(labels, r"^(?:0|-?[1-9]\d{0,18})(?:\.0+)?$")).any():
        digits = pc.list_flatten(pc.list_slice(pc.split_pattern(take(labels, whole), "."), 0, 1))
        fits = abs(to_numpy(digits.cast(pa.float64()))) < 2**63
        integers = to_numpy(take(digits, fits).cast(pa.int64()))
        keys[whole.nonzero()[0][fits]] = _integer_keys(integers, na)
    gaps = among(labels, number_gaps(na))
    numeric = whole.any() and (whole | gaps).all()
    keys[gaps if numeric else among(labels, missing_labels(na))] = _MISSING
    return np.append(keys, _MISSING).take(column.codes)


def _integer_keys(values: Array, na: tuple[str, ...] | None) -> Keys:
    keys = mixed(values.astype(np.int64, copy=False).view(np.uint64))
    np.maximum(keys, 1, out=keys)
    for sentinel in sentinels(na):
        keys[values == sentinel] = _MISSING
    return keys


def _hashes(labels: Strings) -> Keys:
    """mixed(length + the sum over i of mixed(word i ^ mixed(i))), for words of eight bytes."""
    sizes, data = lengths(labels), np.append(octets(labels), np.zeros(8, np.uint8))
    counts = (sizes + 7) // 8
    firsts, ends = counts.cumsum() - counts, sizes.cumsum()
    positions = np.arange(counts.sum()) - firsts.repeat(counts)
    starts = (ends - sizes).repeat(counts) + 8 * positions
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))[starts]
    # The last word of a label loses the bytes that belong to the next.
    words[firsts + counts - 1] <<= (8 * (-sizes % 8)).astype(np.uint64)
    words ^= mixed(np.arange(counts.max(initial=0), dtype=np.uint64))[positions]
    return mixed(np.add.reduceat(mixed(words), firsts) + sizes.astype(np.uint64))
