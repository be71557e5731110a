"""Losses: what it costs to miss a response y by the residual r = y - prediction."""

from riskfit.losses.base import Differentiable, Loss, PiecewiseLinear, Predictions
from riskfit.losses.convex import Absolute, Exponential, Huber, Quantile, Quartic, Squared
from riskfit.losses.custom import Custom
from riskfit.losses.indicator import Indicator, Mismatch, Threshold
from riskfit.losses.text import as_loss

__all__ = [
    "Absolute",
    "Custom",
    "Differentiable",
    "Exponential",
    "Huber",
    "Indicator",
    "Loss",
    "Mismatch",
    "PiecewiseLinear",
    "Predictions",
    "Quantile",
    "Quartic",
    "Squared",
    "Threshold",
    "as_loss",
]
