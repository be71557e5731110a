"""The steps of every fit: design, solve, hold out, find the covariance, and make a model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, nan
from typing import NamedTuple, TypeVar

from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.terms.blocks import trusting_block
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, listed
from riskfit.fitting.notes import absorption_notes, aliasing_notes, data_notes, fit_notes
from riskfit.fitting.preparation import prepare, read_for, require_predictors, table_formula
from riskfit.fitting.response import (
    SetAside,
    fit_statistics,
    require_varied_response,
    response_kind,
    response_notes,
    separation_error,
    set_levels_aside,
)
from riskfit.flexible.additive import Additive
from riskfit.flexible.search import Search
from riskfit.holdout.measurement import Measurement, measure
from riskfit.holdout.method import Method
from riskfit.holdout.refits import OwnDesign, Source
from riskfit.holdout.splits import Relearning, chooses_again
from riskfit.model.importance import training_importance
from riskfit.model.reasons import incidental_bias
from riskfit.model.record import Estimate, FitRecord, Inputs
from riskfit.passes.rows import Rows
from riskfit.solvers.fits import Fit, smoothed
from riskfit.solvers.monotone import make_cone
from riskfit.solvers.solution import Solution, with_bands
from riskfit.solvers.solve import Separation, finish, has_use, solve, start
from riskfit.time.forward import measure_forward
from riskfit.time.options import correlated_date, default_note, timed
from riskfit.time.shrinkage import Shrinkage, Trials

Record = TypeVar("Record", bound=FitRecord)
BINDS = (
    "The constraint on {} binds: without it, the prediction would move the other way somewhere. "
    "Estimates at such a bound are not normal, so there are no standard errors."
)
IDLE_PENALTY = (
    "The penalty has no column to shrink, and is left out: curves and pooled levels have their own "
    "strengths, and absorbed effects are never shrunk."
)


class Solved(NamedTuple):
    """A solution, where its rows came from, and any flexible search that chose its design."""

    source: Source
    solution: Solution
    search: Search | None


class Fitted(NamedTuple):
    """What each step of the pipeline gave."""

    design: Design
    solution: Solution
    measured: Measurement
    estimate: Estimate
    method: Method


@dataclass(frozen=True, slots=True, eq=False)
class Recipe:
    """How to fit the formula at a `position` among some, on the rows of a job that all can use.

    A flexible fit starts from an `additive` formula. In time, every refit shares the `trials`.
    A refit keeps the strengths of a `neighbour` that has the same penalised terms.
    """

    job: Job
    formulas: Sequence[Formula]
    position: int
    reading: Reading
    additive: Additive | None
    method: Method
    trials: Trials = field(default_factory=Trials)
    neighbour: Fit | None = None

    def solve(
        self,
        job: Job,
        learned: Learned | None,
        design: Design,
        rows: Rows,
        shrinkage: Shrinkage | None = None,
    ) -> Solved:
        """On a design's rows, from a job in which no level lacks a finite effect.

        In time, trials choose the `shrinkage`. They call `fit_anew` with one given, and so end.
        """
        method, search, penalty = self.method, None, self.method.penalty
        require_varied_response(rows, design)
        cone = make_cone(design, method.directions)
        if not shrinkage and (ahead := method.horizon) and rows.layout.is_tuned:
            anew, flexible = self.fit_anew, self.additive is not None
            shrinkage = self.trials.best(self.job, self.reading, rows, ahead, anew, flexible)
        shrinkage = shrinkage or Shrinkage()
        try:
            if self.additive and learned and rows.layout.smooths:
                given = method.loss, method.directions, method.folding.key is not None
                search = Search(job, self.additive, learned, design, *given)
                choice = search.choose() if shrinkage.pairs else search.without_pairs()
                design, rows = choice.design, choice.fit.objective.problem.rows
                cone = make_cone(design, method.directions)
            multipliers = shrinkage.multipliers(design, self.reading)
            if search and not (penalty and has_use(rows.layout)):
                solution = finish(smoothed(choice.fit, multipliers).within(cone))
            elif (near := self.neighbour) and not penalty and _has_terms_of(near, rows):
                strengths = near.objective.strengths / near.system.stiffness
                fit = start(rows, method.loss, strengths=strengths, tolerance=inf, cone=cone)
                solution = finish(fit)
            else:
                if search:
                    rows, multipliers = search.rows(design), {**multipliers, **choice.multipliers}
                solution = solve(rows, method.loss, penalty, method.folding, multipliers, cone)
        except Separation as error:
            raise separation_error(design, error.direction) from None
        reading = learned.reading if learned else self.reading
        prepare = learned.prepare(design) if learned else partial(trusting_block, design, reading)
        return Solved(Source(job, design, reading, prepare), solution, search)

    def fit_anew(self, job: Job, shrinkage: Shrinkage | None = None) -> tuple[Design, Solution]:
        """On another job's rows, from which levels, transforms and choices are learned anew."""
        learned = learn_designs(job, self.formulas, self.reading)
        methods = [self.method] * len(self.formulas)
        job, learned, _ = set_levels_aside(job, self.formulas, learned, methods)
        design = learned.designs[self.position]
        solved = self.solve(job, learned, design, learned.rows(job, design), shrinkage)
        return solved.source.design, solved.solution

    def measure(self, solved: Solved) -> Fitted:
        """Hold out later periods, or else rows or clusters."""
        (source, solution, search), method, searched = solved, self.method, bool(solved.search)
        if method.horizon:
            measured = measure_forward(solution, method, source, self.job, self.fit_anew, searched)
        else:
            recipe, choose = self, (lambda rows: search.choose(rows).fit) if search else None
            if search and not chooses_again(solution, method.folding, True):
                # The search is taken as given, so a whole refit only learns its terms' knots anew.
                formulas, fit = [*self.formulas, source.design.formula], solution.fit
                recipe = replace(self, formulas=formulas, position=-1, additive=None, neighbour=fit)
            refit = partial(source.refit, recipe._own_design)
            measured = measure(solution, method, Relearning(refit, source.design.learns, choose))
        if search:
            solution = replace(solution, notes=search.notes(source.design))
        elif self.additive:
            solution = replace(solution, notes=(*self.additive.notes, *solution.notes))
        estimate = _estimate(solution, method, measured, searched)
        return Fitted(source.design, solution, measured, estimate, method)

    def _own_design(self, job: Job) -> OwnDesign:
        design, solution = self.fit_anew(job)
        return OwnDesign(design, solution.predictor, self.reading.request.na)


