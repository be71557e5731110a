"""Pair a model with a flexible fit to its own columns and rows, and find the terms it lacks."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import isnan, nan
from operator import add
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.formula.categories import category_source
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.indicators import without_indicators
from riskfit.design.formula.syntax import column_node, number_node, spelled
from riskfit.design.terms.design import Design, Term
from riskfit.errors import RiskfitError
from riskfit.fitting.paired import fit_together, own_method
from riskfit.fitting.pipeline import Record, fit_model, make_model, ranked
from riskfit.fitting.preparation import made_flexible
from riskfit.holdout.method import Method, make_method
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Absolute
from riskfit.model.diagnosis import each_diagnosed, training_columns
from riskfit.model.importance import contributions
from riskfit.model.new_rows import open_rows
from riskfit.model.record import FitRecord
from riskfit.model.tables import frame
from riskfit.passes.rows import Rows
from riskfit.show.headroom import Headroom, is_clear

MOST_SUGGESTIONS = 6
# A term is tried, and then suggested, only if it has this share of the whole gain.
LEAST_SHARE = 0.02
# A plain term, such as a square, is suggested in place of a curve if it gains this much of that.
AS_GOOD = 0.98
# With more levels than this, a curve for each would take too many columns.
MOST_CURVES = 12

# A curve in one of these of a column is as free as a curve in the column.
_MONOTONE = ("log", "log1p", "log2", "log10", "sqrt", "scale", "center", "standardize")


def find_headroom(model: Record, job: Job, seed: int) -> Headroom[Record]:
    """The job's table must be the training data."""
    with open_rows(model, job.table, training_columns(model), periods=True) as again:
        deque(each_diagnosed(model, again, id), 0)
    if isnan(model.risk.estimate):
        raise RiskfitError(
            "This model has no estimate of its risk, so there is nothing to measure a gain from. "
            "Its summary says why."
        )
    if model.inputs.flexible:
        return Headroom(model, model, model.risk.estimate, 0.0, 0.0, np.inf, _table([]))
    # Both fits hold out what the model did, whatever the flexible one's errors show.
    inputs = replace(model.inputs, untimed=model.inputs.time is None)
    # A loss that counts misses is not convex, so it only scores the flexible fit.
    own, freer = (
        make_method(
            loss,
            penalty,
            None,
            inputs.cluster is not None,
            seed,
            False,
            inputs.ahead,
            inputs.directions,
        )
        for loss, penalty in (
            own_method(model),
            (Absolute() if model.loss.indicator else model.loss, None),
        )
    )
    formula, freed = without_indicators(model.design.formula), _freed(model.design)
    given = [(formula, False), (freed, True)]
    paired = fit_together(job, [formula.text, "flexible"], given, [own, freer], inputs, model.loss)
    flexible_inputs = made_flexible(replace(paired.inputs, second_cluster=None), freed.text)
    fitted = ranked(paired.fits[1], job, paired.learned)
    flexible = make_model(type(model), fitted, paired.learned, flexible_inputs, paired.aside)
    (risk, lower), errors = paired.differences.risks.tolist(), paired.differences.errors
    found = Headroom(
        model,
        flexible,
        risk,
        risk - lower,
        float(errors.max()),
        paired.degrees_of_freedom,
        _table([]),
    )
    if not is_clear(found):
        return found
    gain_of = partial(_gain, model, job, own, paired.fits[0].estimate.risk.estimate)
    gains = []
    lacking = _lacking(paired.fits[0].estimate.predictor, flexible, paired.together)
    # A cell that is large enough to be eliminated has no columns, and is always worth a try.
    choices = [[label] for label in flexible.design.formula.pooled if label]
    choices += [[*_spellings(model, flexible.design, term)] for term in lacking]
    for texts in choices[:MOST_SUGGESTIONS]:
        tried = [(text, gain_of(text)) for text in texts]
        best = np.fmax.reduce([0, *(gain for _, gain in tried)])
        if best > LEAST_SHARE * found.gain:
            gains.append(next(pair for pair in tried if pair[1] >= AS_GOOD * best))
    return replace(found, suggestions=_table(list(dict(gains).items())))


