"""The first pass: weighted cross-products of the columns and the response."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.linalg.scaling import Scaling, sampled_scaling
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows


@dataclass(slots=True, eq=False)
class CrossProducts:
    """`gram` is a double-double lower triangle (high parts, then low) under some scaling.

    `ranges` holds the least and the greatest value of each dense column and of the response.
    """

    count: int
    gram: Floats
    ranges: Floats

    def merge(self, other: "CrossProducts") -> "CrossProducts":
        self.count += other.count
        _native.accumulate(self.gram, other.gram)
        np.minimum(self.ranges[0], other.ranges[0], out=self.ranges[0])
        np.maximum(self.ranges[1], other.ranges[1], out=self.ranges[1])
        return self

    def finite(self) -> bool:
        return bool(np.isfinite(self.gram[0].diagonal()).all())


def block_cross_products(scaling: Scaling, block: Block) -> CrossProducts:
    width = scaling.width
    count = block.size if block.weights is None else int(np.count_nonzero(block.weights))
    products = CrossProducts(count, np.zeros((2, width, width)), np.empty((2, len(scaling.scale))))
    _native.moments(scaling.bind(block), scaling.exact, products.gram, products.ranges)
    return products


def first_pass(rows: Rows) -> tuple[Scaling, CrossProducts]:
    """Cross-products in float64. In rows that no survey has counted, a gap ends the pass."""
    scaling = rows.first(partial(sampled_scaling, rows.layout))
    summarise = partial(block_cross_products, scaling)
    stop = None if rows.known_count else lambda products: not products.finite()
    return scaling, rows.reduce(summarise, CrossProducts.merge, stop=stop)
