"""A leverage-weighted sample of many rows, whose fit is a warm start for the fit to all."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from riskfit.solvers.coordinates import WhitenedBlock, join

# 2^64 over the golden ratio. Its multiples spread evenly, and keep step with no cycle in the data.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def sample_size(count: int, rank: int) -> int | None:
    """About how many rows to draw, or None if a sample would save little."""
    size = max(1 << 15, 3000 * rank, min(count // 16, 1 << 17))
    return size if 4 * size <= count else None


@dataclass(frozen=True, slots=True)
class Sampling:
    """Draws about `size` of `count` rows: half evenly, and half in proportion to their leverage.

    So no rare level, far row or heavy weight is missed. Weights are divided by the chance of being
    drawn. The draw depends on a row's position, and not on the blocks that the rows come in.
    """

    size: int
    count: int
    rank: int

    def __call__(self, first: int, blocks: Iterable[WhitenedBlock]) -> list[WhitenedBlock]:
        """The sample's part of consecutive blocks, before which there are `first` rows."""
        parts = []
        for block in blocks:
            stop = first + len(block.weights)
            draws = (np.arange(first, stop, dtype=np.uint64) * GOLDEN).view(np.int64)
            chances = block.weights * block.distances * (self.size / 2 / self.rank)
            chances += self.size / 2 / self.count
            drawn = np.abs(draws) < chances * 2.0**63
            # No block may be empty, so one that has no row drawn keeps a row with no weight.
            rows = drawn.nonzero()[0] if drawn.any() else np.zeros(1, np.int64)
            part = block.select(rows)
            weights = part.weights * drawn[rows] / np.minimum(chances[rows], 1)
            parts.append(part._replace(weights=weights))
            first = stop
        return [join(parts)]
