"""Any library's column as values or as coded text, and a value's one spelling and 64-bit key."""

import json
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
from riskfit.tables.values import arrow
from riskfit.tables.values.arrow import Strings, from_numpy, lengths, strings, take, to_numpy
from riskfit.tables.values.conventions import missing_labels, number_gaps, sentinels
from riskfit.tables.values.numbers import Values, are_whole, in_days

_MISSING = np.uint64(0)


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


def to_arrow(column: Any) -> Any:
    """A Polars or pandas column as an Arrow array; or in another form, if Arrow has no type."""
    kind = str(column.dtype)
    if hasattr(column, "to_arrow"):
        return column.to_list() if kind in ("Object", "Int128", "UInt128") else column.to_arrow()
    if kind == "category":
        levels = column.categories
        if levels.inferred_type == "string":
            return pa.array(column.as_ordered())
        # Intervals, from pandas.cut, and values of mixed types are spelled by Python.
        text = encode_cells(levels.tolist()).at(column.codes.astype(np.int32))
        return replace(text, declared=True, ordered=True)
    known = hasattr(column, "__arrow_array__") or kind.startswith("datetime")
    return pa.array(column) if known and not kind.startswith("interval") else np.asarray(column)


def arrow_columns(table: Any) -> list[Any]:
    """An Arrow table's or batch's columns, with the types that pandas noted beside them."""
    from_pandas, columns = b"pandas" in (table.schema.metadata or {}), list(table.columns)
    for position, field in enumerate(table.schema):
        kind, noted = field.type, field.metadata or {}
        if from_pandas and pa.types.is_dictionary(kind):
            ordered = pa.dictionary(kind.index_type, kind.value_type, ordered=True)
            columns[position] = columns[position].cast(ordered)
        elif noted.get(b"ARROW:extension:name") == b"pandas.period":
            frequency = json.loads(noted[b"ARROW:extension:metadata"])["freq"]
            columns[position] = _period_starts(columns[position], frequency)
    return columns


def _period_starts(ordinals: Any, frequency: str) -> Any:
    try:
        import pandas as pd
    except ImportError:
        raise RiskfitError("A column of pandas periods can be read only with pandas.") from None
    counts = ordinals.fill_null(np.iinfo(np.int64).min).to_numpy()
    return pa.array(pd.PeriodIndex.from_ordinals(counts, freq=frequency).to_timestamp())


def read_cells(column: Any, exact: bool) -> Values | Text:
    """From NumPy, Arrow or a list. `exact` keeps the spelling of decimals and times of day."""
    if isinstance(column, Values | Text):
        return column
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "cV":
            raise RiskfitError(f"its type is {column.dtype}")
        return _from_list(column.tolist(), exact)
    return (_from_list if isinstance(column, list) else _from_arrow)(column, exact)


def _from_list(column: list[Any], exact: bool) -> Values | Text:
    types, floats = set(map(type, column)), {float, np.float64, type(None)}
    # Longer integers would lose digits, which matters if they are IDs.
    if types <= floats or (
        types <= floats | {int, np.int64} and not any(x and abs(x) >= 2**53 for x in column)
    ):
        return Values(np.array(column, np.float64))
    if not exact and any(issubclass(kind, datetime) for kind in types):
        # As a label, a time would be put in UTC and lose its own clock.
        column = [str(x) if getattr(x, "tzinfo", None) else x for x in column]
    return encode_cells(column)


def _from_arrow(column: Any, exact: bool) -> Values | Text:
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return replace(decode_dictionary(column), declared=True, ordered=kind.ordered)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if getattr(kind, "extension_name", "") == "pandas.period":
        return _from_arrow(_period_starts(column.storage, kind.freq), exact)
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return encode(column)
    if types.is_nested(kind):
        raise RiskfitError(f"its type is {kind}")
    if types.is_null(kind) or (types.is_decimal(kind) and not exact):
        return _from_arrow(column.cast(pa.float64()), exact)
    if not types.is_primitive(kind) or types.is_interval(kind) or (types.is_time(kind) and exact):
        return encode_cells(column.to_pylist())
    values = to_numpy(column)
    missing = to_numpy(column.is_null()) if column.null_count else None
    if types.is_temporal(kind):
        unit = getattr(kind, "unit", "D" if types.is_date32(kind) else "ms")
        dated = types.is_date(kind) or types.is_timestamp(kind)
        values = values.astype(np.int64, copy=False).view(f"{'M' if dated else 'm'}8[{unit}]")
    return Values(values, missing, getattr(kind, "tz", None) or "")


