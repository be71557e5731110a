"""The strengths at which a penalty is tried, and how complex a fit each leaves."""

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError, quoted
from riskfit.linalg.algebra import times
from riskfit.penalties import Penalty
from riskfit.solvers.fold_products import Standardised

STRENGTHS = 61
# Rounding moves a fit by about 1e-16 over its least curvature, so this much keeps five digits.
LEAST_CURVATURE = 1e-11


def strength_grid(penalty: Penalty, problem: Standardised, unit: float, rows: int) -> Floats:
    """Evenly spaced in logarithm, strongest first.

    With Σ|b| they start where every coefficient is zero, and end where each part of the penalty is
    weak: the two parts have different units.
    """
    if penalty.strength is not None:
        return np.array([float(penalty.strength)])
    steps, share = np.linspace(0, 1, STRENGTHS), penalty.share
    if not share:
        return 10 ** (4 - 12 * steps)
    strongest = 2 * (float(np.abs(problem.target).max()) * unit or 1.0) / share
    weakness = 1e-6 if rows > np.count_nonzero(problem.scales) + 1 else 1e-3
    ratio = weakness / max(1, strongest * (1 - share))
    grid: Floats = strongest * ratio**steps
    return grid


def freedoms(problem: Standardised, path: Floats, squares: Floats) -> Floats:
    """Σ d/(d + λ), over the eigenvalues d of G for the coefficients that are not zero."""
    out: Floats = np.count_nonzero(path, axis=1).astype(np.float64)
    known, values = None, np.zeros(0)
    for i in squares.nonzero()[0]:
        active = path[i] != 0
        if known is None or (active != known).any():
            known, values = active, _eigenvalues(problem, active)
        out[i] = (values / (values + squares[i])).sum()
    # LAPACK's last digits change with its thread count.
    return out.round(6)


def require_determined(
    problem: Standardised, coefficients: Floats, penalty: Penalty, square: float
) -> None:
    active = coefficients != 0
    if square >= LEAST_CURVATURE or not active.any():
        return
    values = _eigenvalues(problem, active)
    if len(values) < active.sum() or values.min() < LEAST_CURVATURE:
        raise RiskfitError(
            f"The penalty {quoted(penalty.text)} is too weak to settle columns that are this "
            "nearly collinear. Give a larger strength, or leave the penalty out."
        )


def _eigenvalues(problem: Standardised, active: Mask) -> Floats:
    if problem.gram is not None:
        gram = problem.gram[np.ix_(active, active)]
    else:
        assert problem.columns is not None
        columns = problem.columns[active]
        columns = columns if len(columns) <= columns.shape[1] else columns.T
        gram = times(columns, columns, 1)
    values = np.linalg.eigvalsh(gram)
    return np.where(values > 1e-15 * len(gram), values, 0)
