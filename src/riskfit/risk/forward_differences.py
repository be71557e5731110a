"""Paired differences between predictors' losses on later periods, from runs of those periods."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError
from riskfit.losses import Loss
from riskfit.passes.partition import Packed
from riskfit.passes.periods import Periods, periods_of
from riskfit.passes.rows import Rows
from riskfit.passes.sorting import sort_rows
from riskfit.risk.differences import Differences, Entrant, entrant_losses
from riskfit.risk.runs import MOST_RISK_RUNS, period_correlation


def forward_differences(
    rows: Rows, entrants: Sequence[Entrant], loss: Loss, periods: Periods, last: int = 0
) -> tuple[Differences, int]:
    """The differences, and their degrees of freedom, over the tested or the `last` periods.

    The runs suit the entrant whose errors are the most correlated. A standard error is that of the
    runs' mean differences, and no less than that of independent rows.
    """
    windows = sort_rows(
        rows.stream(partial(_scored, entrants, loss), "Comparing"), rows.runner.memory
    )
    count = sum(len(window[0]) for window in windows)
    if count < 2:
        raise RiskfitError("No later rows can be predicted by every model from the earlier ones.")
    correlations = (
        period_correlation((own, errors[k], weights) for own, weights, _, errors in windows)
        for k in range(len(entrants))
    )
    runs = periods.runs(
        min(found.runs(MOST_RISK_RUNS) for found in correlations), last or periods.tested
    )
    sizes = np.sum([runs.sums(own, weights) for own, weights, *_ in windows], axis=0)
    totals = np.sum(
        [runs.sums(own, losses * weights) for own, weights, losses, _ in windows], axis=0
    )
    risks = totals.sum(axis=1) / sizes.sum()
    best, units = int(risks.argmin()), int(np.count_nonzero(sizes))
    differences = (risks - risks[best])[:, None]
    by_run = (
        np.square(totals - totals[best] - differences * sizes).sum(axis=1)
        * units
        / max(units - 1, 1)
    )
    by_row = sum(
        np.square((losses - losses[best] - differences) * weights).sum(axis=1)
        for _, weights, losses, _ in windows
    )
    errors = np.sqrt(np.maximum(by_run, by_row * count / (count - 1))) / sizes.sum()
    return Differences(count, risks, errors), units - 1


def _scored(entrants: Sequence[Entrant], loss: Loss, rows: Any) -> Packed:
    """The period and weight of each row that all can predict, and each one's loss and error."""
    pairs = [(e, e.held_out(block)) for e, block in zip(entrants, rows.blocks(), strict=True)]
    losses = np.array([entrant_losses(entrant, loss, own) for entrant, own in pairs])
    errors = np.array([loss.errors(entrant.convert(own)) for entrant, own in pairs])
    weights, common = (
        entrants[0].predictor.scaling.row_weights(rows),
        ~np.isnan(losses).any(axis=0),
    )
    unit = min(entrant.predictor.scaling.response_unit for entrant in entrants)
    return periods_of(rows)[common], weights[common], losses[:, common], errors[:, common] / unit
