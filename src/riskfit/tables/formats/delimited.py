"""CSV and its relatives: the separator, the header, and every row checked against it."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from riskfit.errors import RiskfitError, counted, quoted
from riskfit.tables.batch import Origin, Request
from riskfit.tables.formats import layout
from riskfit.tables.formats.access import File
from riskfit.tables.formats.layout import TITLE_ROWS, Contents, Header, Rows, filled
from riskfit.tables.formats.records import Records, as_utf8, read_records, split, stretches
from riskfit.tables.values.arrow import lengths, matches, octets, strings, take
from riskfit.tables.values.conventions import Conventions, number_gaps
from riskfit.tables.values.frame import Frame
from riskfit.tables.values.text import Text, read_cells, tidied
from riskfit.threads import ordered_map

_HEAD_LINES, _HEAD_SIZE = TITLE_ROWS + 50, 1 << 18


@dataclass(frozen=True, slots=True)
class Delimited:
    """The header starts on line `line`. Each row has the header's width, or the `usual` one."""

    file: File
    encoding: str
    separator: str
    header: Header
    line: int
    usual: int

    def frames(self, request: Request, conventions: Conventions, threads: int) -> Iterator[Frame]:
        def read(stretch: tuple[Records, bool]) -> Frame:
            records, notes = self._data(*stretch)
            return replace(self._frame(records, request, conventions), notes=notes)

        note = f"Skipped the first column of {self.file.name}: it has no header, as R's row names."
        notes = (note,) * self.header.row_names
        with self.file.reading("text"):
            source = read_records(self.file, self.encoding, self.separator)
            for frame in ordered_map(read, source, threads):
                yield from replace(frame, notes=notes + frame.notes).cut(request)
                notes = () if frame.size else notes

    def _origin(self, records: Records) -> Origin:
        """Consecutive lines need no list."""
        lines = records.lines
        if len(lines) and lines[-1] - lines[0] == len(lines) - 1:
            return Origin(self.file.name, "line", int(lines[0]))
        return Origin(self.file.name, "line", numbers=lines)

    def _data(self, records: Records, last: bool) -> tuple[Records, tuple[str, ...]]:
        """The records that are rows of data, and a remark on any notes that were below them."""
        skipped, notes = int(np.searchsorted(records.lines, self.line, "right")), tuple[str, ...]()
        records = records[skipped:]
        self._refuse_swallowed_rows(records)
        if last:
            tail = records[-TITLE_ROWS:]
            count, notes = layout.end_of_data(rows := tail.rows(), self.header, self._origin(tail))
            records = records[: len(records) - len(tail) + count]
            if count and layout.total_title(rows[count - 1]):
                layout.refuse_titled_total(records.rows(), self._origin(records), skipped > 0)
        # An empty row is how a table of one column writes a gap.
        if len(self.header.names) == 1:
            return records, notes
        # The first byte rules out most records as empty or as a second header.
        sizes, name = lengths(records.texts), next(iter(self.header.named))
        firsts = octets(records.texts)[sizes.cumsum() - sizes]
        letters = list((self.separator + name[0].lower() + name[0].upper()).encode())
        odd = (firsts <= ord('"')) | (firsts > 127) | np.isin(firsts, letters, kind="table")
        if not odd.any():
            return records, notes
        blank = rf"[\s\x{{a0}}\x{{feff}}\x{ord(self.separator):02x}]"
        named = rf'(?i)^(?:{blank}|")*(?:$|{re.escape(name)}(?:{blank}|"))'
        odd[odd.copy()] = matches(take(records.texts, odd), named)
        empty = odd.copy()
        empty[odd] = matches(take(records.texts, odd), rf'^(?:{blank}|"\s*")*$')
        alike = records[odd & ~empty][:100]
        layout.refuse_second_header(alike.rows(), self.header, self._origin(alike))
        return records[~empty], notes

    def _refuse_swallowed_rows(self, records: Records) -> None:
        """Two stray quotes, such as ditto marks, would make one cell of the rows between them.

        Each line of such a record has a row's fields, with numbers where the first has them.
        """
        if not records.quotes or self.usual == 1:
            return
        # Only the last record's length cannot be told from where the next starts.
        long = records[np.diff(records.lines, append=np.inf) > 1]
        for line, text in zip(long.lines.tolist(), long.texts.to_pylist(), strict=True):
            rows = text[:-1].split("\n")
            if all(row.count(self.separator) == self.usual - 1 for row in rows):
                cells = strings(self.separator.join(rows).split(self.separator))
                numbers = matches(cells, r"^\s*[-+]?[\d.,]*\d\s*$").reshape(len(rows), -1)
                if (numbers[0] & numbers[1:]).sum() > 1:
                    raise RiskfitError(
                        f"A quote at line {line} of {self.file.name} is closed only at line "
                        f"{line + len(numbers) - 1}, so the rows between would become one cell. "
                        "Remove these quotes, or double them within a quoted cell."
                    )

    def _frame(self, records: Records, request: Request, conventions: Conventions) -> Frame:
        """Arrow converts the columns that began as plain numbers, unless that hides a doubt."""
        named, names = self.header.named, request.needed or tuple(self.header.named)[:1]
        origin, found = self._origin(records), conventions.answers
        as_text = request.labels.union(request.keys, request.kept)
        plain = conventions.plain.intersection(names) - as_text
        if conventions.whole & plain and _has_padded_number(records):
            plain -= conventions.whole
        # While no decimal mark is known, none is accepted.
        marks = {x: conventions.first_mark(x) or found.get(("mark", x)) or "\1" for x in plain}
        point = max(marks.values(), default=".")
        numeric = {name for name in plain if marks[name] == point}
        # Fields beyond the header must be empty, which their type checks.
        beyond = dict.fromkeys(range(len(self.header.names), self.usual), pa.null())
        for numbers in (numeric, set()) if len(records) else ():
            types = {named[x]: pa.float64() if x in numbers else pa.string() for x in names}
            with suppress(pa.ArrowInvalid):
                table = records.parse(self.usual, types | beyond, number_gaps(request.na), point)
                cells = [read_cells(column, exact=False) for column in table.columns[: len(names)]]
                cells = [tidied(own) if isinstance(own, Text) else own for own in cells]
                return Frame(dict(zip(names, cells, strict=True)), len(table), origin)
        width, rows = len(self.header.names), records.rows()
        for number, row in enumerate(rows):
            if len(row) not in (width, self.usual) or filled(row[width:]):
                cause = f"A value that holds {quoted(self.separator)} must be in double quotes."
                if len(row) < width:
                    cause = "It may be cut off, or not belong to the table."
                raise RiskfitError(
                    f"The row at {origin.locate(number)} has {counted(len(row), 'field')}, "
                    f"but the header has {width:,}. {cause}"
                )
        return Frame({x: layout.columns(rows, [named[x]]) for x in names}, len(rows), origin)


