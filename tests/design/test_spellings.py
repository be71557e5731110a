"""R's and patsy's spellings: their names, their new rows, and what is refused."""

import random
from datetime import date

import numpy as np
import pandas as pd
import pytest
from design.random_formulas import ORDER, as_frame, make_table
from support import close

import riskfit

TABLE = as_frame(make_table(random.Random(0)))
FILLED = TABLE.m.fillna(9)


def fit(terms, table=TABLE):
    return riskfit.fit(f"y ~ {terms}", table)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x * b", "x b x:b"),
        ("x:b", "x:b[false] x:b[true]"),
        ("b / x", "b b[false]:x b[true]:x"),
        ("x:I(k>2)", "x:I(k>2)[false] x:I(k>2)[true]"),
        ("C(k) + x:k", "C(k)[2] C(k)[3] C(k)[4] x:k"),
        ("C(b) + x:b", "C(b)[true] x:b[false] x:b[true]"),
        ("k + I(k%in%3)", "k I(k%in%3)"),
        ("cut(z,c(0,2,1000))", "cut(z,c(0,2,1000))[(2,1e+03]]"),
        ("cut(k,2:4,right=F)", "cut(k,2:4,right=F)[[3,4)]"),
        ("cut(k,2)", "cut(k,2)[(2.5,4]]"),
        ("interaction(h,b)", "{0}[v.false] {0}[u.true] {0}[v.true]"),
        ("relevel(g,ref=2)", "{0}[p] {0}[r]"),
        ("relevel(factor(k+1),ref=2)", "{0}[2] {0}[4] {0}[5]"),
        ("C(k+1,2)", "{0}[3] {0}[4] {0}[5]"),
        ("C(k+1,Treatment(2))", "{0}[3] {0}[4] {0}[5]"),
        ("C(g,Treatment(1))", "{0}[p] {0}[r]"),
        ("C(g,Treatment(reference=-1))", "{0}[p] {0}[q]"),
        ("C(g,levels=['r','q','p'])", "{0}[q] {0}[p]"),
    ],
)
def test_names(terms, names):
    assert fit(terms).terms[1:] == tuple(names.format(terms).split())


