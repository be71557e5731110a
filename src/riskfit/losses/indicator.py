"""Losses that only count misses."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import checked_number
from riskfit.losses.base import Loss

ROUNDING = 2.0**-42


class Indicator(Loss):
    """1 where |r| is more than the tolerance, and otherwise 0."""

    indicator = True
    tolerance: float

    def value(self, residuals: Floats) -> Floats:
        return np.heaviside(np.abs(residuals) - self.tolerance, 0.0)

    def scores(self, residuals: Floats, response: Floats) -> tuple[Floats, float]:
        sizes = np.abs(response)
        slack = ROUNDING * (sizes + np.median(sizes) + self.tolerance)
        return np.heaviside(np.abs(residuals) - self.tolerance - slack, 0.0), 0.0


@dataclass(frozen=True)
class Threshold(Indicator):
    """I(|r| > tolerance)."""

    tolerance: float
    name = "threshold"

    def __post_init__(self) -> None:
        checked_number("The threshold", self.tolerance, above=0)

    @property
    def measure(self) -> str:
        return f"misses by more than {float(self.tolerance)}"

    @property
    def text(self) -> str:
        return f"threshold:{float(self.tolerance)}"


@dataclass(frozen=True)
class Mismatch(Indicator):
    """I(r ≠ 0), up to rounding."""

    name = "mismatch"
    measure = "misses the exact value"
    tolerance = 0.0
