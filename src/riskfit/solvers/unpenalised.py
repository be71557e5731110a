"""Minimise any loss with no penalty. Every solver starts from least squares, on whitened rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, singledispatch
from math import ceil, sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import counted
from riskfit.linalg.checksum import make_checksum
from riskfit.linalg.predictor import Predictor
from riskfit.losses import (
    Absolute,
    Differentiable,
    Exponential,
    Family,
    Indicator,
    Loss,
    PiecewiseLinear,
    Predictions,
)
from riskfit.passes.block import Block
from riskfit.passes.budget import require_room_for_products
from riskfit.passes.folds import FOLDS, Folding, SingledOut
from riskfit.passes.rows import Rows
from riskfit.solvers.consensus import solve_consensus
from riskfit.solvers.constant import constant_by_rows
from riskfit.solvers.coordinates import make_axes
from riskfit.solvers.curvature import (
    Slopes,
    density_bandwidth,
    family_slopes,
    make_curvature,
    quantile_slopes,
    smooth_slopes,
    squared_curvature,
)
from riskfit.solvers.exponential import exponential_course
from riskfit.solvers.limits import require_moderate
from riskfit.solvers.newton import Unpenalised, follow
from riskfit.solvers.profile import ZERO, Profile, make_profile
from riskfit.solvers.quantile import solve_quantile
from riskfit.solvers.queries import run_on
from riskfit.solvers.separation import Separation, has_minimum
from riskfit.solvers.smooth import (
    Descent,
    descend,
    descend_folds,
    family_course,
    sampled_start,
    smooth_course,
)
from riskfit.solvers.solution import Refits, Solution
from riskfit.solvers.squares import solve_squares
from riskfit.solvers.whitened import WhitenedRows

MOST_FOLDS = 50
# The rows that a quantile needs on its thinner side for a density.
FEWEST_BEYOND = 5
NO_ERRORS = "There are no standard errors: {}."


@dataclass(frozen=True, slots=True, eq=False)
class _Minimum:
    """A step from least squares, and how to find one without each fold.

    `slopes` are what standard errors rest on, or else the reason why there are none.
    """

    loss: Loss
    step: Floats
    fold_steps: Callable[[], Sequence[Floats]]
    slopes: Slopes | str
    profile: Profile | None = None
    notes: tuple[str, ...] = ()
    refit_few: Callable[[SingledOut], Sequence[Predictor | None]] | None = None
    total_loss: float = 0.0
    constant_by_rows: Callable[[], Callable[[Block], Predictions] | None] = lambda: None


def solve_unpenalised(rows: Rows, loss: Loss, folding: Folding) -> Solution:
    squares = solve_squares(rows)
    whitening, scaling = squares.whitening, squares.whitening.scaling
    require_moderate(scaling, loss)
    solution = Solution(
        loss,
        whitening.predictor(),
        whitening.aliased(rows.layout),
        make_checksum(rows.layout, scaling, squares.products, whitening),
        squares.products.ranges,
        whitening.rank,
        squares.grid(rows.layout.intercept),
        least_squares=squares,
        curvature=squared_curvature(rows, squares),
    )
    if loss.power == 2:
        return solution
    # With few rows to spare, smaller folds leave enough of them to determine a fit.
    folds = min(max(ceil(rows.count / (rows.count - whitening.rank)), FOLDS), MOST_FOLDS)
    require_room_for_products(rows.runner, folds, whitening.rank)
    training = WhitenedRows(
        rows, make_axes(whitening, squares.products), folding.folds(rows, folds)
    )
    found = _minimise(loss, training, folding.seed)
    # This profile only places a histogram's bins, for which a rough guess serves.
    profile = found.profile or make_profile(training.sample or training, found.loss, found.step)
    curvature = None
    if not isinstance(found.slopes, str):
        curvature = make_curvature(training, found.loss, found.step, found.slopes)
    why = found.slopes if isinstance(found.slopes, str) else "the loss is flat at this fit"
    return replace(
        solution,
        loss=found.loss,
        predictor=training.axes.predictor(found.step),
        grid=profile.grid(float(scaling.shift[-1]), training.scales.spread),
        refit=partial(_refits, training, found.fold_steps),
        refit_few=found.refit_few,
        total_loss=found.total_loss,
        constant_by_rows=found.constant_by_rows,
        curvature=curvature,
        largest_distance=training.largest_distance,
        clusters=training.folds.clusters,
        notes=found.notes if curvature else (*found.notes, NO_ERRORS.format(why)),
    )


def median_residual(rows: Rows, folding: Folding) -> float:
    """The median size of the median regression's non-zero residuals."""
    squares = solve_squares(rows)
    axes = make_axes(squares.whitening, squares.products)
    return _median_fit(WhitenedRows(rows, axes, folding.folds(rows)))[1]


def _median_fit(training: WhitenedRows) -> tuple[Floats, float]:
    (step,) = solve_quantile(training, 0.5, rough=True)
    return step, make_profile(training, Absolute(), step).residuals.typical()


