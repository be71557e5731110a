"""The kernels behind folds, blocks and the lasso, on every build."""

import numpy as np
import pytest
from support import close

from riskfit import _native
from riskfit.linalg.cross_products import fold_combine, fold_grams
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import make_whitening
from riskfit.passes.block import Block
from riskfit.solvers.sketch import sketch


def example(rows, dense, expand, picked):
    """A block, its scaling, and its columns written out in the kernels' order."""
    random = np.random.default_rng(rows)
    values = random.normal(size=(rows + 5, dense + 1))
    index = random.permutation(rows + 5)[:rows] if picked else None
    codes, factors = random.integers(-1, 3, (2, rows), np.int32), random.normal(size=rows)
    terms = [(codes[0], None), (np.where(codes[1] < 0, -1, codes[1] + 3).astype(np.int32), factors)]
    weights = random.uniform(1, 2, rows) if picked else None
    block = Block(rows, list(values.T[:-1]), values[:, -1], index, terms, weights)
    scaling = Scaling(6, np.full(dense + 1, 0.5), np.full(dense + 1, 2.0), 1.0, False, expand)
    dummies = codes[..., None] == np.arange(3)
    own = (values[:rows] if index is None else values[index]) * 2 - 1
    return (
        block,
        scaling,
        np.column_stack([dummies[0], dummies[1] * factors[:, None], np.ones(rows), own]),
    )


@pytest.mark.parametrize("picked", [False, True])
@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize(("rows", "dense"), [(1, 0), (7, 2), (9001, 5), (450, 70)])
def test_folds_and_panels(build, rows, dense, expand, picked):
    block, scaling, written = example(rows, dense, expand, picked)
    random, width = np.random.default_rng(0), scaling.width
    labels = random.choice(np.array([0, 1, 3], np.uint8), rows)
    weights = np.ones(rows) if block.weights is None else block.weights
    grams = [np.tril(written.T * (weights * (labels == k)) @ written) for k in range(4)]
    close(fold_grams(scaling, 4, block, labels), grams, 1e-11, 1e-10)
    stops = np.array([0, rows // 3, rows // 3, rows // 2, rows])
    runs, found = stops.searchsorted(np.arange(rows), "right"), np.zeros((5, width, width))
    _native.run_moments(scaling.bind(block), stops, found)
    grams = [np.tril(written.T * (weights * (runs == k)) @ written) for k in range(5)]
    close(found, grams, 1e-11, 1e-10)
    with pytest.raises(ValueError, match="outside"):
        _native.run_moments(scaling.bind(block), stops + 1, found)
    table = random.normal(size=(4, width))
    close(
        fold_combine(scaling, table, block, labels), (written * table[labels]).sum(1), 1e-11, 1e-12
    )
    with pytest.raises(ValueError, match="names no fold"):
        _native.fold_moments(scaling.bind(block), labels + 1, found[:1])

    map = np.array([np.tril(random.normal(size=(width, width))), np.zeros((width, width))])
    whitened, first = written @ map[0].T, 0 if expand else 6
    out = np.empty((width - first + 1, rows))
    _native.whiten_columns(
        scaling.bind(block), map, make_whitening(scaling, map).coupling, False, out
    )
    close(out, [*whitened.T[first:], (whitened[:, :-1] ** 2).sum(axis=1)], 1e-10, 1e-11)


@pytest.mark.parametrize("square", [0, 0.01])
@pytest.mark.parametrize(("rows", "size"), [(200, 30), (12, 60)])
def test_the_lasso_meets_its_optimality_conditions(build, rows, size, square):
    random = np.random.default_rng(0)
    columns = random.normal(size=(size, rows)) + 5 * random.normal(size=rows)
    columns[1] = columns[0]
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    columns[2] = 0
    response = random.normal(size=rows)
    gram, target = columns @ columns.T, columns @ response
    room = min(size, 2 * rows if not square else size)
    held = (gram.copy(), None) if rows > size else (np.empty((room, size)), columns)
    found, centre, factor = np.zeros(size), np.zeros(size), np.empty(room * (room + 1) // 2)
    slots, active = np.zeros((2, size + 1), int)
    for absolute in (0.1, 1e-3, 1e-6, 0.03):
        strengths = np.full(size, absolute), np.full(size, float(square))
        dual = found.copy()
        assert _native.lasso(*held, slots, target, centre, *strengths, found, factor, active)
        if square:
            assert _native.dual_elastic_net(columns, response, *strengths, dual)
            close(dual, found, 0, 1e-9)
        gradient = target - gram @ found - square * found
        close(gradient[found != 0], absolute * np.sign(found[found != 0]), 0, 1e-11)
        assert np.abs(gradient).max() <= absolute + 1e-11


def test_merged_sizes_give_quantiles():
    values = np.append(np.random.default_rng(0).standard_cauchy(4001) * 1e-40, np.zeros(100))
    parts = [sketch(part, np.ones(len(part))) for part in np.split(values, [10, 4001])]
    total, levels = parts[2].merge(parts[0]).merge(parts[1]), np.array([0.01, 0.3, 0.9])
    close(total.quantiles(levels), np.quantile(values, levels, method="inverted_cdf"), 2e-3)
    close([total.typical(), total.largest()], np.quantile(np.abs(values[:4001]), [0.5, 1]), 4e-3)
