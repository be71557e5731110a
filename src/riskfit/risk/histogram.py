"""A mergeable two-way histogram of predictions and their held-out residuals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Codes, Floats
from riskfit.linalg.scaling import Scaling


def _sizes(bits: int, octaves: int, first: int) -> Floats:
    """The positive bin edges that the kernels use: 2^bits even steps in each power of two."""
    steps = np.arange(octaves << bits)
    return np.ldexp(1 + (steps % (1 << bits)) / (1 << bits), (steps >> bits) + first)


def _signed(sizes: Floats) -> Floats:
    """The edges of bins on both sides of zero. The outermost bins have no end."""
    return np.concatenate([[-np.inf], -sizes[:0:-1], [0], sizes[1:], [np.inf]])


FITTED_EDGES = _signed(_sizes(*_native.FITTED_GRID) - 2.0 ** _native.FITTED_GRID[2])
RESIDUAL_EDGES = _signed(_sizes(*_native.RESIDUAL_GRID))
SHAPE = (len(FITTED_EDGES) - 1, len(RESIDUAL_EDGES) - 1)
# Up to this many rows, a list of their cells is cheaper than a table of counts.
LISTED_ROWS = 1 << 15


class Grid(NamedTuple):
    """Where the histogram's bins lie: the predictions' mean and spread, and a residual's size.

    A rough guess serves, since bins are logarithmic and residuals may be 2^-20 to 2^12 units.
    """

    centre: float
    spread: float
    residual: float

    def unscaled(self, scaling: Scaling) -> "Grid":
        """From the scaled response's units to the response's."""
        unit, shift = scaling.response_unit, float(scaling.shift[-1])
        return Grid(self.centre * unit + shift, self.spread * unit, self.residual * unit)

    def scaled(self, scaling: Scaling) -> "Grid":
        unit, shift = scaling.response_unit, float(scaling.shift[-1])
        return Grid((self.centre - shift) / unit, self.spread / unit, self.residual / unit)


def make_grid(mean: float, spread: float, residual: float) -> Grid:
    residual = max(residual, 1e-150)
    spread = max(spread, 1e-8 * residual, 1e-13 * abs(mean))
    # Off centre, so that no edge falls on the round values that categories predict.
    return Grid(mean + spread / 149, spread, residual)


@dataclass(slots=True, eq=False)
class Histogram:
    """Counts of rows by their prediction and residual.

    A few rows are listed by their `cells`, with -1 for a row that has no residual. Many are
    counted in `counts`, a flattened table. The other of the two is None.
    """

    cells: Codes | None
    counts: Array | None
    rows: int

    def merge(self, other: "Histogram") -> "Histogram":
        self.rows += other.rows
        if self.cells is not None and other.cells is not None and self.rows <= LISTED_ROWS:
            self.cells = np.concatenate([self.cells, other.cells])
            return self
        counts = self.table().ravel()
        if self.rows >> 32:
            counts = counts.astype(np.uint64, copy=False)
        if other.cells is None:
            np.add(counts, other.table().ravel(), out=counts, casting="unsafe")
        else:
            np.add.at(counts, other.cells[other.cells >= 0], counts.dtype.type(1))
        self.cells, self.counts = None, counts
        return self

    def table(self) -> Array:
        """Counts, with a row for each bin of predictions."""
        if self.counts is not None:
            return self.counts.reshape(SHAPE)
        assert self.cells is not None
        counts = np.zeros(SHAPE, np.uint32)
        np.add.at(counts.ravel(), self.cells[self.cells >= 0], np.uint32(1))
        return counts


def blank_histogram(rows: int) -> Histogram:
    """An empty histogram, of the form that suits this many rows, for a kernel to fill."""
    if rows <= LISTED_ROWS:
        return Histogram(np.empty(rows, np.int32), None, rows)
    return Histogram(None, np.zeros(SHAPE[0] * SHAPE[1], np.uint32), rows)


def histogram(grid: Grid, fitted: Floats, residuals: Floats) -> Histogram:
    """Count the pairs. A residual that is NaN is left out."""
    out = blank_histogram(len(fitted))
    _native.bin(fitted, residuals, grid, out.counts, out.cells)
    return out
