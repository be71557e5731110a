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
