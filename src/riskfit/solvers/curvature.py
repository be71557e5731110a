"""A loss about its minimum, written as the weighted least-squares problem that it resembles there.

With ψ the loss's slope, that problem has the weights wψ' and the residuals ψ/ψ'. Its cross-products
are the Hessian, which is a sandwich's bread, and weight times residual is a row's score. So every
formula for least squares, from leverage to leaving clusters out, serves any loss that has a slope.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import exp, inf, pi, sqrt
from operator import iadd
from typing import TypeAlias

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.distributions import critical
from riskfit.linalg.algebra import inverse_root, null_steps, times
from riskfit.linalg.whitening import Whitening, make_whitening
from riskfit.losses import Differentiable, Family, Loss, PiecewiseLinear, Predictions
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import Rows
from riskfit.solvers.coordinates import Axes, WhitenedBlock
from riskfit.solvers.fused import LeftRows, can_fuse, fused_left_rows, fused_sums
from riskfit.solvers.shapes import Kernel, Sums, kernel_of
from riskfit.solvers.sketch import QuantileSketch
from riskfit.solvers.squares import LeastSquares
from riskfit.solvers.whitened import NOISE, WhitenedRows

# ψ and ψ' of each row, from its prediction and its least-squares leverage.
Slopes: TypeAlias = Callable[[Predictions, Floats], tuple[Floats, Floats]]
# A row with no curvature still has a score, so it is given this share of the mean curvature.
NEGLIGIBLE = 1e-30


def _unchanged(block: Block) -> Block:
    return block


@dataclass(frozen=True, slots=True, eq=False)
class Curvature:
    """A loss about its minimum, as weighted least squares. The defaults are for squared loss.

    Attributes:
        rows: Its rows, which `working` makes from the design's.
        whitening: Coordinates in which its Hessian is the identity, and its residuals.
        tolerance: A leverage this near 1 cannot be told from 1.
        regret_unit: The rise in the mean loss after a step of length 1 in those coordinates.
        dispersion: Each coordinate's scaled variance under constant noise. None is Σwe²/(n - p).
        loadings: Takes a step in those coordinates to the design's least-squares whitening.
        flat: Steps in the design's whitening along which the loss has no curvature.
        parameters: The degrees of freedom of a fit with a penalty, or with absorbed categories.
        prior: That penalty times the dispersion, in the kernels' order.
        largest_shift: A bound on how far one step moves a row's prediction when it is left out.
        largest_slope: The greatest w·(|ψ| + ψ') of a row.
        left_rows: Leaves each row out in one fused pass, where the whitened rows are held.
    """

    rows: Rows
    whitening: Whitening
    tolerance: float
    regret_unit: float
    working: Callable[[Block], Block] = _unchanged
    dispersion: float | None = None
    loadings: Floats | None = None
    flat: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    parameters: float | None = None
    prior: Floats | None = None
    largest_shift: float = inf
    largest_slope: float = inf
    left_rows: Callable[[], LeftRows] | None = None

    @property
    def spare_rows(self) -> int:
        """The rows less the fit's degrees of freedom."""
        return max(round(self.rows.count - (self.parameters or self.whitening.rank)), 1)


def squared_curvature(rows: Rows, squares: LeastSquares) -> Curvature:
    return Curvature(rows, squares.whitening, squares.tolerance, 1 / squares.weight)


def make_curvature(
    training: WhitenedRows, loss: Loss, step: Floats, slopes: Slopes
) -> Curvature | None:
    """About the minimum at this step, or None if the loss is flat there. It takes one pass."""
    axes, rank, threads = training.axes, training.axes.rank, training.runner.threads
    kernel = kernel_of(loss) if can_fuse(axes) else None
    sums = training.reduce(partial(_hessian, axes, step, slopes, kernel), Sums.merge)
    mean, slope_squares = sums.curvature / training.scales.weight, sums.slope_squares
    if not (0 < mean < inf and slope_squares < inf):
        return None
    hessian = axes.completed(sums.products) / mean
    root = inverse_root(hessian, np.full(rank, NOISE * sqrt(hessian.diagonal().max())))
    # Coded columns are not whitened, so a step is whitened through their cross-products.
    gram = (
        axes.completed(training.reduce(partial(_gram, axes), iadd)) if axes.coded else np.eye(rank)
    )
    loadings = axes.fully_whitened(times(root[root.diagonal() != 0], gram, threads)).T
    flat = axes.fully_whitened(times(null_steps(hessian, root), gram, threads))

    scaling, (places, scales) = axes.scaling(), axes.places()
    scaling.scale[-1] = axes.whitening.scaling.scale[-1]
    factor = np.zeros((2, scaling.width, scaling.width))
    factor[0][np.ix_(places, places)], factor[0, -1, -1] = root * scales, 1
    own = training.rows.layout
    terms = own.terms if axes.coded else 0
    layout = Layout(False, axes.coded, terms, own.valued, rank - axes.coded, places)
    dispersion = (sqrt(slope_squares) / mean / scaling.response_unit) ** 2 / (training.count - rank)
    if isinstance(loss, Family) and loss.dispersion:
        # The likelihood takes the weights as they were given, as R's `glm` does.
        weight_scale = axes.whitening.scaling.weight_scale
        dispersion = loss.dispersion * weight_scale / mean / scaling.response_unit**2
    # z'H⁻¹z is at most this many times z'z, and a row's shift is wψ·z'H⁻¹z/(1 - wψ'·z'H⁻¹z).
    sizes = np.abs(loadings)
    gain = float(min(np.square(sizes).sum(), sizes.sum(0).max() * sizes.sum(1).max())) / mean
    leverage, left_rows = gain * sums.largest_leverage, None
    if kernel and training.held and leverage < 0.5 and not len(flat):
        left_rows = partial(fused_left_rows, training, kernel, step, root, mean)
    working = partial(_working, axes, step, slopes, mean)
    return Curvature(
        training.rows.mapped(layout, working),
        make_whitening(scaling, factor, threads),
        1e-10,
        mean / (2 * training.scales.weight),
        working,
        dispersion,
        loadings,
        flat,
        largest_shift=gain * sums.largest_shift / (1 - leverage) if leverage < 0.5 else inf,
        largest_slope=sums.largest_slope,
        left_rows=left_rows,
    )


def smooth_slopes(
    loss: Differentiable, predictions: Predictions, leverage: Floats
) -> tuple[Floats, Floats]:
    residuals = predictions.residuals
    with np.errstate(all="ignore"):
        first, second = loss.derivative(residuals), loss.curvature(residuals)
        return first, second if np.isfinite(second.sum()) else np.nan_to_num(second, posinf=0)


def family_slopes(
    loss: Family, predictions: Predictions, leverage: Floats
) -> tuple[Floats, Floats]:
    return loss.slopes(predictions)


def quantile_slopes(
    loss: PiecewiseLinear,
    bandwidth: float,
    share: float,
    noise: float,
    predictions: Predictions,
    leverage: Floats,
) -> tuple[Floats, Floats]:
    """Powell's estimate: the kink's curvature is spread over a normal density.

    The rows that the fit was drawn through would inflate that density, so they count for little.
    A row of high leverage has too few others like it for a density of their own, so it leans on
    that of all rows, share/bandwidth.
    """
    residuals = predictions.residuals
    sizes, level = np.abs(residuals), float(loss.level)
    slopes, exact = np.where(residuals < 0, level - 1, level), sizes <= noise
    densities = np.exp(-0.5 * np.square(np.minimum(sizes, 20 * bandwidth) / bandwidth))
    slopes[exact], densities[exact] = sqrt(level * (1 - level)), 0.1
    densities /= sqrt(2 * pi)
    densities += np.minimum(leverage, 1) * (share - densities)
    return slopes * loss.steepness, densities * (loss.steepness / bandwidth)


def density_bandwidth(residuals: QuantileSketch, count: int) -> tuple[float, float]:
    """Half the span of the residuals within Hall and Sheather's share of 0, and that share."""
    level = min(max(residuals.share_negative(), 1e-9), 1 - 1e-9)
    z = critical(abs(2 * level - 1), inf)
    share = (1.96**2 * 1.5 * exp(-z * z) / (2 * pi) / (2 * z * z + 1) / count) ** (1 / 3)
    share = min(share, 0.12, 0.9 * level, 0.9 * (1 - level))
    low, high = residuals.quantiles(np.array([level - share, level + share]))
    return float(high - low) / 2, share


def _hessian(
    axes: Axes, step: Floats, slopes: Slopes, kernel: Kernel | None, whitened: WhitenedBlock
) -> Sums:
    """The sums of the loss's own derivatives, with no damping. Their `loss` is not meaningful."""
    if kernel:
        return fused_sums(kernel, whitened, step, 0.0)
    weights, distances = whitened.weights, whitened.distances
    first, second = slopes(axes.predictions(whitened, step), weights * distances)
    out = np.empty((2, len(weights)))
    sums = Sums(*_native.newton_rows(first, first, second, second, weights, distances, 0.0, out))
    sums.products = axes.gram(whitened, out[0])
    return sums


def _gram(axes: Axes, whitened: WhitenedBlock) -> Floats:
    return axes.gram(whitened, whitened.weights)


def _working(axes: Axes, step: Floats, slopes: Slopes, mean: float, block: Block) -> Block:
    whitened = axes.whiten(block, np.zeros(block.size, np.uint8))
    first, second = slopes(axes.predictions(whitened, step), whitened.weights * whitened.distances)
    second = np.maximum(second, NEGLIGIBLE * mean)
    own = axes.as_block(whitened, whitened.weights * (second / mean), first / second)
    return replace(own, dense=list(whitened.dense), keys=block.keys, first=block.first)
