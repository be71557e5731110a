"""Charts of how well a model fits: its errors, risk, calibration, forecasts and tuning."""

from collections.abc import Iterable
from math import ceil, isfinite

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.ticker import EngFormatter
from scipy import special

from riskfit.arrays import Floats
from riskfit.errors import counted, digits_apart, quoted, significant
from riskfit.losses import Family
from riskfit.model.record import FitRecord
from riskfit.penalties import PenaltyPath
from riskfit.risk.moments import Mean
from riskfit.risk.wording import figure
from riskfit.show.figures.chart import (
    Chart,
    Inapplicable,
    cloud_words,
    draw_cloud,
    legend_above,
    line_height,
    list_down,
    name_rows,
    number_axis,
    prediction_label,
    room,
    side_labels,
    zero_line,
)
from riskfit.show.figures.coefficients import deviations
from riskfit.show.figures.scan import MOST_POINTS, Scan, only_number
from riskfit.show.figures.scenarios import make_scenario
from riskfit.show.figures.summaries import largest
from riskfit.show.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    ORANGE,
    VERMILION,
    add_legend,
    draw_squares,
    literal,
    literals,
    logarithmic,
    set_labels,
)
from riskfit.show.text import shortened
from riskfit.time.timeline import BAND_LEVEL, Backtest

# With more rows than the first, only the second many get a square.
MOST_SQUARES, SOME_SQUARES = 60, 20
TAIL, MOST_PATHS, MOST_SPREADS = 100, 60, 6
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
    formula, weights, rows = model.design.formula, scan.trend[0], scan.sample
    # Under a spread, a link or an offset, the band is not a function of the prediction shown.
    own = np.isfinite(rows["high"]).any() and not (formula.family or scan.exact)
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
            x, ends = np.tile(rows["fitted"], 2), np.append(rows["low"], rows["high"])
            marks = ax.scatter(x, ends, 16, ORANGE, marker="_", linewidths=0.9, alpha=0.6)
            marks.set(rasterized=True, label="Each row's 95% interval")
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


def fit_chart(model: FitRecord, scan: Scan) -> Chart:
    name, response = only_number(model.design), model.design.formula.response.label
    if name is None:
        raise Inapplicable(
            "There is no plot of the fit: it is for a model with one numeric predictor. "
            "Plot a predictor's effect instead."
        )
    scenario = make_scenario(model, scan)
    if len(grid := scenario.grid(name)) < 2:
        raise Inapplicable(f"There is no plot of the fit: {quoted(name)} is constant.")
    line = grid, scenario.predict({name: grid})[0]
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
        held = model.inputs.increasing or model.inputs.decreasing
        limit = "the constraint allows" if held else "it can be"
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


def _shown(model: FitRecord, risks: Iterable[float]) -> Floats:
    """Risks in the summary's units."""
    scale = 100 if model.loss.indicator else 1
    return np.array([scale * float(Mean(risk).root(model.loss.power)) for risk in risks])


def _risk_label(model: FitRecord) -> str:
    loss = model.loss
    what = "Typical error" if loss.power else "% missed" if loss.indicator else "Average loss"
    return f"{what} on new data"


def risk_chart(model: FitRecord) -> Chart:
    risk, used = model.risk, model.risk.parameters + 1
    missing = "There is no plot of risk against rows"
    if not isfinite(risk.estimate):
        raise Inapplicable(f"{missing}: the risk has no finite estimate.")
    if not risk.estimate:
        raise Inapplicable(f"{missing}: the risk is already zero.")
    if not (isfinite(risk.best) and risk.n > used):
        raise Inapplicable(f"{missing}: this fit has no estimate of the risk with unlimited rows.")
    # Start far enough back to show the bend: where the regret is half the present risk.
    spare = (risk.n - used) * min((risk.estimate - risk.best) / risk.estimate * 2, 0.5)
    rows = np.geomspace(used + max(spare, min(1, (risk.n - used) / 2)), 20 * risk.n, 120)
    curve = _shown(model, map(risk.at, rows))
    figures = [risk.estimate, risk.at(2 * risk.n), risk.best, *risk.interval()]
    now, doubled, best, low, high = _shown(model, figures)

    def draw(ax: Axes) -> None:
        ax.plot(rows, curve, color=BLUE, linewidth=2, label="Expected")
        ax.axhline(best, color=GREY, linestyle="--", linewidth=1.2, label="With unlimited rows")
        ax.vlines(risk.n, low, high, color=VERMILION, linewidth=1.6)
        ax.plot(risk.n, now, "o", color=VERMILION, label="This fit, with 95% interval")
        logarithmic(ax, "x")
        ax.xaxis.set_major_formatter(EngFormatter(sep="", usetex=False, useMathText=False))
        set_labels(ax, "Risk against rows", "Training rows", _risk_label(model))
        add_legend(ax, loc="upper right")

    digits = min(digits_apart(best, now), 4)
    first, second, last = (significant(value, digits) for value in (now, doubled, best))
    outlook = "more rows would not change that"
    if first != last:
        outlook = f"would be about {second} with twice the rows"
    return Chart(
        "Would more rows help?",
        f"The curve is the {_risk_label(model).lower()} to expect from more or fewer rows. "
        f"It is {first} now, and {outlook}. To get below the dashed line takes a better formula or "
        "new predictors.",
        f"A curve of the risk against the number of rows, which levels off at {last}.",
        draw,
    )


