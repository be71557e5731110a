"""Whether the rows that no held-out fit could predict may be left out of the risk."""

from functools import partial
from operator import add

import numpy as np

from riskfit.arrays import Floats, Integers, Mask
from riskfit.holdout.base import HeldOut
from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.risk.wording import allowed_unscored

# Unscored rows are allowed only up to this share of the weight.
ALLOWED_WEIGHT = 0.2
_NONE = np.iinfo(np.int64).max


def too_many_unscored(rows: Rows, held_out: HeldOut, unscored: int) -> int:
    """How many of them `predict` would have answered, or 0 if those are too few to matter.

    Such rows are the hardest to predict, so a risk without them would be too low. A row whose level
    is left out with it does not count, since `predict` refuses a level that the fit never saw.
    """
    allowed = allowed_unscored(rows.count)
    if unscored <= allowed and not rows.weighted:
        return 0
    ends = rows.reduce(partial(_group_ranges, held_out), _merge_ranges, "Counting levels")
    confined = [least == -greatest for least, greatest in ends]
    count, weight, total = rows.reduce(
        partial(_answered, held_out, confined), add, "Counting levels"
    )
    return (
        int(count) if count > allowed or (rows.weighted and weight > ALLOWED_WEIGHT * total) else 0
    )


def _group_ranges(held_out: HeldOut, block: Block) -> list[Integers]:
    """For each level of each category, the least of its rows' groups, and minus the greatest."""
    groups, found = held_out.groups(block).astype(np.int64), []
    for codes in (*block.levels, *block.absorbed):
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


def _answered(held_out: HeldOut, confined: list[Mask], block: Block) -> Floats:
    """The count and weight of the unscored rows that `predict` answers, and the total weight."""
    unscored = np.isnan(held_out(block).residuals)
    for own, codes in zip(confined, (*block.levels, *block.absorbed), strict=True):
        unscored &= ~own[codes]
    weights = np.ones(block.size) if block.weights is None else block.weights
    return np.array([unscored.sum(), weights[unscored].sum(), weights.sum()])
