"""Fused kernels, a sample and bounds spare a large fit its passes, and change no figure."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from riskfit.solvers.shapes import Linked, Pinball, Stretched
from support import close

import riskfit
from riskfit.fitting import pipeline
from riskfit.holdout import choice
from riskfit.losses import Huber, Logistic, Poisson, Predictions
from riskfit.solvers import fused, unpenalised, whitened
from riskfit.solvers.coordinates import WhitenedBlock

RESPONSES = {"logistic": "yes", "poisson": "count", "gamma": "amount", "huber:20": "y"}


def table(n):
    random = np.random.default_rng(1)
    a, b, far = random.normal(size=(3, n))
    linear = a - b / 2
    return pl.DataFrame(
        {
            "a": a,
            "b": b,
            "far": np.exp(far),
            "w": 7 * random.exponential(size=n),
            "level": random.integers(40, size=n).astype(str),
            "yes": random.random(n) < 1 / (1 + np.exp(-linear)),
            "count": random.poisson(np.exp(linear / 2)),
            "amount": random.gamma(2, np.exp(linear / 2)),
            "y": 1e4 + 30 * (linear + random.standard_t(2, n)),
        }
    )


def figures(model):
    risk = model.risk
    numbers = [risk.estimate, *risk.interval(), risk.training, risk.baseline, risk.regret]
    return np.concatenate([model.coef, model.tidy()["std_error"], numbers])


def without_shortcuts(monkeypatch):
    make = unpenalised.make_curvature
    monkeypatch.setattr(fused, "WIDEST", 0)
    monkeypatch.setattr(whitened, "sample_size", lambda *_: None)
    monkeypatch.setattr(unpenalised, "constant_by_rows", lambda *_: None)
    monkeypatch.setattr(
        unpenalised,
        "make_curvature",
        lambda *given: replace(make(*given), largest_shift=np.inf),
    )


def small_samples(monkeypatch):
    monkeypatch.setattr(whitened, "sample_size", lambda *_: 1000)


@pytest.mark.parametrize(("count", "width"), [(1, 1), (96, 3), (1001, 0), (1001, 11), (250, 13)])
@pytest.mark.parametrize(
    "shape",
    [
        Linked(Logistic(), 1.0),
        Linked(Poisson(), 1.0),
        Stretched(Huber(0.8), 0.5, 1.0, 0.5),
        Stretched(Huber(0.8), 0.5, 1.0, 2.0),
        Pinball(0.3, 2.0, 0.1),
    ],
)
def test_a_fused_pass_equals_the_python_losses(build, shape, count, width):
    random = np.random.default_rng(2)
    z, step = random.normal(size=(width, count)), random.normal(size=width) / 3
    residuals, targets = random.normal(size=(2, count))
    w, distances, observed = random.random((3, count))
    none = np.zeros((0, count))
    rows = WhitenedBlock(z, none, none, residuals, distances, targets, w, none, observed, targets)
    predictions = Predictions(observed, residuals - step @ z - 0.2, targets)
    values, slopes, curvatures, secants = shape.derivatives(predictions)
    c, scores = w * curvatures, w * abs(slopes)
    expected = [w @ values, c.sum(), c @ c, c @ distances, w @ slopes**2]
    expected += [max(scores * distances), max(c * distances), max(scores + c)]

    sums = fused.fused_sums(shape.kernel, rows, step, 0.01, 0.2)
    general, weights, response = shape.working(predictions, w, distances, 0.01)
    for own in (sums, general):
        close([getattr(own, name) for name in own.__slots__[:8]], expected, 1e-12)
    close(weights, w * (curvatures + 0.01 * secants), 1e-14)
    close(weights * response, w * slopes, 1e-14)
    close(sums.products[1:-1, 1:-1], np.tril(z * weights @ z.T), 1e-12, 1e-12)
    close(sums.products[-1, :-1], [w @ slopes, *(z @ (w * slopes))], 1e-12, 1e-12)
    close(sums.products[0, 0], weights.sum(), 1e-12)


@pytest.mark.parametrize("loss", RESPONSES)
@pytest.mark.parametrize(
    ("terms", "options"),
    [("a + b + far", {}), ("a + offset(b / 2)", {"weights": "w"}), ("a + level", {})],
)
def test_the_shortcuts_change_no_figure(monkeypatch, loss, terms, options):
    data, formula = table(20_001), f"{RESPONSES[loss]} ~ {terms}"
    small_samples(monkeypatch)
    quick = riskfit.fit(formula, data, loss=loss, **options)
    without_shortcuts(monkeypatch)
    close(figures(quick), figures(riskfit.fit(formula, data, loss=loss, **options)), 1e-9, 1e-11)


def test_leaving_rows_out_is_alike_on_every_build(build, monkeypatch):
    quick = riskfit.fit("yes ~ a + b", table(500), loss="logistic", weights="w")
    without_shortcuts(monkeypatch)
    general = riskfit.fit("yes ~ a + b", table(500), loss="logistic", weights="w")
    close(figures(quick), figures(general), 1e-11)


@pytest.mark.parametrize("loss", RESPONSES)
def test_an_ordinary_fit_takes_the_shortcuts(monkeypatch, loss):
    monkeypatch.delattr(choice, "_survey_shifts")
    monkeypatch.delattr(pipeline, "without_columns")
    assert riskfit.fit(f"{RESPONSES[loss]} ~ a + b", table(20_001), loss=loss).risk.estimate > 0


def test_the_bound_on_shifts_holds(monkeypatch):
    survey, found = choice._survey_shifts, []

    def hold_out(rows, solution, key):
        step = choice.one_step(solution.predictor, solution.curvature, key)
        found.append((survey(rows, step)[0], solution.curvature.largest_shift))
        return step

    monkeypatch.setattr(pipeline, "hold_out", hold_out)
    for loss, response in RESPONSES.items():
        riskfit.fit(f"{response} ~ a + far", table(8000), loss=loss, weights="w")
        riskfit.fit(f"{response} ~ a + level", table(8000), loss=loss)
    assert all(largest <= bound * (1 + 1e-9) for largest, bound in found)
    assert sum(bound < 1 for _, bound in found) >= 6


def test_hubers_delta_is_alike_in_any_blocks_and_budget(block_rows):
    data = table(132_000)
    held = riskfit.fit("y ~ a + far", data, loss="huber", weights="w")
    block_rows(30_000)
    streamed = riskfit.fit("y ~ a + far", data, loss="huber", weights="w", memory=1e6)
    assert streamed.loss == held.loss
    close(figures(streamed), figures(held))
    median = riskfit.fit("y ~ a + far", data, loss="absolute", weights="w")
    sizes = abs(data["y"].to_numpy() - median.predict(data))
    typical = np.quantile(sizes, 0.5, weights=data["w"].to_numpy(), method="inverted_cdf")
    close(held.loss.delta, 1.345 * typical / 0.67449, 0.005)


def test_a_sample_that_misses_the_events_does_no_harm(monkeypatch):
    data = table(20_001).with_columns(yes=pl.int_range(20_001) % 5000 == 17)
    small_samples(monkeypatch)
    quick = riskfit.fit("yes ~ a + b", data, loss="logistic")
    without_shortcuts(monkeypatch)
    close(figures(quick), figures(riskfit.fit("yes ~ a + b", data, loss="logistic")), 1e-8)
