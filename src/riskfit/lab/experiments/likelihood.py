"""The Gaussian likelihood and squared loss choose the same predictor. Laplace's does not."""

from collections.abc import Callable
from functools import partial
from math import log, pi, sqrt
from typing import Any

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.choice import one_predictor
from riskfit.lab.result import Result, one_sample
from riskfit.lab.theory import fitted

MeanFunction = Callable[[Floats, Floats], Floats]
Density = Callable[[Floats, float], float]

DEVIATIONS = (0.5, 1.0, 5.0)
# The curve's loss can have a minimum for each sign of b.
STARTS = np.array([[-1.0, -0.5], [-1.0, 0.5]])
LINE, CURVE, SQUARED = "a + b·x", "a + exp(b·x)", "squared loss"


def _line(theta: Floats, x: Floats) -> Floats:
    return np.asarray(theta[0] + theta[1] * x)


def _curve(theta: Floats, x: Floats) -> Floats:
    return np.asarray(theta[0] + np.exp(np.minimum(theta[1] * x, 100)))


def _gaussian(residuals: Floats, sigma: float) -> float:
    """The mean log density of normal noise with standard deviation σ."""
    return float(np.mean(-np.square(residuals / sigma) / 2)) - log(sigma * sqrt(2 * pi))


def _laplace(residuals: Floats, sigma: float) -> float:
    """The mean log density of Laplace noise with standard deviation σ."""
    return float(np.mean(-sqrt(2) * np.abs(residuals) / sigma)) - log(sigma * sqrt(2))


MEAN_FUNCTIONS: dict[str, MeanFunction] = {LINE: _line, CURVE: _curve}


def likelihood(
    population: Any = "skewed", *, p: int | None = None, n: int | None = None, seed: int = 0
) -> Result:
    """Maximum likelihood and least squares, by separate optimisers, for a line and a curve.

    x and y are standardised first, so that one curve and one set of σ suit any population.

    Args:
        population: A population's name, or a `Population`.
        p: With a name, the number of coefficients, which must be 2.
        n: The rows in a sample.
        seed: Fixes the samples.

    Returns:
        A `Result`, with the table, the conclusion and the figure.

    Example:
        >>> from riskfit import lab
        >>> result = lab.likelihood()
        >>> result.table.columns[:3]
        ['predictor', 'objective', 'sigma']
    """
    from scipy import optimize

    source = one_predictor(population, p)
    x, y = ((values - values.mean()) / values.std() for values in one_sample(source, n, 80, seed))

    def residuals(theta: Floats) -> Floats:
        return np.asarray(_curve(theta, x) - y)

    searches = [
        optimize.least_squares(residuals, start, method="lm", ftol=1e-15, xtol=1e-15)
        for start in STARTS
    ]
    least = {
        LINE: ("riskfit", fitted(source, x[:, None], y)),
        CURVE: ("Levenberg-Marquardt", min(searches, key=lambda found: found.cost).x),
    }
    densities = [*(("Gaussian", _gaussian, s) for s in DEVIATIONS), ("Laplace", _laplace, 1.0)]
    rows: list[tuple[Any, ...]] = []
    for name, function in MEAN_FUNCTIONS.items():
        optimiser, reference = least[name]
        rows.append((name, SQUARED, None, optimiser, *reference, None))
        for noise, density, sigma in densities:
            theta = _most_likely(function, density, sigma, x, y)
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
    return Result(title, table, conclusion, facts, 3, partial(_draw, source, x, y, table))


def _most_likely(
    function: MeanFunction, density: Density, sigma: float, x: Floats, y: Floats
) -> Floats:
    from scipy import optimize

    def cost(theta: Floats) -> float:
        return -density(y - function(theta, x), sigma)

    def search(start: Floats) -> Floats:
        simplex = start + np.array([[0, 0], [0.2, 0], [0, 0.2]])
        options: Any = {"xatol": 1e-10, "fatol": 1e-14, "initial_simplex": simplex}
        return optimize.minimize(cost, start, method="Nelder-Mead", options=options).x

    # A simplex can collapse on a kink, so each search is restarted once.
    return min((search(search(start)) for start in STARTS), key=cost)


def _draw(source: Population, x: Floats, y: Floats, table: pl.DataFrame, axes: Any) -> None:
    from riskfit.lab import drawing
    from riskfit.show import style

    grid, labels = drawing.span(x), [f"{name}, standardised" for name in drawing.names(source)]
    looks = {
        SQUARED: ("Least squares", style.SKY, "-", 5.0),
        "Gaussian": ("Gaussian likelihood, any σ", style.INK, "--", 1.6),
        "Laplace": ("Laplace likelihood", style.VERMILION, "-.", 1.9),
    }
    for ax, (name, function) in zip(axes, MEAN_FUNCTIONS.items(), strict=False):
        drawing.points(ax, x, y)
        for objective, (label, colour, dashes, width) in looks.items():
            theta = table.filter(predictor=name, objective=objective).select("a", "b").to_numpy()
            heights = function(theta[0], grid)
            ax.plot(grid, heights, dashes, color=colour, linewidth=width, label=label)
        drawing.finish(ax, f"Predictor {name}", labels[0], labels[1])
    a, b = table.select("a", "b").row(0)
    slopes = b + np.linspace(-0.5, 0.5, 201)
    profiles = {}
    for sigma in DEVIATIONS:
        logs = len(x) * np.array([_gaussian(y - a - slope * x, sigma) for slope in slopes])
        profiles[f"σ = {sigma:g}"] = np.exp(logs - logs.max())
    drawing.series(axes[2], slopes, profiles, marked=False)
    axes[2].axvline(b, color=style.SKY, linewidth=5, zorder=1, label="Least squares")
    title = "σ changes the width, not the peak"
    drawing.finish(axes[2], title, "The line's slope, b", "Gaussian likelihood / its maximum", 2)
