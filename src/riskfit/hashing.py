"""Scramble 64-bit numbers, for keys, folds and samples that must repeat exactly."""

import numpy as np

from riskfit.arrays import Keys


def mixed(bits: Keys) -> Keys:
    """The SplitMix64 scrambler: one to one, and every bit moves every other."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits
