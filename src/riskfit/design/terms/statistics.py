"""Exact statistics of a column that may not fit in memory, by passes over it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import floor, hypot, sqrt
from typing import Any, Protocol, TypeVar

import numpy as np

from riskfit.arrays import Floats, Integers, Keys

Summary = TypeVar("Summary")

_HELD = 1 << 20
_SIGN = np.uint64(1 << 63)


class Values(Protocol):
    """One pass over the column's finite values, in arrays that are never empty."""

    def __call__(
        self, summarise: Callable[[Floats], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary: ...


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
    low, high = float(x.min()), float(x.max())
    middle, unit = low / 2 + high / 2, (high / 2 - low / 2) or 1.0
    scaled = (x - middle) / unit
    mean = float(scaled.mean())
    norm = unit * sqrt(np.square(scaled - mean).sum())
    return Spread(len(x), middle + unit * mean, norm, low, high)


def spread(values: Values) -> Spread:
    return values(spread_of, Spread.merge)


def quantiles(
    values: Values, probabilities: Sequence[float], low: float, high: float
) -> list[float]:
    """R's default quantiles (type 7) of the values from `low` to `high`; [] if there are none.

    Floats are ordered as their bits are, so each pass counts the next few bits of those values
    that share a prefix with a wanted order statistic. A short column takes one pass.
    """
    count = values(partial(_count_within, low, high), int.__add__) if probabilities else 0
    if not count:
        return []
    places = [(count - 1) * probability for probability in probabilities]
    ranks = np.array([min(floor(place) + step, count - 1) for place in places for step in (0, 1)])
    prefixes, known = np.zeros(len(ranks), np.uint64), 0
    while known < 64:
        bits = 64 if count <= _HELD else min(known + (12 if known else 20), 64)
        tally = partial(_count_prefixes, low, high, np.unique(prefixes), known, bits)
        found, counts = values(tally, _merge_counts)
        before = np.concatenate([[0], counts.cumsum()])
        ranks += before[np.searchsorted(found, prefixes << np.uint64(bits - known))]
        position = np.searchsorted(before, ranks, side="right") - 1
        ranks -= before[position]
        prefixes, known, count = found[position], bits, int(counts[np.unique(position)].sum())
    ordered = np.where(prefixes & _SIGN, prefixes ^ _SIGN, ~prefixes).view(np.float64).tolist()
    pairs = zip(places, ordered[::2], ordered[1::2], strict=True)
    return [below + (place % 1) * (above - below) for place, below, above in pairs]


def _count_within(low: float, high: float, x: Floats) -> int:
    return int(((x >= low) & (x <= high)).sum())


def _count_prefixes(
    low: float, high: float, prefixes: Keys, known: int, bits: int, x: Floats
) -> tuple[Keys, Integers]:
    raw = x[(x >= low) & (x <= high)].view(np.uint64)
    keys = np.where(raw & _SIGN, ~raw, raw | _SIGN)
    if known:
        keys = keys[np.isin(keys >> np.uint64(64 - known), prefixes)]
    return np.unique(keys >> np.uint64(64 - bits), return_counts=True)


def _merge_counts(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Keys, Integers]:
    found, position = np.unique(np.concatenate([a[0], b[0]]), return_inverse=True)
    return found, np.bincount(position, np.concatenate([a[1], b[1]])).astype(np.int64)
