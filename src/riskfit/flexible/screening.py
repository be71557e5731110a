"""Screen the pairs that a search might add, and confirm those that it added by leaving rows out.

The likelihood takes the noise as normal and constant. Where it is not, a pair can gain likelihood
by following the noisiest rows, and predict worse.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import add, iadd

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.design.terms.bases import Entry
from riskfit.design.terms.design import Design
from riskfit.holdout.one_step import OneStep
from riskfit.holdout.predictions import UnseenLevels
from riskfit.linalg.algebra import symmetric
from riskfit.linalg.cross_products import block_cross_products
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Loss
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.risk.scoring import Predict, predictions_of
from riskfit.solvers.curvature import loss_curvature, squares_curvature
from riskfit.solvers.fits import Fit
from riskfit.solvers.solution import residual_profile
from riskfit.tables.batch import Batch

# A cell's mean residual is shrunk as if it had this many more rows, all with none.
PRIOR_ROWS = 10
ALIKE = 0.98


def joined_block(prepares: Sequence[Callable[[Batch], Block]], batch: Batch) -> Block:
    """The first design's block, with the others' entries and eliminated levels after its own."""
    blocks = [prepare(batch) for prepare in prepares]
    terms = [entry for block in blocks for entry in block.terms]
    return replace(blocks[0], terms=terms, absorbed=[x for block in blocks for x in block.absorbed])


def _parted(first: Layout, joined: Block) -> tuple[Block, Block]:
    """The first design's block, and the rest."""
    terms, categories = first.terms, len(first.absorbed)
    return (
        replace(joined, terms=joined.terms[:terms], absorbed=joined.absorbed[:categories]),
        replace(joined, terms=joined.terms[terms:], absorbed=joined.absorbed[categories:]),
    )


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
    summarise = partial(_cell_sums, working, joined.layout, shapes)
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
    if gains.ndim == 1:
        return gains[:-1]
    own = ~_repeats(symmetric(weights), starts)
    return np.tril(gains[:-1, :-1] * own * own[:, None], -1)


def _repeats(weights: Floats, starts: list[int]) -> Mask:
    """Which terms sort the rows as an earlier one does, as a charge does its minutes.

    Their pairs would only crowd out others. The measure is Pearson's φ² between two terms' basis
    functions, over the greater of each one's with itself.
    """
    with np.errstate(all="ignore"):
        shares = weights[-1] / weights[-1, -1]
        expected = shares * shares[:, None]
        squares = np.nan_to_num((weights / weights[-1, -1] - expected) ** 2 / expected, posinf=0)
    phi = np.add.reduceat(np.add.reduceat(squares, starts, 0), starts, 1)[:-1, :-1]
    alike = phi > ALIKE * np.maximum.outer(phi.diagonal(), phi.diagonal())
    return np.asarray(np.tril(alike, -1).any(axis=1))


def _cell_sums(
    working: Callable[[Block], Block],
    first: Layout,
    shapes: list[tuple[int, int, bool]],
    block: Block,
) -> list[Floats]:
    """The rows' weight and count, and then s, v and m for each design."""
    rows, own = working(_parted(first, block)[0]), first.terms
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


def without_each_row(fit: Fit) -> Predict:
    """By one Newton step at the fit's strengths. A loss with no curvature allows no step."""
    loss = fit.objective.problem.loss
    if loss.power == 2:
        curvature = squares_curvature(fit, fit.factor())
    elif isinstance(found := loss_curvature(fit, *residual_profile(fit, False)), str):
        return partial(predictions_of, fit.predictor)
    else:
        curvature = found[-1]
    return OneStep(fit.predictor, loss, None, curvature, UnseenLevels(loss, []), [])


def is_confirmed(joined: Rows, loss: Loss, before: Predict, after: Predict, terms: int) -> bool:
    """Whether the rows' mean gain in held-out loss is over √`terms` of its standard errors.

    A term that was picked for fitting noise gains about one standard error of its own. `joined` has
    the layout from `before`, and then the entries for `after`.
    """
    summarise = partial(_gain_sums, loss, before, after, joined.layout)
    count, total, squares = joined.reduce(summarise, add, "Checking pairs")
    return not total <= np.sqrt(terms * max(squares - total**2 / max(count, 1), 0))


def _gain_sums(loss: Loss, before: Predict, after: Predict, first: Layout, block: Block) -> Floats:
    narrow, wide = _parted(first, block)
    with np.errstate(all="ignore"):
        gains = loss.losses(before(narrow)) - loss.losses(after(wide))
        if block.weights is not None:
            gains = (gains * block.weights)[block.weights > 0]
        gains = gains[~np.isnan(gains)]
        return np.array([len(gains), gains.sum(), np.square(gains).sum()])
