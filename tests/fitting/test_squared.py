"""The least-squares report against brute force, statsmodels and the textbook formulas."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import close, figures, matrix, refits, sample, solve

import riskfit


@pytest.mark.parametrize("levels", [3, 20])
@pytest.mark.parametrize("weights", [None, "w"])
def test_the_risk_is_that_of_brute_force_refits(weights, levels):
    table = sample(120, levels=levels)
    X, y, n = matrix(table, "x", "g", "z"), table["y"].to_numpy(), 120
    w, p = table["w"].to_numpy() if weights else np.ones(n), X.shape[1]
    model = riskfit.fit("y ~ x + g + z", table, weights=weights)
    held_out, risk = refits(X, y, w, np.arange(n))[0], model.risk
    close(model.augment(table)["loo_residual"], held_out)
    mean = np.average(held_out**2, weights=w)
    close(risk.estimate, mean)
    close(risk.training, np.average((y - X @ solve(X, y, w)) ** 2, weights=w))
    close(risk.baseline, np.average(refits(X[:, :1], y, w, np.arange(n))[0] ** 2, weights=w))

    m2, m3 = (np.mean((w * (held_out**2 - mean) / w.mean()) ** k) for k in (2, 3))
    c, g = np.sqrt(m2 / (n - 1) * (n + p) / (n - p)) / mean, max(m3, 0) / m2**1.5 / np.sqrt(n)
    t, z = stats.t.ppf(0.95, n - p), stats.norm.ppf(0.95)
    ends = replace(risk, tail=0).interval(0.9)  # The tail has tests of its own.
    close(ends, mean * np.exp([-c * t, c * (t + g * (2 * z**2 + 1) / 6)]))

    gram = X.T * w @ X
    regret = gram @ model.vcov / w.sum()
    shares = w**2 * np.einsum("ij,ji->i", X, np.linalg.solve(gram, X.T)) * held_out**2 / w.sum()
    rho = np.trace(regret)
    close([risk.regret, risk.best, risk.at(n)], [rho, mean - rho, mean])
    close(risk.at(1000), mean - rho + rho * (n - p - 1) / (1000 - p - 1))
    freedoms = rho**2 / np.trace(regret @ regret), 2 * rho**2 / (shares**2).sum()
    close(risk.regret_bound(0.9), rho * stats.f.ppf(0.9, *freedoms))


@pytest.mark.parametrize("kind", ["classical", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("rows", [300, 40_000])
def test_covariances_and_tests_agree_with_statsmodels(kind, rows):
    table = sample(rows, levels=12)
    model = riskfit.fit("y ~ x + g + z", table, weights="w", vcov=kind)
    peer = sm.WLS(table["y"].to_numpy(), matrix(table, "x", "g", "z"), table["w"].to_numpy())
    peer = peer.fit(cov_type=kind.replace("classical", "nonrobust"), use_t=True)
    close(model.vcov, peer.cov_params(), 1e-8, 1e-15)
    expected = [peer.params, peer.bse, peer.tvalues, peer.pvalues, *peer.conf_int(0.2).T]
    close(model.tidy(0.8).drop("term").to_numpy().T, expected, 1e-7, 1e-300)
    for ours, theirs in [
        ("g", np.eye(14)[2:13]),
        ("z", "x13 = 0"),
        ("2*x - g[g001] = 0.5, z/4 = Intercept", "2*x1 - x2 = 0.5, 0.25*x13 = const"),
        (["x = -z", "g[g002] = g[g003] = 1e-1"], "x1 + x13 = 0, x3 = 0.1, x4 = 0.1"),
    ]:
        found, wanted = model.test(ours), peer.f_test(theirs)
        close([found.statistic, found.p_value], [wanted.fvalue, wanted.pvalue], 1e-7, 1e-300)
        assert (found.df, found.df_residual) == (wanted.df_num, wanted.df_denom)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(7, 300), st.floats(-60, 60), st.floats(-1e6, 1e6))
def test_order_blocks_and_units_matter_only_by_rounding(block_rows, seed, rows, exponent, shift):
    table, unit = sample(300, seed, levels=3 + seed % 12), 10.0**exponent
    block_rows(4096)
    model = riskfit.fit("y ~ x + z + g", table, weights="w")
    block_rows(rows)
    shuffled = table.sample(fraction=1, shuffle=True, seed=seed)
    close(figures(riskfit.fit("y ~ x + z + g", shuffled, weights="w")), figures(model), 1e-10)
    changed = table.with_columns(pl.col("x") * unit, pl.col("z") + shift, pl.col("y", "w") / unit)
    other = riskfit.fit("y ~ x + z + g", changed, weights="w")
    close(np.array(other.risk.interval()) * unit**2, model.risk.interval(), 1e-9)
    close(other.tidy()["statistic"][1:], model.tidy()["statistic"][1:], 1e-7)
    close(other.coef[1] * unit**2, model.coef[1], 1e-9)


@pytest.mark.parametrize("levels", [3, 30])
def test_a_row_of_leverage_one_changes_nothing_but_its_own_coefficient(levels):
    table = sample(levels=levels)
    extra = pl.concat([table, table[:1].with_columns(g=pl.lit("rare"), y=1e3)])
    model, without = riskfit.fit("y ~ x + g", extra), riskfit.fit("y ~ x + g", table)
    close(model.risk.interval(), without.risk.interval())
    close(model.se, [*without.se, np.nan])
    assert "1 row of leverage 1" in model.notes[0]
    assert model.augment(extra).row(-1)[3:] == (None, 1.0, None, None)
    assert np.isfinite(riskfit.fit("y ~ x + g", extra, vcov="classical").se).all()


@pytest.mark.parametrize("y", [np.arange(40.0) * 3 - 7, np.full(40, 0.1), np.zeros(40)])
def test_an_exact_fit_has_no_risk(y):
    model = riskfit.fit_arrays(np.arange(40.0), y)
    assert model.risk.interval() == (0, 0)
    assert (model.risk.regret, model.risk.regret_bound(), *model.se) == (0, 0, 0, 0)
    assert model.notes == ()
    assert "0 to 0" in str(model)


def test_zero_weights_are_not_rows():
    table = sample().with_columns(w=pl.when(pl.col("x") > 1).then(0).otherwise("w"))
    model = riskfit.fit("y ~ x + z", table, weights="w")
    kept = riskfit.fit("y ~ x + z", table.filter(pl.col("w") > 0), weights="w")
    assert model.glance().drop("dropped").equals(kept.glance().drop("dropped"))
    assert f"{model.dropped} of weight 0" in model.notes[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"vcov": "HC4"}, "vcov must be one of"),
        ({"vcov": "CR1"}, "needs a cluster"),
        ({"weights": np.ones(200)}, "name one column"),
        ({"weights": "ww"}, "Did you mean 'w'"),
        ({"weights": "g"}, "'g' is used as a number"),
        ({"loss": "sqaured"}, "Did you mean 'squared'"),
        ({"seed": -1}, "seed"),
        ({"threads": 0}, "threads"),
        ({"memory": "1GB"}, "memory"),
        ({"client": "tcp://somewhere"}, "Dask client"),
    ],
)
def test_bad_options_are_refused_by_name(options, words):
    with pytest.raises(riskfit.RiskfitError, match=words):
        riskfit.fit("y ~ x", sample(), **options)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"y": [1.0, 2], "x": [3.0, 5]}, "penalty"),
        ({"y": [], "x": []}, "no rows"),
        ({"y": [1.0, 2, 4], "x": [None, None, None]}, "3 with no 'x'"),
        ({"y": [1.0, 2, 4], "x": [1, np.inf, 3]}, "'x' is infinite at row 1"),
        ({"y": [1e200, 0, 4], "x": [1, 2, 3]}, "too large to square"),
        ({"y": ["a", "b", "a"], "x": [1, 2, 3]}, "'y' is used as a number, but holds 'a' at row 0"),
    ],
)
def test_unusable_tables_are_refused(table, words):
    with pytest.raises(riskfit.RiskfitError, match=words):
        riskfit.fit("y ~ x", table)


def test_a_few_rows_that_carry_the_loss_are_remarked_on():
    rng = np.random.default_rng(0)
    samples = [rng.normal(size=(2, n)) for n in (40, 100, 1000) for _ in range(30)]
    assert sum(bool(riskfit.fit_arrays(*pair).notes) for pair in samples) <= 1
    assert sum(bool(riskfit.fit_arrays(*pair, loss="quartic").notes) for pair in samples) <= 4
    x, y = samples[-1]
    y[5] = 30
    assert "Five rows carry" in riskfit.fit_arrays(x, y).notes[0]


def test_a_risk_that_rests_on_too_little_says_so():
    assert np.isnan(riskfit.fit("y ~ 1", {"y": [1, 2]}).risk.interval()).all()
    uneven = sample().with_columns(w=pl.col("w") ** 200)
    assert "weights are so uneven" in riskfit.fit("y ~ x", uneven, weights="w").notes[0]
