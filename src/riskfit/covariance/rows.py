"""A pass that leaves out each row of a weighted least-squares problem in turn."""

from dataclasses import dataclass, field, fields
from functools import partial, reduce
from math import nan
from operator import iadd
from typing import Any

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
class ScoreSums:
    """Sums over `count` rows or clusters, each of which moves the fit by d when it is left out.

    Attributes:
        meats: The jackknife's Σdd', and any other meat. The rows' are as the kernels leave them.
        regret: Σ|d|², the jackknife's trace.
        regret_squares: Σ|d|⁴.
        largest_distance: The rows' largest z'z.
        lone: How many directions a single one of them determines.
        unidentified: Those directions, apart from any eliminated effects'.
        squares: For rows, Σwe².
        shifts: If they are kept, how far the predictions fall without their rows or clusters.
        largest_leverage: For clusters, the largest sum of one's wz'z.
    """

    count: int
    meats: Floats
    regret: float = nan
    regret_squares: float = nan
    largest_distance: float = 0.0
    lone: int = 0
    unidentified: list[Floats] = field(default_factory=list)
    squares: float = 0.0
    shifts: list[Any] = field(default_factory=list)
    largest_leverage: float = 0.0

    def merge(self, other: "ScoreSums") -> "ScoreSums":
        for name in (own.name for own in fields(self)):
            join: Any = max if name.startswith("largest") else iadd
            setattr(self, name, join(getattr(self, name), getattr(other, name)))
        return self


def leave_rows_out(rows: Rows, curvature: Curvature, power: int | None, keep: bool) -> ScoreSums:
    """With a `power`, a second meat has each squared score divided by (1 - h) to that power."""
    summarise = partial(_block_sums, curvature, power, keep)
    return rows.reduce(summarise, ScoreSums.merge, "Leaving rows out")


def _block_sums(curvature: Curvature, power: int | None, keep: bool, block: Block) -> ScoreSums:
    # Short runs of rows stay in the cache.
    scaling = curvature.whitening.scaling
    step = max((1 << 20) // (scaling.width - scaling.coded + 8), 64 * scaling.width)
    runs = (curvature.working(block.between(i, i + step)) for i in range(0, block.size, step))
    return reduce(ScoreSums.merge, (_row_sums(curvature, power, keep, run) for run in runs))


def _row_sums(curvature: Curvature, power: int | None, keep: bool, block: Block) -> ScoreSums:
    whitening, scaling = curvature.whitening, curvature.whitening.scaling
    out, weights = whitening.columns(block), scaling.row_weights(block)
    residuals, own = out[-2], out[-1]
    distances = own + curvature.distances(block) if curvature.distances else own
    rest = 1 - (leverages := weights * distances)
    lone = (rest <= curvature.tolerance).nonzero()[0]
    rest[lone] = np.inf
    held_out = residuals / rest
    squares = np.square(weights * held_out)
    others = [] if power is None else [np.square(weights * residuals) / rest**power]
    shifts = held_out * leverages * scaling.response_unit if keep else np.zeros(block.size)
    shifts[lone], shares = np.nan, squares * distances
    # Most such rows beside absorbed categories determine only an effect.
    listed = lone[own[lone] > 1e-12 * distances[lone]]
    return ScoreSums(
        block.size,
        np.array([_products(scaling, block, out, own) for own in (squares, *others)]),
        float(shares.sum()),
        float(np.einsum("i,i->", shares, shares)),
        float(own.max()),
        len(lone),
        [whitening.whiten(block.select(listed))[:, :-1]] if len(listed) else [],
        float(np.einsum("i,i,i->", weights, residuals, residuals)),
        [shifts] * keep,
    )


def _products(scaling: Scaling, block: Block, columns: Floats, weights: Floats) -> Floats:
    """The weighted cross-products of the whitened `columns`, beside any that stay scattered."""
    coded, count = scaling.coded * (not scaling.expand), len(columns) - 1
    plain = Scaling(coded, np.zeros(count), np.ones(count), 1.0, False, not coded)
    terms = block.terms if coded else ()
    own = Block(block.size, [columns[:-2].T], columns[-2], None, terms, weights)
    # The kernel adds a column of ones.
    places = np.delete(np.arange(plain.width), coded)
    return np.asarray(block_cross_products(plain, own).gram[0][places][:, places])


def whitened_meat(whitening: Whitening, lower: Floats) -> Floats:
    """One of the pass's meats as Σ s² z z': the kernel leaves scattered columns unwhitened."""
    meat, coded = symmetric(lower), whitening.scaling.coded
    if coded and not whitening.scaling.expand:
        corner = whitening.map[0, :coded, :coded]
        meat[:coded, :coded] = sandwich(corner, meat[:coded, :coded])
        meat[coded:, :coded] = times(meat[coded:, :coded], corner)
        meat[:coded, coded:] = meat[coded:, :coded].T
    return meat.take(whitening.kept, axis=0).take(whitening.kept, axis=1)
