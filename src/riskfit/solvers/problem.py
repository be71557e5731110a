"""A loss and a penalty on some rows, and the passes that give its quadratic approximation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial, reduce
from math import exp
from operator import add
from typing import cast

import numpy as np

from riskfit import _native, thresholds
from riskfit.arrays import Floats, Integers
from riskfit.linalg.cross_products import fold_grams
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import Whitening
from riskfit.losses import Loss
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds, Selection
from riskfit.passes.rows import Rows, listed_rows
from riskfit.passes.runner import affordable, merge_each
from riskfit.passes.shared import Pass, Passes, Result, after, together
from riskfit.penalties import Penalty
from riskfit.solvers.elimination import Categories
from riskfit.solvers.least_squares import LeastSquares
from riskfit.solvers.monotone import Cone
from riskfit.solvers.smoothing import Kernel, SmoothedLoss, Totals
from riskfit.solvers.system import Products, block_products

# The bytes of cross-products that one pass may gather, and of rows that a sample may take.
PASS_BYTES, SAMPLE_BYTES = 1 << 25, 1 << 26
# Fits of fewer columns than this are mostly Python, which threads would only slow.
THREADED_WIDTH = 64


@dataclass(frozen=True, slots=True, eq=False)
class Problem:
    """Minimise the mean `loss` over the `rows`, with their terms' penalties and any `penalty`.

    Attributes:
        ranges: The least and the greatest value of each dense column and of the response.
        wide: Whether its `Products` are.
        whole: Whether every response is known to be a whole number.
        cone: The coefficients that are allowed, if the fit must be monotone.
    """

    rows: Rows
    loss: Loss
    penalty: Penalty | None
    scaling: Scaling
    ranges: Floats
    wide: bool
    whole: bool
    cone: Cone | None = None
    _by_fold: dict[Folds, tuple[Floats, Integers]] = field(default_factory=dict)
    _drawn: list[Rows] = field(default_factory=list)

    @property
    def is_quadratic(self) -> bool:
        return self.loss.power == 2

    @property
    def is_plain(self) -> bool:
        """Whether nothing is penalised, constrained or eliminated."""
        layout = self.rows.layout
        return not (self.penalty or self.cone or layout.smooths or layout.absorbed)

    def together(self, works: Sequence[Passes[Result]]) -> Passes[list[Result]]:
        """The results of some refits, which share passes as far as memory allows."""
        rows, layout = self.rows, self.rows.layout
        height = rows.count if self.wide else layout.width + sum(map(len, layout.absorbed))
        most = max(PASS_BYTES // (16 * height * layout.width), 1)
        threads = rows.runner.threads if layout.width >= THREADED_WIDTH else 1
        counted = rows.runner.progress.over("Fitting the folds", works)
        return together(rows, counted, most, threads)

    def held(self, fuses: bool) -> "Problem":
        """With the rows kept between passes if they fit, and packed if a kernel can use that."""
        scaling = self.scaling
        if self.wide or (fuses and _can_fuse(scaling) and not self.rows.layout.absorbed):
            return replace(self, rows=self.rows.held(partial(_packed, scaling), 8 * scaling.width))
        return replace(self, rows=self.rows.held())

    def sum_by_fold(self, folds: Folds | None) -> None:
        """Keep each fold's cross-products, from which any split's follow with no pass."""
        assert folds
        rows, size = self.rows, 8 * (folds.count + 2) * self.scaling.width**2
        wanted = not (folds in self._by_fold or self.wide or rows.layout.absorbed)
        if wanted and affordable(rows.runner, size / 2):
            summarise = partial(_fold_sums, replace(self.scaling, exact=False), folds)
            self._by_fold[folds] = rows.reduce(summarise, merge_each(add, add), "Fitting the folds")

    def fold_products(self, selection: Selection) -> Floats | None:
        """Each fold's lower triangle, if they are kept and add up to the selection's."""
        found = self._by_fold.get(cast(Folds, selection.folds))
        return None if found is None or selection.absent else found[0]

    def products(self, selection: Selection) -> Passes[Products]:
        """Those of the selected rows themselves, in float64."""
        if (grams := self.fold_products(selection)) is None:
            scaling = replace(self.scaling, exact=False)
            categories = Categories.of(self.rows.layout)
            summarise = partial(_products, scaling, categories, self.wide)
            found: Products = yield Pass(after(selection.weighted, summarise), Products.merge)
            return found
        kept, matrix = np.ones(len(grams), bool), np.zeros((2, *grams.shape[1:]))
        kept[list(selection.excluded)] = False
        grams.sum(axis=0, where=kept[:, None, None], out=matrix[0])
        return Products(int(self._by_fold[cast(Folds, selection.folds)][1][kept].sum()), matrix)

    @property
    def sample(self) -> "Problem | None":
        """That of `draw_sample`, if it has been drawn."""
        return replace(self, rows=self._drawn[0], _drawn=[]) if self._drawn else None

    def draw_sample(self, start: LeastSquares) -> "Problem | None":
        """The same on a weighted sample, if the rows are so many that it makes a good start.

        Half is drawn evenly and half by leverage, so no rare level, far row or heavy weight is
        missed. The draw depends on the rows' positions, and not on blocks or on the memory budget.
        """
        rows, layout, least = self.rows, self.rows.layout, thresholds.SAMPLE_ROWS
        size = max(least, least * layout.width // 12, min(rows.count // 16, 4 * least))
        size_bytes = 8 * size * (layout.dense + 2 * layout.terms + 4)
        pays = self.is_plain and 4 * size <= rows.count and size_bytes <= SAMPLE_BYTES
        if pays and not self._drawn:
            drawn = rows.collect(partial(_drawn, start.whitening, size, rows.count), "Sampling")
            own = replace(self, rows=listed_rows(layout, _joined(drawn), rows.runner))
            self._drawn.append(own.held(fuses=True).rows)
        return self.sample


@dataclass(slots=True, eq=False)
class Sums:
    """A smoothed loss's `totals` at one point, and the `products` that give Newton's step."""

    totals: Totals
    products: Products

    def merge(self, other: "Sums") -> "Sums":
        top, parts = max(self.totals.exponent, other.totals.exponent), []
        for own in (self, other):
            if (factor := exp(own.totals.exponent - top)) != 1:
                own.products.multiply(factor)
            parts.append([x * factor**k for x, k in zip(own.totals, (1, 1, 2, 2), strict=False)])
        return Sums(Totals._make([*map(add, *parts), top]), self.products.merge(other.products))


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    """A smoothed loss at a predictor, on some rows. `damping` adds that share of its secants."""

    smoothed: SmoothedLoss
    predictor: Predictor
    selection: Selection
    damping: float

    def working(self, block: Block) -> tuple[Totals, Block]:
        """The totals, and the block whose least-squares fit is Newton's step."""
        scaling = self.predictor.scaling
        residuals, weights = held_residuals(self.predictor, block), scaling.row_weights(block)
        if not self.selection.is_everything:
            # A row that is held out must not overflow either.
            kept = self.selection.keeps(block)
            residuals, weights = np.where(kept, residuals, 0), weights * kept
        # A trial step may go far enough to overflow, and is then shortened.
        with np.errstate(all="ignore"):
            found = self.smoothed.derivatives(block.predictions(residuals), block)
            out = np.empty((2, block.size))
            totals = _native.newton_rows(*found[:4], weights, self.damping, out)
            out[0] /= scaling.weight_scale
        return Totals._make([*totals, found.exponent]), block.with_response(out[1], out[0])

    def working_block(self, block: Block) -> Block:
        return self.working(block)[1]

    def sums(self, categories: Categories, wide: bool, block: Block) -> Sums:
        scaling, kernel = self.predictor.scaling.for_residuals(), self.smoothed.kernel
        fuses = _can_fuse(scaling) and self.selection.is_everything and not wide
        if isinstance(block, Packed) and kernel and fuses:
            return self._fused(kernel, block)
        # Short runs of rows stay in the cache.
        step = block.size if categories.order or wide else max(1 << 15, 64 * scaling.width)
        runs = [block.between(i, i + step) for i in range(0, block.size, step)]
        found = (
            Sums(totals, _products(scaling, categories, wide, working, residuals=True))
            for totals, working in map(self.working, runs if len(runs) > 1 else [block])
        )
        return reduce(Sums.merge, found)

    def _fused(self, kernel: Kernel, block: "Packed") -> Sums:
        """What the general route gives, from one kernel and in half the time."""
        scaling, own = self.predictor.scaling, block.predictions(block.centred)
        step = self.predictor.combination[0, :-1] * -scaling.response_unit
        targets = own.response if own.targets is None else own.targets
        arrays = block.matrix[:-1], block.centred, scaling.row_weights(block), own.response, targets
        matrix = np.zeros((2, scaling.width, scaling.width))
        totals = _native.newton_pass(arrays, step, kernel, self.damping, matrix[0])
        matrix[0, -1] /= scaling.response_unit
        return Sums(Totals(*totals), Products(block.size, matrix))


