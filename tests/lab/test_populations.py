"""Exact risks, against large samples, closed forms and finite sums."""

from math import e, exp, pi, sqrt

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import PENGUINS, close, matrix, sample, solve

import riskfit
from riskfit import RiskfitError, lab


def agrees(values, exact):
    return abs(values.mean() - exact) < 4.5 * values.std() / sqrt(len(values))


def check_against_a_large_sample(population):
    X, y = population.sample(400_000, seed=5)
    Z = population.design(X)
    other = population.best + np.random.default_rng(1).normal(size=population.p) / 2
    for coef in (population.best, other):
        assert agrees((y - Z @ coef) ** 2, population.risk(coef))
    for column in Z.T:
        assert agrees(column * (y - Z @ population.best), 0)
    assert agrees((y - population.mean(X)) ** 2, population.noise)
    again = population.respond(np.random.default_rng(2), X)
    assert agrees((again - y) ** 2, 2 * population.noise)


@pytest.mark.parametrize("p", [2, 4])
@pytest.mark.parametrize("name", lab.POPULATIONS)
def test_named_risks_agree_with_large_samples(name, p):
    check_against_a_large_sample(lab.population(name, p=p))


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("heteroskedastic", {"mean": lambda x: x, "spread": lambda x: np.exp(x / 2)}),
        ("nonlinear", {"mean": lambda x: x + x**2 / 2}),
        ("cubic", {"mean": lambda x: x + x**3}),
        ("t5", {"mean": lambda x: x, "noise": stats.t(5)}),
        ("skewed", {"mean": lambda x: x, "noise": stats.expon()}),
        ("lognormal_x", {"mean": lambda x: x, "x": stats.lognorm(1)}),
        ("rare_dummy", {"mean": lambda x: x, "x": stats.bernoulli(0.05)}),
        ("wave", {"mean": lambda x: x + 2 * np.sin(pi * x), "x": stats.uniform(-1, 2)}),
    ],
)
def test_quadrature_agrees_with_the_closed_forms(name, parts):
    own, named = lab.population(**parts), lab.population(name, p=2)
    close(own.best, named.best, atol=1e-10)
    close([own.noise, own.risk([1, -2])], [named.noise, named.risk([1, -2])])


def test_quadrature_finds_steps_kinks_and_singularities():
    tail, density = stats.norm.sf(0.3), stats.norm.pdf(0.3)
    step = lab.population(mean=lambda x: x > 0.3, noise=0)
    close([*step.best, step.best_risk], [tail, density, tail * (1 - tail) - density**2])
    close(lab.population(mean=abs, noise=2).best_risk, 4 + 1 - 2 / pi)
    close(lab.population(mean=np.log, x=stats.expon(), noise=0).best_risk, pi**2 / 6 - 1)
    close(lab.population(mean=np.sin).best, [0, exp(-0.5)], atol=1e-12)
    close(lab.population(mean=np.exp, noise=0).best_risk, e * (e - 2))
    close(lab.population(mean=np.square, x=stats.poisson(3), noise=0).best_risk, 2 * 3**2)


def test_a_distant_steep_mean_costs_the_risk_no_digits():
    population = lab.population(mean=lambda x: 1e9 + 1e6 * x + x**2 / 10, noise=0.1)
    close(population.best_risk, 0.01 + 0.02, rtol=1e-6)


def test_several_predictors_of_mixed_kinds():
    listed = stats.rv_discrete(values=([0.5, 2.25], [0.3, 0.7]))
    check_against_a_large_sample(
        lab.population(
            mean=lambda a, b, c, d: abs(a) * b + c * d,
            x=[stats.norm(1, 2), listed, stats.gamma(2), stats.binom(2, 0.1)],
            noise=stats.expon(3),
            spread=lambda a, b, c, d: b,
        )
    )


def test_a_table_has_the_rows_and_columns_of_its_fit():
    formula = "log(body_mass_g) ~ poly(flipper_length_mm, 2) + species * sex + island:bill_depth_mm"
    population, model = lab.population(PENGUINS, formula), riskfit.fit(formula, PENGUINS)
    assert population.terms == model.terms
    close([*population.best, population.best_risk], [*model.coef, model.risk.training], 1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_tables_risk_is_the_mean_over_its_rows(intercept):
    table = sample().with_columns(twice=2 * pl.col("x"))
    population = lab.population((table, f"y ~ {intercept:d} + x + twice + z"))
    Z, y = matrix(table, "x", "z")[:, 1 - intercept :], table["y"].to_numpy()
    coef = np.arange(population.p) - 0.5
    close(population.best, solve(Z, y))
    close(population.risk(coef), np.mean((y - Z @ coef) ** 2))
    X, drawn = population.sample(5000)
    assert set(zip(X[:, 0], drawn, strict=True)) == set(zip(table["x"], y, strict=True))


def test_a_table_with_repeated_rows_has_noise():
    population = lab.population(sample(), "y ~ g + h")
    check_against_a_large_sample(population)
    close(population.noise, riskfit.fit("y ~ g * h", sample()).risk.training)
    with pytest.raises(RiskfitError, match="its own rows"):
        population.mean(np.full((1, 4), 0.5))


def test_a_tables_risk_survives_timestamps():
    table = sample().with_columns(t=1.7e9 + 1000 * pl.col("x"))
    plain, shifted = lab.population(table, "y ~ x"), lab.population(table, "y ~ t")
    close(shifted.risk([1 - 2 * 1.7e6, 2 / 1000]), plain.risk([1, 2]), 1e-7)


def test_samples_repeat_for_a_seed():
    population = lab.population("t5")
    X, y = population.sample(20, seed=1)
    assert X.shape == (20, 2)
    assert (y == population.sample(20, seed=1)[1]).all()
    assert (y != population.sample(20, seed=2)[1]).all()


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (["gausian"], {}, "Did you mean 'gaussian'"),
        (["t5"], {"p": 1}, "p, the number"),
        (["t5"], {"p": 10**9}, "limit"),
        (["t5"], {"noise": 2}, "needs a mean"),
        ([PENGUINS], {}, "a table and a formula"),
        ([PENGUINS, "body_mass_g ~ 1"], {}, "needs a predictor"),
        ([PENGUINS, "body_mass_g ~ sex"], {"p": 2}, "named population"),
        ([], {"mean": 3}, "mean must be a function"),
        ([], {"mean": lambda a, b: a}, "takes 1 array"),
        ([], {"mean": np.log}, "not finite"),
        ([], {"mean": np.sin, "noise": -1}, "noise must"),
        ([], {"mean": np.sin, "x": "normal"}, "SciPy distribution"),
        ([], {"mean": np.sin, "x": stats.cauchy()}, "finite, positive variance"),
        ([], {"mean": np.square, "x": stats.t(4)}, "infinite"),
        ([], {"mean": lambda x: 1 / (x - 0.3)}, "does not settle"),
        ([], {"mean": max, "x": [stats.norm()] * 4}, "at most 3"),
    ],
)
def test_bad_populations_are_refused(arguments, options, words):
    with pytest.raises(RiskfitError, match=words):
        lab.population(*arguments, **options)


def test_bad_coefficients_and_sizes_are_refused():
    population = lab.population("gaussian")
    with pytest.raises(RiskfitError, match="3 finite coefficients, intercept first"):
        population.risk([1, 2])
    with pytest.raises(RiskfitError, match="too many"):
        population.sample(10**12)
