"""Supply a table's lagged columns, by looking back along each series in order of period."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from riskfit.arrays import Floats, Integers, Keys
from riskfit.errors import RiskfitError, quoted
from riskfit.passes.block import chunk_rows
from riskfit.passes.partition import Packed, sort_rows
from riskfit.tables.batch import Batch, Column, Labels, Numbers, Request
from riskfit.tables.table import Table
from riskfit.tables.values.numbers import local_days
from riskfit.time.clock import Clock
from riskfit.time.lags import Lag


class History:
    """The values of the latest window, and as many earlier ones as a look back may need.

    A look back goes at most `reach` periods, and finds the latest values at or before that period.
    `series` is None where the rows are all one series.
    """

    def __init__(self, reach: int) -> None:
        self._reach = reach
        self._held: tuple[Integers, Keys | None, Floats] | None = None

    def add(self, periods: Integers, series: Keys | None, values: Floats) -> None:
        """The next window, with values shaped (count, rows). No series has a period twice."""
        if self._held is not None:
            kept = self._needed(int(periods.min()))
            earlier, own, known = self._held
            periods, values = np.append(earlier[kept], periods), np.hstack([known[:, kept], values])
            series = None if own is None or series is None else np.append(own[kept], series)
        if series is not None:
            order = series.argsort(kind="stable")
            periods, series, values = periods[order], series[order], values[:, order]
            self._times = np.unique(periods)
            self._places = self._place(periods, series, series)
        self._held = periods, series, values

    def latest(self, periods: Integers, series: Keys | None, exact: bool = False) -> Floats:
        """Each series' values at that period or, unless `exact`, before it. NaN is none."""
        assert self._held is not None
        known, own, values = self._held
        if own is None or series is None:
            # With no holes, a period gives its own position.
            if known[-1] - known[0] == len(known) - 1:
                rows = (periods - known[0]).clip(-1, len(known) - 1)
            else:
                rows = known.searchsorted(periods, "right") - 1
            found = rows >= 0
        else:
            rows = self._places.searchsorted(self._place(periods, series, own), "right") - 1
            found = (rows >= 0) & (own[rows] == series)
        if exact:
            found &= known[rows] == periods
        return np.where(found, values[:, rows], np.nan)

    def _place(self, periods: Integers, series: Keys, held: Keys) -> Integers:
        """One number that sorts as the pair of series and period does."""
        ranks = self._times.searchsorted(periods, "right")
        return held.searchsorted(series) * (len(self._times) + 1) + ranks

    def _needed(self, start: int) -> Integers:
        """The held rows within reach of a period, and each series' last row before those."""
        assert self._held is not None
        periods, series, _ = self._held
        needed = np.append(periods[1:] > start - self._reach, True)
        if series is not None:
            needed[:-1] |= series[1:] != series[:-1]
        return needed.nonzero()[0]


class _MixedTypes(Exception):
    """A column came as numbers in one batch and as text in another."""


class _HasOffsets(Exception):
    """A column's times came with their own offsets from UTC, which must travel with them."""


@dataclass(slots=True)
class _Cells:
    """Turns a column's cells into rows of floats, and back.

    A label travels as its position in `codes`. With `offsets`, a second row has them in seconds.
    """

    name: str
    offsets: bool
    example: Column | None = None
    codes: dict[str, int] = field(default_factory=dict)

    def packed(self, column: Column) -> list[Floats]:
        values = self._values(column)
        if self.offsets and isinstance(column, Numbers):
            return [values, np.rint(86_400 * (local_days(column) - values))]
        if isinstance(column, Numbers) and not isinstance(column.zone, str):
            raise _HasOffsets(self.name)
        return [values] * (1 + self.offsets)

    def _values(self, column: Column) -> Floats:
        if isinstance(column, Numbers) and column.kind == "empty":
            return np.asarray(column.values, np.float64)
        if self.example is not None and type(self.example) is not type(column):
            raise _MixedTypes(self.name)
        if isinstance(column, Numbers):
            zone = column.zone if isinstance(column.zone, str) else ""
            if self.example is None or column.kind == "padded":
                self.example = Numbers(np.zeros(0), column.kind, column.unit, zone)
            return np.asarray(column.values, np.float64)
        self.example = self.example or replace(column, codes=column.codes[:0].copy())
        codes = [self.codes.setdefault(label, len(self.codes)) for label in column.labels]
        return np.array([*codes, np.nan])[column.codes]

    def column(self, values: Floats, ahead: Floats | None = None) -> Column:
        if isinstance(self.example, Labels):
            codes = np.nan_to_num(values, nan=-1).astype(np.int32)
            return replace(self.example, codes=codes, labels=list(self.codes))
        if self.example is None or np.isnan(values).all():
            return Numbers(values, "empty")
        zone = self.example.zone if ahead is None else ahead.astype("m8[s]")
        return replace(self.example, values=values, zone=zone)


Names = frozenset[str]
# Some lags' values, in windows of (position, values) by position, and each one's cells.
_Found = tuple[Iterable[Packed], Mapping[str, _Cells]]


