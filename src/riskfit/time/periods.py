"""The periods that some rows lie in, runs of them, and folds that test later rows on earlier."""

from dataclasses import dataclass, field

import numpy as np

from riskfit.arrays import Array, Floats, Integers
from riskfit.errors import RiskfitError, counted
from riskfit.passes.block import PERIOD, Block
from riskfit.passes.folds import FOLDS, Folding, Folds, Split
from riskfit.passes.partition import Packed, distinct, is_ascending, sorted_distinct
from riskfit.passes.rows import Rows
from riskfit.spill import Store

FEWEST_PERIODS = 4


def periods_of(block: Block) -> Integers:
    """Each row's period. Only their differences have a meaning."""
    return block.keys[PERIOD].view(np.int64)


@dataclass(frozen=True, slots=True, eq=False)
class Runs:
    """Runs of consecutive periods, by the first period of each. The last has no end."""

    starts: Integers

    def __len__(self) -> int:
        return len(self.starts)

    def of(self, periods: Integers) -> Array:
        """Each period's run, counted from 1, or 0 if it comes before them all."""
        kind = np.min_scalar_type(len(self))
        if not is_ascending(periods):
            return self.starts.searchsorted(periods, "right").astype(kind)
        sizes = np.diff(periods.searchsorted(self.starts), prepend=0, append=len(periods))
        return np.arange(len(sizes), dtype=kind).repeat(sizes)

    def sums(self, periods: Integers, values: Floats) -> Floats:
        """Each run's total of the values, whose last axis has rows in order of period."""
        cuts, totals = periods.searchsorted(self.starts), np.zeros((*values.shape[:-1], len(self)))
        if (present := np.diff(cuts, append=len(periods)) > 0).any():
            totals[..., present] = np.add.reduceat(values, cuts[present], axis=-1)
        return totals


@dataclass(frozen=True, slots=True, eq=False)
class Periods:
    """The `count` different periods of some rows, as sorted windows."""

    windows: Store[Packed]
    count: int

    @property
    def tested(self) -> int:
        """How many of the last periods are predicted from earlier ones."""
        return self.count // 2

    def at(self, ranks: Integers) -> Integers:
        """The periods in these ascending positions."""
        found, before = [], 0
        for (window,) in self.windows:
            found.append(window[ranks[(ranks >= before) & (ranks < before + len(window))] - before])
            before += len(window)
        return np.concatenate(found)

    def runs(self, count: int, last: int | None = None) -> Runs:
        """At most this many equal runs of all the periods, or of the `last` so many."""
        last = self.count if last is None else last
        count = max(min(count, last), 1)
        return Runs(self.at(self.count - last - (-np.arange(count) * last // count)))

    def require_horizon(self, horizon: int) -> None:
        """Every tested period must have rows that lie this many periods before it."""
        if self.count < FEWEST_PERIODS:
            raise RiskfitError(
                f"The rows used lie in {counted(self.count, 'period')}, and testing on later "
                f"periods needs {FEWEST_PERIODS}. Give a finer time column, or leave time out for "
                "the risk on other rows of these periods."
            )
        first, tested = self.at(np.array([0, self.count - self.tested])).tolist()
        if horizon > tested - first:
            raise RiskfitError(
                f"A horizon of {horizon:,} is too long for {self.count:,} periods. The later half "
                f"is predicted from the earlier, so the horizon can be at most {tested - first:,}."
            )


def find_periods(rows: Rows) -> Periods:
    """The rows' different periods, in one pass. Use it through `rows.once`."""
    windows = sorted_distinct(
        rows.stream(_distinct_periods, "Counting periods"), rows.runner.memory
    )
    return Periods(windows, sum(len(window) for (window,) in windows))


def _distinct_periods(block: Block) -> Integers:
    return distinct(periods_of(block))


def period_sums(periods: Integers, values: Floats) -> tuple[Integers, Floats]:
    """The different periods of rows in order of period, and each one's totals of their values."""
    if (new := periods[1:] != periods[:-1]).all():
        return periods, values
    starts = np.append(True, new).nonzero()[0]
    return periods[starts], np.add.reduceat(values, starts, axis=-1)


@dataclass(frozen=True, slots=True, eq=False)
class ForwardFolds(Folds):
    """Folds of consecutive periods. `labels` has the first period of every fold but the first.

    Each of the `tested` runs of periods has a split, which fits the periods up to its cutoff.
    """

    forward: tuple[Split, ...] = ()
    tested: Runs = field(default_factory=lambda: Runs(np.zeros(0, np.int64)))
    cutoffs: tuple[int, ...] = ()

    def of(self, block: Block) -> Array:
        return Runs(self.labels).of(periods_of(block))

    def splits(self, without: tuple[int, ...] = ()) -> list[Split]:
        return list(self.forward)


def forward_folds(tested: Runs, horizon: int) -> ForwardFolds:
    """Each run is predicted from the rows that lie at least `horizon` periods before it."""
    cutoffs = tested.starts - horizon
    starts = np.union1d(cutoffs + 1, tested.starts)
    count, runs = len(starts) + 1, tested.of(starts)
    splits = tuple(
        Split(tuple(range(first, count)), tuple(((runs == run).nonzero()[0] + 1).tolist()))
        for run, first in enumerate(Runs(starts).of(cutoffs + 1).tolist(), 1)
    )
    return ForwardFolds(
        count, starts, forward=splits, tested=tested, cutoffs=tuple(cutoffs.tolist())
    )


@dataclass(frozen=True, slots=True)
class ForwardFolding(Folding):
    """Tests the later half of the periods, in runs, from `horizon` before each."""

    horizon: int = 1

    def folds(self, rows: Rows, count: int = FOLDS) -> Folds:
        """A run is left out if fewer than two periods would predict it."""
        periods = rows.once(find_periods)
        tested = periods.runs(count, periods.tested).starts
        second = periods.at(np.array([min(1, periods.count - 1)]))[0]
        return forward_folds(Runs(tested[tested - self.horizon >= second]), self.horizon)
