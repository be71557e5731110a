"""A column as codes and distinct labels, and a value's one spelling and one 64-bit key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskfit.arrays import Array, Codes, Keys, Mask, mixed
from riskfit.errors import RiskfitError
from riskfit.tables.batch import Labels
from riskfit.tables.values.arrow import (
    Strings,
    among,
    from_numpy,
    lengths,
    matches,
    octets,
    strings,
    take,
    to_numpy,
)
from riskfit.tables.values.conventions import missing_labels, number_gaps, sentinels
from riskfit.tables.values.numbers import Values, are_whole, in_days


@dataclass(frozen=True, slots=True)
class Text:
    """`Labels` whose labels are still an Arrow array, and have not been read as anything.

    `typed` marks the labels that spell a true number, to which no decimal mark applies.
    """

    codes: Codes
    labels: Strings
    typed: Mask
    declared: bool = False
    ordered: bool = False

    def __getitem__(self, rows: slice) -> "Text":
        codes = self.codes[rows]
        return self if len(codes) == len(self.codes) else replace(self, codes=codes).occurring()

    def finished(self) -> Labels:
        return Labels(self.codes, self.labels.to_pylist(), self.declared, self.ordered)

    def at(self, rows: Array) -> "Text":
        """The cells at some positions, where -1 gives an empty one."""
        same = np.array_equal(self.codes, np.arange(len(self.codes)))
        return replace(self, codes=rows if same else np.append(self.codes, np.int32(-1))[rows])

    def relabelled(self, labels: Strings) -> "Text":
        """With other labels, of which those that are alike merge."""
        new = encode(labels, self.typed).at(self.codes)
        return replace(new, declared=self.declared, ordered=self.ordered)

    def only(self, kept: Mask) -> "Text":
        """With the cells of the other labels empty."""
        if kept.all():
            return self
        codes = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)[self.codes]
        return replace(self, codes=codes, labels=take(self.labels, kept), typed=self.typed[kept])

    def occurring(self) -> "Text":
        """Without the labels that no cell has."""
        occurs = np.zeros(len(self.labels) + 1, bool)
        occurs[self.codes] = True
        return self.only(occurs[:-1])


def codes_of(encoded: Any) -> Codes:
    """The indices of an Arrow dictionary array, with -1 for a null."""
    codes = to_numpy(encoded.indices).astype(np.int32, copy=False)
    if encoded.indices.null_count:
        return np.where(to_numpy(encoded.indices.is_null()), np.int32(-1), codes)
    return codes


def encode(cells: Any, typed: Mask | None = None) -> Text:
    """An Arrow array of strings, of which `typed` ones spell numbers."""
    encoded = cells.dictionary_encode()
    codes, labels = codes_of(encoded), encoded.dictionary.cast(pa.large_string())
    marked = np.zeros(len(labels) + 1, bool)
    if typed is not None:
        marked[codes[typed]] = True
    return Text(codes, labels, marked[:-1]).only(lengths(labels) > 0)


def encode_values(column: Values) -> Text:
    values = column.values
    # By their bits, since Arrow lacks some of NumPy's types.
    values = values.astype(np.float64) if values.itemsize > 8 else values
    encoded = from_numpy(values.view(f"u{values.itemsize}"), column.missing).dictionary_encode()
    labels = spell_values(to_numpy(encoded.dictionary).view(values.dtype))
    return encode(labels, np.ones(len(labels), bool)).at(codes_of(encoded))


def encode_cells(cells: Sequence[Any]) -> Text:
    """Python objects of any types."""
    types = set(map(type, cells))
    if nested := [x for x in types if x.__hash__ is None or issubclass(x, complex)]:
        raise RiskfitError(f"its cells are of the type {nested[0].__name__}")
    if types & {bool, np.bool_}:
        # As keys of a dict, True and 1 would merge.
        cells = [spell(cell) if isinstance(cell, bool | np.bool_) else cell for cell in cells]
    positions = {cell: i for i, cell in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(positions.__getitem__, cells), np.int32, len(cells))
    typed = np.array([not isinstance(cell, str | bytes) for cell in positions], bool)
    return encode(strings(map(spell, positions)), typed).at(codes)


def spell(cell: Any) -> str:
    """A cell of any type as a label, which is empty if the cell is missing."""
    if isinstance(cell, str):
        return cell
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(cell, float):
        whole = cell.is_integer() and abs(cell) < 2**63
        return "" if cell != cell else str(int(cell)) if whole else repr(float(cell))
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, np.datetime64 | np.timedelta64 | np.floating | timedelta):
        value = np.timedelta64(cell) if isinstance(cell, timedelta) else cell
        return str(spell_values(np.array([value]))[0])
    if isinstance(cell, Decimal):
        text = "" if cell.is_nan() else format(cell, "f")
        return text.rstrip("0").rstrip(".") if "." in text else text
    if isinstance(cell, datetime):
        cell = cell.astimezone(UTC).replace(tzinfo=None) if cell.tzinfo else cell
        return str(cell.isoformat(" ")).removesuffix(" 00:00:00")
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def spell_values(values: Array) -> Strings:
    """`spell` for a NumPy array. A date has its time of day unless that is midnight."""
    if values.dtype.kind == "M":
        moments = np.where(missing := np.isnat(values), 0, values.astype("M8[us]").view(np.int64))
        texts = from_numpy(moments.view("M8[us]"), missing).cast(pa.large_string())
        texts = pc.replace_substring_regex(texts, r"(?: 00:00:00)?\.000000$", "")
        return pc.coalesce(texts, strings([""])[0])
    values = in_days(values) if values.dtype.kind == "m" else values
    if values.dtype.kind != "f" or are_whole(values):
        exact = values.astype(np.int64) if values.dtype.kind == "f" else values
        return from_numpy(exact).cast(pa.large_string())
    # The float32 nearest to 0.1 is spelled 0.1.
    values = values.astype(str) if values.itemsize < 8 else values
    return strings(map(spell, values.astype(np.float64).tolist()))


def tidied(text: Text) -> Text:
    """Text without the differences that nobody can see, and that saving a file introduces."""
    labels = pc.replace_substring(text.labels, "\r\n", "\n")
    if octets(labels).max(initial=0) > 127:
        labels = pc.replace_substring(pc.utf8_normalize(labels, "NFC"), "\u00a0", " ")
        labels = pc.utf8_trim(labels, "\ufeff")
    labels = pc.utf8_trim_whitespace(labels)
    return text if labels.equals(text.labels) else text.relabelled(labels)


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
