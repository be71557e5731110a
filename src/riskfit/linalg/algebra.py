"""Products and factors of matrices as wide as the design.

BLAS would be as fast, but its last digits change with its thread count.
"""

from typing import cast

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.threads import one_blas_thread, ordered_map

STRIP, LAPACK_WIDTH = 96, 400
# Multiplications that are worth a thread, and that one call may take without delaying Ctrl-C.
THREAD_WORK = 1 << 23
# With under this share of non-zeros, as a category's columns have, a product skips the rest.
SPARSE_SHARE = 0.01


def times(a: Floats, b: Floats, threads: int | None = None) -> Floats:
    """a b', for matrices of any strides."""
    out = np.zeros((len(a), len(b)))
    if a.size * len(b) <= THREAD_WORK:
        _native.product(a, b, out)
        return out
    if min(len(a), len(b)) > LAPACK_WIDTH and np.count_nonzero(a) < a.size * SPARSE_SHARE:
        from scipy import sparse

        return cast(Floats, sparse.csr_array(a) @ b.T)
    if len(a) <= STRIP < len(b):
        return times(b, a, threads).T
    b = np.ascontiguousarray(b)
    step = STRIP * max(1, THREAD_WORK // (STRIP * b.size))

    def fill(start: int) -> None:
        _native.product(a[start : start + step], b, out[start : start + step])

    list(ordered_map(fill, range(0, len(a), step), threads))
    return out


def sandwich(bread: Floats, meat: Floats, threads: int | None = None) -> Floats:
    """bread meat bread', for a symmetric meat."""
    out = times(bread, times(bread, meat, threads), threads)
    out = out + out.T
    out *= 0.5
    return out


def symmetric(lower: Floats) -> Floats:
    """The symmetric matrices, on the last two axes, that have these lower triangles."""
    return np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.swapaxes(-1, -2))


