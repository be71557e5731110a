import numpy as np
import polars as pl
import pytest
from oracles import folds
from sklearn import linear_model
from support import close, matrix, sample

import riskfit
from riskfit.penalties import ElasticNet, Lasso, Ridge, as_penalty


def standardised(X, y, w, intercept=True):
    centre, mean = (np.average(a, 0, w) * intercept for a in (X, y))
    spread = np.sqrt(np.average((X - centre) ** 2, 0, w))
    spread[spread < 1e-12] = np.inf
    return (X - centre) / spread, y - mean, centre, spread, mean


def peer(X, y, w, strength, share, intercept=True):
    """scikit-learn's coefficients, by the manual's scaling."""
    S, rest, centre, spread, mean = standardised(X, y, w, intercept)
    alpha = strength * (1 - share / 2)
    estimator = linear_model.Ridge(strength * w.sum(), fit_intercept=False)
    if share:
        estimator = linear_model.ElasticNet(
            alpha,
            l1_ratio=strength * share / 2 / alpha,
            fit_intercept=False,
            tol=1e-13,
            max_iter=10**6,
        )
    coef = estimator.fit(S, rest, sample_weight=w).coef_ / spread
    return np.append(mean - centre @ coef, coef)[1 - intercept :]


def data(n, columns, signal=1):
    random = np.random.default_rng(n)
    X = random.normal(size=(n, columns)) + random.normal(size=(n, 1))
    y = signal * (X[:, 0] - 2 * X[:, 1]) + random.normal(size=n)
    return X * 10 ** random.uniform(-3, 3, columns) + 5, y, random.uniform(0.2, 3, n)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(100, 5), (200, 60), (30, 80)])
@pytest.mark.parametrize("penalty", [Ridge(0.3), Lasso(0.1), ElasticNet(0.1, 0.7)])
def test_coefficients_are_scikit_learns(penalty, shape, intercept):
    X, y, w = data(*shape)
    X -= 4.999 * (not intercept)
    model = riskfit.fit_arrays(X, y, weights=w, penalty=penalty, intercept=intercept)
    close(model.coef, peer(X, y, w, penalty.strength, penalty.share, intercept), 1e-7, 1e-9)
    assert model.tidy()["p_value"].is_null().all()
    assert (model.path, as_penalty(model.penalty)) == (None, penalty)


def path(X, y, strengths, name):
    S, rest, centre, spread, mean = standardised(X, y, None)
    if name == "ridge":
        left, values, right = np.linalg.svd(S, full_matrices=False)
        shrunk = np.where(values > 1e-9, values, 0) / (values**2 + len(y) * strengths[:, None])
        coef = (shrunk * (rest @ left)) @ right
    else:
        alphas, _, knots = linear_model.lars_path(
            S, rest, method="lasso", alpha_min=strengths[-1] / 2
        )
        coef = np.array([np.interp(strengths / 2, alphas[::-1], row[::-1]) for row in knots]).T
    return lambda new: mean + (new - centre) / spread @ coef.T


def cross_validated(X, y, fold, strengths, name):
    squares = np.zeros(len(strengths))
    for k in np.unique(fold):
        predict = path(X[fold != k], y[fold != k], strengths, name)
        squares += ((y[fold == k, None] - predict(X[fold == k])) ** 2).sum(axis=0)
    return squares / len(y)


@pytest.mark.parametrize("name", ["ridge", "lasso"])
@pytest.mark.parametrize(("shape", "signal"), [((50, 200), 0), ((50, 200), 1), ((80, 6), 0.2)])
def test_a_tuned_risk_is_nested_cross_validation(shape, signal, name):
    (X, y, _), fold = data(*shape, signal), folds(shape[0])
    model = riskfit.fit_arrays(X, y, penalty=name)
    strengths, (S, rest, *_) = np.logspace(4, -8, 61), standardised(X, y, None)
    if name == "lasso":
        strengths = np.logspace(0, -6 if len(y) > shape[1] else -3, 61)
        strengths *= 2 * np.abs(rest @ S).max() / len(y)
    risks, total = cross_validated(X, y, fold, strengths, name), 0
    for k in range(10):
        inner = cross_validated(X[fold != k], y[fold != k], fold[fold != k], strengths, name)
        predict = path(X[fold != k], y[fold != k], strengths, name)
        total += ((y[fold == k] - predict(X[fold == k])[:, inner.argmin()]) ** 2).sum()
    close(model.path["strength"], strengths)
    close(model.path["risk"], risks, 1e-6)
    close(model.risk.estimate, total / len(y), 1e-6)
    close(as_penalty(model.penalty).strength, strengths[risks.argmin()])
    close(model.path["coefficients"][int(risks.argmin())], model.coef)


