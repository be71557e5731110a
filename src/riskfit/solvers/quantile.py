"""Quantile regression on any number of rows, holding only a band of them near the fit.

Smoothing brings the fit close. The rows outside a band then keep their side, so their loss is
linear and sums to one vector (Portnoy and Koenker). A pass checks that they did keep it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt
from operator import ior

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.passes.budget import affordable
from riskfit.solvers.coordinates import Axes, Panel, join
from riskfit.solvers.newton import Course, follow, not_converged
from riskfit.solvers.queries import run
from riskfit.solvers.shapes import Pinball
from riskfit.solvers.simplex import JITTER, Simplex
from riskfit.solvers.sketch import QuantileSketch, sizes
from riskfit.solvers.smooth import Descent, descend, descend_folds
from riskfit.solvers.sweep import Sweep

# Up to this many rows are quicker to hold than to narrow down.
FEW_ROWS = 4096
MANY_ROWS = 100_000


@dataclass(frozen=True, slots=True, eq=False)
class _Band:
    """The rows whose residual from the `centre`, over ‖z‖, is at most `radius`."""

    axes: Axes
    level: float
    centre: Floats
    radius: float = inf

    def measure(self, panel: Panel) -> tuple[Floats, Floats]:
        residuals = self.axes.left(panel, self.centre)
        return residuals, np.abs(residuals) / np.sqrt(np.maximum(panel.distances, 1e-100))

    def scores(self, panel: Panel) -> QuantileSketch:
        return sizes(self.measure(panel)[1], np.ones(len(panel.weights)))

    def split(self, count: int, panel: Panel) -> tuple[list[Panel], Floats]:
        """The rows inside; and the pull of each fold's other rows, and last Σwz of all rows."""
        residuals, scores = self.measure(panel)
        outside = scores > self.radius
        slopes = panel.weights * outside * (self.level - (residuals < 0))
        pulls = self.axes.grouped(panel, slopes, panel.folds.astype(np.int64), count)
        pulls = np.vstack([pulls, self.axes.sums(panel, panel.weights)])
        return [panel.select((~outside).nonzero()[0])], pulls

    def crossed(
        self, steps: Sequence[tuple[int | None, Floats]], slack: float, panel: Panel
    ) -> Mask:
        """Which fits have moved a training row outside the band to the other side."""
        residuals, scores = self.measure(panel)
        sides = np.sign(residuals) * (scores > self.radius)
        wrong = np.zeros(len(steps), bool)
        for i, (fold, step) in enumerate(steps):
            rows = (self.axes.left(panel, step)) * sides < -slack
            wrong[i] = rows.any() and (panel.folds[rows] != (-1 if fold is None else fold)).any()
        return wrong


def solve_quantile(
    sweep: Sweep, level: float, folds: Sequence[int] = (), rough: bool = False
) -> list[Floats]:
    """The step for all rows, and then one without each of the folds. The sweep may be recentred.

    A `rough` fit to many rows may stay a little smoothed.
    """
    rough = rough and sweep.count > MANY_ROWS
    support = max(2 * _band_rows(sweep, level), rough * sweep.count / 12)
    before = inf
    while True:
        outline = sweep.outline
        if not (outline.typical and outline.spread):
            return [np.zeros(sweep.axes.rank)] * (1 + len(folds))
        # Gross outliers drag least squares so far that its residuals keep few of the data's digits.
        far = 100 * outline.spread * sqrt(outline.weight) if outline.typical < before / 10 else inf
        descent = _approach(sweep, level, support)
        if descent and (
            np.abs(descent.step).max() > far or (rough and descent.stages[-1].support <= support)
        ):
            steps = [descent.step]
        else:
            steps = _solve(sweep, level, [None, *folds], descent)
        if np.abs(steps[0]).max() <= far:
            return steps
        before = outline.typical
        sweep.recentre(steps[0])


def _band_rows(sweep: Sweep, level: float) -> float:
    """About how many rows lie within seven standard errors of a fold's distance from the fit."""
    rank = sweep.axes.rank
    return 5 * sqrt(max(level * (1 - level), 0.05) * sweep.count * rank) + 10 * rank


def _course(sweep: Sweep, level: float) -> Course:
    return Course(partial(Pinball, level), JITTER * sweep.outline.typical)


