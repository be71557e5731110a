"""Points, a fit, and each residual as a true square: the areas that least squares minimises."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba

from riskfit.arrays import Floats
from riskfit.show.style import BLUE, ORANGE, VERMILION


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
