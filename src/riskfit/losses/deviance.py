"""The losses of generalised linear models: log loss, and the deviances of counts and amounts."""

from dataclasses import dataclass

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Mask
from riskfit.errors import checked_number
from riskfit.losses.base import Predictions
from riskfit.losses.family import Family, bounded, exp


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

    def slopes(self, predictions: Predictions) -> tuple[Floats, Floats]:
        means = self.mean(predictions.values)
        return 2 * (predictions.response - means), 2 * means

    def errors(self, predictions: Predictions) -> Floats:
        means = self.mean(bounded(predictions.values))
        return (predictions.response - means) / np.sqrt(means)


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
        checked_number(
            "Tweedie's power",
            self.variance_power,
            1,
            2,
            example=" (1 is 'poisson' and 2 is 'gamma')",
        )

    @property
    def measure(self) -> str:
        return f"mean Tweedie deviance of power {self.variance_power:g}"

    @property
    def text(self) -> str:
        return f"tweedie:{float(self.variance_power)}"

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
        return self.mean(linear) * self.mean(-linear)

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
