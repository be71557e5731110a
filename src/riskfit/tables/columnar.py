"""Parquet and Arrow files, decoded a batch at a time however large their row groups are."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from riskfit.tables.access import File
from riskfit.tables.batch import Request
from riskfit.tables.frames import Frame
from riskfit.tables.header import respell
from riskfit.tables.pieces import Piece, batch_rows, needed

PART_BYTES = 1 << 27

# pandas stores its index under this name. It is not one of the frame's columns.
_INDEX = "__index_level_"


@dataclass(frozen=True, slots=True)
class Span:
    """Consecutive row groups, which start at row `first`."""

    groups: range
    first: int


@contextmanager
def _opened(file: File, kind: str, fields: list[int] | None = None) -> Iterator[Any]:
    """A reader. An Arrow file's must be told now which `fields` to load."""
    faults = pa.ArrowException, UnicodeError
    with (
        file.reading(kind, *faults),
        file.open() if file.copy else pa.OSFile(os.fsencode(file.path)) as stream,
    ):
        if kind == "Arrow":
            whole = file.start().startswith(b"ARROW1")
            start = pa.ipc.open_file if whole else pa.ipc.open_stream
            yield start(stream, options=pa.ipc.IpcReadOptions(included_fields=fields))
        else:
            from pyarrow.parquet import ParquetFile

            yield ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )


@dataclass(frozen=True, slots=True)
class Columnar:
    """`stored` has the names in the file, and `header` the same as the job spells them."""

    file: File
    kind: str
    stored: Sequence[str]
    header: Sequence[str]
    rows_hint: int | None

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.header if not name.startswith(_INDEX)]

    def pieces(self, request: Request, span: Span | None) -> Iterator[Piece]:
        positions = {name: position for position, name in enumerate(self.header)}
        fields = sorted(positions[name] for name in needed(request))
        stored = {self.header[field]: self.stored[field] for field in fields}
        first = span.first if span else 0
        with _opened(self.file, self.kind, fields or [0]) as reader:
            if self.kind == "Parquet":
                groups = span and list(span.groups)
                batches = reader.iter_batches(batch_rows(request), groups, list(stored.values()))
            elif hasattr(reader, "get_batch"):
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader
            for batch in batches:
                columns = {name: batch.column(key) for name, key in stored.items()}
                for name, column in columns.items():
                    column.validate(full=True)
                    if pa.types.is_dictionary(column.type) and batch.schema.pandas_metadata:
                        columns[name] = pa.DictionaryArray.from_arrays(
                            column.indices, column.dictionary, ordered=True
                        )
                frame = Frame(columns, batch.num_rows)
                yield from frame.pieces(request, first, self.file.name)
                first += frame.size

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
        parquet = kind == "Parquet"
        names = (reader.schema_arrow if parquet else reader.schema).names
        rows = reader.metadata.num_rows if parquet else None
    return Columnar(file, kind, names, respell(names, wanted), rows)
