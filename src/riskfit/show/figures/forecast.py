"""The charts of a fit in time: what happened beside what was forecast, and the error over time."""

import numpy as np
from matplotlib.axes import Axes

from riskfit.model.record import FitRecord
from riskfit.risk.backtest import BAND_LEVEL, Backtest
from riskfit.risk.mean import Mean
from riskfit.risk.wording import figure
from riskfit.show.figures.chart import Chart, Inapplicable, legend_above, number_axis
from riskfit.show.names import shortened
from riskfit.show.style import BLUE, GREY, INK, VERMILION, literal, set_labels

_MEANS = " Where a point covers several rows, it is their mean."


def forecast_chart(model: FitRecord) -> Chart:
    test, heading = _backtest(model), "Actual and forecast"
    response, band = model.design.formula.response.label, f"{BAND_LEVEL:.0%} interval"

    def draw(ax: Axes) -> None:
        ax.plot(test.times, test.actual, color=INK, linewidth=0.9, label="Actual")
        ax.plot(test.times, test.forecast, color=BLUE, linewidth=1.3, label="Forecast")
        if np.isfinite(test.upper).any():
            ax.fill_between(
                test.times, test.lower, test.upper, color=BLUE, alpha=0.18, lw=0, label=band
            )
        _label(ax, model, heading, response)
        legend_above(ax, 0.15, ncols=3)

    reading = (
        f"Each forecast was made from earlier rows alone, {model.risk.tested}. The band is the "
        f"{band} for a single row.{_MEANS}"
    )
    return Chart(heading, reading, f"{shortened(response)} over time, with its forecasts.", draw)


def errors_chart(model: FitRecord) -> Chart:
    test, heading, loss = _backtest(model), "Error over time", model.loss
    sizes = np.array([float(Mean(own, test.exponent).root(loss.power)) for own in test.loss])
    noun = "Typical error" if loss.power else "Average loss"

    def draw(ax: Axes) -> None:
        ax.plot(test.times, sizes, color=VERMILION, linewidth=0.9, label="Each period")
        overall = float(model.risk.held_out.root(loss.power))
        if np.isfinite(overall):
            ax.axhline(overall, color=GREY, linestyle="--", linewidth=1, label="Overall")
        ax.set_ylim(bottom=0)
        _label(ax, model, heading, noun)
        legend_above(ax, 0.15)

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


def _label(ax: Axes, model: FitRecord, heading: str, y: str) -> None:
    clock = model.inputs.clock
    number_axis(ax, bool(clock and clock.dated))
    set_labels(ax, heading, literal(model.inputs.time or ""), literal(y, 32))
