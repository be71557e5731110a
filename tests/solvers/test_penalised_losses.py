"""Every convex loss with every penalty, against optimality conditions and other solvers."""

import tracemalloc

import numpy as np
import pytest
from oracles import Expectile, folds
from scipy.optimize import lsq_linear
from sklearn.linear_model import QuantileRegressor
from support import close

import riskfit
from riskfit.losses import as_loss
from riskfit.penalties import as_penalty

LOSSES = ["absolute", "quantile:0.8", "huber", "quartic", "exponential:3.0", Expectile()]


def data(rows, columns):
    random = np.random.default_rng(rows)
    X = random.normal(size=(rows, columns)) + random.normal(size=(rows, 1))
    y = 50 + X[:, 0] - 2 * X[:, 1] + random.standard_t(4, rows)
    return X * 10 ** random.uniform(-2, 2, columns) + 5, y, random.uniform(0.2, 3, rows)


def standardised(X, w):
    centred = X - np.average(X, 0, w)
    deviations = np.sqrt(np.average(centred**2, 0, w))
    return centred / deviations, deviations


def violation(loss, absolute, square, coef, X, y, w):
    """The least gradient that any choice of slopes at the kinks leaves, over a typical slope."""
    (S, deviations), w, r = standardised(X, w), w / w.sum(), y - coef[0] - X @ coef[1:]
    S, b = np.column_stack([np.ones(len(y)), S]), np.append(0, coef[1:] * deviations)
    absolute = np.append(0, absolute * np.ones(X.shape[1]))
    square = np.append(0, square * np.ones(X.shape[1]))
    if hasattr(loss, "derivative"):
        slopes, kinked, ends = loss.derivative(r), np.zeros(len(y), bool), (0, 0)
    else:
        step = 1e-7 * np.sign(r)
        slopes, kinked = (
            (loss.value(r + step) - loss.value(r - step / 1e9)) / step,
            np.abs(r) < 1e-6,
        )
        ends = np.diff(loss.value(np.array([-1e-8, 0, 1e-8]))) / 1e-8
    gradient = S.T @ np.where(kinked, 0, w * slopes) - 2 * square * b - absolute * np.sign(b)
    zero = (b == 0) & (absolute > 0)
    free = np.column_stack([(S[kinked] * w[kinked, None]).T, np.diag(absolute)[:, zero]])
    if free.size:
        bounds = np.array([ends] * kinked.sum() + [(-1, 1)] * zero.sum()).T
        gradient += free @ lsq_linear(free, -gradient, bounds, "bvls", 1e-14).x
    return np.abs(gradient).max() / (w @ np.abs(np.nan_to_num(slopes)))


def check(model, X, y, w):
    penalty = as_penalty(model.penalty)
    strengths = penalty.strength * penalty.share, penalty.strength * (1 - penalty.share)
    with np.errstate(invalid="ignore"):
        assert violation(model.loss, *strengths, model.coef, X, y, w) < 1e-6


@pytest.mark.parametrize("shape", [(120, 6), (24, 40)])
@pytest.mark.parametrize("penalty", ["ridge:0.05", "lasso:0.03", "elastic_net:0.05:0.3"])
@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: as_loss(loss).text)
def test_the_mean_loss_plus_the_penalty_is_least(loss, penalty, shape):
    X, y, w = data(*shape)
    cluster = np.arange(len(y)) % 3
    check(riskfit.fit_arrays(X, y, loss=loss, penalty=penalty, weights=w, cluster=cluster), X, y, w)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("quantile:0.8", "lasso"), ("quartic", "ridge"), ("exponential:3", "elastic_net")],
)
def test_so_it_is_at_a_tuned_strength(loss, penalty):
    X, y, w = data(90, 5)
    model = riskfit.fit_arrays(
        X, y, loss=loss, penalty=penalty, weights=w, cluster=np.arange(90) % 4
    )
    check(model, X, y, w)
    assert model.risk.training < model.risk.estimate < 0.8 * model.risk.baseline
    if penalty != "ridge":
        assert np.count_nonzero(np.abs(model.path["coefficients"][-1].to_numpy()) > 0) == 6


