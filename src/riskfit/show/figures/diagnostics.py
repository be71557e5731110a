"""Charts of the training rows: their fit, and their errors against predictions and leverage."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from scipy import special

from riskfit.errors import counted, quoted, significant
from riskfit.model.record import FitRecord
from riskfit.show.figures.chart import (
    Chart,
    Inapplicable,
    cloud_words,
    draw_cloud,
    legend_above,
    name_rows,
    number_axis,
    prediction_label,
    zero_line,
)
from riskfit.show.figures.scan import MOST_POINTS, Scan, only_number
from riskfit.show.figures.scenarios import make_scenario, number_grid
from riskfit.show.style import (
    BLUE,
    GREY,
    ORANGE,
    VERMILION,
    add_legend,
    draw_squares,
    literal,
    set_labels,
)
from riskfit.show.text import shortened

TAIL = 100
_STANDARDISED = "Error, in standard deviations"


def actual_chart(model: FitRecord, scan: Scan) -> Chart:
    cloud, family = scan.actual, model.design.formula.family
    if family and family.takes_words:
        raise Inapplicable("There is no such plot for a yes-or-no response: see 'calibration'.")
    response = literal(model.design.formula.response.label, 28)

    def draw(ax: Axes) -> None:
        draw_cloud(ax, cloud)
        ends = cloud.bounds[:, 0]
        ax.plot(ends, ends, "--", color=VERMILION, lw=1.2, zorder=3, label="No error")
        ax.locator_params(axis="x", nbins=5)
        set_labels(ax, "Actual against predicted", f"Predicted {response}", f"Actual {response}")
        add_legend(ax, loc="lower right")

    low, high = map(significant, cloud.bounds[:, 0])
    return Chart(
        "How close are the predictions?",
        f"{cloud_words(cloud)} Rows above the line were predicted too low. These are the training "
        "rows, so new ones will lie a little further from it.",
        f"A scatter of {model.n:,} responses against predictions that run from {low} to {high}.",
        draw,
    )


def residuals_chart(model: FitRecord, scan: Scan) -> Chart:
    cloud, band = scan.residuals, model.estimate.interval_offsets(0.95)
    formula, weights = model.design.formula, scan.trend[0]
    # Under a spread, a link or an offset, the band is not a function of the prediction shown.
    own = np.isfinite(scan.sample["high"]).any() and not (formula.family or scan.exact)
    banded = bool(np.isfinite(band.values).all()) and not scan.exact
    banded &= not (own or formula.family or formula.offsets)
    # Other losses do not aim at a mean error of zero.
    trended = model.loss.predicts_mean and np.count_nonzero(weights) > 2 and not scan.exact

    def draw(ax: Axes) -> None:
        draw_cloud(ax, cloud)
        zero_line(ax)
        ax.margins(y=0.08)
        if banded:
            left, right = ax.get_xlim()
            places = np.array([left, *band.knots.clip(left, right), right])
            low, high = band.at(places)
            ax.fill_between(places, low, high, color=ORANGE, alpha=0.13, lw=0, zorder=0.8)
            for end, name in ((low, "95% prediction band"), (high, None)):
                ax.plot(places, end, color=ORANGE, lw=1.4, zorder=3, label=name)
            ax.set_xlim(left, right)
        if own:
            ends = np.append(scan.sample["low"], scan.sample["high"])
            marks: dict[str, Any] = {
                "marker": "_",
                "linewidths": 0.9,
                "alpha": 0.6,
                "rasterized": True,
            }
            label = "Each row's 95% interval"
            ax.scatter(np.tile(scan.sample["fitted"], 2), ends, 16, ORANGE, label=label, **marks)
        if trended:
            x, y = scan.trend[1:, weights > 0] / weights[weights > 0]
            halo = [withStroke(linewidth=3.2, foreground="white")]
            ax.plot(x, y, color=VERMILION, zorder=3, path_effects=halo, label="Average error")
        if scan.exact:
            ax.set_ylim(*np.array([-0.1, 0.1]) * np.ptp(ax.get_xlim()))
        else:
            name_rows(ax, scan.worst[scan.worst["residual"] != 0], "fitted", "residual")
        x_label = prediction_label(model, formula.response.label, 32)
        set_labels(ax, "Residuals against fitted values", x_label, "Error: actual − predicted")
        if banded or own or trended:
            legend_above(ax, 0.1)

    sense = "The fit is exact." if scan.exact else "Rows above zero were predicted too low."
    words = [cloud_words(cloud), sense]
    if banded:
        words.append("The band should hold 95% of new rows' errors.")
    if own:
        words.append("Dashes are the ends of rows' own 95% intervals, which follow the predictors.")
    if trended:
        words.append("If the line of average errors bends, the formula is missing a pattern.")
    low, high = map(significant, cloud.bounds[:, 1])
    return Chart(
        "Where is the model wrong?",
        " ".join(words),
        f"A scatter of {model.n:,} errors against the predictions. They run from {low} to {high}.",
        draw,
    )


def _require_errors(scan: Scan, what: str) -> None:
    if scan.exact or not scan.errors.values.any():
        raise Inapplicable(f"There is no {what}: the fit is exact, so it has no errors to show.")


def quantiles_chart(model: FitRecord, scan: Scan) -> Chart:
    """The i-th smallest error against Φ⁻¹((i + ½)/n)."""
    if model.design.formula.family:
        raise Inapplicable(
            "There is no normal quantile plot: these errors are not meant to be normal."
        )
    _require_errors(scan, "normal quantile plot")
    size = scan.errors.size
    ranks = np.arange(min(size, MOST_POINTS))
    if size > MOST_POINTS:
        # Both tails are kept, and the middle is thinned.
        middle = special.ndtr(np.linspace(-1, 1, 400) * special.ndtri(TAIL / size)) * size
        tail = np.arange(TAIL)
        ranks = np.unique(np.concatenate([tail, middle.astype(np.int64), size - 1 - tail]))
    normal, errors = special.ndtri((ranks + 0.5) / size), scan.errors.at(ranks)
    low, high = np.interp(special.ndtri([0.25, 0.75]), normal, errors)
    reference = (low + high) / 2 + normal[[0, -1]] * (high - low) / (2 * special.ndtri(0.75))

    def draw(ax: Axes) -> None:
        ax.plot(normal[[0, -1]], reference, "--", color=GREY, linewidth=1.2, label="Normal errors")
        ax.scatter(normal, errors, 12, color=BLUE, linewidths=0, rasterized=len(errors) > 400)
        y_label = _STANDARDISED if model.estimate.is_least_squares else "Error"
        set_labels(ax, "Normal quantiles", "Expected under a normal curve", y_label)
        add_legend(ax, loc="upper left")

    return Chart(
        "Are large errors common?",
        "The errors are sorted and set against a bell curve's. Ends that peel away, down on the "
        "left or up on the right, mean that large errors are more common than a bell curve allows.",
        f"A normal quantile plot. The errors run from {significant(errors[0])} to "
        f"{significant(errors[-1])}, and a normal curve's would from {significant(reference[0])} "
        f"to {significant(reference[1])}.",
        draw,
    )


def influence_chart(model: FitRecord, scan: Scan) -> Chart:
    if not model.estimate.is_least_squares:
        raise Inapplicable(
            "There is no influence plot: leverage and Cook's distance are for squared loss with no "
            "penalty, curve or constraint that binds."
        )
    _require_errors(scan, "influence plot")
    if not len(scan.influential):
        raise Inapplicable("There is no influence plot: no row can move this fit.")
    cloud, top = scan.influence, scan.influential[0]
    undrawn, right = model.n - int(cloud.counts.sum()), min(1.08 * cloud.bounds[1, 0], 1.02)
    # Cook's distance is s²·h/(p·(1 - h)) for a standardised residual s and leverage h.
    leverage = np.linspace(0, min(right, 1), 200)[1:]
    contour = np.sqrt(0.5 * (model.rank + model.estimate.absorbed_rank) * (1 - leverage) / leverage)
    near = contour[-1] < 1.1 * np.abs(cloud.bounds[:, 1]).max()

    def draw(ax: Axes) -> None:
        draw_cloud(ax, cloud)
        zero_line(ax)
        ax.set_xlim(0, right)
        ax.locator_params(axis="x", nbins=5)
        ax.margins(y=0.08)
        name_rows(ax, scan.influential, "leverage", "standardised")
        if near:
            ax.set_ylim(ax.get_ylim())
            for sign, label in ((1, "Cook's distance 0.5"), (-1, None)):
                ax.plot(leverage, sign * contour, "--", color=VERMILION, lw=1.2, label=label)
            legend_above(ax, 0.1)
        unshown = f"\n({counted(undrawn, 'row')} of leverage 1 not shown)" if undrawn else ""
        x_label = f"Leverage: how unusual the predictors are{unshown}"
        set_labels(ax, "Leverage and influence", x_label, _STANDARDISED)

    verdict = (
        "Check any beyond the dashed lines: one such row can change the result."
        if top["cooks"] > 0.5
        else "No row shown pulls hard enough to change the result by itself."
    )
    return Chart(
        "Do a few rows drive the fit?",
        f"{cloud_words(cloud)} Rows far to the right and far from zero pull hardest on the fit, "
        f"and the strongest are ringed. {verdict}",
        f"A scatter of errors against leverage. Row {top['row']:,} has the largest Cook's "
        f"distance, {significant(top['cooks'])}.",
        draw,
    )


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
        aim = ", plus the penalty," if model.penalty or model.estimate.smooths else ""
        limit = (
            "the constraint allows"
            if model.inputs.increasing or model.inputs.decreasing
            else "it can be"
        )
        words += (
            f" {whose} drawn as the side of a square. The line makes the {area} area of all "
            f"rows' squares{aim} as small as {limit}."
        )
    return Chart(
        "The rows and the fit",
        words,
        f"A scatter of {shortened(response)} against {shortened(name)}, with the fitted line.",
        draw,
    )
