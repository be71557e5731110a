"""Six losses, and the line that each picks on one sample."""

from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import polars as pl

from riskfit import fit_arrays
from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.choice import one_predictor
from riskfit.lab.result import Result, one_sample, tracked
from riskfit.losses import (
    Absolute,
    Exponential,
    Mismatch,
    Quartic,
    ResidualLoss,
    Squared,
    Threshold,
)


def losses(
    population: Any = "skewed", *, p: int | None = None, n: int | None = None, seed: int = 0
) -> Result:
    """The six losses, and the line that each picks on one sample.

    The two losses with a scale take it from the best line's typical error, rounded.

    Args:
        population: A population's name, or a `Population`.
        p: With a name, the number of coefficients, which must be 2.
        n: The rows in a sample.
        seed: Fixes the samples.

    Returns:
        A `Result`, with the table, the conclusion and the figure.

    Example:
        >>> from riskfit import lab
        >>> result = lab.losses(n=30)
        >>> result.table.columns[:3]
        ['loss', 'formula', 'intercept']
    """
    source = one_predictor(population, p)
    x, y = one_sample(source, n, 60, seed)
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
        fitted = model.predict(x)
        above = np.mean(y - fitted > 1e-9 * unit)
        rows.append((loss.text, formula, *model.coef, fitted.mean(), above, model.risk.training))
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
    draw = partial(_draw, source, x, y, six, unit, table)
    title = f"Six losses on {len(y):,} rows from {source.name}"
    return Result(title, table, conclusion, facts, 2, draw, chart=(5.6, 4.8))


def _draw(
    source: Population,
    x: Floats,
    y: Floats,
    six: dict[str, ResidualLoss],
    unit: float,
    table: pl.DataFrame,
    axes: Any,
) -> None:
    from riskfit.lab import drawing

    residuals = np.arange(-400, 401) / 200 * unit
    shapes = {
        formula: loss.value(residuals) / unit ** (loss.power or 0) for formula, loss in six.items()
    }
    # Mismatch is 0 at a single point, which is drawn as one.
    shapes["I(r ≠ 0)"][residuals == 0] = np.nan
    drawing.series(axes[0], residuals, shapes, marked=False)
    for height, fill in ((0, drawing.LOOKS[5]["color"]), (1, "white")):
        axes[0].plot(0, height, "o", color=drawing.LOOKS[5]["color"], markerfacecolor=fill)
    axes[0].set_ylim(-0.15, 4)
    scaled = "Loss" if unit == 1 else f"Loss, with r in units of {unit:g}"
    drawing.finish(axes[0], "Six losses", "Residual, r", scaled, 3)
    grid, lines = drawing.span(x), table.select("formula", "intercept", "slope").rows()
    drawing.points(axes[1], x, y)
    drawing.series(axes[1], grid, {name: a + b * grid for name, a, b in lines}, marked=False)
    axes[1].set_ylim(y.min() - np.ptp(y) / 10, y.max() + np.ptp(y) / 10)
    drawing.finish(axes[1], "The line that each picks", *drawing.names(source), 3)
