"""Whatever is given as data, as a table."""

from collections.abc import Collection, Iterator
from typing import Any, cast

from riskfit.errors import RiskfitError, checked_count
from riskfit.spill import MEMORY
from riskfit.tables.batch import Table
from riskfit.tables.formats import streams
from riskfit.tables.formats.frames import as_frame, memory_table, require
from riskfit.tables.formats.sources import as_source
from riskfit.tables.values.frame import library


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
    table: Table
    if threads is not None:
        checked_count("The number of threads", threads, 1)
    if (frame := as_frame(data)) is not None:
        table = memory_table(frame, memory)
    elif source := as_source(data):
        from riskfit.tables.formats.files import file_table

        return file_table(source, wanted, encoding, memory, threads)
    elif all(
        library(data) == "" and hasattr(data, method) for method in ("batches", "parts", "close")
    ):
        return cast(Table, data)
    else:
        table = _open_stream(data, memory)
    require(wanted, dict.fromkeys(table.names))
    return table


def _open_stream(data: Any, memory: int) -> Table:
    if library(data) == "polars" and hasattr(data, "collect_batches"):
        return streams.query_table(data, memory)
    if library(data) == "dask" and hasattr(data, "to_delayed") and hasattr(data, "columns"):
        return streams.dask_table(data, memory)
    if callable(data):
        return streams.generated_table(data)
    if isinstance(data, Iterator) and not hasattr(data, "read"):
        raise RiskfitError(
            "An iterator can be read only once, and a fit makes several passes. "
            "Give the function that makes it instead."
        )
    raise RiskfitError(
        "The data must be a path, a glob or a folder, a Polars, pandas, Dask or Arrow table, "
        f"or a dict of columns, not {type(data).__name__}."
    )
