"""Standard errors for rows in time, and the default that notices them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import riskfit
from riskfit.covariance import sandwich
from riskfit.time import covariance


@pytest.mark.parametrize("lags", [0, 4, 100])
def test_hac_is_newey_and_wests(series, lags):
    shuffled = series.sample(frac=1, random_state=0)
    model = riskfit.fit("y ~ x + t", shuffled, time="t", weights="w", vcov=f"hac:{lags}")
    options = {"maxlags": lags, "use_correction": False}
    peer = smf.wls("y ~ x + t", series, weights=series.w).fit(cov_type="HAC", cov_kwds=options)
    np.testing.assert_allclose(model.vcov, peer.cov_params(), rtol=1e-9)


def test_hac_under_a_link(series):
    data = series.assign(y=series.y.round())
    model = riskfit.fit("y ~ x", data[:20], time="t", loss="poisson", vcov="HAC:3")
    peer = smf.glm("y ~ x", data[:20], family=sm.families.Poisson())
    peer = peer.fit(cov_type="HAC", cov_kwds={"maxlags": 3, "use_correction": False}, tol=1e-13)
    np.testing.assert_allclose(model.vcov, peer.cov_params(), rtol=1e-6)


def test_hac_sums_each_period_and_follows_the_clock(panel):
    model = riskfit.fit("y ~ x", panel, time="day", vcov="HAC:3")
    design, t = np.column_stack([np.ones(len(panel)), panel.x]), panel.t.to_numpy()
    scores = np.linalg.pinv(design) * (panel.y.to_numpy() - design @ model.coef)
    kernel = (1 - np.abs(t - t[:, None]) / 4).clip(0)
    np.testing.assert_allclose(model.vcov, scores @ kernel @ scores.T)


@pytest.mark.parametrize(("persistence", "options"), [(0, {}), (0.7, {}), (0.7, {"vcov": "CR1"})])
def test_default_errors_are_clustered_on_runs(persistence, options):
    random, t = np.random.default_rng(0), np.arange(400).repeat(2)
    shocks = random.normal(size=400)
    for i in range(1, 400):
        shocks[i] += persistence * shocks[i - 1]
    data = pd.DataFrame({"t": t, "x": random.normal(size=800)}).sample(frac=1, random_state=0)
    data["y"] = data.x + shocks[data.t] + 0.3 * random.normal(size=800)
    model = riskfit.fit("y ~ x", data, time="t", **options)
    means = (data.y - model.predict(data)).groupby(data.t).mean()
    r = max(sm.tsa.acf(means, nlags=1)[1], 0)
    count = int(min(400 * (1 - r) / (5 * (1 + r)), 0.4 * 400 ** (2 / 3) + 1))
    peer = riskfit.fit("y ~ x", data.assign(run=data.t * count // 400), cluster="run", **options)
    np.testing.assert_allclose(model.tidy()["conf_low"], peer.tidy()["conf_low"])
    assert f"{count} runs of periods" in str(model)


@pytest.mark.parametrize("shuffled", [False, True])
def test_many_short_runs_from_their_cross_products(shuffled, monkeypatch):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(20_000, 11)), columns=list("yabcdefghij"))
    data = data.assign(t=data.index, w=random.uniform(1, 2, 20_000))
    data = data.sample(frac=1, random_state=0) if shuffled else data
    runs = data.assign(run=data.t * 295 // 20_000)
    expected = riskfit.fit("y ~ . - t", runs, cluster="run", weights="w")
    monkeypatch.setattr(sandwich, "find_meats", None)
    monkeypatch.setattr(covariance, "WORKING_BYTES", 400_000)
    model = riskfit.fit("y ~ . - t", data, time="t", weights="w")
    np.testing.assert_allclose(model.se, expected.se, rtol=1e-10)


def test_runs_beside_many_coded_levels_are_left_out_as_clusters_are():
    random, (t, g) = np.random.default_rng(0), np.divmod(np.arange(3600), 450)
    x, noise = random.normal(size=(2, 3600))
    data = pd.DataFrame({"y": x + random.normal(size=450)[g] + noise, "x": x, "g": g, "t": t})
    model = riskfit.fit("y ~ x + C(g)", data, time="t")
    design = np.column_stack([np.ones(3600), x, g[:, None] == np.arange(1, 450)])
    whole, *refits = (
        np.linalg.solve(design[kept].T @ design[kept], design[kept].T @ data.y[kept])
        for kept in (t // 2 != run for run in range(-1, 4))
    )
    np.testing.assert_allclose(model.coef, whole, atol=1e-9)
    errors = np.sqrt(0.75 * np.square(refits - whole).sum(axis=0))
    np.testing.assert_allclose(model.se, errors, rtol=1e-7)


def test_a_cluster_gives_the_errors_and_time_the_risk(panel):
    both = riskfit.fit("y ~ x", panel, time="t", cluster="store")
    np.testing.assert_allclose(both.se, riskfit.fit("y ~ x", panel, cluster="store").se)
    assert both.risk.interval() == pytest.approx(
        riskfit.fit("y ~ x", panel, time="t").risk.interval()
    )


@pytest.fixture
def dated(series):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(series.t, unit="D")
    return series.assign(day=days, other=days[::-1].values).sample(frac=1, random_state=0)


def test_a_date_that_orders_the_errors_is_taken_as_the_time(dated):
    model, named = (riskfit.fit("y ~ x + day", dated, time=time) for time in (None, "day"))
    assert model.risk.interval() == named.risk.interval()
    assert model.se.tolist() == named.se.tolist()
    assert "time='day'" in model.notes[0]
    table = riskfit.compare(["y ~ x + day", "y ~ x"], dated)
    assert dict(table.select("model", "risk").rows())["y ~ x + day"] == pytest.approx(
        named.risk.estimate
    )
    assert "time='day'" in table.notes[-1]


def test_otherwise_rows_are_left_out_as_ever(dated):
    noise = dated.assign(y=np.random.default_rng(0).normal(size=60))
    for formula, data, options in [
        ("y ~ x + day", dated, {"time": False}),
        ("y ~ x + day", dated, {"cluster": "t"}),
        ("y ~ x + day + month(other)", dated, {}),
        ("y ~ . - day - other", dated, {}),
        ("y ~ x + day", noise, {}),
    ]:
        assert riskfit.fit(formula, data, **options).risk.n == 60
    assert "time=" in riskfit.fit("y ~ x", dated.sort_values("t")).notes[-1]


def test_evaluate_takes_its_interval_from_runs(series):
    model, later = riskfit.fit("y ~ x", series[:20], time="t"), series[20:]
    risk, rowwise = model.evaluate(later), model.evaluate(later.drop(columns="t"))
    assert risk.estimate == pytest.approx(rowwise.estimate)
    assert (risk.degrees_of_freedom, rowwise.degrees_of_freedom) == (3, 40)
    assert risk.interval()[1] > rowwise.interval()[1]


@pytest.mark.parametrize("vcov", [None, "HAC:2"])
@pytest.mark.parametrize("absorbed", ["store", "store + t"])
def test_absorbed_effects_have_the_errors_of_their_dummies(panel, absorbed, vcov):
    data, dummies = panel[panel.t < 12], absorbed.replace(" t", " C(t)")
    model = riskfit.fit(f"y ~ x | {absorbed}", data, time="t", vcov=vcov)
    peer = riskfit.fit(f"y ~ x + {dummies}", data, time="t", vcov=vcov)
    assert model.se[0] == pytest.approx(peer.se[1])
    np.testing.assert_allclose(model.predict(data), peer.predict(data))
