"""Least squares, with exact leave-one-out risk and sandwich covariances from a second pass."""

from dataclasses import replace
from functools import partial
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.matrix import Covariance, lone_directions
from riskfit.errors import counted
from riskfit.fitting.method import Fitted, Method, require_moderate, require_spare_rows
from riskfit.holdout.rows import ResidualJob, ResidualSums, block_residual_sums, whitened_meat
from riskfit.linalg.basis import Basis
from riskfit.linalg.checksum import make_checksum
from riskfit.linalg.scaling import Scaling
from riskfit.model.record import Estimate
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.risk.bands import make_bands
from riskfit.risk.estimate import make_regret, make_risk
from riskfit.risk.histogram import Grid, make_grid
from riskfit.risk.mean import Mean
from riskfit.risk.statistics import fit_statistics
from riskfit.solvers.squares import LeastSquares, solve_squares

# The power of 1 - leverage that divides a squared residual, where it is not HC3's 2.
_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1}


def fit_squared(rows: Rows, method: Method) -> tuple[Fitted, ResidualJob]:
    """Rows are taken to be independent. The job is for a later pass over clusters."""
    layout, solution = rows.layout, solve_squares(rows)
    basis, scaling, count = solution.basis, solution.basis.scaling, solution.moments.count
    require_spare_rows(count, basis.rank)
    kind = method.vcov if method.vcov in ("classical", *_POWERS) else "HC3"
    job = _job(solution, layout.intercept, _POWERS.get(kind))
    sums = rows.reduce(partial(block_residual_sums, job), ResidualSums.merge, "Estimating the risk")
    uncentred, unit = float(solution.moments.gram[0, -1, -1]), scaling.response_unit**2
    if sums.sums[0] <= 1e-44 * uncentred:
        # What is left of an exact fit is the rounding of double-double arithmetic.
        sums.tally = replace(sums.tally, first=-sums.tally.weight)
        sums.sums[[0, 3, 4]], sums.meats[:] = 0, 0
    squares, deviations, baseline, regret, regret_squares, log_weights = sums.sums.tolist()

    meats = [whitened_meat(basis, meat, rows.runner.threads) for meat in sums.meats]
    lone, freedom = lone_directions(sums.lone, basis.rank), count - basis.rank
    if kind == "classical":
        covariance = Covariance(
            kind, np.eye(basis.rank) * (squares / freedom * unit), freedom, lone[:0]
        )
    else:
        factor = count / freedom if kind == "HC1" else 1
        covariance = Covariance(kind, meats[-1] * (factor * unit), freedom, lone)
    risk = make_risk(
        method.loss,
        sums.tally,
        parameters=basis.rank - len(lone),
        training=Mean(squares / job.weight * unit),
        baseline=Mean(baseline / job.weight * unit),
        regret=make_regret(
            regret, float(np.square(meats[0]).sum()), regret_squares, unit / sums.tally.weight
        ),
    )
    total = deviations if layout.intercept else uncentred
    raw_unit = scaling.response_unit / sqrt(scaling.weight_scale)
    estimate = Estimate(
        method.loss,
        basis.predictor(),
        basis.aliased(layout),
        risk,
        make_bands(response_grid(scaling, job.grid), sums.histogram),
        make_checksum(layout, scaling, solution.moments, basis),
        basis,
        sums.reach,
        solution.tolerance,
        covariance,
        fit_statistics(count, basis.rank, layout.intercept, squares, total, raw_unit, log_weights),
    )
    held_out = partial(_held_out, basis, solution.tolerance)
    notes = (_lone_note(len(lone), kind),) if len(lone) else ()
    return Fitted(estimate, solution.moments.ranges, sums.tally, held_out, notes), job


def response_grid(scaling: Scaling, grid: Grid) -> Grid:
    """A grid in scaled units, in the response's."""
    unit = scaling.response_unit
    return Grid(
        grid.centre * unit + float(scaling.shift[-1]), grid.spread * unit, grid.residual * unit
    )


def _job(solution: LeastSquares, intercept: bool, power: int | None) -> ResidualJob:
    gram, scaling = solution.moments.gram[0], solution.basis.scaling
    require_moderate(scaling, purpose="to square")
    weight, uncentred = float(gram[scaling.coded, scaling.coded]), float(gram[-1, -1])
    mean = float(gram[-1, scaling.coded]) / weight
    unit = max(solution.squares, 1e-32 * uncentred, 1e-100) / weight
    explained = (uncentred - solution.squares * intercept) / weight - mean**2
    grid = make_grid(mean, sqrt(max(explained, 0)), sqrt(unit))
    return ResidualJob(solution.basis, mean, weight, unit, solution.tolerance, grid, power)


def _held_out(basis: Basis, tolerance: float, block: Block) -> Floats:
    residuals, distances = basis.diagnose(block)
    weights = basis.scaling.weights(block)
    rest = 1 - (distances if weights is None else distances * weights)
    return residuals / np.where(rest > tolerance, rest, np.nan)


def _lone_note(count: int, kind: str) -> str:
    errors = (
        "" if kind == "classical" else " A coefficient that rests on one has no standard error."
    )
    return (
        f"The risk leaves out {counted(count, 'row')} of leverage 1, such as the only row of a "
        f"level, which the other rows cannot predict.{errors}"
    )
