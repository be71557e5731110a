"""Each row's leverage in the absorbed categories' dummies: exactly, or by random projections."""

from collections.abc import Callable
from functools import partial

import numpy as np

from riskfit.arrays import Floats
from riskfit.hashing import mixed
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.solvers.absorbed.projection import Effects, Projection, more_effects
from riskfit.solvers.absorbed.systems import Iterated

PROBES = 32


def dummy_distances(rows: Rows, projection: Projection) -> Callable[[Block], Floats]:
    """Gives each row's leverage over its scaled weight. An estimate takes a pass."""
    if not isinstance(projection.system, Iterated):
        return projection.distances
    effects = more_effects(rows, projection, partial(_probes, projection.weight_scale), PROBES)
    return partial(_estimated, projection, *effects)


def _probes(weight_scale: float, block: Block) -> list[Floats]:
    """Columns of random signs over root weights, which depend on a row's position alone."""
    bits = mixed(np.arange(block.first, block.first + block.size, dtype=np.uint64))
    octets = np.ascontiguousarray(bits.view(np.int8).reshape(-1, 8).T)
    sizes = 1.0 if block.weights is None else 1 / np.sqrt(block.weights * weight_scale)
    return [((octets[i // 8] >> i % 8 & 1) * 2 - 1) * sizes for i in range(PROBES)]


def _estimated(projection: Projection, first: Effects, every: Effects, block: Block) -> Floats:
    """The largest category's leverage h₁ is exact, and the probes divide what it leaves.

    With t the ratio of the probes' squares that the further categories explain to those that they
    leave, 1 - h is (1 - h₁)/(1 + t). So a row that alone links two levels has h = 1. t is nearly an
    F ratio, whose first two moments give a (1 + t)² without bias, and so a risk without bias.
    """
    ratios = []
    for start in range(0, block.size, 1 << 12):
        run = block.between(start, start + (1 << 12))
        left = every.residuals(run)
        explained = first.residuals(run) - left
        squares = (np.einsum("ji,ji->i", own, own) for own in (explained, left))
        ratios.append(next(squares) / np.maximum(next(squares), 1e-100))
    t, r = np.concatenate(ratios), PROBES
    growth = np.sqrt(1 + (r - 2) / r * t * (2 + t * (r - 4) / (r + 2)))
    weights = 1.0 if block.weights is None else block.weights * projection.weight_scale
    distances: Floats = (1 - (1 - weights * projection.distances(block)) / growth) / weights
    return distances
