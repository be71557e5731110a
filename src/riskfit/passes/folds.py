"""Which fold each row is held out in: a function of its position, or of its cluster."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from riskfit.arrays import Array, Floats, Integers, Keys
from riskfit.hashing import mixed
from riskfit.passes.block import Block
from riskfit.passes.partition import reduce_cluster_sums, require_clusters
from riskfit.passes.rows import Rows

FOLDS = 10
# The labels repeat after this many rows. It is prime, so that no cycle in the data keeps step.
PERIOD = 8191
# Up to this many clusters are dealt out evenly. More are hashed, which leaves no fold empty.
LISTED_CLUSTERS = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Folds:
    """`labels` are the folds of consecutive rows or, given sorted `listed` keys, of those clusters.

    With a `key`, there are that many `clusters`, and each lies whole in one fold.
    """

    count: int
    labels: Array
    key: str | None = None
    clusters: int | None = None
    listed: Keys | None = None
    salt: int = 0

    def of(self, block: Block) -> Array:
        """Each row's fold."""
        if self.key is None:
            start = block.first % len(self.labels)
            rounds = -(-(start + block.size) // len(self.labels))
            return np.tile(self.labels, rounds)[start : start + block.size]
        keys = block.keys[self.key]
        if self.listed is not None:
            return self.labels[self.listed.searchsorted(keys)]
        return (mixed(keys ^ np.uint64(self.salt)) % np.uint64(self.count)).astype(np.uint8)

    def held_out(self) -> range:
        """The folds that are each scored by a fit to the others."""
        return range(self.count)

    def trials(self, excluded: tuple[int, ...]) -> list[tuple[tuple[int, ...], int]]:
        """To tune a fit without these folds: what each trial leaves out, and the fold it tests."""
        return [(tuple(sorted({*excluded, k})), k) for k in range(self.count) if k not in excluded]

    def split(self, labels: Array) -> Iterator[tuple[int, Integers]]:
        """Each fold that has rows, and which rows."""
        for fold in range(self.count):
            if len(rows := (labels == fold).nonzero()[0]):
                yield fold, rows


@dataclass(frozen=True, slots=True, eq=False)
class SingledOut(Folds):
    """A fold for each of a few `listed` clusters or rows, and a last one for all the rest."""

    def of(self, block: Block) -> Array:
        assert self.listed is not None
        groups = groups_of(block, self.key)
        places = self.listed.searchsorted(groups).clip(max=len(self.listed) - 1)
        return np.where(self.listed[places] == groups, places, len(self.listed)).astype(np.uint8)


def groups_of(block: Block, key: str | None) -> Keys:
    """Each row's cluster or, with no key, its position."""
    if key is None:
        return np.arange(block.first, block.first + block.size, dtype=np.uint64)
    return block.keys[key]


@dataclass(frozen=True, slots=True)
class Folding:
    """How to deal rows into folds: singly, or by the clusters of a `key`."""

    key: str | None
    seed: int

    def penalty_folds(self, rows: Rows, tuned: bool) -> Folds:
        """The folds on which a penalised fit is tested and, if it is to be `tuned`, tuned."""
        return self.folds(rows)

    def folds(self, rows: Rows, count: int = FOLDS) -> Folds:
        """Row or cluster i is in fold permutation[i] % count. The rows must have been counted."""
        random, key = np.random.default_rng(self.seed), self.key
        if key is None:
            units, listed = min(rows.count, PERIOD), None
        else:
            listed = rows.reduce(partial(_few_keys, key), _merge_keys, "Counting clusters")
            require_clusters(units := len(listed))
            if units > LISTED_CLUSTERS:
                units = reduce_cluster_sums(rows, key, _ones, 1, np.size, add)
                salt = int(random.integers(1 << 63))
                return Folds(count, np.zeros(0, np.uint8), key, units, None, salt)
        count = min(count, units)
        labels = (random.permutation(units) % count).astype(np.uint8)
        return Folds(count, labels, key, None if key is None else units, listed)


def _few_keys(key: str, block: Block) -> Keys:
    keys = np.sort(block.keys[key])
    return keys.compress(np.append(True, keys[1:] != keys[:-1]))[: LISTED_CLUSTERS + 1]


def _merge_keys(keys: Keys, more: Keys) -> Keys:
    return np.union1d(keys, more)[: LISTED_CLUSTERS + 1]


def _ones(block: Block) -> Floats:
    return np.ones((1, block.size))
