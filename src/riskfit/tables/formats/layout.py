"""Where the table lies in a text file or a sheet: its header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from unicodedata import normalize

from riskfit.errors import RiskfitError, counted, quoted
from riskfit.tables.batch import Origin, Request
from riskfit.tables.values.arrow import strings
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.frame import Frame
from riskfit.tables.values.meanings import WORD, interpret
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
