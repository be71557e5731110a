"""Held-out residuals in groups of similar predictions: prediction intervals, and smearing."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.risk.histogram import FITTED_EDGES, RESIDUAL_EDGES, SHAPE, Grid, Histogram

MOST_GROUPS, LEAST_ROWS = 32, 100
# Rows that a group must expect outside its interval.
LEAST_MISSES = 10

_FINITE_EDGES = RESIDUAL_EDGES.clip(RESIDUAL_EDGES[1], RESIDUAL_EDGES[-2])
_MIDDLES = (_FINITE_EDGES[1:] + _FINITE_EDGES[:-1]) / 2


@dataclass(frozen=True, slots=True, eq=False)
class Bands:
    """`cuts` part the predictions into groups, each with a histogram of residuals.

    Cell 2048·g + b, which is listed only if it has a count, is bin b of group g. The bins' edges
    are in multiples of `unit`.
    """

    cuts: Floats
    unit: float
    cells: Integers
    counts: Integers

    def table(self) -> Integers:
        table = np.zeros((len(self.cuts) + 1, SHAPE[1]), np.int64)
        table.flat[self.cells] = self.counts
        return table

    def offsets(self, level: float) -> "Steps":
        """What to add to a prediction for the two ends of its interval.

        They are the order statistics ⌊(n+1)α/2⌋ and ⌈(n+1)(1-α/2)⌉ of the signed residuals, rounded
        outward to a bin's edge, and infinite where a rank is not from 1 to n.
        """
        table = self.table()
        starts = _group_starts(table.sum(axis=1).tolist(), LEAST_MISSES / (1 - level) - 1e-6)
        ends = []
        for below in np.add.reduceat(table, starts).cumsum(axis=1):
            count = int(below[-1])
            # The slack keeps 1 - 0.9, which is a little under 0.1, from costing a rank.
            outside = floor((count + 1) * (1 - level) / 2 + 1e-9)
            low, high = below.searchsorted([outside, count + 1 - outside])
            ends.append(RESIDUAL_EDGES[[low, high + 1] if outside else [0, -1]])
        return Steps(self.cuts[np.array(starts[1:], int) - 1], np.array(ends).T * self.unit)

    def means(self, function: Callable[[Floats], Floats]) -> "Steps":
        """Each group's mean of a function of the residual, which may give several rows."""
        groups, bins = np.divmod(self.cells, SHAPE[1])
        size = len(self.cuts) + 1
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.atleast_2d(function(_MIDDLES[bins] * self.unit)) * self.counts
            totals = np.array([np.bincount(groups, row, size) for row in values])
            return Steps(self.cuts, totals / np.bincount(groups, self.counts, size))


@dataclass(frozen=True, slots=True, eq=False)
class Steps:
    """Step functions of the prediction: a row of `values` for each, and a column for each group."""

    cuts: Floats
    values: Floats

    def at(self, predictions: Floats) -> Floats:
        return self.values.take(self.cuts.searchsorted(predictions, "right"), axis=1)


def _group_starts(counts: list[int], least: float) -> list[int]:
    """Runs of bins with at least that many rows. A remainder joins the last."""
    starts, held, left = [0], 0, sum(counts)
    for position, count in enumerate(counts, 1):
        held, left = held + count, left - count
        if held >= least and left >= least:
            starts.append(position)
            held = 0
    return starts


def make_bands(grid: Grid, histogram: Histogram) -> Bands:
    """The grid is in the response's units."""
    least = max(ceil(histogram.rows / MOST_GROUPS), LEAST_ROWS)
    if histogram.cells is None:
        table = histogram.table()
        starts = _group_starts(table.sum(axis=1).tolist(), least)
        spans = pairwise([*starts, SHAPE[0]])
        counts = np.concatenate([table[i:j].sum(axis=0, dtype=np.int64) for i, j in spans])
    else:
        rows, bins = np.divmod(histogram.cells[histogram.cells >= 0], SHAPE[1])
        starts = _group_starts(np.bincount(rows).tolist(), least)
        counts = np.bincount(np.searchsorted(starts[1:], rows, "right") * SHAPE[1] + bins)
    cells = counts.nonzero()[0]
    cuts = grid.centre + grid.spread * FITTED_EDGES[starts[1:]]
    return Bands(cuts, grid.residual, cells, counts[cells])
