"""Frames and files to typed batches, and results back to files.

Whatever needs Arrow is imported on first use, so that arrays of numbers never wait for it.
"""

from collections.abc import Collection, Sequence
from typing import Any

from riskfit.arrays import Floats, Mask
from riskfit.errors import checked_count
from riskfit.spill import MEMORY
from riskfit.tables.formats.frames import as_frame, memory_table, require, stream_table
from riskfit.tables.formats.sources import Source, as_source, atomic_path, input_files, source
from riskfit.tables.table import Table
from riskfit.tables.values.conventions import missing_labels

__all__ = ["Source", "atomic_path", "input_files", "missing_labels", "open_table", "source"]


def open_table(
    data: Any,
    wanted: Collection[str],
    *,
    encoding: str = "utf-8",
    memory: int = MEMORY,
    threads: int | None = None,
) -> Table:
    """Open files, a frame, a query or a stream of frames.

    `wanted` are the columns that the job names: they locate a file's header, and must all exist.
    What is kept between passes takes at most `memory` bytes, and beyond that a temporary file.
    Files are parsed on at most `threads` threads.
    """
    if threads is not None:
        checked_count("The number of threads", threads, 1)
    if (frame := as_frame(data)) is not None:
        table = memory_table(frame, memory)
    elif named := as_source(data):
        from riskfit.tables.formats.files import file_table

        return file_table(named, wanted, encoding, memory, threads)
    elif isinstance(data, Table):
        return data
    else:
        table = stream_table(data, memory)
    require(wanted, dict.fromkeys(table.names))
    return table


def read_numbers(labels: Sequence[str], na: Sequence[str] | None) -> tuple[Floats, Mask]:
    """Labels as numbers, NaN for gaps and words; and which of them are words.

    A label is a word if no decimal mark or date order reads it, or if it has an unusual unit.
    """
    from riskfit.tables.values.meanings import read_labels

    return read_labels(labels, na)[:2]


def date_days(text: str) -> float | None:
    """Days since 1970, if the text is a date that can be read in one way only."""
    from riskfit.tables.values import arrow, meanings

    found = meanings.interpret(arrow.strings([text]), None)
    days = {day for day in found.values[:, 0].tolist() if day == day}
    return days.pop() if found.kinds[0] == meanings.DATE and len(days) == 1 else None
