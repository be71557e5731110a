"""The indicator losses: the fit that lands within a tolerance of the most rows.

That is NP-hard. Small problems are enumerated, and the others get a search of bounded work on a
sample of the rows, whose result must then beat the squared and absolute fits on all of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import iadd

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.hashing import mixed
from riskfit.linalg.algebra import inverse_root, solved, times
from riskfit.losses import Indicator, Squared
from riskfit.passes.block import Block
from riskfit.passes.budget import require_memory
from riskfit.passes.folds import Folds
from riskfit.solvers.coordinates import Axes, WhitenedBlock, join
from riskfit.solvers.exponential import Steep
from riskfit.solvers.lines import PARALLEL, best_of_all, best_on_lines, enumerable
from riskfit.solvers.newton import Course, Unpenalised, follow
from riskfit.solvers.quantile import solve_quantile
from riskfit.solvers.queries import block_sums, run
from riskfit.solvers.smooth import descend, descend_folds, smooth_course
from riskfit.solvers.whitened import NOISE, WhitenedRows, null_space

SAMPLE, JUDGES = 20_000, 384
# Fits through random rows are tried up to this rank, and the best few of them are refined.
ELEMENTAL_RANK, FINALISTS = 24, 3
MOST_ROUNDS = 200


@dataclass(frozen=True, slots=True, eq=False)
class Consensus:
    """The step for all rows and then one without each fold. The first has `matched` rows."""

    steps: list[Floats]
    proved: bool
    matched: int


@dataclass(frozen=True, slots=True, eq=False)
class _Search:
    """One fit's rows. `votes` are their weights as whole numbers."""

    axes: Axes
    whitened: WhitenedBlock
    tolerance: float
    slack: Floats
    votes: Floats

    def left(self, step: Floats) -> Floats:
        return self.axes.left(self.whitened, step)

    def hit(self, step: Floats) -> Mask:
        return np.abs(self.left(step)) <= self.tolerance + self.slack

    def hits(self, step: Floats) -> float:
        return float(self.votes[self.hit(step)].sum())

    def refit(self, step: Floats, weights: Floats) -> Floats:
        """Weighted least squares, which leaves alone what these weights do not determine."""
        weights = weights * self.whitened.weights
        gram = self.axes.completed(self.axes.gram(self.whitened, weights))
        root = inverse_root(gram, np.full(len(gram), NOISE * gram.diagonal().max() ** 0.5))
        return step + solved(root, self.axes.sums(self.whitened, weights * self.left(step)))

    def anneal(self, step: Floats, width: float) -> Iterator[Floats]:
        """Refit to the rows near the fit, with a narrowing idea of near."""
        yield step
        least = max(self.tolerance * 0.6, float(self.slack.max()), 1e-150)
        for _ in range(16):
            width = max(width, least)
            sizes = np.minimum(np.abs(self.left(step)), 8 * width) / width
            yield (step := self.refit(step, np.exp(-0.5 * sizes**2) * (sizes < 8)))
            width *= 0.7 if self.tolerance else 0.4

    def climb(self, step: Floats, random: "np.random.Generator") -> Floats:
        """Move to the best point on random lines, until that has long stopped helping."""
        rank, reaches = self.axes.rank, self.tolerance + self.slack
        lines = min(max(4096 // len(reaches), 1), 16)
        floors, most, idle = PARALLEL * np.sqrt(self.whitened.distances), self.hits(step), 0
        for _ in range(MOST_ROUNDS):
            directions = random.normal(size=(lines, rank))
            directions *= random.random((lines, rank)) < 8 / rank
            moves = np.array([self.axes.fitted(self.whitened, line) for line in directions])
            hits, places = best_on_lines(self.left(step), moves, reaches, self.votes, floors)
            moved = step + places[hits.argmax()] * directions[hits.argmax()]
            found = self.hits(moved)
            idle = 0 if found > most else idle + 1
            step, most = (moved, found) if found >= most else (step, most)
            if idle > 4 + 24 // lines:
                break
        return step

    def centre(self, step: Floats) -> Floats:
        """The fit with most room for the same rows, so that rounding cannot make one a miss."""
        hit = self.hit(step)
        if not hit.any():
            return step
        if not self.tolerance:
            return max(self.refit(step, hit.astype(np.float64)), step, key=self.hits)
        own, size = self.whitened.select(hit.nonzero()[0]), self.tolerance
        free = null_space(self.axes.completed(self.axes.gram(own, own.weights))).free
        own = own._replace(weights=np.ones(hit.sum()), residuals=self.left(step)[hit])
        move = np.zeros(len(step))
        for first, least in (
            (size / 2, size / 30),
            (size / 100, size / 1e4),
            (size / 1e5, size / 1e8),
        ):
            course = Course(partial(Steep, 0), first, least)
            fit = follow(Unpenalised(self.axes, free), course, first, move)
            move = run(partial(block_sums, self.axes, whitened=own), [fit])[0][-1].step
            if self.hits(step + move) >= self.hits(step):
                return step + move
        return step

    def enumerate(self, start: Floats, free: Mask) -> tuple[float, Floats]:
        rows, left = self.axes.written(self.whitened)[:, free], self.left(start)
        found = []
        # A best set of rows with room to spare is preferred to one that only just fits.
        for tolerance in (self.tolerance, self.tolerance * (1 - 1e-7)):
            most, move = best_of_all(rows, left, tolerance, self.slack, self.votes)
            step = start.copy()
            step[free] += move
            found.append((most, step := self.centre(step)))
            if (
                not tolerance
                or (np.abs(self.left(step))[self.hit(step)] < tolerance - self.slack.max()).all()
            ):
                break
        return found[0][0], max(reversed([step for _, step in found]), key=self.hits)


def solve_consensus(training: WhitenedRows, loss: Indicator, seed: int) -> Consensus:
    folds = list(range(training.folds.count))
    absolute = solve_quantile(training, 0.5, folds)
    descent = descend(training, smooth_course(Squared(), training.scales))
    squared = [descent.step, *descend_folds(training, descent, folds)]
    axes, whitened, fits = training.axes, _sample(training), [None, *folds]
    # Half the slack, so that a hit here survives the rounding of a prediction.
    slack, votes = (
        loss.slack(whitened.response) / 2,
        np.ceil(whitened.weights / whitened.weights.max() * 2**36),
    )
    whole, random = (
        _Search(axes, whitened, loss.tolerance, slack, votes),
        np.random.default_rng(seed),
    )
    exact = enumerable(len(votes), axes.rank, loss.tolerance)
    elemental = [[]] * len(fits) if exact else _elemental(whole, fits, random)
    choices, proved = [], False
    for number, fold in enumerate(fits):
        training.runner.progress.show("Searching", number, len(fits))
        rows = whitened.without(fold).nonzero()[0]
        search = replace(
            whole, whitened=whitened.select(rows), slack=slack[rows], votes=votes[rows]
        )
        starts = [absolute[number], squared[number]]
        if not len(rows) or not training.free(fold).any():
            step = starts[0]
        elif exact:
            most, step = search.enumerate(starts[0], training.free(fold))
            proved |= fold is None and len(rows) == training.count and search.hits(step) >= most
        else:
            step = _improve(search, starts, elemental[number], random)
        choices.append((fold, [step, *starts]))
    hits = training.reduce(partial(_count, axes, loss, choices), iadd)
    best = (hits[..., 0] >= hits[..., 0].max(axis=1, keepdims=True) * (1 - 1e-13)).argmax(axis=1)
    steps = [steps[i] for (_, steps), i in zip(choices, best, strict=True)]
    return Consensus(
        steps, proved or hits[0, best[0], 1] == training.count, int(hits[0, best[0], 1])
    )


def _improve(
    search: _Search, starts: list[Floats], elemental: list[Floats], random: "np.random.Generator"
) -> Floats:
    tried = list(starts)
    tried += search.anneal(starts[0], 1.5 * float(np.median(np.abs(search.left(starts[0])))))
    for start in elemental:
        tried += search.anneal(start, 2 * search.tolerance)
    step = max(tried, key=search.hits)
    return search.centre(search.climb(step, random) if search.tolerance else step)


def _elemental(
    search: _Search, fits: list[int | None], random: "np.random.Generator"
) -> list[list[Floats]]:
    """For each fit, the best of many steps through p random rows, none of which it holds out.

    There are enough to expect 40 within a line through 40% of the rows, up to a rank of 7.
    """
    rank, whitened, count = search.axes.rank, search.whitened, len(search.votes)
    if rank > ELEMENTAL_RANK:
        return [[] for _ in fits]
    rows, judges = search.axes.written(whitened), random.permutation(count)[:JUDGES]
    votes = np.array([(whitened.without(fold) > 0) * search.votes for fold in fits])
    found, tallies = [], []
    for _ in range(int(min(max(40 * 2.5**rank, 4000), 60_000)) // 1000):
        sets = random.integers(count, size=(1000, rank))
        sets = sets[np.linalg.slogdet(rows[sets]).sign != 0]
        steps = np.linalg.solve(rows[sets], whitened.residuals[sets][..., None])[..., 0]
        left = np.abs(whitened.residuals[judges] - times(steps, rows[judges], 1))
        hit = left <= search.tolerance + 100 * search.slack[judges]
        tallies.append(
            times(votes[:, judges], hit.astype(np.float64), 1) * votes[:, sets].all(axis=2)
        )
        found.append(steps)
    steps = np.concatenate(found)
    return [
        [steps[i] for i in (-tally).argsort(kind="stable")[:FINALISTS] if tally[i]]
        for tally in np.concatenate(tallies, axis=1)
    ]


def _sample(training: WhitenedRows) -> WhitenedBlock:
    count, runner = min(training.count, SAMPLE), training.runner
    what = f"The search for the fewest misses must hold {count:,} rows"
    require_memory(runner, count * training.row_bytes, what)
    choose = partial(_chosen, training.axes, training.folds, count / training.count)
    return join(training.rows.reduce(choose, iadd, "Sampling"))


def _chosen(axes: Axes, folds: Folds, share: float, block: Block) -> list[WhitenedBlock]:
    draws = mixed(np.arange(block.first, block.first + block.size, dtype=np.uint64))
    rows = (draws <= share * 2.0**64).nonzero()[0]
    return [axes.whiten(block.select(rows), folds.of(block)[rows])] if len(rows) else []


def _count(
    axes: Axes,
    loss: Indicator,
    choices: list[tuple[int | None, list[Floats]]],
    whitened: WhitenedBlock,
) -> Floats:
    """The training weight, and the number of rows, that each of each fit's steps hits."""
    reaches, out = loss.tolerance + loss.slack(whitened.response), np.zeros((len(choices), 3, 2))
    for totals, (fold, steps) in zip(out, choices, strict=True):
        weights = whitened.without(fold)
        for total, step in zip(totals, steps, strict=True):
            hit = np.abs(axes.left(whitened, step)) <= reaches
            total[:] = (weights * hit).sum(), hit.sum()
    return out
