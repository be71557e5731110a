"""Minimise a loss plus penalties on a design's rows, and do so again without some of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, counted
from riskfit.linalg.algebra import inverse_root, times
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import sampled_scaling
from riskfit.losses import Absolute, Indicator, Loss, PiecewiseLinear, Squared
from riskfit.passes.block import Layout
from riskfit.passes.folds import EVERYTHING, Folding, Folds, Selection, Split
from riskfit.passes.rows import Rows
from riskfit.passes.runner import affordable
from riskfit.passes.shared import Passes, run
from riskfit.penalties import Penalty
from riskfit.solvers import quantile
from riskfit.solvers.fits import (
    TOLERANCE,
    Fit,
    descend,
    first_fit,
    from_sample,
    refit_on,
    smoothed,
    tune_terms,
    with_minimum,
)
from riskfit.solvers.indicator_search import fewest_misses
from riskfit.solvers.monotone import Cone
from riskfit.solvers.objective import Objective, first_objective
from riskfit.solvers.paths import Tuning, choose_strength
from riskfit.solvers.paths import too_few_folds as too_few_folds
from riskfit.solvers.solution import Solution, make_solution, residual_profile

# Enough for strengths whose only use is to score a fold.
FOLD_TOLERANCE = 0.05
# Below this share of its mean square, a column's variance has fewer than seven digits.
LEAST_VARIANCE = 1e-9


class Separation(RiskfitError):
    """The fit improves without end along `direction`, whose combination has no response."""

    def __init__(self, direction: Predictor) -> None:
        super().__init__("The loss has no minimum, so there is no finite fit. Use a penalty.")
        self.direction = direction


@dataclass(frozen=True, slots=True, eq=False)
class Refit:
    """A fit without some rows.

    Attributes:
        probe: Is far from zero on the rows whose predictions those that are left do not determine.
        selection: Those rows, and the levels that they leave with no effect.
        rank: How many of the columns they determine.
        sound: Whether `fit` would take them: the loss has a minimum there, with rows to spare.
    """

    predictor: Predictor
    probe: Predictor | None
    selection: Selection
    rank: int
    sound: bool


def solve(
    rows: Rows,
    loss: Loss,
    penalty: Penalty | None,
    folding: Folding,
    multipliers: Mapping[str, float] | None = None,
    cone: Cone | None = None,
) -> Solution:
    """With REML's strengths, times any `multipliers` for the terms of those labels.

    A penalty with no strength has it chosen on the `folding`'s splits.
    """
    penalty = penalty if has_use(rows.layout) else None
    fit = start(rows, loss, penalty, cone=cone)
    tuning = choose_strength(fit, folding) if penalty else None
    fit = tuned(tuning.pilot if tuning else fit)
    return finish(smoothed(fit, multipliers or {}), tuning, folding.seed)


def has_use(layout: Layout) -> bool:
    """Whether a penalty has anything to do, beside the terms that have their own or no columns."""
    others = len(layout.places) - layout.intercept - sum(term.size for term in layout.smooths)
    return bool(others or not (layout.smooths or layout.absorbed))


def tuned(fit: Fit, tolerance: float = TOLERANCE) -> Fit:
    """A fit that `start` made, with its terms tuned for its own loss and penalty."""
    objective = fit.objective
    if objective.problem.is_quadratic and objective.start:
        return fit
    return run(objective.problem.rows, tune_terms(fit, tolerance))


def start(
    rows: Rows,
    loss: Loss,
    penalty: Penalty | None = None,
    selection: Selection = EVERYTHING,
    strengths: Floats | None = None,
    tolerance: float = TOLERANCE,
    cone: Cone | None = None,
) -> Fit:
    """Where Newton's method begins. The loss has been given any scale that it left to the fit."""
    if not (penalty or rows.layout.is_tuned):
        _refuse_exact_fit(rows)
    objective = first_objective(rows, loss, penalty, selection, cone)
    if objective.start and not rows.layout.is_tuned:
        _require_spare_rows(rows.count, objective.start.factor.rank)
    _require_even_weights(objective)
    given, rows = rows, objective.problem.rows
    if not loss.needs_scale:
        return run(rows, first_fit(objective, strengths, tolerance))
    if penalty and rows.count > 2 * rows.layout.width:
        median = start(given, Absolute(), None, selection, strengths, 1)
    else:
        median = run(rows, first_fit(_under(objective, Absolute()), strengths, 1))
    if not median.objective.problem.penalty:
        # With many rows, a rough median leaves residuals of the same typical size.
        if sampled := from_sample(median := tuned(median, 1)):
            median = median.at(sampled.predictor)
        elif rows.count > thresholds.SAMPLE_ROWS:
            median = run(rows, descend(median, rough=True))
        else:
            median = _minimum(median, 0)[0]
    typical = residual_profile(median, sampled=False)[0].residuals.typical()
    objective = _under(objective, loss.with_scale(typical))
    if penalty or rows.layout.is_tuned:
        return run(rows, first_fit(objective, strengths, tolerance))
    scales = median.scales._replace(typical=typical or median.scales.typical)
    return replace(median.restarted(), objective=objective, scales=scales)


