"""A mergeable summary of losses: their mean, and the sums behind its interval."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import exp, isfinite, log, nan
from operator import add

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, significant
from riskfit.losses import Loss, Predictions

# How many numbers a kernel's `Tally` has: ten sums, and then the 21 largest losses.
TALLY_SIZE = 31


@dataclass(frozen=True, slots=True)
class Mean:
    """A mean loss, value·exp(exponent). Under the exponential loss it may be beyond float64."""

    value: float = nan
    exponent: float = 0.0

    def __float__(self) -> float:
        if not self.exponent:
            return float(self.value)
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))

    @property
    def log(self) -> float:
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.log(self.value)) + self.exponent

    def times_exp(self, logarithm: float) -> "Mean":
        return Mean(self.value, self.exponent + logarithm)

    def root(self, power: int | None) -> "Mean":
        """For a loss that is this power of the error, the typical error in the response's units."""
        power = power or 1
        return Mean(float(np.power(self.value, 1 / power)), self.exponent / power)

    def text(self, digits: int = 3, logarithmic: bool = False) -> str:
        """Rounded. If `logarithmic`, a very large mean is written as exp(its logarithm)."""
        if logarithmic and self.log > log(1e15):
            return f"exp({significant(self.log, digits + 1)})"
        return significant(float(self), digits)


@dataclass(frozen=True, slots=True)
class LossMoments:
    """Sums of powers of the weight w and of u = loss / unit - 1.

    `second` is Σw², Σw²u, Σw²u², and `third` is Σw³ to Σw³u³. Being relative to a unit near the
    mean, they neither cancel nor overflow. `largest` holds the greatest few w·loss / unit,
    ascending. For losses beyond float64, the true unit is unit·exp(exponent).
    """

    count: int
    weight: float
    first: float
    second: tuple[float, ...]
    third: tuple[float, ...]
    largest: tuple[float, ...]
    unit: float
    exponent: float = 0.0

    @property
    def mean(self) -> float:
        """The weighted mean loss, divided by exp(exponent)."""
        return self.unit * max(1 + self.first / self.weight, 0.0) if self.count else 0.0

    @property
    def average(self) -> Mean:
        """The weighted mean loss, or NaN if there are none."""
        return self.as_mean(self.mean) if self.count else Mean()

    def relative(self, loss: Loss, kept: Floats) -> Floats:
        """Some of its `kept_losses` on the scale of its `mean`, on which they can be added."""
        return np.exp(kept - self.exponent) if loss.logarithmic else kept

    def as_mean(self, relative: float) -> Mean:
        """The true size of a mean of `relative` losses."""
        return Mean(float(relative), self.exponent)

    def of_clusters(self, totals: Floats) -> "LossMoments":
        """`cluster_moments`, for totals of `relative` losses."""
        return replace(cluster_moments(totals), exponent=self.exponent)

    def centred(self) -> "LossMoments":
        """The same losses with their mean as the unit."""
        return self._in_unit(self.mean, self.exponent) if self.mean else self

    def merge(self, other: "LossMoments") -> "LossMoments":
        if not (self.count and other.count):
            return self if self.count else other
        exponent, weight = max(self.exponent, other.exponent), self.weight + other.weight
        unit = sum(t.weight / weight * t.mean * exp(t.exponent - exponent) for t in (self, other))
        a, b = (t._in_unit(unit or 1.0, exponent) for t in (self, other))
        second, third = tuple(map(add, a.second, b.second)), tuple(map(add, a.third, b.third))
        largest = tuple(sorted(a.largest + b.largest)[-len(a.largest) :])
        count, first = a.count + b.count, a.first + b.first
        return LossMoments(count, weight, first, second, third, largest, a.unit, exponent)

    def _in_unit(self, unit: float, exponent: float) -> "LossMoments":
        # The new u is a·u + b. Losses that are all zero have u = -1 in any unit.
        a = self.unit * exp(self.exponent - exponent) / unit if self.mean else 0.0
        b = a - 1
        first = a * self.first + b * self.weight
        second, third = _powers_of(a, b, self.second), _powers_of(a, b, self.third)
        largest = tuple(a * share for share in self.largest)
        return LossMoments(self.count, self.weight, first, second, third, largest, unit, exponent)


def _powers_of(a: float, b: float, sums: Sequence[float]) -> tuple[float, ...]:
    """Weighted sums of the powers of a·u + b, from those of u."""
    # The sums of uᵏ·(a·u + b) have the same form, with one power fewer.
    raised = [a * higher + b * lower for lower, higher in pairwise(sums)]
    return (sums[0], *_powers_of(a, b, raised)) if sums else ()


def from_kernel(sums: Sequence[float], unit: float, scale: float) -> LossMoments:
    """The moments from a kernel that was given `unit`, and whose losses were divided by `scale`."""
    largest = tuple(share / unit for share in sums[10:TALLY_SIZE])
    second, third = tuple(sums[3:6]), tuple(sums[6:10])
    return LossMoments(int(sums[0]), sums[1], sums[2], second, third, largest, unit * scale)


def sum_present(values: Floats) -> float:
    """`np.nansum`, which is slow, only where some value is NaN."""
    total = float(values.sum())
    return total if total == total else float(np.nansum(values))


def kept_losses(loss: Loss, predictions: Predictions) -> Floats:
    """Each row's loss or, where that may be beyond float64, its logarithm."""
    with np.errstate(over="ignore"):
        return loss.log_losses(predictions) if loss.logarithmic else loss.losses(predictions)


def kept_moments(loss: Loss, kept: Floats, weights: Floats | None) -> LossMoments:
    """Summarise some `kept_losses`."""
    if not loss.logarithmic:
        return loss_moments(kept, weights)
    exponent = float(np.fmax.reduce(kept, initial=0))
    return replace(loss_moments(np.exp(kept - exponent), weights), exponent=exponent)


def loss_moments(losses: Floats, weights: Floats | None = None) -> LossMoments:
    """Summarise the losses. One that is NaN is left out."""
    with np.errstate(over="ignore"):
        total = sum_present(losses if weights is None else losses * weights)
    if not isfinite(total):
        raise RiskfitError("The losses are too large for floating point. Use larger units.")
    unit = total / (len(losses) if weights is None else float(weights.sum())) if total else 0.0
    unit = max(unit, 1e-300)
    return from_kernel(_native.tally(losses, weights, unit), unit, 1.0)


def cluster_moments(totals: Floats) -> LossMoments:
    """Summarise clusters from their total weights (the first row) and total losses (the second)."""
    weights, losses = totals[:, totals[0] > 0]
    return loss_moments(losses / weights, np.ascontiguousarray(weights))
