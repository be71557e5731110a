"""Scored rows in order of period, and a risk from runs of them that are nearly independent."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import isnan, nan
from operator import add
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from riskfit.arrays import Floats, Integers, Keys
from riskfit.errors import RiskfitError
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling, unscaled
from riskfit.losses import Family, Loss, Predictions
from riskfit.losses.family import bounded
from riskfit.passes.block import SERIES, Block
from riskfit.passes.partition import Packed, sort_rows
from riskfit.passes.rows import Rows
from riskfit.passes.runner import Merge, merge_each
from riskfit.risk.bands import Bands
from riskfit.risk.differences import ComparedFit, Differences, compared_losses
from riskfit.risk.estimate import Risk, make_risk
from riskfit.risk.moments import LossMoments, Mean, kept_losses, kept_moments
from riskfit.risk.scoring import Predict, predictions_of
from riskfit.risk.statistics import NeighbourSums, neighbour_sums
from riskfit.spill import Store
from riskfit.threads import ordered_map
from riskfit.time.lagged import History
from riskfit.time.periods import Periods, Runs, find_periods, period_sums, periods_of

FEWEST_RUNS, MOST_RISK_RUNS = 4, 30
LARGEST_CORRELATION = 0.97
# Summarises a block, given its predictions. It must pickle.
Beside: TypeAlias = Callable[[Block, Predictions], Sequence[Any]]


@dataclass(frozen=True, slots=True)
class PeriodCorrelation:
    """The lag-1 correlation of `count` periods' mean residuals, and whether a test finds one."""

    count: int
    value: float
    is_clear: bool

    def runs(self, most: float) -> int:
        """m(1 - r)/(5(1 + r)) for m periods, with r kept within 0 and 0.97, and at least 4."""
        r = 0.0 if isnan(self.value) else min(max(self.value, 0.0), LARGEST_CORRELATION)
        return max(int(min(self.count * (1 - r) / (5 * (1 + r)), most)), FEWEST_RUNS)


def period_correlation(windows: Iterable[Packed]) -> PeriodCorrelation:
    """From windows of periods in order, with residuals in scaled units, and weights."""
    parts, centre = [], None
    for periods, means, weights in (window for window in windows if len(window[0])):
        if (periods[1:] == periods[:-1]).any():
            means = np.divide(*period_sums(periods, np.array([means * weights, weights]))[1])
        centre = means.mean() if centre is None else centre
        parts.append(neighbour_sums(means - centre, None))
    if not parts:
        return PeriodCorrelation(0, nan, False)
    sums = reduce(NeighbourSums.merge, parts)
    mean = sums.total / sums.count
    products = sums.products - mean * (sums.total + mean - sum(sums.ends))
    squares = sums.squares - mean * sums.total
    value = products / squares if squares > 1e-24 * sums.count else nan
    return PeriodCorrelation(sums.count, value, not isnan(sums.correlation()))


def residual_correlation(rows: Rows, loss: Loss, predictor: Predictor) -> PeriodCorrelation:
    """The correlation of a predictor's residuals from period to period, in one pass."""
    blocks = rows.stream(partial(_residuals, loss, predictor), "Ordering the periods")
    return period_correlation(sort_rows(blocks, rows.runner.memory))


def _residuals(loss: Loss, predictor: Predictor, block: Block) -> Packed:
    residuals = loss.errors(predictions_of(predictor, block)) / predictor.scaling.response_unit
    return periods_of(block), residuals, predictor.scaling.row_weights(block)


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

    def cell_means(self) -> tuple[Integers, Keys | None, Floats]:
        """One mean for each series in each period. Each series' periods stay in order."""
        order = slice(None) if self.series is None else self.series.argsort(kind="stable")
        periods, weights, response = self.periods[order], self.weights[order], self.response[order]
        series, firsts = None, np.append(True, periods[1:] != periods[:-1])
        if self.series is not None:
            series = self.series[order]
            firsts[1:] |= series[1:] != series[:-1]
        if firsts.all():
            return periods, series, response[None]
        totals, sums = period_sums(firsts.cumsum(), np.array([weights, weights * response]))[1]
        return periods[firsts], None if series is None else series[firsts], (sums / totals)[None]