@dataclass(frozen=True, slots=True, eq=False)
class Packed(Block):
    """A block with its scaled columns side by side in a `matrix`, and its response centred."""

    matrix: Floats = field(default_factory=lambda: np.zeros(0))
    centred: Floats = field(default_factory=lambda: np.zeros(0))

    def select(self, rows: Integers) -> Block:
        return self.between(0, self.size).select(rows)


def _can_fuse(scaling: Scaling) -> bool:
    return scaling.expand and not scaling.exact and scaling.width <= thresholds.FUSED_COLUMNS + 1


def _packed(scaling: Scaling, block: Block) -> Packed:
    matrix = scaling.written(block).T
    own = {x.name: getattr(block, x.name) for x in fields(Block)}
    return Packed(**own, matrix=matrix, centred=matrix[-1] * scaling.response_unit)


def held_residuals(predictor: Predictor, block: Block) -> Floats:
    """`Predictor.residuals`, which a packed block gives sooner."""
    if not isinstance(block, Packed) or predictor.scaling.exact:
        return predictor.residuals(block)
    out = np.empty(block.size)
    factors = predictor.combination[0, :-1] * predictor.scaling.response_unit
    _native.add_columns(block.matrix[:-1], factors, block.centred, out)
    return out


def written_rows(scaling: Scaling, block: Block, rows: Integers | None = None) -> Floats:
    """`Scaling.written` for a block's rows or some of them. A packed block has it already."""
    if isinstance(block, Packed):
        return block.matrix.T if rows is None else block.matrix[:, rows].T
    return scaling.written(block if rows is None else block.select(rows))


