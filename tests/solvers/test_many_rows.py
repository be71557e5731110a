"""A fused kernel, a sample and bounds spare a large fit its passes, and change no figure."""

import numpy as np
import polars as pl
import pytest
from support import close

import riskfit
from riskfit import _native, thresholds
from riskfit.holdout import splits
from riskfit.linalg.predictor import as_predictor
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Huber, Logistic, Poisson, Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import EVERYTHING
from riskfit.solvers import problem
from riskfit.solvers.elimination import Categories
from riskfit.solvers.smoothing import Linked, Pinball, Stretched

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
    step = splits.one_step
    monkeypatch.setattr(thresholds, "FUSED_COLUMNS", -1)
    monkeypatch.setattr(thresholds, "SAMPLE_ROWS", 1 << 60)
    monkeypatch.setattr(splits, "one_step", lambda *given: (*step(*given)[:2], False))
    monkeypatch.delattr(_native, "newton_pass")


def small_samples(monkeypatch):
    monkeypatch.setattr(thresholds, "SAMPLE_ROWS", 1000)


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
    z, step = random.normal(size=(width, count)), random.normal(size=width + 1) / 3
    response, (w, observed) = random.normal(size=count), random.random((2, count))
    scaling = Scaling(0, np.zeros(width + 1), np.ones(width + 1), 1.0, False, True)
    block = Block(count, list(z), response, None, [], w, observed=observed)
    z = np.vstack([np.ones(count), z])
    predictions = Predictions(observed, response - step @ z, response)
    values, slopes, curvatures, secants = shape.derivatives(predictions, block)[:4]
    c, weights = w * curvatures, w * (curvatures + 0.01 * secants)

    point = problem.Point(shape, as_predictor(scaling, np.append(-step, 1)), EVERYTHING, 0.01)
    fused = point._fused(shape.kernel, problem._packed(scaling, block))
    general = point.sums(Categories((), np.zeros(1, int), True), False, block)
    for own in (fused, general):
        close(own.totals[:4], [w @ values, c.sum(), c @ c, w @ slopes**2], 1e-12)
        close(own.products.matrix[0, :-1, :-1], np.tril(z * weights @ z.T), 1e-12, 1e-12)
        close(own.products.matrix[0, -1, :-1], z @ (w * slopes), 1e-12, 1e-12)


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
    small_samples(monkeypatch)
    monkeypatch.delattr(splits, "_step_doubts")
    sums, fused, sizes, kernel_sizes = problem.Point.sums, problem.Point._fused, [], []
    monkeypatch.setattr(problem.Point, "sums", lambda *x: sizes.append(x[-1].size) or sums(*x))
    monkeypatch.setattr(
        problem.Point, "_fused", lambda *x: kernel_sizes.append(x[-1].size) or fused(*x)
    )
    riskfit.fit(f"{RESPONSES[loss]} ~ a + b", table(20_001), loss=loss)
    assert sizes[0] < 2000 and 20_001 in sizes
    assert bool(kernel_sizes) == (loss != "gamma")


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
