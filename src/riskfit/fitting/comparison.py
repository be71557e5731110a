"""Refit several models on the rows that all of them can use, and rank them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from riskfit.design.feed import Job, open_job
from riskfit.design.formula.expansion import Formula, read_formula
from riskfit.design.formula.indicators import without_indicators
from riskfit.design.response import Inverse, natural_response, outer_inverse
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.distributions import critical
from riskfit.errors import RiskfitError, checked_level, listed, quoted
from riskfit.fitting.fitting import Fitting
from riskfit.fitting.flexible.additive import Additive, make_additive
from riskfit.fitting.method import Method, make_method
from riskfit.fitting.notes import dependence_note
from riskfit.fitting.pipeline import conclude
from riskfit.fitting.preparation import (
    eliminated,
    make_inputs,
    read_for,
    table_formula,
    training_reading,
    wanted_columns,
)
from riskfit.fitting.settling import settled, with_known_clusters
from riskfit.fitting.timing import correlated_date, default_note, timed, with_time
from riskfit.holdout.base import HeldOut
from riskfit.holdout.choice import hold_out
from riskfit.holdout.forward import sourced
from riskfit.losses import Huber, Loss, as_loss
from riskfit.model.model import Model
from riskfit.model.prediction import conversion
from riskfit.model.record import Estimate, Inputs
from riskfit.passes.block import Block
from riskfit.passes.periods import find_periods
from riskfit.passes.rows import Rows
from riskfit.passes.runner import MEMORY
from riskfit.penalties import as_penalty
from riskfit.risk.differences import Entrant, Together, paired_differences
from riskfit.risk.forward_differences import forward_differences
from riskfit.solvers.curvature import Curvature
from riskfit.tables.batch import Batch

if TYPE_CHECKING:
    from riskfit.show.ranking import Ranking


def compare(
    models: Mapping[str, Model | str] | Sequence[Model | str],
    data: Any,
    *,
    loss: object = None,
    penalty: object = None,
    weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
    time: str | Literal[False] | None = None,
    horizon: int | None = None,
    series: str | None = None,
    level: float = 0.95,
    flexible: bool = False,
    missing: str | None = None,
    na: Sequence[str] | None = None,
    encoding: str | None = None,
    client: Any = None,
    seed: int = 0,
    memory: float = MEMORY,
    threads: int | None = None,
) -> "Ranking":
    """Rank models or formulas by held-out risk, with an interval for each gap to the best.

    A model is refitted with its own loss and penalty, and a formula with those given here. An
    option that is left out is the one that the models share. Models of `y` and of its log or
    square root are scored in the units of `y`.

    Args:
        models: Two or more formulas or fitted models, in a list or in a dict by name.
        data: As for `fit`. Only rows that every model can use are compared.
        loss: Scores them all, and fits the formulas.
        penalty: For the formulas.
        weights: As for `fit`.
        cluster: As for `fit`.
        time: As for `fit`. Every model then predicts the same later rows.
        horizon: As for `fit`.
        series: As for `fit`.
        level: That of each interval.
        flexible: For the formulas. A flexible model makes all its choices again.
        missing: As for `fit`.
        na: As for `fit`.
        encoding: As for `fit`.
        client: As for `fit`.
        seed: As for `fit`.
        memory: As for `fit`.
        threads: As for `fit`.

    Returns:
        A table of `model, n, risk, difference, difference_low, difference_high`, best first. Where
        an interval holds 0 the data cannot tell the two apart, and the printed table says so.

    Example:
        >>> formulas = ["body_mass_g ~ sex", "body_mass_g ~ sex + species"]
        >>> riskfit.compare(formulas, "examples/penguins.csv")["model"][0]
        'body_mass_g ~ sex + species'
    """
    named, level = _named(models), checked_level(level)
    known = [model for model in named.values() if isinstance(model, Model)]
    inputs = make_inputs(
        _shared("weights", weights, [model.inputs.weights for model in known]),
        _shared_clusters(cluster, [model.inputs.clusters for model in known]),
        _shared("na", na, [model.inputs.na for model in known]),
        _shared("encoding", encoding, [model.inputs.encoding for model in known]),
        _shared("missing", missing, [m.inputs.missing for m in known if not m.inputs.flexible])
        or "drop",
    )
    inputs = _shared_time(inputs, [model.inputs for model in known], time, horizon, series)
    # Huber's delta is chosen by each fit, so two choices are still one loss.
    losses = [Huber() if isinstance(model.loss, Huber) else model.loss for model in known]
    scored = as_loss(_shared("loss", loss, losses) or "squared")
    clustered = inputs.cluster is not None
    methods = [
        make_method(
            *(_own_method(m) if isinstance(m, Model) else (scored, penalty)),
            None,
            clustered,
            seed,
            horizon=inputs.ahead,
        )
        for m in named.values()
    ]
    wanted = wanted_columns((text for text in named.values() if isinstance(text, str)), inputs)
    wanted += [
        name for model in known for name in model.design.formula.sources(model.design.formula.named)
    ]
    with open_job(data, wanted, inputs.encoding, memory, threads, client) as job:
        given = [_formula(job, m, read_for(inputs, scored), flexible) for m in named.values()]
        return _compare(job, list(named), given, methods, inputs, scored, level)


def _compare(
    job: Job,
    names: list[str],
    given: list[tuple[Formula, bool]],
    methods: list[Method],
    inputs: Inputs,
    loss: Loss,
    level: float,
) -> "Ranking":
    from riskfit.show.ranking import ranking

    job, inputs = timed(job, [formula for formula, _ in given], inputs)
    starts = [
        make_additive(job, own, inputs.na) if flexible else eliminated(job, own, inputs)
        for own, flexible in given
    ]
    formulas = [each.formula if isinstance(each, Additive) else each for each in starts]
    inverses = _inverses(formulas)
    learned = learn_designs(job, formulas, _reading(starts, formulas, inputs))
    together, fits = _together(job, learned, inputs), []
    passes = [together.alike(own.layout, learned.prepare(own)) for own in learned.designs]
    methods = list(map(settled, passes, methods))
    if known_clusters := any(method.known_clusters for method in methods):
        methods = list(map(with_known_clusters, methods))
    for i, (name, start, method) in enumerate(zip(names, starts, methods, strict=True)):
        additive = start if isinstance(start, Additive) else None
        fitting = Fitting(job, formulas, i, learned.reading, learned, additive, method)
        fits.append(_named_fit(name, fitting, learned.designs[i], passes[i]))
    if (designs := tuple(design for _, _, design, _ in fits)) != learned.designs:
        together = _together(job, replace(learned, designs=designs), inputs)
        together.reduce(_size, add, "Reading")
    for estimate, _, design, _ in fits:
        if date := correlated_date(job, learned, design, estimate, inputs):
            # Where later rows cannot be predicted at all, the plain comparison stands.
            with suppress(RiskfitError):
                ahead, dated = [own.in_time(1) for own in methods], replace(inputs, time=date[0])
                table = _compare(job, names, given, ahead, dated, loss, level)
                table.notes += (default_note(*date),)
                return table
            break
    scored = _settled(loss, [estimate.loss for estimate, *_ in fits], inverses)
    entrants = [
        _entrant(*fit, inverse, scored) for fit, inverse in zip(fits, inverses, strict=True)
    ]
    degrees: float
    if inputs.time is None:
        clusters = fits[0][0].clusters
        found = paired_differences(together, entrants, scored, clusters)
        degrees = clusters - 1 if clusters else found.count - max(e.parameters for e in entrants)
    else:
        found, degrees = forward_differences(together, entrants, scored, find_periods(passes[0]))
    reach = critical(level, max(degrees, 1)) * found.errors
    response = formulas[0].response
    units = natural_response(response) if any(inverses) else response
    dropped = learned.survey.rows - (found.count if inputs.time is None else learned.survey.used)
    table = ranking(names, found, reach, level, scored, units.label, dropped, known_clusters)
    if inputs.time is not None:
        risk = min((estimate.risk for estimate, *_ in fits), key=lambda risk: risk.n)
        table.notes += (f"Tested by {risk.tested}.",)
    elif date:
        table.notes += (dependence_note(date[1]),)
    return table


def _named(models: Any) -> dict[str, Model | str]:
    if isinstance(models, Mapping):
        pairs = [(str(name), model) for name, model in models.items()]
    else:
        listing = models if isinstance(models, list | tuple) else []
        pairs = [(str(getattr(model, "formula", model)), model) for model in listing]
    if len(pairs) < 2 or not all(isinstance(model, Model | str) for _, model in pairs):
        raise RiskfitError("Give two or more models or formulas, as a list or a dict by name.")
    if len(dict(pairs)) < len(pairs):
        raise RiskfitError("Two of the models have the same formula. Give them names in a dict.")
    return dict(pairs)


def _shared(option: str, given: Any, own: list[Any]) -> Any:
    if given is not None or not own:
        return given
    if any(value != own[0] for value in own):
        raise RiskfitError(f"The models differ in their {option}. Give {option}= for all of them.")
    return own[0]


def _shared_clusters(given: Any, own: list[tuple[str, ...]]) -> Any:
    """Only the first cluster column bears on the risk, so models may differ in the second."""
    return _shared("cluster", given, own if len(set(own)) == 1 else [names[:1] for names in own])


def _shared_time(
    inputs: Inputs, own: list[Inputs], time: object, horizon: object, series: object
) -> Inputs:
    """If any model is in time, all are: their risks must be for the same rows."""
    timed = [other for other in own if other.time is not None and time is not False]
    if time is None and not timed and any(other.untimed for other in own):
        time = False
    horizon = _shared("horizon", horizon, [other.horizon for other in timed])
    return with_time(
        inputs,
        _shared("time", time, [other.time for other in timed]),
        1 if horizon is None else horizon,
        _shared("series", series, [other.series for other in timed if other.series is not None]),
    )


def _own_method(model: Model) -> tuple[object, object]:
    """A strength that was tuned is tuned again, so that the risk allows for the choice."""
    if model.penalty and model.estimate.path:
        return model.loss, replace(as_penalty(model.penalty), strength=None)
    return model.loss, model.penalty


def _inverses(formulas: Sequence[Formula]) -> list[Inverse | None]:
    """What takes each response to the common scale."""
    responses = [formula.response for formula in formulas]
    if len({response.key for response in responses}) == 1:
        return [None] * len(responses)
    if len({natural_response(response).key for response in responses}) > 1:
        labels = listed(dict.fromkeys(response.label for response in responses))
        raise RiskfitError(
            f"The models have different responses: {labels}. "
            "Only a response and its log or square root can be compared."
        )
    return list(map(outer_inverse, responses))


def _formula(job: Job, model: Model | str, inputs: Inputs, flexible: bool) -> tuple[Formula, bool]:
    """The formula, and whether to make it flexible."""
    if isinstance(model, str):
        formula = table_formula(job, model, inputs)
    else:
        formula, flexible = without_indicators(model.design.formula), bool(model.inputs.flexible)
        if text := model.inputs.flexible:
            formula = read_formula(text, formula.others, formula.aliases).under(formula.family)
    return formula, flexible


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


def _size(block: Block) -> int:
    return block.size


def _named_fit(
    name: str, fitting: Fitting, design: Design, rows: Rows
) -> tuple[Estimate, HeldOut, Design, Curvature | None]:
    method = fitting.method
    try:
        design, rows, solution = fitting.solve(design, rows)
        solution, measured = fitting.measure(design, rows, solution)
        estimate = conclude(rows, solution, method, measured)
    except RiskfitError as error:
        raise RiskfitError(f"Model {quoted(name)}: {error}") from None
    if estimate.risk.unscored and method.horizon:
        raise RiskfitError(f"Model {quoted(name)}: {measured.notes[-1]}")
    if estimate.risk.unscored:
        raise RiskfitError(
            f"Model {quoted(name)} has no estimate of its risk: {estimate.risk.unscored:,} of its "
            f"{rows.count:,} rows cannot be predicted from the others. Give it fewer terms, or a "
            "penalty such as 'ridge'."
        )
    return (
        estimate,
        measured.held_out or hold_out(rows, solution, method.folding.key),
        design,
        solution.curvature,
    )


def _settled(loss: Loss, fitted: Sequence[Loss], inverses: Sequence[Inverse | None]) -> Loss:
    """A delta that was left to the fits is the least that one has in the common units."""
    chosen = (own for own, inverse in zip(fitted, inverses, strict=True) if not inverse)
    deltas = [own.delta for own in chosen if isinstance(own, Huber) and own.delta]
    return Huber(min(deltas)) if loss == Huber() and deltas else loss


def _entrant(
    found: Estimate,
    held_out: HeldOut,
    design: Design,
    curvature: Curvature | None,
    inverse: Inverse | None,
    loss: Loss,
) -> Entrant:
    covariance = None
    if found.covariance is not None and found.loss == loss:
        if loss.power == 2:
            covariance = found.covariance.whitened
        elif inverse is None and found.risk.regret > 0:
            # The half curvature is whatever makes tr M the expected regret.
            weight = found.checksum.sums[0, found.predictor.scaling.coded]
            covariance = found.covariance.whitened
            covariance = covariance * (found.risk.regret * weight / covariance.trace())
    entrant = Entrant(
        found.predictor,
        held_out,
        partial(conversion(found, inverse).scored, loss),
        inverse.slope if inverse else np.ones_like,
        found.risk.parameters,
        found.whitening,
        covariance,
    )
    if not (design.absorbed and curvature):
        return entrant
    # The regret is taken to be spread evenly over the parameters.
    each = (found.risk.regret / found.risk.parameters) ** 2
    absorbed = {frozenset(own.columns): each * len(own.counts) for own in design.absorbed}
    return replace(
        entrant, whitening=curvature.whitening, working=curvature.working, absorbed=absorbed
    )


def _together(job: Job, learned: Learned, inputs: Inputs) -> Rows:
    narrowest = min((design.layout for design in learned.designs), key=lambda x: x.block_rows)
    prepares = [
        learned.prepare(design)
        if inputs.time is None
        else partial(sourced, learned.prepare(design), design, learned.reading)
        for design in learned.designs
    ]
    prepare = partial(_all_blocks, prepares)
    return job.rows(narrowest, learned.reading.request, prepare, learned.survey.used)


def _all_blocks(prepares: Sequence[Callable[[Batch], Block]], batch: Batch) -> Block:
    blocks = [prepare(batch) for prepare in prepares]
    first = blocks[0]
    return Together(
        first.size, (), first.response, weights=first.weights, keys=first.keys, members=blocks
    )