def spread_chart(model: FitRecord) -> Chart:
    if not (model.estimate.spread and (segments := model.estimate.spread.segments)):
        raise Inapplicable("There is no plot of how the error varies: fit with spread=True.")
    pairs = list(zip(segments[::2], segments[1::2], strict=True))
    pairs = sorted(pairs, key=lambda x: x[0].error / x[1].error)[:MOST_SPREADS]
    segments = tuple(own for pair in pairs for own in pair[::-1])
    names = [f"{x.column}: {x.level}" for x in segments]
    height = line_height(names)

    def draw(ax: Axes) -> None:
        bars = segments[: 2 * max(int(room(ax) / height / 2), 1)]
        # A pair is drawn closer together, unless its labels need the room.
        places = [i + (-1) ** i * 0.12 * (height == 1) for i in range(len(bars))]
        ax.barh(places, [x.error for x in bars], 0.7, color=[VERMILION, BLUE])
        list_down(ax, side_labels(names[: len(bars)]))
        ax.grid(False, axis="y")
        set_labels(ax, "Where the error is largest and least", "Mean size of the error", "")

    return Chart(
        "Where is the error largest?",
        "For the columns that the error follows most, the bars are the level, or the fifth of the "
        "values, where it is largest and where it is least. Prediction intervals follow this.",
        f"Two bars for each column. The error varies most with {shortened(pairs[0][0].column)}.",
        draw,
        ceil(height * len(names)),
    )


def _path(model: FitRecord) -> tuple[PenaltyPath, float]:
    """The path, and the strength that was chosen."""
    if model.estimate.path is None or model.penalty is None:
        raise Inapplicable(
            "There is no penalty path: only a fit that chooses its penalty's strength has one, "
            "as with penalty='lasso'."
        )
    if not model.design.terms:
        raise Inapplicable("There is no penalty path: the model has no predictors.")
    return model.estimate.path, float(model.penalty.split(":")[1])


def _mark_strength(ax: Axes, chosen: float, title: str, y: str) -> None:
    ax.axvline(chosen, color=GREY, linestyle="--", linewidth=1.2, label="Chosen")
    logarithmic(ax, "x")
    set_labels(ax, title, "Strength of the penalty", y)


def path_chart(model: FitRecord) -> Chart:
    path, chosen = _path(model)
    first, spreads = int(model.design.layout.intercept), deviations(model)
    effects = np.nan_to_num(path.coefficients * spreads)[:, first:]
    # The terms of the chosen fit come first, and then those that a weaker penalty would let in.
    sizes = np.abs(np.nan_to_num(model.coef * spreads))[first:] + 1e-9 * np.abs(effects).max(axis=0)
    order = largest(sizes, MOST_PATHS)

    def draw(ax: Axes) -> None:
        zero_line(ax)
        for i in order[len(COLOURS) :]:
            ax.plot(path.strengths, effects[:, i], color=GREY, linewidth=0.7, alpha=0.5)
        lines = [
            ax.plot(path.strengths, effects[:, i], color=colour, linewidth=1.8)[0]
            for i, colour in zip(order, COLOURS, strict=False)
        ]
        _mark_strength(ax, chosen, "Penalty path", "Effect of one standard deviation")
        names = literals((model.terms[first + i] for i in order[: len(lines)]), 18)
        legend_above(ax, 0.04 + 0.045 * len(lines), handles=lines, labels=names)

    return Chart(
        "What the penalty does",
        "Each line is a term's effect, which shrinks towards zero as the penalty grows. The dashed "
        "line is the strength that was chosen. Terms that last longest carry the most information.",
        f"Lines of the coefficients against the penalty's strength. {chosen:.3g} was chosen.",
        draw,
    )


def tuning_chart(model: FitRecord) -> Chart:
    path, chosen = _path(model)

    def draw(ax: Axes) -> None:
        ax.plot(path.strengths, _shown(model, path.risks), color=BLUE, linewidth=2)
        _mark_strength(ax, chosen, "Risk against penalty", _risk_label(model))
        add_legend(ax, loc="best")

    return Chart(
        "How the penalty was chosen",
        "Too weak a penalty fits noise, and too strong a one ignores real patterns. The dashed "
        "line is the strength that did best on rows held out from the fit.",
        f"A curve of the risk against the penalty's strength. {chosen:.3g} was chosen.",
        draw,
    )


