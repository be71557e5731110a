"""Prediction intervals for a level that the fit never saw."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import ROOT, close, sample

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
        "x:g | g",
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
        with pytest.raises(riskfit.RiskfitError, match=r"never saw.*\nRespell"):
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


def shops(levels, n=900):
    random = np.random.default_rng(0)
    a, b = random.permutation(n) % levels, random.choice(3, n, p=[0.6, 0.3, 0.1])
    x, years = random.normal(size=n), random.uniform(1, 2, n)
    linear = random.normal(0, 0.7, levels)[a] * (1 + x / 3 + b / 3) + b / 2 + x / 3
    columns = {"a": [f"a{i}" for i in a], "b": [f"b{i}" for i in b], "x": x, "years": years}
    columns |= {"k": random.poisson(years * np.exp(linear + 1))}
    columns |= {"yes": linear + random.logistic(size=n) > 0}
    return pl.DataFrame(columns | {"size": np.exp(linear + random.normal(0, 0.3, n))})


def over_levels(model, table, row, pooled):
    """The mean prediction over the known levels in place of each that is "new"."""
    rows = row.with_columns(weight=1.0)
    for name in (name for name in "ab" if row[name][0] == "new"):
        levels = table.group_by(name).agg(rows=pl.lit(1) if name in pooled else pl.len())
        rows = rows.drop(name).join(levels, how="cross")
        rows = rows.with_columns(pl.col("weight") * pl.col("rows")).drop("rows")
    return np.average(model.predict(rows, scale="response"), weights=rows["weight"])


NEW = pl.DataFrame(
    {
        "a": ["new", "a1", "a0", "new", "new"],
        "b": ["b1", "new", "b0", "new", "b2"],
        "x": [0.5, -1.0, 0.0, 1.0, -0.5],
        "years": [1.0, 2.0, 3.0, 4.0, 5.0],
    }
)


@pytest.mark.parametrize(
    ("formula", "loss", "pooled"),
    [
        ("k ~ x + a + b + offset(log(years))", "poisson", ""),
        ("k ~ x + a * b", "poisson", ""),
        ("yes ~ x * a + b", "logistic", ""),
        ("yes ~ x + pool(a) + b", "logistic", "a"),
        ("k ~ pool(a) + s(x, a) + pool(b)", "poisson", "ab"),
        ("log(size) ~ x + a + b", "squared", ""),
        ("log(size) ~ x | a + b", "squared", ""),
        ("log(size) ~ x:a + b | a", "squared", ""),
        ("sqrt(size) ~ x + pool(a) | b", "squared", "a"),
    ],
)
def test_an_unseen_level_gets_the_mean_on_the_scale_asked_for(formula, loss, pooled, tmp_path):
    table = shops(6)
    riskfit.fit(formula, table, loss=loss).save(tmp_path / "model.json")
    model, options = riskfit.load(tmp_path / "model.json"), {"unseen": "average"}
    expected = np.array([over_levels(model, table, row, pooled) for row in NEW.iter_slices(1)])
    gap = NEW[:1].with_columns(x=pl.lit(None, pl.Float64))
    close(model.predict(pl.concat([gap, NEW]), scale="response", **options)[1:], expected)
    close(model.predict_interval(NEW, scale="response", **options)["prediction"], expected)
    rows = NEW.with_columns(k=1, yes=True, size=1.0)
    for scored in {"squared", loss}:
        risk = model.evaluate(rows, loss=scored, scale="response", **options)
        close(risk.estimate, riskfit.assess(np.ones(5), expected, loss=scored).estimate)


@pytest.mark.parametrize(
    ("formula", "loss", "levels"),
    [("log(size) ~ x | a + b", "squared", 400), ("k ~ x + pool(a) + b", "poisson", 2100)],
)
def test_many_levels_have_nearly_the_same_mean(formula, loss, levels):
    table = shops(levels, 3 * levels)
    model = riskfit.fit(formula, table, loss=loss)
    expected = [over_levels(model, table, row, "a") for row in NEW.iter_slices(1)]
    close(model.predict(NEW, unseen="average", scale="response"), expected, 3e-4)


def test_a_new_pooled_level_has_about_the_mean_count_and_its_slope():
    table = shops(100)
    model = riskfit.fit("k ~ x + pool(a)", table, loss="poisson")
    new = table.with_columns(a=pl.lit("new"))
    close(mean := model.predict(new).mean(), table["k"].mean(), 0.03)
    close(model.slopes(new, "x")["estimate"], [mean * model.coef[1]], 1e-6)


def test_a_version_2_file_still_predicts_at_the_mean_effect():
    model = riskfit.load(ROOT / "tests/model/fixtures/version-2/logistic.json")
    row = {"body_mass_g": [4500], "species": ["new"]}
    link = model.predict(row, unseen="average", scale="link")
    close(model.predict(row, unseen="average"), stats.logistic.cdf(link))


def test_one_row_may_have_an_unseen_level_under_a_link():
    """The row is then repeated more times than its batch has rows."""
    model = riskfit.fit("I(y > 1) ~ log(w) + g", rows := sample(), loss="logistic")
    known = model.predict(rows.with_columns(w=2.0))
    close(model.predict({"w": [2.0], "g": ["new"]}, unseen="average"), [known.mean()])


def test_a_refusal_has_a_line_for_each_column():
    model = riskfit.fit("y ~ a + b", {"y": [1, 2, 4, 3, 7], "a": [*"pqpqp"], "b": [*"uuvvv"]})
    with pytest.raises(riskfit.RiskfitError, match=r"^Column 'a' .*\nColumn 'b' .*\nRespell .*$"):
        model.predict({"a": ["r"], "b": ["w"]})


@pytest.mark.parametrize(
    ("start", "scale"), [("y ~ x:g", "fitted"), ("log(w) ~ s(x, g)", "response")]
)
def test_a_column_is_one_category_whether_or_not_it_is_also_absorbed(start, scale):
    rows = sample(300).filter((pl.col("g") != "g000") | (pl.col("z") > 0.5))
    new = {"x": [-2.0, 2.0], "g": ["new"] * 2}
    absorbed, written = (
        riskfit.fit(formula, rows).predict_interval(new, unseen="average", scale=scale)
        for formula in (f"{start} | g", f"{start} + g")
    )
    close(absorbed.drop("flag").to_numpy(), written.drop("flag").to_numpy(), 1e-5)
