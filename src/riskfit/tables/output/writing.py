"""A run of frames to CSV, Parquet, Arrow or a workbook, one frame in memory at a time."""

import gzip
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from riskfit.errors import RiskfitError, listed, printable, quoted
from riskfit.tables.formats.sources import PathLike
from riskfit.tables.output.atomic import atomic_path, cannot_write

if TYPE_CHECKING:
    import polars as pl

Frames: TypeAlias = Iterator[Any]  # Arrow tables.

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
    name = Path(path).name.lower()
    writer = next((write for end, write in _WRITERS.items() if name.endswith(end)), None)
    if writer is None and Path(path).suffix:
        raise RiskfitError(
            f"Cannot write {printable(os.fspath(path))}: its extension must be one of "
            f"{listed(_WRITERS, 20)}."
        )
    with atomic_path(path, inputs=inputs) as temporary:
        return (writer or _WRITERS[".csv"])(_cleaned(frames), temporary)


def _cleaned(frames: Iterable[Any]) -> Frames:
    """At least one table, with categories as text and NaN as null, which is a gap in any format."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def clean(column: Any) -> Any:
        if pa.types.is_floating(column.type):
            return pc.if_else(pc.is_nan(column), pa.nulls(1, column.type)[0], column)
        return (
            column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        )

    rest = iter(frames)
    for frame in chain([next(rest, pa.Table.from_arrays([], []))], rest):
        table = frame.to_arrow() if hasattr(frame, "to_arrow") else frame
        yield pa.Table.from_arrays(list(map(clean, table.columns)), table.column_names)


def _to_polars(table: Any) -> "pl.DataFrame":
    """With zoned times and bytes as text and durations as days, for CSV or a workbook."""
    import polars as pl
    import pyarrow as pa
    import pyarrow.compute as pc

    from riskfit.tables.values.text import spell

    def plain(name: str, column: Any) -> pl.Series:
        if getattr(column.type, "tz", None):
            return pl.Series(name, pc.strftime(column, "%Y-%m-%dT%H:%M:%S%Ez"))
        if pa.types.is_nested(column.type):
            raise RiskfitError(
                f"Column {quoted(name)} is nested. Write .parquet or .arrow instead."
            )
        if pa.types.is_duration(column.type):
            return pl.Series(name, column).dt.total_days(fractional=True)
        if (series := pl.Series(name, column)).dtype.base_type() in (pl.Binary, pl.Extension):
            return pl.Series(name, [spell(cell) or None for cell in column.to_pylist()], pl.String)
        return series

    return pl.DataFrame(list(map(plain, table.column_names, table.columns)))


def _inert(column: "pl.Series", terminal: bool) -> "pl.Series":
    """Text that a spreadsheet will not run, and that cannot drive a terminal."""
    import polars as pl

    if column.dtype != pl.String:
        return column
    runs = (column.str.contains(_FORMULA) & ~column.str.contains(_SIGNED)).fill_null(False)
    if runs.any():
        column = column.zip_with(~runs, "'" + column)
    if terminal:
        return pl.Series(column.name, [x and printable(x) for x in column], pl.String)
    return column


def _csv_blocks(frames: Frames, separator: str, terminal: bool = False) -> Iterator[bytes]:
    import polars as pl

    for number, frame in enumerate(map(_to_polars, frames)):
        buffer = io.BytesIO()
        # A gap in a lone column would be an empty line, which most readers skip.
        gap = '""' if frame.width == 1 else ""
        if number == 0 and frame.width:
            names = _inert(pl.Series(frame.columns, dtype=pl.String), terminal)
            names.to_frame().transpose().write_csv(
                buffer, separator=separator, include_header=False
            )
        safe = pl.DataFrame([_inert(column, terminal) for column in frame])
        safe.write_csv(buffer, separator=separator, include_header=False, null_value=gap)
        yield buffer.getvalue()


def _print(frames: Frames) -> None:
    out = sys.stdout
    try:
        out.flush()
        for block in _csv_blocks(frames, ",", out.isatty()):
            if hasattr(out, "buffer"):
                out.buffer.write(block)
            else:
                out.write(block.decode())
        out.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise cannot_write("to standard output", error) from None


def _write_csv(separator: str, opener: Callable[..., Any], frames: Frames, path: Path) -> None:
    with opener(path, "wb") as file:
        for block in _csv_blocks(frames, separator):
            file.write(block)


def _zstd(path: Path, _mode: str) -> Any:
    import pyarrow as pa

    return pa.CompressedOutputStream(str(path), "zstd")


def _write_columnar(parquet: bool, tables: Frames, path: Path) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    first = next(tables)
    start = ParquetWriter if parquet else pa.ipc.new_file
    with path.open("wb") as file, start(file, first.schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                cause = printable(str(error))
                raise RiskfitError(f"A column's type changes part of the way: {cause}") from None


def _write_workbook(frames: Frames, path: Path) -> None:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]
    from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

    # The library keeps its rows in named files, which must go even if it never finishes.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "nan_inf_to_errors": True}
        book = Workbook(path, options | {"default_date_format": "yyyy-mm-dd"})
        sheet = book.add_worksheet()
        try:
            _fill_sheet(sheet, map(_for_sheet, frames))
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
        finally:
            with suppress(OSError):
                sheet.row_data_fh.close()


def _for_sheet(table: Any) -> "pl.DataFrame":
    """With times as text where they are finer than the millisecond that a workbook keeps."""
    import polars as pl

    def exact(column: pl.Series) -> pl.Series:
        fine = column.dtype == pl.Datetime and (column.dt.nanosecond() % 10**6 > 0).any()
        return column.cast(pl.String) if fine else column

    return pl.DataFrame(list(map(exact, _to_polars(table))))


def _fill_sheet(sheet: Any, frames: "Iterator[pl.DataFrame]") -> None:
    first = next(frames)
    rows = chain([first.columns], first.iter_rows(), (x for f in frames for x in f.iter_rows()))
    for number, row in enumerate(rows):
        too_long = any(isinstance(cell, str) and len(cell) > _CELL_LENGTH for cell in row)
        if number == _SHEET_ROWS or len(row) > _SHEET_COLUMNS or too_long:
            raise RiskfitError(
                f"A worksheet holds at most {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
                f"{_CELL_LENGTH:,} characters in a cell. Write .csv or .parquet instead."
            )
        for position, cell in enumerate(row):
            _write_cell(sheet, number, position, cell)


def _write_cell(sheet: Any, row: int, column: int, cell: object) -> None:
    if isinstance(cell, str) and cell.startswith("<r>"):
        # The library would take this for its own markup, and copy it into the file unescaped.
        sheet.write_rich_string(row, column, cell[0], cell[1], cell[2:])
    elif isinstance(cell, date) and (cell.year, cell.month) < (1900, 3):
        # A spreadsheet's calendar starts in 1900, and takes that for a leap year.
        sheet.write_string(row, column, str(cell))
    elif isinstance(cell, str) or (isinstance(cell, int) and abs(cell) >= 10**15):
        # A spreadsheet keeps 15 digits of a number, too few for a long ID.
        sheet.write_string(row, column, str(cell))
    else:
        sheet.write(row, column, cell)


_WRITERS: dict[str, Callable[[Frames, Path], None]] = {
    **{
        kind + packing: partial(_write_csv, separator, opener)
        for kind, separator in ((".csv", ","), (".tsv", "\t"))
        for packing, opener in (("", open), (".gz", gzip.open), (".zst", _zstd))
    },
    ".txt": partial(_write_csv, ",", open),
    ".parquet": partial(_write_columnar, True),
    **dict.fromkeys((".arrow", ".ipc", ".feather"), partial(_write_columnar, False)),
    ".xlsx": _write_workbook,
}
