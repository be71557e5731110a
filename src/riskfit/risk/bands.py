"""Held-out residuals in groups of similar predictions: prediction intervals, and smearing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from math import ceil, floor

import numpy as np

from riskfit.arrays import Array, Floats, Integers
from riskfit.risk import histogram
from riskfit.risk.histogram import FITTED_EDGES, RESIDUAL_EDGES, SHAPE, Grid, Histogram

# The prior standard deviations that are weighed, as shares of the measured values' own.
_PRIOR_SIZES = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
# What the variance of their noise may be multiplied by.
_OVERDISPERSIONS = (1.0, 4.0, 16.0)


@dataclass(frozen=True, slots=True, eq=False)
class Curves:
    """Piecewise linear functions, constant beyond the `knots`. Each is a row of `values`."""

    knots: Floats
    values: Floats

    def at(self, predictions: Floats) -> Floats:
        return np.array([np.interp(predictions, self.knots, row) for row in self.values])


def steps(cuts: Floats, values: Floats) -> Curves:
    """Functions that jump at each cut to their next column of values."""
    if not len(cuts):
        return Curves(np.zeros(1), values)
    knots = np.column_stack([np.nextafter(cuts, -np.inf), cuts]).ravel()
    return Curves(knots, values.repeat(2, axis=1)[:, 1:-1])


def shrunk(
    places: Floats, values: Floats, counts: Floats, variance: float, at: Floats, scatter: bool
) -> Floats:
    """A smooth curve through noisy means of `counts` rows, each row having that variance.

    It is the posterior mean of a Gaussian process: a constant, plus a line, plus a Matérn 3/2
    curve. The sizes of the last two are averaged over by their likelihood, so that means which
    differ by no more than their noise give nearly a constant. With `scatter`, that noise may be
    overdispersed, as when a mean's rows are alike in what the model leaves out.
    """
    mean, size = np.average(values, weights=counts), float(values.std())
    if not 0 < size < np.inf:
        return np.full(len(at), mean)
    position = (np.append(places, at) - places.mean()) / np.ptp(places)
    own, centred = position[: len(places)], (values - mean) / size
    distance = np.abs(position[:, None] - own)
    line, curve = np.outer(position, own), (1 + distance) * np.exp(-distance)
    priors = np.array(
        [1 + a * a * line + b * b * curve for a, b in product(_PRIOR_SIZES, _PRIOR_SIZES)]
    )
    noise = np.clip(variance / size / size / counts, 1e-9, 1e9)
    factors = np.repeat(_OVERDISPERSIONS if scatter else [1.0], len(priors))[:, None, None]
    priors = np.resize(priors, (len(factors), *priors.shape[1:]))
    covariances = priors[:, : len(own)] + factors * np.diag(noise)
    solved = np.linalg.solve(covariances, centred[:, None])
    deviance = solved[..., 0] @ centred + np.linalg.slogdet(covariances)[1]
    curves = (priors[:, len(own) :] @ solved)[..., 0]
    return np.asarray(mean + size * np.average(curves, 0, np.exp((deviance.min() - deviance) / 2)))


def falling_at_most(values: Floats, falls: Floats) -> Floats:
    """The least-squares fit to `values` that falls by at most `falls` from each to the next."""
    if (np.diff(values) >= -falls).all():
        return values
    from scipy.optimize import isotonic_regression

    allowed = np.append(0, falls.cumsum())
    return np.asarray(isotonic_regression(values + allowed).x - allowed)


MOST_GROUPS, LEAST_ROWS = 32, 100
# Rows that a group must expect outside its interval.
LEAST_MISSES = 10


def _middles(edges: Floats) -> Floats:
    finite = edges.clip(edges[1], edges[-2])
    return np.asarray((finite[1:] + finite[:-1]) / 2)


_RESIDUALS, _PREDICTIONS = _middles(RESIDUAL_EDGES), _middles(FITTED_EDGES)


@dataclass(frozen=True, slots=True, eq=False)
class Bands:
    """Histograms of held-out residuals, one for each group of rows with similar predictions.

    Attributes:
        cuts: The predictions at which one group ends and the next starts.
        unit: What the edges of the residuals' bins are multiplied by.
        cells: The bins that are not empty, as 2048·group + bin.
        counts: The rows in each of those bins.
        centres: Each group's mean prediction. A version 1 file has none, so its intervals
            jump from group to group.
        scatter: Whether smearing allows for groups that differ by more than their rows' noise,
            in no pattern. It does not for a file before version 3.
    """

    cuts: Floats
    unit: float
    cells: Integers
    counts: Integers
    centres: Floats | None = None
    scatter: bool = True

    def table(self) -> Integers:
        table = np.zeros((len(self.cuts) + 1, SHAPE[1]), np.int64)
        table.flat[self.cells] = self.counts
        return table

    def offsets(self, level: float) -> Curves:
        """What to add to a prediction for the two ends of its interval.

        They are the order statistics ⌊(n+1)α/2⌋ and ⌈(n+1)(1-α/2)⌉ of the signed residuals, rounded
        outward to a bin's edge, and infinite where a rank is not from 1 to n. They are found for
        groups that are large enough for the level, and joined from centre to centre.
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
        values = np.array(ends).T * self.unit
        if self.centres is None or len(starts) == 1:
            return steps(self.cuts[np.array(starts[1:], int) - 1], values)
        return Curves(_group_means(self.centres, self.sizes(), starts), values)

    def usual_residual(self) -> float:
        """The mean of the middle nine tenths of all the residuals, or 0 if there are none."""
        below = np.append(0, self.table().sum(axis=0).cumsum())
        counts = np.diff(below.clip(0.05 * below[-1], 0.95 * below[-1]))
        return float(np.average(_RESIDUALS, weights=counts)) * self.unit if below[-1] else 0.0

    def quantiles(self, shares: Floats) -> Floats:
        """Those of all the residuals, to the middle of a bin."""
        below = self.table().sum(axis=0).cumsum()
        return np.asarray(_RESIDUALS[below.searchsorted(shares * below[-1])] * self.unit)

    def median_miss(self) -> float:
        """The median size of a residual, to the middle of a bin."""
        below, above = np.split(self.table().sum(axis=0), 2)
        within = (below[::-1] + above).cumsum()
        return float(_RESIDUALS[len(below) + within.searchsorted(within[-1] / 2)] * self.unit)

    def either_way(self, bias: float) -> "Bands":
        """As if a bias in the residuals had been the opposite on every other row."""
        groups, bins = np.divmod(self.cells, SHAPE[1])
        moved, table = np.diff(self.counts.cumsum() // 2, prepend=0), self.table()
        table[groups, bins] -= moved
        bins = RESIDUAL_EDGES[1:-1].searchsorted(_RESIDUALS[bins] - 2 * bias / self.unit)
        np.add.at(table, (groups, bins), moved)
        cells = table.ravel().nonzero()[0]
        return replace(self, cells=cells, counts=table.ravel()[cells])

    def sizes(self) -> Floats:
        """How many rows each group has."""
        return np.bincount(self.cells // SHAPE[1], self.counts, len(self.cuts) + 1).astype(float)

    def means(self, function: Callable[[Floats], Floats], about: Floats | None = None) -> Floats:
        """Each group's mean of function(residual - about), where `about` has a value a group."""
        groups, bins = np.divmod(self.cells, SHAPE[1])
        residuals = _RESIDUALS[bins] * self.unit - (0 if about is None else about[groups])
        with np.errstate(over="ignore", invalid="ignore"):
            totals = np.bincount(groups, function(residuals) * self.counts, len(self.cuts) + 1)
            return totals / self.sizes()


def _group_means(values: Floats, counts: Array, starts: list[int]) -> Floats:
    totals = np.add.reduceat(counts, starts)
    return np.asarray(np.add.reduceat(values * counts, starts) / np.maximum(totals, 1))


def _group_starts(counts: list[int], least: float) -> list[int]:
    """Join neighbouring bins into groups of at least `least` rows, and give each one's first."""
    starts, held, left = [0], 0, sum(counts)
    for position, count in enumerate(counts, 1):
        held, left = held + count, left - count
        if held >= least and left >= least:
            starts.append(position)
            held = 0
    return starts


def make_bands(grid: Grid, found: Histogram) -> Bands:
    """Group a histogram's rows by their predictions. `grid` is in the response's units."""
    cells = np.flatnonzero(found.table() > 0) if found.cells is None else found.cells
    counts = None if found.counts is None else found.counts[cells]
    rows, bins = np.divmod(cells[cells >= 0], SHAPE[1])
    sizes = np.bincount(rows, counts, SHAPE[0])
    starts = _group_starts(sizes.tolist(), max(ceil(found.rows / MOST_GROUPS), LEAST_ROWS))
    table = np.bincount(np.searchsorted(starts[1:], rows, "right") * SHAPE[1] + bins, counts)
    cuts = grid.centre + grid.spread * FITTED_EDGES[starts[1:]]
    centres = grid.centre + grid.spread * _group_means(_PREDICTIONS, sizes, starts)
    return Bands(cuts, grid.residual, table.nonzero()[0], table[table > 0].astype(int), centres)


def bands_of(fitted: Floats, residuals: Floats, size: float = 1.0) -> Bands:
    """Those of rows in memory, whose residuals are of about that `size`."""
    grid = histogram.make_grid(float(fitted.mean()), float(fitted.std()), size)
    return make_bands(grid, histogram.histogram(grid, fitted, residuals))
