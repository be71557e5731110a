"""What must hold whatever the loss."""

import numpy as np
import polars as pl
import pytest
from oracles import Expectile, folds
from support import close, matrix, sample

import riskfit
from riskfit.losses import as_loss

CONVEX = ["absolute", "quantile:0.9", "quartic", "exponential:2.0", "huber:1.0", Expectile()]
LOSSES = [*CONVEX, "threshold:1.0", "mismatch"]
FORMULA = "y ~ x + g"


def over(losses):
    return pytest.mark.parametrize("loss", losses, ids=lambda loss: as_loss(loss).text)


def numbers(model):
    risk = model.risk
    return [*model.coef, *model.se, risk.training, risk.estimate, risk.baseline, *risk.interval()]


@over(LOSSES)
def test_training_risk_is_the_mean_loss_and_beats_least_squares(loss, tmp_path):
    table = sample(120)
    model = riskfit.fit(FORMULA, table, loss=loss, weights="w")
    close(model.predict(table), matrix(table, "x", "g") @ model.coef, 1e-10, 1e-12)
    scored = riskfit.assess(table["y"], model.predict(table), loss=loss, weights=table["w"])
    close([model.risk.training, model.evaluate(table).estimate], [scored.estimate] * 2)
    squares = riskfit.fit(FORMULA, table, weights="w")
    assert model.risk.training < squares.evaluate(table, loss=loss).estimate
    low, high = model.risk.interval()
    assert model.risk.training < model.risk.estimate <= high
    assert low < model.risk.estimate
    assert model.glance()["r_squared"][0] is None
    assert ("HC3" in str(model)) == np.isfinite(model.se).all()

    model.save(tmp_path / "model.json")
    loaded = riskfit.load(tmp_path / "model.json")
    assert str(loaded) == str(model)
    assert loaded.predict_interval(table).equals(model.predict_interval(table))


@over([loss for loss in CONVEX if loss != "huber:1.0"])
def test_risk_and_baseline_are_those_of_refits_without_each_fold(loss):
    table, fold = sample(90), folds(90, seed=3)
    model = riskfit.fit("y ~ x + z", table, loss=loss, weights="w", seed=3)
    for formula, risk in (("y ~ x + z", model.risk.estimate), ("y ~ 1", model.risk.baseline)):
        predictions = np.empty(90)
        for k in range(10):
            refit = riskfit.fit(formula, table.filter(fold != k), loss=loss, weights="w")
            predictions[fold == k] = refit.predict(table.filter(fold == k))
        losses = model.loss.value(table["y"].to_numpy() - predictions)
        close(risk, np.average(losses, weights=table["w"]), 1e-7)


@over([*CONVEX, "threshold:1.0"])
def test_folds_keep_clusters_whole(loss):
    table = sample(40, clusters=4)
    model = riskfit.fit("y ~ x", table, loss=loss, cluster="c")
    totals = 0
    for c in range(4):
        refit = riskfit.fit("y ~ x", table.filter(pl.col("c") != c), loss=loss)
        totals += refit.evaluate(table.filter(pl.col("c") == c)).estimate
    # Fits that tie on misses may differ on a few held-out rows.
    close(model.risk.estimate, totals / 4, 1e-7, 0.051 * model.loss.indicator)
    assert model.estimate.clusters == 4
    with pytest.raises(riskfit.RiskfitError, match="single cluster"):
        riskfit.fit("y ~ x", table.with_columns(c=1), loss=loss, cluster="c")


@over(CONVEX)
def test_whole_weights_are_repeated_rows(loss):
    table = sample(60).with_columns(w=pl.col("w").ceil())
    repeated = table[np.arange(60).repeat(table["w"].cast(int))]
    weighted = riskfit.fit(FORMULA, table, loss=loss, weights="w")
    close(weighted.coef, riskfit.fit(FORMULA, repeated, loss=loss).coef, 1e-6, 1e-7)


