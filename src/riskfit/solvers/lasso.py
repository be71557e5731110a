"""The lasso and the elastic net along a path of strengths, each started from the one before."""

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.solvers.fold_products import Standardised


def lasso_path(problem: Standardised, absolutes: Floats, squares: Floats) -> Floats:
    """The b that minimises b'Gb - 2c'b + absolute·Σ|b| + square·Σb², as a row for each pair."""
    size = len(problem.target)
    # Pages of these two that are never touched take no memory.
    gram = np.zeros((size, size)) if problem.gram is None else problem.gram
    factor, active = np.empty(size * (size + 1) // 2), np.zeros(size + 1, np.int64)
    path, coefficients = np.empty((len(absolutes), size)), np.zeros(size)
    last = 2 * float(np.abs(problem.target).max())
    for i, (absolute, square) in enumerate(zip(absolutes.tolist(), squares.tolist(), strict=True)):
        if square:
            # The factor has the last strength on its diagonal.
            active[size] = 0
        while True:
            # A long way is quicker in stages, which keep most coefficients at zero.
            last = max(last / 2, absolute)
            if not _native.lasso(
                gram,
                problem.columns,
                problem.target,
                last / 2,
                square,
                coefficients,
                factor,
                active,
            ):
                raise RiskfitError(
                    "The penalised fit did not converge: the columns are too nearly collinear for "
                    "so weak a penalty. Give a larger strength, or use 'ridge'."
                )
            if last == absolute:
                break
        path[i] = coefficients
    return path
