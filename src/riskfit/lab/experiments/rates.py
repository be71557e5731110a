"""Experiments that measure how fast a fit approaches the best line as the sample grows."""

from collections.abc import Sequence
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import polars as pl

from riskfit import fit_arrays
from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.populations.choice import chosen
from riskfit.lab.result import (
    Result,
    checked_plan,
    checked_sizes,
    drawing,
    experiment,
    generator,
    log_slope,
    repeated,
)
from riskfit.lab.theory import RegretTerms, checked_radius, fitted, make_gap, split_regret


@experiment
def consistency(
    population: Any = "nonlinear",
    *,
    p: int | None = None,
    sizes: Sequence[int] | int | None = None,
    replicates: int = 400,
    seed: int = 0,
) -> Result:
    """X'X/n, X'y/n and the coefficients converging, with the measured rate.

    Example:
        >>> result = lab.consistency(sizes=[50, 200], replicates=20)
        >>> result.table.columns[:3]
        ['n', 'xx_error', 'xy_error']
    """
    source = chosen(population, p)
    rows = checked_sizes(source, sizes, (50, 200, 800, 3200, 12800))
    replicates, seed = checked_plan(replicates, seed)
    moments, parts = source.moments, ("xx", "xy", "coefficients")

    def squared_distances(X: Floats, y: Floats) -> list[float]:
        Z, n = source.design(X), len(y)
        errors = (
            Z.T @ Z / n - moments,
            y @ Z / n - moments @ source.best,
            fitted(source, X, y) - source.best,
        )
        return [np.square(error).sum() for error in errors]

    typical = np.sqrt(repeated(source, rows, replicates, seed, squared_distances).mean(axis=1)).T
    errors = {f"{part}_error": error for part, error in zip(parts, typical, strict=True)}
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
    facts = {f"{part}_slope": slope for part, slope in zip(parts, slopes, strict=True)}
    title = (
        f"Root mean squared distance from the limit, over {replicates:,} samples of each size "
        f"from {source.name}"
    )
    draw = drawing("consistency", source, rows, typical, seed)
    return Result(
        title, pl.DataFrame({"n": rows} | errors), conclusion, facts, 2, draw, chart=(5.6, 4.8)
    )


@experiment
def regret(
    population: Any = "nonlinear",
    *,
    p: int | None = None,
    sizes: Sequence[int] | int | None = None,
    replicates: int = 800,
    seed: int = 0,
) -> Result:
    """Regret's three terms and their sum against n, beside riskfit's one-sample estimate.

    Example:
        >>> result = lab.regret(sizes=[50, 200], replicates=20)
        >>> result.table.columns[:3]
        ['n', 'optimism', 'advantage']
    """
    source = chosen(population, p)
    rows = checked_sizes(source, sizes, (50, 100, 200, 400, 800, 1600))
    replicates, seed = checked_plan(replicates, seed)

    def measure(X: Floats, y: Floats) -> list[float]:
        model = fit_arrays(X, y, intercept=source.intercept)
        terms = split_regret(source, X, y, model.coef)
        return [*terms, source.regret(model.coef), model.risk.regret]

    found = repeated(source, rows, replicates, seed, measure)
    *terms, true, estimate = found.mean(axis=1).T
    table = pl.DataFrame(
        {"n": rows}
        | dict(zip(RegretTerms._fields, terms, strict=True))
        | {"regret": true, "regret_error": found[..., 3].std(axis=1, ddof=1) / sqrt(replicates)}
        | {"estimate": estimate, "ratio": estimate / true}
    )
    slope, ratios = log_slope(rows, true), table["ratio"].to_numpy()
    rate, ratio = "Averaged", f"{ratios[0]:.2f}"
    if len(rows) > 1:
        rate = f"Mean regret has slope {slope:.2f} on log-log axes, where theory gives -1. Averaged"
        ratio = f"{ratios.min():.2f} to {ratios.max():.2f}"
    conclusion = f"{rate} over samples, riskfit's estimate is {ratio} times the true mean regret."
    facts = {
        "slope": slope,
        "largest_advantage": float(found[..., 1].max()),
        "largest_rounding": float(np.abs(found[..., :3].sum(axis=2) - found[..., 3]).max()),
    }
    title = f"Means over {replicates:,} samples of each size from {source.name}, p = {source.p}"
    return Result(title, table, conclusion, facts, 3, drawing("regret", rows, found))


@experiment
def uniform(
    population: Any = "nonlinear",
    *,
    p: int | None = None,
    sizes: Sequence[int] | int | None = None,
    replicates: int = 300,
    radius: float | None = None,
    seed: int = 0,
) -> Result:
    """The gap between empirical and true risk over a ball, and the bound on regret.

    The ball is centred on the best coefficients. Left out, its radius just holds every fit.

    Example:
        >>> result = lab.uniform(sizes=[50, 200], replicates=20)
        >>> result.table.columns[:3]
        ['n', 'gap_at_best', 'gap_at_fit']
    """
    source = chosen(population, p, 2)
    rows = checked_sizes(source, sizes, (30, 100, 300, 1000, 3000))
    replicates, seed = checked_plan(replicates, seed)
    reach = None if radius is None else checked_radius(radius)

    def at_fit(X: Floats, y: Floats) -> list[float]:
        gap, coef = make_gap(source, X, y), fitted(source, X, y)
        step = coef - source.best
        return [abs(gap.constant), abs(float(gap.at(step))), source.regret(coef), sqrt(step @ step)]

    over_samples = partial(repeated, source, rows, replicates, seed)
    best, fit, regret, distance = np.moveaxis(over_samples(at_fit), 2, 0)
    ball = float(distance.max()) if reach is None else reach
    widest = over_samples(lambda X, y: make_gap(source, X, y).supremum(ball))
    inside = distance <= ball
    columns = {"gap_at_best": best, "gap_at_fit": fit, "supremum": widest}
    columns |= {"bound": 2 * widest, "regret": regret}
    table = pl.DataFrame(
        {"n": rows}
        | {name: np.median(values, axis=1) for name, values in columns.items()}
        | {"fit_in_ball": inside.mean(axis=1)}
    )
    held, slope = (regret <= 2 * widest)[inside], log_slope(rows, table["supremum"].to_numpy())
    looseness = float(np.median(2 * widest / regret))
    conclusion = (
        f"Regret was at most twice the supremum in {held.sum():,} of the {len(held):,} samples "
        f"whose fit lay in the ball, and that bound was typically {significant(looseness, 2)} "
        "times the regret."
    )
    if len(rows) > 1:
        conclusion += f" The supremum has slope {slope:.2f} on log-log axes; theory gives -0.5."
    facts = {"radius": ball, "slope": slope, "looseness": looseness}
    facts |= {"fits_in_ball": len(held), "bound_held": int(held.sum())}
    title = (
        f"|Empirical risk - risk| within {significant(ball)} of the best coefficients: medians "
        f"over {replicates:,} samples of each size from {source.name}"
    )
    # The picture is of an ordinary sample: the one whose fit is at the median distance.
    ordinary = generator(seed, rows[0], int(distance[0].argsort()[replicates // 2]))
    draw = drawing("uniform", source, *source.draw(ordinary, rows[0]), ball, table)
    return Result(title, table, conclusion, facts, 3, draw, chart=(4.5, 4.9))
