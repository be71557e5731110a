"""Populations with independent predictors, and the named ones, whose risks are in closed form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import e, pi, sqrt

import numpy as np
from numpy.random import Generator
from scipy import special

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_count, quoted, suggestion
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.quadrature import Marginal, discrete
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


def make_independent(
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


MOST_COEFFICIENTS = 1000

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
    return make_independent(
        key,
        [recipe.first, *[recipe.others] * (p - 2)],
        lambda X: X.sum(axis=1) * slope + recipe.bend(X[:, 0]),
        lambda random, X: recipe.errors(random, X[:, 0]),
        best=best,
        noise=recipe.noise,
        approximation=recipe.approximation,
    )
