"""The simplex finish of a quantile fit, on any number of rows, holding only a band of them.

Smoothing brings the fit close. The rows outside a band then keep their side, so their loss is
linear and sums to one vector (Portnoy and Koenker). A pass checks that they did keep it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt
from operator import add, ior

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Floats, Mask
from riskfit.linalg.predictor import Predictor
from riskfit.passes.block import Block
from riskfit.passes.budget import affordable
from riskfit.passes.folds import Folds
from riskfit.passes.runner import merge_each
from riskfit.passes.shared import run
from riskfit.solvers.coordinates import Axes, WhitenedBlock, join, make_axes
from riskfit.solvers.fits import Fit, descend
from riskfit.solvers.simplex import JITTER, Simplex
from riskfit.solvers.sketch import QuantileSketch, sketch
from riskfit.threads import ordered_map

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
        return sketch(_scores(*self.axes.whitening.diagnose(block)), np.ones(block.size))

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
    found = ordered_map(lambda x: solve(simplex.branch(), x) if x else whole, splits, threads)
    steps: dict[Excluded, Floats] = {}
    for excluded, step in zip(splits, found, strict=True):
        steps |= {} if step is None else {excluded: step}
        rows.runner.progress.show("Fitting the folds", len(steps), len(splits))
    if band.radius == inf or not steps:
        return steps
    wrong = rows.reduce(partial(band.crossed, steps, JITTER * scales.typical), ior)
    return dict(pair for pair, crossed in zip(steps.items(), wrong, strict=True) if not crossed)
