"""A penalised fit's rows, and the standardised least-squares problem of any set of their folds."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial, reduce
from operator import iadd
from typing import NamedTuple, TypeVar

import numpy as np

from riskfit.arrays import Array, Floats, Mask
from riskfit.linalg.algebra import symmetric, times
from riskfit.linalg.by_fold import fold_grams
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block
from riskfit.passes.budget import require_memory, require_room_for_products
from riskfit.passes.folds import Folds
from riskfit.passes.rows import Rows

Summary = TypeVar("Summary")

# A variance this far below the mean square is rounding.
CONSTANT = 1e-13


class ColumnMoments(NamedTuple):
    """The weighted mean, variance and mean square of each of the kernels' columns.

    Without an intercept nothing is centred, and the means are 0.
    """

    weight: float
    means: Floats
    variances: Floats
    squares: Floats

    def varies(self, least: float = CONSTANT) -> Mask:
        return self.variances > least * self.squares


@dataclass(frozen=True, slots=True, eq=False)
class Standardised:
    """Columns of mean square 1, or 0 if left out: their `gram`, or else the `columns` themselves.

    `target` is their mean product with the response, which is itself given beside `columns`. A
    column of the kernels' is standardised as (value - mean) * scale. The response's mean is last.
    """

    gram: Floats | None
    columns: Floats | None
    response: Floats | None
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

    def times(self, coefficients: Floats) -> Floats:
        """The columns' mean products with this combination of them."""
        matrix = self.gram
        if matrix is None:
            assert self.columns is not None
            matrix, coefficients = self.columns, np.einsum("ji,j->i", self.columns, coefficients)
        product: Floats = np.einsum("ji,i->j", matrix, coefficients)
        return product


@dataclass(frozen=True, slots=True)
class Form:
    """How a matrix summarises some rows.

    It is their cross-products or, if `wide`, the rows themselves times their root weights, which
    with more columns than rows is the smaller. `ones` is the place of the column of ones.
    """

    wide: bool
    ones: int
    intercept: bool

    def products(self, matrix: Floats, column: int) -> Floats:
        """Every column's weighted products with one of them."""
        row: Floats = (
            np.einsum("i,ij->j", matrix[:, column], matrix) if self.wide else matrix[column]
        )
        return row

    def moments(self, matrix: Floats) -> ColumnMoments:
        sums = self.products(matrix, self.ones)
        squares = np.einsum("ij,ij->j", matrix, matrix) if self.wide else matrix.diagonal()
        weight = float(sums[self.ones])
        means, squares = sums * (self.intercept / weight), squares / weight
        variances = squares - means**2
        variances[self.ones] = 0
        return ColumnMoments(weight, means, variances, squares)

    def standardised(self, matrix: Floats, kept: Mask | None = None) -> Standardised:
        """Constant columns are left out, unless the `kept` ones are given.

        Where one of those has lost its variance to rounding, it is given a little.
        """
        weight, means, variances, squares = moments = self.moments(matrix)
        if self.wide:
            matrix = (matrix - matrix[:, [self.ones]] * means) / np.sqrt(weight)
            variances = np.einsum("ij,ij->j", matrix, matrix)
        else:
            matrix = matrix / weight
            matrix -= means * means[:, None]
            variances = variances if kept is None else variances.clip(0) + 10 * CONSTANT * squares
        kept = moments.varies() if kept is None else np.append(kept, True) & (variances > 0)
        scales = kept / np.sqrt(np.where(kept, variances, 1))
        # A constant response is left with nothing to explain, rather than with rounding.
        scales[-1] = kept[-1]
        if self.wide:
            columns = np.multiply(matrix[:, :-1].T, scales[:-1, None], order="C")
            response = matrix[:, -1] * scales[-1]
            target = np.einsum("ji,i->j", columns, response)
            return Standardised(None, columns, response, target, means, scales[:-1], self.ones)
        matrix *= scales * scales[:, None]
        gram, target = matrix[:-1, :-1].copy(), matrix[-1, :-1].copy()
        np.einsum("ii->i", gram)[:] = kept[:-1]
        return Standardised(gram, None, None, target, means, scales[:-1], self.ones)


class WrittenBlock(NamedTuple):
    """Rows with every scaled column written out, the response in its own units, and their folds.

    `observed` and `targets` are those of `Predictions`.
    """

    matrix: Floats
    response: Floats
    weights: Floats
    folds: Array
    observed: Floats
    targets: Floats


def written(scaling: Scaling, folds: Folds, block: Block) -> WrittenBlock:
    weights = scaling.weights(block)
    weights = np.ones(block.size) if weights is None else weights
    response = block.values(block.response)
    own = block.predictions(np.zeros(block.size))
    return WrittenBlock(
        scaling.written(block), response, weights, folds.of(block), own.response, own.values
    )


@dataclass(frozen=True, slots=True, eq=False)
class FoldProducts:
    """The rows of a penalised fit, with a matrix in some `form` for each fold.

    With more columns than rows, the rows are `held` too.
    """

    rows: Rows
    scaling: Scaling
    folds: Folds
    form: Form
    matrices: list[Floats]
    held: WrittenBlock | None

    def without(self, excluded: Collection[int] = ()) -> Floats:
        """The matrix of the other folds."""
        parts = [matrix for fold, matrix in enumerate(self.matrices) if fold not in excluded]
        return np.concatenate(parts) if self.form.wide else reduce(iadd, parts[1:], parts[0].copy())

    def squares(self, fold: int, combinations: Floats) -> Floats:
        """The fold's weighted sum of squares of each combination."""
        products = times(combinations, self.matrices[fold], 1)
        squares: Floats = np.einsum(
            "ij,ij->i", products, products if self.form.wide else combinations
        )
        return squares.clip(0)

    def reduce(
        self,
        summarise: Callable[[WrittenBlock], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> Summary:
        """One pass over the rows written out."""
        if self.held is not None:
            return summarise(self.held)
        return self.rows.reduce(
            partial(_in_chunks, self.scaling, self.folds, summarise, merge), merge
        )


def fold_products(rows: Rows, scaling: Scaling, folds: Folds) -> FoldProducts:
    """Summarise each fold, in one pass. The rows must have been counted."""
    width, held = scaling.width, None
    form = Form(rows.count < width, scaling.coded, rows.layout.intercept)
    if form.wide:
        what = "With more columns than rows, a penalty must hold the rows"
        require_memory(rows.runner, 8 * rows.count * width, what)
        blocks = rows.collect(partial(written, scaling, folds), "Fitting the folds")
        held = WrittenBlock(*map(np.concatenate, zip(*blocks, strict=True)))
        roots = np.sqrt(held.weights)[:, None]
        matrices = [held.matrix[i] * roots[i] for _, i in folds.split(held.folds)]
    else:
        require_room_for_products(rows.runner, folds.count, width)
        grams = rows.reduce(partial(_grams, scaling, folds), iadd, "Fitting the folds")
        matrices = list(map(symmetric, grams))
    return FoldProducts(rows, scaling, folds, form, matrices, held)


def _grams(scaling: Scaling, folds: Folds, block: Block) -> Floats:
    return fold_grams(scaling, folds.count, block, folds.of(block))


def _in_chunks(
    scaling: Scaling,
    folds: Folds,
    summarise: Callable[[WrittenBlock], Summary],
    merge: Callable[[Summary, Summary], Summary],
    block: Block,
) -> Summary:
    chunks = block.chunks(max(scaling.width, 64))
    return reduce(merge, (summarise(written(scaling, folds, chunk)) for chunk in chunks))
