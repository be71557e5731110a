"""Penalised fits under any convex loss, by Newton's method.

Each step solves a penalised least-squares problem, and a loss with a kink is smoothed as it is
without a penalty.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, singledispatch
from itertools import chain
from math import sqrt
from operator import iadd
from typing import TypeVar

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import symmetric, times
from riskfit.linalg.cross_products import block_cross_products
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Differentiable, Exponential, Family, Loss, PiecewiseLinear, Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds
from riskfit.risk.histogram import Grid
from riskfit.solvers.exponential import exponential_course
from riskfit.solvers.newton import Course, Objective, Stage, follow
from riskfit.solvers.penalised.elastic_net import elastic_net_path
from riskfit.solvers.penalised.paths import Path, Paths, Split, Start
from riskfit.solvers.penalised.products import FoldProducts, Form, WrittenBlock
from riskfit.solvers.penalised.strengths import Strengths
from riskfit.solvers.profile import Profile, profile_of
from riskfit.solvers.queries import PASS_BYTES, Asking, Query, merge_sums, run
from riskfit.solvers.shapes import Pinball, Sums
from riskfit.solvers.smooth import family_course, smooth_course
from riskfit.solvers.whitened import Scales

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class _Penalised(Objective):
    """Loss plus penalty. A step is the kernels' columns' coefficients, in the response's units.

    `deviations` standardise them on this fit's rows. The strengths are for the total loss.
    """

    form: Form
    excluded: tuple[int, ...]
    weight: float
    deviations: Floats
    absolute: Floats
    square: Floats

    @property
    def column_norm(self) -> float:
        return sqrt(self.weight)

    def at(self, strengths: Strengths, position: int) -> "_Penalised":
        absolute = strengths.absolute[position] * self.deviations * self.weight
        square = strengths.square[position] * self.deviations**2 * self.weight
        return replace(self, absolute=absolute, square=square)

    def negative_gradient(self, sums: Sums) -> Floats:
        return self.form.products(sums.products, -1)[:-1]

    def newton_step(self, step: Floats, sums: Sums) -> Floats:
        problem = self.form.standardised(sums.products, self.deviations > 0)
        scales, ones = problem.scales, self.form.ones
        curvature = self.form.products(sums.products, ones)[ones]
        factor, kept = 2 * sums.penalty_factor / curvature, scales > 0
        centre = np.divide(step, scales, out=np.zeros(len(step)), where=kept)
        with np.errstate(over="ignore"):
            absolute = np.minimum(self.absolute * scales * factor, 1e300)
        square = np.where(kept, self.square * scales**2 * factor, 1.0)
        (found,) = elastic_net_path(problem, absolute[None], square[None], centre)
        # A coefficient that reaches zero must land on it exactly.
        direction: Floats = np.where(found == 0, -step, (found - centre) * scales)
        direction[ones] = 0
        direction[ones] = problem.means[-1] - np.einsum("i,i->", direction, problem.means[:-1])
        return direction

    def penalty(self, step: Floats, direction: Floats) -> tuple[float, float, float]:
        value = (self.absolute * np.abs(step) + self.square * step**2).sum()
        slope = ((self.absolute * np.sign(step) + 2 * self.square * step) * direction).sum()
        kink = (self.absolute * np.abs(direction))[step == 0].sum()
        return float(value), float(slope - kink), float(slope + kink)


@dataclass(frozen=True, eq=False)
class NewtonPaths(Paths):
    """`scales` are those of the response about its shift, where every path starts."""

    loss: Loss
    scales: Scales

    def slopes(self, strengths: Strengths) -> tuple[Floats, float]:
        objective = self._objective(()).at(strengths, 0)
        (stage,) = self._run([self._path(objective, strengths)])[0]
        course = self._course(rough=True)
        (step,) = self._run([self._finish(objective, stage.width, stage.step)])
        # A kink's curvature is that of its smoothing, and its slope is the sharp one's.
        sharp, smooth = self._answer(
            [Query((), course.shape(width), at, 1e-12) for width, at in (step[:2], stage[:2])]
        )
        deviations = np.where(objective.deviations > 0, objective.deviations, np.inf)
        with np.errstate(all="ignore"):
            totals = objective.weight * np.array([sharp.penalty_factor, smooth.penalty_factor])
            slopes = -objective.negative_gradient(sharp) / deviations / totals[0]
            return slopes, float(smooth.curvature / totals[1] / 2)

    def paths(self, splits: Sequence[Split], strengths: Strengths) -> Iterator[Path]:
        for first in range(0, len(splits), self._together):
            group = splits[first : first + self._together]
            found = self._run([self._path(self._objective(s.excluded), strengths) for s in group])
            paths = [np.array([self._combination(stage.step) for stage in own]) for own in found]
            score = partial(_fold_losses, self.loss, self.products.scaling, group, paths)
            losses = self.products.reduce(score, iadd) if len(strengths) > 1 else None
            for i, (split, stages) in enumerate(zip(group, found, strict=True)):
                own = (
                    np.zeros((len(split.tested), 1)) if losses is None else losses[i, split.tested]
                )
                yield Path(paths[i], own, np.array([stage.width for stage in stages]))

    def finish(self, starts: Sequence[Start], strengths: Strengths) -> list[Floats]:
        unit = self.products.scaling.response_unit
        fits = [
            self._finish(
                self._objective(start.excluded).at(strengths, start.position),
                start.width,
                -unit * start.combination[:-1],
            )
            for start in starts
        ]
        return [self._combination(stage.step) for stage in self._run(fits)]

    def grid(self, combination: Floats) -> Grid:
        scaling, spread = self.products.scaling, self.scales.spread
        profile = response_profile(self.products, self.loss, combination, spread)
        grid = profile.grid(float(scaling.shift[-1]), spread)
        return grid._replace(residual=max(grid.residual, self.products.form.wide * spread))

    @cached_property
    def _together(self) -> int:
        """How many fits share a pass."""
        return max(PASS_BYTES // (4 * self.products.without().nbytes), 1)

    def _course(self, rough: bool) -> Course:
        return loss_course(self.loss, self.scales, self.products.rows.count, rough)

    def _objective(self, excluded: tuple[int, ...]) -> _Penalised:
        form = self.products.form
        moments = form.moments(self.products.without(excluded))
        deviations = np.sqrt(moments.variances * moments.varies())[:-1]
        return _Penalised(form, excluded, moments.weight, deviations, deviations, deviations)

    def _path(self, objective: _Penalised, strengths: Strengths) -> Asking[list[Stage]]:
        course = self._course(rough=True)
        origin = np.zeros(len(objective.deviations))
        stages = [Stage(course.first, origin, Sums(0, 0, 0, 0, 0), origin)]
        for position in range(len(strengths)):
            width, step, *_ = stages[-1]
            stages.append(
                (yield from follow(objective.at(strengths, position), course, width, step))[-1]
            )
        return stages[1:]

    def _finish(self, objective: _Penalised, width: float, step: Floats) -> Asking[Stage]:
        return (yield from follow(objective, self._course(rough=False), width, step))[-1]

    def _combination(self, step: Floats) -> Floats:
        return np.append(0 - step / self.products.scaling.response_unit, 1)

    def _run(self, fits: Sequence[Asking[Result]]) -> list[Result]:
        return run(self._answer, fits, self._together)

    def _answer(self, queries: list[Query]) -> list[Sums]:
        products = self.products
        if products.held is not None:
            return [_held_sums(products.scaling, products.held, query) for query in queries]
        summarise = partial(_block_sums, products.scaling, products.folds, queries)
        answers = products.rows.reduce(summarise, merge_sums)
        for sums in answers:
            sums.products = symmetric(sums.products)
        return answers


def response_profile(
    products: FoldProducts, loss: Loss, combination: Floats, spread: float
) -> Profile:
    """The profile of one combination's residuals."""
    summarise = partial(_profile, loss, products.scaling, combination, spread)
    return products.reduce(summarise, Profile.merge)


