"""CSV and its relatives: the separator, the header, and every row checked against it."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from riskfit.errors import RiskfitError, counted, quoted
from riskfit.tables.batch import Origin, Request
from riskfit.tables.formats import layout
from riskfit.tables.formats.access import FIRST_BLOCK, File
from riskfit.tables.formats.layout import Grid, Header
from riskfit.tables.formats.parsing import (
    count_lines,
    holds,
    parse,
    parse_records,
    record_starts,
    without_padding,
)
from riskfit.tables.values.arrow import among, matches, to_numpy
from riskfit.tables.values.cells import read_cells
from riskfit.tables.values.conventions import Head
from riskfit.tables.values.frame import Frame
from riskfit.tables.values.spellings import number_gaps
from riskfit.tables.values.text import Text, tidied
from riskfit.threads import ordered_map

LONGEST_RECORD = 1 << 26
# So much is held back for the last stretch, in which totals and notes are sought.
_TAIL = 1 << 15


@dataclass(frozen=True)
class Delimited:
    """The rows start on line `line`. Each has the header's width, or the `usual` one."""

    file: File
    encoding: str
    separator: str
    header: Header
    usual: int
    line: int
    first_rows: Grid
    rows_hint: int | None
    notes: tuple[str, ...]

    @cached_property
    def head(self) -> Head:
        return layout.head_of(self.first_rows, self.header)

    @property
    def names(self) -> list[str]:
        return [name for name in self.header.names if name]

    def frames(
        self, request: Request, mark: Callable[[str], str | None], threads: int
    ) -> Iterator[Frame]:
        """`mark` tells a column's decimal mark, if that is known yet."""

        def attempt(stretch: tuple[bytes, bool]) -> tuple[bytes, bool, Frame | None]:
            data, last = stretch
            regular = not last and _first_invalid(data) is None
            return data, last, self._regular(data, request, mark) if regular else None

        with self.file.reading("text", pa.ArrowInvalid):
            line, rest, tried, notes = self.line, bytearray(), 0, self.notes
            # Stretches are parsed side by side, in the hope that each starts with a record.
            for data, last, frame in ordered_map(attempt, self._stretches(), threads):
                if frame and not rest:
                    starts = frame.origin.numbers
                    numbers = None if starts is None else line + starts[:-1]
                    frame = replace(frame, origin=Origin(self.file.name, "line", line, numbers))
                    line += frame.size if starts is None else int(starts[-1])
                elif (
                    tried
                    and (last or len(rest) >= LONGEST_RECORD)
                    and b'"' not in rest[tried:] + data
                ):
                    raise self._open_quote(line)
                else:
                    rest += data
                    # An open quote is tried again once another has come and its text has doubled.
                    waiting = (
                        len(rest) < min(2 * tried, LONGEST_RECORD) or rest.find(b'"', tried) < 0
                    )
                    if tried and waiting and not last:
                        continue
                    frame, open_text, line = self._checked(bytes(rest), line, request, last)
                    rest, tried = bytearray(open_text), len(open_text)
                yield from replace(frame, notes=notes + frame.notes).cut(request)
                notes = () if frame.size else notes

    def _stretches(self) -> Iterator[tuple[bytes, bool]]:
        """The text below the header in whole lines, and whether each stretch is the last."""
        skip = self.line - 1
        for data, last in _whole_lines(self.file, self.encoding):
            if skip:
                lines = data.splitlines(keepends=True)
                data, skip = b"".join(lines[skip:]), max(0, skip - len(lines))
            if data or last:
                yield without_padding(data, self.separator), last

    def _regular(
        self, data: bytes, request: Request, mark: Callable[[str], str | None]
    ) -> Frame | None:
        """Only the columns needed, if every record is a row of data; otherwise None.

        Arrow converts the columns that began as plain numbers, unless that could hide a doubt.
        """
        named, names = self.header.named, request.needed or self.names[:1]
        plain = self.head.plain - {*request.labels, *request.keys, *request.kept}
        marks = {name: mark(name) for name in plain.intersection(names)}
        if self.head.whole & marks.keys() and _has_padded_number(data, self.separator):
            marks = {name: own for name, own in marks.items() if name not in self.head.whole}
        # While no mark is known, none is accepted.
        point = next((x for x in ",." if x in marks.values()), "\1")
        numeric = {name for name, own in marks.items() if (own or "\1") == point}
        quotes, gaps, table = b'"' in data, number_gaps(request.na), None
        for numbers in [numeric, set()] if numeric else [numeric]:
            types = {named[x]: pa.float64() if x in numbers else pa.string() for x in names}
            # Fields beyond the header must be empty, which their type checks.
            types |= dict.fromkeys(range(len(self.header.names), self.usual), pa.null())
            with suppress(pa.ArrowInvalid):
                text = data + b"\r\n" if quotes else data
                table = parse(text, self.separator, self.usual, types, gaps, point)
                break
        # The line that was added is a row of its own, unless an open quote swallowed it.
        spanning = table is not None and quotes and len(table) != count_lines(data) + 1
        starts = record_starts(data, self.separator) if spanning else None
        if table is None or (spanning and starts is None):
            return None
        columns, size = {}, len(table) - quotes
        empty = np.ones(size, bool)
        for name, column in zip(names, table[:size].columns, strict=False):
            if isinstance(cells := read_cells(column, exact=False), Text):
                cells = tidied(cells)
                empty &= cells.codes < 0
            else:
                empty &= False if cells.missing is None else cells.missing
            columns[name] = cells
        if all(isinstance(c, Text) and among(c.labels, [x]).any() for x, c in columns.items()):
            return None
        blank = rf'[ \t"\x{ord(self.separator):02x}]*'
        if empty.any() and holds(data, rf"(?:^|\n){blank}[\r\n]|\r{blank}\r"):
            return None
        return Frame(columns, size, Origin(numbers=starts))

    def _checked(
        self, data: bytes, line: int, request: Request, last: bool
    ) -> tuple[Frame, bytes, int]:
        """The whole records, the text of one whose quote is open, and the line where that is."""
        _require_utf8(data, self.file, line)
        records = parse_records(data, self.separator, self.usual, self.file.name, line)
        if records.stray or (records.rest and (last or len(records.rest) >= LONGEST_RECORD)):
            raise self._open_quote(records.stray or records.next_line)
        grid, notes = layout.data_rows(records.grid, self.header, last)
        width = len(self.header.names)
        ragged = ~np.isin(grid.widths, [width, self.usual]) | (grid.filled(width) > 0)
        for row in ragged.nonzero()[0][:1].tolist():
            cause = f"A value that holds {quoted(self.separator)} must be in double quotes."
            if (count := int(grid.widths[row])) < width:
                cause = "It may be cut off, or not belong to the table."
            raise RiskfitError(
                f"The row at {grid.origin.locate(row)} has {counted(count, 'field')}, "
                f"but the header has {width:,}. {cause}"
            )
        if last:
            layout.refuse_totals(grid, complete=line == self.line)
        frame = layout.to_frame(grid, self.header, request.needed, notes)
        return frame, records.rest, records.next_line

    def _open_quote(self, line: int) -> RiskfitError:
        return RiskfitError(
            f"The row at line {line} of {self.file.name} has a quote that is not closed, "
            "or has no end. The file may be cut off."
        )


