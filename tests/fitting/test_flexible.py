"""Flexible fits: what they make of a raw table, what they find, and their risk."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import riskfit
from riskfit import RiskfitError
from riskfit.design.formula.expansion import read_formula


def raw_table(n, seed=0):
    random = np.random.default_rng(seed)
    size, a, b = random.normal(size=(3, n))
    days, town = random.integers(0, 1000, n), random.zipf(1.6, n) % 300
    dates = [date(2020, 1, 6) + timedelta(int(day)) for day in days]
    mean = size**2 + a * b + 2 * (days % 7 == 5) + np.sin(2 * np.pi * days / 365.25) + (town == 1)
    return pl.DataFrame(
        {
            "id": np.arange(n),
            "ticket": [f"T{seed}-{i}" for i in range(n)],
            "floor area": size,
            "a": a,
            "b": b,
            "gappy": pl.Series(np.where(random.random(n) < 0.3, np.nan, size), nan_to_null=True),
            "sold": dates,
            "town": [f"t{i}" if i != 2 else None for i in town],
            "new": random.random(n) < 0.5,
            "same": np.ones(n),
            "blank": pl.Series([None] * n, dtype=pl.Float64),
            "y": mean + 0.5 * random.normal(size=n),
        }
    )


@pytest.fixture
def searched_once(monkeypatch):
    """For tests that do not read the risk, for which each fold would repeat the search."""
    monkeypatch.setattr("riskfit.thresholds.SEARCH_UNITS", 0)


@pytest.fixture(scope="module")
def model():
    return riskfit.fit("y ~ .", raw_table(3000), flexible=True)


def test_a_raw_table_is_fitted_to_near_its_noise(model):
    labels = [term.label for term in model.design.terms]
    assert {"pool(town)", "pool(weekday(sold))", "pool(is.na(gappy))"} <= set(labels)
    assert any(label.startswith("s(a, b") for label in labels)
    assert not {"id", "ticket", "same", "blank"} & set(model.design.formula.named)
    assert any("ID" in note and "ticket" in note for note in model.notes)
    risk = model.evaluate(raw_table(3000, 1))
    assert risk.n == 3000 and risk.estimate < 0.34
    assert model.risk.estimate == pytest.approx(risk.estimate, rel=0.15)


def test_the_saved_model_predicts_any_row(model, tmp_path):
    model.save(tmp_path / "model.json")
    loaded, new = riskfit.load(tmp_path / "model.json"), raw_table(50, 2)
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    blank = {name: [None] for name in new.columns}
    assert np.isfinite(loaded.predict(blank | {"town": ["elsewhere"], "a": [1e9]})).all()
    assert str(loaded) == str(model)


def test_its_formula_can_be_pasted(model):
    data = raw_table(3000)
    again = riskfit.fit(model.formula, data, missing="fill")
    assert again.terms == model.terms
    assert np.std(again.predict(data) - model.predict(data)) < 0.02


def test_choices_do_not_flatter_the_risk_of_pure_noise():
    ratios = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        found = riskfit.fit_arrays(
            random.normal(size=(150, 12)), random.normal(size=150), flexible=True
        )
        ratios.append(found.risk.estimate / found.risk.baseline)
    assert 1 < np.mean(ratios) < 1.25


def test_pairs_do_not_follow_the_noisiest_rows(searched_once):
    for seed in range(1, 4):
        random = np.random.default_rng(seed)
        # Most rows are all zeros, with no noise, and g has no effect.
        size = random.integers(0, 7, 500) * (random.random(500) < 0.3)
        data = dict(zip("xzy", random.poisson(np.outer([5, 1, 20], size)), strict=True))
        data["g"] = [f"g{i}" for i in random.integers(0, 12, 500)]
        assert ", g," not in riskfit.fit("y ~ .", data, flexible=True).formula


def test_columns_that_say_the_same_do_not_hide_their_pair(searched_once):
    random = np.random.default_rng(0)
    a, b, *noise = random.normal(size=(4, 1500))
    y = random.random(1500) < 1 / (1 + np.exp(-a * b))
    data = {"a": a, "b": b, "c": a + noise[0] / 5, "d": b + noise[1] / 5, "e": 3 * a, "y": y}
    found = riskfit.fit("y ~ .", data, loss="logistic", flexible=True)
    new = np.random.default_rng(1).normal(size=(2, 2000))
    rows = dict(zip("abcde", [*new, *new, 3 * new[0]], strict=True))
    assert np.std(found.predict(rows) - 1 / (1 + np.exp(-new.prod(axis=0)))) < 0.08


def hidden_groups(n, seed=0):
    """A group of variance 1 is known only by three columns together. The noise's is 0.25."""
    random = np.random.default_rng(seed)
    a, b, c = random.integers(0, 4, (3, n))
    signs = np.array([[1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
    x, mean = random.normal(size=n), signs[0, a] * signs[1, b] * signs[2, c]
    mean = 0.8 * mean + 0.6 * np.random.default_rng(9).normal(size=(4, 4, 4))[a, b, c]
    columns = {"a": a / 10, "shop name": [f"s{i}" for i in b], "c": c, "x": x}
    return pl.DataFrame(columns | {"y": x + mean + 0.5 * random.normal(size=n)})


def test_a_hidden_group_is_pooled_remarked_on_saved_and_pasted(tmp_path):
    data, new = hidden_groups(600), hidden_groups(4000, 1)
    found = riskfit.fit("y ~ .", data, flexible=True)
    assert "pool(interaction(" in found.formula and "cluster=" in str(found)
    risk = found.evaluate(new).estimate
    assert risk < 0.32 and found.risk.estimate == pytest.approx(risk, rel=0.15)
    found.save(tmp_path / "model.json")
    np.testing.assert_array_equal(
        riskfit.load(tmp_path / "model.json").predict(new), found.predict(new)
    )
    assert np.std(riskfit.fit(found.formula, data).predict(new) - found.predict(new)) < 0.03
    assert np.isfinite(found.predict(new.with_columns(a=pl.lit(None, pl.Float64), c=99))).all()


def people(n, seed):
    """Each of 2,500 people, of variance 1, is known only by two numbers and a word together."""
    random, who = np.random.default_rng(seed), np.random.default_rng(seed + 1).integers(0, 2500, n)
    x, own = random.normal(size=n), np.random.default_rng(9).normal(size=2500)[who]
    columns = {"a": who % 20 / 10, "b": who // 20 % 25, "town": [f"t{i}" for i in who // 500]}
    return pl.DataFrame(columns | {"x": x, "y": x + own + 0.5 * random.normal(size=n)})


def test_a_hidden_group_of_more_levels_than_columns_have_room_for_is_eliminated(tmp_path):
    data, new = people(7000, 0), people(3000, 2)
    data.write_csv(path := tmp_path / "people.csv")
    found = riskfit.fit("y ~ .", path, flexible=True)
    assert len(found.terms) < 500 and "cluster=" in str(found)
    # With the true variances, a person's mean has this error after so many rows.
    rows = np.random.default_rng(0).poisson(7000 / 2500, 100_000)
    risk = found.evaluate(new).estimate
    assert risk == pytest.approx(0.25 + np.mean(1 / (1 + 4 * rows)), rel=0.08)
    assert found.risk.estimate == pytest.approx(risk, rel=0.08)
    found.save(tmp_path / "model.json")
    loaded, predicted = riskfit.load(tmp_path / "model.json"), found.predict(new)
    np.testing.assert_array_equal(loaded.predict(new), predicted)
    assert np.std(riskfit.fit(found.formula, data).predict(new) - predicted) < 0.02
    parts = loaded.explain(new[:5], background=data[:200]).sum_horizontal()
    np.testing.assert_allclose(parts, predicted[:5], atol=1e-8)
    assert np.isfinite(loaded.predict(new.with_columns(a=pl.lit(None, pl.Float64), b=99))).all()
    suggested = riskfit.fit("y ~ .", data).headroom(data).suggestions["term"][0]
    assert suggested.startswith("pool(interaction(") and "cut" not in suggested


def shops(count, rows, seed):
    """A shop has an area, a rent, and luck of variance 1. A row's noise has variance 0.25."""
    random, shop = np.random.default_rng(seed), np.arange(count * rows) // rows
    area, rent, luck = random.normal(size=(3, count))[:, shop]
    x, noise = random.normal(size=(2, len(shop)))
    y = 2 * np.tanh(area) + np.sin(4 * x) + luck + noise / 2
    return pl.DataFrame({"shop": shop, "area": area, "rent": rent, "x": x, "y": y, "yes": y > 0})


@pytest.mark.parametrize(
    ("formula", "loss", "penalty"),
    [
        ("y ~ area + rent + x", "squared", None),
        ("y ~ area + rent + x", "huber:1", None),
        ("yes ~ area + rent + x", "logistic", None),
        ("y ~ area + rent + x + x:rent", "squared", "ridge:0.1"),
    ],
)
def test_a_column_that_is_constant_in_a_cluster_does_not_learn_its_luck(
    formula, loss, penalty, searched_once
):
    data, new, options = shops(50, 30, 0), shops(5000, 1, 1), {"loss": loss, "cluster": "shop"}
    found = riskfit.fit(formula, data, flexible=True, penalty=penalty, **options)
    truth = riskfit.fit(f"{formula.split()[0]} ~ tanh(area) + sin(4 * x)", data, **options)
    assert found.evaluate(new).estimate < 1.15 * truth.evaluate(new).estimate


@pytest.mark.parametrize("term", ["pool(shop)", "C(shop)"])
def test_a_pool_of_the_clusters_keeps_their_effects(term, searched_once):
    found = riskfit.fit(f"y ~ x + {term}", shops(30, 10, 0), flexible=True, cluster="shop")
    assert found.risk.training < 0.25


@pytest.mark.parametrize("noise", [0, 0.5])
def test_clusters_of_identical_rows_are_as_good_as_one_row_each(noise, searched_once):
    once = shops(60, 1, 0).with_columns(y=pl.col("area") + noise * pl.col("rent"))
    repeated = riskfit.fit("y ~ area", pl.concat([once] * 10), flexible=True, cluster="shop")
    alone = riskfit.fit("y ~ s(area, degree=1)", once)
    assert np.std(repeated.predict(once) - alone.predict(once)) < 0.06


def test_cells_of_cut_numbers_do_not_depend_on_units_or_batches(searched_once):
    random = np.random.default_rng(0)
    a, b, c = random.normal(size=(3, 900))
    y = 3 * ((a > 0) & (b > 0) & (c > 0)) + np.sign(a * b * c) + 0.3 * random.normal(size=900)
    data = pl.DataFrame({"a": a, "b": b, "c": (50 * c).astype("M8[D]"), "y": y})
    other = data.with_columns(a=pl.col("a") / 1e9)
    first = riskfit.fit("y ~ .", data, flexible=True)
    second = riskfit.fit("y ~ .", lambda: other.iter_slices(400), flexible=True)
    assert first.formula.count("cut(") >= 3
    np.testing.assert_allclose(second.predict(other), first.predict(data), atol=1e-6)
    assert np.isfinite(first.predict({"a": [1e9], "b": [None], "c": [date(2050, 1, 1)]})).all()


@pytest.mark.parametrize("options", [{"cluster": "day"}, {"time": "day"}, {"increasing": ["a"]}])
def test_no_cell_marks_a_cluster_or_a_period_or_breaks_an_order(options, searched_once):
    data = hidden_groups(400).with_columns(day=pl.int_range(400) // 80)
    found = riskfit.fit("y ~ a + `shop name` + c", data, flexible=True, **options)
    assert "interaction(a" not in found.formula


def test_few_rows_get_few_columns_and_more_for_a_curve_that_needs_them(searched_once):
    random = np.random.default_rng(0)
    X = random.random((300, 10))
    mean = np.sin(40 * X[:, 0])
    found = riskfit.fit_arrays(X, mean + 0.2 * random.normal(size=300), flexible=True)
    assert len(found.coef) < 200 and np.std(found.predict(X) - mean) < 0.12


def test_a_matrix_keeps_the_place_of_a_column_that_is_left_out(tmp_path, searched_once):
    X = np.column_stack([np.ones(200), np.linspace(-1, 1, 200)])
    riskfit.fit_arrays(X, X[:, 1] ** 2, flexible=True).save(tmp_path / "model.json")
    assert riskfit.load(tmp_path / "model.json").predict([[1, 0.5]]) == pytest.approx(
        0.25, abs=0.01
    )


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"cluster": "sold"}, {"weights": "w"}])
def test_other_options_find_the_pair_too(options, block_rows):
    data = raw_table(400).with_columns(
        y=pl.col("a") * pl.col("b") + 0.2 * pl.col("floor area"), w=1 + pl.col("new")
    )
    found = riskfit.fit("y ~ a + b", data, flexible=True, **options)
    assert "s(a, b" in found.formula and found.risk.estimate < 0.25 * found.risk.baseline


def test_batches_do_not_change_the_folds():
    data = raw_table(200).select("y", "a", "b", "floor area")
    whole, batched = (
        riskfit.fit("y ~ .", source, flexible=True)
        for source in (data, lambda: data.iter_slices(70))
    )
    assert batched.risk.estimate == pytest.approx(whole.risk.estimate, rel=1e-8)


def test_compare_chooses_again_on_the_common_rows():
    data = raw_table(400)
    fitted = riskfit.fit("y ~ a + b + `floor area` + town", data, flexible=True)
    ranked = riskfit.compare({"line": "y ~ a + b", "flexible": fitted}, data)
    assert ranked["model"][0] == "flexible" and ranked["n"][0] == 400
    assert ranked["risk"][0] == pytest.approx(fitted.risk.estimate)
    both = riskfit.compare(["y ~ a", "y ~ a + b"], data, flexible=True)
    assert both["model"][0] == "y ~ a + b"


def test_a_stray_word_among_numbers_is_still_refused():
    data = {"x": [*map(str, np.linspace(0, 1, 99)), "oops"], "y": np.arange(100)}
    with pytest.raises(RiskfitError, match="oops"):
        riskfit.fit("y ~ .", data, flexible=True)


def test_rows_without_a_response_play_no_part():
    table = raw_table(300).select("y", "a", "b")
    more = pl.concat([table, pl.DataFrame({"a": [None, 1e9]})], how="diagonal")
    alone, beside = (riskfit.fit("y ~ .", rows, flexible=True) for rows in (table, more))
    assert beside.formula == alone.formula
    assert beside.risk.estimate == pytest.approx(alone.risk.estimate)


def test_a_category_that_seldom_repeats_keeps_only_the_levels_that_do(searched_once):
    table = raw_table(300).select("y", "a", address=np.array([f"at {i % 270}" for i in range(300)]))
    assert "pool(address, k=30)" in riskfit.fit("y ~ .", table, flexible=True).formula


def test_months_in_text_are_a_trend_and_a_season_and_no_id():
    index = np.arange(96)
    truth = index / 20 + 2 * (index % 12 == 11)
    months = [f"{2010 + i // 12}-{i % 12 + 1:02}" for i in index]
    y = truth + np.random.default_rng(0).normal(0, 0.1, 96)
    model = riskfit.fit("y ~ t", {"t": [None, *months[1:]], "y": y}, flexible=True, time=False)
    assert model.predict({"t": months[1:]}) == pytest.approx(truth[1:], abs=0.25)


def panel(n, seed=0):
    random = np.random.default_rng(seed)
    (a, b, c), g = random.normal(size=(3, n)), random.integers(0, 30, n)
    mean = np.sin(2 * a) + a * b + 2 * np.cos(g)
    y, count = mean + 0.5 * random.normal(size=n), random.poisson(np.exp(1 + mean / 3))
    return pl.DataFrame({"a": a, "b": b, "c": c, "g": g, "t": range(n), "y": y, "count": count})


@pytest.mark.parametrize(("response", "loss"), [("y", "squared"), ("count", "poisson")])
def test_absorbed_categories_stay_absorbed_and_are_dummies(response, loss):
    rows, new = panel(2100), panel(2100, 1)
    model = riskfit.fit(f"{response} ~ a + b | g", rows, loss=loss, flexible=True)
    assert "s(a, b" in model.formula and model.formula.endswith(" | g")
    dummies = riskfit.fit(model.formula.replace("| g", "+ C(g)"), rows, loss=loss)
    assert np.std(model.predict(new) - dummies.predict(new)) < 0.02 * np.std(dummies.predict(new))
    assert model.risk.estimate == pytest.approx(dummies.risk.estimate, rel=0.02)


def test_a_number_on_both_sides_of_the_bar_is_still_refused():
    with pytest.raises(RiskfitError, match="both sides"):
        riskfit.fit("y ~ a + g | g", panel(100), flexible=True)


def test_a_penalty_shrinks_the_terms_that_have_none_of_their_own(searched_once):
    rows = panel(200).with_columns(y=pl.col("y") + 3 * pl.col("a") * pl.col("c"))
    weak, strong = (
        riskfit.fit("y ~ b + a:c | g", rows, flexible=True, penalty=penalty)
        for penalty in ("lasso:1e-4", "lasso:100")
    )
    place = weak.terms.index("a:c")
    assert weak.coef[place] == pytest.approx(3, abs=0.4) and strong.coef[place] == 0


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ (a > 0):b + pool(g) + s(c, k=5) + offset(a / 2)",
        "log(count + 1) ~ . - t - y | g",
        "y ~ c:lag(a,1) + lag(a) + lag(abs(b), 1:2) + diff(c) + offset(lag(c))",
    ],
)
def test_the_formula_that_is_built_is_the_one_that_its_text_spells(formula):
    rows = panel(24).with_columns(pl.col("g") % 2)
    timing = "t" if "lag" in formula else False
    built = riskfit.fit(formula, rows, flexible=True, time=timing).design.formula
    read = read_formula(built.text)
    assert [x.key for x in read.variables] == [x.key for x in built.variables][
        : len(read.variables)
    ]
    assert (read.lags, read.absorbed) == (built.lags, built.absorbed)
    assert read.terms == built.terms[: len(read.terms)]
