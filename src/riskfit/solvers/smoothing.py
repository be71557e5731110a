"""Smooth stand-ins for a loss, which become the loss as their `width` falls, and its schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import exp, inf
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.losses import (
    Differentiable,
    Exponential,
    Family,
    Huber,
    Logistic,
    Loss,
    PiecewiseLinear,
    Poisson,
    Predictions,
)
from riskfit.passes.block import Block, Layout

# A stage has converged when a step moves the rows that matter by this share of the width.
# That step is still taken, and leaves far less.
ROUGH = 0.03
# How far above its least the exponential loss may be left, as a share of it.
GAP = 1e-10
# A quantile is aimed this much too low, so that of several fits that tie it finds the lowest.
TILT = 1e-7
# Past this exponent, a penalty is as good as nothing beside the loss.
LARGEST_EXPONENT = 500
HUBER, PINBALL, LOGISTIC, POISSON = range(4)
# A row that is far on the wrong side of a link has a slope, and next to no curvature.
LEAST_LINKED = 1e-100


class Kernel(NamedTuple):
    """A smoothed loss as the kernels know it. `parameter` is a delta or a quantile's level."""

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
    # All four have been divided by exp(exponent), where they would overflow.
    exponent: float = 0.0


class SmoothedLoss(ABC):
    """A function of the prediction that is about quadratic over a move of `width`."""

    width: float

    @abstractmethod
    def derivatives(self, predictions: Predictions, block: Block) -> Derivatives: ...

    @property
    def kernel(self) -> Kernel | None:
        return None


@dataclass(frozen=True)
class Stretched(SmoothedLoss):
    """(width/own)·loss(r·own/width), where `own` is the loss's width and `usual` its curvature.

    The stretch leaves the slopes as large as they were, so a penalty keeps its force.
    """

    loss: Differentiable
    own: float
    usual: float
    width: float

    def derivatives(self, predictions: Predictions, block: Block) -> Derivatives:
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
class Pinball(SmoothedLoss):
    """steepness·(s/2 + (level - 1/2)·r), with s = sqrt(r² + width²) for |r|."""

    level: float
    steepness: float
    width: float

    def derivatives(self, predictions: Predictions, block: Block) -> Derivatives:
        sizes, signs, bends, inverse = _rounded_size(predictions.residuals, self.width)
        half, tilt = self.steepness / 2, self.steepness * (self.level - 0.5)
        values = sizes * half + tilt * predictions.residuals
        return Derivatives(values, signs * half + tilt, bends * half, inverse * half)

    @property
    def kernel(self) -> Kernel:
        return Kernel(PINBALL, self.level, self.steepness, self.width)


@dataclass(frozen=True)
class Linked(SmoothedLoss):
    """A loss with a link, which is smooth as it is."""

    loss: Family
    width: float

    def derivatives(self, predictions: Predictions, block: Block) -> Derivatives:
        assert predictions.targets is not None
        values, slopes, curvatures = self.loss.derivatives(predictions)
        return Derivatives(values, slopes, np.maximum(curvatures, LEAST_LINKED), np.abs(slopes))

    @property
    def kernel(self) -> Kernel | None:
        kernel = kernel_of(self.loss)
        return kernel and kernel._replace(least_curvature=LEAST_LINKED)


def _rounded_size(residuals: Floats, width: float) -> tuple[Floats, Floats, Floats, Floats]:
    """s = sqrt(r² + width²), its two derivatives, and 1/s."""
    sizes = np.sqrt(residuals * residuals + width * width)
    inverse = 1 / sizes
    return sizes, residuals * inverse, np.square(width * inverse) * inverse, inverse


@dataclass(frozen=True)
class Steep(SmoothedLoss):
    """exp(s/T), where s = sqrt(r² + width²) and T is the larger of `scale` and the width."""

    scale: float
    width: float

    def derivatives(self, predictions: Predictions, block: Block) -> Derivatives:
        sizes, signs, bends, inverse = _rounded_size(predictions.residuals, self.width)
        rate, largest = 1 / max(self.scale, self.width), float(sizes.max())
        # Less would count for nothing, and a curvature must not underflow.
        values = np.exp(np.maximum((sizes - largest) * rate, -60))
        slopes = values * rate
        curvatures = slopes * (signs * signs * rate + bends)
        return Derivatives(values, slopes * signs, curvatures, slopes * inverse, largest * rate)


class Totals(NamedTuple):
    """Weighted sums over rows: of the loss, its curvature, that squared, and the slope².

    They have been divided by exp(exponent), or by its square.
    """

    loss: float
    curvature: float
    curvature_squares: float
    slope_squares: float
    exponent: float = 0.0

    @property
    def divisor(self) -> float:
        return exp(min(self.exponent, LARGEST_EXPONENT))

    @property
    def support(self) -> float:
        """How many rows carry the curvature, in effect."""
        return self.curvature * (self.curvature / (self.curvature_squares or inf))


@dataclass(frozen=True)
class Expected(SmoothedLoss):
    """Another's slopes, with the same `curvature` at every row, as in Fisher's scoring.

    That has been divided by exp(`exponent`).
    """

    smoothed: SmoothedLoss
    width: float
    curvature: float
    exponent: float

    def derivatives(self, predictions: Predictions, block: Block) -> Derivatives:
        own = self.smoothed.derivatives(predictions, block)
        even = np.full(block.size, self.curvature)
        factor = exp(min(own.exponent - self.exponent, 60))
        return Derivatives(own.values * factor, own.slopes * factor, even, even, self.exponent)


