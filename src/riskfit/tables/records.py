"""Delimited text as blocks of UTF-8, and a block as records with their line numbers."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, repeat

from riskfit.errors import RiskfitError, quoted
from riskfit.tables.access import File

FIRST_BLOCK = 1 << 18
BLOCK = 1 << 22
LONGEST_RECORD = 1 << 26


def blocks(file: File, encoding: str) -> Iterator[bytes]:
    """The text in UTF-8, cut anywhere. The first block is short, to see the header by."""
    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        if compression := file.compression():
            import pyarrow as pa

            stream = stack.enter_context(pa.CompressedInputStream(stream, compression))
        sizes = chain([FIRST_BLOCK], repeat(BLOCK))
        parts = iter(lambda: stream.read(next(sizes)), b"")
        if encoding != "utf-8":
            parts = map(str.encode, codecs.iterdecode(parts, encoding))
        try:
            yield next(parts, b"").removeprefix(codecs.BOM_UTF8)
            yield from parts
        except UnicodeError:
            raise not_text(file.name, encoding) from None


def not_text(where: str, encoding: str) -> RiskfitError:
    return RiskfitError(
        f"The text at {where} is not in the encoding {quoted(encoding)}. Give the right one with "
        "--encoding (in Python, encoding=): old Windows files are often cp1252, and Excel's "
        "Unicode text is utf-16."
    )


def whole_lines(data: bytes, limit: int) -> int:
    """The length of the lines that end before `limit`. A last return may be half a line end."""
    end = data.rfind(b"\n", 0, limit) + 1
    return data.rfind(b"\r", end, limit - 1) + 1 or end


def split_lines(data: bytes, name: str, first: int) -> list[str]:
    try:
        return io.StringIO(data.decode(), newline="").readlines()
    except UnicodeDecodeError as error:
        line = first - 1 + len((data[: error.start] + b".").splitlines())
        raise not_text(f"line {line} of {name}", "utf-8") from None


@dataclass(frozen=True, slots=True)
class Records:
    """Record `i` takes the lines from `starts[i]` up to `starts[i + 1]`.

    Any lines after the last of the `starts` belong to a record whose quote is still open.
    """

    rows: list[list[str]]
    starts: list[int]


def split_records(lines: list[str], separator: str) -> Records:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_RECORD))
    # The added line is a record of its own unless an open quote swallows it.
    reader = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=True)
    rows, starts = [], [0]
    for row in reader:
        rows.append(row)
        starts.append(reader.line_num)
    return Records(rows[:-1], starts[:-1])


def is_well_quoted(lines: list[str], separator: str) -> bool:
    """Whether a record spans its lines by design, and not because two stray quotes met."""
    record = re.sub(r'" +', '"', "".join(lines))
    reader = csv.reader(
        io.StringIO(record, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        list(reader)
    except csv.Error:
        return False
    return True
