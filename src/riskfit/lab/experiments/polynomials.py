"""Experiments on polynomials of rising degree, whose true risks come from quadrature."""

from collections.abc import Callable
from math import sqrt
from typing import Any

import numpy as np
import polars as pl

from riskfit import fit, fit_arrays
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, checked_count, significant
from riskfit.lab.populations.base import Population, checked_size
from riskfit.lab.populations.choice import one_predictor
from riskfit.lab.populations.quadrature import Rule, settled_rules
from riskfit.lab.result import Result, checked_plan, drawing, experiment, generator, repeated
from riskfit.lab.theory import gap_from

# From values of x to a column for each degree from 0.
Basis = Callable[[Floats], Floats]

MOST_DEGREE = 20


@experiment
def overfitting(
    population: Any = "wave",
    *,
    p: int | None = None,
    n: int = 25,
    degree: int = 10,
    replicates: int = 50,
    seed: int = 0,
) -> Result:
    """Risks and the uniform gap as a polynomial's degree grows, with and without ridge.

    The polynomials are orthonormal in the population, so the distance between two sets of
    coefficients is the root mean squared difference of their predictions, whatever the degree.

    Example:
        >>> result = lab.overfitting(degree=3, replicates=5)
        >>> result.table.columns[:3]
        ['degree', 'training', 'estimated']
    """
    source, (replicates, seed) = one_predictor(population, p), checked_plan(replicates, seed)
    n = checked_size(source, n, _checked_degree(degree) + 3)
    basis, best, floors = _polynomials(source, degree)
    radius = sqrt(source.best_risk)

    def measure(X: Floats, y: Floats) -> list[list[float]]:
        found, columns = [], basis(X[:, 0])
        for size in range(2, degree + 2):
            Z, own, floor = columns[:, :size], best[:size], floors[size - 1]
            plain, ridge = (fit_arrays(Z[:, 1:], y, penalty=kind) for kind in (None, "ridge"))
            away = [float(np.linalg.norm(np.nan_to_num(m.coef) - own)) for m in (plain, ridge)]
            gap = gap_from(Z, y - Z @ own, floor, np.eye(size))
            risks = [plain.risk.training, plain.risk.estimate, *(floor + d**2 for d in away)]
            found.append([*risks, *map(gap.supremum, (radius, *away))])
        return found

    found = repeated(source, [n], replicates, seed, measure)[0]
    medians = np.median(found, axis=0).T
    names = ["training", "estimated", "true", "ridge_true", "gap", "gap_to_fit", "gap_to_ridge"]
    table = pl.DataFrame({"degree": range(1, degree + 1), **dict(zip(names, medians, strict=True))})
    first, *_, last = table.to_dicts()
    least = table.row(int(medians[2].argmin()), named=True)
    conclusion = (
        f"True risk is least at degree {least['degree']}, at {significant(least['true'])}. At "
        f"degree {degree} the training risk is {significant(last['training'])}, the true risk "
        f"is {significant(last['true'])}, and the uniform gap has gone from "
        f"{significant(first['gap'], 2)} to {significant(last['gap'], 2)}. With ridge the true "
        f"risk there is {significant(last['ridge_true'])}."
    )
    title = f"Polynomials on {n:,} rows from {source.name}: medians over {replicates:,} samples"
    # The picture is of an ordinary sample: both fits' risks at the highest degree are middling.
    ranks = found[:, -1, 2:4].argsort(axis=0).argsort(axis=0)
    ordinary = generator(seed, n, int(np.abs(ranks - replicates // 2).max(axis=1).argmin()))
    X, y = source.draw(ordinary, n)
    draw = drawing("overfitting", (source, X[:, 0], y), basis, radius, table)
    facts = {"best_degree": least["degree"], "radius": radius}
    return Result(title, table, conclusion, facts, 3, draw)


@experiment
def headroom(
    population: Any = "wave",
    *,
    p: int | None = None,
    n: int = 100,
    degree: int = 8,
    replicates: int = 100,
    seed: int = 0,
) -> Result:
    """Noise, approximation error and regret as the class grows, beside riskfit's estimates.

    The classes are the polynomials of each degree. The estimates see one sample and not the
    population: the noise is at most a flexible fit's risk, the regret is `risk.regret`, and the
    approximation error is at least what is left of the polynomial's risk.

    Example:
        >>> result = lab.headroom(degree=3, replicates=3)
        >>> result.table.columns[:3]
        ['degree', 'noise', 'estimated_noise']
    """
    source, (replicates, seed) = one_predictor(population, p), checked_plan(replicates, seed)
    n = checked_size(source, n, 2 * _checked_degree(degree) + 6)
    basis, best, floors = _polynomials(source, degree)

    def measure(X: Floats, y: Floats) -> list[list[float]]:
        ceiling = fit("y ~ x", {"x": X[:, 0], "y": y}, flexible=True).risk.estimate
        found, columns = [], basis(X[:, 0])
        for size in range(2, degree + 2):
            model = fit_arrays(columns[:, 1:size], y)
            regret = np.square(np.nan_to_num(model.coef) - best[:size]).sum()
            found.append([ceiling, model.risk.best - ceiling, regret, model.risk.regret])
        return found

    found = np.nanmean(repeated(source, [n], replicates, seed, measure)[0], axis=0).T
    missed = floors[1:] - source.noise
    table = pl.DataFrame(
        {
            "degree": range(1, degree + 1),
            "noise": np.full(degree, source.noise),
            "estimated_noise": found[0],
            "approximation": np.where(missed > 1e-12 * source.best_risk, missed, 0),
            "estimated_approximation": found[1].clip(0),
            "regret": found[2],
            "estimated_regret": found[3],
        }
    )
    risks = floors[1:] + found[2]
    line = {name: significant(value) for name, value in table.row(0, named=True).items()}
    facts = {"best_degree": int(risks.argmin()) + 1, "least_risk": float(risks.min())}
    conclusion = (
        f"Risk is least at degree {facts['best_degree']}, at {significant(risks.min())}. A line "
        f"has an approximation error of {line['approximation']}, which riskfit puts at "
        f"{line['estimated_approximation']} or more. The noise is {line['noise']}, and riskfit "
        f"puts it at {line['estimated_noise']} or less."
    )
    title = f"Polynomials on {n:,} rows from {source.name}: means over {replicates:,} samples"
    return Result(title, table, conclusion, facts, 3, drawing("headroom", table))


def _checked_degree(degree: object) -> int:
    if (found := checked_count("The degree", degree, 2)) > MOST_DEGREE:
        raise RiskfitError(f"The limit on the degree is {MOST_DEGREE}, not {found:,}.")
    return found


def _polynomials(source: Population, degree: int) -> tuple[Basis, Floats, Floats]:
    """A basis that is orthonormal in the population, the `best` coefficients, and their `floors`.

    The best polynomial of degree d has the first d + 1 of those coefficients, and the risk
    `floors[d]`. Any other's risk is that plus the squared distance between their coefficients.
    """
    nodes, weights = _rule(source, degree)
    basis, heights = _orthonormal(nodes, weights, degree), source.mean(nodes[:, None])
    at_nodes = basis(nodes)
    best = (weights * heights) @ at_nodes
    floors = source.noise + weights @ np.square(heights[:, None] - (at_nodes * best).cumsum(axis=1))
    return basis, best, floors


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


def _orthonormal(nodes: Floats, weights: Floats, degree: int) -> Basis:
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
