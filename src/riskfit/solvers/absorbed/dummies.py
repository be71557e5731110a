"""The same fit with dummies for the categories that are not nested in the clusters.

Leaving a cluster out moves those categories' effects too, so the jackknife needs their columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.arrays import Codes, Floats, Integers
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import Rows
from riskfit.solvers.absorbed.projection import Effects, project
from riskfit.solvers.absorbed.within import Within, written_columns


def dummy_rows(
    rows: Rows, within: Within, nested: Sequence[bool]
) -> tuple[Rows, Callable[[Block], Block], Floats]:
    """The rows, what makes them from the design's, and the norm of each column's rounding.

    The dummies come first, and then what the effects leave of the columns that are not aliased. So
    the last whitened coordinates are the fit's own. Nested categories are eliminated. If there are
    none, the response is the original and the dummies stay coded.
    """
    counts, eliminated = rows.layout.absorbed, [k for k, own in enumerate(nested) if own]
    coded = [k for k, own in enumerate(nested) if not own]
    skips = [int(bool(eliminated or i)) for i in range(len(coded))]
    starts = np.cumsum([0, *(len(counts[k]) - skip for k, skip in zip(coded, skips, strict=True))])
    terms = partial(_terms, list(zip(coded, skips, starts.tolist(), strict=False)))
    width, kept, dummies = int(starts[-1]), within.whitening.kept - 1, None
    noise = np.zeros(width + len(kept) + 1)
    if eliminated:
        columns = partial(_written, terms, width)
        projection, dummies = project(rows, eliminated, columns, np.zeros(width))
        noise[:width] = 1e-9 * np.sqrt(projection.totals.sum())
        layout = Layout(False, 0, 0, False, width + len(kept), np.arange(1, len(noise)))
    else:
        places = np.delete(np.arange(len(noise)), width)
        layout = Layout(False, width, len(coded), False, len(kept), places)
    working = partial(_working, within.effects, kept, terms, dummies)
    return rows.mapped(layout, working), working, noise


_Terms = Callable[[Block], list[tuple[Codes, None]]]


def _terms(coded: Sequence[tuple[int, int, int]], block: Block) -> list[tuple[Codes, None]]:
    return [
        (np.where(block.absorbed[k] < skip, -1, block.absorbed[k] + (start - skip)), None)
        for k, skip, start in coded
    ]


def _written(terms: _Terms, width: int, block: Block) -> list[Floats]:
    return written_columns(width, replace(block, terms=terms(block), dense=()))[:-1]


def _working(
    effects: Effects, kept: Integers, terms: _Terms, dummies: Effects | None, block: Block
) -> Block:
    left = effects.residuals(block)
    dense = [left[j] for j in kept]
    if dummies is None:
        response = block.values(block.response)
        return replace(block, dense=dense, response=response, index=None, terms=terms(block))
    dense = [*dummies.residuals(block), *dense]
    return replace(block, dense=dense, response=left[-1], index=None, terms=())
