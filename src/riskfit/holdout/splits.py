"""Give every row the prediction of a real refit without it, or without its cluster.

One Newton step stands in for the refit where a loss has one, and the rows or clusters for which it
is doubtful are refitted. Other losses, ridge, lasso and monotone fits are refitted in folds.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import ceil
from operator import add, or_
from typing import NamedTuple, TypeAlias

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Floats, Integers, Keys
from riskfit.covariance.meats import Meat
from riskfit.errors import RiskfitError
from riskfit.holdout.method import Method
from riskfit.holdout.one_step import OneStep, one_step
from riskfit.holdout.predictions import HeldOut, Refitted, Stored, by_fold, row_array, same_design
from riskfit.holdout.refits import Listed
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family, Loss, Squared
from riskfit.passes.block import Block
from riskfit.passes.folds import EVERYTHING, FOLDS, Folding, Folds, Selection, Split, single_out
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.runner import Progress, affordable, merge_each
from riskfit.passes.shared import run
from riskfit.risk.scoring import Predict, predictions_of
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
Doubts: TypeAlias = Callable[[Block], list[Floats]]


class Relearning(NamedTuple):
    """What `fit` would do again on other rows, beyond solving.

    Attributes:
        refit: Makes a whole fit without a split's rows.
        learns: Whether the design's columns depend on the rows, as through knots.
        search: Makes a flexible fit's choices on some of the rows.
    """

    refit: Callable[[Folds, Split], Listed]
    learns: bool
    search: Callable[[Selection], Fit] | None


class Left(NamedTuple):
    """The held-out predictions, any meats that were found with them, and any folds."""

    held_out: HeldOut
    meats: dict[str, Meat]
    folds: Folds | None = None


def hold_out(solution: Solution, method: Method, relearning: Relearning | None = None) -> Left:
    """By the method's own folds, if it has any."""
    rows, folding, search = solution.rows, method.folding, relearning and relearning.search
    chosen = chooses_again(solution, folding, bool(search))
    if method.folds is None and _has_steps(solution, folding, bool(search or chosen)):
        if chosen:
            return Left(_put_back(solution, method, search or partial(_retuned, solution)), {})
        return _stepped(solution, method)
    folds = method.folds or _folds(solution, folding)
    if len(splits := folds.splits()) < 2:
        raise too_few_folds(folds)
    if chosen and relearning and search:
        return Left(_relearned(solution, None, relearning, folds, splits), {}, folds)
    refits = refit(solution, folds, splits, chosen, folding.seed)
    fits = [same_design(rows.layout, solution.loss, own) for own in refits]
    return Left(Refitted(folds, by_fold(splits, fits)), {}, folds)


def staged(progress: Progress, noun: str, splits: Sequence[Split]) -> Iterator[Split]:
    """Each split in turn, with its number before whatever progress is shown."""
    before = progress.stage
    for number, split in enumerate(splits, 1):
        progress.stage = f"{noun} {number} of {len(splits)}. "
        yield split
    progress.stage = before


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
    cone = solution.fit.objective.problem.cone
    if cone or not (solution.curvature and solution.loss.one_step_reach):
        return False
    # Dask workers would each be sent a number for every row.
    sent = rows.runner.client is not None and (folding.key or repeated)
    if sent and not affordable(rows.runner, 8 * rows.count):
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