def _products(
    scaling: Scaling, categories: Categories, wide: bool, block: Block, residuals: bool = False
) -> Products:
    if not wide:
        return block_products(scaling, categories, block)
    rows = written_rows(scaling, block)
    if residuals:
        rows = np.column_stack([rows[:, :-1], block.values(block.response) * scaling.scale[-1]])
    weights = scaling.row_weights(block)
    with np.errstate(all="ignore"):
        rows = rows[weights != 0] * np.sqrt(weights[weights != 0])[:, None]
    return Products(len(rows), rows)


def _fold_sums(scaling: Scaling, folds: Folds, block: Block) -> tuple[Floats, Integers]:
    labels = folds.of(block)
    return fold_grams(scaling, folds.count, block, labels), np.bincount(labels, None, folds.count)


def _drawn(whitening: Whitening, size: int, count: int, block: Block) -> Block:
    """A block's part of the sample, with its weights divided by the chance of being drawn."""
    chances, weights = whitening.diagnose(block)[1], whitening.scaling.weights(block)
    chances *= size / 2 / whitening.rank * (1 if weights is None else weights)
    chances += size / 2 / count
    part = block.select(rows := block.drawn(chances))
    dense, response = list(map(part.values, part.dense)), part.values(part.response)
    weights = (1 if part.weights is None else part.weights) / np.minimum(chances[rows], 1)
    return replace(part, dense=dense, response=response, index=None, weights=weights)


def _joined(blocks: list[Block]) -> list[Block]:
    """Those that have rows, each with its position among them."""
    blocks = [block for block in blocks if block.size]
    firsts = np.cumsum([0, *(block.size for block in blocks)]).tolist()
    return [replace(block, first=first) for block, first in zip(blocks, firsts, strict=False)]
