"""The `Chart` type, and drawing helpers that several charts share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC
from math import ceil
from textwrap import wrap
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num, num2date
from matplotlib.figure import Figure

from riskfit.arrays import Array
from riskfit.design.terms.design import Variable
from riskfit.design.terms.levels import GAP, sorted_labels
from riskfit.errors import RiskfitError, printable
from riskfit.model.record import FitRecord
from riskfit.show.figures.summaries import Cloud
from riskfit.show.style import (
    BLUE,
    CHART_INCHES,
    GREY,
    VERMILION,
    add_legend,
    literal,
    literals,
    new_figure,
)

# A cell with up to this many rows is drawn as a dot.
SPARSE = 2
NAMED_ROWS = 3
LINE_INCHES, MARGIN_INCHES = 0.19, 0.85

# Matplotlib spells only these days since 1970: the years 1 to 9999.
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896
_SHADES = LinearSegmentedColormap.from_list("rows", ["#BFDFF3", "#4A9FD4", "#00507E"])


class Inapplicable(RiskfitError):
    """This model has no such chart. A set of figures leaves it out."""


@dataclass(frozen=True, slots=True)
class Chart:
    """One plot with its words. `reading` is its caption, and `description` its alternative text.

    `lines` is how many lines of labels it lists down its side, which sets its height.
    """

    heading: str
    reading: str
    description: str
    draw: Callable[[Axes], None]
    lines: int = 0

    @property
    def height(self) -> float:
        return max(CHART_INCHES[1], MARGIN_INCHES + LINE_INCHES * self.lines)


def in_grid(charts: Sequence[Chart], columns: int) -> Figure:
    figure, axes = new_figure(ceil(len(charts) / columns), columns)
    for chart, ax in zip(charts, axes, strict=False):
        chart.draw(ax)
    for ax in axes[len(charts) :]:
        ax.remove()
    return figure


def room(ax: Axes) -> int:
    """How many lines of text fit down the side."""
    spec, whole = ax.get_subplotspec(), ax.figure.bbox.height
    height = whole * len(spec.rowspan) / spec.get_geometry()[0] if spec else ax.bbox.height
    return max(round((height / ax.figure.dpi - MARGIN_INCHES) / LINE_INCHES), 3)


def list_down(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=4)


def draw_cloud(ax: Axes, cloud: Cloud) -> None:
    """Dots for rows that stand alone, and shaded cells for a crowd."""
    alone = cloud.counts <= SPARSE
    flat = np.ptp(cloud.bounds, axis=0) <= 1e-12 * np.abs(cloud.bounds).max(axis=0)
    if flat.any():
        # Cells with no width would not show.
        alone[:] = True
    if not alone.all():
        across, up = cloud.edges()
        counts = np.full((len(across) - 1, len(up) - 1), np.nan)
        counts.flat[cloud.cells()[~alone]] = cloud.counts[~alone]
        scale = LogNorm(1, cloud.counts.max())
        mesh = ax.pcolormesh(across, up, counts.T, cmap=_SHADES, norm=scale, rasterized=True)
        mesh.sticky_edges.x.clear()
        mesh.sticky_edges.y.clear()
    few = cloud.counts.sum() <= 400
    x, y = cloud.points[:, alone]
    size, opacity = (14, 0.7) if few else (6, 0.55)
    ax.scatter(x, y, size, color=BLUE, alpha=opacity, linewidths=0, rasterized=not few, zorder=2)


def prediction_label(model: FitRecord, response: str, limit: int = 24) -> str:
    """The label of an axis of predictions."""
    if outcomes := model.design.outcomes:
        return f"Probability of {literal(outcomes[1], limit)}"
    return f"Predicted {literal(response, limit)}"


def cloud_words(cloud: Cloud) -> str:
    return "Each dot is a row" + (", and darker areas hold more rows." if cloud.binned else ".")


def name_rows(ax: Axes, rows: Array, x: str, y: str) -> None:
    """Ring and number the first few rows. A number that would cover another is left out."""
    rows = rows[:NAMED_ROWS]
    ax.scatter(rows[x], rows[y], 36, facecolors="none", edgecolors=VERMILION, zorder=4)
    ax.autoscale_view()
    places = ax.transLimits.transform(np.column_stack([rows[x], rows[y]]))
    for i, (row, place) in enumerate(zip(rows, places, strict=True)):
        if not (np.abs(places[:i] - place) < (0.5, 0.06)).all(axis=1).any():
            side = -1 if place[0] > 0.6 else 1
            ax.annotate(
                f"row {row['row']:,}",
                (row[x], row[y]),
                (6 * side, 0),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                va="center",
                fontsize=8,
                color=ax.xaxis.label.get_color(),
            )


def legend_above(ax: Axes, share: float, **options: Any) -> None:
    """Add that share of the height above the data for the legend, so that it hides no outlier."""
    scale = ax.yaxis.get_transform()
    bottom, top = scale.transform(ax.get_ylim())
    ax.set_ylim(*scale.inverted().transform([bottom, top + (top - bottom) * share]))
    add_legend(ax, loc="upper center", borderaxespad=0, columnspacing=1, **{"ncols": 2} | options)


def zero_line(ax: Axes) -> None:
    ax.axhline(0, color=GREY, linewidth=0.9, zorder=2.5)


def _epoch_shift() -> float:
    """What turns days since 1970 into Matplotlib's dates, whose epoch is a setting."""
    return float(date2num(np.datetime64("1970-01-01")))  # type: ignore[no-untyped-call]


