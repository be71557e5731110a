"""Fit several formulas to the rows that all can use, and pair their held-out losses."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.counts import written_out
from riskfit.design.feed import Job, open_job
from riskfit.design.formula.expansion import Formula
from riskfit.design.response import Inverse, common_inverses, natural_response
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, quoted
from riskfit.fitting.learners import (
    BlackBox,
    Trained,
    constant_of,
    many_levels_advice,
    normal_smearing,
    train,
)
from riskfit.fitting.notes import dependence_note
from riskfit.fitting.pipeline import Fitted, Recipe, Record, fit_model
from riskfit.fitting.preparation import eliminated, training_reading, wanted_columns
from riskfit.fitting.response import SetAside, set_levels_aside
from riskfit.flexible.additive import Additive, make_additive
from riskfit.holdout.measurement import shared_parameters
from riskfit.holdout.method import Method, make_method
from riskfit.holdout.refits import Source
from riskfit.losses import Huber, Loss, Squared
from riskfit.model.prediction import conversion
from riskfit.model.record import FitRecord, Inputs
from riskfit.passes.block import Block
from riskfit.passes.folds import FOLDS
from riskfit.passes.rows import Rows
from riskfit.passes.runner import require_memory
from riskfit.penalties import as_penalty
from riskfit.risk.differences import ComparedFit, Differences, Together, paired_differences
from riskfit.tables.batch import Batch
from riskfit.time.options import correlated_date, default_note, timed
from riskfit.time.periods import find_periods, forward_folds
from riskfit.time.timeline import forward_differences


@dataclass(frozen=True, slots=True, eq=False)
class Paired:
    """Some fits, and the `differences` between their risks under one `loss`.

    Attributes:
        together: The rows, each block of which has a member for each fit's design.
        inputs: As given, with the clock of any time column.
        units: The response that the losses are of.
        degrees_of_freedom: Those of the differences' standard errors.
        trained: The learners, by position. Each one's place among the `fits` has its baseline.
    """

    fits: Sequence[Fitted]
    together: Rows
    learned: Learned
    aside: SetAside
    inputs: Inputs
    loss: Loss
    units: str
    differences: Differences
    degrees_of_freedom: float
    notes: tuple[str, ...]
    trained: Mapping[int, Trained]


def fit_together(
    job: Job,
    names: list[str],
    given: list[tuple[Formula, bool]],
    methods: list[Method],
    inputs: Inputs,
    loss: Loss,
    learners: Mapping[int, BlackBox] | None = None,
) -> Paired:
    """Each formula is `given` with whether to make it flexible. Some positions are `learners`'."""
    learners, count = learners or {}, len(names)
    job, inputs = timed(job, [formula for formula, _ in given], inputs)
    starts = [
        constant_of(own)
        if i in learners
        else make_additive(job, own, inputs.na)
        if flexible
        else eliminated(job, own, inputs)
        for i, (own, flexible) in enumerate(given)
    ]
    formulas = [each.formula if isinstance(each, Additive) else each for each in starts]
    inverses = common_inverses([formula.response for formula in formulas])
    # The learners' own designs come last. Their levels always have predictions, as least squares'.
    others = [given[i][0] for i in learners]
    every = [*methods, *(replace(methods[i], loss=Squared()) for i in learners)]
    read = [*formulas, *others]
    learned = learn_designs(job, read, _reading([*starts, *others], read, inputs))
    for learner, own in zip(learners.values(), learned.designs[count:], strict=True):
        width = len(own.formula.uses.columns) if learner.raw else own.layout.width
        # For the columns, a split's copy of them, and every split's predictions.
        what = f"A Learner needs all {learned.survey.used:,} rows in memory"
        what = what if learner.raw else many_levels_advice(own) + what
        require_memory(job.runner, 8 * learned.survey.used * (2 * width + FOLDS), what)
    used, learned, aside = set_levels_aside(job, read, learned, every)
    together, fits = rows_together(used, learned, learned.designs[:count], inputs), []
    passes = [together.alike(own.layout, learned.prepare(own)) for own in learned.designs]
    methods = _shared_splits(every, passes, any(flexible for _, flexible in given), bool(learners))
    methods = methods[:count]
    for i, (name, start, method) in enumerate(zip(names, starts, methods, strict=True)):
        additive = start if isinstance(start, Additive) else None
        recipe = Recipe(job, formulas, i, learned.reading, additive, method)
        with _naming(name):
            fits.append(recipe.measure(recipe.solve(used, learned, learned.designs[i], passes[i])))
        _require_risk(name, fits[i])
    if (designs := tuple(fit.design for fit in fits)) != learned.designs[:count]:
        together = rows_together(used, learned, designs, inputs).numbered()
    for fit in [own for i, own in enumerate(fits) if i not in learners] or fits:
        if date := correlated_date(used, learned, fit.design, fit.estimate, inputs):
            # Where later rows cannot be predicted at all, the plain comparison stands.
            with suppress(RiskfitError):
                ahead, dated = [own.in_time(1) for own in methods], replace(inputs, time=date[0])
                paired = fit_together(job, names, given, ahead, dated, loss, learners)
                return replace(paired, notes=(default_note(*date), *paired.notes))
            break
    scored = scoring_loss(loss, [fit.estimate.loss for fit in fits], inverses)
    compared = [_compared_fit(*each, scored) for each in zip(fits, methods, inverses, strict=True)]
    trained = {}
    for i, design, rows in zip(learners, learned.designs[count:], passes[count:], strict=True):
        with _naming(names[i]):
            source = Source(used, design, learned.reading, rows.prepare)
            trained[i] = train(learners[i], source, rows, fits[i])
        compared[i] = trained[i].compared(inverses[i], scored)
    degrees: float
    if inputs.time is None:
        clusters = fits[0].estimate.clusters
        found = paired_differences(together, compared, scored, clusters)
        degrees = clusters - 1 if clusters else found.count - max(e.parameters for e in compared)
    else:
        found, degrees = forward_differences(together, compared, scored, find_periods(passes[0]))
    response = formulas[0].response
    units = (natural_response(response) if any(inverses) else response).label
    notes = (*aside.notes, dependence_note(date[1])) if date else aside.notes
    degrees = max(degrees, 1)
    return Paired(
        fits, together, learned, aside, inputs, scored, units, found, degrees, notes, trained
    )


