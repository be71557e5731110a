"""Labels, ticks, legends and panels say what they should, and can be read."""

import time
from io import StringIO
from itertools import pairwise

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from scipy.special import logit
from support import close, sample

import riskfit
from riskfit import plots
from riskfit.check.figures import charts
from riskfit.passes import progress
from riskfit.show.figures import gallery
from riskfit.show.style import new_figure
from riskfit.show.text import shortened_apart

TABLE = sample(300, levels=4).with_columns(
    period=pl.col("c") % 6 - 2, people=4_105_913, count=(pl.col("x").exp() * 3).round()
)
MODES = [f"Transportation and Warehousing: {x} Transportation" for x in ("Air", "Rail", "Water")]


@pytest.fixture(autouse=True)
def figures():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def test_drawing_has_a_labelled_clock(monkeypatch):
    model, screen = riskfit.fit("y ~ x", TABLE), StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    monkeypatch.setenv("TERM", "xterm")

    def stall(*_):
        until = time.monotonic() + 30
        while "Drawing" not in screen.getvalue() and time.monotonic() < until:
            time.sleep(0.01)

    monkeypatch.setattr(gallery, "drawn", stall)
    plots.risk(model)
    assert "Drawing" in screen.getvalue()


def test_a_lasso_has_no_panel_for_what_it_dropped():
    table = TABLE.with_columns(y=5 * pl.col("x"))
    model = riskfit.fit("y ~ x + z", table, penalty="lasso:1")
    titles = [ax.get_title("left") for ax in model.plot(table).axes]
    assert model.coef[2] == 0 and [x for x in titles if "Effect" in x] == ["Effect of x"]
    assert plots.effect(model, table, "z").get_title("left") == "Effect of z"


def test_an_event_study_has_hollow_dots_and_a_legend_above_them():
    table = TABLE.with_columns(
        y=(pl.col("z") - pl.col("z").mean().over("period") + 2 * (pl.col("period") >= 0)).exp()
    )
    model = riskfit.fit("log(y) ~ C(period, -1)", table)
    ax, rows = plots.coefficients(model, keep="period", exponentiate=True), model.tidy()[1:]
    hollow = (ax.collections[1].get_facecolors() == 1).all(axis=1).tolist()
    assert hollow == (rows["p_value"] > 0.05).to_list() and len(set(hollow)) == 2
    ax.figure.draw_without_rendering()
    top = ax.transData.transform([0, np.exp(rows["conf_high"].max())])[1]
    assert top < ax.get_legend().get_window_extent().y0


def test_the_spread_s_long_labels_do_not_overlap():
    random = np.random.default_rng(0)
    columns = {f"a rather long name of column {i}": random.uniform(size=2000) for i in range(6)}
    y = random.normal(size=2000) * np.exp(sum(columns.values()))
    model = riskfit.fit("y ~ .", columns | {"y": y}, spread=True)
    ax = plots.spread(model, new_figure()[1][0])
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert len(boxes) > 4 and all(a.y0 >= b.y1 for a, b in pairwise(boxes))


def test_a_waterfall_has_round_probabilities_in_their_places():
    model = riskfit.fit("I(y > median(y)) ~ x + z", TABLE, loss="logistic")
    ax = plots.explain(model, {"x": 1, "z": 0.5}, TABLE)
    texts = [label.get_text() for label in ax.get_xticklabels()]
    assert len(texts) == 4 and max(map(len, texts)) <= 5
    np.testing.assert_allclose(ax.get_xticks(), logit(np.array(texts, float)), atol=1e-4)
    assert not any("exposure" in chart.reading for _, chart in charts(model.check(TABLE)))


def test_an_exposure_is_written_out():
    model = riskfit.fit("count ~ x + offset(log(people))", TABLE, loss="poisson")
    assert plots.effect(model, TABLE).get_ylabel().endswith("at people = 4,105,913")
    assert any("unit of exposure" in chart.reading for _, chart in charts(model.check(TABLE)))


def test_shortened_labels_stay_distinct():
    assert shortened_apart(MODES[:2], 28) == [
        "Transport…Air Transportation",
        "Transport…Rail Transportati…",
    ]
    awkward = ["x" * 40 + a + "x" * 40 + b + "x" * 40 for a in "ab" for b in "ab"]
    assert len(set(shortened_apart(awkward, 20))) == 4
    table = TABLE.with_columns(mode=np.array(MODES)[TABLE["c"].to_numpy() % 3])
    ax = riskfit.fit("y ~ x", table).check(table, by="mode").plot().axes[0]
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 3


def test_a_term_is_found_without_backticks_and_its_truth_is_in_words():
    table = TABLE.with_columns(pl.when(pl.col("z") < 1).then("x").alias("Total Charges"))
    model = riskfit.fit("y ~ z + pool(is.na(`Total Charges`))", table)
    found = model.effects("is.na(Total Charges)")
    assert found["level"].to_list() == ["false", "true"]
    close(found["rows"].to_numpy(), np.bincount(TABLE["z"].to_numpy() >= 1))
    with pytest.raises(riskfit.RiskfitError, match=r"which has 'is.na\(Total Charges\)'"):
        model.effects("is.na(Total Charge)")


def test_a_regression_table_rounds_the_penalty():
    model = riskfit.fit("y ~ x", TABLE, penalty="lasso:1.4324254294403829")
    assert model.__maketables_stat__("penalty") == "lasso:1.432"
