"""Whole lines of delimited text through Arrow's parser, as typed columns or as a grid of cells."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from riskfit.arrays import Integers
from riskfit.tables.batch import Origin
from riskfit.tables.formats.layout import Grid
from riskfit.tables.values.arrow import cut, matches, take, to_numpy
from riskfit.tables.values.text import tidy


def count_lines(data: bytes) -> int:
    returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) + returns


def record_starts(data: bytes, separator: str) -> Integers | None:
    """The line on which each record starts, from 0, and the line after the last.

    None unless every quote opens or closes a field, so that a record ends where they pair up.
    """
    mark = rf"\x{ord(separator):02x}"
    field = rf'(?:"(?:[^"]|"")*"|[^"\r\n{mark}]*)'
    lone_returns = b"\r" in data and data.count(b"\r") > data.count(b"\r\n")
    if lone_returns or not holds(data, rf"^(?:{field}(?:{mark}|\r?\n))*$"):
        return None
    octets = np.frombuffer(data, np.uint8)
    quotes, ends = (np.flatnonzero(octets == ord(character)) for character in '"\n')
    return np.append(0, np.flatnonzero(np.searchsorted(quotes, ends) % 2 == 0) + 1)


def holds(data: bytes, pattern: str) -> bool:
    return bool(matches(cut(data, np.array([0, len(data)])), pattern)[0])


def without_padding(data: bytes, separator: str) -> bytes:
    """Without spaces before an opening quote, which Arrow would read as part of a bare field."""
    edge, quoted = rb"(?<![^\n\r%b])" % re.escape(separator.encode()), rb'("(?:[^"]++|"")*+"?)'
    if separator == " ":
        return re.sub(edge + quoted + rb"|" + edge + rb" +| +(?=[\r\n])", rb"\1", data)
    if b'"' in data and b' "' in data:
        return re.sub(edge + rb" *" + quoted, rb"\1", data)
    return data


def parse(
    data: bytes,
    separator: str,
    width: int,
    types: Mapping[int, Any],
    gaps: Collection[str] = (),
    point: str = ".",
    others: list[Any] | None = None,
) -> Any:
    """The columns at the positions in `types`, with a row of empty cells for an empty line.

    Rows of another width go to `others`. Without that list they raise `ArrowInvalid`, as do cells
    that are not of their type and very long rows.
    """

    def set_aside(row: Any) -> str:
        assert others is not None
        others.append(row)
        return "skip"

    quotes, strict = b'"' in data, others is None
    return csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(
            column_names=list(map(str, range(width))),
            block_size=1 << 18 if strict else len(data) + 1,
            use_threads=False,
        ),
        csv.ParseOptions(
            delimiter=separator,
            quote_char=quotes and '"',
            newlines_in_values=quotes,
            ignore_empty_lines=False,
            invalid_row_handler=None if strict else set_aside,
        ),
        csv.ConvertOptions(
            column_types={str(position): kind for position, kind in types.items()},
            include_columns=list(map(str, types)),
            null_values=[*gaps, *(" " + gap for gap in gaps)],
            decimal_point=point,
            check_utf8=False,
        ),
    )


@dataclass(frozen=True, slots=True)
class Records:
    """The whole records of some text, and the `rest`, whose quote is open, from `next_line` on.

    `stray` is the line of the first record that spans lines only because two stray quotes met.
    """

    grid: Grid
    rest: bytes
    next_line: int
    stray: int | None


def parse_records(data: bytes, separator: str, usual: int, name: str, line: int) -> Records:
    """Every cell of the text that starts on `line`, whose rows mostly have the `usual` width."""
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # The added line is a record of its own unless an open quote swallows it.
    data += b"\n"
    others: list[Any] = []
    groups = {usual: _cells(data, separator, usual, others)}
    widths = np.full(len(groups[usual]) // usual + len(others), usual)
    lines: dict[int, list[str]] = {}
    for row in others:
        widths[row.number - 1] = row.actual_columns
        lines.setdefault(row.actual_columns, []).append(row.text + "\n")
    for width, texts in lines.items():
        groups[width] = _cells("".join(texts).encode(), separator, width, [])
    starts, first = np.zeros(len(widths), np.int64), 0
    for width, cells in groups.items():
        starts[widths == width] = np.arange(first, first + len(cells), width)
        first += len(cells)
    cells = pa.concat_arrays(groups.values())
    starts, widths = starts[:-1], widths[:-1]
    breaks = np.append(0, to_numpy(pc.count_substring(cells, "\n")).cumsum())
    spans = 1 + breaks[starts + widths] - breaks[starts]
    firsts = np.append(0, spans.cumsum())
    offsets = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)[firsts]
    mark = rf"\x{ord(separator):02x}"
    field = rf'(?:"(?:[^"]|"")*" *|[^"\n{mark}][^\n{mark}]*)?'
    sound = matches(take(cut(data, offsets), spans > 1), rf"^{field}(?:{mark}{field})*\n$")
    stray = line + firsts[:-1][spans > 1][~sound]
    origin = Origin(name, "line", numbers=line + firsts[:-1])
    grid = Grid(tidy(cells), np.zeros(len(cells), bool), starts, widths, origin)
    return Records(grid, data[offsets[-1] : -1], line + int(firsts[-1]), min(stray, default=None))


def _cells(data: bytes, separator: str, width: int, others: list[Any]) -> Any:
    """The cells of the rows of one width, row by row."""
    types = dict.fromkeys(range(width), pa.large_string())
    columns: Sequence[Any] = parse(data, separator, width, types, others=others).columns
    cells = pa.chunked_array([x for column in columns for x in column.chunks], pa.large_string())
    return take(cells.combine_chunks(), np.arange(len(cells)).reshape(width, -1).T.ravel())
