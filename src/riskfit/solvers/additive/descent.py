"""Tuned fits under any convex loss: Newton's method, in turns with REML on its approximation."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import symmetric, triangular_inverse
from riskfit.linalg.cross_products import block_cross_products
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Absolute, Family, Logistic, Loss, PiecewiseLinear, Squared
from riskfit.passes.block import Block
from riskfit.solvers.absorbed.systems import transposed_times
from riskfit.solvers.additive.pooled import PooledSystem, level_sums, level_table
from riskfit.solvers.additive.reml import tune
from riskfit.solvers.additive.system import as_predictor
from riskfit.solvers.additive.tuned import TOLERANCE, Tuned
from riskfit.solvers.newton import Course, Objective, Stage, follow
from riskfit.solvers.penalised.descent import loss_course
from riskfit.solvers.profile import Profile, profile_of
from riskfit.solvers.queries import Query, merge_sums, run
from riskfit.solvers.shapes import Sums
from riskfit.solvers.whitened import Scales

MOST_TURNS = 12


@dataclass(frozen=True, eq=False)
class _Roughened(Objective):
    """The total loss plus step'·`matrix`·step/2. A step is in the response's units."""

    fit: Tuned
    matrix: Floats
    # A row of weight 0 is labelled 1.
    excluded: tuple[int, ...] = (1,)

    @property
    def column_norm(self) -> float:
        return sqrt(self.fit.weight)

    def negative_gradient(self, sums: Sums) -> Floats:
        return sums.products[-1, :-1]

    def newton_step(self, step: Floats, sums: Sums) -> Floats:
        lower = sums.products.copy()
        lower[:-1, :-1] += self.matrix * sums.penalty_factor
        lower[-1, :-1] -= self._pull(step) * sums.penalty_factor
        # Curvature that rounding has swamped is replaced, so that no direction is given up.
        np.einsum("ii->i", lower)[...] *= 1 + 1e-13
        return -triangular_inverse(lower, np.where(self.fit.system.dropped, 1e150, 0))[0][-1, :-1]

    def penalty(self, step: Floats, direction: Floats) -> tuple[float, float, float]:
        pull = self._pull(step)
        slope = float((pull * direction).sum())
        return float((pull * step).sum()) / 2, slope, slope

    def _pull(self, step: Floats) -> Floats:
        pull: Floats = np.einsum("ij,j->i", self.matrix, step)
        return pull


@dataclass(frozen=True, eq=False)
class _Pooled(_Roughened):
    """A step ends with the effects u of an eliminated category, which add `strength`·u'u/2."""

    strength: float = 0.0

    def negative_gradient(self, sums: Sums) -> Floats:
        assert sums.levels
        return np.append(sums.products[-1, :-1], sums.levels.by_code()[:, -1])

    def newton_step(self, step: Floats, sums: Sums) -> Floats:
        size, strength = len(self.matrix), self.strength * sums.penalty_factor
        levels, left = _level_table(self.fit, sums), copy(sums)
        levels[:, -1] -= strength * step[size:]
        shares = 1 / (levels[:, self.fit.scaling.coded] + strength)
        left.products = sums.products - np.tril(transposed_times(levels, levels, shares))
        own = _Roughened(self.fit, self.matrix).newton_step(step[:size], left)
        return np.append(own, np.einsum("ij,j->i", levels, np.append(-own, 1)) * shares)

    def _pull(self, step: Floats) -> Floats:
        size = len(self.matrix)
        return np.append(super()._pull(step[:size]), self.strength * step[size:])


def tune_loss(fit: Tuned, loss: Loss, tolerance: float = TOLERANCE) -> Tuned:
    """From a fit under another loss or to other rows, to one that is still a little smoothed."""
    if loss.needs_scale:
        fit = tune_loss(fit, Absolute(), max(tolerance, 1))
        loss = loss.with_scale(residual_profile(fit, Squared()).residuals.typical())
    if fit.loss != loss:
        fit = replace(fit, loss=loss, width=0.0)
        fit = _approximated(fit, _course(fit, rough=True).first, None)
    for _ in range(MOST_TURNS):
        before, stage = fit, _minimum(fit, _course(fit, rough=True))
        fit = _approximated(_moved(fit, stage), stage.width, tolerance)
        # The classes are separated, so the loss has all but gone and there is nothing to tune.
        if isinstance(loss, Logistic) and fit.curvature < 1e-9 * before.curvature:
            return before
        changes = [own.system.degrees_of_freedom(own.factor) for own in (fit, before)]
        settled = np.abs(changes[0] - changes[1]).sum() <= max(0.02 * fit.parameters, tolerance)
        if settled and 0.8 < fit.curvature / before.curvature < 1.25:
            break
    return fit


