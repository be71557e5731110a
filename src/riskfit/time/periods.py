"""The periods that some rows lie in, runs of them, and folds that test later rows on earlier."""

from dataclasses import dataclass
from itertools import pairwise
from math import log2

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Array, Floats, Integers
from riskfit.errors import RiskfitError, counted
from riskfit.passes.block import PERIOD, Block
from riskfit.passes.folds import FOLDS, Folding, Folds, Split
from riskfit.passes.partition import Packed, distinct, is_ascending, sorted_distinct
from riskfit.passes.rows import Rows
from riskfit.spill import Store

FEWEST_PERIODS, FEWEST_SEARCHES = 4, 10
NEVER = np.iinfo(np.int64).max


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
        """The periods in these ascending positions. Any past the last are left out."""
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

    def doubling(self, count: int) -> Integers:
        """Positions, up to the end, that double in so many steps. Later periods only add more."""
        steps = np.arange(int(count * log2(self.count)) + 2)
        ranks = np.unique(np.exp2(steps / count).round().astype(np.int64))
        return ranks[ranks <= self.count]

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
    blocks = rows.stream(lambda block: distinct(periods_of(block)), "Counting periods")
    windows = sorted_distinct(blocks, rows.runner.memory)
    return Periods(windows, sum(len(window) for (window,) in windows))


def period_sums(periods: Integers, values: Floats) -> tuple[Integers, Floats]:
    """The different periods of rows in order of period, and each one's totals of their values."""
    if (new := periods[1:] != periods[:-1]).all():
        return periods, values
    starts = np.append(True, new).nonzero()[0]
    return periods[starts], np.add.reduceat(values, starts, axis=-1)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ForwardFolds(Folds):
    """Folds of consecutive periods. `labels` has the first period of every fold but the first.

    The run from each of the `starts` to the next is predicted by the periods up to its cutoff. It
    is tested only by fits to rows that all come before its expiry.
    """

    starts: Integers
    cutoffs: Integers
    expiries: Integers

    def of(self, block: Block) -> Array:
        return Runs(self.labels).of(periods_of(block))

    def after(self, period: int) -> tuple[int, ...]:
        """The folds that begin later than a period."""
        return tuple(range(int(self.labels.searchsorted(period, "right")) + 1, self.count))

    def splits(self, without: tuple[int, ...] = ()) -> list[Split]:
        """Those among the folds that are left `without` the last few."""
        end, period = (without[0], self.labels[without[0] - 1]) if without else (self.count, NEVER)
        firsts = [*np.minimum(Runs(self.labels).of(self.starts).astype(int), end).tolist(), end]
        tested = ((self.starts < period) & (self.expiries >= period)).nonzero()[0]
        runs = [tuple(range(*pair)) for pair in pairwise(firsts)]
        return [Split(self.after(self.cutoffs[k]), runs[k]) for k in tested]


def _folds(starts: Integers, horizon: int, expiries: Integers, ends: Integers) -> ForwardFolds:
    """Folds also end at the `ends`."""
    labels = np.unique(np.concatenate([starts, (cutoffs := starts - horizon) + 1, ends + 1]))
    return ForwardFolds(len(labels) + 1, labels, starts=starts, cutoffs=cutoffs, expiries=expiries)


def forward_folds(rows: Rows, horizon: int, searched: bool) -> ForwardFolds:
    """The hold-out: equal runs of the later half of the periods, fewer if each needs a search."""
    periods, most = rows.once(find_periods), thresholds.FORWARD_FITS
    periods.require_horizon(horizon)
    if searched:
        most = min(max(thresholds.FORWARD_SEARCH_ROWS // rows.count, FEWEST_SEARCHES), most)
    starts = periods.runs(most, periods.tested).starts
    return _folds(starts, horizon, np.full(len(starts), NEVER), starts[:0])


def tuning_folds(periods: Periods, horizon: int, ends: Integers) -> ForwardFolds:
    """Those that choose a penalty's strength, for all the periods and for those up to some `ends`.

    Each fit tests the runs that start in the later half of its own periods, and that two periods
    or more would predict. The runs are counted from the first period, so the fits share most.
    """
    ranks = periods.doubling(FOLDS)
    starts, expiries = periods.at(ranks), periods.at(2 * ranks)
    expiries = np.append(expiries, np.full(len(starts) - len(expiries), NEVER))
    wanted = (starts - horizon >= starts[:1]) & (expiries > ends.min(initial=NEVER - 1))
    return _folds(starts[wanted], horizon, expiries[wanted], ends)


@dataclass(frozen=True, slots=True)
class ForwardFolding(Folding):
    """Tunes on the later half of the periods, each predicted from `horizon` or more before it."""

    horizon: int = 1

    def folds(self, rows: Rows, count: int = FOLDS) -> Folds:
        return tuning_folds(rows.once(find_periods), self.horizon, np.zeros(0, np.int64))
