"""Scramble 64-bit numbers, for keys, folds and samples that must repeat exactly."""

import numpy as np

from riskfit.arrays import Keys

# This many stay in the cache through all the steps.
_RUN = 1 << 14


def mixed(bits: Keys) -> Keys:
    """The SplitMix64 scrambler: one to one, and every bit moves every other."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for start in range(0, len(bits), _RUN):
        run = bits[start : start + _RUN]
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            run ^= run >> np.uint64(shift)
            run *= np.uint64(factor)
        run ^= run >> np.uint64(31)
    return bits
