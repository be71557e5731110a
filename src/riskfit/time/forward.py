"""Measure a fit to rows in time: refit on earlier periods, and score the later ones."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from riskfit.covariance.matrix import Covariance
from riskfit.covariance.meats import CLUSTER_KINDS, Meat
from riskfit.covariance.sandwich import find_covariance
from riskfit.errors import RiskfitError, counted
from riskfit.holdout.measurement import (
    Measurement,
    best_constant,
    largest_distance,
    predict_constant,
)
from riskfit.holdout.method import Method
from riskfit.holdout.predictions import FoldFit, Refitted, by_fold, same_design
from riskfit.holdout.refits import OwnDesign, Source
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Loss
from riskfit.passes.block import Block
from riskfit.passes.runner import merge_each
from riskfit.risk.bands import make_bands
from riskfit.risk.histogram import Grid, Histogram, histogram
from riskfit.risk.moments import LossMoments
from riskfit.risk.scoring import FitLosses, block_losses, predictions_of
from riskfit.solvers.solution import Solution
from riskfit.solvers.solve import refit
from riskfit.time.clock import Clock
from riskfit.time.covariance import HAC, clustered_by, error_runs, hac_meat, short_runs_meat
from riskfit.time.periods import ForwardFolds, Periods, find_periods, forward_folds
from riskfit.time.scoring import DRIFT_RUNS, drift_notes, last_value_loss, score_forward
from riskfit.time.timeline import Timeline, make_backtest, residual_correlation


def measure_forward(
    solution: Solution,
    method: Method,
    source: Source,
    clock: Clock,
    fit_until: Callable[[int], OwnDesign],
    most_fits: int,
    searched: bool,
) -> Measurement:
    """Predict the later half of the periods from earlier rows, and find the covariance.

    `fit_until` makes a whole fit to the rows up to a period.
    """
    rows, loss, scaling = solution.rows, solution.loss, solution.predictor.scaling
    periods, horizon = rows.once(find_periods), method.horizon or 1
    periods.require_horizon(horizon)
    folds = forward_folds(periods.runs(most_fits, periods.tested), horizon)
    folds = method.folds if isinstance(method.folds, ForwardFolds) else folds
    fits: list[FoldFit | None] = [None] * len(folds.cutoffs)
    if loss.power == 2 and solution.fit.objective.problem.is_plain and not source.design.learns:
        # Earlier rows that settle every column would learn the same design.
        fits = _same_design(solution, folds, len(solution.aliased) - int(solution.aliased.sum()))
    failures, scored_rows = {}, rows if all(fits) else source.sourced_rows(rows.count)
    for run, cutoff in enumerate(folds.cutoffs):
        try:
            fits[run] = fits[run] or fit_until(cutoff)
        except RiskfitError as error:
            failures[run] = str(error)
    held_out = Refitted(folds, by_fold(folds.splits(), fits))
    constants = by_fold(folds.splits(), _same_design(best_constant(solution, method), folds, 1))
    baseline = partial(predict_constant, Refitted(folds, constants))
    scored = score_forward(scored_rows, loss, scaling, held_out, baseline, solution.grid)
    timeline, summarise = (
        scored.timeline,
        partial(_own_errors, loss, solution.predictor, solution.grid),
    )
    training, counts = rows.reduce(summarise, merge_each(LossMoments.merge, Histogram.merge))
    left_out, first = _left_out(timeline, folds)
    risk = replace(
        timeline.risk(periods, periods.tested),
        parameters=float(solution.parameters),
        on_training=training.average,
        of_constant=scored.constant,
        of_last_value=last_value_loss(timeline, horizon),
        tested=f"predicting {clock.duration(horizon)} ahead, from {clock.spelled(first)} on",
        unscored=0 if timeline.by_row.count else left_out,
    )
    drift = timeline.totals(
        periods.runs(DRIFT_RUNS, periods.tested), lambda x: (x.losses, x.errors)
    )
    notes = (
        *_notes(clock, folds, failures, left_out, risk.n),
        *drift_notes(loss, drift, timeline.by_row),
    )
    # A forecast that ran too high through the tested periods is as likely to run too low next.
    bias = scored.bands.usual_residual() - make_bands(solution.grid, counts).usual_residual()
    bands = scored.bands.either_way(bias)
    means = risk.on_training, scored.constant
    return Measurement(
        risk,
        FitLosses(timeline.by_row, risk.n, *means, bands, calibration=scored.calibration),
        held_out,
        covariance_in_time(solution, method, periods)
        if solution.curvature and not searched
        else None,
        largest_distance(solution, {}, searched),
        make_backtest(timeline, periods, bands, clock.times_of) if risk.n else None,
        notes,
    )


def _same_design(solution: Solution, folds: ForwardFolds, rank: int) -> list[FoldFit | None]:
    """The refits in the solution's own columns that are sound, and have this rank."""
    make = partial(same_design, solution.rows.layout, solution.loss)
    refits = refit(solution, folds, folds.splits())
    return [make(replace(x, probe=None)) if x.sound and x.rank == rank else None for x in refits]


