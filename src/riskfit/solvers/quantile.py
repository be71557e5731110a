"""Quantile regression on any number of rows, holding only a band of them near the fit.

Smoothing brings the fit close. The rows outside a band then keep their side, so their loss is
linear and sums to one vector (Portnoy and Koenker). A pass checks that they did keep it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt
from operator import add, ior

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.passes.budget import affordable
from riskfit.passes.runner import merge_each
from riskfit.solvers.coordinates import Axes, WhitenedBlock, join
from riskfit.solvers.newton import Course, not_converged
from riskfit.solvers.shapes import Pinball
from riskfit.solvers.simplex import JITTER, Simplex
from riskfit.solvers.sketch import QuantileSketch, sketch
from riskfit.solvers.smooth import Descent, descend, descend_folds
from riskfit.solvers.whitened import WhitenedRows
from riskfit.threads import ordered_map

# Up to this many rows are quicker to hold than to narrow down.
FEW_ROWS = 4096
MANY_ROWS = 100_000
# Steps among fewer rows than this are mostly Python, which threads would only slow.
THREADED_ROWS = 5000


@dataclass(frozen=True, slots=True, eq=False)
class _Band:
    """The rows whose residual from the `centre`, over ‖z‖, is at most `radius`."""

    axes: Axes
    level: float
    centre: Floats
    radius: float = inf

    def measure(self, whitened: WhitenedBlock) -> tuple[Floats, Floats]:
        residuals = self.axes.left(whitened, self.centre)
        return residuals, np.abs(residuals) / np.sqrt(np.maximum(whitened.distances, 1e-100))

    def scores(self, whitened: WhitenedBlock) -> QuantileSketch:
        return sketch(self.measure(whitened)[1], np.ones(len(whitened.weights)))

    def split(self, count: int, whitened: WhitenedBlock) -> tuple[list[WhitenedBlock], Floats]:
        """The rows inside, and a matrix: each fold's negative gradient outside, and then Σwz."""
        residuals, scores = self.measure(whitened)
        outside = scores > self.radius
        slopes = whitened.weights * outside * (self.level - (residuals < 0))
        descents = self.axes.grouped(whitened, slopes, whitened.folds.astype(np.int64), count)
        descents = np.vstack([descents, self.axes.sums(whitened, whitened.weights)])
        return [whitened.select((~outside).nonzero()[0])], descents

    def crossed(
        self, steps: Sequence[tuple[int | None, Floats]], slack: float, whitened: WhitenedBlock
    ) -> Mask:
        """Which fits have moved a training row outside the band to the other side."""
        residuals, scores = self.measure(whitened)
        sides = np.sign(residuals) * (scores > self.radius)
        wrong = np.zeros(len(steps), bool)
        for i, (fold, step) in enumerate(steps):
            rows = (self.axes.left(whitened, step)) * sides < -slack
            wrong[i] = rows.any() and (whitened.folds[rows] != (-1 if fold is None else fold)).any()
        return wrong


def solve_quantile(
    training: WhitenedRows, level: float, folds: Sequence[int] = (), rough: bool = False
) -> list[Floats]:
    """The step for all rows, and then one without each of the folds. The rows may be recentred.

    A `rough` fit to many rows may stay a little smoothed, and rest on a sample of them.
    """
    rough, before = rough and training.count > MANY_ROWS, inf
    while True:
        scales = training.scales
        if not (scales.typical and scales.spread):
            return [np.zeros(training.axes.rank)] * (1 + len(folds))
        # Gross outliers drag least squares so far that its residuals keep few of the data's digits.
        far = 100 * scales.spread * sqrt(scales.weight) if scales.typical < before / 10 else inf
        for rows in filter(None, [training.sample if rough else None, training]):
            support = max(2 * _band_rows(rows, level), rough * rows.count / 12)
            descent = _approach(rows, level, support)
            if descent and (
                np.abs(descent.step).max() > far
                or (rough and descent.stages[-1].support <= support)
            ):
                steps = [descent.step]
                break
        else:
            steps = _solve(training, level, [None, *folds], descent)
        if np.abs(steps[0]).max() <= far:
            return steps
        before = scales.typical
        training.recentre(steps[0])


