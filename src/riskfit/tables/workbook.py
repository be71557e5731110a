"""The sheet of a workbook that holds the wanted columns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError, listed, quoted, suggestion
from riskfit.tables.access import File
from riskfit.tables.batch import Origin, Request
from riskfit.tables.header import HEAD_ROWS, Header, find_header, is_blank
from riskfit.tables.pieces import MOST_ROWS, Piece, needed
from riskfit.tables.rows import head_labels, refuse_totals, rows_piece


@dataclass(frozen=True, slots=True)
class Sheet:
    """The rows below the header, with the `numbers` that a spreadsheet shows beside them."""

    file: File
    title: str
    header: tuple[str, ...]
    rows: list[list[Any]]
    numbers: list[int]

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.header if name]

    @property
    def head(self) -> Mapping[str, Sequence[str]]:
        return head_labels(self.rows, self.header)

    @property
    def rows_hint(self) -> int:
        return len(self.rows)

    def pieces(self, request: Request) -> Iterator[Piece]:
        name, numbers = f"sheet {quoted(self.title)} in {self.file.name}", np.array(self.numbers)
        if self.rows:
            refuse_totals(self.rows, Origin(name, numbers=numbers), complete=True)
        for start in range(0, len(self.rows), MOST_ROWS):
            span = slice(start, start + MOST_ROWS)
            origin = Origin(name, numbers=numbers[span])
            yield rows_piece(self.rows[span], self.header, needed(request), origin)


def open_sheet(file: File, wanted: Collection[str], sheet: str | int | None) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with file.reading("a workbook", CalamineError), file.open() as stream:
        book = CalamineWorkbook.from_filelike(stream)
        titles = [
            about.name
            for about in book.sheets_metadata
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
        ]
        headers: dict[str, Header] = {}
        best = None
        for title in titles if sheet is None else [_title(sheet, book.sheet_names, file)]:
            cells = book.get_sheet_by_name(title)
            if header := find_header(cells.to_python(nrows=HEAD_ROWS), wanted):
                if all(header.matches > other.matches for other in headers.values()):
                    best = cells
                headers[title] = header
        if best is None:
            which = "" if sheet is None else f"sheet {quoted(str(sheet))} of the "
            raise RiskfitError(f"The {which}workbook {file.name} is empty.")
        rows = best.to_python()
    fitting = [title for title, header in headers.items() if header.matches == len(set(wanted))]
    if len(fitting) > 1:
        raise RiskfitError(
            f"Several sheets of {file.name} have the columns: {listed(fitting)}. "
            "Choose one with --sheet (in Python, riskfit.source(path, sheet=...))."
        )
    header = headers[best.name]
    kept = [i for i in range(header.position + 1, len(rows)) if not is_blank(rows[i])]
    if len(header.names) == 1 and kept:
        # An empty cell is how a table of one column shows a gap.
        kept = list(range(header.position + 1, kept[-1] + 1))
    first = (best.start or (0, 0))[0] + 1
    return Sheet(file, best.name, header.names, [rows[i] for i in kept], [first + i for i in kept])


def _title(sheet: str | int, titles: list[str], file: File) -> str:
    if isinstance(sheet, str):
        alike = [title for title in titles if title.strip().casefold() == sheet.strip().casefold()]
        if alike:
            return sheet if sheet in alike else alike[0]
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    advice = suggestion(str(sheet), titles)
    raise RiskfitError(f"There is no sheet {quoted(str(sheet))} in {file.name}. {advice}")
