"""The sparse bases of curves, surfaces and pooled categories: a few non-zeros in each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import numpy as np

from riskfit.arrays import Array, Codes, Floats
from riskfit.design.terms.splines import nonzero_splines

# A column for each row, negative for none, and the row's value there (None for 1).
Entry: TypeAlias = tuple[Codes, Floats | None]
# So negative that a row keeps no column, whatever is added to it.
NO_COLUMN = -(1 << 16)


@dataclass(frozen=True, slots=True, eq=False)
class SplineMargin:
    """B-splines on `knots` that run from the least training value to the greatest."""

    knots: Floats
    degree: int

    @property
    def size(self) -> int:
        return len(self.knots) + self.degree - 1 if self.degree else 1

    @property
    def nonzeros(self) -> int:
        return self.degree + 1

    @property
    def padded(self) -> Floats:
        return np.pad(self.knots, self.degree, "edge")

    def entries(self, x: Array, first: int) -> list[Entry]:
        """Beyond the knots, every function keeps its last value."""
        if not self.degree:
            return [(np.full(len(x), first, np.int32), np.ones(len(x)))]
        inside = np.clip(x, self.knots[0], self.knots[-1])
        codes, values = nonzero_splines(inside, self.knots.tolist(), self.degree)
        return [(codes + np.int32(first + i), own) for i, own in enumerate(values)]


@dataclass(frozen=True, slots=True, eq=False)
class LevelMargin:
    """An indicator for some levels and, first, a `shared` column that is 1 on every row.

    `columns` has each level's indicator, and ends with `NO_COLUMN` for the negative codes.
    """

    columns: Codes
    shared: bool

    @property
    def size(self) -> int:
        return int(self.columns.max()) + 1

    @property
    def nonzeros(self) -> int:
        return 1 + self.shared

    def entries(self, levels: Array, first: int) -> list[Entry]:
        own: Entry = ((self.columns + np.int32(first)).take(np.maximum(levels, -1)), None)
        return [(np.full(len(levels), first, np.int32), None), own] if self.shared else [own]


Margin: TypeAlias = SplineMargin | LevelMargin


@dataclass(frozen=True, slots=True, eq=False)
class Basis:
    """The products of one or two margins' functions, with the last margin's varying fastest.

    `variables` are the margins' positions in the formula.
    """

    variables: tuple[int, ...]
    margins: tuple[Margin, ...]

    @property
    def size(self) -> int:
        return prod(margin.size for margin in self.margins)

    @property
    def nonzeros(self) -> int:
        """How many entries each row has."""
        return prod(margin.nonzeros for margin in self.margins)

    def entries(self, inputs: Sequence[Array], first: int = 0) -> list[Entry]:
        """From each margin's values or levels, with the columns counted from `first`."""
        entries = self.margins[-1].entries(inputs[-1], first)
        if len(self.margins) == 1:
            return entries
        stride = np.int32(self.margins[-1].size)
        return [
            (outer * stride + inner, a if b is None else b if a is None else a * b)
            for outer, a in self.margins[0].entries(inputs[0], 0)
            for inner, b in entries
        ]


def spline_margin(knots: Sequence[float], degree: int) -> SplineMargin:
    """With a single knot, the spline is a constant."""
    return SplineMargin(np.array(knots), degree if len(knots) > 1 else 0)


def level_margin(counts: Sequence[int], most: int | None, shared: bool) -> LevelMargin:
    """The `most` common levels get an indicator each, or all of them."""
    chosen = np.sort(np.argsort(-np.array(counts), kind="stable")[:most])
    columns = np.full(len(counts) + 1, NO_COLUMN, np.int32)
    columns[chosen] = np.arange(shared, len(chosen) + shared)
    return LevelMargin(columns, shared)
