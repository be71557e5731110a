"""Parquet and Arrow files, decoded a batch at a time however large their row groups are."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from riskfit.tables.batch import Origin, Request
from riskfit.tables.formats.access import File
from riskfit.tables.formats.layout import Contents, Header, respell
from riskfit.tables.values.cells import arrow_columns, decode_dictionary
from riskfit.tables.values.frame import Frame, batch_rows, is_index

PART_BYTES = 1 << 26


@contextmanager
def _opened(file: File, **options: Any) -> Iterator[Any]:
    """A reader, with the options of its format."""
    kind, whole = file.format, file.start.startswith(b"ARROW1")
    with file.reading(kind), file.open(seekable=whole or kind == "Parquet") as stream:
        if kind == "Arrow":
            start = pa.ipc.open_file if whole else pa.ipc.open_stream
            yield start(stream, options=pa.ipc.IpcReadOptions(**options))
        else:
            from pyarrow.parquet import ParquetFile

            yield ParquetFile(
                stream,
                # A longer page is read in place, with no copy through the buffer.
                buffer_size=1 << 16,
                pre_buffer=False,
                page_checksum_verification=True,
                # In nanoseconds, Spark's times after 2262 would wrap round.
                coerce_int96_timestamp_unit="us",
                **options,
            )


def open_columnar(file: File, wanted: Collection[str]) -> Contents:
    parquet = file.format == "Parquet"
    with _opened(file) as reader:
        stored = (reader.schema_arrow if parquet else reader.schema).names
        rows, all_coded = (reader.metadata.num_rows, _coded(reader)) if parquet else (None, set())
    header = Header(tuple("" if is_index(name) else name for name in respell(stored, wanted)))

    def frames(request: Request, _: object, threads: int) -> Iterator[Frame]:
        fields = sorted(map(header.named.__getitem__, request.needed))
        names, groups, first = {stored[i]: header.names[i] for i in fields}, file.groups, 0
        coded = [key for key in all_coded.intersection(names) if names[key] not in request.kept]
        options: dict[str, Any] = {"included_fields": fields or [0], "use_threads": threads > 1}
        with _opened(file, **({"read_dictionary": coded} if parquet else options)) as batches:
            if parquet:
                before = map(batches.metadata.row_group, range(groups.start if groups else 0))
                first = sum(group.num_rows for group in before)
                batches = batches.iter_batches(batch_rows(request), groups, [*names], threads > 1)
            elif hasattr(batches, "get_batch"):
                batches = map(batches.get_batch, range(batches.num_record_batches))
            for batch in batches:
                batch.validate(full=True)
                found = dict(zip(batch.schema.names, arrow_columns(batch), strict=True))
                found |= {key: decode_dictionary(found[key]) for key in coded}
                columns = {name: found[key] for key, name in names.items()}
                yield from Frame(columns, len(batch), Origin(file.name, first=first)).cut(request)
                first += len(batch)

    return Contents(file.name, header, frames, rows)


def _coded(reader: Any) -> set[str]:
    """The columns of text that the file holds as a few labels, with under three bytes a row."""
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
