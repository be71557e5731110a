"""Which files a path, glob or folder stands for, and what the user has said about them."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

from riskfit.errors import RiskfitError, checked_choice, printable, quoted, suggestion
from riskfit.tables.values.conventions import MARKS, ORDERS

PathLike: TypeAlias = str | os.PathLike[str]
# A file, and the columns that its folders' names give it, as in `year=2024/`.
Found: TypeAlias = tuple[str, dict[str, str]]

STANDARD_INPUT = "-"

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_PATTERN = re.compile(r"[*?[]")
_DATA = re.compile(
    r"(?i)\.(?:(?:csv|tsv|tab)(?:\.(?:gz|zstd?|bz2|xz|zip))?|parquet|pq|arrows?|ipc|feather|xlsx)$"
)
# Tables whose log says which files count: what marks each, and what reads it.
_LOGGED = {
    "_delta_log": ("a Delta Lake", "pl.scan_delta(path)"),
    "metadata/*.metadata.json*": ("an Iceberg", "pl.scan_iceberg(path)"),
    ".hoodie": ("a Hudi", "the hudi package"),
}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|"}
_ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}


@dataclass(frozen=True, slots=True)
class Source:
    """Files, and whatever they cannot say for themselves. Make one with `source`."""

    paths: tuple[str, ...]
    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None


def source(
    path: PathLike | Sequence[PathLike],
    *,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
) -> Source:
    """Name files to read, with the options that they need.

    An option that is left out is found from the file, which is refused if it cannot tell.

    Args:
        path: A path, glob or folder, or a list of them.
        sheet: A workbook's sheet, by name or counted from 1.
        separator: One character, or `"tab"`.
        decimal: The decimal mark: `"."` or `","`.
        date_order: `"dmy"`, `"mdy"` or `"ymd"`.

    Returns:
        An object to give as `data` to `fit`, `predict` and the rest.

    Example:
        >>> import riskfit
        >>> data = riskfit.source("examples/penguins.csv", separator=",")
        >>> riskfit.fit("body_mass_g ~ sex", data).n
        333
    """
    if (named := as_source(path)) is None:
        raise RiskfitError("A source is a path, a glob or a folder, or a list of them.")
    if separator is not None:
        separator = _SEPARATORS.get(str(separator).lower(), str(separator))
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
            raise RiskfitError(f"A separator is one character or 'tab', not {quoted(separator)}.")
    if decimal is not None:
        decimal = checked_choice("The decimal mark", decimal, MARKS)
    if date_order is not None:
        date_order = _ORDERS.get(str(date_order).lower(), date_order)
        date_order = checked_choice("The date order", date_order, ORDERS)
    return Source(named.paths, sheet, separator, decimal, date_order)


def as_source(data: Any) -> Source | None:
    """`data` as a source, if it names files."""
    if isinstance(data, Source):
        return data
    paths = data if isinstance(data, list | tuple) and data else [data]
    named = all(isinstance(one, str | os.PathLike) for one in paths)
    return Source(tuple(map(os.fsdecode, paths))) if named else None


def find_files(source: Source) -> list[Found]:
    """In the order given, and within a glob or folder by name, with 2 before 10."""
    return [found for path in source.paths for found in _expand(path)]


def input_files(data: Any) -> list[Path]:
    """The files that `data` stands for; none if it is in memory."""
    files = find_files(named) if (named := as_source(data)) else []
    return [Path("/dev/stdin" if path == STANDARD_INPUT else path) for path, _ in files]


def _expand(path: str) -> list[Found]:
    if _URL.match(path):
        raise RiskfitError(f"{quoted(path)} is a URL. Only local files are read: download it.")
    path = path if os.path.exists(path) else os.path.expanduser(path)
    if path == STANDARD_INPUT or (os.path.exists(path) and not os.path.isdir(path)):
        return [(path, {})]
    if os.path.isdir(path):
        root, files = path, list(_walk(path))
        fault = f"The folder {quoted(path, 300)} has no CSV, TSV, Parquet, Arrow or .xlsx files."
    elif _PATTERN.search(path) and "\0" not in path:
        (root, files), fault = _match(path), f"No file matches {quoted(path, 300)}."
    else:
        folder, name = os.path.dirname(path) or ".", os.path.basename(path)
        advice = suggestion(name, glob.glob("*", root_dir=folder) if os.path.isdir(folder) else ())
        advice = f" {advice}" if advice.startswith("Did") else ""
        files, fault = [], f"There is no file or folder {quoted(path, 300)}.{advice}"
    if not files:
        raise RiskfitError(fault)
    _refuse_logged(files := sorted(set(files), key=_natural))
    names: dict[str, str] = {}
    for file in files:
        if (first := names.setdefault(os.path.realpath(file), file)) != file:
            raise RiskfitError(
                f"{quoted(first, 300)} and {quoted(file, 300)} are one file, so its rows would "
                "count twice. Remove the link, or give a pattern that leaves it out."
            )
    return [(file, _partitions(file, root)) for file in files]


def _match(pattern: str) -> tuple[str, list[str]]:
    # Folders that exist are taken literally, even with brackets in their names.
    root = next((p for p in Path(pattern).parents if os.path.isdir(p)), Path())
    rest = str(Path(pattern).relative_to(root))
    files: list[str] = []
    # A name that would be left out is read where the pattern itself spells its first character.
    asked = [part for part in Path(rest).parts if _is_hidden(part)]
    for name in glob.glob(rest, root_dir=root, recursive=True):
        hidden = filter(_is_hidden, Path(name).parts)
        if all(any(fnmatch(part, own) for own in asked) for part in hidden):
            files += _walk(str(root / name)) if os.path.isdir(root / name) else [str(root / name)]
    return str(root), files


def _is_hidden(name: str) -> bool:
    """Spark leaves _SUCCESS and _temporary, and Excel a lock beside an open workbook."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _refuse_logged(files: Sequence[str]) -> None:
    parents = {Path(file).absolute().parent for file in files if file.endswith(".parquet")}
    for folder in {above for parent in parents for above in (parent, *parent.parents)}:
        for marker, (kind, reader) in _LOGGED.items():
            if glob.glob(marker, root_dir=folder):
                raise RiskfitError(
                    f"{quoted(str(folder), 300)} is {kind} table, whose files include deleted "
                    f"and replaced rows. Read it with {reader}, and pass the result."
                )


