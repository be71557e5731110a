"""Ranking models, against paired brute-force refits."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import close, matrix, refits, sample

import riskfit

TABLE = sample(150)


@pytest.mark.parametrize("cluster", [None, "c"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_the_interval_is_the_paired_one_with_the_shared_regret(block_rows, weights, cluster):
    block_rows(64)
    formulas = {"a": "y ~ x + z", "b": "y ~ x + g"}
    table = riskfit.compare(formulas, TABLE, weights=weights, cluster=cluster)
    union, y = matrix(TABLE, "x", "z", "g"), TABLE["y"].to_numpy()
    w = TABLE["w"].to_numpy() if weights else np.ones(150)
    groups = TABLE["c"].to_numpy() if cluster else np.arange(150)
    losses, padded = {}, {}
    for name, columns in {"a": [0, 1, 2], "b": [0, 1, 3, 4, 5]}.items():
        losses[name], padded[name] = (
            refits(union[:, columns], y, w, groups)[0] ** 2,
            np.zeros((6, 6)),
        )
        model = riskfit.fit(formulas[name], TABLE, weights=weights, cluster=cluster)
        padded[name][np.ix_(columns, columns)] = model.vcov
    best, other = table["model"]
    gaps = losses[other] - losses[best]
    gap, count = np.average(gaps, weights=w), groups.max() + 1
    variance = (
        (np.bincount(groups, w * (gaps - gap)) ** 2).sum() / w.sum() ** 2 * count / (count - 1)
    )
    regret = union.T * w @ union @ (padded["a"] - padded["b"]) / w.sum()
    t = stats.t.ppf(0.975, count - (1 if cluster else 5))
    reach = t * np.sqrt(variance + 4 * np.trace(regret @ regret))
    assert table.columns == [
        "model",
        "n",
        "risk",
        "difference",
        "difference_low",
        "difference_high",
    ]
    close(table.row(0)[1:], [150, np.average(losses[best], weights=w), 0, 0, 0])
    close(table.row(1)[3:], [gap, gap - reach, gap + reach])


def test_models_are_refitted_on_the_rows_that_all_can_use():
    gappy = TABLE.with_columns(pl.when(pl.col("x") < 1).then("z"))
    table = riskfit.compare([riskfit.fit("y ~ x", gappy), "y ~ z"], gappy)
    common = riskfit.fit("y ~ x", gappy.drop_nulls())
    close(table.row(0)[1:3], [common.n, common.risk.estimate])
    assert "'y ~ x' predicts clearly better than 'y ~ z'" in str(table)


def test_a_tie_is_called_one():
    assert "cannot tell" in str(riskfit.compare(["y ~ x", "y ~ x + h"], TABLE))


def test_a_log_model_is_scored_in_the_units_of_the_response():
    table = TABLE.with_columns(pl.col("y").exp())
    ranked = riskfit.compare({"plain": "y ~ x", "log": "log(y) ~ x"}, table)
    risks = dict(ranked["model", "risk"].iter_rows())
    held_out = riskfit.fit("log(y) ~ x", table).augment(table)["loo_residual"].to_numpy()
    y = table["y"].to_numpy()
    close(risks["log"], np.mean((y - y / np.exp(held_out) * np.exp(held_out).mean()) ** 2), 1e-3)
    close(risks["plain"], riskfit.fit("y ~ x", table).risk.estimate)


@pytest.mark.parametrize(
    ("models", "options", "words"),
    [
        (["y ~ x", "z ~ x"], {}, "different responses"),
        (["y ~ x"], {}, "two or more"),
        (["y ~ x", "y ~ C(z)"], {}, "Model 'y ~ C.z.'.*penalty"),
        (
            [riskfit.fit("y ~ x", TABLE), riskfit.fit("y ~ z", TABLE, weights="w")],
            {},
            "differ in their weights",
        ),
    ],
)
def test_refusals(models, options, words):
    with pytest.raises(riskfit.RiskfitError, match=words):
        riskfit.compare(models, TABLE, **options)


def test_hubers_delta_is_never_carried_from_the_log_scale():
    table = TABLE.with_columns((pl.col("y") / 4).exp() * 1000)
    logged, plain = (riskfit.fit(f, table, loss="huber") for f in ("log(y) ~ x", "y ~ x"))
    for models in ([logged, plain], [plain, logged]):
        risks = dict(riskfit.compare(models, table)["model", "risk"].iter_rows())
        close(risks["y ~ x"], plain.risk.estimate)
    with pytest.raises(riskfit.RiskfitError, match="fitted scale's units"):
        logged.evaluate(table, scale="response")


def test_a_comparison_that_turns_to_time_still_names_the_levels_set_aside():
    random, days = np.random.default_rng(0), np.arange(240)
    groups = np.array(["a", "b", "none"])[days % 3]
    y = random.poisson(np.exp(2 + np.sin(days / 8))) * (groups != "none")
    rows = {"y": y, "g": groups, "day": days.astype("M8[D]"), "x": random.normal(size=240)}
    notes = " ".join(
        riskfit.compare(["y ~ day + g", "y ~ day + g + x"], rows, loss="poisson").notes
    )
    assert "as with time='day'" in notes and "Set aside 80 rows" in notes
