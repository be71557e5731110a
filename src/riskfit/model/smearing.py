"""The mean of a response that was fitted by its log or square root: Duan's smearing, smoothed."""

from functools import lru_cache, partial

import numpy as np

from riskfit.arrays import Floats
from riskfit.risk.bands import Bands
from riskfit.risk.curves import Curves, falling_at_most, shrunk, steps

# The share of a rise in the prediction that a fall in the smearing may cancel.
MOST_CANCELLED = 0.9


@lru_cache(maxsize=8)
def smearing(bands: Bands, rate: float, spread: float, continuous: bool = True) -> Curves:
    """The shift and the variance that `Inverse.mean` needs, as functions of the prediction.

    `rate` is the inverse's. For a log the shift is log(mean(exp(rate·r)))/rate over the held-out
    residuals r. For a square root they are the residuals' mean and variance. Each is measured in
    the bands' groups, smoothed, and kept from falling so fast that the mean would. `spread` is
    about the predictions' standard deviation.
    """
    counts = bands.sizes()
    if rate:
        factors, squares = (bands.means(partial(_growth, rate, power)) for power in (1, 2))
        measured = [np.log(factors) / rate, np.zeros(len(counts))]
        noises = [(squares / factors**2 - 1) / rate**2, measured[1]]
    else:
        mean = bands.means(lambda r: r)
        variance, fourth = bands.means(np.square, mean), bands.means(lambda r: r**4, mean)
        measured, noises = [mean, variance], [variance, fourth - variance**2]
    if len(counts) == 1 or not continuous:
        return steps(bands.cuts, np.array(measured))
    centres = _guessed_centres(bands.cuts, spread) if bands.centres is None else bands.centres
    # The outer groups reach about as far beyond their centres as they do inward.
    ends = 2 * centres[[0, -1]] - bands.cuts[[0, -1]]
    knots = np.unique(np.append(centres, ends))
    shift, variance = (
        shrunk(centres, values, counts, float(np.average(noise, weights=counts)), knots)
        for values, noise in zip(measured, noises, strict=True)
    )
    shift = falling_at_most(shift, MOST_CANCELLED * np.diff(knots))
    # Between two knots the square rises most slowly at the first.
    rises = 2 * (knots + shift)[:-1].clip(0) * np.diff(knots + shift)
    variance = falling_at_most(variance, MOST_CANCELLED * rises).clip(0)
    return Curves(knots, np.array([shift, variance]))


def _growth(rate: float, power: int, residuals: Floats) -> Floats:
    return np.asarray(np.exp((residuals * rate).clip(-300, 300) * power))


def _guessed_centres(cuts: Floats, spread: float) -> Floats:
    """Midway between the cuts, for a version 1 file, which does not say where its groups lie."""
    first, last = np.diff(cuts)[[0, -1]] if len(cuts) > 1 else (1.3 * spread,) * 2
    edges = np.concatenate([cuts[:1] - 1.3 * first, cuts, cuts[-1:] + 1.3 * last])
    return (edges[1:] + edges[:-1]) / 2
