"""The first `System` of every fit, which is least squares: its scaling, aliasing and precision.

Cross-products are in float64 where that keeps the digits, and otherwise in double-double.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import log, sqrt
from operator import add
from typing import cast

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Floats, Integers
from riskfit.errors import RiskfitError
from riskfit.linalg.algebra import inverse_factor, inverse_of_factor, symmetric, times
from riskfit.linalg.cross_products import CrossProducts, block_cross_products, first_pass
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling, exact_scaling
from riskfit.linalg.whitening import Whitening, make_whitening
from riskfit.passes.block import Block, Layout
from riskfit.passes.folds import Selection
from riskfit.passes.rows import Rows
from riskfit.passes.shared import Pass, Passes, after
from riskfit.solvers.elimination import make_within
from riskfit.solvers.further_levels import Iterated
from riskfit.solvers.system import DROP, Factor, Products, Reduced, System, block_products

EPSILON = 2.0**-53


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """A system's `factor`, at moderate strengths. The system has found its aliased columns.

    Attributes:
        probe: Is zero on every row with weight, and not on a row whose prediction those leave
            undetermined. It is None if nothing is aliased.
        tolerance: A leverage this near 1 cannot be told from 1.
        delicate: Whether Newton's steps need double-double arithmetic too.
    """

    factor: Factor
    probe: Predictor | None
    tolerance: float
    delicate: bool

    @cached_property
    def whitening(self) -> Whitening:
        return make_whitening(self.factor.system.structure.scaling, self.factor.map)


def scaled_products(rows: Rows, may_be_exact: bool) -> tuple[Scaling, CrossProducts]:
    """Cross-products under a scaling that neither overflows nor underflows."""
    layout = rows.layout
    if layout.valued and 0 < rows.first(_least_interaction) < 1e-120:
        raise RiskfitError(
            "A number in an interaction with a category is too small to square. Use smaller units."
        )
    sampled, products = rows.once(first_pass)
    small = may_be_exact and rows.count * layout.width**2 <= thresholds.DOUBLE_DOUBLE_WORK
    with np.errstate(over="ignore"):
        sizes = np.abs(products.ranges - sampled.shift).max(axis=0) * sampled.scale
    moderate = (sizes == 0) | ((sizes > 1e-30) & (sizes < 1e30))
    if not small and products.finite() and moderate.all():
        return sampled, products
    scaling = exact_scaling(layout, products.ranges, sampled.weight_scale)
    scaling = scaling if may_be_exact else replace(scaling, shift=sampled.shift, exact=False)
    summarise = partial(block_cross_products, scaling)
    products = rows.reduce(summarise, CrossProducts.merge, "Fitting exactly")
    if not products.finite():
        raise RiskfitError(
            "The weights, or a number in an interaction with a category, are too large to square. "
            "Use larger units."
        )
    return scaling, products


def _least_interaction(block: Block) -> float:
    """The size of the smallest column that multiplies a category. These are not rescaled."""
    sizes = (max(v.max(), -v.min()) for _, v in block.terms if v is not None)
    return float(min(filter(None, sizes), default=0))


def least_squares(
    system: System, selection: Selection, ranges: Floats | None = None, threads: int | None = 1
) -> Passes[LeastSquares]:
    """Factor the system of the selected rows. It takes passes only where float64 is not enough.

    Given the columns' `ranges`, the aim is 13 digits, and the scaling may change. Else it is 10.
    """
    layout, scaling = system.structure.layout, system.structure.scaling
    wide = layout.width > thresholds.WIDE_COLUMNS
    ranges = None if layout.absorbed else ranges
    if not scaling.exact:
        factor, probe = _factored(system, threads)
        inflations = _inflation(factor)
        if layout.is_tuned or _accurate(factor, inflations, wide or ranges is None):
            # A penalty keeps all but ordinary columns' leverages well below 1.
            least = 1e-8 if layout.is_tuned or layout.absorbed[1:] else 1e-10
            rounding = 0 if layout.is_tuned else 100 * EPSILON * float(inflations.max())
            return LeastSquares(factor, probe, max(least, rounding), False)
        if ranges is not None:
            scaling = exact_scaling(layout, ranges, scaling.weight_scale)
        system = system.having(scaling=replace(scaling, exact=True))
        if not layout.absorbed:
            structure = system.structure
            summarise = partial(block_products, structure.scaling, structure.categories)
            products = yield Pass(after(selection.weighted, summarise), Products.merge)
            system = replace(system, products=products)
    system = yield from with_more_digits(system, selection.weighted)
    factor, probe = _factored(system, threads)
    inflation = float(_inflation(factor).max())
    tolerance = 1e-8 if layout.absorbed[1:] else 1e-10 if layout.absorbed else 1e-13
    scaling = system.structure.scaling
    if not scaling.expand:
        # Scattered columns get their leverage from a float64 quadratic form.
        coded = float(_inflation(factor, layout.coded).max())
        if coded > (1e7 if wide else 1e5):
            expanded = factor.system.having(scaling=replace(scaling, expand=True))
            factor = replace(factor, system=expanded)
        else:
            tolerance = max(tolerance, 100 * EPSILON * coded)
    # Even double-double cross-products lose the square of the condition number.
    error = min(inflation * 2.0**-99, 1e-2)
    delicate = inflation > 1e5 or factor.squares < 1e-10 * _size(factor) ** 2
    found = LeastSquares(factor, probe, max(tolerance, 10 * error), delicate)
    for _ in range(int(log(1e-14) / log(error)) if error and not layout.absorbed else 0):
        gradient = after(selection.weighted, partial(_gradient, found.whitening))
        factor.map[:, -1] = found.whitening.predictor((yield Pass(gradient, add))).combination
    return found


def with_more_digits(system: System, working: Callable[[Block], Block]) -> Passes[System]:
    """If it is exact, with a pass over what any absorbed effects leave of its `working` rows."""
    structure = system.structure
    if not (structure.scaling.exact and system.levels):
        return system
    scaling = structure.scaling if system.centre is None else structure.scaling.for_residuals()
    within = make_within(scaling, False, system.reduced(np.zeros(0)).effects)
    summarise = after(within, partial(block_cross_products, within.scaling))
    products = yield Pass(after(working, summarise), CrossProducts.merge)
    gram = np.tril(symmetric(products.gram)[:, within.places][..., within.places])
    gram *= system.weight / gram[0, scaling.coded, scaling.coded] if system.centre else 1
    gram[:, -1, -1] *= system.centre is None
    return replace(system, within=np.ascontiguousarray(np.nan_to_num(gram)))


def _gradient(whitening: Whitening, block: Block) -> Floats:
    """Σw·e·z, which is the step from an inexact solution to the exact one."""
    total = np.zeros(whitening.rank)
    for chunk in block.chunks(whitening.scaling.width):
        whitened, weights = whitening.whiten(chunk).T, whitening.scaling.weights(chunk)
        total += times(whitened[:-1], whitened[-1:] * (1 if weights is None else weights), 1)[:, 0]
    return total


def _factored(system: System, threads: int | None) -> tuple[Factor, Predictor | None]:
    """Without the columns that the formula's order makes aliased; and a probe for those."""
    system = _without_absorbed_terms(system)
    structure, strengths = system.structure, system.balanced_strengths()
    layout, reduced = structure.layout, system.reduced(strengths)
    noise = _noise(system, reduced) + DROP * structure.dropped
    map, squares = inverse_of_factor(reduced.lower.copy(), noise, threads)
    order, lost = _precedence(layout), (map[0].diagonal() == 0) & (system.products.squares() > 0)
    if lost[order].any() and (np.diff(order) < 0).any():
        full, order = symmetric(reduced.lower), np.append(order, layout.width - 1)
        if layout.valued or lost[layout.coded + 1 : -1].any():
            noise[_determined_by_levels(layout, full, noise)] = DROP
        in_order = np.ascontiguousarray(full[:, order][..., order])
        aliased = np.ones(layout.width, bool)
        aliased[order] = inverse_of_factor(in_order, noise[order], threads)[0][0].diagonal() == 0
        map, squares = inverse_of_factor(reduced.lower.copy(), aliased * DROP, threads)
    system = system.having(dropped=map[0].diagonal() == 0)
    factor = Factor(system, strengths, None, map, max(squares, 0.0), *reduced[1:])
    return factor, _probe(factor, reduced.lower[0])


