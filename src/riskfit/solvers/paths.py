"""A ridge or lasso penalty's path of strengths, and the choice among them by cross-validation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError, counted, quoted
from riskfit.linalg.algebra import symmetric, times
from riskfit.linalg.predictor import Predictor, as_predictor
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Loss, Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import Folding, Folds, Selection
from riskfit.passes.shared import Pass, Passes, run, together
from riskfit.penalties import PenaltyPath
from riskfit.solvers.elastic_net import Standardised
from riskfit.solvers.fits import Fit, descend, refit_on, tune_terms
from riskfit.solvers.newton import NewtonState, follow
from riskfit.solvers.objective import OVERWHELMING
from riskfit.solvers.problem import written_rows
from riskfit.time.periods import ForwardFolds

STRENGTHS = 61
# Rounding moves a fit by about 1e-16 over its least curvature, so this much keeps five digits.
LEAST_CURVATURE = 1e-11


class Path(NamedTuple):
    """A fit at each strength: a `Predictor`'s combination, and the eliminated effects."""

    combinations: Floats
    effects: Sequence[Floats]

    def predictor(self, position: int, scaling: Scaling) -> Predictor:
        own = (effects[:, position] for effects in self.effects)
        return as_predictor(scaling, self.combinations[position], own)


class NullFit(NamedTuple):
    """The `fit` in which the penalty holds every coefficient at zero.

    `slopes` are the mean loss's along each standardised column, and `stiffness` is half its
    curvature.
    """

    fit: Fit
    slopes: Floats
    stiffness: float


@dataclass(frozen=True, slots=True, eq=False)
class Tuning:
    """Where a fit's refits start, which is the `pilot`, and what they need of any penalty.

    A penalty has a `grid` of strengths and a `null` fit. If its strength was chosen, the `path` has
    the fit at each of them, and a refit follows its own path from the `trial`.
    """

    pilot: Fit
    grid: Floats = field(default_factory=lambda: np.zeros(0))
    null: NullFit | None = None
    path: PenaltyPath | None = None
    trial: Fit | None = None

    def strengths_without(self, folds: Folds, excluded: Sequence[tuple[int, ...]]) -> list[float]:
        """The penalty's for each refit. If it was chosen, each chooses again on its own folds."""
        if not self.trial:
            return [self.pilot.objective.strength] * len(excluded)
        work = held_out_losses(self.trial, self.grid, folds, excluded)
        risks = run(self.pilot.objective.problem.rows, work)
        return [float(self.grid[best_strength(own)]) for own in risks]


