"""The sample moments converge to the population's, and the coefficients with them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.choice import chosen
from riskfit.lab.result import Result, checked_plan, checked_sizes, log_slope, repeated
from riskfit.lab.theory import fitted

SIZES = (50, 200, 800, 3200, 12800)
PARTS = {"xx": "X'X/n", "xy": "X'y/n", "coefficients": "Coefficients"}
MOST_PATHS = 4


def consistency(
    population: Any = "nonlinear",
    *,
    p: int | None = None,
    sizes: Sequence[int] | int | None = None,
    replicates: int = 400,
    seed: int = 0,
) -> Result:
    """X'X/n, X'y/n and the coefficients converging, with the measured rate.

    Args:
        population: A population's name, or a `Population`.
        p: With a name, the number of coefficients, counting the intercept.
        sizes: The rows in a sample: one number, or several.
        replicates: How many samples are drawn of each size.
        seed: Fixes the samples.

    Returns:
        A `Result`, with the table, the conclusion and the figure.

    Example:
        >>> from riskfit import lab
        >>> result = lab.consistency(sizes=[50, 200], replicates=20)
        >>> result.table.columns[:3]
        ['n', 'xx_error', 'xy_error']
    """
    source = chosen(population, p)
    rows, (replicates, seed) = checked_sizes(source, sizes, SIZES), checked_plan(replicates, seed)
    moments = source.moments

    def squared_distances(X: Floats, y: Floats) -> list[float]:
        Z, n = source.design(X), len(y)
        errors = (
            Z.T @ Z / n - moments,
            y @ Z / n - moments @ source.best,
            fitted(source, X, y) - source.best,
        )
        return [np.square(error).sum() for error in errors]

    typical = np.sqrt(repeated(squared_distances, source, rows, replicates, seed).mean(axis=1)).T
    table = pl.DataFrame(
        {"n": rows} | {f"{part}_error": error for part, error in zip(PARTS, typical, strict=True)}
    )
    slopes = [log_slope(rows, error) for error in typical]
    conclusion = (
        f"At {rows[-1]:,} rows the coefficients are typically {significant(typical[2, -1], 2)} "
        "from the best line's."
    )
    if len(rows) > 1:
        conclusion += (
            " On log-log axes the errors have slopes of {:.2f} for X'X/n, {:.2f} for X'y/n and "
            "{:.2f} for the coefficients; theory gives -0.5, whether or not E[y|x] is a line."
        ).format(*slopes)
    facts = {f"{part}_slope": slope for part, slope in zip(PARTS, slopes, strict=True)}
    title = (
        f"Root mean squared distance from the limit, over {replicates:,} samples of each size "
        f"from {source.name}"
    )
    draw = partial(_draw, source, rows, typical, slopes, seed)
    return Result(title, table, conclusion, facts, 2, draw, chart=(5.6, 4.8))


def _draw(
    source: Population, sizes: list[int], typical: Floats, slopes: list[float], seed: int, axes: Any
) -> None:
    from riskfit.lab import drawing
    from riskfit.show import style

    X, y = source.sample(sizes[-1], seed)
    counts = np.unique(np.geomspace(min(5 * source.p, sizes[0]), sizes[-1], 120).astype(int))
    paths = np.array([fitted(source, X[:n], y[:n]) - source.best for n in counts]).T
    # The space keeps Matplotlib from hiding a name that starts with an underscore.
    named = {
        f" {style.literal(term, 24)}, best {significant(best)}": path
        for term, best, path in zip(source.terms[:MOST_PATHS], source.best, paths, strict=False)
    }
    axes[0].axhline(0, color=style.GREY)
    drawing.series(axes[0], counts, named, marked=False)
    drawing.size_axis(axes[0], sizes)
    drawing.finish(axes[0], "One sample, as it grows", "Rows, n", "Coefficient minus the best")
    named = {
        name + (f", slope {slope:.2f}" if len(sizes) > 1 else ""): error
        for name, slope, error in zip(PARTS.values(), slopes, typical, strict=True)
    }
    drawing.rates(axes[1], sizes, named, "Over many samples", "Typical distance from the limit")
