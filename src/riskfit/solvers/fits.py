"""Take a fit from least squares to its minimum: on all the rows, or again on some of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.linalg.predictor import Predictor, as_predictor
from riskfit.losses import Family, Logistic, Squared
from riskfit.passes.block import Block
from riskfit.passes.folds import Selection
from riskfit.passes.levels import without_absent_levels
from riskfit.passes.runner import merge_each
from riskfit.passes.shared import Pass, Passes, run
from riskfit.solvers.monotone import Cone
from riskfit.solvers.newton import Stage, follow, state_at
from riskfit.solvers.objective import Objective, make_objective
from riskfit.solvers.problem import Point
from riskfit.solvers.reml import WIDEST, maximise_likelihood
from riskfit.solvers.sketch import ZERO, Profile, block_profile
from riskfit.solvers.smoothing import Expected, Scales, SmoothingSchedule, Totals, make_schedule
from riskfit.solvers.system import Factor, System, make_structure, make_system

# Tuning stops with about this much of twice the log likelihood left to gain.
TOLERANCE = 1e-3
MOST_TURNS = 12
# Near a minimum Newton's steps vanish. With none, each still moves some prediction by about 1.
LEAST_MOVE = 0.3
# A row that lies farther than this along a link may move in proportion, since its loss has gone.
FAR_PREDICTION = 100.0


@dataclass(frozen=True, slots=True, eq=False)
class Fit:
    """An objective, and how far its minimum has been found.

    Attributes:
        stages: The minimum at each width of the latest descent. The last is the fit.
        system: The loss's quadratic approximation near it. Under squared loss that is the loss.
        move: The last step.
        dispersion: The noise's variance in the system's units, once terms have been tuned.
        known: A factor that tuning has found, which may spare the next.
    """

    objective: Objective
    scales: Scales
    stages: tuple[Stage, ...]
    system: System
    move: Predictor
    dispersion: float = 1.0
    known: Factor | None = None

    @property
    def predictor(self) -> Predictor:
        return self.stages[-1].predictor

    @property
    def width(self) -> float:
        return self.stages[-1].width

    @property
    def is_separated(self) -> bool:
        """Whether tuned terms call every yes and no so surely that under 1e-5 of a row is left."""
        problem, totals = self.objective.problem, self.stages[-1].totals
        left = totals.curvature / self.objective.weight * self.scales.rows
        # A row that is called rightly has about as much loss as curvature, and any other far more.
        sure = left < 1e-5 and totals.loss <= 2 * totals.curvature
        return isinstance(problem.loss, Logistic) and problem.whole and sure

    def at(self, predictor: Predictor) -> "Fit":
        return replace(self, stages=(self.stages[-1]._replace(predictor=predictor),))

    def restarted(self) -> "Fit":
        """With the same coefficients, to be smoothed from the first width on."""
        return replace(self, stages=(self.stages[-1]._replace(width=np.inf),))

    def having(self, **strengths: Any) -> "Fit":
        """With other `strengths`, or another `strength`, and not yet at their minimum."""
        return replace(self, objective=replace(self.objective, **strengths))

    def within(self, cone: Cone | None) -> "Fit":
        """Constrained to a cone, and not yet at its minimum there."""
        return self.having(problem=replace(self.objective.problem, cone=cone))

    def factor(self) -> Factor:
        known, strengths = self.known, self.objective.strengths / self.system.stiffness
        same = known and known.system is self.system and known.ridge is None
        if known and same and np.array_equal(known.strengths, strengths):
            return known
        return self.objective.factor(self.system, self.predictor)

    def schedule(self, rough: bool) -> SmoothingSchedule:
        problem = self.objective.problem
        layout = problem.rows.layout
        return make_schedule(problem.loss, self.scales, rough, bool(problem.penalty), layout)


def constant_fit(objective: Objective) -> Fit:
    """Every coefficient is 0, which predicts the response's shift."""
    scaling, counts = objective.structure.scaling, objective.structure.layout.absorbed
    nothing = as_predictor(scaling, np.zeros(scaling.width), map(np.zeros, map(len, counts)))
    stage = Stage(np.inf, objective.squares.moved(nothing), Totals(0, 0, 0, 0))
    unit = scaling.response_unit
    scales = Scales(objective.squares.products.count, objective.weight, unit, unit, unit)
    return Fit(objective, scales, (stage,), objective.squares, nothing)


