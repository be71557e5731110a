"""Passes by level: which levels a fit cannot estimate, and which lie within one group of rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.arrays import Array, Codes, Floats, Integers, Mask
from riskfit.losses import Family, Loss
from riskfit.passes.block import Block, Layout
from riskfit.passes.folds import Selection
from riskfit.passes.keyed import KeyedSums, KeyIndex, keyed_sums, merge_sums
from riskfit.passes.rows import Rows
from riskfit.passes.shared import Pass, Passes

# Stands for no group, and for more than one.
NONE, SEVERAL = np.iinfo(np.int64).max, np.iinfo(np.int64).min


def unbounded_categories(layout: Layout, loss: Loss, penalty: object) -> list[int]:
    """Those of a block's `categories` in which a level can lack a finite effect."""
    found = layout.unshrunk_categories(intercepts=True) if isinstance(loss, Family) else []
    return [k for k in found if k < len(layout.absorbed) or not penalty]


def _needed_rows(loss: Loss, unbounded: bool, block: Block) -> list[Mask]:
    """The kinds of row that a level needs one of: for a finite effect, one off each extreme."""
    if not unbounded:
        return [np.ones(block.size, bool)]
    assert isinstance(loss, Family)
    return [block.responses != end for end in loss.ends if np.isfinite(end)]


def without_absent_levels(
    layout: Layout, loss: Loss, penalty: object, selection: Selection
) -> Passes[Selection]:
    """The selection, with the levels that have no rows in it, or no finite effect, as `absent`.

    Pooled levels are listed only under a link, where one that is absent needs their mean.
    Setting some rows aside can leave another level with none, so it may take several passes.
    """
    categories = layout.unshrunk_categories()
    if isinstance(loss, Family):
        categories = list(range(len(layout.sizes)))
    unbounded = unbounded_categories(layout, loss, penalty)
    while categories:
        summarise = partial(_needed_counts, loss, categories, unbounded, selection)
        tables = [own.by_code() for own in (yield Pass(summarise, merge_sums))]
        absent = [own[:, 1:].min(axis=1) == 0 for own in tables]
        pairs = tuple(pair for pair in zip(categories, absent, strict=True) if pair[1].any())
        selection = replace(selection, absent=pairs)
        emptied = any(own[lacking, 0].any() for own, lacking in zip(tables, absent, strict=True))
        if not (emptied and len(categories) > 1):
            break
    return selection


def _needed_counts(
    loss: Loss, categories: list[int], unbounded: list[int], selection: Selection, block: Block
) -> list[KeyedSums]:
    kept, codes = selection.keeps(block).astype(float), block.categories
    return [
        keyed_sums(codes[k], list(np.array(_needed_rows(loss, k in unbounded, block), float)), kept)
        for k in categories
    ]


def group_numbers(groups: Array) -> Integers:
    """Folds, positions or keys, as numbers that `sole_groups` can tell from its own marks."""
    return (groups.astype(np.uint64, copy=False) & np.uint64(NONE >> 1)).view(np.int64)


def indispensable_groups(
    rows: Rows, loss: Loss, penalty: object, groups: Callable[[Block], Array]
) -> list[tuple[int, Integers]]:
    """Categories, each with the group without which each of its levels would be unseen, if any.

    That group has all the level's rows, or all those of a kind that its finite effect needs.
    """
    sizes, unbounded = rows.layout.sizes, unbounded_categories(rows.layout, loss, penalty)
    ends = int(np.isfinite(loss.ends).sum()) if isinstance(loss, Family) else 1
    kinds = [(k, kind) for k in range(len(sizes)) for kind in range(ends if k in unbounded else 1)]
    pick = partial(_needed_groups, loss, kinds, unbounded, groups)
    found = zip(kinds, sole_groups(rows, [sizes[k] for k, _ in kinds], pick), strict=True)
    return [(k, sole) for (k, _), sole in found if (sole != SEVERAL).any()]


def _needed_groups(
    loss: Loss,
    kinds: list[tuple[int, int]],
    unbounded: list[int],
    groups: Callable[[Block], Array],
    block: Block,
) -> list[tuple[Codes, Integers]]:
    own, codes = group_numbers(groups(block)), block.categories
    masks = (_needed_rows(loss, k in unbounded, block)[kind] for k, kind in kinds)
    return [(codes[k][rows], own[rows]) for (k, _), rows in zip(kinds, masks, strict=True)]


def sole_groups(
    rows: Rows, sizes: Sequence[int], pick: Callable[[Block], Sequence[tuple[Codes, Integers]]]
) -> list[Integers]:
    """For each level of some categories of these sizes, the group that all its rows are in.

    `pick` gives each category's codes, and those rows' groups. The result may be `NONE` or
    `SEVERAL`.
    """
    ends = [np.full((2, size), NONE) for size in sizes]
    for found in rows.stream(partial(_group_ranges, pick), "Counting levels") if sizes else ():
        for total, (codes, own) in zip(ends, found, strict=True):
            total[:, codes] = np.minimum(total[:, codes], own)
    return [np.where((least == ~most) | (least == NONE), least, SEVERAL) for least, most in ends]


def _group_ranges(
    pick: Callable[[Block], Sequence[tuple[Codes, Integers]]], block: Block
) -> list[tuple[Integers, Integers]]:
    """Each level that has rows, with their least group and the complement of the greatest."""
    found = []
    for codes, groups in pick(block):
        index = KeyIndex()
        places = index.add(codes)
        ends = np.full((2, len(index)), NONE)
        np.minimum.at(ends[0], places, groups)
        np.minimum.at(ends[1], places, ~groups)
        found.append((index.keys.view(np.int64), ends))
    return found


def level_totals(rows: Rows, values: Callable[[Block], list[Floats]]) -> list[Floats]:
    """For each level of each of a block's `categories`, the sums of some values of its rows."""
    return [own.by_code()[:, 1:] for own in rows.reduce(partial(_totals, values), merge_sums)]


def _totals(values: Callable[[Block], list[Floats]], block: Block) -> list[KeyedSums]:
    columns = values(block)
    return [keyed_sums(codes, columns, None) for codes in block.categories]