def _has_padded_number(records: Records) -> bool:
    """Whether a field may start with a zero and another digit."""
    text = octets(records.texts)
    edges = np.append(True, (text[:-1] <= ord('"')) | (text[:-1] == ord(records.separator)))
    zeros = np.flatnonzero(edges & (text == ord("0")))
    return bool((text[zeros + 1] - np.uint8(ord("0")) < 10).any())


def open_delimited(
    file: File, wanted: Collection[str], encoding: str, separator: str | None
) -> Contents:
    lines: list[bytes] = []
    with file.reading("text"):
        for head, last in stretches(file, encoding, _HEAD_SIZE):
            lines += as_utf8(head, file, encoding, len(lines) + 1).splitlines(keepends=True)
            if (whole := last and len(lines) <= _HEAD_LINES) or len(lines) > 10:
                break
    data = b"".join(lines[:_HEAD_LINES])
    # R's write.table puts spaces between quoted names.
    usable = [x for x in ",;\t|" if x.encode() in data] + [" "] * bool(re.match(b'".*?" "', data))
    # A file of one column needs a separator that it does not hold.
    absent = [x for x in ",;" if x not in usable and len(usable) < 2]
    options = []
    for candidate in separator or usable + absent:
        records = split(data, candidate, 1)[0]
        if header := layout.find_header(rows := records.rows(), wanted):
            # The right separator shows the wanted names, and gives the rows the header's width.
            width, rows = len(header.names), rows[header.position :]
            share = np.mean([len(row) == width for row in rows if "".join(row).strip()])
            merit = header.matches, width > 1, share, candidate == ","
            options.append((merit, header, records[header.position :], rows[1:]))
    if not options:
        raise RiskfitError(f"The file {file.name} has no header: it is empty, or a quote is open.")
    _, header, records, rows = max(options, key=lambda option: option[0])
    rows = rows[: layout.end_of_data(rows, header, Origin())[0]] if whole else rows
    rows = [row for row in rows if "".join(row).strip()]
    # Some programs end every row with a separator, or the header alone.
    usual = max(Counter(map(len, rows)).most_common(1), default=[0])[0]
    usual = usual if usual > max(header.named.values()) else len(header.names)
    if _has_row_names(rows, len(header.names), records):
        header = replace(header, names=("", *header.names), row_names=True)
    text = Delimited(file, encoding, records.separator, header, int(records.lines[0]), usual)
    hint = len(rows) * file.size // len(data) if file.packing is None else None
    return Contents(file.name, header, text.frames, hint, rows, records.separator)


def _has_row_names(rows: Rows, width: int, records: Records) -> bool:
    """Whether each row starts with a name of its own, which the header has no field for."""
    names = [row[0].strip() for row in rows]
    # With a separator at the end of every row, one stray value must not shift the columns.
    longer = sum(len(row) == width + 1 and bool(row[-1].strip()) for row in rows)
    if 2 * longer <= len(rows) or len(set(names) - {""}) < len(rows):
        return False
    if str(records.texts[1]).startswith('"'):
        return True
    # Fractions are measurements, so it is some other column that lacks its name.
    if 2 * sum(bool(re.fullmatch(r"-?\d+[.,]\d+", name)) for name in names) > len(names):
        return False
    if records.separator != ",":
        return True
    # Decimal commas without quotes also add a field, but their whole parts do not count up.
    if not all(re.fullmatch(r"-?\d{1,18}", name) for name in names):
        return len(rows) > 1
    return len(rows) > 2 and all(a < b for a, b in pairwise(map(int, names)))
