"""Which fold each row is held out in: a function of its position, or of its cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import add

import numpy as np

from riskfit.arrays import Array, Floats, Integers, Keys
from riskfit.hashing import mixed
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.partition import reduce_cluster_sums
from riskfit.passes.rows import Rows

FOLDS = 10
# The labels repeat after this many rows. It is prime, so that no cycle in the data keeps step.
PERIOD = 8191
# Up to this many clusters are dealt out evenly. More are hashed, which leaves no fold empty.
LISTED_CLUSTERS = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Folds:
    """`labels` are for consecutive rows or, given sorted `keys`, for those clusters."""

    count: int
    labels: Array
    clusters: int | None = None
    keys: Keys | None = None
    salt: int = 0

    def of(self, block: Block) -> Array:
        if self.clusters is None:
            start = block.first % len(self.labels)
            rounds = -(-(start + block.size) // len(self.labels))
            return np.tile(self.labels, rounds)[start : start + block.size]
        if self.keys is not None:
            return self.labels[self.keys.searchsorted(block.keys[CLUSTER])]
        return (mixed(block.keys[CLUSTER] ^ np.uint64(self.salt)) % np.uint64(self.count)).astype(
            np.uint8
        )

    def split(self, labels: Array) -> Iterator[tuple[int, Integers]]:
        """Each fold that has rows, and which rows."""
        for fold in range(self.count):
            if len(rows := (labels == fold).nonzero()[0]):
                yield fold, rows


def make_folds(rows: Rows, clustered: bool, seed: int, count: int = FOLDS) -> Folds:
    """Row or cluster i is in fold permutation[i] % count. The rows must have been counted."""
    assert rows.count is not None
    random = np.random.default_rng(seed)
    keys = rows.reduce(_few_keys, _merge_keys, "Counting clusters") if clustered else None
    if keys is not None and len(keys) > LISTED_CLUSTERS:
        clusters = reduce_cluster_sums(rows, _ones, 1, np.size, add)
        return Folds(count, np.zeros(0, np.uint8), clusters, None, int(random.integers(1 << 63)))
    units = min(rows.count, PERIOD) if keys is None else len(keys)
    count = min(count, units)
    labels = (random.permutation(units) % count).astype(np.uint8)
    return Folds(count, labels, None if keys is None else units, keys)


def _few_keys(block: Block) -> Keys:
    keys = np.sort(block.keys[CLUSTER])
    return keys.compress(np.append(True, keys[1:] != keys[:-1]))[: LISTED_CLUSTERS + 1]


def _merge_keys(keys: Keys, more: Keys) -> Keys:
    return np.union1d(keys, more)[: LISTED_CLUSTERS + 1]


def _ones(block: Block) -> Floats:
    return np.ones((1, block.size))
