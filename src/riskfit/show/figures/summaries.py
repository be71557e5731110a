"""Mergeable summaries of any number of rows, each of which is small enough to draw."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from riskfit.arrays import Floats, Integers

# A cloud has from half this many to this many cells along each axis.
CELLS = 160
BITS = 10


@dataclass(frozen=True, slots=True, eq=False)
class Cloud:
    """Points in the plane, each a real row that stands for the `counts` rows in its cell.

    A row far from the others has a cell to itself, so it is kept exactly. Cells are powers of two
    wide and start at zero, so those of a part nest within those of the whole. `bounds` has the
    least x and y, and then the greatest. A cloud that is not `binned` has every row.
    """

    points: Floats
    counts: Integers
    bounds: Floats
    binned: bool

    @staticmethod
    def of(x: Floats, y: Floats, binned: bool) -> "Cloud":
        """The cloud of some points, less those with a NaN."""
        points = np.array([x, y])
        if not (known := np.isfinite(x) & np.isfinite(y)).all():
            points = points[:, known]
        bounds = np.array([points.min(axis=1, initial=np.inf), points.max(axis=1, initial=-np.inf)])
        return Cloud(points, np.ones(points.shape[1], np.int64), bounds, binned).thinned()

    def merge(self, other: "Cloud") -> "Cloud":
        both = np.array([self.bounds, other.bounds])
        bounds = np.array([both[:, 0].min(axis=0), both[:, 1].max(axis=0)])
        points = np.hstack([self.points, other.points])
        return Cloud(points, np.append(self.counts, other.counts), bounds, self.binned).thinned()

    def thinned(self) -> "Cloud":
        if not self.binned or not len(self.counts):
            return self
        cells = self.cells()
        totals = np.bincount(cells, self.counts)
        last = np.empty(len(totals), np.int64)
        last[cells] = np.arange(len(cells))
        used = totals.nonzero()[0]
        return Cloud(self.points[:, last[used]], totals[used].astype(np.int64), self.bounds, True)

    def edges(self) -> list[Floats]:
        return [(first + np.arange(count + 1)) * step for first, count, step in self._axes()]

    def cells(self) -> Integers:
        """Each point's cell, with y varying fastest."""
        axes = self._axes()
        across, up = (
            (np.floor(values / step) - first).astype(np.int64)
            for values, (first, _, step) in zip(self.points, axes, strict=True)
        )
        return cast(Integers, across * axes[1][1] + up)

    def _axes(self) -> list[tuple[float, int, float]]:
        low, high = self.bounds
        least = np.maximum(np.abs(self.bounds).max(axis=0) * 2.0**-44, 1e-300)
        steps = np.ldexp(1.0, np.frexp(np.maximum(high / CELLS - low / CELLS, least))[1])
        first, last = np.floor(self.bounds / steps)
        return list(zip(first, (last - first + 1).astype(int), steps, strict=True))


@dataclass(frozen=True, slots=True, eq=False)
class Distribution:
    """A frequency table: distinct values in rising order, and how many rows have each."""

    values: Floats
    counts: Integers

    @staticmethod
    def of(values: Floats, rounded: bool) -> "Distribution":
        """That of the finite values. If they are `rounded` to three digits, it stays small."""
        values = values[np.isfinite(values)]
        if rounded:
            fractions, exponents = np.frexp(values)
            values = np.ldexp(np.rint(fractions * 2**BITS), exponents - BITS)
        return Distribution(*np.unique(values, return_counts=True))

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    def merge(self, other: "Distribution") -> "Distribution":
        values, places = np.unique(np.append(self.values, other.values), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts))
        return Distribution(values, counts.astype(np.int64))

    def at(self, ranks: Integers) -> Floats:
        """Order statistics, from rank 0."""
        return self.values[self.counts.cumsum().searchsorted(ranks, "right")]


def largest(sizes: Floats, count: int) -> Integers:
    """The positions of the largest few, largest first. NaN is never among them."""
    known = (sizes > -np.inf).nonzero()[0]
    if len(known) > count:
        known = np.sort(known[np.argpartition(sizes[known], -count)[-count:]])
    return known[np.argsort(-sizes[known], kind="stable")]
