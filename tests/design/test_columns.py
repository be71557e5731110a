"""What a column's cells mean: gaps, types and levels."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import close, figures, sample

import riskfit

Y = np.sin(np.arange(60.0))


def fit(x, formula="y ~ x", **options):
    return riskfit.fit(formula, {"y": Y, "x": x}, **options)


def test_every_kind_of_table_gives_the_same_model(tmp_path):
    table = sample().with_columns(pl.when(pl.col("z") < 2).then(pl.col("x", "g")))
    table.write_csv(tmp_path / "t.csv")
    table.write_parquet(tmp_path / "t.parquet")
    forms = [table.lazy(), table.to_pandas(), table.to_arrow(), table.to_dict(as_series=False)]
    expected = riskfit.fit("y ~ x * g", table, weights="w")
    for data in [*forms, tmp_path / "t.csv", str(tmp_path / "t.parquet")]:
        model = riskfit.fit("y ~ x * g", data, weights="w")
        assert (model.terms, model.notes) == (expected.terms, expected.notes)
        close(figures(model), figures(expected), 1e-12)


def test_spellings_of_a_gap():
    numbers = fit([*map(str, np.arange(55) / 8), "n/a", "#N/A", "NA", "", None])
    assert (numbers.terms, numbers.n) == (("Intercept", "x"), 55)
    text = ["EU", "NA", "None"] * 20
    assert fit(text).terms == ("Intercept", "x[None]")
    assert "20 with no 'x' (counting 'NA' as missing)" in fit(text).notes[0]
    assert fit(text, na=[]).terms == ("Intercept", "x[NA]", "x[None]")
    assert fit(text, na="None").terms == ("Intercept", "x[NA]")


def test_stray_words_are_refused_but_codes_are_a_category():
    with pytest.raises(riskfit.RiskfitError, match=r"'x' looks like numbers.*'unknown' at row 59"):
        fit([*map(str, range(59)), "unknown"])
    assert fit([*map(str, range(3))] * 19 + ["unknown"] * 3, "y ~ C(x)").rank == 4
    codes = fit(["10", "2", "4+"] * 20)
    assert codes.terms == ("Intercept", "x[10]", "x[4+]")
    assert "treated as a category" in codes.notes[0]


def test_an_id_column_is_refused_as_a_category():
    table = {"y": np.arange(20_000.0), "id": [f"customer {i}" for i in range(20_000)]}
    with pytest.raises(riskfit.RiskfitError, match="'id' has more than 10,000 levels"):
        riskfit.fit("y ~ .", table)


@pytest.mark.parametrize(
    ("column", "numbers"),
    [
        ([date(1970, 1, 1) + timedelta(i) for i in range(60)], np.arange(60)),
        (pd.date_range("1970-01-02", periods=60, freq="6h"), 1 + np.arange(60) / 4),
        ([Decimal(i) / 4 for i in range(60)], np.arange(60) / 4),
        (np.arange(60) % 3 == 0, np.arange(60) % 3 == 0),
        (np.arange(60, dtype=np.uint8) * 4, np.arange(60) * 4),
        (pa.array(range(60), pa.int8()), np.arange(60)),
    ],
)
def test_types_are_float64_before_any_arithmetic(column, numbers):
    expected = fit(numbers.astype(float), "y ~ I(x^3 + x)")
    close(fit(column, "y ~ I(x^3 + x)").coef, expected.coef, 1e-12)


def test_the_order_of_levels():
    assert fit(["b", "C", "a"] * 20).terms[1:] == ("x[a]", "x[b]")
    assert fit([10, 9, -1.5] * 20, "y ~ C(x)").terms[1:] == ("C(x)[9]", "C(x)[10]")
    order = ["none", "low", "mid", "high"]
    assert fit(pl.Series(order[1:] * 20, dtype=pl.Enum(order))).terms[1:] == ("x[mid]", "x[high]")


def test_a_level_matches_however_its_number_is_stored():
    model = fit([1, 2, 3] * 20, "y ~ C(x)")
    for new in ([2, 1], [2.0, 1.0], ["2", "1"], ["2.0", "1.00"]):
        close(model.predict({"x": new}), [Y[1::3].mean(), Y[::3].mean()])


def test_a_category_with_one_level_is_named():
    assert "'x' is constant" in fit(["only"] * 60).notes[0]


def test_a_column_that_is_numerals_in_one_batch_and_words_in_another(tmp_path):
    (tmp_path / "a.csv").write_text("y,x\n" + "".join(f"{i},{1 + i % 2}\n" for i in range(30)))
    (tmp_path / "b.csv").write_text("y,x\n" + "".join(f"{i},4+\n" for i in range(30)))
    assert riskfit.fit("y ~ x", tmp_path).terms == ("Intercept", "x[2]", "x[4+]")


@pytest.mark.parametrize("form", ["{} mm", "{}kg", "${}", "$-{}", "{}%", "({} €)", "{} km/h"])
def test_numbers_with_a_unit_are_not_a_level_each(form):
    assert fit([form.format(i % 30 + 0.5) for i in range(60)]).terms[1:] == ("x",)
    with pytest.raises(riskfit.RiskfitError, match="'x' looks like numbers"):
        fit([f"{i % 30}q" for i in range(60)])
    assert fit([f"{i % 10}{'ABC'[i % 3]}" for i in range(60)]).rank == 30


@pytest.mark.parametrize("slip", ["Male", "male.", "ｍale", "male "])
def test_levels_that_are_spelt_almost_alike(slip):
    with pytest.raises(riskfit.RiskfitError, match=r"'male' on 29 rows and .* on 1\."):
        fit(["female"] * 30 + ["male"] * 29 + [slip])
    assert fit(["female"] * 30 + ["male"] * 29 + [slip], "y ~ C(x)").rank == 3
    assert "differ only in" in fit(["female", "male", slip] * 20).notes[0]


def test_numerals_that_a_frame_stores_as_text():
    codes = fit(pd.Series([1, 2, 3] * 20).astype(str))
    assert codes.terms[1:] == ("x[2]", "x[3]")
    assert "treated as a category" in codes.notes[0]
    many = fit(list(map(str, range(60))))
    close(many.coef, fit(range(60)).coef)
    assert "wrap it in C()" in many.notes[0]
    assert fit(["1", "2", "3", "n/a"] * 15).terms[1:] == ("x",)


def test_a_numeric_partition_is_a_number(tmp_path):
    table = sample().with_columns(year=2020 + pl.col("c") % 3)
    for (year,), part in table.group_by("year"):
        (tmp_path / f"year={year}").mkdir()
        part.drop("year").write_parquet(tmp_path / f"year={year}" / "part.parquet")
    close(riskfit.fit("y ~ year", tmp_path).coef, riskfit.fit("y ~ year", table).coef)


def test_dates_and_numbers_do_not_stand_in_for_one_another(tmp_path):
    fit([date(2024, 1, 1) + timedelta(i) for i in range(60)]).save(tmp_path / "model.json")
    dated, plain = riskfit.load(tmp_path / "model.json"), fit(19_723 + np.arange(60))
    close(dated.predict({"x": ["2024-01-03", None]}), plain.predict({"x": [19_725, None]}))
    for model, value in [(dated, 45_294), (plain, date(2024, 1, 3))]:
        with pytest.raises(riskfit.RiskfitError, match="but the model was fitted to"):
            model.predict({"x": [value]})


@pytest.mark.parametrize(
    ("unit", "formula"), [(1e-170, "y ~ x:C(y > 0)"), (1e170, "y ~ x:C(y > 0)"), (1e-315, "y ~ x")]
)
def test_units_beyond_float64_are_refused(unit, formula):
    with pytest.raises(riskfit.RiskfitError, match="units"):
        fit(np.arange(60) * unit, formula)
