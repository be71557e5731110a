"""A pass that leaves out each row of a weighted least-squares problem in turn."""

from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import sandwich, symmetric, times
from riskfit.linalg.cross_products import block_cross_products
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import Whitening
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.solvers.curvature import Curvature


@dataclass(slots=True, eq=False)
class RowSums:
    """Sums over rows of weight w, residual e and leverage h, with the score s = we/(1 - h).

    Attributes:
        squares: Σwe².
        regret: Σa, where a = s²h/w is a row's part of the jackknife's trace.
        regret_squares: Σa².
        largest_distance: The largest z'z.
        meats: HC3's meat, and any other that was asked for, as the kernels leave them.
        lone: How many rows have leverage 1.
        unidentified: The directions that those determine.
        shifts: If they are kept, how far each row's prediction falls when it is left out.
    """

    squares: float
    regret: float
    regret_squares: float
    largest_distance: float
    meats: Floats
    lone: int
    unidentified: list[Floats]
    shifts: list[Floats] = field(default_factory=list)

    def merge(self, other: "RowSums") -> "RowSums":
        self.squares += other.squares
        self.regret += other.regret
        self.regret_squares += other.regret_squares
        self.largest_distance = max(self.largest_distance, other.largest_distance)
        self.meats += other.meats
        self.lone += other.lone
        self.unidentified += other.unidentified
        self.shifts += other.shifts
        return self


def leave_rows_out(rows: Rows, curvature: Curvature, power: int | None, keep: bool) -> RowSums:
    """With a `power`, a second meat has each squared score divided by (1 - h) to that power."""
    return rows.reduce(
        partial(_block_sums, curvature, power, keep), RowSums.merge, "Leaving rows out"
    )


def _block_sums(curvature: Curvature, power: int | None, keep: bool, block: Block) -> RowSums:
    # Short runs of rows stay in the cache.
    scaling = curvature.whitening.scaling
    step = max((1 << 18) // (scaling.width - scaling.coded + 8), 64 * scaling.width)
    runs = (curvature.working(block.between(i, i + step)) for i in range(0, block.size, step))
    return reduce(RowSums.merge, (_row_sums(curvature, power, keep, run) for run in runs))


def _row_sums(curvature: Curvature, power: int | None, keep: bool, block: Block) -> RowSums:
    whitening, scaling = curvature.whitening, curvature.whitening.scaling
    out, weights = whitening.columns(block), scaling.row_weights(block)
    residuals, own = out[-2], out[-1]
    distances = own + curvature.distances(block) if curvature.distances else own
    rest = 1 - (leverages := weights * distances)
    lone = (rest <= curvature.tolerance).nonzero()[0]
    rest[lone] = np.inf
    held_out = residuals / rest
    squares = np.square(weights * held_out)
    factors = (
        [squares] if power is None else [squares, np.square(weights * residuals) / rest**power]
    )
    shifts = held_out * leverages * scaling.response_unit if keep else np.zeros(block.size)
    shifts[lone], shares = np.nan, squares * distances
    # Most such rows beside absorbed categories determine only an effect.
    listed = lone[own[lone] > 1e-12 * distances[lone]]
    return RowSums(
        float(np.einsum("i,i,i->", weights, residuals, residuals)),
        float(shares.sum()),
        float(np.einsum("i,i->", shares, shares)),
        float(own.max()),
        np.array([_products(scaling, block, out, own) for own in factors]),
        len(lone),
        [whitening.whiten(block.select(listed))[:, :-1]] if len(listed) else [],
        [shifts] * keep,
    )


def _products(scaling: Scaling, block: Block, columns: Floats, weights: Floats) -> Floats:
    """The weighted cross-products of the whitened `columns`, beside any that stay scattered."""
    coded, count = scaling.coded * (not scaling.expand), len(columns) - 1
    plain = Scaling(coded, np.zeros(count), np.ones(count), 1.0, False, not coded)
    own = Block(
        block.size, [columns[:-2].T], columns[-2], None, block.terms if coded else (), weights
    )
    # The kernel adds a column of ones.
    places = np.delete(np.arange(plain.width), coded)
    return np.asarray(block_cross_products(plain, own).gram[0][places][:, places])


def whitened_meat(whitening: Whitening, lower: Floats, threads: int | None = None) -> Floats:
    """One of the pass's meats as Σ s² z z': the kernel leaves scattered columns unwhitened."""
    meat, coded = symmetric(lower), whitening.scaling.coded
    if coded and not whitening.scaling.expand:
        corner = whitening.map[0, :coded, :coded]
        meat[:coded, :coded] = sandwich(corner, meat[:coded, :coded], threads)
        meat[coded:, :coded] = times(meat[coded:, :coded], corner, threads)
        meat[:coded, coded:] = meat[coded:, :coded].T
    return meat.take(whitening.kept, axis=0).take(whitening.kept, axis=1)
