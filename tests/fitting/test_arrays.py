"""fit_arrays, least_squares and assess."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import close, figures, sample, solve

import riskfit

TABLE = sample()
X, Y, W, C = TABLE["x", "z"].to_numpy(), *(TABLE[name].to_numpy() for name in "ywc")


@pytest.mark.parametrize(
    "matrix", [X, np.ascontiguousarray(X), X.tolist(), pd.DataFrame(X), TABLE["x", "z"]]
)
def test_arrays_give_the_formulas_model(matrix):
    model = riskfit.fit_arrays(matrix, Y[:, None], weights=list(W), cluster=C.astype(str))
    expected = riskfit.fit("y ~ x + z", TABLE, weights="w", cluster="c")
    close(figures(model), figures(expected), 1e-12)
    close(model.predict(matrix), expected.predict(TABLE), 1e-14)
    close(model.predict(X[:1]), expected.predict(TABLE[:1]), 1e-14)
    close(model.evaluate((matrix, Y, W)).estimate, model.risk.training)


def test_named_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["y", "a b"])
    model = riskfit.fit_arrays(frame, Y, intercept=False)
    assert model.terms == ("y", "a b")
    close(model.predict(frame[["a b", "y"]]), X @ solve(X, Y))
    close(model.augment(frame[["a b", "y"]], Y)["fitted"], X @ solve(X, Y))
    with pytest.raises(riskfit.RiskfitError, match="a b"):
        model.predict(frame.rename(columns={"a b": "other"}))


def test_gaps_and_masked_values_drop_their_rows():
    masked = np.ma.masked_array(X, X > 2)
    kept = ~masked.mask.any(axis=1)
    expected = solve(np.column_stack([np.ones(200), X])[kept], Y[kept])
    close(riskfit.least_squares(masked, Y), expected)
    assert riskfit.fit_arrays(masked.filled(np.nan), Y).dropped == 200 - kept.sum()


def test_no_columns_is_the_mean():
    close(riskfit.fit_arrays(X[:, :0], Y).coef, [Y.mean()])
    close(riskfit.fit_arrays(X[:, :0], Y).predict(X[:3, :0]), [Y.mean()] * 3)


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, pd.DataFrame])
def test_the_input_is_not_copied(form):
    big = np.random.default_rng(0).normal(size=(2_000_000, 5))
    matrix, y = form(big[:, 1:]), big[:, 0]
    tracemalloc.start()
    riskfit.fit_arrays(matrix, y, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes


@pytest.mark.parametrize(
    ("matrix", "y", "words"),
    [
        (X, Y[1:], "200 rows, but y has 199"),
        (X, X, "one value a row"),
        (X[None], Y, "shape"),
        ([[1, 2], [3]], [1, 2], "array of numbers"),
        (X * 1j, Y, "omplex"),
        (np.zeros((3, 10_000)), Y[:3], "limit is 10,000"),
    ],
)
def test_bad_arrays_are_refused(matrix, y, words):
    with pytest.raises(riskfit.RiskfitError, match=words):
        riskfit.fit_arrays(matrix, y)


def test_assess_gives_the_mean_loss_and_its_interval():
    losses = (Y - X[:, 0]) ** 2
    risk = riskfit.assess(np.append(Y, 1), np.append(X[:, 0], np.nan))
    assert risk.n == 200
    close(risk.estimate, losses.mean())
    low = losses.mean() * np.exp(-stats.sem(losses) / losses.mean() * stats.t.ppf(0.975, 200))
    close(risk.interval()[0], low)
    absolute = riskfit.assess(Y, X[:, 0], loss="absolute", weights=W, cluster=C)
    close(absolute.estimate, np.average(np.abs(Y - X[:, 0]), weights=W))


@pytest.mark.parametrize("misses", [0, 3, 50])
def test_an_indicator_has_the_clopper_pearson_interval(misses):
    risk = riskfit.assess(np.arange(50) < misses, np.zeros(50), loss="threshold:0.5")
    close(risk.interval(0.9), stats.binomtest(misses, 50).proportion_ci(0.9), 1e-8)


def test_clusters_widen_the_interval_of_losses_that_they_share():
    shared = np.repeat(np.random.default_rng(0).normal(size=20), 50)
    labels, zeros = np.repeat(np.arange(20), 50), np.zeros(1000)
    for loss in ("squared", "threshold:1"):
        risks = [riskfit.assess(shared, zeros, loss=loss, cluster=c) for c in (None, labels)]
        by_row, by_cluster = (np.ptp(risk.interval()) for risk in risks)
        assert by_cluster > 6 * by_row


def test_an_arrow_table_is_matched_by_name():
    model = riskfit.fit_arrays(TABLE["x", "z"].to_arrow(), Y)
    assert model.terms[1:] == ("x", "z")
    close(model.predict(TABLE["z", "x"].to_arrow()), model.predict(X))


def test_series_and_masks_keep_their_meaning():
    assert riskfit.fit_arrays(pd.Series(C).astype("category"), Y).rank == 25
    assert riskfit.fit_arrays(pd.DataFrame({0: pd.array([None, *C[1:]], "Int64")}), Y).n == 199
    assert riskfit.fit_arrays(X, Y, cluster=np.ma.array(C, mask=np.arange(200) < 10)).n == 190
    days = np.ma.array((C * 86_400).astype("datetime64[s]"), mask=C == 0)
    close(riskfit.least_squares(days, Y), riskfit.least_squares(C[C > 0], Y[C > 0]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: riskfit.fit_arrays(pd.DataFrame(X), pd.Series(Y).sort_values()), "another order"),
        (lambda: riskfit.assess(pd.Series(Y), pd.DataFrame(Y)[::-1]), "another order"),
        (lambda: riskfit.fit_arrays(X, Y).predict(pd.DataFrame(X)[[1, 0]]), "out of order"),
        (lambda: riskfit.fit_arrays(X, Y).evaluate((X, Y, W)), "no weights"),
        (lambda: riskfit.fit_arrays(TABLE["x", "z"], Y, names=["z", "x"]), "names"),
        (lambda: riskfit.fit_arrays(X, Y, names=5), "names"),
        (lambda: riskfit.fit_arrays(TABLE.lazy(), Y), "lazy"),
        (lambda: riskfit.fit_arrays(X, Y, cluster=[[1], [1, 2]] * 100), "labels"),
        (lambda: riskfit.fit_arrays([10**400] * 200, Y), "numbers"),
    ],
)
def test_what_could_be_paired_wrongly_is_refused(call, words):
    with pytest.raises(riskfit.RiskfitError, match=words):
        call()


def test_the_log_interval_stays_finite_where_the_risk_overflows():
    sizes, zeros = np.abs(Y), np.zeros(200)
    plain, huge = (riskfit.assess(sizes + shift, zeros, loss="exponential") for shift in (0, 5000))
    assert huge.estimate == np.inf
    close(huge.log_interval(), np.log(plain.interval()) + 5000, 1e-12)


@pytest.mark.parametrize("option", ["flexible", "spread", "intercept"])
def test_text_is_not_taken_for_true(option):
    with pytest.raises(riskfit.RiskfitError, match=f"{option} must be True or False, not 'no'"):
        riskfit.fit_arrays([[0], [1], [2]], [1, 2, 5], **{option: "no"})


def test_names_must_have_an_order():
    with pytest.raises(riskfit.RiskfitError, match="names is a list"):
        riskfit.fit_arrays(np.eye(5)[:, :2], np.arange(5), names={"a", "b"})
