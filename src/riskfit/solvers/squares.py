"""Least squares from cross-products: in float64 where that keeps the digits, else double-double."""

from dataclasses import dataclass, replace
from functools import partial
from math import log, sqrt
from operator import add
from typing import cast

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.errors import RiskfitError
from riskfit.linalg.algebra import STRIP, blocked_inverse_factor, inverse_factor, symmetric, times
from riskfit.linalg.cross_products import CrossProducts, block_cross_products
from riskfit.linalg.scaling import Scaling, exact_scaling, sampled_scaling
from riskfit.linalg.whitening import Whitening, make_whitening
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import Rows
from riskfit.risk.histogram import Grid, make_grid
from riskfit.solvers.limits import refuse_exact_fit, require_spare_rows

EPSILON = 2.0**-53
# Rows times width squared below which double-double costs nothing that anyone would notice.
SMALL = 1 << 21
# Past this width a double-double factor takes seconds, so float64 is trusted further.
WIDE = 600


@dataclass(frozen=True, slots=True, eq=False)
class LeastSquares:
    """A least-squares fit. Its coefficients are the last row of the `whitening`'s map.

    `squares` is the residual sum of squares in scaled units, found by subtraction and so good
    only as a guide. A leverage within `tolerance` of 1 cannot be told from 1.
    """

    whitening: Whitening
    products: CrossProducts
    squares: float
    tolerance: float

    @property
    def weight(self) -> float:
        """The rows' total scaled weight."""
        ones = self.whitening.scaling.coded
        return float(self.products.gram[0, ones, ones])

    @property
    def mean(self) -> float:
        """The scaled response's weighted mean."""
        return float(self.products.gram[0, -1, self.whitening.scaling.coded]) / self.weight

    @property
    def total_squares(self) -> float:
        """The scaled response's uncentred sum of squares."""
        return float(self.products.gram[0, -1, -1])

    @property
    def mean_square(self) -> float:
        """About the mean squared scaled residual, and never zero."""
        return max(self.squares, 1e-32 * self.total_squares, 1e-100) / self.weight

    def grid(self, intercept: bool) -> Grid:
        """Where the predictions and residuals lie, in the response's units."""
        explained = (self.total_squares - self.squares * intercept) / self.weight - self.mean**2
        scaled = make_grid(self.mean, sqrt(max(explained, 0)), sqrt(self.mean_square))
        return scaled.unscaled(self.whitening.scaling)


def solve_squares(rows: Rows) -> LeastSquares:
    """One pass; two where float64 is not enough; and more past a condition number of 1e8."""
    refuse_exact_fit(rows)
    solution = solve_rounded(rows)
    rank = solution.whitening.rank
    require_spare_rows(rows.count, rank)
    aliased = rank < len(rows.layout.places)
    if aliased and rows.weighted and rank < solve_rounded(rows.unweighted()).whitening.rank:
        raise RiskfitError(
            "The weights are too uneven: a few rows outweigh the others so far that some columns "
            "cannot be told apart. Cap the largest weights."
        )
    return solution


def solve_rounded(rows: Rows, rounding: Floats | float = 0.0) -> LeastSquares:
    """For columns that were computed, each with a norm of `rounding` that is no real variation."""
    layout, threads = rows.layout, rows.runner.threads
    scaling, products = scaled_products(rows)
    if not scaling.exact:
        map, squares = _factor(layout, scaling, products, rounding, threads)
        inflation = _inflation(products, map)
        if _accurate(layout, scaling, products, map, squares, inflation):
            tolerance = max(1e-10, 100 * EPSILON * float(inflation.max()))
            return LeastSquares(make_whitening(scaling, map, threads), products, squares, tolerance)
        scaling, products = _exact_pass(rows, scaling, products)
    map, squares = _factor(layout, scaling, products, rounding, threads)
    tolerance = 1e-13
    if not scaling.expand:
        # Scattered columns get their leverage from a float64 quadratic form.
        inflation = _inflation(products, map[:, : layout.coded]).max()
        if inflation > (1e7 if layout.width > WIDE else 1e5):
            scaling = replace(scaling, expand=True)
        else:
            tolerance = max(tolerance, 100 * EPSILON * float(inflation))
    whitening = make_whitening(scaling, map, threads)
    # Even double-double cross-products lose the square of the condition number.
    error = min(float(_inflation(products, map).max()) * 2.0**-99, 1e-2)
    for _ in range(int(log(1e-14) / log(error)) if error else 0):
        map[:, -1] = whitening.predictor(
            rows.reduce(partial(_gradient, whitening), add)
        ).combination
    return LeastSquares(whitening, products, squares, max(tolerance, 10 * error))


