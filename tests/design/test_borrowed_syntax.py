"""Syntax from R and its packages means what it means there, or is refused by name."""

import numpy as np
import pandas as pd
import pytest
from support import close

import riskfit

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({name: RANDOM.integers(1, 5, 80) for name in "abzw"}).assign(
    x=RANDOM.normal(size=80),
    y=RANDOM.normal(size=80),
    t=pd.date_range("2021-03-30", periods=80, freq="3h"),
)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + w | z + w",
        "y ~ x + w - 1 | w + z",
        "y ~ x + log(w) | z + log(w)",
        "y ~ x + w | . - x + z",
        "y ~ w | x ~ z",
        "y ~ w | a | x ~ z",
        "y ~ w | a | (x ~ z)",
        "y ~ w + [x ~ z]",
        "y ~ w | x | z",
    ],
)
def test_instruments_are_refused_by_name(formula):
    with pytest.raises(riskfit.RiskfitError, match="instrument"):
        riskfit.fit(formula, ROWS)


@pytest.mark.parametrize("formula", ["y ~ x * w | a + w", "y ~ w:C(b, 1) | w", "y ~ x + w | w:a"])
def test_an_absorbed_number_may_be_part_of_a_term(formula):
    assert riskfit.fit(formula, ROWS).n == 80


@pytest.mark.parametrize("inner", ["a/b", "a/b/z", "a*b", "a + b", "a^b", "a:b", "1|a", "x|a/b"])
def test_pool_does_no_arithmetic_on_labels(inner):
    for flexible in (False, True):
        with pytest.raises(riskfit.RiskfitError, match="interaction"):
            riskfit.fit(f"y ~ pool({inner})", ROWS, flexible=flexible)


@pytest.mark.parametrize("inner", ["I(a/b)", "a %/% 2", "a > 2 | b > 2"])
def test_pool_takes_a_calculation_that_can_mean_nothing_else(inner):
    assert riskfit.fit(f"y ~ pool({inner})", ROWS).n == 80


def test_as_date_cuts_a_time_to_its_day():
    model = riskfit.fit("y ~ C(as.Date(t))", ROWS, time=False)
    assert model.terms[1] == "C(as.Date(t))[2021-03-31]"
    np.testing.assert_allclose(
        model.predict(ROWS), ROWS.groupby(ROWS.t.dt.date).y.transform("mean")
    )


def test_a_flexible_fit_needs_an_intercept():
    with pytest.raises(riskfit.RiskfitError, match="intercept"):
        riskfit.fit("y ~ 0 + x", ROWS, flexible=True)
    assert "Intercept" in riskfit.fit("y ~ 0 + x", ROWS).headroom(ROWS).model.terms


def test_a_curve_never_carries_the_constant():
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, 90))
    rows = {"y": 5 + np.sin(x) + noise, "x": x, "z": z, "g": ["a", "b", "c"] * 30}
    for terms in ("0 + s(x)", "s(x, z) - 1", "0 + z + s(x)", "0 + pool(g) + s(x)"):
        with pytest.raises(riskfit.RiskfitError, match=r"s\(\) needs an intercept.*mgcv"):
            riskfit.fit(f"y ~ {terms}", rows)
    for term in ("g", "I(z > 0)", "g:I(z > 0)"):
        without, usual = (riskfit.fit(f"y ~ {start}s(x) + {term}", rows) for start in ("0 + ", ""))
        close(without.predict(rows), usual.predict(rows), 1e-5)
        assert np.isfinite(without.coef[:2]).all()
