"""The quartic, Huber's, the exponential and a user's own loss, for all rows and for each fold."""

from dataclasses import dataclass
from functools import partial
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.losses import Exponential, Smooth
from riskfit.solvers.newton import FINE, Course, Stage, follow
from riskfit.solvers.queries import Sums, run
from riskfit.solvers.shapes import Steep, Stretched
from riskfit.solvers.sweep import Sweep

# How far above its least the exponential loss may be left, as a share of it.
GAP = 1e-10


@dataclass(frozen=True, slots=True, eq=False)
class Descent:
    """The fit to all rows, with the stages by which it was reached."""

    course: Course
    stages: list[Stage]

    @property
    def step(self) -> Floats:
        return self.stages[-1].step


def descend(sweep: Sweep, course: Course, width: float, step: Floats) -> Descent:
    fit = follow(sweep.axes, course, None, sweep.free(None), width, step)
    return Descent(course, run(sweep, [fit])[0])


def descend_folds(sweep: Sweep, descent: Descent, folds: list[int]) -> list[Floats]:
    """They start from the last stage that rested on enough rows to lose a fold and hardly move."""
    ample = sqrt(sweep.count * sweep.axes.rank)
    width, step, _ = next(
        (stage for stage in reversed(descent.stages) if stage.support >= ample), descent.stages[0]
    )
    fits = [follow(sweep.axes, descent.course, k, sweep.free(k), width, step) for k in folds]
    return [stages[-1].step for stages in run(sweep, fits)]


def solve_smooth(sweep: Sweep, loss: Smooth, start: Floats, typical: float) -> Descent:
    """`typical` is the size of a residual at the start.

    A loss that is nearly straight there, or explosive at the largest, is first stretched.
    """
    typical = typical or sweep.outline.spread or 1.0
    sizes = typical / 2.0 ** np.arange(200)
    bent = _elasticity(loss, sizes).min(axis=0) >= 0.05
    largest = sizes * (sweep.outline.largest / typical)
    calm = _elasticity(loss, largest).max(axis=0) <= 30
    own = float(sizes[(bent & calm).argmax()])
    usual = _usual_curvature(loss, own)
    shape = partial(Stretched, loss, own, usual)
    course = Course(shape, own, precision=FINE, curvature=usual * sweep.outline.weight)
    return descend(sweep, course, typical, start)


def _usual_curvature(loss: Smooth, size: float) -> float:
    """The mean curvature within this size or, if the loss is flat there, a little further out."""
    sizes = size * 2.0 ** np.arange(200)
    with np.errstate(all="ignore"):
        means = (loss.derivative(sizes) - loss.derivative(-sizes)) / (2 * sizes)
    return float(means[(means > 0).argmax()])


def _elasticity(loss: Smooth, sizes: Floats) -> Floats:
    """r·ψ'(r)/ψ(r) on both sides: 0 for a straight line, 1 for a parabola, and NaN on overflow."""
    residuals = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        slopes = loss.derivative(residuals)
        ratios = np.where(slopes == 0, 1, loss.curvature(residuals) / slopes * residuals)
    return ratios.reshape(2, -1)


def solve_exponential(sweep: Sweep, loss: Exponential) -> Descent:
    """Minimise log Σ w·exp(s/T), first lowering T to the loss's scale and then sharpening s."""
    outline, scale = sweep.outline, float(loss.scale)
    largest = outline.largest or scale
    typical = max(outline.typical, 1e-3 * largest)
    allowed = GAP * min(typical / scale, 1)

    def enough(width: float, sums: Sums) -> bool:
        return width**2 * sums.curvature <= allowed

    # Below this, rounding in the residuals is all that a narrower width would add.
    least = 1e-12 * largest
    width = largest / 8 if largest > 8 * scale else min(typical, scale) / 2
    course = Course(partial(Steep, scale), least, enough)
    return descend(sweep, course, width, np.zeros(sweep.axes.rank))
