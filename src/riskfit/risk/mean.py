"""The number type of a mean loss, which stays usable beyond the range of float64."""

from dataclasses import dataclass
from math import log, nan

import numpy as np

from riskfit.rounding import significant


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

    def root(self, power: int | None) -> "Mean":
        """For a loss that is this power of the error, the typical error in the response's units."""
        return (
            Mean(float(np.power(self.value, 1 / power)), self.exponent / power) if power else self
        )

    def text(self, digits: int = 3, logarithmic: bool = False) -> str:
        """Rounded. If `logarithmic`, a very large mean is written as exp(its logarithm)."""
        if logarithmic and self.log > log(1e15):
            return f"exp({significant(self.log, digits + 1)})"
        return significant(float(self), digits)
