"""Bring rows together within the memory budget: by a hash of their cluster, or sorted by a key."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from math import ceil, log2
from typing import Any, TypeAlias, TypeVar

import numpy as np

from riskfit.arrays import Array, Floats, Integers, Keys
from riskfit.errors import RiskfitError
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.passes.runner import Merge, merged
from riskfit.spill import Spill, Store
from riskfit.threads import ordered_map

Summary = TypeVar("Summary")
# A block in a few arrays that have the rows on their last axis. The first holds the keys.
Packed: TypeAlias = tuple[Array, ...]
# Either one packed block of whole clusters, or several of the same cluster.
Bucket: TypeAlias = list[Packed] | Store[Packed]

BUCKET_BYTES, WORKER_BYTES = 1 << 23, 1 << 26
MOST_BITS, STAGE_BITS = 8, 4


def require_clusters(count: int) -> None:
    if count < 2:
        raise RiskfitError(
            "Every row is in a single cluster, so there is no other to test a fit on. "
            "Give a cluster column with several values, or leave it out for the risk on new rows "
            "of this cluster."
        )


def reduce_by_key(
    rows: Rows,
    pack: Callable[[Block], Packed],
    row_bytes: int,
    summarise: Callable[[Bucket], Summary],
    merge: Merge[Summary],
) -> Summary:
    """Summarise buckets that no cluster straddles. The rows must have been counted by a pass."""
    runner, size = rows.runner, rows.count * row_bytes
    if runner.client is not None:
        total = _shuffle(rows, pack, _bits(size, WORKER_BYTES), summarise, merge)
    else:
        limit = min(BUCKET_BYTES, runner.memory // 8 + 1)
        bits = min(_bits(size, limit), MOST_BITS)
        with Spill(runner.memory) as spill:
            splits = rows.stream(lambda block: _split(pack(block), 0, bits), "Gathering clusters")
            settle = partial(_settle, spill, 2 * limit, summarise, merge, bits)
            buckets = runner.progress.over("Leaving clusters out", _fill(spill, splits, bits))
            total = merged(merge, ordered_map(settle, buckets, runner.threads))
    assert total is not None
    return total


def reduce_cluster_sums(
    rows: Rows,
    key: str,
    values: Callable[[Block], Floats],
    count: int,
    summarise: Callable[[Floats], Summary],
    merge: Merge[Summary],
) -> Summary:
    """Sum `count` values of each row, shaped (count, rows), and summarise the (count, clusters)."""
    pack = partial(_block_sums, key, values)
    return reduce_by_key(rows, pack, 8 * count + 8, partial(_bucket_sums, summarise), merge)


def sort_keys(keys: Keys) -> tuple[Integers, Integers]:
    """The order that groups equal keys, and where each group starts in it, and the last ends."""
    order = keys.argsort()
    ordered = keys[order]
    changes = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])
    return order, changes.nonzero()[0]


def _sums(keys: Keys, values: Floats) -> Packed:
    order, bounds = sort_keys(keys)
    return keys[order[bounds[:-1]]], np.add.reduceat(values.take(order, -1), bounds[:-1], axis=-1)


def _block_sums(key: str, values: Callable[[Block], Floats], block: Block) -> Packed:
    return _sums(block.keys[key], values(block))


def _bucket_sums(summarise: Callable[[Floats], Summary], bucket: Bucket) -> Summary:
    return summarise(_sums(*_join(bucket))[1])


def _bits(size: int, limit: int) -> int:
    return max(ceil(log2(size / limit)), 0)


def _join(blocks: Iterable[Packed]) -> Packed:
    return tuple(np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True))


def _split(packed: Packed, used: int, bits: int) -> list[Packed]:
    """The rows for each value of the keys' next bits."""
    if not bits:
        return [packed]
    digits = (packed[0] >> np.uint64(used)).astype(np.uint8) & np.uint8((1 << bits) - 1)
    order = digits.argsort(kind="stable")
    ends = np.bincount(digits, minlength=1 << bits).cumsum().tolist()
    return [tuple(a.take(order[i:j], -1) for a in packed) for i, j in pairwise([0, *ends])]


def _fill(spill: Spill, splits: Iterable[list[Packed]], bits: int) -> list[tuple[Any, int]]:
    """Each bucket that has rows, with its size in bytes."""
    stores = [Store[Packed](spill) for _ in range(1 << bits)]
    sizes = [0] * len(stores)
    for blocks in splits:
        for i, packed in enumerate(blocks):
            if len(packed[0]):
                stores[i].append(packed)
                sizes[i] += sum(array.nbytes for array in packed)
    return [pair for pair in zip(stores, sizes, strict=True) if pair[1]]


def _settle(
    spill: Spill,
    limit: int,
    summarise: Callable[[Bucket], Summary],
    merge: Merge[Summary],
    used: int,
    bucket: tuple[Store[Packed], int],
) -> Summary | None:
    store, size = bucket
    if size <= limit:
        return summarise([_join(store)])
    key = store[0][0][0]
    if all((packed[0] == key).all() for packed in store):
        return summarise(store)
    bits = min(_bits(2 * size, limit), MOST_BITS)
    buckets = _fill(spill, (_split(packed, used, bits) for packed in store), bits)
    settle = partial(_settle, spill, limit, summarise, merge, used + bits)
    return merged(merge, map(settle, buckets))


