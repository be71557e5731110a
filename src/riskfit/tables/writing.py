"""Write a run of frames to CSV, Parquet, Arrow or a workbook. A file is whole or untouched."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetWriter

from riskfit.errors import RiskfitError, listed, printable, quoted
from riskfit.tables.formats.sources import PathLike, atomic_path, cannot_write
from riskfit.tables.values.text import spell

Tables: TypeAlias = Iterator[Any]  # Of Arrow.

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767
# A spreadsheet runs a cell that starts so, unless it is simply a signed number.
_FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_SIGNED = r"^[-+](?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"


def write_table(
    frames: Iterable[Any], path: PathLike | None, *, inputs: Iterable[PathLike] = ()
) -> None:
    """Write in the format that the extension names, or CSV to standard output for None or `-`.

    The frames, of Polars or Arrow, share their columns. A file is whole or untouched, and is never
    one of the `inputs`.
    """
    if path is None or os.fspath(path) == "-":
        return _print(_cleaned(frames))
    name = Path(path).name.lower() if Path(path).suffix else ".csv"
    if not (writers := [write for end, write in _WRITERS.items() if name.endswith(end)]):
        raise RiskfitError(
            f"Cannot write {printable(os.fspath(path))}: its extension must be one of "
            f"{listed(_WRITERS, 20)}."
        )
    with atomic_path(path, inputs=inputs) as temporary:
        return writers[0](_cleaned(frames), temporary)


def _cleaned(frames: Iterable[Any]) -> Tables:
    """At least one table, with categories as text and NaN as null, which is a gap in any format."""

    def clean(column: Any) -> Any:
        if pa.types.is_floating(kind := column.type):
            return pc.if_else(pc.is_nan(column), pa.nulls(1, kind)[0], column)
        return column.cast(kind.value_type) if pa.types.is_dictionary(kind) else column

    rest = iter(frames)
    for frame in chain([next(rest, pa.Table.from_arrays([], []))], rest):
        table = frame.to_arrow() if hasattr(frame, "to_arrow") else frame
        yield pa.Table.from_arrays(list(map(clean, table.columns)), table.column_names)


def _plain(name: str, column: Any) -> pl.Series:
    """With zoned times and bytes as text and durations as days, for CSV or a workbook."""
    if getattr(column.type, "tz", None):
        return pl.Series(name, pc.strftime(column, "%Y-%m-%dT%H:%M:%S%Ez"))
    if pa.types.is_nested(column.type):
        raise RiskfitError(f"Column {quoted(name)} is nested. Write .parquet or .arrow instead.")
    if (series := pl.Series(name, column)).dtype.base_type() in (pl.Binary, pl.Extension):
        return pl.Series(name, [spell(cell) or None for cell in column.to_pylist()], pl.String)
    return series.dt.total_days(fractional=True) if series.dtype == pl.Duration else series


def _inert(column: pl.Series, terminal: bool) -> pl.Series:
    """Text that a spreadsheet will not run, and that cannot drive a terminal."""
    if column.dtype != pl.String:
        return column
    runs = (column.str.contains(_FORMULA) & ~column.str.contains(_SIGNED)).fill_null(False)
    column = column.zip_with(~runs, "'" + column) if runs.any() else column
    return pl.Series(column.name, [x and printable(x) for x in column]) if terminal else column


def _csv_blocks(tables: Tables, separator: str, terminal: bool = False) -> Iterator[str]:
    for number, table in enumerate(tables):
        names = table.column_names
        frame = pl.DataFrame([_inert(x, terminal) for x in map(_plain, names, table.columns)])
        if number == 0 and names:
            header = _inert(pl.Series(names), terminal).to_frame().transpose()
            yield header.write_csv(separator=separator, include_header=False)
        # A gap in a lone column would be an empty line, which most readers skip.
        gap = '""' if len(names) == 1 else ""
        yield frame.write_csv(separator=separator, include_header=False, null_value=gap)


def _print(tables: Tables) -> None:
    out = sys.stdout
    try:
        out.flush()
        for block in _csv_blocks(tables, ",", out.isatty()):
            _ = out.buffer.write(block.encode()) if hasattr(out, "buffer") else out.write(block)
        out.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise cannot_write("to standard output", error) from None


def _write_csv(separator: str, packing: str | None, tables: Tables, path: Path) -> None:
    with path.open("wb") as file, pa.output_stream(file, packing) as stream:
        stream.writelines(map(str.encode, _csv_blocks(tables, separator)))


def _write_columnar(start: Callable[..., Any], tables: Tables, path: Path) -> None:
    first = next(tables)
    with path.open("wb") as file, start(file, first.schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                cause = printable(str(error))
                raise RiskfitError(f"A column's type changes part of the way: {cause}") from None


def _write_workbook(tables: Tables, path: Path) -> None:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]
    from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

    # The library keeps its rows in named files, which must go even if it never finishes.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "nan_inf_to_errors": True}
        book = Workbook(path, options | {"default_date_format": "yyyy-mm-dd"})
        sheet, first = book.add_worksheet(), next(tables)
        rows = chain([first.column_names], chain.from_iterable(map(_rows, chain([first], tables))))
        try:
            for number, row in enumerate(rows):
                for position, cell in enumerate(row):
                    _write_cell(sheet, number, position, cell)
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
        finally:
            with suppress(OSError):
                sheet.row_data_fh.close()


def _rows(table: Any) -> Iterator[tuple[Any, ...]]:
    """With times as text where they are finer than the millisecond that a workbook keeps."""
    columns = map(_plain, table.column_names, table.columns)
    return pl.DataFrame(
        [
            x.cast(pl.String) if x.dtype == pl.Datetime and (x.dt.nanosecond() % 10**6).max() else x
            for x in columns
        ]
    ).iter_rows()


def _write_cell(sheet: Any, row: int, column: int, cell: object) -> None:
    # A spreadsheet's calendar starts in 1900, and takes that for a leap year. It keeps 15 digits
    # of a number, too few for a long ID.
    early = isinstance(cell, date) and (cell.year, cell.month) < (1900, 3)
    exact = early or isinstance(cell, str) or (isinstance(cell, int) and abs(cell) >= 10**15)
    text = str(cell) if exact else ""
    if row == _SHEET_ROWS or column == _SHEET_COLUMNS or len(text) > _CELL_LENGTH:
        raise RiskfitError(
            f"A worksheet holds at most {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
            f"{_CELL_LENGTH:,} characters in a cell. Write .csv or .parquet instead."
        )
    if text.startswith("<r>"):
        # The library would take this for its own markup, and copy it into the file unescaped.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    elif exact:
        sheet.write_string(row, column, text)
    else:
        sheet.write(row, column, cell)


_WRITERS: dict[str, Callable[[Tables, Path], None]] = {
    **{
        kind + ending: partial(_write_csv, separator, packing)
        for kind, separator in ((".csv", ","), (".tsv", "\t"))
        for ending, packing in (("", None), (".gz", "gzip"), (".zst", "zstd"))
    },
    ".txt": partial(_write_csv, ",", None),
    ".parquet": partial(_write_columnar, ParquetWriter),
    **dict.fromkeys((".arrow", ".ipc", ".feather"), partial(_write_columnar, pa.ipc.new_file)),
    ".xlsx": _write_workbook,
}
