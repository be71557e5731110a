"""What every loss offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from riskfit.arrays import Floats


@dataclass(frozen=True, slots=True, eq=False)
class Predictions:
    """Some rows' responses, and a prediction for each. NaN is a row that has none.

    The predictions are held as `residuals`, response - prediction, which the kernels compute to
    more digits than a subtraction here would keep.
    """

    response: Floats
    residuals: Floats

    @property
    def values(self) -> Floats:
        return self.response - self.residuals


class Loss(ABC):
    """What a miss costs. A loss sees responses and predictions, and never the predictors.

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

    def losses(self, predictions: Predictions) -> Floats:
        """The loss of each prediction, or NaN where there is none."""
        return self.value(predictions.residuals)

    def scaled_losses(self, predictions: Predictions) -> tuple[Floats, float]:
        """The losses divided by exp(exponent), so that they fit in float64, and that exponent."""
        return self.losses(predictions), 0.0

    def remarks(self, log_risk: float) -> list[str]:
        """What a summary should say about this loss, at a risk with this logarithm."""
        return []

    @property
    def one_step_reach(self) -> float:
        """How far one Newton step may move a prediction and still be as good as a refit."""
        return 0.0

    @property
    def needs_scale(self) -> bool:
        """Whether a parameter is left for the fit to set, by `with_scale`."""
        return False

    def with_scale(self, typical_residual: float) -> Self:
        """This loss, with any parameter that was left out set from the median size of residuals."""
        return self


class Differentiable(Loss):
    """A convex loss with a continuous slope, which Newton's method can minimise."""

    bounded_curvature: ClassVar[bool] = True

    @abstractmethod
    def derivative(self, residuals: Floats) -> Floats:
        """The loss's slope at each residual."""

    @abstractmethod
    def curvature(self, residuals: Floats) -> Floats:
        """Its second derivative, which may jump."""

    def check(self) -> None:
        """Refuse a loss that cannot be minimised."""


class PiecewiseLinear(Loss):
    """`steepness` times the pinball loss, whose best predictor is the quantile at `level`."""

    level: float
    steepness: ClassVar[int] = 1
