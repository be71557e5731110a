"""The strengths at which penalties are tried, and how complex a fit each leaves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError, quoted
from riskfit.linalg.algebra import times
from riskfit.passes.block import Layout
from riskfit.penalties import ColumnPenalty, Penalty
from riskfit.solvers.penalised.products import Standardised

STRENGTHS = 61
# Rounding moves a fit by about 1e-16 over its least curvature, so this much keeps five digits.
LEAST_CURVATURE = 1e-11
# A strength on |b| that holds any coefficient at zero.
OVERWHELMING = 1e200


@dataclass(frozen=True, slots=True, eq=False)
class Strengths:
    """The strengths on |b| and on b², with a row for each fit and the kernels' columns."""

    absolute: Floats
    square: Floats

    def __len__(self) -> int:
        return len(self.absolute)


def covered(layout: Layout, penalty: ColumnPenalty) -> Mask:
    """Which of the kernels' columns a penalty covers. The column of ones never has a b."""
    mask = np.full(layout.width - 1, penalty.columns is None)
    mask[[layout.coded, *layout.places[list(penalty.columns or ())]]] = True
    return mask


def column_strengths(
    layout: Layout, penalties: Sequence[ColumnPenalty], grid: Floats | None
) -> Strengths:
    """A penalty with no strength takes each of the grid's or, with no grid, holds its b at 0."""
    absolute, square = np.zeros((2, 1 if grid is None else len(grid), layout.width - 1))
    for own in penalties:
        mask, share, strength = covered(layout, own), own.penalty.share, own.penalty.strength
        values = grid if strength is None else np.array([float(strength)])
        absolute[:, mask] += OVERWHELMING if values is None else values[:, None] * share
        square[:, mask] += 0 if values is None else values[:, None] * (1 - share)
    return Strengths(absolute, square)


def strength_grid(penalty: Penalty, steepest: float, stiffness: float, tall: bool) -> Floats:
    """Evenly spaced in logarithm, strongest first.

    With every b at 0, `steepest` is the mean loss's largest slope along one, and `stiffness` is
    half its curvature. With Σ|b| the strengths start where every b is still 0, and end where each
    part of the penalty is weak: the two parts have different units.
    """
    steps, share = np.linspace(0, 1, STRENGTHS), penalty.share
    if not (steepest < 1e150 and 0 < stiffness < 1e150):
        raise RiskfitError(
            "The loss of a constant prediction is too large, or too flat, for a penalty's strength "
            "to be chosen. Give the loss a scale near the size of the errors, or give the strength."
        )
    if not share:
        return stiffness * 10 ** (4 - 12 * steps)
    strongest = (steepest or 2 * stiffness) / share
    ratio = (1e-6 if tall else 1e-3) / max(1, strongest * (1 - share) / stiffness)
    grid: Floats = strongest * ratio**steps
    return grid


def degrees_of_freedom(problem: Standardised, nonzero: Mask, squares: Floats) -> Floats:
    """For each fit, Σ d/(d + λ) over the eigenvalues d of G for the coefficients that are not zero.

    `squares` are the fits' strengths λ on b², as they would be beside squared loss.
    """
    out: Floats = np.count_nonzero(nonzero, axis=1).astype(np.float64)
    known, values = None, np.zeros(0)
    for i, active in enumerate(nonzero & (squares > 0)):
        if not active.any():
            continue
        # Rescaled by their strengths, all the columns have the same one.
        strength = squares[i, active].max()
        shares = (squares[i] * active / strength).round(12)
        if known is None or (shares != known).any():
            known, values = shares, _eigenvalues(problem, active, shares[active] ** -0.5)
        out[i] += (values / (values + strength)).sum() - active.sum()
    # LAPACK's last digits change with its thread count.
    return out.round(6)


def require_determined(problem: Standardised, nonzero: Mask, squares: Floats, text: str) -> None:
    active = nonzero & (squares < LEAST_CURVATURE)
    if not active.any():
        return
    values = _eigenvalues(problem, active, np.ones(active.sum()))
    if len(values) < active.sum() or values.min() < LEAST_CURVATURE:
        raise RiskfitError(
            f"The penalty {quoted(text)} is too weak to settle columns that are this "
            "nearly collinear. Give a larger strength, or leave the penalty out."
        )


def _eigenvalues(problem: Standardised, active: Mask, scales: Floats) -> Floats:
    if problem.gram is not None:
        gram = problem.gram[np.ix_(active, active)] * scales * scales[:, None]
    else:
        assert problem.columns is not None
        columns = problem.columns[active] * scales[:, None]
        columns = columns if len(columns) <= columns.shape[1] else columns.T
        gram = times(columns, columns, 1)
    values = np.linalg.eigvalsh(gram)
    return np.where(values > 1e-15 * len(gram), values, 0)
