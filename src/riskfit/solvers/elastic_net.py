"""A `System` with a lasso or ridge strength on each column: by coordinate descent or Lanczos."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Integers, Mask
from riskfit.errors import RiskfitError
from riskfit.linalg.algebra import inverse_root, symmetric, times
from riskfit.solvers.system import System

# A variance this far below the mean square is rounding.
CONSTANT = 1e-13
# Fits times columns squared that one call of the kernel may take without delaying Ctrl-C.
CALL_WORK = 1 << 25
# LAPACK keeps to one thread on a matrix this small, and so to the same digits.
SMALL_MATRIX = 40


@dataclass(frozen=True, slots=True, eq=False)
class Standardised:
    """What a system's other columns and effects leave of those that the penalty covers.

    These are multiplied by their `scales`, to a mean square of 1, or 0 if they are left out. They
    are given by their `gram`, or else as the `columns` themselves beside the `response`. `target`
    is their mean product with that. `regressions` has the coefficients of every column on the
    `free` ones, and `effects` has the eliminated categories'.
    """

    gram: Floats | None
    columns: Floats | None
    response: Floats | None
    target: Floats
    scales: Floats
    free: Integers
    regressions: Floats
    effects: Sequence[Floats]

    def combinations(self, moves: Floats) -> Floats:
        """For each row of moves in the covered columns, the combination of all that is left."""
        out = np.ones((len(moves), len(self.scales) + 1))
        out[:, :-1] = 0 - moves
        out[:, self.free] = -np.einsum("ij,kj->ik", out, self.regressions)
        return out

    def times(self, coefficients: Floats) -> Floats:
        """The columns' mean products with this combination of them."""
        matrix = self.gram
        if matrix is None:
            assert self.columns is not None
            matrix, coefficients = self.columns, np.einsum("ji,j->i", self.columns, coefficients)
        product: Floats = np.einsum("ji,i->j", matrix, coefficients)
        return product

    def coefficients(self, absolutes: Floats, squares: Floats, centre: Floats) -> Floats:
        """The b that minimises d'Gd - 2c'd + Σ(absolute·|b| + square·b²), where d = b - centre.

        The strengths have a row for each fit, and so does the result.
        """
        if not (absolutes.any() or centre.any()):
            own = squares[:, self.scales > 0]
            if own.size and (np.ptp(own, 1) <= 1e-11 * own[:, 0]).all():
                return _ridge_path(self, own[:, 0])
        return _descent_path(self, absolutes, np.where(self.scales > 0, squares, 1.0), centre)


def standardise(system: System, strengths: Floats, covered: Mask) -> Standardised:
    """At these strengths of the system's terms. A covered column that the rest explain is dropped.

    In a damped system such a column has only lost its variance to rounding, and is given a little.
    """
    products, weight = system.products, system.weight
    effects: Sequence[Floats] = ()
    free = (~covered & ~system.structure.dropped)[:-1].nonzero()[0]
    if products.wide:
        regressions = np.array([products.with_column(k) / weight for k in free.tolist()])
        regressions = regressions.reshape(len(free), len(covered))
        matrix = products.matrix - products.matrix[:, free].sum(1, keepdims=True) * regressions.sum(
            0
        )
        variances = np.einsum("ij,ij->j", matrix, matrix)
    else:
        lower, _, effects = system.reduced(strengths)
        matrix = symmetric(lower[0])
        root = inverse_root(matrix[free][:, free], np.zeros(len(free)))
        whitened = times(root, matrix[:, free], 1).T
        regressions = times(root.T, whitened, 1)
        matrix -= times(whitened, whitened, 1)
        variances = matrix.diagonal().clip(0) + 10 * system.damping * products.squares()
    kept = covered & (variances > (0 if system.damping else CONSTANT * products.squares()))
    scales = kept / np.sqrt(np.where(kept, variances / weight, 1))
    # A constant response is left with nothing to explain, rather than with rounding.
    scales[-1] = system.damping > 0 or variances[-1] > CONSTANT * products.squares()[-1]
    rest = scales[:-1], free, regressions, effects
    if products.wide:
        scales = scales / np.sqrt(weight)
        columns = np.multiply(matrix[:, :-1].T, scales[:-1, None], order="C")
        response = matrix[:, -1] * scales[-1]
        return Standardised(None, columns, response, np.einsum("ji,i->j", columns, response), *rest)
    matrix *= scales * (scales[:, None] / weight)
    gram, target = matrix[:-1, :-1].copy(), matrix[-1, :-1].copy()
    np.einsum("ii->i", gram)[:] = kept[:-1]
    return Standardised(gram, None, None, target, *rest)


