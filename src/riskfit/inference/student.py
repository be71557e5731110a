"""Student's t distribution, which every summary needs.

SciPy has it, but importing scipy.special takes a third of a small command's whole time.
"""

from functools import lru_cache
from itertools import count
from math import erfc, exp, inf, isnan, lgamma, log, log1p, nan, pi, sqrt

# From this many degrees of freedom, a corrected normal is more accurate than the fraction.
MANY = 20_000


def tail(t: float, freedom: float) -> float:
    """P(T > |t|) = I_x(ν/2, 1/2)/2, where x = ν/(ν + t²). Infinite freedom is the normal."""
    t = abs(t)
    if isnan(t) or not freedom > 0:
        return nan
    if t == 0 or t * t == inf:
        return 0.0 if t else 0.5
    if freedom >= MANY:
        # Hill's normalising transformation.
        a = freedom - 0.5
        z = t if freedom == inf else sqrt(a * log1p(t * t / freedom))
        return erfc((z + z * (z * z + 3) / (48 * a * a)) / sqrt(2)) / 2 if z < 40 else 0.0
    lead, x = t * _density(t, freedom), freedom / (freedom + t * t)
    if t * t * (freedom + 2) > 3 * freedom:
        return lead / freedom / _fraction(freedom / 2, 0.5, x)
    return 0.5 - lead / _fraction(0.5, freedom / 2, t * t * x / freedom)


@lru_cache(maxsize=256)
def critical(level: float, freedom: float) -> float:
    """The t for which P(|T| < t) is the level. Newton's steps rise to it, as the tail is convex."""
    t = 0.0 if freedom == inf else critical(level, inf)
    for _ in range(200):
        if not (slope := _density(t, freedom) if freedom > 0 else nan):
            return inf
        step = (tail(t, freedom) - (1 - level) / 2) / slope
        t += step
        if not step > 1e-13 * t:
            break
    return t


def _density(t: float, freedom: float) -> float:
    if freedom == inf:
        return exp(-t * t / 2) / sqrt(2 * pi)
    half = freedom / 2
    # log Γ(half + 1/2)/(Γ(half)·√half), in which two large logarithms would cancel.
    if half > 100:
        ratio = -1 / (8 * half) + (1 / half) ** 3 / 192 - (1 / half) ** 5 / 640
    else:
        ratio = lgamma(half + 0.5) - lgamma(half) - log(half) / 2
    return exp(ratio - (half + 0.5) * log1p(t * t / freedom)) / sqrt(2 * pi)


def _fraction(a: float, b: float, x: float) -> float:
    """1 + d₁/(1 + d₂/(1 + ...)) of the incomplete beta function, by Lentz's method."""
    value, above, below = 1.0, 1.0, 0.0
    for k in count(1):
        m = k // 2
        d = (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x / ((a + k - 1) * (a + k))
        above, below = 1 + d / above, 1 / (1 + d * below)
        value *= above * below
        if k % 2 and not abs(above * below - 1) > 1e-15:
            break
    return value