def _shared_splits(
    methods: Sequence[Method], passes: Sequence[Rows], searched: bool, refitted: bool
) -> list[Method]:
    """The methods for these rows. If one entry is `refitted` in folds, all are, in the same."""
    methods = [method.on(rows) for method, rows in zip(methods, passes, strict=True)]
    if any(method.known_clusters for method in methods):
        methods = [method.with_known_clusters() for method in methods]
    first, folds = methods[0], None
    if refitted:
        rows, ahead = passes[0].numbered(), first.horizon
        folds = forward_folds(rows, ahead, searched) if ahead else first.folding.folds(rows)
    return [replace(method, folds=folds) for method in methods]


def own_method(model: FitRecord) -> tuple[object, object]:
    """A strength that was tuned is tuned again, so that the risk allows for the choice."""
    if model.penalty and model.estimate.path:
        return model.loss, replace(as_penalty(model.penalty), strength=None)
    return model.loss, model.penalty


def _reading(
    given: Sequence[Formula | Additive], formulas: Sequence[Formula], inputs: Inputs
) -> Reading:
    """A flexible fit fills its gaps, unless another model drops their rows."""
    plain = [each for each in given if isinstance(each, Formula)]
    if inputs.missing == "fill" or len(plain) == len(given):
        return training_reading(formulas, inputs)
    dropping = {name for formula in plain for name in formula.uses.columns}
    fills = training_reading(formulas, replace(inputs, missing="fill")).fills.keys() - dropping
    responses = [name for formula in formulas for name in formula.response_uses.columns]
    return training_reading(formulas, inputs).filling(dict.fromkeys(sorted(fills), 0.0), responses)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except RiskfitError as error:
        raise RiskfitError(f"Model {quoted(name)}: {error}") from error.__cause__


def _require_risk(name: str, fitted: Fitted) -> None:
    if unscored := fitted.estimate.risk.unscored:
        if fitted.method.horizon:
            raise RiskfitError(f"Model {quoted(name)}: {fitted.measured.notes[-1]}")
        raise RiskfitError(
            f"Model {quoted(name)} has no estimate of its risk: {unscored:,} of its "
            f"{fitted.solution.rows.count:,} rows cannot be predicted from the others. Give it "
            "fewer terms, or a penalty such as 'ridge'."
        )


def scoring_loss(loss: Loss, fitted: Sequence[Loss], inverses: Sequence[Inverse | None]) -> Loss:
    """A delta that was left to the fits is the least that one has in the common units."""
    chosen = (own for own, inverse in zip(fitted, inverses, strict=True) if not inverse)
    deltas = [own.delta for own in chosen if isinstance(own, Huber) and own.delta]
    return Huber(min(deltas)) if loss == Huber() and deltas else loss