def inverse_factor(gram: Floats, noise: Floats, responses: int) -> tuple[Floats, Floats]:
    """The inverse Cholesky factor W of a double-double lower triangle, and the last pivots.

    A column is aliased, and has a zero row in W, if what earlier columns leave of it is within
    their `noise`. The last `responses` rows hold instead the combination that is the residual,
    and the pivots are those residuals' sums of squares.
    """
    size = len(noise)
    lower, inverse = np.zeros((2, size, size)), np.zeros((2, size, size))
    step = max(1, (1 << 25) // size**2)
    for start in range(0, size, step):
        stop = min(start + step, size)
        _native.factor(gram, lower, inverse, size - responses, noise, start, stop)
    return inverse, lower[0].diagonal()[size - responses :]


def blocked_inverse_factor(
    gram: Floats, noise: Floats, threads: int | None = None
) -> tuple[Floats, Floats]:
    """`inverse_factor` with one response, in float64 and so several times faster."""
    size = len(noise)
    inverse = np.zeros((2, size, size))
    factor = inverse[0]
    for start in range(0, size, STRIP):
        strip = slice(start, min(start + STRIP, size))
        done = factor[:start, :start]
        lower = times(gram[0, strip, :start], done, threads)
        rest = with_low_order(gram[:1, strip, strip] - times(lower, lower, threads))
        corner, pivots = inverse_factor(rest, noise[strip], int(strip.stop == size))
        factor[strip, strip] = corner[0]
        factor[strip, :start] = times(times(-corner[0], lower.T, threads), done.T, threads)
    return inverse, pivots


def inverse_root(matrix: Floats, noise: Floats) -> Floats:
    """A lower-triangular R with R'R the inverse, and a zero row for a column within its noise."""
    size = len(matrix)
    lower = np.zeros((1, size + 1, size + 1))
    lower[0, :size, :size] = matrix
    return inverse_of_factor(lower, np.append(noise, 0))[0][0, :size, :size]


def orthonormal(vectors: Floats) -> Floats:
    """Orthonormal rows that span the same space as these rows."""
    if not len(vectors):
        return vectors
    vectors = vectors / np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    root = inverse_root(times(vectors, vectors, 1), np.full(len(vectors), 1e-5))
    return times(root[root.diagonal() != 0], vectors.T, 1)


def inverse_of_factor(
    lower: Floats, noise: Floats, threads: int | None = 1
) -> tuple[Floats, float]:
    """`inverse_factor` with one response, in the precision of a triangle that it may overwrite.

    That has a high-order part and perhaps a low-order one, and so has the result. LAPACK takes a
    wide matrix that has no aliased column, in a third of the time.
    """
    size, parts = len(noise), len(lower)
    if parts == 1:
        if size > LAPACK_WIDTH and (found := _by_complement(lower[0], noise, threads)):
            return found[0][None], found[1]
        if size > LAPACK_WIDTH and (found := _lapack_inverse(lower[0], noise)):
            return found[0][None], found[1]
        lower = with_low_order(lower)
    if parts == 1 and size > STRIP + 32:
        inverse, pivots = blocked_inverse_factor(lower, noise, threads)
    else:
        inverse, pivots = inverse_factor(lower, noise, 1)
    return inverse[:parts], float(pivots[0])


def with_low_order(parts: Floats) -> Floats:
    """A copy in double-double, of an array whose first axis may have only the high-order part."""
    both = np.zeros((2, *parts.shape[1:]))
    both[: len(parts)] = parts
    return both


def _by_complement(
    lower: Floats, noise: Floats, threads: int | None
) -> tuple[Floats, float] | None:
    """If nearly all of the matrix is a leading diagonal block, as one category's is."""
    firsts = (lower != 0).argmax(axis=1)
    apart = (firsts == np.arange(len(lower))) & (lower.diagonal() > noise**2)
    if (size := int(np.append(apart[:-1], False).argmin())) < len(lower) - STRIP:
        return None
    roots, inverse = lower.diagonal()[:size] ** -0.5, np.zeros_like(lower)
    below = lower[size:, :size] * roots
    rest = lower[size:, size:] - times(below, below, threads)
    corner, pivot = inverse_of_factor(rest[None], noise[size:], threads)
    inverse[range(size), range(size)], inverse[size:, size:] = roots, corner[0]
    inverse[size:, :size] = times(-corner[0], below.T, threads) * roots
    return inverse, pivot


def _lapack_inverse(lower: Floats, noise: Floats) -> tuple[Floats, float] | None:
    from scipy.linalg import lapack

    dropped = (noise[:-1] ** 2 >= lower.diagonal()[:-1]).nonzero()[0]
    lower[dropped], lower[:, dropped] = 0, 0
    matrix = lower.copy()
    # The response's own pivot may be zero or less, so it is raised out of the way.
    matrix[dropped, dropped], matrix[-1, -1] = 1, 1e100
    with one_blas_thread():
        upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
    if failed or (np.delete(upper.diagonal() <= noise, dropped)).any():
        return None
    pivot = float(lower[-1, -1] - np.square(upper[:-1, -1]).sum())
    upper[-1, -1] = 1
    with one_blas_thread():
        inverse = lapack.dtrtri(upper, overwrite_c=True)[0].T
    inverse[dropped] = 0
    return inverse, pivot


def column_products(matrix: Floats) -> Floats:
    """a'a, by BLAS where the matrix is as large as those that LAPACK factors."""
    if len(matrix) <= LAPACK_WIDTH or np.count_nonzero(matrix) < matrix.size * SPARSE_SHARE:
        return times(matrix.T, matrix.T, 1)
    with one_blas_thread():
        return matrix.T @ matrix


def scaled_exactly(row: Floats, size: float) -> Floats:
    """A double-double row times a float64, by Dekker's exact product of halves."""
    high, (a, b), (c, d) = row[0] * size, _halves(row[0]), _halves(np.asarray(size))
    return np.array([high, ((a * c - high) + a * d + b * c) + b * d + row[1] * size])


def _halves(values: Floats) -> tuple[Floats, Floats]:
    spread = values * (2**27 + 1)
    high = spread - (spread - values)
    return high, values - high
