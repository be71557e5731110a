"""Solve least squares with absorbed categories, and give the fit in the design's own columns."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.linalg.algebra import symmetric, times
from riskfit.linalg.checksum import TrainingChecksum, make_checksum
from riskfit.linalg.cross_products import CrossProducts, block_cross_products
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import make_whitening
from riskfit.losses import Loss
from riskfit.passes.block import Layout
from riskfit.passes.rows import Rows
from riskfit.solvers.absorbed.leverage import dummy_distances
from riskfit.solvers.absorbed.projection import Effects, Projection, project
from riskfit.solvers.absorbed.systems import Iterated, subtract_shared, transposed_times
from riskfit.solvers.absorbed.within import make_within, within_places, within_rows, written_columns
from riskfit.solvers.additive.curvature import squares_curvature
from riskfit.solvers.additive.solve import smooth_fits, with_prior
from riskfit.solvers.additive.system import make_system
from riskfit.solvers.additive.tuned import Tuned, smoothed, tune_system
from riskfit.solvers.curvature import Curvature
from riskfit.solvers.limits import require_moderate, require_spare_rows
from riskfit.solvers.solution import Solution
from riskfit.solvers.squares import EPSILON, LeastSquares, scaled_products, solve_rounded


def solve_absorbed(rows: Rows, loss: Loss, multipliers: Mapping[str, float]) -> Solution:
    """Three passes: the columns' own cross-products, their sums by level, and what is left."""
    layout = rows.layout
    scaling, products = scaled_products(rows.mapped(replace(layout, intercept=True), copy))
    require_moderate(scaling, loss)
    shift = np.append(np.zeros(layout.coded), scaling.shift)
    columns = partial(written_columns, layout.coded, False)
    projection, effects = project(rows, range(len(layout.absorbed)), columns, shift)
    left, noise = within_rows(rows, effects), _rounding(layout, projection, scaling, products)
    if layout.smooths:
        fit = _tuned(rows, left, scaling, products, noise, rows.count - projection.rank)
        fit = smoothed(fit, multipliers)
        gram = fit.system.add_penalties(symmetric(fit.system.gram), fit.factor.strengths)
        curvature, smooths = with_prior(fit, squares_curvature(fit)), smooth_fits(fit, False)
        own, residual = fit.parameters, fit.dispersion * (fit.system.count - fit.parameters)
    else:
        found = solve_rounded(left, noise)
        scaling = replace(scaling, exact=found.whitening.scaling.exact)
        order, ratios = _conversion(layout, found.whitening.scaling, scaling)
        gram = symmetric(found.products.gram[0])[order][:, order] * ratios * ratios[:, None]
        map = np.ascontiguousarray(found.whitening.map[:, order][..., order] / ratios)
        map[:, -1] *= ratios[-1]
        curvature = Curvature(rows, make_whitening(scaling, map), found.tolerance, 1 / found.weight)
        own, residual, smooths = found.whitening.rank, found.squares * ratios[-1] ** 2, ()
    require_spare_rows(rows.count, ceil(rank := projection.rank + own))

    whitening, plain = curvature.whitening, curvature.whitening.predictor()
    tolerance = max(curvature.tolerance, 1e-8 if projection.system else 1e-10)
    squares = LeastSquares(whitening, products, residual, tolerance)
    curvature, within = make_within(
        replace(curvature, tolerance=tolerance, parameters=rank),
        projection,
        effects,
        dummy_distances(rows, projection),
    )

    def with_effects(own: Predictor) -> Predictor:
        return replace(own, effects=_centred(layout, _combined(effects, own)))

    return Solution(
        loss,
        with_effects(plain),
        whitening.aliased(layout),
        _checksum(layout, projection, effects, squares, gram),
        products.ranges,
        rank,
        squares.grid(True),
        least_squares=squares,
        curvature=curvature,
        smooths=smooths,
        smoother=(lambda own: with_effects(smoothed(fit, own).predictor)) if smooths else None,
        within=within,
    )


def _tuned(
    rows: Rows, left: Rows, scaling: Scaling, products: CrossProducts, noise: Floats, spare: int
) -> Tuned:
    """Tune the curves on what the effects leave, which has `spare` degrees of freedom."""
    require_spare_rows(rows.count, rows.count - spare + 1)
    layout, scaling = rows.layout, replace(scaling, exact=False)
    scale, order = np.append(np.ones(layout.coded), scaling.scale), within_places(layout)
    own = replace(scaling, coded=0, shift=np.zeros(len(scale)), scale=scale, expand=True)
    gram = symmetric(left.reduce(partial(block_cross_products, own), CrossProducts.merge).gram[0])
    real = gram.diagonal() > np.append(np.inf, noise * scale) ** 2
    gram, real = np.tril((gram * real * real[:, None])[order][:, order]), real[order]
    # A term that the effects determine is dropped whole, and has no say in the likelihood.
    terms = tuple(
        term if real[term.columns].any() else replace(term, spectra=0 * term.spectra, curve=False)
        for term in layout.smooths
    )
    # The curves are centred over the rows themselves, since the effects hold the constant.
    system = make_system(replace(layout, intercept=True, smooths=terms), products.gram[0], spare)
    system.dropped[layout.coded] = True
    for term in layout.smooths:
        system.dropped[term.columns] = not real[term.columns].any()
    return tune_system(rows, scaling, products, replace(system, gram=gram))


