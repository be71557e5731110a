"""Leave out a row or a cluster at a time by one Newton step, which for least squares is exact."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.covariance.clusters import POSITION, LeftOut, leave_clusters_out
from riskfit.covariance.meats import Meat, cluster_meats, row_meats, second_power
from riskfit.covariance.rows import ScoreSums, leave_rows_out
from riskfit.holdout.predictions import HeldOut, UnseenLevels, pooled_effects, row_array
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family, Loss
from riskfit.passes.block import Block
from riskfit.passes.folds import units_of
from riskfit.passes.levels import group_numbers, indispensable_groups, level_totals
from riskfit.passes.runner import affordable
from riskfit.solvers.curvature import Curvature
from riskfit.solvers.solution import Solution

# One step is as good as a refit for a shift of this share of the loss's reach.
SLIGHT = 0.01


@dataclass(frozen=True, eq=False)
class OneStep(HeldOut):
    """Each row's prediction falls by its shift, when it or its `key`'s cluster is left out.

    `shifts` has them all or, for rows that are too many, is the curvature that gives them. Under a
    link, `levels` has each level's total curvature and that curvature's total slope.
    """

    predictor: Predictor
    loss: Loss
    key: str | None
    shifts: Floats | Curvature
    unseen: UnseenLevels
    levels: list[Floats]

    def residuals(self, block: Block) -> Floats:
        residuals = self.predictor.residuals(block)
        if isinstance(self.shifts, Curvature):
            working, leverages = self.shifts.leverages(block)
            rest = np.where(1 - leverages > self.shifts.tolerance, 1 - leverages, np.nan)
            shifts = working * leverages / rest
        else:
            shifts = self.shifts[block.first : block.first + block.size]
        residuals += _along_link(self, block, shifts) if self.levels else shifts
        return self._without_levels(block, residuals)

    def lacks(self, block: Block) -> Mask:
        """Which rows have no prediction because their level goes with them."""
        return np.isnan(self._without_levels(block, np.zeros(block.size)))

    def _without_levels(self, block: Block, residuals: Floats) -> Floats:
        if not self.unseen.levels:
            return residuals
        return self.unseen.applied(block, residuals, group_numbers(units_of(block, self.key)))


def one_step(
    solution: Solution, key: str | None, kinds: Collection[str]
) -> tuple[OneStep, dict[str, Meat], bool]:
    """Without each row, or a key's cluster; that pass's meats; and whether every step is slight."""
    rows, curvature, loss = solution.rows, solution.curvature, solution.loss
    assert curvature
    predictor, local = solution.predictor, rows.runner.client is None
    if key is None:
        keep = local and affordable(rows.runner, 32 * rows.count)
        sums = leave_rows_out(rows, curvature, second_power(kinds), keep)
        shifts = np.concatenate(sums.shifts) if keep else None
        meats = row_meats(curvature, kinds, sums)
    else:
        shifts = row_array(rows)
        summarise = partial(_with_shifts, shifts if local else None)
        sums = leave_clusters_out(rows, curvature, key, summarise, ScoreSums.merge, positions=True)
        meats = cluster_meats(curvature, sums)
        for positions, own in sums.shifts:
            shifts[positions] = own
    source, slight = curvature if shifts is None else shifts, SLIGHT * loss.one_step_reach
    step = OneStep(predictor, loss, key, source, UnseenLevels(loss, []), [])
    if loss.power == 2 or (shifts is not None and max(shifts.max(), -shifts.min()) <= slight):
        return step, meats, True
    if key is None and isinstance(loss, Family) and rows.layout.sizes:
        totals = level_totals(rows, lambda block: _derivatives(loss, predictor, block)[1:])
        step = replace(step, levels=totals)
    found = indispensable_groups(rows, loss, None, partial(units_of, key=key))
    unseen = [(k, sole, pooled_effects(rows.layout, predictor, k)) for k, sole in found]
    return replace(step, unseen=UnseenLevels(loss, unseen)), meats, False


def _with_shifts(out: Floats | None, clusters: LeftOut) -> ScoreSums:
    """Write the rows' shifts `out` at their positions or, on a worker, send both with the sums."""
    for block, _, residuals, held_out in clusters.rows:
        positions = block.keys[POSITION].view(np.int64)
        if out is None:
            clusters.sums.shifts.append((positions, held_out - residuals))
        else:
            out[positions] = held_out - residuals
    return clusters.sums


def _derivatives(family: Family, predictor: Predictor, block: Block) -> list[Floats]:
    """Each row's weight times its slope ψ, its curvature ψ', and the derivative of that."""
    own = block.predictions(residuals := predictor.residuals(block))
    slopes, curvatures = family.slopes(own)
    higher = family.slopes(replace(own, residuals=residuals - 1e-6))[1]
    weights = predictor.scaling.row_weights(block)
    return [weights * slopes, weights * curvatures, weights * (higher - curvatures) * 1e6]


@np.errstate(all="ignore")
def _along_link(step: OneStep, block: Block, shifts: Floats) -> Floats:
    """Correct the rows' shifts for how their levels' curvature changes along the step.

    A level of a few rows moves far without one of them, and all its other rows move alike. With V
    their total curvature and κ its relative slope, their total slope changes by V(exp(κu) - 1)/κ
    over a move u, exactly under the Poisson and gamma losses. The row's smallest level is taken.
    """
    rows = (np.abs(shifts) > SLIGHT).nonzero()[0]
    if not (len(rows) and isinstance(step.loss, Family)):
        return shifts
    part, shifts = block.select(rows), shifts.copy()
    slopes, *own = _derivatives(step.loss, step.predictor, part)
    totals = np.array([x[codes] for x, codes in zip(step.levels, part.categories, strict=True)])
    curvatures, rates = totals[totals[..., 0].argmin(axis=0), np.arange(len(rows))].T - own
    rates, reach = np.nan_to_num(rates / curvatures).clip(-2, 2), shifts[rows] / slopes
    # The rest of the step is a penalty's, which stiffens the level, or the other columns'.
    stiffness = np.maximum(1 / reach - curvatures, 0)
    moves = linear = -slopes / (curvatures + stiffness)
    for _ in range(8):
        growth = np.expm1((rates * moves).clip(-30, 30))
        changes = np.where(np.abs(rates) > 1e-4, growth / rates, moves)
        gaps = curvatures * changes + stiffness * moves + slopes
        moves = moves - gaps / (curvatures * (1 + growth) + stiffness)
    shifts[rows] -= np.nan_to_num(moves - linear).clip(-10, 10)
    return shifts
