"""Leave out a row or a cluster at a time by one Newton step, which for least squares is exact."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Array, Floats, Mask
from riskfit.covariance.clusters import ClusterSums, cluster_sums, leave_clusters_out
from riskfit.covariance.meats import Meat, cluster_meats, row_meats, second_power
from riskfit.covariance.rows import leave_rows_out
from riskfit.holdout.predictions import HeldOut, UnseenLevels, pooled_effects
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family, Loss, Predictions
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
        if self.levels and isinstance(self.loss, Family):
            shifts = _along_link(self.loss, self.predictor, self.levels, block, residuals, shifts)
        residuals += shifts
        return (
            self.unseen.applied(block, residuals, group_numbers(self.groups(block)))
            if self.unseen.levels
            else residuals
        )

    def lacks(self, block: Block) -> Mask:
        """Which rows have no prediction because their level goes with them."""
        return np.isnan(
            self.unseen.applied(block, np.zeros(block.size), group_numbers(self.groups(block)))
        )

    def groups(self, block: Block) -> Array:
        return units_of(block, self.key)


class Jackknife(NamedTuple):
    """The held-out predictions, the meats from the same pass, and whether every step is slight."""

    held_out: OneStep
    meats: dict[str, Meat]
    is_sure: bool


def one_step(solution: Solution, key: str | None, kinds: Collection[str] = ()) -> Jackknife:
    """For the rows, or for the clusters of a key, whose rows' shifts must fit in memory."""
    rows, curvature, loss = solution.rows, solution.curvature, solution.loss
    assert curvature
    shifts: Floats | Curvature = curvature
    if key is None:
        keep = rows.runner.client is None and affordable(rows.runner, 32 * rows.count)
        sums = leave_rows_out(rows, curvature, second_power(kinds), keep)
        meats, shifts = (
            row_meats(curvature, kinds, sums),
            np.concatenate(sums.shifts) if keep else shifts,
        )
    else:
        summarise = partial(cluster_sums, curvature.whitening.scaling.response_unit, True)
        found = leave_clusters_out(
            rows, curvature, key, summarise, ClusterSums.merge, positions=True
        )
        meats, shifts = cluster_meats(curvature, found), np.empty(rows.count)
        for positions, own in found.shifts:
            shifts[positions] = own
    step = OneStep(solution.predictor, loss, key, shifts, UnseenLevels(loss, []), [])
    if loss.power == 2:
        return Jackknife(step, meats, True)
    if isinstance(shifts, np.ndarray) and np.abs(shifts).max() <= SLIGHT * loss.one_step_reach:
        return Jackknife(step, meats, True)
    if key is None and isinstance(loss, Family) and rows.layout.sizes:
        step = replace(
            step, levels=level_totals(rows, partial(_curvatures, loss, solution.predictor))
        )
    found_levels = indispensable_groups(rows, loss, None, partial(units_of, key=key))
    unseen = [
        (k, sole, pooled_effects(rows.layout, solution.predictor, k)) for k, sole in found_levels
    ]
    return Jackknife(replace(step, unseen=UnseenLevels(loss, unseen)), meats, False)


def _curvatures(family: Family, predictor: Predictor, block: Block) -> list[Floats]:
    return _derivatives(family, predictor, block, predictor.residuals(block))[1:]


def _derivatives(
    family: Family, predictor: Predictor, block: Block, residuals: Floats
) -> list[Floats]:
    """Each row's weight times its slope ψ, its curvature ψ', and the derivative of that."""
    own: Predictions = block.predictions(residuals)
    (slopes, curvatures), higher = (
        family.slopes(own),
        family.slopes(replace(own, residuals=residuals - 1e-6)),
    )
    weights = predictor.scaling.row_weights(block)
    return [weights * slopes, weights * curvatures, weights * (higher[1] - curvatures) * 1e6]


@np.errstate(all="ignore")
def _along_link(
    family: Family,
    predictor: Predictor,
    levels: list[Floats],
    block: Block,
    residuals: Floats,
    shifts: Floats,
) -> Floats:
    """Correct the rows' shifts for how their levels' curvature changes along the step.

    A level of a few rows moves far without one of them, and all its other rows move alike. With V
    their total curvature and κ its relative slope, their total slope changes by V(exp(κu) - 1)/κ
    over a move u, exactly under the Poisson and gamma losses. The row's smallest level is taken.
    """
    rows = (np.abs(shifts) > SLIGHT).nonzero()[0]
    if not len(rows):
        return shifts
    part, shifts = block.select(rows), shifts.copy()
    slopes, *own = _derivatives(family, predictor, part, residuals[rows])
    totals = np.array([table[codes] for table, codes in zip(levels, part.categories, strict=True)])
    curvatures, rates = totals[totals[..., 0].argmin(axis=0), np.arange(len(rows))].T - own
    rates, reach = np.nan_to_num(rates / curvatures).clip(-2, 2), shifts[rows] / slopes
    # The rest of the step is a penalty's, which stiffens the level, or the other columns'.
    stiffness = np.maximum(1 / reach - curvatures, 0)
    moves = linear = -slopes / (curvatures + stiffness)
    for _ in range(8):
        growth = np.expm1((rates * moves).clip(-30, 30))
        changes = np.where(np.abs(rates) > 1e-4, growth / rates, moves)
        moves = moves - (curvatures * changes + stiffness * moves + slopes) / (
            curvatures * (1 + growth) + stiffness
        )
    shifts[rows] -= np.nan_to_num(moves - linear).clip(-10, 10)
    return shifts
