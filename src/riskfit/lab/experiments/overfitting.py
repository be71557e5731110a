"""Polynomials of rising degree: the uniform gap opens, and ridge closes it again."""

from collections.abc import Callable
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import polars as pl

from riskfit import fit_arrays
from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.populations.base import Population, checked_size
from riskfit.lab.populations.choice import one_predictor
from riskfit.lab.result import Result, checked_plan, generator, repeated
from riskfit.lab.theory import checked_degree, gap_from, polynomials

COLUMNS = ("training", "estimated", "true", "ridge_true", "gap", "gap_to_fit", "gap_to_ridge")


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

    Args:
        population: A population's name, or a `Population`.
        p: With a name, the number of coefficients, which must be 2.
        n: The rows in a sample.
        degree: The highest degree, at most 20.
        replicates: How many samples are drawn of each size.
        seed: Fixes the samples.

    Returns:
        A `Result`, with the table, the conclusion and the figure.

    Example:
        >>> from riskfit import lab
        >>> result = lab.overfitting(degree=3, replicates=5)
        >>> result.table.columns[:3]
        ['degree', 'training', 'estimated']
    """
    source, (replicates, seed) = one_predictor(population, p), checked_plan(replicates, seed)
    degree = checked_degree(degree)
    n, classes = checked_size(source, n, degree + 3), polynomials(source, degree)
    basis, best, floors = classes.basis, classes.best, classes.floors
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

    found = repeated(measure, source, [n], replicates, seed)[0]
    medians = np.median(found, axis=0).T
    table = pl.DataFrame(
        {"degree": range(1, degree + 1), **dict(zip(COLUMNS, medians, strict=True))}
    )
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
    draw = partial(_draw, source, *source.draw(ordinary, n), basis, radius, table)
    facts = {"best_degree": least["degree"], "radius": radius}
    return Result(title, table, conclusion, facts, 3, draw)


def _draw(
    source: Population,
    X: Floats,
    y: Floats,
    basis: Callable[[Floats], Floats],
    radius: float,
    table: pl.DataFrame,
    axes: Any,
) -> None:
    from riskfit.lab import drawing
    from riskfit.show import style

    degrees, grid = table["degree"].to_list(), np.unique(np.append(source.sample(2000)[0], X))
    drawing.points(axes[0], X[:, 0], y)
    curves = {
        label: fit_arrays(basis(X[:, 0])[:, 1:], y, penalty=kind).predict(basis(grid)[:, 1:])
        for label, kind in (("Least squares", None), ("Ridge", "ridge"))
    }
    drawing.series(axes[0], grid, curves, marked=False)
    axes[0].plot(grid, source.mean(grid[:, None]), ":", color=style.INK, label="E[y|x]")
    axes[0].locator_params(nbins=6)
    axes[0].set_ylim(y.min() - np.ptp(y) / 3, y.max() + np.ptp(y) / 3)
    drawing.finish(axes[0], f"One sample, degree {degrees[-1]}", *drawing.names(source))
    risks = {"true": "True", "ridge_true": "True, with ridge"}
    risks |= {"training": "Training", "estimated": "Estimated"}
    gaps = {"gap_to_fit": "Ball that reaches the least-squares fit"}
    gaps |= {"gap_to_ridge": "Ball that reaches the ridge fit"}
    gaps |= {"gap": f"Ball of fixed radius {significant(radius, 2)}"}
    charts = [("Risk", "Median risk", risks, 2), ("The uniform gap", "Median supremum", gaps, 1)]
    for ax, (title, label, names, columns) in zip(axes[1:], charts, strict=True):
        drawing.series(ax, degrees, {text: table[name].to_numpy() for name, text in names.items()})
        drawing.log_axis(ax)
        drawing.degree_axis(ax, degrees)
        drawing.finish(ax, title, "Degree", label, columns)
