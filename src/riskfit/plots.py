"""Each of a model's plots alone. `model.plot(data)` draws all that apply in one figure.

Each draws on `ax`, or on a new figure, and returns the axes. `data` must be the training data. A
plot that does not apply to the model is a `RiskfitError` that says why.
"""

from typing import Any

from matplotlib.axes import Axes

from riskfit.model.model import Model
from riskfit.show.figures.gallery import single

__all__ = [
    "coefficients",
    "effect",
    "fit",
    "influence",
    "path",
    "quantiles",
    "residuals",
    "risk",
    "tuning",
]


def coefficients(model: Model, ax: Axes | None = None) -> Axes:
    """The coefficients with 95% intervals: of many, those that move the predictions most."""
    return single(model, None, "coefficients", ax)


def effect(model: Model, data: Any, predictor: str | None = None, ax: Axes | None = None) -> Axes:
    """The prediction as one column changes, by default the strongest, with the rest typical."""
    return single(model, data, "effect", ax, predictor)


def fit(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """For one numeric predictor: the rows, the fit, and under squared loss the residual squares."""
    return single(model, data, "fit", ax)


def residuals(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """Residuals against fitted values, with the 95% prediction band."""
    return single(model, data, "residuals", ax)


def quantiles(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """The sorted residuals against a normal distribution's quantiles."""
    return single(model, data, "quantiles", ax)


def influence(model: Model, data: Any, ax: Axes | None = None) -> Axes:
    """For least squares: standardised residuals against leverage, with Cook's distance."""
    return single(model, data, "influence", ax)


def risk(model: Model, ax: Axes | None = None) -> Axes:
    """The risk to expect from more or fewer training rows."""
    return single(model, None, "risk", ax)


def path(model: Model, ax: Axes | None = None) -> Axes:
    """For a tuned penalty: the standardised coefficients against its strength."""
    return single(model, None, "path", ax)


def tuning(model: Model, ax: Axes | None = None) -> Axes:
    """For a tuned penalty: the held-out risk against its strength."""
    return single(model, None, "tuning", ax)
