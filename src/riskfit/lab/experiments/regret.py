"""Regret's three terms and their sum, beside the estimate that one sample gives."""

from collections.abc import Sequence
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import polars as pl

from riskfit import fit_arrays
from riskfit.arrays import Floats
from riskfit.lab.populations.choice import chosen
from riskfit.lab.result import Result, checked_plan, checked_sizes, log_slope, repeated
from riskfit.lab.theory import RegretTerms, split_regret

SIZES = (50, 100, 200, 400, 800, 1600)
# Matplotlib's own maths, since few fonts put a hat on β.
TERMS = (
    r"Optimism  $L(\hat\beta) - \hat L(\hat\beta)$",
    r"Advantage  $\hat L(\hat\beta) - \hat L(\beta^*)$",
    r"Luck  $\hat L(\beta^*) - L(\beta^*)$",
    "Their sum, the regret",
)


def regret(
    population: Any = "nonlinear",
    *,
    p: int | None = None,
    sizes: Sequence[int] | int | None = None,
    replicates: int = 800,
    seed: int = 0,
) -> Result:
    """Regret's three terms and their sum against n, beside riskfit's one-sample estimate.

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
        >>> result = lab.regret(sizes=[50, 200], replicates=20)
        >>> result.table.columns[:3]
        ['n', 'optimism', 'advantage']
    """
    source = chosen(population, p)
    rows, (replicates, seed) = checked_sizes(source, sizes, SIZES), checked_plan(replicates, seed)

    def measure(X: Floats, y: Floats) -> list[float]:
        model = fit_arrays(X, y, intercept=source.intercept)
        terms = split_regret(source, X, y, model.coef)
        return [*terms, source.regret(model.coef), model.risk.regret]

    found = repeated(measure, source, rows, replicates, seed)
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
    return Result(title, table, conclusion, facts, 3, partial(_draw, rows, found))


def _draw(sizes: list[int], found: Floats, axes: Any) -> None:
    from riskfit.lab import drawing
    from riskfit.show import style

    means, typical = found.mean(axis=1).T, np.sqrt(np.square(found).mean(axis=1)).T
    axes[0].axhline(0, color=style.GREY, linewidth=1)
    drawing.series(axes[0], sizes, dict(zip(TERMS, means, strict=False)))
    drawing.size_axis(axes[0], sizes)
    drawing.finish(axes[0], "The three terms, on average", "Rows, n", "Mean over samples")
    named = {
        term.split("  ")[0] + (f", slope {log_slope(sizes, size):.2f}" * (len(sizes) > 1)): size
        for term, size in zip(TERMS, typical, strict=False)
    }
    drawing.rates(axes[1], sizes, named, "Their size in one sample", "Root mean square")
    low, high = np.quantile(found[..., 3], [0.1, 0.9], axis=1)
    label = "True regret, middle 80% of samples"
    axes[2].fill_between(sizes, low, high, color=style.SKY, alpha=0.3, linewidth=0, label=label)
    named = {"True regret, mean": means[3], "riskfit's estimate, mean": means[4]}
    drawing.rates(axes[2], sizes, named, "Estimating regret from one sample", "Regret")
