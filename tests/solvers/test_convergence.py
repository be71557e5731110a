"""Built-in losses reach their minimum on hard tables, and tuning does not end by fitting noise."""

import numpy as np
import polars as pl
import pytest
from oracles import pinball, quantile_fit
from support import close, matrix

import riskfit


def table(n=150, seed=0, **far):
    random = np.random.default_rng(seed)
    (x, z), g = random.normal(size=(2, n)), random.integers(8, size=n)
    truth = x / 2 + np.sin(z) / 2 + g / 8
    columns = {
        "x": x,
        "z": z,
        "g": g.astype(str),
        "truth": truth,
        "poisson": random.poisson(np.exp(truth)).astype(float),
        "gamma": random.gamma(2, np.exp(truth) / 2),
        "y": truth + random.standard_t(3, n),
    }
    for name, value in far.items():
        columns[name][3] = value
    return pl.DataFrame(columns)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_surface_with_more_columns_than_rows_does_not_fit_the_noise(loss, seed):
    rows = table(110, seed).with_columns(y=pl.col("y") - pl.col("g").cast(int) / 8)
    model = riskfit.fit("y ~ s(x, z)", rows, loss=loss)
    errors = model.predict(rows) - (rows["truth"] - rows["g"].cast(int) / 8).to_numpy()
    # The noise's mean size is 1.1, and the truth's is 0.4.
    assert np.abs(errors).mean() < 0.35
    assert model.risk.estimate < 1.4 * model.risk.training


@pytest.mark.parametrize("loss", ["huber", "quartic", "logistic"])
def test_a_curve_converges_where_a_far_value_leaves_its_penalty_few_digits(loss):
    rows = table(z=1e5).with_columns(pl.col("y") > 0.5) if loss == "logistic" else table(z=1e6)
    far = riskfit.fit("y ~ x + s(z)", rows, loss=loss)
    assert far.risk.training <= riskfit.fit("y ~ x", rows, loss=loss).risk.training


@pytest.mark.parametrize("terms", ["x + z + g", "x + z | g"])
@pytest.mark.parametrize("far", ["response", 1e7, -1e7])
@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_link_takes_a_far_value(loss, far, terms):
    rows = table(**({loss: 1e9} if far == "response" else {"z": far}))
    model = riskfit.fit(f"{loss} ~ {terms}", rows, loss=loss)
    X, y, means = matrix(rows, "x", "z", "g"), rows[loss].to_numpy(), model.predict(rows)
    y, means = (y, means) if loss == "poisson" else (y / means, np.ones(len(y)))
    assert (np.abs(X.T @ (y - means)) < 1e-8 * np.abs(X).T @ (y + means)).all()
    assert model.risk.estimate > model.risk.training


@pytest.mark.parametrize("level", [0.1, 0.5])
def test_a_quantile_takes_absorbed_effects_and_ties(level):
    rows = table(60).with_columns(pl.col("y").round())
    model = riskfit.fit("y ~ x | g", rows, loss=f"quantile:{level}")
    X, y = matrix(rows, "x", "g"), rows["y"].to_numpy()
    close(model.risk.training, pinball(y - X @ quantile_fit(X, y, level), level))