def _descent_path(
    problem: Standardised, absolutes: Floats, squares: Floats, centre: Floats
) -> Floats:
    """By coordinate descent and an active set. Each fit starts from the last."""
    limits, steepest = absolutes / 2, np.abs(problem.target)
    before = np.concatenate([steepest[None], np.minimum(limits[:-1], steepest.max())])
    # How many times weaker each fit's lasso is than one that would leave the last fit as it was.
    ratios = np.divide(before, limits, out=np.zeros(before.shape), where=limits > 0)
    excess, solver = ratios.max(axis=1), _Solver(problem, centre)
    if excess.max() <= 2:
        return solver.follow(limits, squares)
    # A long way is quicker in stages, each half as strong, which keep most coefficients at zero.
    stages = np.ceil(np.log2(excess.clip(2, 1e300))).astype(np.int64)
    ends, fits = stages.cumsum() - 1, np.arange(len(stages)).repeat(stages)
    factors = np.ldexp(1.0, ends[fits] - np.arange(len(fits)))
    path: Floats = solver.follow(limits[fits] * factors[:, None], squares[fits])[ends]
    return path


class _Solver:
    """The kernels' working memory, which carries over from one pair of strengths to the next."""

    def __init__(self, problem: Standardised, centre: Floats) -> None:
        self._problem, size = problem, len(problem.target)
        self._centre = centre
        self._rows = size if problem.columns is None else problem.columns.shape[1]
        # A lasso has no more coefficients than rows, so a wide problem needs only part of G.
        room = min(size, 3 * self._rows + 8)
        self._gram = np.empty((room, size)) if problem.gram is None else problem.gram
        self._factor = np.empty(room * (room + 1) // 2)
        self._slots, self._active = np.zeros((2, size + 1), np.int64)

    def follow(self, limits: Floats, squares: Floats) -> Floats:
        path, start = np.empty(limits.shape), self._centre
        dual = self._problem.columns is not None and bool((squares.min(axis=1) > 0).any())
        step = 1 if dual else max(1, CALL_WORK // len(start) ** 2)
        for first in range(0, len(path), step):
            fits = slice(first, first + step)
            if first and (squares[first] != squares[first - 1]).any():
                self._forget_factor()
            path[first] = start
            if not self._solve(limits[fits], squares[fits], path[fits], dual):
                raise RiskfitError(
                    "The penalised fit did not converge: the columns are too nearly collinear for "
                    "so weak a penalty. Give a larger strength, or use 'ridge'."
                )
            start = path[fits][-1]
        return path

    def _forget_factor(self) -> None:
        """Drop the Cholesky factor, whose diagonal includes the previous strengths on b²."""
        self._active[-1] = 0

    def _solve(self, limits: Floats, squares: Floats, found: Floats, dual: bool) -> bool:
        """Fill `found`, from its first row on. Where the `dual` may serve, it has only one."""
        dual = dual and squares.min() > 0
        if dual and (not limits.any() or 2 * np.count_nonzero(found) > self._rows):
            return self._dual(limits, squares, found)
        solved = _native.lasso(
            self._gram,
            self._problem.columns,
            self._slots,
            self._problem.target,
            self._centre,
            limits,
            squares,
            found,
            self._factor,
            self._active,
        )
        return solved == len(found) or (dual and self._dual(limits, squares, found))

    def _dual(self, threshold: Floats, square: Floats, found: Floats) -> bool:
        """Solve the dual problem, which has an unknown for each row and so suits a wide design."""
        columns, response = self._problem.columns, self._problem.response
        assert columns is not None and response is not None
        if self._centre.any():
            response = response + np.einsum("ji,j->i", columns, self._centre)
        self._forget_factor()
        return _native.dual_elastic_net(columns, response, threshold, square, found)


def _ridge_path(problem: Standardised, strengths: Floats) -> Floats:
    """(G + λI)⁻¹c, as a row for each strength λ."""
    if problem.gram is None or len(problem.gram) > SMALL_MATRIX:
        return _lanczos(problem, strengths)
    values, vectors = np.linalg.eigh(problem.gram)
    along = np.einsum("ij,i->j", vectors, problem.target)
    return times(along / (values.clip(0) + strengths[:, None]), vectors)


def _lanczos(problem: Standardised, strengths: Floats) -> Floats:
    """One Krylov basis serves every strength. In it G is tridiagonal, and is factored as LDL'."""
    size, length = len(problem.target), _norm(problem.target)
    if not length:
        return np.zeros((len(strengths), size))
    most = size if problem.columns is None else min(size, problem.columns.shape[1] + 1)
    basis = np.empty((most, size))
    solution, ratios = np.empty((2, most, len(strengths)))
    vector, link, used = problem.target, length, 0
    remainder, removed = np.full(len(strengths), length), np.zeros(len(strengths))
    while used < most and np.abs(remainder).max() > 1e-15 * length:
        basis[used] = vector / link
        vector = problem.times(basis[used])
        pivots = np.einsum("i,i->", vector, basis[used]) + strengths - removed
        pivots = np.maximum(pivots, strengths)
        known = basis[: used + 1]
        for _ in range(2):
            vector -= np.einsum("k,kj->j", np.einsum("kj,j->k", known, vector), known)
        link = _norm(vector)
        solution[used], ratios[used] = remainder / pivots, link / pivots
        remainder, removed = -link * solution[used], link * ratios[used]
        used += 1
    for k in reversed(range(used - 1)):
        solution[k] -= ratios[k] * solution[k + 1]
    return times(solution[:used].T, basis[:used].T, 1)


def _norm(vector: Floats) -> float:
    return float(np.sqrt(np.einsum("i,i->", vector, vector)))
