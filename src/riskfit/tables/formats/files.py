"""One or many files as a table."""

import codecs
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from riskfit.errors import RiskfitError, listed, quoted
from riskfit.tables.batch import Batch, Request
from riskfit.tables.formats import layout
from riskfit.tables.formats.access import File, open_file
from riskfit.tables.formats.columnar import Columnar, open_columnar, pieces
from riskfit.tables.formats.delimited import Delimited, open_delimited
from riskfit.tables.formats.frames import refuse_duplicates, require
from riskfit.tables.formats.sources import Source, find_files
from riskfit.tables.formats.workbook import Sheet, open_sheet
from riskfit.tables.table import Cache, OpenTable, Reader, ahead
from riskfit.tables.values.arrow import strings
from riskfit.tables.values.conventions import Conventions
from riskfit.tables.values.frame import Frame
from riskfit.tables.values.reading import read_head
from riskfit.tables.values.text import encode
from riskfit.threads import allowed_threads

Opened: TypeAlias = Delimited | Sheet | Columnar

# Every part carries the files in which a convention may be sought, so they must be few.
_LEADING_FILES = 16
# Each holds a stretch of text and its columns.
_MOST_THREADS = 8


@dataclass(frozen=True, slots=True)
class Schema:
    """What all of a table's files share. `names` are those of the file called `first`."""

    wanted: Collection[str]
    encoding: str
    sheet: str | int | None
    separator: str | None
    threads: int | None
    names: tuple[str, ...] = ()
    first: str = ""

    def open(self, file: File) -> Opened:
        if file.format == "text":
            return open_delimited(file, self.wanted, self.encoding, self.separator)
        if file.format == "a workbook":
            return open_sheet(file, self.wanted, self.sheet)
        return open_columnar(file, self.wanted)

    def columns(self, opened: Opened) -> tuple[tuple[str, ...], dict[str, str]]:
        """Every column's name, and the values of those that only the file's folders give."""
        refuse_duplicates(own := list(filter(None, opened.header.names)), opened.file.name)
        given = opened.file.partitions
        pairs = zip(layout.respell(list(given), self.wanted), given.values(), strict=True)
        given = {name: value for name, value in pairs if name not in own}
        return (*own, *given), given

    def frames(
        self, files: Sequence[File | Opened], conventions: Conventions, request: Request
    ) -> Iterator[Frame]:
        require(request.needed, dict.fromkeys(self.names), self.first)
        threads = min(self.threads or allowed_threads(), _MOST_THREADS)
        for file in files:
            names, given = self.columns(
                opened := self.open(file) if isinstance(file, File) else file
            )
            odd = {"lacks": set(self.names) - set(names), "adds": set(names) - set(self.names)}
            if faults := [f"{verb} {listed(sorted(own))}" for verb, own in odd.items() if own]:
                raise RiskfitError(
                    f"The files' columns disagree: compared with {self.first}, "
                    f"{opened.file.name} {' and '.join(faults)}."
                )
            typed = np.ones(1, bool)
            texts = {x: encode(strings([given[x]]), typed) for x in request.needed if x in given}
            for frame in ahead(
                opened.frames(request.without(given), conventions, threads), threads
            ):
                constants = {x: own.at(np.zeros(frame.size, np.int32)) for x, own in texts.items()}
                yield replace(frame, columns={**frame.columns, **constants})

    def reader(
        self, files: Sequence[File | Opened], conventions: Conventions, leading: Sequence[File] = ()
    ) -> Reader:
        """What the `conventions` leave open is sought in the `leading` files, and then in these."""
        own = replace(conventions, frames=partial(self.frames, [*leading, *files], conventions))
        first = files[0] if isinstance(files[0], File) else files[0].file
        quick = first.format in ("Parquet", "Arrow")
        return Reader(partial(self.frames, files, own), own, quick)


def file_table(
    source: Source, wanted: Collection[str], encoding: str, memory: int, threads: int | None
) -> OpenTable:
    """Text and workbooks are parsed once and kept; Parquet and Arrow are read in every pass."""
    schema = Schema(frozenset(wanted), _codec(encoding), source.sheet, source.separator, threads)
    files = [open_file(*found) for found in find_files(source)]
    names = schema.columns(first := schema.open(files[0]))[0]
    separator = first.separator if isinstance(first, Delimited) else source.separator
    advice = ""
    if isinstance(first, Delimited) and len(first.header.named) == 1:
        advice = (
            " If the file has several columns, give --separator "
            "(in Python, riskfit.source(path, separator=...))."
        )
    where = first.origin.name if isinstance(first, Sheet) else first.file.name
    require(wanted, dict.fromkeys(names), where, advice)
    # A file with one column shows no separator that the others could be held to.
    shared = source.separator if advice else separator
    schema = replace(schema, wanted=frozenset(names), separator=shared, names=names, first=where)
    conventions = Conventions(None, True, separator, source.decimal, source.date_order)
    if not isinstance(first, Columnar):
        named = first.header.named
        cells, conventions.all_text = layout.columns(first.rows[:1000], list(named.values())), True
        read_head(cells, list(named), conventions)
    reader, cache = schema.reader([first, *files[1:]], conventions), Cache(memory)

    def batches(request: Request) -> Iterator[Batch]:
        for file in files:
            file.check()
        found = reader.batches(request) if reader.quick else cache.replay(reader.batches, request)
        return ahead(found, threads or allowed_threads())

    def parts() -> list[Reader]:
        if piped := [file.name for file in files if file.copy is not None]:
            raise RiskfitError(f"Workers cannot read {piped[0]}. Save it as a file first.")
        leading = files[:_LEADING_FILES]
        return [schema.reader([x], conventions, leading) for file in files for x in pieces(file)]

    rows = len(first.rows) if isinstance(first, Sheet) else first.rows_hint
    hint = rows and rows * sum(file.size for file in files) // files[0].size
    return OpenTable(names, batches, parts, cache.clear, hint)


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise RiskfitError(
            f"{quoted(str(encoding))} is not an encoding. Try utf-8, cp1252, latin-1 or utf-16."
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")
