"""The indicator losses: the fit that lands within a tolerance of the most rows.

That is NP-hard. Small problems are enumerated, and the others get a search of bounded work on a
sample of the rows, whose result must then beat the squared and absolute fits on all of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, product
from math import comb
from operator import iadd

import numpy as np

from riskfit.arrays import Floats, Integers, Mask
from riskfit.errors import counted
from riskfit.linalg.algebra import inverse_root, times
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Exponential, Indicator
from riskfit.passes.block import Block, Layout
from riskfit.passes.folds import EVERYTHING, Folds, Selection
from riskfit.passes.rows import Rows, listed_rows
from riskfit.passes.runner import Runner, require_memory
from riskfit.passes.shared import run
from riskfit.solvers.coordinates import Axes, WhitenedBlock, join, make_axes
from riskfit.solvers.fits import Fit, constant_fit, descend
from riskfit.solvers.objective import first_objective
from riskfit.solvers.smoothing import SmoothingSchedule, Steep

# Lines times rows, and sets of rows, up to which every line is tried.
EXACT_WORK, EXACT_SETS = 2_500_000, 20_000
BATCH = 1 << 15
PARALLEL = 1e-10


def best_on_lines(
    residuals: Floats, moves: Floats, reaches: Floats, weights: Floats, floors: Floats
) -> tuple[Floats, Floats]:
    """For each line, the most weight with |residual - t·move| ≤ reach, and a t that has it.

    A row is hit on an interval of t, so this is the deepest overlap of intervals. A move within
    the row's floor is none. Whole numbers for weights keep ties exact.
    """
    still = np.abs(moves) <= floors
    inverse = 1 / np.where(still, 1, moves)
    middles, halves, moving = residuals * inverse, reaches * np.abs(inverse), ~still * weights
    ends = np.concatenate([middles - halves, middles + halves], axis=1)
    order = ends.argsort(axis=1)
    depths = np.take_along_axis(np.concatenate([moving, -moving], axis=1), order, 1).cumsum(axis=1)
    lines, deepest = np.arange(len(moves)), depths[:, :-1].argmax(axis=1)
    places = (ends[lines, order[lines, deepest]] + ends[lines, order[lines, deepest + 1]]) / 2
    always = np.einsum("li,i->l", still & (np.abs(residuals) <= reaches), weights)
    return depths[lines, deepest] + always, places


def enumerable(count: int, rank: int, tolerance: float) -> bool:
    if rank > 40:
        return False
    sets = comb(count, rank - 1)
    return sets <= EXACT_SETS and sets * count * (2 if tolerance else 1) ** (rank - 1) <= EXACT_WORK


def best_of_all(
    rows: Floats, residuals: Floats, tolerance: float, slack: Floats, weights: Floats
) -> tuple[float, Floats]:
    """The most weight that any fit hits, and such a fit. The rows must have full rank.

    Some best fit has p rows on the edges of their bands, and so lies on the line that p - 1 of
    them leave open. Every such line is searched.
    """
    count, rank = rows.shape
    sets = np.array(list(combinations(range(count), rank - 1)), np.int64)
    edges = np.array(list(product({-tolerance, tolerance}, repeat=rank - 1)))
    floors = PARALLEL * np.sqrt(np.einsum("ij,ij->i", rows, rows))
    most, best, batch = -1.0, np.zeros(rank), max(BATCH // (count * len(edges)), 1)
    for start in range(0, len(sets), batch):
        points, directions = _lines(rows, residuals, sets[start : start + batch], edges)
        if not len(points):
            continue
        left, moves = residuals - times(points, rows, 1), times(directions, rows, 1)
        hits, places = best_on_lines(left, moves, tolerance + slack, weights, floors)
        if hits[line := hits.argmax()] > most:
            most, best = float(hits[line]), points[line] + places[line] * directions[line]
    return most, best


def _lines(rows: Floats, residuals: Floats, sets: Integers, edges: Floats) -> tuple[Floats, Floats]:
    if not sets.size:
        return np.zeros((1, 1)), np.ones((1, 1))
    left, values, right = np.linalg.svd(rows[sets])
    good = values[:, -1] > PARALLEL * values[:, 0]
    targets = residuals[sets[good]][:, None] - edges
    along = np.einsum("sij,sei->sej", left[good], targets) / values[good][:, None]
    points = np.einsum("sej,sjk->sek", along, right[good, :-1])
    return points.reshape(-1, rows.shape[1]), right[good, -1].repeat(len(edges), axis=0)


# What is left of a column of length 1 when float64 cross-products cannot tell it from the others.
NOISE = 3e-7
SAMPLE, JUDGES = 20_000, 384
# Fits through random rows are tried up to this rank, and the best few of them are refined.
ELEMENTAL_RANK, FINALISTS = 24, 3
MOST_ROUNDS = 200


@dataclass(frozen=True, slots=True, eq=False)
class _Search:
    """One fit's rows. `votes` are their weights as whole numbers."""

    runner: Runner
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
        gram = self.axes.gram(self.whitened, weights)
        root = inverse_root(gram, np.full(len(gram), NOISE * gram.diagonal().max() ** 0.5))
        sums = self.axes.sums(self.whitened, weights * self.left(step))
        move: Floats = np.einsum("ij,i->j", root, np.einsum("ij,j->i", root, sums))
        return step + move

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
        # The least largest residual is the limit of ever steeper exponential losses.
        columns, size = self.axes.written(self.whitened.select(hit.nonzero()[0])), self.tolerance
        layout = Layout(False, 0, 0, False, len(step), np.arange(1, len(step) + 1))
        block = Block(len(columns), list(columns.T), self.left(step)[hit])
        rows = listed_rows(layout, [block], self.runner)
        fit = constant_fit(first_objective(rows, Exponential(), None, EVERYTHING))
        for first, least in ((2, 30), (100, 1e4), (1e5, 1e8)):
            schedule = SmoothingSchedule(partial(Steep, 0), size / first, size / least)
            fit = run(rows, descend(fit, schedule))
            if self.hits(moved := step + fit.predictor.coefficients(layout)) >= self.hits(step):
                return moved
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
            sizes = np.abs(self.left(step))[self.hit(step)]
            if not tolerance or (sizes < tolerance - self.slack.max()).all():
                break
        return found[0][0], max(reversed([step for _, step in found]), key=self.hits)


