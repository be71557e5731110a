"""Where the table lies in a text file or a sheet: its header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np

from riskfit.arrays import Array, Mask
from riskfit.errors import RiskfitError, counted, quoted
from riskfit.tables.batch import Batch, Numbers, Origin, Request
from riskfit.tables.values.arrow import strings
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.frame import Frame
from riskfit.tables.values.meanings import NUMBER, WORD, interpret
from riskfit.tables.values.text import Text, encode_cells, spell, tidied

Rows: TypeAlias = list[list[Any]]

TITLE_ROWS = 200

_NOTE = re.compile(r"(?i)(?:data )?(?:sources?|(?:foot)?notes?|quelle|fuente)(?: ?:|$)|[#*†©]")


@dataclass(frozen=True, slots=True)
class Header:
    """Row `position` has `names`, which are empty for unnamed columns; `matches` were wanted."""

    names: tuple[str, ...]
    position: int = 0
    matches: int = 0
    row_names: bool = False

    @property
    def named(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names) if name}


@dataclass(frozen=True, slots=True)
class Contents:
    """What an opened file holds. `where` names it in messages.

    `frames` reads it, under the table's conventions and on a number of threads. A format whose
    columns have no types gives its `first_rows` of data.
    """

    where: str
    header: Header
    frames: Callable[[Request, Conventions, int], Iterator[Frame]]
    rows_hint: int | None
    first_rows: Rows | None = None
    separator: str | None = None


def _trimmed(cell: Any) -> str:
    text = cell if isinstance(cell, str) else spell(cell)
    return normalize("NFC", text).replace("\u00a0", " ").strip("\ufeff").strip()


def filled(row: Sequence[Any]) -> list[str]:
    """The cells that are not empty, as text."""
    return list(filter(None, map(_trimmed, row)))


def columns(rows: Rows, positions: Sequence[int]) -> Text:
    """Some columns, one after another."""
    return tidied(encode_cells([row[i] if i < len(row) else "" for i in positions for row in rows]))


def _folded(name: str) -> str:
    return _trimmed(name).casefold()


def respell(names: Sequence[str], wanted: Collection[str]) -> list[str]:
    """Give a name its wanted spelling where only case or spaces differ, and no other fits."""
    names = list(names)
    absent = set(wanted).difference(names)
    for form in (_trimmed, _folded) if absent else ():
        forms = [None if name in wanted else form(name) for name in names]
        rivals = Counter(map(form, absent))
        for name in sorted(absent):
            if rivals[form(name)] == 1 == forms.count(form(name)):
                names[forms.index(form(name))] = name
                absent.remove(name)
    return names


def find_header(first_rows: Rows, wanted: Collection[str]) -> Header | None:
    """The first row with the most wanted names that is as wide as the rows are, unlike a title."""
    trimmed = (list(map(_trimmed, row)) for row in first_rows[:TITLE_ROWS])
    if not (rows := {i: row for i, row in enumerate(trimmed) if any(row)}):
        return None
    counts = {i: len(row) - row.count("") for i, row in rows.items()}
    usual = max(Counter(counts.values()).items(), key=lambda item: item[::-1])[0]
    sought = set(map(_folded, wanted))

    def rank(i: int) -> tuple[int, bool]:
        matches = len(sought.intersection(map(str.casefold, rows[i])))
        # The column of row names often has no name, and a title over one column is one cell.
        unnamed = not rows[i][0] or (
            usual > 2 and (len(rows[i]) >= usual or (not i and matches > 0))
        )
        return matches, counts[i] >= usual - unnamed

    position = max(rows, key=rank)
    if len(sought) > 1 and rank(position)[0] < len(sought):
        # A wanted name is mistyped: a cell that happens to hold another is not the header.
        position = max(rows, key=lambda i: rank(i)[::-1])
    names = respell(rows[position], wanted)
    return Header(tuple(names), position, len(set(wanted).intersection(names)))


def end_of_data(rows: Rows, header: Header, origin: Origin) -> tuple[int, tuple[str, ...]]:
    """How many of a table's last rows are data, and a remark on any notes below them.

    Notes are rows of prose that follow an empty row, with no data after them.
    """
    width, end, count, remarks = len(header.named), len(rows), 0, tuple[str, ...]()
    for number in reversed(range(len(rows))[-TITLE_ROWS:]):
        if not (cells := filled(row := rows[number])):
            # In a table of one column an empty row is a gap, unless it is above the notes.
            end -= end == number + 1 and (width > 1 or bool(remarks))
            continue
        if not _NOTE.match(cells[0]):
            short, alone = len(row) < width, len(cells) == 1 < width
            if not (short or alone or len(row) > len(rows[0]) >= width):
                break
            kinds = interpret(strings(cells), None).kinds
            sentence = " " in cells[0] and (alone or len(cells[0].split()) > 2)
            if kinds[0] != WORD or not (sentence or (short and (kinds == WORD).all())):
                break
        count += 1
        if number and not filled(rows[number - 1]):
            where = f"from {origin.locate(number)} on: {quoted(cells[0])}"
            end = number
            remarks = (f"Skipped {counted(count, 'row')} of notes below the table, {where}.",)
    return end, remarks


def refuse_second_header(rows: Rows, header: Header, origin: Origin) -> None:
    names, first = list(map(_folded, header.named)), min(header.named.values())
    for number, row in enumerate(rows if names[1:] else []):
        alike = names[0] in map(_folded, row[: first + 1])
        if alike and list(map(_folded, filled(row))) == names:
            raise RiskfitError(f"The header is duplicated at {origin.locate(number)}. Delete it.")


_TITLE = re.compile(r"(?i)(?:grand )?(?:total|totals|totale|totaal|sum|summe|gesamt)\b")


def total_title(row: Sequence[Any]) -> str | None:
    """The cell that calls the row a total, if one does."""
    return next(filter(_TITLE.match, filled(row)), None)


def _adds_up(total: Array, others: Array) -> Mask:
    """For each column, which is a row of `others`. A total may be of figures not yet rounded."""
    return np.asarray((total != 0) & np.isclose(total, others.sum(axis=1), rtol=1e-3, atol=0))


def refuse_titled_total(rows: Rows, origin: Origin, complete: bool) -> None:
    """Refuse a last row with a `total_title` and a column's sum, or a sum not yet worked out.

    Unless the rows are the `complete` table, exceeding their sum is all that a total can show.
    """
    title = total_title(last := rows[-1])
    if not title or any(title in filled(row) for row in rows[:-1]):
        return
    cells = columns(rows, range(len(last)))
    meanings = interpret(cells.labels, None, cells.typed)
    values = np.where((meanings.kinds == NUMBER) & np.isfinite(meanings.values), meanings.values, 0)
    values = np.pad(values, [(0, 0), (0, 1)])[:, cells.codes].reshape(-1, len(rows))
    total, above = values[:, -1], values[:, :-1].sum(axis=1)
    exceeds = (total > above) & (above > 0) & (not complete)
    if (last[1:] and filled(last) == [title]) or (_adds_up(total, values[:, :-1]) | exceeds).any():
        raise RiskfitError(
            f"The last row, {origin.locate(len(rows) - 1)}, is a row of totals "
            f"({quoted(title)}), not an observation. Delete it."
        )


@np.errstate(all="ignore")
def refuse_sums(batch: Batch) -> None:
    """Refuse a row, whatever its title, that is the sum of the rows above it or of all the others.

    So that chance cannot explain it, this must hold in two columns and half of those that it
    fills, each for eight numbers or more. In a series that doubles, every row is nearly such a sum.
    """
    numbers = [x.values for x in batch.columns.values() if isinstance(x, Numbers)]
    values = np.nan_to_num(np.array(numbers, float).reshape(-1, batch.size))
    sizes = np.abs(values)
    peaks = sizes[:, 1:] > 2.1 * np.maximum.accumulate(sizes, axis=1)[:, :-1]
    for row in [0, *np.flatnonzero(peaks.sum(axis=0) > 1) + 1]:
        for others in (values[:, :row], np.delete(values, row, axis=1)):
            adds_up = _adds_up(values[:, row], others) & (np.count_nonzero(others, axis=1) >= 8)
            adds_up &= sizes[:, row] > 2.1 * np.abs(others).max(axis=1, initial=0)
            if adds_up.sum() >= max(2, np.count_nonzero(sizes[:, row]) / 2):
                raise RiskfitError(
                    f"The numbers at {batch.origin.locate(row)} add up other rows, so that is a "
                    "row of totals, not an observation. Delete it."
                )