def _table(gains: list[tuple[str, float]]) -> Any:
    ranked = sorted(gains, key=lambda pair: -pair[1])
    terms, values = [text for text, _ in ranked], [gain for _, gain in ranked]
    return frame({"term": np.array(terms, str), "gain": np.array(values, float)})


def _freed(design: Design) -> Formula:
    """The formula, with a term for each column that has none to itself, and a constant."""
    formula, alone = design.formula, set()
    nodes = [formula.variables[term[0]] for term in formula.terms if len(term) == 1]
    nodes += [smooth.margins[0] for smooth, _ in formula.smooths if len(smooth.margins) == 1]
    for node in map(category_source, nodes):
        alone.add((node.parts[0] if node.is_call(*_MONOTONE) else node).key)
    used = dict.fromkeys(name for term in design.terms for name in design.columns_of(term))
    added = [
        formula.uses.columns[name] if name in formula.lags else column_node(name)
        for name in used
        if repr(name) not in alone and name not in formula.uses.gaps_only
    ]
    constant = [] if formula.intercept or None in formula.pooled else [number_node(1)]
    return formula.having([formula.right, *added, *constant])


def _lacking(own: Predictor, flexible: FitRecord, together: Rows) -> list[Term]:
    """The flexible fit's terms that most explain how its predictions differ from the model's.

    The difference's variance is about the gain, and its covariances with the terms' parts of the
    prediction add up to that.
    """
    weights, differences = together.reduce(partial(_sums, own, flexible), add, "Comparing")
    shares = (differences - weights * differences[0] / weights[0])[1:]
    order = [i for i in np.argsort(-shares) if shares[i] > LEAST_SHARE * shares.sum()]
    terms = [flexible.design.terms[i] for i in order]
    return [term for term in terms if term.basis]


def _sums(own: Predictor, flexible: FitRecord, rows: Any) -> Floats:
    """Σw·c and Σw·c·d, where d is the difference and c is 1 and then each term's part."""
    first, second = rows.members
    difference = flexible.estimate.predictor.predict(second) - own.predict(first)
    weights = np.ones(rows.size) if rows.weights is None else rows.weights
    factors = np.array([weights, weights * difference])
    parts = ((factors * part).sum(axis=1) for part in contributions(flexible, second))
    return np.array([factors.sum(axis=1), *parts]).T


def _spellings(model: FitRecord, design: Design, term: Term) -> Iterator[str]:
    """Ways to add a flexible fit's term to the model's formula, the plainest first."""
    assert term.basis
    variables = [design.variables[i] for i in term.basis.variables]
    bare = {v.node.key for v in model.design.variables.values() if v.levels}
    # Text is a category as it stands, and anything else has to be marked as one.
    texts = [
        f"C({spelled(v.source)})"
        if v.levels and v.source.key not in bare and v.source.kind == "name"
        else spelled(v.source if v.source.key in bare else v.node)
        for v in variables
    ]
    tunable = not model.loss.indicator
    levels = [len(v.levels.labels) for v in variables if v.levels]
    if len(variables) == 2:
        if np.prod(levels) <= MOST_CURVES**2:
            yield ":".join(texts)
        smooth = len(levels) < 2 and sum(levels) <= MOST_CURVES
        yield from [f"s({', '.join(texts)})" if smooth else term.label] * tunable
    elif levels:
        source = variables[0].source
        replaced = [
            f" - {spelled(own.node)}"
            for own in model.design.variables.values()
            if own.source.key == source.key
        ]
        yield f"pool({spelled(source)}){''.join(replaced)}" if tunable else texts[0]
    else:
        if not design.dates.intersection(design.columns_of(term)):
            yield f"I({texts[0]}**2)"
        yield f"s({texts[0]})" if tunable else f"ns({texts[0]}, df=6)"


def _gain(model: FitRecord, job: Job, method: Method, risk: float, term: str) -> float:
    """The fall in held-out risk from adding the term, or NaN if the model cannot take it."""
    text, stop = model.design.formula.text, model.design.formula.right.stop
    inputs = replace(model.inputs, untimed=model.inputs.time is None)
    with suppress(RiskfitError):
        richer = fit_model(FitRecord, job, f"{text[:stop]} + {term}{text[stop:]}", inputs, method)
        # A term can look better by leaving the rows that are hard to predict unscored.
        if richer.risk.n >= model.risk.n:
            return risk - richer.risk.estimate
    return nan
