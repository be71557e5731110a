"""A fit's risk, split into noise, approximation error and regret."""

from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.choice import one_predictor
from riskfit.lab.result import Result, one_sample
from riskfit.lab.theory import fitted

SLICES = (0.025, 0.16, 0.5, 0.84, 0.975)


def approximation(
    population: Any = "nonlinear", *, p: int | None = None, n: int | None = None, seed: int = 0
) -> Result:
    """E[y|x], the best line and a fitted line; risk as noise, approximation error and regret.

    Args:
        population: A population's name, or a `Population`.
        p: With a name, the number of coefficients, which must be 2.
        n: The rows in a sample.
        seed: Fixes the samples.

    Returns:
        A `Result`, with the table, the conclusion and the figure.

    Example:
        >>> from riskfit import lab
        >>> result = lab.approximation()
        >>> result.table.columns[:3]
        ['predictor', 'adds', 'amount']
    """
    source = one_predictor(population, p)
    x, y = one_sample(source, n, 20, seed)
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
    draw = partial(_draw, source, x, y, fit, table)
    title = f"The risk of a line fitted to {len(y):,} rows from {source.name}"
    return Result(title, table, conclusion, facts, 2, draw, chart=(5.6, 4.8))


def _draw(
    source: Population, x: Floats, y: Floats, fit: Floats, table: pl.DataFrame, axes: Any
) -> None:
    from riskfit.lab import drawing
    from riskfit.show import style

    ax, random = axes[0], np.random.default_rng(0)
    # Drawn values serve as the grid, because a table or a dummy has no others.
    drawn = np.sort(source.draw(random, 20_000)[0][:, 0])
    grid = np.unique(np.append(drawn[100:-100:20], x))
    places = np.unique(np.quantile(drawn, SLICES, method="nearest"))
    for place in places:
        draws = source.respond(random, np.full((200_000, 1), place))
        heights, density = _slice(draws, sqrt(source.best_risk) / 4)
        label = "Density of y at this x" if place == places[0] else None
        edge = place + density * np.ptp(grid) / 12
        ax.fill_betweenx(heights, place, edge, color=style.SKY, alpha=0.5, lw=0, label=label)
    drawing.points(ax, x, y)
    ax.collections[-1].set_label("Sample")
    ax.plot(grid, source.mean(grid[:, None]), color=style.BLUE, linewidth=2.2, label="E[y|x]")
    for label, line, colour, dashes in (
        ("Best line", source.best, style.INK, "--"),
        ("Fitted line", fit, style.VERMILION, "-."),
    ):
        ax.plot(grid, line[0] + line[1] * grid, dashes, color=colour, linewidth=2, label=label)
    drawing.finish(ax, "The population, and three predictors", *drawing.names(source), 3)

    names, below = [name[0].upper() + name[1:] for name in table["predictor"]], 0.0
    for first, (_, part, amount, _) in enumerate(table.rows()):
        label = f"{part.capitalize()} {significant(amount)}"
        axes[1].bar(
            names[first:], amount, 0.6, bottom=below, label=label, **drawing.RISK_PARTS[first]
        )
        below += amount
        place = {"xytext": (0, 3), "textcoords": "offset points", "ha": "center"}
        axes[1].annotate(significant(below), (first, below), color=style.INK, **place)
    axes[1].set_ylim(0, below * 1.1)
    axes[1].grid(visible=False, axis="x")
    drawing.finish(axes[1], "What each one's risk is made of", "Predictor", "Risk", 2)


def _slice(draws: Floats, margin: float) -> tuple[Floats, Floats]:
    """A lightly smoothed histogram, with its peak at 1."""
    low, high = np.quantile(draws, [0.002, 0.998])
    counts, edges = np.histogram(draws, 80, (low - margin, high + margin))
    smooth = np.convolve(counts, [1, 2, 3, 2, 1], "same")
    return (edges[1:] + edges[:-1]) / 2, smooth / smooth.max()
