"""Periods, lags and differences, against joins in pandas."""

import numpy as np
import pandas as pd
import pytest

import riskfit

TIMING = {"time": "day", "series": "store"}


def lagged(data, column, k):
    earlier = data.assign(t=data.t + k)[["store", "t", column]]
    return data[["store", "t"]].merge(earlier, how="left")[column]


def test_lags_follow_the_clock_and_the_series(panel):
    panel["g"] = np.where(panel.x > 0, "up", "down")
    formula = "diff(y) ~ lag(y) + lag(log(w), 2) + diff(x, 3) + lag(g) + lag(diff(w), 2):x"
    model = riskfit.fit(formula, panel, **TIMING)
    joined = panel.assign(
        a=lagged(panel, "y", 1),
        b=np.log(lagged(panel, "w", 2)),
        c=panel.x - lagged(panel, "x", 3),
        d=lagged(panel, "g", 1),
        e=lagged(panel, "w", 2) - lagged(panel, "w", 3),
    )
    plain = riskfit.fit("I(y - a) ~ a + b + c + d + e:x", joined, **TIMING)
    assert model.terms[1:5] == ("lag(y)", "lag(log(w), 2)", "diff(x, 3)", "lag(g)[up]")
    assert (model.n, model.risk.estimate) == pytest.approx((plain.n, plain.risk.estimate))
    np.testing.assert_allclose(model.coef, plain.coef)
    np.testing.assert_allclose(model.predict(panel), plain.predict(joined))
    assert len(model.augment(panel)) == model.n


def test_a_range_gives_a_term_for_each_lag(panel):
    model = riskfit.fit("y ~ lag(x, 0:2)", panel, **TIMING)
    assert model.terms[1:] == ("lag(x, 0)", "lag(x, 1)", "lag(x, 2)")
    spelt = riskfit.fit("y ~ x + lag(x) + lag(x, k=2)", panel, **TIMING)
    np.testing.assert_allclose(model.coef, spelt.coef)
    assert model.test("lag(x, 1:2)").p_value == pytest.approx(
        spelt.test(["lag(x,1)", "lag(x, 2)"]).p_value
    )


def test_a_saved_model_forecasts_appended_rows(panel, tmp_path):
    model = riskfit.fit("y ~ lag(y, 2)", panel, horizon=2, **TIMING)
    model.save(tmp_path / "model.json")
    loaded = riskfit.load(tmp_path / "model.json")
    recent = panel[(panel.store == "b") & (panel.t > 26)].sort_values("t")
    future = pd.DataFrame({"store": "b", "day": pd.date_range("2024-03-11", periods=3)})
    expected = [*(model.coef[0] + model.coef[1] * recent.y[-2:]), np.nan]
    np.testing.assert_allclose(loaded.predict(pd.concat([future, recent]))[:3], expected)
    assert str(loaded) == str(model)


CLOCKS = {
    "even numbers": (np.arange(1990, 2070, 2), "1 period"),
    "rounded years": ((2000 + np.arange(40) / 12).round(3), "1 month"),
    "month ends": (pd.date_range("2020-01-31", periods=40, freq="ME"), "1 month"),
    "month text": (pd.date_range("2020-01-01", periods=40, freq="MS").strftime("%Y-%m"), "1 month"),
    "quarters": (
        pd.date_range("2020-01-01", periods=40, freq="QS", tz="Europe/London"),
        "3 months",
    ),
    "years": (pd.date_range("1950-07-01", periods=40, freq="YS"), "1 year"),
    "weeks": (pd.date_range("2020-01-01", periods=40, freq="W"), "1 week"),
    "local days": (pd.date_range("2024-03-01", periods=40, tz="America/New_York"), "1 day"),
    "hours": (pd.date_range("2024-11-02", periods=40, freq="h", tz="America/New_York"), "1 hour"),
    "seconds": (pd.date_range("2024-11-02", periods=40, freq="10s"), "10 seconds"),
}


@pytest.mark.parametrize(
    ("name", "holes"),
    [
        *((name, [11, 12]) for name in CLOCKS),
        *((x, range(1, 40, 4)) for x in ("month ends", "month text", "quarters", "years", "weeks")),
    ],
)
def test_a_hole_gives_a_gap_on_every_regular_clock(name, holes):
    times, step = CLOCKS[name]
    y = pd.Series(np.random.default_rng(0).normal(size=40))
    data = pd.DataFrame({"t": times, "y": y}).drop(index=holes)
    model = riskfit.fit("y ~ lag(y, 2)", data[::-1], time="t")
    expected = model.coef[0] + model.coef[1] * y.where(y.index.isin(data.index)).shift(2)
    np.testing.assert_allclose(model.predict(data), expected[data.index])
    assert f"predicting {step} ahead" in str(model)


def test_trading_days_are_periods_of_their_own():
    y = pd.Series(np.random.default_rng(0).normal(size=40))
    data = pd.DataFrame({"t": pd.bdate_range("2024-01-01", periods=40), "y": y})
    model = riskfit.fit("y ~ lag(y)", data[:30], time="t")
    np.testing.assert_allclose(model.predict(data), model.coef[0] + model.coef[1] * y.shift())
    assert "distinct times" in " ".join(model.notes)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "needs time="),
        ("y ~ lag(x)", {"time": "day"}, "2024-02-10 in 'day' is repeated.*as series"),
        ("y ~ lag(y, 1:7)", {"horizon": 7, **TIMING}, "not yet known at a horizon of 7"),
        ("log(w) ~ sqrt(lag(w))", {"horizon": 2, **TIMING}, "not yet known"),
        ("y ~ diff(y, 3)", TIMING, "uses the response 'y' itself"),
        ("y ~ offset(lag(y))", {"horizon": 2, **TIMING}, "not yet known"),
        ("y ~ lag(x, -1)", TIMING, "0 or more"),
        ("y ~ lag(x, 0.5)", TIMING, "whole number"),
        ("y ~ log(lag(w, 1:2))", TIMING, "cannot be inside"),
    ],
)
def test_refusals(panel, formula, options, message):
    with pytest.raises(riskfit.RiskfitError, match=message):
        riskfit.fit(formula, panel, **options)


