"""Parquet and Arrow files, decoded a batch at a time however large their row groups are."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from riskfit.tables.batch import Origin, Request
from riskfit.tables.formats.access import File
from riskfit.tables.formats.layout import respell
from riskfit.tables.values.cells import arrow_columns, decode_dictionary
from riskfit.tables.values.frame import Frame, batch_rows, is_index

PART_BYTES = 1 << 27


@dataclass(frozen=True, slots=True)
class Span:
    """Consecutive row groups, which start at row `first`."""

    groups: range
    first: int


@contextmanager
def _opened(file: File, kind: str, **options: Any) -> Iterator[Any]:
    """A reader, with the options of its format."""
    faults = pa.ArrowException, UnicodeError
    with (
        file.reading(kind, *faults),
        file.open() if file.copy else pa.OSFile(os.fsencode(file.path)) as stream,
    ):
        if kind == "Arrow":
            whole = file.start().startswith(b"ARROW1")
            start = pa.ipc.open_file if whole else pa.ipc.open_stream
            yield start(stream, options=pa.ipc.IpcReadOptions(**options))
        else:
            from pyarrow.parquet import ParquetFile

            yield ParquetFile(
                stream,
                buffer_size=1 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
                # In nanoseconds, Spark's times after 2262 would wrap round.
                coerce_int96_timestamp_unit="us",
                **options,
            )


@dataclass(frozen=True, slots=True)
class Columnar:
    """`stored` has the names in the file, and `header` the same as the job spells them.

    `coded` columns are plain text that the file holds as a few labels and their codes.
    """

    file: File
    kind: str
    stored: Sequence[str]
    header: Sequence[str]
    coded: frozenset[str]
    rows_hint: int | None

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.header if not is_index(name)]

    def frames(self, request: Request, span: Span | None, threads: int) -> Iterator[Frame]:
        positions = {name: position for position, name in enumerate(self.header)}
        fields = sorted(positions[name] for name in request.needed)
        stored, names = [self.stored[i] for i in fields], [self.header[i] for i in fields]
        coded = self.coded.intersection(stored).difference(request.kept)
        options: dict[str, Any] = {"included_fields": fields or [0], "use_threads": threads > 1}
        if self.kind == "Parquet":
            options = {"read_dictionary": list(coded)}
        first = span.first if span else 0
        with _opened(self.file, self.kind, **options) as reader:
            if self.kind == "Parquet":
                groups = span and list(span.groups)
                batches = reader.iter_batches(batch_rows(request), groups, stored, threads > 1)
            elif hasattr(reader, "get_batch"):
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader
            for batch in batches:
                batch.validate(full=True)
                found = dict(zip(batch.schema.names, arrow_columns(batch), strict=True))
                found |= {key: decode_dictionary(found[key]) for key in coded}
                columns = {name: found[key] for name, key in zip(names, stored, strict=True)}
                yield from Frame(columns, len(batch), Origin(self.file.name, first=first)).cut(
                    request
                )
                first += len(batch)

    def spans(self) -> Sequence[Span | None]:
        """The file in pieces of a worker's size."""
        if self.kind != "Parquet":
            return [None]
        spans, start, first, rows, size = [], 0, 0, 0, 0
        with _opened(self.file, self.kind) as reader:
            count = reader.num_row_groups
            for number in range(count):
                group = reader.metadata.row_group(number)
                rows, size = rows + group.num_rows, size + group.total_byte_size
                if size >= PART_BYTES or number == count - 1:
                    spans.append(Span(range(start, number + 1), first))
                    start, first, size = number + 1, rows, 0
        return spans or [None]


def open_columnar(file: File, kind: str, wanted: Collection[str]) -> Columnar:
    with _opened(file, kind) as reader:
        if kind == "Arrow":
            names, rows, coded = reader.schema.names, None, set()
        else:
            names, rows, coded = reader.schema_arrow.names, reader.metadata.num_rows, _coded(reader)
    return Columnar(file, kind, names, respell(names, wanted), frozenset(coded), rows)


def _coded(reader: Any) -> set[str]:
    """The columns of text that take under three bytes a row in the first row group."""
    if not reader.num_row_groups:
        return set()
    group, kinds = reader.metadata.row_group(0), (pa.string(), pa.large_string(), pa.string_view())
    chunks = map(group.column, range(group.num_columns))
    small = {x.path_in_schema for x in chunks if x.total_uncompressed_size < 3 * group.num_rows}
    return small & {field.name for field in reader.schema_arrow if field.type in kinds}
