"""Small-sample factors, z tests and likelihoods beside R's, and errors that are withheld."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from support import close

import riskfit


def panel():
    """40 units in three periods and 12 singletons, in groups `s` of four units."""
    random = np.random.default_rng(0)
    g = np.r_[np.repeat(np.arange(40), 3), np.arange(40, 52)]
    t, x = np.r_[np.tile(np.arange(3), 40), np.arange(12) % 3], random.normal(size=132)
    y = x + random.normal(size=52)[g] + random.normal(size=132)
    counts = random.poisson(np.exp(2 + 0.3 * x))
    return pl.DataFrame({"g": g, "t": t, "s": g // 4, "x": x, "y": y, "k": counts})


ONE = ["x | g", "x + C(g)", "0 + x + C(g)", "x + C(g):C(one)"]
TWO = ["x | g + t", "x + C(t) | g", "x + C(g) | t", "x + C(g) + C(t)"]
# From fixest 0.14.2, with every category after the '|': se(m)["x"] and degrees_freedom(m, "t").
FIXEST = [
    (ONE, None, 0.133937664234, 79),
    (ONE, "g", 0.129837700515, 39),
    (ONE, "s", 0.142286178124, 9),
    (ONE, ["g", "t"], 0.0831454057173, 2),
    (TWO, None, 0.137197458458, 77),
    (TWO, "g", 0.13218871366, 39),
    (TWO, "s", 0.142780190417, 9),
    (TWO, ["g", "t"], 0.0835268545678, 2),
    (["x | g + s", "x + C(s) + C(g)", "x + C(g) + C(s)"], "g", 0.135091669863, 39),
]


@pytest.mark.parametrize(("spellings", "cluster", "error", "degrees"), FIXEST)
def test_hc1_and_cr1_are_fixests_in_every_spelling(spellings, cluster, error, degrees, block_rows):
    block_rows(50)
    for terms in spellings:
        table, vcov = panel().with_columns(one=1), "CR1" if cluster else "HC1"
        found = riskfit.fit(f"y ~ {terms}", table, cluster=cluster, vcov=vcov).test("x")
        close([found.std_error, found.df_residual], [error, degrees], 1e-8)


def test_cr1_in_time_does_not_depend_on_the_spelling(monkeypatch):
    monkeypatch.setattr("riskfit.thresholds.FORWARD_FITS", 1)
    random = np.random.default_rng(1)
    rows = {"t": np.arange(300) // 3, "g": np.arange(300) % 3, "x": random.normal(size=300)}
    rows |= {"y": random.normal(size=300), "day": rows["t"]}
    a, b = (
        riskfit.fit(f"y ~ x {terms}", rows, time="day", vcov="CR1").test("x").std_error
        for terms in ("| t", "+ C(t)")
    )
    close(a, b)


DOSES = pl.DataFrame({"dose": [0, 1, 2, 3], "yes": [20, 27, 33, 21], "n": [100, 90, 110, 50]})
DOSES = DOSES.with_columns(share=pl.col("yes") / pl.col("n"))


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_known_dispersion_gives_z_and_a_likelihood(loss, tmp_path):
    formula = "share ~ dose + I(dose**2)"
    riskfit.fit(formula, DOSES, loss=loss, weights="n", vcov="classical").save(tmp_path / "m.json")
    model, (dose, yes, n, _) = riskfit.load(tmp_path / "m.json"), DOSES.to_numpy().T
    x = np.vander(dose, 3, increasing=True)
    if loss == "logistic":
        peer = sm.GLM(np.c_[yes, n - yes], x, sm.families.Binomial()).fit(tol=1e-13)
    else:
        peer = sm.GLM(yes, x, sm.families.Poisson(), exposure=n).fit(tol=1e-13)
    table = model.tidy()["p_value", "conf_low", "conf_high"].to_numpy()
    close(table, np.c_[peer.pvalues, peer.conf_int()], 1e-6)
    joint = peer.wald_test(np.eye(3)[1:], scalar=True)
    close(model.test(["dose", "I(dose**2)"]).p_value, joint.pvalue, 1e-6)
    close(model.test("dose").conf_low, peer.conf_int()[1, 0], 1e-6)
    means = model.predict_interval(DOSES, kind="mean")["lower", "upper"].to_numpy()
    close(means, peer.get_prediction(x).conf_int(), 1e-6)
    slope = model.slopes(DOSES, "dose").row(0, named=True)
    close(slope["conf_high"] - slope["estimate"], stats.norm.ppf(0.975) * slope["std_error"])
    close(model.glance()["log_likelihood", "aic", "bic"].row(0), [peer.llf, peer.aic, peer.bic_llf])
    assert ("trials" if loss == "logistic" else "exposure") in str(model)


@pytest.mark.parametrize("options", [{}, {"cluster": "s"}, {"time": "g"}])
def test_likelihoods_of_single_rows(options):
    table = panel().with_columns(b=(pl.col("y") > 0).cast(int))
    for loss, name, peer in [("logistic", "b", smf.logit), ("poisson", "k", smf.poisson)]:
        model = riskfit.fit(f"{name} ~ x + I(2 * x)", table, loss=loss, **options)
        close(model.glance()["aic"][0], peer(f"{name} ~ x", table.to_pandas()).fit(disp=0).aic)


def test_an_estimated_dispersion_keeps_t_and_a_shrunk_fit_has_no_likelihood():
    model = riskfit.fit("share ~ dose", DOSES, loss="gamma", vcov="classical")
    assert model.test("dose").df_residual == 2
    assert riskfit.fit("k ~ s(x)", panel(), loss="poisson").glance()["aic"][0] is None


def matched(sets, size, seed=0):
    """Sets with one yes each, whose odds ratio for x is e."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(sets, size))
    chosen = (x + random.gumbel(size=x.shape)).argmax(axis=1)
    y = (np.arange(size) == chosen[:, None]).astype(int)
    return pl.DataFrame({"x": x.ravel(), "y": y.ravel(), "set": np.arange(x.size) // size})


@pytest.mark.parametrize("vcov", [None, "classical"])
@pytest.mark.parametrize("size", [2, 4])
def test_matched_sets_get_no_standard_errors(size, vcov, tmp_path):
    table = matched(40, size)
    riskfit.fit("y ~ x + C(set)", table, loss="logistic", vcov=vcov).save(tmp_path / "m.json")
    model = riskfit.load(tmp_path / "m.json")
    assert np.isnan(model.se).all()
    assert f"an effect for every {size} rows" in model.notes[0]
    assert model.slopes(table, "x")["flag"][0] == model.notes[0]
    with pytest.raises(riskfit.RiskfitError, match="conditional logistic"):
        model.test("x")


def test_the_advice_for_pairs_undoes_the_bias():
    table = matched(60, 2)
    x, y = (table[name].to_numpy().reshape(-1, 2) for name in "xy")
    pairs = {"first_is_yes": y[:, 0], "difference_in_x": x[:, 0] - x[:, 1]}
    advised = riskfit.fit("first_is_yes ~ 0 + difference_in_x", pairs, loss="logistic")
    biased = riskfit.fit("y ~ x + C(set)", table, loss="logistic")
    close(biased.coef[1], 2 * advised.coef[0], 1e-6)
    # A pair with no yes says nothing about x, so it is set aside and the advice stands.
    concordant = table.with_columns(y=pl.col("y") * (pl.col("set") > 0))
    others = {name: values[1:] for name, values in pairs.items()}
    advised = riskfit.fit("first_is_yes ~ 0 + difference_in_x", others, loss="logistic")
    for formula in ("y ~ x | set", "y ~ x + C(set)"):
        model = riskfit.fit(formula, concordant, loss="logistic")
        close(model.coef[model.terms.index("x")], 2 * advised.coef[0], 1e-6)
        said = " ".join(model.notes)
        assert "Set aside 2 rows" in said and "conditional logistic" in said
        assert np.isnan(model.se).all() and "pool(" not in said


def test_effects_with_many_trials_or_another_loss_keep_their_errors():
    random, table = np.random.default_rng(0), matched(30, 2)
    shares = random.binomial(50, special.expit(table["x"].to_numpy() / 2)) / 50
    table = table.with_columns(share=shares, n=50)
    for formula, rows, options in [
        ("y ~ x + C(set)", matched(30, 12), {"loss": "logistic"}),
        ("y ~ x + pool(set)", table, {"loss": "logistic"}),
        ("y ~ x + C(set)", table, {"loss": "poisson"}),
        ("share ~ x + C(set)", table, {"loss": "logistic", "weights": "n"}),
        ("y ~ x + C(set)", table, {"loss": "logistic", "weights": "n", "vcov": "classical"}),
    ]:
        assert riskfit.fit(formula, rows, **options).test("x").std_error > 0


@pytest.mark.parametrize("vcov", ["CR1", "CR3"])
def test_cohorts_of_one_state_are_named(vcov):
    state, year = np.divmod(np.arange(120), 6)
    cohort = np.array([2001, 2004] + [2002] * 4 + [2003] * 4 + [0] * 10)[state]
    on = ((cohort > 0) & (year + 2000 >= cohort)).astype(int)
    y = on + np.random.default_rng(0).normal(size=120)
    table = pl.DataFrame({"state": state, "year": year, "cohort": cohort, "on": on, "y": y})
    formula = "y ~ on:C(cohort):C(year) | state + year"
    model, treated = riskfit.fit(formula, table, cluster="state", vcov=vcov), table.filter(on=1)
    reason = "levels '2001', '2004' of 'cohort' rest on a single cluster of 'state'"
    assert reason in model.slopes(treated, "on")["flag"][0]
    each = model.slopes(treated, "on", by="cohort")
    assert each["flag"].is_null().to_list() == [False, True, True, False]
    assert (each["flag"].is_null() == each["std_error"].is_not_null()).all()
    with pytest.raises(riskfit.RiskfitError, match=reason) as refusal:
        model.test("on:C(cohort):C(year)")
    assert "classical" not in str(refusal.value)


def test_the_summary_shows_an_overpriced_book():
    """Short policies claim more for their length, as when a claim ends a policy."""
    random = np.random.default_rng(0)
    years, x = random.uniform(0.02, 1, 3000), random.normal(size=3000)
    cost = random.poisson(0.5 * years**0.3 * np.exp(x / 5)) * random.gamma(4, 250, 3000)
    book = {"cost": cost, "rate": cost / years, "years": years, "x": x}
    totals = riskfit.fit("cost ~ x + offset(log(years))", book, loss="tweedie:1.5")
    rates = riskfit.fit("rate ~ x", book, loss="tweedie:1.5", weights="years")
    shown = [float(str(x).split("Predicted over actual")[1].split()[0]) for x in (totals, rates)]
    close(shown, [totals.predict(book).sum(), rates.predict(book) @ years] / cost.sum(), 0.01)
    assert shown[0] > 1.1 and abs(shown[1] - 1) < 0.01
