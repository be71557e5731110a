"""The regret's terms and the uniform gap, against their definitions and a search."""

import numpy as np
import pytest
from scipy import optimize
from support import close, solve

from riskfit import RiskfitError, lab
from riskfit.lab.theory import Gap


def empirical(X, y, coef):
    return np.mean((y - coef[0] - X @ coef[1:]) ** 2)


@pytest.mark.parametrize("name", lab.POPULATIONS)
def test_the_terms_follow_their_definitions_and_sum_to_the_regret(name):
    population = lab.population(name)
    for seed in range(10):
        X, y = population.sample(40, seed)
        fit, best = solve(population.design(X), y), population.best
        steps = [population.risk(fit), empirical(X, y, fit), empirical(X, y, best)]
        terms = lab.regret_terms(population, X, y)
        close(terms, -np.diff([*steps, population.risk(best)]), atol=1e-12)
        close(sum(terms), population.regret(fit), atol=1e-13)
        assert terms[1] <= 0


@pytest.mark.parametrize("radius", [0, 0.01, 1, 100])
@pytest.mark.parametrize("name", ["gaussian", "lognormal_x", "rare_dummy", "cubic"])
def test_the_supremum_is_attained_and_no_search_beats_it(name, radius):
    population, random = lab.population(name, p=4), np.random.default_rng(0)
    X, y = population.sample(25, seed=3)

    def gap(coef):
        return abs(empirical(X, y, coef) - population.risk(coef))

    def in_ball(step):
        return gap(population.best + radius * step / max(np.linalg.norm(step), 1))

    supremum = lab.uniform_gap(population, X, y, radius)
    point = lab.uniform_gap_point(population, X, y, radius)
    assert np.linalg.norm(point - population.best) <= radius * (1 + 1e-12)
    close(gap(point), supremum)
    starts = sorted(random.normal(size=(500, 4)) * 0.7, key=in_ball)[-4:]
    found = max(-optimize.minimize(lambda s: -in_ball(s), 3 * start).fun for start in starts)
    assert supremum * (1 - 1e-4) <= found <= supremum * (1 + 1e-12)


@pytest.mark.parametrize("perturbation", [0, 1e-40, 1e-20, 1e-13])
@pytest.mark.parametrize("angle", [0, 0.7])
def test_the_hard_case(perturbation, angle):
    """-2a² + b² + 2b on a² + b² = 4 is 3b² + 2b - 8, which is least at b = -1/3."""
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    gap = Gap(-5.0, turn @ [perturbation, 1], turn @ np.diag([-2.0, 1]) @ turn.T)
    close(gap.supremum(2), 5 + 8 + 1 / 3, 1e-12)


def test_a_supremum_inside_the_ball_and_flat_gaps():
    close(Gap(10.0, np.array([0.5, 0]), -np.eye(2)).widest(2), [0.5, 0], atol=1e-15)
    close(Gap(1.0, np.array([3.0, 4]), np.zeros((2, 2))).supremum(2), 21)
    close(Gap(-1.0, np.zeros(2), np.zeros((2, 2))).supremum(2), 1)


def test_bad_samples_and_radii_are_refused():
    population = lab.population("gaussian")
    X, y = population.sample(10)
    for arguments, words in [
        ((population, population.design(X), y, 1), "none for the intercept"),
        ((population, X, y * np.nan, 1), "finite"),
        ((population, X, y, -1), "radius"),
        (("gaussian", X, y, 1), "must be a population"),
    ]:
        with pytest.raises(RiskfitError, match=words):
            lab.uniform_gap(*arguments)
