"""Parquet and Arrow files, decoded a batch at a time however large their row groups are."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from riskfit.tables.batch import Origin, Request
from riskfit.tables.formats.access import File
from riskfit.tables.formats.layout import Header, respell
from riskfit.tables.values.cells import arrow_columns, decode_dictionary
from riskfit.tables.values.frame import Frame, batch_rows, is_index

PART_BYTES = 1 << 26


@contextmanager
def _opened(file: File, **options: Any) -> Iterator[Any]:
    """A reader, with the options of its format."""
    kind, whole = file.format, file.start.startswith(b"ARROW1")
    with (
        file.reading(kind, pa.ArrowException, UnicodeError),
        file.open(seekable=whole or kind == "Parquet") as stream,
    ):
        if kind == "Arrow":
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
    stored: Sequence[str]
    header: Header
    coded: set[str]
    rows_hint: int | None

    def frames(self, request: Request, _: object, threads: int) -> Iterator[Frame]:
        fields = sorted(map(self.header.named.__getitem__, request.needed))
        names = {self.stored[i]: self.header.names[i] for i in fields}
        coded = [x for x in self.coded.intersection(names) if names[x] not in request.kept]
        options: dict[str, Any] = {"included_fields": fields or [0], "use_threads": threads > 1}
        parquet, groups, first = self.file.format == "Parquet", self.file.groups, 0
        with _opened(self.file, **({"read_dictionary": coded} if parquet else options)) as reader:
            batches = reader
            if parquet:
                before = map(reader.metadata.row_group, range(groups.start if groups else 0))
                first = sum(group.num_rows for group in before)
                batches = reader.iter_batches(batch_rows(request), groups, list(names), threads > 1)
            elif hasattr(reader, "get_batch"):
                batches = map(reader.get_batch, range(reader.num_record_batches))
            for batch in batches:
                batch.validate(full=True)
                found = dict(zip(batch.schema.names, arrow_columns(batch), strict=True))
                found |= {key: decode_dictionary(found[key]) for key in coded}
                columns = {name: found[key] for key, name in names.items()}
                origin = Origin(self.file.name, first=first)
                yield from Frame(columns, len(batch), origin).cut(request)
                first += len(batch)


def open_columnar(file: File, wanted: Collection[str]) -> Columnar:
    with _opened(file) as reader:
        if file.format == "Arrow":
            names, rows, coded = reader.schema.names, None, set()
        else:
            names, rows, coded = reader.schema_arrow.names, reader.metadata.num_rows, _coded(reader)
    header = Header(tuple("" if is_index(name) else name for name in respell(names, wanted)))
    return Columnar(file, names, header, coded, rows)


def _coded(reader: Any) -> set[str]:
    """The columns of text that take under three bytes a row in the first row group."""
    if not reader.num_row_groups:
        return set()
    group, kinds = reader.metadata.row_group(0), (pa.string(), pa.large_string(), pa.string_view())
    chunks = map(group.column, range(group.num_columns))
    small = {x.path_in_schema for x in chunks if x.total_uncompressed_size < 3 * group.num_rows}
    return small & {field.name for field in reader.schema_arrow if field.type in kinds}


def pieces(file: File) -> list[File]:
    """A file in pieces of a worker's size, if it is Parquet."""
    if file.size <= PART_BYTES or file.format != "Parquet":
        return [file]
    with _opened(file) as reader:
        groups = range(reader.num_row_groups)
    step = max(1, len(groups) * PART_BYTES // file.size + 1)
    return [replace(file, groups=groups[start : start + step]) for start in groups[::step]]
