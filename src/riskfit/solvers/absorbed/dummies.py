"""The same fit with dummies for the categories that are not nested in the clusters.

Leaving a cluster out moves those categories' effects too, so the jackknife needs their columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.arrays import Codes, Floats
from riskfit.linalg.whitening import Whitening, make_whitening
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import Rows
from riskfit.solvers.absorbed.projection import Effects, project
from riskfit.solvers.absorbed.within import Within, written_columns
from riskfit.solvers.curvature import Curvature, squared_curvature
from riskfit.solvers.squares import LeastSquares, solve_rounded


def with_dummies(
    rows: Rows, within: Within, nested: Sequence[bool]
) -> tuple[LeastSquares, Curvature]:
    """The fit whose columns are the dummies, and then what all the effects leave of the others.

    Those two sets are orthogonal, so the last whitened coordinates are the fit's own. Nested
    categories are eliminated. If there are none, the dummies stay coded and the response is whole.
    """
    counts, eliminated = rows.layout.absorbed, [k for k, own in enumerate(nested) if own]
    coded = [k for k, own in enumerate(nested) if not own]
    skips = [int(bool(eliminated or i)) for i in range(len(coded))]
    starts = np.cumsum([0, *(len(counts[k]) - skip for k, skip in zip(coded, skips, strict=True))])
    terms = partial(_terms, list(zip(coded, skips, starts.tolist(), strict=False)))
    width, dummies, noise = int(starts[-1]), None, 0.0
    layout = Layout(False, width, len(coded), False, 0, np.arange(width))
    if eliminated:
        projection, dummies = project(
            rows, eliminated, partial(_written, terms, width), np.zeros(width)
        )
        noise = 1e-9 * np.sqrt(projection.totals.sum())
        layout = Layout(False, 0, 0, False, width, np.arange(1, width + 1))
    working = partial(_working, within.effects, terms, dummies)
    alone = solve_rounded(rows.mapped(layout, partial(_first_dense, working, layout.dense)), noise)
    whitening = _joined(alone.whitening, within.whitening)
    wide = rows.mapped(replace(layout, dense=len(whitening.scaling.scale) - 1), working)
    squares = replace(alone, whitening=whitening)
    return squares, replace(squared_curvature(wide, squares), working=working)


def _joined(first: Whitening, second: Whitening) -> Whitening:
    """One whitening for two orthogonal sets of columns, the second dense, in the first's unit."""
    own, other, size = first.scaling, second.scaling, first.scaling.width - 1
    scale = np.concatenate([own.scale[:-1], other.scale[:-1], own.scale[-1:]])
    scaling = replace(own, shift=np.zeros(len(scale)), scale=scale, exact=own.exact or other.exact)
    map, places = np.zeros((2, scaling.width, scaling.width)), np.append(np.arange(size), -1)
    map[:, places[:, None], places] = first.map
    map[:, size:, size:-1] = second.map[:, 1:, 1:-1]
    map[:, -1, size:-1] *= other.response_unit / own.response_unit
    return make_whitening(scaling, map)


_Terms = Callable[[Block], list[tuple[Codes, None]]]


def _terms(coded: Sequence[tuple[int, int, int]], block: Block) -> list[tuple[Codes, None]]:
    return [
        (np.where(block.absorbed[k] < skip, -1, block.absorbed[k] + (start - skip)), None)
        for k, skip, start in coded
    ]


def _written(terms: _Terms, width: int, block: Block) -> list[Floats]:
    return written_columns(width, False, replace(block, terms=terms(block), dense=()))[:-1]


def _working(effects: Effects, terms: _Terms, dummies: Effects | None, block: Block) -> Block:
    *dense, left = effects.residuals(block)
    if dummies is None:
        response = block.values(block.response)
        return replace(block, dense=dense, response=response, index=None, terms=terms(block))
    dense = [*dummies.residuals(block), *dense]
    return replace(block, dense=dense, response=left, index=None, terms=())


def _first_dense(working: Callable[[Block], Block], count: int, block: Block) -> Block:
    block = working(block)
    return replace(block, dense=block.dense[:count])
