"""RiskRegressor as a citizen of scikit-learn."""

import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import close, sample

import riskfit
from riskfit.sklearn import RiskRegressor

TABLE = sample().to_pandas()
X, Y = TABLE[["x", "z"]], TABLE["y"]


def cannot_apply(estimator):
    if estimator.penalty is None:
        reason = "It fits more columns than rows, which is refused without a penalty."
    elif ":" not in estimator.penalty:
        reason = "A repeated row is in the fit that predicts its twin, so tuning differs."
    else:
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [
        RiskRegressor(),
        RiskRegressor("huber"),
        RiskRegressor(penalty="ridge:0.01"),
        RiskRegressor(penalty="ridge"),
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
