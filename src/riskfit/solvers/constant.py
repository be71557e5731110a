"""The leave-one-out predictions of the best constant, from the rows that a fit has whitened."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Loss, Predictions
from riskfit.passes.block import Block
from riskfit.solvers.coordinates import WhitenedBlock
from riskfit.solvers.curvature import Slopes
from riskfit.solvers.fused import fused_sums
from riskfit.solvers.newton import FINE, Course, Objective, Stage, follow
from riskfit.solvers.queries import Query, run
from riskfit.solvers.separation import LEAST_MOVE
from riskfit.solvers.shapes import Sums
from riskfit.solvers.smooth import SAMPLE_PRECISION
from riskfit.solvers.whitened import WhitenedRows

# One step is as good as a refit if no row has more leverage, or moves the constant by more widths.
SLIGHT = 0.005


@dataclass(frozen=True, eq=False)
class _Constant(Objective):
    """`Sums.products` are Σwψ and Σwψ'."""

    weight: float
    excluded: tuple[int, ...] = ()

    @property
    def column_norm(self) -> float:
        return sqrt(self.weight)

    def negative_gradient(self, sums: Sums) -> Floats:
        return sums.products[:1]

    def newton_step(self, step: Floats, sums: Sums) -> Floats:
        return sums.products[:1] / sums.products[1:2]


def constant_by_rows(
    training: WhitenedRows, loss: Loss, course: Course, slopes: Slopes
) -> Callable[[Block], Predictions] | None:
    """Predicts each row by one Newton step from the best constant, which leaves that row out.

    It is None where some row matters too much for that.
    """
    if training.folds.key is not None or not loss.one_step_reach or training.count * SLIGHT < 5:
        return None
    width, start = course.first, np.zeros(1)
    try:
        if sample := training.sample:
            width, start, *_ = _descend(sample, course, SAMPLE_PRECISION, width, start)
        # The last step is taken, but the curvature is from before it. That matters by 1/count.
        precision = min(max(1e-10 * training.count, FINE), 1e-4)
        width, step, sums, move = _descend(training, course, precision, width, start)
    except RiskfitError:
        return None
    largest = max(sums.largest_leverage, sums.largest_shift / min(width, loss.one_step_reach))
    if largest > SLIGHT * sums.curvature or (course.flattens and abs(move[0]) > LEAST_MOVE):
        return None
    return partial(_predict, training.axes.whitening.scaling, step[0], sums.curvature, slopes)


def _descend(
    training: WhitenedRows, course: Course, precision: float, width: float, start: Floats
) -> Stage:
    shift = float(training.axes.whitening.scaling.shift[-1])

    def answer(queries: list[Query]) -> list[Sums]:
        return [training.reduce(partial(_sums, shift, query), Sums.merge) for query in queries]

    objective = _Constant(training.scales.weight)
    return run(answer, [follow(objective, replace(course, precision=precision), width, start)])[0][
        -1
    ]


def _sums(shift: float, query: Query, whitened: WhitenedBlock) -> Sums:
    residuals, ones = whitened.response - shift, np.ones(len(whitened.weights))
    if kernel := query.shape.kernel:
        bare = whitened._replace(dense=whitened.dense[:0], residuals=residuals, distances=ones)
        sums = fused_sums(kernel, bare, query.step[:0], query.damping, query.step[0])
        sums.products = sums.products[::-1, 0]
        return sums
    predictions = Predictions(whitened.observed, residuals - query.step[0], whitened.targets)
    sums, weights, response = query.working(predictions, whitened.weights, whitened.folds, ones)
    sums.products = np.array([np.einsum("i,i->", weights, response), weights.sum()])
    return sums


def _predict(
    scaling: Scaling, step: float, curvature: float, slopes: Slopes, block: Block
) -> Predictions:
    """Without a row, the constant falls by wψ/(Σwψ' - wψ')."""
    residuals = block.values(block.response) - scaling.shift[-1] - step
    first, second = slopes(block.predictions(residuals), np.zeros(0))
    if (weights := scaling.weights(block)) is not None:
        first, second = weights * first, weights * second
    return block.predictions(residuals + first / (curvature - second))