@pytest.mark.parametrize("levels", [12, 70])
def test_categories_clusters_and_a_level_in_one_fold(levels):
    table = sample(72, levels=levels, clusters=6).with_columns(constant=3.0)
    model = riskfit.fit(
        "y ~ x + g + constant", table, penalty="ridge:0.2", weights="w", cluster="c"
    )
    X, (y, w, c) = matrix(table, "x", "g")[:, 1:], table["y", "w", "c"].to_numpy().T
    close(model.coef, [*peer(X, y, w, 0.2, 0), np.nan])
    residuals, from_mean = np.empty((2, 72))
    for k in range(6):
        coef = peer(X[c != k], y[c != k], w[c != k], 0.2, 0)
        residuals[c == k] = (y - coef[0] - X @ coef[1:])[c == k]
        from_mean[c == k] = y[c == k] - np.average(y[c != k], weights=w[c != k])
    seen = table.select(pl.col("c").n_unique().over("g") > 1).to_series().to_numpy()
    close(model.risk.estimate, np.average(residuals**2, weights=w * seen))
    close(model.risk.baseline, np.average(from_mean**2, weights=w * seen))


@pytest.mark.parametrize("name", ["ridge", "lasso", "elastic_net"])
def test_awkward_tables(name, block_rows, tmp_path):
    table = sample(300).with_columns(time=pl.col("x") + 1.7e9, twin=pl.col("z"), same=2.5)
    model = riskfit.fit("y ~ time + z + twin + poly(x, 8, raw=TRUE) + g", table, penalty=name)
    close(model.risk.training, ((table["y"] - model.predict(table)) ** 2).mean())
    assert model.risk.estimate < model.risk.baseline
    model.save(tmp_path / "model.json")
    assert riskfit.load(tmp_path / "model.json").path.equals(model.path)
    assert len(model.augment(table)) == 300
    close(riskfit.fit("same ~ x", table, penalty=name).coef, [2.5, 0])
    close(riskfit.fit("y ~ 1", table, penalty=name).coef, [table["y"].mean()])
    whole = riskfit.fit("y ~ time + g", table, penalty=name)
    block_rows(64)
    cut = riskfit.fit("y ~ time + g", table, penalty=name)
    close([*cut.coef, *cut.risk.interval()], [*whole.coef, *whole.risk.interval()], 1e-10)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"penalty": "rigde"}, "Did you mean 'ridge'"),
        ({"penalty": "ridge:0"}, "above 0"),
        ({"penalty": "lasso:0.1:0.5"}, "strength after a colon"),
        ({"penalty": "elastic_net:0.1:2"}, "l1_ratio"),
        ({"penalty": 0.1}, "A penalty is text"),
        ({"penalty": "lasso", "vcov": "HC3"}, "no standard errors"),
        ({"penalty": "ridge:1e-14"}, "too weak"),
        ({"penalty": "ridge", "cluster": np.arange(600) % 2}, "3 to choose"),
        ({"penalty": "ridge", "memory": 1e6}, "memory=5e6"),
    ],
)
def test_refusals(options, cause):
    X, y, _ = data(600, 1000 if "memory" in options else 3)
    with pytest.raises(riskfit.RiskfitError, match=cause):
        riskfit.fit_arrays(np.column_stack([X, X[:, 0]]), y, **options)


def test_many_clusters_are_hashed_into_folds_whole():
    """A repeated row is no help in predicting its twin, if the two are held out together."""
    X, y, _ = data(5000, 30, signal=0)
    cluster = np.arange(5000).repeat(2)
    once = riskfit.fit_arrays(X, y, penalty="ridge:1e-6", cluster=np.arange(5000))
    twice = riskfit.fit_arrays(X[cluster], y[cluster], penalty="ridge:1e-6", cluster=cluster)
    assert twice.estimate.clusters == 5000
    close(twice.risk.estimate, once.risk.estimate)
    assert once.risk.estimate > once.risk.training * (1 + 30 / 5000)


@pytest.mark.parametrize(("rows", "width"), [(300, 3), (200, 30), (5000, 12), (40, 60)])
@pytest.mark.parametrize("seed", range(3))
def test_a_lasso_path_does_not_zigzag_between_duplicated_columns(rows, width, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, width)) + random.normal(size=(rows, 1))
    y = X[:, :3] @ [2, 1, -0.5] + random.normal(size=rows)
    twins = np.column_stack([X, X[:, 0], 3 - 2.54 * X[:, 1], X[:, 2] / 3])
    found, single = (
        riskfit.fit_arrays(x, y, penalty="lasso").path["coefficients"].to_numpy()
        for x in (twins, X)
    )
    close(found, np.pad(single, [(0, 0), (0, 3)]), 1e-6, 1e-8)
