"""Curves, surfaces and pooled categories, against dense algebra, known truths and refits."""

import numpy as np
import polars as pl
import pytest
from scipy.interpolate import BSpline
from scipy.optimize import minimize, minimize_scalar

import riskfit
from riskfit import RiskfitError
from riskfit.design.feed import open_job
from riskfit.fitting.preparation import prepare
from riskfit.linalg.cross_products import block_cross_products
from riskfit.model.record import Inputs


def sample(n, seed=0, levels=20):
    random = np.random.default_rng(seed)
    x, z, t, g = *random.random((2, n)), random.normal(size=n), random.integers(0, levels, n)
    mean = np.sin(6 * x) + 0.5 * t + 0.5 * np.random.default_rng(9).normal(size=levels)[g]
    columns = {"x": x, "z": z, "t": t, "g": [f"g{i:02}" for i in g], "mean": mean}
    weights = random.uniform(0.5, 2, n)
    return pl.DataFrame(columns | {"y": mean + 0.5 * random.normal(size=n), "w": weights})


def dense_problem(model, data):
    """The columns of `y ~ t + s(x) + pool(g)`, and the penalty on the total loss."""
    knots = np.pad(model.design.terms[1].basis.margins[0].knots, 3, "edge")
    splines = BSpline(knots, np.eye(len(knots) - 4), 3)(data["x"].to_numpy())
    X = np.column_stack([np.ones(len(data)), data["t"], splines, data["g"].to_dummies()])
    penalty, (curve, pool) = np.zeros((X.shape[1],) * 2), model.estimate.smooths
    own, levels = slice(2, 2 + splines.shape[1]), slice(2 + splines.shape[1], None)
    penalty[own, own] = curve.strengths[0] * model.design.layout.smooths[0].matrices[0]
    penalty[levels, levels] = pool.strengths[0] * np.eye(20)
    return X, penalty


def test_fit_risk_and_errors_are_those_of_penalised_least_squares():
    data = sample(600)
    model = riskfit.fit("y ~ t + s(x) + pool(g)", data, weights="w")
    (X, penalty), y, w = dense_problem(model, data), data["y"].to_numpy(), data["w"].to_numpy()
    penalty *= w.sum()
    inverse = np.linalg.pinv(X.T * w @ X + penalty, 1e-13)
    fitted, leverage = X @ inverse @ (X.T @ (w * y)), w * np.einsum("ij,jk,ik->i", X, inverse, X)
    np.testing.assert_allclose(model.predict(data), fitted, atol=1e-7)
    held_out = (y - fitted) / (1 - leverage)
    assert model.risk.estimate == pytest.approx(np.average(held_out**2, weights=w))
    freedom = sum(term.degrees_of_freedom for term in model.estimate.smooths)
    assert 2 + freedom == pytest.approx(leverage.sum())
    noise = (w * (y - fitted) ** 2).sum() / (600 - leverage.sum())
    meat = X.T * (w * held_out) ** 2 @ X + noise * penalty
    assert model.se[1] == pytest.approx((inverse @ meat @ inverse)[1, 1] ** 0.5)
    assert np.average(X[:, 2:-20] @ model.coef[2:-20], weights=w) == pytest.approx(0, abs=1e-8)


def test_pooling_maximises_the_restricted_likelihood():
    data = sample(150)
    Z, y, ones = data["g"].to_dummies().to_numpy().astype(float), data["y"].to_numpy(), np.ones(150)

    def criterion(log_strength):
        inverse = np.linalg.inv(np.eye(150) + Z @ Z.T / np.exp(log_strength))
        centred = y - ones @ inverse @ y / inverse.sum()
        misfit = 149 * np.log(centred @ inverse @ centred)
        return misfit - np.linalg.slogdet(inverse)[1] + np.log(inverse.sum())

    best = np.exp(minimize_scalar(criterion, bounds=(-5, 8)).x)
    (term,) = riskfit.fit("y ~ pool(g)", data).estimate.smooths
    assert 150 * term.strengths[0] == pytest.approx(best, rel=0.03)


def test_a_line_is_free_however_the_knots_lie():
    x = np.random.default_rng(1).lognormal(0, 1.5, 500)
    model = riskfit.fit("y ~ s(x)", {"x": x, "y": 3 + 2 * x})
    np.testing.assert_allclose(model.predict({"x": x}), 3 + 2 * x, atol=1e-5)


@pytest.mark.parametrize("loss", ["huber:0.4", "quartic", "quantile:0.8", "exponential"])
def test_other_losses_reach_their_penalised_minimum(loss):
    data = sample(500)
    model = riskfit.fit("y ~ t + s(x, k=8) + pool(g)", data, loss=loss)
    (X, penalty), y = dense_problem(model, data), data["y"].to_numpy()

    def objective(b):
        return model.loss.value(y - X @ b).mean() + b @ penalty @ b

    assert objective(model.coef) <= minimize(objective, model.coef).fun * (1 + 2e-4)
    assert 4 < model.estimate.smooths[0].degrees_of_freedom < 7
    assert model.coef[1] == pytest.approx(0.5, abs=0.1)


