"""A user's own convex loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, listed, printable, quoted
from riskfit.losses.base import Differentiable, Predictions

METHODS = ("value", "derivative", "curvature")


@dataclass(frozen=True)
class Custom(Differentiable):
    """Wraps an object whose `value`, `derivative` and `curvature` map residuals to arrays.

    Scoring needs only `value`. A model file holds no code, so a loaded model's has its label but
    no `functions`. `fit` does the wrapping, so give it the object itself as `loss`.
    """

    functions: Any
    label: str
    name = "custom"
    steep = True

    @property
    def measure(self) -> str:
        return f"mean {printable(self.label)} loss"

    @property
    def text(self) -> str:
        return f"custom:{self.label}"

    def value(self, residuals: Floats) -> Floats:
        values = self._call("value", residuals)
        if (values < 0).any() and values.min() < -1e-12:
            raise self._fault("is negative for some residuals. Add a constant to it")
        return np.maximum(values, 0)

    def derivative(self, residuals: Floats) -> Floats:
        return self._call("derivative", residuals)

    def curvature(self, residuals: Floats) -> Floats:
        return self._call("curvature", residuals)

    def losses(self, predictions: Predictions) -> Floats:
        known = ~np.isnan(predictions.residuals)
        values = self.value(np.where(known, predictions.residuals, 0))
        if np.isnan(values).any():
            raise self._fault("is NaN for some residuals")
        return np.where(known, values, np.nan)

    def check(self) -> None:
        """Refuse what cannot be minimised, judged at residuals from 1e-8 to 1e8 on both sides.

        Between two close residuals, a convex function's difference quotient lies between its
        derivatives at those two. That checks `derivative` against `value`, and then `curvature`
        against `derivative`, where a few failures are allowed since a curvature may jump.
        """
        lacking = [name for name in METHODS if not callable(getattr(self.functions, name, None))]
        if lacking and self.functions is not None:
            raise self._fault(f"needs {listed(lacking)} as well, to be fitted")
        sizes = 1.0123 * 10 ** np.linspace(-8, 8, 129)
        low = np.concatenate([-sizes[::-1], sizes])
        high = low + 1e-3 * np.abs(low)
        with np.errstate(all="ignore"):
            table = np.array([[getattr(self, name)(r) for r in (low, high)] for name in METHODS])
        finite = (np.abs(table) < 1e300).all(axis=(0, 1))
        if finite.sum() < 20:
            raise self._fault("is not finite near zero")
        (values, slopes, curvatures), spans = table[..., finite], (high - low)[finite]
        slack = 1e-9 * np.abs(slopes[0, 1:]) + 1e-12 * np.abs(curvatures).max().clip(max=1)
        if (np.diff(slopes[0]) < -slack).any():
            raise self._fault("is not convex: its derivative falls somewhere")
        if _disagreements(values, slopes, spans):
            raise self._fault("has a derivative that does not agree with its value")
        if _disagreements(slopes, curvatures, spans) > 2:
            raise self._fault("has a curvature that does not agree with its derivative")
        if not slopes.min() < 0 < slopes.max():
            raise self._fault("must grow on both sides of its minimum")
        if not curvatures.any():
            raise self._fault(
                "has no curvature. Round its corners, or use 'absolute' or 'quantile:0.9'"
            )

    def _call(self, method: str, residuals: Floats) -> Floats:
        if self.functions is None:
            raise RiskfitError(
                f"A model file does not hold the code of the loss {quoted(self.label)}. "
                "Pass the loss object as loss=."
            )
        advice = f"must give one number for each residual in an array, from its {method}"
        try:
            # The copy is the user's to write in.
            result = getattr(self.functions, method)(residuals.copy())
            values = np.asarray(result, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise self._fault(f"{advice}, which said: {quoted(str(error), 200)}") from error
        # A curvature may be the same for every residual.
        constant = method == "curvature" and not values.ndim
        if result is None or not (constant or values.shape == residuals.shape):
            raise self._fault(advice)
        return np.broadcast_to(values, residuals.shape)

    def _fault(self, what: str) -> RiskfitError:
        return RiskfitError(f"The loss {quoted(self.label)} {what}.")


def _disagreements(heights: Floats, slopes: Floats, spans: Floats) -> int:
    """How many difference quotients lie outside the slopes at their ends, which are the rows."""
    rises, ends = heights[1] - heights[0], slopes * spans
    # A function such as sqrt(1 + r²) - 1 is rounded as 1 is, however small it gets.
    noise = 1e-12 * np.abs(heights).max(axis=0) + 1e-7 * np.median(np.abs(heights))
    slack = 1e-3 * np.abs(ends).max(axis=0) + noise
    return int(((rises < ends.min(axis=0) - slack) | (rises > ends.max(axis=0) + slack)).sum())
