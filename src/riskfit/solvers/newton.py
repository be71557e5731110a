"""Damped Newton's method by passes, on a shape that is sharpened in stages.

A fit is a generator that yields the point it wants to know about, so that one pass serves many.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from math import exp, inf, isfinite, log, sqrt
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.engine.panel import Axes, Panel, inverse_root, solved
from riskfit.engine.sweep import Sweep
from riskfit.errors import RiskfitError
from riskfit.solvers.shapes import Shape

Result = TypeVar("Result")

MOST_STEPS, MOST_TRIALS = 300, 60
# A stage has converged when a step moves the rows that matter by this share of the width.
ROUGH, FINE = 0.03, 1e-8
ROUNDING = 1e-15
# The bytes of Hessians that one pass may gather.
PASS_BYTES = 1 << 25


class Query(NamedTuple):
    fold: int | None
    shape: Shape
    step: Floats
    damping: float


@dataclass(slots=True, eq=False)
class Sums:
    """Weighted sums of a shape's terms at one point, over exp(exponent) if there is one.

    `totals` are of the loss, the curvature c, c², c·z'z and the squared slope. `gram` is the
    kernel's, from which `finish` takes the `pull`: minus the gradient.
    """

    totals: Floats
    gram: Floats
    exponent: float | None
    pull: Floats = field(init=False)

    def merge(self, other: "Sums") -> "Sums":
        if self.exponent is not None and other.exponent is not None:
            top = max(self.exponent, other.exponent)
            self.rescale(exp(self.exponent - top))
            other.rescale(exp(other.exponent - top))
            self.exponent = top
        with np.errstate(all="ignore"):
            self.totals += other.totals
            self.gram += other.gram
        return self

    def rescale(self, factor: float) -> None:
        self.totals *= [factor, factor, factor * factor, factor, factor]
        self.gram *= factor

    def finish(self, axes: Axes) -> "Sums":
        """A sum of exponentials is minimised through its logarithm."""
        if self.exponent is not None:
            total = float(self.totals[0])
            self.rescale(1 / total)
            self.totals[0] = log(total) + self.exponent
            self.totals[4] = 0
        self.pull = axes.with_response(self.gram)
        return self

    @property
    def value(self) -> float:
        return float(self.totals[0])

    @property
    def curvature(self) -> float:
        return float(self.totals[1])

    @property
    def support(self) -> float:
        """How many rows carry the curvature, in effect."""
        return self.curvature * (self.curvature / (float(self.totals[2]) or inf))


Asking: TypeAlias = Generator[Query, Sums, Result]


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
        query = Query(fold, course.shape(width), step, 1e-3)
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


def run(sweep: Sweep, fits: Iterable[Asking[Result]]) -> list[Result]:
    """Each fit's result, with one pass for each round of their questions."""
    waiting, results = enumerate(fits), {}
    most = max(PASS_BYTES // (8 * sweep.axes.rank**2), 1)
    asking: list[tuple[int, Asking[Result], Query]] = []
    while asking := asking + [(i, f, next(f)) for i, f in islice(waiting, most - len(asking))]:
        task = partial(_all_sums, sweep.axes, [query for _, _, query in asking])
        answered, asking = zip(asking, sweep.reduce(task, _merge), strict=True), []
        for (number, fit, _), sums in answered:
            try:
                asking.append((number, fit, fit.send(sums.finish(sweep.axes))))
            except StopIteration as stop:
                results[number] = stop.value
    return [results[number] for number in sorted(results)]


def run_on(axes: Axes, panel: Panel, fit: Asking[Result]) -> Result:
    """One fit's result on rows that are held."""
    query = next(fit)
    try:
        while True:
            query = fit.send(_sums(axes, panel, query).finish(axes))
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


def _all_sums(axes: Axes, queries: list[Query], panel: Panel) -> list[Sums]:
    return [_sums(axes, panel, query) for query in queries]


def _merge(totals: list[Sums], more: list[Sums]) -> list[Sums]:
    return list(map(Sums.merge, totals, more))


def _sums(axes: Axes, panel: Panel, query: Query) -> Sums:
    weights, residuals = panel.training(query.fold), axes.left(panel, query.step)
    if query.fold is not None:
        # A row that is held out must not overflow, nor set the exponent.
        residuals *= weights > 0
    # A trial step may go far enough to overflow, and is then shortened.
    with np.errstate(all="ignore"):
        terms = query.shape.terms(residuals)
        curvatures = weights * terms.curvatures
        totals = [
            np.einsum("i,i->", weights, terms.values),
            curvatures.sum(),
            np.einsum("i,i->", curvatures, curvatures),
            np.einsum("i,i->", curvatures, panel.distances),
            np.einsum("i,i->", weights * terms.slopes, terms.slopes),
        ]
        # As in reweighted least squares, one product gives both the Hessian and the gradient.
        damped = terms.curvatures + query.damping * terms.secants
        gram = axes.gram(panel, weights * damped, terms.slopes / damped)
    return Sums(np.array(totals), gram, terms.exponent)
