"""Each fold's cross-products, from which any set of folds can be standardised with no pass."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from operator import iadd

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.linalg.algebra import symmetric, times
from riskfit.linalg.by_fold import fold_grams
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block
from riskfit.passes.budget import require_memory, require_room_for_products
from riskfit.passes.folds import Folds
from riskfit.passes.rows import Rows

# A variance this far below the mean square is rounding.
CONSTANT = 1e-13


@dataclass(frozen=True, slots=True, eq=False)
class Standardised:
    """Columns of mean square 1, or 0 if constant: their `gram`, or else the `columns` themselves.

    `target` is their mean product with the response. A column of the kernels' is standardised as
    (value - mean) * scale; the last mean is the response's.
    """

    gram: Floats | None
    columns: Floats | None
    target: Floats
    means: Floats
    scales: Floats
    ones: int

    def combinations(self, coefficients: Floats) -> Floats:
        """For each row of coefficients, the combination of the kernels' columns that is left."""
        out = np.ones((len(coefficients), len(self.means)))
        out[:, :-1] = 0 - coefficients * self.scales
        out[:, self.ones] = -np.einsum("ij,j->i", out, self.means)
        return out


@dataclass(frozen=True, slots=True, eq=False)
class FoldProducts:
    """A matrix for each fold: its cross-products or, if `wide`, its rows times root weights.

    With more columns than rows, the rows are the smaller summary.
    """

    matrices: list[Floats]
    wide: bool
    ones: int
    intercept: bool

    def standardised(self, without: Collection[int] = ()) -> Standardised:
        parts = [matrix for fold, matrix in enumerate(self.matrices) if fold not in without]
        matrix = np.concatenate(parts) if self.wide else sum(parts[1:], parts[0])
        if self.wide:
            sums = np.einsum("i,ij->j", matrix[:, self.ones], matrix)
            squares = np.einsum("ij,ij->j", matrix, matrix)
        else:
            sums, squares = matrix[self.ones], matrix.diagonal()
        weight = sums[self.ones]
        means, squares = sums * (self.intercept / weight), squares / weight
        variances = squares - means**2
        varies = variances > CONSTANT * squares
        varies[self.ones] = False
        # A constant response is left with nothing to explain, rather than with rounding.
        scales = varies / np.sqrt(np.where(varies, variances, 1))
        scales[-1] = varies[-1]
        if self.wide:
            centred = (matrix - matrix[:, [self.ones]] * means) * (scales / np.sqrt(weight))
            gram, columns = None, np.ascontiguousarray(centred[:, :-1].T)
            target = np.einsum("ji,i->j", columns, centred[:, -1])
        else:
            centred = (matrix / weight - means * means[:, None]) * (scales * scales[:, None])
            gram, columns, target = centred[:-1, :-1].copy(), None, centred[-1, :-1].copy()
        return Standardised(gram, columns, target, means, scales[:-1], self.ones)

    def squares(self, fold: int, combinations: Floats) -> Floats:
        """The fold's weighted sum of squares of each combination."""
        products = times(combinations, self.matrices[fold], 1)
        squares: Floats = np.einsum("ij,ij->i", products, products if self.wide else combinations)
        return squares.clip(0)

    def total(self) -> Floats:
        """The cross-products of all rows."""
        if not self.wide:
            return sum(self.matrices[1:], self.matrices[0])
        columns = np.concatenate(self.matrices).T
        return times(columns, columns, 1)

    def response_sums(self) -> Floats:
        """Each fold's weight, and its weighted sum of the response."""
        ends = [self.ones, -1]
        if self.wide:
            return np.array([(m[:, ends] * m[:, ends[:1]]).sum(axis=0) for m in self.matrices]).T
        return np.array([matrix[self.ones, ends] for matrix in self.matrices]).T


def fold_products(rows: Rows, scaling: Scaling, folds: Folds) -> FoldProducts:
    """One pass. The rows must have been counted."""
    assert rows.count is not None
    width, intercept = scaling.width, rows.layout.intercept
    if rows.count >= width:
        require_room_for_products(rows.runner, folds.count, width)
        grams = rows.reduce(partial(_grams, scaling, folds), iadd, "Fitting the folds")
        return FoldProducts(list(map(symmetric, grams)), False, scaling.coded, intercept)
    what = "With more columns than rows, a penalty must hold the rows"
    require_memory(rows.runner, 8 * rows.count * width, what)
    pieces = rows.collect(partial(_written_out, scaling, folds), "Fitting the folds")
    matrix, labels = map(np.concatenate, zip(*pieces, strict=True))
    return FoldProducts([matrix[i] for _, i in folds.split(labels)], True, scaling.coded, intercept)


def _grams(scaling: Scaling, folds: Folds, block: Block) -> Floats:
    return fold_grams(scaling, folds.count, block, folds.of(block))


def _written_out(scaling: Scaling, folds: Folds, block: Block) -> tuple[Floats, Array]:
    out = np.zeros((block.size, scaling.width))
    for codes, values in block.terms:
        present = (codes >= 0).nonzero()[0]
        out[present, codes[present]] = 1 if values is None else values[present]
    out[:, scaling.coded] = 1
    dense = np.column_stack([*map(block.values, block.dense), block.values(block.response)])
    out[:, scaling.coded + 1 :] = (dense - scaling.shift) * scaling.scale
    weights = scaling.weights(block)
    return out if weights is None else out * np.sqrt(weights)[:, None], folds.of(block)
