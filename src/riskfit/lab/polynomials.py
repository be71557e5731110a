"""The polynomials in a population's one predictor, and the best of each degree."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_count
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.quadrature import Rule, settled_rules

MOST_DEGREE = 20


@dataclass(frozen=True, slots=True, eq=False)
class Polynomials:
    """A `basis` that is orthonormal in the population, with a column for each degree from 0.

    The best polynomial of degree d has the first d + 1 of the coefficients `best`, and the risk
    `floors[d]`. Any other's risk is that plus the squared distance between their coefficients.
    """

    basis: Callable[[Floats], Floats]
    best: Floats
    floors: Floats


def checked_degree(degree: object) -> int:
    if (found := checked_count("The degree", degree, 2)) > MOST_DEGREE:
        raise RiskfitError(f"The limit on the degree is {MOST_DEGREE}, not {found:,}.")
    return found


def polynomials(source: Population, degree: int) -> Polynomials:
    nodes, weights = _rule(source, degree)
    basis, heights = _orthonormal(nodes, weights, degree), source.mean(nodes[:, None])
    at_nodes = basis(nodes)
    best = (weights * heights) @ at_nodes
    floors = source.noise + weights @ np.square(heights[:, None] - (at_nodes * best).cumsum(axis=1))
    return Polynomials(basis, best, floors)


def _rule(source: Population, degree: int) -> Rule:
    """Quadrature nodes and weights for the squared error of any polynomial of this degree."""
    marginal = source.marginal

    def integrand(X: Floats) -> Floats:
        powers = ((X[:, 0] - marginal.mean) / sqrt(marginal.variance)) ** np.array([[1], [degree]])
        rest = (source.mean(X) - source.design(X) @ source.best) / sqrt(source.best_risk)
        return np.array([rest, rest**2, *(rest * powers), *np.square(powers)])

    if marginal.atoms and len(marginal.atoms[0]) <= degree:
        raise RiskfitError(
            f"x takes only {len(marginal.atoms[0])} values, which is too few for a polynomial of "
            f"degree {degree}. Use a lower degree or another population."
        )
    try:
        return marginal.atoms or settled_rules(integrand, [marginal])[0]
    except RiskfitError:
        raise RiskfitError(
            f"The tails of x are too heavy for the risk of a polynomial of degree {degree} to be "
            "computed. Use a lower degree or another population."
        ) from None


def _orthonormal(nodes: Floats, weights: Floats, degree: int) -> Callable[[Floats], Floats]:
    """Arnoldi's process: each polynomial is x times the last, less its part along the others."""
    centre, values, steps = weights @ nodes, np.ones((len(nodes), 1)), []
    for _ in range(degree):
        column, parts = (nodes - centre) * values[:, -1], np.zeros(values.shape[1])
        for _ in range(2):
            along = (weights * column) @ values
            column, parts = column - values @ along, parts + along
        length = sqrt(weights @ np.square(column))
        values = np.column_stack([values, column / length])
        steps.append((parts, length))

    def basis(x: Floats) -> Floats:
        Z = np.ones((len(x), degree + 1))
        for k, (parts, length) in enumerate(steps, 1):
            Z[:, k] = ((x - centre) * Z[:, k - 1] - Z[:, :k] @ parts) / length
        return Z

    return basis
