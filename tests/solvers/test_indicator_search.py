import numpy as np
import pytest
from oracles import fewest_misses
from support import close

import riskfit


@pytest.mark.parametrize("tolerance", [0, 0.4, 1.0])
@pytest.mark.parametrize(
    ("n", "columns", "whole", "weighted"),
    [
        (60, 2, False, False),
        (25, 2, True, False),
        (20, 2, False, True),
        (30, 1, True, True),
        (9, 0, True, False),
    ],
)
def test_small_problems_equal_brute_force(n, columns, whole, weighted, tolerance):
    random = np.random.default_rng(n)
    X = random.normal(size=(n, columns)) * 2
    y = X.sum(axis=1) + random.standard_t(2, n)
    X, y = (X.round(), y.round()) if whole else (X, y)
    w = random.uniform(0.1, 3, n) if weighted else None
    loss = f"threshold:{tolerance}" if tolerance else "mismatch"
    model = riskfit.fit_arrays(X, y, loss=loss, weights=w)
    close(model.risk.training, fewest_misses(np.column_stack([np.ones(n), X]), y, tolerance, w))
    assert "is proved optimal" in " ".join(model.notes)
    if tolerance and not whole:
        misses = np.abs(y - model.predict(X)) > tolerance
        close(np.average(misses, weights=w), model.risk.training)


@pytest.mark.parametrize("columns", [1, 5])
@pytest.mark.parametrize("tolerance", [0, 0.2])
def test_a_planted_line_is_found_among_a_broader_decoy(columns, tolerance):
    random = np.random.default_rng(columns)
    X = random.normal(size=(10_000, columns))
    line, planted = 1 + X.sum(axis=1), random.random(10_000) < 0.4
    decoy = 8 - 2 * X[:, 0] + 3 * random.normal(size=10_000)
    y = np.where(planted, line + tolerance * random.uniform(-1, 1, 10_000), decoy)
    model = riskfit.fit_arrays(X, y, loss=f"threshold:{tolerance}" if tolerance else "mismatch")
    close(model.coef, np.ones(columns + 1), 1e-12, tolerance / 20)
    assert model.risk.training <= (np.abs(y - line) > tolerance + 1e-12).mean() + 1e-12
    assert "not proved optimal" in model.notes[0]


def test_the_search_does_not_see_the_rows_that_it_holds_out():
    random = np.random.default_rng(0)
    model = riskfit.fit_arrays(random.normal(size=(80, 5)), random.normal(size=80), loss="mismatch")
    assert (model.risk.training, model.risk.estimate) == (pytest.approx(74 / 80), 1)
    assert "nothing to find" in model.notes[0]


def test_a_response_of_mostly_zeros_is_matched():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(400, 3)), np.maximum(random.normal(size=400) - 0.5, 0)
    risk = riskfit.fit_arrays(X, y, loss="mismatch").risk
    close([risk.training, risk.estimate, risk.baseline], [(y > 0).mean()] * 3)


def test_a_sample_past_the_budget_is_refused():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(20_000, 30)), random.normal(size=20_000)
    with pytest.raises(riskfit.RiskfitError, match="memory=6e6"):
        riskfit.fit_arrays(X, y, loss="threshold:1", memory=1e6)
