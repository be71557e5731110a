"""A time series is remarked on, and independent rows that are only sorted are not."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import riskfit


def remarks(formula, make, runs=40):
    tables = (make(np.random.default_rng(seed)) for seed in range(runs))
    return sum("time series" in " ".join(riskfit.fit(formula, table).notes) for table in tables)


@pytest.mark.parametrize(
    ("formula", "correlation"), [("y ~ x", 0.5), ("y ~ x", 0.95), ("y ~ t + x", 0.8)]
)
def test_correlated_noise_is_remarked_on(formula, correlation):
    def series(rng):
        x, noise = lfilter([1], [1, -correlation], rng.normal(size=(2, 300)))
        return {"t": np.arange(300), "x": x, "y": x + noise}

    assert remarks(formula, series) >= 38


@pytest.mark.parametrize("order", [[], ["x"], ["y"], ["g", "x"], ["g", "y"], ["g"]])
@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ I(x^3) + g"])
@pytest.mark.parametrize(("rows", "noise"), [(200, 1.0), (3000, 0.1)])
def test_sorted_rows_are_not(order, formula, rows, noise):
    def independent(rng):
        x, g = rng.normal(size=rows), rng.integers(3, size=rows)
        y = x**2 + g + noise * rng.normal(size=rows) * np.exp(x / 2)
        table = pl.DataFrame({"x": x, "g": np.array(list("abc"))[g], "y": y})
        return table.sort(order) if order else table

    assert remarks(formula, independent) <= 1
