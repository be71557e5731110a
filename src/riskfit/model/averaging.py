"""Give a level that the fit never saw the mean effect over the training rows."""

from collections.abc import Iterator
from itertools import islice
from math import prod

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.terms.blocks import Encoded
from riskfit.model.record import FitRecord


def term_shifts(model: FitRecord, encoded: Encoded) -> Iterator[Floats | float]:
    """For each term, what to add to its part of the block's predictions.

    The block has the commonest level in place of an averaged one. The shift replaces that level's
    coefficient by the mean of all the levels' coefficients, weighted by their training rows. In an
    interaction the row's other categories and numbers keep their values.
    """
    design, coded = model.design, iter(encoded.block.terms)
    by_code = np.zeros(design.layout.width)
    by_code[design.layout.places] = np.nan_to_num(model.coef)
    for term in design.terms:
        if term.basis:
            # Penalised terms come last, and have no column for an unseen level.
            yield 0.0
            continue
        sizes = [design.variables[i].columns(skip) for i, skip in term.categories]
        width = term.stop - term.start
        own = list(islice(coded, width // prod(sizes))) if sizes and width else []
        if not own or encoded.averaged.keys().isdisjoint(dict(term.categories)):
            yield 0.0
            continue
        # An axis for each category, and a last one for the term's numeric columns.
        table = by_code[term.first_code :][:width].reshape([*sizes, len(own)], order="F")
        table = np.pad(table, [*((skip, 0) for _, skip in term.categories), (0, 0)])
        held, wanted = [], []
        for axis, (position, _) in enumerate(term.categories):
            levels = design.variables[position].levels
            assert levels
            mean = np.average(table, axis, np.array(levels.counts, float), keepdims=True)
            table = np.concatenate([table, mean], axis)
            held.append(encoded.levels[position])
            wanted.append(np.where(encoded.averaged.get(position, False), -1, held[-1]))
        changes = table[tuple(wanted)] - table[tuple(held)]
        yield sum(
            change * (1.0 if x is None else x)
            for change, (_, x) in zip(changes.T, own, strict=True)
        )


def average_shift(model: FitRecord, encoded: Encoded) -> Floats | float:
    """What to add to the block's predictions."""
    return sum(term_shifts(model, encoded)) if encoded.averaged else 0.0
