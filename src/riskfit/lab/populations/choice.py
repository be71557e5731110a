"""Turn what a user gives into a population. A table's rows are drawn with replacement."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats, Integers
from riskfit.design.feed import open_job
from riskfit.design.survey.learning import learn_designs
from riskfit.errors import RiskfitError, quoted
from riskfit.fit import least_squares
from riskfit.fitting.preparation import table_formula, training_reading, wanted_columns
from riskfit.lab.populations.base import Population, require_room
from riskfit.lab.populations.independent import custom_population, named_population
from riskfit.lab.populations.quadrature import Marginal, discrete
from riskfit.linalg.scaling import unscaled
from riskfit.model.record import Inputs
from riskfit.passes.block import Block, Layout


@dataclass(frozen=True, eq=False, repr=False)
class Resampled(Population):
    """Each row of `X` and `y` is equally likely."""

    X: Floats
    y: Floats

    @cached_property
    def noise(self) -> float:
        return float(np.mean(np.square(self.y - self.mean(self.X))))

    @property
    def marginal(self) -> Marginal:
        values, counts = np.unique(self.X[:, 0], return_counts=True)
        return discrete(values, counts / len(self.y))

    def mean(self, X: Floats) -> Floats:
        _, starts, counts, responses = self._groups
        return np.asarray(np.add.reduceat(responses, starts) / counts)[self._find(X)]

    def respond(self, random: Generator, X: Floats) -> Floats:
        (_, starts, counts, responses), groups = self._groups, self._find(X)
        return responses.take(starts[groups] + random.integers(counts[groups]))

    def draw(self, random: Generator, n: int) -> tuple[Floats, Floats]:
        rows = random.integers(len(self.y), size=n)
        return self.X[rows], self.y[rows]

    @cached_property
    def _groups(self) -> tuple[Any, Integers, Integers, Floats]:
        """The distinct rows of X, where each starts among the sorted responses, and its count."""
        keys = _keys(self.X)
        order = keys.argsort(kind="stable")
        return *np.unique(keys[order], return_index=True, return_counts=True), self.y[order]

    def _find(self, X: Floats) -> Integers:
        known, keys = self._groups[0], _keys(X)
        places: Integers = known.searchsorted(keys).clip(max=len(known) - 1)
        if (known[places] != keys).any():
            raise RiskfitError("A table gives y a distribution only at its own rows' values of x.")
        return places


def _keys(X: Floats) -> Any:
    """Each row as one sortable value. Adding zero makes -0.0 the same as 0.0."""
    return np.ascontiguousarray(X + 0.0).view(f"V{8 * X.shape[1]}")[:, 0]


def table_population(data: Any, text: str, encoding: str) -> Resampled:
    """The population of the rows and columns that `fit` would use, less any aliased column."""
    inputs = Inputs(encoding=encoding)
    with open_job(data, wanted_columns([text], inputs), encoding) as job:
        formulas = [table_formula(job, text, inputs)]
        learned = learn_designs(job, formulas, training_reading(formulas, inputs))
        design = learned.designs[0]
        require_room(learned.survey.used, len(design.names))
        blocks = learned.rows(job, design).collect(partial(_matrix, design.layout), "Reading")
    table, intercept = np.concatenate(blocks), design.layout.intercept
    Z, y = table[:, :-1], table[:, -1].copy()
    if Z.shape[1] == intercept:
        raise RiskfitError("The formula needs a predictor.")
    best = least_squares(Z[:, intercept:], y, intercept=intercept)
    kept = ~np.isnan(best)
    if kept.sum() == intercept:
        raise RiskfitError("The formula needs a predictor that is not constant.")
    Z, best = Z[:, kept], best[kept]
    return Resampled(
        " ".join(text.split()),
        tuple(name for name, keep in zip(design.names, kept, strict=True) if keep),
        design.formula.response.label,
        intercept,
        best,
        float(np.mean(np.square(y - Z @ best))),
        np.linalg.qr(Z, mode="r") / np.sqrt(len(y)),
        Z[:, intercept:],
        y,
    )


def _matrix(layout: Layout, block: Block) -> Floats:
    """The design's columns in the formula's order, and then the response."""
    return unscaled(layout, block).written(block)[:, [*layout.places, -1]]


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
