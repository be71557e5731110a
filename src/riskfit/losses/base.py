"""What every loss offers."""

from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass, is_dataclass
from typing import ClassVar, Self

import numpy as np

from riskfit.arrays import Floats


@dataclass(frozen=True, slots=True, eq=False)
class Predictions:
    """Some rows' responses, and a prediction for each. NaN is a row that has none.

    The predictions are held as `residuals` from the `targets`, which the kernels compute to more
    digits than a subtraction here would keep. The targets are the responses themselves, except
    under a loss with a link, where they are on the link's scale. Both include any `offset`.
    """

    response: Floats
    residuals: Floats
    targets: Floats | None = None
    offset: Floats | None = None

    @property
    def values(self) -> Floats:
        """The linear predictor, with any offset."""
        return (self.response if self.targets is None else self.targets) - self.residuals


class Loss(ABC):
    """What a miss costs. A loss sees responses and predictions, and never the predictors.

    If the risk is the mean of |r| to some `power`, its root is an error in the response's units.
    An `indicator` is 0 or 1, so its risk is a share of rows. A loss `predicts_mean` if its best
    predictor is the mean, and is `unitless` if it means the same on any scale of the response. The
    risks of a `logarithmic` loss are shown by their logarithms. A `steep` loss may grow faster
    than the error, so that its rarest values can decide the risk.
    """

    name: ClassVar[str]
    power: ClassVar[int | None] = None
    indicator: ClassVar[bool] = False
    predicts_mean: ClassVar[bool] = False
    unitless: ClassVar[bool] = False
    logarithmic: ClassVar[bool] = False
    steep: ClassVar[bool] = False

    @property
    @abstractmethod
    def measure(self) -> str:
        """What the summary's figures are, such as `root mean squared error`."""

    @property
    def noun(self) -> str:
        """What a better model has less of, in a summary's sentences."""
        return "error" if self.power else "misses" if self.indicator else "loss"

    @property
    def text(self) -> str:
        """The short text that `as_loss` turns back into this loss."""
        numbers: tuple[float | None, ...] = astuple(self) if is_dataclass(self) else ()
        return ":".join([self.name, *(str(float(x)) for x in numbers if x is not None)])

    @abstractmethod
    def losses(self, predictions: Predictions) -> Floats:
        """The loss of each prediction, or NaN where there is none."""

    def predictions(self, response: Floats, predicted: Floats) -> Predictions:
        """What this loss scores, given predictions in the response's own units."""
        return Predictions(response, response - predicted)

    def errors(self, predictions: Predictions) -> Floats:
        """The residuals, scaled to have about one variance, for prediction intervals."""
        return predictions.residuals

    def log_losses(self, predictions: Predictions) -> Floats:
        """Their logarithms, which a `logarithmic` loss gives even where they are beyond float64."""
        return np.log(self.losses(predictions))

    def remarks(self, log_risk: float) -> list[str]:
        """What a summary should say about this loss, at a risk with this logarithm."""
        return []

    @property
    def one_step_reach(self) -> float:
        """The move over which the curvature changes wholly, or 0 if one Newton step is no guide."""
        return 0.0

    @property
    def needs_scale(self) -> bool:
        """Whether a parameter is left for the fit to set, by `with_scale`."""
        return False

    def with_scale(self, typical_residual: float) -> Self:
        """This loss, with any parameter that was left out set from the median size of residuals."""
        return self


class ResidualLoss(Loss):
    """A loss that depends on the residual alone."""

    @abstractmethod
    def value(self, residuals: Floats) -> Floats:
        """The loss of each residual."""

    def losses(self, predictions: Predictions) -> Floats:
        return self.value(predictions.residuals)


class Differentiable(ResidualLoss):
    """A convex loss with a continuous slope, which Newton's method can minimise."""

    @abstractmethod
    def derivative(self, residuals: Floats) -> Floats:
        """The loss's slope at each residual."""

    @abstractmethod
    def curvature(self, residuals: Floats) -> Floats:
        """Its second derivative, which may jump."""

    def check(self) -> None:
        """Refuse a loss that cannot be minimised."""


class PiecewiseLinear(ResidualLoss):
    """`steepness` times the pinball loss, whose best predictor is the quantile at `level`."""

    level: float
    steepness: ClassVar[int] = 1