@pytest.mark.parametrize(
    ("terms", "column"),
    [
        ("np.log(z)", np.log(TABLE.z)),
        ("np.arctan(x)", np.arctan(TABLE.x)),
        ("np.power(z, 3)", TABLE.z**3),
        ("np.round(x, 1)", np.round(TABLE.x, 1)),
        ("np.clip(x, 0, 1)", np.clip(TABLE.x, 0, 1)),
        ("np.where(b, np.maximum(x, 0), np.pi)", np.where(TABLE.b, TABLE.x.clip(0), np.pi)),
        ("standardize(x)", (TABLE.x - TABLE.x.mean()) / np.std(TABLE.x)),
        ("I(x / np.std(x))", TABLE.x / np.std(TABLE.x)),
        ('np.sqrt(Q("z z"))', np.sqrt(TABLE.z)),
        ('I(d == "2 April 2021")', TABLE.d == "2021-04-02"),
        ('I(d + 7 > "2021-04-01 12:00")', TABLE.d > "2021-03-25 12:00"),
        (
            "scale(ifelse(is.na(m), 9, m), scale=FALSE)",
            FILLED - FILLED.mean(),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_expression_is_the_column_that_numpy_computes(terms, column):
    table = TABLE.assign(**{"z z": TABLE.z, "made": column})
    close(fit(terms, table).coef, fit("made", table).coef)


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("I(0 < x < 1)", "Join them with &"),
        ("I(x - min(x, 0))", "pmin"),
        ("scale(x, 0, 0)", "scale=FALSE"),
        ("relevel(factor(k * 10), ref=20)", 'put it in quotes: "20"'),
        ("as.numeric(e)", "as.character"),
        ("as.numeric(factor(g))", "list the levels"),
        ("I(e)", "Leave out I()"),
        ('I(x > "2021-04-01")', "does not hold dates"),
        ('I(d > "01/04/2021")', "Expected a date such as"),
        ('I(g > "p")', "==, != or %in%"),
        ("cut(x, c(0, 0, 1))", "different numbers"),
        ("cut(x, 3, labels=FALSE)", "as.numeric(cut("),
        ("cut(x, seq(0, 1e9))", "fewer than 10,000"),
        ("cut(log(x), c(-9, 0, 9))", "undefined or infinite"),
        ("ifelse(is.na(m), 0, log(m))", "undefined or infinite"),
        ("cut(d, 3)", "does not take dates"),
        ("C(g, Sum)", "other contrasts"),
        ("Q(x)", 'Q("name'),
    ],
)
def test_refusals(terms, words):
    with pytest.raises(riskfit.RiskfitError) as refusal:
        fit(terms)
    assert words in str(refusal.value)


@pytest.mark.parametrize("terms", ["b", "0 + b", "x:b", "interaction(b, h)"])
def test_true_and_false_may_be_spelt_in_any_way_in_new_rows(terms, tmp_path):
    TABLE.to_csv(tmp_path / "t.csv")
    model, rows = fit(terms, tmp_path / "t.csv"), TABLE[:8]
    expected = fit(terms.replace("b", "C(b)")).predict(rows)
    for b in (rows.b, rows.b.astype(int), rows.b.astype(float), rows.b.astype(str).str.upper()):
        close(model.predict(rows.assign(b=b)), expected)


def test_codes_stay_a_category_beside_a_test_of_their_value():
    table = TABLE.assign(k=TABLE.k.astype(str))
    model = fit("k + I((k == 3) * x)", table)
    close(model.predict(table), fit("C(k) + I((k == 3) * x)").predict(TABLE))
    assert fit("k + I(k^2)", table).terms == ("Intercept", "k", "I(k^2)")


def test_zeros_and_ones_are_numbers():
    assert fit("0 + b", TABLE.assign(b=TABLE.b.astype(int))).terms == ("b",)


@pytest.mark.parametrize("names", [["b", "c"], ["b", "m"]])
def test_a_true_false_column_of_a_matrix_gets_one_coefficient(names):
    expected = riskfit.least_squares(TABLE[names].astype(float), TABLE.y, intercept=False)
    close(riskfit.least_squares(TABLE[names], TABLE.y, intercept=False), expected)


def test_each_formula_in_a_comparison_types_its_own_columns():
    risks = riskfit.compare(["y ~ k", "y ~ C(k)"], TABLE)["risk"]
    close(sorted(risks), sorted(fit(terms).glance()["risk"][0] for terms in ("k", "C(k)")))


def test_a_date_keeps_its_spelling_as_a_level_beside_its_use_as_a_number():
    table = TABLE.assign(d=[date(2021, 4, 1), date(2021, 4, 2)] * 45)
    assert fit("C(d) + x:d", table).terms[1:] == ("C(d)[2021-04-02]", "x:d")


def test_a_gap_seen_through_is_na_keeps_its_row(block_rows):
    block_rows(7)
    model = fit("is.na(m) + ifelse(is.na(m), 0, m)")
    made = TABLE.assign(gap=TABLE.m.isna(), filled=TABLE.m.fillna(0))
    close(model.predict(TABLE), fit("gap + filled", made).predict(made))
    close(model.predict({"m": [None]}), [TABLE.y[made.gap].mean()])
    assert fit("is.na(m) + m").n == TABLE.m.count()
    assert riskfit.fit("is.na(t) ~ x", TABLE).n == len(TABLE)


def test_a_report_draws_columns_that_keep_their_gaps(tmp_path):
    model = fit("is.na(t) + ifelse(is.na(m), 0, m)")
    model.report(TABLE, tmp_path / "report.html")
    assert "is.na(t)" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_value_outside_the_breaks_is_missing():
    model = fit("cut(k, 1:3)")
    assert f"{(~TABLE.k.isin([2, 3])).sum()} with no 'cut(k, 1:3)'" in model.notes[0]
    close(model.predict({"k": [1, 1.5, 9]}), [np.nan, TABLE.y[TABLE.k == 2].mean(), np.nan])


def test_a_position_counts_the_levels_of_dropped_rows():
    table = TABLE.assign(x=TABLE.x.where(TABLE.k > 1))
    assert fit("relevel(factor(k), 3) + x", table).terms[1].endswith("[2]")


def test_crossed_numbers_stay_apart():
    table = {"y": np.arange(12.0), "a": [1] * 12, "b": [0, 1, 10] * 4}
    model = fit("interaction(a, b)", table)
    assert model.terms[1:] == ("interaction(a, b)[1.1]", "interaction(a, b)[1.10]")
    with pytest.raises(riskfit.RiskfitError, match=r"never saw: '1\.100'"):
        model.predict({"a": [1], "b": [100]})


@pytest.mark.parametrize("ordered", [False, True])
def test_a_pandas_category_keeps_its_order(ordered, tmp_path):
    table = TABLE.assign(f=pd.Categorical(TABLE.f, ORDER, ordered))
    table.to_parquet(tmp_path / "t.parquet")
    for data in (table, tmp_path / "t.parquet"):
        assert fit("f", data).terms[1:] == ("f[mid]", "f[high]")
