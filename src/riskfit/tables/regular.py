"""A block of delimited text that has no surprises, parsed by Arrow.

Whatever is irregular or wrong is left to the careful reader, which also words the refusals.
"""

import re
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from riskfit.arrays import Array, Integers
from riskfit.tables.batch import Labels, Origin, Request
from riskfit.tables.conventions import has_mark
from riskfit.tables.encoding import tidied
from riskfit.tables.natives import Plain, to_plain
from riskfit.tables.numerals import is_plain
from riskfit.tables.pieces import Piece, needed
from riskfit.tables.spellings import number_gaps

if TYPE_CHECKING:
    from riskfit.tables.delimited import Delimited, MarkOf

_QUOTE, _NEWLINE, _RETURN = b'"\n\r'


def read_regular(
    text: "Delimited", data: bytes, request: Request, mark: "MarkOf", final: bool
) -> tuple[Piece, int, int] | None:
    """The whole records as a piece, and the bytes and lines that they take, counted from 0."""
    if final and not data.endswith(b"\n"):
        data += b"\n"
    octets = np.frombuffer(data, np.uint8)
    breaks = (octets == _NEWLINE).nonzero()[0]
    ends = _record_ends(octets, breaks, text.separator) if b'"' in data else np.arange(len(breaks))
    if not len(ends) or (final and ends[-1] < len(breaks) - 1) or not _is_utf8(data):
        return None
    stops = breaks[ends]
    data = data[: stops[-1] + 1]
    lengths = np.diff(stops, prepend=-1)
    filled = lengths > 1 + (octets[stops - 1] == _RETURN)
    firsts = np.append(0, ends[:-1] + 1)[filled]
    columns = _parse(text, data, len(firsts), request, mark)
    if columns is None or (len(text.header) == 1 and not filled.all()):
        return None
    if all(map(_has_gaps, columns.values())):
        blank = re.escape(text.separator.encode())
        if re.search(rb'\n(?!\r?\n)[ \t"\r%b]+\n' % blank, b"\n" + data):
            return None
    lines = int(ends[-1]) + 1
    origin = Origin(text.file.name, "line", 0, None if len(firsts) == lines else firsts)
    return Piece(len(firsts), columns, origin), len(data), lines


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _record_ends(octets: Array, breaks: Integers, separator: str) -> Integers:
    """Which line breaks are outside quotes; none, unless every quote is at the edge of a field."""
    quotes = (octets == _QUOTE).nonzero()[0]
    is_edge = np.zeros(256, bool)
    is_edge[[_QUOTE, _NEWLINE, _RETURN, ord(separator)]] = True
    # The block ends with a line break, which serves as the byte before its first.
    if not (is_edge[octets[quotes[::2] - 1]].all() and is_edge[octets[quotes[1::2] + 1]].all()):
        return breaks[:0]
    return np.flatnonzero(np.searchsorted(quotes, breaks) % 2 == 0)


def _has_gaps(column: Plain) -> bool:
    if isinstance(column, Labels):
        return bool((column.codes < 0).any())
    return column.missing is not None or bool(np.isnan(column.values).any())


def _number_types(
    text: "Delimited", request: Request, mark: "MarkOf"
) -> tuple[dict[str, Any], str]:
    """Arrow's types for the columns that began as plain numbers, and their decimal mark."""
    gaps = number_gaps(request.na)
    marks = {name: mark(name) for name in set(request.columns) - request.labels - set(request.keys)}
    point = "," if "," in marks.values() else "."
    types = {}
    for name in marks:
        cells = list(islice((cell for cell in text.head[name] if cell not in gaps), 20))
        if cells and all(is_plain(cell.replace(point, ".")) for cell in cells):
            if marks[name] == point:
                types[name] = pa.float64()
            elif not any(map(has_mark, cells)):
                types[name] = pa.int64()
    return types, point


def _parse(
    text: "Delimited", data: bytes, rows: int, request: Request, mark: "MarkOf"
) -> dict[str, Plain] | None:
    """Try the likely numbers as numbers, and then everything as text."""
    types, point = _number_types(text, request, mark)
    keys = {name: str(position) for position, name in enumerate(text.header)}
    names = needed(request) or text.names[:1]
    for attempt, width in product([types, {}] if types else [{}], sorted(text.widths)):
        # Fields beyond the header must be empty, which their type checks.
        chosen = {str(position): pa.null() for position in range(len(text.header), width)}
        chosen |= {keys[name]: attempt.get(name, pa.string()) for name in names}
        table = _read(data, text.separator, width, chosen, number_gaps(request.na), point)
        if table is not None:
            columns = {name: _plain(table[keys[name]]) for name in names}
            header_again = all(name in getattr(columns[name], "labels", ()) for name in names)
            return columns if table.num_rows == rows and not header_again else None
    return None


def _read(
    data: bytes, separator: str, width: int, types: dict[str, Any], gaps: frozenset[str], point: str
) -> Any:
    quotes = b'"' in data
    try:
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(width))), block_size=1 << 18, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char=quotes and '"', newlines_in_values=quotes
            ),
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
