"""Whether the rows that no held-out fit could predict may be left out of the risk."""

from functools import partial
from operator import add

import numpy as np

from riskfit.arrays import Integers, Mask
from riskfit.holdout.base import HeldOut
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows

# One row may be left out, or this share of them.
ALLOWED_SHARE = 0.02
_NONE = np.iinfo(np.int64).max


def too_many_unscored(rows: Rows, held_out: HeldOut, unscored: int) -> int:
    """How many of them `predict` would have answered, or 0 if those are too few to matter.

    Such rows are the hardest to predict, so a risk without them would be too low. A row whose level
    is left out with it does not count, since `predict` refuses a level that the fit never saw.
    """
    allowed = max(1, ALLOWED_SHARE * rows.count)
    if unscored > allowed:
        ends = rows.reduce(partial(_group_ranges, held_out), _merge_ranges, "Counting levels")
        confined = [least == -greatest for least, greatest in ends]
        unscored = rows.reduce(partial(_answered, held_out, confined), add, "Counting levels")
    return unscored if unscored > allowed else 0


def _group_ranges(held_out: HeldOut, block: Block) -> list[Integers]:
    """For each level of each category, the least of its rows' groups, and minus the greatest."""
    groups, found = held_out.groups(block).astype(np.int64), []
    for codes in block.levels:
        found.append(ends := np.full((2, codes.max() + 1), _NONE))
        np.minimum.at(ends[0], codes, groups)
        np.minimum.at(ends[1], codes, -groups)
    return found


def _merge_ranges(total: list[Integers], more: list[Integers]) -> list[Integers]:
    merged = []
    for pair in zip(total, more, strict=True):
        shorter, longer = sorted(pair, key=np.size)
        np.minimum(longer[:, : shorter.shape[1]], shorter, out=longer[:, : shorter.shape[1]])
        merged.append(longer)
    return merged


def _answered(held_out: HeldOut, confined: list[Mask], block: Block) -> int:
    unscored = np.isnan(held_out(block).residuals)
    for own, codes in zip(confined, block.levels, strict=True):
        unscored &= ~own[codes]
    return int(unscored.sum())
