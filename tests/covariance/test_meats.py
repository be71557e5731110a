"""Every covariance with every smooth loss, against the formulas written out."""

import numpy as np
import polars as pl
import pytest
from oracles import Expectile
from support import close, matrix, sample

import riskfit
from riskfit.covariance import clusters

KINDS = ["classical", "HC0", "HC1", "HC2", "HC3", "CR1", "CR3"]


def written_out(kind, X, w, slopes, curvatures, groups):
    (n, p), count = X.shape, len(set(groups))
    hessian, scores = X.T * (w * curvatures) @ X, X * (w * slopes)[:, None]
    if kind == "classical":
        dispersion = w @ slopes**2 / (n - p) / np.average(curvatures, weights=w)
        return dispersion * np.linalg.inv(hessian)
    if kind.startswith("HC"):
        leverage = w * curvatures * np.einsum("ij,ji->i", X, np.linalg.solve(hessian, X.T))
        scores /= (1 - leverage[:, None]) ** {"HC2": 0.5, "HC3": 1}.get(kind, 0)
        moves = np.linalg.solve(hessian, scores.T).T * (n / (n - p) if kind == "HC1" else 1) ** 0.5
        return moves.T @ moves
    moves = []
    for own in (groups == group for group in set(groups)):
        rest = X[~own].T * (w * curvatures)[~own] @ X[~own] if kind == "CR3" else hessian
        moves.append(np.linalg.solve(rest, scores[own].sum(axis=0)))
    factor = 1 - 1 / count if kind == "CR3" else count / (count - 1) * (n - 1) / (n - p)
    return factor * np.transpose(moves) @ moves


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("loss", "levels"), [("quartic", 3), ("huber:1.0", 12), (Expectile(), 12)])
def test_each_kind_follows_its_formula(kind, loss, levels):
    table, cluster = sample(400, levels=levels), "c" if kind.startswith("CR") else None
    model = riskfit.fit("y ~ x + g", table, loss=loss, weights="w", cluster=cluster, vcov=kind)
    X, y, w = matrix(table, "x", "g"), table["y"].to_numpy(), table["w"].to_numpy()
    residuals = y - X @ model.coef
    parts = X, w, model.loss.derivative(residuals), model.loss.curvature(residuals)
    close(model.vcov, written_out(kind, *parts, table["c"].to_numpy()), 1e-7, 1e-12)
    jackknife = written_out("CR3" if cluster else "HC3", *parts, table["c"].to_numpy())
    close(model.risk.regret, np.trace(X.T * (w * parts[3]) @ X @ jackknife) / (2 * w.sum()), 1e-7)


@pytest.mark.parametrize("kind", [None, *KINDS])
@pytest.mark.parametrize("count", [None, 6, 12, 150])
def test_huber_with_a_vast_delta_is_half_of_squared_loss(kind, count):
    if count is None and kind in ("CR1", "CR3"):
        kind = "HC3"
    table = sample(300, levels=12, clusters=count or 2)
    options = {"weights": "w", "cluster": count and "c", "vcov": kind}
    huber = riskfit.fit("y ~ x + g", table, loss="huber:1e6", **options)
    squared = riskfit.fit("y ~ x + g", table, **options)
    close(huber.vcov, squared.vcov, 1e-7, 1e-12)
    ours, theirs = huber.risk, squared.risk
    close(
        2 * np.array([ours.estimate, *ours.interval(), ours.baseline, ours.regret_bound()]),
        [theirs.estimate, *theirs.interval(), theirs.baseline, theirs.regret_bound()],
        1e-7,
    )


def test_a_cluster_that_spans_blocks_gives_the_same_errors(monkeypatch):
    table = sample(600, clusters=12)
    expected = riskfit.fit("y ~ x + g", table, loss="huber:1.0", cluster="c")
    monkeypatch.setattr(clusters, "chunk_rows", lambda _: 4)
    model = riskfit.fit("y ~ x + g", table, loss="huber:1.0", cluster="c")
    close([*model.se, model.risk.estimate], [*expected.se, expected.risk.estimate])


def test_a_coefficient_along_which_the_loss_is_flat_has_no_standard_error():
    table = sample(100)
    far = table[:2].with_columns(g=pl.lit("split"), y=pl.Series([-50.0, 50.0]))
    model = riskfit.fit("y ~ x + g", pl.concat([table, far]), loss="huber:1.0")
    assert list(np.isnan(model.se)) == [term == "g[split]" for term in model.terms]


def test_small_levels_leave_a_medians_errors_near_the_spread_of_its_fits():
    estimates, errors = [], []
    for seed in range(30):
        y = np.random.default_rng(seed).normal(size=105)
        model = riskfit.fit("y ~ C(k)", {"y": y, "k": np.arange(105) % 15}, loss="absolute")
        estimates.append(model.coef[1:]), errors.append(model.se[1:])
    assert 0.9 < np.sqrt(np.mean(np.square(errors))) / np.std(estimates) < 2
