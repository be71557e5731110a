"""Measure a fit: its risk on held-out rows or clusters, the baseline's, and its covariance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import inf
from operator import add

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.covariance.matrix import Covariance
from riskfit.covariance.meats import Meat, expected_regret, find_meats, jackknife_kind
from riskfit.covariance.sandwich import find_covariance
from riskfit.holdout.fused import score_least_squares
from riskfit.holdout.method import Method
from riskfit.holdout.predictions import HeldOut
from riskfit.holdout.splits import LEVERAGE, Relearning, chooses_again, hold_out, learned_again
from riskfit.losses import Predictions
from riskfit.passes.block import CLUSTER, Block, Layout
from riskfit.passes.folds import Folds, units_of
from riskfit.passes.levels import SEVERAL, indispensable_groups
from riskfit.passes.nesting import nested_smooths
from riskfit.risk.estimate import Regret, Risk, make_risk
from riskfit.risk.moments import LossMoments, loss_moments
from riskfit.risk.scoring import FitLosses, Predict, block_losses, score_fit
from riskfit.risk.wording import allowed_unscored
from riskfit.solvers.solution import Solution
from riskfit.solvers.solve import solve
from riskfit.time.timeline import Backtest

CONSTANT = Layout(True, 0, 0, False, 0, np.zeros(1, np.int64))
# Unscored rows are allowed only up to this share of the weight.
ALLOWED_WEIGHT = 0.2


@dataclass(frozen=True, slots=True, eq=False)
class Measurement:
    """What the passes after the solver find.

    Attributes:
        predictions: Gives `held_out`, which takes a pass if a fused one scored them and kept none.
        largest_distance: The largest z'z of a training row, or 0 if that says nothing.
        backtest: For a fit in time, what happened beside what was forecast.
        meats: Those that the passes found on their way.
    """

    risk: Risk
    losses: FitLosses
    predictions: Callable[[], HeldOut]
    covariance: Covariance | None
    largest_distance: float
    backtest: Backtest | None = None
    notes: tuple[str, ...] = ()
    meats: Mapping[str, Meat] = field(default_factory=dict)

    @property
    def held_out(self) -> HeldOut:
        return self.predictions()


def measure(solution: Solution, method: Method, relearning: Relearning) -> Measurement:
    """Score every row by a fit that was made without it, or without its cluster."""
    rows, loss, key = solution.rows, solution.loss, method.folding.key
    searched, shared = bool(relearning.search), shared_parameters(solution, method)
    # Where the fused passes score the rows, these are found only if they turn out to be needed.
    left = cache(partial(hold_out, solution, method, relearning))
    baseline = cache(lambda: _baseline(solution, method, left().folds))
    losses, meats, relearned = None, dict[str, Meat](), None
    if not shared and _fuses(solution, method, searched):
        losses, meats = score_least_squares(solution, key, [method.vcov])
    if relearning.learns and _may_be_far(meats, rows.weighted):
        relearned = learned_again(solution, left(), key, relearning, baseline())

    def held_out() -> HeldOut:
        return relearned or left().held_out

    if losses is None or relearned:
        # A held-out cluster's errors include its effect, which a known cluster's prediction has
        # too. So the bands take each row's own error, as if left out with the mean leverage.
        inflation = rows.count / (rows.count - solution.parameters) if shared else None
        predictions, meats = (solution.predictor, held_out(), baseline()), left().meats | meats
        losses = score_fit(rows, loss, *predictions, solution.grid, method.key, inflation)
    covariance, regret, parameters = None, Regret(), solution.parameters
    if (curvature := solution.curvature) and not searched:
        jackknife = jackknife_kind(key)
        meats |= find_meats(rows, curvature, {method.vcov, jackknife} - meats.keys())
        covariance = find_covariance(rows, solution, method.vcov, method.clusters, meats)
        regret = expected_regret(curvature, meats[jackknife])
        parameters -= meats[jackknife].lone
    unscored, moments = rows.count - losses.scored, losses.held_out
    if unscored:
        unscored = _too_many_unscored(solution, held_out(), left().folds, key, unscored)
    if 0 < losses.scored < rows.count and not unscored:
        # The risk and the baseline must be of the same rows.
        constant = partial(_where_scored, held_out(), baseline())
        score = partial(block_losses, loss, solution.predictor.scaling, constant)
        losses = replace(losses, baseline=rows.reduce(score, LossMoments.merge).average)
    risk = make_risk(
        loss,
        loss_moments(np.full(1, np.nan)) if unscored else moments,
        parameters=parameters,
        training=losses.training,
        baseline=losses.baseline,
        regret=regret if moments.count and not (shared or unscored) else Regret(),
        largest_share=shared / losses.clusters if shared and losses.clusters else inf,
        clustered_rows=None if method.key is None else losses.scored * (not unscored),
    )
    risk = replace(risk, unscored=unscored, serial_correlation=losses.serial_correlation)
    distance = largest_distance(solution, meats, searched)
    return Measurement(risk, losses, held_out, covariance, distance, meats=meats)


def _fuses(solution: Solution, method: Method, searched: bool) -> bool:
    """Whether the hold-out is one exact step of least squares, with nothing eliminated."""
    if not solution.curvature or solution.loss.power != 2 or solution.rows.layout.absorbed:
        return False
    if method.known_clusters or method.directions or method.folds or (searched and method.key):
        return False
    return not chooses_again(solution, method.folding, searched)


def _may_be_far(fused: Mapping[str, Meat], weighted: bool) -> bool:
    """Unless the fused passes have shown that no row or cluster decides much of its own fit."""
    if "CR3" in fused:
        return fused["CR3"].largest_leverage > LEVERAGE
    return weighted or not fused or fused["HC3"].largest_distance > LEVERAGE


def largest_distance(solution: Solution, meats: Mapping[str, Meat], searched: bool) -> float:
    """The largest z'z of a training row. It takes a pass, unless one of the meats found it."""
    rows, whitening = solution.rows, solution.whitening
    if whitening is None or rows.layout.absorbed or searched:
        return 0.0
    found = max((meat.largest_distance for meat in meats.values()), default=0.0)
    return found or rows.reduce(lambda block: float(whitening.diagnose(block)[1].max()), max)


