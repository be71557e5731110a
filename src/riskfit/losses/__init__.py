"""Losses: what it costs to miss a response y. Most depend only on r = y - prediction."""

from riskfit.losses.base import Differentiable, Loss, PiecewiseLinear, Predictions, ResidualLoss
from riskfit.losses.convex import Absolute, Exponential, Huber, Quantile, Quartic, Squared
from riskfit.losses.custom import Custom
from riskfit.losses.deviance import Gamma, Poisson, Tweedie
from riskfit.losses.family import Family
from riskfit.losses.indicator import Indicator, Mismatch, Threshold
from riskfit.losses.logistic import Logistic
from riskfit.losses.text import as_loss

__all__ = [
    "Absolute",
    "Custom",
    "Differentiable",
    "Exponential",
    "Family",
    "Gamma",
    "Huber",
    "Indicator",
    "Logistic",
    "Loss",
    "Mismatch",
    "PiecewiseLinear",
    "Poisson",
    "Predictions",
    "Quantile",
    "Quartic",
    "ResidualLoss",
    "Squared",
    "Threshold",
    "Tweedie",
    "as_loss",
]
