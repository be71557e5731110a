"""The hold-out, the losses and the meats of plain least squares, from the same fused passes.

Leaving a row or a cluster out moves the fit by a step that gives both its held-out predictions and
its share of the jackknife, so the kernels find them together. A test holds this equal to the
general route.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from math import nan
from operator import add
from typing import NamedTuple

import numpy as np

from riskfit import _native
from riskfit.covariance.clusters import LeftOut, leave_clusters_out
from riskfit.covariance.meats import Meat, cluster_meats, row_meats, second_power
from riskfit.covariance.rows import ScoreSums
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block
from riskfit.passes.runner import merge_each
from riskfit.risk.bands import make_bands
from riskfit.risk.histogram import Grid, Histogram, blank_histogram, histogram
from riskfit.risk.moments import TALLY_SIZE, LossMoments, Mean, cluster_moments, from_kernel
from riskfit.risk.scoring import FitLosses
from riskfit.risk.statistics import NeighbourSums
from riskfit.solvers.curvature import Curvature
from riskfit.solvers.solution import Solution


class _ResponseScales(NamedTuple):
    """The scaled response's mean, the total weight, and about the residuals' mean square."""

    mean: float
    weight: float
    mean_square: float


class _Scored(NamedTuple):
    """Beside the `sums`: the held-out losses' moments, and the baseline's total in scaled units."""

    sums: ScoreSums
    held_out: LossMoments
    baseline: float
    histogram: Histogram
    neighbours: NeighbourSums


_MERGES = ScoreSums.merge, LossMoments.merge, add, Histogram.merge


def score_least_squares(
    solution: Solution, key: str | None, kinds: Collection[str]
) -> tuple[FitLosses, dict[str, Meat]]:
    """With each row left out, or each of a key's clusters. Nothing may be eliminated."""
    rows, curvature, grid = solution.rows, solution.curvature, solution.grid
    assert curvature is not None
    scaling, squares = curvature.whitening.scaling, solution.fit.objective.squares
    response, scaled = squares.products.with_column(-1), grid.scaled(scaling)
    weight, unit = squares.weight, scaling.response_unit**2 / squares.weight
    scales = _ResponseScales(response[scaling.coded] / weight, weight, scaled.residual**2)
    summarise = partial(_score_rows, curvature, second_power(kinds), scales, scaled)
    found = rows.reduce(summarise, merge_each(*_MERGES, NeighbourSums.merge), "Leaving rows out")
    sums, held_out, constant, counts, neighbours = found
    correlation, scored, clusters = neighbours.correlation(), held_out.count, None
    if sums.squares <= 1e-44 * response[-1]:
        # What is left of an exact fit is the rounding of double-double arithmetic.
        held_out = replace(held_out, first=-held_out.weight)
        sums.squares, sums.regret_squares, sums.meats[:], correlation = 0, 0, 0, nan
    training, baseline = Mean(sums.squares * unit), Mean(constant * unit)
    meats = row_meats(curvature, kinds, sums)
    if key is not None:
        score, merge = partial(_score_clusters, scaling, scales, grid), merge_each(*_MERGES, add)
        by_cluster = leave_clusters_out(rows, curvature, key, score, merge)
        sums, held_out, total, counts, scored = by_cluster
        baseline, clusters, correlation = Mean(total / weight), sums.count, nan
        meats |= cluster_meats(curvature, sums)
    bands = make_bands(grid, counts)
    return FitLosses(held_out, scored, training, baseline, bands, clusters, correlation), meats


def _score_rows(
    curvature: Curvature, power: int | None, scales: _ResponseScales, grid: Grid, block: Block
) -> _Scored:
    whitening, scaling = curvature.whitening, curvature.whitening.scaling
    meats = np.zeros((1 if power is None else 2, scaling.width, scaling.width))
    counts, positions = blank_histogram(block.size), np.empty(scaling.width, np.int64)
    numbers = _native.residual_sums(
        scaling.bind(block),
        whitening.map,
        whitening.coupling,
        scaling.exact,
        (*scales, curvature.tolerance),
        power or 0,
        grid,
        counts.counts,
        counts.cells,
        meats[0],
        None if power is None else meats[1],
        positions,
    )
    squares, _, baseline, regret, fourths, farthest, lone = numbers[TALLY_SIZE:-5]
    total, products, product_squares, first, last = numbers[-5:]
    directions = [whitening.whiten(block.select(positions[: int(lone)]))[:, :-1]] if lone else []
    return _Scored(
        ScoreSums(block.size, meats, regret, fourths, farthest, int(lone), directions, squares),
        from_kernel(numbers, scales.mean_square, scaling.response_unit**2),
        baseline,
        counts,
        NeighbourSums(block.size, total, squares, products, product_squares, (first, last)),
    )


def _score_clusters(
    scaling: Scaling, scales: _ResponseScales, grid: Grid, clusters: LeftOut
) -> tuple[ScoreSums, LossMoments, float, Histogram, int]:
    """Their sums and held-out losses, the mean's total loss, a histogram, and the rows scored."""
    mean = scales.mean * scaling.response_unit + float(scaling.shift[-1])
    totals, counts = np.zeros((6, clusters.sums.count)), histogram(grid, np.empty(0), np.empty(0))
    for block, starts, residuals, held_out in clusters.rows:
        response, weights = block.values(block.response), scaling.weights(block)
        values = np.empty((6, block.size))
        values[0] = values[1] = held_out == held_out
        values[2] = np.where(values[0], held_out, 0) ** 2
        values[3], values[4] = 1, response - mean
        values[5] = values[4] ** 2
        if weights is not None:
            values[1:] *= weights
        totals += np.add.reduceat(values, starts, axis=1)
        counts = histogram(grid, response - residuals, held_out).merge(counts)
    scored, scored_weight, loss, weight, deviation, squares = totals
    # Without a cluster, the mean moves away from it by this much.
    away = deviation / np.maximum(scales.weight - weight, 1e-15 * scales.weight)
    constant = float((squares + away * (2 * deviation + away * weight)).sum())
    moments = cluster_moments(np.array([scored_weight, loss]))
    return clusters.sums, moments, constant, counts, int(scored.sum())