def _approach(sweep: Sweep, level: float, support: float) -> Descent | None:
    """Smooth less and less, until only this many rows feel it."""
    rows, count = _band_rows(sweep, level), sweep.count
    if count <= max(FEW_ROWS, 2 * rows) and affordable(sweep.rows.runner, count * sweep.row_bytes):
        return None
    course = replace(_course(sweep, level), enough=lambda _, sums: sums.support <= support)
    return descend(sweep, course, sweep.outline.typical / 4, np.zeros(sweep.axes.rank))


def _solve(
    sweep: Sweep, level: float, fits: list[int | None], descent: Descent | None
) -> list[Floats]:
    band = _Band(sweep.axes, level, np.zeros(sweep.axes.rank) if descent is None else descent.step)
    found: dict[int | None, Floats] = {}
    if descent is None:
        found = _within(sweep, band, fits)
    else:
        scores = sweep.reduce(band.scores, QuantileSketch.merge)
        wanted = max(_band_rows(sweep, level), descent.stages[-1].support)
        # Rows that are tied on the fit must all be held, and then some more.
        wanted += descent.stages[-1].support * (descent.stages[-1].width <= descent.course.least)
        while len(found) < len(fits) and wanted:
            radius, held = scores.covering(wanted)
            if not affordable(sweep.rows.runner, 2 * held * sweep.row_bytes):
                break
            band = replace(band, radius=radius if held < sweep.count else inf)
            found |= _within(sweep, band, [fit for fit in fits if fit not in found])
            wanted = 3 * held if held < sweep.count else 0
        if len(found) < len(fits):
            found |= _by_passes(sweep, level, descent, [fit for fit in fits if fit not in found])
    if len(found) < len(fits):
        raise not_converged()
    return [found[fit] for fit in fits]


def _within(sweep: Sweep, band: _Band, fits: list[int | None]) -> dict[int | None, Floats]:
    """Those of the fits that the band is wide enough for."""
    axes, outline = sweep.axes, sweep.outline
    pieces, sums = sweep.reduce(partial(band.split, sweep.folds.count), _merge_splits)
    pulls, lean = sums[:-1], _lean(axes, sums[-1] / sqrt(outline.weight))
    simplex, total = (
        Simplex(axes, join(pieces), band.level, band.centre, outline.typical),
        sums[:-1].sum(axis=0),
    )
    del pieces
    step = simplex.solve(None, total, outline.weight, lean)
    steps: list[tuple[int | None, Floats]] = []
    for fold in fits if step is not None else ():
        own = step
        if fold is not None:
            own = simplex.branch().solve(fold, total - pulls[fold], outline.weight, lean)
        steps += [] if own is None else [(fold, own)]
        sweep.rows.runner.progress.show("Fitting the folds", len(steps), len(fits))
    if band.radius == inf or not steps:
        return dict(steps)
    wrong = sweep.reduce(partial(band.crossed, steps, JITTER * outline.typical), ior)
    return dict(pair for pair, crossed in zip(steps, wrong, strict=True) if not crossed)


def _lean(axes: Axes, mean: Floats) -> Floats:
    """Of equally good fits the lowest on average is taken, and a little tilt parts any others."""
    return mean + 1e-4 * np.sin(np.arange(1, axes.rank + 1))


def _merge_splits(
    total: tuple[list[Panel], Floats], more: tuple[list[Panel], Floats]
) -> tuple[list[Panel], Floats]:
    return total[0] + more[0], total[1] + more[1]


def _by_passes(
    sweep: Sweep, level: float, descent: Descent, fits: list[int | None]
) -> dict[int | None, Floats]:
    """With no room for a band, smoothing goes on down to rounding. It takes many more passes."""
    course, folds = _course(sweep, level), [fit for fit in fits if fit is not None]
    steps = descend_folds(sweep, Descent(course, descent.stages[:3]), folds)
    found: dict[int | None, Floats] = dict(zip(folds, steps, strict=True))
    if None in fits:
        width, step, _ = descent.stages[-1]
        (stages,) = run(sweep, [follow(sweep.axes, course, None, sweep.free(None), width, step)])
        found[None] = stages[-1].step
    return found