def _walk(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise RiskfitError(f"Cannot read {printable(error.filename)}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [x for x in folders if not _is_hidden(x)]
        yield from (os.path.join(parent, x) for x in names if _DATA.search(x) and not _is_hidden(x))


def _natural(path: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], path


def _partitions(file: str, root: str) -> dict[str, str]:
    folders = Path(os.path.relpath(file, root)).parts[:-1]
    pairs = (x.removesuffix("__HIVE_DEFAULT_PARTITION__").partition("=") for x in folders)
    return {unquote(name): unquote(value) for name, sign, value in pairs if name and sign}


def cannot_write(name: str, error: OSError) -> RiskfitError:
    cause = os.strerror(error.errno) if error.errno else printable(str(error))
    return RiskfitError(f"Cannot write {name}: {cause}.")


@contextmanager
def atomic_path(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """A temporary path, with the same extension, that replaces `path` if all goes well.

    One of the `inputs` is never replaced. A device or a pipe is given as it is.
    """
    name = printable(os.fspath(path))
    try:
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if os.path.isdir(target) or os.fspath(path).endswith(("/", os.sep)):
            raise RiskfitError(f"Cannot write {name}: it is a folder. Give a file's name.")
        if os.path.exists(path) and not os.path.isfile(path):
            yield Path(path)
            return
        if not target.parent.is_dir():
            raise RiskfitError(f"Cannot write {name}: its folder does not exist.")
        old = target.stat() if target.exists() else None
        if old and any(os.path.exists(one) and target.samefile(one) for one in inputs):
            raise RiskfitError(f"Cannot write {name}: it is also an input. Choose another name.")
        if old and not os.access(target, os.W_OK):
            raise RiskfitError(f"Cannot write {name}: it is read-only.")
        temporary = target.with_name(f".riskfit-{os.urandom(6).hex()}{Path(path).suffix[:16]}")
        temporary.touch(0o600 if old else 0o666, exist_ok=False)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if old:
                temporary.chmod(stat.S_IMODE(old.st_mode))
            temporary.replace(target)
        finally:
            with suppress(OSError):
                temporary.unlink()
    except OSError as error:
        raise cannot_write(name, error) from None
