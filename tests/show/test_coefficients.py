"""The coefficient plot's choice, order, scale and names."""

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from support import close, sample

import riskfit
from riskfit import plots

TABLE = sample(600, levels=4).with_columns(
    period=pl.col("c") % 13 - 2, treated=(pl.col("z") > 0).cast(int), year=2000 + pl.col("c")
)
PERIODS = [-2, *range(11)]


@pytest.fixture(autouse=True)
def figures():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def drawn(model, **options):
    ax = plots.coefficients(model, **options)
    return [text.get_text() for text in ax.get_yticklabels()], ax.collections[1].get_offsets()[:, 0]


@pytest.mark.parametrize("keep", ["C(period, -1)", "period", ["C(per"], r"\[-?\d+\]$"])
def test_an_event_study_is_unscaled_and_in_numeric_order(keep):
    text_order = pl.Enum(sorted(map(str, range(-2, 11))))
    table = TABLE.with_columns(pl.col("period").cast(str).cast(text_order))
    model = riskfit.fit("y ~ x + C(period, -1) + g", table)
    ax, own = plots.coefficients(model, keep=keep), [f"C(period, -1)[{k}]" for k in PERIODS]
    assert [text.get_text() for text in ax.get_xticklabels()] == [*map(str, range(-2, 11))]
    rows = model.tidy()[[model.terms.index(name) for name in own]]
    close(ax.collections[1].get_offsets(), np.c_[np.add(PERIODS, 2), rows["estimate"]])
    bars = np.delete(ax.collections[0].get_segments(), 1, axis=0)
    close(bars[:, :, 1], rows["conf_low", "conf_high"].to_numpy())
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    assert lines["Baseline"].tolist() == [[1, 0]] and lines["Start"][0, 0] == 1.5


@pytest.mark.parametrize(("column", "baseline"), [("k", "2002"), ("day", "'2002-01-01'")])
def test_an_event_study_in_calendar_time(column, baseline):
    table = TABLE.with_columns(k=2000 + pl.int_range(600) % 4).with_columns(day=pl.date("k", 1, 1))
    model = riskfit.fit(f"exp(y) ~ treated:C({column}, {baseline}) | k", table, loss="gamma")
    ax = plots.coefficients(model, keep=column, exponentiate=True)
    close(ax.collections[1].get_offsets(), np.c_[[0, 1, 3], np.exp(model.coef[-3:])])
    assert ax.lines[1].get_xydata().tolist() == [[2, 1]] and ax.lines[2].get_xdata()[0] == 2.5
    assert drawn(riskfit.fit("y ~ C(period)", TABLE), keep="period")[0][0] == "C(period)[-1]"


def test_ratios_are_for_the_stated_rise_and_set_against_one():
    model = riskfit.fit("I(y > median(y)) ~ x + treated", TABLE, loss="logistic")
    ax = plots.coefficients(model, exponentiate=True)
    close(ax.collections[1].get_offsets()[:, 0], np.exp(drawn(model)[1]))
    assert ax.get_xscale() == "log" and ax.lines[0].get_xdata()[0] == 1
    assert ax.get_xlabel() == "Odds ratio, with 95% interval"
    with pytest.raises(riskfit.RiskfitError, match="not ratios"):
        plots.coefficients(riskfit.fit("y ~ x", TABLE), exponentiate=True)


def test_numbers_are_scaled_but_zeros_and_ones_are_not():
    model = riskfit.fit("y ~ year + treated + treated:h", TABLE)
    names, values = drawn(model)
    unit = float(f"{TABLE['year'].std(ddof=0):.2g}")
    assert names == [f"year, per {unit:g}", *model.terms[2:]]
    close(values, model.coef[1:] * [unit, 1, 1])
    close(drawn(model, keep=["year", "Intercept"])[1], model.coef[:2])
    assert drawn(riskfit.fit("y ~ year * h", TABLE))[0][2].endswith(f", per {unit:g}")


def test_levels_go_by_their_effect_unless_they_have_an_order():
    sizes = {"g000": "small", "g001": "medium", "g002": "large", "g003": "vast"}
    table = TABLE.with_columns(y=pl.col("y") + 50 * pl.col("g").str.tail(1).cast(int))
    table = table.with_columns(size=pl.col("g").replace_strict(sizes))
    assert drawn(riskfit.fit("y ~ size", table))[0] == ["size[vast]", "size[medium]", "size[small]"]
    model = riskfit.fit("y ~ size", table.cast({"size": pl.Enum(list(sizes.values()))}))
    assert drawn(model)[0] == ["size[medium]", "size[large]", "size[vast]"]


def test_long_names_are_whole_or_lose_only_their_end():
    levels = ["A", "North West Industrial Estate", "South " * 20]
    table = TABLE.with_columns(neighbourhood=np.array(levels)[TABLE["c"].to_numpy() % 3])
    whole, cut = sorted(drawn(riskfit.fit("y ~ neighbourhood", table))[0])
    assert whole == "neighbourhood\n[North West Industrial Estate]"
    assert cut.startswith("neighbourhood\n[South South") and cut.endswith("…")


@pytest.mark.parametrize(("keep", "words"), [("yeer", "Did you mean 'year'"), (3, "keep is")])
def test_keep_must_match(keep, words):
    with pytest.raises(riskfit.RiskfitError, match=words):
        plots.coefficients(riskfit.fit("y ~ year", TABLE), keep=keep)
