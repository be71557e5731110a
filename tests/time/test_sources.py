"""Rows in time give the same fit however they are stored, ordered and spilled."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import close
from typer.testing import CliRunner

import riskfit
from riskfit.cli import app
from riskfit.passes import partition


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"t": np.arange(600).repeat(5), "s": np.tile(list("abcde"), 600)})
    data[["x", "y"]] = random.normal(size=(3000, 2))
    return data[(random.random(3000) > 0.1) & ((data.s != "e") | (data.t % 200 < 20))]


def results(model):
    risk = model.risk
    return [*model.coef, *model.se, *risk.interval(), risk.baseline, risk.last_value, model.n]


@pytest.mark.parametrize(
    ("source", "vcov"), [("sorted", "HAC:40"), ("csv", "HAC:3"), ("dask", None)]
)
def test_small_blocks_and_a_small_budget(data, source, vcov, block_rows, monkeypatch, tmp_path):
    formula = "y ~ lag(y, 3) + diff(x, 30)"
    options = {"time": "t", "series": "s", "horizon": 3, "vcov": vcov}
    expected = riskfit.fit(formula, data, **options)
    table = data if source == "sorted" else data.sample(frac=1, random_state=0)
    if source == "csv":
        table.to_csv(path := tmp_path / "rows.csv", index=False)
    table = {"csv": lambda: path, "dask": lambda: dd.from_pandas(table, 3, sort=False)}.get(
        source, lambda: table
    )()
    block_rows(500)
    monkeypatch.setattr(partition, "LEAST_WINDOW", 8000)
    monkeypatch.setattr(partition, "STRIDE", 8)
    close(results(riskfit.fit(formula, table, memory=50_000, **options)), results(expected))


def test_the_commands(data, tmp_path):
    data.to_csv(path := str(tmp_path / "rows.csv"), index=False)
    timing, saved = ["--time", "t", "--series", "s", "--horizon", "2"], str(tmp_path / "m.json")
    expected = riskfit.fit("y ~ lag(y, 2)", data, time="t", series="s", horizon=2)

    def run(*arguments):
        return json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)

    fitted = run("fit", path, "y ~ lag(y, 2)", *timing, "--save", saved)["model"]
    close(
        [fitted["risk"], fitted["last_value_risk"]],
        [expected.risk.estimate, expected.risk.last_value],
    )
    predictions = np.array([row["prediction"] for row in run("predict", saved, path)], float)
    close(predictions, expected.predict(data))
    close(run("evaluate", saved, path)["risk_high"], expected.evaluate(data).interval()[1])
    for extra in ([saved], ["y ~ lag(y, 2)", *timing]):
        risks = {x["model"]: x["risk"] for x in run("compare", path, "y ~ x", *extra)["models"]}
        close(risks[extra[0]], expected.risk.estimate)