@singledispatch
def loss_course(loss: Loss, scales: Scales, count: int, rough: bool) -> Course:
    """A `rough` course stops at a fit that is still a little smoothed."""
    assert isinstance(loss, Differentiable)
    # The residuals may end far smaller than the response's spread, by which precision is judged.
    return smooth_course(loss, scales, 1e-2 if rough else 1e-8)


@loss_course.register
def _exponential_course(loss: Exponential, scales: Scales, count: int, rough: bool) -> Course:
    return exponential_course(loss, scales, rough)


@loss_course.register
def _family_course(loss: Family, scales: Scales, count: int, rough: bool) -> Course:
    return family_course(loss, 1e-2 if rough else 1e-7)


@loss_course.register
def _pinball_course(loss: PiecewiseLinear, scales: Scales, count: int, rough: bool) -> Course:
    shape, size = partial(Pinball, float(loss.level), loss.steepness), scales.spread or 1.0
    if not rough:
        return Course(shape, size / 4, 1e-9 * size)
    support = count * min(loss.level, 1 - loss.level) / 2
    return Course(shape, size / 4, 1e-4 * size, lambda _, sums: sums.support <= support)


def _block_sums(scaling: Scaling, folds: Folds, queries: list[Query], block: Block) -> list[Sums]:
    labels, weights = folds.of(block), scaling.weights(block)
    weights = np.ones(block.size) if weights is None else weights
    distances = np.broadcast_to(float(scaling.width), block.size)
    # The kernels read the working response as it is, in place of the response.
    shift, scale = np.append(scaling.shift[:-1], 0), np.append(scaling.scale[:-1], 1)
    working_scaling = replace(scaling, shift=shift, scale=scale, weight_scale=1.0)
    response, answers = np.zeros(len(block.response)), []
    for query in queries:
        combination = np.append(query.step / -scaling.response_unit, 1)
        residuals = Predictor(scaling, np.array([combination, 0 * combination])).residuals(block)
        sums, own, working = query.working(block.predictions(residuals), weights, labels, distances)
        response[slice(None) if block.index is None else block.index] = working
        changed = replace(block, response=response, weights=own)
        sums.products = block_cross_products(working_scaling, changed).gram[0]
        answers.append(sums)
    return answers