def fewest_misses(
    fit: Fit,
    loss: Indicator,
    folds: Folds | None,
    starts: Mapping[tuple[int, ...], Sequence[Predictor]],
    seed: int,
) -> tuple[list[Predictor], list[str]]:
    """The fit without each set of folds, from its absolute and squared ones; and notes."""
    rows, axes, fits = fit.objective.problem.rows, make_axes(fit), list(starts)
    whitened = _sample(rows, axes, folds)
    # Half the slack, so that a hit here survives the rounding of a prediction.
    slack = loss.slack(whitened.response) / 2
    votes = np.ceil(whitened.weights / whitened.weights.max() * 2**36)
    random = np.random.default_rng(seed)
    whole = _Search(rows.runner, axes, whitened, loss.tolerance, slack, votes)
    exact = enumerable(len(votes), axes.rank, loss.tolerance)
    elemental = [[]] * len(fits) if exact else _elemental(whole, fits, random)
    choices, proved = [], False
    for number, excluded in enumerate(rows.runner.progress.over("Searching", fits)):
        kept = whitened.without(excluded).nonzero()[0]
        own = whitened.select(kept)
        search = replace(whole, whitened=own, slack=slack[kept], votes=votes[kept])
        steps = [*map(axes.step_to, starts[excluded])]
        gram = axes.gram(whitened, whitened.without(excluded) * (rows.count / len(votes)))
        free = inverse_root(gram, np.full(axes.rank, NOISE)).diagonal() != 0
        if not len(kept) or not free.any():
            step = steps[0]
        elif exact:
            most, step = search.enumerate(steps[0], free)
            proved |= len(kept) == rows.count and search.hits(step) >= most
        else:
            step = _improve(search, steps, elemental[number], random)
        choices.append([axes.predictor(step), *starts[excluded]])
    hits = rows.reduce(partial(_count, loss, folds, fits, choices), iadd)
    best = (hits[..., 0] >= hits[..., 0].max(axis=1, keepdims=True) * (1 - 1e-13)).argmax(axis=1)
    matched = int(hits[0, best[0], 1])
    notes = list(_notes(loss, proved or matched == rows.count, matched, axes.rank))
    return [own[i] for own, i in zip(choices, best, strict=True)], notes


def _notes(loss: Indicator, proved: bool, matched: int, rank: int) -> Iterator[str]:
    if not loss.tolerance and matched <= rank:
        yield (
            f"The mismatch loss has nothing to find: the fit matches {counted(matched, 'row')}, no "
            "more than its coefficients could match in any data. Use a threshold, as in "
            "'threshold:0.5', or the absolute loss."
        )
    yield (
        "This fit is proved optimal: no other misses fewer training rows."
        if proved
        else "This fit is not proved optimal: the problem is too large to search in full. It "
        "misses no more training rows than the squared and absolute fits do."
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
    search: _Search, fits: list[tuple[int, ...]], random: "np.random.Generator"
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
        tally = times(votes[:, judges], hit.astype(np.float64), 1)
        tallies.append(tally * votes[:, sets].all(axis=2))
        found.append(steps)
    steps = np.concatenate(found)
    return [
        [steps[i] for i in (-tally).argsort(kind="stable")[:FINALISTS] if tally[i]]
        for tally in np.concatenate(tallies, axis=1)
    ]


def _sample(rows: Rows, axes: Axes, folds: Folds | None) -> WhitenedBlock:
    count = min(rows.count, SAMPLE)
    what = f"The search for the fewest misses must hold {count:,} rows"
    row_bytes = 8 * (axes.rank - axes.coded + 4) + 12 * rows.layout.terms
    require_memory(rows.runner, count * row_bytes, what)
    return join(rows.reduce(partial(_chosen, axes, folds, count / rows.count), iadd, "Sampling"))


def _chosen(axes: Axes, folds: Folds | None, share: float, block: Block) -> list[WhitenedBlock]:
    return [axes.whiten(folds, block).select(block.drawn(share))]


def _count(
    loss: Indicator,
    folds: Folds | None,
    fits: list[tuple[int, ...]],
    choices: list[list[Predictor]],
    block: Block,
) -> Floats:
    """The training weight, and the number of rows, that each of each fit's choices hits."""
    reaches = loss.tolerance + loss.slack(block.values(block.response))
    out = np.zeros((len(fits), 3, 2))
    for totals, excluded, predictors in zip(out, fits, choices, strict=True):
        weights = predictors[0].scaling.row_weights(Selection(folds, excluded).weighted(block))
        for total, predictor in zip(totals, predictors, strict=True):
            hit = np.abs(predictor.residuals(block)) <= reaches
            total[:] = (weights * hit).sum(), hit.sum()
    return out