def test_a_repeated_time_within_a_series_is_refused(panel):
    with pytest.raises(riskfit.RiskfitError, match=f"row 5 and row {len(panel)}.*same 'store'"):
        riskfit.fit("y ~ lag(x)", pd.concat([panel, panel[5:6]]), **TIMING)


@pytest.mark.parametrize("option", [{"missing": "fill"}, {"flexible": True}])
def test_a_lag_of_the_response_is_never_filled(option):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"t": range(16), "y": random.normal(1, 1, 16).cumsum()})
    model = riskfit.fit("y ~ lag(y)", data, time="t", **option)
    assert model.n == 15 and not any("is.na" in text for text in (*model.terms, *model.notes))
    rows = pd.DataFrame({"t": [15, 16, 17], "y": [data.y[15], np.nan, np.nan]})
    assert np.isnan(model.predict(rows)).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("step", "spelling"),
    [
        *(("M", own) for own in ("%Y%m", "%Y%m%d", "%b %Y", "%Y %B", "%YM%m")),
        *(("Q", own) for own in ("%YQ%q", "%Y Q%q", "Q%q-%Y")),
        *((own, "%Y%m%d") for own in "DB"),
    ],
)
def test_a_spelling_of_the_periods_gives_the_fit_of_their_dates(step, spelling):
    first = pd.Timestamp("2019-12-01")
    dates = pd.date_range(first, periods=40, freq={"M": "MS", "Q": "QS"}.get(step, step))
    texts = dates.to_period("Q" if step == "Q" else "D").strftime(spelling)
    data = pd.DataFrame({"t": dates, "y": np.random.default_rng(0).normal(size=40).cumsum()})
    spelt = data.assign(t=texts.astype(int) if texts[0].isdigit() else texts)
    dated, model = (riskfit.fit("y ~ lag(y, 3)", x, time="t", horizon=3) for x in (data, spelt))
    assert (model.n, model.risk.tested) == (37, dated.risk.tested)
    assert model.risk.estimate == pytest.approx(dated.risk.estimate)
    np.testing.assert_allclose(model.predict(spelt.tail(9)), dated.predict(data.tail(9)))


def test_a_fit_that_predicts_no_later_row_claims_no_test(panel):
    text = str(riskfit.fit("y ~ x | t", panel, time="t"))
    assert "unknown" in text and "Tested by" not in text and "With no predictors" not in text


@pytest.mark.parametrize("response", ["diff(y)", "diff(log(w))"])
def test_a_change_does_not_pass_for_the_response_itself(panel, response):
    model = riskfit.fit(f"{response} ~ x", panel, **TIMING)
    with pytest.raises(riskfit.RiskfitError, match="convert the result"):
        model.predict(panel, scale="response")


def test_a_row_without_its_past_is_flagged_with_the_lag(panel):
    model = riskfit.fit("y ~ lag(y, 2)", panel, **TIMING)
    flags = model.predict_interval(panel[panel.t == panel.t.max()])["flag"]
    assert set(flags) == {"no lag(y, 2): these rows lack that earlier value"}


@pytest.mark.parametrize("clock", ["numbers", "quarters", "months", "uneven"])
def test_evaluate_takes_lags_from_the_training_rows_and_scores_only_later_ones(clock, tmp_path):
    random = np.random.default_rng(0)
    times = {
        "numbers": np.arange(60),
        "quarters": 2001 + np.arange(60) / 4,
        "months": pd.date_range("2001-01-31", periods=60, freq="ME"),
        "uneven": random.uniform(1, 9, 60).cumsum(),
    }[clock]
    y = random.normal(size=60).cumsum()
    data = pd.DataFrame({"t": times, "y": y})
    # Rows that await their response are not training rows.
    riskfit.fit("y ~ lag(y)", data.assign(y=data.y[:45]), time="t").save(tmp_path / "m.json")
    model, line = riskfit.load(tmp_path / "m.json"), np.polyfit(y[:44], y[1:45], 1)
    for rows in (data, data[44:]):
        risk = model.evaluate(rows)
        assert (risk.n, risk.dropped) == (15, 0)
        assert risk.estimate == pytest.approx(np.mean((y[45:] - np.polyval(line, y[44:-1])) ** 2))
    assert model.evaluate(data[:30]).n == 29
    assert "These are the 44 training rows" in str(model.evaluate(data[:45]))


@pytest.mark.parametrize("spelling", ["%Y-%m", "%b %Y", "%Y Q%q"])
def test_periods_in_text_give_seasons_and_trends(spelling):
    periods = pd.period_range("2001", periods=40, freq="Q" if "q" in spelling else "M")
    dates, y = periods.to_timestamp(), np.random.default_rng(0).normal(size=40)
    text = {"t": list(periods.strftime(spelling)), "y": y}
    model = riskfit.fit("y ~ I(t) + C(quarter(t))", text, time="t")
    days = (dates - pd.Timestamp(0)).days.to_numpy()
    X = np.column_stack([np.ones(40), days, *(dates.quarter == q for q in (2, 3, 4))])
    for rows in (text, pd.DataFrame({"t": dates})):
        assert model.predict(rows) == pytest.approx(X @ np.linalg.lstsq(X, y)[0])
    with pytest.raises(riskfit.RiskfitError, match="fitted to numbers"):
        riskfit.fit("y ~ t", {"t": range(40), "y": y}).predict(text)
