"""A fit at tuned strengths, and the least-squares one from which every loss starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import triangular_inverse
from riskfit.linalg.cross_products import CrossProducts, block_cross_products
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Loss, Squared
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds
from riskfit.passes.rows import Rows
from riskfit.penalties import Roughness
from riskfit.solvers.additive.pooled import with_pooled
from riskfit.solvers.additive.reml import WIDEST, tune
from riskfit.solvers.additive.system import Factor, PenalisedSystem, inverse_block, make_system
from riskfit.solvers.squares import first_pass, scaled_products, well_scaled

# Tuning stops with about this much of twice the log likelihood left to gain.
TOLERANCE = 1e-3


@dataclass(frozen=True, slots=True, eq=False)
class Tuned:
    """The `system` is the loss's quadratic approximation, scaled to a mean curvature of 1.

    Attributes:
        rows: A row of weight 0 plays no part.
        products: Their plain cross-products.
        dispersion: The scaled noise variance that the strengths were tuned for.
        curvature: The loss's mean curvature, which turns the strengths into the loss's units.
        width: How far the loss was smoothed when they were tuned.
    """

    rows: Rows
    loss: Loss
    products: CrossProducts
    system: PenalisedSystem
    factor: Factor
    predictor: Predictor
    dispersion: float
    curvature: float = 2.0
    width: float = 0.0

    @property
    def scaling(self) -> Scaling:
        return self.predictor.scaling

    @property
    def weight(self) -> float:
        """The rows' total scaled weight."""
        return float(self.products.gram[0, self.scaling.coded, self.scaling.coded])

    @property
    def parameters(self) -> float:
        return self.system.parameters(self.factor)


def tune_squares(
    rows: Rows,
    scaling: Scaling | None = None,
    start: Floats | None = None,
    tolerance: float = TOLERANCE,
) -> Tuned:
    """One pass. `start` has strengths to begin from, with 0 for those that are unknown."""
    return tune_system(rows, *_system(rows, scaling), start, tolerance)


def tune_system(
    rows: Rows,
    scaling: Scaling,
    products: CrossProducts,
    system: PenalisedSystem,
    start: Floats | None = None,
    tolerance: float = TOLERANCE,
) -> Tuned:
    system, factor = system.started(start)
    factor = tune(system, factor, tolerance, rows.runner.progress)
    predictor = system.predictor(scaling, factor)
    return Tuned(rows, Squared(), products, system, factor, predictor, _dispersion(system, factor))


def smoothed(fit: Tuned, multipliers: Mapping[str, float]) -> Tuned:
    """The minimum of the fit's system once its terms' strengths are multiplied, by label."""
    system, strengths = fit.system, fit.factor.strengths
    factors = np.array([multipliers.get(term.label, 1.0) for term, _ in system.matrices()])
    if (factors == 1).all():
        return fit
    greatest = system.balanced_strengths() * np.exp(WIDEST)
    factor = system.factor(np.minimum(strengths * factors, greatest))
    dispersion = _dispersion(system, factor) if fit.loss.power == 2 else fit.dispersion
    predictor = system.predictor(fit.scaling, factor)
    return replace(fit, factor=factor, predictor=predictor, dispersion=dispersion)


def _dispersion(system: PenalisedSystem, factor: Factor) -> float:
    squares = max(factor.squares - float(factor.penalties.sum()), 1e-14 * system.gram[-1, -1])
    return float(squares / max(system.count - system.parameters(factor), 1))


def squares_at(rows: Rows, other: Tuned) -> Tuned:
    """The least-squares fit to these rows, at the strengths that were tuned on others."""
    scaling, products, system = _system(rows, other.scaling)
    # Only what has no penalty can be aliased, and the intercept alone never is.
    if len(rows.layout.places) - system.penalised > rows.layout.intercept:
        system = system.started()[0]
    factor = system.factor(other.factor.strengths)
    predictor = system.predictor(scaling, factor)
    return replace(
        other, rows=rows, products=products, system=system, factor=factor, predictor=predictor
    )


def evidence(fit: Tuned, term: Roughness) -> float:
    """Twice the log likelihood that would be lost without a term whose penalty has full rank.

    With V its block of H⁻¹ and S its penalty, that is b'V⁻¹b/σ² + log|VS|.
    """
    inverse, own = inverse_block(fit.factor.map, term), fit.factor.map[-1, term.columns]
    strengths = fit.system.by_term(fit.factor.strengths)[fit.system.terms.index(term)]
    lower = np.block([[inverse, np.zeros((term.size, 1))], [own, 0]])
    map, pivot = triangular_inverse(lower, np.zeros(term.size + 1))
    penalty = np.log(strengths @ term.spectra).sum()
    return float(-pivot / fit.dispersion - 2 * np.log(map.diagonal()[:-1]).sum() + penalty)


def without_fold(rows: Rows, folds: Folds, fold: int) -> Rows:
    """The same rows, with no weight on those of one fold."""
    return rows.mapped(rows.layout, partial(_unweighted_fold, folds, fold))


def _unweighted_fold(folds: Folds, fold: int, block: Block) -> Block:
    kept = (folds.of(block) != fold).astype(np.float64)
    return replace(block, weights=kept if block.weights is None else kept * block.weights)


def _positive_weights(block: Block) -> int:
    return block.size if block.weights is None else int(np.count_nonzero(block.weights))


def _system(rows: Rows, scaling: Scaling | None) -> tuple[Scaling, CrossProducts, PenalisedSystem]:
    scaling, products = _products(rows, scaling)
    count = rows.reduce(_positive_weights, add) if rows.weighted else products.count
    return (
        scaling,
        products,
        with_pooled(make_system(rows.layout, products.gram[0], count), rows, scaling),
    )


def _products(rows: Rows, scaling: Scaling | None) -> tuple[Scaling, CrossProducts]:
    """In float64, since a penalty is no place for more digits."""
    if scaling is None:
        sampled, products = first_pass(rows)
        if well_scaled(sampled, products):
            return sampled, products
        scaling = replace(scaled_products(rows)[0], shift=sampled.shift, exact=False)
    return scaling, rows.reduce(partial(block_cross_products, scaling), CrossProducts.merge)