@dataclass(frozen=True, slots=True, eq=False)
class Timeline:
    """Windows of `TimedRows`, with the moments of their losses.

    They hold a matrix of no rows for what is None and, where losses may overflow, their logs.
    """

    loss: Loss
    scaling: Scaling
    windows: Store[Packed]
    by_row: LossMoments
    threads: int | None

    def __iter__(self) -> Iterator[TimedRows]:
        for window in self.windows:
            rows = TimedRows._make(own if own.ndim == 1 else None for own in window)
            yield rows._replace(losses=self.by_row.relative(self.loss, rows.losses))

    def totals(self, runs: Runs, values: Callable[[TimedRows], Iterable[Floats]]) -> Floats:
        """Each run's total weight of scored rows, and its weighted totals of their values."""

        def own(window: TimedRows) -> list[Floats]:
            rows = window.scored()
            weighted = (column * rows.weights for column in values(rows))
            return [runs.sums(rows.periods, column) for column in (rows.weights, *weighted)]

        return reduce(add, map(np.array, ordered_map(own, self, self.threads)))

    def risk(self, periods: Periods, last: int) -> Risk:
        """From runs of the `last` so many periods. Its interval is at least that for rows."""
        unit, scored = self.scaling.response_unit, map(TimedRows.scored, self)
        found = period_correlation((x.periods, x.errors / unit, x.weights) for x in scored)
        totals = self.totals(periods.runs(found.runs(MOST_RISK_RUNS), last), lambda x: [x.losses])
        rows, by_run = make_risk(self.loss, self.by_row), self.by_row.of_clusters(totals)
        if by_run.count < 2:
            return rows
        runs = make_risk(self.loss, by_run, clustered_rows=self.by_row.count)
        trials = float(np.fmin(runs.trials, rows.trials)) if runs.spread > 0 else rows.trials
        spread, tail = float(np.fmax(runs.spread, rows.spread)), max(runs.tail, rows.tail)
        return replace(runs, spread=spread, tail=tail, trials=trials)

    def last_value_loss(self, horizon: int) -> Mean:
        """That of repeating each series' latest response of at least `horizon` periods ago.

        Where a series has several rows in a period, its value then is their weighted mean.
        """
        loss, history, moments = self.loss, History(horizon), []
        for window in self:
            history.add(*window.cell_means())
            rows = window.scored()
            (last,) = history.latest(rows.periods - horizon, rows.series)
            try:
                with np.errstate(over="ignore"):
                    repeated = loss.predictions(rows.response, last)
                moments.append(kept_moments(loss, kept_losses(loss, repeated), rows.weights))
            except RiskfitError:
                # Under a loss with a link, a last value of 0 is certain, and may be wrong.
                return Mean(np.inf)
        return reduce(LossMoments.merge, moments).average


def make_timeline(
    rows: Rows,
    loss: Loss,
    scaling: Scaling,
    predict: Predict,
    beside: Beside | None = None,
    merges: Sequence[Merge[Any]] = (),
) -> tuple[Timeline, list[Any]]:
    """In one pass, with any other summaries of the predictions `beside` it."""
    merge, totals = merge_each(LossMoments.merge, *merges), list[Any]()

    def blocks() -> Iterator[Packed]:
        score = partial(_scored_block, loss, scaling, predict, beside)
        for columns, sums in rows.stream(score, "Scoring"):
            totals[:] = merge(totals, sums) if totals else sums
            yield columns

    windows = sort_rows(blocks(), rows.runner.memory)
    return Timeline(loss, scaling, windows, totals[0], rows.runner.threads), totals[1:]


def _scored_block(
    loss: Loss, scaling: Scaling, predict: Predict, beside: Beside | None, block: Block
) -> tuple[Packed, list[Any]]:
    own, none = predict(block), np.zeros((0, block.size))
    losses, response = kept_losses(loss, own), np.ascontiguousarray(own.response)
    known = periods_of(block), scaling.row_weights(block), response, losses, loss.errors(own)
    others = block.keys.get(SERIES), None if own.targets is None else own.values, own.offset
    sums = [kept_moments(loss, losses, scaling.weights(block))]
    sums += beside(block, own) if beside else ()
    return (*known, *(none if column is None else column for column in others)), sums


def later_rows_risk(rows: Rows, loss: Loss, predict: Predict, last: int = 0) -> Risk:
    """The risk of predictions for unseen rows in time, in all periods or the `last` so many."""
    scaling, periods = rows.first(partial(unscaled, rows.layout)), find_periods(rows)
    return make_timeline(rows, loss, scaling, predict)[0].risk(periods, last or periods.count)


