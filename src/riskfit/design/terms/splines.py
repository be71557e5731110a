"""B-spline and natural spline bases, as R's `bs` and `ns` give them."""

from collections.abc import Sequence

import numpy as np

from riskfit import _native
from riskfit.arrays import Codes, Floats


def _padded(knots: Sequence[float], degree: int) -> Floats:
    return np.array([knots[0]] * degree + list(knots) + [knots[-1]] * degree, np.float64)


def nonzero_splines(x: Floats, knots: Sequence[float], degree: int) -> tuple[Codes, Floats]:
    """Each value's first B-spline that is not zero, and a row for it and for the next `degree`."""
    first, values = np.empty(len(x), np.int32), np.empty((degree + 1, len(x)))
    _native.splines(x, _padded(knots, degree), degree, 0, first, None, values)
    return first, values


def b_spline(x: Floats, knots: Sequence[float], degree: int, intercept: bool) -> Floats:
    """Beyond a boundary, the last polynomial piece goes on."""
    basis = np.empty((len(knots) + degree - 2 + intercept, len(x)))
    _native.splines(x, _padded(knots, degree), degree, 0, None, None, basis)
    return basis


def natural_spline(x: Floats, knots: Sequence[float], intercept: bool) -> Floats:
    """Cubic splines with no curvature at the boundaries, and straight beyond them."""
    padded, count = _padded(knots, 3), len(knots) + 1 + intercept
    curvature, mirrors = np.empty((count, 2)), np.zeros((2, len(knots) + 2))
    _native.splines(padded[[0, -1]], padded, 3, 2, None, None, curvature)
    # Two Householder reflections move the constraints onto the first two rows, which are dropped.
    own, other = curvature.T
    for mirror in (mirrors[0, -count:], mirrors[1, 1 - count :]):
        mirror[:] = own / np.abs(own).max()
        mirror[0] += np.sqrt((mirror**2).sum()) * (1 if mirror[0] >= 0 else -1)
        mirror *= np.sqrt(2 / (mirror**2).sum())
        own = other = (other - mirror * (mirror * other).cumsum()[-1])[1:]
    basis = np.empty((count - 2, len(x)))
    _native.splines(x, padded, 3, 0, None, mirrors, basis)
    return basis


def interior_knots(quantiles: Sequence[float], low: float, high: float) -> list[float]:
    """Quantiles that tie with a boundary move an eighth of the way to the next knot, as in R."""
    inner = [knot for knot in quantiles if low < knot < high]
    first, last = min(inner, default=high), max(inner, default=low)
    moved = {low: low + (first - low) / 8, high: high - (high - last) / 8}
    return [moved.get(knot, knot) for knot in quantiles]
