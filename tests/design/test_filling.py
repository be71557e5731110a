"""missing="fill" and unseen="average", against tables that are filled and averaged by hand."""

import numpy as np
import polars as pl
import pytest
from support import close

import riskfit
from riskfit import thresholds

RANDOM = np.random.default_rng(0)
WHOLE = pl.DataFrame(
    {
        "x": RANDOM.uniform(1, 9, 300),
        "z": RANDOM.normal(size=300),
        "g": RANDOM.choice(["a", "b", "c"], 300, p=[0.2, 0.5, 0.3]),
        "h": RANDOM.choice(["u", "v"], 300),
        "k": RANDOM.integers(1, 4, 300),
    }
).with_columns(y=pl.col("x") + (pl.col("g") == "a") * pl.col("z") + RANDOM.normal(size=300))
ROW = pl.int_range(300)
GAPPY = WHOLE.with_columns(
    x=pl.when(ROW % 7 > 0).then("x"),
    g=pl.when(ROW >= 70).then("g"),
    k=pl.when(ROW % 11 > 0).then("k"),
    y=pl.when(ROW % 50 != 3).then("y"),
)
USED = GAPPY.drop_nulls("y")
BY_HAND = GAPPY.with_columns(
    pl.col("x").fill_null(USED["x"].mean()),
    pl.col("g").fill_null("none"),
    pl.col("k").fill_null(9),
    gap=pl.col("x").is_null().cast(float),
    no_g=pl.col("g").is_null().cast(float),
)


@pytest.mark.parametrize(
    ("terms", "extra"),
    [
        ("x + z + g", "+ gap"),
        ("0 + x", "+ gap"),
        ("log(x) * g + C(k)", "+ gap"),
        ("poly(x, 3) + ns(x, knots=c(3, 5))", "+ gap"),
        ("cut(x, c(0, 4, 10)) + interaction(h, g)", "+ gap"),
        ("I(g == 'a') + I(x * z)", "+ no_g + gap"),
    ],
)
def test_filling_is_the_mean_with_an_indicator_or_a_level(terms, extra, block_rows, tmp_path):
    block_rows(32)
    model = riskfit.fit(f"y ~ {terms}", GAPPY, missing="fill")
    plain = riskfit.fit(f"y ~ {terms} {extra}", BY_HAND)
    assert (model.n, model.dropped, model.rank) == (294, 6, plain.rank)
    close(model.risk.estimate, plain.risk.estimate, 1e-8)
    model.save(tmp_path / "model.json")
    close(riskfit.load(tmp_path / "model.json").predict(GAPPY), plain.predict(BY_HAND), 1e-7)
    close(model.evaluate(GAPPY).estimate, model.risk.training, 1e-8)
    assert len(model.augment(GAPPY)) == 294


def test_a_file_whose_first_batches_lack_a_category_counts_their_level(tmp_path):
    GAPPY[:50].write_csv(tmp_path / "1.csv")
    GAPPY[50:].write_csv(tmp_path / "2.csv", null_value="NA")
    model = riskfit.fit("y ~ x + g", tmp_path / "*.csv", missing="fill")
    assert model.terms == ("Intercept", "x", "g[b]", "g[c]", "g[(missing)]", "is.na(x)")
    assert model.design.levels["'g'"].counts[-1] == USED["g"].null_count()
    close(model.coef, riskfit.fit("y ~ x + g + gap", BY_HAND).coef, 1e-9)


def test_a_formula_that_deals_with_its_gaps_is_left_alone():
    own = "y ~ ifelse(is.na(x), 0, x) + is.na(x)"
    close(riskfit.fit(own, GAPPY, missing="fill").coef, riskfit.fit(own, GAPPY).coef)
    assert len(riskfit.fit("y ~ x + is.na(x)", GAPPY, missing="fill").terms) == 3


def test_listed_levels_keep_their_gaps():
    model = riskfit.fit("y ~ factor(g, levels=c('c', 'b', 'a'))", GAPPY, missing="fill")
    assert [name.split("[")[1] for name in model.terms[1:]] == ["b]", "a]", "(missing)]"]


def test_arrays_and_comparisons_fill_too():
    model = riskfit.fit("y ~ x + z", GAPPY, missing="fill")
    X = GAPPY.select("x", "z").to_numpy()
    close(riskfit.fit_arrays(X, GAPPY["y"], missing="fill").predict(X), model.predict(GAPPY))
    table = riskfit.compare([model, "y ~ g"], GAPPY)
    assert table["n"].to_list() == [294, 294]
    close(table["risk"][0], model.risk.estimate)
    assert riskfit.compare([model, "y ~ g"], GAPPY, missing="drop")["n"][0] < 200