@over(CONVEX)
def test_aliased_and_badly_scaled_columns_change_no_prediction(loss):
    table = sample(80).with_columns(x=(pl.col("x") * 8).round())
    table = table.with_columns(time=pl.col("x") + 1.7e9, twice=2 * pl.col("x"))
    plain = riskfit.fit("y ~ x + I(x**2)", table, loss=loss)
    awkward = riskfit.fit("y ~ time + twice + I((x + 1000)**2)", table, loss=loss)
    assert np.isnan(awkward.coef).tolist() == [False, False, True, False]
    close(awkward.predict(table), plain.predict(table), 1e-6, 1e-7)
    close(awkward.risk.estimate, plain.risk.estimate, 1e-7)


@over(LOSSES)
def test_blocks_threads_and_budget_change_nothing(loss, block_rows):
    table = sample(300, levels=12)
    whole = riskfit.fit(FORMULA, table, loss=loss)
    block_rows(170)
    one, two = (riskfit.fit(FORMULA, table, loss=loss, threads=t, memory=t * 4e4) for t in (1, 2))
    np.testing.assert_array_equal(numbers(one), numbers(two))
    close(numbers(one), numbers(whole), 1e-9, 1e-10)


@over(LOSSES)
def test_the_only_row_of_a_level_is_left_out_of_the_risk(loss):
    table = sample(70, levels=10)
    lone = pl.concat([table, table[:1].with_columns(g=pl.lit("lone"), y=1e3)])
    model = riskfit.fit(FORMULA, lone, loss=loss)
    assert (model.n, model.risk.n) == (71, 70)
    assert model.risk.estimate < 200
    assert any("leaves out 1 row" in note for note in model.notes)
    close(model.predict(lone)[-1], 1e3, 1e-6, model.loss.indicator)
    if model.estimate.covariance:
        assert np.isnan(model.se).tolist() == [term == "g[lone]" for term in model.terms]


@over(LOSSES)
@pytest.mark.parametrize("slope", [0, 2])
def test_an_exact_fit_is_found(loss, slope):
    x = np.arange(12.0)
    model = riskfit.fit("y ~ x", {"x": x, "y": 3 + slope * x}, loss=loss)
    close(model.coef, [3, slope], 1e-7, 1e-7)
    close(model.risk.estimate, model.loss.value(np.zeros(1))[0], 1e-9, 1e-12)


@over(LOSSES)
def test_the_fewest_rows(loss):
    table = sample(3)
    assert riskfit.fit("y ~ x", table, loss=loss).risk.n == 3
    assert riskfit.fit("y ~ 0 + x", table[:2], loss=loss).risk.n == 2
    with pytest.raises(riskfit.RiskfitError, match="penalty"):
        riskfit.fit("y ~ x", table[:2], loss=loss)


@over(["absolute", "quantile:0.9", "quartic", "huber"])
def test_a_sorted_table_has_an_honest_risk_and_intervals(loss):
    new = sample(25_000)
    table, new = new[:5000].sort("y"), new[5000:]
    model = riskfit.fit(FORMULA, table, loss=loss)
    low, high = model.risk.interval(0.99)
    assert low < model.evaluate(new).estimate < high
    bounds = model.predict_interval(new, 0.9)
    assert 0.885 < new["y"].is_between(bounds["lower"], bounds["upper"]).mean() < 0.92


@pytest.mark.parametrize(
    ("loss", "option", "value"),
    [
        ("mismatch", "vcov", "HC3"),
        ("exponential", "vcov", "HC0"),
        ("threshold:1", "penalty", "ridge"),
    ],
)
def test_a_combination_with_no_answer_is_refused_before_reading(loss, option, value):
    with pytest.raises(riskfit.RiskfitError, match=f"{value}.*support"):
        riskfit.fit("y ~ x", "no such file.csv", loss=loss, **{option: value})
