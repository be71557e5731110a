"""`compare` on rows that its models were not fitted to."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import riskfit


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=400), "z": random.normal(size=400)})
    table["y"] = np.exp(0.3 * table.x + random.normal(0, 0.3, 400))
    return table.assign(g=np.arange(400) % 20, t=np.arange(400), w=random.uniform(1, 2, 400))


def test_other_rows_need_a_choice(rows):
    models = [riskfit.fit(formula, rows[:200]) for formula in ("y ~ x", "y ~ z")]
    with pytest.raises(riskfit.RiskfitError, match="refit=False"):
        riskfit.compare(models, rows[200:])
    again = riskfit.compare(["y ~ x", "y ~ z"], rows[200:])
    assert riskfit.compare(models, rows[200:], refit=True).equals(again)
    assert riskfit.compare(models, rows[:200][::-1])["n"][0] == 200
    assert "training rows" in str(riskfit.compare(models, rows[:200], refit=False))
    with pytest.raises(riskfit.RiskfitError, match="a formula is not"):
        riskfit.compare([models[0], "y ~ z"], rows, refit=False)


@pytest.mark.parametrize("cluster", [None, "g"])
def test_models_as_they_are_get_a_paired_t_interval(rows, cluster):
    good, poor = (riskfit.fit(formula, rows[:200]) for formula in ("log(y) ~ x", "y ~ z"))
    new = rows[200:].assign(z=rows.z.where(rows.t >= 220))
    found = riskfit.compare({"poor": poor, "good": good}, new, refit=False, cluster=cluster)
    new = new.dropna()
    losses = [(new.y - model.predict(new, scale="response")) ** 2 for model in (good, poor)]
    gaps = (losses[1] - losses[0]).groupby(new[cluster or "t"]).mean()
    right = stats.ttest_1samp(gaps, 0).confidence_interval()
    assert found["model"].to_list() == ["good", "poor"] and "leaving out 20" in found.notes[1]
    np.testing.assert_allclose(found["risk"], np.mean(losses, axis=1))
    np.testing.assert_allclose(found.row(1)[-2:], right)


@pytest.mark.parametrize(
    ("formulas", "options"),
    [
        (("y ~ x + pool(g)", "y ~ x + g"), {"weights": "w", "loss": "gamma"}),
        (("y ~ x | g", "y ~ z"), {"cluster": "g"}),
        (("y ~ x + lag(y)", "y ~ lag(x, 2)"), {"time": "t"}),
    ],
)
def test_risks_are_those_of_evaluate(rows, formulas, options):
    models = {formula: riskfit.fit(formula, rows[:200], **options) for formula in formulas}
    for name, n, risk, *_ in riskfit.compare(models, rows[190:], refit=False).rows():
        right = models[name].evaluate(rows[190:])
        assert (n, risk) == (right.n, pytest.approx(right.estimate))


def test_the_command_line_scores_saved_models(rows, tmp_path):
    paths = [tmp_path / "x.json", tmp_path / "z.json"]
    for path in paths:
        riskfit.fit(f"y ~ {path.stem}", rows[:200]).save(path)
    rows[200:].to_csv(data := tmp_path / "new.csv", index=False)
    command = [sys.executable, "-m", "riskfit", "compare", data, *paths, "--no-refit", "--json"]
    best = json.loads(subprocess.check_output(command))["models"][0]
    assert best["risk"] == pytest.approx(riskfit.load(paths[0]).evaluate(data).estimate)


@pytest.mark.parametrize(
    ("formula", "loss"), [("log(y) ~ x + pool(g)", "squared"), ("y ~ x + pool(g)", "poisson")]
)
def test_a_new_pooled_level_is_scored_by_its_mean_over_the_levels(rows, formula, loss):
    rows = rows.assign(y=rows.y * np.exp(rows.g % 3))
    models = {x: riskfit.fit(x, rows[:200], loss=loss) for x in (formula, "y ~ x")}
    new = rows[200:].assign(g=rows.g + 10)
    found = riskfit.compare(models, new, refit=False)
    for name, risk in found.select("model", "risk").rows():
        predicted = models[name].predict(new, scale="response")
        assert risk == pytest.approx(riskfit.assess(new.y, predicted, loss=loss).estimate)
        assert risk == pytest.approx(models[name].evaluate(new, scale="response").estimate)
