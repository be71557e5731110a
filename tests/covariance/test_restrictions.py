"""Single restrictions against statsmodels, and the spellings that a hypothesis may have."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from support import close, matrix, sample

import riskfit
from riskfit.covariance.matrix import read_restrictions

NAMES = ["Intercept", "a", "a:b", "g[x, y = (z]", "I(a - 1)", "2020"]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("(a + a:b)/2 = 0", [[0, 0.5, 0.5, 0, 0, 0, 0]]),
        ("-(a - 3*(`a:b` - 1)) == 1e-1", [[0, -1, 3, 0, 0, 0, -3.1]]),
        ("g[x, y = (z] = I(a - 1)*2", [[0, 0, 0, 1, -2, 0, 0]]),
        ("2 a; 2020 = 20201", [[0, 2, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, -20201]]),
    ],
)
def test_spellings(text, rows):
    close(read_restrictions(text, NAMES, []), rows)


@pytest.mark.parametrize(
    "text", ["a*a:b", "1/a = 2", "a^2", "(a", "a =", "a a", "", "(" * 500, "."]
)
def test_what_is_not_linear_is_refused(text):
    with pytest.raises(riskfit.RiskfitError, match="linear restrictions"):
        read_restrictions(text, NAMES, [])


def test_one_restriction_has_an_estimate_and_an_interval():
    table = sample()
    model = riskfit.fit("y ~ x + z", table)
    peer = sm.OLS(table["y"].to_numpy(), matrix(table, "x", "z")).fit(cov_type="HC3", use_t=True)
    found, wanted = model.test("(x + z)/2 = 3", level=0.9), peer.t_test(([0, 0.5, 0.5], 3))
    close([found.estimate + 3, found.std_error], [wanted.effect[0], wanted.sd[0, 0]])
    close([found.conf_low + 3, found.conf_high + 3], wanted.conf_int(0.1)[0])
    assert "90% interval" in str(found)
    close(model.test("x").estimate, model.coef[1])
    assert np.isnan(model.test("x, z").estimate)
    with pytest.raises(riskfit.RiskfitError, match="finite"):
        model.test("x/0 = 1")


def test_names_may_be_spaced_freely():
    table = sample(levels=3).with_columns(
        pl.col("x").alias("my x"),
        (pl.col("x") * pl.col("z")).alias("x-z"),
        k=pl.col("c") % 3 - 1,
        g=pl.col("g").replace({"g000": "A", "g001": "b c", "g002": "bc"}),
    )
    model = riskfit.fit("y ~ C(k,-1) + I(z^2) + g + `my x`:g", table)
    for typed, name in [
        ("C(k, -1)[0]", "C(k,-1)[0]"),
        ("I( z ^ 2 ) = 0", "I(z^2)"),
        ("g[b c]", "g[b c]"),
        ("g[bc]", "g[bc]"),
        ("g[A] : my x", "g[A]:my x"),
    ]:
        close(model.test(typed).estimate, model.coef[model.terms.index(name)])
    assert model.test("g : my x").df == 3
    model = riskfit.fit("y ~ x + z + `x-z`", table)
    close(model.test("x - z").estimate, model.coef[1] - model.coef[2])
