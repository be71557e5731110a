"""Neither a small memory budget nor a search that is taken as given changes what is held out."""

import numpy as np
import pytest

import riskfit
from riskfit import thresholds
from riskfit.flexible.search import Search


@pytest.mark.parametrize(
    ("formula", "loss"), [("y ~ x", "poisson"), ("y ~ x | g", "squared"), ("y ~ s(x)", "squared")]
)
def test_clusters_go_one_at_a_time_under_any_budget(formula, loss, monkeypatch):
    random = np.random.default_rng(0)
    x, (g, c) = random.uniform(size=200), random.integers(0, [[4], [25]], (2, 200))
    table = {"y": random.poisson(np.exp(x)), "x": x, "g": g, "c": c}
    ample = riskfit.fit(formula, table, loss=loss, cluster="c").risk
    monkeypatch.setattr("riskfit.passes.runner.WORKING_BYTES", 0)
    scant = riskfit.fit(formula, table, loss=loss, cluster="c", memory=1000).risk
    assert scant.estimate == pytest.approx(ample.estimate, rel=1e-7)


def test_a_far_cluster_is_predicted_with_the_knots_of_the_others():
    random = np.random.default_rng(0)
    x, c = np.append(random.uniform(size=197), [5, 6, 7]), np.append(np.arange(197) % 20, [20] * 3)
    table = {"x": x, "c": c, "y": np.sqrt(x) + 0.05 * random.normal(size=200)}
    model = riskfit.fit("y ~ ns(x, df=3)", table, cluster="c")
    others = riskfit.fit("y ~ ns(x, df=3)", {name: own[:-3] for name, own in table.items()})
    expected = others.predict({"x": x[-3:]})
    np.testing.assert_allclose(model.augment(table)["held_out"][-3:], expected)


def test_a_far_row_may_be_the_only_one_that_varies_a_column(monkeypatch):
    monkeypatch.setattr(thresholds, "SEARCH_ROWS", 0)
    u, z, noise = np.random.default_rng(0).normal(size=(3, 200))
    table = {"x": np.zeros(200), "u": u, "z": z, "y": u + np.sin(2 * z) + 0.3 * noise}
    table["x"][-1], table["y"][-1] = 300, 60
    others = riskfit.fit("y ~ u + z", {k: own[:-1] for k, own in table.items()}, flexible=True)
    held_out = riskfit.fit("y ~ x + u + z", table, flexible=True).augment(table)["held_out"][-1]
    assert held_out == pytest.approx(others.predict(table)[-1], abs=0.05)


def test_a_far_row_is_refitted_without_another_search(monkeypatch):
    random, searches, choose = np.random.default_rng(0), [], Search.choose
    x = np.append(random.uniform(size=299), 8)
    table = {"x": x, "y": 3 * x + 0.2 * random.normal(size=300)}
    others = riskfit.fit("y ~ x", {name: own[:-1] for name, own in table.items()}, flexible=True)
    monkeypatch.setattr(thresholds, "SEARCH_UNITS", 100)
    monkeypatch.setattr(Search, "choose", lambda *given: searches.append(1) or choose(*given))
    held_out = riskfit.fit("y ~ x", table, flexible=True).augment(table)["held_out"][-1]
    assert held_out == pytest.approx(others.predict({"x": [8.0]})[0], rel=0.02)
    # One is the fit's, and the other is made again for `augment`.
    assert len(searches) == 2
