"""Weighted cross-products of the columns and the response: over all the rows, or fold by fold."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Floats
from riskfit.linalg.scaling import Scaling, sampled_scaling
from riskfit.passes.block import Block
from riskfit.passes.partition import is_ascending
from riskfit.passes.rows import Rows
from riskfit.time.periods import Runs, periods_of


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


def fold_grams(scaling: Scaling, count: int, block: Block, labels: Array) -> Floats:
    """Each fold's weighted cross-products, as a lower triangle in the kernels' order."""
    grams = np.zeros((count, scaling.width, scaling.width))
    if is_ascending(labels):
        stops = labels.searchsorted(np.arange(count).astype(labels.dtype), "right")
        _native.run_moments(scaling.bind(block), stops, grams)
    else:
        _native.fold_moments(scaling.bind(block), labels, grams)
    return grams


def run_grams(scaling: Scaling, runs: Runs, block: Block) -> tuple[int, Floats]:
    """The first run that has rows, and the cross-products of each from there to the last."""
    labels = runs.of(periods_of(block))
    if not is_ascending(labels):
        order = labels.argsort(kind="stable")
        block, labels = block.select(order), labels[order]
    first, last = int(labels[0]), int(labels[-1])
    return first, fold_grams(scaling, last - first + 1, block, labels - first)


def fold_combine(scaling: Scaling, combinations: Floats, block: Block, labels: Array) -> Floats:
    """Each row's scaled columns, combined as its fold's row of `combinations` says."""
    out = np.empty(block.size)
    _native.fold_combine(scaling.bind(block), labels, combinations, out)
    return out
