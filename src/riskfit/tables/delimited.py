"""CSV and its relatives: the separator, the header, and every row checked against it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import TypeAlias

import numpy as np

from riskfit.errors import RiskfitError, counted, quoted
from riskfit.tables.access import File
from riskfit.tables.batch import Origin, Request
from riskfit.tables.header import HEAD_ROWS, Header, find_header, is_blank
from riskfit.tables.pieces import MOST_ROWS, Piece, needed
from riskfit.tables.records import (
    FIRST_BLOCK,
    LONGEST_RECORD,
    Records,
    blocks,
    is_well_quoted,
    not_text,
    split_lines,
    split_records,
    whole_lines,
)
from riskfit.tables.rows import TOTAL, head_labels, refuse_totals, rows_piece
from riskfit.threads import allowed_threads, ordered_map

MarkOf: TypeAlias = Callable[[str], str | None]

_SEPARATORS = ",;\t|"
# So much is held back for the last block, to tell whether its last row totals those above.
_TAIL = 1 << 16
# Each holds a stretch of text and its columns.
_MOST_THREADS = 8


@dataclass(frozen=True, slots=True)
class Delimited:
    """The rows follow `skip` bytes, on line `line`. Each has one of the `widths`."""

    file: File
    encoding: str
    separator: str
    header: tuple[str, ...]
    widths: frozenset[int]
    skip: int
    line: int
    head: Mapping[str, Sequence[str]]
    rows_hint: int | None

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.header if name]

    def pieces(self, request: Request, mark: MarkOf, large: bool) -> Iterator[Piece]:
        """`mark` tells a column's decimal mark, if that is known yet.

        Only a `large` table, or a long block, repays the import of Arrow.
        """

        def quickly(data: bytes, final: bool) -> tuple[Piece, int, int] | None:
            if not (large or len(data) > FIRST_BLOCK) or (final and _may_end_in_total(data)):
                return None
            from riskfit.tables.regular import read_regular

            return read_regular(self, data, request, mark, final)

        with self.file.reading("text"):
            line, rest = self.line, b""
            # Stretches are parsed side by side, in the hope that each starts with a record.
            threads = min(allowed_threads(), _MOST_THREADS) if large else 1
            tried = ordered_map(lambda pair: (*pair, quickly(*pair)), self._stretches(), threads)
            for data, final, found in tried:
                if rest:
                    data = rest + data
                    found = quickly(data, final)
                if found:
                    piece, used, line = _from_line(line, *found)
                else:
                    piece, used, line = self._carefully(data, line, request, final)
                rest = data[used:]
                yield from _cut(piece)
                if len(rest) > LONGEST_RECORD:
                    raise self._open_quote(line)

    def _stretches(self) -> Iterator[tuple[bytes, bool]]:
        """The text below the header in whole lines, and whether each stretch is the last."""
        rest, skip = b"", self.skip
        for block, following in pairwise(chain(blocks(self.file, self.encoding), [None])):
            assert block is not None
            block, skip = block[skip:], max(0, skip - len(block))
            enough = len(block) > _TAIL and len(rest) + len(block) > FIRST_BLOCK
            if following is None:
                yield rest + block, True
            elif enough and (end := whole_lines(block, len(block) - _TAIL)):
                yield rest + memoryview(block)[:end], False
                rest = block[end:]
            elif len(rest := rest + block) > LONGEST_RECORD:
                raise RiskfitError(f"A line of {self.file.name} has no end within 64 MB.")

    def _carefully(
        self, data: bytes, line: int, request: Request, final: bool
    ) -> tuple[Piece, int, int]:
        """The whole records as a piece, the bytes that they take, and the line that follows."""
        lines = split_lines(data, self.file.name, line)
        records = split_records(lines, self.separator)
        rows, starts = records.rows, records.starts
        if final and starts[-1] < len(lines):
            raise self._open_quote(line + starts[-1])
        for start, stop in pairwise(starts) if len(rows) < starts[-1] else ():
            if stop - start > 1 and not is_well_quoted(lines[start:stop], self.separator):
                raise self._open_quote(line + start)
        if len(self.header) == 1:
            # An empty line is how a table of one column writes a gap, except at its end.
            while rows and not lines[starts[-2]].strip():
                del rows[-1], starts[-1]
            rows, kept = [row or [""] for row in rows], list(range(len(rows)))
        else:
            kept = [i for i, row in enumerate(rows) if "".join(row).strip()]
            rows = [rows[i] for i in kept]
        origin = Origin(self.file.name, "line", numbers=line + np.array(starts)[kept])
        self._refuse_ragged(rows, origin)
        if final and rows:
            refuse_totals(rows, origin, complete=line == self.line)
        used = len(data) - len("".join(lines[starts[-1] :]).encode())
        return rows_piece(rows, self.header, needed(request), origin), used, line + starts[-1]

    def _refuse_ragged(self, rows: list[list[str]], origin: Origin) -> None:
        width = len(self.header)
        if set(map(len, rows)) <= {width}:
            return
        for position, row in enumerate(rows):
            if len(row) not in self.widths or not is_blank(row[width:]):
                cause = (
                    "It may be cut off, or not belong to the table."
                    if len(row) < width
                    else f"A value that holds {quoted(self.separator)} must be in double quotes."
                )
                raise RiskfitError(
                    f"The row at {origin.locate(position)} has {counted(len(row), 'field')}, "
                    f"but the header has {width:,}. {cause}"
                )

    def _open_quote(self, line: int) -> RiskfitError:
        return RiskfitError(
            f"The row at line {line} of {self.file.name} has a quote that is not closed, "
            "or has no end. The file may be cut off."
        )


def _from_line(line: int, piece: Piece, used: int, lines: int) -> tuple[Piece, int, int]:
    """For a piece whose lines were counted from 0."""
    numbers = piece.origin.numbers
    origin = replace(piece.origin, first=line, numbers=None if numbers is None else numbers + line)
    return replace(piece, origin=origin), used, line + lines


def _may_end_in_total(data: bytes) -> bool:
    last = data[-_TAIL:].rstrip(b' ,;|"\t\r\n').rpartition(b"\n")[2]
    return TOTAL.search(last.decode(errors="replace")) is not None


def _cut(piece: Piece) -> Iterator[Piece]:
    """Short lines can put more rows in a block than a batch may have."""
    if piece.size <= MOST_ROWS:
        yield from [piece] if piece.size else []
        return
    for start in range(0, piece.size, MOST_ROWS):
        yield piece.slice(start, min(start + MOST_ROWS, piece.size))


def open_delimited(
    file: File, wanted: Collection[str], encoding: str, separator: str | None
) -> Delimited:
    lines, size, whole = _first_lines(file, encoding)
    options = []
    text = "".join(lines)
    for candidate in separator or [x for x in _SEPARATORS if x in text or x in ",;"]:
        records = split_records(lines[: HEAD_ROWS // 4], candidate)
        if header := find_header(records.rows, wanted):
            options.append((_plausibility(header, records), candidate, header))
    if not options:
        raise RiskfitError(f"The file {file.name} has no header: it is empty, or a quote is open.")
    _, separator, header = max(options, key=lambda option: option[0])
    records = split_records(lines, separator)
    rows = [row for row in records.rows[header.position + 1 :] if not is_blank(row)]
    width = len(header.names)
    # Some programs end every row with a separator, or the header alone.
    named = max(i + 1 for i, name in enumerate(header.names) if name)
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else width
    widths = frozenset({width, usual} if usual >= named else {width})
    start = records.starts[header.position + 1]
    hint = len(rows) if whole else None if file.compression() else len(rows) * file.stamp[0] // size
    return Delimited(
        file,
        encoding,
        separator,
        header.names,
        widths,
        skip=len("".join(lines[:start]).encode()),
        line=start + 1,
        head=head_labels(rows, header.names),
        rows_hint=hint,
    )


def _first_lines(file: File, encoding: str) -> tuple[list[str], int, bool]:
    """The first lines, the bytes that they take, and whether they are all."""
    data = b""
    with file.reading("text"):
        for block in chain(blocks(file, encoding), [None]):
            data += block or b""
            enough = len(data) >= FIRST_BLOCK - 3 and len(data.splitlines()) > 10
            if enough or len(data) > LONGEST_RECORD:
                break
    if b"\0" in data[:4]:
        raise not_text(f"line 1 of {file.name}", encoding)
    data = data if block is None else data[: whole_lines(data, len(data))]
    lines = split_lines(data, file.name, 1)
    if len(lines) <= 2 * HEAD_ROWS:
        return lines, len(data), block is None
    return lines[: 2 * HEAD_ROWS], len("".join(lines[: 2 * HEAD_ROWS])), False


def _plausibility(header: Header, records: Records) -> tuple[int, bool, float]:
    """The right separator shows the wanted names, and gives the rows the header's width."""
    width = len(header.names)
    widths = [len(row) for row in records.rows[header.position :] if row]
    return header.matches, width > 1, widths.count(width) / len(widths)
