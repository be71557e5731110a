"""How far each term or column moves the predictions."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.terms.blocks import Encoded, design_reading
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.statistics import Spread, spread_of
from riskfit.errors import RiskfitError, checked_choice
from riskfit.model.effects import Product, inputs_of, pure_terms
from riskfit.model.explanation import Explainer, all_terms, is_entangled
from riskfit.model.new_rows import as_table, each_encoded, open_rows
from riskfit.model.record import Estimate, FitRecord
from riskfit.passes.block import Block
from riskfit.passes.rows import NO_ROWS
from riskfit.passes.runner import merged

if TYPE_CHECKING:
    import polars as pl


def contributions(model: FitRecord, block: Block) -> Iterator[Floats]:
    """For each term in turn, its columns times their coefficients, summed on each row."""
    design, coefficients = model.design, np.nan_to_num(model.coef)
    # In the kernels' order. The last place stays 0, for the rows at a baseline level.
    by_code, coded, dense = np.zeros(design.layout.width), iter(block.terms), iter(block.dense)
    by_code[design.layout.places] = coefficients
    for term in design.terms:
        count, width = term.basis.nonzeros if term.basis else 0, term.stop - term.start
        if term.categories and width and not term.basis:
            count = width // prod(design.variables[i].columns(skip) for i, skip in term.categories)
        total = np.zeros(block.size)
        for codes, values in islice(coded, count):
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
    found = [(x, float(own.sd)) for x, own in zip(names, spreads, strict=True) if x is not None]
    return sorted(found, key=lambda pair: -pair[1])


def importance(
    model: FitRecord, data: Any, by: str, unseen: str | None, encoding: str | None
) -> "pl.DataFrame":
    """A frame of `term` or `column`, and `spread`, over the rows that have a prediction."""
    import polars as pl

    design, by = model.design, checked_choice("by", by, ("term", "column"))
    reading = design_reading(design, model.inputs.na, response=False)
    names: Sequence[str | None]
    with open_rows(model, as_table(model, data), design.formula.uses.names, encoding) as job:
        if by == "column":
            explainer = Explainer(design, model.estimate, job, reading, unseen)
            names, work = explainer.columns, partial(_column_spreads, explainer)
        else:
            terms, _ = pure_terms(design, model.estimate)
            names = [x if own else None for x, own in zip(design.labels, terms, strict=True)]
            work = partial(term_spreads, design, terms)
        total = merged(merge_spreads, each_encoded(job, design, reading, False, unseen, work))
    if total is None:
        raise RiskfitError(f"{NO_ROWS} Give rows that have a value for every predictor.")
    return pl.DataFrame(_ranked(names, total), {by: str, "spread": float}, orient="row")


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
        explainer = Explainer(design, estimate, job, reading, "average")
        spreads = map(partial(_column_spreads, explainer), explainer.background)
        return tuple(_ranked(explainer.columns, merged(merge_spreads, spreads) or []))
    return ()
