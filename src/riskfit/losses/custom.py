"""A user's own convex loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, printable, quoted
from riskfit.losses.base import Loss


@dataclass(frozen=True)
class Custom(Loss):
    """Wraps an object whose `value`, `derivative` and `curvature` map residuals to arrays.

    A model file holds no code, so a loaded model's has its label but no `functions`.
    """

    functions: Any
    label: str
    name = "custom"

    @property
    def measure(self) -> str:
        return f"mean {printable(self.label)} loss"

    @property
    def text(self) -> str:
        return f"custom:{self.label}"

    def value(self, residuals: Floats) -> Floats:
        if self.functions is None:
            raise RiskfitError(
                f"A model file does not hold the code of the loss {quoted(self.label)}. "
                "Pass the loss object as loss=."
            )
        return np.asarray(self.functions.value(residuals), dtype=np.float64)
