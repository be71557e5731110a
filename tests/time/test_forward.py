"""The risk on later rows, against loops of real refits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import riskfit
from riskfit import thresholds
from riskfit.design.terms.design import Design
from riskfit.time import shrinkage


def backtest(formula, data, horizon=1, tuned=False, **options):
    """The later half of the periods, each with the predictions of a fit to earlier rows."""
    periods, scored = np.unique(data.t), []
    timing = {"time": "t", "horizon": horizon} if tuned else {"time": False}
    for period in periods[len(periods) - len(periods) // 2 :]:
        model = riskfit.fit(formula, data[data.t <= period - horizon], **timing, **options)
        later = data[data.t == period]
        scored.append(later.assign(forecast=model.predict(later, unseen="missing")))
    return pd.concat(scored).dropna(subset="forecast")


def risk_of(scored, loss="squared", weights=None):
    weights = weights and scored[weights]
    return riskfit.assess(scored.y, scored.forecast, loss=loss, weights=weights).estimate


@pytest.mark.parametrize("horizon", [1, 7])
@pytest.mark.parametrize(
    "formula", ["y ~ x + t", "y ~ x + ns(t, df=5)", "y ~ 0 + x + I(t > 40)", "y ~ t + offset(x)"]
)
def test_the_risk_is_that_of_real_refits(series, formula, horizon):
    shuffled = series.sample(frac=1, random_state=0)
    risk = riskfit.fit(formula, shuffled, time="t", horizon=horizon).risk
    assert risk.estimate == pytest.approx(risk_of(backtest(formula, series, horizon)), rel=1e-9)
    assert risk.n == 30


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"loss": "quantile:0.8"}),
        ("y ~ x", {"loss": "huber:1.0", "penalty": "lasso:0.05"}),
        ("y ~ x + t", {"penalty": "ridge:0.5", "weights": "w"}),
        ("y ~ x + t", {"loss": "gamma"}),
        ("y ~ 1", {"loss": "exponential"}),
    ],
)
def test_every_loss_and_penalty_is_refitted(series, formula, options):
    data, scoring = series[:12], {k: v for k, v in options.items() if k != "penalty"}
    risk = riskfit.fit(formula, data, time="t", horizon=2, **options).risk
    expected = risk_of(backtest(formula, data, 2, **options), **scoring)
    assert risk.estimate == pytest.approx(expected, rel=1e-6)
    if "penalty" not in options:
        constant = risk_of(backtest("y ~ 1", data, 2, **options), **scoring)
        assert risk.baseline == pytest.approx(constant, rel=1e-6)


def test_a_strength_is_chosen_by_later_rows_and_chosen_again_by_each_refit(series):
    data, formula = series[:14], "y ~ x + t + w"
    model = riskfit.fit(formula, data, time="t", horizon=2, penalty="ridge")
    for strength, risk in model.path.select("strength", "risk").rows()[15:30:7]:
        fixed = riskfit.fit(formula, data, time="t", horizon=2, penalty=f"ridge:{strength}")
        assert risk == pytest.approx(fixed.risk.estimate, rel=1e-8)
    expected = risk_of(backtest(formula, data, 2, tuned=True, penalty="ridge"))
    assert model.risk.estimate == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("horizon", [1, 3])
def test_refits_that_share_their_trials_choose_as_whole_fits_do(horizon, monkeypatch):
    monkeypatch.setattr(thresholds, "FORWARD_FITS", 4)
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(120, 4)), columns=list("abcd")).assign(t=range(120))
    data["y"] = random.poisson(np.exp(data.a / 2))
    options = {"time": "t", "horizon": horizon, "loss": "poisson", "penalty": "lasso"}
    changed = data.assign(y=data.y * np.where(data.t < 105, 1, 50 * (data.b > 0)))
    shared, other = (riskfit.fit("y ~ . - t", own, **options) for own in (data, changed))
    monkeypatch.setattr(Design, "learns", True)
    whole = riskfit.fit("y ~ . - t", data, **options)
    assert shared.risk.estimate == pytest.approx(whole.risk.estimate, rel=0.01)
    before, after = (model.estimate.backtest.forecast[60:105] for model in (shared, other))
    np.testing.assert_allclose(after, before, rtol=1e-6)


@pytest.mark.parametrize(("penalty", "width"), [("lasso", 7), ("elastic_net::0.5", 2)])
def test_strengths_that_depend_on_the_rows_are_those_of_real_refits(penalty, width):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(12, width))).add_prefix("x").assign(t=range(12))
    data["y"] = 5 * data.x0 + 1e-4 * random.normal(size=12)
    risk = riskfit.fit("y ~ . - t", data, time="t", penalty=penalty).risk
    expected = risk_of(backtest("y ~ . - t", data, tuned=True, penalty=penalty))
    assert risk.estimate == pytest.approx(expected, rel=1e-6)


def test_an_eliminated_pool_has_the_intervals_of_a_coded_one(monkeypatch):
    monkeypatch.setattr(thresholds, "FORWARD_FITS", 1)
    monkeypatch.setattr(shrinkage, "RUNS", 1)
    random = np.random.default_rng(0)
    y = signal.lfilter([1], [1, -0.8], random.normal(size=(30, 80))) + random.normal(0, 3, (30, 1))
    data = pd.DataFrame({"g": np.repeat(range(30), 80), "t": np.tile(range(80), 30), "y": y.flat})
    intervals = []
    for most in (10, 100):
        monkeypatch.setattr(thresholds, "FORECAST_CODED_LEVELS", most)
        model = riskfit.fit("y ~ pool(C(g))", data, time="t")
        assert (len(model.terms) == 1) == (most == 10)
        intervals.append(model.predict_interval(data[data.t == 79], kind="mean").to_numpy()[:, :3])
    eliminated, coded = (own[:, 1:] - own[:, :1] for own in intervals)
    np.testing.assert_allclose(eliminated.astype(float), coded.astype(float), rtol=0.1)


def test_a_panel_with_holes_weights_and_a_late_level(panel):
    model = riskfit.fit("y ~ x + store", panel, time="day", horizon=3, series="store", weights="w")
    scored = backtest("y ~ x + store", panel, 3, weights="w")
    assert model.risk.estimate == pytest.approx(risk_of(scored, weights="w"), rel=1e-9)
    assert model.risk.n == len(scored)
    assert "leaves out 2 later rows" in " ".join(model.notes)
    means = [np.average(panel.y, weights=panel.w * (panel.t <= period - 3)) for period in scored.t]
    constant = risk_of(scored.assign(forecast=means), weights="w")
    last = [
        panel[(panel.store == row.store) & (panel.t <= row.t - 3)].sort_values("t").y.iloc[-1]
        for row in scored.itertuples()
    ]
    repeated = risk_of(scored.assign(forecast=last), weights="w")
    assert (model.risk.baseline, model.risk.last_value) == pytest.approx((constant, repeated))
    assert "predicting 3 days ahead, from 2024-02-25 on" in str(model)
    assert "Repeating the last known value" in str(model)


def test_without_series_the_last_value_is_the_periods_mean(panel):
    means = panel.groupby("t").y.mean()
    later = panel[panel.t >= 15]
    expected = np.mean((later.y - [means[means.index < t].iloc[-1] for t in later.t]) ** 2)
    assert riskfit.fit("y ~ x", panel, time="t").risk.last_value == pytest.approx(expected)


def test_gaps_are_filled_from_earlier_rows_alone(series):
    data = series[:30].assign(x=lambda d: (d.x + d.t).where(d.t % 4 != 1))
    risk = riskfit.fit("y ~ x", data, time="t", missing="fill").risk
    assert risk.estimate == pytest.approx(risk_of(backtest("y ~ x", data, missing="fill")))


def test_past_100_tested_periods_neighbours_share_a_fit(monkeypatch):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 600))
    data, design = {"t": np.arange(600), "x": x, "y": y}, np.column_stack([np.ones(600), x])
    errors = [
        y[t : t + 3] - design[t : t + 3] @ np.linalg.lstsq(design[: t - 1], y[: t - 1])[0]
        for t in range(300, 600, 3)
    ]
    quick = riskfit.fit("y ~ x", data, time="t", horizon=2).risk
    # A design that learns from the rows is made again for each fit.
    monkeypatch.setattr(Design, "learns", True)
    general = riskfit.fit("y ~ x", data, time="t", horizon=2).risk
    assert quick.estimate == pytest.approx(np.mean(np.square(errors)), rel=1e-11)
    assert quick.interval() == pytest.approx(general.interval(), rel=1e-10)


def test_the_interval_comes_from_runs_of_periods(series):
    scored = backtest("y ~ x", series)
    errors = (scored.y - scored.forecast).to_numpy()
    centred = errors - errors.mean()
    r = centred[1:] @ centred[:-1] / (centred @ centred)
    count = max(int(30 * (1 - r) / (5 * (1 + r))), 4)
    deviations = errors**2 - np.mean(errors**2)
    by_run = np.bincount(np.arange(30) * count // 30, deviations)
    error = max(np.sqrt(np.sum(own**2) * len(own) / (len(own) - 1)) for own in (by_run, deviations))
    risk = riskfit.fit("y ~ x", series, time="t").risk
    reach = stats.t.ppf(0.975, count - 1) * error / np.sum(errors**2)
    assert risk.interval()[0] == pytest.approx(risk.estimate * np.exp(-reach))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    formula=st.sampled_from(["y ~ x + t", "y ~ ns(t, df=3) + scale(x)", "y ~ lag(y, 3) + g"]),
    penalty=st.sampled_from([None, "ridge:0.1", "lasso:0.1"]),
    horizon=st.integers(1, 3),
    cut=st.integers(15, 22),
    size=st.sampled_from([1, 1e3, 1e9]),
)
def test_later_rows_change_no_earlier_forecast(formula, penalty, horizon, cut, size):
    random = np.random.default_rng(cut)
    data = pd.DataFrame({"t": range(24), "g": list("ab") * 12})
    data[["x", "y"]] = random.normal(size=(24, 2))
    changed = data.copy()
    changed.loc[data.t > cut - horizon, "y"] += size
    changed.loc[data.t > cut, ["x", "g"]] = size, "c"
    before, after = (
        riskfit.fit(formula, own, time="t", horizon=horizon, penalty=penalty).estimate.backtest
        for own in (data, changed)
    )
    earlier = (before.times <= cut) & ~np.isnan(before.forecast)
    assert earlier.any()
    np.testing.assert_allclose(
        after.forecast[earlier], before.forecast[earlier], atol=1e-9 + 1e-15 * size, rtol=0
    )


def test_compare_ranks_by_the_same_later_rows(series):
    formulas = ["y ~ x", "y ~ x + ns(t, df=8)", "log(y) ~ x"]
    table = riskfit.compare(formulas, series, time="t", horizon=4)
    risks = dict(table.select("model", "risk").rows())
    for formula in formulas[:2]:
        assert risks[formula] == pytest.approx(risk_of(backtest(formula, series, 4)))
    assert table["model"][-1] == formulas[1]
    assert "predicting 4 periods ahead, from 30 on" in str(table).replace("\n ", "")
    models = [riskfit.fit("y ~ x", series, time="t", horizon=4), formulas[1]]
    assert riskfit.compare(models, series)["risk"][0] == pytest.approx(risks["y ~ x"])


def test_prediction_intervals_come_from_the_forward_errors_with_their_bias_either_way():
    t = np.arange(200)
    data = {"t": t, "y": np.random.default_rng(0).normal(size=200).cumsum()}
    errors = backtest("y ~ 1", pd.DataFrame(data), 10).eval("y - forecast").sort_values().to_numpy()
    bias = stats.trim_mean(errors, 0.05) - stats.trim_mean(data["y"] - data["y"].mean(), 0.05)
    ends = np.sort(errors - 2 * bias * (np.arange(100) % 2))[[4, 95]]
    row = riskfit.fit("y ~ 1", data, time="t", horizon=10).predict_interval({"t": [0]}, 0.9).row(0)
    assert [row[1] - row[0], row[2] - row[0]] == pytest.approx(ends, rel=0.04)


@pytest.mark.parametrize("loss", ["squared", "quantile:0.9"])
def test_prediction_intervals_keep_the_skew_of_unbiased_errors(loss):
    data = {"t": np.arange(4000) // 400, "y": np.random.default_rng(0).exponential(size=4000)}
    ends = riskfit.fit("y ~ 1", data, time="t", loss=loss).predict_interval({"t": [0]}, 0.8)
    assert ends.select("lower", "upper").row(0) == pytest.approx(-np.log([0.9, 0.1]), abs=0.12)


@pytest.mark.parametrize("change", ["none", "size", "level"])
def test_drift_is_reported(change):
    t, noise = np.arange(400), np.random.default_rng(3).normal(size=400)
    y = {"none": noise, "size": noise * (1 + 3 * (t > 320)), "level": noise + (t > 320)}[change]
    notes = " ".join(riskfit.fit("y ~ 1", {"t": t, "y": y}, time="t").notes)
    assert ("drift" in notes) == (change != "none")


def test_rows_that_no_earlier_fit_can_predict_give_no_risk(panel):
    model = riskfit.fit("y ~ x + C(t)", panel[panel.t < 8], time="day")
    assert np.isnan(model.risk.estimate)
    assert "the earlier rows lack their levels" in " ".join(model.notes)
    assert "unknown" in str(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "t", "horizon": 31}, "can be at most 30"),
        ({"time": "t", "horizon": 0}, "horizon"),
        ({"horizon": 3}, "horizon= needs time="),
        ({"series": "w"}, "series= needs time="),
        ({"vcov": "HAC:3"}, "needs time="),
        ({"time": "t", "vcov": "HAC"}, "number of lags"),
        ({"time": True}, "names the column"),
        ({"time": "word"}, "must hold dates or numbers, but holds 'a'"),
        ({"time": "few"}, "lie in 3 periods"),
    ],
)
def test_refusals(series, options, message):
    with pytest.raises(riskfit.RiskfitError, match=message):
        riskfit.fit("y ~ x", series.assign(word="a", few=series.t // 20), **options)


@pytest.mark.parametrize("formula", ["y ~ x | store", "y ~ s(x, k=5) + pool(store)"])
def test_effects_and_curves_are_learned_from_earlier_rows(panel, formula):
    data = panel[panel.t > 14]
    risk = riskfit.fit(formula, data, time="day").risk
    assert risk.estimate == pytest.approx(risk_of(backtest(formula, data, tuned="s(" in formula)))


def swinging(count):
    """A curve in x, and errors that persist for a while, but have turned six periods on."""
    x, noise = np.random.default_rng(0).normal(size=(2, count))
    y = 2 * np.sin(2 * x) + np.sin(np.arange(count) / 2.5) + 0.3 * noise
    return pd.DataFrame({"t": range(count), "x": x, "y": y, "g": list("ab") * (count // 2)})


@pytest.mark.parametrize("effects", ["", " | g"])
def test_a_trend_is_smoothed_until_it_forecasts(effects, monkeypatch):
    monkeypatch.setattr(thresholds, "FORWARD_FITS", 1)
    data, formula = swinging(96), "y ~ s(t) + s(x, k=8)" + effects
    (trend, curve), (chasing, _) = (
        riskfit.fit(formula, data, **timing).estimate.smooths
        for timing in ({"time": "t", "horizon": 6}, {"time": False})
    )
    assert trend.degrees_of_freedom < 5 < curve.degrees_of_freedom
    assert chasing.degrees_of_freedom > 15


def test_smoothing_is_chosen_from_earlier_rows_alone(monkeypatch):
    monkeypatch.setattr(thresholds, "FORWARD_FITS", 2)
    monkeypatch.setattr(shrinkage, "RUNS", 4)
    data, formula, options = swinging(64), "y ~ s(t) + s(x, k=8)", {"time": "t", "horizon": 6}
    tested = riskfit.fit(formula, data, **options).estimate.backtest
    forecast, earlier, later = tested.forecast[tested.times >= 48], data[:43], data[48:]
    np.testing.assert_allclose(forecast, riskfit.fit(formula, earlier, **options).predict(later))
    assert np.abs(forecast - riskfit.fit(formula, earlier).predict(later)).min() > 0.01


def test_a_flexible_fit_takes_lags_and_is_tested_forward(series):
    options = {"time": "t", "flexible": True}
    model = riskfit.fit("y ~ x + lag(w)", series[:13], **options)
    assert "s(lag(w)" in model.formula
    assert (model.risk.n, np.isfinite(model.predict(series)).all()) == (6, True)
    table = riskfit.compare([model, "y ~ x"], series[:13])
    assert dict(table.select("model", "risk").rows())[model.formula] == pytest.approx(
        model.risk.estimate
    )


def test_a_forecast_is_flagged_only_past_the_horizon(series):
    model = riskfit.fit("y ~ t", series, time="t", horizon=5)
    flags = model.predict_interval({"t": [60, 64, 65]}, 0.5)["flag"].to_list()
    assert flags == [None, None, "outside the training range of t"]


@pytest.mark.parametrize("function", ["log", "sqrt"])
def test_a_transformed_response_is_not_corrected_in_hindsight(function):
    """A constant trails a trend alike on every scale, when y varies this little."""
    data = {"t": np.arange(60), "y": 1000 + np.arange(60.0)}
    ranking = riskfit.compare(["y ~ 1", f"{function}(y) ~ 1"], data, time="t")
    expected = np.mean(np.square((np.arange(30, 60) + 1) / 2))
    assert ranking["risk"].to_list() == pytest.approx([expected] * 2, rel=0.01)
