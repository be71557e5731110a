"""What the experiments' figures share. Only drawing imports this, and with it Matplotlib."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from riskfit.arrays import Floats
from riskfit.lab.populations.base import Population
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
    literal,
    set_labels,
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
    for (label, values), look in zip(named.items(), cycle(LOOKS), strict=False):
        ax.plot(x, values, label=label, linewidth=1.9, markersize=5 * marked, **look)


def size_axis(ax: Axes, sizes: Sequence[int]) -> None:
    ax.set_xscale("log")
    ax.set_xticks(sizes, [f"{n:,}" for n in sizes])
    ax.xaxis.set_minor_locator(NullLocator())


def degree_axis(ax: Axes, degrees: Sequence[int]) -> None:
    ax.set_xticks(degrees[:: 1 + len(degrees) // 13])


def log_axis(ax: Axes) -> None:
    """A logarithmic y axis, labelled in plain numbers."""
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    if high < 5 * low:
        ax.yaxis.set_major_locator(MaxNLocator(5))
    ax.yaxis.set_major_formatter("{x:,g}")
    ax.yaxis.set_minor_locator(NullLocator())


def rates(
    ax: Axes,
    sizes: Sequence[int],
    named: Mapping[str, Floats],
    title: str,
    y: str,
    columns: int = 1,
) -> None:
    """Draw measurements against the sample size, on log-log axes."""
    series(ax, sizes, named)
    log_axis(ax)
    size_axis(ax, sizes)
    finish(ax, title, "Rows, n", y, columns)


def points(ax: Axes, x: Floats, y: Floats) -> None:
    ax.scatter(x, y, s=14 if len(x) <= 200 else 5, color=GREY, alpha=0.7, linewidths=0)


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
        place = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "borderaxespad": 3 + 1.2 * lines,
        }
        add_legend(ax, ncols=columns, fontsize=9, handlelength=3, columnspacing=1.2, **place)
