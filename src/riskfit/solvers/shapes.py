"""Smooth stand-ins for a loss, which become the loss as their `width` falls."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.losses import Differentiable, Family, Huber, Logistic, Loss, Poisson, Predictions
from riskfit.passes.keyed import KeyedSums

HUBER, PINBALL, LOGISTIC, POISSON = range(4)
# A row that is far on the wrong side of a link has a slope, and next to no curvature.
LEAST_LINKED = 1e-100


class Kernel(NamedTuple):
    """A shape as the fused kernels know it. `parameter` is Huber's delta or a quantile's level."""

    kind: int
    parameter: float = 0.0
    steepness: float = 1.0
    width: float = 1.0
    least_curvature: float = 0.0


_LINKED: dict[type[Loss], Kernel] = {Logistic: Kernel(LOGISTIC), Poisson: Kernel(POISSON)}


def kernel_of(loss: Loss) -> Kernel | None:
    """None for a loss that the kernels do not know, as they do not know a subclass."""
    if type(loss) is Huber and loss.delta:
        return Kernel(HUBER, float(loss.delta))
    return _LINKED.get(type(loss))


class Derivatives(NamedTuple):
    """Each row's loss, and its derivatives in the residual.

    Curvatures are positive. A parabola with the curvature `secants` lies above a loss that flattens
    out, and so is a safe guide where the true curvature is not.
    """

    values: Floats
    slopes: Floats
    curvatures: Floats
    secants: Floats


@dataclass(slots=True, eq=False)
class Sums:
    """Weighted sums over rows at one point: of the loss, its curvature c, c², c·z'z and the slope².

    The `largest` are a single row's w|slope|·z'z, wc·z'z and w·(|slope| + c). `products` holds
    the Hessian and the gradient, as the kernels leave them.
    """

    loss: float
    curvature: float
    curvature_squares: float
    curvature_reach: float
    slope_squares: float
    largest_shift: float = 0.0
    largest_leverage: float = 0.0
    largest_slope: float = 0.0
    products: Floats = field(init=False)
    # With a pooled category that is eliminated, its levels' part of them.
    levels: KeyedSums | None = field(init=False, default=None)

    def merge(self, other: "Sums") -> "Sums":
        self.loss += other.loss
        self.curvature += other.curvature
        self.curvature_squares += other.curvature_squares
        self.curvature_reach += other.curvature_reach
        self.slope_squares += other.slope_squares
        self.largest_shift = max(self.largest_shift, other.largest_shift)
        self.largest_leverage = max(self.largest_leverage, other.largest_leverage)
        self.largest_slope = max(self.largest_slope, other.largest_slope)
        with np.errstate(all="ignore"):
            self.products += other.products
            if self.levels and other.levels:
                self.levels.merge(other.levels)
        return self

    @property
    def support(self) -> float:
        """How many rows carry the curvature, in effect."""
        return self.curvature * (self.curvature / (self.curvature_squares or inf))

    @property
    def penalty_factor(self) -> float:
        """What a penalty is multiplied by, to be in the units of these sums."""
        return 1.0

    def height(self, penalty: float, slope: float) -> tuple[float, float]:
        """The value and slope that a line search follows, given those of loss plus penalty."""
        return self.loss + penalty, slope

    def first_length(self, decrement: float) -> float:
        """How many Newton steps to try first."""
        return 1.0


class Shape(ABC):
    """A function of the prediction that is about quadratic over a move of `width`."""

    width: float

    @abstractmethod
    def derivatives(self, predictions: Predictions) -> Derivatives: ...

    @property
    def kernel(self) -> Kernel | None:
        return None

    def working(
        self, predictions: Predictions, weights: Floats, distances: Floats, damping: float
    ) -> tuple[Sums, Floats, Floats]:
        """The sums, and the weights and response whose least-squares fit is Newton's step."""
        out = np.empty((2, len(weights)))
        sums = _native.newton_rows(*self.derivatives(predictions), weights, distances, damping, out)
        return Sums(*sums), out[0], out[1]


@dataclass(frozen=True)
class Stretched(Shape):
    """(width/own)·loss(r·own/width), where `own` is the loss's width and `usual` its curvature.

    The stretch leaves the slopes as large as they were, so a penalty keeps its force.
    """

    loss: Differentiable
    own: float
    usual: float
    width: float

    def derivatives(self, predictions: Predictions) -> Derivatives:
        rate, loss = self.own / self.width, self.loss
        r = predictions.residuals if rate == 1 else predictions.residuals * rate
        slopes = loss.derivative(r)
        secants = np.abs(slopes) / np.maximum(np.abs(r), self.own)
        # Rows with no curvature, or with no bound on it, would leave Newton's step undefined.
        curvatures = np.maximum(loss.curvature(r), 1e-9 * self.usual)
        if curvatures.max() > 1e10 * self.usual:
            curvatures = np.minimum(curvatures, 1e10 * (self.usual + secants))
        if rate == 1:
            return Derivatives(loss.value(r), slopes, curvatures, secants)
        return Derivatives(loss.value(r) / rate, slopes, curvatures * rate, secants * rate)

    @property
    def kernel(self) -> Kernel | None:
        kernel, rate = kernel_of(self.loss), self.own / self.width
        return kernel and Kernel(kernel.kind, kernel.parameter, rate, self.own, 1e-9 * self.usual)


@dataclass(frozen=True)
class Pinball(Shape):
    """steepness·(s/2 + (level - 1/2)·r), with s = sqrt(r² + width²) for |r|."""

    level: float
    steepness: float
    width: float

    def derivatives(self, predictions: Predictions) -> Derivatives:
        sizes, signs, bends, inverse = rounded_size(predictions.residuals, self.width)
        half, tilt = self.steepness / 2, self.steepness * (self.level - 0.5)
        values = sizes * half + tilt * predictions.residuals
        return Derivatives(values, signs * half + tilt, bends * half, inverse * half)

    @property
    def kernel(self) -> Kernel:
        return Kernel(PINBALL, self.level, self.steepness, self.width)


@dataclass(frozen=True)
class Linked(Shape):
    """A loss with a link, which is smooth as it is."""

    loss: Family
    width: float

    def derivatives(self, predictions: Predictions) -> Derivatives:
        assert predictions.targets is not None
        values, slopes, curvatures = self.loss.derivatives(predictions)
        return Derivatives(values, slopes, np.maximum(curvatures, LEAST_LINKED), np.abs(slopes))

    @property
    def kernel(self) -> Kernel | None:
        kernel = kernel_of(self.loss)
        return kernel and kernel._replace(least_curvature=LEAST_LINKED)


def rounded_size(residuals: Floats, width: float) -> tuple[Floats, Floats, Floats, Floats]:
    """s = sqrt(r² + width²), its two derivatives, and 1/s."""
    sizes = np.sqrt(residuals * residuals + width * width)
    inverse = 1 / sizes
    return sizes, residuals * inverse, np.square(width * inverse) * inverse, inverse
