"""What each experiment must show, that it repeats, and that its figure can be drawn."""

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.polynomial import Polynomial
from scipy import integrate
from support import close, sample

from riskfit import RiskfitError, lab
from riskfit.lab.result import generator

FEW = {"sizes": [30, 60], "replicates": 3}
QUICK = {
    "consistency": FEW,
    "regret": FEW,
    "uniform": FEW,
    "overfitting": {"degree": 3, "replicates": 2},
    "headroom": {"degree": 3, "replicates": 2, "n": 40},
    "coverage": {"replicates": 2, "studies": ["rows", "predictions"]},
    "losses": {"n": 15},
}


@pytest.mark.parametrize("name", lab.EXPERIMENTS)
def test_an_experiment_repeats_for_a_seed(name):
    first, again, other = (getattr(lab, name)(seed=s, **QUICK.get(name, {})) for s in (1, 1, 2))
    assert first.table.equals(again.table)
    assert str(first) == str(again) != str(other)
    assert " ".join(str(first).split()).endswith(first.conclusion)


@pytest.mark.parametrize("name", lab.EXPERIMENTS)
def test_a_figure_is_labelled_and_keeps_a_tables_names_as_text(name, tmp_path):
    table = sample().rename({"x": r"_$\frac$", "y": "$^$"})
    result = getattr(lab, name)((table, r"`$^$` ~ `_$\frac$`"), **QUICK.get(name, {}))
    frame, figure = result
    assert frame is result.table
    assert all(ax.get_title("left") and ax.get_xlabel() for ax in figure.axes)
    result.save(tmp_path / "figure.png", dpi=20)
    pyplot.close(figure)
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_the_fitted_squares_are_least():
    X, y = lab.population("gaussian", p=2).sample(12)
    table = lab.squares().table
    areas = [np.mean((y - a - b * X[:, 0]) ** 2) for a, b in table["intercept", "slope"].rows()]
    close(table["mean_area"], areas)
    close(table["slope", "intercept"].row(np.argmin(areas)), np.polyfit(X[:, 0], y, 1))


@pytest.mark.parametrize("name", ["skewed", "cubic", "heteroskedastic", "outliers"])
def test_gaussian_likelihood_is_least_squares_and_laplace_is_not(name):
    facts = lab.likelihood(name).facts
    assert facts["gaussian_distance"] < 1e-5
    assert facts["laplace_distance"] > 0.01


def test_each_line_is_best_under_its_own_loss():
    X, y = lab.population("skewed", p=2).sample(60)
    table = lab.losses().table
    r = np.abs([y - a - b * X[:, 0] for a, b in table["intercept", "slope"].rows()])
    scores = np.mean([r**2, r, r**4, np.exp(r), r > 0.5 + 1e-9, r > 1e-9], axis=2)
    close(scores.diagonal(), scores.min(axis=1))
    close(scores.diagonal(), table["mean_loss"])


def test_risk_splits_into_three_parts():
    X, y = lab.population("nonlinear", p=2).sample(20)
    slope, intercept = np.polyfit(X[:, 0], y, 1)
    parts = [1, 0.5, (intercept - 0.5) ** 2 + (slope - 1) ** 2]
    table = lab.approximation().table
    close([table["amount"], table["risk"]], [parts, np.cumsum(parts)])


def test_the_usual_sample_grows_until_it_meets_a_rare_value():
    assert lab.squares("rare_dummy").table["slope"][0] != 0


def test_moments_and_coefficients_converge_at_root_n():
    facts = lab.consistency(sizes=[50, 400, 3200], replicates=100).facts
    close(list(facts.values()), [-0.5] * 3, rtol=0, atol=0.05)


def test_regret_falls_as_one_over_n_and_is_estimated_within_15_percent():
    result = lab.regret(sizes=[50, 200, 1600], replicates=400)
    assert result.facts["slope"] == pytest.approx(-1, abs=0.07)
    assert result.table.filter(n=200)["ratio"].item() == pytest.approx(1, abs=0.15)
    assert result.facts["largest_advantage"] < 0
    assert result.facts["largest_rounding"] < 1e-13


def test_the_uniform_gap_bounds_the_others(tmp_path):
    result = lab.uniform(p=4, sizes=[50, 3000], replicates=60)
    table = result.table
    assert result.facts["bound_held"] == result.facts["fits_in_ball"] == 120
    assert result.facts["slope"] == pytest.approx(-0.5, abs=0.07)
    assert (table["supremum"] > table["gap_at_fit"]).all()
    result.save(tmp_path / "plane.png", dpi=20)
    assert lab.uniform(sizes=30, replicates=20, radius=0.01).facts["fits_in_ball"] == 0


def test_a_polynomials_true_risk_is_its_integral():
    population, risks = lab.population("wave", p=2), []
    for replicate in range(3):
        X, y = population.draw(generator(0, 25, replicate), 25)
        curve = Polynomial.fit(X[:, 0], y, 5)
        area = integrate.quad(lambda x, f=curve: (f(x) - x - 2 * np.sin(np.pi * x)) ** 2, -1, 1)
        risks.append(1 + area[0] / 2)
    close(lab.overfitting(degree=5, replicates=3).table["true"][-1], np.median(risks))


def test_the_parts_of_risk_are_known_and_estimated():
    table = lab.headroom("wave", n=1000, degree=3, replicates=12).table
    close([*table["noise"], *table["approximation"][:2]], [1, 1, 1, *[2 - 12 / np.pi**2] * 2], 1e-9)
    close(table["estimated_noise"], table["noise"], 0.05)
    close(table["estimated_approximation"], table["approximation"], 0, 0.05)
    # With nearly the right class and constant noise, the mean regret is about σ²p/n.
    close(table["estimated_regret"][2], 4 / 1000, 0.2)


def test_overfitting_opens_the_gap_and_ridge_closes_it():
    table = lab.overfitting(n=20, replicates=5).table
    cubic, last = table.row(2, named=True), table.row(-1, named=True)
    assert (table["training"].diff()[1:] <= 0).all()
    assert last["gap"] > cubic["gap"]
    assert last["true"] > 2 * max(cubic["true"], last["ridge_true"])
    assert last["gap_to_fit"] > 2 * last["gap_to_ridge"]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("squares", {"p": 3}, "one predictor"),
        ("squares", {"n": 2}, "sample size"),
        ("squares", {"population": "rare_dummy", "n": 4}, "same in every row"),
        ("regret", {"sizes": []}, "at least one"),
        ("regret", {"sizes": [50, 3]}, "sample size must be a whole number of at least 5"),
        ("regret", {"replicates": 1}, "replicates"),
        ("regret", {"replicates": 10**9}, "limit on replicates"),
        ("regret", {"seed": -1}, "seed"),
        ("regret", {"population": ({"x": [1, 2, 3], "y": [2, 4, 6]}, "y ~ x")}, "exactly"),
        ("uniform", {"radius": float("nan")}, "radius"),
        ("overfitting", {"degree": 99}, "limit on the degree"),
        ("overfitting", {"population": "rare_dummy"}, "only 2 values"),
        ("overfitting", {"population": "lognormal_x"}, "too heavy"),
        ("coverage", {"studies": "row"}, "A study must be one of"),
        ("coverage", {"sizes": 10}, "'comparisons' needs sample sizes of at least 15"),
    ],
)
def test_bad_options_are_refused_by_name(name, options, words):
    with pytest.raises(RiskfitError, match=words):
        getattr(lab, name)(**options)
