"""What every loss offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

from riskfit.arrays import Floats


class Loss(ABC):
    """A loss sees residuals, and never the predictors.

    If the risk is the mean of |r| to some `power`, its root is an error in the response's units.
    An `indicator` is 0 or 1, so its risk is a share of rows. A loss `predicts_mean` if its best
    predictor is the mean, and is `unitless` if it means the same on any scale of the response. The
    risks of a `logarithmic` loss are shown by their logarithms.
    """

    name: ClassVar[str]
    power: ClassVar[int | None] = None
    indicator: ClassVar[bool] = False
    predicts_mean: ClassVar[bool] = False
    unitless: ClassVar[bool] = False
    logarithmic: ClassVar[bool] = False

    @abstractmethod
    def value(self, residuals: Floats) -> Floats:
        """The loss of each residual."""

    @property
    @abstractmethod
    def measure(self) -> str:
        """What the summary's figures are, such as `root mean squared error`."""

    @property
    def text(self) -> str:
        """The short text that `as_loss` turns back into this loss."""
        return self.name

    def scores(self, residuals: Floats, response: Floats) -> tuple[Floats, float]:
        """The losses divided by exp(exponent), and that exponent. A NaN residual gives NaN.

        The response says how much of a residual could be rounding.
        """
        return self.value(residuals), 0.0


class Smooth(Loss):
    """A convex loss with a continuous slope, which Newton's method can minimise."""

    @abstractmethod
    def derivative(self, residuals: Floats) -> Floats:
        """The loss's slope at each residual."""

    @abstractmethod
    def curvature(self, residuals: Floats) -> Floats:
        """Its second derivative, which may jump."""
