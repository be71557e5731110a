"""Noise, approximation error and regret as the class grows, beside riskfit's estimates of them."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from riskfit import fit, fit_arrays
from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.populations.base import checked_size
from riskfit.lab.populations.choice import one_predictor
from riskfit.lab.result import Result, checked_plan, repeated
from riskfit.lab.theory import checked_degree, polynomials

PARTS = {"noise": "Noise", "approximation": "Approximation error", "regret": "Regret"}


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

    Args:
        population: A population's name, or a `Population`.
        p: With a name, the number of coefficients, which must be 2.
        n: The rows in a sample.
        degree: The highest degree, at most 20.
        replicates: How many samples are drawn.
        seed: Fixes the samples.

    Returns:
        A `Result`, with the table, the conclusion and the figure.

    Example:
        >>> from riskfit import lab
        >>> result = lab.headroom(degree=3, replicates=3)
        >>> result.table.columns[:3]
        ['degree', 'noise', 'estimated_noise']
    """
    source, (replicates, seed) = one_predictor(population, p), checked_plan(replicates, seed)
    degree = checked_degree(degree)
    n, classes = checked_size(source, n, 2 * degree + 6), polynomials(source, degree)

    def measure(X: Floats, y: Floats) -> list[list[float]]:
        ceiling = fit("y ~ x", {"x": X[:, 0], "y": y}, flexible=True).risk.estimate
        found, columns = [], classes.basis(X[:, 0])
        for size in range(2, degree + 2):
            model = fit_arrays(columns[:, 1:size], y)
            regret = np.square(np.nan_to_num(model.coef) - classes.best[:size]).sum()
            found.append([ceiling, model.risk.best - ceiling, regret, model.risk.regret])
        return found

    found = np.nanmean(repeated(measure, source, [n], replicates, seed)[0], axis=0).T
    missed = classes.floors[1:] - source.noise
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
    risks = classes.floors[1:] + found[2]
    line = {name: significant(value) for name, value in table.row(0, named=True).items()}
    facts = {"best_degree": int(risks.argmin()) + 1, "least_risk": float(risks.min())}
    conclusion = (
        f"Risk is least at degree {facts['best_degree']}, at {significant(risks.min())}. A line "
        f"has an approximation error of {line['approximation']}, which riskfit puts at "
        f"{line['estimated_approximation']} or more. The noise is {line['noise']}, and riskfit "
        f"puts it at {line['estimated_noise']} or less."
    )
    title = f"Polynomials on {n:,} rows from {source.name}: means over {replicates:,} samples"
    return Result(title, table, conclusion, facts, 3, partial(_draw, table))


def _draw(table: pl.DataFrame, axes: Any) -> None:
    from riskfit.lab import drawing

    degrees = table["degree"].to_list()
    axes[1].sharey(axes[0])
    titles = {"": "What the risk is made of", "estimated_": "riskfit's estimates"}
    for ax, (prefix, title) in zip(axes, titles.items(), strict=False):
        below = np.zeros(len(degrees))
        for (part, label), look in zip(PARTS.items(), drawing.RISK_PARTS, strict=True):
            heights = table[prefix + part].to_numpy()
            ax.bar(degrees, heights, 0.7, bottom=below, label=label, **look)
            below = below + heights
        ax.grid(visible=False, axis="x")
        drawing.finish(ax, title, "Degree", "Mean risk", 2)
    named = {
        f"{PARTS[part]}{ending}": table[prefix + part].to_numpy()
        for part in ("approximation", "regret")
        for prefix, ending in (("", ""), ("estimated_", ", estimated"))
    }
    drawing.series(axes[2], degrees, named)
    drawing.finish(axes[2], "One falls as the other rises", "Degree", "Risk above the noise")
    for ax in axes:
        drawing.degree_axis(ax, degrees)