def _under(objective: Objective, loss: Loss) -> Objective:
    return replace(objective, problem=replace(objective.problem, loss=loss))


def finish(fit: Fit, tuning: Tuning | None = None, seed: int = 0) -> Solution:
    """The minimum of the loss itself, at the fit's strengths."""
    rows = fit.objective.problem.rows
    fit, neighbour, notes = _minimum(fit, seed)
    fit, finite = run(rows, with_minimum(fit))
    if not finite:
        raise Separation(fit.move)
    pilot = neighbour or fit
    solution = make_solution(fit, replace(tuning, pilot=pilot) if tuning else Tuning(pilot), notes)
    if rows.layout.is_tuned and not fit.objective.problem.penalty:
        _require_spare_rows(rows.count, max(ceil(solution.degrees_of_freedom - 1 + 1e-6), 2))
    return solution


def _minimum(fit: Fit, seed: int) -> tuple[Fit, Fit | None, list[str]]:
    """The fit at its minimum, any other that refits should start from, and remarks."""
    problem = fit.objective.problem
    loss, rows = problem.loss, problem.rows
    if isinstance(loss, Indicator):
        assert fit.objective.start
        median = _minimum(replace(fit, objective=_under(fit.objective, Absolute())), seed)[0]
        starts = [median.predictor, fit.objective.start.factor.predictor]
        (predictor,), notes = fewest_misses(median, loss, None, {(): starts}, seed)
        return fit.at(predictor), median, notes
    if not problem.is_quadratic and (sampled := from_sample(fit)):
        fit = replace(fit, stages=sampled.stages[-1:])
    if isinstance(loss, PiecewiseLinear) and problem.is_plain:
        fit = quantile.approach(fit, float(loss.level))
        if found := quantile.finish(fit, float(loss.level), None, [()]):
            return fit.at(found[()]), None, []
    return run(rows, descend(fit)), None, []


def refit(
    solution: Solution, folds: Folds, splits: Sequence[Split], retune: bool = False, seed: int = 0
) -> list[Refit]:
    """Solve again without each split's rows, from the solution's coefficients and strengths.

    A penalty's strength is chosen again if it was chosen, and with `retune` the terms' are too.
    """
    tuning, loss = solution.tuning, solution.loss
    if isinstance(loss, Indicator):
        median = replace(solution, loss=Absolute())
        squares = replace(tuning.pilot, objective=_under(tuning.pilot.objective, Squared()))
        least = replace(solution, loss=Squared(), tuning=Tuning(squares))
        medians, means = (refit(own, folds, splits) for own in (median, least))
        pairs = zip(splits, medians, means, strict=True)
        starts = {x.excluded: [a.predictor, b.predictor] for x, a, b in pairs}
        found = fewest_misses(tuning.pilot, loss, folds, starts, seed)[0]
        return [replace(own, predictor=x) for own, x in zip(means, found, strict=True)]
    neighbour, excluded = tuning.pilot, [split.excluded for split in splits]
    problem = neighbour.objective.problem
    problem.sum_by_fold(folds)
    finished: Mapping[tuple[int, ...], Predictor] = {}
    if isinstance(loss, PiecewiseLinear) and problem.is_plain:
        finished = quantile.finish(neighbour, float(loss.level), folds, excluded)
    strengths = tuning.strengths_without(folds, excluded)

    def work(own: tuple[int, ...], strength: float) -> Passes[Refit]:
        fit = yield from refit_on(neighbour.having(strength=strength), Selection(folds, own))
        fit = (yield from tune_terms(fit, FOLD_TOLERANCE)) if retune else fit
        return (yield from finish_refit(fit, finished.get(own)))

    works = [*map(work, excluded, strengths)]
    return run(problem.rows, problem.together(works), "Fitting the folds")


