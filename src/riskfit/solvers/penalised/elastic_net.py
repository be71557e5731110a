"""Least squares on standardised columns, each with its own lasso and ridge strengths."""

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.solvers.penalised.products import Standardised


def elastic_net_path(
    problem: Standardised, absolutes: Floats, squares: Floats, centre: Floats | None = None
) -> Floats:
    """The b that minimises d'Gd - 2c'd + Σ(absolute·|b| + square·b²), where d = b - centre.

    The strengths have a row for each fit, and so does the result. Each fit starts from the last.
    """
    solver, path = _Solver(problem, centre), np.empty(absolutes.shape)
    thresholds, steepest = absolutes / 2, np.abs(problem.target)
    before = np.vstack([steepest, np.minimum(thresholds[:-1], steepest.max())])
    # How many times weaker each fit's lasso is than one that would leave the last fit as it was.
    ratios = np.divide(before, thresholds, out=np.zeros(before.shape), where=thresholds > 0)
    changed = np.append(False, (squares[1:] != squares[:-1]).any(axis=1)).tolist()
    for i, excess in enumerate(ratios.max(axis=1).tolist()):
        if changed[i]:
            solver.forget_factor()
        # A long way is quicker in stages, which keep most coefficients at zero.
        while (excess := excess / 2) > 1:
            solver.solve(thresholds[i] * excess, squares[i])
        path[i] = solver.solve(thresholds[i], squares[i])
    return path


class _Solver:
    """The kernels' working memory, which carries over from one pair of strengths to the next."""

    def __init__(self, problem: Standardised, centre: Floats | None) -> None:
        self._problem, size = problem, len(problem.target)
        self._centre = np.zeros(size) if centre is None else centre
        self._found = self._centre.copy()
        self._rows = size if problem.columns is None else problem.columns.shape[1]
        # A lasso has no more coefficients than rows, so a wide problem needs only part of G.
        room = min(size, 3 * self._rows + 8)
        self._gram = np.empty((room, size)) if problem.gram is None else problem.gram
        self._factor = np.empty(room * (room + 1) // 2)
        self._slots, self._active = np.zeros((2, size + 1), np.int64)

    def forget_factor(self) -> None:
        """It has the last strengths on b² on its diagonal."""
        self._active[-1] = 0

    def solve(self, threshold: Floats, square: Floats) -> Floats:
        problem, found = self._problem, self._found
        dual = problem.columns is not None and square.min() > 0
        if dual and (not threshold.any() or 2 * np.count_nonzero(found) > self._rows):
            converged = self._dual(threshold, square)
        else:
            converged = _native.lasso(
                self._gram,
                problem.columns,
                self._slots,
                problem.target,
                self._centre,
                threshold,
                square,
                found,
                self._factor,
                self._active,
            ) or (dual and self._dual(threshold, square))
        if not converged:
            raise RiskfitError(
                "The penalised fit did not converge: the columns are too nearly collinear for "
                "so weak a penalty. Give a larger strength, or use 'ridge'."
            )
        return found

    def _dual(self, threshold: Floats, square: Floats) -> bool:
        """With one unknown for each row, where there are many coefficients."""
        columns, response = self._problem.columns, self._problem.response
        assert columns is not None and response is not None
        if self._centre.any():
            response = response + np.einsum("ji,j->i", columns, self._centre)
        self.forget_factor()
        return _native.dual_elastic_net(columns, response, threshold, square, self._found)
