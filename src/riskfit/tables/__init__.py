"""Frames and files to typed batches, and results back to files."""

from collections.abc import Sequence

from riskfit.arrays import Floats, Mask
from riskfit.tables.formats.sources import Source, input_files, source
from riskfit.tables.opening import open_table
from riskfit.tables.output.atomic import atomic_path
from riskfit.tables.output.writing import write_table
from riskfit.tables.values.spellings import missing_labels

__all__ = [
    "Source",
    "atomic_path",
    "date_days",
    "input_files",
    "missing_labels",
    "open_table",
    "read_numbers",
    "source",
    "write_table",
]


def read_numbers(labels: Sequence[str], na: Sequence[str] | None) -> tuple[Floats, Mask]:
    """Labels as numbers, NaN for gaps and words; and which of them are words.

    A label is a word if no decimal mark or date order reads it, or if it has an unusual unit.
    """
    from riskfit.tables.values.meanings import read_labels

    values, is_word, _ = read_labels(labels, na)
    return values, is_word


def date_days(text: str) -> float | None:
    """Days since 1970, if the text is a date that can be read in one way only."""
    from riskfit.tables.values.arrow import strings
    from riskfit.tables.values.meanings import DATE, interpret

    meanings = interpret(strings([text]), None)
    days = {day for day in meanings.values[:, 0].tolist() if day == day}
    return days.pop() if meanings.kinds[0] == DATE and len(days) == 1 else None
