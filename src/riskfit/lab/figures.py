"""The experiments' figures. Only drawing imports this, and with it Matplotlib."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator, NullLocator

from riskfit import fit_arrays
from riskfit.arrays import Floats
from riskfit.errors import significant
from riskfit.lab.experiments.lines import Sample, mean_area
from riskfit.lab.experiments.polynomials import Basis
from riskfit.lab.intervals.audit import HARD, ORDINARY
from riskfit.lab.intervals.coverage import Places
from riskfit.lab.intervals.trials import OURS
from riskfit.lab.populations.base import Population
from riskfit.lab.result import log_slope
from riskfit.lab.theory import fitted, make_gap
from riskfit.losses import ResidualLoss
from riskfit.show.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    SKY,
    VERMILION,
    add_legend,
    draw_squares,
    literal,
    logarithmic,
    set_labels,
)

Panels = Sequence[Axes]

MOST_PATHS = 4
# Matplotlib's own maths, since few fonts put a hat on β.
TERMS = (
    r"Optimism  $L(\hat\beta) - \hat L(\hat\beta)$",
    r"Advantage  $\hat L(\hat\beta) - \hat L(\beta^*)$",
    r"Luck  $\hat L(\beta^*) - L(\beta^*)$",
    "Their sum, the regret",
)
# A series differs in its dashes and marker too, so no figure depends on colour alone.
LOOKS: tuple[dict[str, Any], ...] = (
    {"color": BLUE, "linestyle": "-", "marker": "o"},
    {"color": VERMILION, "linestyle": "--", "marker": "s"},
    {"color": GREEN, "linestyle": "-.", "marker": "^"},
    {"color": INK, "linestyle": ":", "marker": "D"},
    {"color": ORANGE, "linestyle": (0, (6, 1.5)), "marker": "v"},
    {"color": PURPLE, "linestyle": (0, (3, 1, 1, 1, 1, 1)), "marker": "P"},
)
# The bars for noise, approximation error and regret.
RISK_PARTS: tuple[dict[str, Any], ...] = tuple(
    {"color": colour, "hatch": hatch, "edgecolor": "white"}
    for colour, hatch in ((SKY, ""), (ORANGE, "//"), (VERMILION, "xx"))
)


def series(
    ax: Axes, x: Floats | Sequence[int], named: Mapping[str, Floats], marked: bool = True
) -> None:
    for (label, values), look in zip(named.items(), LOOKS, strict=False):
        ax.plot(x, values, label=label, linewidth=1.9, markersize=5 * marked, **look)


def size_axis(ax: Axes, sizes: Sequence[int]) -> None:
    ax.set_xscale("log")
    ax.set_xticks(sizes, [f"{n:,}" for n in sizes])
    ax.xaxis.set_minor_locator(NullLocator())


def degree_axis(ax: Axes, degrees: Sequence[int]) -> None:
    ax.set_xticks(degrees[:: 1 + len(degrees) // 13])


def rates(
    ax: Axes, sizes: list[int], named: Mapping[str, Floats], title: str, y: str, columns: int = 1
) -> None:
    """Draw measurements against the sample size, on log-log axes."""
    series(ax, sizes, named)
    logarithmic(ax, "y")
    size_axis(ax, sizes)
    finish(ax, title, "Rows, n", y, columns)


def points(ax: Axes, x: Floats, y: Floats, label: str | None = None) -> None:
    ax.scatter(x, y, 14 if len(x) <= 200 else 5, GREY, alpha=0.7, linewidths=0, label=label)


def names(population: Population) -> tuple[str, str]:
    """The axis labels for the predictor and the response."""
    x = population.terms[-1]
    return "x" if x == "x1" else literal(x), literal(population.response)


def span(values: Floats) -> Floats:
    return np.linspace(values.min(), values.max(), 200)


def finish(ax: Axes, title: str, x: str, y: str, columns: int = 1) -> None:
    """Label the axes, and put the legend below them, where it can hide nothing."""
    set_labels(ax, title, x, y)
    if ax.get_legend_handles_labels()[0]:
        lines = 1 + max((label.get_text().count("\n") for label in ax.get_xticklabels()), default=0)
        drop = 3 + 1.2 * lines
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": drop}
        add_legend(ax, ncols=columns, fontsize=9, handlelength=3, columnspacing=1.2, **place)


def losses(
    axes: Panels, sample: Sample, six: dict[str, ResidualLoss], unit: float, table: pl.DataFrame
) -> None:
    source, x, y = sample
    residuals = np.arange(-400, 401) / 200 * unit
    shapes = {
        formula: loss.value(residuals) / unit ** (loss.power or 0) for formula, loss in six.items()
    }
    # Mismatch is 0 at a single point, which is drawn as one.
    shapes["I(r ≠ 0)"][residuals == 0] = np.nan
    series(axes[0], residuals, shapes, marked=False)
    for height, fill in ((0, PURPLE), (1, "white")):
        axes[0].plot(0, height, "o", color=PURPLE, markerfacecolor=fill)
    axes[0].set_ylim(-0.15, 4)
    scaled = "Loss" if unit == 1 else f"Loss, with r in units of {unit:g}"
    finish(axes[0], "Six losses", "Residual, r", scaled, 3)
    grid, lines = span(x), table.select("formula", "intercept", "slope").rows()
    points(axes[1], x, y)
    series(axes[1], grid, {name: a + b * grid for name, a, b in lines}, marked=False)
    axes[1].set_ylim(y.min() - np.ptp(y) / 10, y.max() + np.ptp(y) / 10)
    finish(axes[1], "The line that each picks", *names(source), 3)


def squares(axes: Panels, sample: Sample, fit: Floats, tilt: Floats) -> None:
    source, x, y = sample
    area = partial(mean_area, x, y)
    lines = {"Shallower": fit - tilt, "Fitted": fit}
    heights = np.concatenate([y, *(line[0] + line[1] * x for line in lines.values())])
    margin = np.ptp(heights) * 0.15
    for ax, (name, line) in zip(axes, lines.items(), strict=False):
        draw_squares(ax, x, y, line[0] + line[1] * x)
        ax.set_ylim(heights.min() - margin, heights.max() + margin)
        title = f"{name}: mean area {significant(area(line))}"
        set_labels(ax, title, *names(source))
    tilted = fit + np.linspace(-1.4, 1.4, 101)[:, None] * tilt
    axes[2].plot(tilted[:, 1], [area(line) for line in tilted], color=INK)
    for (name, line), look in zip(lines.items(), LOOKS, strict=False):
        mark: dict[str, Any] = look | {"linestyle": "none", "markersize": 9}
        axes[2].plot(line[1], area(line), label=name, **mark)
    axes[2].set_ylim(bottom=0)
    set_labels(axes[2], "Turning the line about its centre", "Slope", "Mean area")
    add_legend(axes[2], loc="upper center", fontsize=9)


def likelihood(
    axes: Panels, sample: Sample, functions: Mapping[str, Any], table: pl.DataFrame
) -> None:
    source, x, y = sample
    grid, labels = span(x), [f"{name}, standardised" for name in names(source)]
    looks = {
        "squared loss": ("Least squares", SKY, "-", 5.0),
        "Gaussian": ("Gaussian likelihood, any σ", INK, "--", 1.6),
        "Laplace": ("Laplace likelihood", VERMILION, "-.", 1.9),
    }
    for ax, (name, function) in zip(axes, functions.items(), strict=False):
        points(ax, x, y)
        for objective, (label, colour, dashes, width) in looks.items():
            theta = table.filter(predictor=name, objective=objective).select("a", "b").to_numpy()
            heights = function(theta[0], grid)
            ax.plot(grid, heights, dashes, color=colour, linewidth=width, label=label)
        finish(ax, f"Predictor {name}", labels[0], labels[1])
    a, b = table.select("a", "b").row(0)
    slopes = b + np.linspace(-0.5, 0.5, 201)
    total = np.square(y - a - slopes[:, None] * x).sum(axis=1)
    deviations = table.filter(objective="Gaussian")["sigma"].unique().sort()
    profiles = {f"σ = {s:g}": np.exp((total.min() - total) / (2 * s * s)) for s in deviations}
    series(axes[2], slopes, profiles, marked=False)
    axes[2].axvline(b, color=SKY, linewidth=5, zorder=1, label="Least squares")
    title = "σ changes the width, not the peak"
    finish(axes[2], title, "The line's slope, b", "Gaussian likelihood / its maximum", 2)


def approximation(axes: Panels, sample: Sample, fit: Floats, table: pl.DataFrame) -> None:
    source, x, y = sample
    ax, random = axes[0], np.random.default_rng(0)
    # Drawn values serve as the grid, because a table or a dummy has no others.
    drawn = np.sort(source.draw(random, 20_000)[0][:, 0])
    grid = np.unique(np.append(drawn[100:-100:20], x))
    places = np.unique(np.quantile(drawn, (0.025, 0.16, 0.5, 0.84, 0.975), method="nearest"))
    for place in places:
        draws = source.respond(random, np.full((200_000, 1), place))
        heights, density = _slice(draws, sqrt(source.best_risk) / 4)
        label = "Density of y at this x" if place == places[0] else None
        edge = place + density * np.ptp(grid) / 12
        ax.fill_betweenx(heights, place, edge, color=SKY, alpha=0.5, lw=0, label=label)
    points(ax, x, y, "Sample")
    ax.plot(grid, source.mean(grid[:, None]), color=BLUE, linewidth=2.2, label="E[y|x]")
    for label, line, colour, dashes in (
        ("Best line", source.best, INK, "--"),
        ("Fitted line", fit, VERMILION, "-."),
    ):
        ax.plot(grid, line[0] + line[1] * grid, dashes, color=colour, linewidth=2, label=label)
    finish(ax, "The population, and three predictors", *names(source), 3)

    predictors, below = [name[0].upper() + name[1:] for name in table["predictor"]], 0.0
    for first, (_, part, amount, _) in enumerate(table.rows()):
        label = f"{part.capitalize()} {significant(amount)}"
        axes[1].bar(predictors[first:], amount, 0.6, below, label=label, **RISK_PARTS[first])
        below += amount
        above: dict[str, Any] = {"xytext": (0, 3), "textcoords": "offset points", "ha": "center"}
        axes[1].annotate(significant(below), (first, below), color=INK, **above)
    axes[1].set_ylim(0, below * 1.1)
    axes[1].grid(visible=False, axis="x")
    finish(axes[1], "What each one's risk is made of", "Predictor", "Risk", 2)


def _slice(draws: Floats, margin: float) -> tuple[Floats, Floats]:
    """A lightly smoothed histogram, with its peak at 1."""
    low, high = np.quantile(draws, [0.002, 0.998])
    counts, edges = np.histogram(draws, 80, (low - margin, high + margin))
    smooth = np.convolve(counts, [1, 2, 3, 2, 1], "same")
    return (edges[1:] + edges[:-1]) / 2, smooth / smooth.max()


def consistency(
    axes: Panels, source: Population, sizes: list[int], typical: Floats, seed: int
) -> None:
    X, y = source.sample(sizes[-1], seed)
    counts = np.unique(np.geomspace(min(5 * source.p, sizes[0]), sizes[-1], 120).astype(int))
    paths = np.array([fitted(source, X[:n], y[:n]) - source.best for n in counts]).T
    # The space keeps Matplotlib from hiding a name that starts with an underscore.
    named = {
        f" {literal(term, 24)}, best {significant(best)}": path
        for term, best, path in zip(source.terms[:MOST_PATHS], source.best, paths, strict=False)
    }
    axes[0].axhline(0, color=GREY)
    series(axes[0], counts, named, marked=False)
    size_axis(axes[0], sizes)
    finish(axes[0], "One sample, as it grows", "Rows, n", "Coefficient minus the best")
    named = _with_slopes(sizes, ["X'X/n", "X'y/n", "Coefficients"], typical)
    rates(axes[1], sizes, named, "Over many samples", "Typical distance from the limit")


def _with_slopes(sizes: list[int], labels: Iterable[str], rows: Floats) -> dict[str, Floats]:
    return {
        label + f", slope {log_slope(sizes, row):.2f}" * (len(sizes) > 1): row
        for label, row in zip(labels, rows, strict=False)
    }


def regret(axes: Panels, sizes: list[int], found: Floats) -> None:
    means, typical = found.mean(axis=1).T, np.sqrt(np.square(found).mean(axis=1)).T
    axes[0].axhline(0, color=GREY, linewidth=1)
    series(axes[0], sizes, dict(zip(TERMS, means, strict=False)))
    size_axis(axes[0], sizes)
    finish(axes[0], "The three terms, on average", "Rows, n", "Mean over samples")
    named = _with_slopes(sizes, (term.split("  ")[0] for term in TERMS), typical)
    rates(axes[1], sizes, named, "Their size in one sample", "Root mean square")
    low, high = np.quantile(found[..., 3], [0.1, 0.9], axis=1)
    label = "True regret, middle 80% of samples"
    axes[2].fill_between(sizes, low, high, color=SKY, alpha=0.3, linewidth=0, label=label)
    named = {"True regret, mean": means[3], "riskfit's estimate, mean": means[4]}
    rates(axes[2], sizes, named, "Estimating regret from one sample", "Regret")


def uniform(
    axes: Panels, source: Population, X: Floats, y: Floats, radius: float, table: pl.DataFrame
) -> None:
    gap, fit = make_gap(source, X, y), fitted(source, X, y) - source.best
    widest = gap.widest(radius)
    if source.p == 2:
        plane, origin, labels = np.eye(2), source.best, list(map(literal, source.terms))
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
    # Round levels from 0 to a little past the largest gap.
    shades = MaxNLocator(10).tick_values(0, 1.03 * np.abs(gaps[within]).max())
    shading = axes[1].contourf(across, up, np.abs(gaps), shades, cmap="YlGnBu")
    axes[1].figure.colorbar(shading, cax=axes[1].inset_axes((1.03, 0, 0.04, 1)))
    for label, values, colour, dashes in (
        ("Risk", risk, BLUE, "-"),
        ("Empirical risk", risk + gaps, VERMILION, "--"),
    ):
        axes[0].contour(across, up, values, levels, colors=colour, linestyles=dashes)
        axes[0].plot([], [], color=colour, linestyle=dashes, label=label)
    marks = [("Best", 0 * fit, "o", BLUE), ("Fit", fit, "s", VERMILION)]
    for ax in axes[:2]:
        rim = ax.add_patch(Circle(tuple(origin), radius, fill=False, edgecolor=GREY))
        rim.set_label("The ball" if ax is axes[0] else None)
        for layer in ax.collections:
            layer.set_clip_path(rim)
        for name, step, marker, colour in marks:
            label = name if ax is axes[0] else f"{name}: {significant(abs(float(gap.at(step))), 2)}"
            size = 16 if marker == "*" else 9
            ax.plot(*(origin + plane @ step), marker, c=colour, mec="white", ms=size, label=label)
        marks.append(("Supremum", widest, "*", ORANGE))
        ax.set_aspect("equal", anchor="N")
        ax.grid(visible=False)
        ax.locator_params(nbins=5)
    title = f"Contours at equal levels, n = {len(y):,}"
    finish(axes[0], title, labels[0], labels[1], 3)
    finish(axes[1], "|Empirical risk − risk|", labels[0], labels[1], 2)
    labels = ["Bound, 2 × supremum", "Supremum", "Gap at the fit", "Gap at the best", "Regret"]
    medians = table.select("bound", "supremum", "gap_at_fit", "gap_at_best", "regret")
    named = dict(zip(labels, medians.to_numpy().T, strict=True))
    rates(axes[2], table["n"].to_list(), named, "As the sample grows", "Median over samples", 2)


def overfitting(
    axes: Panels, sample: Sample, basis: Basis, radius: float, table: pl.DataFrame
) -> None:
    source, x, y = sample
    degrees, grid = table["degree"].to_list(), np.unique(np.append(source.sample(2000)[0], x))
    points(axes[0], x, y)
    curves = {
        label: fit_arrays(basis(x)[:, 1:], y, penalty=kind).predict(basis(grid)[:, 1:])
        for label, kind in (("Least squares", None), ("Ridge", "ridge"))
    }
    series(axes[0], grid, curves, marked=False)
    axes[0].plot(grid, source.mean(grid[:, None]), ":", color=INK, label="E[y|x]")
    axes[0].locator_params(nbins=6)
    axes[0].set_ylim(y.min() - np.ptp(y) / 3, y.max() + np.ptp(y) / 3)
    finish(axes[0], f"One sample, degree {degrees[-1]}", *names(source))
    risks = {"true": "True", "ridge_true": "True, with ridge"}
    risks |= {"training": "Training", "estimated": "Estimated"}
    gaps = {"gap_to_fit": "Ball that reaches the least-squares fit"}
    gaps |= {"gap_to_ridge": "Ball that reaches the ridge fit"}
    gaps |= {"gap": f"Ball of fixed radius {significant(radius, 2)}"}
    charts = [("Risk", "Median risk", risks, 2), ("The uniform gap", "Median supremum", gaps, 1)]
    for ax, (title, label, own, columns) in zip(axes[1:], charts, strict=True):
        series(ax, degrees, {text: table[name].to_numpy() for name, text in own.items()})
        logarithmic(ax, "y")
        degree_axis(ax, degrees)
        finish(ax, title, "Degree", label, columns)


def headroom(axes: Panels, table: pl.DataFrame) -> None:
    degrees = table["degree"].to_list()
    parts = {"noise": "Noise", "approximation": "Approximation error", "regret": "Regret"}
    axes[1].sharey(axes[0])
    titles = {"": "What the risk is made of", "estimated_": "riskfit's estimates"}
    for ax, (prefix, title) in zip(axes, titles.items(), strict=False):
        below = np.zeros(len(degrees))
        for (part, label), look in zip(parts.items(), RISK_PARTS, strict=True):
            heights = table[prefix + part].to_numpy()
            ax.bar(degrees, heights, 0.7, bottom=below, label=label, **look)
            below = below + heights
        ax.grid(visible=False, axis="x")
        finish(ax, title, "Degree", "Mean risk", 2)
    named = {
        f"{parts[part]}{ending}": table[prefix + part].to_numpy()
        for part in ("approximation", "regret")
        for prefix, ending in (("", ""), ("estimated_", ", estimated"))
    }
    series(axes[2], degrees, named)
    finish(axes[2], "One falls as the other rises", "Degree", "Risk above the noise")
    for ax in axes:
        degree_axis(ax, degrees)


def coverage(axes: Panels, charts: list[Places]) -> None:
    for ax, places in zip(axes, charts, strict=True):
        looks = {"riskfit": LOOKS[0]}
        for height, rows in enumerate(places.values()):
            label = None if height else "Level asked"
            level = [100 * rows[0]["level"]] * 2
            ax.plot(level, [height - 0.5, height + 0.5], color=GREY, label=label)
            for i, row in enumerate(rows):
                name = row["method"].split()[0]
                label = None if name in ax.get_legend_handles_labels()[1] else name
                look = {**looks.setdefault(name, LOOKS[len(looks)]), "linestyle": "none"}
                at = (100 * row["coverage"], height + 0.25 * (i - (len(rows) - 1) / 2))
                ax.errorbar(*at, xerr=200 * row["error"], label=label, ms=5, **look)
        ax.set_yticks(range(len(places)), [place[0].upper() + place[1:] for place in places])
        ax.set(ylim=(max(len(places), 1) - 0.5, -0.5), xlim=(max(ax.get_xlim()[0], 0), 100.5))
        targets = dict.fromkeys(rows[0]["target"].split(",")[0] for rows in places.values())
        finish(ax, ", ".join(targets).capitalize(), "Coverage, % ± 2 Monte Carlo errors", "", 3)


def audit(axes: Panels, table: pl.DataFrame) -> None:
    rows = table.filter(study="rows")
    sizes = list(dict.fromkeys(f"{n:,}\np = {p}" for n, p in rows.select("size", "p").rows()))

    def worst(target: str, method: str, names: tuple[str, ...] = ORDINARY) -> Any:
        cells = rows.filter(pl.col("population").is_in(names), target=target, method=method)
        return 100 * np.fmin.reduce(cells["coverage"].to_numpy().reshape(len(names), -1))

    risks = {method: worst("risk", method) for method in (OURS, "5-fold", "leave-one-out")}
    slopes = {method: worst("slope", method) for method in (f"{OURS} HC3", "classical")}
    hard = {f"{OURS} on {name}": worst("risk", OURS, (name,)) for name in HARD}
    charts = {"Risk, worst of eight populations": risks, "First slope, worst of eight": slopes}
    charts["Where the risk interval fails"] = hard
    for ax, (title, named) in zip(axes, charts.items(), strict=True):
        series(ax, range(len(sizes)), named)
        ax.axhline(95, color=GREY, linewidth=1.2, label="Level asked")
        ax.set_xticks(range(len(sizes)), sizes)
        ax.set_ylim(top=100)
        finish(ax, title, "Rows, and p coefficients", "Coverage, %", 2)