def calibration_chart(model: FitRecord) -> Chart:
    calibration, family = model.estimate.calibration, model.design.formula.family
    if calibration is None or family is None or not calibration.groups.size:
        raise Inapplicable(
            "There is no calibration plot: it is for the held-out predictions of a loss with a "
            "link, such as 'logistic' or 'poisson'."
        )
    _, predicted, observed, errors = calibration.groups
    # The standard errors are those of independent rows.
    independent = not (model.inputs.clusters or model.inputs.time)
    low, high = (observed + np.outer([-1.96, 1.96], errors * independent)).clip(*family.ends)
    ends = [min(predicted.min(), low.min()), max(predicted.max(), high.max())]
    name = literal(model.design.formula.response.label, 24)
    guess, outcome = name, f"Mean {name}"
    if family.takes_words:
        guess, yes = "probability", (model.design.outcomes or ["yes"])[-1]
        outcome = f"Share of {literal(yes, 24)}"

    def draw(ax: Axes) -> None:
        ax.plot(ends, ends, "--", color=GREY, linewidth=1.2, label="Predictions come true")
        ax.vlines(predicted, low, high, color=BLUE, linewidth=1.2)
        ax.plot(predicted, observed, "o", color=BLUE, markersize=4)
        set_labels(ax, "Calibration", f"Predicted {guess}, held out", outcome)
        add_legend(ax, loc="upper left")

    return Chart(
        "Do the predictions come true?",
        "Rows are grouped by a prediction that was made without them. Each dot is what a group "
        f"turned out to be{', with a 95% interval' * independent}. Dots above the line were "
        "predicted too low.",
        f"What happened against what was predicted, in {len(predicted)} groups. The predictions "
        f"run from {significant(predicted[0])} to {significant(predicted[-1])}.",
        draw,
    )


_MEANS = " Where a point covers several rows, it is their mean."


def forecast_chart(model: FitRecord, scan: Scan | None) -> Chart:
    test, heading, loss = _backtest(model), "Actual and forecast", model.loss
    response, band = model.design.formula.response.label, f"{BAND_LEVEL:.0%} interval"
    low, high = test.lower, test.upper
    if model.estimate.spread:
        # Each row then has an interval of its own, which only the rows can give.
        sums = scan.band if scan else np.zeros((3, 1))
        with np.errstate(invalid="ignore"):
            offsets = sums[1:] / sums[0]
            low, high = test.forecast + offsets
            if isinstance(loss, Family):
                low, high = loss.bounds(loss.linear(test.forecast), offsets)
    banded = bool(np.isfinite(high).any())

    def draw(ax: Axes) -> None:
        ax.plot(test.times, test.actual, color=INK, linewidth=0.9, label="Actual")
        ax.plot(test.times, test.forecast, color=BLUE, linewidth=1.3, label="Forecast")
        if banded:
            ax.fill_between(test.times, low, high, color=BLUE, alpha=0.18, lw=0, label=band)
        _label_times(ax, model, heading, response)

    reading = f"Each forecast was made from earlier rows alone, {model.risk.tested}."
    reading += f" The band is the {band} for a single row." * banded + _MEANS
    return Chart(heading, reading, f"{shortened(response)} over time, with its forecasts.", draw)


def errors_chart(model: FitRecord) -> Chart:
    test, heading, loss = _backtest(model), "Error over time", model.loss
    sizes = np.array([float(Mean(own).root(loss.power)) for own in test.loss])
    noun = "Typical error" if loss.power else "Average loss"

    def draw(ax: Axes) -> None:
        ax.plot(test.times, sizes, color=VERMILION, linewidth=0.9, label="Each period")
        overall = float(model.risk.held_out.root(loss.power))
        if np.isfinite(overall):
            ax.axhline(overall, color=GREY, linestyle="--", linewidth=1, label="Overall")
        ax.set_ylim(bottom=0)
        _label_times(ax, model, heading, noun)

    reading = (
        f"The forecasts' error in each tested period, beside {figure(loss, model.risk.held_out)} "
        f"overall. If it climbs, expect worse than the headline.{_MEANS}"
    )
    return Chart(heading, reading, f"{noun} of the forecasts, over time.", draw)


def _backtest(model: FitRecord) -> Backtest:
    if model.inputs.time is None or not model.risk.n:
        raise Inapplicable("This plot is for a fit with time=, whose later rows were predicted.")
    if model.estimate.backtest is None:
        raise Inapplicable("A saved model keeps no rows, so this plot needs the training data.")
    return model.estimate.backtest


def _label_times(ax: Axes, model: FitRecord, heading: str, y: str) -> None:
    clock = model.inputs.clock
    number_axis(ax, bool(clock and clock.dated))
    set_labels(ax, heading, literal(model.inputs.time or ""), literal(y, 32))
    legend_above(ax, 0.15, ncols=3)
