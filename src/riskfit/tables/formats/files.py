"""One or many files as a table."""

import codecs
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np

from riskfit.errors import RiskfitError, listed, quoted
from riskfit.tables.batch import Batch, Part, Request
from riskfit.tables.formats.access import File, open_file
from riskfit.tables.formats.columnar import Columnar, Span, open_columnar
from riskfit.tables.formats.delimited import Delimited, open_delimited
from riskfit.tables.formats.frames import refuse_duplicates, require
from riskfit.tables.formats.layout import respell
from riskfit.tables.formats.sources import Source, find_files
from riskfit.tables.formats.workbook import Sheet, open_sheet
from riskfit.tables.replay import Replay, ahead
from riskfit.tables.values.arrow import strings
from riskfit.tables.values.conventions import Conventions, Head
from riskfit.tables.values.frame import Frame, of_one_type, scan_text
from riskfit.tables.values.text import Text, encode
from riskfit.threads import allowed_threads

Opened: TypeAlias = Delimited | Sheet | Columnar

# Every part carries the files in which a convention may be sought, so they must be few.
_LEADING_FILES = 16
# Each holds a stretch of text and its columns.
_MOST_THREADS = 8
_SPLIT_BYTES = 1 << 24


@dataclass(frozen=True, slots=True)
class Schema:
    """What all of a table's files share. `names` are those of the file called `first`."""

    wanted: frozenset[str]
    encoding: str
    sheet: str | int | None
    separator: str | None
    threads: int | None
    names: tuple[str, ...] = ()
    first: str = ""

    def open(self, file: File) -> Opened:
        kind = file.format()
        if kind == "text":
            return open_delimited(file, self.wanted, self.encoding, self.separator)
        if kind == "a workbook":
            return open_sheet(file, self.wanted, self.sheet)
        return open_columnar(file, kind, self.wanted)

    def partitions(self, opened: Opened) -> dict[str, str]:
        """The columns that only the file's folders give."""
        given = dict(opened.file.partitions)
        pairs = zip(respell(list(given), self.wanted), given.values(), strict=True)
        return {name: value for name, value in pairs if name not in opened.names}

    def columns(self, opened: Opened) -> tuple[str, ...]:
        refuse_duplicates(opened.names, opened.file.name)
        return (*opened.names, *self.partitions(opened))

    def frames(
        self,
        file: File | Opened,
        request: Request,
        mark: Callable[[str], str | None] = lambda _name: None,
        span: Span | None = None,
    ) -> Iterator[Frame]:
        opened = self.open(file) if isinstance(file, File) else file
        self._refuse_other_columns(opened)
        require(request.needed, dict.fromkeys(self.names), self.first)
        given = {x: value for x, value in self.partitions(opened).items() if x in request.needed}
        own, threads = request.without(given), min(self.threads or allowed_threads(), _MOST_THREADS)
        if isinstance(opened, Delimited):
            frames = opened.frames(own, mark, threads)
        else:
            frames = (
                opened.frames(own)
                if isinstance(opened, Sheet)
                else opened.frames(own, span, threads)
            )
        texts = {name: encode(strings([value]), np.ones(1, bool)) for name, value in given.items()}
        for frame in frames:
            constants = {x: text.at(np.zeros(frame.size, np.int32)) for x, text in texts.items()}
            yield replace(frame, columns={**frame.columns, **constants})

    def _refuse_other_columns(self, opened: Opened) -> None:
        names = set(self.columns(opened))
        lacking, extra = [x for x in self.names if x not in names], sorted(names - set(self.names))
        if lacking or extra:
            faults = [f"lacks {listed(lacking)}"] * bool(lacking)
            faults += [f"adds {listed(extra)}"] * bool(extra)
            raise RiskfitError(
                f"The files' columns disagree: compared with {self.first}, "
                f"{opened.file.name} {' and '.join(faults)}."
            )

    def scan(self, files: Sequence[File | Opened], name: str) -> Iterator[Text | None]:
        for file in files:
            yield from scan_text(partial(self.frames, file), name)


