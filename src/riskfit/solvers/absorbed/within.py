"""Least squares on what the absorbed categories leave of the other columns (Frisch and Waugh)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import Whitening, make_whitening
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import Rows
from riskfit.solvers.absorbed.projection import Effects, Projection


@dataclass(frozen=True, slots=True, eq=False)
class Within:
    """A fit beside absorbed categories, for the passes that measure it.

    `effects` are the categories' on every column, and `whitening` is that of the rows which they
    leave. `distances` gives a row's leverage in the dummies, over its scaled weight.
    """

    projection: Projection
    effects: Effects
    whitening: Whitening
    distances: Callable[[Block], Floats]

    def whole_whitening(self) -> Whitening:
        """That of `whole_block`, in which z'z and the residual are those of a fit with dummies.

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
        *columns, left = self.effects.residuals(block)
        response, roots = block.values(block.response), np.sqrt(self.distances(block).clip(0))
        dense = [*columns, roots, response - self.effects.shift[-1] - left]
        return replace(block, dense=dense, response=response, index=None, terms=())

    def from_whole(self, block: Block) -> Block:
        """What the effects leave of the rows, given their `whole_block`."""
        *columns, _, effects = block.dense
        left = block.response - self.effects.shift[-1] - effects
        return replace(block, dense=columns, response=left)


def written_columns(coded: int, block: Block) -> list[Floats]:
    """A design's coded columns written out in full, its dense columns, and the response."""
    out = np.zeros((coded, block.size))
    for codes, values in block.terms:
        present = (codes >= 0).nonzero()[0]
        out[codes[present], present] += 1 if values is None else values[present]
    return [*out, *map(block.values, block.dense), block.values(block.response)]


def within_block(effects: Effects, block: Block) -> Block:
    *columns, response = effects.residuals(block)
    return replace(block, dense=columns, response=response, index=None, terms=())


def within_rows(rows: Rows, effects: Effects) -> Rows:
    """What the effects leave of a design's `written_columns`. All of these are dense."""
    own = rows.layout
    places = own.places + (own.places < own.coded)
    layout = Layout(False, 0, 0, False, own.coded + own.dense, places, absorbed=own.absorbed)
    return rows.mapped(layout, partial(within_block, effects))


def rescaled(whitening: Whitening, scaling: Scaling) -> Whitening:
    """The whitening of `within_rows`, under the scales of the design's own columns."""
    own, scale = whitening.scaling, np.append(np.ones(scaling.coded), scaling.scale)
    ratios = np.append(1, own.scale / scale)
    map = whitening.map * ratios
    map[:, -1] /= ratios[-1]
    return make_whitening(replace(own, scale=scale, exact=scaling.exact), map)


def design_order(layout: Layout) -> Integers:
    """For each of a design's columns, in the kernels' order, its place in `within_rows`."""
    return np.asarray(np.r_[1 : layout.coded + 1, 0, layout.coded + 1 : layout.width])
