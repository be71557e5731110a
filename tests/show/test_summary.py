"""The summary says what the model's own figures are, in the response's units."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from support import close, sample

import riskfit
from riskfit.errors import digits_apart, significant
from riskfit.risk.moments import Mean

TABLE = sample().with_columns(pl.col("y") * 1000 + 20_000)


def numbers(model, label):
    line = next(line for line in str(model).split("\n") if line.startswith(label))
    found = re.findall(r"\d[\d,]*\.?\d*", line.removeprefix(label).replace("95%", ""))
    return [float(text.replace(",", "")) for text in found]


@pytest.mark.parametrize(("loss", "root"), [("squared", 2), ("absolute", 1), ("quartic", 4)])
def test_the_answer_is_in_the_responses_units(loss, root):
    model = riskfit.fit("y ~ x", TABLE, loss=loss)
    risk = model.risk
    expected = np.array([risk.estimate, *risk.interval(), risk.training, risk.baseline]) ** (
        1 / root
    )
    close(numbers(model, "Typical error on new data"), expected[:3], 1e-3)
    close(numbers(model, "On the training rows"), expected[3:4], 1e-3)
    gain = 100 * (1 - expected[0] / expected[4])
    close(numbers(model, "With no predictors"), [expected[4], gain], 0, 0.5)


@pytest.mark.parametrize("function", ["log", "log10"])
def test_a_log_models_error_is_a_percentage(function):
    expected = 100 * np.expm1(np.sqrt(riskfit.fit("log(y) ~ x", TABLE).risk.estimate))
    model = riskfit.fit(f"{function}(y) ~ x", TABLE)
    close(numbers(model, "Typical error on new data")[0], expected, 0, 0.005)
    assert "of y;" in str(model)


def test_an_indicators_risk_is_a_share_of_rows():
    model = riskfit.fit("y ~ x", TABLE, loss="threshold:1000")
    assert f"by more than 1000.0 on  {model.risk.estimate:.0%} of new rows" in str(model)


def with_risk(model, **changes):
    return replace(model, estimate=replace(model.estimate, risk=replace(model.risk, **changes)))


@pytest.mark.parametrize(
    ("formula", "loss"), [("y ~ x", "squared"), ("log(y) ~ x", "squared"), ("y ~ x", "threshold:9")]
)
def test_the_headline_says_when_rows_may_be_dependent(formula, loss, tmp_path):
    plain = riskfit.fit(formula, TABLE, loss=loss)
    with_risk(plain, serial_correlation=0.6).save(tmp_path / "m.json")
    model, words = riskfit.load(tmp_path / "m.json"), "assumes independent rows"
    assert words in str(model).split("\n")[2]
    assert words in str(model.risk).split("\n")[0]
    assert words in model._repr_html_()
    assert words not in str(plain) + str(plain.risk)


def test_unscored_rows_leave_no_estimate_and_a_remedy(tmp_path):
    model = with_risk(riskfit.fit("log(y) ~ x", TABLE), unscored=75, held_out=Mean())
    model.report(TABLE, tmp_path / "r.html")
    for text in (str(model), model._repr_html_(), (tmp_path / "r.html").read_text("utf-8")):
        assert re.search(
            r"no estimate .* 75 of the 200 rows cannot .* penalty", " ".join(text.split())
        )
    assert "75 rows cannot" in str(model.risk)
    assert model.predict_interval(TABLE)["upper"].is_infinite().all()


def test_a_large_log_error_is_a_factor():
    model = riskfit.fit("log(y) ~ x", sample().with_columns(y=(2 * pl.col("y")).exp()))
    assert "Typical error on new data   a factor of " in str(model)
    expected = np.exp(np.sqrt([model.risk.estimate, *model.risk.interval()]))
    close(numbers(model, "Typical error on new data"), expected, 0.03)


def test_long_categories_fold_so_that_every_term_appears():
    table = sample(1000, levels=100).with_columns(k=pl.int_range(1000) % 4)
    model = riskfit.fit("y ~ g + C(k) + x", table)
    levels = model.coef[1:100]
    close(numbers(model, "g "), [99, abs(levels.min()), abs(levels.max())], 0.005)
    for text in (str(model), model._repr_html_()):
        assert "99 coefficients" in text and "C(k)[3]" in text and "g[" not in text
    close(numbers(model, "x ")[0], abs(model.coef[-1]), 1e-3)


def test_a_lassos_zeros_are_counted():
    X = np.random.default_rng(0).normal(size=(200, 90))
    model = riskfit.fit_arrays(X, X[:, 88] + X[:, 70], penalty="lasso:0.5")
    listed = re.findall(r"^x\d+", str(model), re.M)
    assert listed == ["x71", "x89"] and "set 88 of the 91 coefficients to zero" in str(model)


def test_long_and_wide_names_keep_the_columns_straight():
    names = ["a", "b" * 200, "日本語", "c" * 50 + "1" + "c" * 50, "c" * 50 + "2" + "c" * 50]
    text = str(riskfit.fit("y ~ g", TABLE.with_columns(g=pl.Series(names * 40))))
    lines = text[text.index("Term") : text.index("Standard errors")].splitlines()
    figured = [line.replace("日本語", "......") for line in lines if not line.endswith("]")]
    assert len(figured) == 6 and len({len(line) for line in figured}) == 1
    assert names[3] in text and names[4] in text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1234.5, "1,234"),
        (0.099996, "0.100"),
        (-2, "-2.00"),
        (1e-7, "1.00e-07"),
        (1e308, "1.00e+308"),
    ],
)
def test_significant_digits(value, text):
    assert significant(value) == text


def test_a_narrow_interval_gets_the_digits_that_part_its_ends():
    digits = digits_apart(1.00012, 1.00019)
    assert significant(1.00012, digits) != significant(1.00019, digits)


@pytest.mark.parametrize("terms", ["x", "1"])
def test_absorbed_categories_are_named(terms):
    text = str(riskfit.fit(f"y ~ {terms} | g + h", sample()))
    assert "Absorbed, and listed by effects(): g (4 levels), h (2 levels)." in text
    assert ("Estimate" in text) == (terms == "x")


@pytest.mark.parametrize("response", ["y", "log(y)"])
def test_the_median_miss_is_beside_the_typical_error(response):
    rows = (model := riskfit.fit(f"{response} ~ x", TABLE)).augment(TABLE)
    miss = rows["loo_residual"].abs().median()
    close(numbers(model, "Large misses"), [miss if response == "y" else 100 * np.expm1(miss)], 0.05)
    assert "median miss is about" in model._repr_html_()
    assert "median" not in str(riskfit.fit("y ~ x + pool(c)", TABLE, cluster="c"))
