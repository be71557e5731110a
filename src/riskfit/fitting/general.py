"""A fit by any loss but the squared, beside the best constant's under the same loss."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import ceil, log
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import counted
from riskfit.fitting.method import (
    Fitted,
    Method,
    require_clusters,
    require_moderate,
    require_spare_rows,
)
from riskfit.fitting.minimisers import minimise
from riskfit.fitting.validation import Residuals, Validation, validate
from riskfit.linalg.checksum import make_checksum
from riskfit.losses import Exponential, Loss, Quartic
from riskfit.model.record import Estimate
from riskfit.passes.block import Block, Layout
from riskfit.passes.folds import FOLDS, Folds, make_folds
from riskfit.passes.rows import Rows
from riskfit.risk.estimate import Regret
from riskfit.solvers.coordinates import make_axes
from riskfit.solvers.profile import histogram_grid, make_profile
from riskfit.solvers.squares import solve_squares
from riskfit.solvers.sweep import Sweep

MOST_FOLDS = 50
CONSTANT = Layout(True, 0, 0, False, 0, np.zeros(1, np.int64))


def fit_general(rows: Rows, method: Method) -> Fitted:
    layout, solution = rows.layout, solve_squares(rows)
    basis, count = solution.basis, solution.moments.count
    require_spare_rows(count, basis.rank)
    # The quartic's standard errors square its slope.
    require_moderate(basis.scaling, 6 if isinstance(method.loss, Quartic) else 2)
    # With few rows to spare, smaller folds leave enough of them to determine a fit.
    wanted = min(max(ceil(count / (count - basis.rank)), FOLDS), MOST_FOLDS)
    folds = make_folds(rows, method.clustered, method.seed, wanted)
    if folds.clusters is not None:
        require_clusters(folds.clusters)
    sweep = Sweep(rows, make_axes(basis, solution.moments), folds)
    found = minimise(sweep, method.loss, method.seed, detailed=True)
    predictor, reach = sweep.axes.predictor(found.step), sweep.outline.reach
    grid = histogram_grid(sweep, found.profile or make_profile(sweep, found.step))
    del sweep

    constant = _best_constant(rows, folds, found.loss, method.seed)
    validation = Validation(found.loss, predictor, found.held_out, constant, grid)
    regret = found.sandwich.regret if found.sandwich else Regret()
    validated = validate(rows, validation, method.clustered, basis.rank, regret)
    estimate = Estimate(
        found.loss,
        predictor,
        basis.aliased(layout),
        validated.risk,
        validated.bands,
        make_checksum(layout, basis.scaling, solution.moments, basis),
        basis,
        reach,
        solution.tolerance,
        found.sandwich.covariance if found.sandwich else None,
        clusters=folds.clusters,
    )
    notes = (*found.notes, *_notes(estimate))
    return Fitted(estimate, solution.moments.ranges, validated.tally, found.held_out, notes)


def _best_constant(rows: Rows, folds: Folds, loss: Loss, seed: int) -> Residuals:
    """Its held-out residuals."""
    bare = Rows(CONSTANT, rows.feed, partial(_prepared, rows.prepare), rows.runner)
    solution = solve_squares(bare)
    sweep = Sweep(bare, make_axes(solution.basis, solution.moments), folds)
    return partial(_of_bare, minimise(sweep, loss, seed, detailed=False).held_out)


def _bare(block: Block) -> Block:
    return replace(block, dense=(), terms=())


def _prepared(prepare: Callable[[Any], Block], piece: Any) -> Block:
    return _bare(prepare(piece))


def _of_bare(residuals: Residuals, block: Block) -> Floats:
    return residuals(_bare(block))


def _notes(estimate: Estimate) -> Iterator[str]:
    risk, count, covariance = estimate.risk, estimate.checksum.count, estimate.covariance
    if not risk.n and estimate.clusters:
        yield (
            "Every cluster has a coefficient of its own, so nothing can be predicted for a new "
            "cluster and there is no risk to report. Drop that term, or the cluster option."
        )
    elif risk.n < count:
        yield (
            f"The risk leaves out {counted(count - risk.n, 'row')} that the other folds cannot "
            "predict, such as the only rows of a level."
        )
    if covariance is not None and len(covariance.unidentified):
        rests = "a single row" if estimate.clusters is None else "the clusters of a single fold"
        yield (
            f"A coefficient has no standard error if it rests on {rests}, or if the loss is flat "
            "along it."
        )
    if isinstance(estimate.loss, Exponential) and risk.log_estimate > log(1e15):
        scale = float(f"{estimate.loss.scale * risk.log_estimate / 3:.1g}")
        yield (
            "The risk is shown on a log scale. The errors are many times the loss's scale, so the "
            "few largest decide the fit and its risk, and the interval is far too narrow. Give a "
            f"scale near their size, as in 'exponential:{scale:g}'."
        )
