"""Exact statistics of a column that may not fit in memory, by passes over it."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from math import floor, hypot, sqrt
from operator import add
from typing import Any, TypeAlias, TypeVar

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Integers, Keys

Result = TypeVar("Result")
# A computation that yields the passes it needs over a column's finite values, and is sent their
# totals. A pass is a summary of an array that is never empty, and the merge of two summaries.
Passes: TypeAlias = Generator[
    tuple[Callable[[Floats], Any], Callable[[Any, Any], Any]], Any, Result
]
# Prefixes of keys, in order, and how often each occurs.
_Counts: TypeAlias = tuple[Keys, Integers]

_HELD = 1 << 20
_SIGN = np.uint64(1 << 63)
# The first 16 bits of floats, in the order of the floats: negative ones count down.
_LEADS = np.concatenate([np.arange(65535, 32767, -1), np.arange(32768)])


@dataclass(frozen=True, slots=True)
class Spread:
    """A column's count, mean and range. `norm` is the root of its sum of squared deviations."""

    count: int
    mean: float
    norm: float
    low: float
    high: float

    @property
    def sd(self) -> float:
        return self.norm / sqrt(max(self.count - 1, 1))

    @property
    def population_sd(self) -> float:
        return self.norm / sqrt(self.count)

    def merge(self, other: "Spread") -> "Spread":
        count, shift = self.count + other.count, other.mean - self.mean
        return Spread(
            count,
            self.mean + shift * (other.count / count),
            hypot(self.norm, other.norm, shift * sqrt(self.count * other.count / count)),
            min(self.low, other.low),
            max(self.high, other.high),
        )


def spread_of(x: Floats) -> Spread:
    low, high, _ = _native.extremes(x, None)
    middle, unit = low / 2 + high / 2, (high / 2 - low / 2) or 1.0
    scaled = x - middle
    scaled /= unit
    mean = float(scaled.mean())
    scaled -= mean
    norm = unit * sqrt(np.square(scaled, out=scaled).sum())
    return Spread(len(x), middle + unit * mean, norm, low, high)


def quantiles(probabilities: Sequence[float], low: float, high: float) -> Passes[list[float]]:
    """R's default quantiles (type 7) of the values from `low` to `high`; [] if there are none.

    Floats are ordered as their bits are, so each pass counts the next few bits of those values
    that share a prefix with a wanted order statistic, until few enough are left to sort.
    """
    if not probabilities:
        return []
    found, counts = yield partial(_count_leads, low, high), _merge_counts
    if not (count := int(counts.sum())):
        return []
    places = [(count - 1) * probability for probability in probabilities]
    ranks = np.array([min(floor(place) + step, count - 1) for place in places for step in (0, 1)])
    for known in range(16, 65, 12):
        # From here on, ranks count only the values that have a wanted prefix.
        position = np.searchsorted(counts.cumsum(), ranks, side="right")
        wanted = np.isin(np.arange(len(found)), position)
        ranks -= np.where(wanted, 0, counts).cumsum()[position]
        matching = partial(_matching_keys, low, high, found[wanted], known)
        if known == 64:
            keys = found[position]
        elif counts[wanted].sum() <= _HELD:
            pieces = yield partial(_listed, matching), add
            keys = np.sort(np.concatenate(pieces))[ranks]
            break
        else:
            found, counts = yield partial(_count_prefixes, matching, known + 12), _merge_counts
    ordered = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64).tolist()
    pairs = zip(places, ordered[::2], ordered[1::2], strict=True)
    return [below + (place % 1) * (above - below) for place, below, above in pairs]


def _bits_within(low: float, high: float, x: Floats) -> Keys:
    least, most, _ = _native.extremes(x, None)
    return (x if low <= least and most <= high else x[(x >= low) & (x <= high)]).view(np.uint64)


def _leads(bits: Keys) -> Integers:
    return (bits >> np.uint64(48)).view(np.int64)


def _count_leads(low: float, high: float, x: Floats) -> _Counts:
    """Of the keys' first 16 bits."""
    counts = np.bincount(_leads(_bits_within(low, high, x)), minlength=len(_LEADS))[_LEADS]
    found = (counts > 0).nonzero()[0]
    return found.astype(np.uint64), counts[found]


def _matching_keys(low: float, high: float, prefixes: Keys, known: int, x: Floats) -> Keys:
    """Integers in the order of the values, for those whose first `known` bits are a prefix."""
    bits, wanted = _bits_within(low, high, x), np.zeros(len(_LEADS), bool)
    wanted[_LEADS[prefixes >> np.uint64(known - 16)]] = True
    bits = bits.compress(wanted.take(_leads(bits), mode="wrap"))
    keys = np.where(bits & _SIGN, ~bits, bits | _SIGN)
    return keys if known == 16 else keys[np.isin(keys >> np.uint64(64 - known), prefixes)]


def _listed(matching: Callable[[Floats], Keys], x: Floats) -> list[Keys]:
    return [matching(x)]


def _count_prefixes(matching: Callable[[Floats], Keys], bits: int, x: Floats) -> _Counts:
    return np.unique(matching(x) >> np.uint64(64 - bits), return_counts=True)


def _merge_counts(a: _Counts, b: _Counts) -> _Counts:
    found, position = np.unique(np.concatenate([a[0], b[0]]), return_inverse=True)
    return found, np.bincount(position, np.concatenate([a[1], b[1]])).astype(np.int64)
