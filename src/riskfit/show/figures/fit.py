"""The chart for a model of one number: its rows, its fit, and the squares that it minimises."""

import numpy as np
from matplotlib.axes import Axes

from riskfit.errors import quoted
from riskfit.model.record import FitRecord
from riskfit.show.figures.chart import Chart, Inapplicable, cloud_words, draw_cloud, number_axis
from riskfit.show.figures.scan import Scan, only_number
from riskfit.show.figures.scenarios import make_scenario, number_grid
from riskfit.show.names import shortened
from riskfit.show.squares import draw_squares
from riskfit.show.style import VERMILION, literal, set_labels

# With more rows than the first, only the second many get a square.
MOST_SQUARES, SOME_SQUARES = 60, 20


def fit_chart(model: FitRecord, scan: Scan) -> Chart:
    name, response = only_number(model.design), model.design.formula.response.label
    if name is None:
        raise Inapplicable(
            "There is no plot of the fit: it is for a model with one numeric predictor. "
            "Plot a predictor's effect instead."
        )
    grid = number_grid(model, scan, name)
    if len(grid) < 2:
        raise Inapplicable(f"There is no plot of the fit: {quoted(name)} is constant.")
    line = grid, make_scenario(model, scan).predict({name: grid})[0]
    squared, every = model.loss.power == 2, model.n <= MOST_SQUARES
    order = scan.columns[name].argsort()
    if not every:
        order = order[np.linspace(0, len(order) - 1, 2 * SOME_SQUARES + 1).astype(int)[1::2]]
    x, rows = scan.columns[name][order], scan.sample[order]

    def draw(ax: Axes) -> None:
        if not (squared and every):
            draw_cloud(ax, scan.fit)
        if squared:
            squares = draw_squares(ax, x, rows["fitted"] + rows["residual"], rows["fitted"], line)
            squares.set_zorder(2)
        else:
            ax.plot(*line, color=VERMILION, linewidth=2)
        ax.lines[-1].set_zorder(2.5)
        number_axis(ax, name in model.design.dates)
        set_labels(ax, "The fit", literal(name), literal(response, 32))

    words = f"{cloud_words(scan.fit)} The line is the model's prediction."
    if squared:
        whose = "Each row's error is" if every else f"The errors of {len(x)} rows are each"
        area = "weighted total" if model.inputs.weights else "total"
        aim = ", plus the penalty," if model.penalty else ""
        words += (
            f" {whose} drawn as the side of a square. The line makes the {area} area of all "
            f"rows' squares{aim} as small as it can be."
        )
    return Chart(
        "The rows and the fit",
        words,
        f"A scatter of {shortened(response)} against {shortened(name)}, with the fitted line.",
        draw,
    )
