"""The first pass: weighted cross-products of the columns and the response."""

from dataclasses import dataclass

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block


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
    products = CrossProducts(
        block.size, np.zeros((2, width, width)), np.empty((2, len(scaling.scale)))
    )
    _native.moments(scaling.bind(block), scaling.exact, products.gram, products.ranges)
    return products
