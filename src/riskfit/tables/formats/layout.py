"""Where the table lies in a text file or a sheet: its header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from unicodedata import normalize

import numpy as np

from riskfit.arrays import Integers, Mask
from riskfit.errors import RiskfitError, counted, quoted
from riskfit.tables.batch import Origin
from riskfit.tables.values.arrow import Strings, among, lengths, strings, take
from riskfit.tables.values.conventions import Head, read_head
from riskfit.tables.values.frame import Frame
from riskfit.tables.values.meanings import NUMBER, WORD, interpret
from riskfit.tables.values.text import Text, encode

HEAD_ROWS = 1000
TITLE_ROWS = 200

_TOTAL = re.compile(r"(?i)(?:grand )?(?:total|totals|totale|totaal|sum|summe|gesamt)\b")
_NOTE = re.compile(r"(?i)(?:data )?(?:sources?|(?:foot)?notes?|quelle|fuente)(?: ?:|$)|[#*†©]")


@dataclass(frozen=True)
class Grid:
    """Rows of tidied cells. Row `i` has the `widths[i]` cells from position `starts[i]` on.

    `typed` cells spell true numbers.
    """

    cells: Strings
    typed: Mask
    starts: Integers
    widths: Integers
    origin: Origin

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def _filled_before(self) -> Integers:
        return np.append(0, (lengths(self.cells) > 0).cumsum())

    def filled(self, skip: int = 0) -> Integers:
        """How many cells of each row are not empty, leaving out its first `skip`."""
        before, firsts = self._filled_before, self.starts + np.minimum(skip, self.widths)
        return np.asarray(before[self.starts + self.widths] - before[firsts])

    def rows(self, chosen: slice | Mask) -> "Grid":
        assert self.origin.numbers is not None
        origin = replace(self.origin, numbers=self.origin.numbers[chosen])
        return replace(self, starts=self.starts[chosen], widths=self.widths[chosen], origin=origin)

    def row(self, row: int) -> list[str]:
        return list(self.cells.slice(self.starts[row], self.widths[row]).to_pylist())

    def columns(self, positions: Sequence[int]) -> Text:
        """Some columns, one after another."""
        across = np.array(positions)[:, None]
        where = np.where(across < self.widths, self.starts + across, -1).ravel()
        return encode(take(self.cells, where), self.typed[where])


@dataclass(frozen=True, slots=True)
class Header:
    """Row `position` has `names`, which are empty for unnamed columns; `matches` were wanted."""

    position: int
    names: tuple[str, ...]
    matches: int

    @property
    def named(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names) if name}


def _trimmed(name: str) -> str:
    return normalize("NFC", name).replace("\u00a0", " ").strip("\ufeff").strip()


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


def find_header(grid: Grid, wanted: Collection[str]) -> Header | None:
    """The first row with the most wanted names that is as wide as the rows are, unlike a title."""
    counts = {i: count for i, count in enumerate(grid.filled()[:TITLE_ROWS].tolist()) if count}
    if not counts:
        return None
    rows, sought = {i: grid.row(i) for i in counts}, set(map(_folded, wanted))
    usual = max(Counter(counts.values()).items(), key=lambda item: item[::-1])[0]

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
    return Header(position, tuple(names), len(set(wanted).intersection(names)))


def head_of(body: Grid, header: Header) -> Head:
    named = header.named
    return read_head(body.rows(slice(HEAD_ROWS)).columns(list(named.values())), list(named))


def data_rows(grid: Grid, header: Header, last: bool) -> tuple[Grid, tuple[str, ...]]:
    """The rows without the empty ones or, if they are the `last`, the notes; and a remark."""
    filled, remarks = grid.filled(), []
    if last and (notes := _notes(grid, filled, len(header.named))):
        remarks.append(
            f"Skipped {counted(len(notes), 'row')} of notes below the table, from "
            f"{grid.origin.locate(notes[0])} on: {quoted(next(filter(None, grid.row(notes[0]))))}."
        )
        filled[notes] = 0
    # An empty row is how a table of one column writes a gap, except above its notes.
    if len(header.names) == 1:
        return grid.rows(
            slice(filled.nonzero()[0].max(initial=-1) + 1 if remarks else None)
        ), tuple(remarks)
    return grid.rows(filled > 0), tuple(remarks)


def _notes(grid: Grid, filled: Integers, width: int) -> list[int]:
    """The rows of prose that follow an empty row, with no data after them."""
    below: list[int] = []
    notes: list[int] = []
    for row in filled.nonzero()[0][::-1][:TITLE_ROWS].tolist():
        cells = list(filter(None, grid.row(row)))
        if not _NOTE.match(cells[0]):
            short, alone = grid.widths[row] < width, len(cells) == 1 < width
            if not (short or alone or grid.widths[row] > grid.widths[0] >= width):
                break
            kinds = interpret(strings(cells), None).kinds
            sentence = " " in cells[0] and (alone or len(cells[0].split()) > 2)
            if kinds[0] != WORD or not (sentence or (short and (kinds == WORD).all())):
                break
        below.insert(0, row)
        if row and not filled[row - 1]:
            notes = below.copy()
    return notes


def to_frame(grid: Grid, header: Header, names: Sequence[str], notes: tuple[str, ...]) -> Frame:
    """Some columns of rows of data, unless the header is among them."""
    named = header.named
    first, folded = min(named.values()), [name.casefold() for name in named]
    column = grid.columns([first])
    name = header.names[first]
    alike = among(column.labels, [name, name.lower(), name.upper(), name.title()])
    for row in np.append(alike, False)[column.codes].nonzero()[0][:100].tolist():
        if len(named) > 1 and [cell.casefold() for cell in grid.row(row) if cell] == folded:
            raise RiskfitError(f"The header is duplicated at {grid.origin.locate(row)}. Delete it.")
    return Frame({x: grid.columns([named[x]]) for x in names}, len(grid), grid.origin, notes)


def refuse_totals(grid: Grid, complete: bool) -> None:
    """Refuse a last row that says `Total` and has the sum of a column, or a sum not yet worked out.

    Unless the rows are the `complete` table, exceeding their sum is all that a total can show.
    """
    last = grid.row(-1) if len(grid) else []
    title = next(filter(None, last), "")
    if not _TOTAL.match(title):
        return
    cells = grid.columns(range(len(last)))
    if np.append(among(cells.labels, [title]), False)[cells.codes].sum() > last.count(title):
        return
    meanings = interpret(cells.labels, None, cells.typed)
    values = np.nan_to_num(
        np.where(meanings.kinds == NUMBER, meanings.values[:2], 0), posinf=0, neginf=0
    )
    values = np.pad(values, [(0, 0), (0, 1)])[:, cells.codes].reshape(-1, len(grid))
    total, above = values[:, -1], values[:, :-1].sum(axis=1)
    adds_up = (above != 0) & np.isclose(total, above, rtol=1e-3, atol=0)
    exceeds = (total > above) & (above > 0) & (not complete)
    if sum(map(bool, last)) == 1 < len(last) or (adds_up | exceeds).any():
        raise RiskfitError(
            f"The last row, {grid.origin.locate(len(grid) - 1)}, is a row of totals "
            f"({quoted(title)}), not an observation. Delete it."
        )
