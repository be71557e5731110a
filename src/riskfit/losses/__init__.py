"""Losses: elementwise functions of the residual r = y - prediction."""

from riskfit.losses.base import Loss
from riskfit.losses.convex import Absolute, Exponential, Huber, Quantile, Quartic, Squared
from riskfit.losses.custom import Custom
from riskfit.losses.indicator import Mismatch, Threshold
from riskfit.losses.text import as_loss

__all__ = [
    "Absolute",
    "Custom",
    "Exponential",
    "Huber",
    "Loss",
    "Mismatch",
    "Quantile",
    "Quartic",
    "Squared",
    "Threshold",
    "as_loss",
]
