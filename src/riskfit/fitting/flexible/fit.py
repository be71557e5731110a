"""A flexible fit, and its risk, for which the pairs and strengths are chosen again in folds."""

from dataclasses import replace
from functools import partial
from operator import add, attrgetter

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.terms.design import Design
from riskfit.fitting.flexible.confirming import without_each_row
from riskfit.fitting.flexible.search import Choice, Search
from riskfit.fitting.measurement import Measurement
from riskfit.fitting.method import Method, require_tunable
from riskfit.fitting.pipeline import measure_any, solve_design
from riskfit.fitting.response import require_varied_response, separation_error
from riskfit.fitting.smoothing import Smoothing
from riskfit.holdout.base import HeldOut
from riskfit.holdout.choice import hold_out
from riskfit.holdout.stored import Stored
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds
from riskfit.passes.rows import Rows
from riskfit.risk.scoring import Predict, predictions_of
from riskfit.solvers.additive.solve import additive_solution, finished
from riskfit.solvers.additive.tuned import smoothed, squares_at, without_fold
from riskfit.solvers.separation import Separation
from riskfit.solvers.solution import Solution

# With more rows or clusters than this, the choices flatter the risk too little to matter.
RECHOSEN = 2000
# Nor are they repeated for more rows than this, however few their clusters.
MOST_STORED = 200_000
ROW_FOLDS = 5


def solve_flexible(
    search: Search, method: Method, smoothing: Smoothing
) -> tuple[Design, Rows, Solution]:
    require_tunable(method)
    rows = search.rows(search.design)
    if not rows.layout.smooths:
        solution = replace(solve_design(rows, search.design, method), notes=search.additive.notes)
        return search.design, rows, solution
    require_varied_response(rows, search.design)
    choice = search.choose() if smoothing.pairs else search.without_pairs()
    design, rows = choice.design, choice.fit.rows
    fit = smoothed(choice.fit, smoothing.multipliers(design, search.learned.reading))
    try:
        solution = additive_solution(fit, method.folding, flexible=True)
    except Separation as error:
        raise separation_error(rows, design, error.direction) from None
    return design, rows, replace(solution, notes=search.additive.notes)


def measure_flexible(search: Search, rows: Rows, solution: Solution, method: Method) -> Measurement:
    if (solution.clusters or rows.count) <= RECHOSEN and rows.count <= MOST_STORED:
        held_out = _rechosen(search, rows, method)
    else:
        held_out = hold_out(rows, solution, method.folding.key)
    solution = replace(solution, curvature=None, least_squares=None)
    return measure_any(rows, solution, method, held_out)


def _rechosen(search: Search, rows: Rows, method: Method) -> HeldOut:
    """Each fold is scored by pairs and strengths that were chosen without it.

    Under squared loss, their coefficients then leave out only the row that is scored. That keeps
    nearly all the rows, so fewer folds will do.
    """
    by_rows = method.loss.power == 2 and method.folding.key is None
    folds = method.folding.folds(rows, ROW_FOLDS) if by_rows else method.folding.folds(rows)
    # A row's fold goes by its position, which is known only once a pass has counted the blocks.
    residuals = np.zeros(search.rows(search.design).reduce(attrgetter("size"), add, "Reading"))
    for fold in range(folds.count):
        rows.runner.progress.stage = f"Fold {fold + 1} of {folds.count}. "
        choice = search.choose(partial(without_fold, folds=folds, fold=fold))
        whole = search.rows(choice.design)
        predict = _without_each_row(choice, whole) if by_rows else _as_fitted(choice)
        residuals += np.concatenate(whole.collect(partial(_fold_residuals, predict, folds, fold)))
    rows.runner.progress.stage = ""
    return Stored(residuals, folds)


def _without_each_row(choice: Choice, rows: Rows) -> Predict:
    return without_each_row(squares_at(rows, choice.fit))


def _as_fitted(choice: Choice) -> Predict:
    return partial(predictions_of, finished(choice.fit).predictor)


def _fold_residuals(predict: Predict, folds: Folds, fold: int, block: Block) -> Floats:
    residuals, picks = np.zeros(block.size), (folds.of(block) == fold).nonzero()[0]
    if len(picks):
        residuals[picks] = predict(block.select(picks)).residuals
    return residuals
