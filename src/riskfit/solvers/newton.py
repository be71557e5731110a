"""Damped Newton's method, on a shape that is sharpened in stages."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError
from riskfit.linalg.algebra import inverse_root, solved
from riskfit.solvers.coordinates import Axes
from riskfit.solvers.queries import Asking, Query
from riskfit.solvers.shapes import Shape, Sums

MOST_STEPS, MOST_TRIALS = 300, 60
# A stage has converged when a step moves the rows that matter by this share of the width.
# That step is still taken, and leaves far less.
ROUGH, FINE = 0.03, 1e-6
ROUNDING = 1e-15


class Objective(ABC):
    """The total loss of the rows outside the `excluded` folds, plus any penalty on the step."""

    excluded: tuple[int, ...]

    @property
    def column_norm(self) -> float:
        """About sqrt(Σwz²), for each coordinate z of a step."""
        return 1.0

    @abstractmethod
    def negative_gradient(self, sums: Sums) -> Floats:
        """Of the loss alone."""

    @abstractmethod
    def newton_step(self, step: Floats, sums: Sums) -> Floats:
        """From this step to the minimum of the loss's quadratic approximation plus the penalty."""

    def penalty(self, step: Floats, direction: Floats) -> tuple[float, float, float]:
        """The penalty, and its slopes along the direction just before and just after this step."""
        return 0.0, 0.0, 0.0


@dataclass(frozen=True, eq=False)
class Unpenalised(Objective):
    """Steps are in the coordinates of `axes`, of which only the `free` ones move."""

    axes: Axes
    free: Mask
    excluded: tuple[int, ...] = ()

    def negative_gradient(self, sums: Sums) -> Floats:
        return self.axes.with_response(sums.products)

    def newton_step(self, step: Floats, sums: Sums) -> Floats:
        hessian = self.axes.completed(sums.products) * (self.free * self.free[:, None])
        # Curvature that rounding has swamped is replaced, so that no direction is given up.
        diagonal = np.einsum("ii->i", hessian)
        diagonal += 2e-14 * diagonal.max()
        root = inverse_root(hessian, np.zeros(len(step)))
        return solved(root, self.negative_gradient(sums) * self.free)


class Stage(NamedTuple):
    """The minimum at one width, and the last `move` towards it, with the `sums` before that.

    Those have no `products`, which may be large.
    """

    width: float
    step: Floats
    sums: Sums
    move: Floats

    @property
    def support(self) -> float:
        return self.sums.support


@dataclass(frozen=True, slots=True)
class Course:
    """A schedule of smoothing: the width falls from `first` to `least`, or until it is `enough`.

    `shape` gives the smoothed loss at a width. The last stage is solved to this `precision`, which
    is judged with the total curvature capped at `curvature`: a few rows at a sharp corner must not
    hide what the others have yet to gain. A loss that `flattens` may have no minimum, and is
    followed only until it is nearly zero.
    """

    shape: Callable[[float], Shape]
    first: float
    least: float
    enough: Callable[[float, Sums], bool] = lambda *_: False
    precision: float = ROUGH
    curvature: float = inf
    flattens: bool = False


def follow(objective: Objective, course: Course, width: float, step: Floats) -> Asking[list[Stage]]:
    """The minimum at each width. Near a kink it is linear in the width, which predicts the next."""
    stages: list[Stage] = []
    factor = 4.0
    while True:
        last = width <= course.least
        query = Query(objective.excluded, course.shape(width), step, 1e-4)
        precision, curvature = (course.precision, course.curvature) if last else (ROUGH, inf)
        step, move, sums, count = yield from _minimise(
            objective, query, precision, curvature, course.flattens
        )
        stages.append(Stage(width, step, replace(sums), move))
        if last or course.enough(width, sums):
            return stages
        factor = min(factor * 3, 100) if count <= 2 else max(factor / 2, 4) if count > 4 else factor
        following = max(width / factor, course.least)
        if len(stages) > 1:
            step = step + (step - stages[-2].step) * (width - following) / (
                stages[-2].width - width
            )
        width = following


