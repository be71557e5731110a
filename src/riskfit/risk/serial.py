"""Whether neighbouring rows' residuals are correlated, as those of a time series are."""

from math import sqrt

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.linalg.predictor import Predictor
from riskfit.passes.block import Block

FEWEST_ROWS, MOST_ROWS = 30, 8192


def serial_correlation(predictor: Predictor, block: Block) -> float | None:
    """The lag-1 correlation of the first rows' residuals, if sorting cannot account for it."""
    if block.size < FEWEST_ROWS:
        return None
    block = block if block.size <= MOST_ROWS else block.between(0, MOST_ROWS)
    residuals = predictor.residuals(block) / predictor.scaling.response_unit
    residuals -= residuals.sum() / block.size
    products, total = residuals[1:] * residuals[:-1], np.square(residuals).sum()
    neighbours = products.sum()
    # The products' own spread keeps noise that grows along the rows from passing for correlation.
    if not neighbours > max(0.2 * total, 3.2 * sqrt(np.square(products).sum())):
        return None
    if total < 1e-24 * block.size or _in_order(block.values(block.response)):
        return None
    columns: list[Array] = [*map(block.values, block.dense), *(codes for codes, _ in block.terms)]
    columns += [values for _, values in block.terms if values is not None]
    sorted_rows = any(_in_order(c) or _in_runs(c) for c in columns)
    return None if sorted_rows and not _wanders(residuals) else float(neighbours / total)


def _in_order(column: Array) -> bool:
    """Whether steps keep their direction. A third do in a shuffle, and half in a random walk."""
    steps = np.sign(np.diff(column))
    steps = steps[steps != 0]
    return bool((steps[1:] == steps[:-1]).sum() >= 0.8 * (len(steps) - 1))


def _in_runs(column: Array) -> bool:
    return bool((column[1:] != column[:-1]).mean() < 0.2)


def _wanders(residuals: Floats) -> bool:
    """Whether second differences grow with the lag as those of correlated noise do.

    Rows sorted by a predictor trace the curve that the line missed. Their second differences are
    the same at any short lag where noise dominates, and grow with its square where not.
    """
    near, far = (
        np.abs(residuals[2 * lag :] - 2 * residuals[lag:-lag] + residuals[: -2 * lag])
        for lag in (1, 3)
    )
    # A few jumps, as between sorted groups, would otherwise look like a random walk.
    most = 3 * np.median(near)
    size, wider = near.clip(0, most).mean(), far.clip(0, most).mean()
    return bool((1.05 + 3.2 / sqrt(len(residuals))) * size < wider < 1.9 * size)
