"""A pass that leaves out each cluster of a weighted least-squares problem in turn."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from math import sqrt
from typing import NamedTuple, TypeVar

import numpy as np

from riskfit import _native, thresholds
from riskfit.arrays import Floats, Integers, Mask, mixed
from riskfit.covariance.rows import ScoreSums
from riskfit.linalg.algebra import inverse_root, orthonormal, times
from riskfit.linalg.whitening import relies_on
from riskfit.passes.block import Block, chunk_rows
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.partition import Bucket, Packed, reduce_by_key, sort_keys
from riskfit.passes.rows import Rows
from riskfit.passes.runner import Merge
from riskfit.solvers.curvature import Curvature
from riskfit.solvers.further_levels import Factored

Summary = TypeVar("Summary")
# The key that has each row's position among all the rows.
POSITION = "position"
# A cluster with under this share of every further level's weight does not move their effects.
SLIGHT = 2e-3


class HeldOutRows(NamedTuple):
    """Rows sorted by cluster, where each cluster `starts`, and their residuals with it and without.

    A held-out residual is NaN where the other clusters cannot predict the row.
    """

    block: Block
    starts: Integers
    residuals: Floats
    held_out: Floats


class LeftOut(NamedTuple):
    """Some clusters' sums, and their rows, which come in several blocks only for a single cluster.

    With the score s = Z'We, leaving a cluster out takes d = (I - Z'WZ)⁻¹s from the whitened
    coefficients. The meats are Σdd' and Σss', in scaled units.
    """

    sums: ScoreSums
    rows: Iterable[HeldOutRows]


def leave_clusters_out(
    rows: Rows,
    curvature: Curvature,
    key: str,
    summarise: Callable[[LeftOut], Summary],
    merge: Merge[Summary],
    positions: bool = False,
) -> Summary:
    """Partition the design's rows by a key, and summarise their clusters, some at a time."""
    layout, elimination, root = curvature.layout, curvature.elimination, None
    if elimination and isinstance(elimination.system, Factored):
        work = rows.count * int(elimination.categories.starts[-1]) ** 2
        root = elimination.system.root() if work <= thresholds.JACKKNIFE_WORK else None
    jackknife = _Jackknife(curvature, key, positions, root)
    row_bytes = 8 * (layout.dense + 4) + layout.terms * (12 if layout.valued else 4)
    each = partial(jackknife.summarise, summarise, merge)
    return reduce_by_key(rows, jackknife.pack, row_bytes, each, merge)


