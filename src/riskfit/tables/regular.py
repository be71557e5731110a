"""A block of delimited text that has no surprises, parsed by Arrow on all cores.

Whatever is irregular or wrong is left to the careful reader, which also words the refusals.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from riskfit.arrays import Array, Integers
from riskfit.tables.batch import Labels, Origin, Request
from riskfit.tables.encoding import tidied
from riskfit.tables.natives import Plain, to_plain
from riskfit.tables.numerals import is_plain
from riskfit.tables.pieces import Piece, needed
from riskfit.tables.spellings import number_gaps

if TYPE_CHECKING:
    from riskfit.tables.delimited import Delimited

_QUOTE, _NEWLINE, _RETURN = b'"\n\r'


def read_regular(
    text: "Delimited", data: bytes, line: int, request: Request, marks: Mapping[str, str | None]
) -> tuple[Piece, int, int] | None:
    """The whole records as a piece, the bytes that they take, and the line that follows."""
    octets = np.frombuffer(data, np.uint8)
    breaks = (octets == _NEWLINE).nonzero()[0]
    ends = _record_ends(octets, breaks, text.separator) if b'"' in data else np.arange(len(breaks))
    if not len(ends) or not (data.isascii() or _is_utf8(data)):
        return None
    stops = breaks[ends]
    data = data[: stops[-1] + 1]
    lengths = np.diff(stops, prepend=-1)
    filled = lengths > 1 + (octets[stops - 1] == _RETURN)
    firsts = line + np.append(0, ends[:-1] + 1)[filled]
    columns = _parse(text, data, len(firsts), request, marks)
    if columns is None or (len(text.header) == 1 and not filled.all()):
        return None
    if all(map(_has_gaps, columns.values())):
        blank = re.escape(text.separator.encode())
        if re.search(rb'\n(?!\r?\n)[ \t"\r%b]+\n' % blank, b"\n" + data):
            return None
    lines = int(ends[-1]) + 1
    origin = Origin(text.file.name, "line", line, None if len(firsts) == lines else firsts)
    return Piece(len(firsts), columns, origin), len(data), line + lines


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _record_ends(octets: Array, breaks: Integers, separator: str) -> Integers:
    """Which line breaks are outside quotes; none, unless every quote is at the edge of a field."""
    quotes = (octets == _QUOTE).nonzero()[0]
    is_edge = np.zeros(256, bool)
    is_edge[[_QUOTE, _NEWLINE, _RETURN, ord(separator)]] = True
    # The block ends with a line break, which serves as the byte before its first.
    if not (is_edge[octets[quotes[::2] - 1]].all() and is_edge[octets[quotes[1::2] + 1]].all()):
        return breaks[:0]
    return (np.searchsorted(quotes, breaks) % 2 == 0).nonzero()[0]


def _has_gaps(column: Plain) -> bool:
    if isinstance(column, Labels):
        return bool((column.codes < 0).any())
    return column.missing is not None or bool(np.isnan(column.values).any())


def _parse(
    text: "Delimited", data: bytes, rows: int, request: Request, marks: Mapping[str, str | None]
) -> dict[str, Plain] | None:
    """Try the columns that began as plain numbers as numbers, and then everything as text."""
    gaps = number_gaps(request.na)
    point = "," if "," in marks.values() else "."
    types = {}
    for name, mark in marks.items():
        cells = [cell for cell in text.head[name][:100] if cell not in gaps]
        if cells and all(is_plain(cell.replace(point, ".")) for cell in cells):
            if mark == point:
                types[name] = pa.float64()
            elif not any("." in cell or "," in cell for cell in cells):
                types[name] = pa.int64()
    width = max(len(text.header), *text.widths)
    # Fields beyond the header must be empty, which their type checks.
    extra = {str(i): pa.null() for i in range(len(text.header), width)}
    positions = {name: str(text.header.index(name)) for name in needed(request) or text.names[:1]}
    for attempt in [types, {}] if types else [types]:
        chosen = {key: attempt.get(name, pa.string()) for name, key in positions.items()} | extra
        widths = [width] if extra else sorted(text.widths, reverse=True)
        for fields in widths:
            table = _read(data, text.separator, fields, chosen, gaps, point)
            if table is not None:
                columns = {name: _plain(table[key]) for name, key in positions.items()}
                repeats = columns and all(
                    isinstance(column, Labels) and name in column.labels
                    for name, column in columns.items()
                )
                return columns if table.num_rows == rows and not repeats else None
    return None


def _read(
    data: bytes, separator: str, width: int, types: dict[str, Any], gaps: frozenset[str], point: str
) -> Any:
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), block_size=1 << 19),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in data),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[*gaps, *(" " + gap for gap in gaps)],
                decimal_point=point,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None


def _plain(column: Any) -> Plain:
    plain = to_plain(column, exact=False)
    return tidied(plain) if isinstance(plain, Labels) else plain
