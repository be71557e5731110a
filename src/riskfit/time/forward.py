"""Measure a fit to rows in time: refit on earlier periods, and score the later ones."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.terms.design import Design
from riskfit.errors import RiskfitError, counted, significant
from riskfit.holdout.measurement import (
    Measurement,
    best_constant,
    largest_distance,
    without_columns,
)
from riskfit.holdout.method import Method
from riskfit.holdout.predictions import FoldFit, Refitted, by_fold, same_design
from riskfit.holdout.refits import OwnDesign, Source
from riskfit.holdout.splits import staged
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family, Loss, Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import Split
from riskfit.penalties import as_penalty
from riskfit.risk.bands import make_bands
from riskfit.risk.histogram import Grid, Histogram, histogram
from riskfit.risk.moments import LossMoments
from riskfit.risk.scoring import FitLosses, block_losses, calibration_sums, make_calibration
from riskfit.risk.wording import figure
from riskfit.solvers.solution import Solution
from riskfit.solvers.solve import refit
from riskfit.time.clock import Clock
from riskfit.time.covariance import covariance_in_time
from riskfit.time.periods import ForwardFolds, Periods, find_periods, forward_folds, tuning_folds
from riskfit.time.reading import clock_of, until
from riskfit.time.timeline import Timeline, make_backtest, make_timeline

# A later refit's columns may need a lasso so many strengths stronger than the first's, to be zero.
STRONGER = 30
# The kernels take a fold's number as one byte.
MOST_LABELS = 255
_MERGES: Any = *[LossMoments.merge, Histogram.merge] * 2, add
# The test period is cut into this many runs, and a third of them makes each end.
DRIFT_RUNS = 12
# A change is reported if its t statistic is this large, and the typical error changes this much.
LEAST_T, LEAST_RATIO = 4.0, 1.5


def measure_forward(
    solution: Solution,
    method: Method,
    source: Source,
    job: Job,
    fit_anew: Callable[[Job], tuple[Design, Solution]],
    searched: bool,
) -> Measurement:
    """Predict the later half of a job's periods from earlier rows, and find the covariance."""
    rows, loss, predictor, grid = solution.rows, solution.loss, solution.predictor, solution.grid
    periods, horizon, clock = rows.once(find_periods), method.horizon or 1, clock_of(job)
    folds = method.folds or forward_folds(rows, horizon, searched)
    assert isinstance(folds, ForwardFolds)
    fits: list[FoldFit | None] = [None] * len(splits := folds.splits())
    if not (source.design.learns or solution.smooths or rows.layout.absorbed or method.directions):
        # Earlier rows that settle every column would learn the same design.
        if solution.tuning.path and (loss.power == 2 or isinstance(loss, Family)):
            with suppress(RiskfitError):
                earliest = fit_anew(until(job, int(folds.cutoffs[0])))[1]
                fits = _tuned_again(solution, folds, horizon, earliest)
        elif loss.power == 2 and not solution.penalty:
            fits = _same_design(solution, folds, splits)
    failures, scored_rows = {}, rows if all(fits) else source.sourced_rows()
    for run, _ in enumerate(staged(rows.runner.progress, "Refit", splits)):
        try:
            if not fits[run]:
                design, own = fit_anew(until(job, int(folds.cutoffs[run])))
                fits[run] = OwnDesign(design, own.predictor, source.reading.request.na)
        except RiskfitError as error:
            failures[run] = str(error)
    held_out = Refitted(folds, by_fold(splits, fits))
    constants = _same_design(best_constant(solution, method), folds, splits)
    beside = partial(_summaries, loss, predictor, grid, Refitted(folds, by_fold(splits, constants)))
    timeline, sums = make_timeline(scored_rows, loss, predictor.scaling, held_out, beside, _MERGES)
    training, fitted_counts, constant, counts, binned = sums
    left_out, first = _left_out(timeline, folds)
    risk = replace(
        timeline.risk(periods, periods.tested),
        parameters=float(solution.parameters),
        on_training=training.average,
        of_constant=constant.average,
        of_last_value=timeline.last_value_loss(horizon),
        tested=f"predicting {clock.duration(horizon)} ahead, from {clock.spelled(first)} on",
        unscored=0 if timeline.by_row.count else left_out,
    )
    # A forecast that ran too high through the tested periods is as likely to run too low next.
    bands, usual = make_bands(grid, counts), make_bands(grid, fitted_counts).usual_residual()
    bands = bands.either_way(bands.usual_residual() - usual)
    calibration = make_calibration(binned, predictor.scaling) if len(binned) else None
    means, has_errors = (training.average, constant.average), solution.curvature and not searched
    return Measurement(
        risk,
        FitLosses(timeline.by_row, risk.n, *means, bands, calibration=calibration),
        lambda: held_out,
        covariance_in_time(solution, method.vcov, method.clusters) if has_errors else None,
        largest_distance(solution, {}, searched),
        make_backtest(timeline, periods, bands, clock.times_of) if risk.n else None,
        (*_notes(clock, folds, failures, left_out, risk.n), *_drift_notes(timeline, periods)),
    )


def _same_design(
    solution: Solution, folds: ForwardFolds, splits: list[Split]
) -> list[FoldFit | None]:
    """The refits in the solution's own columns that are sound, and determine as many of them."""
    make = partial(same_design, solution.rows.layout, solution.loss)
    refits, rank = refit(solution, folds, splits), np.count_nonzero(~solution.aliased)
    return [make(replace(x, probe=None)) if x.sound and x.rank == rank else None for x in refits]


