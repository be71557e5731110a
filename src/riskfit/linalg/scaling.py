"""The shifts and scales under which the kernels read a design, and the precision that they use."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Floats
from riskfit.passes.block import Block, Layout

SAMPLE = 63


@dataclass(frozen=True, slots=True, eq=False)
class Scaling:
    """Each dense column, and last the response, is read as (value - shift) * scale.

    Scales are powers of two, so they change no digit. `exact` asks for double-double arithmetic.
    `expand` writes coded columns out in full, which suits a few of them, or ill-conditioned ones.
    """

    coded: int
    shift: Floats
    scale: Floats
    weight_scale: float
    exact: bool
    expand: bool

    @property
    def width(self) -> int:
        return self.coded + 1 + len(self.scale)

    @property
    def response_unit(self) -> float:
        return 1 / float(self.scale[-1])

    def column_scales(self) -> Floats:
        """The scale of every column but the response, in the kernels' order."""
        return np.concatenate([np.ones(self.coded + 1), self.scale[:-1]])

    def weights(self, block: Block) -> Floats | None:
        """A block's weights, on the scale of every sum that the kernels give."""
        return None if block.weights is None else block.weights * self.weight_scale

    def row_weights(self, block: Block) -> Floats:
        """The same, with ones for a block that has none."""
        return _ones(block.size) if block.weights is None else block.weights * self.weight_scale

    def for_residuals(self) -> "Scaling":
        """For blocks whose response has been replaced by residuals, which need no shift."""
        return replace(self, shift=np.append(self.shift[:-1], 0))

    def bind(self, block: Block, response: Array | None = None) -> _native.Block:
        return _native.Block(
            block.size,
            block.dense,
            block.index,
            block.terms,
            self.coded,
            self.expand,
            block.response if response is None else response,
            block.weights,
            self.shift,
            self.scale,
            self.weight_scale,
        )

    def written(self, block: Block) -> Floats:
        """Every scaled column of the block in full, in the kernels' order."""
        out = np.empty((self.width, block.size))
        _native.write_columns(replace(self, expand=True).bind(block), out)
        return out.T

    def origin(self) -> Block:
        """One row of zeros, whose prediction is the intercept."""
        return Block(1, [np.zeros((1, len(self.scale) - 1))], np.zeros(1))


@lru_cache(1)
def _ones(size: int) -> Floats:
    """One array serves block after block."""
    ones = np.ones(size)
    ones.flags.writeable = False
    return ones


def _scale_for(sizes: Floats) -> Floats:
    return cast(Floats, np.ldexp(1.0, -np.frexp(sizes)[1].clip(-1000, 1000)))


def _few_coded(layout: Layout) -> bool:
    return layout.coded <= 2 * layout.terms + 6


def unscaled(layout: Layout, block: Block) -> Scaling:
    """Columns as they are; only weights, whose unit is arbitrary, are brought near 1."""
    typical = 1.0 if block.weights is None else _scale_for(block.weights.mean(keepdims=True))[0]
    shift, scale = np.zeros(layout.dense + 1), np.ones(layout.dense + 1)
    return Scaling(layout.coded, shift, scale, float(typical), False, _few_coded(layout))


def sampled_scaling(layout: Layout, block: Block) -> Scaling:
    """For float64 sums: shift by a sample's median, so that cross-products do not cancel."""
    picks = np.linspace(0, block.size - 1, SAMPLE).astype(np.int64)
    picks = picks if block.index is None else block.index[picks]
    sample = np.array([column[picks] for column in (*block.dense, block.response)], np.float64)
    sample[~np.isfinite(sample)] = 0
    sample.sort(axis=1)
    plain = unscaled(layout, block)
    shift = sample[:, SAMPLE // 2].copy() if layout.has_constant else plain.shift
    scale = _scale_for(np.maximum(sample[:, -1] / 2 - shift / 2, shift / 2 - sample[:, 0] / 2))
    return Scaling(layout.coded, shift, scale, plain.weight_scale, False, plain.expand)


def exact_scaling(layout: Layout, ranges: Floats, weight_scale: float) -> Scaling:
    """For double-double sums: shift only where that is exact, within a factor of two (Sterbenz)."""
    low, high = ranges
    narrow = (low > high / 2) | (high < low / 2)
    shift = np.where(narrow & layout.has_constant, low / 2 + high / 2, 0.0)
    scale = _scale_for(np.maximum(high - shift, shift - low))
    return Scaling(layout.coded, shift, scale, weight_scale, True, _few_coded(layout))