@dataclass(frozen=True, slots=True, eq=False)
class LaggedReader:
    """The `lags` are found once, by sorting their columns by period and back, in this process."""

    table: Table
    lags: Mapping[str, Lag]
    clock: Clock
    time: str
    series: str | None
    memory: int
    _found: dict[object, _Found] = field(default_factory=dict)

    def batches(self, request: Request) -> Iterator[Batch]:
        own = request.without(self.lags)
        own = replace(own, labels=own.labels.difference(self.lags))
        batches = self.table.batches(own if own.needed else replace(own, columns=(self.time,)))
        for as_labels in (False, True):
            names = [x for x in request.columns if x in self.lags]
            names = [name for name in names if (name in request.labels) == as_labels]
            if names:
                key = tuple(names), as_labels, request.na
                if key not in self._found:
                    labels = {self.lags[name].column for name in names if as_labels}
                    self._found[key] = self._find(names, frozenset(labels), request.na, frozenset())
                batches = _attached(batches, *self._found[key])
        return (replace(b, columns={x: b.columns[x] for x in request.columns}) for b in batches)

    def _find(
        self, names: list[str], labels: Names, na: tuple[str, ...] | None, offsets: Names
    ) -> _Found:
        lags = [self.lags[name] for name in names]
        cells = {lag.column: _Cells(lag.column, lag.column in offsets) for lag in lags}
        keys = () if self.series is None else (self.series,)
        request = Request(tuple(dict.fromkeys([*cells, self.time])), labels, keys, na)
        try:
            by_period = sort_rows(self._packed(request, list(cells.values())), self.memory // 4)
        except _MixedTypes as mixed:
            return self._find(names, labels.union(mixed.args), na, offsets)
        except _HasOffsets as zoned:
            return self._find(names, labels, na, offsets.union(zoned.args))
        rows = [name for name, own in cells.items() for _ in range(1 + own.offsets)]
        looks = [(i, lag.periods) for lag in lags for i, x in enumerate(rows) if x == lag.column]
        windows = sort_rows(self._looked_back(request, by_period, looks), self.memory // 2)
        return windows, {name: cells[self.lags[name].column] for name in names}

    def _packed(self, request: Request, cells: list[_Cells]) -> Iterator[Packed]:
        """The period, position, series and values of each row that has a time and a series."""
        first = 0
        for batch in self.table.batches(request):
            periods = self.clock.keys(batch, self.time, request.na).view(np.int64)
            series = batch.keys[request.keys[0]] if request.keys else np.ones(batch.size, np.uint64)
            values = np.array([x for own in cells for x in own.packed(batch.columns[own.name])])
            rows = ((periods != 0) & (series != 0)).nonzero()[0]
            yield periods[rows], rows + first, series[rows], values[:, rows]
            first += batch.size

    def _looked_back(
        self, request: Request, windows: Iterable[Packed], looks: list[tuple[int, int]]
    ) -> Iterator[Packed]:
        history, step = History(max(back for _, back in looks)), chunk_rows(2 * len(looks))
        for periods, positions, series, values in windows:
            self._refuse_repeats(request, periods, positions, series)
            history.add(periods, None if self.series is None else series, values)
            for cut in (slice(i, i + step) for i in range(0, len(periods), step)):
                found = [
                    history.latest(periods[cut] - back, series[cut], exact=True)[column].copy()
                    for column, back in looks
                ]
                yield positions[cut].copy(), np.array(found)

    def _refuse_repeats(
        self, request: Request, periods: Integers, positions: Integers, series: Keys
    ) -> None:
        order = np.arange(len(periods)) if self.series is None else series.argsort(kind="stable")
        repeated = (np.diff(periods[order]) == 0) & (np.diff(series[order]) == 0)
        if not repeated.any():
            return
        pair = order[repeated.argmax() :][:2]
        first, second = (self._locate(request, int(i)) for i in sorted(positions[pair]))
        if self.table.repeated and first == second:
            raise RiskfitError(
                f"By its count, {first} stands for several rows at one time, so a lag has no "
                "single value. Give the counts as weights=, and for cbind(yes, no) fit the share."
            )
        step = self.clock.duration(1).removeprefix("1 ")
        remedy = (
            "If they belong to different series, name the column that tells them apart as series."
            if self.series is None
            else f"They have the same {quoted(self.series)} too. Remove one, or combine them."
        )
        raise RiskfitError(
            f"The time {self.clock.spelled(int(periods[pair[0]]))} in {quoted(self.time)} is "
            f"repeated, at {first} and {second}, so a lag has no single value. {remedy}"
            + ("" if "period" in step else f" Times count to the nearest {step}.")
        )

    def _locate(self, request: Request, position: int) -> str:
        for batch in self.table.batches(request):
            if position < batch.size:
                break
            position -= batch.size
        return batch.origin.locate(position)


def _attached(
    batches: Iterable[Batch], found: Iterable[Packed], kinds: Mapping[str, _Cells]
) -> Iterator[Batch]:
    windows, first = iter(found), 0
    window, ends = next(windows, None), np.cumsum([1 + x.offsets for x in kinds.values()])
    for batch in batches:
        lagged, stop = np.full((ends[-1], batch.size), np.nan), first + batch.size
        while window is not None:
            positions, values = window
            own = slice(*positions.searchsorted([first, stop]))
            lagged[:, positions[own] - first] = values[:, own]
            if positions[-1] >= stop:
                break
            window = next(windows, None)
        columns = zip(kinds.items(), np.split(lagged, ends[:-1]), strict=True)
        more = {name: cells.column(*values) for (name, cells), values in columns}
        yield replace(batch, columns={**batch.columns, **more})
        first = stop
