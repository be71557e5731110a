"""For each family of losses: the fit, its held-out residuals and its standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.sandwich import (
    Sandwich,
    density_bandwidth,
    make_sandwich,
    quantile_slopes,
    smooth_slopes,
)
from riskfit.errors import counted
from riskfit.fitting.validation import FoldResiduals, Residuals
from riskfit.linalg.predictor import Predictor
from riskfit.losses import (
    Absolute,
    Custom,
    Exponential,
    Huber,
    Indicator,
    Loss,
    Quantile,
    Quartic,
    Smooth,
)
from riskfit.solvers.consensus import solve_consensus
from riskfit.solvers.profile import ZERO, Profile, make_profile
from riskfit.solvers.quantile import solve_quantile
from riskfit.solvers.smooth import descend_folds, solve_exponential, solve_smooth
from riskfit.solvers.sweep import Sweep

# The median size of a standard normal.
NORMAL_MEDIAN = 0.6744897501960817
# The rows that a quantile needs on its thinner side for a density.
FEWEST_BEYOND = 5


@dataclass(frozen=True, slots=True, eq=False)
class Minimum:
    """`loss` has any parameter that the fit chose. The last three are for a `detailed` fit."""

    loss: Loss
    step: Floats
    held_out: Residuals
    profile: Profile | None = None
    sandwich: Sandwich | None = None
    notes: tuple[str, ...] = ()


def minimise(sweep: Sweep, loss: Loss, seed: int, detailed: bool) -> Minimum:
    if isinstance(loss, Absolute | Quantile):
        return _quantile(sweep, loss, detailed)
    if isinstance(loss, Indicator):
        return _indicator(sweep, loss, seed)
    if isinstance(loss, Exponential):
        return _exponential(sweep, loss)
    assert isinstance(loss, Smooth)
    return _smooth(sweep, loss, detailed)


def _by_folds(sweep: Sweep, steps: Sequence[Floats]) -> FoldResiduals:
    axes, probes = sweep.axes, []
    for gaps in sweep.gaps:
        # Any mix of the open steps finds the rows that they move. Those move by far more than 1.
        mix = (2 + np.sin(np.arange(len(gaps.steps)))) * 1e4 * sqrt(sweep.outline.weight)
        probe = np.einsum("i,ij->j", mix / np.abs(gaps.steps).max(axis=1), gaps.steps)
        probes.append(Predictor(axes.basis.scaling, axes.movement(probe)) if len(mix) else None)
    return FoldResiduals(sweep.folds, list(map(axes.predictor, steps)), probes)


def _quantile(sweep: Sweep, loss: Absolute | Quantile, detailed: bool) -> Minimum:
    level = float(loss.level) if isinstance(loss, Quantile) else 0.5
    step, *steps = solve_quantile(sweep, level, range(sweep.folds.count))
    held_out = _by_folds(sweep, steps)
    if not detailed:
        return Minimum(loss, step, held_out)
    profile, count, rank = make_profile(sweep, step), sweep.count, sweep.axes.rank
    bandwidth, share = density_bandwidth(profile.residuals, count)
    if (count - rank) * min(level, 1 - level) < FEWEST_BEYOND:
        why = "too few rows lie on one side of the fit to estimate the errors' density"
    elif not bandwidth or profile.exact - rank > max(5, count * share / 2):
        why = (
            f"{counted(profile.exact, 'row')} lie exactly on the fit, as happens when the response "
            "takes few values, so the errors have no density"
        )
    else:
        slopes = partial(quantile_slopes, level, bandwidth, ZERO * sweep.outline.spread)
        sandwich = make_sandwich(sweep, step, slopes, 2 if isinstance(loss, Absolute) else 1)
        return Minimum(loss, step, held_out, profile, sandwich)
    return Minimum(loss, step, held_out, profile, None, (f"There are no standard errors: {why}.",))


def _smooth(sweep: Sweep, loss: Smooth, detailed: bool) -> Minimum:
    outline = sweep.outline
    start, typical = np.zeros(sweep.axes.rank), outline.typical
    # Least squares is a poor start among gross outliers, and no measure of the usual error.
    if loss == Huber() or (
        outline.largest > 100 * min(typical, outline.spread) and not isinstance(loss, Quartic)
    ):
        (start,) = solve_quantile(sweep, 0.5, rough=True)
        typical = make_profile(sweep, start).residuals.typical()
    if isinstance(loss, Custom):
        # A start may pass through rows, where a loss such as |r|^1.5 has no finite curvature.
        start = start + 0.01 * typical * np.sin(np.arange(1, len(start) + 1))
    if loss == Huber():
        loss = Huber(float(f"{1.345 * (typical / NORMAL_MEDIAN or 1):.3g}"))
    descent = solve_smooth(sweep, loss, start, typical)
    one_step = isinstance(loss, Huber) and sweep.folds.clusters is None
    sandwich = None
    if detailed or one_step:
        sandwich = make_sandwich(sweep, descent.step, partial(smooth_slopes, loss))
    # One step is as good as a refit while it takes few rows across delta.
    if isinstance(loss, Huber) and sandwich and sandwich.move <= (loss.delta or 0) / 2:
        return Minimum(loss, descent.step, sandwich.influence.held_out, None, sandwich)
    held_out = _by_folds(sweep, descend_folds(sweep, descent, list(range(sweep.folds.count))))
    notes = () if sandwich else ("There are no standard errors: the loss is flat at this fit.",)
    return Minimum(loss, descent.step, held_out, None, sandwich, notes)


def _exponential(sweep: Sweep, loss: Exponential) -> Minimum:
    descent = solve_exponential(sweep, loss)
    steps = descend_folds(sweep, descent, list(range(sweep.folds.count)))
    note = (
        "There are no standard errors: the exponential loss has a kink at zero and rests on the "
        "largest errors, so the usual formula does not hold."
    )
    return Minimum(loss, descent.step, _by_folds(sweep, steps), notes=(note,))


def _indicator(sweep: Sweep, loss: Indicator, seed: int) -> Minimum:
    found = solve_consensus(sweep, loss, seed)
    notes = [
        "This fit is proved optimal: no other misses fewer training rows."
        if found.proved
        else "This fit is not proved optimal: the problem is too large to search in full. It "
        "misses no more training rows than the squared and absolute fits do.",
        "There are no standard errors: a count of misses has no slope to give them.",
    ]
    if not loss.tolerance and found.matched <= sweep.axes.rank:
        notes.insert(
            0,
            "The mismatch loss has nothing to find: the fit matches "
            f"{counted(found.matched, 'row')}, no more than its coefficients could match in any "
            "data. Use a threshold, as in 'threshold:0.5', or the absolute loss.",
        )
    return Minimum(loss, found.steps[0], _by_folds(sweep, found.steps[1:]), notes=tuple(notes))