def _conversion(layout: Layout, within: Scaling, scaling: Scaling) -> tuple[Integers, Floats]:
    """Where the design's columns are among the within rows', and the ratios of their scales."""
    order, scales = within_places(layout), np.append(scaling.column_scales(), scaling.scale[-1])
    return order, scales / np.append(1, within.scale)[order]


def _rounding(
    layout: Layout, projection: Projection, scaling: Scaling, products: CrossProducts
) -> Floats:
    """The norm that rounding may leave of each written column, if the effects determine it."""
    share = EPSILON * (64 + min(int(layout.absorbed[projection.which[0]].max()), 1 << 18))
    if projection.system:
        share = 1e-7 if isinstance(projection.system, Iterated) else 1e-10
    norms = np.sqrt(products.gram[0].diagonal())
    offsets = np.append(np.zeros(layout.coded), np.abs(scaling.shift)) * norms[layout.coded]
    sizes = np.delete(norms, layout.coded) / np.append(np.ones(layout.coded), scaling.scale)
    return np.asarray(share * sizes + 4e-15 * offsets)


def _combined(effects: Effects, predictor: Predictor) -> list[Floats]:
    """Each category's effects on the predictor's combination of columns, in the block's order."""
    scaling = predictor.scaling
    factors = np.delete(predictor.combination[0], scaling.coded) * scaling.response_unit
    factors *= np.append(np.ones(scaling.coded), scaling.scale)
    found = dict(zip(effects.which, effects.tables, strict=True))
    return [np.einsum("ij,j->i", found[k], factors) for k in sorted(found)]


def _centred(layout: Layout, effects: list[Floats]) -> tuple[Floats, ...]:
    """The first category takes the others' means over the rows. Each ends with its own mean."""
    means = [np.average(e, weights=n) for e, n in zip(effects, layout.absorbed, strict=True)]
    moves = [sum(means[1:]), *(-mean for mean in means[1:])]
    return tuple(
        np.append(e, mean) + move for e, mean, move in zip(effects, means, moves, strict=True)
    )


def _checksum(
    layout: Layout, projection: Projection, effects: Effects, squares: LeastSquares, gram: Floats
) -> TrainingChecksum:
    """With an arbitrary mix of the columns and effects that is zero on every training row.

    There is one if a column is aliased, or if no rows link some groups of levels. `gram` is the
    matrix that was whitened.
    """
    whitening = squares.whitening
    scaling, aliased = whitening.scaling, layout.places[whitening.aliased(layout)]
    checksum = make_checksum(layout, scaling, squares.products, None)
    levels = sum(map(len, layout.absorbed)) - len(layout.absorbed) + 1
    if not len(aliased) and projection.rank == levels:
        return checksum
    sizes = np.sqrt(checksum.sums[0, aliased] / squares.weight)
    probe = np.zeros((2, layout.width))
    probe[0, aliased] = (2 + np.sin(np.arange(len(aliased)))) / np.where(sizes > 0, sizes, 1)
    if len(aliased) and whitening.rank:
        probe += whitening.combine(
            -times(times(probe[:1], gram), whitening.map[0, whitening.kept])[0]
        )
    values = _combined(effects, Predictor(scaling, probe))
    if projection.rank < levels:
        for k, own in zip(projection.which, _unlinked(projection), strict=True):
            values[k] += own * scaling.response_unit
    return replace(checksum, probe=probe, probe_effects=_centred(layout, values))


def _unlinked(projection: Projection) -> list[Floats]:
    """Arbitrary effects that sum to zero on every training row, from v - S⁻Sv."""
    system, shares, totals = projection.system, projection.shares, projection.totals
    assert system is not None
    mix = np.random.default_rng(0).standard_normal((int(projection.starts[-1]), 1))
    means = np.zeros((len(totals), 1))
    subtract_shared(means, shares, mix)
    right = projection.own @ mix + transposed_times(shares, means, totals)
    mix -= system.solve(right, totals.sum(keepdims=True))
    means[:] = 0
    subtract_shared(means, shares, mix)
    return [means[:, 0], *np.split(mix[:, 0], projection.starts[1:-1])]
