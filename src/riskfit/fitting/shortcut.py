"""The hold-out and the covariance of least squares, from the same passes.

Leaving a row or a cluster out moves the fit by a step that gives both its held-out predictions and
its share of the jackknife, so the kernels find them together. A test holds this equal to the
general route.
"""

from dataclasses import replace
from functools import partial
from math import nan, sqrt
from operator import add

import numpy as np

from riskfit.covariance.clusters import ClusterSums, LeftOut, cluster_sums, leave_clusters_out
from riskfit.covariance.meats import (
    CLUSTER_KINDS,
    cluster_meats,
    find_meats,
    jackknife_kind,
    row_meats,
    second_power,
)
from riskfit.covariance.rows import ResponseScales, leave_rows_out
from riskfit.fitting.measurement import Measurement
from riskfit.fitting.method import Method
from riskfit.holdout.choice import hold_out
from riskfit.linalg.scaling import Scaling
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.risk.bands import make_bands
from riskfit.risk.histogram import Grid, Histogram, histogram
from riskfit.risk.mean import Mean
from riskfit.risk.moments import LossMoments, cluster_moments
from riskfit.risk.scoring import FitLosses, losses_by_cluster
from riskfit.risk.statistics import fit_statistics
from riskfit.solvers.solution import Solution


def measure_least_squares(rows: Rows, solution: Solution, method: Method) -> Measurement:
    squares, curvature, grid = solution.least_squares, solution.curvature, solution.grid
    assert squares is not None and curvature is not None
    scaling, kinds = squares.whitening.scaling, {method.vcov, jackknife_kind(method.folding.key)}
    scales = ResponseScales(squares.mean, squares.weight, squares.mean_square, grid.scaled(scaling))
    sums = leave_rows_out(curvature, second_power(kinds), scales)
    correlation = sums.neighbours.correlation()
    if sums.squares <= 1e-44 * squares.total_squares:
        # What is left of an exact fit is the rounding of double-double arithmetic.
        sums.held_out = replace(sums.held_out, first=-sums.held_out.weight)
        sums.squares, sums.regret_squares, sums.meats[:], correlation = 0, 0, 0, nan
    unit = scaling.response_unit**2 / squares.weight
    training, meats = Mean(sums.squares * unit), row_meats(curvature, kinds, sums)

    if method.folding.key is None:
        bands, baseline = make_bands(grid, sums.histogram), Mean(sums.baseline * unit)
        losses = FitLosses(
            sums.held_out, sums.held_out.count, training, baseline, bands, None, correlation
        )
        if method.key is not None:
            meats |= find_meats(curvature, set(CLUSTER_KINDS), method.key)
            by_cluster, count = losses_by_cluster(
                rows,
                method.key,
                solution.loss,
                scaling,
                hold_out(rows, solution, None),
                sums.held_out,
            )
            losses = replace(losses, held_out=by_cluster, clusters=count, serial_correlation=nan)
    else:
        merge = merge_each(ClusterSums.merge, LossMoments.merge, add, add, Histogram.merge)
        clusters, held_out, scored, constant, counts = leave_clusters_out(
            curvature, method.folding.key, partial(_score_clusters, scaling, scales, grid), merge
        )
        meats |= cluster_meats(curvature, clusters)
        bands, baseline = make_bands(grid, counts), Mean(constant / squares.weight)
        losses = FitLosses(held_out, scored, training, baseline, bands, clusters.count)

    if solution.smooths:
        return Measurement(losses, meats, sums.largest_distance)
    intercept = rows.layout.intercept
    statistics = fit_statistics(
        rows.count,
        squares.whitening.rank,
        intercept,
        sums.squares,
        sums.deviations if intercept else squares.total_squares,
        scaling.response_unit / sqrt(scaling.weight_scale),
        sums.log_weights,
    )
    return Measurement(losses, meats, sums.largest_distance, statistics)


def _score_clusters(
    scaling: Scaling, scales: ResponseScales, grid: Grid, clusters: LeftOut
) -> tuple[ClusterSums, LossMoments, int, float, Histogram]:
    """Their sums and held-out losses, the rows scored, the mean's total loss, and a histogram."""
    mean = scales.mean * scaling.response_unit + float(scaling.shift[-1])
    totals, counts = np.zeros((6, len(clusters.keys))), histogram(grid, np.empty(0), np.empty(0))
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
    return (
        cluster_sums(scaling.response_unit, clusters),
        cluster_moments(np.array([scored_weight, loss])),
        int(scored.sum()),
        float((squares + away * (2 * deviation + away * weight)).sum()),
        counts,
    )