def test_counts_follow_their_log_mean():
    data = sample(2000)
    data = data.with_columns(y=np.random.default_rng(2).poisson(np.exp(data["mean"])))
    model = riskfit.fit("y ~ t + s(x) + pool(g)", data, loss="poisson")
    assert np.std(model.predict(data, scale="link") - data["mean"].to_numpy()) < 0.13
    assert abs(model.coef[1] - 0.5) < 3 * model.se[1] < 0.08


@pytest.mark.parametrize("term", ["s(x, z)", "s(x, g)", "s(x, z, degree=1)"])
def test_surfaces_find_an_interaction(term):
    data = sample(1500, levels=4)
    other = data["z"] if "z" in term else data["g"].rank("dense") / 4
    truth = (np.sin(4 * data["x"]) * (4 * other - 2)).to_numpy()
    data = data.with_columns(y=truth + 0.5 * (data["y"] - data["mean"]))
    assert np.std(riskfit.fit(f"y ~ {term}", data).predict(data) - truth) < 0.06


def test_new_rows_stay_flat_get_the_mean_and_are_flagged(tmp_path):
    data = sample(300)
    riskfit.fit("y ~ s(x) + pool(g)", data).save(tmp_path / "model.json")
    model, labels = riskfit.load(tmp_path / "model.json"), sorted(set(data["g"]))
    new = {"x": [data["x"].max(), 5.0, 0.5], "g": ["g01", "g01", "new"]}
    found = model.predict_interval(new)
    assert found["prediction"][0] == found["prediction"][1]
    every = model.predict({"x": [0.5] * 20, "g": labels})
    assert found["prediction"][2] == pytest.approx(every.mean())
    assert "outside" in found["flag"][1] and "unseen" in found["flag"][2]
    np.testing.assert_array_equal(
        model.predict(data), riskfit.fit("y ~ s(x) + pool(g)", data).predict(data)
    )


def test_levels_with_no_column_get_the_mean_of_the_others():
    data = sample(300, levels=4).with_row_index()
    rare = pl.col("index") < 2
    data = data.with_columns(
        g=pl.when(rare).then(pl.lit("rare")).otherwise("g"), y=pl.col("y") + 9 * rare
    )
    found = riskfit.fit("y ~ pool(g, k=4)", data).predict({"g": sorted(set(data["g"]))})
    assert found[-1] == pytest.approx(found[:-1].mean(), abs=1e-3)


def test_few_rows_are_scored_by_strengths_that_they_had_no_say_in():
    ratios = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        data = {name: random.normal(size=60) for name in "yabcdef"}
        model = riskfit.fit("y ~ " + " + ".join(f"s({x}, degree=1, k=12)" for x in "abcdef"), data)
        ratios.append(model.risk.estimate / model.risk.baseline)
    assert np.mean(ratios) > 1


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"loss": "huber"}])
def test_blocks_do_not_change_the_fit(options, block_rows):
    data, formula = sample(900), "y ~ t + s(x) + s(z, t, k=5) + pool(g)"
    whole = riskfit.fit(formula, data, **options)
    block_rows(256)
    parts = riskfit.fit(formula, data, **options)
    np.testing.assert_allclose(parts.predict(data), whole.predict(data), atol=1e-5)
    assert parts.risk.estimate == pytest.approx(whole.risk.estimate, rel=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(g)", {}, "pool"),
        ("y ~ s(x):g", {}, "s\\(x, z\\)"),
        ("y ~ s(x, by=g)", {}, "s\\(x, g\\)"),
        ("y ~ s(x, z, t)", {}, "s\\(x, z\\)"),
        ("y ~ s(x, 5)", {}, "k=10"),
        ("y ~ log(s(x))", {}, "several columns"),
        ("y ~ s(y)", {}, "also be a predictor"),
        ("y ~ s(x)", {"loss": "threshold:1"}, "not convex"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(RiskfitError, match=message):
        riskfit.fit(formula, sample(50), **options)


def test_kernels_multiply_runs_of_entries_as_the_written_columns_do(build):
    data = sample(500)
    formula = "y ~ g:t + s(x, k=9) + s(z, degree=1, k=9) + s(g, z, k=3, degree=1) + s(t, x, k=5)"
    model = riskfit.fit(formula, data)
    with open_job(data, (), "utf-8") as job:
        (block,) = prepare(job, formula, Inputs(weights="w")).rows.collect(lambda block: block)
    scaling, whitening = model.estimate.predictor.scaling, model.estimate.whitening
    X, weights = scaling.written(block), scaling.weights(block)
    gram = block_cross_products(scaling, block).gram[0]
    assert not scaling.expand
    np.testing.assert_allclose(gram, np.tril(X.T * weights @ X), atol=1e-10)
    distances = np.square(X @ whitening.map[0, :-1].T).sum(axis=1)
    np.testing.assert_allclose(whitening.diagnose(block)[1], distances, rtol=1e-7)


def test_clusters_do_not_count_a_pooled_level_s_variance_twice():
    data = sample(1000, levels=50)
    means = data.group_by("g").agg(pl.col("y").mean())["y"]
    for options in ({}, {"cluster": "g"}):
        model = riskfit.fit("y ~ pool(g)", data, **options)
        assert model.se[0] == pytest.approx(means.std() / 50**0.5, rel=0.1)