def finish(fit: Tuned) -> tuple[Tuned, Predictor]:
    """The minimum of the loss itself at the fit's strengths, and the last move towards it."""
    stage = _minimum(fit, _course(fit, rough=False))
    return _moved(fit, stage), _predictor(fit.scaling, stage.move, 0)


def residual_profile(fit: Tuned, loss: Loss) -> Profile:
    summarise = partial(_profile, loss, fit.predictor)
    return fit.rows.reduce(summarise, Profile.merge)


def working_block(fit: Tuned) -> Callable[[Block], Block]:
    """Gives a block the working residuals as its response, and the loss's curvature as weights."""
    query = None
    if fit.loss.power != 2:
        query = Query((1,), _course(fit, rough=True).shape(fit.width), _step(fit), 1e-4)
    return partial(_working_block, fit.predictor, query)


def with_response(block: Block, response: Floats, weights: Floats | None) -> Block:
    """The block's columns, with another response and other weights."""
    if block.index is not None:
        response, picked = np.zeros(len(block.response)), response
        response[block.index] = picked
    return replace(block, response=response, weights=weights, observed=None, offset=None)


def _course(fit: Tuned, rough: bool) -> Course:
    sizes = residual_profile(fit, Squared()).residuals
    typical = sizes.typical() or fit.scaling.response_unit
    scales = Scales(fit.weight, typical, typical, sizes.largest())
    course = loss_course(fit.loss, scales, fit.system.count, rough)
    if isinstance(fit.loss, PiecewiseLinear):
        # A sharper corner would cost many steps, and move the fit by far less than its error.
        return replace(course, first=typical, least=typical * (1 / 4 if rough else 1e-3))
    return course


def _minimum(fit: Tuned, course: Course) -> Stage:
    size = fit.scaling.width - 1
    matrix = fit.system.add_penalties(np.zeros((size, size)), fit.factor.strengths)
    objective = _Roughened(fit, matrix * fit.curvature)
    if isinstance(fit.system, PooledSystem):
        objective = _Pooled(
            fit, objective.matrix, strength=fit.factor.strengths[-1] * fit.curvature
        )
    width = max(min(fit.width, course.first), course.least)
    return run(partial(_answer, fit), [follow(objective, course, width, _step(fit))])[0][-1]


def _approximated(fit: Tuned, width: float, tolerance: float | None) -> Tuned:
    """With the loss's quadratic approximation at its coefficients, and strengths tuned for that.

    The dispersion is Σwψ²/(n - p) over the squared mean of ψ', as in a sandwich.
    """
    shape, unit = _course(fit, rough=True).shape(width), fit.scaling.response_unit
    (sums,) = _answer(fit, [Query((1,), shape, _step(fit), 1e-12)])
    mean = sums.curvature / fit.weight
    curvature = min(mean / max(sums.penalty_factor, 1e-250), 1e250)
    if tolerance is None:
        return replace(fit, curvature=curvature, width=width)
    count = fit.system.count
    dispersion = (sqrt(sums.slope_squares) / mean / unit) ** 2 / max(count - fit.parameters, 1)
    if isinstance(fit.loss, Family) and fit.loss.dispersion:
        # Residuals may show more noise than the likelihood allows. Less is a sign of overfitting.
        weight = min(fit.weight / count, fit.scaling.weight_scale)
        dispersion = max(dispersion, fit.loss.dispersion * weight / mean / unit**2)
    gram = sums.products / mean
    coefficients, effects = np.split(_step(fit) / unit, [len(gram) - 1])
    gradient = gram[-1, :-1] / unit
    gram[-1, :-1] = gradient + np.einsum("ij,j->i", symmetric(gram[:-1, :-1]), coefficients)
    gram[-1, -1] = count * dispersion + ((gram[-1, :-1] + gradient) * coefficients).sum()
    system, dispersion = (
        replace(fit.system, gram=gram),
        max(dispersion, 1e-14 * gram[-1, -1] / count),
    )
    if isinstance(system, PooledSystem):
        levels = _level_table(fit, sums) / mean
        totals, gradient = levels[:, fit.scaling.coded].copy(), levels[:, -1] / unit
        fitted = np.einsum("ij,j->i", levels[:, :-1], coefficients)
        levels[:, -1] = gradient + fitted + totals * effects
        gram[-1, :-1] += np.einsum("ij,i->j", levels[:, :-1], effects)
        gram[-1, -1] += ((levels[:, -1] + gradient + fitted) * effects).sum()
        system = replace(system, levels=levels, totals=totals)
    balanced = system.balanced_strengths()
    start = system.factor(fit.factor.strengths.clip(balanced / 1e4, balanced * 1e4))
    factor = tune(system, start, tolerance, fit.rows.runner.progress, dispersion)
    return replace(
        fit, system=system, factor=factor, dispersion=dispersion, curvature=curvature, width=width
    )


