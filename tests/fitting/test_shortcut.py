"""The fused passes of least squares give what the general route gives."""

from unittest.mock import Mock

import polars as pl
import pytest
from support import close, sample

import riskfit
from riskfit.holdout import measurement


def figures(model, table):
    risk, bounds = model.risk, model.predict_interval(table).select("lower", "upper").to_numpy()
    risks = [risk.n, risk.training, risk.baseline, risk.regret_bound(), *risk.interval()]
    return [*model.vcov.flat, *risks, *bounds.flat]


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x * g", "y ~ 0 + x + poly(z, 9, raw=TRUE)"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "vcov": "HC2"},
        {"cluster": "c"},
        {"cluster": "c", "weights": "w", "vcov": "CR1"},
    ],
)
def test_the_shortcut_equals_the_general_route(monkeypatch, block_rows, formula, options):
    block_rows(256)
    rare = pl.when(pl.int_range(900) == 5).then(pl.lit("rare")).otherwise("g")
    table = sample(900, levels=12).with_columns(g=rare)
    fused = riskfit.fit(formula, table, **options)
    declined = Mock(return_value=(None, {}))
    monkeypatch.setattr(measurement, "score_least_squares", declined)
    general = riskfit.fit(formula, table, **options)
    assert declined.called
    close(figures(general, table), figures(fused, table), 1e-9, 1e-13)
