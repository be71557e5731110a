"""Number distinct keys, and sum rows by key, in memory that grows with the keys alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Codes, Floats, Keys


class KeyIndex:
    """A hash table that numbers keys from 0, in the order in which they were first added.

    Keys are any whole numbers. Several threads may `find` at once.
    """

    def __init__(self, keys: Array | None = None) -> None:
        self._count = 0
        self._allocate(0 if keys is None else len(keys))
        if keys is not None:
            self.add(keys)

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyIndex, (self.keys,)

    @property
    def keys(self) -> Keys:
        return self._keys[: self._count]

    def find(self, keys: Array) -> Codes:
        """Each key's number, or -1 if it was never added."""
        codes = np.empty(len(keys), np.int32)
        _native.look_up(self._slots, self._keys, self._count, False, _unsigned(keys), codes)
        return codes

    def add(self, keys: Array) -> Codes:
        """Each key's number, once those that are new have been given one."""
        keys, codes, start = _unsigned(keys), np.empty(len(keys), np.int32), 0
        while True:
            done, self._count = _native.look_up(
                self._slots, self._keys, self._count, True, keys[start:], codes[start:]
            )
            if (start := start + done) == len(keys):
                return codes
            known, self._count = self.keys, 0
            self._allocate(len(known) * (8 if len(known) < 1 << 17 else 2))
            self.add(known)

    def _allocate(self, room: int) -> None:
        room = 1 << max(room - 1, 1023).bit_length()
        self._slots, self._keys = np.full(2 * room, -1, np.int32), np.empty(room, np.uint64)


def _unsigned(keys: Array) -> Keys:
    return np.ascontiguousarray(keys, np.uint64)


@dataclass(slots=True, eq=False)
class KeyedSums:
    """A row of sums for each key in the index. `room` has spare rows of zeros after them."""

    index: KeyIndex
    room: Floats

    @property
    def sums(self) -> Floats:
        return self.room[: len(self.index)]

    def merge(self, other: "KeyedSums") -> "KeyedSums":
        known, places = self.sums, self.index.add(other.index.keys)
        if len(self.index) > len(self.room):
            self.room = np.zeros((2 * len(self.index), known.shape[1]))
            self.room[: len(known)] = known
        _native.add_table(self.room, places, other.sums)
        return self

    def by_code(self) -> Floats:
        """The sums in the keys' order, where the keys are all the numbers from 0."""
        codes = self.index.keys.view(np.int64)
        return self.sums if (np.diff(codes) > 0).all() else self.sums.take(codes.argsort(), axis=0)


def merge_sums(total: Sequence[KeyedSums], more: Sequence[KeyedSums]) -> list[KeyedSums]:
    """The merge of summaries that have sums for each of several categories."""
    return list(map(KeyedSums.merge, total, more))


def keyed_sums(
    keys: Array,
    columns: Sequence[Floats],
    weights: Floats | None,
    shift: Floats | None = None,
    marks: Sequence[Codes] = (),
    width: int = 0,
) -> KeyedSums:
    """For each key of some rows, Σw and then each column's Σw·(value - shift).

    `width` more sums follow, of which each array of `marks` names one to add a row's weight to.
    """
    index = KeyIndex()
    codes = index.add(keys)
    sums = np.zeros((len(index), 1 + len(columns) + width))
    shift = np.zeros(len(columns)) if shift is None else shift
    _native.add_rows(sums, codes, columns, shift, weights)
    for own in marks:
        cells = codes * np.int64(sums.shape[1]) + (own + (1 + len(columns)))
        np.add.at(sums.reshape(-1), cells, 1.0 if weights is None else weights)
    return KeyedSums(index, sums)
