"""A loss about its minimum, written as the weighted least-squares problem that it resembles there.

With ψ the loss's slope, that problem has the weights wψ' and the residuals ψ/ψ'. Its cross-products
are the Hessian, which is a sandwich's bread, and weight times residual is a row's score. So every
formula for least squares, from leverage to leaving clusters out, serves any loss that has a slope.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import exp, inf, pi, sqrt

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.errors import counted
from riskfit.linalg.whitening import Whitening, make_whitening
from riskfit.losses import Differentiable, Exponential, Family, PiecewiseLinear, Predictions
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import Rows
from riskfit.passes.shared import run
from riskfit.risk.statistics import critical
from riskfit.solvers.elimination import Elimination, Within, estimate_distances, make_within
from riskfit.solvers.fits import Fit, dispersion_of, residual_block
from riskfit.solvers.further_levels import Iterated
from riskfit.solvers.least_squares import with_more_digits
from riskfit.solvers.newton import state_at
from riskfit.solvers.problem import Point
from riskfit.solvers.sketch import Profile, QuantileSketch
from riskfit.solvers.smoothing import Derivatives, Kernel, Linked, SmoothedLoss, kernel_of
from riskfit.solvers.system import Factor

# A row with no curvature still has a score, so it is given this share of the usual curvature.
NEGLIGIBLE = 1e-30
# A direction is flat if the loss has this share of its mean curvature along it.
FLAT = 1e-11
# The rows that a quantile needs on its thinner side for a density.
FEWEST_BEYOND = 5


def _unchanged(block: Block) -> Block:
    return block


@dataclass(frozen=True, slots=True, eq=False)
class Curvature:
    """A loss about its minimum, as weighted least squares. It pickles.

    Attributes:
        weighted: Gives a block of the design its working weights and residuals.
        within: Takes from such a block's columns what any eliminated categories explain.
        layout: That of the blocks that those two make.
        whitening: For those blocks: coordinates in which the Hessian is the identity.
        distances: Gives a weighted block's leverage in the eliminated categories, over its weight.
        tolerance: A leverage this near 1 cannot be told from 1.
        regret_unit: The rise in the mean loss after a step of length 1 in those coordinates.
        dispersion: Each coordinate's scaled variance under constant noise. None is Σwe²/(n - p).
        flat: Those along which the loss has no curvature.
    """

    weighted: Callable[[Block], Block]
    within: Within | None
    layout: Layout
    whitening: Whitening
    elimination: Elimination | None
    distances: Callable[[Block], Floats] | None
    tolerance: float
    regret_unit: float
    dispersion: float | None
    parameters: float
    count: int
    flat: Floats

    @property
    def spare_rows(self) -> int:
        """The rows less the fit's degrees of freedom."""
        return max(round(self.count - self.parameters), 1)

    def working(self, block: Block) -> Block:
        block = self.weighted(block)
        return self.within(block) if self.within else block

    def working_rows(self, rows: Rows) -> Rows:
        return rows if self.weighted is _unchanged else rows.mapped(self.layout, self.working)

    def leverages(self, block: Block) -> tuple[Floats, Floats]:
        """Each row's working residual, and its leverage."""
        working = self.working(block)
        residuals, distances = self.whitening.diagnose(working)
        if self.distances:
            distances += self.distances(working)
        weights = self.whitening.scaling.weights(working)
        return residuals, distances if weights is None else distances * weights


def squares_curvature(fit: Fit, factor: Factor) -> Curvature:
    """That of squared loss, from a factor of the fit's least-squares system."""
    structure = factor.system.structure
    weighted: Callable[[Block], Block] = _unchanged
    if structure.layout.absorbed or not fit.objective.selection.is_everything:
        weighted = partial(residual_block, fit.objective.selection, factor.predictor)
    dispersion = factor.dispersion if structure.terms else None
    return _curvature(fit, factor, weighted, dispersion, np.zeros(structure.layout.width, bool))