@dataclass(frozen=True, slots=True)
class FilePart:
    """A file, or some row groups of one, for a worker.

    What the `conventions` leave open is sought in the `leading` files, and then in this one.
    """

    schema: Schema
    conventions: Conventions
    leading: Sequence[File]
    file: File
    span: Span | None

    @property
    def quick(self) -> bool:
        return self.file.format() not in ("text", "a workbook")

    def batches(self, request: Request) -> Iterator[Batch]:
        scan = partial(self.schema.scan, [*self.leading, self.file])
        conventions = replace(self.conventions, scan=scan)
        frames = self.schema.frames(self.file, request, conventions.mark_so_far, self.span)
        return of_one_type(frame.batch(request, lambda: conventions) for frame in frames)


class FileTable:
    """Text and workbooks are parsed once and kept; Parquet and Arrow are read in every pass."""

    def __init__(
        self,
        source: Source,
        wanted: Collection[str],
        encoding: str,
        memory: int,
        threads: int | None,
    ) -> None:
        codec = _codec(encoding)
        self._files = files = [open_file(found) for found in find_files(source)]
        size = sum(file.stamp[0] for file in files)
        schema = Schema(frozenset(wanted), codec, source.sheet, source.separator, threads)
        self._first = first = schema.open(files[0])
        self.names = schema.columns(first)
        _require(wanted, dict.fromkeys(self.names), first)
        separator = first.separator if isinstance(first, Delimited) else source.separator
        # A file with one column shows no separator that the others could be held to.
        shared = separator if len(first.names) > 1 else source.separator
        self._schema = replace(
            schema,
            wanted=frozenset(self.names) if len(files) > 1 else schema.wanted,
            separator=shared,
            names=self.names,
            first=files[0].name,
        )
        self._parsed = isinstance(first, Delimited | Sheet)
        self._conventions = Conventions(
            partial(self._schema.scan, [first, *files[1:]]),
            True,
            separator,
            source.decimal,
            source.date_order,
            self._parsed,
            Head() if isinstance(first, Columnar) else first.head,
        )
        self.rows_hint = first.rows_hint and first.rows_hint * size // files[0].stamp[0]
        self._memory = memory
        self.close()

    def close(self) -> None:
        self._read = partial(
            _read, self._schema, self._conventions, [self._first, *self._files[1:]]
        )
        self._replay = Replay(self._read, self._memory)

    def batches(self, request: Request) -> Iterator[Batch]:
        for file in self._files:
            file.check()
        batches = self._replay.items(request) if self._parsed else self._read(request)
        return ahead(batches, self._schema.threads)

    def parts(self) -> Sequence[Part]:
        parts, leading = [], self._files[:_LEADING_FILES]
        settled = replace(self._conventions, scan=partial(self._schema.scan, ()))
        for file in self._files:
            if file.copy:
                raise RiskfitError(f"Workers cannot read {file.name}. Save it as a file first.")
            spans: Sequence[Span | None] = [None]
            if file.stamp[0] > _SPLIT_BYTES and file.format() == "Parquet":
                opened = self._schema.open(file)
                spans = [None] if isinstance(opened, Delimited | Sheet) else opened.spans()
            parts += [FilePart(self._schema, settled, leading, file, span) for span in spans]
        return parts


def _read(
    schema: Schema, conventions: Conventions, files: Sequence[File | Opened], request: Request
) -> Iterator[Batch]:
    mark = conventions.mark_so_far
    frames = chain.from_iterable(schema.frames(file, request, mark) for file in files)
    return of_one_type(x.batch(request, lambda: conventions) for x in ahead(frames, schema.threads))


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise RiskfitError(
            f"{quoted(str(encoding))} is not an encoding. Try utf-8, cp1252, latin-1 or utf-16."
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _require(wanted: Collection[str], names: Collection[str], opened: Opened) -> None:
    where = opened.body.origin.name if isinstance(opened, Sheet) else opened.file.name
    try:
        require(wanted, names, where)
    except RiskfitError as error:
        if isinstance(opened, Delimited) and len(names) == 1:
            raise RiskfitError(
                f"{error} If the file has several columns, give --separator "
                "(in Python, riskfit.source(path, separator=...))."
            ) from None
        raise
