"""The steps of every fit: solve, hold out, find the covariance, and estimate the risk."""

from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from riskfit.covariance.meats import (
    Meat,
    expected_regret,
    find_meats,
    jackknife_kind,
    make_covariance,
)
from riskfit.covariance.small_sample import recounted
from riskfit.covariance.two_way import two_way_meat
from riskfit.design.terms.design import Design
from riskfit.fitting.absorbed import measure_absorbed
from riskfit.fitting.measurement import Measurement
from riskfit.fitting.method import Method, require_tunable
from riskfit.fitting.response import require_varied_response, separation_error
from riskfit.fitting.settling import shared_parameters
from riskfit.fitting.shortcut import measure_least_squares
from riskfit.holdout.base import HeldOut
from riskfit.holdout.choice import hold_out
from riskfit.holdout.folds import ByFolds
from riskfit.holdout.one_step import ByRows
from riskfit.holdout.stored import Stored
from riskfit.holdout.unscored import too_many_unscored
from riskfit.losses import Predictions
from riskfit.model.record import Estimate
from riskfit.passes.block import CLUSTER, SECOND_CLUSTER, Block, Layout
from riskfit.passes.rows import Rows
from riskfit.risk.estimate import Regret, Risk, make_risk
from riskfit.risk.moments import loss_moments
from riskfit.risk.scoring import Predict, score_fit
from riskfit.solvers.absorbed.solve import solve_absorbed
from riskfit.solvers.additive.solve import solve_additive
from riskfit.solvers.penalised.solve import solve_penalised
from riskfit.solvers.separation import Separation
from riskfit.solvers.solution import Solution
from riskfit.solvers.unpenalised import solve_unpenalised

CONSTANT = Layout(True, 0, 0, False, 0, np.zeros(1, np.int64))


def solve(rows: Rows, method: Method) -> Solution:
    """The coefficients that minimise the mean loss plus the penalties."""
    if rows.layout.absorbed and not rows.layout.pooled:
        return solve_absorbed(rows, method.loss, method.multipliers)
    if rows.layout.smooths or rows.layout.pooled:
        require_tunable(method)
        return solve_additive(rows, method.loss, method.folding, method.multipliers)
    if method.penalties:
        return solve_penalised(rows, method.loss, method.penalties, method.folding)
    return solve_unpenalised(rows, method.loss, method.folding)


def solve_design(rows: Rows, design: Design, method: Method) -> Solution:
    """`solve`, with the design's names in the refusal if the loss has no minimum."""
    require_varied_response(rows, design)
    try:
        return solve(rows, method)
    except Separation as error:
        raise separation_error(rows, design, error.direction) from None


def measure(rows: Rows, solution: Solution, method: Method) -> Measurement:
    """Score every row by a fit that was made without it, and find the covariance's meat."""
    if solution.within and solution.refit:
        return _measure_by_folds(rows, solution, method, ByFolds(solution.refit()))
    if solution.within:
        return measure_absorbed(rows, solution, method)
    if solution.refit is None:
        return measure_least_squares(rows, solution, method)
    return measure_any(rows, solution, method)


def measure_any(
    rows: Rows, solution: Solution, method: Method, held_out: HeldOut | None = None
) -> Measurement:
    held_out, key = held_out or hold_out(rows, solution, method.folding.key), method.key
    baseline, curvature = _best_constant(rows, solution, method), solution.curvature
    predict, kinds, meats = held_out, {method.vcov, jackknife_kind(method.folding.key)}, {}
    if curvature and curvature.left_rows and isinstance(held_out, ByRows) and kinds == {"HC3"}:
        left = curvature.left_rows()
        predict, none = Stored(left.residuals), left.meat[:0]
        meats = {"HC3": Meat(left.meat, curvature.spare_rows, none, left.fourth_powers)}
    elif curvature:
        meats = find_meats(curvature, kinds, key)
    # A held-out cluster's errors include its effect, which a known cluster's prediction has too.
    # So the bands take each row's own error, as if it were left out with the mean leverage.
    nested = shared_parameters(rows, solution, method)
    inflation = rows.count / (rows.count - solution.parameters) if nested else None
    losses = score_fit(
        rows, solution.loss, solution.predictor, predict, baseline, solution.grid, key, inflation
    )
    return Measurement(losses, meats, solution.largest_distance, held_out=held_out)


