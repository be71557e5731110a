"""The second pass of least squares: leave-one-out losses, leverage and the sandwich's meat."""

from dataclasses import dataclass

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.linalg.algebra import sandwich, symmetric, times
from riskfit.linalg.basis import Basis
from riskfit.passes.block import Block
from riskfit.risk.histogram import Grid, Histogram, blank_histogram
from riskfit.risk.moments import LossMoments, from_kernel


@dataclass(frozen=True, slots=True)
class ResidualJob:
    """What the pass needs to know, in the scaled units of the basis.

    `mean` and `weight` are the response's mean and the total weight; `unit` is about the mean
    squared residual; a leverage within `tolerance` of 1 is 1. With a `power`, a second meat has
    each squared residual divided by (1 - leverage) to that power.
    """

    basis: Basis
    mean: float
    weight: float
    unit: float
    tolerance: float
    grid: Grid
    power: int | None


@dataclass(slots=True, eq=False)
class ResidualSums:
    """Sums over rows of weight w, residual e, leverage h and leave-one-out loss ℓ.

    The tally is in the response's units, and the rest in scaled ones. `sums` holds Σwe², the
    squared deviations of the response from its mean and from the other rows' mean, Σwhℓ,
    Σ(whℓ)² and Σ log w. `reach` is the largest z'z. `lone` holds z for the rows of leverage 1.
    """

    tally: LossMoments
    histogram: Histogram
    sums: Floats
    reach: float
    meats: Floats
    lone: list[Floats]

    def merge(self, other: "ResidualSums") -> "ResidualSums":
        self.tally = self.tally.merge(other.tally)
        self.histogram = self.histogram.merge(other.histogram)
        self.sums += other.sums
        self.reach = max(self.reach, other.reach)
        self.meats += other.meats
        self.lone += other.lone
        return self


def block_residual_sums(job: ResidualJob, block: Block) -> ResidualSums:
    basis, scaling = job.basis, job.basis.scaling
    meats = np.zeros((1 if job.power is None else 2, scaling.width, scaling.width))
    histogram, lone = blank_histogram(block.size), np.empty(scaling.width, np.int64)
    numbers = _native.residual_sums(
        scaling.bind(block),
        basis.map,
        basis.coupling,
        scaling.exact,
        (job.mean, job.weight, job.unit, job.tolerance),
        job.power or 0,
        job.grid,
        histogram.counts,
        histogram.cells,
        meats[0],
        None if job.power is None else meats[1],
        lone,
    )
    *sums, reach, lone_count = numbers[15:]
    log_weights = 0.0 if block.weights is None else np.log(block.weights).sum()
    return ResidualSums(
        from_kernel(numbers, job.unit, scaling.response_unit**2),
        histogram,
        np.array([*sums, log_weights]),
        reach,
        meats,
        [basis.whiten(block.select(lone[: int(lone_count)]))[:, :-1]] if lone_count else [],
    )


def whitened_meat(basis: Basis, lower: Floats, threads: int | None = None) -> Floats:
    """One of the pass's meats as Σ s² z z': the kernel leaves scattered columns unwhitened."""
    meat, coded = symmetric(lower), basis.scaling.coded
    if coded and not basis.scaling.expand:
        corner = basis.map[0, :coded, :coded]
        meat[:coded, :coded] = sandwich(corner, meat[:coded, :coded], threads)
        meat[coded:, :coded] = times(meat[coded:, :coded], corner, threads)
        meat[:coded, coded:] = meat[coded:, :coded].T
    return meat.take(basis.kept, axis=0).take(basis.kept, axis=1)