@dataclass(frozen=True, slots=True, eq=False)
class _Jackknife:
    """With a `root`, the further eliminated categories are written out as whitened columns."""

    curvature: Curvature
    key: str
    positions: bool
    root: Floats | None

    @property
    def width(self) -> int:
        return self.curvature.whitening.scaling.width + (0 if self.root is None else len(self.root))

    @property
    def tolerance(self) -> float:
        return max(self.curvature.tolerance, 1e-10)

    def pack(self, block: Block) -> Packed:
        """Categories travel as codes: whitened, a row would be as long as the design is wide."""
        block = self.curvature.working(block)
        numbers = [block.values(column) for column in (*block.dense, block.response)]
        if self.curvature.layout.valued:
            numbers += [np.ones(block.size) if v is None else v for _, v in block.terms]
        numbers += [] if block.weights is None else [block.weights]
        codes = np.array([*(codes for codes, _ in block.terms), *block.absorbed], np.int32)
        positions = [np.arange(block.first, block.first + block.size, dtype=np.uint64)]
        packed = block.keys[self.key], np.array(numbers), codes.reshape(-1, block.size)
        return *packed, *positions * self.positions

    def _unpack(self, packed: Packed) -> Block:
        (keys, numbers, codes, *positions), layout = packed, self.curvature.layout
        dense, (response, *rest) = list(numbers[: layout.dense]), numbers[layout.dense :]
        terms = [(row, rest.pop(0) if layout.valued else None) for row in codes[: layout.terms]]
        named = dict(zip((self.key, POSITION), (keys, *positions), strict=False))
        weights, absorbed = rest[0] if rest else None, list(codes[layout.terms :])
        return Block(len(keys), dense, response, None, terms, weights, named, absorbed=absorbed)

    def summarise(
        self, summarise: Callable[[LeftOut], Summary], merge: Merge[Summary], bucket: Bucket
    ) -> Summary:
        blocks = partial(map, self._unpack, bucket)
        if len(bucket) > 1:
            return summarise(self._one_large(blocks))
        return reduce(merge, map(summarise, self._in_chunks(*blocks())))

    def _in_chunks(self, block: Block) -> Iterator[LeftOut]:
        order, bounds = sort_keys(block.keys[self.key])
        block, step, start = block.select(order), chunk_rows(self.width), 0
        while start < len(bounds) - 1:
            stop = max(int(bounds.searchsorted(bounds[start] + step, "right")) - 1, start + 1)
            chunk = block.between(int(bounds[start]), int(bounds[stop]))
            if chunk.size > 4 * step:
                yield self._one_large(partial(list, [chunk]))
            else:
                yield self._several(chunk, bounds[start : stop + 1] - bounds[start])
            start = stop

    def _several(self, block: Block, bounds: Integers) -> LeftOut:
        scaling, sizes, starts = self.curvature.whitening.scaling, np.diff(bounds), bounds[:-1]
        weights, moving = scaling.weights(block), None
        if elimination := self.curvature.elimination:
            further = (elimination.totals[k].min() for k in elimination.categories.order[1:])
            totals = np.add.reduceat(scaling.row_weights(block), starts)
            moving = (totals > SLIGHT * min(further, default=np.inf)).repeat(sizes)
        whitened = self._whitened(block, moving)
        cells = self._cells([(block, whitened, moving)])
        rank, held_out = whitened.shape[1] - 1, np.empty(block.size)
        (moves, scores), directions = np.zeros((2, len(sizes), rank)), np.zeros((rank, rank))
        spread = cells.spread(block, whitened, 0.5)
        found = _native.leave_clusters_out(
            spread, weights, bounds, self.tolerance, moves, scores, held_out, directions
        )
        directions, lengths = directions[:found].copy(), np.zeros(len(sizes))
        if spread is not whitened:
            weighted = whitened[:, -1:] * scaling.row_weights(block)[:, None]
            scores = np.add.reduceat(whitened[:, :-1] * weighted, starts)
            own = moves.repeat(sizes, axis=0)
            held_out = _held_out(cells.spread(block, whitened, 1), own, directions)
            lengths = np.add.reduceat(cells.lengths(block, own), starts)
        held_out[cells.are_whole(block)] = np.nan
        sums = self._sums(scores, moves, lengths, directions, cells)
        sums.largest_distance = float((distances := self._distances(whitened)).max())
        sums.largest_leverage = np.add.reduceat(distances * cells.weights(block), starts).max()
        return LeftOut(sums, [HeldOutRows(block, starts, whitened[:, -1], held_out)])

    def _one_large(self, blocks: Callable[[], Iterable[Block]]) -> LeftOut:
        """Passes over a cluster for its cells and cross-products, and one for its rows."""

        def chunks() -> Iterator[tuple[Block, Floats, Mask]]:
            for chunk in (chunk for block in blocks() for chunk in block.chunks(self.width)):
                yield chunk, self._whitened(chunk, moving := np.ones(chunk.size, bool)), moving

        def rows() -> Iterator[HeldOutRows]:
            for block, whitened, _ in chunks():
                held_out = _held_out(cells.spread(block, whitened, 1), move, directions)
                held_out[cells.are_whole(block)] = np.nan
                yield HeldOutRows(block, np.zeros(1, np.int64), whitened[:, -1], held_out)

        cells, gram, score, farthest = self._cells(chunks()), np.zeros(()), np.zeros(()), 0.0
        for block, whitened, _ in chunks():
            weights, farthest = cells.weights(block), max(farthest, self._distances(whitened).max())
            columns = cells.spread(block, whitened, 0.5).T * np.sqrt(weights)
            gram = gram + times(columns, columns, 1)
            score = score + np.einsum("ij,i,i->j", whitened[:, :-1], whitened[:, -1], weights)[None]
        move, directions = move_without(gram, self.tolerance)
        lengths = np.array([sum(cells.lengths(block, move).sum() for block in blocks())])
        sums = self._sums(score, move, lengths, directions, cells)
        sums.largest_distance, sums.largest_leverage = float(farthest), gram[:-1, :-1].trace()
        return LeftOut(sums, rows())

    def _sums(
        self, scores: Floats, moves: Floats, lengths: Floats, directions: Floats, cells: "_Cells"
    ) -> ScoreSums:
        """In the fit's own coordinates, the last. `lengths` are the effects' squared moves."""
        whitening, lone = self.curvature.whitening, len(directions) + cells.whole_levels
        unit = whitening.scaling.response_unit
        lengths = (lengths + np.einsum("ij,ij->i", moves, moves)) / unit / unit
        if extra := moves.shape[1] - whitening.rank:
            scores, moves, directions = (own[:, extra:] for own in (scores, moves, directions))
            directions = orthonormal(directions[np.square(directions).sum(axis=1) > 1e-14])
        meats = np.array([times(own, own, 1) for own in (moves.T / unit, scores.T / unit)])
        regrets = float(lengths.sum()), float(np.square(lengths).sum())
        return ScoreSums(len(moves), meats, *regrets, lone=lone, unidentified=[directions])

    def _distances(self, whitened: Floats) -> Floats:
        """Each row's z'z, or 0 beside eliminated categories, where that says nothing."""
        z = whitened[:, : 0 if self.curvature.elimination else -1]
        return np.asarray(np.einsum("ij,ij->i", z, z))

    def _whitened(self, block: Block, moving: Mask | None) -> Floats:
        """The `moving` rows' clusters are heavy enough to move the further categories' effects."""
        whitened, elimination = self.curvature.whitening.whiten(block), self.curvature.elimination
        if self.root is None or elimination is None or moving is None or not moving.any():
            return whitened
        further = elimination.further_coordinates(self.root, block) * moving[:, None]
        return np.hstack([further, whitened])

    def _cells(self, chunks: Iterable[tuple[Block, Floats, Mask | None]]) -> "_Cells":
        cells = _Cells(self.key, {}, self.tolerance, self.curvature.whitening.scaling.row_weights)
        if not (elimination := self.curvature.elimination):
            return cells
        order = elimination.categories.order
        for block, whitened, moving in chunks:
            assert moving is not None
            weights, columns = cells.weights(block), list(whitened.T.copy())
            for k in order if self.root is None and moving.any() else order[:1]:
                totals = elimination.totals[k].take(block.absorbed[k])
                own = weights if k == order[0] else weights * moving
                sums = keyed_sums(_cell_keys(self.key, k, block), [1 / totals, *columns], own)
                cells.sums[k] = cells.sums[k].merge(sums) if k in cells.sums else sums
        return cells


