"""Rows as an iterative solver wants them: whitened, but with categories left as codes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Codes, Floats, Integers
from riskfit.linalg.algebra import symmetric, times
from riskfit.linalg.by_fold import fold_grams
from riskfit.linalg.cross_products import CrossProducts, block_cross_products
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import Whitening
from riskfit.losses import Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds


class WhitenedBlock(NamedTuple):
    """A block in the coordinates of some `Axes`. Every array has the rows on its last axis.

    `codes` has a row for each term, where -1 is none, and `values` has as many rows or, if every
    value is 1, none. `residuals` are from the centre of the axes, and `distances` are z'z.
    `observed` and `targets` are those of `Predictions`.
    """

    dense: Floats
    codes: Codes
    values: Floats
    residuals: Floats
    distances: Floats
    response: Floats
    weights: Floats
    folds: Array
    observed: Floats
    targets: Floats

    def select(self, rows: Integers) -> "WhitenedBlock":
        return WhitenedBlock._make(array.take(rows, -1) for array in self)

    def without(self, fold: int | None) -> Floats:
        """The weights, with zeros for a fold that is held out."""
        return self.weights if fold is None else self.weights * (self.folds != fold)

    def terms(self) -> list[tuple[Codes, Floats | None]]:
        values = self.values if len(self.values) else [None] * len(self.codes)
        return list(zip(self.codes, values, strict=True))


def join(blocks: Sequence[WhitenedBlock]) -> WhitenedBlock:
    return WhitenedBlock(*(np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True)))


@dataclass(frozen=True, slots=True, eq=False)
class Axes:
    """The coordinates z in which the iterative solvers work.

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

    def blocks(self, folds: Folds, block: Block) -> Iterator[WhitenedBlock]:
        """Short enough to stay in the cache, unless a wide summary needs more rows to repay it."""
        dense = self.rank - self.coded
        step = max(max(1 << 18, 8 * self.coded**2) // (dense + 4), 4 * dense)
        labels = folds.of(block)
        for start in range(0, block.size, step):
            yield self.whiten(block.between(start, start + step), labels[start : start + step])

    def whiten(self, block: Block, folds: Array) -> WhitenedBlock:
        whitening, scaling, scattered = self.whitening, self.whitening.scaling, len(self.lookup) - 1
        out = np.empty((scaling.width - scattered + 1, block.size))
        _native.whiten_columns(
            scaling.bind(block), whitening.map, whitening.coupling, scaling.exact, out
        )
        out[-2] *= scaling.response_unit
        kept = whitening.kept[self.coded :] - scattered
        terms = block.terms if self.coded else ()
        codes = [self.lookup.take(np.maximum(column, -1)) for column, _ in terms]
        valued = terms if any(values is not None for _, values in terms) else ()
        values = [np.ones(block.size) if values is None else values for _, values in valued]
        weights, response = scaling.weights(block), block.values(block.response)
        return WhitenedBlock(
            out[:-2] if len(kept) == len(out) - 2 else out[kept],
            np.array(codes, np.int32).reshape(-1, block.size),
            np.array(values).reshape(-1, block.size),
            out[-2],
            out[-1],
            response,
            np.ones(block.size) if weights is None else weights,
            folds,
            response if block.observed is None else block.observed,
            response if block.offset is None else response + block.offset,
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

    def predictions(self, whitened: WhitenedBlock, step: Floats) -> Predictions:
        return Predictions(whitened.observed, self.left(whitened, step), whitened.targets)

    def sums(self, whitened: WhitenedBlock, scores: Floats) -> Floats:
        """Σ score·z."""
        dense: Floats = np.einsum("ji,i->j", whitened.dense, scores)
        return np.append(self._coded_sums(whitened, scores, 0, 1), dense) if self.coded else dense

    def grouped(
        self, whitened: WhitenedBlock, scores: Floats, groups: Integers, count: int
    ) -> Floats:
        """Σ score·z within each group."""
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

    def gram(
        self, whitened: WhitenedBlock, weights: Floats, response: Floats | None = None
    ) -> Floats:
        """Σ weight·z·z' as the kernel leaves it: add these up, and give the sum to `completed`."""
        block = self.as_block(whitened, weights, response)
        gram: Floats = block_cross_products(self.scaling(), block).gram[0]
        return gram

    def fold_grams(self, count: int, whitened: WhitenedBlock) -> Floats:
        return fold_grams(
            self.scaling(), count, self.as_block(whitened, whitened.weights), whitened.folds
        )

    def with_response(self, gram: Floats) -> Floats:
        """Σ weight·response·z."""
        places, scales = self.places()
        return gram[-1:].take(places) * scales

    def completed(self, gram: Floats) -> Floats:
        places, scales = self.places()
        return symmetric(gram[places][:, places]) * scales * scales[:, None]

    def fully_whitened(self, vectors: Floats) -> Floats:
        """Sums of z, each a row, in fully whitened coordinates."""
        kept, out = self.whitening.kept[: self.coded], vectors.copy()
        corner = self.whitening.map[0][np.ix_(kept, kept)] / self.scales
        out[:, : self.coded] = times(vectors[:, : self.coded], corner, 1)
        return out

    def movement(self, step: Floats) -> Floats:
        """What a step adds to a predictor's combination."""
        whitening, step = self.whitening, step / -self.whitening.scaling.response_unit
        coded = np.zeros((2, whitening.scaling.width))
        coded[0, whitening.kept[: self.coded]] = step[: self.coded] * self.scales
        total = replace(whitening, kept=whitening.kept[self.coded :]).combine(step[self.coded :])
        _native.accumulate(total, coded)
        return total

    def predictor(self, step: Floats) -> Predictor:
        combination = self.whitening.map[:, -1].copy()
        _native.accumulate(combination, self.movement(step))
        return Predictor(self.whitening.scaling, combination)

    def centred(self, step: Floats) -> "Axes":
        map = self.whitening.map.copy()
        map[:, -1] = self.predictor(step).combination
        return replace(self, whitening=replace(self.whitening, map=map))

    def _coded_sums(
        self, whitened: WhitenedBlock, scores: Floats, groups: Integers | int, count: int
    ) -> Floats:
        size = self.coded + 1
        out = np.zeros(count * size)
        for codes, values in whitened.terms():
            weights = scores if values is None else scores * values
            out += np.bincount(codes + (groups * size + 1), weights, len(out))
        return out.reshape(count, size)[:, 1:] * self.scales

    def scaling(self) -> Scaling:
        """Under which the kernels read the result of `as_block`."""
        count = self.rank - self.coded + 1
        return Scaling(self.coded, np.zeros(count), np.ones(count), 1.0, False, not self.coded)

    def as_block(
        self, whitened: WhitenedBlock, weights: Floats | None, response: Floats | None = None
    ) -> Block:
        """The coordinates as a design's columns. The kernels want a response, and any serves."""
        response = whitened.distances if response is None else response
        return Block(len(response), [whitened.dense.T], response, None, whitened.terms(), weights)

    def places(self) -> tuple[Integers, Floats]:
        """The kernels add a column of ones after the coded ones."""
        places = np.arange(self.rank)
        places[self.coded :] += 1
        return places, np.append(self.scales, np.ones(self.rank - self.coded))


def make_axes(whitening: Whitening, products: CrossProducts) -> Axes:
    scattered = 0 if whitening.scaling.expand else whitening.scaling.coded
    kept = whitening.kept[whitening.kept < scattered]
    lookup = np.full(scattered + 1, -1, np.int32)
    lookup[kept] = np.arange(len(kept))
    return Axes(whitening, lookup, products.gram[0].diagonal()[kept] ** -0.5)