def _minimise(
    objective: Objective, query: Query, precision: float, curvature: float, flattens: bool
) -> Asking[tuple[Floats, Floats, Sums, int]]:
    sums = yield query
    first = sums.loss
    for count in range(1, MOST_STEPS):
        if not isfinite(sums.loss + sums.curvature + sums.slope_squares):
            break
        direction = objective.newton_step(query.step, sums)
        decrement = -_slopes(objective, query.step, sums, direction)[2]
        allowed = (precision * query.shape.width) ** 2 * min(sums.curvature, curvature)
        # Rounding in the residuals, and in the sum of their slopes, is a gain that is not there.
        allowed += np.square(ROUNDING * query.step).sum() * sums.curvature_reach
        length = objective.column_norm * float(np.hypot.reduce(direction))
        allowed += ROUNDING * length * sqrt(sums.slope_squares)
        if decrement <= allowed or (flattens and sums.loss <= 1e-12 * first):
            return query.step + direction, direction, sums, count
        direction *= sums.first_length(decrement)
        query, sums = yield from _search(objective, query, sums, direction)
    raise not_converged()


def not_converged() -> RiskfitError:
    return RiskfitError(
        "The fit did not converge. A loss of your own must be convex, with a continuous derivative "
        "that agrees with its value. Otherwise try fewer terms, or less extreme weights."
    )


def _slopes(
    objective: Objective, step: Floats, sums: Sums, direction: Floats
) -> tuple[float, float, float]:
    """The penalty, and the slopes of loss plus penalty just before and just after this step."""
    own = -float(np.einsum("i,i->", objective.negative_gradient(sums), direction))
    penalty, before, after = (x * sums.penalty_factor for x in objective.penalty(step, direction))
    return penalty, own + before, own + after


def _search(
    objective: Objective, query: Query, start: Sums, direction: Floats
) -> Asking[tuple[Query, Sums]]:
    """A line search for a point at which the slope is at most 0.8 of the first, in size.

    Slopes decide, since one gross outlier can leave the other rows no digit of the value.
    """
    penalty, _, slope = _slopes(objective, query.step, start, direction)
    first, slope = start.height(penalty, slope)
    descent, low, high = -slope, (0.0, first, slope), None
    length, damping, best = 1.0, max(query.damping / 10, 1e-12), None
    for trial in range(MOST_TRIALS):
        asked = query._replace(step=query.step + length * direction, damping=damping)
        sums = yield asked
        penalty, before, after = _slopes(objective, asked.step, sums, direction)
        # At a penalty's kink, the slope is the one nearest to zero.
        value, slope = sums.height(penalty, max(before, min(after, 0.0)))
        if slope <= 0 and isfinite(value):
            low, best = (length, value, slope), (asked, sums)
            if slope >= -0.8 * descent:
                break
        elif slope <= 0.8 * descent and value <= first + 1e-13 * abs(first):
            return asked, sums
        else:
            high = (length, value, slope)
        if high is None:
            length *= 8
            continue
        if high[0] <= 1:
            damping = min(max(30 * query.damping, 1e-4), 1.0)
        length = low[0] + (high[0] - low[0]) * _between(low, high, trial)
    if best is None:
        raise not_converged()
    return best


def _between(low: tuple[float, ...], high: tuple[float, ...], trial: int) -> float:
    """Where two tangents cross, which finds a kink, or for a parabola where the slope is zero."""
    span, rise = high[0] - low[0], high[2] - low[2]
    if not isfinite(rise + high[1]):
        return 0.1
    if (trial > 1 and trial % 2) or span * rise <= 1e-11 * abs(low[1]):
        return 0.5
    crossing = (low[1] - high[1] + high[2] * span) / (rise * span)
    return min(max(-low[2] / rise if 0.4 < crossing < 0.6 else crossing, 1e-6), 1 - 1e-6)
