"""Rows as the simplex and the indicator search want them: whitened, with categories as codes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Codes, Floats, Integers
from riskfit.linalg.algebra import symmetric
from riskfit.linalg.cross_products import block_cross_products
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import Whitening
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds
from riskfit.solvers.fits import Fit


class WhitenedBlock(NamedTuple):
    """A block in the coordinates of some `Axes`. Every array has the rows on its last axis.

    `codes` has a row for each term, where -1 is none, and `values` has as many rows or, if every
    value is 1, none. `residuals` are from the centre of the axes, and `distances` are z'z.
    """

    dense: Floats
    codes: Codes
    values: Floats
    residuals: Floats
    distances: Floats
    response: Floats
    weights: Floats
    folds: Array

    def select(self, rows: Integers) -> "WhitenedBlock":
        return WhitenedBlock._make(array.take(rows, -1) for array in self)

    def without(self, excluded: tuple[int, ...]) -> Floats:
        """The weights, with zeros for the folds that are held out."""
        return self.weights * ~np.isin(self.folds, excluded) if excluded else self.weights

    def terms(self) -> list[tuple[Codes, Floats | None]]:
        values = self.values if len(self.values) else [None] * len(self.codes)
        return list(zip(self.codes, values, strict=True))


def join(blocks: Sequence[WhitenedBlock]) -> WhitenedBlock:
    return WhitenedBlock(*(np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True)))


@dataclass(frozen=True, slots=True, eq=False)
class Axes:
    """The coordinates z in which those work.

    Coded columns that stay sparse ("scattered" ones) come first, times their `scales`. The rest are
    the whitening's. Each has Σwz² = 1.

    A step s in them has the residuals r - z·s, where r is the whitening's own.
    `lookup` gives each scattered column's coordinate, or -1 if it is aliased.
    """

    whitening: Whitening
    lookup: Codes
    scales: Floats

    @property
    def rank(self) -> int:
        return self.whitening.rank

    @property
    def coded(self) -> int:
        return len(self.scales)

    def whiten(self, folds: Folds | None, block: Block) -> WhitenedBlock:
        whitening, scaling, scattered = self.whitening, self.whitening.scaling, len(self.lookup) - 1
        out = whitening.columns(block)
        out[-2] *= scaling.response_unit
        kept = whitening.kept[self.coded :] - scattered
        terms = block.terms if self.coded else ()
        codes = [self.lookup.take(np.maximum(column, -1)) for column, _ in terms]
        valued = terms if any(values is not None for _, values in terms) else ()
        values = [np.ones(block.size) if values is None else values for _, values in valued]
        return WhitenedBlock(
            out[:-2] if len(kept) == len(out) - 2 else out[kept],
            np.array(codes, np.int32).reshape(-1, block.size),
            np.array(values).reshape(-1, block.size),
            out[-2],
            out[-1],
            block.values(block.response),
            scaling.row_weights(block),
            folds.of(block) if folds else np.zeros(block.size, np.uint8),
        )

    def fitted(self, whitened: WhitenedBlock, step: Floats, start: Floats | None = None) -> Floats:
        """z·step for each row, added to any `start`."""
        out = np.empty(len(whitened.weights))
        _native.add_columns(whitened.dense, step[self.coded :], start, out)
        if self.coded:
            table = np.append(step[: self.coded] * self.scales, 0)
            for codes, values in whitened.terms():
                out += table.take(codes) if values is None else table.take(codes) * values
        return out

    def left(self, whitened: WhitenedBlock, step: Floats) -> Floats:
        """The residuals after a step."""
        return self.fitted(whitened, -step, whitened.residuals)

    def sums(self, whitened: WhitenedBlock, scores: Floats) -> Floats:
        """Σ score·z."""
        dense: Floats = np.einsum("ji,i->j", whitened.dense, scores)
        return np.append(self._coded_sums(whitened, scores, 0, 1), dense) if self.coded else dense

    def grouped(
        self, whitened: WhitenedBlock, scores: Floats, groups: Integers, count: int
    ) -> Floats:
        """Σ score·z within each group."""
        if count == 1:
            return self.sums(whitened, scores)[None]
        dense = [np.bincount(groups, column * scores, count) for column in whitened.dense]
        return np.column_stack([self._coded_sums(whitened, scores, groups, count), *dense])

    def written(self, whitened: WhitenedBlock) -> Floats:
        """z for each row, in full."""
        out = np.zeros((len(whitened.weights), self.rank))
        for codes, values in whitened.terms():
            rows = (codes >= 0).nonzero()[0]
            out[rows, codes[rows]] = 1 if values is None else values[rows]
        out[:, : self.coded] *= self.scales
        out[:, self.coded :] = whitened.dense.T
        return out

    def gram(self, whitened: WhitenedBlock, weights: Floats) -> Floats:
        """Σ weight·z·z'."""
        count = self.rank - self.coded + 1
        scaling = Scaling(self.coded, np.zeros(count), np.ones(count), 1.0, False, not self.coded)
        columns, terms = [whitened.dense.T], whitened.terms()
        block = Block(len(weights), columns, whitened.distances, None, terms, weights)
        # The kernels add a column of ones after the coded ones.
        places = np.delete(np.arange(self.rank + 1), self.coded)
        scales = np.append(self.scales, np.ones(self.rank - self.coded))
        gram = block_cross_products(scaling, block).gram[0][places][:, places]
        return symmetric(gram) * scales * scales[:, None]

    def predictor(self, step: Floats) -> Predictor:
        """The centre's, moved by a step."""
        whitening, step = self.whitening, step / -self.whitening.scaling.response_unit
        total = replace(whitening, kept=whitening.kept[self.coded :]).combine(step[self.coded :])
        coded = np.zeros(total.shape)
        coded[0, whitening.kept[: self.coded]] = step[: self.coded] * self.scales
        _native.accumulate(total, coded)
        _native.accumulate(total, whitening.map[:, -1].copy())
        return Predictor(whitening.scaling, total)

    def step_to(self, predictor: Predictor) -> Floats:
        """The step that gives another's predictions."""
        from scipy.linalg import solve_triangular

        whitening, kept = self.whitening, self.whitening.kept
        change = (whitening.map[:, -1] - predictor.combination).sum(axis=0)[kept]
        root = whitening.map[0][np.ix_(kept, kept)]
        root[: self.coded, : self.coded] = np.diag(self.scales)
        return np.asarray(solve_triangular(root.T, change * whitening.scaling.response_unit))

    def _coded_sums(
        self, whitened: WhitenedBlock, scores: Floats, groups: Integers | int, count: int
    ) -> Floats:
        size = self.coded + 1
        out = np.zeros(count * size)
        for codes, values in whitened.terms():
            weights = scores if values is None else scores * values
            out += np.bincount(codes + (groups * size + 1), weights, len(out))
        return out.reshape(count, size)[:, 1:] * self.scales


def make_axes(fit: Fit) -> Axes:
    """Those of a fit's least squares, centred on the fit itself."""
    assert fit.objective.start
    whitening, squares = fit.objective.start.whitening, fit.objective.squares.products.squares()
    map = whitening.map.copy()
    map[:, -1] = fit.predictor.combination
    scattered = 0 if whitening.scaling.expand else whitening.scaling.coded
    kept = whitening.kept[whitening.kept < scattered]
    lookup = np.full(scattered + 1, -1, np.int32)
    lookup[kept] = np.arange(len(kept))
    return Axes(replace(whitening, map=map), lookup, squares[kept] ** -0.5)
