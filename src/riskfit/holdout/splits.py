"""Give every row the prediction of a real refit without it, or without its cluster.

One Newton step stands in for the refit where a loss has one, and the rows or clusters for which it
is doubtful are refitted. Other losses, ridge, lasso and monotone fits are refitted in folds.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import ceil
from operator import add, or_
from typing import NamedTuple

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Floats, Integers, Keys
from riskfit.covariance.meats import Meat
from riskfit.errors import RiskfitError
from riskfit.holdout.one_step import OneStep, one_step
from riskfit.holdout.predictions import (
    HeldOut,
    Patched,
    Refitted,
    Stored,
    by_fold,
    same_design,
)
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family, Loss, Squared
from riskfit.passes.block import Block
from riskfit.passes.folds import FOLDS, Folding, Folds, Selection, Split, single_out
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.runner import affordable, merge_each
from riskfit.passes.shared import run
from riskfit.risk.scoring import Predict
from riskfit.solvers.fits import Fit, refit_on, tune_terms
from riskfit.solvers.solution import Solution
from riskfit.solvers.solve import FOLD_TOLERANCE, finish_refit, on_all_rows, refit, too_few_folds

MOST_FOLDS, MOST_REFITS = 50, 200
# Choices are made again in this many folds, where the other rows are then put back.
CHOICE_FOLDS = 5
# A row or cluster is refitted if the step's error in its loss may be this share of all rows' loss.
DOUBT = 2e-4
# The design is learned again without one that decides this much of its own fit, and whose loss may
# then be this share of all rows'.
LEVERAGE, MATERIAL = 0.5, 0.02


@dataclass(frozen=True, slots=True)
class Relearning:
    """What `fit` would do again on other rows, beyond solving.

    Attributes:
        residuals: Gives those of a split's tested rows, in order, by a whole fit to its others.
        learns: Whether the design's columns depend on the rows, as through knots.
        search: Makes a flexible fit's choices on some of the rows.
    """

    residuals: Callable[[Folds, Split], Floats]
    learns: bool
    search: Callable[[Selection], Fit] | None = None


class Left(NamedTuple):
    """The held-out predictions, any meats that were found with them, and any folds."""

    held_out: HeldOut
    meats: dict[str, Meat]
    folds: Folds | None = None


def hold_out(
    solution: Solution,
    folding: Folding,
    kinds: Collection[str] = (),
    relearning: Relearning | None = None,
    folds: Folds | None = None,
) -> Left:
    """By the given `folds`, if there are any. `kinds` are the meats that will be wanted."""
    rows, key, search = solution.rows, folding.key, relearning and relearning.search
    chosen = chooses_again(solution, folding, bool(search))
    if folds is None and _has_steps(solution, folding, bool(search or chosen)):
        if not chosen:
            return _stepped(solution, key, kinds, folding.seed)
        choose = search or partial(_retuned, solution)
        return Left(_put_back(solution, folding.folds(rows, CHOICE_FOLDS), choose), {})
    folds = folds or _folds(solution, folding)
    splits = folds.splits()
    if len(splits) < 2:
        raise too_few_folds(folds)
    if chosen and relearning and search:
        return Left(_relearned(solution, Refitted(folds, {}), relearning, folds, splits), {}, folds)
    refits = refit(solution, folds, splits, chosen, folding.seed)
    fits = [same_design(rows.layout, solution.loss, own) for own in refits]
    return Left(Refitted(folds, by_fold(splits, fits)), {}, folds)


def chooses_again(solution: Solution, folding: Folding, searched: bool) -> bool:
    """Whether the terms' strengths or a search, chosen from the responses, flatter the risk."""
    rows, strengths = solution.rows, len(solution.fit.objective.strengths)
    if not strengths:
        return False
    units = rows.once(folding.folds).clusters or rows.count
    if searched:
        return units <= thresholds.SEARCH_UNITS and rows.count <= thresholds.SEARCH_ROWS
    return units < thresholds.UNITS_PER_STRENGTH * strengths


def _has_steps(solution: Solution, folding: Folding, repeated: bool) -> bool:
    """Whether one step leaves a row or cluster out, at a cost that suits its being `repeated`."""
    rows, exact = solution.rows, solution.loss.power == 2 and not repeated
    # A step cannot tell which constraints would bind without a row.
    if solution.fit.objective.problem.cone or not (
        solution.curvature and solution.loss.one_step_reach
    ):
        return False
    if (folding.key or repeated) and not affordable(rows.runner, 8 * rows.count):
        return False
    if folding.key is None or exact:
        return True
    # Folds leave out a few clusters one at a time, and exactly.
    if (rows.once(folding.folds).clusters or 0) <= FOLDS:
        return False
    return not repeated or rows.count * rows.layout.width**2 <= thresholds.CLUSTER_WORK


