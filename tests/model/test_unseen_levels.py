"""Prediction intervals for a level that the fit never saw."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import close, sample

import riskfit

TABLE = sample(400, levels=8)
LEVELS = sorted(set(TABLE["g"]))
ROWS = pl.DataFrame({"x": [-1.0, 0.5, 2.0], "z": [0.0, 1, -1], "h": ["no", "yes", "no"]})


def with_level(label):
    return ROWS.with_columns(g=pl.lit(label))


@pytest.mark.parametrize(
    "terms",
    [
        "x + g",
        "x | g",
        "C(g, 'g003') + x:g",
        "poly(x, 2) * g + h:g",
        "x + pool(g, k=5)",
        "pool(g) + s(x, g, k=5)",
        "s(g, h, degree=1) + x",
    ],
)
def test_the_margin_is_that_of_the_known_levels_predictions(terms):
    model = riskfit.fit(f"y ~ {terms}", TABLE)
    found = model.predict_interval(with_level("new"), 0.9, unseen="average")
    changes = [model.predict(with_level(g)) - found["prediction"].to_numpy() for g in LEVELS]
    margin = stats.t.ppf(0.95, 7) * np.sqrt(np.square(changes).sum(axis=0) * 9 / 8 / 7)
    low, high = model.estimate.bands.offsets(0.9).at(found["prediction"].to_numpy())
    close((found["upper"] - found["lower"]) / 2, np.hypot((high - low) / 2, margin))
    close((found["upper"] + found["lower"]) / 2, found["prediction"] + (high + low) / 2)


@pytest.mark.parametrize("loss", ["squared", "gamma"])
def test_intervals_cover_new_levels(loss):
    random = np.random.default_rng(0)

    def rows(levels):
        noise = random.gamma(25, 1 / 25, len(levels))
        y = np.exp(random.normal(0, 0.3, levels.max() + 1))[levels] * noise
        return pl.DataFrame({"g": levels.astype(str), "y": y})

    model = riskfit.fit("y ~ C(g)", rows(np.arange(2000) % 100), loss=loss)
    new = rows(np.arange(100, 3000))
    ends = model.predict_interval(new, 0.9, unseen="average")
    assert 0.86 < ((ends["lower"] <= new["y"]) & (new["y"] <= ends["upper"])).mean() < 0.95


def test_pooled_clusters_have_intervals_and_means_whether_known_or_new():
    random = np.random.default_rng(0)
    effects = random.normal(0, 0.75, 4000)

    def rows(levels):
        y = np.exp(effects[levels] + random.normal(0, 0.5, len(levels)))
        return pl.DataFrame({"g": levels.astype(str), "y": y})

    model = riskfit.fit("log(y) ~ pool(g)", rows(np.arange(2000) % 100), cluster="g")
    known, new = rows(np.arange(4000) % 100), rows(np.arange(100, 4000))
    for own in (known, new):
        ends = model.predict_interval(own, 0.9, scale="response")
        assert 0.86 < ((ends["lower"] <= own["y"]) & (own["y"] <= ends["upper"])).mean() < 0.94
    close(model.predict(known, scale="response").mean(), known["y"].mean(), 0.06)


@pytest.mark.parametrize(("levels", "flexible"), [(4, True), (4, False), (2100, False)])
def test_unseen_holds_for_pooled_levels(levels, flexible):
    random = np.random.default_rng(0)
    codes = np.arange(max(200, 2 * levels)) % levels
    rows = {"g": [f"shop {i}" for i in codes], "y": codes % 4 + random.normal(size=len(codes))}
    model = riskfit.fit("y ~ g" if flexible else "y ~ pool(g)", rows, flexible=flexible)
    new = {"g": ["shop 1", "shop 2", "stall"], "y": [1, 2, 3]}
    assert np.isfinite(model.predict(new)).all() and model.evaluate(new).averaged == 1
    assert np.isnan(model.predict(new, unseen="missing")).tolist() == [False, False, True]
    assert model.evaluate(new, unseen="missing").dropped == 1
    for level, unseen in (("stall", "error"), ("Shop 1", None), ("shop  1 ", None)):
        with pytest.raises(riskfit.RiskfitError, match="never saw"):
            model.predict({"g": [level]}, unseen=unseen)
        assert model.predict({"g": [level]}, unseen="average")[0] == model.predict(new)[2]


def test_a_flexible_fit_counts_its_fills_and_skips_unseen_rows():
    random = np.random.default_rng(0)
    rows = {"g": ["a", "b"] * 50, "h": ["c", "c", "d", "d"] * 25, "x": random.normal(size=100)}
    rows["y"] = np.arange(100) % 2 + rows["x"] + random.normal(size=100)
    model = riskfit.fit("y ~ g + h + x", rows, flexible=True)
    new = {"g": ["a", "b", "a"], "h": ["c", "d", "e"], "x": [0, None, None], "y": [0, 1, 2]}
    risk = model.evaluate(new)
    assert (risk.averaged, risk.filled) == (1, 2) and "filled in 2 rows" in str(risk)
    known = {name: values[:2] for name, values in new.items()}
    found = model.slopes(new, "g", unseen="missing")["estimate"][0]
    assert found == pytest.approx(model.slopes(known, "g")["estimate"][0])
