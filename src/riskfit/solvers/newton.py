"""Damped Newton's method, on a shape that is sharpened in stages."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError
from riskfit.solvers.coordinates import Axes, inverse_root, solved
from riskfit.solvers.queries import Asking, Query, Sums
from riskfit.solvers.shapes import Shape

MOST_STEPS, MOST_TRIALS = 300, 60
# A stage has converged when a step moves the rows that matter by this share of the width.
# That step is still taken, and leaves far less.
ROUGH, FINE = 0.03, 1e-6
ROUNDING = 1e-15


class Stage(NamedTuple):
    width: float
    step: Floats
    support: float


@dataclass(frozen=True, slots=True)
class Course:
    """Shapes by their width, which falls to `least`, or until the shape is close `enough`.

    The last stage has this `precision`, in which no more than `curvature` counts: a few rows at a
    sharp corner must not hide what the others have yet to gain.
    """

    shape: Callable[[float], Shape]
    least: float
    enough: Callable[[float, Sums], bool] = lambda *_: False
    precision: float = ROUGH
    curvature: float = inf


def follow(
    axes: Axes, course: Course, fold: int | None, free: Mask, width: float, step: Floats
) -> Asking[list[Stage]]:
    """The minimum at each width. Near a kink it is linear in the width, which predicts the next."""
    stages: list[Stage] = []
    factor = 4.0
    while True:
        last = width <= course.least
        query = Query(fold, course.shape(width), step, 1e-4)
        precision, curvature = (course.precision, course.curvature) if last else (ROUGH, inf)
        step, sums, count = yield from _minimise(axes, query, free, precision, curvature)
        stages.append(Stage(width, step, sums.support))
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
    axes: Axes, query: Query, free: Mask, precision: float, curvature: float
) -> Asking[tuple[Floats, Sums, int]]:
    sums = yield query
    for count in range(1, MOST_STEPS):
        if not np.isfinite(sums.totals[[0, 1, 4]]).all():
            break
        direction = _direction(axes.completed(sums.gram), sums.pull, free)
        decrement = _along(sums, direction)
        allowed = (precision * query.shape.width) ** 2 * min(sums.curvature, curvature)
        # Rounding in the residuals, and in the sum of their slopes, is a gain that is not there.
        allowed += np.square(ROUNDING * query.step).sum() * sums.totals[3]
        allowed += ROUNDING * sqrt(np.square(direction).sum()) * sqrt(sums.totals[4])
        if decrement <= allowed:
            return query.step + direction, sums, count
        if sums.exponent is not None:
            # The logarithm's Hessian is less by the gradient's square.
            direction /= max(1 - decrement, 1 / 8)
        query, sums = yield from _search(query, sums, direction)
    raise not_converged()


def not_converged() -> RiskfitError:
    return RiskfitError(
        "The fit did not converge. A loss of your own must be convex, with a continuous derivative "
        "that agrees with its value. Otherwise try fewer terms, or less extreme weights."
    )


def _direction(hessian: Floats, pull: Floats, free: Mask) -> Floats:
    hessian *= free * free[:, None]
    # Curvature that rounding has swamped is replaced, so that no direction is given up.
    diagonal = np.einsum("ii->i", hessian)
    diagonal += 2e-14 * diagonal.max()
    return solved(inverse_root(hessian, np.zeros(len(pull))), pull * free)


def _along(sums: Sums, direction: Floats) -> float:
    return float(np.einsum("i,i->", sums.pull, direction))


def _search(query: Query, start: Sums, direction: Floats) -> Asking[tuple[Query, Sums]]:
    """A step along the direction at which the slope has eased.

    Slopes decide, since one gross outlier can leave the other rows no digit of the value.
    """
    descent, slack = _along(start, direction), 1e-13 * abs(start.value)
    low, high = (0.0, start.value, -descent), None
    length, damping, best = 1.0, max(query.damping / 10, 1e-12), None
    for trial in range(MOST_TRIALS):
        asked = query._replace(step=query.step + length * direction, damping=damping)
        sums = yield asked
        value, slope = sums.value, -_along(sums, direction)
        if slope <= 0 and isfinite(value):
            low, best = (length, value, slope), (asked, sums)
            if slope >= -0.8 * descent:
                break
        elif slope <= 0.8 * descent and value <= start.value + slack:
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
