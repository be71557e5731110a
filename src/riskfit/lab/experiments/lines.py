"""Experiments that fit lines to one sample of one predictor."""

from collections.abc import Callable
from functools import partial
from math import log, pi, sqrt
from typing import Any

import numpy as np
import polars as pl

from riskfit import fit_arrays
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, significant
from riskfit.lab.populations.base import Population, checked_size
from riskfit.lab.populations.choice import one_predictor
from riskfit.lab.result import Result, drawing, experiment, tracked
from riskfit.lab.theory import fitted
from riskfit.losses import Absolute, Exponential, Mismatch, Quartic, Squared, Threshold

# A population of one predictor, and a sample's x and y.
Sample = tuple[Population, Floats, Floats]

# In `likelihood`, the curve's loss can have a minimum for each sign of b. Each noise has its σ.
STARTS = np.array([[-1.0, -0.5], [-1.0, 0.5]])
NOISES = (("Gaussian", 0.5), ("Gaussian", 1.0), ("Gaussian", 5.0), ("Laplace", 1.0))


def one_sample(given: Any, p: int | None, n: object, usual: int, seed: int) -> Sample:
    """Without `n`, the `usual` size is doubled until both x and y vary."""
    population = one_predictor(given, p)
    for size in [usual << k for k in range(8)] if n is None else [n]:
        X, y = population.sample(checked_size(population, size, 4), seed)
        if np.ptp(X) and np.ptp(y):
            return population, X[:, 0], y
    raise RiskfitError(
        "x or y is the same in every row of this sample, so there is no line to draw. "
        "Use a larger sample or another seed."
    )


@experiment
def losses(
    population: Any = "skewed", *, p: int | None = None, n: int | None = None, seed: int = 0
) -> Result:
    """The six losses, and the line that each picks on one sample.

    The two losses with a scale take it from the best line's typical error, rounded.

    Example:
        >>> result = lab.losses(n=30)
        >>> result.table.columns[:3]
        ['loss', 'formula', 'intercept']
    """
    source, x, y = sample = one_sample(population, p, n, 60, seed)
    unit = float(f"{sqrt(source.best_risk):.1g}")
    six = {
        "r²": Squared(),
        "|r|": Absolute(),
        "r⁴": Quartic(),
        "exp|r|" if unit == 1 else f"exp|r/{unit:g}|": Exponential(unit),
        f"I(|r| > {unit / 2:g})": Threshold(unit / 2),
        "I(r ≠ 0)": Mismatch(),
    }
    rows = []
    for formula, loss in tracked(six.items(), len(six)):
        model = fit_arrays(x, y, loss=loss, seed=seed)
        heights = model.predict(x)
        above = np.mean(y - heights > 1e-9 * unit)
        rows.append((loss.text, formula, *model.coef, heights.mean(), above, model.risk.training))
    columns = ["loss", "formula", "intercept", "slope", "height", "share_above", "mean_loss"]
    table = pl.DataFrame(rows, columns, orient="row")
    low, *_, high = table[:-1].sort("height", maintain_order=True).to_dicts()
    exact = round(len(y) * (1 - table["mean_loss"][-1]))
    conclusion = (
        f"At the mean of x the first five lines run from {significant(low['height'])} "
        f"({low['loss']}, with {low['share_above']:.0%} of the rows above it) to "
        f"{significant(high['height'])} ({high['loss']}, with {high['share_above']:.0%} above), "
        f"while mismatch cares only that its line passes through {exact:,} of the rows."
    )
    facts = {"lowest": low["height"], "highest": high["height"]}
    draw = drawing("losses", sample, six, unit, table)
    title = f"Six losses on {len(y):,} rows from {source.name}"
    return Result(title, table, conclusion, facts, 2, draw, chart=(5.6, 4.8))


def mean_area(x: Floats, y: Floats, line: Floats) -> float:
    return float(np.mean(np.square(y - line[0] - line[1] * x)))


@experiment
def squares(
    population: Any = "gaussian", *, p: int | None = None, n: int | None = None, seed: int = 0
) -> Result:
    """Each residual as a true square, whose mean area is least at the fitted line.

    Example:
        >>> result = lab.squares()
        >>> result.table.columns[:3]
        ['line', 'intercept', 'slope']
    """
    source, x, y = sample = one_sample(population, p, n, 12, seed)
    fit, step = fitted(source, x[:, None], y), y.std() * 0.75
    tilt = np.array([-x.mean(), 1]) * step / x.std()
    lines = {
        "fitted": fit,
        "steeper": fit + tilt,
        "shallower": fit - tilt,
        "higher": fit + np.array([step, 0]),
        "flat": np.array([y.mean(), 0]),
        "population's best": source.best,
    }
    areas = {name: mean_area(x, y, line) for name, line in lines.items()}
    table = pl.DataFrame(
        [(name, *line, areas[name], source.risk(line)) for name, line in lines.items()],
        ["line", "intercept", "slope", "mean_area", "true_risk"],
        orient="row",
    )
    least, next_least = sorted(areas, key=areas.__getitem__)[:2]
    conclusion = (
        f"The mean area, which is the empirical risk, is least at the {least} line: "
        f"{significant(areas[least])}, against {significant(areas[next_least])} at the "
        f"{next_least} line. The fit's true risk is {significant(source.risk(fit))}."
    )
    facts = {"empirical_risk": areas["fitted"], "true_risk": source.risk(fit)}
    draw = drawing("squares", sample, fit, tilt)
    title = f"Squares on {len(y):,} rows from {source.name}"
    return Result(title, table, conclusion, facts, 3, draw, chart=(4.2, 4.2))


