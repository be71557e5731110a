"""Newton's method on whitened rows, for all of them and without each fold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.losses import Differentiable, Family
from riskfit.solvers.newton import FINE, Course, Stage, Unpenalised, follow
from riskfit.solvers.queries import run_on
from riskfit.solvers.separation import has_minimum
from riskfit.solvers.shapes import Linked, Stretched
from riskfit.solvers.whitened import Scales, WhitenedRows

# The fit to a sample is further than this from the fit to all rows anyway.
SAMPLE_PRECISION = 0.01


@dataclass(frozen=True, slots=True, eq=False)
class Descent:
    """The fit to all rows, with the stages by which it was reached."""

    course: Course
    stages: list[Stage]

    @property
    def step(self) -> Floats:
        return self.stages[-1].step


def descend(training: WhitenedRows, course: Course, start: Floats | None = None) -> Descent:
    """The fit to all rows, from the centre of the axes unless a `start` is given."""
    start = np.zeros(training.axes.rank) if start is None else start
    fit = follow(Unpenalised(training.axes, training.free(None)), course, course.first, start)
    return Descent(course, run_on(training, [fit])[0])


def sampled_start(training: WhitenedRows, course: Course, start: Floats) -> Floats:
    """The fit to a sample, where that is a nearer start than this one and costs little."""
    if course.first > course.least or not (sample := training.sample) or not sample.held:
        return start
    try:
        last = descend(sample, replace(course, precision=SAMPLE_PRECISION), start).stages[-1]
    except RiskfitError:
        return start
    return last.step if not course.flattens or has_minimum(sample, last) else start


def descend_folds(
    training: WhitenedRows, descent: Descent, folds: Iterable[int] | None = None
) -> list[Floats]:
    """The step without each of the folds, or of all of them.

    They start from the last stage that rested on enough rows to lose a fold and hardly move.
    """
    ample = sqrt(training.count * training.axes.rank)
    width, step, *_ = next(
        (stage for stage in reversed(descent.stages) if stage.support >= ample), descent.stages[0]
    )
    fits = [
        follow(Unpenalised(training.axes, training.free(k), (k,)), descent.course, width, step)
        for k in (range(training.folds.count) if folds is None else folds)
    ]
    return [stages[-1].step for stages in run_on(training, fits)]


def smooth_course(loss: Differentiable, scales: Scales, precision: float = FINE) -> Course:
    """The schedule for a differentiable loss.

    If the loss is straight at a typical residual, or steep at the largest, the first stages stretch
    it until it is about quadratic there.
    """
    typical = scales.typical or scales.spread or 1.0
    sizes = typical / 2.0 ** np.arange(200)
    bent = _elasticity(loss, sizes).min(axis=0) >= 0.05
    calm = _elasticity(loss, sizes * (scales.largest / typical)).max(axis=0) <= 30
    own = float(sizes[(bent & calm).argmax()])
    usual = _usual_curvature(loss, own)
    shape = partial(Stretched, loss, own, usual)
    return Course(shape, typical, own, precision=precision, curvature=usual * scales.weight)


def family_course(loss: Family, precision: float = FINE) -> Course:
    """A move of 1 on a link's scale is a large one, whatever the response."""
    return Course(partial(Linked, loss), 1.0, 1.0, precision=precision, flattens=True)


def _usual_curvature(loss: Differentiable, size: float) -> float:
    """The mean curvature within this size or, if the loss is flat there, a little further out."""
    sizes = size * 2.0 ** np.arange(200)
    with np.errstate(all="ignore"):
        means = (loss.derivative(sizes) - loss.derivative(-sizes)) / (2 * sizes)
    return float(means[(means > 0).argmax()])


def _elasticity(loss: Differentiable, sizes: Floats) -> Floats:
    """r·ψ'(r)/ψ(r) on both sides: 0 for a straight line, 1 for a parabola, and NaN on overflow."""
    residuals = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        slopes = loss.derivative(residuals)
        ratios = np.where(slopes == 0, 1, loss.curvature(residuals) / slopes * residuals)
    return ratios.reshape(2, -1)
