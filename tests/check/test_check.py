"""A check's figures against scikit-learn, statsmodels and refits, and its verdicts."""

import json
import sys

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from sklearn.metrics import roc_auc_score

import riskfit
from riskfit import cli


def rows(n=600, seed=0):
    random = np.random.default_rng(seed)
    x, w = random.normal(size=n), random.uniform(0.5, 2, n)
    return pl.DataFrame(
        {
            "x": x,
            "w": w,
            "t": np.arange(n) // 20,
            "g": random.choice(["a", "b", "<script>"], n),
            "y": x + random.normal(size=n),
            "yes": 1.0 * (random.logistic(size=n) < x),
            "count": random.poisson(w * np.exp(x / 2)),
        }
    )


def scores(check):
    return {name: values for name, *values in check.scores.rows()}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x | g", {"weights": "w"}),
        ("y ~ x", {"loss": "absolute", "seed": 3}),
        ("y ~ x + w", {"penalty": "lasso", "seed": 3}),
        ("y ~ lag(y) + ns(x, 2)", {"time": "i"}),
        ("y ~ x + w", {"decreasing": ["x"]}),
        ("yes ~ x + pool(g)", {"loss": "logistic"}),
        ("count ~ x + offset(log(w))", {"loss": "poisson", "cluster": "t"}),
    ],
)
def test_a_saved_models_held_out_predictions_have_its_risk(formula, options, tmp_path):
    table = rows(60 if "time" in options else 600).with_row_index("i")
    riskfit.fit(formula, table, **options).save(tmp_path / "m.json")
    model = riskfit.load(tmp_path / "m.json")
    found = model.augment(table).drop_nulls("held_out")
    used, weights = table[found["row"]], options.get("weights")
    y, weights = used[formula.split()[0]], weights and used[weights]
    risk = riskfit.assess(y, found["held_out"], loss=model.loss, weights=weights)
    assert risk.estimate == approx(model.risk.estimate)
    bias = np.average(y - found["held_out"], weights=weights)
    assert scores(model.check(table))["bias"][0] == approx(bias)


def test_by_cluster_is_validation_site_by_site():
    table = rows()
    found = riskfit.fit("y ~ x", table, cluster="g").check(table, by="g").segments
    assert len(found) == 3
    for site, risk in found.select("segment", "risk").rows():
        without = riskfit.fit("y ~ x", table.filter(pl.col("g") != site))
        assert risk == approx(without.evaluate(table.filter(g=site)).estimate)


def test_auc_has_delongs_interval_and_the_slope_is_a_logistic_fits():
    model, new = riskfit.fit("yes ~ x", rows(), loss="logistic"), rows(seed=1)
    check, y, p = model.check(new), new["yes"].to_numpy(), model.predict(new)
    auc, low, high = scores(check)["auc"]
    wins = p[y == 1, None] > p[y == 0]
    error = np.sqrt(sum(own.var(ddof=1) / len(own) for own in (wins.mean(0), wins.mean(1))))
    assert auc == approx(roc_auc_score(y, p), abs=1e-4)
    assert (high - low) / 2 == approx(1.96 * error, rel=0.01)
    line = sm.Logit(y, sm.add_constant(np.log(p / (1 - p)))).fit(disp=0, cov_type="HC0")
    assert scores(check)["calibration_slope"] == approx([line.params[1], *line.conf_int()[1]], 2e-3)
    assert check.expected == approx(-np.mean(p * np.log(p) + (1 - p) * np.log(1 - p)))
    held_out = roc_auc_score(rows()["yes"], model.augment(rows())["held_out"])
    assert f"AUC {held_out:.2f}" in " ".join(str(model).split())
    with pytest.raises(riskfit.RiskfitError, match="says nothing about"):
        model.evaluate(new, loss="mismatch")


def test_weights_count_and_copies_in_a_cluster_add_nothing():
    model = riskfit.fit("yes ~ x", rows(), loss="logistic", weights="w", cluster="t")
    new = rows(seed=1)
    once, often = (scores(model.check(own))["auc"] for own in (new, pl.concat([new] * 5)))
    auc = roc_auc_score(new["yes"], model.predict(new), sample_weight=new["w"])
    assert once[0] == approx(auc, abs=1e-4)
    assert often == approx(once, abs=0.005)


