"""Exact statistics of a column that may not fit in memory, by passes over it."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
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

    def leads(x: Floats) -> tuple[Keys, Integers]:
        """The bits of the values in the range, and the first 16 of each."""
        least, most, _ = _native.extremes(x, None)
        bits = (x if low <= least and most <= high else x[(x >= low) & (x <= high)]).view(np.uint64)
        return bits, (bits >> np.uint64(48)).view(np.int64)

    def matching(x: Floats) -> Keys:
        """Integers in the order of the values, for those whose first `known` bits are a prefix."""
        (bits, firsts), chosen = leads(x), np.zeros(len(_LEADS), bool)
        chosen[_LEADS[prefixes >> np.uint64(known - 16)]] = True
        bits = bits.compress(chosen.take(firsts, mode="wrap"))
        keys = np.where(bits & _SIGN, ~bits, bits | _SIGN)
        return keys if known == 16 else keys[np.isin(keys >> np.uint64(64 - known), prefixes)]

    def longer(x: Floats) -> _Counts:
        return np.unique(matching(x) >> np.uint64(64 - known - 12), return_counts=True)

    if not probabilities:
        return []
    counts = yield lambda x: np.bincount(leads(x)[1], minlength=len(_LEADS)), add
    found, counts = np.arange(len(_LEADS), dtype=np.uint64), counts[_LEADS]
    if not (count := int(counts.sum())):
        return []
    places = [(count - 1) * probability for probability in probabilities]
    ranks = np.array([min(floor(place) + step, count - 1) for place in places for step in (0, 1)])
    for known in range(16, 65, 12):
        # From here on, ranks count only the values that have a wanted prefix.
        position = np.searchsorted(counts.cumsum(), ranks, side="right")
        wanted = np.isin(np.arange(len(found)), position)
        ranks -= np.where(wanted, 0, counts).cumsum()[position]
        prefixes = found[wanted]
        if known == 64:
            keys = found[position]
        elif counts[wanted].sum() <= _HELD:
            pieces = yield lambda x: [matching(x)], add
            keys = np.sort(np.concatenate(pieces))[ranks]
            break
        else:
            found, counts = yield longer, _merge_counts
    ordered = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64).tolist()
    pairs = zip(places, ordered[::2], ordered[1::2], strict=True)
    return [below + (place % 1) * (above - below) for place, below, above in pairs]


def _merge_counts(a: _Counts, b: _Counts) -> _Counts:
    found, position = np.unique(np.concatenate([a[0], b[0]]), return_inverse=True)
    return found, np.bincount(position, np.concatenate([a[1], b[1]])).astype(np.int64)
