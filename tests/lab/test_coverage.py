"""The trials score against the right truth, and the audit can fail."""

from dataclasses import replace
from math import sqrt

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from support import PENGUINS, close, refits

import riskfit
from riskfit import lab
from riskfit.lab.intervals import audit, trials
from riskfit.lab.result import generator


def test_the_rivals_are_those_of_a_plain_computation():
    population, hits = lab.population("cubic"), []
    for replicate in range(40):
        X, y = population.draw(generator(0, 30, replicate), 30)
        Z = sm.add_constant(X)
        fit, ones = sm.OLS(y, Z).fit(), np.ones(30)
        by_fold = (refits(Z, y, ones, np.arange(30) % 5)[0] ** 2).reshape(6, 5).mean(axis=0)
        by_row = refits(Z, y, ones, np.arange(30))[0] ** 2
        risk = population.risk(fit.params)
        ends = [fit.get_robustcov_results("HC3", use_t=True).conf_int()[1], fit.conf_int()[1]]
        hits.append(
            [abs(v.mean() - risk) <= 1.96 * v.std(ddof=1) / sqrt(len(v)) for v in (by_fold, by_row)]
            + [low <= population.best[1] <= high for low, high in ends]
        )
    table = lab.coverage(population, sizes=30, replicates=40, studies="rows").table
    methods = ["5-fold", "leave-one-out", "riskfit HC3", "classical"]
    found = pl.concat(table.filter(method=method) for method in methods)
    close(found["coverage"], np.mean(hits, axis=0))
    close(found["error"], np.std(hits, axis=0, ddof=1) / sqrt(40))


def test_every_study_covers_on_a_table_and_row_wise_intervals_fail_on_clusters():
    table = lab.coverage((PENGUINS, "body_mass_g ~ flipper_length_mm + sex"), replicates=30).table
    assert set(table["study"]) == {"rows", "weights", "clusters", "predictions", "comparisons"}
    assert table.filter(method="riskfit")["coverage"].min() > 0.7
    assert table.filter(method="row-wise")["coverage"].mean() < 0.65


def test_the_truth_under_precision_weights(monkeypatch):
    population, seen = lab.population("heteroskedastic"), []
    monkeypatch.setattr(trials, "_within", lambda _, truth: seen.append(truth))
    trials.precision_weighted(population, 10, generator(0, 10, 0))
    X, y = population.draw(generator(0, 10, 0), 10)
    model = riskfit.fit_arrays(X, y, weights=np.exp(-X[:, 0]))
    X, y = population.sample(1_000_000)
    close(seen, [np.average((y - model.predict(X)) ** 2, weights=np.exp(-X[:, 0]))], 0.02)


def test_the_truth_under_the_quartic_loss(monkeypatch):
    population, seen = lab.population("gaussian", p=3), []
    monkeypatch.setattr(trials, "_within", lambda _, truth: seen.append(truth))
    trials.quartic(3, population, 8, generator(0, 8, 0))
    model = riskfit.fit_arrays(*population.draw(generator(0, 8, 0), 8), loss="quartic")
    X, y = population.sample(1_000_000)
    close(seen, [np.mean((y - model.predict(X)) ** 4)], 0.02)


def test_a_sample_that_gives_no_interval_is_not_counted():
    table = lab.coverage("rare_dummy", sizes=20, replicates=30, studies="rows").table
    assert table.filter(target="risk", method="riskfit")["samples"].item() == 30
    assert 0 < table.filter(method="riskfit HC3")["samples"].item() < 20


@pytest.mark.parametrize(
    ("changes", "passed"),
    [
        ({"coverage": 0.911}, True),
        ({"coverage": 0.909}, False),
        ({"coverage": 0.991}, False),
        ({"coverage": 0.991, "population": "t5"}, True),
        ({"coverage": 1.0, "error": 0.0, "samples": 50}, True),
        ({"coverage": 1.0, "error": 0.0}, False),
        ({"coverage": None}, False),
        ({"coverage": 0.5, "population": "outliers"}, None),
        ({"coverage": 0.5, "method": "5-fold"}, None),
        ({"study": "clusters", "size": 30}, True),
        ({"study": "clusters", "size": 100}, False),
        ({"study": "clusters", "size": 10}, None),
        ({"study": "comparisons", "target": "detected", "coverage": 0.88}, False),
    ],
)
def test_floors_have_two_errors_of_slack(changes, passed):
    row = {"study": "rows", "setting": "clusters of 20 rows", "population": "gaussian"}
    row |= {"size": 200, "p": 5, "target": "risk", "method": "riskfit"}
    row |= {"coverage": 0.915, "error": 0.005, "samples": 2000}
    assert audit.judged(pl.DataFrame([row | changes]))["passed"].item() is passed


def test_the_audit_catches_intervals_that_are_too_narrow(monkeypatch, tmp_path):
    ends = riskfit.Risk.ends
    monkeypatch.setattr(
        riskfit.Risk, "ends", lambda r, level: ends(replace(r, spread=0, tail=0), level)
    )
    result = lab.audit(replicates=2)
    failed = result.table.filter(passed=False)
    assert len(failed.filter(study="rows", target="risk")) == 8 * 5
    assert str(result).count("MISS") == result.facts["misses"] == len(failed)
    result.save(tmp_path / "audit.png", dpi=20)
