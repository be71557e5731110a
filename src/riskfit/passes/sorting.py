"""Sort a few values of each row by a key, within the memory budget."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from riskfit.arrays import Array
from riskfit.passes.partition import Packed
from riskfit.spill import Spill, Store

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
    pieces = _split(stored, ends, Spill(memory // 2))
    del stored
    windows = Store[Packed](Spill(memory // 2))
    for own in filter(len, pieces):
        windows.append(in_order(tuple(np.concatenate(x, axis=-1) for x in zip(*own, strict=True))))
    return windows


def _split(blocks: Iterable[Packed], ends: Array, spill: Spill) -> list[Store[Packed]]:
    pieces = [Store[Packed](spill) for _ in range(len(ends) + 1)]
    for block in map(in_order, blocks):
        cuts = pairwise([0, *block[0].searchsorted(ends).tolist(), len(block[0])])
        for own, (start, stop) in zip(pieces, cuts, strict=True):
            if stop > start:
                own.append(tuple(array[..., start:stop].copy() for array in block))
    return pieces


def sorted_distinct(blocks: Iterable[Array], memory: int) -> Store[Packed]:
    """The different keys of all the blocks, each of which must be `distinct` itself."""
    windows, found = (
        sort_rows(((keys,) for keys in blocks), memory),
        Store[Packed](Spill(memory // 2)),
    )
    for (keys,) in windows:
        found.append((distinct(keys),))
    return found


def overlapping(windows: Iterable[Packed]) -> Iterator[Array]:
    """Each window's keys, after the last key of the window before it."""
    last = None
    for keys, *_ in windows:
        yield keys if last is None else np.append(last, keys)
        last = keys[-1]
