"""Populations with independent predictors, and y = mean(x) + spread(x)·noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.quadrature import Marginal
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
