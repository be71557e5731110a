"""Log loss, for a response that is yes or no, or a share."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats
from riskfit.losses.base import Predictions
from riskfit.losses.family import Family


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
        with np.errstate(over="ignore"):
            odds: Floats = np.exp(-linear)
        return 1 / (1 + odds)

    def mean_slope(self, linear: Floats) -> Floats:
        return self.mean(linear) * self.mean(-linear)

    def linear(self, means: Floats) -> Floats:
        logits: Floats = np.log(means) - np.log1p(-means)
        return logits

    def variance(self, linear: Floats) -> Floats:
        odds: Floats = np.exp(-np.abs(linear))
        return odds / np.square(1 + odds)

    def targets(self, response: Floats) -> Floats:
        # Their fit is Newton's first step from even odds.
        return 4 * response - 2

    def familiar(self, predictions: Predictions) -> Floats:
        """The share of wrong calls, when yes is called above even odds."""
        return np.abs(predictions.response - np.heaviside(predictions.values, 0))

    def derivatives(self, predictions: Predictions) -> tuple[Floats, Floats, Floats]:
        linear = predictions.values
        # Written from the likelier outcome's side, nothing overflows or cancels.
        odds = np.exp(-np.abs(linear))
        likelier, surprise = 1 / (1 + odds), predictions.response - (linear > 0)
        rarer = odds * likelier
        losses = np.log1p(odds) - surprise * linear
        return losses, surprise + np.where(linear > 0, rarer, -rarer), rarer * likelier
