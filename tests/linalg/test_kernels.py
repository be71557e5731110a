"""Every build of the kernels against NumPy, on awkward sizes, strides and types."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from support import close

from riskfit.covariance.rows import whitened_meat
from riskfit.holdout import fused
from riskfit.linalg import algebra
from riskfit.linalg.cross_products import block_cross_products
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import make_whitening
from riskfit.passes.block import Block
from riskfit.risk import histogram
from riskfit.risk.moments import loss_moments

SHAPES = [(1, 0), (2, 1), (7, 2), (23, 5), (96, 11), (97, 12), (191, 3), (193, 36), (1001, 47)]
STORAGE = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "reversed": lambda X: X[::-1].copy()[::-1],
    "gapped": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "float32": lambda X: np.asfortranarray(X, np.float32),
    "int64": lambda X: np.asfortranarray(X * 64).astype(np.int64),
    "int32": lambda X: (X * 64).astype(np.int32),
}


def problem(rows, dense, storage="rows", coded=0, expand=True, exact=False, weighted=False):
    """A block, its scaling, and the matrix and weights that the kernels should see."""
    rng = np.random.default_rng(rows + dense)
    stored = STORAGE[storage](rng.normal(size=(rows + 3, dense + 1)))
    index = rng.permutation(rows + 3)[:rows] if weighted else None
    stored = stored if weighted else stored[:rows]
    dummies, terms = np.zeros((rows, coded)), []
    for first, values in [(0, None), (coded // 2, rng.normal(size=rows))] if coded else []:
        codes = rng.integers(-1, coded // 2, rows)
        codes = np.where(codes < 0, -1, codes + first).astype(np.int32)
        dummies[codes >= 0, codes[codes >= 0]] = 1 if values is None else values[codes >= 0]
        terms.append((codes, values))
    weights = rng.uniform(0.1, 3, rows) if weighted else None
    shift, scale = rng.integers(-2, 3, dense + 1) / 4, 2.0 ** rng.integers(-2, 3, dense + 1)
    picked = stored.astype(float)[index if weighted else slice(None)]
    full = np.column_stack([dummies, np.ones(rows), (picked - shift) * scale])
    block = Block(rows, list(stored.T[:-1]), stored[:, -1], index, terms, weights)
    scaling = Scaling(coded, shift, scale, 0.5 if weighted else 1.0, exact, expand)
    return block, scaling, full, np.ones(rows) if weights is None else weights / 2


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("weighted", [False, True])
def test_cross_products(build, storage, weighted):
    for rows, dense in SHAPES:
        for options in [{}, {"exact": True}, {"coded": 6}, {"coded": 10, "expand": False}]:
            block, scaling, full, w = problem(rows, dense, storage, weighted=weighted, **options)
            moments, expected = block_cross_products(scaling, block), np.tril(full.T * w @ full)
            close(moments.gram[0], expected, 1e-13, 1e-14 * expected.max())
            values = np.array([block.values(c) for c in (*block.dense, block.response)])
            close(moments.ranges, [values.min(axis=1), values.max(axis=1)], 0)


@pytest.mark.parametrize("expand", [False, True])
def test_exact_cross_products_have_thirty_digits(build, expand):
    block, scaling, full, w = problem(211, 3, coded=4, expand=expand, exact=True, weighted=True)
    high, low = block_cross_products(scaling, block).gram
    exact = np.vectorize(Fraction)(full)
    truth = (exact.T * np.vectorize(Fraction)(w)) @ exact
    for i, j in zip(*np.tril_indices(len(high)), strict=True):
        error = Fraction(high[i, j]) + Fraction(low[i, j]) - truth[i, j]
        assert abs(error) < 1e-29 * np.sqrt(high[i, i] * high[j, j])


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("coded", "expand"), [(0, True), (4, True), (4, False)])
@pytest.mark.parametrize("storage", ["rows", "columns", "reversed"])
def test_second_pass(build, storage, coded, expand, exact):
    for rows, dense in [(49, 0), (95, 2), (193, 13), (385, 38), (33_000, 1)]:
        block, scaling, full, w = problem(rows, dense, storage, coded, expand, exact, rows % 5 > 0)
        X, y = full[:, :-1], full[:, -1]
        gram = block_cross_products(scaling, block).gram
        whitening = make_whitening(
            scaling, algebra.inverse_factor(gram, np.zeros(scaling.width), 1)[0]
        )
        z = X @ np.linalg.inv(np.linalg.cholesky(X.T * w @ X)).T
        e, distances, unit = y - z @ (z.T @ (w * y)), (z**2).sum(axis=1), scaling.response_unit
        close(whitening.whiten(block), np.column_stack([z, e * unit]), 1e-9, 1e-11)
        close(whitening.diagnose(block), [e * unit, distances], 1e-9, 1e-11)
        close(whitening.predictor().residuals(block), e * unit, 1e-9, 1e-11)

        grid, held_out = histogram.Grid(0.1, 1.3, 0.7), e / (1 - w * distances)
        scales = fused._ResponseScales(0.2, w.sum(), 1.5)
        curvature = SimpleNamespace(whitening=whitening, tolerance=1e-10)
        scored = fused._score_rows(curvature, 1, scales, grid, block)
        u, sums, found = e * np.sqrt(w), scored.sums, scored.neighbours
        close(
            [found.total, found.products, found.product_squares],
            [u.sum(), u[1:] @ u[:-1], np.square(u[1:] * u[:-1]).sum()],
            1e-8,
            1e-10,
        )
        close(scored.held_out.mean, np.average(held_out**2, weights=w) * unit**2)
        close(sums.squares, w @ e**2)
        close(scored.baseline, w @ ((y - 0.2) / (1 - w / w.sum())) ** 2)
        close(sums.regret_squares, np.square(w**2 * distances * held_out**2).sum())
        close(sums.largest_distance, distances.max())
        for meat, squares in zip(sums.meats, [held_out**2, held_out * e], strict=True):
            close(whitened_meat(whitening, meat), z.T * (w**2 * squares) @ z, 1e-8, 1e-10)
        edges = [histogram.FITTED_EDGES * 1.3 + 0.1, histogram.RESIDUAL_EDGES * 0.7]
        assert (scored.histogram.table() == np.histogram2d(y - e, held_out, edges)[0]).all()


@pytest.mark.parametrize("rows", [1, 5, 191, 193, 1000])
def test_tallies_merge_to_the_moments_of_the_whole(build, rows):
    rng = np.random.default_rng(rows)
    losses, w = rng.exponential(size=rows + 20) ** 3, rng.uniform(0.5, 2, rows + 20)
    losses[:rows] *= 1e6
    merged = (
        loss_moments(losses[:rows], w[:rows]).merge(loss_moments(losses[rows:], w[rows:])).centred()
    )
    mean = np.average(losses, weights=w)
    close(merged.mean, mean)
    close(
        [merged.second[2], merged.third[3]],
        [((w * (losses / mean - 1)) ** k).sum() for k in (2, 3)],
    )
    close(merged.largest, np.sort(w * losses)[-21:] / mean)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (3, 5, 0), (13, 7, 193), (97, 200, 50), (260, 99, 401)]
)
def test_matrix_products(build, shape):
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(shape[0], shape[2])), rng.normal(size=(shape[2], shape[1])).T[::-1]
    close(algebra.times(a, b), a @ b.T, 1e-12, 1e-12)
    close(algebra.times(a, a), a @ a.T, 1e-12, 1e-12)


@pytest.mark.parametrize("size", [2, 96, 97, 250])
def test_both_factors_invert_cholesky(build, size):
    X = np.random.default_rng(size).normal(size=(3 * size, size))
    gram = np.array([np.tril(X.T @ X), np.zeros((size, size))])
    lower = np.linalg.cholesky(X.T @ X)
    noise = np.zeros(size)
    for inverse, pivots in [
        algebra.inverse_factor(gram, noise, 1),
        algebra.blocked_inverse_factor(gram, noise),
    ]:
        close(inverse[0, :-1], np.linalg.inv(lower)[:-1], 1e-9, 1e-13)
        close(pivots, [lower[-1, -1] ** 2])


@pytest.mark.parametrize("levels", [0, 450])
def test_a_wide_factor_inverts_cholesky_whether_or_not_it_starts_with_a_category(levels):
    random = np.random.default_rng(0)
    dummies = np.arange(1800)[:, None] % 450 == np.arange(levels)
    X = np.hstack([dummies, random.normal(size=(1800, 454 - levels))])
    lower = np.linalg.cholesky(X.T @ X)
    inverse, pivot = algebra.inverse_of_factor(np.tril(X.T @ X)[None], np.zeros(454))
    close(inverse[0, :-1], np.linalg.inv(lower)[:-1], 1e-9, 1e-13)
    close(pivot, lower[-1, -1] ** 2)
    close(algebra.times(X.T, X.T), X.T @ X, 1e-9, 1e-10)
