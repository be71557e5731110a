"""Ridge regression at many strengths, for little more than the cost of one."""

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import times
from riskfit.solvers.penalised.products import Standardised

# LAPACK keeps to one thread on a matrix this small, and so to the same digits.
SMALL = 40


def ridge_path(problem: Standardised, strengths: Floats) -> Floats:
    """(G + λI)⁻¹c, as a row for each strength λ."""
    if problem.gram is None or len(problem.gram) > SMALL:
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
