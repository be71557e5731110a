"""Least squares on what the absorbed categories leave of the other columns (Frisch and Waugh)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.linalg.whitening import Whitening, make_whitening
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import Rows
from riskfit.solvers.absorbed.projection import Effects, Projection
from riskfit.solvers.curvature import Curvature


@dataclass(frozen=True, slots=True, eq=False)
class Within:
    """A fit beside absorbed categories, for the passes that measure it.

    `effects` are the categories' on every column, and `whitening` is that of the rows which they
    leave. `distances` gives a row's leverage in the dummies, over its scaled weight. All are
    of the least-squares rows that `working` makes from the design's.
    """

    projection: Projection
    effects: Effects
    whitening: Whitening
    distances: Callable[[Block], Floats]
    working: Callable[[Block], Block]

    def block(self, block: Block) -> Block:
        """What the effects leave of a block of the design."""
        return _left(self.effects, self.working(block))

    def whole_whitening(self) -> Whitening:
        """Whitens `whole_block`, so that z'z and the residual are those of a fit with dummies.

        z has one more coordinate, which is the root of the row's distance. The response is the
        original, and its residual takes away the column of its effects.
        """
        own, size = self.whitening.scaling, self.whitening.scaling.width - 1
        map = np.zeros((2, size + 3, size + 3))
        kept = np.append(np.arange(size), -1)
        map[:, kept[:, None], kept] = self.whitening.map
        map[0, size, size], map[0, -1, -2] = 1, -1
        shift = np.append(np.zeros(size + 1), self.effects.shift[-1])
        scale = np.concatenate([own.scale[:-1], [1], own.scale[[-1, -1]]])
        return make_whitening(replace(own, shift=shift, scale=scale), map)

    def whole_block(self, block: Block) -> Block:
        block = self.working(block)
        *columns, left = self.effects.residuals(block)
        response, roots = block.values(block.response), np.sqrt(self.distances(block).clip(0))
        dense = [*columns, roots, response - self.effects.shift[-1] - left]
        return replace(block, dense=dense, response=response, index=None, terms=())


def make_within(
    curvature: Curvature,
    projection: Projection,
    effects: Effects,
    distances: Callable[[Block], Floats],
) -> tuple[Curvature, Within]:
    """From a curvature in the design's columns, to one whose rows are what the effects leave."""
    layout, own = curvature.rows.layout, curvature.whitening.scaling
    scale = np.append(np.ones(layout.coded + layout.intercept), own.scale)
    scaling = replace(own, coded=0, shift=np.zeros(len(scale)), scale=scale, expand=True)
    whitening = make_whitening(scaling, _in_within_order(layout, curvature.whitening.map))
    within = Within(projection, effects, whitening, distances, curvature.working)
    left = replace(
        curvature,
        rows=within_rows(curvature.rows, effects),
        whitening=whitening,
        working=within.block,
        prior=None if curvature.prior is None else _in_within_order(layout, curvature.prior),
    )
    return left, within


def written_columns(coded: int, ones: bool, block: Block) -> list[Floats]:
    """A design's coded columns in full, perhaps its ones, its dense columns, and the response."""
    out = np.zeros((coded + ones, block.size))
    out[coded:] = 1
    for codes, values in block.terms:
        present = (codes >= 0).nonzero()[0]
        out[codes[present], present] += 1 if values is None else values[present]
    return [*out, *map(block.values, block.dense), block.values(block.response)]


def within_rows(rows: Rows, effects: Effects) -> Rows:
    """What the effects leave of a design's `written_columns`. All of these are dense."""
    own, places = rows.layout, within_places(rows.layout)
    layout = Layout(False, 0, 0, False, places[-1] - 1, places[own.places], absorbed=own.absorbed)
    return rows.mapped(layout, partial(_left, effects))


def within_places(layout: Layout) -> Integers:
    """For each of a design's columns, in the kernels' order, its place in `within_rows`."""
    places = np.arange(1, layout.width + 1)
    if not layout.intercept:
        places[layout.coded :] -= 1
        places[layout.coded] = 0
    return places


def _left(effects: Effects, block: Block) -> Block:
    *columns, response = effects.residuals(block)
    return replace(block, dense=columns, response=response, index=None, terms=())


def _in_within_order(layout: Layout, matrices: Floats) -> Floats:
    places = within_places(layout)
    out = np.zeros((*matrices.shape[:-2], places[-1] + 1, places[-1] + 1))
    out[..., places[:, None], places] = matrices
    return out
