"""Least squares as a picture: the fitted line makes the squares' mean area least."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.choice import one_predictor
from riskfit.lab.result import Result, one_sample
from riskfit.lab.theory import fitted


def squares(
    population: Any = "gaussian", *, p: int | None = None, n: int | None = None, seed: int = 0
) -> Result:
    """Each residual as a true square, whose mean area is least at the fitted line.

    Args:
        population: A population's name, or a `Population`.
        p: With a name, the number of coefficients, which must be 2.
        n: The rows in a sample.
        seed: Fixes the samples.

    Returns:
        A `Result`, with the table, the conclusion and the figure.

    Example:
        >>> from riskfit import lab
        >>> result = lab.squares()
        >>> result.table.columns[:3]
        ['line', 'intercept', 'slope']
    """
    source = one_predictor(population, p)
    x, y = one_sample(source, n, 12, seed)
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
    areas = {name: _area(x, y, line) for name, line in lines.items()}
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
    draw = partial(_draw, source, x, y, fit, tilt)
    title = f"Squares on {len(y):,} rows from {source.name}"
    return Result(title, table, conclusion, facts, 3, draw, chart=(4.2, 4.2))


def _area(x: Floats, y: Floats, line: Floats) -> float:
    return float(np.mean(np.square(y - line[0] - line[1] * x)))


def _draw(source: Population, x: Floats, y: Floats, fit: Floats, tilt: Floats, axes: Any) -> None:
    from riskfit.lab import drawing
    from riskfit.show import style
    from riskfit.show.style import draw_squares

    lines = {"Shallower": fit - tilt, "Fitted": fit}
    heights = np.concatenate([y, *(line[0] + line[1] * x for line in lines.values())])
    margin = np.ptp(heights) * 0.15
    for ax, (name, line) in zip(axes, lines.items(), strict=False):
        draw_squares(ax, x, y, line[0] + line[1] * x)
        ax.set_ylim(heights.min() - margin, heights.max() + margin)
        title = f"{name}: mean area {significant(_area(x, y, line))}"
        style.set_labels(ax, title, *drawing.names(source))
    tilted = fit + np.linspace(-1.4, 1.4, 101)[:, None] * tilt
    axes[2].plot(tilted[:, 1], [_area(x, y, line) for line in tilted], color=style.INK)
    for (name, line), look in zip(lines.items(), drawing.LOOKS, strict=False):
        mark = look | {"linestyle": "none", "markersize": 9}
        axes[2].plot(line[1], _area(x, y, line), label=name, **mark)
    axes[2].set_ylim(bottom=0)
    style.set_labels(axes[2], "Turning the line about its centre", "Slope", "Mean area")
    style.add_legend(axes[2], loc="upper center", fontsize=9)
