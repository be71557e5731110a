"""Passes that one kernel makes from start to end: for common losses, on a few dense columns.

Each gives what the general route gives, in half the time.
"""

from functools import partial
from math import sqrt
from operator import iadd
from typing import NamedTuple

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.linalg.algebra import symmetric
from riskfit.passes.runner import merge_each
from riskfit.solvers.coordinates import Axes, WhitenedBlock
from riskfit.solvers.shapes import Kernel, Sums
from riskfit.solvers.whitened import WhitenedRows

# With more columns the cross-products take most of the time, and the general kernel is as quick.
WIDEST = 48


class LeftRows(NamedTuple):
    """Each row's residual after one Newton step without it; and HC3's Σss' and Σ|s|⁴."""

    residuals: Floats
    meat: Floats
    fourth_powers: float


def can_fuse(axes: Axes) -> bool:
    return not axes.coded and axes.rank <= WIDEST


def fused_sums(
    kernel: Kernel, whitened: WhitenedBlock, step: Floats, damping: float, constant: float = 0.0
) -> Sums:
    """The sums after a step, with the predictions raised by a `constant` too."""
    products = np.zeros((len(step) + 2, len(step) + 2))
    sums = Sums(*_native.newton_pass(_arrays(whitened), step, constant, kernel, damping, products))
    sums.products = products
    return sums


def fused_left_rows(
    training: WhitenedRows, kernel: Kernel, step: Floats, root: Floats, mean: float
) -> LeftRows:
    """`root` whitens the Hessian over the `mean` curvature. No row may have a leverage near 1."""
    summarise = partial(_left_rows, kernel, step, root / sqrt(mean))
    parts, meat, fourth = training.reduce(
        summarise, merge_each(iadd, iadd, iadd), "Leaving rows out"
    )
    unit = mean * training.axes.whitening.scaling.response_unit**2
    return LeftRows(np.concatenate(parts), symmetric(meat) / unit, fourth / unit / unit)


def _left_rows(
    kernel: Kernel, step: Floats, root: Floats, whitened: WhitenedBlock
) -> tuple[list[Floats], Floats, float]:
    residuals, meat = np.empty(len(whitened.weights)), np.zeros(root.shape)
    fourth = _native.leave_held_out(_arrays(whitened), step, kernel, root, residuals, meat)
    return [residuals], meat, fourth


def _arrays(rows: WhitenedBlock) -> tuple[Floats, ...]:
    return rows.dense, rows.residuals, rows.weights, rows.distances, rows.observed, rows.targets
