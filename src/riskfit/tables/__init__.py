"""Frames and files to typed batches, and results back to files."""

from riskfit.tables.atomic import atomic_path
from riskfit.tables.opening import open_table
from riskfit.tables.sources import Source, input_files, source
from riskfit.tables.spellings import missing_labels, read_numbers
from riskfit.tables.writing import write_table

__all__ = [
    "Source",
    "atomic_path",
    "input_files",
    "missing_labels",
    "open_table",
    "read_numbers",
    "source",
    "write_table",
]
