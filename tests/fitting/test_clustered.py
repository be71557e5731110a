"""Leaving clusters out, against refits by brute force."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import close, figures, matrix, refits, sample, solve

import riskfit
from riskfit.covariance import clusters


def check(model, X, y, w, groups):
    held_out, coefficients = refits(X, y, w, groups)
    moves, count = coefficients - solve(X, y, w), len(coefficients)
    close(model.vcov, (count - 1) / count * moves.T @ moves, 1e-7, 1e-13)
    mean, rho = np.average(held_out**2, weights=w), np.trace(X.T * w @ X @ model.vcov) / w.sum()
    close([model.risk.estimate, model.risk.regret], [mean, rho])
    close(model.risk.baseline, np.average(refits(X[:, :1], y, w, groups)[0] ** 2, weights=w))
    index = np.unique(groups, return_inverse=True)[1]
    gaps = np.bincount(index, w * (held_out**2 - mean)) / (w.sum() / count)
    inflation = 1 + 2 * rho / max(mean - rho, mean / 10)
    c = np.sqrt(np.mean(gaps**2) / (count - 1) * inflation) / mean
    close(model.risk.interval()[0], mean * np.exp(-c * stats.t.ppf(0.975, count - 1)))


@pytest.mark.parametrize("count", [5, 40, 150])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("levels", [3, 15])
def test_risk_and_cr3_are_those_of_refits(build, count, weights, levels):
    table = sample(300, levels=levels, clusters=count)
    model = riskfit.fit("y ~ x + g + z", table, weights=weights, cluster="c")
    w = table["w"].to_numpy() if weights else np.ones(300)
    check(model, matrix(table, "x", "g", "z"), table["y"].to_numpy(), w, table["c"].to_numpy())
    assert any("only 5 clusters" in note for note in model.notes) == (count == 5)


@pytest.mark.parametrize("memory", [20_000, 200_000])
def test_clusters_that_span_blocks_and_exceed_the_memory_budget(block_rows, memory):
    block_rows(500)
    table = sample(4000, clusters=60).with_columns(pl.col("c").clip(0, 30))
    model = riskfit.fit("y ~ x * h + z", table, weights="w", cluster="c", memory=memory)
    X = matrix(table, "x", "h", "z")
    X = np.column_stack([X, X[:, 1] * X[:, 2]])
    check(model, X, *(table[name].to_numpy() for name in "ywc"))


@pytest.mark.parametrize("chunk", [4, 10**6])
@pytest.mark.parametrize("count", [6, 40])
def test_a_dummy_for_each_cluster_leaves_the_slopes_their_errors(monkeypatch, chunk, count):
    monkeypatch.setattr(clusters, "chunk_rows", lambda _: chunk)
    table = sample(800, clusters=count)
    model = riskfit.fit("y ~ x + z + C(c)", table, cluster="c")
    within = table.select(pl.col("x", "z", "y") - pl.col("x", "z", "y").mean().over("c")).to_numpy()
    moves = (
        refits(within[:, :2], within[:, 2], np.ones(800), table["c"].to_numpy())[1]
        - model.coef[1:3]
    )
    close(model.se[1:3], np.sqrt((count - 1) / count * (moves**2).sum(axis=0)))
    assert np.isnan([model.se[0], *model.se[3:]]).all()
    close(model.risk.estimate, riskfit.fit("y ~ x + z + C(c)", table).risk.estimate)
    assert "new rows of known clusters" in str(model)


@pytest.mark.parametrize("chunk", [1, 10**6])
def test_a_level_in_one_cluster_leaves_only_its_rows_out(monkeypatch, chunk):
    monkeypatch.setattr(clusters, "chunk_rows", lambda _: chunk)
    table = sample(300).with_columns(own=((pl.col("c") == 3) & (pl.col("z") > 0)).cast(float))
    model = riskfit.fit("y ~ x + C(own)", table, cluster="c")
    X, own = matrix(table, "x", "own"), table["own"].to_numpy() > 0
    held_out = refits(X, table["y"].to_numpy(), np.ones(300), table["c"].to_numpy())[0]
    close(model.risk.estimate, np.mean(held_out[~own] ** 2))
    assert list(np.isnan(model.se)) == [False, False, True]
    assert f"leaves out {own.sum()} rows" in model.notes[0]


def test_labels_of_any_type_are_the_same_clusters_and_a_missing_one_drops_its_row():
    table = sample().with_columns(pl.when(pl.col("x") < 2).then("c"))
    kept = riskfit.fit("y ~ z", table.drop_nulls(), cluster="c")
    for kind in (pl.Int64, pl.Float64, pl.String, pl.Date):
        model = riskfit.fit("y ~ z", table.cast({"c": kind}), cluster="c")
        close([*model.se, *model.risk.interval()], [*kept.se, *kept.risk.interval()])
        assert f"{table['c'].null_count()} with no 'c'" in model.notes[0]


def test_one_row_in_each_cluster_is_leave_one_out():
    table = sample().with_row_index("id")
    rows, clustered = (riskfit.fit("y ~ x", table, cluster=c, vcov="HC3") for c in (None, "id"))
    close(figures(clustered)[:9], figures(rows)[:9])


def test_a_single_cluster_is_refused():
    with pytest.raises(riskfit.RiskfitError, match="single cluster"):
        riskfit.fit("y ~ x", sample(clusters=1), cluster="c")


@pytest.mark.parametrize(
    ("count", "terms", "options"),
    [
        (60, "pool(g)", {}),
        (60, "pool(g)", {"loss": "huber"}),
        (60, "g", {"flexible": True}),
        (2100, "pool(g)", {}),
    ],
)
def test_pooled_effects_of_the_clusters_do_not_widen_the_intervals(count, terms, options):
    """A new cluster gets no effect, so the fit without them is about as good and as certain."""
    random, g = np.random.default_rng(0), np.repeat(np.arange(count), 6)
    x, noise = random.normal(size=(2, len(g)))
    data = {"x": x, "g": [f"g{i}" for i in g], "y": x + 2 * random.normal(size=count)[g] + noise}
    pooled = riskfit.fit(f"y ~ x + {terms}", data, cluster="g", **options)
    plain = riskfit.fit("y ~ x", data, cluster="g", loss=pooled.loss)
    widths = [np.diff(model.risk.log_interval())[0] for model in (pooled, plain)]
    # A curve has a few more degrees of freedom than the line.
    assert widths[0] == pytest.approx(widths[1], rel=0.25 if "flexible" in options else 0.12)
    assert np.isnan(pooled.risk.regret)
    assert "unlimited" not in str(pooled)
    if not options:
        errors = []
        for model in (pooled, plain):
            row = riskfit.compare([model, "y ~ 1"], data, cluster="g").row(1, named=True)
            errors.append(row["difference_high"] - row["difference_low"])
        # It is somewhat wider, since the intercept's error is not taken to cancel.
        assert errors[1] < errors[0] < 2 * errors[1]