def _without_absorbed_terms(system: System) -> System:
    """A term that the absorbed effects determine is dropped whole, from the likelihood too."""
    structure = system.structure
    if not (structure.coded_terms and None in structure.layout.pooled):
        return system
    strengths = system.balanced_strengths()
    strengths[: len(strengths) - len(structure.pooled)] = 0
    bare = system.having(centres=(None,) * len(structure.terms))
    gone = bare.reduced(strengths).lower[0].diagonal() <= 1e-12 * system.products.squares()
    terms, centres = list(structure.terms), list(structure.centres)
    dropped = structure.dropped.copy()
    for i, term in enumerate(structure.coded_terms):
        if gone[term.columns].all():
            terms[i], centres[i] = replace(term, spectra=0 * term.spectra), None
            dropped[term.columns] = True
    return system.having(terms=tuple(terms), centres=tuple(centres), dropped=dropped)


def _precedence(layout: Layout) -> Integers:
    """The formula's order, except that curves come before all but the categories' own columns."""
    if not layout.smooths:
        return layout.places
    ranks = np.full(layout.width, 2)
    ranks[[layout.coded, *layout.indicators]] = 0
    ranks[layout.smooths[0].start : layout.coded] = 1
    return layout.places[ranks[layout.places].argsort(kind="stable")]