def _folds(solution: Solution, folding: Folding) -> Folds:
    """With few rows to spare, smaller folds leave enough of them to determine a fit."""
    rows, count = solution.rows, FOLDS
    if not (solution.penalty or solution.smooths):
        count = min(ceil(rows.count / (rows.count - solution.degrees_of_freedom)), MOST_FOLDS)
    return folding.folds(rows, count) if count > FOLDS else rows.once(folding.folds)


def _stepped(
    solution: Solution,
    key: str | None,
    kinds: Collection[str],
    seed: int,
    among: Selection | None = None,
) -> Left:
    """One step, with refits where it is doubtful `among` some of the rows."""
    step, meats, is_sure = one_step(solution, key, kinds)
    if is_sure:
        return Left(step, meats)
    rows, loss = solution.rows, solution.loss
    doubts = partial(_step_doubts, loss, solution.predictor, step, among or Selection())
    units, sums, total = _by_unit(solution, key, loss, doubts, DOUBT)
    units = units[sums[:, 0].argsort()[::-1]][: np.count_nonzero(sums[:, 0] > DOUBT * total)]
    if not len(units):
        return Left(step, meats)
    cost = rows.count * (rows.layout.width + sum(map(len, rows.layout.absorbed))) ** 2
    most = min(max(thresholds.REFIT_WORK // cost, FOLDS), MOST_REFITS)
    folds = single_out(units, key, int(most) // (CHOICE_FOLDS if among else 1))
    refits = refit(solution, folds, splits := folds.splits(), False, seed)
    # Where a refit has no minimum, the step stands.
    fits = [same_design(rows.layout, loss, own) if own.sound else None for own in refits]
    return Left(Refitted(folds, by_fold(splits, fits), step), meats)


@np.errstate(all="ignore")
def _step_doubts(
    loss: Loss, predictor: Predictor, step: OneStep, among: Selection, block: Block
) -> list[Floats]:
    """How wrong a step's loss may be: its gain, times the share of the loss's reach that it moves.

    It also fails where the other rows determine a fit but give it no curvature.
    """
    own, held_out = predictor.residuals(block), step.residuals(block)
    gains = np.abs(loss.losses(block.predictions(held_out)) - loss.losses(block.predictions(own)))
    doubts = np.nan_to_num(
        gains * np.minimum(np.abs(held_out - own) / loss.one_step_reach, 1), nan=1e200
    )
    return [np.where(among.keeps(block) & ~step.lacks(block), doubts.clip(0, 1e200), 0)]


def _by_unit(
    solution: Solution,
    key: str | None,
    loss: Loss,
    values: Callable[[Block], list[Floats]],
    share: float,
) -> tuple[Keys, Floats, float]:
    """Rows or clusters, with their weighted sums of some values; and the fit's total loss.

    A row is listed only if its first value may be this share of that total.
    """
    summarise = partial(_unit_sums, solution.predictor, key, loss, values, share)
    sums, total = solution.rows.reduce(
        summarise, merge_each(KeyedSums.merge, add), "Leaving rows out"
    )
    return sums.index.keys, sums.sums[:, 1:], total


def _unit_sums(
    predictor: Predictor,
    key: str | None,
    loss: Loss,
    values: Callable[[Block], list[Floats]],
    share: float,
    block: Block,
) -> tuple[KeyedSums, float]:
    weights, columns = predictor.scaling.row_weights(block), values(block)
    total = float(
        np.einsum("i,i->", weights, loss.losses(block.predictions(predictor.residuals(block))))
    )
    rows = (weights * columns[0] > (0 if key else share * total)).nonzero()[0]
    units = block.keys[key][rows] if key else rows + block.first
    return keyed_sums(units, [own[rows] for own in columns], weights[rows]), total


def _retuned(solution: Solution, selection: Selection) -> Fit:
    solution.fit.objective.problem.sum_by_fold(selection.folds)
    fit = run(solution.rows, refit_on(solution.tuning.pilot, selection))
    return run(solution.rows, tune_terms(fit, FOLD_TOLERANCE))


def _put_back(solution: Solution, folds: Folds, choose: Callable[[Selection], Fit]) -> HeldOut:
    """Each fold is scored by choices that were made without it.

    Their coefficients then leave out only the row or cluster that is scored.
    """
    residuals, progress = np.empty(solution.rows.count), solution.rows.runner.progress
    for number, split in enumerate(folds.splits(), 1):
        progress.stage = f"Fold {number} of {folds.count}. "
        fit = choose(Selection(folds, split.excluded))
        rows, tested = fit.objective.problem.rows, tested_rows(folds, split)
        held_out: HeldOut | None = None
        with suppress(RiskfitError):
            if (whole := on_all_rows(fit)).curvature:
                held_out = _stepped(whole, folds.key, (), 0, tested).held_out
        if held_out is None:
            own = same_design(rows.layout, solution.loss, run(rows, finish_refit(fit)))
            held_out = Refitted(folds, by_fold([split], [own]))
        for positions, values in rows.collect(partial(_picked, held_out, tested)):
            residuals[positions] = values
    progress.stage = ""
    return Stored(residuals, folds.key)


def tested_rows(folds: Folds, split: Split) -> Selection:
    return Selection(folds, tuple(k for k in range(folds.count) if k not in split.tested))


def _picked(held_out: HeldOut | None, rows: Selection, block: Block) -> tuple[Integers, Floats]:
    """Some rows' positions, and any residuals."""
    picks = rows.keeps(block).nonzero()[0]
    return picks + block.first, held_out.residuals(block)[picks] if held_out else np.zeros(0)


def learned_again(
    solution: Solution, left: Left, key: str | None, relearning: Relearning, baseline: Predict
) -> Left:
    """With whole refits for the rows or clusters without which the design would be another.

    A far value sets the range of a curve. Without it the curve stays flat there, where the whole
    design's would run on. Such a row decides its own fit, and may cost what the baseline does.
    """
    loss = Squared() if solution.loss.logarithmic else solution.loss
    doubts = partial(_design_doubts, loss, solution.predictor, left.held_out, baseline, bool(key))
    units, sums, total = _by_unit(solution, key, loss, doubts, MATERIAL)
    doubtful = (sums[:, 0] > MATERIAL * total) & (sums[:, 1] > LEVERAGE**2 * sums[:, 2])
    if not doubtful.any():
        return left
    folds: Folds = single_out(units[doubtful][sums[doubtful, 0].argsort()[::-1]], key, FOLDS)
    splits = folds.splits()
    if left.folds:
        found = solution.rows.reduce(partial(_folds_met, left.folds, folds), or_)
        folds, splits = left.folds, [x for x in left.folds.splits() if x.tested[0] in found]
    return left._replace(held_out=_relearned(solution, left.held_out, relearning, folds, splits))


@np.errstate(all="ignore")
def _design_doubts(
    loss: Loss,
    predictor: Predictor,
    held_out: HeldOut,
    baseline: Predict,
    clustered: bool,
    block: Block,
) -> list[Floats]:
    """Each row's held-out loss plus the baseline's, its squared shift and squared residual."""
    own, left, unit = predictor.residuals(block), held_out(block), predictor.scaling.response_unit
    shifts, sizes = np.square((left.residuals - own) / unit), np.square(left.residuals / unit)
    if isinstance(loss, Family):
        sizes = np.ones(block.size)
    losses = (loss.losses(left) + loss.losses(baseline(block))) * (
        clustered or shifts > LEVERAGE**2 * sizes
    )
    return [np.nan_to_num(values).clip(0, 1e200) for values in (losses, shifts, sizes)]


def _folds_met(folds: Folds, few: Folds, block: Block) -> set[int]:
    return set(folds.of(block)[few.of(block) < few.count - 1].tolist())


def _relearned(
    solution: Solution, base: HeldOut, relearning: Relearning, folds: Folds, splits: list[Split]
) -> HeldOut:
    """Where a whole refit is refused, the base's predictions stand."""
    rows, positions, values = solution.rows, [np.zeros(0, np.int64)], [np.zeros(0)]
    for number, split in enumerate(splits, 1):
        rows.runner.progress.stage = f"Refit {number} of {len(splits)}. "
        with suppress(RiskfitError):
            values.append(relearning.residuals(folds, split))
            positions += [
                x for x, _ in rows.collect(partial(_picked, None, tested_rows(folds, split)))
            ]
    rows.runner.progress.stage = ""
    order = (joined := np.concatenate(positions)).argsort()
    return Patched(base, joined[order], np.concatenate(values)[order])
