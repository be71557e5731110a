"""Cells to codes and distinct labels, each in its one spelling."""

import unicodedata
from collections.abc import Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from riskfit.arrays import Array, Codes, Integers, Keys, Mask
from riskfit.errors import RiskfitError
from riskfit.hashing import mixed
from riskfit.tables.batch import Labels
from riskfit.tables.dates import array_days, days, spell_date, spell_dates
from riskfit.tables.numerals import spell_float
from riskfit.tables.spellings import Typed


def distinct(hashes: Keys) -> tuple[Codes, Integers]:
    """A code for each row, equal where the well-mixed hashes are; and a row for each code.

    A table addressed by the low bits settles most rows in linear time, and a sort does the rest.
    """
    size = 1 << min(18, len(hashes).bit_length() + 2)
    slots = hashes.view(np.int64) & (size - 1)
    table = np.full(size, -1)
    table[slots] = np.arange(len(hashes))
    taken = (table >= 0).nonzero()[0]
    rows = table[taken]
    numbering = np.empty(size, np.int32)
    numbering[taken] = np.arange(len(taken))
    codes = numbering.take(slots)
    clashes = (hashes[rows].take(codes) != hashes).nonzero()[0]
    if len(clashes):
        _, firsts, inverse = np.unique(hashes[clashes], return_index=True, return_inverse=True)
        codes[clashes] = len(rows) + inverse
        rows = np.append(rows, clashes[firsts])
    return codes, rows


def spell(cell: Any) -> str | None:
    """A cell of any type as a label; None if it is missing."""
    if cell is None or isinstance(cell, str):
        return cell if type(cell) in (str, Typed) or cell is None else str.__str__(cell)
    if isinstance(cell, np.datetime64 | np.timedelta64 | np.floating):
        return None if cell != cell else Typed(_spell_values(np.array([cell]))[0])
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, Decimal):
        text = format(cell, "f")
        return (
            None if cell.is_nan() else Typed(text.rstrip("0").rstrip(".") if "." in text else text)
        )
    if isinstance(cell, float | timedelta):
        number = cell if isinstance(cell, float) else days(cell)
        return None if number != number else Typed(spell_float(number))
    if isinstance(cell, list | dict | set | np.ndarray | complex):
        raise RiskfitError(f"its cells are of the type {type(cell).__name__}")
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, int | np.integer | time):
        return Typed(cell)
    return spell_date(cell) if isinstance(cell, date) else str(cell)


def _spell_values(values: Array) -> list[str]:
    kind = values.dtype.kind
    if kind == "M":
        return spell_dates(values)
    if kind == "m":
        values = array_days(values)
    elif kind == "b":
        return ["true" if value else "false" for value in values]
    elif kind != "f":
        return list(map(str, values.tolist()))
    elif values.itemsize < 8:
        # The float32 nearest to 0.1 is spelled 0.1.
        values = values.astype(str)
    return list(map(spell_float, values.astype(np.float64).tolist()))


def encode_texts(cells: Sequence[str | None]) -> Labels:
    positions: dict[Any, int] = dict.fromkeys(cells, -1)
    positions.pop(None, None)
    positions.pop("", None)
    labels = list(positions)
    positions.update(zip(labels, range(len(labels)), strict=True))
    positions[None] = positions[""] = -1
    return Labels(np.fromiter(map(positions.__getitem__, cells), np.int32, len(cells)), labels)


def encode_cells(cells: Sequence[Any]) -> Labels:
    """Python objects as labels."""
    plain = {str, type(None)}.issuperset(map(type, cells))
    return encode_texts(cells if plain else list(map(spell, cells)))


def relabel(column: Labels, cells: Sequence[Any]) -> Labels:
    """The column with other labels. Those that are spelled alike merge, and empty ones go."""
    if set(map(type, cells)) == {str} and len(kept := set(cells)) == len(cells) and "" not in kept:
        return Labels(column.codes, cells, column.declared, column.ordered)
    new = encode_cells(cells)
    codes = np.append(new.codes, np.int32(-1)).take(column.codes)
    return Labels(codes, new.labels, column.declared, column.ordered)


def encode_values(values: Array, missing: Mask | None) -> Labels:
    """An array of numbers, truth values or dates as labels."""
    kind = values.dtype.kind
    wide = values.astype(np.float64 if kind == "f" else np.int64, copy=False)
    codes, rows = distinct(mixed(wide.view(np.uint64)))
    if missing is not None:
        codes[missing] = -1
    found = values[rows]
    labels: list[Any] = _spell_values(found)
    if kind in "iub":
        return Labels(codes, labels)
    for position in np.isnan(found).nonzero()[0].tolist():
        labels[position] = None
    return relabel(Labels(codes, ()), labels)


def tidy(text: str) -> str:
    """Text without the differences that nobody can see, and that saving a file introduces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()


def tidied(column: Labels) -> Labels:
    joined = "".join(column.labels)
    if joined.isascii() and joined.isprintable() and " " not in joined:
        return column
    return relabel(column, [x if isinstance(x, Typed) else tidy(x) for x in column.labels])
