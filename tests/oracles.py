"""Independent minimisers of each loss, and the folds as the manual defines them."""

from itertools import combinations, product

import numpy as np
from scipy import optimize, special


class Expectile:
    """A user's own loss: misses above cost nine times those below."""

    def value(self, r):
        return np.where(r > 0, 0.9, 0.1) * r**2

    def derivative(self, r):
        return np.where(r > 0, 1.8, 0.2) * r

    def curvature(self, r):
        return np.where(r > 0, 1.8, 0.2)


def folds(n, seed=0):
    return np.resize(np.random.default_rng(seed).permutation(min(n, 8191)) % 10, n)


def pinball(residuals, level, w=None):
    return np.average(np.maximum(level * residuals, (level - 1) * residuals), weights=w)


def quantile_fit(X, y, level, w=None):
    """By HiGHS, on the dual."""
    w = np.ones(len(y)) if w is None else w / w.mean()
    bounds = np.column_stack([(level - 1) * w, level * w])
    return -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=bounds).eqlin.marginals


def smooth_fit(X, y, value, w=None):
    """By BFGS on the value alone, from least squares."""
    q, r = np.linalg.qr(X)
    start, unit = q.T @ y, np.linalg.norm(y - q @ (q.T @ y))
    mean = lambda step: np.average(value(y - q @ (start + unit * step)), weights=w)  # noqa: E731
    first = mean(np.zeros(len(start)))
    found = optimize.minimize(lambda s: mean(s) / first, 0 * start, jac="3-point", tol=1e-11)
    return np.linalg.solve(r, start + unit * found.x)


def exponential_fit(X, y, w=None):
    """By SLSQP on log Σw·exp(u) with u ≥ |r|, which has no kink."""
    (n, p), w = X.shape, np.ones(len(y)) if w is None else w
    start, sides = np.linalg.lstsq(X, y)[0], np.block([[X, np.eye(n)], [-X, np.eye(n)]])
    found = optimize.minimize(
        lambda v: special.logsumexp(v[p:], b=w),
        np.append(start, np.abs(y - X @ start)),
        jac=lambda v: np.append(np.zeros(p), special.softmax(v[p:] + np.log(w))),
        constraints={
            "type": "ineq",
            "fun": lambda v: sides @ v - np.append(y, -y),
            "jac": lambda _: sides,
        },
        method="SLSQP",
        options={"ftol": 1e-15, "maxiter": 1000},
    )
    return found.x[:p]


def fewest_misses(X, y, tolerance, w=None):
    """The least share of misses over every vertex."""
    (n, p), w = X.shape, np.ones(len(y)) if w is None else w
    sets = np.array(list(combinations(range(n), p)))
    sets = sets[np.abs(np.linalg.det(X[sets])) > 1e-9]
    least = 1.0
    for edges in product({-tolerance, tolerance}, repeat=p):
        fits = np.linalg.solve(X[sets], (y[sets] - edges)[..., None])[..., 0]
        least = min(least, ((np.abs(y - fits @ X.T) > tolerance + 1e-10) @ w).min() / w.sum())
    return least
