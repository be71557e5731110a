"""Losses that only count misses."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import checked_number
from riskfit.losses.base import Predictions, ResidualLoss

ROUNDING = 2.0**-42


class Indicator(ResidualLoss):
    """1 where |r| is more than the tolerance, and otherwise 0."""

    indicator = True
    tolerance: float

    def value(self, residuals: Floats) -> Floats:
        return np.heaviside(np.abs(residuals) - self.tolerance, 0.0)

    def losses(self, predictions: Predictions) -> Floats:
        excess = np.abs(predictions.residuals) - self.tolerance - self.slack(predictions.response)
        return np.heaviside(excess, 0.0)

    def slack(self, response: Floats) -> Floats:
        """How much of each residual could be rounding, from its response and a typical one."""
        sizes = np.abs(response)
        others = sizes[sizes > 0]
        usual = np.median(others[:: len(others) // 1024 + 1]) if len(others) else 0.0
        return ROUNDING * (sizes + usual + self.tolerance)


@dataclass(frozen=True)
class Threshold(Indicator):
    """I(|r| > tolerance).

    Args:
        tolerance: The largest error that is not a miss.

    Example:
        >>> riskfit.losses.Threshold(1.5).value(np.array([-2.0, 1.0]))
        array([1., 0.])
    """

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
    """I(r ≠ 0), up to rounding.

    Example:
        >>> riskfit.losses.Mismatch().value(np.array([0.0, 1.0]))
        array([0., 1.])
    """

    name = "mismatch"
    unitless = True
    measure = "misses the exact value"
    tolerance = 0.0
