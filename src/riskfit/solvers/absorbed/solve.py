"""Solve least squares with absorbed categories, and give the fit in the design's own columns."""

from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import symmetric, times
from riskfit.linalg.checksum import TrainingChecksum, make_checksum
from riskfit.linalg.cross_products import CrossProducts
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import make_whitening
from riskfit.losses import Loss
from riskfit.passes.block import Layout
from riskfit.passes.rows import Rows
from riskfit.solvers.absorbed.leverage import dummy_distances
from riskfit.solvers.absorbed.projection import Effects, Projection, project
from riskfit.solvers.absorbed.systems import Iterated, subtract_shared, transposed_times
from riskfit.solvers.absorbed.within import (
    Within,
    design_order,
    rescaled,
    within_block,
    within_rows,
    written_columns,
)
from riskfit.solvers.curvature import Curvature
from riskfit.solvers.limits import require_moderate, require_spare_rows
from riskfit.solvers.solution import Solution
from riskfit.solvers.squares import EPSILON, LeastSquares, scaled_products, solve_rounded


def solve_absorbed(rows: Rows, loss: Loss) -> Solution:
    """Three passes: the columns' own cross-products, their sums by level, and what is left."""
    layout = rows.layout
    scaling, products = scaled_products(rows.mapped(replace(layout, intercept=True), copy))
    require_moderate(scaling, loss)
    projection, effects = project_design(rows, scaling)
    left = within_rows(rows, effects)
    found = solve_rounded(left, rounding(layout, projection, scaling, products))
    require_spare_rows(rows.count, rank := projection.rank + found.whitening.rank)

    scaling, order = replace(scaling, exact=found.whitening.scaling.exact), design_order(layout)
    inner = rescaled(found.whitening, scaling)
    whitening = make_whitening(scaling, np.ascontiguousarray(inner.map[:, order][..., order]))
    unit = found.whitening.scaling.response_unit / scaling.response_unit
    tolerance = max(found.tolerance, 1e-8 if projection.system else 1e-10)
    squares = LeastSquares(whitening, products, found.squares * unit**2, tolerance)
    plain = whitening.predictor()
    checksum = make_checksum(layout, scaling, products, None)
    return Solution(
        loss,
        replace(plain, effects=_centred(layout, _combined(effects, plain))),
        whitening.aliased(layout),
        _with_probe(checksum, layout, projection, effects, squares, found),
        products.ranges,
        rank,
        squares.grid(True),
        least_squares=squares,
        curvature=Curvature(
            left,
            inner,
            tolerance,
            1 / squares.weight,
            partial(within_block, effects),
            parameters=rank,
        ),
        within=Within(projection, effects, inner, dummy_distances(rows, projection)),
    )


def project_design(rows: Rows, scaling: Scaling) -> tuple[Projection, Effects]:
    """Every absorbed category's effects on every column, as the scaling shifts them."""
    layout = rows.layout
    shift = np.append(np.zeros(layout.coded), scaling.shift)
    columns = partial(written_columns, layout.coded)
    return project(rows, range(len(layout.absorbed)), columns, shift)


def rounding(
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


def _with_probe(
    checksum: TrainingChecksum,
    layout: Layout,
    projection: Projection,
    effects: Effects,
    squares: LeastSquares,
    found: LeastSquares,
) -> TrainingChecksum:
    """With an arbitrary mix of the columns and effects that is zero on every training row.

    There is one if a column is aliased, or if no rows link some groups of levels.
    """
    whitening, order = squares.whitening, design_order(layout)
    scaling, aliased = whitening.scaling, layout.places[whitening.aliased(layout)]
    levels = sum(map(len, layout.absorbed)) - len(layout.absorbed) + 1
    if not len(aliased) and projection.rank == levels:
        return checksum
    sizes = np.sqrt(checksum.sums[0, aliased] / squares.weight)
    probe = np.zeros((2, layout.width))
    probe[0, aliased] = (2 + np.sin(np.arange(len(aliased)))) / np.where(sizes > 0, sizes, 1)
    if len(aliased) and whitening.rank:
        ratios = np.append(scaling.column_scales(), scaling.scale[-1])
        ratios /= np.append(1, found.whitening.scaling.scale)[order]
        gram = symmetric(found.products.gram[0])[order][:, order] * ratios * ratios[:, None]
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
