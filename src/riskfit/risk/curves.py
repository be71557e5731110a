"""Continuous functions of the prediction, through values that were measured in groups of rows."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from riskfit.arrays import Floats

# The prior standard deviations that are weighed, as shares of the measured values' own.
_PRIOR_SIZES = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)


@dataclass(frozen=True, slots=True, eq=False)
class Curves:
    """Piecewise linear functions, constant beyond the `knots`. Each is a row of `values`."""

    knots: Floats
    values: Floats

    def at(self, predictions: Floats) -> Floats:
        return np.array([np.interp(predictions, self.knots, row) for row in self.values])


def steps(cuts: Floats, values: Floats) -> Curves:
    """Functions that jump at each cut to their next column of values."""
    if not len(cuts):
        return Curves(np.zeros(1), values)
    knots = np.column_stack([np.nextafter(cuts, -np.inf), cuts]).ravel()
    return Curves(knots, values.repeat(2, axis=1)[:, 1:-1])


def shrunk(places: Floats, values: Floats, counts: Floats, variance: float, at: Floats) -> Floats:
    """A smooth curve through noisy means of `counts` rows, each row having that variance.

    It is the posterior mean of a Gaussian process: a constant, plus a line, plus a Matérn 3/2
    curve. The sizes of the last two are averaged over by their likelihood, so that means which
    differ by no more than their noise give nearly a constant.
    """
    mean, size = np.average(values, weights=counts), float(values.std())
    if not 0 < size < np.inf:
        return np.full(len(at), mean)
    position = (np.append(places, at) - places.mean()) / np.ptp(places)
    own, centred = position[: len(places)], (values - mean) / size
    distance = np.abs(position[:, None] - own)
    line, curve = np.outer(position, own), (1 + distance) * np.exp(-distance)
    priors = np.array(
        [1 + a * a * line + b * b * curve for a, b in product(_PRIOR_SIZES, _PRIOR_SIZES)]
    )
    noise = np.clip(variance / size / size / counts, 1e-9, 1e9)
    covariances = priors[:, : len(own)] + np.diag(noise)
    solved = np.linalg.solve(covariances, centred[:, None])
    deviance = solved[..., 0] @ centred + np.linalg.slogdet(covariances)[1]
    curves = (priors[:, len(own) :] @ solved)[..., 0]
    return np.asarray(mean + size * np.average(curves, 0, np.exp((deviance.min() - deviance) / 2)))


def falling_at_most(values: Floats, falls: Floats) -> Floats:
    """The least-squares fit to `values` that falls by at most `falls` from each to the next."""
    if (np.diff(values) >= -falls).all():
        return values
    from scipy.optimize import isotonic_regression

    allowed = np.append(0, falls.cumsum())
    return np.asarray(isotonic_regression(values + allowed).x - allowed)
