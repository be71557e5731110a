"""From rows, a convex loss and penalties to their solution."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, counted
from riskfit.linalg.checksum import TrainingChecksum
from riskfit.linalg.scaling import Scaling, exact_scaling, sampled_scaling
from riskfit.losses import Loss, Squared
from riskfit.passes.block import Block
from riskfit.passes.folds import Folding, Folds
from riskfit.passes.rows import Rows
from riskfit.penalties import ColumnPenalty, PenaltyPath
from riskfit.solvers.limits import require_moderate
from riskfit.solvers.penalised.descent import NewtonPaths, response_profile
from riskfit.solvers.penalised.paths import Paths, SquaredPaths
from riskfit.solvers.penalised.products import FoldProducts, fold_products
from riskfit.solvers.penalised.strengths import (
    column_strengths,
    covered,
    degrees_of_freedom,
    require_determined,
    strength_grid,
)
from riskfit.solvers.penalised.tuning import tune
from riskfit.solvers.solution import Refits, Solution
from riskfit.solvers.squares import scaled_products
from riskfit.solvers.unpenalised import median_residual
from riskfit.solvers.whitened import Scales

# Below this share of its mean square, a column's variance has fewer than seven digits.
LEAST_VARIANCE = 1e-9


def solve_penalised(
    rows: Rows, loss: Loss, penalties: Sequence[ColumnPenalty], folding: Folding
) -> Solution:
    """The first penalty is the one that is reported, and the only one that may be left to tune."""
    layout, penalty, (scaling, ranges) = rows.layout, penalties[0].penalty, _scaling(rows)
    require_moderate(scaling, loss)
    folds = folding.penalty_folds(rows, tuned=penalty.strength is None)
    _require_folds(folds, tuned=penalty.strength is None)
    products = fold_products(rows, scaling, folds)
    _require_even_weights(products)
    paths, loss = _paths(products, loss, folding)
    total = products.without()
    problem = products.form.standardised(total)

    # With the first penalty's columns held at zero, the loss's slopes say how strong it may be.
    untuned = [replace(penalties[0], penalty=replace(penalty, strength=None)), *penalties[1:]]
    slopes, stiffness = paths.slopes(column_strengths(layout, untuned, None))
    grid = np.array([penalty.strength or 0.0], np.float64)
    if penalty.strength is None:
        steepest = float(np.abs(slopes[covered(layout, penalties[0])]).max())
        tall = rows.count > int(np.count_nonzero(problem.scales)) + 1
        grid = strength_grid(penalty, steepest, stiffness, tall)
    strengths = column_strengths(layout, penalties, grid)
    path, losses, chosen, fits = tune(paths, strengths)

    text = replace(penalty, strength=float(grid[chosen])).text
    nonzero, squares = (path[:, :-1] != 0) & (problem.scales > 0), strengths.square / stiffness
    # A lasso of any real strength settles the predictions, though twin columns may share them out.
    unsettled = nonzero[chosen] & (strengths.absolute[chosen] <= 1e-9 * np.abs(slopes))
    require_determined(problem, unsettled, squares[chosen], penalty.text)
    parameters = degrees_of_freedom(problem, nonzero, squares) + layout.intercept
    aliased = (problem.scales == 0)[layout.places] & (layout.places != layout.coded)
    moments, table = products.form.moments(total), None
    if penalty.strength is None:
        coefficients = np.array([paths.predictor(row).coefficients(layout) for row in path])
        coefficients[:, aliased] = np.nan
        tested = sum(
            products.form.moments(products.matrices[k]).weight for _, k in folds.trials(())
        )
        table = PenaltyPath(grid, losses / tested, parameters, coefficients)
    sums = [moments.squares * moments.weight]
    sums += [products.form.products(total, column) for column in (scaling.coded, -1)]
    refits = Refits(folds, list(map(paths.predictor, fits[1:])))
    return Solution(
        loss,
        paths.predictor(fits[0]),
        aliased,
        TrainingChecksum(rows.count, np.array(sums), None),
        ranges,
        min(float(parameters[chosen]), rows.count / 2),
        paths.grid(fits[0]),
        refit=lambda: refits,
        constant=paths.constant() if folds.held_out() else None,
        penalty=text,
        path=table,
        notes=tuple(_notes(chosen, len(grid), bool(problem.scales.any()))),
    )


def _scaling(rows: Rows) -> tuple[Scaling, Floats]:
    """Columns roughly centred, as float64 sums need, and their ranges."""
    layout, sampled = rows.layout, rows.first(partial(sampled_scaling, rows.layout))
    if rows.known_count is None or rows.count >= layout.width:
        scaling, products = scaled_products(rows)
        ranges = products.ranges
    else:
        ends = np.array(rows.collect(_ranges))
        ranges = np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])
        scaling = exact_scaling(layout, ranges, sampled.weight_scale)
    return replace(scaling, shift=sampled.shift, exact=False), ranges


def _ranges(block: Block) -> Floats:
    values = np.array([block.values(column) for column in (*block.dense, block.response)])
    return np.array([values.min(axis=1), values.max(axis=1)])


def _paths(products: FoldProducts, loss: Loss, folding: Folding) -> tuple[Paths, Loss]:
    """The method for this loss, and the loss with any scale that it left to the fit."""
    if loss.power == 2:
        return SquaredPaths(products), loss
    rows, response = products.rows, np.zeros(products.scaling.width)
    response[-1] = 1
    sizes = response_profile(products, Squared(), response, 0.0).residuals
    spread = sizes.typical()
    if loss.needs_scale:
        ample = rows.count > 2 * rows.layout.width
        loss = loss.with_scale(median_residual(rows, folding) if ample else spread)
    return NewtonPaths(products, loss, Scales(sizes.total, spread, spread, sizes.largest())), loss


def _require_folds(folds: Folds, tuned: bool) -> None:
    if 0 < len(folds.held_out()) < 2 + tuned:
        units = counted(folds.count, "usable row" if folds.clusters is None else "cluster")
        raise RiskfitError(
            f"With {units}, a penalty cannot be tested. It needs 2 at a given strength, as in "
            "'ridge:0.1', and 3 to choose the strength."
        )


def _require_even_weights(products: FoldProducts) -> None:
    """A few very heavy rows leave the others no digit of a variance, which then passes for zero."""
    rows, form = products.rows, products.form
    if not rows.weighted:
        return
    sets = [(), *((fold,) for fold in products.folds.held_out())]
    lost = np.array([~form.moments(products.without(s)).varies(LEAST_VARIANCE) for s in sets])
    if not np.delete(lost, form.ones, axis=1).any():
        return
    even = fold_products(rows.unweighted(), products.scaling, products.folds)
    if (lost & [form.moments(even.without(s)).varies(LEAST_VARIANCE) for s in sets]).any():
        raise RiskfitError(
            "The weights are too uneven for a penalty: a few rows outweigh the others so far that "
            "the columns cannot be standardised. Cap the largest weights, or leave the penalty out."
        )


def _notes(chosen: int, count: int, varies: bool) -> Iterator[str]:
    yield "A penalty biases the coefficients, so they have no standard errors or p-values."
    if count > 1 and varies and chosen == 0:
        yield "The strongest penalty tried did best: these predictors do not seem to help."
    elif count > 1 and chosen == count - 1:
        yield (
            "The weakest penalty tried did best, so this kind does not help. Try another kind or, "
            "with more rows than columns, none."
        )
