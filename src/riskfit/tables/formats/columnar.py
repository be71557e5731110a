"""Parquet and Arrow files, decoded a batch at a time however large their row groups are."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from riskfit.errors import RiskfitError
from riskfit.tables.batch import Origin, Request
from riskfit.tables.formats.access import File
from riskfit.tables.formats.frames import numbered, query_rows
from riskfit.tables.formats.layout import Contents, Header, respell
from riskfit.tables.values.frame import Frame, batch_rows, is_index
from riskfit.tables.values.text import arrow_columns, decode_dictionary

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
    try:
        with _opened(file) as reader:
            schema = reader.schema_arrow if parquet else reader.schema
            rows = reader.metadata.num_rows if parquet else None
            all_coded = _coded(reader) if parquet else set()
            ranges = _range_index(schema, reader, rows)
    except RiskfitError as error:
        # Arrow refuses the whole file if any column has Polars' 128-bit integers.
        if "more than 64 bits" not in str(error):
            raise
        return _open_with_polars(file, wanted)
    header = _header(stored := [*schema.names, *ranges], wanted)

    def frames(request: Request, _: object, threads: int) -> Iterator[Frame]:
        fields = sorted(map(header.named.__getitem__, request.needed))
        names, groups, first = {stored[i]: header.names[i] for i in fields}, file.groups, 0
        fields = [i for i in fields if i < len(schema)]
        coded = [key for key in all_coded.intersection(names) if names[key] not in request.kept]
        options: dict[str, Any] = {"included_fields": fields or [0], "use_threads": threads > 1}
        with _opened(file, **({"read_dictionary": coded} if parquet else options)) as batches:
            if parquet:
                before = map(batches.metadata.row_group, range(groups.start if groups else 0))
                first = sum(group.num_rows for group in before)
                chosen = [stored[i] for i in fields]
                batches = batches.iter_batches(batch_rows(request), groups, chosen, threads > 1)
            for batch in _arrow_batches(batches):
                batch.validate(full=True)
                found = dict(zip(batch.schema.names, arrow_columns(batch), strict=True))
                found |= {key: decode_dictionary(found[key]) for key in coded}
                for key in ranges.keys() & names:
                    start, step = ranges[key]
                    found[key] = start + step * np.arange(first, first + len(batch))
                columns = {name: found[key] for key, name in names.items()}
                yield from Frame(columns, len(batch), Origin(file.name, first=first)).cut(request)
                first += len(batch)

    return Contents(file.name, header, frames, rows)


def _header(stored: list[str], wanted: Collection[str]) -> Header:
    return Header(tuple("" if is_index(name) else name for name in respell(stored, wanted)))


def _range_index(schema: Any, reader: Any, rows: int | None) -> dict[str, tuple[int, int]]:
    """The start and step of a named index of evenly spaced integers: pandas stores only those."""
    with suppress(LookupError, TypeError, ValueError):
        index = json.loads(schema.metadata[b"pandas"])["index_columns"][0]
        name, span = index["name"], range(index["start"], index["stop"], index["step"])
        if name is not None and str(name) not in schema.names:
            # A program that drops rows may leave the note as it was.
            fits = len(span) == (sum(map(len, _arrow_batches(reader))) if rows is None else rows)
            return {str(name): (span.start, span.step)} if fits else {}
    return {}


def _arrow_batches(reader: Any) -> Any:
    """Arrow's reader of a file cannot be iterated, as that of a stream can."""
    whole = hasattr(reader, "get_batch")
    return map(reader.get_batch, range(reader.num_record_batches)) if whole else reader


def _open_with_polars(file: File, wanted: Collection[str]) -> Contents:
    import polars as pl

    reading = partial(file.reading, file.format, pl.exceptions.PolarsError)
    source = file.path if file.copy is None else file.copy.read_at(file.size, 0)
    with reading():
        if file.format == "Parquet":
            query = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        elif file.start.startswith(b"ARROW1"):
            query = pl.scan_ipc(source, glob=False, hive_partitioning=False)
        else:
            query = pl.read_ipc_stream(source).lazy()
        header = _header(query.collect_schema().names(), wanted)

    def frames(request: Request, *_: object) -> Iterator[Frame]:
        with reading():
            yield from numbered(query_rows(query, header.names, request), request, file.name)

    return Contents(file.name, header, frames, None)


def _coded(reader: Any) -> set[str]:
    """The columns of text that the file holds as a few labels, with under three bytes a row."""
    if not reader.num_row_groups:
        return set()
    group, kinds = reader.metadata.row_group(0), (pa.string(), pa.large_string(), pa.string_view())
    chunks = map(group.column, range(group.num_columns))
    small = {x.path_in_schema for x in chunks if x.total_uncompressed_size < 3 * group.num_rows}
    return small & {field.name for field in reader.schema_arrow if field.type in kinds}


def pieces(file: File) -> list[File]:
    """A file in pieces of a worker's size, if it is Parquet that Arrow can open."""
    if file.size > PART_BYTES and file.format == "Parquet":
        with suppress(RiskfitError), _opened(file) as reader:
            groups = range(reader.num_row_groups)
            step = len(groups) * PART_BYTES // file.size + 1
            return [replace(file, groups=groups[start : start + step]) for start in groups[::step]]
    return [file]