def _gradient(whitening: Whitening, block: Block) -> Floats:
    """Σw·e·z, which is the step from an inexact solution to the exact one."""
    total = np.zeros(whitening.rank)
    for chunk in block.chunks(whitening.scaling.width):
        whitened, weights = whitening.whiten(chunk).T, whitening.scaling.weights(chunk)
        total += times(whitened[:-1], whitened[-1:] * (1 if weights is None else weights), 1)[:, 0]
    return total


def first_pass(rows: Rows) -> tuple[Scaling, CrossProducts]:
    """Cross-products in float64. In rows that no survey has counted, a gap ends the pass."""
    scaling = rows.first(partial(sampled_scaling, rows.layout))
    summarise = partial(block_cross_products, scaling)
    stop = None if rows.known_count else lambda products: not products.finite()
    return scaling, rows.reduce(summarise, CrossProducts.merge, stop=stop)


def scaled_products(rows: Rows) -> tuple[Scaling, CrossProducts]:
    """Cross-products under a scaling that neither overflows nor underflows."""
    layout = rows.layout
    if layout.valued and 0 < rows.first(_least_interaction) < 1e-120:
        raise RiskfitError(
            "A number in an interaction with a category is too small to square. Use smaller units."
        )
    scaling, products = rows.once(first_pass)
    if rows.count * layout.width**2 <= SMALL or not well_scaled(scaling, products):
        scaling, products = _exact_pass(rows, scaling, products)
    return scaling, products


def _least_interaction(block: Block) -> float:
    """The size of the smallest column that multiplies a category. These are not rescaled."""
    sizes = (max(v.max(), -v.min()) for _, v in block.terms if v is not None)
    return float(min(filter(None, sizes), default=0))


def well_scaled(scaling: Scaling, products: CrossProducts) -> bool:
    with np.errstate(over="ignore"):
        sizes = np.abs(products.ranges - scaling.shift).max(axis=0) * scaling.scale
    return products.finite() and bool(((sizes == 0) | ((sizes > 1e-30) & (sizes < 1e30))).all())


def _exact_pass(
    rows: Rows, scaling: Scaling, products: CrossProducts
) -> tuple[Scaling, CrossProducts]:
    scaling = exact_scaling(rows.layout, products.ranges, scaling.weight_scale)
    products = rows.reduce(
        partial(block_cross_products, scaling), CrossProducts.merge, "Fitting exactly"
    )
    if not products.finite():
        raise RiskfitError(
            "The weights, or a number in an interaction with a category, are too large to square. "
            "Use larger units."
        )
    return scaling, products


def _factor(
    layout: Layout,
    scaling: Scaling,
    products: CrossProducts,
    rounding: Floats | float,
    threads: int | None,
) -> tuple[Floats, float]:
    """The inverse factor in the kernels' order, without the columns that the formula's aliases."""
    gram, noise = products.gram, _noise(layout, scaling, products)
    noise[np.arange(layout.width) != layout.coded] += rounding * np.append(
        np.ones(layout.coded), scaling.scale
    )

    def factor(gram: Floats, noise: Floats) -> tuple[Floats, float]:
        if scaling.exact or len(noise) <= STRIP + 32:
            map, pivots = inverse_factor(gram, noise, 1)
        else:
            map, pivots = blocked_inverse_factor(gram, noise, threads)
        return map, max(float(pivots[0]), 0.0)

    # Infinite noise drops a column, and this much cannot overflow when it is squared.
    drop = 1e100
    if not layout.intercept:
        noise[layout.coded] = drop
    map, squares = factor(gram, noise)
    places = layout.places
    lost = (map[0].diagonal() == 0) & (gram[0].diagonal() > 0)
    if lost[places].any() and (np.diff(places) < 0).any():
        full, order = symmetric(gram), np.append(places, layout.width - 1)
        if layout.valued or lost[layout.coded + 1 : -1].any():
            noise[_determined_by_levels(layout, full, noise)] = drop
        in_order, _ = factor(np.ascontiguousarray(full[:, order][..., order]), noise[order])
        aliased = np.ones(layout.width, bool)
        aliased[order] = in_order[0].diagonal() == 0
        map, squares = factor(gram, np.where(aliased, drop, 0.0))
    return map, squares