@experiment
def likelihood(
    population: Any = "skewed", *, p: int | None = None, n: int | None = None, seed: int = 0
) -> Result:
    """Maximum likelihood and least squares, by separate optimisers, for a line and a curve.

    x and y are standardised first, so that one curve and one set of σ suit any population.

    Example:
        >>> result = lab.likelihood()
        >>> result.table.columns[:3]
        ['predictor', 'objective', 'sigma']
    """
    from scipy import optimize

    source, x, y = one_sample(population, p, n, 80, seed)
    x, y = ((values - values.mean()) / values.std() for values in (x, y))

    def curve(theta: Floats, x: Floats) -> Floats:
        return np.asarray(theta[0] + np.exp(np.minimum(theta[1] * x, 100)))

    def line(theta: Floats, x: Floats) -> Floats:
        return np.asarray(theta[0] + theta[1] * x)

    search: Any = partial(optimize.least_squares, method="lm", ftol=1e-15, xtol=1e-15)
    searches = [search(lambda theta: curve(theta, x) - y, start) for start in STARTS]
    functions = {"a + b·x": line, "a + exp(b·x)": curve}
    least = [
        ("riskfit", fitted(source, x[:, None], y)),
        ("Levenberg-Marquardt", min(searches, key=lambda found: found.cost).x),
    ]
    rows: list[tuple[Any, ...]] = []
    for (name, function), (optimiser, reference) in zip(functions.items(), least, strict=True):
        rows.append((name, "squared loss", None, optimiser, *reference, None))
        for noise, sigma in NOISES:
            theta = _most_likely(function, noise, sigma, x, y)
            apart = np.abs(function(theta, x) - function(reference, x)).max()
            rows.append((name, noise, sigma, "Nelder-Mead", *theta, apart))
    columns = ["predictor", "objective", "sigma", "optimiser", "a", "b", "distance"]
    table = pl.DataFrame(rows, columns, orient="row")
    gaussian, laplace = (
        float(table.filter(objective=noise)["distance"].to_numpy().max())
        for noise in ("Gaussian", "Laplace")
    )
    conclusion = (
        "At every σ, for the line and the curve, the Gaussian likelihood's predictions are within "
        f"{significant(gaussian, 1)} of least squares', in standard deviations of y. The Laplace "
        f"likelihood's are up to {significant(laplace, 2)} away."
    )
    title = f"Likelihood and squared loss on {len(y):,} standardised rows from {source.name}"
    facts = {"gaussian_distance": gaussian, "laplace_distance": laplace}
    draw = drawing("likelihood", (source, x, y), functions, table)
    return Result(title, table, conclusion, facts, 3, draw)


def _most_likely(
    function: Callable[[Floats, Floats], Floats], noise: str, sigma: float, x: Floats, y: Floats
) -> Floats:
    """The parameters at which noise of this kind, with standard deviation σ, is most likely."""
    from scipy import optimize

    def cost(theta: Floats) -> float:
        residuals = y - function(theta, x)
        if noise == "Gaussian":
            return float(np.mean(np.square(residuals / sigma) / 2)) + log(sigma * sqrt(2 * pi))
        return float(np.mean(sqrt(2) * np.abs(residuals) / sigma)) + log(sigma * sqrt(2))

    def search(start: Floats) -> Floats:
        simplex = start + np.array([[0, 0], [0.2, 0], [0, 0.2]])
        options: Any = {"xatol": 1e-10, "fatol": 1e-14, "initial_simplex": simplex}
        return optimize.minimize(cost, start, method="Nelder-Mead", options=options).x

    # A simplex can collapse on a kink, so each search is restarted once.
    return min((search(search(start)) for start in STARTS), key=cost)


@experiment
def approximation(
    population: Any = "nonlinear", *, p: int | None = None, n: int | None = None, seed: int = 0
) -> Result:
    """E[y|x], the best line and a fitted line; risk as noise, approximation error and regret.

    Example:
        >>> result = lab.approximation()
        >>> result.table.columns[:3]
        ['predictor', 'adds', 'amount']
    """
    source, x, y = sample = one_sample(population, p, n, 20, seed)
    fit = fitted(source, x[:, None], y)
    noise, regret, risk = source.noise, source.regret(fit), source.risk(fit)
    missed = max(source.best_risk - noise, 0.0)
    table = pl.DataFrame(
        {
            "predictor": ["E[y|x]", "best line", "fitted line"],
            "adds": ["noise", "approximation error", "regret"],
            "amount": [noise, missed, regret],
            "risk": [noise, source.best_risk, risk],
        }
    )
    conclusion = (
        f"Of the fit's risk of {significant(risk)}, {noise / risk:.0%} is noise that nothing "
        f"removes, {missed / risk:.0%} is approximation error that only a richer class removes, "
        f"and {regret / risk:.0%} is regret that more rows remove."
    )
    facts = {"noise": noise, "approximation_error": missed, "regret": regret, "risk": risk}
    draw = drawing("approximation", sample, fit, table)
    title = f"The risk of a line fitted to {len(y):,} rows from {source.name}"
    return Result(title, table, conclusion, facts, 2, draw, chart=(5.6, 4.8))
