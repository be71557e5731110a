"""Smooth stand-ins for a loss, which become the loss as their `width` falls."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.losses import Differentiable, Family, Predictions
from riskfit.passes.keyed import KeyedSums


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

    `products` holds the Hessian and the gradient, as the kernels leave them.
    """

    loss: float
    curvature: float
    curvature_squares: float
    curvature_reach: float
    slope_squares: float
    products: Floats = field(init=False)
    # With a pooled category that is eliminated, its levels' part of them.
    levels: KeyedSums | None = field(init=False, default=None)

    def merge(self, other: "Sums") -> "Sums":
        self.loss += other.loss
        self.curvature += other.curvature
        self.curvature_squares += other.curvature_squares
        self.curvature_reach += other.curvature_reach
        self.slope_squares += other.slope_squares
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

    def working(
        self, predictions: Predictions, weights: Floats, distances: Floats, damping: float
    ) -> tuple[Sums, Floats, Floats]:
        """The sums, and the weights and response whose least-squares fit is Newton's step."""
        values, slopes, curvatures, secants = self.derivatives(predictions)
        weighted, damped = weights * curvatures, curvatures + damping * secants
        sums = Sums(
            float(np.einsum("i,i->", weights, values)),
            float(weighted.sum()),
            float(np.einsum("i,i->", weighted, weighted)),
            float(np.einsum("i,i->", weighted, distances)),
            float(np.einsum("i,i->", weights * slopes, slopes)),
        )
        return sums, weights * damped, slopes / damped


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


@dataclass(frozen=True)
class Linked(Shape):
    """A loss with a link, which is smooth as it is."""

    loss: Family
    width: float

    def derivatives(self, predictions: Predictions) -> Derivatives:
        assert predictions.targets is not None
        values, slopes, curvatures = self.loss.derivatives(predictions)
        # A row that is far on the wrong side has a slope, and next to no curvature.
        curvatures = np.maximum(curvatures, 1e-100)
        return Derivatives(values, slopes, curvatures, np.abs(slopes))


def rounded_size(residuals: Floats, width: float) -> tuple[Floats, Floats, Floats, Floats]:
    """s = sqrt(r² + width²), its two derivatives, and 1/s."""
    sizes = np.sqrt(residuals * residuals + width * width)
    inverse = 1 / sizes
    return sizes, residuals * inverse, np.square(width * inverse) * inverse, inverse
