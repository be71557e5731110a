"""What kind of response a fit has: which loss suits it, and whether that loss has a minimum."""

from collections.abc import Iterator
from functools import partial
from math import log
from operator import add, not_

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.formula.expansion import Formula
from riskfit.design.terms.design import Design
from riskfit.errors import RiskfitError, listed, printable, quoted
from riskfit.fitting.notes import named_columns
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family
from riskfit.model.reasons import FEW_ROWS, MATCHED
from riskfit.model.record import Estimate
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.risk.statistics import FitStatistics

# Counts start from 0, or from a few and then run far beyond any scale of ratings.
LARGEST_START, LEAST_GROWTH = 10, 20


def response_kind(rows: Rows, design: Design, estimate: Estimate, ranges: Floats) -> str | None:
    """`binary` or `count`, under a link, or under squared loss if the responses start near 0."""
    formula, (least, greatest) = design.formula, ranges[:, -1]
    near_zero = 0 <= least <= LARGEST_START and LEAST_GROWTH * least < greatest
    suspect = estimate.loss.power == 2 and near_zero and not formula.offsets
    if not (formula.family or suspect) or not rows.reduce(_is_whole, min, "Reading", stop=not_):
        return None
    binary = formula.family.takes_words if formula.family else greatest == 1
    return "binary" if binary else "count"


def likelihood_statistics(rows: Rows, estimate: Estimate) -> FitStatistics:
    """With the log-likelihood, AIC and BIC of R's glm, if the loss is a likelihood and unshrunk."""
    family = estimate.loss
    if not isinstance(family, Family) or not family.dispersion:
        return estimate.statistics
    if estimate.penalty or estimate.smooths:
        return estimate.statistics
    weight, constant = float(rows.count), 0.0
    if rows.weighted or estimate.response_kind != "binary":
        weight, constant = rows.reduce(partial(_likelihood_sums, family), add, "Reading").tolist()
    likelihood = constant - weight * estimate.risk.training / family.dispersion
    rank = int((~estimate.aliased).sum()) + estimate.absorbed_rank
    aic, bic = (cost * rank - 2 * likelihood for cost in (2, log(rows.count)))
    return FitStatistics(log_likelihood=likelihood, aic=aic, bic=bic)


def _likelihood_sums(family: Family, block: Block) -> Floats:
    weights = np.ones(block.size) if block.weights is None else block.weights
    return np.array([weights.sum(), family.likelihood_constant(_observed(block), weights).sum()])


def response_notes(design: Design, estimate: Estimate) -> Iterator[str]:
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
    if family is None or not rows.layout.intercept or not _at_one_end(family, rows.first(_ends)):
        return
    if _at_one_end(family, ends := rows.reduce(_ends, _least)):
        raise RiskfitError(
            f"{quoted(design.formula.response.label)} is {ends[0]:g} on every row used, so the "
            f"{family.name} loss has no finite fit."
        )


def separation_error(rows: Rows, design: Design, direction: Predictor) -> RiskfitError:
    """Name the levels whose responses are all at one end of the range, or else the columns."""
    family, response = design.formula.family, quoted(design.formula.response.label)
    assert family is not None
    categories = [variable for variable in design.variables.values() if variable.levels]
    sizes = [len(variable.levels.labels) for variable in categories if variable.levels]
    ends = np.split(rows.reduce(partial(_level_ends, sizes), _least), np.cumsum(sizes), axis=1)
    start = f"The {family.name} loss has no finite fit (separation): "
    pooled = [design.variables[position] for position in design.pooled_variables()]
    # A formula with curves or pooled levels takes no other penalty.
    penalty = "" if design.layout.smooths else ", or use a penalty such as penalty='ridge'"
    for variable, own in zip(categories, ends, strict=False):
        assert variable.levels
        if any(variable is other for other in pooled):
            continue
        pairs = zip(variable.levels.labels, own.T, strict=True)
        if levels := [variable.shown(label) for label, end in pairs if _at_one_end(family, end)]:
            same = "never varies" if family.takes_words else "is always 0"
            sets = family.takes_words and rows.count < FEW_ROWS * len(variable.levels.labels)
            matched = f" That gives predictions, but no comparison within levels. {MATCHED}" * sets
            return RiskfitError(
                f"{start}{response} {same} where {quoted(variable.source.label)} is "
                f"{listed(levels)}. Write pool({printable(variable.source.label)}) or merge "
                f"levels{penalty}.{matched}"
            )
    # Columns are scaled to about the same spread, so the direction's entries can be compared.
    moves = np.abs(direction.combination[0])[design.layout.places] * (
        design.layout.places != design.layout.coded
    )
    names = named_columns(design, moves > 0.02 * moves.max())
    penalty = penalty or ", or shrink a number's slope too, with s(x, degree=1)"
    return RiskfitError(
        f"{start}{names} can predict {response} perfectly on some rows, so the coefficients would "
        f"grow without end. Leave those terms out{penalty}."
    )


def _observed(block: Block) -> Floats:
    return block.values(block.response) if block.observed is None else block.observed


def _is_whole(block: Block) -> bool:
    return bool((np.floor(values := _observed(block)) == values).all())


def _ends(block: Block) -> Floats:
    """The least response, and minus the greatest."""
    return np.array([_observed(block).min(), -_observed(block).max()])


def _level_ends(sizes: list[int], block: Block) -> Floats:
    """The same for each level of each category, side by side."""
    ends = np.full((2, sum(sizes)), np.inf)
    for start, codes in zip(np.cumsum([0, *sizes]), block.levels, strict=False):
        np.minimum.at(ends[0], start + codes, _observed(block))
        np.minimum.at(ends[1], start + codes, -_observed(block))
    return ends


def _least(total: Floats, more: Floats) -> Floats:
    return np.minimum(total, more)


def _at_one_end(family: Family, ends: Floats) -> bool:
    return bool(ends[0] == -ends[1] and ends[0] in family.ends)
