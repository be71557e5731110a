"""The sizes of residuals, in a mergeable histogram that gives quantiles to 0.2% at any scale."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Integers
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Loss
from riskfit.passes.block import Block
from riskfit.risk.histogram import Grid, make_grid
from riskfit.solvers.problem import held_residuals

# A bin is a float64 with all but 8 bits of its fraction shifted away.
SHIFT = 44
# Keeps the bins' edges off round numbers, which rounding would put on either side.
STRETCH = 1.0012345678987
# A residual this far below the response's spread is a solver's rounding.
ZERO = 1e-10


@dataclass(frozen=True, slots=True, eq=False)
class QuantileSketch:
    """`weights` has a row for each bin from `first` on: of positive values, then negative ones."""

    first: int
    weights: Floats
    zeros: float

    def merge(self, other: "QuantileSketch") -> "QuantileSketch":
        parts = [part for part in (self, other) if len(part.weights)] or [self]
        first = min(part.first for part in parts)
        weights = np.zeros((max(part.first + len(part.weights) for part in parts) - first, 2))
        for part in parts:
            weights[part.first - first :][: len(part.weights)] += part.weights
        return QuantileSketch(first, weights, self.zeros + other.zeros)

    @property
    def total(self) -> float:
        return self.zeros + float(self.weights.sum())

    def typical(self) -> float:
        """The median size of the values that are not zero, or 0 if there are none."""
        if not len(self.weights):
            return 0.0
        below = self.weights.sum(axis=1).cumsum()
        middle = below.searchsorted(below[-1] * np.array([0.5 - 1e-12, 0.5 + 1e-12]))
        return float(self._size(middle, 0.5).mean())

    def largest(self) -> float:
        return self.covering(np.inf)[0]

    def covering(self, weight: float) -> tuple[float, float]:
        """The least bound on size that takes in this much weight or all, and what it takes in."""
        if not len(self.weights):
            return 0.0, self.zeros
        below = self.zeros + self.weights.sum(axis=1).cumsum()
        last = np.minimum(below.searchsorted([weight]), len(below) - 1)
        return float(self._size(last, 1)[0]), float(below[last[0]])

    def quantiles(self, levels: Floats) -> Floats:
        sizes = self._size(np.arange(len(self.weights)), 0.5)
        below = np.concatenate([self.weights[::-1, 1], [self.zeros], self.weights[:, 0]]).cumsum()
        places = below.searchsorted(levels.clip(1e-14, 1 - 1e-14) * below[-1])
        values: Floats = np.concatenate([-sizes[::-1], [0], sizes])[places]
        return values

    def share_negative(self) -> float:
        """Zeros count half."""
        return (float(self.weights[:, 1].sum()) + self.zeros / 2) / self.total

    def _size(self, bins: Integers, within: float) -> Floats:
        bits = ((bins + self.first) << SHIFT) + int(within * (1 << SHIFT))
        return bits.view(np.float64) / STRETCH


def sketch(values: Floats, weights: Floats, noise: Floats | float = 0.0) -> QuantileSketch:
    """A value no larger than its noise is zero."""
    magnitudes, zeros = np.abs(values), 0.0
    if (nothing := magnitudes <= noise).any():
        zeros, rest = float(weights[nothing].sum()), (~nothing).nonzero()[0]
        values, magnitudes, weights = values[rest], magnitudes[rest], weights[rest]
    if not len(values):
        return QuantileSketch(0, np.zeros((0, 2)), zeros)
    ends = np.array([magnitudes.view(np.int64).min(), magnitudes.view(np.int64).max()])
    first, last = ((ends.view(np.float64) * STRETCH).view(np.int64) >> SHIFT).tolist()
    totals = np.zeros((last + 1 - first, 2))
    _native.sketch(values, weights, STRETCH, SHIFT, first, totals)
    return QuantileSketch(first, totals, zeros)


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """How large a fit's residuals are, and where its predictions lie.

    `moments` are the count, sum and sum of squares of the predictions less the shift. The fit
    passes through `exact` rows.
    """

    residuals: QuantileSketch
    moments: Floats
    exact: int

    def merge(self, other: "Profile") -> "Profile":
        residuals = self.residuals.merge(other.residuals)
        return Profile(residuals, self.moments + other.moments, self.exact + other.exact)

    def grid(self, shift: float, spread: float) -> Grid:
        """A histogram's grid that tells residuals apart from 2^-16 to 2^16 of the typical one."""
        _, mean, square = self.moments / max(self.moments[0], 1)
        typical = self.residuals.typical() or ZERO * spread
        return make_grid(shift + float(mean), sqrt(max(square - mean**2, 0)), 16 * typical)


def block_profile(
    loss: Loss, predictor: Predictor, spread: float, noise: float, block: Block
) -> Profile:
    """A residual within the `noise` is zero. `spread` is the response's."""
    if block.weights is not None and not block.weights.all():
        block = block.select(block.weights.nonzero()[0])
    if not block.size:
        return Profile(sketch(np.zeros(0), np.zeros(0)), np.zeros(3), 0)
    own = block.predictions(held_residuals(predictor, block))
    response = block.values(block.response)
    magnitudes, noises = np.abs(own.residuals), noise + 2.0**-51 * np.abs(response)
    # A gross outlier's response and residual keep no digit of its prediction.
    usual = magnitudes <= 1e6 * spread
    fitted = (response - predictor.scaling.shift[-1] - own.residuals) * usual
    moments = np.array([usual.sum(), fitted.sum(), np.einsum("i,i->", fitted, fitted)])
    errors = sketch(loss.errors(own), predictor.scaling.row_weights(block), noises)
    return Profile(errors, moments, int(np.count_nonzero(magnitudes <= noises)))
