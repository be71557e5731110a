"""Smooth stand-ins for a loss, which become the loss as their `width` falls."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from riskfit.arrays import Floats
from riskfit.losses import Smooth


class Terms(NamedTuple):
    """Each residual's loss and its derivatives, over exp(exponent) if there is one.

    Curvatures are positive. A parabola with the curvature `secants` lies above a loss that flattens
    out, and so is a safe guide where the true curvature is not.
    """

    values: Floats
    slopes: Floats
    curvatures: Floats
    secants: Floats
    exponent: float | None = None


class Shape(Protocol):
    """It is about quadratic over a move of `width`."""

    @property
    def width(self) -> float: ...
    def terms(self, residuals: Floats) -> Terms: ...


@dataclass(frozen=True, slots=True)
class Stretched:
    """loss(r·own/width), where `own` is the loss's width and `usual` its curvature over that."""

    loss: Smooth
    own: float
    usual: float
    width: float

    def terms(self, residuals: Floats) -> Terms:
        rate, loss = self.own / self.width, self.loss
        r = residuals * rate
        slopes = loss.derivative(r)
        secants = np.abs(slopes) / np.maximum(np.abs(r), self.own)
        # Rows with no curvature, or with no bound on it, would leave Newton's step undefined.
        curvatures = np.maximum(loss.curvature(r), 1e-9 * self.usual)
        if curvatures.max() > 1e10 * self.usual:
            curvatures = np.minimum(curvatures, 1e10 * (self.usual + secants))
        return Terms(loss.value(r), slopes * rate, curvatures * rate**2, secants * rate**2)


@dataclass(frozen=True, slots=True)
class Pinball:
    """s/2 + (level - 1/2)·r, with s = sqrt(r² + width²) for |r|."""

    level: float
    width: float

    def terms(self, residuals: Floats) -> Terms:
        sizes, signs, bends, inverse = _rounded(residuals, self.width)
        tilt = self.level - 0.5
        return Terms(sizes / 2 + tilt * residuals, signs / 2 + tilt, bends / 2, inverse / 2)


@dataclass(frozen=True, slots=True)
class Steep:
    """exp(s/T), with s as above and T the larger of `scale` and the width."""

    scale: float
    width: float

    def terms(self, residuals: Floats) -> Terms:
        sizes, signs, bends, inverse = _rounded(residuals, self.width)
        rate, largest = 1 / max(self.scale, self.width), float(sizes.max())
        # Less would count for nothing, and a curvature must not underflow.
        values = np.exp(np.maximum((sizes - largest) * rate, -60))
        slopes = values * rate
        curvatures = slopes * (signs * signs * rate + bends)
        return Terms(values, slopes * signs, curvatures, slopes * inverse, largest * rate)


def _rounded(residuals: Floats, width: float) -> tuple[Floats, Floats, Floats, Floats]:
    """s, its two derivatives, and 1/s."""
    sizes = np.sqrt(residuals * residuals + width * width)
    inverse = 1 / sizes
    return sizes, residuals * inverse, np.square(width * inverse) * inverse, inverse
