"""Some rows of a design, in the form that the kernels read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from riskfit.arrays import Array, Codes, Floats, Integers, Keys
from riskfit.losses import Predictions
from riskfit.penalties import Roughness

LONGEST_BLOCK = 1 << 18
# Columns that are computed, or copied for absorbed categories, should stay in the cache.
CACHED_BLOCK = 1 << 17
# The names of the keys that tell clusters apart. The second is only for two-way errors.
CLUSTER, SECOND_CLUSTER = "cluster", "second_cluster"
# For rows in time: the number of each row's period, and the key of its series.
PERIOD, SERIES = "period", "series"
# 2^64 over the golden ratio. Its multiples spread evenly, and keep step with no cycle in the data.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, slots=True, eq=False)
class Effects:
    """A term of categories alone, which has an unshrunk effect for each combination of levels.

    `places` are theirs among a block's `levels`, and `sizes` count their levels. `columns`, in the
    formula's order, are the term's and those of its margins: a and b beside a:b.
    """

    label: str
    places: tuple[int, ...]
    sizes: tuple[int, ...]
    columns: list[int]


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """Where a design's columns stand in the kernels' matrices.

    The kernels' order is the coded columns, a column of ones (there even without an intercept),
    the dense columns and the response. `places` gives that position for each column in the
    formula's order. Coded columns come in `terms`, each with at most one non-zero in a row; that
    is always 1 unless `valued`. `indicators` are the places of the columns that only mark a level.
    `smooths` are the penalties that `s` and `pool` terms bring with them.
    `absorbed` has, for each category that is not among the columns, the rows of each level.
    """

    intercept: bool
    coded: int
    terms: int
    valued: bool
    dense: int
    places: Integers
    indicators: tuple[int, ...] = ()
    smooths: tuple[Roughness, ...] = ()
    absorbed: tuple[Integers, ...] = ()
    # For each of those, the label of its `pool` term, or None if its effects are not shrunk.
    pooled: tuple[str | None, ...] = ()
    # For each of a block's `levels`, whether that category has effects with no penalty of its own.
    unshrunk: tuple[bool, ...] = ()
    level_counts: tuple[int, ...] = ()
    # Whether a pooled category has one row for each level.
    pools_rows: bool = False
    # Whether those effects give each of its levels an intercept, and not only slopes.
    intercepts: tuple[bool, ...] = ()
    # The labels of the `s` and `pool` terms that shrink its effects.
    shrunk_by: tuple[tuple[str, ...], ...] = ()
    effects: tuple[Effects, ...] = ()
    # Whether any dense column is computed, and so is not a view of the table.
    computed: bool = False

    @property
    def width(self) -> int:
        return self.coded + self.dense + 2

    @property
    def has_constant(self) -> bool:
        """Whether a column can be shifted without changing the fit."""
        return self.intercept or None in self.pooled

    @property
    def is_tuned(self) -> bool:
        """Whether there is an `s` or `pool` term."""
        return bool(self.smooths or any(self.pooled))

    @property
    def sizes(self) -> list[int]:
        """How many levels each of a block's `categories` has."""
        return [*map(len, self.absorbed), *self.level_counts]

    def unshrunk_categories(self, intercepts: bool = False) -> list[int]:
        """Those of a block's `categories` with effects, or `intercepts`, that no term shrinks."""
        coded = self.intercepts if intercepts else self.unshrunk
        return [i for i, own in enumerate([*(x is None for x in self.pooled), *coded]) if own]

    @property
    def block_rows(self) -> int:
        """Few enough rows to take a fraction of a second, yet enough to repay a summary's cost."""
        # A spline's entries lie side by side, and are far cheaper than a category's.
        row_cost = (self.dense + 2 + (2 if self.smooths else 4) * self.terms) ** 2
        # Beside an absorbed category, coded columns are written out.
        row_cost = max(row_cost, self.width**2 * bool(self.absorbed))
        rows = max((1 << 29) // row_cost, 64 * self.width**2 // row_cost, 2048)
        most = CACHED_BLOCK if self.absorbed or self.computed else LONGEST_BLOCK
        return min(1 << (rows.bit_length() - 1), most)


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """`size` rows with no missing value and positive weights.

    `dense` and `response` are views of the input, of which `index`, if given, picks the rows.
    Everything else has `size` entries. A term is the coded column of each row (-1 for none) and
    its value there (None for 1). `keys` name the groups that each row is in, such as its cluster,
    and `levels` has its level of each category. `first` counts the rows in earlier blocks.
    `absorbed` has its level of each absorbed category, or -1 for that category's mean effect.

    The kernels fit `response`. Where that has had a link applied or an `offset` taken away,
    `observed` has the responses themselves.
    """

    size: int
    dense: Sequence[Array]
    response: Array
    index: Integers | None = None
    terms: Sequence[tuple[Codes, Floats | None]] = ()
    weights: Floats | None = None
    keys: Mapping[str, Keys] = field(default_factory=dict)
    levels: Sequence[Codes] = ()
    first: int = 0
    observed: Floats | None = None
    offset: Floats | None = None
    absorbed: Sequence[Codes] = ()

    @property
    def categories(self) -> list[Codes]:
        """Each row's level of the absorbed categories, and then of the others."""
        return [*self.absorbed, *self.levels]

    @property
    def responses(self) -> Floats:
        """As they were observed, before any link or offset."""
        return self.values(self.response) if self.observed is None else self.observed

    def values(self, column: Array) -> Floats:
        """This block's rows of the response or of a dense column."""
        return np.asarray(column if self.index is None else column[self.index], dtype=np.float64)

    def predictions(self, residuals: Floats) -> Predictions:
        """The predictions that leave these residuals from `response`."""
        targets = self.values(self.response)
        if self.observed is None:
            return Predictions(targets, residuals)
        targets = targets if self.offset is None else targets + self.offset
        return Predictions(self.observed, residuals, targets, self.offset)

    def with_response(self, response: Floats, weights: Floats | None) -> "Block":
        """The same columns, with another response and other weights."""
        if self.index is not None:
            response, picked = np.empty(len(self.response)), response
            response[self.index] = picked
        return replace(self, response=response, weights=weights, observed=None, offset=None)

    def select(self, rows: Integers) -> "Block":
        """The given rows, without copying the dense columns."""
        index = rows if self.index is None else self.index[rows]
        return replace(self, size=len(rows), index=index, **self._row_fields(rows))

    def drawn(self, chances: Floats | float) -> Integers:
        """A sample of the rows, each with its chance, that is the same however they are cut."""
        draws = np.arange(self.first, self.first + self.size, dtype=np.uint64)
        signed = np.multiply(draws, _GOLDEN, out=draws).view(np.int64)
        return (np.abs(signed, out=signed) < chances * 2.0**63).nonzero()[0]

    def between(self, start: int, stop: int) -> "Block":
        """Consecutive rows, as views."""
        cut, dense, response, index = slice(start, stop), self.dense, self.response, self.index
        if index is None:
            dense, response = [column[cut] for column in dense], response[cut]
        else:
            index = index[cut]
        size, first = min(stop, self.size) - start, self.first + start
        return Block(size, dense, response, index, first=first, **self._row_fields(cut))

    def _row_fields(self, rows: Integers | slice) -> dict[str, Any]:
        """Some rows of the fields that have `size` entries."""
        return {
            "terms": [(c[rows], None if v is None else v[rows]) for c, v in self.terms],
            "weights": None if self.weights is None else self.weights[rows],
            "keys": {name: keys[rows] for name, keys in self.keys.items()},
            "levels": [codes[rows] for codes in self.levels],
            "observed": None if self.observed is None else self.observed[rows],
            "offset": None if self.offset is None else self.offset[rows],
            "absorbed": [codes[rows] for codes in self.absorbed],
        }

    def chunks(self, width: int) -> Iterator["Block"]:
        """Shorter blocks that are small enough to write out with that many columns."""
        step = chunk_rows(width)
        return (self.between(start, start + step) for start in range(0, self.size, step))


def chunk_rows(width: int) -> int:
    return max((1 << 20) // width, width)
