"""Populations with independent predictors: named ones in closed form, and a user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import e, isfinite, pi, sqrt
from numbers import Real
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from riskfit.arrays import Floats
from riskfit.errors import (
    RiskfitError,
    checked_count,
    checked_number,
    counted,
    printable,
    quoted,
    suggestion,
)
from riskfit.fit import least_squares
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.quadrature import Marginal, discrete, expectation, settled_rules
from riskfit.model.matrices import default_names


@dataclass(frozen=True, eq=False, repr=False)
class Independent(Population):
    """Each predictor has its own distribution, and y is the `curve` plus `errors` of mean 0."""

    marginals: Sequence[Marginal]
    curve: Callable[[Floats], Floats]
    errors: Callable[[Generator, Floats], Floats]
    error_variance: float

    @property
    def noise(self) -> float:
        return self.error_variance

    @property
    def marginal(self) -> Marginal:
        return self.marginals[0]

    def mean(self, X: Floats) -> Floats:
        return self.curve(X)

    def respond(self, random: Generator, X: Floats) -> Floats:
        return self.curve(X) + self.errors(random, X)

    def draw(self, random: Generator, n: int) -> tuple[Floats, Floats]:
        X = np.array([marginal.draw(random, n) for marginal in self.marginals], np.float64).T
        return X, self.respond(random, X)


def _independent(
    name: str,
    marginals: Sequence[Marginal],
    curve: Callable[[Floats], Floats],
    errors: Callable[[Generator, Floats], Floats],
    *,
    best: Floats,
    noise: float,
    approximation: float,
) -> Independent:
    """Build the population. A root of E[xx'] follows from E[(a + b'x)²] = (a + b'μ)² + Σb²σ²."""
    root = np.diag(np.sqrt([1.0, *(marginal.variance for marginal in marginals)]))
    root[0, 1:] = [marginal.mean for marginal in marginals]
    terms = ("Intercept", *default_names(len(marginals)))
    return Independent(
        name, terms, "y", True, best, noise + approximation, root, marginals, curve, errors, noise
    )


MOST_COEFFICIENTS, MOST_CONTINUOUS, MOST_ATOMS = 1000, 3, 10**6

NORMAL = Marginal(0, 1, Generator.standard_normal)
_LOGNORMAL = Marginal(sqrt(e), e * (e - 1), lambda random, n: random.lognormal(size=n), np.exp)
_UNIFORM = Marginal(
    0, 1 / 3, lambda random, n: random.uniform(-1, 1, n), lambda z: special.erf(z / sqrt(2))
)
_DUMMY = discrete(np.array([0.0, 1.0]), np.array([0.95, 0.05]))


def _normal(random: Generator, x: Floats) -> Floats:
    return random.standard_normal(len(x))


@dataclass(frozen=True, slots=True)
class Recipe:
    """u = bend(x₁) + errors(x₁), where the errors have mean 0 and variance `noise`.

    The best line through the bend is `line`, and misses it by `approximation` in mean square.
    """

    errors: Callable[[Generator, Floats], Floats] = _normal
    noise: float = 1.0
    bend: Callable[[Floats], Floats] = np.zeros_like
    line: tuple[float, float] = (0.0, 0.0)
    approximation: float = 0.0
    first: Marginal = NORMAL
    others: Marginal = NORMAL


RECIPES = {
    "gaussian": Recipe(),
    "heteroskedastic": Recipe(lambda random, x: _normal(random, x) * np.exp(x / 2), sqrt(e)),
    "nonlinear": Recipe(bend=lambda x: x**2 / 2, line=(0.5, 0), approximation=0.5),
    "t5": Recipe(lambda random, x: random.standard_t(5, len(x)), 5 / 3),
    "skewed": Recipe(lambda random, x: random.exponential(size=len(x)) - 1),
    "uniform": Recipe(lambda random, x: random.uniform(-1, 1, len(x)), 1 / 3),
    "lognormal_x": Recipe(first=_LOGNORMAL, others=_LOGNORMAL),
    "rare_dummy": Recipe(first=_DUMMY),
    "outliers": Recipe(
        lambda random, x: _normal(random, x) * np.where(random.random(len(x)) < 0.01, 10, 1),
        0.99 + 0.01 * 10**2,
    ),
    "cubic": Recipe(bend=lambda x: x**3, line=(0, 3), approximation=15 - 3**2),
    "wave": Recipe(
        bend=lambda x: 2 * np.sin(pi * x),
        line=(0, 6 / pi),
        approximation=2 - 12 / pi**2,
        first=_UNIFORM,
    ),
}


def named_population(name: str, p: int) -> Independent:
    recipe = RECIPES.get(key := name.strip().lower())
    if recipe is None:
        advice = suggestion(name, RECIPES)
        raise RiskfitError(f"There is no population called {quoted(name)}. {advice}")
    p = checked_count("p, the number of coefficients,", p, 2)
    if p > MOST_COEFFICIENTS:
        raise RiskfitError(f"p is {p:,}, and the lab's limit is {MOST_COEFFICIENTS:,}.")
    slope = 1 / sqrt(p - 1)
    best = np.array([0, *[slope] * (p - 1)])
    best[:2] += recipe.line
    return _independent(
        key,
        [recipe.first, *[recipe.others] * (p - 2)],
        lambda X: X.sum(axis=1) * slope + recipe.bend(X[:, 0]),
        lambda random, X: recipe.errors(random, X[:, 0]),
        best=best,
        noise=recipe.noise,
        approximation=recipe.approximation,
    )


def custom_population(mean: Any, x: Any, noise: Any, spread: Any) -> Independent:
    """Build the population by quadrature.

    With u the standardised predictors, the best line through the mean f is E[f] + Σu·E[uf].
    """
    given = x if isinstance(x, list | tuple) else [x]
    marginals = [NORMAL] if x is None else list(map(_marginal, given))
    if not marginals or sum(marginal.atoms is None for marginal in marginals) > MOST_CONTINUOUS:
        raise RiskfitError(
            f"x needs at least one predictor, and at most {MOST_CONTINUOUS} continuous ones. "
            "For more, use a table as the population."
        )
    curve = partial(_call, "mean", mean)
    scale = partial(_call, "spread", (lambda *_: 1) if spread is None else spread)
    draw, variance = _noise(noise)
    centres = np.array([marginal.mean for marginal in marginals])
    widths = np.sqrt([marginal.variance for marginal in marginals])

    # A rough line is taken out first, so that a steep or distant mean costs the risk no digits.
    random = np.random.default_rng(0)
    pilot = np.column_stack([marginal.draw(random, 1000) for marginal in marginals])
    with np.errstate(all="ignore"):
        heights, scales = (np.nan_to_num(f(pilot), posinf=0, neginf=0) for f in (curve, scale))
        rough = np.nan_to_num(least_squares((pilot - centres) / widths, heights))
        left = heights - rough[0] - (pilot - centres) / widths @ rough[1:]
        unit = sqrt(np.mean(left**2 + variance * scales**2)) + 1e-4 * np.abs(rough).max() or 1.0

    def integrand(X: Floats) -> Floats:
        u = ((X - centres) / widths).T
        rest = (curve(X) - rough[0] - rough[1:] @ u) / unit
        return np.array([variance * (scale(X) / unit) ** 2, rest**2, rest, *(rest * u)])

    moments = expectation(integrand, settled_rules(integrand, marginals))
    line = rough + unit * moments[2:]
    slopes = line[1:] / widths
    return _independent(
        "custom",
        marginals,
        curve,
        lambda random, X: scale(X) * draw(random, len(X)),
        best=np.array([line[0] - slopes @ centres, *slopes]),
        noise=float(moments[0]) * unit**2,
        approximation=max(float(moments[1] - moments[2:] @ moments[2:]), 0) * unit**2,
    )


def _call(role: str, function: Any, X: Floats) -> Floats:
    try:
        return np.broadcast_to(np.asarray(function(*X.T.copy()), np.float64), len(X))
    except (TypeError, ValueError, IndexError) as error:
        raise RiskfitError(
            f"{role} must be a function that takes {counted(X.shape[1], 'array')}, one for each "
            f"predictor, and returns an array as long: {printable(str(error))}"
        ) from error


def _noise(noise: Any) -> tuple[Callable[[Generator, int], Floats], float]:
    if noise is None or isinstance(noise, Real):
        deviation = 1.0 if noise is None else noise and checked_number("noise", noise, above=0)
        return lambda random, n: random.normal(0, deviation, n), float(deviation) ** 2
    centre, variance = _moments("noise", noise)
    return lambda random, n: noise.rvs(size=n, random_state=random) - centre, variance


def _moments(role: str, distribution: Any) -> tuple[float, float]:
    try:
        centre, variance = map(float, distribution.stats(moments="mv"))
    except (AttributeError, TypeError):
        raise RiskfitError(
            f"{role} must be a SciPy distribution of one variable with its parameters, such as "
            "scipy.stats.uniform(0, 10)."
        ) from None
    if not (isfinite(centre) and isfinite(variance) and variance > 0):
        raise RiskfitError(f"The distribution of {role} needs a finite, positive variance.")
    return centre, variance


def _marginal(distribution: Any) -> Marginal:
    centre, variance = _moments("x", distribution)
    if hasattr(distribution, "pmf"):
        return _discrete(distribution, variance)

    def quantile(scores: Floats) -> Floats:
        tails = special.ndtr(-np.abs(scores))
        return np.asarray(np.where(scores < 0, distribution.ppf(tails), distribution.isf(tails)))

    return Marginal(
        centre, variance, lambda random, n: distribution.rvs(size=n, random_state=random), quantile
    )


def _discrete(distribution: Any, variance: float) -> Marginal:
    """A discrete distribution's values and probabilities, with any far tails cut off."""
    listed = getattr(getattr(distribution, "dist", distribution), "xk", None)
    low, high = distribution.support()
    if listed is None:
        middle, reach = distribution.median(), np.ceil(40 * sqrt(variance) + 40)
        low, high = max(low, middle - reach), min(high, middle + reach)
        values = low + np.arange(min(high - low + 1, MOST_ATOMS))
    else:
        values = listed + (low - listed.min())
    chances = distribution.pmf(values)
    if not abs(chances.sum() - 1) < 1e-9:
        raise RiskfitError("A discrete x has too many values to sum over. Use a continuous one.")
    kept = chances > 1e-40
    return discrete(values[kept].astype(np.float64), chances[kept] / chances.sum())