def first_fit(objective: Objective, start: Floats | None, tolerance: float) -> Passes[Fit]:
    """From least squares, with any terms tuned for that, unless a constant is nearer to most rows.

    `start` has strengths to begin from, with 0 for those that are unknown.
    """
    problem, system = objective.problem, objective.squares
    fit, strengths = constant_fit(objective), system.balanced_strengths()
    if start is not None:
        strengths = np.where(start > 0, start.clip(strengths / 1e3, strengths * 1e3), strengths)
    constant, fit = fit.predictor, fit.having(strengths=strengths)
    if objective.start:
        factor = objective.start.factor
        if len(strengths):
            factor = factor if start is None else system.factor(strengths)
            enough = tolerance if problem.is_quadratic else max(tolerance, 1)
            factor = maximise_likelihood(factor, enough, problem.rows.runner.progress)
            fit = fit.having(strengths=factor.strengths)
            fit = replace(fit, dispersion=factor.dispersion, known=factor)
        fit = fit.at(replace(factor.predictor, scaling=system.structure.scaling))
    if problem.is_quadratic:
        return fit
    if not isinstance(problem.loss, Family):
        sizes = yield from _residual_sizes(objective, constant, fit.predictor)
        # Gross outliers drag least squares far from all the other rows.
        nearer = sizes[0][0] < sizes[1][0] / 2
        fit = fit.at(constant) if nearer else fit
        fit = replace(fit, scales=Scales(*fit.scales[:2], sizes[0][0], *sizes[not nearer]))
    if len(strengths):
        schedule = fit.schedule(rough=True)
        point = Point(schedule.smoothed(schedule.first), fit.predictor, objective.selection, 1e-4)
        stiffness = (yield from state_at(objective, point)).system.stiffness
        fit = fit.having(strengths=fit.objective.strengths * stiffness)
    return fit


def _residual_sizes(
    objective: Objective, *predictors: Predictor
) -> Passes[list[tuple[float, float]]]:
    """The typical and the largest of each one's residuals."""
    summarise = partial(_profiles, objective.selection, predictors)
    found = yield Pass(summarise, merge_each(*[Profile.merge] * len(predictors)))
    return [(own.residuals.typical(), own.residuals.largest()) for own in found]


def _profiles(selection: Selection, fits: tuple[Predictor, ...], block: Block) -> list[Profile]:
    block = selection.weighted(block)
    return [block_profile(Squared(), own, 0.0, 0.0, block) for own in fits]


def refit_on(neighbour: Fit, selection: Selection) -> Passes[Fit]:
    """The same problem on other rows, from a neighbour's coefficients and strengths."""
    problem = neighbour.objective.problem
    layout, scaling = problem.rows.layout, replace(problem.scaling, exact=False)
    loss, penalty = problem.loss, problem.penalty
    if penalty or isinstance(loss, Family):
        selection = yield from without_absent_levels(layout, loss, penalty, selection)
    products = yield from problem.products(selection)
    if not products.count:
        raise RiskfitError("A fit without the held-out rows has no rows left.")
    structure = make_structure(layout, scaling, products)
    # The neighbour's curves are centred over its own rows, and no prediction depends on that.
    structure = replace(structure, centres=neighbour.objective.structure.centres)
    objective = yield from make_objective(problem, selection, make_system(structure, products))
    own = neighbour.objective
    objective = replace(objective, strengths=own.strengths, strength=own.strength)
    # It starts from the last stage that rested on enough rows to lose some and hardly move.
    ample = sqrt(neighbour.scales.rows * (layout.width + sum(map(len, layout.absorbed))))
    stages = (x for x in reversed(neighbour.stages) if x.totals.support >= ample)
    stage = next(stages, neighbour.restarted().stages[0])
    combination = stage.predictor.combination * ~(own.covered & ~objective.covered)
    start = Predictor(objective.structure.scaling, combination, stage.predictor.effects)
    scales = neighbour.scales._replace(rows=products.count, weight=objective.weight)
    stage = stage._replace(predictor=start)
    return Fit(objective, scales, (stage,), objective.squares, neighbour.move, neighbour.dispersion)


