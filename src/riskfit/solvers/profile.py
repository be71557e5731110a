"""How large a fit's residuals are, and where its predictions lie."""

from dataclasses import dataclass
from functools import partial
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.losses import Loss
from riskfit.risk.histogram import Grid, make_grid
from riskfit.solvers.coordinates import Axes, WhitenedBlock
from riskfit.solvers.sketch import QuantileSketch, sketch
from riskfit.solvers.whitened import WhitenedRows

# A residual this far below the response's spread is a solver's rounding.
ZERO = 1e-10


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """`moments` are the count, sum and sum of squares of the predictions less the shift.

    The fit passes through `exact` rows.
    """

    residuals: QuantileSketch
    moments: Floats
    exact: int

    def merge(self, other: "Profile") -> "Profile":
        return Profile(
            self.residuals.merge(other.residuals),
            self.moments + other.moments,
            self.exact + other.exact,
        )

    def grid(self, shift: float, spread: float) -> Grid:
        """A histogram's grid that tells residuals apart from 2^-16 to 2^16 of the typical one."""
        _, mean, square = self.moments / max(self.moments[0], 1)
        typical = self.residuals.typical() or ZERO * spread
        return make_grid(shift + float(mean), sqrt(max(square - mean**2, 0)), 16 * typical)


def profile_of(
    shift: float,
    spread: float,
    response: Floats,
    residuals: Floats,
    errors: Floats,
    weights: Floats,
) -> Profile:
    """`errors` are the residuals as the loss measures them."""
    magnitudes, noise = np.abs(residuals), ZERO * spread + 2.0**-51 * np.abs(response)
    # A gross outlier's response and residual keep no digit of its prediction.
    usual = magnitudes <= 1e6 * spread
    fitted = (response - shift - residuals) * usual
    moments = np.array([usual.sum(), fitted.sum(), np.einsum("i,i->", fitted, fitted)])
    exact = np.count_nonzero(magnitudes <= noise)
    return Profile(sketch(errors, weights, noise), moments, int(exact))


def make_profile(training: WhitenedRows, loss: Loss, step: Floats) -> Profile:
    summarise = partial(_profile, loss, training.axes, step, training.scales.spread)
    return training.reduce(summarise, Profile.merge)


def _profile(
    loss: Loss, axes: Axes, step: Floats, spread: float, whitened: WhitenedBlock
) -> Profile:
    shift, own = float(axes.whitening.scaling.shift[-1]), axes.predictions(whitened, step)
    return profile_of(
        shift, spread, whitened.response, own.residuals, loss.errors(own), whitened.weights
    )
