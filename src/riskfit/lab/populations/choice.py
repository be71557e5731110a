"""Turn what a user gives into a population."""

from typing import Any

import numpy as np

from riskfit.errors import RiskfitError, quoted
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.custom import custom_population
from riskfit.lab.populations.named import named_population
from riskfit.lab.populations.resampled import table_population


def population(
    source: Any = None,
    formula: str | None = None,
    *,
    p: int | None = None,
    mean: Any = None,
    x: Any = None,
    noise: Any = None,
    spread: Any = None,
    encoding: str = "utf-8",
) -> Population:
    """A population whose risk is exact: `population(name)`, `(data, formula)` or `(mean=...)`.

    Args:
        source: A population's name, or any table that `fit` takes.
        formula: With a table, which is then sampled with replacement.
        p: With a name, the number of coefficients, counting the intercept. Left out, 3.
        mean: E[y|x], as a function with an array argument for each predictor.
        x: A SciPy distribution, or a list of independent ones. Left out, one standard normal.
        noise: A SciPy distribution, which is centred, or the standard deviation of a normal.
        spread: A function like `mean` that multiplies the noise.
        encoding: A text file's encoding.

    Returns:
        A `Population`.

    Example:
        >>> from riskfit import lab
        >>> lab.population("nonlinear").best_risk
        1.5
    """
    if mean is None and (x is not None or noise is not None or spread is not None):
        raise RiskfitError("x, noise and spread describe your own population, which needs a mean.")
    if mean is None and formula is None and isinstance(source, str):
        return named_population(source, 3 if p is None else p)
    if p is not None:
        raise RiskfitError("p is for a named population. Others have their own predictors.")
    if mean is not None and source is None and formula is None:
        return custom_population(mean, x, noise, spread)
    if mean is None and formula is None and isinstance(source, tuple) and len(source) == 2:
        source, formula = source
    if mean is None and source is not None and isinstance(formula, str):
        return table_population(source, formula, encoding)
    raise RiskfitError(
        "A population is one of three: a name, as in population('nonlinear'); a table and a "
        "formula, as in population(data, 'y ~ x'); or your own, as in population(mean=np.sin)."
    )


def chosen(given: Any, p: int | None, usual: int = 3) -> Population:
    """An experiment's population, from a name, a (data, formula) pair or a Population."""
    if not isinstance(given, Population):
        given = population(given, p=usual if p is None and isinstance(given, str) else p)
    elif p is not None and p != given.p:
        raise RiskfitError(f"p is {quoted(str(p))}, but the population has {given.p} coefficients.")
    if given.best_risk <= 1e-24 * np.square(given.root @ given.best).sum():
        raise RiskfitError("A line fits this population exactly, so there is no risk to study.")
    assert isinstance(given, Population)
    return given


def one_predictor(given: Any, p: int | None) -> Population:
    """The chosen population, which must have an intercept and a single predictor."""
    found = chosen(given, p, 2)
    if found.p != 2 or not found.intercept:
        raise RiskfitError(
            "This experiment draws y against x, so its population needs an intercept and one "
            "predictor: p=2, or a formula such as 'y ~ x'."
        )
    return found