def _has_padded_number(data: bytes, separator: str) -> bool:
    """Whether a field may start with a zero and another digit."""
    octets = np.frombuffer(data, np.uint8)
    edges = (octets[:-2] <= ord('"')) | (octets[:-2] == ord(separator))
    zeros = np.append(-1 if data[:1] == b"0" else [], (edges & (octets[1:-1] == 48)).nonzero()[0])
    return bool((octets[zeros.astype(np.intp) + 2] - np.uint8(48) < 10).any())


def _first_invalid(data: bytes) -> int | None:
    """The position of the first byte that is not UTF-8."""
    try:
        _ = data.isascii() or data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None


def _require_utf8(data: bytes, file: File, line: int) -> None:
    if (position := _first_invalid(data)) is not None:
        raise file.not_text("utf-8", line + count_lines(data[:position]))


def _whole_lines(file: File, encoding: str) -> Iterator[tuple[bytes, bool]]:
    """The text in stretches that end with a line, and whether each is the last."""
    rest = b""
    for block, following in pairwise(chain(file.blocks(encoding), [None])):
        assert block is not None
        limit = len(block) - _TAIL
        # A last return may be half a line end.
        end = limit > 0 and (
            block.rfind(b"\n", 0, limit) + 1 or block.rfind(b"\r", 0, limit - 1) + 1
        )
        if end and len(rest) + len(block) + len(following or b"") > FIRST_BLOCK:
            # A cut inside quotes is mended later, but slowly.
            if b'"' in block and (rest.count(b'"') + block.count(b'"', 0, end)) % 2:
                end = block.rfind(b"\n", 0, max(0, block.rfind(b'"', 0, end))) + 1 or end
            yield rest + memoryview(block)[:end], False
            rest = block[end:]
        elif len(rest := rest + block) > LONGEST_RECORD:
            raise RiskfitError(f"A line of {file.name} has no end within 64 MB.")
    yield rest.rstrip(b"\r\n") + b"\n" * bool(rest.strip(b"\r\n")), True