def _compared_fit(fit: Fitted, method: Method, inverse: Inverse | None, loss: Loss) -> ComparedFit:
    found, design, curvature = fit.estimate, fit.design, fit.solution.curvature
    covariance = None
    if found.covariance is not None and found.loss == loss:
        if loss.power == 2:
            covariance = found.covariance.whitened
        elif inverse is None and found.risk.regret > 0:
            # The half curvature is whatever makes tr M the expected regret.
            weight = found.checksum.sums[0, found.predictor.scaling.coded]
            covariance = found.covariance.whitened
            covariance = covariance * (found.risk.regret * weight / covariance.trace())
    convert = conversion(found, inverse)
    if inverse and convert.smearing and found.risk.tested and found.loss.power == 2:
        # Smearing with the later rows' own errors would remove the forecasts' bias in hindsight.
        convert = replace(convert, smearing=normal_smearing(inverse, found.risk.training))
    compared = ComparedFit(
        found.predictor,
        fit.measured.held_out,
        partial(convert.scored, loss),
        inverse.slope if inverse else np.ones_like,
        found.risk.parameters,
        found.whitening,
        covariance,
    )
    if found.clusters and (shared := shared_parameters(fit.solution, method)):
        share = shared / found.clusters
        return replace(compared, parameters=shared, covariance=None, largest_share=share)
    if not (design.absorbed and curvature):
        return compared
    # The regret is taken to be spread evenly over the parameters. Folds of clusters give none.
    risk = found.risk
    regret = max(risk.estimate - risk.training, 0) / 2 if np.isnan(risk.regret) else risk.regret
    each = (regret / risk.parameters) ** 2
    absorbed = {frozenset(own.columns): each * len(own.counts) for own in design.absorbed}
    return replace(
        compared, whitening=curvature.whitening, working=curvature.working, absorbed=absorbed
    )


def rows_together(job: Job, learned: Learned, designs: Sequence[Design], inputs: Inputs) -> Rows:
    narrowest = min((design.layout for design in learned.designs), key=lambda x: x.block_rows)
    prepares = [
        learned.prepare(design)
        if inputs.time is None
        else Source(job, design, learned.reading, learned.prepare(design)).sourced()
        for design in designs
    ]

    def prepare(batch: Batch) -> Block:
        first, *_ = blocks = [own(batch) for own in prepares]
        return Together(
            first.size, (), first.response, weights=first.weights, keys=first.keys, members=blocks
        )

    return job.rows(narrowest, learned.reading.request, prepare, learned.survey.used)


def _fitted_again(model: FitRecord, data: Any, *last_step: Any) -> FitRecord:
    """The model's own fit, made again on its training data. A '.' gains no column."""
    inputs, own = replace(model.inputs, untimed=model.inputs.time is None), model.design.formula
    formula, clusters = inputs.flexible or model.formula, len(inputs.clusters)
    method = make_method(
        *own_method(model), None, clusters, inputs.seed, False, inputs.ahead, inputs.directions
    )
    with open_job(data, wanted := wanted_columns([formula], inputs), inputs.encoding) as job:
        used = {*wanted, *own.sources(own.uses.names), inputs.counts}
        names = [*own.others, *filter(used.__contains__, job.table.names)]
        names = [name for name in dict.fromkeys(names) if name in job.table.names]
        job = replace(job, table=replace(job.table, names=tuple(names)))
        job = written_out(job, [own], inputs.counts)
        return fit_model(FitRecord, job, formula, inputs, method, *last_step)


def with_backtest(model: Record, data: Any) -> Record:
    """The model, with its backtest made anew from the training data if it needs one."""
    if data is None or model.inputs.time is None or model.estimate.backtest or not model.risk.n:
        return model
    backtest = _fitted_again(model, data).estimate.backtest
    return replace(model, estimate=replace(model.estimate, backtest=backtest))


def held_out_residuals(model: FitRecord, data: Any) -> Floats:
    """Each training row's residual by the fit's own hold-out, or NaN, in a temporary file."""

    def write(again: FitRecord, source: Source, fitted: Fitted) -> FitRecord:
        solution, method, held_out = fitted.solution, fitted.method, fitted.measured.held_out
        rows = source.sourced_rows() if method.horizon else solution.rows
        file.writelines(own.tobytes() for own in rows.stream(held_out.residuals, "Holding out"))
        file.flush()
        return again

    with TemporaryFile() as file:
        if _fitted_again(model, data, write).n != model.n:
            raise RiskfitError("Fitted again, this model uses other rows. Use a new fit.")
        return np.memmap(file, np.float64, "r")
