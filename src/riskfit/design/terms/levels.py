"""The levels of a category: their order, and how labels are matched to them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from riskfit.arrays import Codes

MISSING, UNSEEN = -1, -2

_NUMERAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
_WHOLE = re.compile(r"([-+]?[0-9]+)\.0+")


@dataclass(frozen=True, slots=True)
class Levels:
    """The levels, baseline first, and how many of the fit's rows had each."""

    labels: tuple[str, ...]
    counts: tuple[int, ...]


def numeral(label: str) -> Decimal | None:
    return Decimal(label) if _NUMERAL.fullmatch(label) else None


def spelled(value: float) -> str:
    """A number as a label."""
    return canonical(repr(float(value) + 0.0))


def canonical(label: str) -> str:
    """`1.0` is `1`. Other spellings stay apart, since `1.1` and `1.10` may be two versions."""
    whole = label.endswith("0") and _WHOLE.fullmatch(label)
    return whole[1] if whole else label


def _meaning(label: str) -> Decimal | str:
    value = numeral({"true": "1", "false": "0"}.get(label.lower(), label))
    return label if value is None else value


def make_levels(counts: Mapping[str, int], order: Sequence[str] | None) -> Levels:
    """Numbers by value and then text by code point, unless the column gave an order."""

    def rank(label: str) -> tuple[bool, Decimal, str]:
        value = numeral(label)
        return value is None, value or Decimal(), label

    labels = [label for label in order if label in counts] if order else sorted(counts, key=rank)
    return Levels(tuple(labels), tuple(counts[label] for label in labels))


def with_baseline(levels: Levels, position: int) -> Levels:
    order = [position, *(i for i in range(len(levels.labels)) if i != position)]
    return Levels(tuple(levels.labels[i] for i in order), tuple(levels.counts[i] for i in order))


def match(labels: Iterable[str], levels: Sequence[str], missing: frozenset[str]) -> Codes:
    """Each label's position among the levels: by spelling, or else by an unambiguous value.

    One more entry follows, so that the code -1 of an empty cell finds MISSING.
    """
    positions = dict.fromkeys(missing, MISSING) | {label: i for i, label in enumerate(levels)}
    by_value: dict[Decimal | str, int] = {}

    def by_meaning(label: str) -> int:
        if not by_value:
            for position, level in enumerate(levels):
                meaning = _meaning(level)
                by_value[meaning] = UNSEEN if meaning in by_value else position
        return positions.get(canonical(label), by_value.get(_meaning(label), UNSEEN))

    found = [positions[label] if label in positions else by_meaning(label) for label in labels]
    return np.array([*found, MISSING], dtype=np.int32)
