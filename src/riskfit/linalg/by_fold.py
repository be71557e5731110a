"""Cross-products and predictions for rows that are labelled with their folds."""

from itertools import pairwise

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Floats
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block
from riskfit.passes.periods import Runs, periods_of
from riskfit.passes.sorting import is_ascending

# The kernel takes turns among its folds, which suits the cache only while they are few.
RUNS_AT_ONCE = 16


def fold_grams(scaling: Scaling, count: int, block: Block, labels: Array) -> Floats:
    """Each fold's weighted cross-products, as a lower triangle in the kernels' order."""
    grams = np.zeros((count, scaling.width, scaling.width))
    _native.fold_moments(scaling.bind(block), labels, grams)
    return grams


def run_grams(scaling: Scaling, runs: Runs, block: Block) -> tuple[int, Floats]:
    """The first run that has rows, and the cross-products of each from there to the last."""
    labels = runs.of(periods_of(block))
    order = None if is_ascending(labels) else labels.argsort(kind="stable")
    labels = labels if order is None else labels[order]
    first, stop, grams = int(labels[0]), int(labels[-1]) + 1, []
    starts = np.arange(first, stop, RUNS_AT_ONCE, dtype=labels.dtype)
    cuts = pairwise([*labels.searchsorted(starts).tolist(), block.size])
    for start, (i, j) in zip(starts, cuts, strict=True):
        own = block.between(i, j) if order is None else block.select(order[i:j])
        count = min(RUNS_AT_ONCE, stop - int(start))
        grams.append(fold_grams(scaling, count, own, (labels[i:j] - start).astype(np.uint8)))
    return first, np.concatenate(grams)


def fold_combine(scaling: Scaling, combinations: Floats, block: Block, labels: Array) -> Floats:
    """Each row's scaled columns, combined as its fold's row of `combinations` says."""
    out = np.empty(block.size)
    _native.fold_combine(scaling.bind(block), labels, combinations, out)
    return out
