"""Least squares on standardised columns, each with its own lasso and ridge strengths."""

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.solvers.penalised.products import Standardised

# Fits times columns squared that one call of the kernel may take without delaying Ctrl-C.
CALL_WORK = 1 << 25


def elastic_net_path(
    problem: Standardised, absolutes: Floats, squares: Floats, centre: Floats | None = None
) -> Floats:
    """The b that minimises d'Gd - 2c'd + Σ(absolute·|b| + square·b²), where d = b - centre.

    The strengths have a row for each fit, and so does the result. Each fit starts from the last.
    """
    thresholds, steepest = absolutes / 2, np.abs(problem.target)
    before = np.vstack([steepest, np.minimum(thresholds[:-1], steepest.max())])
    # How many times weaker each fit's lasso is than one that would leave the last fit as it was.
    ratios = np.divide(before, thresholds, out=np.zeros(before.shape), where=thresholds > 0)
    excess, solver = ratios.max(axis=1), _Solver(problem, centre)
    if excess.max() <= 2:
        return solver.follow(thresholds, squares)
    # A long way is quicker in stages, each half as strong, which keep most coefficients at zero.
    stages = np.ceil(np.log2(excess.clip(2, 1e300))).astype(np.int64)
    ends, fits = stages.cumsum() - 1, np.arange(len(stages)).repeat(stages)
    factors = np.ldexp(1.0, ends[fits] - np.arange(len(fits)))
    path: Floats = solver.follow(thresholds[fits] * factors[:, None], squares[fits])[ends]
    return path


class _Solver:
    """The kernels' working memory, which carries over from one pair of strengths to the next."""

    def __init__(self, problem: Standardised, centre: Floats | None) -> None:
        self._problem, size = problem, len(problem.target)
        self._centre = np.zeros(size) if centre is None else centre
        self._rows = size if problem.columns is None else problem.columns.shape[1]
        # A lasso has no more coefficients than rows, so a wide problem needs only part of G.
        room = min(size, 3 * self._rows + 8)
        self._gram = np.empty((room, size)) if problem.gram is None else problem.gram
        self._factor = np.empty(room * (room + 1) // 2)
        self._slots, self._active = np.zeros((2, size + 1), np.int64)

    def follow(self, thresholds: Floats, squares: Floats) -> Floats:
        path, start = np.empty(thresholds.shape), self._centre
        dual = self._problem.columns is not None and bool((squares.min(axis=1) > 0).any())
        step = 1 if dual else max(1, CALL_WORK // len(start) ** 2)
        for first in range(0, len(path), step):
            fits = slice(first, first + step)
            if first and (squares[first] != squares[first - 1]).any():
                self._forget_factor()
            path[first] = start
            if not self._solve(thresholds[fits], squares[fits], path[fits], dual):
                raise RiskfitError(
                    "The penalised fit did not converge: the columns are too nearly collinear for "
                    "so weak a penalty. Give a larger strength, or use 'ridge'."
                )
            start = path[fits][-1]
        return path

    def _forget_factor(self) -> None:
        """Drop the Cholesky factor, whose diagonal includes the previous strengths on b²."""
        self._active[-1] = 0

    def _solve(self, thresholds: Floats, squares: Floats, found: Floats, dual: bool) -> bool:
        """Fill `found`, from its first row on. Where the `dual` may serve, it has only one."""
        dual = dual and squares.min() > 0
        if dual and (not thresholds.any() or 2 * np.count_nonzero(found) > self._rows):
            return self._dual(thresholds, squares, found)
        solved = _native.lasso(
            self._gram,
            self._problem.columns,
            self._slots,
            self._problem.target,
            self._centre,
            thresholds,
            squares,
            found,
            self._factor,
            self._active,
        )
        return solved == len(found) or (dual and self._dual(thresholds, squares, found))

    def _dual(self, threshold: Floats, square: Floats, found: Floats) -> bool:
        """Solve the dual problem, which has an unknown for each row and so suits a wide design."""
        columns, response = self._problem.columns, self._problem.response
        assert columns is not None and response is not None
        if self._centre.any():
            response = response + np.einsum("ji,j->i", columns, self._centre)
        self._forget_factor()
        return _native.dual_elastic_net(columns, response, threshold, square, found)
