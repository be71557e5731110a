"""Scored rows in order of period, from which come a risk by runs of periods, and a backtest."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from riskfit.arrays import Array, Floats, Integers, Keys
from riskfit.linalg.scaling import Scaling, unscaled
from riskfit.losses import Loss, Predictions
from riskfit.passes.block import SERIES, Block
from riskfit.passes.partition import Packed
from riskfit.passes.periods import Periods, Runs, find_periods, periods_of
from riskfit.passes.rows import Rows
from riskfit.passes.runner import Runner
from riskfit.passes.sorting import sort_rows
from riskfit.risk.estimate import Risk
from riskfit.risk.moments import LossMoments, loss_moments
from riskfit.risk.runs import MOST_RISK_RUNS, period_correlation, risk_from_runs
from riskfit.risk.scoring import Predict
from riskfit.spill import Store
from riskfit.threads import ordered_map

Columns = dict[str, Array]


class TimedRows(NamedTuple):
    """Rows in order of period. A row that was not predicted has NaN as its loss and its error.

    `linear` is the linear predictor, where that is not the response less the error.
    """

    periods: Integers
    weights: Floats
    response: Floats
    losses: Floats
    errors: Floats
    series: Keys | None = None
    linear: Floats | None = None
    offset: Floats | None = None

    def scored(self) -> "TimedRows":
        """The rows that were predicted."""
        missing = np.isnan(self.losses)
        first = len(missing) if missing.all() else int(missing.argmin())
        rows = ~missing if missing[first:].any() else slice(first, None)
        return TimedRows._make(None if own is None else own[rows] for own in self)


@dataclass(frozen=True, slots=True, eq=False)
class Timeline:
    """Windows of the `names` of `TimedRows`, with the moments of their losses.

    Where losses may overflow, the windows hold their logs.
    """

    loss: Loss
    scaling: Scaling
    names: tuple[str, ...]
    windows: Store[Packed]
    by_row: LossMoments
    threads: int | None

    def __iter__(self) -> Iterator[TimedRows]:
        for window in self.windows:
            rows = TimedRows(**dict(zip(self.names, window, strict=True)))
            if self.loss.logarithmic:
                rows = rows._replace(losses=np.exp(rows.losses - self.by_row.exponent))
            yield rows

    def totals(self, runs: Runs, values: Callable[[TimedRows], Iterable[Floats]]) -> Floats:
        """Each run's total weight of scored rows, and its weighted totals of their values."""

        def own(window: TimedRows) -> list[Floats]:
            rows = window.scored()
            weighted = (column * rows.weights for column in values(rows))
            return [runs.sums(rows.periods, column) for column in (rows.weights, *weighted)]

        return reduce(add, map(np.array, ordered_map(own, self, self.threads)))

    def risk(self, periods: Periods, last: int) -> Risk:
        """From runs of the `last` so many periods, whose number suits the errors' correlation."""
        unit, scored = self.scaling.response_unit, map(TimedRows.scored, self)
        found = period_correlation((x.periods, x.errors / unit, x.weights) for x in scored)
        runs = periods.runs(found.runs(MOST_RISK_RUNS), last)
        return risk_from_runs(self.loss, self.by_row, self.totals(runs, lambda x: [x.losses]))


def timed_rows(
    loss: Loss, scaling: Scaling, block: Block, predictions: Predictions
) -> tuple[Columns, LossMoments]:
    """A block's share of a timeline."""
    with np.errstate(over="ignore", divide="ignore"):
        losses, exponent = loss.scaled_losses(predictions)
        stored = np.log(losses) + exponent if loss.logarithmic else losses
    columns = {
        "periods": periods_of(block),
        "weights": scaling.row_weights(block),
        "response": np.ascontiguousarray(predictions.response),
        "losses": stored,
        "errors": loss.errors(predictions),
        "series": block.keys.get(SERIES),
        "linear": None if predictions.targets is None else predictions.values,
        "offset": predictions.offset,
    }
    moments = loss_moments(losses, scaling.weights(block), exponent)
    return {name: own for name, own in columns.items() if own is not None}, moments


def make_timeline(
    loss: Loss, scaling: Scaling, shares: Iterable[tuple[Columns, LossMoments]], runner: Runner
) -> Timeline:
    names: dict[str, Any] = {}
    moments = []

    def blocks() -> Iterator[Packed]:
        for columns, own in shares:
            names.update(dict.fromkeys(columns))
            moments.append(own)
            yield tuple(columns.values())

    windows = sort_rows(blocks(), runner.memory)
    by_row = reduce(LossMoments.merge, moments)
    return Timeline(loss, scaling, tuple(names), windows, by_row, runner.threads)


def later_rows_risk(rows: Rows, loss: Loss, predict: Predict) -> Risk:
    """The risk of predictions for rows in time that played no part in them."""
    scaling, periods = rows.first(partial(unscaled, rows.layout)), find_periods(rows)
    shares = rows.stream(partial(_share, loss, scaling, predict), "Scoring")
    return make_timeline(loss, scaling, shares, rows.runner).risk(periods, periods.count)


def _share(
    loss: Loss, scaling: Scaling, predict: Predict, block: Block
) -> tuple[Columns, LossMoments]:
    return timed_rows(loss, scaling, block, predict(block))