def forward_differences(
    rows: Rows, fits: Sequence[ComparedFit], loss: Loss, periods: Periods, last: int = 0
) -> tuple[Differences, int]:
    """The differences, and their degrees of freedom, over the tested or the `last` periods.

    The runs suit the fit whose errors are the most correlated. A standard error is that of the
    runs' mean differences, and no less than that of independent rows.
    """
    windows = sort_rows(rows.stream(partial(_scored, fits, loss), "Comparing"), rows.runner.memory)
    count = sum(len(window[0]) for window in windows)
    if count < 2:
        raise RiskfitError("No later rows can be predicted by every model from the earlier ones.")
    correlations = (
        period_correlation((own, errors[k], weights) for own, weights, _, errors in windows)
        for k in range(len(fits))
    )
    fewest = min(found.runs(MOST_RISK_RUNS) for found in correlations)
    runs = periods.runs(fewest, last or periods.tested)
    sizes = reduce(add, (runs.sums(own, weights) for own, weights, *_ in windows))
    totals = reduce(add, (runs.sums(own, losses * weights) for own, weights, losses, _ in windows))
    risks = totals.sum(axis=1) / sizes.sum()
    best, units = int(risks.argmin()), int(np.count_nonzero(sizes))
    differences = (risks - risks[best])[:, None]
    by_run = np.square(totals - totals[best] - differences * sizes).sum(axis=1)
    by_run *= units / max(units - 1, 1)
    by_row = sum(
        np.square((losses - losses[best] - differences) * weights).sum(axis=1)
        for _, weights, losses, _ in windows
    )
    errors = np.sqrt(np.maximum(by_run, by_row * count / (count - 1))) / sizes.sum()
    return Differences(count, risks, errors), units - 1


def _scored(fits: Sequence[ComparedFit], loss: Loss, rows: Any) -> Packed:
    """The period and weight of each row that all can predict, and each one's loss and error."""
    pairs = [(e, e.held_out(block)) for e, block in zip(fits, rows.blocks(), strict=True)]
    losses = np.array([compared_losses(fit, loss, own) for fit, own in pairs])
    errors = np.array([loss.errors(fit.convert(own)) for fit, own in pairs])
    weights, common = fits[0].predictor.scaling.row_weights(rows), ~np.isnan(losses).any(axis=0)
    unit = min(fit.predictor.scaling.response_unit for fit in fits)
    return periods_of(rows)[common], weights[common], losses[:, common], errors[:, common] / unit


MOST_POINTS = 1000
BAND_LEVEL = 0.9


@dataclass(frozen=True, slots=True, eq=False)
class Backtest:
    """Weighted means for each period, or for each run of them, at the first one's time.

    Where rows were forecast, all cover those rows alone. Elsewhere only `actual` is known.
    `lower` and `upper` are those of a single row's interval.
    `end` is the time of the last period.
    """

    times: Floats
    actual: Floats
    forecast: Floats
    lower: Floats
    upper: Floats
    loss: Floats
    end: float


def make_backtest(
    timeline: Timeline, periods: Periods, bands: Bands, times_of: Callable[[Integers], Floats]
) -> Backtest:
    runs, loss = periods.runs(MOST_POINTS), timeline.loss
    sums = ([runs.sums(x.periods, x.weights * own) for own in (x.response, 1.0)] for x in timeline)
    every = np.divide(*reduce(add, map(np.array, sums)))
    weights, *totals = timeline.totals(runs, partial(_values, loss))
    with np.errstate(invalid="ignore"):
        actual, losses, linear, *rest = np.array(totals) / weights
        family = loss if isinstance(loss, Family) else None
        forecast = rest.pop(0) if family else linear
        offsets = bands.offsets(BAND_LEVEL).at(np.nan_to_num(linear - sum(rest)))
        ends = family.bounds(family.linear(forecast), offsets) if family else linear + offsets
    actual = np.where(weights > 0, actual, every)
    losses = np.array([float(timeline.by_row.as_mean(own)) for own in losses])
    end = float(times_of(periods.at(np.array([periods.count - 1])))[0])
    return Backtest(times_of(runs.starts), actual, forecast, ends[0], ends[1], losses, end)


def _values(loss: Loss, rows: TimedRows) -> Iterator[Floats]:
    """The response, the loss, the linear predictor, any mean by a link, and any offset."""
    linear = rows.response - rows.errors if rows.linear is None else rows.linear
    yield from (rows.response, rows.losses, linear)
    if isinstance(loss, Family):
        yield loss.mean(bounded(linear))
    if rows.offset is not None:
        yield rows.offset
