"""B-spline and natural spline bases, as R's `bs` and `ns` give them."""

from collections.abc import Sequence

import numpy as np

from riskfit import _native
from riskfit.arrays import Codes, Floats


def _padded(knots: Sequence[float], degree: int) -> Floats:
    return np.array([knots[0]] * degree + list(knots) + [knots[-1]] * degree, np.float64)


def _basis(x: Floats, knots: Sequence[float], degree: int, derivative: int = 0) -> Floats:
    """A row for each B-spline. `knots` run from one boundary to the other."""
    basis = np.empty((len(knots) + degree - 1, len(x)))
    _native.splines(x, _padded(knots, degree), degree, derivative, None, basis)
    return basis


def nonzero_splines(x: Floats, knots: Sequence[float], degree: int) -> tuple[Codes, Floats]:
    """Each value's first B-spline that is not zero, and a row for it and for the next `degree`."""
    first, values = np.empty(len(x), np.int32), np.empty((degree + 1, len(x)))
    _native.splines(x, _padded(knots, degree), degree, 0, first, values)
    return first, values


def b_spline(x: Floats, knots: Sequence[float], degree: int, intercept: bool) -> Floats:
    """Beyond a boundary, the last polynomial piece goes on."""
    return _basis(x, knots, degree)[not intercept :]


def natural_spline(x: Floats, knots: Sequence[float], intercept: bool) -> Floats:
    """Cubic splines with no curvature at the boundaries, and straight beyond them."""
    inside = x.clip(knots[0], knots[-1])
    basis = _basis(inside, knots, 3)
    outside = (x != inside).nonzero()[0]
    basis[:, outside] += _basis(inside[outside], knots, 3, 1) * (x - inside)[outside]
    basis = basis[not intercept :]
    curvature = _basis(np.array([knots[0], knots[-1]]), knots, 3, 2)[not intercept :]
    # Two Householder reflections move the constraints onto the first two rows, which are dropped.
    for _ in range(2):
        mirror = curvature[:, 0] / np.abs(curvature[:, 0]).max()
        mirror[0] += np.sqrt((mirror**2).sum()) * (1 if mirror[0] >= 0 else -1)
        mirror *= np.sqrt(2 / (mirror**2).sum())
        curvature = curvature[:, 1:].copy()
        for rows in (basis, curvature):
            _native.reflect(rows, mirror)
        basis, curvature = basis[1:], curvature[1:]
    return basis


def interior_knots(quantiles: Sequence[float], low: float, high: float) -> list[float]:
    """Quantiles that tie with a boundary move an eighth of the way to the next knot, as in R."""
    inner = [knot for knot in quantiles if low < knot < high]
    first, last = min(inner, default=high), max(inner, default=low)
    moved = {low: low + (first - low) / 8, high: high - (high - last) / 8}
    return [moved.get(knot, knot) for knot in quantiles]
