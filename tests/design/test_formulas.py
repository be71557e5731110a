"""The formula language against R's lm, and its refusals."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close, in_two_batches

import riskfit
from riskfit.design.terms import statistics

R = json.loads((Path(__file__).parent / "lm.json").read_text())
TABLE = R["table"]


@pytest.mark.parametrize("fit", R["fits"], ids=lambda fit: fit["formula"])
def test_columns_and_predictions_are_rs(fit, block_rows, tmp_path):
    block_rows(7)
    riskfit.fit(fit["formula"], TABLE).save(tmp_path / "model.json")
    model = riskfit.load(tmp_path / "model.json")
    close(model.coef, fit["coef"], 1e-9)
    close(model.predict(R["new"]), fit["predictions"], 1e-9)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ x*b", "Intercept x b[v] x:b[v]"),
        ("y ~ 0 + b + poly(x,2)", "b[u] b[v] poly(x,2)[1] poly(x,2)[2]"),
        ("y ~ C(a,'q') + I(x**2)", "Intercept C(a,'q')[p] C(a,'q')[r] I(x**2)"),
        ("`y` ~ `x` + center(z)", "Intercept x center(z)"),
    ],
)
def test_names(formula, terms):
    assert riskfit.fit(formula, TABLE).terms == tuple(terms.split())


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x + x**2", "write I(x**2)"),
        ("y ~ x +", "at the end"),
        ("y ~ (x", "Expected ')'"),
        ("y ~ x + * z", "y ~ x + * z\n            ^"),
        ("y x", "backticks"),
        ("x + z", "one '~'"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ log(x - 3)", "undefined or infinite at row 0, where 'x' is 2.77"),
        ("y ~ log(a)", "'a' is used as a number"),
        ("y ~ C(a, 's')", "level 's'"),
        ("y ~ poly(round(z), 5)", "distinct values"),
        ("y ~ y + x", "cannot also be a predictor"),
        ("y ~ 0", "nothing to fit"),
        ("y ~ x + (1 | a)", "cluster="),
        ("y ~ " + "(" * 40 + "x" + ")" * 40, "nested too deeply"),
        ("y ~ x" + " + x" * 30_000, "limit is 100,000"),
        ("y ~ " + "*".join(f"I(x+{i})" for i in range(30)), "too many terms"),
        ("y ~ bs(x, df=900):bs(z, df=900)", "limit is 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals_name_the_cause(formula, words):
    with pytest.raises(riskfit.RiskfitError) as refusal:
        riskfit.fit(formula, TABLE)
    assert words in str(refusal.value)


def test_a_column_called_pi_is_never_taken_for_the_number():
    table = TABLE | {"pi": TABLE["z"]}
    close(riskfit.fit("y ~ pi + I(x * `pi`)", table).coef, riskfit.fit("y ~ z + x:z", table).coef)
    with pytest.raises(riskfit.RiskfitError, match="backticks"):
        riskfit.fit("y ~ I(x * pi)", table)


def test_a_transform_learns_before_other_columns_drop_rows():
    table = TABLE | {"z": [None] * 8 + TABLE["z"][8:]}
    plain, centred = (riskfit.fit(f"y ~ {x} + z", table).coef for x in ("x", "center(x)"))
    close(centred[0], plain[0] + plain[1] * np.mean(TABLE["x"]))


def test_quantiles_of_a_column_too_long_to_hold(monkeypatch):
    monkeypatch.setattr(statistics, "_HELD", 10)
    x = np.round(np.random.default_rng(0).standard_cauchy(5000), 2) + 1e6
    steps = [0, 0.1, 0.5, 0.777, 1]
    close(
        in_two_batches(statistics.quantiles(steps, -np.inf, np.inf), x),
        np.quantile(x, steps),
        1e-15,
    )


NAMES = ["x", "z", "a", "b", "y", ".", "0", "1", "2", "1e308", "1e999", "'q'", "pi", "TRUE", "`x`"]
CALLS = "I C log exp scale center poly bs ns mean sd c ifelse round pmin relevel median".split()  # noqa: SIM905
CALLS += ["cut", "interaction", "is.na", "as.numeric", "factor", "seq", "Q"]
OPERATORS = [*"+-*/:^<&|,~", "%in%", "==", "%%", ",df=", ",ref=", ",knots=", ",degree=", ",levels="]
EXPRESSIONS = st.recursive(
    st.sampled_from(NAMES),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(OPERATORS), inner).map(" ".join),
        st.tuples(st.sampled_from([*CALLS, "", "-", "!"]), inner).map("{0[0]}({0[1]})".format),
    ),
    max_leaves=6,
)


def result_or_refusal(formula):
    try:
        model = riskfit.fit(formula, TABLE)
        assert "Rows used" in str(model)
        assert len(model.predict_interval(R["new"])) == 3
    except riskfit.RiskfitError as refusal:
        assert not re.search(r"[\x00-\t\x0b-\x1f\x7f-\x9f]", str(refusal))


@settings(max_examples=1000)
@given(st.one_of(st.just("y"), EXPRESSIONS), EXPRESSIONS)
def test_any_formula_gives_a_result_or_a_refusal(response, terms):
    result_or_refusal(f"{response} ~ {terms}")


@settings(max_examples=300)
@given(st.text(), st.sampled_from(["{}", "y ~ {}", "y ~ I({})", "y ~ `{}`", "y ~ C(a, '{}')"]))
def test_any_text_gives_a_result_or_a_refusal(text, frame):
    result_or_refusal(frame.format(text))


def test_a_name_without_its_unit_finds_the_header():
    table = {"Min.Price": TABLE["z"], "Price (k$)": TABLE["y"], "x": TABLE["x"]}
    with pytest.raises(riskfit.RiskfitError, match=r"mean 'Price \(k\$\)'\?.*backticks"):
        riskfit.fit("Price ~ x", table)


def test_transforms_share_their_passes_and_learn_what_they_would_alone():
    random, readings = np.random.default_rng(0), []
    # With no far value, no row needs a whole refit, which would read the table too.
    table = dict(zip("abcy", random.uniform(size=(4, 300)), strict=True))

    def learned(terms):
        def stream():
            readings[-1] += 1
            yield from ({x: v[i : i + 100] for x, v in table.items()} for i in (0, 100, 200))

        readings.append(0)
        return dict(riskfit.fit(f"y ~ {terms}", stream).design.learned)

    terms = ["poly(a, 3)", "bs(b, df=5)", "ns(scale(c), df=3)"]
    alone = {key: state for term in terms for key, state in learned(term).items()}
    assert learned(" + ".join(terms)) == alone
    assert readings[-1] == max(readings[:-1])