def _tuned_again(
    solution: Solution, folds: ForwardFolds, horizon: int, earliest: Solution
) -> list[FoldFit | None]:
    """Refits that each choose a penalty's strength, from trials that they share.

    The strengths are those of the `earliest` refit, since the solution's depend on later rows.
    They would not suit the others under an elastic net, which spaces them by the response's size,
    or under a lasso with too few rows for its columns, which stops short of the weak ones.
    """
    shared = tuning_folds(solution.rows.once(find_periods), horizon, folds.cutoffs)
    splits = [Split(shared.after(cutoff), ()) for cutoff in folds.cutoffs]
    grid, lasso = earliest.tuning.grid, as_penalty(solution.penalty).share
    unlike = lasso and (lasso < 1 or earliest.rows.count < earliest.rows.layout.width)
    if unlike or shared.count > MOST_LABELS or not all(shared.splits(x.excluded) for x in splits):
        return [None] * len(splits)
    if lasso:
        grid = np.append(grid[0] * (grid[0] / grid[1]) ** np.arange(STRONGER, 0, -1), grid)
    tuning = replace(solution.tuning, grid=grid)
    return _same_design(replace(solution, tuning=tuning), shared, splits)


def _summaries(
    loss: Loss, predictor: Predictor, grid: Grid, mean: Refitted, block: Block, ahead: Predictions
) -> tuple[LossMoments, Histogram, LossMoments, Histogram, Floats]:
    """The fit's losses and errors; and where forecast, the baseline's losses, errors and bins."""
    own, scaling = block.predictions(predictor.residuals(block)), predictor.scaling
    counts = histogram(grid, block.values(block.response) - own.residuals, loss.errors(own))
    fitted = block_losses(loss, scaling, lambda _: own, block), counts
    scored, bare = ~np.isnan(ahead.residuals), without_columns(block)
    if not scored.all():
        bare = bare.select(scored.nonzero()[0])
        ahead = bare.predictions(ahead.residuals[scored])
    constant, binned = mean(bare), np.zeros(0)
    if isinstance(loss, Family):
        binned = calibration_sums(loss, ahead, constant, scaling.weights(bare))
    counts = histogram(grid, bare.values(bare.response) - ahead.residuals, loss.errors(ahead))
    return *fitted, block_losses(loss, scaling, lambda _: constant, bare), counts, binned


def _left_out(timeline: Timeline, folds: ForwardFolds) -> tuple[int, int]:
    """How many rows of the tested periods have no prediction, and the first period with one."""
    start = int(folds.starts[0])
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
    start = f"The risk leaves out {counted(left_out, 'later row')}"
    start = start if scored else "There is no estimate of the error on later rows"
    if failures:
        run, cause = max(failures.items())
        period = clock.spelled(int(folds.starts[run]))
        yield f"{start}, since the rows that would predict {period} could not be fitted. {cause}"
    elif left_out:
        yield (
            f"{start}, since the earlier rows lack their levels. predict refuses such rows too. "
            "A category of the time itself, such as its year, cannot be forecast. For a trend in "
            "a time t that is text, write I(t)."
        )


def _drift_notes(timeline: Timeline, periods: Periods) -> Iterator[str]:
    loss, by_row, runs = timeline.loss, timeline.by_row, periods.runs(DRIFT_RUNS, periods.tested)
    totals = timeline.totals(runs, lambda rows: (rows.losses, rows.errors))
    if totals.shape[1] < DRIFT_RUNS or not totals[0].all() or not totals[1].any():
        return
    losses, errors = totals[1:] / totals[0]
    ends = totals[:, : DRIFT_RUNS // 3].sum(axis=1), totals[:, -DRIFT_RUNS // 3 :].sum(axis=1)
    (early, early_error), (late, late_error) = (end[1:] / end[0] for end in ends)
    changed = max(early, late) > LEAST_RATIO ** (loss.power or 1) * min(early, late)
    if changed and _changes(np.log(losses + 1e-3 * losses.mean())):
        before, after = (figure(loss, by_row.as_mean(mean)) for mean in (early, late))
        noun = "typical error" if loss.power else "loss"
        yield (
            f"The errors drift over the test period: the {noun} "
            f"is {before} in its first third and {after} in its last. The headline averages them, "
            "and the last is the better guide to what comes next."
        )
    elif loss.power and _changes(errors):
        typical = float(by_row.as_mean(losses.mean()).root(loss.power))
        if abs(late_error - early_error) > typical / 2:
            yield (
                "The errors drift over the test period: actual less forecast averages "
                f"{significant(early_error)} in its first third and {significant(late_error)} in "
                "its last. A trend or a lag of the response may follow such a change."
            )


def _changes(values: Floats) -> bool:
    """Whether a straight line, or one step, explains the values far better than their mean does."""
    positions = np.arange(len(values))
    shapes = np.array([positions, *(positions >= k for k in positions[2:-1])], np.float64)
    shapes -= shapes.mean(axis=1, keepdims=True)
    centred = values - values.mean()
    explained = np.square((shapes * centred).sum(axis=1)) / np.square(shapes).sum(axis=1)
    left = np.square(centred).sum() - explained
    return bool((explained * (len(values) - 2) > LEAST_T**2 * left).any())
