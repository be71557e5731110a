"""Clustered meats beside absorbed categories: CR1, and the exact jackknife."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.covariance.meats import Meat
from riskfit.covariance.two_way import PAIR, with_pairs
from riskfit.linalg.algebra import orthonormal, times
from riskfit.linalg.whitening import Whitening
from riskfit.passes.block import SECOND_CLUSTER, Block
from riskfit.passes.partition import reduce_cluster_sums, require_clusters
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.passes.singletons import counts_without_singletons, is_singleton
from riskfit.solvers.curvature import Curvature


@dataclass(frozen=True, slots=True, eq=False)
class Scores:
    """Gives a row's count, which is 0 for a singleton, and its score w·e·z."""

    whitening: Whitening
    emptied: Sequence[Mask]

    def __call__(self, block: Block) -> Floats:
        scaling, whitened = self.whitening.scaling, self.whitening.whiten(block)
        weights, out = scaling.weights(block), np.empty((whitened.shape[1], block.size))
        factors = whitened[:, -1] / scaling.response_unit
        np.multiply(whitened.T[:-1], factors if weights is None else factors * weights, out=out[1:])
        out[0] = self.counts(block)
        return out

    def counts(self, block: Block) -> Floats:
        if not self.emptied:
            return np.ones(block.size)
        return np.where(is_singleton(self.emptied, block), 0.0, 1.0)


def make_scores(rows: Rows, whitening: Whitening) -> Scores:
    emptied = [counts == 0 for counts in rows.once(counts_without_singletons)]
    return Scores(whitening, emptied if any(map(np.any, emptied)) else ())


def score_products(totals: Floats) -> tuple[Floats, int]:
    """From clusters' sums of `Scores`: Σss', and how many have a row that is no singleton."""
    return times(totals[1:], totals[1:], 1), int(np.count_nonzero(totals[0]))


def clustered_meat(
    rows: Rows, curvature: Curvature, first: tuple[Floats, int], two_way: bool
) -> Meat:
    """G/(G - 1)·(n - 1)/(n - p)·Σss', given the `score_products` of the first cluster column.

    Two ways, Σss' is that of each column less that of their pairs, and G is the smaller count.
    """
    (matrix, clusters), rank = first, curvature.whitening.rank
    if two_way:
        paired = curvature.rows.mapped(curvature.rows.layout, with_pairs)
        scores, merge = make_scores(rows, curvature.whitening), merge_each(add, add)
        products = partial(reduce_cluster_sums, paired, values=scores, count=rank + 1, merge=merge)
        (second, others), (both, _) = (
            products(key, summarise=score_products) for key in (SECOND_CLUSTER, PAIR)
        )
        matrix, clusters = matrix + second - both, min(clusters, others)
    require_clusters(clusters)
    factor = clusters / (clusters - 1) * (rows.count - 1) / curvature.spare_rows
    return Meat(factor * matrix, clusters - 1, np.zeros((0, rank)))


def last_coordinates(meat: Meat, source: Whitening, target: Whitening) -> Meat:
    """A meat in the `target`'s coordinates, which are the last of the `source`'s."""
    own = slice(source.rank - target.rank, None)
    unit = source.scaling.response_unit / target.scaling.response_unit
    directions = meat.unidentified[:, own]
    directions = orthonormal(directions[np.square(directions).sum(axis=1) > 1e-14])
    return replace(meat, matrix=meat.matrix[own, own] * unit**2, unidentified=directions)
