"""How large a fit's residuals are, and where its predictions lie."""

from dataclasses import dataclass
from functools import partial
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.risk.histogram import Grid, make_grid
from riskfit.solvers.coordinates import Axes, Panel
from riskfit.solvers.sketch import QuantileSketch, sizes
from riskfit.solvers.sweep import Sweep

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


def make_profile(sweep: Sweep, step: Floats) -> Profile:
    return sweep.reduce(partial(_profile, sweep.axes, step, sweep.outline.spread), Profile.merge)


def histogram_grid(sweep: Sweep, profile: Profile) -> Grid:
    """Residuals from 2^-16 to 2^16 of the typical one are told apart."""
    _, mean, square = profile.moments / max(profile.moments[0], 1)
    typical = profile.residuals.typical() or ZERO * sweep.outline.spread
    shift = float(sweep.axes.basis.scaling.shift[-1])
    return make_grid(shift + float(mean), sqrt(max(square - mean**2, 0)), 16 * typical)


def _profile(axes: Axes, step: Floats, spread: float, panel: Panel) -> Profile:
    residuals = axes.left(panel, step)
    magnitudes, noise = np.abs(residuals), ZERO * spread + 2.0**-51 * np.abs(panel.response)
    # A gross outlier's response and residual keep no digit of its prediction.
    usual = magnitudes <= 1e6 * spread
    fitted = (panel.response - axes.basis.scaling.shift[-1] - residuals) * usual
    moments = np.array([usual.sum(), fitted.sum(), np.einsum("i,i->", fitted, fitted)])
    exact = np.count_nonzero(magnitudes <= noise)
    return Profile(sizes(residuals, panel.weights, noise), moments, int(exact))
