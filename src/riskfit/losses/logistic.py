"""Log loss, for a response that is yes or no, or a share."""

from dataclasses import dataclass

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.losses.base import Predictions
from riskfit.losses.family import Family, bounded, exp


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