def choose_strength(fit: Fit, folding: Folding) -> Tuning:
    """The penalty's own strength or, if it has none, the one of least held-out loss."""
    problem = fit.objective.problem
    rows, penalty = problem.rows, problem.penalty
    assert penalty
    null = run(rows, null_fit(run(rows, tune_terms(fit.having(strength=OVERWHELMING), 1))))
    if penalty.strength is not None:
        pilot = null.fit.having(strength=float(penalty.strength))
        return Tuning(pilot, np.array([pilot.objective.strength]), null)
    grid, folds = strength_grid(null), rows.once(folding.folds)
    if len(folds.splits()) < (1 if isinstance(folds, ForwardFolds) else 3):
        raise too_few_folds(folds)
    # Any terms keep, along the path, the strengths that suit its middle.
    middle = run(rows, tune_terms(null.fit.having(strength=float(grid[len(grid) // 2])), 1))
    trial = null.fit.having(strengths=middle.objective.strengths)
    problem.sum_by_fold(folds)
    works: list[Passes[Any]] = [held_out_losses(trial, grid, folds, [()]), follow_path(trial, grid)]
    (risks,), path = run(rows, together(rows, works, 2))
    pilot = trial.having(strength=float(grid[chosen := best_strength(risks)]))
    if not problem.is_quadratic:
        pilot = pilot.at(path.predictor(chosen, pilot.predictor.scaling))
    predictors = (path.predictor(k, problem.scaling) for k in range(len(grid)))
    found = np.array([own.coefficients(rows.layout) for own in predictors])
    table = PenaltyPath(grid, risks, degrees_of_freedom(null, path.combinations, grid), found)
    return Tuning(pilot, grid, null, table, trial)


def too_few_folds(folds: Folds) -> RiskfitError:
    if isinstance(folds, ForwardFolds):
        return RiskfitError(
            "With so few periods before the horizon, a penalty's strength cannot be chosen. Give "
            "one, as in 'ridge:0.1'."
        )
    units = counted(folds.count, "usable row" if folds.clusters is None else "cluster")
    return RiskfitError(
        f"With {units}, a penalty cannot be tested. It needs 2 at a given strength, as in "
        "'ridge:0.1', and 3 to choose the strength."
    )


def null_fit(fit: Fit) -> Passes[NullFit]:
    # A corner's curvature is that of its smoothing, and its slope is the sharp one's.
    rough = yield from descend(fit.having(strength=OVERWHELMING), rough=True)
    objective, system = rough.objective, (yield from descend(rough)).system
    standardised, unit = objective.standardised(system), objective.structure.scaling.response_unit
    sizes = standardised.scales * objective.deviations[:-1]
    slopes = np.abs(standardised.target) / np.where(sizes > 0, sizes, np.inf)
    slopes *= 2 * unit * system.stiffness * system.weight / objective.weight
    # From the totals, since a system's curvature has Newton's damping in it.
    totals = rough.stages[-1].totals
    half = totals.curvature * totals.divisor / (2 * objective.weight)
    return NullFit(rough, slopes, 1.0 if objective.problem.is_quadratic else half)


def strength_grid(null: NullFit) -> Floats:
    """Evenly spaced in logarithm, strongest first.

    With Σ|b| the strengths start where every b is still 0, and end where each part of the penalty
    is weak: the two parts have different units.
    """
    objective, steepest, stiffness = null.fit.objective, float(null.slopes.max()), null.stiffness
    assert objective.problem.penalty
    steps, share = np.linspace(0, 1, STRENGTHS), objective.problem.penalty.share
    if not (steepest < 1e150 and 0 < stiffness < 1e150):
        raise RiskfitError(
            "The loss of a constant prediction is too large, or too flat, for a penalty's strength "
            "to be chosen. Give the loss a scale near the size of the errors, or give the strength."
        )
    if not share:
        return stiffness * 10 ** (4 - 12 * steps)
    strongest = (steepest or 2 * stiffness) / share
    tall = null.fit.scales.rows > np.count_nonzero(objective.covered) + 1
    ratio = (1e-6 if tall else 1e-3) / max(1, strongest * (1 - share) / stiffness)
    return np.asarray(strongest * ratio**steps)


def follow_path(fit: Fit, grid: Floats) -> Passes[Path]:
    """Each fit starts from the last, and is near enough to its minimum to choose between them."""
    objective, unit = fit.objective, fit.predictor.scaling.response_unit
    if objective.problem.is_quadratic:
        standardised = objective.standardised(objective.squares)
        combinations = objective.path(standardised, *objective.column_strengths(grid))
        return Path(combinations, [times(x, combinations, 1) * unit for x in standardised.effects])
    predictors, schedule = [], fit.schedule(rough=True)
    start: Predictor | NewtonState = fit.predictor
    width = fit.width
    for strength in grid.tolist():
        own = replace(objective, strength=strength)
        stages, start, _ = yield from follow(own, schedule, width, start)
        width = stages[-1].width
        predictors.append(stages[-1].predictor)
    effects = zip(*(own.effects for own in predictors), strict=True)
    combinations = np.array([own.combination[0] for own in predictors])
    return Path(combinations, [np.array(own).T[:-1] for own in effects])


def held_out_losses(
    null: Fit, grid: Floats, folds: Folds, outers: Sequence[tuple[int, ...]]
) -> Passes[list[Floats]]:
    """The mean held-out loss at each strength, for a fit without each of some sets of folds.

    Those folds have no say in it. The fit without j and k serves j's choice and k's.
    """
    problem, tested = null.objective.problem, defaultdict[tuple[int, ...], set[int]](set)
    for split in (split for outer in outers for split in folds.splits(outer)):
        tested[split.excluded].update(split.tested)

    def trial(excluded: tuple[int, ...]) -> Passes[dict[int, Floats]]:
        fit = yield from refit_on(null, Selection(folds, excluded))
        path, own = (yield from follow_path(fit, grid)), sorted(tested[excluded])
        return dict(zip(own, (yield from _losses(fit, folds, own, path)), strict=True))

    found = dict(zip(tested, (yield from problem.together([*map(trial, tested)])), strict=True))
    sums = (
        np.sum([found[x.excluded][k] for x in folds.splits(outer) for k in x.tested], axis=0)
        for outer in outers
    )
    return [own[:-1] / own[-1] for own in sums]


def _losses(fit: Fit, folds: Folds, tested: list[int], path: Path) -> Passes[Floats]:
    """For each tested fold, its total loss at each strength, and then its weight."""
    problem, scaling = fit.objective.problem, fit.predictor.scaling
    grams = problem.fold_products(Selection(folds))
    if grams is None or not problem.is_quadratic:
        # An absorbed level that the fit lacks has no prediction at any strength.
        absent = tuple(x for x in fit.objective.selection.absent if x[0] < len(path.effects))
        scored = Selection(absent=absent)
        summarise = partial(_fold_losses, problem.loss, scaling, folds, tested, scored, path)
        return np.asarray((yield Pass(summarise, add)))
    out, combinations = np.empty((len(tested), len(path.combinations) + 1)), path.combinations
    for own, gram in zip(out, symmetric(grams[tested]), strict=True):
        squares = np.einsum("ij,ij->i", times(combinations, gram, 1), combinations).clip(0)
        own[:-1], own[-1] = squares * scaling.response_unit**2, gram[scaling.coded, scaling.coded]
    return out


def _fold_losses(
    loss: Loss,
    scaling: Scaling,
    folds: Folds,
    tested: list[int],
    scored: Selection,
    path: Path,
    block: Block,
) -> Floats:
    count = len(path.combinations)
    labels = np.where(scored.lacks(block), -1, folds.of(block).astype(int))
    totals, step = np.zeros((len(tested), count + 1)), (1 << 20) // max(scaling.width, 64)
    for own, fold in zip(totals, tested, strict=True):
        picks = (labels == fold).nonzero()[0]
        for rows in (picks[start : start + step] for start in range(0, len(picks), step)):
            part = block.select(rows)
            residuals = times(path.combinations, written_rows(scaling, block, rows), 1)
            residuals *= scaling.response_unit
            for effects, codes in zip(path.effects, part.absorbed, strict=True):
                residuals -= effects[codes].T
            bare, weights = part.predictions(np.zeros(part.size)), scaling.row_weights(part)
            observed, targets = np.tile(bare.response, count), np.tile(bare.values, count)
            with np.errstate(over="ignore"):
                losses = loss.losses(Predictions(observed, residuals.ravel(), targets))
                own[:-1] += np.einsum("ki,i->k", losses.reshape(count, -1), weights)
            own[-1] += weights.sum()
    return totals


def best_strength(losses: Floats) -> int:
    """The strongest of those that only rounding tells apart."""
    return int((losses <= np.nanmin(losses) * (1 + 1e-12)).argmax())


def degrees_of_freedom(
    null: NullFit, combinations: Floats, grid: Floats, check: bool = False
) -> Floats:
    """For each fit, Σ d/(d + λ) over the eigenvalues d of the covered columns that are not at zero.

    λ is the strength on b² as it would be beside squared loss. With `check`, a last fit that so
    weak a strength leaves undetermined is refused.
    """
    objective = null.fit.objective
    problem = objective.standardised(objective.squares, null.fit.system.stiffness)
    absolutes, squares = (x[:, :-1] / objective.weight for x in objective.column_strengths(grid))
    nonzero = (combinations[:, :-1] != 0) & (problem.scales > 0)
    squares = squares * problem.scales**2 / null.stiffness
    out: Floats = np.count_nonzero(nonzero, axis=1).astype(np.float64)
    known, values = None, np.zeros(0)
    for i, active in enumerate(nonzero & (squares > 0)):
        if active.any():
            # Rescaled by their strengths, all the columns have the same one.
            strength = squares[i, active].max()
            shares = (squares[i] * active / strength).round(9)
            if known is None or (shares != known).any():
                known = shares
                values = _eigenvalues(problem, active, shares[active].clip(1e-9) ** -0.5)
            out[i] += (values / (values + strength)).sum() - active.sum()
    # A lasso of any real strength settles the predictions, though twin columns may share them out.
    weak = absolutes[-1] <= 1e-9 * null.slopes * objective.deviations[:-1]
    if check and (active := nonzero[-1] & weak & (squares[-1] < LEAST_CURVATURE)).any():
        values = _eigenvalues(problem, active, np.ones(active.sum()))
        if len(values) < active.sum() or values.min() < LEAST_CURVATURE:
            assert objective.problem.penalty
            raise RiskfitError(
                f"The penalty {quoted(objective.problem.penalty.text)} is too weak to settle "
                "columns that are this nearly collinear. Give a larger strength, or leave the "
                "penalty out."
            )
    # LAPACK's last digits change with its thread count.
    return out.round(6)


def _eigenvalues(problem: Standardised, active: Mask, scales: Floats) -> Floats:
    if problem.gram is not None:
        gram = problem.gram[np.ix_(active, active)] * scales * scales[:, None]
    else:
        assert problem.columns is not None
        columns = problem.columns[active] * scales[:, None]
        columns = columns if len(columns) <= columns.shape[1] else columns.T
        gram = times(columns, columns, 1)
    values = np.linalg.eigvalsh(gram)
    return np.where(values > 1e-15 * len(gram), values, 0)