def _has_terms_of(fit: Fit, rows: Rows) -> bool:
    """Without a far row, a column may be constant, and its curve then has no penalty."""
    own, other = (
        [(term.label, len(term.matrices)) for term in layout.smooths]
        for layout in (fit.objective.structure.layout, rows.layout)
    )
    return own == other


def _estimate(
    solution: Solution, method: Method, measured: Measurement, searched: bool
) -> Estimate:
    risk, losses, bands = measured.risk, measured.losses, measured.losses.bands
    if risk.unscored:
        bands = replace(bands, cuts=bands.cuts[:0], cells=bands.cells[:0], counts=bands.counts[:0])
    return Estimate(
        loss=solution.loss,
        predictor=solution.predictor,
        aliased=solution.aliased,
        risk=risk,
        bands=bands,
        checksum=solution.checksum,
        whitening=None if searched else solution.whitening,
        largest_distance=measured.largest_distance,
        tolerance=solution.curvature.tolerance if solution.curvature else 0.0,
        covariance=measured.covariance,
        clusters=losses.clusters,
        penalty=solution.penalty,
        bound=bool(solution.bound),
        path=solution.tuning.path,
        known_clusters=method.known_clusters,
        absorbed_rank=solution.absorbed_rank,
        calibration=None if risk.unscored else losses.calibration,
        backtest=measured.backtest,
        smooths=solution.smooths if measured.covariance else tuple(with_bands(solution)),
    )


