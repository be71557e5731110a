"""The losses of generalised linear models: log loss, and the deviances of counts and amounts."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError, checked_number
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


class LogLink(Family):
    """The mean is μ = exp(η), and the variance goes with μ to the `variance_power`.

    A target is log y wherever y is positive, so a residual there is log(y/μ).
    """

    link = "log"
    domain = "0 or more"
    ends = (0.0, np.inf)
    ratio = "ratio of means"
    variance_power: float

    def mean(self, linear: Floats) -> Floats:
        return exp(linear)

    def mean_slope(self, linear: Floats) -> Floats:
        return self.mean(linear)

    def linear(self, means: Floats) -> Floats:
        return np.log(means)

    def variance(self, linear: Floats) -> Floats:
        return self.mean(self.variance_power * linear)

    def targets(self, response: Floats) -> Floats:
        logs = np.empty(response.shape)
        _native.logarithms(response, 0.25, logs)
        return logs


@dataclass(frozen=True)
class Poisson(LogLink):
    """2·(y·log(y/μ) - y + μ), for counts and rates.

    Example:
        >>> riskfit.assess([0, 3], [0.5, 3.0], loss=riskfit.losses.Poisson()).estimate
        0.5
    """

    name = "poisson"
    measure = "mean Poisson deviance"
    ratio = "rate ratio"
    dispersion = 2.0
    variance_power = 1.0

    def likelihood_constant(self, response: Floats, weights: Floats) -> Floats:
        """That of the count w·y at its own mean, with the weights as exposure."""
        from scipy.special import gammaln, xlogy

        counts = weights * response
        return np.asarray(xlogy(counts, counts) - counts - gammaln(counts + 1))

    def derivatives(self, predictions: Predictions) -> tuple[Floats, Floats, Floats]:
        response, means = predictions.response, self.mean(predictions.values)
        excess = response - means
        losses = response * predictions.residuals - excess
        return 2 * np.maximum(losses, 0), 2 * excess, 2 * means


@dataclass(frozen=True)
class Gamma(LogLink):
    """2·(y/μ - 1 - log(y/μ)), for positive amounts whose spread grows with their size.

    Example:
        >>> round(riskfit.assess([2, 50], [1, 25], loss=riskfit.losses.Gamma()).estimate, 3)
        0.614
    """

    name = "gamma"
    measure = "mean gamma deviance"
    domain = "above 0 (for amounts that may be 0, use 'tweedie:1.5')"
    variance_power = 2.0

    def outside(self, response: Floats) -> Mask:
        return response <= 0

    def derivatives(self, predictions: Predictions) -> tuple[Floats, Floats, Floats]:
        logs = predictions.residuals
        excess = np.expm1(logs)
        return 2 * np.maximum(excess - logs, 0), 2 * excess, 2 * self.mean(logs)


@dataclass(frozen=True)
class Tweedie(LogLink):
    """2·(y^(2-p)/((1-p)(2-p)) - y·μ^(1-p)/(1-p) + μ^(2-p)/(2-p)), for amounts that are often 0.

    Args:
        variance_power: p, which is between Poisson's 1 and gamma's 2.

    Example:
        >>> riskfit.assess([0, 4], [1.0, 4.0], loss=riskfit.losses.Tweedie(1.5)).estimate
        2.0
    """

    variance_power: float = 1.5
    name = "tweedie"

    def __post_init__(self) -> None:
        ends = " (1 is 'poisson' and 2 is 'gamma')"
        checked_number("Tweedie's power", self.variance_power, 1, 2, ends)

    @property
    def measure(self) -> str:
        return f"mean Tweedie deviance of power {self.variance_power:g}"

    def derivatives(self, predictions: Predictions) -> tuple[Floats, Floats, Floats]:
        rising, falling = 2 - self.variance_power, self.variance_power - 1
        logs, positive = predictions.residuals, predictions.response > 0
        size = 2 * self.mean(rising * predictions.values)
        excess = np.where(positive, np.expm1(logs), -1.0)
        powered = np.where(positive, np.expm1(rising * logs), -1.0)
        losses = size * np.maximum(excess - powered / rising, 0) / falling
        return losses, size * excess, size * (1 + falling * excess)


@dataclass(frozen=True)
class Logistic(Family):
    """-y·log(p) - (1 - y)·log(1 - p), where the linear predictor is the log odds of p.

    Example:
        >>> round(riskfit.assess([1, 0], [0.5, 0.5], loss=riskfit.losses.Logistic()).estimate, 3)
        0.693
    """

    name = "logistic"
    measure = "mean log loss"
    link = "logit"
    domain = "from 0 to 1, true or false, or one of two words"
    ends = (0.0, 1.0)
    ratio = "odds ratio"
    dispersion = 1.0
    takes_words = True

    def mean(self, linear: Floats) -> Floats:
        return 1 / (1 + exp(-linear))

    def mean_slope(self, linear: Floats) -> Floats:
        return self.variance(linear)

    def linear(self, means: Floats) -> Floats:
        logits: Floats = np.log(means) - np.log1p(-means)
        return logits

    def variance(self, linear: Floats) -> Floats:
        odds = exp(-np.abs(linear))
        return odds / np.square(1 + odds)

    def targets(self, response: Floats) -> Floats:
        # Their fit is Newton's first step from even odds.
        return 4 * response - 2

    def familiar(self, predictions: Predictions) -> Floats:
        """The share of wrong calls, when yes is called above even odds."""
        return np.abs(predictions.response - (predictions.values > 0))

    def likelihood_constant(self, response: Floats, weights: Floats) -> Floats:
        """The log of the binomial coefficient, with the weights as trials."""
        from scipy.special import gammaln

        yes = weights * response
        return np.asarray(gammaln(weights + 1) - gammaln(yes + 1) - gammaln(weights - yes + 1))

    def derivatives(self, predictions: Predictions) -> tuple[Floats, Floats, Floats]:
        losses = np.empty(predictions.residuals.shape)
        return losses, *_slopes(predictions.values, predictions.response, losses)

    def slopes(self, predictions: Predictions) -> tuple[Floats, Floats]:
        return _slopes(predictions.values, predictions.response)

    def errors(self, predictions: Predictions) -> Floats:
        excess, variance = _slopes(bounded(predictions.values), predictions.response)
        return excess / np.sqrt(variance)


def _slopes(
    linear: Floats, response: Floats, losses: Floats | None = None
) -> tuple[Floats, Floats]:
    """y - p and p·(1 - p). It also fills in any `losses`."""
    out = np.empty((2, *linear.shape))
    if response.shape != linear.shape:
        response = np.broadcast_to(response, linear.shape)
    _native.logistic(linear, response, losses, out)
    return out[0], out[1]
