"""One or many files as a table."""

import codecs
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from riskfit.errors import RiskfitError, listed, quoted
from riskfit.tables.access import File, open_file
from riskfit.tables.batch import Batch, Labels, Part, Request
from riskfit.tables.conventions import Conventions, verdicts
from riskfit.tables.delimited import Delimited, MarkOf, open_delimited
from riskfit.tables.encoding import relabel
from riskfit.tables.frames import refuse_duplicates, require
from riskfit.tables.header import respell
from riskfit.tables.pieces import Piece, needed, scan_labels, to_batches
from riskfit.tables.replay import Replay, ahead
from riskfit.tables.sources import Source, find_files
from riskfit.tables.spellings import Typed
from riskfit.tables.workbook import Sheet, open_sheet

if TYPE_CHECKING:
    from riskfit.tables.columnar import Columnar, Span

Opened: TypeAlias = "Delimited | Sheet | Columnar"

# Every part carries the files in which a convention may be sought, so they must be few.
_LEADING_FILES = 16
_LARGE = 1 << 20
_SPLIT_BYTES = 1 << 24


@dataclass(frozen=True, slots=True)
class Schema:
    """What all of a table's files share. `names` are those of the file called `first`."""

    wanted: frozenset[str]
    encoding: str
    sheet: str | int | None
    separator: str | None
    large: bool
    names: tuple[str, ...] = ()
    first: str = ""

    def open(self, file: File) -> Opened:
        kind = file.format()
        if kind == "text":
            return open_delimited(file, self.wanted, self.encoding, self.separator)
        if kind == "a workbook":
            return open_sheet(file, self.wanted, self.sheet)
        from riskfit.tables.columnar import open_columnar

        return open_columnar(file, kind, self.wanted)

    def partitions(self, opened: Opened) -> dict[str, str]:
        """The columns that only the file's folders give."""
        given = dict(opened.file.partitions)
        pairs = zip(respell(list(given), self.wanted), given.values(), strict=True)
        return {name: value for name, value in pairs if name not in opened.names}

    def columns(self, opened: Opened) -> tuple[str, ...]:
        refuse_duplicates(opened.names, opened.file.name)
        return (*opened.names, *self.partitions(opened))

    def pieces(
        self,
        file: "File | Opened",
        request: Request,
        mark: MarkOf = lambda _name: None,
        span: "Span | None" = None,
    ) -> Iterator[Piece]:
        opened = self.open(file) if isinstance(file, File) else file
        self._refuse_other_columns(opened)
        require(needed(request), dict.fromkeys(self.names), self.first)
        given = {x: value for x, value in self.partitions(opened).items() if x in needed(request)}
        columns = tuple(name for name in request.columns if name not in given)
        own = replace(
            request, columns=columns, keys=tuple(x for x in request.keys if x not in given)
        )
        if isinstance(opened, Delimited):
            pieces = opened.pieces(own, mark, self.large)
        else:
            pieces = opened.pieces(own) if isinstance(opened, Sheet) else opened.pieces(own, span)
        for piece in pieces:
            same = Labels(np.zeros(piece.size if given else 0, np.int32), ())
            constants = {name: relabel(same, [Typed(value)]) for name, value in given.items()}
            yield replace(piece, columns={**piece.columns, **constants})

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

    def scan(self, files: Sequence["File | Opened"], name: str) -> Iterator[Sequence[str]]:
        for file in files:
            yield from scan_labels(partial(self.pieces, file), name)


@dataclass(frozen=True, slots=True)
class FilePart:
    """A file, or some row groups of one, for a worker.

    What the `conventions` leave open is sought in the `leading` files, and then in this one.
    """

    schema: Schema
    conventions: Conventions
    leading: Sequence[File]
    file: File
    span: "Span | None"

    def batches(self, request: Request) -> Iterator[Batch]:
        scan = partial(self.schema.scan, [*self.leading, self.file])
        conventions = replace(self.conventions, scan=scan)
        pieces = self.schema.pieces(self.file, request, conventions.mark_so_far, self.span)
        return to_batches(pieces, request, conventions)


class FileTable:
    """Text and workbooks are parsed once and kept; Parquet and Arrow are read in every pass."""

    def __init__(self, source: Source, wanted: Collection[str], encoding: str, memory: int) -> None:
        codec = _codec(encoding)
        self._files = files = [open_file(found) for found in find_files(source)]
        size = sum(file.stamp[0] for file in files)
        schema = Schema(frozenset(wanted), codec, source.sheet, source.separator, size > _LARGE)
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
            *verdicts(first.head if isinstance(first, Delimited | Sheet) else {}),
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
        return ahead(self._replay.batches(request) if self._parsed else self._read(request))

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
    schema: Schema, conventions: Conventions, files: Sequence["File | Opened"], request: Request
) -> Iterator[Batch]:
    mark = conventions.mark_so_far
    pieces = chain.from_iterable(schema.pieces(file, request, mark) for file in files)
    return to_batches(ahead(pieces) if schema.large else pieces, request, conventions)


def _codec(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise RiskfitError(
            f"{quoted(str(encoding))} is not an encoding. Try utf-8, cp1252, latin-1 or utf-16."
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _require(wanted: Collection[str], names: Collection[str], opened: Opened) -> None:
    where = opened.file.name
    if isinstance(opened, Sheet):
        where = f"sheet {quoted(opened.title)} in {where}"
    try:
        require(wanted, names, where)
    except RiskfitError as error:
        if isinstance(opened, Delimited) and len(names) == 1:
            raise RiskfitError(
                f"{error} If the file has several columns, give --separator "
                "(in Python, riskfit.source(path, separator=...))."
            ) from None
        raise