def _band_rows(training: WhitenedRows, level: float) -> float:
    """About how many rows lie within seven standard errors of a fold's distance from the fit."""
    rank = training.axes.rank
    return 5 * sqrt(max(level * (1 - level), 0.05) * training.count * rank) + 10 * rank


def _course(training: WhitenedRows, level: float) -> Course:
    typical = training.scales.typical
    return Course(partial(Pinball, level, 1), typical / 4, JITTER * typical)


def _approach(training: WhitenedRows, level: float, support: float) -> Descent | None:
    """Fit ever less smoothed losses, until only `support` rows lie in the rounded corner."""
    rows, count = _band_rows(training, level), training.count
    if count <= max(FEW_ROWS, 2 * rows) and affordable(training.runner, count * training.row_bytes):
        return None
    course = replace(_course(training, level), enough=lambda _, sums: sums.support <= support)
    return descend(training, course)


def _solve(
    training: WhitenedRows, level: float, fits: list[int | None], descent: Descent | None
) -> list[Floats]:
    band = _Band(
        training.axes, level, np.zeros(training.axes.rank) if descent is None else descent.step
    )
    found: dict[int | None, Floats] = {}
    if descent is None:
        found = _within(training, band, fits)
    else:
        scores = training.reduce(band.scores, QuantileSketch.merge)
        wanted = max(_band_rows(training, level), descent.stages[-1].support)
        # Rows that are tied on the fit must all be held, and then some more.
        wanted += descent.stages[-1].support * (descent.stages[-1].width <= descent.course.least)
        while len(found) < len(fits) and wanted:
            radius, held = scores.covering(wanted)
            if not affordable(training.runner, 2 * held * training.row_bytes):
                break
            band = replace(band, radius=radius if held < training.count else inf)
            found |= _within(training, band, [fit for fit in fits if fit not in found])
            wanted = 3 * held if held < training.count else 0
        if len(found) < len(fits):
            found |= _by_passes(training, level, descent, [fit for fit in fits if fit not in found])
    if len(found) < len(fits):
        raise not_converged()
    return [found[fit] for fit in fits]


def _within(
    training: WhitenedRows, band: _Band, fits: list[int | None]
) -> dict[int | None, Floats]:
    """Solve on the rows in the band. A fit that moves an outside row across it is left out."""
    axes, scales = training.axes, training.scales
    inside, sums = training.reduce(partial(band.split, training.folds.count), merge_each(add, add))
    descents, lean = sums[:-1], _lean(axes, sums[-1] / sqrt(scales.weight))
    simplex, total = (
        Simplex(axes, join(inside), band.level, band.centre, scales.typical),
        sums[:-1].sum(axis=0),
    )
    del inside
    step = simplex.solve(None, total, scales.weight, lean)

    def without(fold: int | None) -> Floats | None:
        if fold is None or step is None:
            return step
        return simplex.branch().solve(fold, total - descents[fold], scales.weight, lean)

    steps: list[tuple[int | None, Floats]] = []
    threads = training.runner.threads if len(simplex.exact) >= THREADED_ROWS else 1
    for fold, own in zip(fits, ordered_map(without, fits, threads), strict=True):
        steps += [] if own is None else [(fold, own)]
        training.runner.progress.show("Fitting the folds", len(steps), len(fits))
    if band.radius == inf or not steps:
        return dict(steps)
    wrong = training.reduce(partial(band.crossed, steps, JITTER * scales.typical), ior)
    return dict(pair for pair, crossed in zip(steps, wrong, strict=True) if not crossed)


def _lean(axes: Axes, mean: Floats) -> Floats:
    """The direction that breaks ties: the lowest mean prediction wins, and then a slight tilt."""
    return mean + 1e-4 * np.sin(np.arange(1, axes.rank + 1))


def _by_passes(
    training: WhitenedRows, level: float, descent: Descent, fits: list[int | None]
) -> dict[int | None, Floats]:
    """With no room for a band, smoothing goes on down to rounding. It takes many more passes."""
    course, folds = _course(training, level), [fit for fit in fits if fit is not None]
    steps = descend_folds(training, Descent(course, descent.stages[:3]), folds)
    found: dict[int | None, Floats] = dict(zip(folds, steps, strict=True))
    if None in fits:
        width, step, *_ = descent.stages[-1]
        found[None] = descend(training, replace(course, first=width), step).step
    return found
