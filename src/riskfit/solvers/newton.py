"""One damped Newton loop for every convex loss, on a smoothed loss that is sharpened in stages."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, isfinite, log, prod, sqrt
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Custom, Family
from riskfit.passes.shared import Pass, Passes
from riskfit.solvers.elastic_net import Standardised
from riskfit.solvers.least_squares import with_more_digits
from riskfit.solvers.objective import Objective
from riskfit.solvers.problem import Point, Sums
from riskfit.solvers.smoothing import SmoothingSchedule, Totals
from riskfit.solvers.system import System, make_system

MOST_STEPS, MOST_TRIALS = 300, 60
# The bound on a penalty's rounding is loose, so it is heeded only after this many steps.
PATIENCE = 30
ROUNDING = 1e-15
# Curvature that rounding has swamped is replaced by this share, so that no direction is given up.
SWAMPED = 1e-13


class Stage(NamedTuple):
    """The minimum at one width, with the totals from before the last move towards it."""

    width: float
    predictor: Predictor
    totals: Totals


@dataclass(frozen=True, eq=False)
class NewtonState:
    """The loss at a `point`: its totals, and the system that approximates it there."""

    objective: Objective
    point: Point
    totals: Totals
    system: System

    @cached_property
    def standardised(self) -> Standardised | None:
        """The system as a penalty sees it, whatever that penalty's strength."""
        return self.objective.standardised(self.system) if self.objective.problem.penalty else None


def state_at(objective: Objective, point: Point) -> Passes[NewtonState]:
    """It takes one pass."""
    structure, wide = objective.structure, objective.problem.wide
    sums: Sums = yield Pass(partial(point.sums, structure.categories, wide), Sums.merge)
    sums.products.count = objective.squares.products.count
    with np.errstate(all="ignore"):
        system = make_system(structure, sums.products, point.predictor, objective.weight)
    stiffness = system.stiffness * sums.totals.divisor
    system = replace(system, stiffness=stiffness, damping=SWAMPED)
    return NewtonState(objective, point, sums.totals, system)


def follow(
    objective: Objective, schedule: SmoothingSchedule, width: float, start: Predictor | NewtonState
) -> Passes[tuple[list[Stage], NewtonState, Predictor]]:
    """The minimum at each width from this one on, the last state, and the move that it gave.

    Near a corner the minimum is linear in the width, so it is extrapolated.
    To `start` from a state at that width, left by another strength of the penalty, spares a pass.
    """
    stages: list[Stage] = []
    factor, width = 4.0, max(min(width, schedule.first), schedule.least)
    while True:
        last = width <= schedule.least
        if isinstance(start, Predictor):
            start = objective.allowed(start)
            point = Point(schedule.smoothed(width), start, objective.selection, 1e-4)
            start = yield from state_at(objective, point)
        precision = schedule.precision if last else schedule.stages
        cap = schedule.curvature if last else inf
        state, move, steps = yield from _minimise(objective, start, precision, cap)
        start = state.point.predictor.plus(move)
        stages.append(Stage(width, start, state.totals))
        if last or schedule.enough(width, state.totals):
            return stages, state, move
        factor = min(factor * 3, 100) if steps <= 2 else max(factor / 2, 4) if steps > 4 else factor
        following = max(width / factor, schedule.least)
        if len(stages) > 1:
            change = start.plus(stages[-2].predictor, -1)
            start = start.plus(change, (width - following) / (stages[-2].width - width))
        width = following


def _minimise(
    objective: Objective, state: NewtonState, precision: float, cap: float
) -> Passes[tuple[NewtonState, Predictor, int]]:
    # A loss with a link may have no minimum, and is followed only until it is nearly zero.
    linked = isinstance(objective.problem.loss, Family)
    floor = 1e-12 * state.totals.loss if linked else -inf
    for steps in range(1, MOST_STEPS):
        totals = state.totals
        if not isfinite(totals.loss + totals.curvature + totals.slope_squares):
            break
        system = yield from with_more_digits(state.system, state.point.working_block)
        move = objective.step(system, state.standardised)
        penalty, _, slope = _slopes(objective, state, move)
        decrement = -slope
        allowed = (precision * state.point.smoothed.width) ** 2 * min(totals.curvature, cap)
        done = decrement <= allowed or totals.loss <= floor
        if done or decrement - allowed <= _rounding(objective, state, move, penalty, slope, steps):
            return state, move, steps
        # A loss that overflows is followed by its logarithm, whose Hessian is less by slope².
        length = 1 / max(1 - decrement / totals.loss, 1 / 8) if totals.exponent else 1.0
        if length > 1 and not objective.allows(state.point.predictor.plus(move, length)):
            length = 1.0
        found = yield from _search(objective, state, move, length, *_height(totals, penalty, slope))
        # Among fits that tie, steps can go round for ever with no gain that float64 could show.
        idle = found is None or (steps > PATIENCE and not linked)
        if idle and decrement <= ROUNDING * (abs(totals.loss) + penalty):
            return state, move if linked else move.plus(move, -1), steps
        if found is None:
            break
        state = found
    own = "A loss of your own must be convex, with a continuous derivative that fits its value. "
    own *= isinstance(objective.problem.loss, Custom)
    raise RiskfitError(f"The fit did not converge. {own}Try fewer terms, or less extreme weights.")


