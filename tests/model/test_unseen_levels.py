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
