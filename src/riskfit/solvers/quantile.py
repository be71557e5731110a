"""The simplex finish of a quantile fit, on any number of rows, holding only a band of them.

Smoothing brings the fit close. The rows outside a band then keep their side, so their loss is
linear and sums to one vector (Portnoy and Koenker). A pass checks that they did keep it.

A vertex is a fit that passes through as many rows as it has coefficients. Each step frees one of
them, and moves along that edge past as many other rows as lowers the loss.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt
from operator import add, ior

import numpy as np

from riskfit import _native, thresholds
from riskfit.arrays import Floats, Mask
from riskfit.linalg.algebra import times
from riskfit.linalg.predictor import Predictor
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds
from riskfit.passes.runner import affordable, merge_each
from riskfit.passes.shared import run
from riskfit.solvers.coordinates import Axes, WhitenedBlock, join, make_axes
from riskfit.solvers.fits import Fit, descend
from riskfit.solvers.sketch import QuantileSketch, sketch
from riskfit.threads import ordered_map

# Residuals are shaken by this share of their size, so that ties cannot make the steps cycle.
JITTER = 1e-11
# A row this nearly parallel to an edge does not move along it.
PARALLEL = 1e-10
# Multiplications that one call of the kernel may take without delaying Ctrl-C.
CALL_WORK = 1 << 29


class Simplex:
    """`members` are the vertex's rows, and edge j moves the fit at member j by 1 and no other.

    At first the members are the coordinates themselves, marked -1, which cost nothing to leave.
    """

    def __init__(self, axes: Axes, whitened: WhitenedBlock, level: float, size: float) -> None:
        self.axes, self.whitened, self.level, self.exact = axes, whitened, level, whitened.residuals
        shake = np.random.default_rng(0).uniform(-1, 1, len(self.exact))
        self.residuals = self.exact + JITTER * size * shake
        self.sides = np.where(self.residuals > 0, 1.0, -1.0)
        self.members = np.full(axes.rank, -1)
        self.matrix, self.edges = np.eye(axes.rank), np.eye(axes.rank)

    def branch(self) -> "Simplex":
        """A copy, from which to solve a nearby problem."""
        other = copy(self)
        for name in ("residuals", "sides", "members", "matrix", "edges"):
            setattr(other, name, getattr(self, name).copy())
        return other

    def solve(
        self, excluded: tuple[int, ...], outside: Floats, total: float, lean: Floats
    ) -> Floats | None:
        """The step that minimises Σwρ(r - z·s) - outside·s, or None if none is found.

        Of several minima it is the one with the least lean·s. `total` is the weight of all rows.
        """
        whitened, rank = self.whitened, self.axes.rank
        weights = whitened.without(excluded)
        floors = np.where(weights > 0, PARALLEL * np.sqrt(whitened.distances), np.inf)
        stuck, ties = np.zeros(rank, bool), np.array([10 * rank + 50])
        most = max(1, min(100 + 4 * rank, CALL_WORK // (1 + whitened.dense.size + rank**2)))
        rows = whitened.codes, whitened.values, self.axes.scales, whitened.dense, weights, floors
        settings = lean, self.level, 1e-13 * np.sqrt(total), most
        total_steps, since_refresh = 0, 1
        while total_steps < 2000 + 500 * rank:
            scores = weights * np.abs(self.sides) * (self.sides / 2 + (self.level - 0.5))
            descent = outside + self.axes.sums(whitened, scores)
            vertex = self.residuals, self.sides, self.members, self.matrix, self.edges
            steps = _native.simplex(*rows, *settings, *vertex, descent, stuck, ties)
            if steps < 0:
                return None
            total_steps, since_refresh = total_steps + steps, since_refresh + steps
            if not since_refresh:
                return self._vertex()
            if steps < most or since_refresh >= 100 + 4 * rank:
                self._refresh()
                since_refresh = 0
        return None

    def _refresh(self) -> None:
        """One Newton step for the inverse clears the rounding that its updates have gathered."""
        error = np.eye(len(self.edges)) - times(self.edges, self.matrix, 1)
        self.edges += times(error, self.edges.T, 1)

    def _vertex(self) -> Floats:
        targets = np.where(self.members >= 0, self.exact[self.members], 0)
        step = np.zeros(len(targets))
        for _ in range(2):
            misses = targets - np.einsum("jk,k->j", self.matrix, step)
            step += np.einsum("j,jk->k", misses, self.edges)
        return step


# Steps among fewer rows than this are mostly Python, which threads would only slow.
THREADED_ROWS = 5000
Excluded = tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class _Band:
    """The rows whose residual from the centre of the axes, over ‖z‖, is at most `radius`."""

    axes: Axes
    folds: Folds | None
    level: float
    radius: float = inf

    def scores(self, block: Block) -> QuantileSketch:
        """Those of a sample, since the radius decides only how many rows are held."""
        if step := block.size >> 13:
            block = block.select(np.arange(0, block.size, step + 1))
        scores = _scores(*self.axes.whitening.diagnose(block))
        return sketch(scores, np.full(block.size, step + 1.0))

    def split(self, block: Block) -> tuple[list[WhitenedBlock], Floats]:
        """The rows inside, and a matrix: each fold's negative gradient outside, and then Σwz."""
        whitened, count = self.axes.whiten(self.folds, block), self.folds.count if self.folds else 1
        outside = _scores(whitened.residuals, whitened.distances) > self.radius
        slopes = whitened.weights * outside * (self.level - (whitened.residuals < 0))
        descents = self.axes.grouped(whitened, slopes, whitened.folds.astype(np.int64), count)
        descents = np.vstack([descents, self.axes.sums(whitened, whitened.weights)])
        return [whitened.select((~outside).nonzero()[0])], descents

    def crossed(self, steps: dict[Excluded, Floats], slack: float, block: Block) -> Mask:
        """Which fits have moved a training row outside the band to the other side."""
        whitened = self.axes.whiten(self.folds, block)
        scores = _scores(whitened.residuals, whitened.distances)
        # No step moves a row by more than this many times ‖z‖.
        reach = max(map(np.hypot.reduce, steps.values())) * sqrt(1 + self.axes.coded)
        whitened = whitened.select(((scores > self.radius) & (scores <= reach)).nonzero()[0])
        sides, wrong = np.sign(whitened.residuals), np.zeros(len(steps), bool)
        for i, (excluded, step) in enumerate(steps.items()):
            rows = self.axes.left(whitened, step) * sides < -slack
            wrong[i] = rows.any() and whitened.without(excluded)[rows].any()
        return wrong


