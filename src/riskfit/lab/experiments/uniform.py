"""The gap between empirical and true risk over a ball, and the bound that it puts on regret."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.choice import chosen
from riskfit.lab.result import Result, checked_plan, checked_sizes, generator, log_slope, repeated
from riskfit.lab.theory import checked_radius, fitted, make_gap

SIZES = (30, 100, 300, 1000, 3000)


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

    Args:
        population: A population's name, or a `Population`.
        p: With a name, the number of coefficients, counting the intercept.
        sizes: The rows in a sample: one number, or several.
        replicates: How many samples are drawn of each size.
        radius: The ball's radius, about the best coefficients.
        seed: Fixes the samples.

    Returns:
        A `Result`, with the table, the conclusion and the figure.

    Example:
        >>> from riskfit import lab
        >>> result = lab.uniform(sizes=[50, 200], replicates=20)
        >>> result.table.columns[:3]
        ['n', 'gap_at_best', 'gap_at_fit']
    """
    source = chosen(population, p, 2)
    rows, (replicates, seed) = checked_sizes(source, sizes, SIZES), checked_plan(replicates, seed)
    reach = None if radius is None else checked_radius(radius)

    def at_fit(X: Floats, y: Floats) -> list[float]:
        gap, coef = make_gap(source, X, y), fitted(source, X, y)
        step = coef - source.best
        return [
            abs(gap.constant),
            abs(float(gap.at(step))),
            source.regret(coef),
            float(step @ step),
        ]

    best, fit, regret, distance = repeated(at_fit, source, rows, replicates, seed).transpose(
        2, 0, 1
    )
    distance = np.sqrt(distance)
    ball = float(distance.max()) if reach is None else reach
    widest = repeated(
        lambda X, y: make_gap(source, X, y).supremum(ball), source, rows, replicates, seed
    )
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
    draw = partial(_draw, source, *source.draw(ordinary, rows[0]), ball, table)
    return Result(title, table, conclusion, facts, 3, draw, chart=(4.5, 4.9))


def _draw(
    source: Population, X: Floats, y: Floats, radius: float, table: pl.DataFrame, axes: Any
) -> None:
    from matplotlib.patches import Circle

    from riskfit.lab import drawing
    from riskfit.show import style

    gap, fit = make_gap(source, X, y), fitted(source, X, y) - source.best
    widest = gap.widest(radius)
    if source.p == 2:
        plane, origin, labels = np.eye(2), source.best, list(map(style.literal, source.terms))
        labels[1] = "Slope" if source.intercept else labels[1]
    else:
        # The plane through the best, the fit and the widest gap, or a line if p is 1.
        plane = np.linalg.qr(np.column_stack([fit, widest]))[0].T
        plane, origin = np.pad(plane, ((0, 2 - len(plane)), (0, 0))), np.zeros(2)
        labels = ["Along the line from the best to the fit", "Across it, through the widest gap"]
    reach = 1.05 * max(radius, float(np.linalg.norm(fit)))
    grid = np.stack(np.meshgrid(*[np.linspace(-reach, reach, 121)] * 2), axis=-1)
    steps, (across, up) = grid @ plane, (grid + origin).transpose(2, 0, 1)
    risk, gaps = source.best_risk + np.square(steps @ source.root.T).sum(axis=-1), gap.at(steps)
    within = np.linalg.norm(grid, axis=-1) <= max(radius, reach / 10)
    levels = np.unique(np.quantile(risk[within], [0.1, 0.4, 0.8]))
    layers = [
        [],
        [axes[1].contourf(across, up, np.abs(gaps), _levels(gaps[within]), cmap="YlGnBu")],
    ]
    axes[1].figure.colorbar(layers[1][0], cax=axes[1].inset_axes((1.03, 0, 0.04, 1)))
    for label, values, look in zip(
        ("Risk", "Empirical risk"), (risk, risk + gaps), drawing.LOOKS, strict=False
    ):
        colour, dashes = look["color"], look["linestyle"]
        layers[0].append(
            axes[0].contour(across, up, values, levels, colors=colour, linestyles=dashes)
        )
        axes[0].plot([], [], color=colour, linestyle=dashes, label=label)
    marks = [("Best", 0 * fit, "o", style.BLUE), ("Fit", fit, "s", style.VERMILION)]
    for ax, drawn in zip(axes, layers, strict=False):
        rim = ax.add_patch(Circle(tuple(origin), radius, fill=False, edgecolor=style.GREY))
        rim.set_label("The ball" if ax is axes[0] else None)
        for layer in drawn:
            layer.set_clip_path(rim)
        for name, step, marker, colour in marks:
            label = name if ax is axes[0] else f"{name}: {significant(abs(float(gap.at(step))), 2)}"
            edge = {"markeredgecolor": "white", "markersize": 16 if marker == "*" else 9}
            ax.plot(*(origin + plane @ step), marker, color=colour, label=label, **edge)
        marks.append(("Supremum", widest, "*", style.ORANGE))
        ax.set_aspect("equal", anchor="N")
        ax.grid(visible=False)
        ax.locator_params(nbins=5)
    title = f"Contours at equal levels, n = {len(y):,}"
    drawing.finish(axes[0], title, labels[0], labels[1], 3)
    drawing.finish(axes[1], "|Empirical risk − risk|", labels[0], labels[1], 2)
    names = {"bound": "Bound, 2 × supremum", "supremum": "Supremum", "gap_at_fit": "Gap at the fit"}
    names |= {"gap_at_best": "Gap at the best", "regret": "Regret"}
    named = {label: table[name].to_numpy() for name, label in names.items()}
    drawing.rates(
        axes[2], table["n"].to_list(), named, "As the sample grows", "Median over samples", 2
    )


def _levels(gaps: Floats) -> Floats:
    """Round contour levels from 0 to a little past the largest gap."""
    from matplotlib.ticker import MaxNLocator

    return np.asarray(MaxNLocator(10).tick_values(0, 1.03 * np.abs(gaps).max()))
