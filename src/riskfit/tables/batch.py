"""What every table is read into: batches of typed NumPy columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from riskfit.arrays import Array, Codes, Integers, Keys

Kind: TypeAlias = Literal["number", "boolean", "date", "numerals", "padded", "empty"]

# The unit of times that had a zone.
ZONED = "UTC"
# Time zones by name or, where only offsets were written, as minutes ahead of UTC.
Zones = tuple[str | int, ...]
# After a key column's name, it names the kept column of the labels that the keys stand for.
LABEL_MARK = "\0label"
# And this names its keys that hash text as it was written.
VERBATIM_MARK = "\0verbatim"


@dataclass(frozen=True, slots=True)
class Numbers:
    """A column of numbers; NaN is missing.

    `values` is a native float64, float32, int64 or int32 array of any stride, and a view of the
    input wherever that is possible. True is 1, and dates are days since 1970. A column with no
    value at all in this batch has the kind `empty`, whatever its type in other batches.
    `numerals` were stored as text by a source that has types, with no gap's spelling to explain it.
    Among `padded` numbers, one was written with a leading zero, as codes are. `unit` is the mark
    that amounts were written with, such as `$` or `mm`, or `ZONED`. Such times are in UTC, and
    `zone` is their zone's name, or else how far each row's own clock was ahead. `home` has
    the zones of a model's training rows, on whose clock new rows are read.
    """

    values: Array
    kind: Kind = "number"
    unit: str = ""
    zone: str | Array = ""
    home: Zones = ()


@dataclass(frozen=True, slots=True)
class Labels:
    """A column of text, as positions in a list of distinct labels.

    The code -1 is an empty cell. Spellings such as `NA` are still labels, so that whoever drops
    them can name them. A label need not occur. `declared` says that the input's own type is
    categorical, and `ordered` that the order of its labels has meaning.
    """

    codes: Codes
    labels: Sequence[str]
    declared: bool = False
    ordered: bool = False


Column: TypeAlias = Numbers | Labels


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a batch's rows came from, for messages.

    Row `i` is number `numbers[i]` if they are listed, and otherwise `first + i`.
    """

    name: str = ""
    unit: Literal["row", "line"] = "row"
    first: int = 0
    numbers: Integers | None = None

    def between(self, start: int, stop: int) -> "Origin":
        """The origin of some consecutive rows."""
        numbers = None if self.numbers is None else self.numbers[start:stop]
        return Origin(self.name, self.unit, self.first + start, numbers)

    def locate(self, row: int) -> str:
        """`row 3`, or `line 5 of sales.csv`."""
        number = self.first + row if self.numbers is None else int(self.numbers[row])
        return f"{self.unit} {number}" + (f" of {self.name}" if self.name else "")


@dataclass(frozen=True, slots=True)
class Batch:
    """Consecutive rows of a table.

    `keys` has a well-mixed 64-bit hash of each key column, or 0 where it is missing. Equal values
    have equal keys in every batch, file and process, and `1`, `1.0` and `"1"` are equal. `kept`
    columns are Arrow arrays of their source's type. `notes` say what the reader skipped.
    """

    size: int
    columns: Mapping[str, Column]
    origin: Origin
    keys: Mapping[str, Keys] = field(default_factory=dict)
    kept: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Request:
    """The columns to read, and how.

    Columns in `labels` come as `Labels` whatever they hold. Any other comes as `Numbers` if its
    type is numeric, or if it is plain text and every cell in the batch is missing or reads as a
    number, as true or false, or as a date; otherwise it comes as `Labels`. `na` replaces the usual
    spellings of a missing value. `kept` columns are only copied into results.

    A key is the hash of a cell's label, and `labelled` keys come with those labels. `verbatim` keys
    also come hashed as they were written, as the absorbed levels in version 2 model files are.
    """

    columns: tuple[str, ...]
    labels: frozenset[str] = frozenset()
    keys: tuple[str, ...] = ()
    na: tuple[str, ...] | None = None
    kept: tuple[str, ...] = ()
    labelled: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()

    @property
    def needed(self) -> tuple[str, ...]:
        """Every column that is read."""
        return tuple(dict.fromkeys(self.columns + self.keys + self.kept))

    def without(self, names: Collection[str]) -> "Request":
        def others(own: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name for name in own if name not in names)

        return replace(
            self, columns=others(self.columns), keys=others(self.keys), kept=others(self.kept)
        )