def open_delimited(
    file: File, wanted: Collection[str], encoding: str, separator: str | None
) -> Delimited:
    lines: list[bytes] = []
    with file.reading("text"):
        for data, whole in _whole_lines(file, encoding):  # noqa: B007
            lines += data.splitlines(keepends=True)
            if len(lines) > 10:
                break
    whole, lines = whole and len(lines) <= layout.HEAD_ROWS, lines[: layout.HEAD_ROWS]
    if b"\0" in (data := b"".join(lines))[:4]:
        raise file.not_text(encoding, 1)
    _require_utf8(data, file, 1)
    lines = lines or [b"\n"]

    @cache
    def grid_of(count: int, separator: str) -> Grid:
        usual = lines[count // 2].count(separator.encode()) + 1
        text = without_padding(b"".join(lines[:count]), separator)
        return parse_records(text, separator, usual, file.name, 1).grid

    # R's write.table puts spaces between quoted names.
    usable = [x for x in ",;\t|" if x.encode() in data] + [" "] * bool(
        re.match(rb'"[^"]*" "', data)
    )
    options, given = [], separator is not None
    for candidate in separator or [
        *usable,
        *(x for x in ",;" if x not in usable and len(usable) < 2),
    ]:
        grid = grid_of(len(lines) if given else min(len(lines), layout.TITLE_ROWS + 50), candidate)
        if header := layout.find_header(grid, wanted):
            # The right separator shows the wanted names, and gives the rows the header's width.
            width, below = len(header.names), grid.rows(slice(header.position, None))
            share = (below.widths[below.filled() > 0] == width).mean()
            options.append(
                ((header.matches, width > 1, share, candidate == ","), candidate, header)
            )
    if not options:
        raise RiskfitError(f"The file {file.name} has no header: it is empty, or a quote is open.")
    _, separator, header = max(options, key=lambda option: option[0])
    grid = grid_of(len(lines), separator)
    assert grid.origin.numbers is not None
    line = (
        int(grid.origin.numbers[header.position])
        + "".join(grid.row(header.position)).count("\n")
        + 1
    )
    body = layout.data_rows(grid.rows(slice(header.position + 1, None)), header, whole)[0]
    # Some programs end every row with a separator, or the header alone.
    usual = int(np.bincount(body.widths).argmax()) if len(body) else 0
    usual = usual if usual > max(header.named.values()) else len(header.names)
    notes = []
    if _has_row_names(body, header, separator, lines[min(line, len(lines)) - 1]):
        header = replace(header, names=("", *header.names))
        notes.append(
            f"Skipped the first column of {file.name}: it has no header, as R's row names."
        )
    hint = (
        len(body)
        if whole
        else None
        if file.compression()
        else len(body) * file.stamp[0] // len(data)
    )
    return Delimited(file, encoding, separator, header, usual, line, body, hint, tuple(notes))


def _has_row_names(body: Grid, header: Header, separator: str, first_line: bytes) -> bool:
    """Whether each row starts with a name of its own, which the header has no field for."""
    width = len(header.names)
    if 2 * (body.widths == width + 1).sum() <= len(body):
        return False
    names = body.columns([0])
    # With a separator at the end of every row, one stray value must not shift the columns.
    if len(names.labels) < len(body) or 2 * body.filled(width).sum() <= len(body):
        return False
    if separator != "," or first_line.startswith(b'"'):
        return True
    # Decimal commas without quotes also add a field, but their whole parts do not count up.
    if not matches(names.labels, r"^-?\d{1,18}$").all():
        return len(body) > 1
    return len(body) > 2 and bool((np.diff(to_numpy(names.labels.cast(pa.int64()))) > 0).all())