def descend(
    fit: Fit, schedule: SmoothingSchedule | None = None, rough: bool = False
) -> Passes[Fit]:
    """To the minimum at the fit's strengths. Squared loss takes one step, and no pass."""
    objective = fit.objective
    if objective.problem.is_quadratic:
        if objective.start and not len(objective.strengths):
            return fit.at(objective.allowed(objective.start.factor.predictor))
        if objective.start:
            factor, cone = fit.factor(), objective.problem.cone
            found = cone.projected(factor, factor.predictor)[0] if cone else factor.predictor
            return replace(fit.at(found), known=factor)
        return fit.at(objective.squares.moved(objective.step(objective.squares)))
    schedule = schedule or fit.schedule(rough)
    stages, state, move = yield from follow(objective, schedule, fit.width, fit.predictor)
    return replace(fit, stages=tuple(stages), system=state.system, move=move)


def from_sample(fit: Fit) -> Fit | None:
    """The rough fit to a weighted sample, if the rows are many and it has a minimum."""
    objective = fit.objective
    if not (sample := objective.start and objective.problem.draw_sample(objective.start)):
        return None
    scales = fit.scales._replace(rows=sample.rows.count // 3)
    own = replace(fit, objective=replace(objective, problem=sample), scales=scales)
    try:
        own = run(sample.rows, descend(own, rough=True))
        own, finite = run(sample.rows, with_minimum(own, rough=True))
    except RiskfitError:
        return None
    return own if finite else None


def with_minimum(fit: Fit, rough: bool = False) -> Passes[tuple[Fit, bool]]:
    """Whether a fit that has converged is at a minimum, or on a slope that falls for ever.

    A far row can make a last step look long, so the fit is first given a few more.
    """
    problem = fit.objective.problem
    if not isinstance(problem.loss, Family):
        return fit, True
    layout, scaling = problem.rows.layout, problem.scaling
    reach = np.abs(problem.ranges - scaling.shift).max(axis=0) * scaling.scale
    reach = np.append(np.ones(layout.coded + 1), reach) * scaling.response_unit
    for tries in range(3):
        fit = (yield from descend(fit, rough=rough)) if tries else fit
        if fit.is_separated:
            # Rounding in the terms' penalties would pass for a minimum.
            return replace(fit, move=fit.predictor), False
        # This bounds the move of every row, and spares most fits the pass.
        bound = (np.abs(fit.move.combination[0]) * reach).sum()
        bound += sum(np.abs(own).max() for own in fit.move.effects)
        if bound < LEAST_MOVE / 10 and not layout.valued:
            return fit, True
        summarise = partial(_largest_move, fit.predictor, fit.move, fit.objective.selection)
        if (yield Pass(summarise, max)) < LEAST_MOVE:
            return fit, True
    return fit, False


def _largest_move(start: Predictor, move: Predictor, selection: Selection, block: Block) -> float:
    moves = move.combined(block) / np.maximum(np.abs(start.combined(block)) / FAR_PREDICTION, 1)
    return float(np.abs(moves[selection.keeps(block)]).max(initial=0))


def tune_terms(fit: Fit, tolerance: float = TOLERANCE) -> Passes[Fit]:
    """Newton's method, in turns with REML on its approximation. The loss is left smoothed."""
    problem = fit.objective.problem
    if not len(fit.objective.strengths):
        return fit
    exact = problem.is_quadratic and not problem.penalty
    for _ in range(MOST_TURNS):
        before, optimism = fit, 1.0
        if not (problem.is_quadratic or isinstance(problem.loss, Family)):
            fit, optimism = yield from _with_expected_curvature(fit)
        elif not exact:
            fit = yield from descend(fit, rough=True)
        system, totals = fit.system, fit.stages[-1].totals
        if fit.is_separated:
            return before
        balanced = system.balanced_strengths() * system.stiffness
        start = fit.having(strengths=fit.objective.strengths.clip(balanced / 1e4, balanced * 1e4))
        factor = start.factor()
        dispersion = None if exact else dispersion_of(fit, factor, totals) * optimism
        freedoms = fit.factor().degrees_of_freedom() if not exact else 0
        factor = maximise_likelihood(factor, tolerance, problem.rows.runner.progress, dispersion)
        fit = fit.having(strengths=factor.strengths * system.stiffness)
        fit = replace(fit, dispersion=dispersion or factor.dispersion, known=factor)
        if exact:
            return fit.at(factor.predictor)
        change = np.abs(factor.degrees_of_freedom() - freedoms).sum()
        growth = before.stages[-1].totals.curvature / (totals.curvature or inf)
        steady = problem.is_quadratic or 0.8 < growth < 1.25
        if change <= max(0.02 * float(np.sum(freedoms)), tolerance) and steady:
            break
    return fit


def _with_expected_curvature(fit: Fit) -> Passes[tuple[Fit, float]]:
    """The rough minimum of a loss of the residual, with a system in which the rows weigh alike.

    By its own curvature, a row on a straight part of the loss has a slope and no weight. REML
    would take that slope for a signal that is free of noise, and fit every row.

    A fit of p parameters draws p rows to where the loss is most curved. If m of the n rows carry
    the curvature, its mean is thus too large by (1 - p/n)/(1 - p/m), which is returned too.
    """
    objective = fit.objective
    ((typical, largest),) = yield from _residual_sizes(objective, fit.predictor)
    typical = max(typical, ZERO * fit.scales.spread)
    fit = replace(fit, scales=fit.scales._replace(typical=typical, largest=largest))
    fit = yield from descend(fit, schedule := fit.schedule(rough=True))
    width, predictor, totals = fit.stages[-1]
    mean = totals.curvature / objective.weight
    expected = Expected(schedule.smoothed(width), width, mean, totals.exponent)
    state = yield from state_at(objective, Point(expected, predictor, objective.selection, 0.0))
    share = min(fit.factor().parameters / fit.scales.rows, 0.9)
    curved = min(totals.support / state.totals.support, 1)
    return replace(fit, system=state.system), (1 - share) / max(1 - share / curved, 0.1)


def dispersion_of(fit: Fit, factor: Factor, totals: Totals) -> float:
    """The noise's variance in the system's units: Σwψ²/(n - p) over the mean of ψ'."""
    objective, system = fit.objective, fit.system
    problem, unit = objective.problem, objective.structure.scaling.response_unit
    if problem.is_quadratic:
        return factor.dispersion
    count, loss, layout = fit.scales.rows, problem.loss, problem.rows.layout
    size = sqrt(totals.slope_squares) / totals.curvature / unit
    found = size**2 * objective.weight * system.weight / max(count - factor.parameters, 1)
    if not (isinstance(loss, Family) and loss.dispersion):
        return max(found, 1e-14 * system.weight / count)
    known = loss.dispersion / (2 * system.stiffness) / unit**2
    if layout.pools_rows:
        # The rows cannot tell the noise from the levels' effects, so the weights must be trials.
        return known * problem.scaling.weight_scale
    # Counts and answers may show more noise than the likelihood allows. Less is overfitting.
    least = known * objective.weight / count
    return max(found, least * (1 if problem.whole else 1e-14))


def smoothed(fit: Fit, multipliers: Mapping[str, float]) -> Fit:
    """With its terms' strengths multiplied, by label, and one step towards their minimum."""
    terms, system = fit.objective.structure.terms, fit.system
    factors = np.array([multipliers.get(x.label, 1.0) for x in terms for _ in x.matrices])
    if (factors == 1).all():
        return fit
    greatest = system.balanced_strengths() * system.stiffness * np.exp(WIDEST)
    fit = fit.having(strengths=np.minimum(fit.objective.strengths * factors, greatest))
    if fit.objective.problem.is_quadratic and fit.objective.start:
        factor = fit.factor()
        return replace(fit.at(factor.predictor), dispersion=factor.dispersion, known=factor)
    return fit.at(system.moved(fit.objective.step(system)))


def working_block(fit: Fit) -> Callable[[Block], Block]:
    """Gives a block the working residuals as its response, and the loss's curvature as weights."""
    if fit.objective.problem.is_quadratic:
        return partial(residual_block, fit.objective.selection, fit.predictor)
    smoothed = fit.schedule(rough=True).smoothed(fit.width)
    return Point(smoothed, fit.predictor, fit.objective.selection, 1e-4).working_block


def residual_block(selection: Selection, predictor: Predictor, block: Block) -> Block:
    return block.with_response(predictor.residuals(block), selection.weighted(block).weights)
