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
    """Gives each row the key of its period. Rows after the `last` are left out."""

    clock: Clock
    time: str
    last: int | None = None

    def request(self, request: Request) -> Request:
        if (key := self.time + PERIOD_MARK) not in request.keys and self.last is None:
            return request
        columns = tuple(dict.fromkeys([*request.columns, self.time]))
        keys = tuple(name for name in request.keys if name != key)
        return replace(request, columns=columns, keys=keys)

    def batch(self, request: Request, batch: Batch) -> Batch:
        if (key := self.time + PERIOD_MARK) not in request.keys and self.last is None:
            return batch
        periods = self.clock.keys(batch, self.time, request.na)
        columns = {name: batch.columns[name] for name in request.columns}
        batch = replace(batch, columns=columns, keys={**batch.keys, key: periods})
        if self.last is None:
            return batch
        return some_rows(batch, ((periods > 0) & (periods <= self.last)).nonzero()[0])


@dataclass(frozen=True, slots=True)
class _After(View):
    """Leaves out the rows up to and including a time, from a view that gives their periods."""

    view: InTime
    time: float

    def request(self, request: Request) -> Request:
        return self.view.request(request)

    def batch(self, request: Request, batch: Batch) -> Batch:
        batch = self.view.batch(request, batch)
        periods = batch.keys[self.view.time + PERIOD_MARK]
        rows = periods.nonzero()[0]
        later = self.view.clock.times_of(periods[rows].astype(np.int64)) > self.time
        return some_rows(batch, rows[later])


def after_origin(job: Job, clock: Clock) -> Job:
    """A job in time, on the rows that are later than a clock's origin."""
    assert isinstance(job.view, InTime)
    return replace(job, view=_After(job.view, float(clock.times_of(np.array([ORIGIN]))[0])))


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
