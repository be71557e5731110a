"""Curves beside absorbed categories, and a pooled category that is eliminated and not coded."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import riskfit
from riskfit import thresholds


def sample(count=2400, levels=60, seed=0):
    random = np.random.default_rng(seed)
    g, (x, z) = random.integers(0, levels, count), random.normal(size=(2, count))
    effects = random.normal(size=levels) / 2
    mean = x / 2 + np.sin(2 * z) + effects[g]
    return pd.DataFrame(
        {
            "y": mean + random.normal(size=count),
            "count": random.poisson(np.exp(mean / 2)),
            "yes": random.random(count) < 1 / (1 + np.exp(-mean)),
            "mean": mean,
            "x": x,
            "z": z,
            "g": g,
            "own": effects[g],
            "year": random.integers(0, 5, count),
            "batch": random.integers(0, 8, count),
            "w": random.uniform(0.5, 2, count),
        }
    )


DATA = sample()


@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "g"}, {"cluster": "batch"}])
def test_curves_beside_absorbed_categories_are_those_beside_dummies(options, monkeypatch):
    monkeypatch.setattr(thresholds, "UNITS_PER_STRENGTH", 0)
    model = riskfit.fit("y ~ x + s(z) | g + year", DATA, **options)
    dummies = riskfit.fit("y ~ C(g) + C(year) + x + s(z)", DATA, **options)
    assert_allclose(model.predict(DATA), dummies.predict(DATA), atol=2e-3)
    assert model.se[0] == pytest.approx(dummies.se[dummies.terms.index("x")], rel=1e-3)
    assert_allclose(model.risk.interval(), dummies.risk.interval(), rtol=1e-4)


def test_a_curve_that_the_effects_determine_changes_nothing():
    model, plain = (riskfit.fit(f"y ~ x + s(z){s} | g", DATA) for s in (" + s(own)", ""))
    assert_allclose(model.predict(DATA), plain.predict(DATA), atol=1e-6)
    assert "effects determine" in model.notes[0]


@pytest.mark.parametrize(
    ("formula", "options", "slack"),
    [
        ("y ~ x + pool(g)", {}, 1e-3),
        ("y ~ 0 + x + pool(g)", {"weights": "w"}, 1e-3),
        ("y ~ x + s(z) + pool(g) + pool(year) + own + I(2 * own)", {"vcov": "classical"}, 2e-3),
        ("y ~ x + pool(g)", {"cluster": "batch", "vcov": "CR1"}, 1e-3),
        ("y ~ x + pool(g)", {"cluster": "g", "vcov": "CR1"}, 1e-3),
        ("count ~ x + pool(g) + offset(z / 9)", {"loss": "poisson"}, 0.01),
        ("yes ~ x + pool(g)", {"loss": "logistic", "weights": "w"}, 0.01),
        ("y ~ x + pool(g)", {"loss": "huber"}, 0.01),
        ("y ~ x + pool(g)", {"loss": "quantile:0.7"}, 0.02),
    ],
)
def test_eliminating_a_pooled_category_is_coding_it(formula, options, slack, monkeypatch):
    coded = riskfit.fit(formula, DATA, **options)
    monkeypatch.setattr(thresholds, "CODED_LEVELS", 50)
    model, new = riskfit.fit(formula, DATA, **options), DATA.assign(g=DATA.g + 3)
    assert not any("pool(g)" in term for term in model.terms)
    assert_allclose(model.predict(new), coded.predict(new), atol=slack)
    place = model.terms.index("x")
    assert model.se[place] == pytest.approx(coded.se[place], rel=slack)
    assert model.risk.estimate == pytest.approx(coded.risk.estimate, rel=slack)
    ours, theirs = model.effects("g"), coded.effects("pool(g)")
    assert ours.drop("estimate").equals(theirs.drop("estimate"))
    assert_allclose(ours["estimate"], theirs["estimate"], atol=slack)


def test_many_pooled_levels_come_near_ideal_shrinkage(tmp_path):
    data = sample(60_000, 20_000)
    data = data.assign(y=data.y - np.sin(2 * data.z), mean=data["mean"] - np.sin(2 * data.z))
    model = riskfit.fit("y ~ x + pool(g)", data)
    left = (data.y - data.x / 2).groupby(data.g)
    ideal = left.transform("sum") / (left.transform("size") + 4)
    error = np.mean((model.predict(data) - data["mean"]) ** 2)
    assert error < 1.005 * np.mean((ideal - data.own) ** 2)
    model.save(tmp_path / "model.json")
    loaded, new = riskfit.load(tmp_path / "model.json"), {"x": [0, 0], "g": [data.g[0], -1]}
    assert str(loaded) == str(model) and "pool(g)" in str(model)
    table = loaded.predict_interval(new)
    assert table["prediction"][1] == pytest.approx(model.coef[0])
    assert "unseen level of g" in table["flag"][1]
    assert set(loaded.importance(data)["term"]) == {"x", "pool(g)"}


@pytest.mark.parametrize("kind", [float, "Int64", str])
def test_filled_gaps_are_a_level(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(thresholds, "CODED_LEVELS", 50)
    data = DATA.assign(g=DATA.g.astype(kind).where(DATA.g != 7))
    riskfit.fit("y ~ x + pool(g)", data, missing="fill").save(tmp_path / "model.json")
    model, whole = riskfit.load(tmp_path / "model.json"), riskfit.fit("y ~ x + pool(g)", DATA)
    assert_allclose(model.predict(data), whole.predict(DATA))
    assert model.effects("g")["level"][-1] == "(missing)"
    model.report(data, tmp_path / "report.html")
    assert riskfit.fit("y ~ x + pool(g)", data).dropped == (DATA.g == 7).sum()
    table = riskfit.compare([whole, "y ~ x"], DATA)
    assert table["risk"][0] == pytest.approx(whole.risk.estimate)


def test_it_forecasts_as_the_coded_category_does(monkeypatch):
    data = DATA.assign(t=np.arange(len(DATA)) // 400)
    coded = riskfit.fit("y ~ x + pool(g)", data, time="t")
    monkeypatch.setattr(thresholds, "CODED_LEVELS", 50)
    model = riskfit.fit("y ~ x + pool(g)", data, time="t")
    assert model.risk.estimate == pytest.approx(coded.risk.estimate, rel=1e-6)


def test_a_comparison_has_an_interval_where_pooled_levels_cross_the_clusters():
    random = np.random.default_rng(0)
    g, cluster = np.tile(np.arange(2100), 3), random.integers(40, size=6300)
    data = {"g": g, "c": cluster, "y": random.normal(size=2100)[g] + random.normal(size=6300)}
    worse = riskfit.compare(["y ~ pool(g)", "y ~ 1"], data, cluster="c").row(1, named=True)
    # Two rows of a level, with as much noise as signal, explain two thirds of its variance of 1.
    assert 0.3 < worse["difference_low"] < 2 / 3 < worse["difference_high"] < 1


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + pool(g) + pool(h) + I(2 * x)", {}),
        ("y ~ I(x + 50) + pool(g)", {"vcov": "classical", "weights": "w"}),
        ("count ~ x + pool(g)", {"loss": "poisson"}),
    ],
)
def test_an_eliminated_pool_serves_every_method(formula, options, monkeypatch, tmp_path):
    data = DATA.assign(h=np.arange(len(DATA)) % 55)
    coded = riskfit.fit(formula, data, **options)
    monkeypatch.setattr(thresholds, "CODED_LEVELS", 50)
    riskfit.fit(formula, data, **options).save(tmp_path / "model.json")
    model, new = riskfit.load(tmp_path / "model.json"), data.head(200).assign(g=data.g + 3)
    assert model.estimate.covariance.kind == coded.estimate.covariance.kind
    assert model.__maketables_fixef_string__ == coded.__maketables_fixef_string__
    # The levels' errors are approximated, within about the ratio of columns to levels.
    ours, theirs = (own.predict_interval(new, kind="mean") for own in (model, coded))
    widths = [(own["upper"] - own["lower"]).to_numpy() for own in (ours, theirs)]
    assert np.abs(widths[0] / widths[1] - 1).mean() < 0.03
    for column in "xg":
        ours, theirs = (own.slopes(data.head(300), column) for own in (model, coded))
        assert_allclose(ours["estimate"], theirs["estimate"], atol=0.01)
        assert (
            np.abs(ours["std_error"].to_numpy() / theirs["std_error"].to_numpy() - 1).mean() < 0.03
        )
    assert ours["level"].equals(theirs["level"])


@pytest.mark.parametrize("bar", ["", " | year"])
def test_an_eliminated_pool_is_not_taken_for_absorbed(bar, monkeypatch):
    data = sample(500, 12)
    coded = riskfit.fit("y ~ x + z + pool(g)" + bar, data)
    gain = coded.headroom(data).gain
    monkeypatch.setattr(thresholds, "CODED_LEVELS", 10)
    model = riskfit.fit(coded.formula, data)
    assert model.headroom(data).gain == pytest.approx(gain, rel=0.02)
    assert "g (12 levels)" not in str(model) and ("year (5 levels)" in str(model)) == bool(bar)


@pytest.mark.parametrize("origin", [0, 50])
def test_slopes_under_a_link_allow_for_absorbed_effects(origin):
    data = DATA.assign(x=DATA.x + origin)
    ours, theirs = (
        riskfit.fit(formula, data, loss="poisson").slopes(data, "x")
        for formula in ("count ~ x | g", "count ~ x + C(g)")
    )
    assert ours["estimate"][0] == pytest.approx(theirs["estimate"][0], rel=1e-6)
    assert ours["std_error"][0] == pytest.approx(theirs["std_error"][0], rel=0.03)


@pytest.mark.parametrize("terms", ["b", "0 + b", "pool(h)", "C(h)"])
def test_each_rows_mean_interval_is_the_coded_one(terms, monkeypatch, tmp_path):
    """The levels determine b and h, and some have one row."""
    random = np.random.default_rng(0)
    g = np.repeat(np.arange(60), random.geometric(0.1, 60))
    (b, effects), (x, noise) = random.normal(size=(2, 60)), random.normal(size=(2, len(g)))
    data = {"g": g, "h": g // 6, "b": b[g], "x": x, "y": 3 * (effects[g] + b[g // 6]) + noise}
    coded = riskfit.fit(f"y ~ {terms} + x + pool(g)", data)
    monkeypatch.setattr(thresholds, "CODED_LEVELS", 50)
    riskfit.fit(coded.formula, data).save(tmp_path / "model.json")
    model = riskfit.load(tmp_path / "model.json")
    ours, theirs = (own.predict_interval(data, kind="mean") for own in (model, coded))
    assert_allclose(ours["upper"] - ours["lower"], theirs["upper"] - theirs["lower"], rtol=0.15)
    ours, theirs = (own.slopes(data, "g")["std_error"] for own in (model, coded))
    # A level's own score is taken to be independent of the coefficients', which costs a little.
    assert_allclose(ours, theirs, rtol=0.2)


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "batch"},
        {"cluster": ["year", "batch"]},
        {"time": "t", "vcov": "HAC:7"},
    ],
)
def test_a_levels_mean_interval_allows_for_rows_that_move_together(options, monkeypatch):
    monkeypatch.setattr(thresholds, "UNITS_PER_STRENGTH", 1)
    monkeypatch.setattr(thresholds, "FORWARD_FITS", 1)
    random = np.random.default_rng(0)
    g, t = np.indices((12, 160)).reshape(2, -1)
    y = random.normal(0, 3, 12)[g] + random.normal(size=(12, 10))[g, t // 16]
    data = pd.DataFrame({"g": g, "t": t, "batch": t // 16, "year": t % 16})
    data["y"], widths = y + random.normal(size=len(g)), []
    for most in (10, 100):
        monkeypatch.setattr(thresholds, "CODED_LEVELS", most)
        monkeypatch.setattr(thresholds, "FORECAST_CODED_LEVELS", most)
        model = riskfit.fit("y ~ pool(g)", data, **options)
        assert (len(model.terms) == 1) == (most == 10)
        found = model.predict_interval(data[t == 159], kind="mean")
        widths.append((found["upper"] - found["lower"]).to_numpy())
    if "time" in options:
        # The eliminated pool sums runs of eight periods, where Bartlett's weights slide them along.
        assert widths[0].mean() == pytest.approx(widths[1].mean(), rel=0.15)
    else:
        assert_allclose(*widths, rtol=0.05)


@pytest.mark.parametrize("most", [50, 500])
def test_a_pool_of_the_clusters_has_mean_intervals_for_the_known_ones(most, monkeypatch):
    monkeypatch.setattr(thresholds, "CODED_LEVELS", most)
    random, g = np.random.default_rng(0), np.repeat(range(300), 20)
    effects = random.normal(size=300)
    data = {"g": g, "y": effects[g] + random.normal(size=len(g))}
    model = riskfit.fit("y ~ pool(g)", data, cluster="g")
    found = model.predict_interval({"g": np.arange(300)}, level=0.95, kind="mean")
    lower, upper = found["lower"].to_numpy(), found["upper"].to_numpy()
    assert ((lower < effects) & (effects < upper)).mean() > 0.9
    assert (upper - lower).mean() == pytest.approx(2 * 1.96 / np.sqrt(21), rel=0.05)


def test_a_contrast_under_a_link_allows_for_absorbed_effects(monkeypatch):
    data = DATA.assign(x=DATA.x + 50)
    coded = riskfit.fit("count ~ x + C(year) + pool(g)", data, loss="poisson")
    monkeypatch.setattr(thresholds, "CODED_LEVELS", 50)
    model = riskfit.fit("count ~ x + pool(g) | year", data, loss="poisson")
    ours, theirs = (own.slopes(data.head(300), "g")["std_error"] for own in (model, coded))
    assert_allclose(ours, theirs, rtol=0.1)
