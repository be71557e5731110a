"""The array types that every layer passes around, and a hash of arrays that repeats exactly."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from riskfit import _native

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Codes: TypeAlias = NDArray[np.int32]
Keys: TypeAlias = NDArray[np.uint64]
Mask: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]


def mixed(bits: Keys) -> Keys:
    """The SplitMix64 scrambler: one to one, and every bit moves every other."""
    out = np.empty(bits.shape, np.uint64)
    _native.scramble(bits, out)
    return out
