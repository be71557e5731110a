import numpy as np
import polars as pl
import pytest
from oracles import folds, pinball, quantile_fit
from support import REFERENCE, close, matrix, reference, sample

import riskfit
from riskfit import thresholds
from riskfit.passes import runner
from riskfit.solvers import quantile

CASES = [
    "chickweight",
    "gagurine",
    "mcycle",
    "prestige",
    "salaries",
    "states",
    "swiss",
    "warpbreaks",
]


@pytest.mark.parametrize("name", CASES)
def test_the_loss_is_quantregs(name):
    case = reference(f"r/{name}.json")
    for level, expected in (case["quantile"] or {}).items():
        loss = "absolute" if level == "0.5" else f"quantile:{level}"
        model = riskfit.fit(case["formula"], REFERENCE / f"r/{name}.csv", loss=loss)
        close(model.risk.training, expected["loss"], 1e-10)
        if not expected["nonunique_warning"]:
            close(model.coef, expected["coef"], 1e-7)


def hard(kind, n):
    table, random = sample(n, levels=12), np.random.default_rng(1)
    y = table["y"].to_numpy()
    responses = {
        "ties": y.round(),
        "zeros": np.maximum(y - 2, 0),
        "cauchy": y + random.standard_cauchy(n),
        "uneven": y * 10.0 ** (table["g"].str.slice(1).cast(int).to_numpy() % 4),
    }
    weights = 10 ** random.uniform(-3, 3, n) if kind == "weights" else np.ones(n)
    return table.with_columns(y=responses.get(kind, y), w=weights)


@pytest.mark.parametrize("way", ["held", "band", "passes"])
@pytest.mark.parametrize(
    ("kind", "level"),
    [("ties", 0.5), ("zeros", 0.3), ("cauchy", 0.002), ("uneven", 0.8), ("weights", 0.5)],
)
def test_hard_data_by_every_way(kind, level, way, monkeypatch):
    table, options = hard(kind, 2500 if way == "band" else 400), {}
    monkeypatch.setattr(thresholds, "SIMPLEX_ROWS", 500)
    if way == "passes":
        monkeypatch.setattr(runner, "WORKING_BYTES", 0)
        options = {"memory": 1000}
    model = riskfit.fit("y ~ x + g", table, loss=f"quantile:{level}", weights="w", **options)
    X, y, w = matrix(table, "x", "g"), table["y"].to_numpy(), table["w"].to_numpy()
    close(model.risk.training, pinball(y - X @ quantile_fit(X, y, level, w), level, w), 1e-9)


@pytest.mark.parametrize("band", [False, True])
@pytest.mark.parametrize(("kind", "level"), [("", 0.5), ("cauchy", 0.1), ("weights", 0.8)])
def test_the_simplex_finish_equals_smoothing_to_the_end(kind, level, band, monkeypatch):
    table, options = hard(kind, 901), {"loss": f"quantile:{level}", "weights": "w"}
    monkeypatch.setattr(thresholds, "SIMPLEX_ROWS", 0 if band else 1000)
    finish, finished = quantile.finish, []
    monkeypatch.setattr(quantile, "finish", lambda *x: finished.append(finish(*x)) or finished[-1])
    quick = riskfit.fit("y ~ x + z", table, **options)
    assert [len(own) for own in finished[:2]] == [1, 10]
    monkeypatch.setattr(quantile, "finish", lambda *_: {})
    general = riskfit.fit("y ~ x + z", table, **options)
    close(*([*x.coef, x.risk.training, x.risk.estimate] for x in (quick, general)), 1e-8)


def test_folds_that_share_a_band_are_exact():
    table, fold = sample(9000), folds(9000)
    X, y, residuals = matrix(table, "x", "z"), table["y"].to_numpy(), np.empty(9000)
    for k in range(10):
        residuals[fold == k] = (y - X @ quantile_fit(X[fold != k], y[fold != k], 0.7))[fold == k]
    close(
        riskfit.fit("y ~ x + z", table, loss="quantile:0.7").risk.estimate, pinball(residuals, 0.7)
    )


@pytest.mark.parametrize("n", [40, 6000])
def test_of_equal_fits_the_lowest_is_taken_in_any_order(n):
    table = sample(n, levels=10)
    lower = table.group_by("g").agg(pl.col("y").quantile(0.5, "lower")).sort("g")
    for rows in (table, table.reverse()):
        close(riskfit.fit("y ~ g", rows, loss="absolute").predict(lower), lower["y"], 1e-12)


def test_absorbed_levels_that_tie_take_the_lowest_effect_too():
    table = sample(600, levels=100)
    coded, absorbed = (riskfit.fit(f"y ~ x {way} g", table, loss="absolute") for way in "+|")
    close(absorbed.predict(table), coded.predict(table), 1e-6, 1e-6)


@pytest.mark.parametrize("n", [100, 6000])
@pytest.mark.parametrize("loss", ["absolute", "huber", "huber:0.5"])
def test_the_size_of_an_outlier_changes_nothing(loss, n):
    table = sample(n)
    X, y = matrix(table, "x", "z")[:, 1:], table["y"].to_numpy()
    fits = [riskfit.fit_arrays(X, np.append(size, y[1:]), loss=loss) for size in (50, 9.9e37)]
    close(fits[1].coef, fits[0].coef, 1e-8)
    close(*(fit.predict_interval(X[:5])["lower"] for fit in fits), 0.1, 0.3)


def test_standard_errors_and_regret_approach_theory():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 40_000))
    model = riskfit.fit_arrays(x[:, None], x + noise, loss="absolute")
    density = (2 * np.pi) ** -0.5
    close(model.se, [0.5 / density / 200] * 2, 0.05)
    close(model.risk.regret, 2 * 0.25 / density / 40_000, 0.05)


@pytest.mark.parametrize(
    ("kind", "level", "cause"), [("zeros", 0.3, "exactly on the fit"), ("", 0.999, "too few rows")]
)
def test_standard_errors_are_withheld_without_a_density(kind, level, cause):
    model = riskfit.fit("y ~ x", hard(kind, 500), loss=f"quantile:{level}")
    assert np.isnan([*model.se, model.risk.regret]).all()
    assert cause in model.notes[0]
