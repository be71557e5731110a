"""Delimited text cut into numbered records, and those through Arrow's parser."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from io import TextIOWrapper
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from riskfit.arrays import Integers, Mask
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.formats.access import File
from riskfit.tables.values.arrow import Strings, cut, octets, take

BLOCK = 1 << 22
_LONGEST_ROW = 1 << 26
_QUOTED = rb'"(?:[^"]++|"")*+'


@dataclass(frozen=True, slots=True)
class Records:
    """Each text ends with a line feed, and starts on the line of the file that `lines` gives."""

    texts: Strings
    lines: Integers
    separator: str
    quotes: bool

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, chosen: slice | Mask | Integers) -> "Records":
        texts = self.texts[chosen] if isinstance(chosen, slice) else take(self.texts, chosen)
        return Records(texts, self.lines[chosen], self.separator, self.quotes)

    def parse(self, width: int, types: Mapping[int, Any], gaps: Collection[str], point: str) -> Any:
        """An Arrow table of the columns at the positions in `types`.

        A cell that is not of its type raises `ArrowInvalid`, and so does a row of another width.
        """
        return csv.read_csv(
            pa.py_buffer(data := octets(self.texts)),
            csv.ReadOptions(
                column_names=list(map(str, range(width))),
                block_size=len(data) + 1,
                use_threads=False,
            ),
            csv.ParseOptions(
                delimiter=self.separator,
                quote_char=self.quotes and '"',
                newlines_in_values=self.quotes,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                column_types={str(position): kind for position, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=[*gaps, *(" " + gap for gap in gaps)],
                decimal_point=point,
                check_utf8=False,
            ),
        )

    def rows(self) -> list[list[str]]:
        """Every cell as text, however wide each row is.

        Arrow takes rows of one width only, and Python's reader has a global limit on a cell's size.
        """
        ends = re.escape(self.separator + "\n")
        field = re.compile(rf'(?:"((?:[^"]++|"")*+)")?([^{ends}]*)[{ends}]')
        rows = map(field.findall, self.texts.to_pylist())
        return [[inside.replace('""', '"') + bare for inside, bare in row] for row in rows]


def split(data: bytes, separator: str, line: int) -> tuple[Records, bytes, int]:
    """The records of some whole lines; the rest, whose quote is open; and the line where that is.

    A quote counts only at the start of a field, so an inch mark is text.
    """
    start = rb"(?<![^\n%b])" % (mark := re.escape(separator.encode()))
    # Arrow would read the spaces before an opening quote as part of a bare field.
    if separator == " ":
        data = re.sub(rb'%b(%b"?)|%b +| +(?=\n)' % (start, _QUOTED, start), rb"\1", data)
    elif b'"' in data and b" " in data and b' "' in data:
        data = re.sub(rb'%b *(%b"?)' % (start, _QUOTED), rb"\1", data)
    text = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(text == ord("\n")) + 1
    last_lines = np.arange(len(ends))
    if b'"' in data:
        quotes, edges = np.flatnonzero(text == ord('"')), list(f'\n"{separator}'.encode())
        if np.isin(text[np.append(quotes[::2] - 1, quotes[1::2] + 1)], edges, kind="table").all():
            # Every quote is at the edge of a field, so a record ends where they pair up.
            last_lines = np.flatnonzero(np.searchsorted(quotes, ends) % 2 == 0)
        else:
            # Over several lines, a quote must close its field: otherwise two stray ones have met.
            field = rb'%b(?:"(?:[^"\n]++|"")*+"|%b"(?= *[\n%b]))' % (start, _QUOTED, mark)
            found = re.findall(
                rb'((?:[^"\n]++|%b|(?<=[^\n%b])")*+\n)|(?s:.+)' % (field, mark), data
            )
            last_lines = np.searchsorted(ends, np.cumsum([len(x) for x in found if x]))
        ends = ends[last_lines]
    offsets, lines = np.append(0, ends), np.append(line, last_lines + (line + 1))
    records = Records(cut(data, offsets), lines[:-1], separator, b'"' in data)
    return records, data[offsets[-1] :], int(lines[-1])


def stretches(file: File, encoding: str, size: int) -> Iterator[tuple[str, bool]]:
    """Whole lines, about `size` characters at a time, and whether they are the last.

    The last stretch is never short, as notes are sought in it. Bytes that are not in the encoding
    become surrogates, which `as_utf8` refuses.
    """

    def lines() -> str:
        start, end = text.read(size), text.readline(_LONGEST_ROW)
        if len(end) == _LONGEST_ROW:
            raise RiskfitError(f"A line of {file.name} has no end within 64 MB.")
        # Files that were joined each bring a byte order mark, which would hide an opening quote.
        return (start + end).lstrip("\ufeff").replace("\n\ufeff", "\n")

    with file.open() as raw, pa.input_stream(raw, file.packing) as stream:
        text = TextIOWrapper(stream, encoding, "surrogateescape")
        held = lines()
        while len(following := lines()) >= size // 2:
            yield held, False
            held = following
    yield (held + following).rstrip("\n") + "\n", True


def as_utf8(text: str, file: File, encoding: str, line: int) -> bytes:
    """The text from `line` on, unless it was in another encoding. UTF-16 shows as zeros."""
    try:
        if line > 1 or "\0" not in text[:4]:
            return text.encode()
    except UnicodeEncodeError as error:
        line += text.count("\n", 0, error.start)
    raise RiskfitError(
        f"The text at line {line} of {file.name} is not in the encoding {quoted(encoding)}. "
        "Give the right one with --encoding (in Python, encoding=): old Windows files are often "
        "cp1252, and Excel's Unicode text is utf-16."
    )


def read_records(file: File, encoding: str, separator: str) -> Iterator[tuple[Records, bool]]:
    """All of a file's records, a stretch at a time, and whether each stretch is the last."""
    line, rest = 1, ""
    for text, last in stretches(file, encoding, BLOCK):
        stray = False
        if rest and '"' not in text.replace('""', ""):
            rest += text
        else:
            data = as_utf8(rest + text, file, encoding, line)
            records, unclosed, line = split(data, separator, line)
            rest = unclosed.decode()
            yield records, last and not rest
            # More text can mend the record only if a closing quote would.
            stray = bool(rest) and not len(split(unclosed + b'"\n', separator, line)[0])
        if rest and (last or stray or len(rest) > _LONGEST_ROW):
            raise RiskfitError(
                f"The row at line {line} of {file.name} has a quote that is not closed, "
                "or has no end. The file may be cut off."
            )