def test_gini_orders_by_the_rate():
    model, new = riskfit.fit("count ~ x + offset(log(w))", rows(), loss="poisson"), rows(seed=1)
    found, curve = scores(model.check(new)), new.sort("x").select("w", "count").to_numpy()
    across, up = np.vstack([[0, 0], curve.cumsum(0) / curve.sum(0)]).T
    assert found["gini"][0] == approx(1 - 2 * np.trapezoid(up, across), abs=1e-4)
    assert found["actual_over_expected"][0] == approx(new["count"].sum() / model.predict(new).sum())


def test_segments_over_many_batches():
    model, new = riskfit.fit("y ~ x + g", rows(), spread=True), rows(140_000, 1)
    check, ends = model.check(new), model.predict_interval(new, 0.9)
    new = new.with_columns(loss=(new["y"] - ends["prediction"]) ** 2)
    direct = new.group_by("g").agg(pl.len(), pl.mean("y", "loss")).sort("g").drop("g")
    found = check.segments.filter(column="g").select("rows", "actual", "risk")
    assert found.to_numpy() == approx(direct.to_numpy())
    assert check.segments.filter(column="x")["rows"].to_numpy() == approx(28_000, rel=0.03)
    inside = new["y"].is_between(ends["lower"], ends["upper"]).mean()
    assert scores(check)["coverage"][0] == approx(inside)
    assert check.holds and not check.segments["flag"].count()
    assert check.expected == approx(model.risk.estimate, rel=0.1)


def test_drift_without_responses():
    before = pl.DataFrame({"y": np.arange(8.0) ** 2, "x": np.arange(8), "g": [*"aaaabbbb"]})
    model = riskfit.fit("y ~ x + g", before)
    check = model.check({"x": [1, 9, None, 2], "g": [*"acaa"]})
    assert check.holds is None and check.risk is None
    assert check.drift.rows() == [("x", 0.25, 0, 0.25), ("g", 0, 0.25, 0)]
    later = {"x": [1] * 4, "g": [*"aaab"], "y": [None] * 4}
    assert model.check(later, reference=before).drift["shift"][1] == approx(np.log(3) / 4)


@pytest.mark.parametrize("column", ["x", "g"])
def test_a_predictor_that_is_wholly_missing_shows_as_drift(column, tmp_path):
    model = riskfit.fit("y ~ x + g", rows())
    new = rows(seed=1).with_columns(pl.when(False).then(column).alias(column))
    check = model.check(new, reference=rows())
    assert check.holds is False and check.risk is None
    assert check.drift["missing"].to_list() == [column == "x", column == "g"]
    assert check.drift.filter(column=column)["shift"][0] > 1
    assert "does not hold on these rows: none can be scored" in str(check)
    assert "100%" in str(check)
    check.report(tmp_path / "c.html")


def test_rows_that_each_lack_something_show_their_drift():
    model = riskfit.fit("y ~ x", rows())
    check = model.check({"x": [1, None, None, 0], "y": [None, 1, 2, None]})
    assert check.holds is False and check.drift["missing"].to_list() == [0.5]


def test_a_response_that_either_of_two_columns_gives_is_scored():
    first = pl.int_range(pl.len()) % 2 == 0
    old, new = (
        rows(seed=seed).with_columns(a=pl.when(first).then("y"), b=pl.when(~first).then("y"))
        for seed in (0, 1)
    )
    model = riskfit.fit("ifelse(is.na(a), b, a) ~ x", old)
    errors = new["y"].to_numpy() - model.predict(new)
    assert model.check(new).risk.estimate == approx(np.mean(errors**2))
    assert model.check(new.drop("a")).holds is None


def test_a_cluster_column_with_no_values_is_as_if_absent():
    model, new = riskfit.fit("y ~ x", rows(), cluster="t"), rows(seed=1)
    empty = model.check(new.with_columns(t=pl.lit(None, pl.Int64)))
    assert empty.scores.equals(model.check(new.drop("t")).scores)