def fit_model(
    kind: type[Record],
    job: Job,
    formula: str,
    inputs: Inputs,
    method: Method,
    last_step: Callable[[Record, Source, Fitted], Record] = lambda model, *_: model,
    lists: bool = True,
) -> Record:
    """The whole pipeline, for one formula. The result is of the class `kind`.

    Unless it `lists` its levels, fewer of its pools need columns.
    """
    inputs = read_for(inputs, method.loss)
    require_predictors(given := table_formula(job, formula, inputs), method.directions)
    job, inputs = timed(job, [given], inputs)
    parsed, reading, additive, design, rows, learned = prepare(job, formula, inputs, lists)
    used, aside = job, SetAside()
    if learned:
        used, learned, aside = set_levels_aside(job, [parsed], learned, [method])
        if aside.rows:
            design, rows = learned.designs[0], learned.rows(used, learned.designs[0])
    recipe = Recipe(job, [parsed], 0, reading, additive, method.on(rows))
    solved = recipe.solve(used, learned, design, rows)
    if found := correlated_date(used, learned, solved.source.design, solved.solution, inputs):
        # Where later rows cannot be predicted at all, the plain fit stands, with a note.
        with suppress(RiskfitError):
            dated = replace(inputs, time=found[0])
            model = fit_model(kind, job, formula, dated, method.in_time(1), last_step)
            if model.risk.n:
                return replace(model, notes=(default_note(*found), *model.notes))
    fitted = recipe.measure(solved)
    if found or job.table.repeated:
        # A row's repeats are neighbours, and alike, without being dependent.
        risk = replace(fitted.estimate.risk, serial_correlation=found[1] if found else nan)
        fitted = fitted._replace(estimate=replace(fitted.estimate, risk=risk))
    fitted = ranked(fitted, used, learned)
    return last_step(make_model(kind, fitted, learned, inputs, aside), solved.source, fitted)


def ranked(fitted: Fitted, job: Job, learned: Learned | None) -> Fitted:
    """With its columns' importance, if it has curves or pooled levels."""
    if not (learned and fitted.estimate.smooths):
        return fitted
    found = training_importance(fitted.design, fitted.estimate, job, learned.reading)
    return fitted._replace(estimate=replace(fitted.estimate, column_spreads=found))


def make_model(
    kind: type[Record], fitted: Fitted, learned: Learned | None, inputs: Inputs, aside: SetAside
) -> Record:
    """The fit with its notes. `learned` is None if the rows needed no survey."""
    design, solution, measured, estimate, method = fitted
    rows, ends = solution.rows, solution.fit.objective.problem.ranges
    estimate = replace(estimate, response_kind=response_kind(rows, design, estimate, ends))
    estimate = replace(estimate, statistics=fit_statistics(solution, estimate))
    if biased := incidental_bias(design, estimate):
        estimate = replace(estimate, covariance=None)
    inputs = replace(inputs, seed=method.folding.seed)
    if inputs.clock and estimate.backtest:
        inputs = replace(inputs, clock=inputs.clock.counted_from(estimate.backtest.end))
    notes = (
        *(data_notes(learned, design) if learned else ()),
        *aside.notes,
        *absorption_notes(rows, design, solution),
        *aliasing_notes(estimate, design),
        *filter(None, [biased]),
        *response_notes(design, estimate, rows.weighted),
        *solution.notes,
        *[BINDS.format(listed(solution.bound))] * estimate.bound,
        *[IDLE_PENALTY] * bool(method.penalty and not solution.penalty),
        *measured.notes,
        *fit_notes(estimate, measured.losses),
    )
    if learned is None:
        pairs = zip(*ends.tolist(), strict=True)
        ranges = dict(zip((term.label for term in design.terms), pairs, strict=False))
        return kind(design, inputs, estimate, 0, ranges, notes)
    survey, numbers = learned.survey, design.numeric_columns()
    ranges = {name: own for name, own in survey.ranges.items() if name in numbers}
    return kind(design, inputs, estimate, survey.rows - survey.used + aside.rows, ranges, notes)
