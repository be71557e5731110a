"""Score every pair of variables by what its surface would explain of a fit's residuals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import iadd

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.cross_products import block_cross_products
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.tables.batch import Batch

# A cell's mean residual is shrunk as if it had this many more rows, all with none.
PRIOR_ROWS = 10


def joined_block(
    fitted: Callable[[Batch], Block], margins: Callable[[Batch], Block], batch: Batch
) -> Block:
    """A fit's block, with the entries of some margins' bases after its own."""
    block = fitted(batch)
    return replace(block, terms=[*block.terms, *margins(batch).terms])


def pair_scores(
    joined: Rows, working: Callable[[Block], Block], own: int, starts: Sequence[int], width: int
) -> Floats:
    """Σ(s² - 2v)/(m + 10) over each pair's cells, in units of the residuals' variance.

    With b a cell's basis function, and e and w the rows' `working` residuals and weights, s, v and
    m are the sums of b·w·e, of its square and of b·w. A block's first `own` terms are the fit's.
    The margins' columns have these `starts`, among `width`. Only the lower triangle is filled.
    """
    summarise = partial(_cell_sums, working, own, width)
    sums, variances, weights, counts = _parts(joined.reduce(summarise, iadd, "Screening pairs"))
    mean_weight = weights[-1, -1] / counts
    variance = variances[-1, -1] / weights[-1, -1]
    cells = (sums**2 - 2 * variances) / (weights + PRIOR_ROWS * mean_weight) / (variance or 1)
    by_row = np.add.reduceat(cells[:-1, :-1], starts, axis=0)
    return np.tril(np.add.reduceat(by_row, starts, axis=1), -1)


def _parts(total: Floats) -> tuple[Floats, Floats, Floats, float]:
    return total[0, :-1, :-1], total[1, :-1, :-1], total[2, :-1, :-1], float(total[2, -1, -1])


def _cell_sums(working: Callable[[Block], Block], own: int, width: int, block: Block) -> Floats:
    """Every pair's cells at once, as cross-products. The last entry counts the rows."""
    rows, entries = working(replace(block, terms=block.terms[:own])), block.terms[own:]
    weights = np.ones(block.size) if rows.weights is None else rows.weights
    scores = rows.values(rows.response) * weights
    squared = [(codes, None if values is None else values**2) for codes, values in entries]
    scaling = Scaling(width, np.zeros(1), np.ones(1), 1.0, False, False)
    nothing, total = np.zeros(block.size), np.empty((3, width + 2, width + 2))
    for out, terms, factors in zip(
        total, (entries, squared, entries), (scores, scores**2, weights), strict=True
    ):
        out[:] = block_cross_products(
            scaling, Block(block.size, (), nothing, None, terms, factors)
        ).gram[0]
    total[2, -1, -1] = np.count_nonzero(weights)
    return total
