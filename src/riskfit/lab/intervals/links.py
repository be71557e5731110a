"""Trials of the losses with a link, where the formula is wrong and the counts are overdispersed."""

import numpy as np
from numpy.random import Generator

from riskfit.arrays import Floats
from riskfit.fitting.api import fit_arrays
from riskfit.lab.intervals.trials import OURS, Hits
from riskfit.lab.populations.base import Population
from riskfit.losses import Family, Predictions

# Gauss and Hermite's rule for two independent standard normals.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_POINTS = np.array(np.meshgrid(_NODES, _NODES)).reshape(2, -1).T
_SHARES = np.outer(_WEIGHTS, _WEIGHTS).ravel() / _WEIGHTS.sum() ** 2
# The negative binomial's size: the variance of a count is μ + μ²/SIZE.
SIZE, MOST_COUNT = 2, 80


def _truth(X: Floats) -> Floats:
    """On the link's scale. The fitted formula has neither the bend nor the product."""
    linear: Floats = (
        1.5 * np.tanh(X[:, 0] * 0.6) + 0.4 * np.cos(X[:, 1]) + 0.3 * np.sin(X.prod(axis=1))
    )
    return linear


def linked(loss: Family, _population: Population, n: int, random: Generator) -> Hits:
    """Whether the interval holds the true risk, which is summed over every possible response."""
    from scipy import stats

    X = random.normal(size=(n, 2))
    drawn, possible = (
        stats.bernoulli(mean) if loss.takes_words else stats.nbinom(SIZE, SIZE / (SIZE + mean))
        for mean in (loss.mean(_truth(X)), loss.mean(_truth(_POINTS))[:, None])
    )
    model = fit_arrays(X, drawn.rvs(random_state=random), loss=loss)
    responses = np.arange(2.0 if loss.takes_words else MOST_COUNT)
    targets, linear = loss.targets(responses), model.predict(_POINTS, scale="link")
    losses = loss.losses(Predictions(responses, targets - linear[:, None], targets))
    low, high = model.risk.interval()
    return {("risk", OURS): low <= _SHARES @ (losses * possible.pmf(responses)).sum(axis=1) <= high}
