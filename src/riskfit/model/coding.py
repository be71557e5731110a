"""Match a block's coded columns, which are never written out, to terms and coefficients."""

from collections.abc import Iterator
from itertools import islice
from math import prod

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.terms.bases import Entry
from riskfit.design.terms.design import Design
from riskfit.model.record import FitRecord
from riskfit.passes.block import Block


def coefficients_by_code(model: FitRecord) -> Floats:
    """In the kernels' order. The last place stays 0, for the rows at a baseline level."""
    by_code = np.zeros(model.design.layout.width)
    by_code[model.design.layout.places] = np.nan_to_num(model.coef)
    return by_code


def coded_entries(design: Design, block: Block) -> Iterator[list[Entry]]:
    """For each term, its share of the block's `terms`. A term of numbers alone has none."""
    coded = iter(block.terms)
    for term in design.terms:
        count, width = term.basis.nonzeros if term.basis else 0, term.stop - term.start
        if term.categories and width and not term.basis:
            count = width // prod(design.variables[i].columns(skip) for i, skip in term.categories)
        yield list(islice(coded, count))
