"""Cross-products and predictions for rows that are labelled with their folds."""

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Floats
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block


def fold_grams(scaling: Scaling, count: int, block: Block, labels: Array) -> Floats:
    """Each fold's weighted cross-products, as a lower triangle in the kernels' order."""
    grams = np.zeros((count, scaling.width, scaling.width))
    _native.fold_moments(scaling.bind(block), labels, grams)
    return grams


def fold_combine(scaling: Scaling, combinations: Floats, block: Block, labels: Array) -> Floats:
    """Each row's scaled columns, combined as its fold's row of `combinations` says."""
    out = np.empty(block.size)
    _native.fold_combine(scaling.bind(block), labels, combinations, out)
    return out
