"""One fused pass that leaves out each row of a weighted least-squares problem in turn."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.linalg.algebra import sandwich, symmetric, times
from riskfit.linalg.whitening import Whitening
from riskfit.passes.block import Block
from riskfit.risk.histogram import Grid, Histogram, blank_histogram
from riskfit.risk.moments import LossMoments, from_kernel
from riskfit.risk.serial import NeighbourSums
from riskfit.solvers.curvature import Curvature


@dataclass(frozen=True, slots=True)
class ResponseScales:
    """What the pass must know to score the rows too, in scaled units.

    They are the response's `mean`, the total `weight`, about the `mean_square` of the residuals,
    and the histogram's `grid`.
    """

    mean: float = 0.0
    weight: float = np.inf
    mean_square: float = 1.0
    grid: Grid = Grid(0.0, 1.0, 1.0)  # noqa: RUF009


@dataclass(slots=True, eq=False)
class RowSums:
    """Sums over rows of weight w, residual e, leverage h and leave-one-out loss ℓ = (e/(1 - h))².

    Attributes:
        held_out: The moments of ℓ, in the response's units. The rest are in scaled ones.
        histogram: Of the predictions and their leave-one-out residuals.
        squares: Σwe².
        deviations: The response's weighted squares about its mean.
        baseline: The same about the other rows' mean.
        regret_squares: Σ(whℓ)².
        log_weights: Σ log w, of the weights as they were given.
        largest_distance: The largest z'z.
        meats: HC3's meat, and any other that was asked for, as the kernel leaves them.
        unidentified: z for the rows of leverage 1.
    """

    held_out: LossMoments
    histogram: Histogram
    neighbours: NeighbourSums
    squares: float
    deviations: float
    baseline: float
    regret_squares: float
    log_weights: float
    largest_distance: float
    meats: Floats
    unidentified: list[Floats]

    def merge(self, other: "RowSums") -> "RowSums":
        self.held_out = self.held_out.merge(other.held_out)
        self.histogram = self.histogram.merge(other.histogram)
        self.neighbours = self.neighbours.merge(other.neighbours)
        self.squares += other.squares
        self.deviations += other.deviations
        self.baseline += other.baseline
        self.regret_squares += other.regret_squares
        self.log_weights += other.log_weights
        self.largest_distance = max(self.largest_distance, other.largest_distance)
        self.meats += other.meats
        self.unidentified += other.unidentified
        return self


def leave_rows_out(curvature: Curvature, power: int | None, scales: ResponseScales) -> RowSums:
    """With a `power`, a second meat has each squared score divided by (1 - h) to that power."""
    summarise = partial(row_sums, curvature.whitening, curvature.tolerance, power, scales)
    return curvature.rows.reduce(summarise, RowSums.merge, "Leaving rows out")


def row_sums(
    whitening: Whitening, tolerance: float, power: int | None, scales: ResponseScales, block: Block
) -> RowSums:
    scaling = whitening.scaling
    meats = np.zeros((1 if power is None else 2, scaling.width, scaling.width))
    histogram, positions = blank_histogram(block.size), np.empty(scaling.width, np.int64)
    numbers = _native.residual_sums(
        scaling.bind(block),
        whitening.map,
        whitening.coupling,
        scaling.exact,
        (scales.mean, scales.weight, scales.mean_square, tolerance),
        power or 0,
        scales.grid,
        histogram.counts,
        histogram.cells,
        meats[0],
        None if power is None else meats[1],
        positions,
    )
    squares, deviations, baseline, _, regret_squares, largest_distance, found = numbers[15:22]
    total, products, product_squares, first, last = numbers[22:]
    return RowSums(
        from_kernel(numbers, scales.mean_square, scaling.response_unit**2),
        histogram,
        NeighbourSums(block.size, total, squares, products, product_squares, (first, last)),
        squares,
        deviations,
        baseline,
        regret_squares,
        0.0 if block.weights is None else float(np.log(block.weights).sum()),
        largest_distance,
        meats,
        [whitening.whiten(block.select(positions[: int(found)]))[:, :-1]] if found else [],
    )


def whitened_meat(whitening: Whitening, lower: Floats, threads: int | None = None) -> Floats:
    """One of the pass's meats as Σ s² z z': the kernel leaves scattered columns unwhitened."""
    meat, coded = symmetric(lower), whitening.scaling.coded
    if coded and not whitening.scaling.expand:
        corner = whitening.map[0, :coded, :coded]
        meat[:coded, :coded] = sandwich(corner, meat[:coded, :coded], threads)
        meat[coded:, :coded] = times(meat[coded:, :coded], corner, threads)
        meat[:coded, coded:] = meat[coded:, :coded].T
    return meat.take(whitening.kept, axis=0).take(whitening.kept, axis=1)