def _step(fit: Tuned) -> Floats:
    own = fit.predictor.combination[0, :-1] * -fit.scaling.response_unit
    return np.concatenate([own, *(effects[:-1] for effects in fit.predictor.effects)])


def _moved(fit: Tuned, stage: Stage) -> Tuned:
    return replace(fit, predictor=_predictor(fit.scaling, stage.step))


def _predictor(scaling: Scaling, step: Floats, response: int = 1) -> Predictor:
    own, effects = np.split(step, [scaling.width - 1])
    combination = np.append(own / -scaling.response_unit, response)
    return as_predictor(scaling, combination, effects if len(effects) else None)


def _level_table(fit: Tuned, sums: Sums) -> Floats:
    assert sums.levels
    own = replace(fit.scaling, scale=np.append(fit.scaling.scale[:-1], 1))
    return level_table(own, replace(sums.levels, room=sums.levels.sums.copy()))


def _answer(fit: Tuned, queries: list[Query]) -> list[Sums]:
    return fit.rows.reduce(partial(_block_sums, fit.scaling, queries), merge_sums)


def _working(predictor: Predictor, query: Query, block: Block) -> tuple[Sums, Block]:
    scaling, predictions = predictor.scaling, block.predictions(predictor.residuals(block))
    weights = np.ones(block.size) if block.weights is None else block.weights * scaling.weight_scale
    distances = np.broadcast_to(float(scaling.width), block.size)
    sums, own, response = query.working(predictions, weights, weights == 0, distances)
    with np.errstate(all="ignore"):
        sums.slope_squares = float((np.square(own * response) / weights)[weights > 0].sum())
    return sums, with_response(block, response, own)


def _working_block(predictor: Predictor, query: Query | None, block: Block) -> Block:
    if query is None:
        return with_response(block, predictor.residuals(block), block.weights)
    return _working(predictor, query, block)[1]


def _block_sums(scaling: Scaling, queries: list[Query], block: Block) -> list[Sums]:
    # The kernels read the working response and weights as they are.
    shift, scale = np.append(scaling.shift[:-1], 0), np.append(scaling.scale[:-1], 1)
    plain, answers = replace(scaling, shift=shift, scale=scale, weight_scale=1.0), []
    for query in queries:
        sums, working = _working(_predictor(scaling, query.step), query, block)
        sums.products = block_cross_products(plain, working).gram[0]
        sums.levels = level_sums(plain, working) if block.absorbed else None
        answers.append(sums)
    return answers


def _profile(loss: Loss, predictor: Predictor, block: Block) -> Profile:
    scaling = predictor.scaling
    if block.weights is not None and not block.weights.all():
        block = block.select(block.weights.nonzero()[0])
    own, weights = block.predictions(predictor.residuals(block)), scaling.weights(block)
    return profile_of(
        float(scaling.shift[-1]),
        scaling.response_unit,
        block.values(block.response),
        own.residuals,
        loss.errors(own),
        np.ones(block.size) if weights is None else weights,
    )
