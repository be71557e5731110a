"""The figures of a fit in time."""

import numpy as np
import pytest

import riskfit
from riskfit import plots


def test_a_saved_model_draws_its_forecasts_and_their_errors(series, tmp_path):
    riskfit.fit("y ~ lag(y)", series, time="t").save(tmp_path / "model.json")
    model = riskfit.load(tmp_path / "model.json")
    actual, forecast = (line.get_ydata() for line in plots.forecast(model, series).lines)
    np.testing.assert_allclose(actual, series.y[1:])
    slope, intercept = np.polyfit(series.y[:58], series.y[1:59], 1)
    assert forecast[-1] == pytest.approx(intercept + slope * series.y[58])
    errors = plots.errors(model, series).lines[0].get_ydata()
    np.testing.assert_allclose(errors, np.abs(actual - forecast))
    assert np.nanmean(errors**2) == pytest.approx(model.risk.estimate)
    model.report(series, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Actual and forecast" in page
    assert "predicting 1 period ahead" in page


def test_they_need_a_time(series):
    with pytest.raises(riskfit.RiskfitError, match="with time="):
        plots.forecast(riskfit.fit("y ~ x", series), series)


@pytest.mark.parametrize(
    "terms", ["C(weekday(day)) + day", "day + pool(weekday(day)) + s(yday(day)) + x"]
)
def test_a_date_s_trend_and_its_weekdays_have_a_plot_each(terms):
    days, random = np.arange(700), np.random.default_rng(0)
    # The first is a Monday.
    table = {"day": np.datetime64("2024-01-01") + days, "x": random.normal(size=700)}
    table["y"] = days / 100 + 5 * (days % 7 == 5) + random.normal(0, 0.01, 700)
    model = riskfit.fit(f"y ~ {terms}", table, time=False)
    x, y = plots.effect(model, table, "day").lines[0].get_data()
    np.testing.assert_allclose(y - y[0], (x - x[0]) / 100, atol=0.02)
    by_weekday = plots.effect(model, table, "weekday(day)").lines[0].get_xdata()
    np.testing.assert_allclose(by_weekday - by_weekday[0], [0, 0, 0, 0, 0, 5, 0], atol=0.02)


def test_a_short_cycle_is_not_drawn_as_a_longer_one():
    table = {"t": np.arange(700), "x": np.random.default_rng(0).normal(size=700)}
    table["y"] = np.sin(2 * np.pi * table["t"] / 7) + table["x"]
    model = riskfit.fit("y ~ sin(2 * pi * t / 7) + x", table)
    y = plots.effect(model, table, "t").lines[0].get_ydata()
    assert np.count_nonzero((y[1:-1] > y[2:]) & (y[1:-1] > y[:-2])) == 100


def test_names_are_not_drawn_as_maths():
    table = {"$t^^$": np.arange(12), "$y^^$": np.arange(12) ** 2 % 7}
    ax = plots.forecast(riskfit.fit("`$y^^$` ~ 1", table, time="$t^^$"), table)
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"\$t^^\$", r"\$y^^\$")
