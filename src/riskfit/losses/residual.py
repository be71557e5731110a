"""The built-in losses of the residual alone: convex ones, and those that only count misses."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_number
from riskfit.losses.base import Differentiable, PiecewiseLinear, Predictions, ResidualLoss

# The median size of a standard normal.
NORMAL_MEDIAN = 0.6744897501960817
ROUNDING = 2.0**-42


@dataclass(frozen=True)
class Squared(Differentiable):
    """r². Its best predictor is the mean.

    Example:
        >>> riskfit.losses.Squared().value(np.array([-2.0, 1.0]))
        array([4., 1.])
    """

    name = "squared"
    power = 2
    steep = True
    predicts_mean = True
    one_step_reach = np.inf
    unitless = True
    measure = "root mean squared error"

    def value(self, residuals: Floats) -> Floats:
        return np.square(residuals)

    def derivative(self, residuals: Floats) -> Floats:
        return 2 * residuals

    def curvature(self, residuals: Floats) -> Floats:
        return np.full(residuals.shape, 2.0)


@dataclass(frozen=True)
class Absolute(PiecewiseLinear):
    """|r|. Its best predictor is the median.

    Example:
        >>> riskfit.losses.Absolute().value(np.array([-2.0, 1.0]))
        array([2., 1.])
    """

    name = "absolute"
    level = 0.5
    steepness = 2
    power = 1
    unitless = True
    measure = "mean absolute error"

    def value(self, residuals: Floats) -> Floats:
        return np.abs(residuals)


@dataclass(frozen=True)
class Quartic(Differentiable):
    """r⁴.

    Example:
        >>> riskfit.losses.Quartic().value(np.array([-2.0, 1.0]))
        array([16.,  1.])
    """

    name = "quartic"
    power = 4
    steep = True
    unitless = True
    measure = "fourth root of the mean fourth power of the error"

    def value(self, residuals: Floats) -> Floats:
        return np.square(np.square(residuals))

    def derivative(self, residuals: Floats) -> Floats:
        return 4 * residuals * residuals * residuals

    def curvature(self, residuals: Floats) -> Floats:
        return 12 * np.square(residuals)


@dataclass(frozen=True)
class Quantile(PiecewiseLinear):
    """The pinball loss: level·r above the prediction, and (level - 1)·r below it.

    Args:
        level: The quantile that its best predictor is, between 0 and 1.

    Example:
        >>> riskfit.losses.Quantile(0.9).value(np.array([-2.0, 1.0]))
        array([0.2, 0.9])
    """

    level: float = 0.5
    name = "quantile"
    unitless = True

    def __post_init__(self) -> None:
        checked_number("The quantile's level", self.level, above=0, below=1)

    @property
    def measure(self) -> str:
        return f"mean pinball loss for the {self.level:g} quantile"

    def value(self, residuals: Floats) -> Floats:
        return np.maximum(self.level * residuals, (self.level - 1) * residuals)


@dataclass(frozen=True)
class Huber(Differentiable):
    """r²/2 up to |r| = delta, and delta·(|r| - delta/2) beyond.

    Args:
        delta: Left out, it is set at the fit to 1.345 robust standard deviations of the residuals.

    Example:
        >>> riskfit.losses.Huber(1).value(np.array([-2.0, 1.0]))
        array([1.5, 0.5])
    """

    delta: float | None = None
    name = "huber"

    def __post_init__(self) -> None:
        if self.delta is not None:
            checked_number("Huber's delta", self.delta, above=0)

    @property
    def measure(self) -> str:
        return f"mean Huber loss, linear beyond {self.delta:.4g}"

    def value(self, residuals: Floats) -> Floats:
        inner = self.derivative(residuals)
        return inner * (residuals - inner / 2)

    def derivative(self, residuals: Floats) -> Floats:
        return residuals.clip(-self._delta, self._delta)

    def curvature(self, residuals: Floats) -> Floats:
        return (np.abs(residuals) <= self._delta).astype(np.float64)

    @property
    def one_step_reach(self) -> float:
        # One step is exact until it takes rows across delta.
        return self._delta

    @property
    def needs_scale(self) -> bool:
        return self.delta is None

    def with_scale(self, typical_residual: float) -> "Huber":
        chosen = float(f"{1.345 * (typical_residual / NORMAL_MEDIAN or 1):.3g}")
        return Huber(self.delta or chosen)

    @property
    def _delta(self) -> float:
        if self.delta is None:
            raise RiskfitError("Huber's loss needs its delta here, as in 'huber:1.5'.")
        return float(self.delta)


@dataclass(frozen=True)
class Exponential(ResidualLoss):
    """exp(|r| / scale).

    Args:
        scale: The size of error that multiplies the loss by e.

    Example:
        >>> riskfit.losses.Exponential(2).value(np.array([-2.0, 1.0])).round(2)
        array([2.72, 1.65])
    """

    scale: float = 1.0
    name = "exponential"
    logarithmic = True
    steep = True

    def __post_init__(self) -> None:
        checked_number("The exponential loss's scale", self.scale, above=0)

    @property
    def measure(self) -> str:
        return "mean of exp(|error|" + (")" if self.scale == 1 else f" / {self.scale:g})")

    @property
    def text(self) -> str:
        return "exponential" if self.scale == 1 else f"exponential:{float(self.scale)}"

    def value(self, residuals: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(np.abs(residuals) / self.scale)

    def log_losses(self, predictions: Predictions) -> Floats:
        return np.abs(predictions.residuals) / self.scale

    def remarks(self, log_risk: float) -> list[str]:
        if not log_risk > np.log(1e15):
            return []
        scale = float(f"{self.scale * log_risk / 3:.1g}")
        return [
            "The risk is shown on a log scale. The errors are many times the loss's scale, so the "
            "few largest decide the fit and its risk, and the interval is far too narrow. Give a "
            f"scale near their size, as in 'exponential:{scale:g}'."
        ]


class Indicator(ResidualLoss):
    """1 where |r| is more than the tolerance, and otherwise 0."""

    indicator = True
    tolerance: float

    def value(self, residuals: Floats) -> Floats:
        return np.heaviside(np.abs(residuals) - self.tolerance, 0.0)

    def losses(self, predictions: Predictions) -> Floats:
        excess = np.abs(predictions.residuals) - self.tolerance - self.slack(predictions.response)
        return np.heaviside(excess, 0.0)

    def slack(self, response: Floats) -> Floats:
        """How much of each residual could be rounding, from its response and a typical one."""
        sizes = np.abs(response)
        others = sizes[sizes > 0]
        usual = np.median(others[:: len(others) // 1024 + 1]) if len(others) else 0.0
        return ROUNDING * (sizes + usual + self.tolerance)


@dataclass(frozen=True)
class Threshold(Indicator):
    """I(|r| > tolerance).

    Args:
        tolerance: The largest error that is not a miss.

    Example:
        >>> riskfit.losses.Threshold(1.5).value(np.array([-2.0, 1.0]))
        array([1., 0.])
    """

    tolerance: float
    name = "threshold"

    def __post_init__(self) -> None:
        checked_number("The threshold", self.tolerance, above=0)

    @property
    def measure(self) -> str:
        return f"misses by more than {float(self.tolerance)}"


@dataclass(frozen=True)
class Mismatch(Indicator):
    """I(r ≠ 0), up to rounding.

    Example:
        >>> riskfit.losses.Mismatch().value(np.array([0.0, 1.0]))
        array([0., 1.])
    """

    name = "mismatch"
    unitless = True
    measure = "misses the exact value"
    tolerance = 0.0