def _rounding(
    objective: Objective,
    state: NewtonState,
    move: Predictor,
    penalty: float,
    slope: float,
    steps: int,
) -> float:
    """The gain that rounding alone seems to offer along a move, which is no reason to go on."""
    totals, predictor = state.totals, state.point.predictor
    unit, mean = predictor.scaling.response_unit, totals.curvature / objective.weight
    # In the residuals, and in the sum of their slopes.
    effects = max((float(np.abs(own).max()) for own in predictor.effects), default=0.0)
    noise = (ROUNDING * effects) ** 2 * totals.curvature
    if predictor.scaling.exact:
        length = sqrt(abs(slope) / mean) if mean else 0.0
    else:
        length = unit * _norm(move, objective.squares.products.squares())
        sizes = state.system.products.squares() * (totals.curvature / state.system.weight)
        noise += (ROUNDING * unit * _norm(predictor, sizes)) ** 2
    noise += ROUNDING * length * sqrt(totals.slope_squares)
    # Where a cone binds, the loss keeps a slope.
    if objective.problem.cone:
        noise += 100 * ROUNDING * (abs(totals.loss) + penalty)
    # In the terms' penalties.
    matrices = objective.structure.matrices() if steps > PATIENCE else ()
    for (term, matrix), own in zip(matrices, objective.strengths, strict=False):
        roots = np.sqrt(own * (matrix if matrix.ndim == 1 else matrix.diagonal())) * unit
        parts = (x.combination[0, term.columns] * roots for x in (predictor, move))
        noise += ROUNDING * prod(map(np.hypot.reduce, parts)) / totals.divisor
    return noise


def _norm(predictor: Predictor, squares: Floats) -> float:
    return float(np.hypot.reduce(predictor.combination[0, :-1] * np.sqrt(squares[:-1].clip(0))))


def _slopes(
    objective: Objective, state: NewtonState, move: Predictor
) -> tuple[float, float, float]:
    """The penalty, and the slopes of loss plus penalty along a move, just before and just after."""
    system, unit = state.system, move.scaling.response_unit
    factor = 1 / state.totals.divisor
    with np.errstate(all="ignore"):
        own = -2 * system.stiffness * factor * unit * system.descent(move) * unit
        penalty, before, after = objective.penalty(state.point.predictor, move)
    return penalty * factor, own + before * factor, own + after * factor


def _height(totals: Totals, penalty: float, slope: float) -> tuple[float, float]:
    """The value and slope that a line search follows, given those of loss plus penalty."""
    value = totals.loss + penalty
    return (log(value) + totals.exponent, slope / value) if totals.exponent else (value, slope)


def _search(
    objective: Objective,
    start: NewtonState,
    move: Predictor,
    length: float,
    first: float,
    slope: float,
) -> Passes[NewtonState | None]:
    """A line search for a point at which the slope is at most 0.8 of the first, in size.

    `first` and `slope` are the start's `_height`. Slopes decide, since one gross outlier can leave
    the other rows no digit of the value.
    """
    descent, low, high, usual = -slope, (0.0, first, slope), None, length
    damping, best = max(start.point.damping / 10, 1e-12), None
    for trial in range(MOST_TRIALS):
        predictor = start.point.predictor.plus(move, length)
        point = replace(start.point, predictor=predictor, damping=damping)
        state = yield from state_at(objective, point)
        penalty, before, after = _slopes(objective, state, move)
        # At a penalty's corner, the slope is the one nearest to zero.
        value, slope = _height(state.totals, penalty, max(before, min(after, 0.0)))
        if slope <= 0 and isfinite(value):
            low, best = (length, value, slope), state
            if slope >= -0.8 * descent:
                break
        elif slope <= 0.8 * descent and value <= first + 1e-13 * abs(first):
            return state
        else:
            high = (length, value, slope)
        if high is None:
            # So slight a slope is a tie's. It needs less damping, since a longer step would throw
            # the other rows off their corners.
            if start.point.damping > 1e-12 and descent < 1e-10 * abs(first):
                break
            if not objective.allows(start.point.predictor.plus(move, 8 * length)):
                break
            length *= 8
            continue
        if high[0] <= usual:
            damping = min(max(30 * start.point.damping, 1e-4), 1.0)
        length = low[0] + (high[0] - low[0]) * _between(low, high, trial)
    return best


def _between(low: tuple[float, ...], high: tuple[float, ...], trial: int) -> float:
    """Where two tangents cross, which finds a corner, or for a parabola where the slope is zero."""
    span, rise = high[0] - low[0], high[2] - low[2]
    if not isfinite(rise + high[1]):
        return 0.1
    if (trial > 1 and trial % 2) or span * rise <= 1e-11 * abs(low[1]):
        return 0.5
    crossing = (low[1] - high[1] + high[2] * span) / (rise * span)
    return min(max(-low[2] / rise if 0.4 < crossing < 0.6 else crossing, 1e-6), 1 - 1e-6)
