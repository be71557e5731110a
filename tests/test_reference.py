"""Certified values from NIST, and R's results on real data."""

import re

import numpy as np
import polars as pl
import pytest
from support import REFERENCE, close, reference

import riskfit

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]
R_CASES = ["chickweight", "gagurine", "mcycle", "prestige"]
R_CASES += ["salaries", "states", "swiss", "warpbreaks"]


def digits(actual, certified):
    certified = np.array(certified, dtype=float)
    errors = np.abs(actual - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(errors.max(), 1e-16))


@pytest.mark.parametrize("name", NIST)
def test_nist(name, build):
    case = reference("nist/certified.json")[name]
    model = riskfit.fit(case["formula"], REFERENCE / "nist" / f"{name}.csv", vcov="classical")
    assert digits(model.coef, case["coef"]) >= (7.5 if name == "Filip" else 13)
    assert digits(model.se, case["se"]) >= (7 if name == "Filip" else 10)
    assert digits(model.glance()["sigma"][0], case["residual_sd"]) >= (7 if name == "Filip" else 10)
    assert digits(model.glance()["r_squared"][0], case["r_squared"]) >= 9


@pytest.mark.parametrize("name", NIST)
def test_nist_keeps_its_digits_in_a_long_table(name, build):
    """Repeated rows have the same solution, and must find the exact path by their condition."""
    case = reference("nist/certified.json")[name]
    table = pl.read_csv(REFERENCE / "nist" / f"{name}.csv", infer_schema_length=None)
    table = table[np.arange(300_000 // len(table) * len(table)) % len(table)]
    model = riskfit.fit(case["formula"], table)
    assert digits(model.coef, case["coef"]) >= (7.5 if name == "Filip" else 13)


def r_fit(name, **options):
    case, path = reference(f"r/{name}.json"), REFERENCE / "r" / f"{name}.csv"
    return case, path, riskfit.fit(case["formula"], path, weights=case["weights"], **options)


@pytest.mark.parametrize("name", R_CASES)
def test_r_fit(name):
    case, path, model = r_fit(name)
    assert (model.n, model.rank) == (case["n"], case["rank"])
    close(model.coef, case["coef"], 1e-8)
    close(model.se, case["se"]["HC3"], 1e-8)
    names = {"log_likelihood": "loglik", "training_risk": "training_mse"}
    for ours in ["sigma", "r_squared", "adj_r_squared", "aic", "bic", *names]:
        close(model.glance()[ours][0], case[names.get(ours, ours)], 1e-8)
    rows = model.augment(path)
    risk = model.risk.estimate
    if re.search(r"\b[nb]s\(", case["formula"]):
        # R's figure keeps the knots that all the rows gave, where a real refit places its own.
        risk = ((rows["residual"] / (1 - rows["leverage"])) ** 2).mean()
    close(risk, case["loo_mse"], 1e-8)
    assert sorted(set(range(model.n + model.dropped)) - set(rows["row"])) == case["dropped_rows"]
    for ours, theirs in [("fitted",) * 2, ("leverage",) * 2, ("cooks_distance", "cooks")]:
        close(rows[ours][:10], case[f"{theirs}_head"], 1e-8, 1e-25)


@pytest.mark.parametrize("kind", ["classical", "HC0", "HC1", "HC2"])
@pytest.mark.parametrize("name", R_CASES)
def test_r_errors(name, kind):
    case, _, model = r_fit(name, vcov=kind)
    close(model.se, case["se"][kind], 1e-8)


def test_r_clustered_errors():
    case, _, model = r_fit("chickweight", cluster="Chick", vcov="CR1")
    close(model.se, case["se"]["CR1"], 1e-8)


@pytest.mark.parametrize(("kind", "field"), [("gaussian", "prediction"), ("mean", "confidence")])
@pytest.mark.parametrize("name", R_CASES)
def test_r_intervals(name, kind, field):
    case, path, model = r_fit(name, vcov="classical")
    ends = model.predict_interval(path, kind=kind, unseen="missing")[model.augment(path)["row"][:5]]
    for end in ("lower", "upper"):
        close(ends[end], case[f"{field}_interval_head"][end], 1e-8)
