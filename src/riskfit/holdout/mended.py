"""One Newton step for most rows, and real refits for the few where that step is too rough.

Under a link, leaving out a rare event or an extreme row can move the fit much further than one step
shows, and those rows carry much of the loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from riskfit.arrays import Array, Floats, Keys
from riskfit.holdout.base import HeldOut
from riskfit.holdout.one_step import OneStep
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family, Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import SingledOut
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.solvers.solution import Solution

# A row is refitted if the step's error in its loss may be this share of all rows' loss.
DOUBT = 1e-4
MOST_REFITS = 200


@dataclass(frozen=True, eq=False)
class Mended(HeldOut):
    """One Newton step, except for the `few` rows or clusters that have refitted `predictors`."""

    step: OneStep
    few: SingledOut
    predictors: Sequence[Predictor | None]

    def __call__(self, block: Block) -> Predictions:
        residuals = self.step(block).residuals
        for fold, picks in self.few.split(self.few.of(block)):
            if fold < len(self.predictors) and (predictor := self.predictors[fold]):
                # A row that the step could not predict has no prediction here either.
                residuals[picks] = 0 * residuals[picks] + predictor.residuals(block.select(picks))
        return block.predictions(residuals)

    def groups(self, block: Block) -> Array:
        return self.step.groups(block)


def mended(rows: Rows, solution: Solution, step: OneStep, key: str | None) -> HeldOut | None:
    """The step, with refits where it is inaccurate, or None if too many would be needed."""
    assert isinstance(solution.loss, Family) and solution.refit_few is not None
    assert solution.curvature is not None
    # This bounds every row's doubt, and spares most large fits the pass.
    shift, slope = solution.curvature.largest_shift, solution.curvature.largest_slope
    if key is None and shift < 1 and slope * shift**2 < DOUBT * solution.total_loss:
        return step
    summarise = partial(_doubts, solution.loss, solution.predictor, step)
    (groups, doubts), total = rows.reduce(summarise, merge_each(_merge, add), "Leaving rows out")
    listed = np.sort(groups[doubts > DOUBT * total])
    if not 0 < len(listed) <= MOST_REFITS:
        return None if len(listed) else step
    few = SingledOut(len(listed) + 1, np.zeros(0, np.uint8), key, None, listed)
    return Mended(step, few, solution.refit_few(few))


def _doubts(
    loss: Family, predictor: Predictor, step: OneStep, block: Block
) -> tuple[tuple[Keys, Floats], float]:
    """The groups whose step is most in doubt, with a guess at its error; and the total loss."""
    shifts = np.nan_to_num(step.shifts(block)).clip(-20, 20)
    losses, slopes, curvatures = loss.derivatives(block.predictions(predictor.residuals(block)))
    weights = 1.0 if block.weights is None else block.weights
    # The curvature changes by about a factor of e over a move of 1, so a step is off by its square.
    doubts = weights * (np.abs(slopes) + curvatures * np.abs(shifts)) * shifts**2
    total = float(np.sum(weights * losses))
    # All rows' loss is at least this block's.
    picks = (doubts > DOUBT * total).nonzero()[0]
    return _largest(step.groups(block)[picks], doubts[picks]), total


def _largest(groups: Keys, doubts: Floats) -> tuple[Keys, Floats]:
    """Each group's greatest doubt, for one more group than may be refitted."""
    order = np.argsort(-doubts, kind="stable")
    firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])[: MOST_REFITS + 1]]
    return groups[firsts], doubts[firsts]


def _merge(total: tuple[Keys, Floats], more: tuple[Keys, Floats]) -> tuple[Keys, Floats]:
    return _largest(np.append(total[0], more[0]), np.append(total[1], more[1]))
