"""Fit one formula to an open table, and make a model of the result."""

from contextlib import suppress
from dataclasses import replace
from math import nan
from typing import NamedTuple, TypeVar

from riskfit.design.feed import Job
from riskfit.design.survey.learning import Learned
from riskfit.design.terms.design import Design
from riskfit.errors import RiskfitError
from riskfit.fitting.fitting import Fitting
from riskfit.fitting.measurement import Measurement
from riskfit.fitting.method import Method
from riskfit.fitting.notes import absorption_notes, aliasing_notes, data_notes, fit_notes
from riskfit.fitting.pipeline import conclude
from riskfit.fitting.preparation import (
    prepare,
    read_for,
    table_formula,
)
from riskfit.fitting.response import likelihood_statistics, response_kind, response_notes
from riskfit.fitting.settling import settled
from riskfit.fitting.timing import correlated_date, default_note, timed
from riskfit.model.reasons import incidental_bias
from riskfit.model.record import Estimate, FitRecord, Inputs
from riskfit.passes.rows import Rows
from riskfit.solvers.solution import Solution

Record = TypeVar("Record", bound=FitRecord)


class Fit(NamedTuple):
    """What each step of the pipeline gave."""

    design: Design
    rows: Rows
    solution: Solution
    measured: Measurement
    estimate: Estimate


def fit_model(kind: type[Record], job: Job, formula: str, inputs: Inputs, method: Method) -> Record:
    """The whole pipeline, for one formula. The result is of the class `kind`."""
    inputs = read_for(inputs, method.loss)
    formulas = [table_formula(job, formula, inputs)]
    job, inputs = timed(job, formulas, inputs)
    prepared = prepare(job, formula, inputs)
    design, rows, learned = prepared.design, prepared.rows, prepared.learned
    method = settled(rows, method)
    formulas = [prepared.additive.formula] if prepared.additive else formulas
    if design.formula.pooled:
        formulas = [formulas[0].eliminating(design.formula.pooled, inputs.missing == "fill")]
    fitting = Fitting(job, formulas, 0, prepared.reading, learned, prepared.additive, method)
    design, rows, solution = fitting.solve(design, rows)
    if found := correlated_date(job, learned, design, solution, inputs):
        # Where later rows cannot be predicted at all, the plain fit stands, with a note.
        with suppress(RiskfitError):
            model = fit_model(kind, job, formula, replace(inputs, time=found[0]), method.in_time(1))
            if model.risk.n:
                return replace(model, notes=(default_note(*found), *model.notes))
    solution, measured = fitting.measure(design, rows, solution)
    if found or job.table.repeated:
        # A row's repeats are neighbours, and alike, without being dependent.
        losses = replace(measured.losses, serial_correlation=found[1] if found else nan)
        measured = replace(measured, losses=losses)
    estimate = conclude(rows, solution, method, measured)
    return make_model(kind, Fit(design, rows, solution, measured, estimate), learned, inputs)


def make_model(kind: type[Record], fit: Fit, learned: Learned | None, inputs: Inputs) -> Record:
    """The fit with its notes. `learned` is None if the rows needed no survey."""
    design, rows, solution, measured, estimate = fit
    estimate = replace(
        estimate, response_kind=response_kind(rows, design, estimate, solution.ranges)
    )
    estimate = replace(estimate, statistics=likelihood_statistics(rows, estimate))
    if biased := incidental_bias(design, estimate):
        estimate = replace(estimate, covariance=None)
    if inputs.clock and estimate.backtest:
        inputs = replace(inputs, clock=inputs.clock.counted_from(estimate.backtest.end))
    notes = (
        *filter(None, [biased]),
        *response_notes(design, estimate),
        *solution.notes,
        *measured.notes,
        *fit_notes(estimate, measured.losses),
    )
    notes = (*absorption_notes(rows, design, solution), *aliasing_notes(estimate, design), *notes)
    if learned is None:
        ends = zip(*solution.ranges.tolist(), strict=True)
        ranges = dict(zip((term.label for term in design.terms), ends, strict=False))
        return kind(design, inputs, estimate, 0, ranges, notes)
    survey, numbers = learned.survey, design.numeric_columns()
    ranges = {name: ends for name, ends in survey.ranges.items() if name in numbers}
    notes = (*data_notes(learned, design), *notes)
    return kind(design, inputs, estimate, survey.rows - survey.used, ranges, notes)
