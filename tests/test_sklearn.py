"""RiskRegressor as a citizen of scikit-learn."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    TweedieRegressor,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close, sample

import riskfit
from riskfit.sklearn import RiskClassifier, RiskRegressor

TABLE = sample().to_pandas()
X, Y = TABLE[["x", "z"]], TABLE["y"]


def cannot_apply(estimator):
    if estimator.penalty is None:
        reason = "It fits more columns than rows, which is refused without a penalty."
    elif ":" not in estimator.penalty:
        reason = "A repeated row is in the fit that predicts its twin, so tuning differs."
    else:
        return {}
    return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore:A line separates")
@parametrize_with_checks(
    [
        RiskRegressor(),
        RiskRegressor("huber"),
        RiskRegressor("poisson", "ridge:0.01"),
        RiskRegressor(penalty="ridge:0.01"),
        RiskRegressor(penalty="ridge"),
        RiskClassifier(),
    ],
    expected_failed_checks=cannot_apply,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("intercept", [True, False])
def test_it_agrees_with_linear_regression(intercept):
    ours = RiskRegressor(fit_intercept=intercept).fit(X, Y, TABLE["w"])
    theirs = LinearRegression(fit_intercept=intercept).fit(X, Y, TABLE["w"])
    close([ours.intercept_, *ours.coef_], [theirs.intercept_, *theirs.coef_])
    close(ours.predict(X), theirs.predict(X))
    assert ours.model_.terms[-2:] == ("x", "z")


def test_groups_are_clusters():
    risk = RiskRegressor().fit(X, Y, groups=TABLE["c"]).risk_
    close(risk.interval(), riskfit.fit("y ~ x + z", TABLE, cluster="c").risk.interval())


def test_a_parallel_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), RiskRegressor())
    grid = [
        {"riskregressor__penalty": [None, "ridge:100"]},
        {"riskregressor__loss": ["quantile:0.99"]},
    ]
    search = GridSearchCV(pipeline, grid, n_jobs=2, error_score="raise").fit(X, Y)
    assert search.best_params_ == {"riskregressor__penalty": None}
    new = pd.DataFrame({"x": [1.0], "z": [2.0]})
    close(search.predict(new), LinearRegression().fit(X, Y).predict(new))


def test_the_default_one_hot_encoder():
    pipeline = make_pipeline(OneHotEncoder(), RiskRegressor()).fit(TABLE[["c"]], Y)
    close(pipeline.predict(TABLE[["c"]]), Y.groupby(TABLE["c"]).transform("mean"))


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.csc_array])
def test_a_sparse_matrix_fits_as_a_dense_one(kind):
    options = {"weights": TABLE["w"], "cluster": TABLE["c"]}
    ours, dense = (riskfit.fit_arrays(x, Y, **options) for x in (kind(X.to_numpy()), X.to_numpy()))
    close([*ours.coef, *ours.se, ours.risk.estimate], [*dense.coef, *dense.se, dense.risk.estimate])
    close(
        ours.evaluate(kind(X.to_numpy()), Y, weighted=False).estimate,
        np.mean((Y - dense.predict(X)) ** 2),
    )


def test_a_sparse_matrix_is_never_dense_all_at_once():
    random = np.random.default_rng(0)
    matrix = sparse.random_array((1_000_000, 50), density=0.02, format="csr", rng=random)
    y = matrix @ np.arange(50.0)
    tracemalloc.start()
    model = riskfit.fit_arrays(matrix, y, memory=1e7, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(model.coef[1:], np.arange(50.0), atol=1e-9)
    assert peak < 8 * 1_000_000 * 50 / 2


def test_a_random_state_fixes_the_folds():
    risks = [
        RiskRegressor("absolute", random_state=np.random.RandomState(seed)).fit(X, Y).risk_.estimate
        for seed in (1, 1, 2)
    ]
    assert risks[0] == risks[1] != risks[2]


def test_prediction_intervals_hold_new_rows():
    random = np.random.default_rng(0)
    x = random.normal(size=(24_000, 2))
    y = x.sum(axis=1) + random.exponential(size=len(x))
    low, high = RiskRegressor().fit(x[:4000], y[:4000]).predict_interval(x[4000:], 0.8).T
    assert np.mean((low < y[4000:]) & (y[4000:] < high)) == pytest.approx(0.8, abs=0.02)


NEWTON = {"solver": "newton-cholesky", "tol": 1e-12}


@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        ("logistic", LogisticRegression(C=1e300, **NEWTON)),
        ("poisson", PoissonRegressor(alpha=0, **NEWTON)),
        ("gamma", GammaRegressor(alpha=0, **NEWTON)),
        ("tweedie:1.5", TweedieRegressor(power=1.5, alpha=0, **NEWTON)),
    ],
)
def test_losses_with_a_link_agree_with_scikit_learn(loss, peer):
    y = (Y.median() < Y) * 1 if loss == "logistic" else np.exp(Y / Y.std())
    ours, peer = RiskRegressor(loss).fit(X, y), peer.fit(X, y)
    close(ours.coef_, peer.coef_.ravel(), 1e-6)
    close(
        ours.predict(X),
        peer.predict_proba(X)[:, 1] if loss == "logistic" else peer.predict(X),
        1e-6,
    )


def test_any_text_is_a_group_and_a_gap_is_an_error():
    X, y = np.random.default_rng(0).normal(size=(2, 40, 1))
    found = RiskRegressor().fit(X, y[:, 0], groups=["NA", "", "1", "1.0"] * 10)
    right = RiskRegressor().fit(X, y[:, 0], groups=[0, 1, 2, 3] * 10)
    assert found.model_.n == 40 and found.risk_.estimate == pytest.approx(right.risk_.estimate)
    for groups in ([0, 1, 2, np.nan], ["a", "b", "c", None], ["a", "b", "c", np.nan]):
        with pytest.raises(ValueError, match="NaN"):
            RiskRegressor().fit(X, y[:, 0], groups=groups * 10)


def test_the_classifier_agrees_with_logistic_regression():
    y = np.where(Y.median() < Y, "yes", "zero")
    ours, peer = RiskClassifier().fit(X, y), LogisticRegression(C=1e300, **NEWTON).fit(X, y)
    close(ours.coef_, peer.coef_, 1e-6)
    close(ours.predict_proba(X), peer.predict_proba(X), 1e-6)
    with pytest.warns(UserWarning, match="A line separates"):
        assert RiskClassifier().fit(X, X["x"] > 0).score(X, X["x"] > 0) > 0.95


def test_a_flexible_regressor_follows_a_curve():
    x = np.linspace(-3, 3, 100)[:, None]
    fitted = RiskRegressor(flexible=True).fit(x, np.abs(x[:, 0]))
    close(fitted.predict([[-2], [2]]), [2, 2], 0.02)
    assert not hasattr(fitted, "coef_")