def _determined_by_levels(layout: Layout, gram: Floats, noise: Floats) -> Integers:
    """The numbers that the categories' levels determine.

    Kept in place of a level, such a number would seem to have an effect, and even a small p-value.
    """
    levels = [layout.coded] * layout.intercept + list(layout.indicators)
    numbers = np.setdiff1d(layout.places, levels)
    if layout.smooths:
        numbers = numbers[(numbers < layout.smooths[0].start) | (numbers > layout.coded)]
    if not (layout.indicators and len(numbers)):
        return numbers[:0]
    order, both = np.append(levels, numbers), np.zeros((2, *[len(levels) + len(numbers)] * 2))
    both[: len(gram)] = gram[:, order][..., order]
    inverse, remainders = inverse_factor(both, noise[order], len(numbers))
    rounding = np.einsum("ij,j->i", np.abs(inverse[0, len(levels) :]), noise[order])
    return cast(Integers, numbers[remainders <= rounding**2])


def _noise(system: System, reduced: Reduced) -> Floats:
    """How much of each column could be rounding: in the data, in the sums, or in the effects."""
    layout, scaling = system.structure.layout, system.structure.scaling
    norms, share = np.sqrt(system.products.squares()), 1.4e-14
    if not scaling.exact:
        return 1e-6 * norms
    if elimination := reduced.elimination:
        largest = layout.absorbed[elimination.categories.order[0]].max()
        share += EPSILON * (64 + min(int(largest), 1 << 18))
        if elimination.system:
            share = 1e-7 if isinstance(elimination.system, Iterated) else 1e-10
    noise, offsets = share * norms, np.abs(scaling.shift) * scaling.scale
    # A constant column is shifted to zero, whatever its size.
    noise[layout.coded + 1 :] += 4e-15 * norms[layout.coded] * np.minimum(offsets, 1e30)
    return noise


def _probe(factor: Factor, lower: Floats) -> Predictor | None:
    """An arbitrary mix of the aliased columns and levels, less what the others explain of it."""
    system, elimination = factor.system, factor.elimination
    layout, scaling = system.structure.layout, system.structure.scaling
    aliased, unlinked = layout.places[system.structure.dropped[layout.places]], False
    if elimination:
        levels = sum(map(np.count_nonzero, elimination.totals))
        unlinked = elimination.rank <= levels - max(layout.pooled.count(None), 1)
    if not (len(aliased) or unlinked):
        return None
    sizes = np.sqrt(system.products.squares()[aliased] / system.weight)
    mix = np.zeros((2, layout.width))
    mix[0, aliased] = (2 + np.sin(np.arange(len(aliased)))) / np.where(sizes > 0, sizes, 1)
    whitening = make_whitening(replace(scaling, expand=True), factor.map)
    if len(aliased) and whitening.rank:
        products = times(mix[:1], symmetric(lower))
        mix += whitening.combine(-times(products, factor.map[0, whitening.kept])[0])
    probe = system.move(mix, factor.effects)
    if elimination and unlinked:
        for effects, own in zip(probe.effects, elimination.unlinked(), strict=True):
            effects[:-1] += own * scaling.response_unit
    return probe


def _inflation(factor: Factor, among: int = -1) -> Floats:
    """Each column's variance inflation, `among` so many of the first columns."""
    root = factor.map[0, :among]
    return cast(Floats, np.einsum("ij,ij->j", root, root) * factor.system.products.squares())


def _size(factor: Factor) -> float:
    """That of the terms which add up to the residual."""
    combination = factor.map[0, -1]
    return sqrt(np.einsum("i,i,i->", combination, combination, factor.system.products.squares()))


def _accurate(factor: Factor, inflation: Floats, lenient: bool) -> bool:
    """Whether float64 sums leave 13 digits, or 10, in every coefficient that noise does not swamp.

    Rounding the cross-products moves coefficient j by about ε·sqrt(A_jj·inflation)·size.
    """
    structure = factor.system.structure
    layout, scaling = structure.layout, structure.scaling
    lost = (structure.dropped & (factor.system.products.squares() > 0))[layout.places]
    # Counts are exact, so an indicator that seems aliased is.
    counted = lenient and not (layout.valued or layout.absorbed)
    if lost.any() and not (counted and layout.places[lost].max() < layout.coded):
        return False
    combination, root = factor.map[0, -1], factor.map[0, :-1]
    size, worst = _size(factor), inflation.max()
    if worst > (1e7 if layout.width > thresholds.WIDE_COLUMNS else 1e4):
        return False
    if factor.squares < 1e-10 * size**2:
        return False
    # The intercept is the prediction at the origin, to which shifted columns may cancel.
    origin = np.concatenate([np.zeros(layout.coded), [1.0], -scaling.shift * scaling.scale])
    values = np.abs(combination)
    values[layout.coded] = abs((combination * origin).sum())
    spreads = np.sqrt(np.einsum("ij,ij->j", root, root))
    spreads[layout.coded] = sqrt((np.einsum("ij,j->i", root, origin) ** 2).sum())
    errors = EPSILON * sqrt(worst) * size * spreads
    # Where rows repeat, so do their roundings, and the error is up to five times this estimate.
    allowed = (1e-10 if lenient else 2e-14) * np.maximum(values, sqrt(factor.squares) * spreads)
    return bool((errors <= allowed)[layout.places].all())
