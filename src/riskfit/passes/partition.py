"""Bring each cluster's rows together, by partitioning them on a hash of its label."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from math import ceil, log2
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from riskfit.arrays import Array, Floats, Integers, Keys
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.rows import Rows
from riskfit.passes.runner import Merge, fold
from riskfit.spill import Spill, Store
from riskfit.threads import ordered_map

Summary = TypeVar("Summary")
# The keys, and then any arrays that have the rows on their last axis.
Record: TypeAlias = tuple[Array, ...]

BUCKET_BYTES, WORKER_BYTES = 1 << 23, 1 << 26
MOST_BITS, STAGE_BITS = 8, 4


class Bucket(Protocol):
    """Either one record of whole clusters, or several records of the same cluster."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Any: ...


def reduce_by_key(
    rows: Rows,
    record: Callable[[Block], Record],
    row_bytes: int,
    summarise: Callable[[Bucket], Summary],
    merge: Merge[Summary],
) -> Summary:
    """Summarise buckets that no cluster straddles. The rows must have been counted by a pass."""
    assert rows.count is not None
    runner, size = rows.runner, rows.count * row_bytes
    if runner.client is not None:
        total = _shuffle(rows, record, _bits(size, WORKER_BYTES), summarise, merge)
    else:
        limit = min(BUCKET_BYTES, runner.memory // 8 + 1)
        bits = min(_bits(size, limit), MOST_BITS)
        with Spill(runner.memory) as spill:
            splits = rows.each(lambda block: _split(record(block), 0, bits), "Gathering clusters")
            settle = partial(_settle, spill, 2 * limit, summarise, merge, bits)
            total = None
            buckets = _fill(spill, splits, bits)
            for done, more in enumerate(ordered_map(settle, buckets, runner.threads)):
                runner.progress.show("Leaving clusters out", done, len(buckets))
                total = fold(merge, (total, more))
    assert total is not None
    return total


def reduce_cluster_sums(
    rows: Rows,
    values: Callable[[Block], Floats],
    count: int,
    summarise: Callable[[Floats], Summary],
    merge: Merge[Summary],
) -> Summary:
    """Sum `count` values of each row, shaped (count, rows), and summarise the (count, clusters)."""
    return reduce_by_key(
        rows, partial(_block_sums, values), 8 * count + 8, partial(_bucket_sums, summarise), merge
    )


def sort_keys(keys: Keys) -> tuple[Integers, Integers]:
    """The order that groups equal keys, and where each group starts in it, and the last ends."""
    order = keys.argsort()
    ordered = keys[order]
    changes = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])
    return order, changes.nonzero()[0]


def _sums(keys: Keys, values: Floats) -> Record:
    order, bounds = sort_keys(keys)
    return keys[order[bounds[:-1]]], np.add.reduceat(values.take(order, -1), bounds[:-1], axis=-1)


def _block_sums(values: Callable[[Block], Floats], block: Block) -> Record:
    return _sums(block.keys[CLUSTER], values(block))


def _bucket_sums(summarise: Callable[[Floats], Summary], bucket: Bucket) -> Summary:
    return summarise(_sums(*_join(bucket))[1])


def _bits(size: int, limit: int) -> int:
    return max(ceil(log2(size / limit)), 0)


def _join(records: Iterable[Record]) -> Record:
    return tuple(np.concatenate(arrays, axis=-1) for arrays in zip(*records, strict=True))


def _split(record: Record, used: int, bits: int) -> list[Record]:
    """A record for each value of the keys' next bits."""
    if not bits:
        return [record]
    digits = (record[0] >> np.uint64(used)).astype(np.uint8) & np.uint8((1 << bits) - 1)
    order = digits.argsort(kind="stable")
    ends = np.bincount(digits, minlength=1 << bits).cumsum().tolist()
    return [tuple(a.take(order[i:j], -1) for a in record) for i, j in pairwise([0, *ends])]


def _fill(spill: Spill, splits: Iterable[list[Record]], bits: int) -> list[tuple[Any, int]]:
    """Each bucket that has rows, with its size in bytes."""
    stores = [Store[Record](spill) for _ in range(1 << bits)]
    sizes = [0] * len(stores)
    for records in splits:
        for i, record in enumerate(records):
            if len(record[0]):
                stores[i].append(record)
                sizes[i] += sum(array.nbytes for array in record)
    return [pair for pair in zip(stores, sizes, strict=True) if pair[1]]


def _settle(
    spill: Spill,
    limit: int,
    summarise: Callable[[Bucket], Summary],
    merge: Merge[Summary],
    used: int,
    bucket: tuple[Store[Record], int],
) -> Summary | None:
    store, size = bucket
    if size <= limit:
        return summarise([_join(store)])
    key = store[0][0][0]
    if all((record[0] == key).all() for record in store):
        return summarise(store)
    bits = min(_bits(2 * size, limit), MOST_BITS)
    buckets = _fill(spill, (_split(record, used, bits) for record in store), bits)
    return fold(merge, map(partial(_settle, spill, limit, summarise, merge, used + bits), buckets))


def _shuffle(
    rows: Rows,
    record: Callable[[Block], Record],
    bits: int,
    summarise: Callable[[Bucket], Summary],
    merge: Merge[Summary],
) -> Summary | None:
    """Split a few bits at a time, so that the tasks do not number parts times buckets."""
    from dask import delayed

    groups, fan = [rows.on_parts(record)], 1 << STAGE_BITS
    for used in range(0, bits, STAGE_BITS):
        step = min(STAGE_BITS, bits - used)
        split, gather = delayed(_split_all, nout=1 << step), delayed(_chain)
        groups = [
            [gather(*pieces[i : i + fan]) for i in range(0, len(pieces), fan)]
            for group in groups
            for pieces in zip(*(split(task, used, step) for task in group), strict=True)
        ]
    finish = delayed(partial(_summarise_all, summarise), traverse=False)
    return rows.runner.gather([finish(*group) for group in groups], merge, "Leaving clusters out")


def _split_all(records: Sequence[Record], used: int, bits: int) -> list[list[Record]]:
    if not records:
        return [[]] * (1 << bits)
    return [[record] if len(record[0]) else [] for record in _split(_join(records), used, bits)]


def _chain(*pieces: Sequence[Record]) -> list[Record]:
    return [record for records in pieces for record in records]


def _summarise_all(
    summarise: Callable[[Bucket], Summary], *pieces: Sequence[Record]
) -> Summary | None:
    records = _chain(*pieces)
    return summarise([_join(records)]) if records else None