def mixture(model, rows):
    shares = WHOLE["g"].value_counts(normalize=True).rows()
    return sum(share * model.predict(rows.with_columns(g=pl.lit(g))) for g, share in shares)


@pytest.mark.parametrize("terms", ["x + g", "0 + g", "g * z + h", "h * g * poly(x, 2)"])
def test_an_unseen_level_gets_the_mean_effect(terms):
    model = riskfit.fit(f"y ~ {terms}", WHOLE)
    new = WHOLE.with_columns(g=pl.when(ROW % 2 == 0).then(pl.lit("new")).otherwise("g"))
    expected = np.where(np.arange(300) % 2, model.predict(WHOLE), mixture(model, WHOLE))
    close(model.predict(new, unseen="average"), expected, 1e-9)
    risk = model.evaluate(new, unseen="average")
    close([risk.n, risk.estimate], [300, ((new["y"] - expected) ** 2).mean()], 1e-9)
    flags = model.predict_interval(new, unseen="average")["flag"]
    assert flags.str.contains("unseen level of g").arg_true().to_list() == [*range(0, 300, 2)]


@pytest.mark.parametrize("options", [{"cluster": "c"}, {"time": "t"}, {"loss": "gamma"}])
def test_averaged_rows_are_scored_as_they_are_predicted(options):
    table = WHOLE.with_columns(pl.col("y") + 5, c=ROW % 30, t=ROW)
    model = riskfit.fit("y ~ x + g", table, **options)
    new = table.with_columns(g=pl.when(ROW % 2 == 0).then(pl.lit("new")).otherwise("g"))
    expected = riskfit.assess(new["y"], model.predict(new, unseen="average"), loss=model.loss)
    close(model.evaluate(new, unseen="average").estimate, expected.estimate, 1e-9)


def test_gaps_that_the_fit_never_met_are_predicted_and_flagged():
    model = riskfit.fit("y ~ log(x) + g * z", WHOLE, missing="fill")
    new = WHOLE[:2].with_columns(x=None, g=pl.Series([None, "a"]))
    filled = new.with_columns(x=WHOLE["x"].mean())
    found = model.predict_interval(new)
    close(found["prediction"], [mixture(model, filled)[0], model.predict(filled)[1]], 1e-9)
    assert "of g" in found["flag"][0] and "no x" in found["flag"][1]
    with pytest.raises(riskfit.RiskfitError, match="unseen='average'"):
        model.predict(new.with_columns(g=pl.lit("new")))


def test_no_rows_names_the_columns_and_the_remedy():
    table = {"y": [1, 2, 3, 4], "a": [1, None, 2, None], "b": [None, "u", None, "v"]}
    with pytest.raises(riskfit.RiskfitError, match=r"no 'a'.*no 'b'.*missing=.fill"):
        riskfit.fit("y ~ .", table)


def gappy_panel():
    """The pooled `g` has gaps just where `x` is large."""
    random = np.random.default_rng(0)
    x = random.normal(size=120)
    g = [None if value > 0.5 else f"g{i % 12}" for i, value in enumerate(x)]
    known = np.where(np.arange(120) % 7, x, np.nan)
    return {"y": x + random.normal(size=120), "x": known, "g": g, "h": ["a", "b", "c"] * 40}


@pytest.mark.parametrize("coded_levels", [2, 2000])
def test_a_gap_in_a_pool_of_any_size_leaves_its_row_in_the_mean(coded_levels, monkeypatch):
    monkeypatch.setattr(thresholds, "CODED_LEVELS", coded_levels)
    rows = gappy_panel()
    model = riskfit.fit("y ~ x + pool(g)", rows, missing="fill")
    close(model.design.fills["x"], np.nanmean(rows["x"]))


@pytest.mark.parametrize("coded_levels", [2, 2000])
def test_a_gap_in_a_pool_does_not_excuse_an_unseen_absorbed_level(coded_levels, monkeypatch):
    monkeypatch.setattr(thresholds, "CODED_LEVELS", coded_levels)
    model = riskfit.fit("y ~ x + pool(g) | h", gappy_panel(), missing="fill")
    with pytest.raises(riskfit.RiskfitError, match="'new'"):
        model.predict({"x": [0.0, 0.0], "g": ["g1", None], "h": ["a", "new"]})
