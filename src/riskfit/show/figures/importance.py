"""The chart of how far each term moves the predictions."""

import re
from math import ceil

import numpy as np
from matplotlib.axes import Axes

from riskfit.model.record import FitRecord
from riskfit.rounding import significant
from riskfit.show.figures.chart import Chart, Inapplicable, list_down, room
from riskfit.show.figures.listing import line_height, side_labels
from riskfit.show.figures.scan import Scan
from riskfit.show.names import shortened
from riskfit.show.style import BLUE, set_labels

MOST_BARS = 20


def importance_chart(model: FitRecord, scan: Scan) -> Chart:
    if not scan.contributions:
        raise Inapplicable("There is no importance to plot: the model has no predictors.")
    spreads = np.array([spread.sd for spread in scan.contributions])
    order = np.argsort(-spreads, kind="stable")[:MOST_BARS]
    # The sizes of bases would crowd out the columns' names.
    labels = [re.sub(r", *(k|degree) *= *\d+", "", model.design.labels[i]) for i in order]
    height = line_height(labels)

    def draw(ax: Axes) -> None:
        count = min(int(room(ax) / height), len(order))
        ax.barh(range(count), spreads[order[:count]], 0.7, color=BLUE)
        list_down(ax, side_labels(labels[:count]))
        ax.grid(False, axis="y")
        some = f"The first {count} of {len(spreads):,}" * (count < len(spreads))
        set_labels(ax, "Importance", "Standard deviation of its part", some)

    return Chart(
        "Which terms matter",
        "A bar is how far a term moves the predictions from row to row. Terms that overlap share "
        "their importance, or can cancel.",
        f"A bar for each term. The longest is {shortened(labels[0])}, at "
        f"{significant(spreads[order[0]])}.",
        draw,
        ceil(height * len(order)),
    )