def decode_dictionary(column: Any) -> Text:
    """Dictionary-encoded cells, whose chunks may each have a dictionary of their own."""
    chunks = getattr(column, "chunks", [column])
    levels = _from_arrow(pa.concat_arrays([chunk.dictionary for chunk in chunks]), exact=True)
    starts = np.cumsum([0, *(len(chunk.dictionary) for chunk in chunks)]).tolist()
    codes = [
        np.where(own < 0, own, own + start) if start else own
        for own, start in zip(map(_codes_of, chunks), starts, strict=False)
    ]
    text = levels if isinstance(levels, Text) else encode_values(levels)
    return text.at(np.concatenate(codes) if codes[1:] else codes[0])


def _codes_of(encoded: Any) -> Codes:
    """The indices of an Arrow dictionary array, with -1 for a null."""
    codes = to_numpy(encoded.indices).astype(np.int32, copy=False)
    if encoded.indices.null_count:
        return np.where(to_numpy(encoded.indices.is_null()), np.int32(-1), codes)
    return codes


def encode(cells: Any, typed: Mask | None = None) -> Text:
    """An Arrow array of strings, of which `typed` ones spell numbers."""
    encoded = cells.dictionary_encode()
    codes, labels = _codes_of(encoded), encoded.dictionary.cast(pa.large_string())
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
    return encode(labels, np.ones(len(labels), bool)).at(_codes_of(encoded))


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
    if arrow.octets(labels).max(initial=0) > 127:
        labels = pc.replace_substring(pc.utf8_normalize(labels, "NFC"), "\u00a0", " ")
        labels = pc.utf8_trim(labels, "\ufeff")
    labels = pc.utf8_trim_whitespace(labels)
    return text if labels.equals(text.labels) else text.relabelled(labels)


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
    if (whole := arrow.matches(labels, r"^(?:0|-?[1-9]\d{0,18})(?:\.0+)?$")).any():
        digits = pc.list_flatten(pc.list_slice(pc.split_pattern(take(labels, whole), "."), 0, 1))
        fits = abs(to_numpy(digits.cast(pa.float64()))) < 2**63
        integers = to_numpy(take(digits, fits).cast(pa.int64()))
        keys[whole.nonzero()[0][fits]] = _integer_keys(integers, na)
    gaps = arrow.among(labels, number_gaps(na))
    numeric = whole.any() and (whole | gaps).all()
    keys[gaps if numeric else arrow.among(labels, missing_labels(na))] = _MISSING
    return np.append(keys, _MISSING).take(column.codes)


def _integer_keys(values: Array, na: tuple[str, ...] | None) -> Keys:
    keys = mixed(values.astype(np.int64, copy=False).view(np.uint64))
    np.maximum(keys, 1, out=keys)
    for sentinel in sentinels(na):
        keys[values == sentinel] = _MISSING
    return keys


def _hashes(labels: Strings) -> Keys:
    """mixed(length + the sum over i of mixed(word i ^ mixed(i))), for words of eight bytes."""
    sizes, data = lengths(labels), np.append(arrow.octets(labels), np.zeros(8, np.uint8))
    counts = (sizes + 7) // 8
    firsts, ends = counts.cumsum() - counts, sizes.cumsum()
    positions = np.arange(counts.sum()) - firsts.repeat(counts)
    starts = (ends - sizes).repeat(counts) + 8 * positions
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))[starts]
    # The last word of a label loses the bytes that belong to the next.
    words[firsts + counts - 1] <<= (8 * (-sizes % 8)).astype(np.uint64)
    words ^= mixed(np.arange(counts.max(initial=0), dtype=np.uint64))[positions]
    return mixed(np.add.reduceat(mixed(words), firsts) + sizes.astype(np.uint64))
