"""Any estimator's risk: against refits by hand, and against formulas that are the same model."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from support import close

import riskfit
from riskfit import RiskfitError, assess, compare
from riskfit.sklearn import Learner


def table(n=160):
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, n))
    g, rows = random.choice(["a", "b", "c"], n), np.arange(n)
    y = np.exp(0.4 * x + 0.3 * (g == "b") + 0.3 * noise)
    columns = {"y": y, "x": x, "z": z, "g": g, "w": random.uniform(1, 3, n), "yes": 1 * (y > 1)}
    return pd.DataFrame(columns | {"c": rows % 8, "many": rows % 40, "t": rows // 8})


TABLE = table()
NEWTON = {"solver": "newton-cholesky", "tol": 1e-12}
LINE = make_pipeline(StandardScaler(), LinearRegression())


@pytest.mark.parametrize(
    ("estimator", "formula", "options"),
    [
        (LINE, "y ~ x * g + offset(z)", {"seed": 3}),
        (LINE, "y ~ x + g", {"weights": "w", "cluster": "many"}),
        (LINE, "y ~ x + C(c)", {"cluster": "c"}),
        (LINE, "y ~ x + lag(y, 2)", {"time": "t", "series": "c", "horizon": 2}),
        (LogisticRegression(C=1e300, **NEWTON), "yes ~ x + g", {"loss": "logistic"}),
        (PoissonRegressor(alpha=0, **NEWTON), "y ~ x", {"loss": "poisson", "weights": "w"}),
    ],
)
def test_a_learner_that_is_the_formula_has_its_risk(estimator, formula, options):
    def batches():
        return (TABLE[start : start + 50] for start in range(0, 160, 50))

    found = compare([formula, Learner(estimator, formula)], batches, **options)
    close(found["risk"][0], found["risk"][1], 1e-6)
    assert found["difference_high"][1] < 1e-5


@pytest.mark.parametrize("options", [{"cluster": "c"}, {"time": "t", "horizon": 3}])
def test_its_risk_is_that_of_fit_where_that_refits_too(options):
    ours = Learner(LINE, "log(y) ~ x + g").risk(TABLE, weights="w", **options)
    right = riskfit.fit("log(y) ~ x + g", TABLE, weights="w", **options).risk
    close([ours.estimate, ours.baseline, ours.n], [right.estimate, right.baseline, right.n])
    close(ours.interval(), right.interval(), 0.03)
    assert ours.tested == right.tested


def test_a_log_response_is_compared_in_its_own_units():
    entries = {"plain": "y ~ x", "log": "log(y) ~ x", "learner": Learner(LINE, "log(y) ~ x")}
    risks = dict(compare(entries, TABLE)["model", "risk"].rows())
    close(risks["learner"], risks["log"], 0.002)


def test_a_classifier_is_scored_by_its_probabilities():
    near, X, y = KNeighborsClassifier(3), TABLE[["x", "z"]], TABLE["yes"]
    splits = {"cv": LeaveOneGroupOut(), "groups": TABLE["c"], "method": "predict_proba"}
    worded = TABLE.assign(yes=np.where(y, "yes", "no"))
    risk = Learner(near, "yes ~ x + z").risk(worded, loss="logistic", cluster="c")
    close(risk.estimate, log_loss(y, cross_val_predict(near, X, y, **splits)), 1e-6)


def test_raw_columns_are_a_frame():
    encode = make_column_transformer((OneHotEncoder(), ["g"]), remainder="passthrough")
    raw = Learner(make_pipeline(encode, LinearRegression()), "y ~ x + g", raw=True)
    gappy = TABLE.assign(x=TABLE["x"].mask(TABLE["z"] > 1.5))
    close(*compare([raw, "y ~ x + g"], gappy)["risk"])


class Spy(RegressorMixin, BaseEstimator):
    seen: ClassVar[list] = []

    def fit(self, X, y):
        self.seen.append(X)
        if len(self.seen) == 3:
            raise KeyError("no third")

    def predict(self, X):
        return np.zeros(len(X))


def test_an_error_comes_with_its_split():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(TABLE["t"], "D")
    rows = TABLE.assign(day=days, g=TABLE["g"].mask(TABLE["z"] > 1, "NA"))
    with pytest.raises(RiskfitError, match=r"'Spy: .*split 3 of 10.*KeyError: 'no third'") as found:
        Learner(Spy(), "y ~ g + day", raw=True).risk(rows, time="day", missing="fill")
    assert isinstance(found.value.__cause__, KeyError)
    assert Spy.seen[0]["day"].tolist() == days[:80].tolist()
    assert Spy.seen[0]["g"].isna().tolist() == (TABLE["z"] > 1)[:80].tolist()


@pytest.mark.parametrize(
    ("estimator", "formula", "options", "message"),
    [
        (KNeighborsRegressor(), "y ~ x", {"weights": "w"}, "takes no sample_weight"),
        (LinearSVC(), "yes ~ x", {"loss": "logistic"}, "no predict_proba"),
        (LINE, "y ~ x | g", {}, "absorbs nothing"),
        (LINE, "y ~ offset(z) + x", {"loss": "poisson"}, "no offset"),
        (LINE, "y ~ x", {"time": "t", "horizon": 15}, "horizon of 15 is too long"),
        (LinearRegression, "y ~ x", {}, "Give a scikit-learn estimator"),
    ],
)
def test_refusals(estimator, formula, options, message):
    with pytest.raises(RiskfitError, match=message):
        Learner(estimator, formula).risk(TABLE, **options)


def test_rows_that_do_not_fit_in_memory_are_refused():
    rows = {"y": np.arange(100_000.0), "g": np.arange(100_000) % 3000}
    with pytest.raises(RiskfitError, match="all 100,000 rows in memory"):
        Learner(LINE, "y ~ C(g)").risk(rows, memory=1e6)


@pytest.mark.parametrize(
    ("estimator", "least", "most"), [(LINE, 1.01, 1.2), (KNeighborsRegressor(1), 1.41, 1.42)]
)
def test_the_interval_widens_as_far_as_the_fits_disagree(estimator, least, most):
    folds = np.random.default_rng(0).permutation(160) % 10
    X, y, splits = TABLE[["x"]], TABLE["y"], {"cv": LeaveOneGroupOut(), "groups": folds}
    a, b = (cross_val_predict(*pair, y, **splits) for pair in ((estimator, X), (LINE, 0 * X)))
    gaps = (y - a) ** 2 - (y - b) ** 2
    *_, gap, _, high = compare([Learner(estimator, "y ~ x"), "y ~ 1"], TABLE).row(1)
    close(gap, abs(gaps.mean()))
    assert least < (high - gap) / (stats.t.ppf(0.975, 159) * gaps.sem()) < most


def test_several_sets_of_predictions_are_a_paired_t_test():
    y, a, b = TABLE["y"], np.exp(0.4 * TABLE["x"]), (1 + 0 * TABLE["x"]).mask(TABLE["t"] == 0)
    found = assess(y, {"a `flat` one": b, "y": a}, loss="absolute", level=0.9)
    losses = [(y - own).abs()[8:] for own in (b, a)]
    assert found["model"].to_list() == ["y", "a `flat` one"] and found["n"][0] == 152
    close(found.row(1)[-2:], stats.ttest_rel(*losses).confidence_interval(0.9))
    means = [own.groupby(TABLE["c"]).mean() for own in losses]
    found = assess(y, {"a": a, "b": b}, loss="absolute", cluster=TABLE["c"])
    close(found.row(1)[-2:], stats.ttest_rel(*means).confidence_interval())


def test_several_sets_of_weighted_probabilities():
    sets = {"a": 1 / (1 + np.exp(-TABLE["x"])), "b": np.full(160, 0.5)}
    found = assess(TABLE["yes"], sets, loss="logistic", weights=TABLE["w"])
    close(
        found["risk"], [log_loss(TABLE["yes"], p, sample_weight=TABLE["w"]) for p in sets.values()]
    )


def test_a_flexible_fit_finds_a_pair_that_separates_the_classes(monkeypatch):
    # The hold-out need not search again.
    monkeypatch.setattr(riskfit.thresholds, "SEARCH_UNITS", 0)
    random = np.random.default_rng(1)
    X, new = (random.uniform(-1, 1, (2, n)).T for n in (500, 2000))
    fitted = riskfit.sklearn.RiskClassifier(flexible=True).fit(X, X.prod(axis=1) > 0)
    assert fitted.score(new, new.prod(axis=1) > 0) > 0.95


def test_an_id_column_that_fills_the_memory_is_named():
    rows = table(4000).assign(customer=[f"c{i}" for i in range(4000)])
    with pytest.raises(RiskfitError, match=r"'customer' has 4,000 levels.* leave it out"):
        Learner(LINE, "y ~ .").risk(rows, memory=1e6)