def finish_refit(fit: Fit, finished: Predictor | None = None) -> Passes[Refit]:
    """The minimum on a selection of the rows, unless it has been `finished` already."""
    if finished:
        fit, finite = fit.at(finished), True
    else:
        fit, finite = yield from with_minimum((yield from descend(fit)))
    objective, absent = fit.objective, dict(fit.objective.selection.absent)
    if levels := objective.squares.levels:
        absent |= {k: levels.weights(k) == 0 for k in range(len(levels.tables))}
    selection = replace(objective.selection, absent=tuple(x for x in absent.items() if x[1].any()))
    probe = objective.start.probe if objective.start else None
    rank = int(np.count_nonzero(~objective.structure.dropped[:-1]))
    spare = not objective.problem.is_plain or fit.scales.rows > rank
    return Refit(fit.predictor, probe, selection, rank, finite and spare)


def on_all_rows(fit: Fit) -> Solution:
    """The solution on all of a problem's rows, at the strengths that a fit has."""
    return finish(run(fit.objective.problem.rows, refit_on(fit, EVERYTHING)))


def _require_spare_rows(count: int, rank: int) -> None:
    if not rank:
        raise RiskfitError("Every column of the design is zero, so there is nothing to fit.")
    if count <= rank:
        raise RiskfitError(
            f"With {counted(count, 'usable row')} and at least as many coefficients, the fit would "
            "be exact whatever the truth. Use fewer terms, more rows, or a penalty such as 'ridge'."
        )


def _refuse_exact_fit(rows: Rows) -> None:
    """With far more columns than rows, the rows' own cross-products give the rank much sooner."""
    count, layout = rows.known_count or 0, rows.layout
    if not (0 < 2 * count <= layout.width and affordable(rows.runner, 8 * count * layout.width)):
        return
    scaling = rows.first(partial(sampled_scaling, layout))
    with np.errstate(all="ignore"):
        matrix = np.concatenate(rows.collect(scaling.written))[:, layout.places]
        matrix /= np.abs(matrix).max(axis=0).clip(1e-300)
    if np.isfinite(matrix).all():
        gram = times(matrix, matrix)
        root = inverse_root(gram, 1e-6 * np.sqrt(gram.diagonal()))
        _require_spare_rows(count, int(np.count_nonzero(root.diagonal())) or 1)


def _require_even_weights(objective: Objective) -> None:
    """A few very heavy rows leave the others no digit of a variance, which then passes for zero."""
    problem, layout = objective.problem, objective.structure.layout
    lost = _lost_columns(objective)
    if not (lost and problem.rows.weighted) or layout.is_tuned:
        return
    even = first_objective(problem.rows.unweighted(), Squared(), problem.penalty, EVERYTHING)
    if lost > _lost_columns(even):
        raise RiskfitError(
            "The weights are too uneven: a few rows outweigh the others so far that some columns "
            "cannot be told apart. Cap the largest weights."
        )


def _lost_columns(objective: Objective) -> int:
    squares = objective.squares.products.squares() / objective.weight
    faint = objective.covered & (objective.deviations**2 < LEAST_VARIANCE * squares)
    return int((objective.structure.dropped | faint)[objective.structure.layout.places].sum())