def _own_errors(
    loss: Loss, predictor: Predictor, grid: Grid, block: Block
) -> tuple[LossMoments, Histogram]:
    own = predictions_of(predictor, block)
    counts = histogram(grid, block.values(block.response) - own.residuals, loss.errors(own))
    return block_losses(loss, predictor.scaling, lambda _: own, block), counts


def covariance_in_time(solution: Solution, method: Method, periods: Periods) -> Covariance:
    """With no cluster column, the clusters of CR1 and CR3 are runs of periods."""
    rows, curvature, predictor, kind = (
        solution.rows,
        solution.curvature,
        solution.predictor,
        method.vcov,
    )
    assert curvature
    meat: Meat | None = None
    if kind.startswith(HAC):
        meat = hac_meat(rows, curvature, kind, periods)
    elif kind in CLUSTER_KINDS and not method.clusters:
        predict = partial(predictions_of, predictor)
        runs = error_runs(
            periods, residual_correlation(rows, solution.loss, predictor.scaling, predict)
        )
        rows, meat = clustered_by(runs, rows), short_runs_meat(rows, curvature, kind, runs)
    return find_covariance(rows, solution, kind, method.clusters, {kind: meat} if meat else {})


def _left_out(timeline: Timeline, folds: ForwardFolds) -> tuple[int, int]:
    """How many rows of the tested periods have no prediction, and the first period with one."""
    start = int(folds.tested.starts[0])
    tested = sum(len(rows.periods) - int(rows.periods.searchsorted(start)) for rows in timeline)
    firsts = (int(period) for rows in timeline for period in rows.scored().periods[:1])
    return tested - timeline.by_row.count, next(firsts, start)


def _notes(
    clock: Clock, folds: ForwardFolds, failures: dict[int, str], left_out: int, scored: int
) -> Iterator[str]:
    if clock.unit == "rank":
        yield (
            ("Some days or hours never occur" if clock.grid else "The times have no regular step")
            + ", so the periods are the distinct times: a lag or a horizon of 1 means the previous "
            f"time in the table, if that is within {clock.longest:.3g}{' days' * clock.dated}."
        )
    start = (
        f"The risk leaves out {counted(left_out, 'later row')}"
        if scored
        else "There is no estimate of the error on later rows"
    )
    if failures:
        run, cause = max(failures.items())
        period = clock.spelled(int(folds.tested.starts[run]))
        yield f"{start}, since the rows that would predict {period} could not be fitted. {cause}"
    elif left_out:
        yield (
            f"{start}, since the earlier rows lack their levels. predict refuses such rows too. "
            "A category of the time itself, such as its year, cannot be forecast. For a trend in "
            "a time t that is text, write I(t)."
        )
