"""The summary and the figures of curves, surfaces and pooled categories."""

import re

import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from support import close

import riskfit
from riskfit import plots

RANDOM = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {name: RANDOM.uniform(-1, 1, 1500) for name in "xzw"} | {"g": RANDOM.choice([*"abcde"], 1500)}
).with_columns(
    y=(3 * pl.col("w")).sin()
    + 3 * pl.col("x") * pl.col("z")
    + (pl.col("g") == "b") / 2
    + RANDOM.normal(0, 0.2, 1500)
)
MODEL = riskfit.fit("y ~ pool(g) + s(w) + s(x, z)", TABLE)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_a_column_has_one_line_with_its_importance(tmp_path):
    MODEL.save(tmp_path / "model.json")
    model = riskfit.load(tmp_path / "model.json")
    lines = re.findall(r"^(\w) +([\d.]+) +([\d.]+)$", str(model), re.M)
    importance = model.importance(TABLE, by="column")
    assert [line[0] for line in lines] == importance["column"].to_list()
    assert (lines[0][0], lines[3][0]) == ("w", "g")
    close([float(line[1]) for line in lines], importance["spread"], 5e-3)
    assert 3.5 < float(lines[3][2]) <= 4
    for text in (str(model), model._repr_html_()):
        assert "Degrees of freedom" in text and "s(w)[" not in text


def test_a_curve_is_drawn_with_a_band():
    ax = plots.effect(MODEL, TABLE, "w")
    x, y = ax.lines[0].get_data()
    close(y - y.mean(), np.sin(3 * x) - np.sin(3 * x).mean(), 0, 0.08)
    band = ax.collections[-1].get_paths()[0].vertices
    assert 0.01 < np.median(np.abs(band[:, 1] - np.interp(band[:, 0], x, y))) < 0.15


def test_a_surface_is_drawn_with_its_first_variable_across():
    table = TABLE.with_columns(pl.col("y") + 2 * pl.col("x"))
    ax = plots.surface(riskfit.fit("y ~ s(w) + s(x, z)", table), table, ["z", "x"])
    corners = np.asarray(ax.collections[0].get_coordinates())
    x, z = np.moveaxis(corners[1:, 1:] + corners[:-1, :-1], 2, 0) / 2
    close(ax.collections[0].get_array().filled(np.nan), 3 * x * z + 2 * x, 0, 0.25)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "z")
    with pytest.raises(riskfit.RiskfitError, match=r"No surface uses 'w'.*s\(x, z\)"):
        plots.surface(MODEL, TABLE, "w")


def test_the_report_shows_every_curve_and_pair(tmp_path):
    extra = {f"v{i}": RANDOM.normal(size=1500) for i in range(12)}
    table = TABLE.with_columns(**extra)
    curves = " + ".join(f"s({name}, k=4)" for name in extra)
    riskfit.fit(f"y ~ s(g, w, k=5) + s(x, z, k=4) + {curves}", table).report(table, tmp_path / "r")
    described = " ".join(re.findall(r'alt="([^"]*)"', (tmp_path / "r").read_text("utf-8")))
    assert all(re.search(rf"\b{name}\b", described) for name in extra)
    assert "surface over x and z" in described and "surface over w and g" in described


def test_levels_beyond_the_commonest_k_have_no_effect():
    model = riskfit.fit("y ~ 0 + pool(g, k=2)", TABLE)
    effects = model.effects("g")
    close(effects["estimate"], model.predict({"g": effects["level"]}))
    assert (effects["estimate"] != 0).sum() == 2


@pytest.mark.parametrize("term", ["s(w)", "pool(g)"])
def test_a_tuned_term_is_not_tested_as_if_it_were_free(term):
    with pytest.raises(riskfit.RiskfitError, match=r"no Wald test.*compare"):
        MODEL.test(term)


def test_a_flexible_fit_s_pooled_levels_have_bars(tmp_path):
    table = TABLE.select("g", y=(pl.col("g") == "b") + RANDOM.normal(0, 0.2, 1500))
    riskfit.fit("y ~ g", table, flexible=True).save(tmp_path / "model.json")
    ax = plots.effect(riskfit.load(tmp_path / "model.json"), table)
    halves = np.ptp(np.array(ax.collections[0].get_segments())[..., 0], axis=1) / 2
    close(halves, np.full(5, 1.96 * 0.2 * np.sqrt(0.8 / 300)), 0.1)
