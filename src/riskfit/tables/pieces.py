"""From rows as their source holds them to the batch that a request asks for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import Batch, Column, Kind, Labels, Numbers, Origin, Request
from riskfit.tables.conventions import Conventions
from riskfit.tables.dates import array_days
from riskfit.tables.encoding import encode_values, relabel
from riskfit.tables.keys import read_keys
from riskfit.tables.natives import Plain, Values, to_plain
from riskfit.tables.spellings import Typed, sentinels
from riskfit.tables.text import Text

MOST_ROWS = 262_144
_MOST_CELLS = 4_194_304
_AS_THEY_ARE = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.int32)))


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive rows, in columns of any kind that `to_plain` takes."""

    size: int
    columns: Mapping[str, Any]
    origin: Origin

    def slice(self, start: int, stop: int) -> "Piece":
        """Some of the rows of a piece whose columns are plain."""
        columns = {name: _slice(plain, start, stop) for name, plain in self.columns.items()}
        return Piece(stop - start, columns, self.origin.between(start, stop))

    def plain(self, name: str, exact: bool) -> Plain:
        return cast(Plain, self._converted(name, to_plain, exact))

    def _converted(self, name: str, convert: Callable[[Any, Any], Any], option: object) -> Any:
        try:
            return convert(self.columns[name], option)
        except (RiskfitError, UnicodeError) as error:
            where = f" of {self.origin.name}" if self.origin.name else ""
            raise RiskfitError(
                f"Column {quoted(name)}{where} holds neither numbers nor text: {error}."
            ) from None

    def column(self, name: str, plain: Plain, request: Request, conventions: Conventions) -> Column:
        as_labels = name in request.labels
        if isinstance(plain, Values):
            if as_labels:
                return replace(encode_values(plain.values, plain.missing), dtype=plain.values.dtype)
            return _numbers(plain, request.na)
        text = Text(name, plain, self.origin, conventions)
        column = (
            plain if plain.declared else text.as_labels() if as_labels else text.typed(request.na)
        )
        if isinstance(column, Labels) and Typed in set(map(type, column.labels)):
            return replace(column, labels=list(map(str, column.labels)))
        return column

    def keys(self, name: str, request: Request) -> Any:
        return self._converted(name, read_keys, request.na)

    def batch(self, request: Request, conventions: Conventions) -> Batch:
        columns = {
            name: self.column(name, self.plain(name, name in request.labels), request, conventions)
            for name in request.columns
        }
        return Batch(
            self.size, columns, self.origin, {x: self.keys(x, request) for x in request.keys}
        )


def _slice(plain: Plain, start: int, stop: int) -> Plain:
    if isinstance(plain, Values):
        missing = None if plain.missing is None else plain.missing[start:stop]
        return Values(plain.values[start:stop], missing)
    codes = plain.codes[start:stop]
    # Only the labels that occur here may decide the column's type.
    occurs = np.bincount(codes + 1, minlength=len(plain.labels) + 1)[1:].tolist()
    labels = [label if count else None for label, count in zip(plain.labels, occurs, strict=True)]
    return relabel(replace(plain, codes=codes), labels)


def needed(request: Request) -> tuple[str, ...]:
    """Every column that the request reads."""
    return tuple(dict.fromkeys(request.columns + request.keys))


def batch_rows(request: Request) -> int:
    """Wide batches are shorter, so that each takes about the same memory."""
    return max(256, min(MOST_ROWS, _MOST_CELLS // max(1, len(request.columns))))


def _numbers(plain: Values, na: tuple[str, ...] | None) -> Numbers:
    values, code = plain.values, plain.values.dtype.kind
    kind: Kind = "date" if code == "M" else "boolean" if code == "b" else "number"
    if code in "Mm":
        values = array_days(values)
    elif plain.missing is not None:
        values = np.where(plain.missing, np.nan, values.astype(np.float64, copy=False))
    elif values.dtype not in _AS_THEY_ARE or not values.flags.aligned:
        values = values.astype(np.float64)
    if na and code in "fiu":
        for sentinel in sentinels(na):
            if (found := values == sentinel).any():
                values = np.where(found, np.nan, values)
    empty = values[0] != values[0] and np.isnan(values).all()
    return Numbers(values, "empty" if empty else kind)


def scan_labels(read: Callable[[Request], Iterable[Piece]], name: str) -> Iterator[Sequence[str]]:
    """A column's labels, piece by piece. Any number stands for a piece that is not text."""
    for piece in read(Request((name,), frozenset([name]))):
        plain = piece.plain(name, exact=False)
        yield plain.labels if isinstance(plain, Labels) else ["0"]


def to_batches(
    pieces: Iterable[Piece], request: Request, conventions: Conventions
) -> Iterator[Batch]:
    """Type each piece, and refuse a column that is dates in one and numbers in another."""
    dated: dict[str, bool] = {}
    for piece in pieces:
        batch = piece.batch(request, conventions)
        for name, column in batch.columns.items():
            if isinstance(column, Numbers) and column.kind != "empty":
                is_date = column.kind == "date"
                if dated.setdefault(name, is_date) != is_date:
                    now, before = ("dates", "numbers") if is_date else ("numbers", "dates")
                    raise RiskfitError(
                        f"Column {quoted(name)} holds {now} from {batch.origin.locate(0)} on, "
                        f"but {before} before that."
                    )
        yield batch
