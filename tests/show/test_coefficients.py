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
    names, values = drawn(model, keep=keep)
    assert names == [f"C(period, -1)[{period}]" for period in PERIODS]
    close(values, [model.coef[model.terms.index(name)] for name in names])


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