def _scores(residuals: Floats, distances: Floats) -> Floats:
    return np.asarray(np.abs(residuals) / np.sqrt(np.maximum(distances, 1e-100)))


def approach(fit: Fit, level: float) -> Fit:
    """Fit ever less smoothed losses, until few enough rows lie in the rounded corner to be held."""
    rows, wanted = fit.objective.problem.rows, _band_rows(fit, level)
    if rows.count <= max(thresholds.SIMPLEX_ROWS, 2 * wanted) and _can_hold(fit, rows.count):
        return fit
    schedule = replace(fit.schedule(False), enough=lambda _, totals: totals.support <= 2 * wanted)
    return run(rows, descend(fit, schedule))


def finish(
    fit: Fit, level: float, folds: Folds | None, splits: Sequence[Excluded]
) -> dict[Excluded, Predictor]:
    """The exact fit without each set of folds, from a fit near them, where memory allows it."""
    rows, band = fit.objective.problem.rows, _Band(make_axes(fit), folds, level)
    if not (fit.scales.typical and fit.scales.spread):
        return dict.fromkeys(splits, fit.predictor)
    found: dict[Excluded, Floats] = {}
    wanted, scores = float(rows.count), None
    if fit.width < inf:
        scores = rows.reduce(band.scores, QuantileSketch.merge)
        # Rows that are tied on the fit must all be held, and then some more.
        support, tied = fit.stages[-1].totals.support, fit.width <= fit.schedule(False).least
        wanted = max(_band_rows(fit, level), support) + support * tied
    while wanted and (left := [own for own in splits if own not in found]):
        radius, held = scores.covering(wanted) if scores else (inf, wanted)
        if scores and not _can_hold(fit, 2 * held):
            break
        found |= _within(fit, replace(band, radius=radius if held < rows.count else inf), left)
        wanted = 3 * held if held < rows.count else 0
    return {excluded: band.axes.predictor(step) for excluded, step in found.items()}


def _can_hold(fit: Fit, count: float) -> bool:
    rows, scaling = fit.objective.problem.rows, fit.predictor.scaling
    columns = scaling.width - scaling.coded * (not scaling.expand)
    return affordable(rows.runner, count * (8 * (columns + 3) + 12 * rows.layout.terms))


def _band_rows(fit: Fit, level: float) -> float:
    """About how many rows lie within seven standard errors of a fold's distance from the fit."""
    rank = np.count_nonzero(~fit.objective.structure.dropped[:-1])
    return 5 * sqrt(max(level * (1 - level), 0.05) * fit.scales.rows * rank) + 10 * rank


def _within(fit: Fit, band: _Band, splits: list[Excluded]) -> dict[Excluded, Floats]:
    """Solve on the rows in the band. A fit that moves an outside row across it is left out."""
    rows, scales, rank = fit.objective.problem.rows, fit.scales, band.axes.rank
    inside, sums = rows.reduce(band.split, merge_each(add, add))
    # Of fits that tie, the lowest mean prediction wins, and then a slight tilt.
    lean = sums[-1] / sqrt(scales.weight) + 1e-4 * np.sin(np.arange(1, rank + 1))
    simplex = Simplex(band.axes, join(inside), band.level, scales.typical)
    del inside

    def solve(own: Simplex, excluded: Excluded) -> Floats | None:
        outside = np.delete(sums[:-1], list(excluded), axis=0).sum(axis=0)
        return own.solve(excluded, outside, scales.weight, lean)

    if (whole := solve(simplex, ())) is None:
        return {}
    threads = rows.runner.threads if len(simplex.exact) >= THREADED_ROWS else 1
    counted = rows.runner.progress.over("Fitting the folds", splits)
    found = ordered_map(lambda x: solve(simplex.branch(), x) if x else whole, counted, threads)
    steps = {own: step for own, step in zip(splits, found, strict=True) if step is not None}
    if band.radius == inf or not steps:
        return steps
    wrong = rows.reduce(partial(band.crossed, steps, JITTER * scales.typical), ior)
    return dict(pair for pair, crossed in zip(steps.items(), wrong, strict=True) if not crossed)
