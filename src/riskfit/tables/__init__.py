"""Frames and files to typed batches."""

from riskfit.tables.first import missing_labels, open_table, read_numbers

__all__ = ["missing_labels", "open_table", "read_numbers"]