def _determined_by_levels(layout: Layout, gram: Floats, noise: Floats) -> Integers:
    """The numbers that the categories' levels determine.

    Kept in place of a level, such a number would seem to have an effect, and even a small p-value.
    """
    levels = [layout.coded] * layout.intercept + list(layout.indicators)
    numbers = np.setdiff1d(layout.places, levels)
    if not (layout.indicators and len(numbers)):
        return numbers[:0]
    order = np.append(levels, numbers)
    gram, noise = np.ascontiguousarray(gram[:, order][..., order]), noise[order]
    inverse, remainders = inverse_factor(gram, noise, len(numbers))
    rounding = np.einsum("ij,j->i", np.abs(inverse[0, len(levels) :]), noise)
    return cast(Integers, numbers[remainders <= rounding**2])


def _noise(layout: Layout, scaling: Scaling, products: CrossProducts) -> Floats:
    """How much of each column could be rounding: in the data, or in the sums."""
    norms = np.sqrt(products.gram[0].diagonal())
    if not scaling.exact:
        return cast(Floats, 1e-6 * norms)
    noise = 1.4e-14 * norms
    offsets = np.abs(scaling.shift) * scaling.scale
    # A constant column is shifted to zero, whatever its size.
    noise[layout.coded + 1 :] += 4e-15 * norms[layout.coded] * np.minimum(offsets, 1e30)
    return cast(Floats, noise)


def _inflation(products: CrossProducts, map: Floats) -> Floats:
    """Each column's variance inflation, among as many columns as `map` has rows."""
    factor = map[0, : products.gram.shape[1] - 1]
    inflation: Floats = np.einsum("ij,ij->j", factor, factor) * products.gram[0].diagonal()
    return inflation


def _accurate(
    layout: Layout,
    scaling: Scaling,
    products: CrossProducts,
    map: Floats,
    squares: float,
    inflation: Floats,
) -> bool:
    """Whether float64 sums leave about 13 digits in every coefficient that noise does not swamp.

    Rounding the cross-products moves coefficient j by about ε·sqrt(A_jj·inflation)·size, where
    size is that of the terms which add up to the residual.
    """
    wide = layout.width > WIDE
    diagonal = products.gram[0].diagonal()
    lost = ((map[0].diagonal() == 0) & (diagonal > 0))[layout.places]
    # Counts are exact, so an indicator that seems aliased is.
    if lost.any() and not (wide and not layout.valued and layout.places[lost].max() < layout.coded):
        return False
    combination, factor = map[0, -1], map[0, :-1]
    size, worst = sqrt(np.einsum("i,i,i->", combination, combination, diagonal)), inflation.max()
    if worst > (1e7 if wide else 1e4) or squares < 1e-10 * size**2:
        return False
    # The intercept is the prediction at the origin, to which shifted columns may cancel.
    origin = np.concatenate([np.zeros(layout.coded), [1.0], -scaling.shift * scaling.scale])
    values = np.abs(combination)
    values[layout.coded] = abs((combination * origin).sum())
    spreads = np.sqrt(np.einsum("ij,ij->j", factor, factor))
    spreads[layout.coded] = sqrt((np.einsum("ij,j->i", factor, origin) ** 2).sum())
    errors = EPSILON * sqrt(worst) * size * spreads
    # Where rows repeat, so do their roundings, and the error is up to five times this estimate.
    allowed = (1e-10 if wide else 2e-14) * np.maximum(values, sqrt(squares) * spreads)
    return bool((errors <= allowed)[layout.places].all())
