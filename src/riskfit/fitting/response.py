"""What kind of response a fit has: which loss suits it, and whether that loss has a minimum."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import log, nan, pi, sqrt
from operator import add
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.terms.design import Design, Variable
from riskfit.design.terms.levels import KeyedCategory
from riskfit.errors import RiskfitError, counted, quoted
from riskfit.fitting.notes import listed_levels, named_columns
from riskfit.holdout.method import Method
from riskfit.holdout.refits import Source
from riskfit.linalg.algebra import inverse_factor
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family, Logistic
from riskfit.model.record import Estimate
from riskfit.passes.block import Block
from riskfit.passes.folds import EVERYTHING, Selection
from riskfit.passes.levels import unbounded_categories, without_absent_levels
from riskfit.passes.rows import Rows, has_whole_responses
from riskfit.passes.shared import run
from riskfit.risk.statistics import FitStatistics
from riskfit.solvers.solution import Solution

# Counts start from 0, or from a few and then run far beyond any scale of ratings.
LARGEST_START, LEAST_GROWTH = 10, 20


def response_kind(rows: Rows, design: Design, estimate: Estimate, ranges: Floats) -> str | None:
    """`binary` or `count`, under a link, or under squared loss if the responses start near 0."""
    formula, (least, greatest) = design.formula, ranges[:, -1]
    near_zero = 0 <= least <= LARGEST_START and LEAST_GROWTH * least < greatest
    suspect = estimate.loss.power == 2 and near_zero and not formula.offsets
    if not (formula.family or suspect) or not rows.once(has_whole_responses):
        return None
    binary = formula.family.takes_words if formula.family else greatest == 1
    return "binary" if binary else "count"


def fit_statistics(solution: Solution, estimate: Estimate) -> FitStatistics:
    """Those of R's lm or glm, if the loss is a likelihood and nothing is shrunk."""
    rows, family = solution.rows, estimate.loss
    if estimate.is_least_squares:
        return _least_squares_statistics(solution, estimate.risk.on_training.value)
    shrunk = estimate.penalty or estimate.smooths
    if shrunk or not isinstance(family, Family) or not family.dispersion:
        return estimate.statistics
    weight, constant = float(rows.count), 0.0
    if rows.weighted or estimate.response_kind != "binary":
        weight, constant = rows.reduce(partial(_likelihood_sums, family), add, "Reading").tolist()
    likelihood = constant - weight * estimate.risk.training / family.dispersion
    rank = int((~estimate.aliased).sum()) + estimate.absorbed_rank
    aic, bic = (cost * rank - 2 * likelihood for cost in (2, log(rows.count)))
    return FitStatistics(log_likelihood=likelihood, aic=aic, bic=bic)


def _least_squares_statistics(solution: Solution, training: float) -> FitStatistics:
    """The log-likelihood is (Σ log w - n·(1 + log(2π·Σwe²/n)))/2. The variance is a parameter."""
    rows, scaling, sums = solution.rows, solution.predictor.scaling, solution.fit.objective.squares
    n, rank, centred = rows.count, int(solution.parameters), rows.layout.has_constant
    # The response's squares about its mean, or without a constant about zero.
    pair = [scaling.coded, -1]
    gram = np.ascontiguousarray(sums.products.matrix[:, pair][..., pair])
    total = float(inverse_factor(gram, np.array([0 if centred else 1e100, 0]), 1)[1][0])
    squares = training / scaling.response_unit**2 * sums.weight
    unexplained = min(squares / total, 1.0) if total > 0 else nan
    unit = scaling.response_unit / sqrt(scaling.weight_scale)
    log_variance = log(squares / n) + 2 * log(unit) if squares else nan
    log_weights = rows.reduce(_log_weights, add, "Reading") if rows.weighted else 0.0
    likelihood = (log_weights - n * (1 + log(2 * pi) + log_variance)) / 2
    adjusted, sigma = 1 - unexplained * (n - centred) / (n - rank), sqrt(squares / (n - rank))
    aic, bic = (cost * (rank + 1) - 2 * likelihood for cost in (2, log(n)))
    return FitStatistics(1 - unexplained, adjusted, sigma * unit, likelihood, aic, bic)


def _log_weights(block: Block) -> float:
    assert block.weights is not None
    return float(np.log(block.weights).sum())


def _likelihood_sums(family: Family, block: Block) -> Floats:
    weights = np.ones(block.size) if block.weights is None else block.weights
    return np.array([weights.sum(), family.likelihood_constant(block.responses, weights).sum()])


