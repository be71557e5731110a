"""Headroom, on populations whose approximation error is known."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from support import close, python

import riskfit

X, Z = pl.col("x"), pl.col("z")


def table(extra, n=8000, seed=0):
    random = np.random.default_rng(seed)
    columns = {name: random.normal(size=n) for name in ("x", "z", "a b", "noise")}
    columns |= {"g": random.choice([*"abc"], n), "w": random.uniform(1, 3, n)}
    rows = pl.DataFrame(columns).with_columns(t=pl.int_range(n), c=pl.int_range(n) % 40)
    return rows.with_columns(y=X + Z + extra + pl.col("noise"))


@pytest.mark.parametrize(
    ("extra", "error"),
    [
        (X**2 / 2, 0.5),
        (X * Z, 1),
        (X * (pl.col("g") == "a") * 1.5, 0.5),
        ((3 * pl.col("a b")).sin(), 0.5),
    ],
)
def test_the_gain_is_the_approximation_error_and_the_first_term_removes_it(extra, error):
    rows, formula = table(extra), "y ~ x + z + `a b` + g"
    model = riskfit.fit(formula, rows)
    found = model.headroom(rows)
    close(found.gain, error, 0.15)
    close(found.gain, model.risk.estimate - found.model.risk.estimate, 1e-9)
    assert 0 < found.interval(0.99)[0] < found.interval()[0] < found.gain < found.interval()[1]
    term, gain = found.suggestions.row(0)
    richer = riskfit.fit(f"{formula} + {term}", rows)
    close(richer.risk.estimate, rows["noise"].var(), 0.02)
    close(gain, model.risk.estimate - richer.risk.estimate, 1e-9)
    assert "removes about" in str(found).split("\n")[0] and term in str(found).split("\n")[0]


def test_a_large_gain_that_chance_could_explain_is_not_called_enough():
    found = riskfit.fit("y ~ x", data := table(X**2, n=200)).headroom(data)
    doubtful = replace(found, std_error=found.gain, suggestions=found.suggestions.clear())
    assert str(doubtful).startswith("These rows cannot tell") and "enough" not in str(doubtful)


def test_a_line_is_enough_where_the_truth_is_linear():
    for seed in range(3):
        rows = table(0, 2500, seed)
        found = riskfit.fit("y ~ x + z + g", rows).headroom(rows)
        assert str(found).startswith("A line is enough") and "removes about" not in str(found)
        assert found.suggestions.schema == {"term": pl.String, "gain": pl.Float64}
        assert found.suggestions.is_empty()


ROWS = table(2 * X**2, 600).with_columns(
    count=(pl.col("y") / 8).clip(-3, 3).exp().round(), z=pl.when(pl.col("t") % 9 > 0).then(Z)
)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {"weights": "w", "cluster": "c"}),
        ("y ~ x + z", {"missing": "fill"}),
        ("y ~ x", {"loss": "huber"}),
        ("y ~ x", {"loss": "threshold:1.5"}),
        ("y ~ x + z", {"penalty": "lasso"}),
        ("count ~ x + offset(z / 5)", {"loss": "poisson"}),
        ("y ~ x + lag(y)", {"time": "t"}),
        ("y ~ x", {"time": "t", "horizon": 3}),
        ("y ~ x + z | g", {}),
        ("y ~ I(x > 0) + z", {}),
    ],
)
def test_every_kind_of_fit_has_its_headroom_on_its_own_rows(formula, options):
    model = riskfit.fit(formula, ROWS, **options)
    found = model.headroom(ROWS)
    assert (found.model.n, found.model.risk.n) == (model.n, model.risk.n)
    assert found.model.inputs.clusters == model.inputs.clusters and found.interval()[0] > 0
    (term, gain), (before, bar, after) = found.suggestions.row(0), formula.partition("|")
    richer = riskfit.fit(f"{before} + {term} {bar}{after}", ROWS, **options)
    close(model.risk.estimate - richer.risk.estimate, gain, 0.1)
    assert "x" in term and gain > 0.7 * found.gain
    assert found.model.design.formula.absorbed == model.design.formula.absorbed


def test_it_agrees_with_compare_and_takes_arrays(tmp_path):
    rows = table(X * Z, 2500)
    data = rows.select("x", "z").to_numpy(), rows["y"]
    found = riskfit.fit_arrays(*data).headroom(data)
    models = {"line": "y ~ x + z", "freer": riskfit.fit("y ~ x + z", rows, flexible=True)}
    ends = riskfit.compare(models, rows).select("difference_low", "difference_high").row(1)
    close(found.interval(), ends, 1e-6)
    found.model.save(tmp_path / "model.json")
    close(riskfit.load(tmp_path / "model.json").predict(data[0]), models["freer"].predict(rows))
    again = models["freer"].headroom(rows)
    assert again.gain == 0 and "trees may still do better" in " ".join(str(again).split())


def test_other_rows_are_refused():
    with pytest.raises(riskfit.RiskfitError, match="not the data"):
        riskfit.fit("y ~ x", ROWS).headroom(ROWS[:500])


def test_the_command_prints_it_and_puts_it_in_the_report(tmp_path):
    ROWS.write_csv(path := tmp_path / "rows.csv")
    options = ["--headroom", "--json", "--report", tmp_path / "report.html"]
    printed = json.loads(python("-m", "riskfit", "fit", path, "y ~ x", *options).stdout)
    found = riskfit.fit("y ~ x", path).headroom(path)
    close(printed["headroom"]["gain_low"], found.interval()[0])
    assert str(found).split("\n")[0] in (tmp_path / "report.html").read_text("utf-8")
