"""A term's importance is the standard deviation of its part of the prediction."""

import re

import numpy as np
import polars as pl
import pytest
from support import close, matrix, sample

import riskfit

TABLE = sample(400)


def test_spreads_are_those_of_the_columns_times_the_coefficients(block_rows):
    model = riskfit.fit("y ~ g + x + poly(z, 2, raw=TRUE) + x:h + I(2 * x)", TABLE)
    new = pl.concat([sample(90, seed=1), sample(3).with_columns(x=None)]).drop("y")
    b = dict(zip(model.terms, model.coef, strict=True))
    x, z = new["x"].to_numpy()[:90], new["z"].to_numpy()[:90]
    parts = {
        "g": matrix(new[:90], "g")[:, 1:] @ model.coef[1:4],
        "x": b["x"] * x,
        "poly(z, 2, raw=TRUE)": np.column_stack([z, z * z]) @ model.coef[5:7],
        "x:h": b["x:h[yes]"] * x * (new["h"][:90] == "yes").to_numpy(),
        "I(2 * x)": 0 * x,
    }
    block_rows(7)
    found = model.importance(new)
    assert found.columns == ["term", "spread"]
    assert list(found["term"]) == sorted(parts, key=lambda term: -parts[term].std())
    close(found["spread"], [parts[term].std(ddof=1) for term in found["term"]])


@pytest.mark.parametrize("term", ["ns(x, df=3):g", "x:I(z > 0):g", "x:I(z > 0)"])
def test_an_interaction_is_one_term(term):
    model = riskfit.fit(f"y ~ {term}", TABLE)
    close(model.importance(TABLE)["spread"], [model.predict(TABLE).std(ddof=1)])


def test_arrays_no_terms_and_no_rows():
    X = TABLE["x", "z"].to_numpy()
    model = riskfit.fit_arrays(X, TABLE["y"].to_numpy(), penalty="ridge:0.1")
    close(model.importance(X)["spread"], np.abs(model.coef[1:]) * X.std(axis=0, ddof=1))
    assert riskfit.fit("y ~ 1", TABLE).importance(TABLE).shape == (0, 2)
    with pytest.raises(riskfit.RiskfitError, match="no rows"):
        model.importance(X[:0])


def test_the_report_is_not_misled_by_columns_that_cancel(tmp_path):
    table = TABLE.with_columns(z=pl.col("z") + 100)
    model = riskfit.fit("y ~ poly(z, 2, raw=TRUE) + h + x", table)
    model.report(table, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert re.findall("<h3>The effect of (.*)<", page) == ["x", "z", "h"]
    assert "matters most is x," in page
