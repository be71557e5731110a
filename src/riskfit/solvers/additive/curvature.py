"""A tuned fit as the weighted least-squares problem that hold-outs and covariances work on."""

from dataclasses import replace
from functools import partial
from math import inf
from operator import add

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import column_products
from riskfit.linalg.cross_products import CrossProducts, block_cross_products
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import Whitening
from riskfit.losses import Differentiable, Family, PiecewiseLinear
from riskfit.passes.block import Block
from riskfit.solvers.additive.descent import with_response
from riskfit.solvers.additive.pooled import PooledSystem, with_pooled
from riskfit.solvers.additive.tuned import Tuned
from riskfit.solvers.curvature import (
    NEGLIGIBLE,
    Curvature,
    Slopes,
    density_bandwidth,
    family_slopes,
    quantile_slopes,
    smooth_slopes,
)
from riskfit.solvers.profile import Profile

# A leverage this near 1 is 1. A penalty keeps all but ordinary columns' leverages well below it.
LEVERAGE_TOLERANCE = 1e-8


def penalised_whitening(scaling: Scaling, map: Floats) -> Whitening:
    """Coordinates in which the cross-products plus the penalty are the identity."""
    coded = scaling.coded
    coupling = np.zeros(0) if scaling.expand else column_products(map[:coded, :coded])
    both = np.zeros((2, *map.shape))
    both[0] = map
    return Whitening(scaling, both, map.diagonal()[:-1].nonzero()[0], coupling)


def squares_curvature(fit: Tuned) -> Curvature:
    whitening = penalised_whitening(fit.scaling, fit.factor.map)
    return Curvature(
        fit.rows,
        whitening,
        LEVERAGE_TOLERANCE,
        1 / fit.weight,
        dispersion=fit.dispersion,
        parameters=fit.parameters,
    )


def loss_curvature(fit: Tuned, profile: Profile) -> tuple[Tuned, Curvature | None]:
    """The fit with the loss's own Hessian in its system, and that curvature if it has one."""
    slopes, scaling, layout = _slopes(fit, profile), fit.scaling, fit.rows.layout
    if slopes is None:
        return fit, None
    working = partial(_working, fit.predictor, slopes, fit.parameters / fit.system.count)
    mean = fit.rows.reduce(partial(_total_weight, partial(working, 1.0)), add)
    mean *= scaling.weight_scale / fit.weight
    if not 0 < mean < inf:
        return fit, None
    unshifted = replace(scaling, shift=np.append(scaling.shift[:-1], 0))
    rows = fit.rows.mapped(layout, partial(working, mean))
    gram = rows.reduce(partial(block_cross_products, unshifted), CrossProducts.merge).gram[0]
    gram[-1] = 0
    system = with_pooled(replace(fit.system, gram=gram), rows, unshifted)
    if isinstance(system, PooledSystem):
        system.levels[:, -1] = 0
    factor = system.factor(fit.factor.strengths * (fit.curvature / mean))
    if ((factor.map.diagonal() == 0) != system.dropped).any():
        return fit, None
    fit = replace(fit, system=system, factor=factor, curvature=mean)
    return fit, Curvature(
        rows,
        penalised_whitening(unshifted, factor.map),
        LEVERAGE_TOLERANCE,
        mean / (2 * fit.weight),
        partial(working, mean),
        fit.dispersion,
        parameters=fit.parameters,
    )


def _slopes(fit: Tuned, profile: Profile) -> Slopes | None:
    if isinstance(fit.loss, Family):
        return partial(family_slopes, fit.loss)
    if isinstance(fit.loss, Differentiable):
        return partial(smooth_slopes, fit.loss)
    if not isinstance(fit.loss, PiecewiseLinear):
        return None
    bandwidth, share = density_bandwidth(profile.residuals, fit.system.count)
    noise = 3e-3 * profile.residuals.typical()
    return (
        partial(quantile_slopes, fit.loss, bandwidth, share, noise) if bandwidth > noise else None
    )


def _working(
    predictor: Predictor, slopes: Slopes, leverage: float, mean: float, block: Block
) -> Block:
    predictions = block.predictions(predictor.residuals(block))
    first, second = slopes(predictions, np.full(block.size, leverage))
    second = np.maximum(second, NEGLIGIBLE * mean)
    weights = second / mean if block.weights is None else block.weights * (second / mean)
    return with_response(block, first / second, weights)


def _total_weight(working: "partial[Block]", block: Block) -> float:
    weights = working(block).weights
    assert weights is not None
    return float(weights.sum())
