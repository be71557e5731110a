"""The sheet of a workbook that holds the wanted columns."""

from collections.abc import Collection, Iterator
from io import BytesIO

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from riskfit.errors import RiskfitError, listed, quoted, suggestion
from riskfit.tables.batch import Origin, Request
from riskfit.tables.formats import layout, totals
from riskfit.tables.formats.access import File
from riskfit.tables.formats.layout import TITLE_ROWS, Contents, Header
from riskfit.tables.values.frame import Frame


def open_sheet(file: File, wanted: Collection[str], sheet: str | int | None) -> Contents:
    kind = "a workbook (unpack any other zip archive first)"
    if file.start.startswith(b"\xd0\xcf"):
        kind = "an old Excel (.xls) workbook (save it as .xlsx, or load it with pandas.read_excel)"
    with file.reading(kind, CalamineError), file.open() as stream:
        book = CalamineWorkbook.from_filelike(BytesIO(stream.read()))
        shown = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
        titles = [x.name for x in book.sheets_metadata if (x.typ, x.visible) == shown]
        headers: dict[str, Header] = {}
        best = None
        for title in titles if sheet is None else [_title(sheet, book.sheet_names, file)]:
            cells = book.get_sheet_by_name(title)
            if header := layout.find_header(cells.to_python(nrows=TITLE_ROWS), wanted):
                if all(header.matches > other.matches for other in headers.values()):
                    best = cells
                headers[title] = header
        if best is None:
            which = "" if sheet is None else f"sheet {quoted(str(sheet))} of the "
            raise RiskfitError(f"The {which}workbook {file.name} is empty.")
        rows, merged = best.to_python(), best.merged_cell_ranges or []
    fitting = [title for title, header in headers.items() if header.matches == len(set(wanted))]
    if len(fitting) > 1:
        raise RiskfitError(
            f"Several sheets of {file.name} have the columns: {listed(fitting)}. "
            "Choose one with --sheet (in Python, riskfit.source(path, sheet=...))."
        )
    header, (top, left) = headers[best.name], best.start or (0, 0)
    rows, top = rows[header.position + 1 :], top + header.position + 1
    # A value that is merged down several rows is stored in the first alone.
    for (first, column), (last, _) in merged:
        if 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
            for row in rows[first - top + 1 : last - top + 1]:
                if any(cell != "" for cell in row):
                    row[column - left] = rows[first - top][column - left]
    name, lone = f"sheet {quoted(best.name)} in {file.name}", len(header.names) == 1
    count, notes = layout.end_of_data(rows, header, Origin(name, first=top + 1))
    kept = [i for i in range(count) if lone or any(str(cell).strip() for cell in rows[i])]
    origin = Origin(name, numbers=top + 1 + np.array(kept, np.int64))
    rows = [rows[i] for i in kept]

    def frames(request: Request, *_: object) -> Iterator[Frame]:
        layout.refuse_second_header(rows, header, origin)
        if rows:
            totals.refuse_titled_total(rows, origin, complete=True)
        columns = {name: layout.columns(rows, [header.named[name]]) for name in request.needed}
        return Frame(columns, len(rows), origin, notes).cut(request)

    return Contents(name, header, frames, len(rows), rows[:1000])


def _title(sheet: str | int, titles: list[str], file: File) -> str:
    if isinstance(sheet, str) and sheet in (spelled := layout.respell(titles, [sheet])):
        return titles[spelled.index(sheet)]
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(titles):
        return titles[int(sheet) - 1]
    advice = suggestion(str(sheet), titles)
    raise RiskfitError(f"There is no sheet {quoted(str(sheet))} in {file.name}. {advice}")
