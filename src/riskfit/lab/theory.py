"""The parts of regret and the uniform gap, exactly, for a sample from a known population."""

from math import exp, inf, log
from typing import Any, NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_number, counted
from riskfit.fit import least_squares
from riskfit.lab.populations.base import GAUSSIAN_EXAMPLE, Population
from riskfit.show.text import sharing_arguments

_of_sample = sharing_arguments(
    [*GAUSSIAN_EXAMPLE, "X, y = population.sample(50)"],
    population="The `Population` that the sample came from.",
    X="The sample's predictors, without an intercept column.",
    y="The sample's responses.",
    radius="The ball's radius, about the best coefficients.",
)


class RegretTerms(NamedTuple):
    """L(β̂) - L̂(β̂), L̂(β̂) - L̂(β*) and L̂(β*) - L(β*), whose sum is the regret."""

    optimism: float
    advantage: float
    luck: float


class Gap(NamedTuple):
    """L̂ - L at the best coefficients plus s, which is constant + 2·slope·s + s'·curvature·s."""

    constant: float
    slope: Floats
    curvature: Floats

    def at(self, steps: Floats) -> Floats:
        """The gap at one step s, or at each row of a matrix of steps."""
        return np.asarray(
            self.constant + (steps * (2 * self.slope + steps @ self.curvature)).sum(-1)
        )

    def widest(self, radius: float) -> Floats:
        """The step within the radius at which |L̂ - L| is largest: its least or its greatest."""
        ends = [
            radius * _least_in_ball(sign * self.slope, sign * radius * self.curvature)
            for sign in (1, -1)
        ]
        return max(ends, key=lambda step: abs(float(self.at(step))))

    def supremum(self, radius: float) -> float:
        return abs(float(self.at(self.widest(radius))))


@_of_sample
def regret_terms(population: Population, X: Any, y: Any) -> RegretTerms:
    """The three terms of the least-squares fit's regret. L is risk, and L̂ empirical risk.

    Returns:
        `optimism`, `advantage` and `luck`, whose sum is the regret.

    Example:
        >>> lab.regret_terms(population, X, y).advantage < 0
        True
    """
    X, y = _checked_sample(population, X, y)
    return split_regret(population, X, y, fitted(population, X, y))


@_of_sample
def uniform_gap(population: Population, X: Any, y: Any, radius: float) -> float:
    """The largest |L̂(β) - L(β)| over all β within that distance of the best coefficients.

    Returns:
        The supremum, exactly.

    Example:
        >>> round(lab.uniform_gap(population, X, y, radius=1), 2)
        0.41
    """
    return make_gap(population, *_checked_sample(population, X, y)).supremum(checked_radius(radius))


@_of_sample
def uniform_gap_point(population: Population, X: Any, y: Any, radius: float) -> Floats:
    """The coefficients at which `uniform_gap` is attained.

    Returns:
        Coefficients, in the order of the population's `terms`.

    Example:
        >>> lab.uniform_gap_point(population, X, y, radius=1).round(2).tolist()
        [0.45, 0.11]
    """
    gap = make_gap(population, *_checked_sample(population, X, y))
    return population.best + gap.widest(checked_radius(radius))


def fitted(population: Population, X: Floats, y: Floats) -> Floats:
    """The least-squares coefficients. An aliased column adds nothing to a prediction."""
    return np.nan_to_num(least_squares(X, y, intercept=population.intercept))


def split_regret(population: Population, X: Floats, y: Floats, coef: Floats) -> RegretTerms:
    Z = population.design(X)
    errors, moves = y - Z @ population.best, Z @ (np.nan_to_num(coef) - population.best)
    # (e - m)² - e², without the cancellation.
    advantage = float(np.mean(moves * (moves - 2 * errors)))
    training = float(np.mean(np.square(errors - moves)))
    luck = float(np.mean(np.square(errors))) - population.best_risk
    return RegretTerms(population.risk(coef) - training, advantage, luck)


def make_gap(population: Population, X: Floats, y: Floats) -> Gap:
    Z = population.design(X)
    return gap_from(Z, y - Z @ population.best, population.best_risk, population.moments)


def gap_from(Z: Floats, errors: Floats, best_risk: float, moments: Floats) -> Gap:
    """With e the best predictor's residuals: mean(e²) - L(β*), -Z'e/n and Z'Z/n - E[zz']."""
    n = len(errors)
    return Gap(float(errors @ errors) / n - best_risk, -(errors @ Z) / n, Z.T @ Z / n - moments)


def checked_radius(radius: object) -> float:
    if isinstance(radius, int | float) and radius == 0:
        return 0.0
    return checked_number("The radius", radius, above=0, below=1e100)


def _least_in_ball(slope: Floats, curvature: Floats) -> Floats:
    """Minimise 2g's + s'Ds over ‖s‖ ≤ 1: the trust-region subproblem.

    The minimum is -(D + μI)⁻¹g for the least μ ≥ 0 that makes D + μI semidefinite and ‖s‖ ≤ 1. The
    unknown is the least eigenvalue of D + μI, found by its logarithm, since it can be tiny.
    """
    from scipy.optimize import brentq

    scale = max(np.abs(slope).max(), np.abs(curvature).max()) or 1.0
    values, vectors = np.linalg.eigh(curvature / scale)
    negative_gradient, above = -(slope / scale) @ vectors, values - values[0]

    def excess(log_least: float) -> float:
        return float(np.square(negative_gradient / (above + exp(log_least))).sum()) - 1

    log_least = log(max(values[0], 1e-30))
    if excess(log_least) > 0:
        most = log(2 * np.linalg.norm(negative_gradient))
        log_least = brentq(excess, log_least, most, xtol=1e-15)
        step = negative_gradient / (above + exp(log_least))
        return np.asarray(vectors @ step / np.linalg.norm(step))
    step = negative_gradient / (above + exp(log_least))
    if values[0] < 0:
        # The hard case: g has no part along the lowest direction, which takes up the slack.
        step[0] = np.copysign(np.sqrt(max(1 - step[1:] @ step[1:], 0)), negative_gradient[0])
    return np.asarray(vectors @ step)


def _checked_sample(population: object, X: Any, y: Any) -> tuple[Floats, Floats]:
    if not isinstance(population, Population):
        raise RiskfitError("The first argument must be a population, from lab.population(...).")
    try:
        X, y = np.asarray(X, dtype=np.float64), np.asarray(y, dtype=np.float64)
    except (TypeError, ValueError):
        raise RiskfitError("X and y must be arrays of numbers.") from None
    X, columns = X[:, None] if X.ndim == 1 else X, population.p - population.intercept
    if y.ndim != 1 or not len(y) or X.shape != (len(y), columns):
        raise RiskfitError(
            f"X needs {counted(columns, 'column')}, with none for the intercept, and a row for "
            f"each value of y. Their shapes are {X.shape} and {y.shape}."
        )
    if not (np.abs(X).max() < inf and np.abs(y).max() < inf):
        raise RiskfitError("X and y must be finite, with no missing values.")
    return X, y
