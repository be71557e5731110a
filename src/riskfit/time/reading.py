"""Read a table in time: with each row's period as a key, and with the lags that formulas need."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from riskfit.design.feed import Job, View, some_rows
from riskfit.design.formula.expansion import Formula
from riskfit.design.terms.reading import PERIOD_MARK
from riskfit.tables.batch import Batch, Request
from riskfit.time.clock import ORIGIN, Clock
from riskfit.time.lagged import LaggedReader


@dataclass(frozen=True, slots=True)
class InTime(View):
    """Gives each row its period's key. It may keep only those `after` a time, or up to a `last`."""

    clock: Clock
    time: str
    after: float | None = None
    last: int | None = None

    def _is_needed(self, request: Request) -> bool:
        return self.time + PERIOD_MARK in request.keys or (self.after, self.last) != (None, None)

    def request(self, request: Request) -> Request:
        if not self._is_needed(request):
            return request
        columns = tuple(dict.fromkeys([*request.columns, self.time]))
        keys = tuple(name for name in request.keys if name != self.time + PERIOD_MARK)
        return replace(request, columns=columns, keys=keys)

    def batch(self, request: Request, batch: Batch) -> Batch:
        if not self._is_needed(request):
            return batch
        periods = self.clock.keys(batch, self.time, request.na)
        columns = {name: batch.columns[name] for name in request.columns}
        keys = {**batch.keys, self.time + PERIOD_MARK: periods}
        batch = replace(batch, columns=columns, keys=keys)
        if self.last is not None:
            return some_rows(batch, ((periods > 0) & (periods <= self.last)).nonzero()[0])
        if self.after is not None:
            rows = periods.nonzero()[0]
            times = self.clock.times_of(periods[rows].astype(np.int64))
            return some_rows(batch, rows[times > self.after])
        return batch


def after_origin(job: Job, clock: Clock) -> Job:
    """A job in time, on the rows that are later than a clock's origin."""
    assert isinstance(job.view, InTime)
    return replace(job, view=replace(job.view, after=float(clock.times_of(np.array([ORIGIN]))[0])))


def in_time(
    job: Job, formulas: Iterable[Formula], clock: Clock, time: str, series: str | None
) -> Job:
    """The same job, in which `time` gives periods and the formulas' lags are columns."""
    view = InTime(clock, time)
    if lags := {name: lag for formula in formulas for name, lag in formula.lags.items()}:
        reader = LaggedReader(job.table, lags, clock, time, series, job.runner.memory)
        table = replace(job.table, batches=reader.batches, local=True, columnar=False)
        return Job(table, replace(job.runner, client=None), view)
    return replace(job, view=view)


def clock_of(job: Job) -> Clock:
    assert isinstance(job.view, InTime)
    return job.view.clock


def until(job: Job, period: int) -> Job:
    """A job in time, on the rows up to and including a period."""
    assert isinstance(job.view, InTime)
    return replace(job, view=replace(job.view, last=period))
