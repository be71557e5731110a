"""A user's own loss: fitted like the built-in ones, or refused with the reason."""

from types import SimpleNamespace

import numpy as np
import pytest
from oracles import Expectile, smooth_fit
from support import close, matrix, sample

import riskfit


def loss(value, derivative, curvature):
    return SimpleNamespace(value=value, derivative=derivative, curvature=curvature, name="mine")


def beyond(r):
    return np.sign(r) * np.maximum(np.abs(r) - 0.5, 0)


GOOD = {
    "expectile": Expectile(),
    "log cosh": loss(
        lambda r: np.logaddexp(r, -r) - np.log(2), np.tanh, lambda r: 1 - np.tanh(r) ** 2
    ),
    "pseudo-Huber": loss(
        lambda r: np.hypot(r, 1) - 1, lambda r: r / np.hypot(r, 1), lambda r: np.hypot(r, 1) ** -3
    ),
    "power 1.5": loss(
        lambda r: np.abs(r) ** 1.5,
        lambda r: 1.5 * np.sign(r) * np.abs(r) ** 0.5,
        lambda r: 0.75 * np.abs(r) ** -0.5,
    ),
    "dead zone": loss(
        lambda r: beyond(r) ** 2, lambda r: 2 * beyond(r), lambda r: 2 * (r * r > 0.25)
    ),
    "linex": loss(lambda r: np.expm1(r) - r, np.expm1, np.exp),
    "squared": loss(np.square, lambda r: 2 * r, lambda r: 2),
}


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("scale", [1, 30])
def test_no_optimiser_finds_less(name, scale):
    table, own = sample(80), GOOD[name]
    X, y = (
        matrix(table, "x", "g"),
        table["y"].to_numpy() * (scale if name != "linex" else scale**0.3),
    )
    model = riskfit.fit_arrays(X[:, 1:], y, loss=own)
    assert model.risk.training <= own.value(y - X @ smooth_fit(X, y, own.value)).mean() * (
        1 + 1e-10
    )


def test_a_square_has_the_errors_of_least_squares():
    table = sample()
    model, squares = (
        riskfit.fit("y ~ x + g", table, loss=GOOD["squared"]),
        riskfit.fit("y ~ x + g", table),
    )
    close(model.vcov, squares.vcov, 1e-8)
    close(model.risk.regret, squares.risk.regret)


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        (SimpleNamespace(value=np.square), "needs 'derivative', 'curvature'"),
        (loss(np.square, lambda r: r, lambda r: 1), "derivative that does not agree"),
        (loss(np.square, lambda r: 2 * r, lambda r: 1), "curvature that does not agree"),
        (loss(np.square, lambda r: -2 * r, lambda r: 2), "not convex"),
        (loss(np.abs, np.sign, np.zeros_like), "no curvature"),
        (loss(np.exp, np.exp, np.exp), "both sides"),
        (loss(lambda r: r * r - 1, lambda r: 2 * r, lambda r: 2), "negative"),
        (loss(lambda r: np.mean(r * r), lambda r: 2 * r, lambda r: 2), "one number for each"),
        (loss(np.square, lambda r: None, lambda r: 2), "one number for each"),
        (
            loss(lambda r: np.log1p(r * r), lambda r: 2 * r / (1 + r * r), np.ones_like),
            "not convex",
        ),
        (loss(lambda r: r if r > 0 else -r, np.sign, np.ones_like), "in an array.*truth value"),
        (np.square, "your own object"),
        ("custom:mine", "does not hold the code"),
    ],
)
def test_a_faulty_loss_is_refused_before_any_row_is_read(own, cause):
    with pytest.raises(riskfit.RiskfitError, match=cause):
        riskfit.fit("y ~ x", "no such file.csv", loss=own)


def test_a_subclass_is_fitted_by_its_own_methods():
    class Tilted(Expectile, riskfit.losses.Huber):
        pass

    table = sample()
    close(*(riskfit.fit("y ~ x", table, loss=own).coef for own in (Tilted(), Expectile())))
