"""The upper end of the risk's interval allows for losses beyond the largest that was met."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support import close, refits

import riskfit


def share_beyond(weighted_losses):
    """The manual's formula, from all the losses at once."""
    n = len(weighted_losses)
    k = min(n // 10, 20)
    largest = np.sort(weighted_losses)[::-1][: k + 1]
    normal = stats.chi2(1).isf((np.arange(k + 1) + 0.5) / n)
    index, usual = (np.log(top[:k] / top[k]).mean() for top in (largest, normal))
    excess = np.clip(10 * (index - usual * (1 + 1 / np.sqrt(k))), 0, 2)
    return largest[0] * np.expm1(excess) / weighted_losses.sum()


def heavy_rows(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 1))
    return x, x[:, 0] + rng.standard_t(2, n), rng.uniform(0.5, 2, n)


@pytest.mark.parametrize(("n", "size"), [(90, 1), (400, 1), (400, 2)])
def test_a_fit_has_the_tail_of_its_refits(n, size):
    (x, y, w), groups = heavy_rows(n), np.arange(n) // size
    risk = riskfit.fit_arrays(x, y, weights=w, cluster=groups if size > 1 else None).risk
    residuals = refits(np.column_stack([np.ones(n), x]), y, w, groups)[0]
    extra = share_beyond(np.bincount(groups, w * residuals**2)) * risk.estimate
    assert extra > 0
    for level in (0.8, 0.95):
        low, high = replace(risk, tail=0).interval(level)
        margin = np.hypot(high - risk.estimate, extra * (stats.gamma(1).isf((1 - level) / 2) - 1))
        close(risk.interval(level), [low, risk.estimate + extra + margin])


def test_new_rows_have_the_tail_of_their_losses_and_a_saved_model_keeps_its_own(tmp_path):
    model, (x, y, _) = riskfit.fit_arrays(*heavy_rows(300)[:2]), heavy_rows(100_000, 1)
    expected = share_beyond((y - model.predict(x)) ** 2)
    close([model.evaluate(x, y).tail, riskfit.assess(y, model.predict(x)).tail], [expected] * 2)
    model.save(tmp_path / "model.json")
    assert model.risk.tail > 0
    assert riskfit.load(tmp_path / "model.json").risk.interval() == model.risk.interval()


def test_heavy_tails_are_covered_and_normal_errors_pay_little():
    rng, zeros, covered, ratios = np.random.default_rng(0), np.zeros(200), [], []
    for _ in range(150):
        risk = riskfit.assess(rng.standard_t(5, 200), zeros, loss="quartic")
        covered.append([r.interval()[1] >= 25 for r in (replace(risk, tail=0), risk)])
        risk = riskfit.assess(rng.normal(size=200), zeros)
        ratios.append([np.ptp(r.interval()) for r in (replace(risk, tail=0), risk)])
    (before, after), (plain, extended) = np.mean(covered, axis=0), np.median(ratios, axis=0)
    assert before < 0.8 < 0.9 < after
    assert extended < 1.01 * plain


def test_losses_that_are_mostly_zero_or_few_or_not_steep():
    y = np.r_[np.zeros(197), 1.0, 2.0, 50.0]
    assert np.isfinite(riskfit.assess(y, np.zeros(200)).interval()).all()
    assert riskfit.assess(y[-9:], np.zeros(9)).tail == 0
    assert riskfit.assess(y, np.zeros(200), loss="absolute").tail == 0
