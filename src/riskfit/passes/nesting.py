"""How absorbed and other categories lie among the rows: nested in clusters, or with singletons."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit.arrays import Codes, Integers, Mask
from riskfit.passes.block import CLUSTER, SECOND_CLUSTER, Block
from riskfit.passes.keyed import KeyedSums, KeyIndex, keyed_sums, merge_sums
from riskfit.passes.levels import NONE, SEVERAL, group_numbers, sole_groups
from riskfit.passes.rows import Rows


@dataclass(frozen=True, slots=True)
class Nesting:
    """Whether each `absorbed` category is nested, and whether any unshrunk category is.

    If one is, that many `clusters` were counted.
    """

    absorbed: tuple[bool, ...]
    any: bool
    clusters: int = 0


def find_nesting(key: str, rows: Rows) -> Nesting:
    """Which categories are nested in a key. It takes a pass, unless the first rows show none."""
    layout = rows.layout
    nested, clusters = _nested(key, [*(x is None for x in layout.pooled), *layout.unshrunk], rows)
    return Nesting(nested[: len(layout.absorbed)], any(nested), clusters)


def nested_smooths(rows: Rows, key: str = CLUSTER) -> set[str]:
    """The labels of the `s` and `pool` terms that have a category nested in a key's clusters."""
    layout = rows.layout
    users = [*((label,) if label else () for label in layout.pooled), *layout.shrunk_by]
    nested, _ = _nested(key, [*map(bool, users)], rows)
    return {label for own, labels in zip(nested, users, strict=True) if own for label in labels}


def _nested(key: str, wanted: Sequence[bool], rows: Rows) -> tuple[tuple[bool, ...], int]:
    """Which of the wanted categories are nested, and the number of clusters if any is."""
    possible = rows.first(partial(_possible, key, wanted)) if any(wanted) else []
    sizes = [rows.layout.sizes[k] for k in possible]
    found = zip(possible, sole_groups(rows, sizes, partial(_grouped, key, possible)), strict=True)
    nested = {k: sole[sole != NONE] for k, sole in found if (sole != SEVERAL).all()}
    clusters = len(np.unique(nested[min(nested)])) if nested else 0
    return tuple(k in nested for k in range(len(wanted))), clusters


def _possible(key: str, wanted: Sequence[bool], block: Block) -> list[int]:
    """Those that have no more pairs of a level and a cluster than levels, in the first rows."""
    head = block.between(0, 1 << 14)
    return [
        k
        for k, codes in enumerate(head.categories)
        if wanted[k] and len(KeyIndex(codes)) >= len(KeyIndex(head.keys[key] + codes.astype("u8")))
    ]


def _grouped(key: str, categories: list[int], block: Block) -> list[tuple[Codes, Integers]]:
    groups = group_numbers(block.keys[key])
    return [(block.categories[k], groups) for k in categories]


# By key, as `Rows.once` takes them.
NESTINGS = {key: partial(find_nesting, key) for key in (CLUSTER, SECOND_CLUSTER)}


def counts_without_singletons(rows: Rows) -> Sequence[Integers]:
    """Each absorbed level's rows, less the singletons. It takes a pass only if there are some.

    A level's sums of its rows' codes are, once a single row is left, that row's own codes. So the
    rows are removed in turn without being read again.
    """
    counts = rows.layout.absorbed
    if all(own.min() > 1 for own in counts):
        return counts
    if len(counts) == 1:
        return [np.where(counts[0] > 1, counts[0], 0)]
    tables = [own.by_code() for own in rows.reduce(_code_sums, merge_sums, "Finding singletons")]
    suspects = [(own == 1).nonzero()[0] for own in counts]
    while any(map(len, suspects)):
        for k, table in enumerate(tables):
            alone = table[np.unique(suspects[k])]
            alone = alone[alone[:, 0] == 1]
            for j, codes in enumerate(alone[:, 1:].T.astype(np.int64)):
                np.subtract.at(tables[j], codes, alone)
                suspects[j] = codes[:0] if j == k else np.append(suspects[j], codes)
    return [table[:, 0].astype(np.int64) for table in tables]


def is_singleton(emptied: Sequence[Mask], block: Block) -> Mask:
    """`emptied` marks the levels that have no rows but singletons."""
    return np.asarray(np.any([*map(np.take, emptied, block.absorbed)], axis=0))


def _code_sums(block: Block) -> list[KeyedSums]:
    columns = [codes.astype(np.float64) for codes in block.absorbed]
    return [keyed_sums(codes, columns, None) for codes in block.absorbed]
