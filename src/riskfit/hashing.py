"""Scramble 64-bit numbers, for keys, folds and samples that must repeat exactly."""

import numpy as np

from riskfit import _native
from riskfit.arrays import Keys


def mixed(bits: Keys) -> Keys:
    """The SplitMix64 scrambler: one to one, and every bit moves every other."""
    out = np.empty(bits.shape, np.uint64)
    _native.scramble(bits, out)
    return out
