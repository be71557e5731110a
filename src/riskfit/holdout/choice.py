"""Hold rows out by one Newton step where that is as good as a refit, and by folds where not."""

from functools import partial
from operator import add

import numpy as np

from riskfit.holdout.base import HeldOut
from riskfit.holdout.folds import ByFolds
from riskfit.holdout.mended import mended
from riskfit.holdout.one_step import OneStep, one_step
from riskfit.passes.block import Block
from riskfit.passes.budget import affordable
from riskfit.passes.folds import FOLDS
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.solvers.curvature import squared_curvature
from riskfit.solvers.solution import Solution


def hold_out(rows: Rows, solution: Solution, key: str | None) -> HeldOut:
    """Predictions for each row that were made without it or, given a key, without its cluster."""
    if solution.refit is None:
        assert solution.curvature is not None
        return one_step(solution.predictor, solution.curvature, key)
    step = _accurate_step(rows, solution, key)
    held_out = mended(rows, solution, step, key) if step and solution.refit_few else step
    return held_out or ByFolds(solution.refit())


def _accurate_step(rows: Rows, solution: Solution, key: str | None) -> OneStep | None:
    curvature, reach = solution.curvature, solution.loss.one_step_reach
    if not reach or curvature is None or len(curvature.flat) or solution.least_squares is None:
        return None
    if solution.retuned:
        return None
    # Folds leave out a few clusters one at a time, and exactly.
    if solution.clusters is not None and solution.clusters <= FOLDS:
        return None
    if not affordable(rows.runner, 8 * (solution.clusters or 0) * curvature.whitening.rank):
        return None
    held_out = one_step(solution.predictor, curvature, key)
    if key is None and curvature.largest_shift < reach:
        return held_out
    largest, unpredicted = _survey_shifts(rows, held_out)
    if largest > reach:
        return None
    if unpredicted:
        # The step also fails where the other rows determine a fit, but give it no curvature.
        plain = one_step(solution.predictor, squared_curvature(rows, solution.least_squares), key)
        return held_out if _survey_shifts(rows, plain)[1] == unpredicted else None
    return held_out


def _survey_shifts(rows: Rows, held_out: OneStep) -> tuple[float, int]:
    """The largest shift, and how many rows have none."""
    largest, count = rows.reduce(
        partial(_block_shifts, held_out), merge_each(max, add), "Leaving rows out"
    )
    return largest, count


def _block_shifts(held_out: OneStep, block: Block) -> tuple[float, int]:
    shifts = held_out.shifts(block)
    return float(np.fmax.reduce(np.abs(shifts), initial=0)), int(np.isnan(shifts).sum())