@pytest.mark.parametrize(("change", "status"), [(0, 0), (pl.col("y"), 3), (0.4, 3), (None, 3)])
def test_the_command(change, status, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    riskfit.fit("y ~ x + g", rows()).save("m.json")
    changed = pl.col("x") + None if change is None else pl.col("y") + change
    rows(seed=1).with_columns(changed).write_csv("new.csv")
    command = "riskfit check m.json new.csv --json --fail" + " --report c.html" * (not status)
    monkeypatch.setattr(sys, "argv", command.split())
    with pytest.raises(SystemExit) as stop:
        cli.main()
    assert stop.value.code == status
    assert json.loads(capsys.readouterr().out)["holds"] is not bool(status)
    if not status:
        page = (tmp_path / "c.html").read_text(encoding="utf-8")
        assert "<h1>The model holds" in page and "<script>" not in page


@pytest.mark.parametrize("options", [{"cluster": ["t", "s"]}, {"time": "t", "series": "s"}])
def test_training_rows_with_gaps_in_a_key_are_still_held_out(options):
    table = rows(240).with_columns(s=pl.when(pl.col("w") > 0.6).then(pl.int_range(240) % 20))
    model = riskfit.fit("y ~ x", table, spread=False, **options)
    check, found = model.check(table, by="g"), model.augment(table).drop_nulls("held_out")
    used = table[found["row"]].with_columns(found["held_out"])
    direct = used.group_by("g").agg(pl.len(), pl.mean("held_out")).sort("g").drop("g")
    assert check.risk.estimate == model.risk.estimate
    assert check.segments.select("rows", "predicted").to_numpy() == approx(direct.to_numpy())


@pytest.mark.parametrize("cluster", [None, "zip"])
def test_codes_stay_text(cluster, tmp_path):
    codes = [f"{7 * i:03}" for i in range(15)]
    table = rows().with_columns(zip=pl.Series(codes * 40), shop=pl.col("t").cast(str))
    table.write_csv(path := tmp_path / "rows.csv")
    model = riskfit.fit("y ~ x", table, cluster=cluster)
    assert model.check(path, by="zip").segments["segment"].to_list() == codes
    assert len(model.check(table, by="shop").segments) == 30


def test_a_refused_refit_says_why(tmp_path):
    model, table = riskfit.fit("y ~ x", rows(), cluster="t"), rows().drop("t")
    with pytest.warns(UserWarning, match="held_out is null.*'t'"):
        assert model.augment(table)["held_out"].count() == 0
    model.report(table, tmp_path / "r.html")
    assert "holding them out as the fit did needs" in (tmp_path / "r.html").read_text("utf-8")


def test_an_encoding_and_a_log_response(tmp_path):
    table = rows().with_columns(pl.col("g").replace("a", "é"))
    (path := tmp_path / "rows.csv").write_text(table.write_csv(), "cp1252")
    check = riskfit.fit("log(w) ~ g", table).check(path, reference=path, encoding="cp1252")
    assert check.drift.rows() == [("g", 0, 0, 0, 0)]
    assert "squared error, for log(w)." in str(check)


def test_the_verdict_says_when_harder_rows_explain_a_rise():
    old, new = (
        rows(seed=i).with_columns(y=(pl.col("y") - pl.col("x")) * pl.col("w")) for i in (0, 1)
    )
    model, hard = riskfit.fit("y ~ w", old, spread=True), new.filter(pl.col("w") > 1.6)
    for factor in (1, 2):
        check = model.check(hard.with_columns(pl.col("y") * factor))
        assert check.holds is False
        assert ("Harder rows explain the rise" in " ".join(str(check).split())) == (factor == 1)


def test_rows_with_no_lag_yet_are_no_shift():
    t, y = np.arange(2400) // 50, np.random.default_rng(0).normal(size=2400)
    table = pl.DataFrame({"t": t, "g": np.arange(2400) % 50, "y": y})
    model = riskfit.fit("y ~ lag(y, 12)", table[:1800], time="t", series="g", spread=False)
    assert model.check(table, reference=table[:1800]).drift["shift"][0] < 0.05
    assert model.check(table[:900], reference=table[:1800]).drift["shift"][0] < 0.05
    moved = table.with_columns(pl.col("y") + (pl.col("t") >= 24))
    assert model.check(moved, reference=table[:1800]).drift["shift"][0] > 0.5
    with pytest.raises(riskfit.RiskfitError, match="reference has no value of 'lag"):
        model.check(table, reference=table[:600])
