"""Deal rows into folds, by position, cluster or period, and list the splits made of them."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Array, Floats, Keys, Mask, mixed
from riskfit.passes.block import Block
from riskfit.passes.partition import distinct, reduce_cluster_sums, require_clusters
from riskfit.passes.rows import Rows

FOLDS = 10
# The labels repeat after this many rows. It is prime, so that no cycle in the data keeps step.
CYCLE = 8191
# Up to this many clusters are dealt out evenly. More are hashed, which leaves no fold empty.
LISTED_CLUSTERS = 4096


class Split(NamedTuple):
    """A fit is made without the `excluded` folds, and scored on the `tested` ones."""

    excluded: tuple[int, ...]
    tested: tuple[int, ...]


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

    def splits(self, without: tuple[int, ...] = ()) -> list[Split]:
        """Those that hold out each fold in turn, among the folds that are left `without` some."""
        folds = (k for k in range(self.count) if k not in without)
        return [Split(tuple(sorted({*without, k})), (k,)) for k in folds]


@dataclass(frozen=True, slots=True, eq=False)
class SingledOut(Folds):
    """Folds of a few `listed` clusters or rows, and a last one, never tested, for all the rest."""

    def of(self, block: Block) -> Array:
        assert self.listed is not None
        units = units_of(block, self.key)
        places = self.listed.searchsorted(units).clip(max=len(self.listed) - 1)
        return np.where(self.listed[places] == units, self.labels[places], np.uint8(self.count - 1))

    def splits(self, without: tuple[int, ...] = ()) -> list[Split]:
        return Folds.splits(self, without)[:-1]


def single_out(units: Keys, key: str | None, most: int) -> SingledOut:
    """Deal these rows or clusters, in their order, among at most so many folds."""
    count, order = min(len(units), most), units.argsort()
    return SingledOut(count + 1, (order % count).astype(np.uint8), key, None, units[order])


def units_of(block: Block, key: str | None) -> Keys:
    """Each row's cluster or, with no key, its position."""
    if key is None:
        return np.arange(block.first, block.first + block.size, dtype=np.uint64)
    return block.keys[key]


@dataclass(frozen=True, slots=True, eq=False)
class Selection:
    """The rows that a fit is made to: those outside the `excluded` folds and the `absent` levels.

    `absent` has a mask of levels for some of a block's `categories`, by position.
    """

    folds: Folds | None = None
    excluded: tuple[int, ...] = ()
    absent: tuple[tuple[int, Mask], ...] = ()

    @property
    def is_everything(self) -> bool:
        return not (self.excluded or self.absent)

    def lacks(self, block: Block) -> Mask:
        """Which rows have an absent level."""
        lacking = np.zeros(block.size, bool)
        for position, levels in self.absent:
            lacking |= levels.take(block.categories[position])
        return lacking

    def keeps(self, block: Block) -> Mask:
        kept = ~self.lacks(block)
        if self.folds and self.excluded:
            fitted = np.ones(self.folds.count, bool)
            fitted[list(self.excluded)] = False
            kept &= fitted.take(self.folds.of(block))
        return kept

    def weighted(self, block: Block) -> Block:
        """The block, with no weight on the other rows."""
        if self.is_everything:
            return block
        kept = self.keeps(block).astype(np.float64)
        return replace(block, weights=kept if block.weights is None else kept * block.weights)

    def of(self, rows: Rows) -> Rows:
        return rows if self.is_everything else rows.mapped(rows.layout, self.weighted)


EVERYTHING = Selection()


@dataclass(frozen=True, slots=True)
class Folding:
    """How to deal rows into folds: singly, or by the clusters of a `key`."""

    key: str | None
    seed: int

    def folds(self, rows: Rows, count: int = FOLDS) -> Folds:
        """Row or cluster i is in fold permutation[i] % count. The rows must have been counted."""
        random, key = np.random.default_rng(self.seed), self.key
        if key is None:
            units, listed = min(rows.count, CYCLE), None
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
    return distinct(block.keys[key])[: LISTED_CLUSTERS + 1]


def _merge_keys(keys: Keys, more: Keys) -> Keys:
    return np.union1d(keys, more)[: LISTED_CLUSTERS + 1]


def _ones(block: Block) -> Floats:
    return np.ones((1, block.size))