def _measure_by_folds(
    rows: Rows, solution: Solution, method: Method, held_out: HeldOut
) -> Measurement:
    """With an eliminated category, whose rows give only the meats."""
    own = measure_absorbed(rows, solution, method)
    losses = measure_any(rows, replace(solution, curvature=None), method, held_out).losses
    regret = Regret() if method.folding.key else own.regret
    return replace(own, losses=losses, held_out=held_out, regret=regret)


def conclude(rows: Rows, solution: Solution, method: Method, measured: Measurement) -> Estimate:
    """The risk with its interval, and the covariance."""
    losses, curvature, squares = measured.losses, solution.curvature, solution.least_squares
    covariance = None
    if curvature:
        meat = measured.meats[kind := measured.vcov or method.vcov]
        if method.two_way and not solution.within:
            meat = two_way_meat(curvature, kind, meat)
        if method.clustered or kind == "HC1":
            keys = (CLUSTER, SECOND_CLUSTER)[: 1 + method.two_way]
            meat = recounted(meat, kind, rows, solution, keys)
        covariance = make_covariance(curvature, kind, meat)
        if kind == "classical" and getattr(solution.loss, "dispersion", None):
            covariance = replace(covariance, degrees_of_freedom=inf)
    risk, bands = measured.risk or _held_out_risk(rows, solution, method, measured), losses.bands
    if risk.unscored:
        bands = replace(bands, cuts=bands.cuts[:0], cells=bands.cells[:0], counts=bands.counts[:0])
    return Estimate(
        loss=solution.loss,
        predictor=solution.predictor,
        aliased=solution.aliased,
        risk=risk,
        bands=bands,
        checksum=solution.checksum,
        whitening=squares.whitening if squares else None,
        largest_distance=measured.largest_distance,
        tolerance=squares.tolerance if squares else 0.0,
        covariance=covariance,
        statistics=measured.statistics,
        clusters=losses.clusters,
        penalty=solution.penalty,
        path=solution.path,
        known_clusters=method.known_clusters,
        absorbed_rank=solution.within.projection.rank if solution.within else 0,
        calibration=None if risk.unscored else losses.calibration,
        backtest=measured.backtest,
        smooths=solution.smooths,
    )


def _held_out_risk(rows: Rows, solution: Solution, method: Method, measured: Measurement) -> Risk:
    """The risk for new rows, or for new clusters."""
    losses, regret, parameters = measured.losses, Regret(), solution.parameters
    if solution.curvature and measured.regret:
        regret, parameters = measured.regret, measured.parameters or 0
    elif solution.curvature:
        jackknife = measured.meats[jackknife_kind(method.folding.key)]
        regret = expected_regret(solution.curvature, jackknife)
        parameters -= len(jackknife.unidentified)
    shared = shared_parameters(rows, solution, method)

    unscored, moments = rows.count - losses.scored, losses.held_out
    if unscored:
        held_out = measured.held_out or hold_out(rows, solution, method.folding.key)
        unscored = too_many_unscored(rows, held_out, unscored)
    if unscored:
        moments = loss_moments(np.full(1, np.nan))
    risk = make_risk(
        solution.loss,
        moments,
        parameters=parameters,
        training=losses.training,
        baseline=losses.baseline,
        regret=regret if moments.count and not shared else Regret(),
        largest_share=shared / losses.clusters if shared and losses.clusters else inf,
        clustered_rows=None if method.key is None else losses.scored * (not unscored),
    )
    return replace(risk, unscored=unscored, serial_correlation=losses.serial_correlation)


def _best_constant(rows: Rows, solution: Solution, method: Method) -> Predict:
    """Its held-out predictions, by the same steps on a design of no columns."""
    if solution.constant:
        return partial(_predict_constant, ByFolds(solution.constant))
    if quick := solution.constant_by_rows():
        return quick
    bare = rows.mapped(CONSTANT, without_columns)
    constant = solve_unpenalised(bare, solution.loss, method.folding)
    return partial(_predict_constant, hold_out(bare, constant, method.folding.key))


def without_columns(block: Block) -> Block:
    return replace(block, dense=(), terms=(), levels=(), absorbed=())


def _predict_constant(held_out: HeldOut, block: Block) -> Predictions:
    return held_out(without_columns(block))
