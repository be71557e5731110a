"""Measure a fit to rows in time: refit on earlier periods, and score the later ones."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.design.time.clock import Clock
from riskfit.design.time.timing import clock_of, until
from riskfit.errors import RiskfitError, counted
from riskfit.fitting.in_sample import in_sample
from riskfit.fitting.measurement import Measurement
from riskfit.fitting.method import Method
from riskfit.fitting.pipeline import CONSTANT, without_columns
from riskfit.holdout.forward import (
    Constants,
    Forward,
    Refit,
    Schedule,
    make_schedule,
    running_fits,
    sourced,
)
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block
from riskfit.passes.periods import Runs, find_periods, periods_of
from riskfit.passes.rows import Rows
from riskfit.risk.backtest import make_backtest
from riskfit.risk.drift import DRIFT_RUNS, drift_notes
from riskfit.risk.forward import last_value_loss, score_forward
from riskfit.risk.runs import row_weights
from riskfit.risk.scoring import FitLosses
from riskfit.risk.timeline import Timeline
from riskfit.solvers.solution import Solution
from riskfit.solvers.unpenalised import solve_unpenalised
from riskfit.tables.batch import Batch

# Learns a design from a job's rows, and fits it.
Fitter = Callable[[Job], tuple[Design, Solution]]


@dataclass(frozen=True, slots=True, eq=False)
class TimedFit:
    """A design's rows in a job, how they were read, and how to `refit` on fewer of them."""

    job: Job
    design: Design
    reading: Reading
    prepare: Callable[[Batch], Block]
    rows: Rows
    refit: Fitter
    most_fits: int


def measure_forward(fit: TimedFit, solution: Solution, method: Method, horizon: int) -> Measurement:
    """Predict the later half of the periods from earlier rows, and find the covariance's meat."""
    rows, loss, scaling = fit.rows, solution.loss, solution.predictor.scaling
    periods, clock = rows.once(find_periods), clock_of(fit.job)
    schedule = make_schedule(periods, horizon, fit.most_fits)
    held_out, failures = _hold_out(fit, solution, schedule)
    if held_out.refits:
        prepare = partial(sourced, fit.prepare, fit.design, fit.reading)
        rows = fit.job.rows(rows.layout, fit.reading.request, prepare, rows.count)
    constants = Constants(schedule.tested, _constants(fit, solution, method, schedule, failures))
    scored = score_forward(rows, loss, scaling, held_out, constants, solution.grid)
    timeline = scored.timeline
    own = in_sample(fit.rows, solution, method, periods)
    left_out, first = _left_out(timeline, schedule)
    risk = replace(
        timeline.risk(periods, periods.tested),
        parameters=float(solution.parameters),
        on_training=own.losses.training,
        of_constant=scored.constant,
        of_last_value=last_value_loss(timeline, horizon),
        tested=f"predicting {clock.duration(horizon)} ahead, from {clock.spelled(first)} on",
        unscored=0 if timeline.by_row.count else left_out,
    )
    drift = timeline.totals(
        periods.runs(DRIFT_RUNS, periods.tested), lambda x: (x.losses, x.errors)
    )
    notes = (
        *_notes(clock, schedule, failures, left_out, risk.n),
        *drift_notes(loss, drift, timeline.by_row.exponent),
    )
    # A forecast that ran too high through the tested periods is as likely to run too low next.
    bias = scored.bands.usual_residual() - own.losses.bands.usual_residual()
    bands = scored.bands.either_way(bias)
    losses = FitLosses(
        timeline.by_row,
        risk.n,
        risk.on_training,
        scored.constant,
        bands,
        calibration=scored.calibration,
    )
    return Measurement(
        losses,
        own.meats,
        own.largest_distance,
        own.statistics,
        vcov=own.vcov,
        held_out=held_out,
        risk=risk,
        backtest=make_backtest(timeline, periods, bands, clock.times_of) if risk.n else None,
        notes=notes,
    )


def _hold_out(
    fit: TimedFit, solution: Solution, schedule: Schedule
) -> tuple[Forward, dict[int, str]]:
    """The hold-out, and why each run that has no fit has none."""
    running, squares = None, solution.least_squares
    learns = (
        fit.design.formula.learned or fit.design.fills or fit.rows.layout.smooths or solution.within
    )
    if solution.refit is None and squares and not learns:
        running = running_fits(fit.rows, squares.whitening.kept, schedule)
    refits, failures = {}, {}
    for run, cutoff in enumerate(schedule.cutoffs.tolist(), 1):
        if running is None or not running.has(run):
            try:
                design, own = fit.refit(until(fit.job, cutoff))
                refits[run] = Refit(design, own.predictor, fit.reading.request.na)
            except RiskfitError as error:
                failures[run] = str(error)
    return Forward(schedule.tested, running, refits), failures


def _constants(
    fit: TimedFit, solution: Solution, method: Method, schedule: Schedule, failures: dict[int, str]
) -> Floats:
    """The best constant for the rows before each run, after a NaN for the rows before them all."""
    if solution.loss.power == 2:
        summarise = partial(_response_sums, solution.predictor.scaling, Runs(schedule.cutoffs + 1))
        weights, sums = fit.rows.reduce(summarise, add, "Fitting earlier periods").cumsum(axis=1)
        return np.append(np.nan, sums[:-1] / weights[:-1] + solution.predictor.scaling.shift[-1])
    constants, layout = np.full(len(schedule.cutoffs) + 1, np.nan), fit.rows.layout
    for run, cutoff in enumerate(schedule.cutoffs.tolist(), 1):
        if run not in failures:
            rows = until(fit.job, cutoff).rows(layout, fit.reading.request, fit.prepare)
            bare = rows.mapped(CONSTANT, without_columns)
            with suppress(RiskfitError):
                found = solve_unpenalised(bare, solution.loss, method.folding)
                (constants[run],) = found.predictor.coefficients(CONSTANT)
    return constants


def _response_sums(scaling: Scaling, segments: Runs, block: Block) -> Floats:
    weights, response = (
        row_weights(scaling, block),
        block.values(block.response) - scaling.shift[-1],
    )
    return segments.all_sums(periods_of(block), [weights, weights * response])


def _left_out(timeline: Timeline, schedule: Schedule) -> tuple[int, int]:
    """How many rows of the tested periods have no prediction, and the first period with one."""
    start = int(schedule.tested.starts[0])
    tested = sum(len(rows.periods) - int(rows.periods.searchsorted(start)) for rows in timeline)
    firsts = (int(period) for rows in timeline for period in rows.scored().periods[:1])
    return tested - timeline.by_row.count, next(firsts, start)


def _notes(
    clock: Clock, schedule: Schedule, failures: dict[int, str], left_out: int, scored: int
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
        period = clock.spelled(int(schedule.tested.starts[run - 1]))
        yield f"{start}, since the rows that would predict {period} could not be fitted. {cause}"
    elif left_out:
        yield (
            f"{start}, since the earlier rows lack their levels. predict refuses such rows too. "
            "A category of the time itself, such as its year, cannot be forecast. For a trend in "
            "a time t that is text, write I(t)."
        )