def shared_parameters(solution: Solution, method: Method) -> float | None:
    """The degrees of freedom that bear on a new cluster, if shrunk effects are nested in clusters.

    A new cluster gets none of those effects, however many rows there are. So neither the
    jackknife's moves in them nor the gap that they open to the training risk is regret.
    """
    if method.folding.key != CLUSTER or not (nested := solution.rows.once(nested_smooths)):
        return None
    own = sum(term.degrees_of_freedom for term in solution.smooths if term.label in nested)
    return max(solution.parameters - own, 1)


def best_constant(solution: Solution, method: Method) -> Solution:
    """The same steps on a design of no columns."""
    rows = solution.rows.mapped(CONSTANT, without_columns)
    return solve(rows, solution.loss, None, method.folding)


def _baseline(solution: Solution, method: Method, folds: Folds | None) -> Predict:
    constant = hold_out(best_constant(solution, method), replace(method, vcov="HC3", folds=folds))
    return lambda block: constant.held_out(without_columns(block))


def _where_scored(held_out: HeldOut, baseline: Predict, block: Block) -> Predictions:
    found, unscored = baseline(block), np.isnan(held_out.residuals(block))
    return replace(found, residuals=np.where(unscored, np.nan, found.residuals))


def without_columns(block: Block) -> Block:
    return replace(block.between(0, block.size), dense=(), terms=(), levels=(), absorbed=())


def _too_many_unscored(
    solution: Solution, held_out: HeldOut, folds: Folds | None, key: str | None, unscored: int
) -> int:
    """How many unscored rows `predict` would have answered, or 0 if those are too few to matter.

    Such rows are the hardest to predict, so a risk without them would be too low. A row whose level
    is unseen without it does not count, since `predict` refuses that.
    """
    rows, allowed = solution.rows, allowed_unscored(solution.rows.count)
    if unscored <= allowed and not rows.weighted:
        return 0
    groups = folds.of if folds else partial(units_of, key=key)
    confined = indispensable_groups(rows, solution.loss, solution.penalty, groups)
    count, weight, total = rows.reduce(partial(_answered, held_out, confined), add, "Counting rows")
    return int(count) * bool(count > allowed or (rows.weighted and weight > ALLOWED_WEIGHT * total))


def _answered(held_out: HeldOut, confined: list[tuple[int, Integers]], block: Block) -> Floats:
    """The count and weight of the unscored rows that `predict` answers, and the total weight."""
    unscored = np.isnan(held_out.residuals(block))
    for position, levels in confined:
        unscored &= levels[block.categories[position]] == SEVERAL
    weights = np.ones(block.size) if block.weights is None else block.weights
    return np.array([unscored.sum(), weights[unscored].sum(), weights.sum()])
