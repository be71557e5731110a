"""How far each term or column moves the predictions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.terms.blocks import Encoded, design_reading
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.statistics import Spread, spread_of
from riskfit.errors import RiskfitError, checked_choice
from riskfit.model.coding import coded_entries, coefficients_by_code
from riskfit.model.effects import Product, inputs_of, pure_terms
from riskfit.model.explanation import (
    Explainer,
    all_terms,
    explainer_on,
    is_entangled,
    make_explainer,
    sample_rows,
)
from riskfit.model.new_rows import as_table, each_encoded, open_rows
from riskfit.model.record import Estimate, FitRecord
from riskfit.passes.block import Block
from riskfit.passes.rows import NO_ROWS
from riskfit.passes.runner import merged


def contributions(model: FitRecord, block: Block) -> Iterator[Floats]:
    """For each term in turn, its columns times their coefficients, summed on each row."""
    design, coefficients = model.design, np.nan_to_num(model.coef)
    by_code, dense = coefficients_by_code(model), iter(block.dense)
    for term, entries in zip(design.terms, coded_entries(design, block), strict=True):
        total = np.zeros(block.size)
        for codes, values in entries:
            total += by_code[codes.clip(-1)] * (1.0 if values is None else values)
        if not (term.basis or term.categories):
            for coefficient in coefficients[term.start : term.stop]:
                total += coefficient * block.values(next(dense))
        yield total


def term_spreads(
    design: Design, terms: Sequence[Sequence[Product]], encoded: Encoded
) -> list[Spread] | None:
    """A mergeable summary of the part of each of the `pure_terms`, or None for no rows."""
    if not (size := encoded.block.size):
        return None
    inputs = inputs_of(design, encoded)
    return [spread_of(sum((x.at(inputs) for x in own), np.zeros(size))) for own in terms]


def _column_spreads(explainer: Explainer, encoded: Encoded) -> list[Spread] | None:
    return [*map(spread_of, explainer.parts(encoded))] if encoded.block.size else None


def merge_spreads(first: Sequence[Spread], second: Sequence[Spread]) -> list[Spread]:
    return list(map(Spread.merge, first, second))


def _ranked(names: Sequence[str | None], spreads: Sequence[Spread]) -> list[tuple[str, float]]:
    found = (
        (name, float(x.sd)) for name, x in zip(names, spreads, strict=True) if name is not None
    )
    return sorted(found, key=lambda pair: -pair[1])


def importance(
    model: FitRecord, data: Any, by: str, unseen: str | None, encoding: str | None
) -> dict[str, Any]:
    """The columns `term` or `column`, and `spread`, over the rows that have a prediction."""
    design, by = model.design, checked_choice("by", by, ("term", "column"))
    reading = design_reading(design, model.inputs.na, response=False)
    names: Sequence[str | None]
    with open_rows(model, as_table(model, data), design.formula.uses.names, encoding) as job:
        if by == "column":
            explainer = explainer_on(model, job, unseen)
            names, work = explainer.columns, partial(_column_spreads, explainer)
        else:
            terms, _ = pure_terms(design, model.estimate)
            names = [x if own else None for x, own in zip(design.labels, terms, strict=True)]
            work = partial(term_spreads, design, terms)
        total = merged(merge_spreads, each_encoded(job, design, reading, False, unseen, work))
    if total is None:
        raise RiskfitError(f"{NO_ROWS} Give rows that have a value for every predictor.")
    ranked = _ranked(names, total)
    return {
        by: np.array([name for name, _ in ranked], str),
        "spread": np.array([spread for _, spread in ranked], float),
    }


def training_importance(
    design: Design, estimate: Estimate, job: Job, reading: Reading
) -> tuple[tuple[str, float], ...]:
    """Each column's importance on the training rows, or on the background's sample of them.

    There is none where a variable's columns cannot be parted, or are so many that it is slow.
    """
    terms = all_terms(design, estimate)
    if any(term.columns[3 if is_entangled(term) else 6 :] for term in terms):
        return ()
    with suppress(RiskfitError):
        batches = sample_rows(design, job, reading, terms)
        explainer = make_explainer(design, estimate, terms, reading.request.na, batches, "average")
        spreads = map(partial(_column_spreads, explainer), explainer.background)
        return tuple(_ranked(explainer.columns, merged(merge_spreads, spreads) or []))
    return ()
