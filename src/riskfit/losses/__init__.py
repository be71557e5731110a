"""Losses: what it costs to miss a response y. Most depend only on r = y - prediction."""

from collections.abc import Callable

from riskfit.errors import RiskfitError, quoted, suggestion
from riskfit.losses.base import Differentiable, Loss, PiecewiseLinear, Predictions, ResidualLoss
from riskfit.losses.custom import Custom
from riskfit.losses.family import Family, Gamma, Logistic, Poisson, Tweedie
from riskfit.losses.residual import (
    Absolute,
    Exponential,
    Huber,
    Indicator,
    Mismatch,
    Quantile,
    Quartic,
    Squared,
    Threshold,
)

_PLAIN: dict[str, Loss] = {
    loss.name: loss
    for loss in (Squared(), Absolute(), Quartic(), Mismatch(), Logistic(), Poisson(), Gamma())
}
_WITH_NUMBER: dict[str, Callable[..., Loss]] = {
    kind.name: kind for kind in (Exponential, Huber, Quantile, Threshold, Tweedie)
}


def as_loss(loss: object) -> Loss:
    """The loss that `fit` would use.

    Args:
        loss: A `Loss`, its short text, or your own object with `value`, `derivative` and
            `curvature` methods.

    Returns:
        A `Loss`.

    Example:
        >>> riskfit.losses.as_loss("quantile:0.9")
        Quantile(level=0.9)
    """
    # A subclass from elsewhere may redefine anything, so it is a user's own object too.
    if isinstance(loss, Loss) and type(loss).__module__.startswith("riskfit.losses."):
        return loss
    if isinstance(loss, str):
        return _from_text(loss)
    if not isinstance(loss, type) and callable(getattr(loss, "value", None)):
        return Custom(loss, str(getattr(loss, "name", type(loss).__name__)))
    raise RiskfitError(
        "A loss is text such as 'absolute', an object such as riskfit.losses.Huber(1.5), or your "
        "own object with the methods value, derivative and curvature."
    )


def _from_text(text: str) -> Loss:
    name, colon, parameter = text.partition(":")
    name = name.strip().lower()
    if name == Custom.name and colon:
        return Custom(None, parameter)
    if name in _PLAIN and not colon:
        return _PLAIN[name]
    if name in _PLAIN:
        raise RiskfitError(f"The loss '{name}' takes no number.")
    if name not in _WITH_NUMBER:
        advice = suggestion(name, [*_PLAIN, *_WITH_NUMBER])
        raise RiskfitError(f"There is no loss called {quoted(name)}. {advice}")
    if not colon and name != Threshold.name:
        return _WITH_NUMBER[name]()
    try:
        number = float(parameter)
    except ValueError:
        raise RiskfitError(
            f"The loss {quoted(text)} needs a number after a colon, as in '{name}:0.5'."
        ) from None
    return _WITH_NUMBER[name](number)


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
