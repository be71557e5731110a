"""A table of counts is its rows."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import riskfit

DOSES = pd.DataFrame({"x": range(5), "k": [2, 6, 9, 15, 19], "n": [20, 22, 18, 21, 20]})


@pytest.fixture(scope="module")
def cells():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=60), "g": random.choice(list("abcd"), 60)})
    table["y"] = np.sin(2 * table.x) + random.normal(size=60)
    return table.assign(n=random.integers(0, 5, 60), site=np.arange(60) // 3, w=table.x**2 + 1)


def written(table):
    return table.loc[table.index.repeat(table.n)].drop(columns="n")


def figures(model):
    return [model.n, *model.coef, *model.se, model.risk.estimate, *model.risk.interval()]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ .", {}),
        ("y ~ x", {"loss": "absolute", "weights": "w"}),
        ("y ~ x | g", {"cluster": "site"}),
        ("y ~ x + g", {"penalty": "lasso"}),
        ("y ~ x + g", {"flexible": True}),
        ("y ~ x", {"time": "site"}),
    ],
)
def test_a_fit_is_that_of_the_rows_written_out(cells, formula, options):
    found = riskfit.fit(formula, cells, counts="n", **options)
    right = riskfit.fit(formula, written(cells), **options)
    np.testing.assert_allclose(figures(found), figures(right), rtol=1e-7)


def test_a_saved_model_reads_counts_wherever_rows_have_them(cells, tmp_path):
    riskfit.fit("y ~ x * g", cells, counts="n").save(tmp_path / "m.json")
    model, rows = riskfit.load(tmp_path / "m.json"), written(cells)
    right = riskfit.fit("y ~ x * g", rows)
    for figure in (
        lambda m, data: m.evaluate(data).interval(),
        lambda m, data: m.slopes(data, "x").row(0),
        lambda m, data: m.importance(data)["spread"],
        lambda m, data: m.augment(data)["leverage"],
        lambda m, data: m.headroom(data).gain,
        lambda m, data: riskfit.compare([m, "y ~ x"], data)["difference_high"],
    ):
        for data in (cells, rows):
            np.testing.assert_allclose(figure(model, data), figure(right, rows), rtol=1e-6)
    assert model.augment(cells)["row"].to_list() == rows.index.to_list()
    assert len(model.predict(cells)) == len(cells)
    assert "counts n" in str(model) and "Neighbouring" not in str(model)
    model.report(cells, tmp_path / "report.html")


def test_a_count_may_be_longer_than_a_batch():
    table = {"y": [1.0, 5.0, 2.0], "n": [300_000, 0, 100_000]}
    model = riskfit.fit("y ~ 1", table, counts="n")
    assert (model.n, model.coef[0]) == (400_000, pytest.approx(1.25))


@pytest.mark.parametrize("count", [-1, 1.5, np.nan, np.inf])
def test_a_count_is_a_whole_number(count):
    with pytest.raises(riskfit.RiskfitError, match="whole number"):
        riskfit.fit("y ~ 1", {"y": [1, 2, 3], "n": [2, count, 2]}, counts="n")


def test_successes_and_failures_are_those_of_glm(tmp_path):
    table = pd.concat([DOSES, pd.DataFrame({"x": [5], "k": [np.nan], "n": [9]})])
    model = riskfit.fit("cbind(k, n-k) ~ .", table, loss="logistic", vcov="classical")
    np.testing.assert_allclose(model.coef, [-2.219417814, 1.133611075], rtol=1e-6)
    np.testing.assert_allclose(model.se, [0.4915531327, 0.2155862820], rtol=1e-6)
    model.save(tmp_path / "m.json")
    model = riskfit.load(tmp_path / "m.json")
    assert (model.n, model.dropped, len(model.predict(table[["x"]]))) == (101, 1, 6)
    assert model.evaluate(table).estimate == pytest.approx(model.risk.training)
    assert model.headroom(table).model.n == 101
    assert riskfit.compare([model, "cbind(k,n-k) ~ 1"], table)["n"][0] == 101
    model.report(table, tmp_path / "report.html")
    with pytest.raises(riskfit.RiskfitError, match="logistic"):
        riskfit.fit("cbind(k, n) ~ x", DOSES)


def test_weights_on_the_cells_of_a_table_are_noted(cells):
    grid = pd.MultiIndex.from_product([[0, 1], ["f", "m"], list("abc")], names=["y", "sex", "dept"])
    table = grid.to_frame(index=False).assign(n=np.arange(12) * 7 + 3)
    for formula in ("y ~ sex", "y ~ sex + dept"):
        assert "counts=" in str(riskfit.fit(formula, table, weights="n", loss="logistic"))
    assert "counts=" not in str(riskfit.fit("y ~ sex", table.assign(n=table.n / 4), weights="n"))
    for formula in ("y ~ g", "I(y > 0) ~ g"):
        assert "counts=" not in str(riskfit.fit(formula, cells, weights="n"))


def test_the_command_line_takes_counts(cells, tmp_path):
    cells.to_csv(path := tmp_path / "cells.csv", index=False)
    command = [sys.executable, "-m", "riskfit", "fit", path, "y ~ x", "--counts", "n", "--json"]
    assert f'"n": {cells.n.sum()},' in subprocess.check_output(command, text=True)


def test_workers_repeat_their_own_rows(cells, tmp_path):
    distributed, frames = map(pytest.importorskip, ("distributed", "dask.dataframe"))
    cells.to_csv(path := tmp_path / "cells.csv", index=False)
    right = figures(riskfit.fit("y ~ x + g", written(cells)))
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        for data in (path, frames.from_pandas(cells, npartitions=3)):
            found = riskfit.fit("y ~ x + g", data, counts="n", client=client)
            np.testing.assert_allclose(figures(found), right, rtol=1e-7)


def test_a_lag_of_counted_rows_is_refused_with_a_remedy():
    rows = {"t": np.arange(40), "n": [2, 3] * 20, "y": np.random.default_rng(0).normal(size=40)}
    with pytest.raises(riskfit.RiskfitError, match=r"row 0 stands for several rows.*weights="):
        riskfit.fit("y ~ lag(y)", rows, time="t", counts="n")
    assert riskfit.fit("y ~ lag(y)", rows, time="t", weights="n").dropped == 1
