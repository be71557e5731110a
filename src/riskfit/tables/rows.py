"""Rows of cells, from text or a worksheet, to pieces; and the rows that are not data."""

import math
import re
from collections.abc import Sequence
from typing import Any

from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import Labels, Origin
from riskfit.tables.encoding import encode_cells, tidied
from riskfit.tables.header import HEAD_ROWS, texts
from riskfit.tables.numerals import MARKS
from riskfit.tables.pieces import Piece
from riskfit.tables.spellings import NUMBER, read_label

TOTAL = re.compile(r"(?i)(?:grand )?(?:total|totals|totale|totaal|sum|summe|gesamt)\b")


def _labels(rows: Sequence[Sequence[Any]], position: int) -> Labels:
    return tidied(encode_cells([row[position] for row in rows]))


def rows_piece(
    rows: Sequence[Sequence[Any]], names: Sequence[str], chosen: Sequence[str], origin: Origin
) -> Piece:
    """The `chosen` columns of rows that reach at least to the last of the header's `names`."""
    positions = {name: position for position, name in enumerate(names)}
    columns = {name: _labels(rows, positions[name]) for name in chosen}
    for name, column in columns.items():
        for code in (i for i, label in enumerate(column.labels) if label == name):
            for row in (column.codes == code).nonzero()[0][:100].tolist():
                cells = [cell.casefold() for cell in texts(rows[row]) if cell]
                if len(cells) > 1 and cells == [x.casefold() for x in names if x]:
                    raise RiskfitError(
                        f"The header is duplicated at {origin.locate(row)}. Delete it."
                    )
    return Piece(len(rows), columns, origin)


def head_labels(rows: Sequence[Sequence[Any]], names: Sequence[str]) -> dict[str, Sequence[str]]:
    """The labels in each named column of the first rows that are whole."""
    width = max((i + 1 for i, name in enumerate(names) if name), default=0)
    rows = [row for row in rows[:HEAD_ROWS] if len(row) >= width]
    return {name: _labels(rows, i).labels for i, name in enumerate(names) if name}


def refuse_totals(rows: Sequence[Sequence[Any]], origin: Origin, complete: bool) -> None:
    """Refuse a last row that says `Total` and has the sum of a column, or a sum not yet worked out.

    Unless the rows are the `complete` table, exceeding their sum is all that a total can show.
    """
    last = texts(rows[-1])
    title = next(filter(None, last), "")
    if not TOTAL.match(title) or any(title in row for row in rows[:-1]):
        return
    is_total = sum(map(bool, last)) == 1 < len(last)
    for position in range(min(map(len, rows))):
        cells = _labels(rows[-1:], position), _labels(rows[:-1], position)
        for mark in MARKS:
            total, above = (_sum(column, mark) for column in cells)
            is_total |= above != 0 and math.isclose(total, above, rel_tol=1e-3)
            is_total |= not complete and total > above > 0
    if is_total:
        raise RiskfitError(
            f"The last row, {origin.locate(len(rows) - 1)}, is a row of totals ({quoted(title)}), "
            "not an observation. Delete it."
        )


def _sum(column: Labels, mark: str) -> float:
    found = [read_label(label, frozenset(), (mark,), ()) for label in column.labels]
    values = [value if meaning == NUMBER else 0.0 for value, meaning in found] + [0.0]
    return sum(values[code] for code in column.codes.tolist())
