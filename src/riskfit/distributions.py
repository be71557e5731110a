"""Student's t distribution. SciPy is slow to import, so it loads when it is first needed."""

import numpy as np

from riskfit.arrays import Floats


def critical(level: float, degrees_of_freedom: float) -> float:
    """The t for which P(|T| < t) is the level. Infinite degrees of freedom give the normal's."""
    from scipy import special

    if degrees_of_freedom == np.inf:
        return abs(float(special.ndtri((1 - level) / 2)))
    return abs(float(special.stdtrit(degrees_of_freedom, (1 - level) / 2)))


def two_sided_p(statistics: Floats, degrees_of_freedom: float) -> Floats:
    """P(|T| > |t|) for each statistic t."""
    from scipy import special

    return np.asarray(2 * special.stdtr(degrees_of_freedom, -np.abs(statistics)), np.float64)