def _cell_keys(key: str, category: int, block: Block) -> Integers:
    return mixed(block.keys[key]).view(np.int64) + block.absorbed[category]


@dataclass(frozen=True, slots=True, eq=False)
class _Cells:
    """For some eliminated categories, sums over the rows that share both a cluster and a level.

    They are the weight, its share ρ of the level's total, and the weighted sums of the whitened
    rows. Without the cluster, its level's mean moves away from a row by ρ/(1 - ρ) of the cell's.
    """

    key: str
    sums: dict[int, KeyedSums]
    tolerance: float
    weights: Callable[[Block], Floats]

    @property
    def whole_levels(self) -> int:
        return sum(int((1 - x.sums[:, 1] <= self.tolerance).sum()) for x in self.sums.values())

    def _each(self, block: Block) -> Iterator[tuple[Floats, Floats, Integers]]:
        """Each category's sums, its 1 - ρ, which is 1 for a whole level, and the rows' cells."""
        for k, own in self.sums.items():
            rest = np.where(1 - own.sums[:, 1] <= self.tolerance, 1, 1 - own.sums[:, 1])
            if (rest < 1).any():
                yield own.sums, rest, own.index.find(_cell_keys(self.key, k, block)).astype(np.intp)

    def are_whole(self, block: Block) -> Mask:
        """Which rows' levels have no other cluster, and no strength."""
        found = np.zeros(block.size, bool)
        for k, own in self.sums.items():
            if (whole := 1 - own.sums[:, 1] <= self.tolerance).any():
                found |= whole.all() or whole.take(own.index.find(_cell_keys(self.key, k, block)))
        return found

    def spread(self, block: Block, whitened: Floats, power: float) -> Floats:
        """The rows times (I - P) to minus this power. P is the levels' part of their leverage."""
        for sums, rest, cells in self._each(block):
            means = sums[:, 2:] * ((rest**-power - 1) / sums[:, 0].clip(1e-300))[:, None]
            whitened = whitened + means[cells]
        return whitened

    def lengths(self, block: Block, moves: Floats) -> Floats:
        """For each row, its cell's share of the effects' squared move, given its cluster's move."""
        parts = np.zeros(block.size)
        for sums, rest, cells in self._each(block):
            weights, shares = sums[:, 0].clip(1e-300)[cells], sums[cells, 1] * (rest[cells] < 1)
            means = _moved(sums[cells, 2:], moves) / weights
            parts += self.weights(block) * shares * np.square(means / rest[cells])
        return parts


def _moved(whitened: Floats, moves: Floats) -> Floats:
    """From rows of z and the residual, the residuals after one move, or after each one's own."""
    z = whitened[:, :-1]
    return np.asarray(whitened[:, -1] + np.einsum("ij,ij->i", z, np.broadcast_to(moves, z.shape)))


def _held_out(spread: Floats, moves: Floats, unidentified: Floats) -> Floats:
    return np.where(relies_on(spread[:, :-1], unidentified), np.nan, _moved(spread, moves))


def move_without(gram: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """From a cluster's cross-products of z and e: its shortest move, and what it alone decides."""
    system = np.eye(size := len(gram) - 1) - gram[:-1, :-1]
    root = inverse_root(system, np.full(size, sqrt(tolerance)))
    free = root.diagonal() == 0
    solved = times(times(np.vstack([system[free], gram[-1, :-1]]), root, 1), root.T, 1)
    solved[:-1] -= np.eye(size)[free]
    for i, row in enumerate(solved[:-1]):
        row /= sqrt((row**2).sum())
        solved[i + 1 :] -= times(solved[i + 1 :], row[None], 1) * row
    return solved[-1:], solved[:-1]