def loss_curvature(fit: Fit, profile: Profile, noise: float) -> tuple[Fit, Factor, Curvature] | str:
    """That of the fit's own loss, from one pass; or else the reason why it has none.

    The fit then has that system. The `profile` took residuals within the `noise` for zero.
    """
    objective, loss, rows = fit.objective, fit.objective.problem.loss, fit.objective.problem.rows
    sharp = _sharp(fit, profile, noise)
    if isinstance(sharp, str):
        return sharp
    point = Point(sharp, fit.predictor, objective.selection, 0.0)
    state = run(rows, state_at(objective, point))
    if not (0 < state.totals.curvature < inf and state.totals.slope_squares < inf):
        return "the loss is flat at this fit"
    system = run(rows, with_more_digits(replace(state.system, damping=0.0), point.working_block))
    fit = replace(fit, system=system)
    factor, flat = fit.factor(), np.zeros(rows.layout.width, bool)
    if objective.start and not objective.structure.terms:
        usual = objective.start.factor.map[0].diagonal()
        own = factor.map[0].diagonal()
        flat[:-1] = ((usual > 0) & ((own == 0) | (own**2 * FLAT > usual**2)))[:-1]
        if flat.any():
            factor = system.factor(factor.strengths, flat / np.where(flat, usual, 1) ** 2)
    fit = replace(fit, dispersion=(dispersion := dispersion_of(fit, factor, state.totals)))
    if isinstance(loss, Family) and loss.dispersion and not objective.structure.terms:
        # The likelihood takes the weights as they were given, as R's `glm` does.
        scaling = objective.structure.scaling
        dispersion = loss.dispersion * scaling.weight_scale / (2 * system.stiffness)
        dispersion /= scaling.response_unit**2
    weighted = partial(_weighted_block, point, 2 * system.stiffness)
    return fit, factor, _curvature(fit, factor, weighted, dispersion, flat)


def _curvature(
    fit: Fit,
    factor: Factor,
    weighted: Callable[[Block], Block],
    dispersion: float | None,
    flat: Mask,
) -> Curvature:
    objective, system, elimination = fit.objective, factor.system, factor.elimination
    layout, scaling, map = system.structure.layout, system.structure.scaling, factor.map
    within, distances = None, None
    if weighted is not _unchanged:
        scaling, map = scaling.for_residuals(), map.copy()
        map[:, -1], map[0, -1, -1] = 0, 1
    if elimination:
        effects = [own * (np.arange(layout.width) < layout.width - 1) for own in factor.effects]
        within, distances = make_within(scaling, layout.intercept, effects), elimination.distances
        if isinstance(elimination.system, Iterated):
            rows = objective.problem.rows.mapped(layout, weighted)
            distances = estimate_distances(rows, elimination, scaling.weight_scale)
        scaling, map = within.scaling, within.reordered(map)
        layout = replace(layout, coded=0, terms=0, valued=False, dense=scaling.width - 2)
    start = objective.start
    same = start and factor is start.factor and weighted is _unchanged
    whitening = start.whitening if start and same else make_whitening(scaling, map)
    tolerance = start.tolerance if start else 1e-8
    flats = flat[:-1][factor.kept].nonzero()[0]
    return Curvature(
        weighted,
        within,
        layout,
        whitening,
        elimination,
        distances,
        tolerance if system.centre is None else max(tolerance, 1e-10),
        system.stiffness / objective.weight,
        dispersion,
        factor.parameters if system.structure.terms else factor.rank,
        system.products.count,
        (flats[:, None] == np.arange(whitening.rank)) * 1.0,
    )


def _weighted_block(point: Point, unit: float, block: Block) -> Block:
    working = point.working_block(block)
    assert working.weights is not None
    np.divide(working.weights, unit, out=working.weights)
    return working


