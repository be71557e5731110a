import numpy as np
import pytest
from oracles import exponential_fit, quantile_fit, smooth_fit
from scipy import optimize, special
from support import close, matrix, sample

import riskfit
from riskfit.solvers import newton


def arrays(n=60, scale=1, levels=3):
    table = sample(n, levels=levels)
    return matrix(table, "x", "g"), table["y"].to_numpy() * scale, table["w"].to_numpy()


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("loss", ["quartic", "huber", "huber:0.3"])
def test_no_optimiser_finds_less(loss, scale):
    X, y, w = arrays(scale=scale)
    model = riskfit.fit_arrays(X[:, 1:], y, loss=loss, weights=w)
    value = model.loss.value
    for other in (smooth_fit(X, y, value, w), quantile_fit(X, y, 0.5, w)):
        assert model.risk.training <= np.average(value(y - X @ other), weights=w) * (1 + 1e-12)
    slopes = w * model.loss.derivative(y - X @ model.coef)
    close(slopes @ X / (np.abs(slopes) @ np.abs(X)), np.zeros(4), atol=1e-8)


@pytest.mark.parametrize("scale", [1e-2, 1, 10])
def test_the_exponential_loss_is_least(scale):
    X, y, w = arrays(40, scale)
    model = riskfit.fit_arrays(X[:, 1:], y, loss="exponential", weights=w)
    other = special.logsumexp(np.abs(y - X @ exponential_fit(X, y, w)), b=w / w.sum())
    assert other - 1e-6 < np.log(model.risk.training) <= other + 1e-10


@pytest.mark.parametrize("scale", [1e3, 1e9])
def test_past_overflow_the_fit_is_nearly_the_minimax_one(scale):
    X, y, _ = arrays(scale=scale, levels=1)
    model, ones = riskfit.fit_arrays(X[:, 1:], y, loss="exponential"), np.ones((len(y), 1))
    sides = np.block([[X, -ones], [-X, -ones]])
    minimax = optimize.linprog([0, 0, 1], sides, np.append(y, -y) / scale, bounds=(None, None)).x
    close(model.coef / scale, minimax[:2], atol=5 / scale + 1e-9)
    total = lambda coef: special.logsumexp(np.abs(y - X @ coef))  # noqa: E731
    other = optimize.minimize(total, model.coef, method="Nelder-Mead", tol=1e-12).fun
    assert total(model.coef) <= other + 1e-9 + 1e-14 * other
    close(model.risk.on_training.log, total(model.coef) - np.log(len(y)), 1e-12)
    assert "exp(" in str(model).splitlines()[2]
    assert any("log scale" in note for note in model.notes)


def test_hubers_delta_comes_from_the_median_fit():
    X, y, _ = arrays(300)
    sizes = np.sort(np.abs(y - X @ quantile_fit(X, y, 0.5)))[4:]
    delta = riskfit.fit_arrays(X[:, 1:], y, loss="huber").loss.delta
    close(delta, 1.345 * np.median(sizes) / 0.67449, 0.007)


def test_hubers_one_step_is_close_to_leaving_each_row_out():
    X, y, _ = arrays(120, levels=1)
    model, residuals = riskfit.fit_arrays(X[:, 1:], y, loss="huber:1.5"), np.empty(120)
    for i in range(120):
        others = np.arange(120) != i
        residuals[i] = y[i] - X[i] @ smooth_fit(X[others], y[others], model.loss.value)
    close(model.risk.estimate, model.loss.value(residuals).mean(), 1e-3)


def test_a_fit_that_has_not_converged_is_refused(monkeypatch):
    monkeypatch.setattr(newton, "MOST_STEPS", 2)
    with pytest.raises(riskfit.RiskfitError, match="did not converge"):
        riskfit.fit("y ~ x", sample(), loss="quartic")
