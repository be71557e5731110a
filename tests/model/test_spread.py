"""Intervals and expected losses that follow the size of the error, against known populations."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import riskfit
from riskfit import thresholds
from riskfit.design.terms.blocks import design_reading
from riskfit.fitting.spread import _root
from riskfit.model.new_rows import each_encoded, open_rows
from riskfit.model.spread import expected_losses

pytestmark = pytest.mark.filterwarnings("error")


def table(n, seed):
    """The noise follows g and z, which the mean does not."""
    random = np.random.default_rng(seed)
    x, z, g = random.normal(size=n), random.random(n), np.resize(list("abcd"), n)
    sd = np.where(g == "a", 3.0, 1.0) * np.exp(z)
    columns = {"x": x, "z": z, "g": g, "t": np.arange(n) // 4, "sd": sd}
    return pl.DataFrame(columns | {"y": x + sd * random.normal(size=n)})


TRAIN, NEW = table(3000, 0), table(4000, 1)


def coverage(model, rows, truth, **options):
    ends = model.predict_interval(rows, 0.9, **options)
    return (truth.cdf(ends["upper"].to_numpy()) - truth.cdf(ends["lower"].to_numpy())).mean()


def normal_coverage(model, rows):
    return coverage(model, rows, stats.norm(rows["x"], rows["sd"]))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z + g", {"spread": True}),
        ("y ~ x + poly(z, 2) | g", {"spread": True, "loss": "huber"}),
        ("y ~ x + z + g", {"flexible": True}),
        ("y ~ x + z", {"time": "t", "series": "g"}),
    ],
)
def test_each_segment_is_covered_and_the_file_keeps_that(formula, options, tmp_path):
    model = riskfit.fit(formula, TRAIN, **options)
    for segment in (pl.col("g") == "a", pl.col("g") == "b", pl.col("z") > 0.8, pl.col("z") < 0.2):
        assert normal_coverage(model, NEW.filter(segment)) == pytest.approx(0.9, abs=0.035)
    assert "largest where g is a" in str(model)
    model.save(tmp_path / "model.json")
    loaded = riskfit.load(tmp_path / "model.json")
    assert loaded.predict_interval(NEW).equals(model.predict_interval(NEW))
    assert str(loaded) == str(model)


def test_it_can_be_turned_off_and_a_sample_serves(monkeypatch):
    noisy = NEW.filter(g="a")
    off = riskfit.fit("y ~ x + z", TRAIN, time="t", series="g", spread=False)
    assert normal_coverage(off, noisy) < 0.75
    monkeypatch.setattr(thresholds, "SPREAD_ROWS", 750)
    model = riskfit.fit("y ~ x + z + g", TRAIN, spread=True)
    assert normal_coverage(model, noisy) == pytest.approx(0.9, abs=0.04)
    # The sample is too small for this level, and all the rows are not.
    assert model.predict_interval(noisy, 0.999)["upper"].is_finite().all()


def test_rows_with_gaps_new_levels_or_no_series_still_get_an_answer():
    model = riskfit.fit("y ~ x + z", TRAIN, time="t", series="g")
    rows = {"x": [0, 0, 0, 0, None], "z": [0.5] * 5, "g": ["a", "b", "new", None, "a"]}
    a, b, new, gap, none = model.predict_interval(rows)["upper"]
    assert a > new == gap > b and none is None
    assert model.predict_interval({"x": [0], "z": [0.5]})["upper"][0] == new
    assert model.predict_interval({"x": [None], "z": [0.5]})["upper"][0] is None


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_an_interval_follows_the_rows_own_trials_or_exposure(loss):
    random = np.random.default_rng(0)
    x, w = random.normal(size=8000), random.choice([10, 500], 8000, p=[0.1, 0.9])
    mean = special.expit(0.5 * x)
    counts = random.binomial(w, mean) if loss == "logistic" else random.poisson(w * np.exp(x / 2))
    rows = pl.DataFrame({"x": x, "w": w, "y": counts / w})
    model = riskfit.fit("y ~ x", rows[:2000], loss=loss, weights="w")
    for own in rows[2000:].partition_by("w"):
        ends = model.predict_interval(own, 0.9)
        assert own["y"].is_between(ends["lower"], ends["upper"]).mean() == pytest.approx(
            0.9, abs=0.04
        )
    # A row whose weight is unknown gets the interval of all the rows.
    few, many, gap = model.predict_interval({"x": [0] * 3, "w": [10, 500, None]})["upper"]
    assert few > gap > many and gap == model.predict_interval({"x": [0]})["upper"][0]


def expected(model, rows):
    reading = design_reading(model.design, None, response=False)
    with open_rows(model, rows, []) as job:
        found = each_encoded(
            job, model.design, reading, False, None, lambda x: expected_losses(model, x)
        )
        return np.concatenate(list(found))


@pytest.mark.parametrize(("loss", "power", "factor"), [("squared", 2, 1), ("absolute", 1, 0.798)])
def test_the_expected_loss_is_the_true_one(loss, power, factor):
    model = riskfit.fit("y ~ x + z + g", TRAIN, loss=loss, spread=True)
    assert expected(model, TRAIN).mean() == pytest.approx(model.risk.estimate)
    for rows in (NEW.filter(g="a"), NEW.filter(pl.col("g") != "a", pl.col("z") < 0.5)):
        truth = factor * (rows["sd"] ** power).mean()
        assert expected(model, rows).mean() == pytest.approx(truth, rel=0.1)
    assert np.isnan(expected(riskfit.fit("y ~ x", TRAIN), NEW)).all()


def test_a_flexible_probability_has_the_binomial_interval(monkeypatch, tmp_path):
    """Each level has so many rows that pooling hardly shrinks it."""
    g, p = np.repeat(list("abcdefghijkl"), 500), np.linspace(0.2, 0.8, 12)
    rows = {"g": g, "y": np.arange(6000) % 500 < 500 * p.repeat(500)}

    def ratios():
        riskfit.fit("y ~ g", rows, loss="logistic", flexible=True).save(tmp_path / "model.json")
        ends = riskfit.load(tmp_path / "model.json").predict_interval({"g": g[::500]}, kind="mean")
        return (ends["upper"] - ends["lower"]).to_numpy() / (2 * 1.96 * np.sqrt(p * (1 - p) / 500))

    np.testing.assert_allclose(ratios(), 1, rtol=0.02)
    with monkeypatch.context() as eliminated:
        eliminated.setattr(thresholds, "CODED_LEVELS", 2)
        np.testing.assert_allclose(ratios(), 1, rtol=0.02)
    monkeypatch.setattr(thresholds, "COVARIANCE_ROOTS", 8)
    assert np.ptp(found := ratios()) > 0.1 and np.mean(found**2) == pytest.approx(1, abs=0.05)


def test_smearing_does_not_follow_groups_that_differ_in_no_pattern():
    """Each value of x has a mean of its own about the line, as rows of one family would."""
    random = np.random.default_rng(0)
    x = np.repeat(np.linspace(0, 2, 16), 400)
    y = np.exp(x + np.repeat(random.normal(0, 0.25, 16), 400) + random.normal(size=len(x)))
    model, grid = riskfit.fit("log(y) ~ x", {"x": x, "y": y}), {"x": np.linspace(0, 2, 50)}
    slopes = np.diff(np.log(model.predict(grid, scale="response"))) / np.diff(model.predict(grid))
    assert slopes.min() > 0.6 and slopes.max() < 1.4


def test_the_errors_size_does_not_depend_on_how_the_rows_are_cut(block_rows):
    random = np.random.default_rng(0)
    x, g = random.uniform(1, 5, 400), random.integers(0, 60, 400)
    table, ends = {"x": x, "g": g, "y": x + x * random.normal(size=400)}, []
    for size in (400, 64):
        block_rows(size)
        model = riskfit.fit("y ~ x + C(g)", table, spread=True)
        ends.append(model.predict_interval(table).select("lower", "upper").to_numpy())
    np.testing.assert_allclose(*ends, rtol=1e-7)


def test_columns_that_combine_as_never_before_get_no_absurd_interval(tmp_path):
    """The noise follows the small gap between a and b, and its largest deviation is e."""
    random = np.random.default_rng(0)
    a, gap, noise = random.random(2000), random.uniform(-1, 1, 2000), random.normal(size=2000)
    rows = {"a": a, "b": a + gap / 10, "y": np.exp(gap) * noise}
    riskfit.fit("y ~ a + b", rows, spread=True).save(tmp_path / "model.json")
    ends = riskfit.load(tmp_path / "model.json").predict_interval({"a": [0, 1], "b": [1, 0]})
    deviations = (ends["upper"] - ends["lower"]).to_numpy() / (2 * 1.96)
    np.testing.assert_allclose(np.log(deviations), [1, -1], atol=0.5)


@pytest.mark.parametrize("variances", [[3, 2, 1], [3, 0, 0], [3, 1e-9, -1], [0, 0, 0]])
def test_a_covariance_has_a_root_even_if_singular_or_negative(variances):
    axes = stats.ortho_group.rvs(3, random_state=0)
    root = _root(axes * variances @ axes.T)
    np.testing.assert_allclose(root @ root.T, axes * np.maximum(variances, 0) @ axes.T, atol=1e-10)