def response_notes(design: Design, estimate: Estimate, weighted: bool) -> Iterator[str]:
    classical = estimate.covariance and estimate.covariance.kind == "classical"
    trials = weighted and getattr(estimate.loss, "dispersion", None)
    if trials and (classical or design.layout.pools_rows):
        what = "the classical errors" if classical else "pooling levels that have one row each"
        counts = "numbers of trials" if isinstance(estimate.loss, Logistic) else "exposures"
        yield f"For {what}, the weights are taken as {counts}, so their scale matters."
    name = quoted(design.formula.response.label)
    if design.outcomes:
        no, yes = map(quoted, design.outcomes)
        yield f"The probabilities are that {name} is {yes}, and not {no}."
    elif estimate.response_kind == "binary" and not design.formula.family:
        yield (
            f"{name} is always 0 or 1, and squared loss can predict beyond those. For "
            "probabilities, use loss='logistic'."
        )
    elif estimate.response_kind and not design.formula.family:
        yield (
            f"{name} looks like a count, and squared loss can predict a negative one. For counts, "
            "use loss='poisson'."
        )
    elif not design.formula.family and _has_exposure(design.formula):
        yield (
            f"Under this loss the offset's log is added to {name}, and does not scale it. For a "
            "rate with an exposure, use loss='poisson'."
        )


def _has_exposure(formula: Formula) -> bool:
    """Whether the response is a plain column, and an offset is a log."""
    logged = any(node.is_call("log", "np.log") for own in formula.offsets for node in own.walk())
    return logged and formula.response.kind == "name"


def require_varied_response(rows: Rows, design: Design) -> None:
    """No penalty covers the intercept, which a response at the end of its range sends away."""
    family = design.formula.family
    if family is None or not rows.layout.intercept:
        return
    value = rows.first(lambda block: float(block.responses[0]))

    def same(block: Block) -> bool:
        return bool((block.responses == value).all())

    if value in family.ends and rows.first(same) and rows.reduce(same, min):
        raise RiskfitError(
            f"{quoted(design.formula.response.label)} is {value:g} on every row used, so the "
            f"{family.name} loss has no finite fit."
        )


class SetAside(NamedTuple):
    """How many rows were set aside because their levels have no finite effect, and which levels."""

    rows: int = 0
    notes: tuple[str, ...] = ()


def set_levels_aside(
    job: Job, formulas: Sequence[Formula], learned: Learned, methods: Sequence[Method]
) -> tuple[Job, Learned, SetAside]:
    """The job and its designs without the levels whose responses are all at one extreme."""
    for design, method in zip(learned.designs, methods, strict=True):
        if not (unbounded := unbounded_categories(design.layout, method.loss, method.penalty)):
            continue
        require_varied_response(rows := learned.rows(job, design), design)
        work = without_absent_levels(design.layout, method.loss, method.penalty, EVERYTHING)
        if not (selection := run(rows, work, "Counting levels")).absent:
            continue
        causes, count = _causes(design, method, selection, unbounded), rows.count
        if any(levels.all() for _, levels in selection.absent):
            raise RiskfitError(
                f"The {method.loss.name} loss has no finite fit (separation): {causes}. That is "
                "every level, so for finite predictions shrink them, with pool()."
            )
        job = Source(job, design, learned.reading, learned.prepare(design)).only(selection.keeps)
        learned = learn_designs(job, formulas, learned.reading)
        count -= learned.survey.used
        job, learned, more = set_levels_aside(job, formulas, learned, methods)
        note = (
            f"Set aside {counted(count, 'row')} whose levels have no finite effect: {causes}. "
            "predict treats those levels as unseen, and the risk is for rows of the others."
        )
        return job, learned, SetAside(count + more.rows, (note, *more.notes))
    return job, learned, SetAside()


def _causes(design: Design, method: Method, selection: Selection, unbounded: Sequence[int]) -> str:
    """The levels that were set aside, by name."""
    categories: list[KeyedCategory | Variable] = [*design.absorbed]
    categories += [own for own in design.variables.values() if own.levels]
    parts = []
    for position, absent in (own for own in selection.absent if own[0] in unbounded):
        own, some = categories[position], absent.nonzero()[0].tolist()
        name = own.label if isinstance(own, KeyedCategory) else own.source.label
        parts.append(f"{quoted(name)} is {listed_levels(own, some)}")
    same = "never varies" if isinstance(method.loss, Logistic) else "is always 0"
    return f"{quoted(design.formula.response.label)} {same} where {', or where '.join(parts)}"


class Separated(RiskfitError):
    """The refusal of a fit whose coefficients would grow without end."""


def separation_error(design: Design, direction: Predictor) -> Separated:
    """Name the columns along which the loss falls for ever."""
    family, response = design.formula.family, quoted(design.formula.response.label)
    assert family is not None
    # Columns are scaled to about the same spread, so the direction's entries can be compared.
    places = design.layout.places
    moves = np.abs(direction.combination[0])[places] * (places != design.layout.coded)
    names = "the absorbed effects"
    if moves.max(initial=0) * direction.scaling.response_unit > 1e-3:
        names = named_columns(design, moves > 0.02 * moves.max())
    remedy = "use a penalty such as penalty='ridge'"
    if design.layout.smooths:
        remedy += " or, for a curve, s(x, degree=1), which shrinks its slope too"
    return Separated(
        f"The {family.name} loss has no finite fit (separation): {names} can predict {response} "
        "perfectly on some rows, so the coefficients would grow without end. Leave those terms "
        f"out, or {remedy}."
    )