def _sharp(fit: Fit, profile: Profile, noise: float) -> SmoothedLoss | str:
    """The slope and curvature that standard errors rest on, or the reason why there are none."""
    objective, loss = fit.objective, fit.objective.problem.loss
    if isinstance(loss, Family):
        return Linked(loss, 1.0)
    if isinstance(loss, Differentiable):
        usual = fit.stages[-1].totals.curvature / objective.weight
        return _Unsmoothed(loss, NEGLIGIBLE * usual)
    if isinstance(loss, Exponential):
        return (
            "the exponential loss has a corner at zero and rests on the largest errors, so the "
            "usual formula does not hold"
        )
    if not isinstance(loss, PiecewiseLinear):
        return "a count of misses has no slope to give them"
    count, level = fit.scales.rows, float(loss.level)
    squares = objective.start.factor if objective.start and not objective.structure.terms else None
    squares = squares or objective.squares.factor(objective.strengths / fit.system.stiffness)
    bandwidth, share = _density_bandwidth(profile.residuals, count)
    if (count - squares.parameters) * min(level, 1 - level) < FEWEST_BEYOND:
        return "too few rows lie on one side of the fit to estimate the errors' density"
    if bandwidth <= noise or profile.exact - squares.rank > max(5, count * share / 2):
        return (
            f"{counted(profile.exact, 'row')} lie exactly on the fit, as happens when the response "
            "takes few values, so the errors have no density"
        )
    return _Powell(loss, bandwidth, share, noise, squares_curvature(fit, squares))


@dataclass(frozen=True)
class _Unsmoothed(SmoothedLoss):
    """A differentiable loss as it is, with at least some `least` curvature."""

    loss: Differentiable
    least: float
    width: float = 1.0

    def derivatives(self, predictions: Predictions, block: Block) -> Derivatives:
        slopes = self.loss.derivative(predictions.residuals)
        curvatures = self.loss.curvature(predictions.residuals)
        if not np.isfinite(curvatures.sum()):
            curvatures = np.nan_to_num(curvatures, posinf=0)
        curvatures = np.maximum(curvatures, self.least)
        return Derivatives(curvatures, slopes, curvatures, curvatures)

    @property
    def kernel(self) -> Kernel | None:
        kernel = kernel_of(self.loss)
        return kernel and kernel._replace(least_curvature=self.least)


@dataclass(frozen=True)
class _Powell(SmoothedLoss):
    """Powell's estimate: a quantile's corner has its curvature spread over a normal density.

    The rows that the fit was drawn through would inflate that density, so they count for little.
    A row of high leverage in the `squares` has too few others like it for a density of their own,
    so it leans on that of all rows, share/width.
    """

    loss: PiecewiseLinear
    width: float
    share: float
    noise: float
    squares: Curvature = field(repr=False)

    def derivatives(self, predictions: Predictions, block: Block) -> Derivatives:
        residuals, steepness = predictions.residuals, self.loss.steepness
        sizes, level = np.abs(residuals), float(self.loss.level)
        slopes, exact = np.where(residuals < 0, level - 1, level), sizes <= self.noise
        densities = np.exp(-0.5 * np.square(np.minimum(sizes, 20 * self.width) / self.width))
        slopes[exact], densities[exact] = sqrt(level * (1 - level)), 0.1
        densities /= sqrt(2 * pi)
        densities += self.squares.leverages(block)[1].clip(0, 1) * (self.share - densities)
        densities *= steepness / self.width
        return Derivatives(densities, slopes * steepness, densities, densities)


def _density_bandwidth(residuals: QuantileSketch, count: int) -> tuple[float, float]:
    """Half the span of the residuals within Hall and Sheather's share of 0, and that share."""
    level = min(max(residuals.share_negative(), 1e-9), 1 - 1e-9)
    z = critical(abs(2 * level - 1), inf)
    share = (1.96**2 * 1.5 * exp(-z * z) / (2 * pi) / (2 * z * z + 1) / count) ** (1 / 3)
    share = min(share, 0.12, 0.9 * level, 0.9 * (1 - level))
    low, high = residuals.quantiles(np.array([level - share, level + share]))
    return float(high - low) / 2, share