class Scales(NamedTuple):
    """The sizes by which a schedule is set.

    They are the `rows` and their total `weight`, the response's `spread` about its shift, and the
    `typical` and `largest` residual where the fit starts.
    """

    rows: int
    weight: float
    spread: float
    typical: float
    largest: float


@dataclass(frozen=True, slots=True)
class SmoothingSchedule:
    """The width falls from `first` to `least`, or until the totals at a width are `enough`.

    `smoothed` gives the loss at a width. The last stage is solved to this `precision`, which is
    judged with the total curvature capped at `curvature`: a few rows at a sharp corner must not
    hide what the others have yet to gain. `stages` is the precision of those before it.
    """

    smoothed: Callable[[float], SmoothedLoss]
    first: float
    least: float
    enough: Callable[[float, Totals], bool] = lambda *_: False
    precision: float = ROUGH
    curvature: float = inf
    stages: float = ROUGH


def make_schedule(
    loss: Loss, scales: Scales, rough: bool, penalised: bool, layout: Layout
) -> SmoothingSchedule:
    """A `rough` one stops at a fit that is near enough to choose a strength by.

    A `penalised` fit's residuals may end far smaller than those by which its precision is judged.
    With tuned terms, a corner is left rounded by far less than the fit's error.
    """
    typical = scales.typical or scales.spread or 1.0
    if isinstance(loss, Family):
        # A move of 1 on a link's scale is a large one, whatever the response.
        precision = 1e-2 if rough else 1e-7 if penalised else 1e-5
        # Nor may one huge count hide what the other rows have yet to gain.
        most = inf if rough else 10 * scales.weight
        linked = partial(Linked, loss)
        return SmoothingSchedule(linked, 1.0, 1.0, precision=precision, curvature=most)
    if isinstance(loss, Differentiable):
        return _stretching(loss, scales, typical, 1e-2 if rough else 1e-8 if penalised else 1e-6)
    if isinstance(loss, Exponential):
        return _cooling(float(loss.scale), scales, rough)
    assert isinstance(loss, PiecewiseLinear)
    level = float(loss.level)
    if layout.is_tuned:
        least = typical * (1 / 4 if rough else 1e-3)
        return SmoothingSchedule(partial(Pinball, level, loss.steepness), typical, least)
    smoothed = partial(Pinball, level * (1 - TILT * (not penalised)), loss.steepness)
    first, least = typical / 4, typical * (1e-9 if penalised else 1e-11)
    if rough:
        support = scales.rows * min(level, 1 - level) / 2
        return SmoothingSchedule(smoothed, first, 1e-4 * typical, lambda _, x: x.support <= support)
    if layout.absorbed and not penalised:
        tilted = partial(_tilted, level, loss.steepness, least)
        return SmoothingSchedule(tilted, first, least, precision=ROUGH / 10, stages=ROUGH / 10)
    return SmoothingSchedule(smoothed, first, least)


def _tilted(level: float, steepness: float, least: float, width: float) -> Pinball:
    """With a tilt that starts large, for many levels that may each have tied effects.

    They then slide to their lowest together, while corners are still wide. At a sharp corner each
    would need a line search of its own.
    """
    return Pinball(level * (1 - TILT * (width / least) ** 0.5), steepness, width)


def _cooling(scale: float, scales: Scales, rough: bool) -> SmoothingSchedule:
    """For the exponential loss: first T falls to the loss's scale, and then s sharpens to |r|."""
    largest = scales.largest or scale
    typical = max(scales.typical, 1e-3 * largest)
    allowed = GAP * min(typical / scale, 1)

    def enough(width: float, totals: Totals) -> bool:
        return width**2 * totals.curvature <= allowed * totals.loss

    # Below this, rounding in the residuals is all that a narrower width would add.
    least = min(typical, scale) / 16 if rough else 1e-12 * largest
    first = largest / 8 if largest > 8 * scale else min(typical, scale) / 2
    return SmoothingSchedule(partial(Steep, scale), first, least, enough)


def _stretching(
    loss: Differentiable, scales: Scales, typical: float, precision: float
) -> SmoothingSchedule:
    """If the loss is straight at a typical residual, or steep at the largest, the first stages
    stretch it until it is about quadratic there.
    """
    sizes = typical / 2.0 ** np.arange(200)
    bent = _elasticity(loss, sizes).min(axis=0) >= 0.05
    calm = _elasticity(loss, sizes * (scales.largest / typical)).max(axis=0) <= 30
    own = float(sizes[(bent & calm).argmax()])
    usual = _usual_curvature(loss, own)
    smoothed, most = partial(Stretched, loss, own, usual), usual * scales.weight
    return SmoothingSchedule(smoothed, typical, own, precision=precision, curvature=most)


def _usual_curvature(loss: Differentiable, size: float) -> float:
    """The mean curvature within this size or, if the loss is flat there, a little further out."""
    sizes = size * 2.0 ** np.arange(200)
    with np.errstate(all="ignore"):
        means = (loss.derivative(sizes) - loss.derivative(-sizes)) / (2 * sizes)
    return float(means[(means > 0).argmax()])


def _elasticity(loss: Differentiable, sizes: Floats) -> Floats:
    """r·ψ'(r)/ψ(r) on both sides: 0 for a straight line, 1 for a parabola, and NaN on overflow."""
    residuals = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        slopes = loss.derivative(residuals)
        ratios = np.where(slopes == 0, 1, loss.curvature(residuals) / slopes * residuals)
    return ratios.reshape(2, -1)
