"""What every figure shares: colours, a blank figure, users' text, and saving."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, quoted
from riskfit.show.text import shortened, shortened_apart
from riskfit.show.waiting import showing
from riskfit.tables import atomic_path

# Okabe and Ito's colours, which stay apart under every common colour blindness.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY = "#CC79A7", "#56B4E9"
COLOURS = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY)
INK, GREY, FAINT = "#22272E", "#6B7480", "#E4E7EB"

CHART_INCHES = (4.8, 3.5)
FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "webp")


class _Figure(Figure):
    savefig = showing("Saving the figure")(Figure.savefig)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """Close the figure in pyplot, or a notebook would show it twice."""
        if "inline" in matplotlib.get_backend():
            from matplotlib import pyplot

            pyplot.close(self)
        return {}


def new_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    chart: tuple[float, float] = CHART_INCHES,
    shown: bool = True,
) -> tuple[Figure, list[Axes]]:
    """A grid of styled axes, each `chart` inches wide and high, listed row by row.

    Pyplot keeps a figure that is `shown`, for `plt.show()` and notebooks. Any other is only for
    saving: it needs no display, and is freed like any object. No global setting changes.
    """
    size = (chart[0] * columns, chart[1] * rows)
    layout = ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.08)
    options: dict[str, Any] = {"figsize": size, "layout": layout, "facecolor": "white"}
    if shown:
        from matplotlib import pyplot

        figure = pyplot.figure(FigureClass=_Figure, **options)
    else:
        figure = Figure(**options)
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.set(facecolor="white", axisbelow=True)
        ax.set_prop_cycle(color=COLOURS)
        ax.grid(color=FAINT, linewidth=0.7)
        for side, spine in ax.spines.items():
            spine.set(visible=side in ("left", "bottom"), color=GREY)
        ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=9)
        for axis in (ax.xaxis, ax.yaxis):
            axis.label.set(color=INK, fontsize=10)
    return figure, axes


def set_labels(ax: Axes, title: str, x: str = "", y: str = "") -> None:
    """Set the title and the axis labels. A user's text must first go through `literal`."""
    ax.set_title(
        title, loc="left", fontsize=11, fontweight="bold", color=ax.xaxis.label.get_color()
    )
    ax.set(xlabel=x, ylabel=y)


def add_legend(ax: Axes, **options: Any) -> None:
    ink = ax.xaxis.label.get_color()
    plain = {"fontsize": 8.5, "edgecolor": "none", "framealpha": 0.85, "handlelength": 1.8}
    options = {"facecolor": ax.get_facecolor(), "labelcolor": ink, **plain, **options}
    ax.legend(**options).get_title().set_color(ink)


def logarithmic(ax: Axes, side: str) -> None:
    """Make "x" or "y" logarithmic, and mark it with plain numbers however few decades it spans."""
    ax.set(**{f"{side}scale": "log"})
    axis = ax.xaxis if side == "x" else ax.yaxis
    decades = np.ptp(np.log10(axis.get_view_interval()))
    powers = LogLocator(subs=(1, 2, 5)) if decades < 2.5 else LogLocator(numticks=6)
    axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]) if decades < 0.9 else powers)
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:,g}")


def literal(text: str, limit: int = 40) -> str:
    """A user's text as Matplotlib must be given it to draw it as written, and never as maths."""
    text = shortened(text, limit)
    if matplotlib.rcParams["text.usetex"]:
        return re.sub(r"[\\{}$&#^_%~<>|]", lambda sign: rf"\texttt{{\char{ord(sign[0])}}}", text)
    return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text


def literals(texts: Iterable[str], limit: int) -> list[str]:
    """The same for labels that must be told apart."""
    return [literal(text, 2 * len(text)) for text in shortened_apart(texts, limit)]


def figure_format(path: str | os.PathLike[str]) -> str:
    """The format that a file's extension names."""
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in FORMATS:
        raise RiskfitError(
            f"Cannot tell a picture's format from the name {quoted(os.fspath(path), 300)}. "
            f"End it with one of {', '.join('.' + known for known in FORMATS)}."
        )
    return extension


@showing("Saving the figure")
def save_figure(figure: Figure, path: str | os.PathLike[str], *, dpi: int = 150) -> None:
    """Write the whole file or nothing, in the format of its extension."""
    extension = figure_format(path)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format=extension, dpi=dpi)


class Squares(PolyCollection):
    """Squares that each have a residual as one side, and lie towards the middle of the axes.

    The two axes have different units, so widths are worked out on the page at every drawing. The
    squares stay square when the figure is resized or the limits change.
    """

    def __init__(self, ax: Axes, x: Floats, y: Floats, fitted: Floats) -> None:
        opacity = float(np.clip(1.5 / np.sqrt(max(len(x), 1)), 0.06, 0.3))
        fill, edge = to_rgba(ORANGE, opacity), to_rgba(ORANGE, min(3 * opacity, 1))
        super().__init__([], facecolors=[fill], edgecolors=[edge], linewidths=0.7, zorder=1)
        self._ax, self._ends = ax, (np.column_stack([x, y]), np.column_stack([x, fitted]))
        self._shape()

    def draw(self, renderer: RendererBase) -> None:
        self._shape()
        super().draw(renderer)

    def _shape(self) -> None:
        ax = self._ax
        point, foot = map(ax.transData.transform, self._ends)
        inward = np.where(point[:, 0] < ax.bbox.intervalx.mean(), 1, -1)
        across = np.outer(inward * np.abs(point[:, 1] - foot[:, 1]), [1, 0])
        corners = np.stack([point, foot, foot + across, point + across], axis=1)
        in_data = ax.transData.inverted().transform(corners.reshape(-1, 2))
        self.set_verts(list(in_data.reshape(-1, 4, 2)))


def draw_squares(
    ax: Axes, x: Floats, y: Floats, fitted: Floats, line: tuple[Floats, Floats] | None = None
) -> Squares:
    """Draw points, their squares, and a line, which by default joins the fitted values."""
    order = np.argsort(x)
    ax.plot(*(line or (x[order], fitted[order])), color=VERMILION, linewidth=2, label="Fit")
    ax.scatter(x, y, s=18 if len(x) <= 100 else 9, color=BLUE, linewidths=0, zorder=3, label="Rows")
    ax.autoscale_view()
    squares = Squares(ax, x, y, fitted)
    squares.set_label("Squared errors")
    ax.add_collection(squares, autolim=False)
    return squares
