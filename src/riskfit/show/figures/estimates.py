"""Charts drawn from the model alone: of its risk, penalty path, calibration and forecasts."""

from collections.abc import Iterable
from math import isfinite

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from riskfit.arrays import Floats
from riskfit.errors import digits_apart, significant
from riskfit.losses import Family
from riskfit.model.record import FitRecord
from riskfit.penalties import PenaltyPath
from riskfit.risk.moments import Mean
from riskfit.risk.wording import figure
from riskfit.show.figures.chart import (
    Chart,
    Inapplicable,
    legend_above,
    list_down,
    logarithmic_x,
    number_axis,
    room,
    side_labels,
    zero_line,
)
from riskfit.show.figures.coefficients import column_spreads, deviations
from riskfit.show.figures.scan import Scan
from riskfit.show.figures.summaries import largest
from riskfit.show.style import BLUE, COLOURS, GREY, INK, VERMILION, add_legend, literal, set_labels
from riskfit.show.text import shortened
from riskfit.time.timeline import BAND_LEVEL, Backtest

MOST_PATHS, MOST_SPREADS = 60, 6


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
        logarithmic_x(ax, EngFormatter(sep="", usetex=False, useMathText=False))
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

    def draw(ax: Axes) -> None:
        shown = pairs[: max(room(ax) // 2, 1)]
        bars = [own for pair in shown for own in pair[::-1]]
        places = [i + (0.12 if i % 2 == 0 else -0.12) for i in range(len(bars))]
        ax.barh(places, [x.error for x in bars], 0.7, color=[VERMILION, BLUE])
        list_down(ax, side_labels([f"{x.column}: {x.level}" for x in bars]))
        ax.grid(False, axis="y")
        set_labels(ax, "Where the error is largest and least", "Mean size of the error", "")

    return Chart(
        "Where is the error largest?",
        "For the columns that the error follows most, the bars are the level, or the fifth of the "
        "values, where it is largest and where it is least. Prediction intervals follow this.",
        f"Two bars for each column. The error varies most with {shortened(pairs[0][0].column)}.",
        draw,
        2 * len(pairs),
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
    logarithmic_x(ax, "{:g}".format)
    set_labels(ax, title, "Strength of the penalty", y)


def path_chart(model: FitRecord) -> Chart:
    path, chosen = _path(model)
    first = int(model.design.layout.intercept)
    effects = np.nan_to_num(path.coefficients * deviations(model))[:, first:]
    # The terms of the chosen fit come first, and then those that a weaker penalty would let in.
    sizes = np.nan_to_num(column_spreads(model)[first:]) + 1e-9 * np.abs(effects).max(axis=0)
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
        names = [literal(model.terms[first + i], 18) for i in order[: len(lines)]]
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