@pytest.mark.parametrize("level", [0.25, 0.9])
def test_a_quantile_lasso_reaches_scikit_learns_objective(level):
    X, y, w = data(150, 8)
    model = riskfit.fit_arrays(X, y, loss=f"quantile:{level}", penalty="lasso:0.02", weights=w)
    S, deviations = standardised(X, w)
    peer = QuantileRegressor(quantile=level, alpha=0.02).fit(S, y, sample_weight=w)
    theirs = np.average(model.loss.value(y - peer.predict(S)), weights=w)
    ours = model.risk.training + 0.02 * np.abs(model.coef[1:] * deviations).sum()
    close(ours, theirs + 0.02 * np.abs(peer.coef_).sum(), 1e-8)
    assert list(model.coef[1:] == 0) == list(np.abs(peer.coef_) < 1e-10)


def test_the_risk_is_that_of_refits_without_each_fold():
    (X, y, w), fold, options = data(80, 4), folds(80), {"loss": "huber:1", "penalty": "lasso:0.05"}
    held_out = np.empty(80)
    for out in (fold == k for k in range(10)):
        held_out[out] = riskfit.fit_arrays(X[~out], y[~out], weights=w[~out], **options).predict(
            X[out]
        )
    model = riskfit.fit_arrays(X, y, weights=w, **options)
    close(model.risk.estimate, np.average(model.loss.value(y - held_out), weights=w), 1e-8)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_newtons_nested_risk_is_that_from_cross_products(penalty):
    X, y, w = data(60, 12)
    options = {"penalty": penalty, "weights": w, "cluster": np.arange(60) % 5}
    huber, squared = (riskfit.fit_arrays(X, y, loss=k, **options) for k in ("huber:1e6", "squared"))
    close(huber.coef, squared.coef, 1e-7)
    close(2 * huber.path["strength", "risk"], squared.path["strength", "risk"], 1e-5)
    close(2 * np.array(huber.risk.interval()), squared.risk.interval(), 1e-6)
    close(2 * huber.risk.baseline, squared.risk.baseline)


@pytest.mark.parametrize("heavy", [1e4, 1e9, 1e13, 1e16, 1e30])
def test_one_heavy_row_gives_the_right_slope_or_a_refusal(heavy):
    X, y, w = data(100, 2)
    w[7] = heavy
    S, deviations = standardised(X - X[7], w)
    shares, rest = w / w.sum(), y - y[7] - np.average(y - y[7], weights=w)
    expected = (
        np.linalg.solve(S.T * shares @ S + 0.1 * np.eye(2), S.T @ (shares * rest)) / deviations
    )
    try:
        close(riskfit.fit_arrays(X, y, penalty="ridge:0.1", weights=w).coef[1:], expected, 1e-6)
    except riskfit.RiskfitError as error:
        assert heavy > 1e9
        assert "weights are too uneven" in str(error)


@pytest.mark.parametrize("penalty", ["ridge:1", "lasso:0.3", None])
def test_a_wide_table_never_needs_the_square_of_its_columns(penalty):
    X, y, _ = data(30, 5000)
    tracemalloc.start()
    try:
        riskfit.fit_arrays(X, y, penalty=penalty)
    except riskfit.RiskfitError as error:
        assert penalty is None
        assert "would be exact" in str(error)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5000**2 / 4


@pytest.mark.parametrize("rows", range(60, 64))
@pytest.mark.parametrize("loss", ["squared", "huber", "quantile:0.8", "quartic"])
def test_a_lasso_takes_twin_columns(loss, rows):
    X, y, w = data(rows, 3)
    twins, options = np.column_stack([X, 2 * X[:, 0], X[:, 1]]), {"loss": loss, "weights": w}
    model = riskfit.fit_arrays(twins, y, penalty="lasso:0.01", **options)
    single = riskfit.fit_arrays(X, y, penalty="lasso:0.01", **options)
    close(model.predict(twins), single.predict(X), 1e-7)
