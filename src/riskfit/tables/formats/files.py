"""One or many files as a table, and the sheet of a workbook that holds the wanted columns."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO

import numpy as np

from riskfit.errors import RiskfitError, listed, quoted, suggestion
from riskfit.tables.batch import Batch, Origin, Request
from riskfit.tables.formats import layout
from riskfit.tables.formats.access import File, open_file
from riskfit.tables.formats.columnar import open_columnar, pieces
from riskfit.tables.formats.delimited import open_delimited
from riskfit.tables.formats.frames import refuse_duplicates, require
from riskfit.tables.formats.layout import TITLE_ROWS, Contents, Header, refuse_sums
from riskfit.tables.formats.sources import Source, find_files
from riskfit.tables.table import Cache, Reader, Table
from riskfit.tables.values.arrow import strings
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.frame import Frame
from riskfit.tables.values.reading import read_head
from riskfit.tables.values.text import encode
from riskfit.threads import allowed_threads

# Every part carries the files in which a convention may be sought, so they must be few.
_LEADING_FILES = 16
# Each holds a stretch of text and its columns.
_MOST_THREADS = 8
_SEPARATOR_ADVICE = (
    " If the file has several columns, give --separator "
    "(in Python, riskfit.source(path, separator=...))."
)


def open_sheet(file: File, wanted: Collection[str], sheet: str | int | None) -> Contents:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    kind = "a workbook (unpack any other zip archive first)"
    if file.start.startswith(b"\xd0\xcf"):
        kind = "an old Excel (.xls) workbook (save it as .xlsx, or load it with pandas.read_excel)"
    with file.reading(kind, CalamineError), file.open() as stream:
        book = CalamineWorkbook.from_filelike(BytesIO(stream.read()))
        shown = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
        titles = [x.name for x in book.sheets_metadata if (x.typ, x.visible) == shown]
        headers: dict[str, Header] = {}
        # The library cannot find an OpenDocument sheet's merged cells.
        best, merges = None, not file.path.lower().endswith(".ods")
        for title in titles if sheet is None else [_title(sheet, book.sheet_names, file)]:
            cells = book.get_sheet_by_name(title, load_merged_cells=merges)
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
            layout.refuse_titled_total(rows, origin, complete=True)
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


@dataclass(frozen=True, slots=True)
class Schema:
    """What all of a table's files share. `names` are those of the one called `first`."""

    wanted: Collection[str]
    encoding: str
    sheet: str | int | None
    separator: str | None
    threads: int | None
    names: tuple[str, ...] = ()
    first: str = ""

    def open(self, file: File) -> Contents:
        if file.format == "text":
            return open_delimited(file, self.wanted, self.encoding, self.separator)
        if file.format == "a workbook":
            return open_sheet(file, self.wanted, self.sheet)
        return open_columnar(file, self.wanted)

    def columns(self, file: File, opened: Contents) -> tuple[tuple[str, ...], dict[str, str]]:
        """Every column's name, and the values of those that only the file's folders give."""
        refuse_duplicates(own := list(filter(None, opened.header.names)), file.name)
        spelled = layout.respell(list(file.partitions), self.wanted)
        values = zip(spelled, file.partitions.values(), strict=True)
        given = {name: value for name, value in values if name not in own}
        return (*own, *given), given

    def frames(
        self, files: Sequence[File], first: Contents | None, known: Conventions, request: Request
    ) -> Iterator[Frame]:
        """The `first` file may be open already."""
        require(request.needed, dict.fromkeys(self.names), self.first)
        threads = min(self.threads or allowed_threads(), _MOST_THREADS)
        for number, file in enumerate(files):
            opened = first if first and not number else self.open(file)
            names, given = self.columns(file, opened)
            odd = {"lacks": set(self.names) - set(names), "adds": set(names) - set(self.names)}
            if faults := [f"{verb} {listed(sorted(own))}" for verb, own in odd.items() if own]:
                raise RiskfitError(
                    f"The files' columns disagree: compared with {self.first}, "
                    f"{file.name} {' and '.join(faults)}."
                )
            typed = np.ones(1, bool)
            texts = {x: encode(strings([given[x]]), typed) for x in request.needed if x in given}
            for frame in opened.frames(request.without(given), known, threads):
                constants = {x: own.at(np.zeros(frame.size, np.int32)) for x, own in texts.items()}
                yield replace(frame, columns={**frame.columns, **constants})


def file_table(
    source: Source, wanted: Collection[str], encoding: str, memory: int, threads: int | None
) -> Table:
    """Text and workbooks are parsed once and kept; Parquet and Arrow are read in every pass."""
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise RiskfitError(
            f"{quoted(str(encoding))} is not an encoding. Try utf-8, cp1252, latin-1 or utf-16."
        ) from None
    schema = Schema(frozenset(wanted), encoding, source.sheet, source.separator, threads)
    files, cache = [open_file(*found) for found in find_files(source)], Cache(memory)
    names = schema.columns(files[0], first := schema.open(files[0]))[0]
    named = first.header.named
    # A file with one column shows no separator that the others could be held to.
    lone = first.separator is not None and len(named) == 1
    require(wanted, dict.fromkeys(names), first.where, _SEPARATOR_ADVICE * lone)
    shared = source.separator if lone else first.separator or source.separator
    schema = Schema(frozenset(names), encoding, source.sheet, shared, threads, names, first.where)
    known = Conventions(None, True, first.separator, source.decimal, source.date_order)
    if first.first_rows is not None:
        read_head(layout.columns(first.first_rows, list(named.values())), list(named), known)

    def reader(own: list[File], opened: Contents | None, leading: list[File]) -> Reader:
        """What the first rows leave open is sought in the `leading` files, and then in its own."""
        conventions = replace(known, frames=partial(schema.frames, leading + own, opened, known))
        quick = all(file.format in ("Parquet", "Arrow") for file in own)
        frames = partial(schema.frames, own, opened, conventions)
        return Reader(frames, conventions, quick, None if quick else refuse_sums)

    def batches(request: Request) -> Iterator[Batch]:
        for file in files:
            file.check()
        return whole.batches(request) if whole.quick else cache.replay(whole.batches, request)

    def parts() -> list[Reader]:
        if piped := [file.name for file in files if file.copy is not None]:
            raise RiskfitError(f"Workers cannot read {piped[0]}. Save it as a file first.")
        return [reader([x], None, files[:_LEADING_FILES]) for file in files for x in pieces(file)]

    whole, size = reader(files, first, []), sum(file.size for file in files)
    hint = first.rows_hint and first.rows_hint * size // files[0].size
    return Table(names, batches, parts, cache.clear, hint, columnar=whole.quick)
