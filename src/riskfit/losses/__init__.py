"""Losses: elementwise functions of the residual r = y - prediction."""

from riskfit.losses.base import Loss, Smooth
from riskfit.losses.convex import Absolute, Exponential, Huber, Quantile, Quartic, Squared
from riskfit.losses.custom import Custom
from riskfit.losses.indicator import Indicator, Mismatch, Threshold
from riskfit.losses.text import as_loss

__all__ = [
    "Absolute",
    "Custom",
    "Exponential",
    "Huber",
    "Indicator",
    "Loss",
    "Mismatch",
    "Quantile",
    "Quartic",
    "Smooth",
    "Squared",
    "Threshold",
    "as_loss",
]