class _DayLocator(AutoDateLocator):
    def __call__(self) -> Any:
        days = np.sort(self.axis.get_view_interval()) + _epoch_shift()  # type: ignore[union-attr]
        return self.tick_values(*num2date(days, UTC)) - _epoch_shift()  # type: ignore[no-untyped-call]


class _DayFormatter(ConciseDateFormatter):
    def format_ticks(self, values: Any) -> Any:
        return super().format_ticks(np.add(values, _epoch_shift()))  # type: ignore[no-untyped-call]

    def format_data_short(self, value: Any) -> Any:
        return super().format_data_short(value + _epoch_shift())  # type: ignore[no-untyped-call]


def number_axis(ax: Axes, dated: bool, side: Literal["x", "y"] = "x", steps: int = 6) -> None:
    """Mark a side that counts days since 1970 with dates, whatever Matplotlib's zone and epoch."""
    axis, (low, high) = (ax.xaxis, ax.get_xlim()) if side == "x" else (ax.yaxis, ax.get_ylim())
    if dated and _FIRST_DAY < low < high < _LAST_DAY:
        locator = _DayLocator(UTC, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        formatter = _DayFormatter(locator, UTC)  # type: ignore[no-untyped-call]
        axis.set(major_locator=locator, major_formatter=formatter)
    else:
        ax.locator_params(axis=side, nbins=steps)


# The letters in one line of a name, and the height of a name of two lines beside that of one.
NAME_WIDTH, TWO_LINES = 28, 1.6


def line_height(names: Sequence[str]) -> float:
    return TWO_LINES if max(map(len, names), default=0) > NAME_WIDTH else 1


def has_order(variable: Variable) -> bool:
    """Whether a category's levels are numbers, dates or intervals, or were given an order."""
    assert variable.levels
    labels = [label for label in variable.levels.labels[1:] if label != GAP]
    counted = all(re.match(r"[-+(\[]*\.?[0-9]", label) for label in labels)
    return counted or variable.source.is_call("cut") or labels != sorted_labels(labels)


def side_labels(names: Sequence[str]) -> list[str]:
    """A long name takes two lines, and then loses its end, unless only that tells it apart."""
    labels = [_two_lines(printable(name)) for name in names]
    return [
        "\n".join(literal(line, 2 * NAME_WIDTH) for line in lines)
        if labels.count(lines) == 1
        else name
        for name, lines in zip(literals(names, 2 * NAME_WIDTH), labels, strict=True)
    ]


def _two_lines(name: str) -> list[str]:
    if len(name) <= NAME_WIDTH:
        return [name]
    # After a colon or a comma, or before a level, if there is such a place in the first line.
    breaks = [match.end() for match in re.finditer(r":|, |.(?=\[)", name[: NAME_WIDTH + 1])]
    cut = breaks[-1] if breaks else len(wrap(name, NAME_WIDTH, drop_whitespace=False)[0])
    rest = name[cut:]
    limit = NAME_WIDTH + 8
    return [name[:cut].rstrip(), rest if len(rest) <= limit else rest[: limit - 1] + "…"]