def _shuffle(
    rows: Rows,
    pack: Callable[[Block], Packed],
    bits: int,
    summarise: Callable[[Bucket], Summary],
    merge: Merge[Summary],
) -> Summary | None:
    """Split a few bits at a time, so that the tasks do not number parts times buckets."""
    from dask import delayed

    groups, fan = [rows.on_parts(pack)], 1 << STAGE_BITS
    for used in range(0, bits, STAGE_BITS):
        step = min(STAGE_BITS, bits - used)
        split, gather = delayed(_split_all, nout=1 << step), delayed(_chain)
        groups = [
            [gather(*shares[i : i + fan]) for i in range(0, len(shares), fan)]
            for group in groups
            for shares in zip(*(split(task, used, step) for task in group), strict=True)
        ]
    finish = delayed(partial(_summarise_all, summarise), traverse=False)
    return rows.runner.gather([finish(*group) for group in groups], merge, "Leaving clusters out")


def _split_all(blocks: Sequence[Packed], used: int, bits: int) -> list[list[Packed]]:
    if not blocks:
        return [[]] * (1 << bits)
    return [[packed] if len(packed[0]) else [] for packed in _split(_join(blocks), used, bits)]


def _chain(*shares: Sequence[Packed]) -> list[Packed]:
    return [packed for blocks in shares for packed in blocks]


def _summarise_all(
    summarise: Callable[[Bucket], Summary], *shares: Sequence[Packed]
) -> Summary | None:
    blocks = _chain(*shares)
    return summarise([_join(blocks)]) if blocks else None


# A window takes about this share of the budget, within these sizes in bytes.
WINDOW_SHARE, LEAST_WINDOW, LARGEST_WINDOW = 32, 1 << 16, 1 << 23
# One key in so many is sampled, to find where windows end.
STRIDE = 256


def is_ascending(keys: Array) -> bool:
    return not (keys[1:] < keys[:-1]).any()


def in_order(packed: Packed) -> Packed:
    """The rows, sorted by the first array."""
    if is_ascending(packed[0]):
        return packed
    if len(packed) == 1:
        return (np.sort(packed[0]),)
    order = packed[0].argsort()
    return tuple(array.take(order, -1) for array in packed)


def distinct(keys: Array) -> Array:
    """The different keys, in order."""
    (keys,) = in_order((keys,))
    new = keys[1:] != keys[:-1]
    return keys if new.all() else keys[np.append(True, new)]


def sort_rows(blocks: Iterable[Packed], memory: int) -> Store[Packed]:
    """Windows of rows in the order of the first array. Rows with one key share a window.

    Blocks that follow one another already are the windows. Otherwise each is split at sampled
    quantiles of the keys, and the pieces are joined.
    """
    stored, samples, size, ordered, last = Store[Packed](Spill(memory // 2)), [], 0, True, None
    for block in (block for block in blocks if len(block[0])):
        keys = block[0]
        ordered = ordered and (last is None or last < keys[0]) and is_ascending(keys)
        stored.append(block)
        samples.append(keys[::STRIDE].copy())
        size, last = size + sum(array.nbytes for array in block), keys[-1]
    if ordered:
        return stored
    count = 1 + size // min(max(memory // WINDOW_SHARE, LEAST_WINDOW), LARGEST_WINDOW)
    sample = np.sort(np.concatenate(samples))
    ends = distinct(sample[np.arange(1, count) * len(sample) // count])
    pieces = _split_at(stored, ends, Spill(memory // 2))
    del stored
    windows = Store[Packed](Spill(memory // 2))
    for own in filter(len, pieces):
        windows.append(in_order(_join(own)))
    return windows


def _split_at(blocks: Iterable[Packed], ends: Array, spill: Spill) -> list[Store[Packed]]:
    pieces = [Store[Packed](spill) for _ in range(len(ends) + 1)]
    for block in map(in_order, blocks):
        cuts = pairwise([0, *block[0].searchsorted(ends).tolist(), len(block[0])])
        for own, (start, stop) in zip(pieces, cuts, strict=True):
            if stop > start:
                own.append(tuple(array[..., start:stop].copy() for array in block))
    return pieces


def sorted_distinct(blocks: Iterable[Array], memory: int) -> Store[Packed]:
    """The different keys of all the blocks, each of which must be `distinct` itself."""
    found = Store[Packed](Spill(memory // 2))
    for (keys,) in sort_rows(((keys,) for keys in blocks), memory):
        found.append((distinct(keys),))
    return found


def overlapping(windows: Iterable[Packed]) -> Iterator[Array]:
    """Each window's keys, after the last key of the window before it."""
    last = None
    for keys, *_ in windows:
        yield keys if last is None else np.append(last, keys)
        last = keys[-1]
