"""Score every pair of variables by what its surface would explain of a fit's residuals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import iadd

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.terms.bases import Entry
from riskfit.design.terms.design import Design
from riskfit.linalg.cross_products import block_cross_products
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.tables.batch import Batch

# A cell's mean residual is shrunk as if it had this many more rows, all with none.
PRIOR_ROWS = 10


def joined_block(prepares: Sequence[Callable[[Batch], Block]], batch: Batch) -> Block:
    """The first design's block, with the other designs' coded entries after its own."""
    blocks = [prepare(batch) for prepare in prepares]
    return replace(blocks[0], terms=[entry for block in blocks for entry in block.terms])


def screen(
    joined: Rows, working: Callable[[Block], Block], margins: Sequence[tuple[Design, bool]]
) -> list[Floats]:
    """About twice the log likelihood that each term or pair of terms would add to a fit.

    With b a cell's basis function, and e and w the rows' `working` residuals and weights, let s, v
    and m be the sums of b·w·e, of its square and of b·w. Then r is Σs²/(m + 10) over what noise
    would make it: Σv/(m + 10), less the share of a pair's margins. As random effects on d degrees
    of freedom, the cells gain d·(r - 1 - log r).

    Each of the `margins` is a design, and whether to pair its terms. The result for it is a lower
    triangle, or else a vector. `joined` has the fit's layout, and entries for all of them.
    """
    shapes = [(design.layout.terms, design.layout.coded, paired) for design, paired in margins]
    summarise = partial(_cell_sums, working, joined.layout.terms, shapes)
    totals, *sums = joined.reduce(
        summarise, merge_each(*[iadd] * (len(margins) + 1)), "Screening pairs"
    )
    prior = PRIOR_ROWS * totals[0] / totals[1]
    return [
        _gains(own, prior, [*(term.first_code for term in design.terms), design.layout.coded])
        for own, (design, _) in zip(sums, margins, strict=True)
    ]


def _gains(cells: Floats, prior: float, starts: list[int]) -> Floats:
    """The last cell on each axis is the constant."""
    sums, variances, weights = cells
    shares = variances / (weights + prior)
    totals = np.array([sums**2 / (weights + prior), shares, shares**2])
    for axis in range(1, totals.ndim):
        totals = np.add.reduceat(totals, starts, axis=axis)
    found, noise, squares = totals
    left = noise
    if noise.ndim == 2:
        left = np.maximum(noise - noise[-1] - noise[-1, :, None] + noise[-1, -1], noise / 4)
    with np.errstate(all="ignore"):
        ratios = np.maximum(found / left, 1)
        gains: Floats = np.nan_to_num(left * noise / squares * (ratios - 1 - np.log(ratios)))
    return np.tril(gains[:-1, :-1], -1) if gains.ndim == 2 else gains[:-1]


def _cell_sums(
    working: Callable[[Block], Block], own: int, shapes: list[tuple[int, int, bool]], block: Block
) -> list[Floats]:
    """The rows' weight and count, and then s, v and m for each design."""
    rows = working(replace(block, terms=block.terms[:own]))
    weights = np.ones(block.size) if rows.weights is None else rows.weights
    scores = rows.values(rows.response) * weights
    found = [np.array([weights.sum(), np.count_nonzero(weights)])]
    for count, width, paired in shapes:
        entries, own = block.terms[own : own + count], own + count
        squared = [(codes, None if values is None else values**2) for codes, values in entries]
        add_up = partial(_pair_sums if paired else _single_sums, width)
        found.append(
            np.array(
                [add_up(entries, scores), add_up(squared, scores**2), add_up(entries, weights)]
            )
        )
    return found


def _pair_sums(width: int, entries: Sequence[Entry], factors: Floats) -> Floats:
    """Every pair's cells at once, as weighted cross-products."""
    scaling = Scaling(width, np.zeros(1), np.ones(1), 1.0, False, False)
    block = Block(len(factors), (), np.zeros(len(factors)), None, entries, factors)
    return block_cross_products(scaling, block).gram[0, :-1, :-1]


def _single_sums(width: int, entries: Sequence[Entry], factors: Floats) -> Floats:
    total = np.zeros(width + 1)
    for codes, values in entries:
        total += np.bincount(codes, factors if values is None else factors * values, width + 1)
    return total
