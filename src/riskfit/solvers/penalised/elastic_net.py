"""Least squares on standardised columns, each with its own lasso and ridge strengths."""

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.solvers.penalised.products import Standardised


class ElasticNetSolver:
    """Minimises d'Gd - 2c'd + Σ(absolute·|b| + square·b²), where d = b - centre.

    Each call starts from the last one's result, so a path of strengths costs little more than one.
    """

    def __init__(self, problem: Standardised, centre: Floats | None = None) -> None:
        self.problem, size = problem, len(problem.target)
        self.centre = np.zeros(size) if centre is None else centre
        self.coefficients = self.centre.copy()
        self._rows = size if problem.columns is None else problem.columns.shape[1]
        # A lasso has no more coefficients than rows, so a wide problem needs only part of G.
        room = min(size, 3 * self._rows + 8)
        self._gram = np.empty((room, size)) if problem.gram is None else problem.gram
        self._factor = np.empty(room * (room + 1) // 2)
        self._slots, self._active = np.zeros((2, size + 1), np.int64)
        self._square = np.zeros(size)
        self._steepest: Floats | None = None

    def solve(self, absolute: Floats, square: Floats) -> Floats:
        """The coefficients b, which the next call overwrites."""
        if (square != self._square).any():
            # The factor has the last strengths on its diagonal.
            self._active[-1], self._square = 0, square
        # A long way is quicker in stages, which keep most coefficients at zero.
        last = 2 * np.abs(self.problem.target) if self._steepest is None else self._steepest
        excess = float((last / np.where(absolute > 0, absolute, np.inf)).max())
        while (excess := excess / 2) > 1:
            self._solve(absolute * excess, square)
        self._solve(absolute, square)
        self._steepest = np.minimum(absolute, 2 * np.abs(self.problem.target).max())
        return self.coefficients

    def _solve(self, absolute: Floats, square: Floats) -> None:
        problem, found = self.problem, self.coefficients
        dual = problem.columns is not None and square.min() > 0
        if dual and (not absolute.any() or 2 * np.count_nonzero(found) > self._rows):
            converged = self._dual(absolute, square)
        else:
            converged = _native.lasso(
                self._gram,
                problem.columns,
                self._slots,
                problem.target,
                self.centre,
                absolute / 2,
                square,
                found,
                self._factor,
                self._active,
            ) or (dual and self._dual(absolute, square))
        if not converged:
            raise RiskfitError(
                "The penalised fit did not converge: the columns are too nearly collinear for "
                "so weak a penalty. Give a larger strength, or use 'ridge'."
            )

    def _dual(self, absolute: Floats, square: Floats) -> bool:
        """With one unknown for each row, where there are many coefficients."""
        columns, response = self.problem.columns, self.problem.response
        assert columns is not None and response is not None
        if self.centre.any():
            response = response + np.einsum("ji,j->i", columns, self.centre)
        self._active[-1] = 0
        return _native.dual_elastic_net(columns, response, absolute / 2, square, self.coefficients)