def _refits(training: WhitenedRows, fold_steps: Callable[[], Sequence[Floats]]) -> Refits:
    axes, probes = training.axes, []
    for _, steps in training.null_spaces:
        # Any mix of the open steps finds the rows that they move. Those move by far more than 1.
        mix = (2 + np.sin(np.arange(len(steps)))) * 1e4 * sqrt(training.scales.weight)
        probe = np.einsum("i,ij->j", mix / np.abs(steps).max(axis=1), steps)
        probes.append(Predictor(axes.whitening.scaling, axes.movement(probe)) if len(mix) else None)
    return Refits(training.folds, list(map(axes.predictor, fold_steps())), probes)


@singledispatch
def _minimise(loss: Loss, training: WhitenedRows, seed: int) -> _Minimum:
    """Each family of losses has its own method."""
    raise NotImplementedError(loss.name)


@_minimise.register
def _smooth(loss: Differentiable, training: WhitenedRows, seed: int) -> _Minimum:
    scales, start = training.scales, np.zeros(training.axes.rank)
    # Least squares is a poor start among gross outliers, and no measure of the usual error.
    if loss.needs_scale or (
        scales.largest > 100 * min(scales.typical, scales.spread) and not loss.power
    ):
        start, typical = _median_fit(training)
        scales, loss = replace(training.scales, typical=typical), loss.with_scale(typical)
    if not loss.bounded_curvature:
        # A start may pass through rows, where a loss such as |r|^1.5 has no finite curvature.
        start = start + 0.01 * scales.typical * np.sin(np.arange(1, len(start) + 1))
    course, slopes = smooth_course(loss, scales), partial(smooth_slopes, loss)
    descent = descend(training, course, sampled_start(training, course, start))
    fold_steps = partial(descend_folds, training, descent)
    bare = replace(course, first=max(course.first, scales.spread))
    constant = partial(constant_by_rows, training, loss, bare, slopes)
    return _Minimum(loss, descent.step, fold_steps, slopes, constant_by_rows=constant)


@_minimise.register
def _family(loss: Family, training: WhitenedRows, seed: int) -> _Minimum:
    course, slopes = family_course(loss), partial(family_slopes, loss)
    start = sampled_start(training, course, np.zeros(training.axes.rank))
    descent = descend(training, course, start)
    if not has_minimum(training, last := descent.stages[-1]):
        axes = training.axes
        raise Separation(Predictor(axes.whitening.scaling, axes.movement(last.move)))
    return _Minimum(
        loss,
        descent.step,
        partial(descend_folds, training, descent),
        slopes,
        refit_few=partial(_refit_few, training, descent),
        total_loss=last.sums.loss,
        constant_by_rows=partial(constant_by_rows, training, loss, course, slopes),
    )


def _refit_few(training: WhitenedRows, descent: Descent, few: SingledOut) -> list[Predictor | None]:
    axes, free = training.axes, training.free(None)
    fits = [
        follow(Unpenalised(axes, free, (fold,)), descent.course, descent.course.least, descent.step)
        for fold in range(few.count - 1)
    ]
    labelled = WhitenedRows(training.rows, axes, few)
    stages = (own[-1] for own in run_on(labelled, fits))
    return [axes.predictor(x.step) if has_minimum(labelled, x) else None for x in stages]


@_minimise.register
def _quantile(loss: PiecewiseLinear, training: WhitenedRows, seed: int) -> _Minimum:
    level, count, rank = float(loss.level), training.count, training.axes.rank
    step, *steps = solve_quantile(training, level, range(training.folds.count))
    profile = make_profile(training, loss, step)
    bandwidth, share = density_bandwidth(profile.residuals, count)
    noise = ZERO * training.scales.spread
    slopes: Slopes | str = partial(quantile_slopes, loss, bandwidth, share, noise)
    if (count - rank) * min(level, 1 - level) < FEWEST_BEYOND:
        slopes = "too few rows lie on one side of the fit to estimate the errors' density"
    elif not bandwidth or profile.exact - rank > max(5, count * share / 2):
        slopes = (
            f"{counted(profile.exact, 'row')} lie exactly on the fit, as happens when the response "
            "takes few values, so the errors have no density"
        )
    return _Minimum(loss, step, lambda: steps, slopes, profile)


@_minimise.register
def _exponential(loss: Exponential, training: WhitenedRows, seed: int) -> _Minimum:
    descent = descend(training, exponential_course(loss, training.scales))
    why = (
        "the exponential loss has a kink at zero and rests on the largest errors, so the usual "
        "formula does not hold"
    )
    return _Minimum(loss, descent.step, partial(descend_folds, training, descent), why)


@_minimise.register
def _indicator(loss: Indicator, training: WhitenedRows, seed: int) -> _Minimum:
    found = solve_consensus(training, loss, seed)
    notes = [
        "This fit is proved optimal: no other misses fewer training rows."
        if found.proved
        else "This fit is not proved optimal: the problem is too large to search in full. It "
        "misses no more training rows than the squared and absolute fits do."
    ]
    if not loss.tolerance and found.matched <= training.axes.rank:
        notes.insert(
            0,
            "The mismatch loss has nothing to find: the fit matches "
            f"{counted(found.matched, 'row')}, no more than its coefficients could match in any "
            "data. Use a threshold, as in 'threshold:0.5', or the absolute loss.",
        )
    why = "a count of misses has no slope to give them"
    return _Minimum(loss, found.steps[0], lambda: found.steps[1:], why, notes=tuple(notes))
