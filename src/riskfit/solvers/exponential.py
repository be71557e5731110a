"""The exponential loss, whose sums may overflow, and which is minimised through their logarithm."""

from dataclasses import dataclass
from functools import partial
from math import exp, log

import numpy as np

from riskfit.arrays import Floats
from riskfit.losses import Exponential, Predictions
from riskfit.solvers.newton import Course
from riskfit.solvers.shapes import Derivatives, Shape, Sums, rounded_size
from riskfit.solvers.whitened import Scales

# How far above its least the exponential loss may be left, as a share of it.
GAP = 1e-10


@dataclass(slots=True, eq=False)
class LogSums(Sums):
    """Sums that have been divided by exp(exponent)."""

    exponent: float = 0.0

    def merge(self, other: Sums) -> Sums:
        assert isinstance(other, LogSums)
        top = max(self.exponent, other.exponent)
        for sums in (self, other):
            factor, sums.exponent = exp(sums.exponent - top), top
            sums.loss *= factor
            sums.curvature *= factor
            sums.curvature_squares *= factor * factor
            sums.curvature_reach *= factor
            sums.slope_squares *= factor * factor
            sums.products *= factor
        return Sums.merge(self, other)

    @property
    def penalty_factor(self) -> float:
        return exp(-self.exponent)

    def height(self, penalty: float, slope: float) -> tuple[float, float]:
        return log(self.loss + penalty) + self.exponent, slope / (self.loss + penalty)

    def first_length(self, decrement: float) -> float:
        # The logarithm's Hessian is less by the gradient's square.
        return 1 / max(1 - decrement / self.loss, 1 / 8)


@dataclass(frozen=True)
class Steep(Shape):
    """exp(s/T), where s = sqrt(r² + width²) and T is the larger of `scale` and the width."""

    scale: float
    width: float

    def derivatives(self, predictions: Predictions) -> Derivatives:
        """Divided by the largest value."""
        sizes, signs, bends, inverse = rounded_size(predictions.residuals, self.width)
        rate = 1 / max(self.scale, self.width)
        # Less would count for nothing, and a curvature must not underflow.
        values = np.exp(np.maximum((sizes - sizes.max()) * rate, -60))
        slopes = values * rate
        curvatures = slopes * (signs * signs * rate + bends)
        return Derivatives(values, slopes * signs, curvatures, slopes * inverse)

    def working(
        self, predictions: Predictions, weights: Floats, distances: Floats, damping: float
    ) -> tuple[Sums, Floats, Floats]:
        sums, weights, response = super().working(predictions, weights, distances, damping)
        largest = rounded_size(np.abs(predictions.residuals).max(keepdims=True), self.width)[0]
        exponent = float(largest[0]) / max(self.scale, self.width)
        scaled = LogSums(
            sums.loss,
            sums.curvature,
            sums.curvature_squares,
            sums.curvature_reach,
            0.0,
            exponent=exponent,
        )
        return scaled, weights, response


def exponential_course(loss: Exponential, scales: Scales, rough: bool = False) -> Course:
    """First T falls to the loss's scale, and then s sharpens to |r|."""
    scale = float(loss.scale)
    largest = scales.largest or scale
    typical = max(scales.typical, 1e-3 * largest)
    allowed = GAP * min(typical / scale, 1)

    def enough(width: float, sums: Sums) -> bool:
        return width**2 * sums.curvature <= allowed * sums.loss

    # Below this, rounding in the residuals is all that a narrower width would add.
    least = min(typical, scale) / 16 if rough else 1e-12 * largest
    first = largest / 8 if largest > 8 * scale else min(typical, scale) / 2
    return Course(partial(Steep, scale), first, least, enough)
