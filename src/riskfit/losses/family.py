"""What the losses of generalised linear models share: a link, a domain and a variance."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError
from riskfit.losses.base import Loss, Predictions


def exp(values: Floats) -> Floats:
    """The exponential: several times faster than NumPy's, and silent when it overflows."""
    out = np.empty(np.shape(values))
    _native.exponentials(np.ravel(values), out.reshape(-1))
    return out


def bounded(linear: Floats) -> Floats:
    """A linear predictor, held where a mean and its square neither overflow nor vanish."""
    return linear.clip(-200, 200)


class Family(Loss):
    """A convex loss of the linear predictor η, whose best predictor gives the mean through a link.

    Attributes:
        link: The link's name.
        domain: What the response must be, in words.
        ends: The least and the greatest response.
        ratio: What the exponential of a coefficient is.
        dispersion: The loss's Hessian times the covariance, if the likelihood fixes that.
        takes_words: Whether the response may be text with two values.
    """

    link: ClassVar[str]
    domain: ClassVar[str]
    ends: ClassVar[tuple[float, float]]
    ratio: ClassVar[str]
    dispersion: ClassVar[float | None] = None
    takes_words: ClassVar[bool] = False
    predicts_mean = True
    one_step_reach = 1.0

    @abstractmethod
    def mean(self, linear: Floats) -> Floats:
        """The inverse of the link."""

    @abstractmethod
    def mean_slope(self, linear: Floats) -> Floats:
        """The derivative of `mean`."""

    @abstractmethod
    def linear(self, means: Floats) -> Floats:
        """The link."""

    @abstractmethod
    def variance(self, linear: Floats) -> Floats:
        """How the response's variance goes with its mean, up to a factor."""

    @abstractmethod
    def targets(self, response: Floats) -> Floats:
        """Finite stand-ins for the response's link, whose least-squares fit starts the solver."""

    @abstractmethod
    def derivatives(self, predictions: Predictions) -> tuple[Floats, Floats, Floats]:
        """Each row's loss, minus its slope in η, and its curvature."""

    def slopes(self, predictions: Predictions) -> tuple[Floats, Floats]:
        """Minus each row's slope in η, and its curvature, without the cost of its loss."""
        return self.derivatives(predictions)[1:]

    def familiar(self, predictions: Predictions) -> Floats:
        """Each row's squared error in the response's units, which the summary also shows."""
        return np.square(predictions.response - self.mean(bounded(predictions.values)))

    def likelihood_constant(self, response: Floats, weights: Floats) -> Floats:
        """Each row's log-likelihood plus weight·loss/`dispersion`, which no prediction changes."""
        raise NotImplementedError

    def outside(self, response: Floats) -> Mask:
        """Which responses are not in the domain."""
        return (response < self.ends[0]) | (response > self.ends[1])

    def losses(self, predictions: Predictions) -> Floats:
        # A far row's held-out mean may overflow, which makes the risk absurd and the fit no error.
        return np.minimum(self.derivatives(predictions)[0], 1e200)

    def predictions(self, response: Floats, predicted: Floats) -> Predictions:
        if (outside := self.outside(response)).any():
            raise self.refusal(f"one is {response[outside][0]:g}")
        with np.errstate(divide="ignore", invalid="ignore"):
            linear = self.linear(predicted)
        # A prediction may be certain, but only if it is right.
        if (wrong := ~np.isfinite(linear) & (np.abs(response - predicted) > 0)).any():
            raise RiskfitError(
                f"The {self.name} loss has no finite value for the prediction "
                f"{predicted[wrong][0]:g} of the response {response[wrong][0]:g}. Give "
                "probabilities or means, not their link, or score them by another loss."
            )
        targets = self.targets(response)
        return Predictions(response, targets - linear.clip(-700, 700), targets)

    def errors(self, predictions: Predictions) -> Floats:
        """Pearson's residuals."""
        linear = bounded(predictions.values)
        return (predictions.response - self.mean(linear)) / np.sqrt(self.variance(linear))

    def bounds(self, linear: Floats, errors: Floats) -> Floats:
        """The responses that have these Pearson residuals, kept within the domain."""
        linear = bounded(linear)
        return (self.mean(linear) + errors * np.sqrt(self.variance(linear))).clip(*self.ends)

    def refusal(self, fault: str) -> RiskfitError:
        """The error for responses outside the domain. `fault` says what was found."""
        return RiskfitError(
            f"The {self.name} loss needs responses that are {self.domain}, but {fault}."
        )