def _held_sums(scaling: Scaling, held: WrittenBlock, query: Query) -> Sums:
    combination = np.append(-query.step, scaling.response_unit)
    residuals = np.einsum("ij,j->i", held.matrix, combination)
    distances = np.broadcast_to(float(scaling.width), len(residuals))
    sums, weights, working = query.working(
        Predictions(held.observed, residuals, held.targets), held.weights, held.folds, distances
    )
    used = weights != 0
    with np.errstate(all="ignore"):
        sums.products = held.matrix[used]
        sums.products[:, -1] = working[used]
        sums.products *= np.sqrt(weights[used])[:, None]
    return sums


def _fold_losses(
    loss: Loss, scaling: Scaling, splits: Sequence[Split], paths: list[Floats], block: WrittenBlock
) -> Floats:
    """For each split, fold and strength, the total loss if the split tests that fold."""
    folds = max(chain([0], *(split.tested for split in splits))) + 1
    totals = np.zeros((len(splits), folds, len(paths[0])))
    for own, split, path in zip(totals, splits, paths, strict=True):
        for fold in split.tested:
            matrix, _, weights, _, *columns = (array[block.folds == fold] for array in block)
            observed, targets = (np.tile(column, len(path)) for column in columns)
            residuals = times(path, matrix, 1) * scaling.response_unit
            with np.errstate(over="ignore"):
                losses = loss.losses(Predictions(observed, residuals.ravel(), targets))
                own[fold] = np.einsum("ki,i->k", losses.reshape(residuals.shape), weights)
    return totals


def _profile(
    loss: Loss, scaling: Scaling, combination: Floats, spread: float, block: WrittenBlock
) -> Profile:
    residuals = np.einsum("ij,j->i", block.matrix, combination) * scaling.response_unit
    errors = loss.errors(Predictions(block.observed, residuals, block.targets))
    return profile_of(
        float(scaling.shift[-1]), spread, block.response, residuals, errors, block.weights
    )
