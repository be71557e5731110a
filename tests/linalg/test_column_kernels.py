"""The kernels behind transforms, against SciPy and NumPy, in every build."""

import numpy as np
import pytest
from scipy.interpolate import BSpline, CubicSpline
from support import close, in_two_batches

from riskfit import _native
from riskfit.design.formula.expansion import read_formula
from riskfit.design.terms import statistics, transforms

pytestmark = pytest.mark.usefixtures("build")
KNOTS = [-1.0, -0.3, 0.2, 0.2, 0.9, 1.5]


@pytest.mark.parametrize("degree", [1, 2, 3, 7, 20])
@pytest.mark.parametrize("rows", [0, 1, 7, 128, 1003])
def test_splines_are_scipys_within_and_beyond_the_knots(degree, rows):
    x = np.append(KNOTS, np.random.default_rng(rows).normal(size=rows))[:rows]
    padded = [KNOTS[0]] * degree + KNOTS + [KNOTS[-1]] * degree
    expected = BSpline(padded, np.eye(len(KNOTS) + degree - 1), degree)(x).T
    found = transforms.b_spline(x, KNOTS, degree, intercept=True)
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=0)
    first, values = transforms.nonzero_splines(x, KNOTS, degree)
    written = np.zeros_like(found)
    np.put_along_axis(written, first + np.arange(degree + 1)[:, None], values, axis=0)
    assert (written == found).all()


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("rows", [0, 7, 1003])
def test_natural_splines_are_scipys_through_the_knots_and_straight_beyond(rows, intercept):
    knots, x = sorted(set(KNOTS)), np.random.default_rng(rows).normal(size=rows)
    heights = transforms.natural_spline(np.array(knots), knots, intercept)
    assert np.linalg.matrix_rank(heights) == len(heights) == len(knots) - 1 + intercept
    curves, inside = CubicSpline(knots, heights, 1, "natural"), x.clip(knots[0], knots[-1])
    expected = curves(inside) + curves(inside, 1) * (x - inside)
    close(transforms.natural_spline(x, knots, intercept), expected, 1e-12, 1e-13)


@pytest.mark.parametrize("rows", [1, 5, 16, 37])
def test_extremes_skip_gaps_wherever_they_are(rows):
    x = np.random.default_rng(rows).normal(size=rows)
    assert _native.extremes(x, None) == (x.min(), x.max(), False)
    for gap in range(rows):
        gappy, others = x.copy(), np.delete(np.arange(rows), gap)
        gappy[gap], ends = np.nan, (x[others].min(initial=np.inf), x[others].max(initial=-np.inf))
        assert _native.extremes(gappy, None) == (*ends, True)
        assert _native.extremes(gappy, others) == (*ends, False)
    for outside in (-1, rows):
        with pytest.raises(ValueError, match="outside"):
            _native.extremes(x, np.array([outside]))


def test_polynomials_are_the_powers_made_orthonormal():
    x = np.random.default_rng(0).gamma(2, size=3002)
    call = read_formula("y ~ poly(x, 5)").variables[0]
    q, r = np.linalg.qr(np.vander(x - x.mean(), 6, increasing=True))
    found = transforms.apply(call, in_two_batches(transforms.learn(call), x), x)
    close(found.T, (q * np.sign(r.diagonal()))[:, 1:], 1e-10)


@pytest.mark.parametrize("held", [10, 1 << 20])
@pytest.mark.parametrize("digits", [0, 2, 15])
def test_quantiles_between_two_bounds_across_zero(held, digits, monkeypatch):
    monkeypatch.setattr(statistics, "_HELD", held)
    x = np.random.default_rng(0).normal(size=5000).round(digits)
    steps, inside = np.linspace(0, 1, 14).tolist(), x[(x >= -2) & (x <= 1.5)]
    close(
        in_two_batches(statistics.quantiles(steps, -2, 1.5), x), np.quantile(inside, steps), 1e-15
    )
    assert in_two_batches(statistics.quantiles(steps, 50, 60), x) == []
