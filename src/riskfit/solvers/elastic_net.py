"""A `System` with a lasso or ridge strength on each column: by coordinate descent or Lanczos."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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


@dataclass(frozen=True, eq=False)
class Standardised:
    """What a system's other columns and effects leave of those that the penalty covers.

    These are multiplied by their `scales`, to a mean square of 1, or 0 if they are left out. They
    are given by their `gram`, or else as the `columns` themselves beside the `response`. `target`
    is their mean product with that. `regressions` has the coefficients of every column on the
    `free` ones, and `effects` has the eliminated categories'.
    """

    system: System
    gram: Floats | None
    columns: Floats | None
    response: Floats | None
    target: Floats
    scales: Floats
    free: Integers
    regressions: Floats
    effects: Sequence[Floats]

    @cached_property
    def centre(self) -> Floats:
        """The system's centre, as coefficients of these columns."""
        return self.system.coefficients / np.where(self.scales > 0, self.scales, np.inf)

    @cached_property
    def _lasso(self) -> "_Lasso":
        return _Lasso(self)

    def path(self, absolutes: Floats, squares: Floats, covered: Mask) -> Floats:
        """The combination of columns that is left at each row of strengths on |b| and on b²."""
        system, scales = self.system, self.scales
        shares = scales / (system.weight * system.stiffness)
        with np.errstate(over="ignore"):
            limits = absolutes[:, :-1] * shares / (2 * system.structure.scaling.response_unit)
        found = self._minima(np.minimum(limits, 1e300), squares[:, :-1] * shares * scales)
        out = np.ones((len(found), len(covered)))
        # A coefficient that reaches zero must land on it exactly.
        to_zero = system.coefficients * covered[:-1]
        out[:, :-1] = np.where(found == 0, to_zero, (self.centre - found) * scales)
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

    def _minima(self, limits: Floats, squares: Floats) -> Floats:
        """Each b that minimises d'Gd - 2c'd + Σ(2·limit·|b| + square·b²), where d = b - centre."""
        if not (limits.any() or self.centre.any()):
            own = squares[:, self.scales > 0]
            if own.size and (np.ptp(own, 1) <= 1e-11 * own[:, 0]).all():
                return _ridge_path(self, own[:, 0])
        return self._lasso.follow(limits, np.where(self.scales > 0, squares, 1.0))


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
        ones = products.matrix[:, free].sum(axis=1, keepdims=True)
        matrix = products.matrix - ones * regressions.sum(axis=0)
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
        target = np.einsum("ji,i->j", columns, response)
        return Standardised(system, None, columns, response, target, *rest)
    matrix *= scales * (scales[:, None] / weight)
    gram, target = matrix[:-1, :-1].copy(), matrix[-1, :-1].copy()
    np.einsum("ii->i", gram)[:] = kept[:-1]
    return Standardised(system, gram, None, None, target, *rest)


class _Lasso:
    """Coordinate descent and an active set. Each fit starts from the last, and from its factor."""

    def __init__(self, problem: Standardised) -> None:
        self._columns, self._response = problem.columns, problem.response
        self._target, self._centre, size = problem.target, problem.centre, len(problem.target)
        self._rows = size if problem.columns is None else problem.columns.shape[1]
        # A lasso has no more coefficients than rows, so a wide problem needs only part of G.
        room = min(size, 3 * self._rows + 8)
        self._gram = np.empty((room, size)) if problem.gram is None else problem.gram
        self._factor = np.empty(room * (room + 1) // 2)
        self._slots, self._active = np.zeros((2, size + 1), np.int64)
        # The last fit, with its strengths. At first, those that would leave the centre as it is.
        self._found = self._centre
        self._limits, self._squares = np.abs(self._target), np.zeros(size)

    def follow(self, limits: Floats, squares: Floats) -> Floats:
        """A long way is quicker in stages, each half as strong, which keep most coefficients 0."""
        before = np.concatenate([self._limits[None], limits[:-1]])
        before = np.minimum(before, np.abs(self._target).max())
        excess = np.divide(before, limits, out=np.zeros(before.shape), where=limits > 0).max(axis=1)
        if excess.max() <= 2:
            return self._follow(limits, squares)
        stages = np.ceil(np.log2(excess.clip(2, 1e300))).astype(np.int64)
        ends, fits = stages.cumsum() - 1, np.arange(len(stages)).repeat(stages)
        factors = np.ldexp(1.0, ends[fits] - np.arange(len(fits)))
        path: Floats = self._follow(limits[fits] * factors[:, None], squares[fits])[ends]
        return path

    def _follow(self, limits: Floats, squares: Floats) -> Floats:
        path = np.empty(limits.shape)
        dual = self._columns is not None and bool((squares.min(axis=1) > 0).any())
        step = 1 if dual else max(1, CALL_WORK // len(self._target) ** 2)
        for first in range(0, len(path), step):
            fits = slice(first, first + step)
            if (squares[first] != self._squares).any():
                self._forget_factor()
            path[first] = self._found
            if not self._solve(limits[fits], squares[fits], path[fits], dual):
                raise RiskfitError(
                    "The penalised fit did not converge: the columns are too nearly collinear for "
                    "so weak a penalty. Give a larger strength, or use 'ridge'."
                )
            self._found = path[fits][-1]
            self._limits, self._squares = limits[fits][-1], squares[fits][-1]
        return path

    def _forget_factor(self) -> None:
        """Drop the Cholesky factor, whose diagonal includes the previous strengths on b²."""
        self._active[-1] = 0

    def _solve(self, limits: Floats, squares: Floats, found: Floats, dual: bool) -> bool:
        """Fill `found`, from its first row on. Where the `dual` may serve, it has only one."""
        dual = dual and squares.min() > 0
        if dual and (not limits.any() or 2 * np.count_nonzero(found) > self._rows):
            return self._dual(limits, squares, found)
        problem = self._gram, self._columns, self._slots, self._target, self._centre
        solved = _native.lasso(*problem, limits, squares, found, self._factor, self._active)
        return solved == len(found) or (dual and self._dual(limits, squares, found))

    def _dual(self, threshold: Floats, square: Floats, found: Floats) -> bool:
        """Solve the dual problem, which has an unknown for each row and so suits a wide design."""
        columns, response = self._columns, self._response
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
