"""Cross-products and predictions for rows that are labelled with their folds."""

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Floats
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block
from riskfit.passes.periods import Runs, periods_of
from riskfit.passes.sorting import is_ascending


def fold_grams(scaling: Scaling, count: int, block: Block, labels: Array) -> Floats:
    """Each fold's weighted cross-products, as a lower triangle in the kernels' order."""
    grams = np.zeros((count, scaling.width, scaling.width))
    if is_ascending(labels):
        stops = labels.searchsorted(np.arange(count).astype(labels.dtype), "right")
        _native.run_moments(scaling.bind(block), stops, grams)
    else:
        _native.fold_moments(scaling.bind(block), labels, grams)
    return grams


def run_grams(scaling: Scaling, runs: Runs, block: Block) -> tuple[int, Floats]:
    """The first run that has rows, and the cross-products of each from there to the last."""
    labels = runs.of(periods_of(block))
    if not is_ascending(labels):
        order = labels.argsort(kind="stable")
        block, labels = block.select(order), labels[order]
    own = np.arange(int(labels[0]), int(labels[-1]) + 1).astype(labels.dtype)
    grams = np.zeros((len(own), scaling.width, scaling.width))
    _native.run_moments(scaling.bind(block), labels.searchsorted(own, "right"), grams)
    return int(labels[0]), grams


def fold_combine(scaling: Scaling, combinations: Floats, block: Block, labels: Array) -> Floats:
    """Each row's scaled columns, combined as its fold's row of `combinations` says."""
    out = np.empty(block.size)
    _native.fold_combine(scaling.bind(block), labels, combinations, out)
    return out