def _stepped(solution: Solution, method: Method, among: Selection = EVERYTHING) -> Left:
    """One step, with refits where it is doubtful `among` some of the rows."""
    rows, key, loss = solution.rows, method.folding.key, solution.loss
    step, meats, is_sure = one_step(solution, key, [method.vcov])
    if is_sure:
        return Left(step, meats)
    units, _ = _doubtful(solution, key, loss, partial(_step_doubts, step, among), DOUBT)
    if not len(units):
        return Left(step, meats)
    cost = rows.count * (rows.layout.width + sum(map(len, rows.layout.absorbed))) ** 2
    most = min(max(thresholds.REFIT_WORK // cost, FOLDS), MOST_REFITS)
    folds = single_out(units, key, int(most) // (CHOICE_FOLDS if among.folds else 1))
    refits = refit(solution, folds, splits := folds.splits(), False, method.folding.seed)
    # Where a refit has no minimum, the step stands.
    fits = [same_design(rows.layout, loss, own) if own.sound else None for own in refits]
    return Left(Refitted(folds, by_fold(splits, fits), step), meats)


@np.errstate(all="ignore")
def _step_doubts(step: OneStep, among: Selection, block: Block) -> list[Floats]:
    """How wrong a step's loss may be: its gain, times the share of the loss's reach that it moves.

    It also fails where the other rows determine a fit but give it no curvature.
    """
    loss, own, held_out = step.loss, step.predictor.residuals(block), step.residuals(block)
    gains = np.abs(loss.losses(block.predictions(held_out)) - loss.losses(block.predictions(own)))
    reached = np.minimum(np.abs(held_out - own) / loss.one_step_reach, 1)
    doubts = np.nan_to_num(gains * reached, nan=1e200)
    return [np.where(among.keeps(block) & ~step.lacks(block), doubts.clip(0, 1e200), 0)]


def _doubtful(
    solution: Solution, key: str | None, loss: Loss, values: Doubts, share: float
) -> tuple[Keys, Floats]:
    """The rows or clusters whose first value is over a share of the fit's loss, largest first.

    With them come their weighted sums of all the values.
    """
    summarise = partial(_unit_sums, solution.predictor, key, loss, values, share)
    merge = merge_each(KeyedSums.merge, add)
    found, total = solution.rows.reduce(summarise, merge, "Leaving rows out")
    sums = found.sums[:, 1:]
    order = sums[:, 0].argsort()[::-1][: np.count_nonzero(sums[:, 0] > share * total)]
    return found.index.keys[order], sums[order]


def _unit_sums(
    predictor: Predictor, key: str | None, loss: Loss, values: Doubts, share: float, block: Block
) -> tuple[KeyedSums, float]:
    weights, columns = predictor.scaling.row_weights(block), values(block)
    total = float(np.einsum("i,i->", weights, loss.losses(predictions_of(predictor, block))))
    rows = (weights * columns[0] > (0 if key else share * total)).nonzero()[0]
    units = block.keys[key][rows] if key else rows + block.first
    return keyed_sums(units, [own[rows] for own in columns], weights[rows]), total


def _retuned(solution: Solution, selection: Selection) -> Fit:
    solution.fit.objective.problem.sum_by_fold(selection.folds)
    fit = run(solution.rows, refit_on(solution.tuning.pilot, selection))
    return run(solution.rows, tune_terms(fit, FOLD_TOLERANCE))


def _put_back(solution: Solution, method: Method, choose: Callable[[Selection], Fit]) -> HeldOut:
    """Each fold is scored by choices that were made without it.

    Their coefficients then leave out only the row or cluster that is scored.
    """
    folds, residuals = method.folding.folds(solution.rows, CHOICE_FOLDS), row_array(solution.rows)
    for split in staged(solution.rows.runner.progress, "Fold", folds.splits()):
        fit = choose(Selection(folds, split.excluded))
        rows = fit.objective.problem.rows
        tested = Selection(folds, tuple(k for k in range(folds.count) if k not in split.tested))
        held_out: HeldOut | None = None
        with suppress(RiskfitError):
            if (whole := on_all_rows(fit)).curvature:
                held_out = _stepped(whole, replace(method, vcov="HC3"), tested).held_out
        if held_out is None:
            own = same_design(rows.layout, solution.loss, run(rows, finish_refit(fit)))
            held_out = Refitted(folds, by_fold([split], [own]))
        for positions, values in rows.stream(partial(_picked, held_out, tested), "Fitting"):
            residuals[positions] = values
    return Stored(residuals)


def _picked(held_out: HeldOut, rows: Selection, block: Block) -> tuple[Integers, Floats]:
    """Some rows' positions and residuals."""
    picks = rows.keeps(block).nonzero()[0]
    return picks + block.first, held_out.residuals(block)[picks]


def learned_again(
    solution: Solution, left: Left, key: str | None, relearning: Relearning, baseline: Predict
) -> HeldOut | None:
    """With whole refits for any rows or clusters without which the design would be another.

    A far value sets the range of a curve. Without it the curve stays flat there, where the whole
    design's would run on. Such a row decides its own fit, and may cost what the baseline does.
    """
    loss = Squared() if solution.loss.logarithmic else solution.loss
    doubts = partial(_design_doubts, loss, solution.predictor, left.held_out, baseline, bool(key))
    units, sums = _doubtful(solution, key, loss, doubts, MATERIAL)
    if not len(units := units[sums[:, 1] > LEVERAGE**2 * sums[:, 2]]):
        return None
    # A search's design may be so wide that each refit takes seconds.
    most = thresholds.REFIT_WORK // solution.rows.layout.width**3 if relearning.search else FOLDS
    folds: Folds = single_out(units, key, int(np.clip(most, 2, FOLDS)))
    splits = folds.splits()
    if left.folds:
        far, every = Selection(folds, (folds.count - 1,)), left.folds
        found = solution.rows.reduce(lambda block: set(every.of(block)[far.keeps(block)]), or_)
        folds, splits = every, [split for split in every.splits() if split.tested[0] in found]
    return _relearned(solution, left.held_out, relearning, folds, splits)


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
    counts = clustered or shifts > LEVERAGE**2 * sizes
    losses = (loss.losses(left) + loss.losses(baseline(block))) * counts
    return [np.nan_to_num(values).clip(0, 1e200) for values in (losses, shifts, sizes)]


def _relearned(
    solution: Solution, base: HeldOut | None, whole: Relearning, folds: Folds, splits: list[Split]
) -> HeldOut:
    """Where a whole refit is refused, any base's predictions stand."""
    fits: list[Listed | None] = [None] * len(splits)
    for number, split in enumerate(staged(solution.rows.runner.progress, "Refit", splits)):
        with suppress(RiskfitError):
            fits[number] = whole.refit(folds, split)
    return Refitted(folds, by_fold(splits, fits), base)
