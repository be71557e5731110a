"""How far each term of the formula moves the predictions."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.terms.blocks import Encoded, design_reading
from riskfit.design.terms.statistics import Spread, spread_of
from riskfit.errors import RiskfitError
from riskfit.model.coding import coded_entries, coefficients_by_code
from riskfit.model.new_rows import as_table, each_encoded, open_rows
from riskfit.model.record import FitRecord
from riskfit.model.unseen_levels import term_shifts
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


def term_spreads(model: FitRecord, encoded: Encoded) -> list[Spread] | None:
    """A mergeable summary of each term's contribution, or None for no rows."""
    if not encoded.block.size:
        return None
    parts = zip(contributions(model, encoded.block), term_shifts(model, encoded), strict=True)
    effects = map(np.take, model.estimate.predictor.effects, encoded.block.absorbed)
    return [*(spread_of(part + shift) for part, shift in parts), *map(spread_of, effects)]


def merge_spreads(first: Sequence[Spread], second: Sequence[Spread]) -> list[Spread]:
    return list(map(Spread.merge, first, second))


def importance(
    model: FitRecord, data: Any, unseen: str | None, encoding: str | None
) -> dict[str, Any]:
    """The columns `term` and `spread`, largest first, over the rows that have a prediction."""
    design = model.design
    reading = design_reading(design, model.inputs.na, response=False)
    table, wanted = as_table(model, data), design.formula.uses.names
    with open_rows(model, table, wanted, encoding) as job:
        work = partial(term_spreads, model)
        total = merged(merge_spreads, each_encoded(job, design, reading, False, unseen, work))
    if total is None:
        raise RiskfitError(f"{NO_ROWS} Give rows that have a value for every predictor.")
    spreads = np.array([spread.sd for spread in total], float)
    order = np.argsort(-spreads, kind="stable")
    return {
        "term": np.array(design.labels, str)[order],
        "spread": spreads[order],
    }
