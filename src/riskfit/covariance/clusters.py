"""A pass that leaves out each cluster of a weighted least-squares problem in turn."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial, reduce
from math import sqrt
from typing import NamedTuple, TypeVar

import numpy as np

from riskfit import _native, thresholds
from riskfit.arrays import Floats, Integers, Mask, mixed
from riskfit.linalg.algebra import inverse_root, orthonormal, times
from riskfit.linalg.whitening import relies_on
from riskfit.passes.block import Block, Layout, chunk_rows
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
    """Some clusters, each with its score s = Z'We and the move d = (I - Z'WZ)⁻¹s.

    Attributes:
        moves: Leaving the cluster out takes d from the whitened coefficients.
        lengths: |d|², with the move in any eliminated effects.
        unidentified: The directions that one cluster alone determines.
        lone: How many those are, with the effects' own.
        rows: They come in several blocks only if they are a single cluster's.
    """

    scores: Floats
    moves: Floats
    lengths: Floats
    unidentified: Floats
    lone: int
    largest_distance: float
    rows: Iterable[HeldOutRows]


@dataclass(slots=True, eq=False)
class ClusterSums:
    """Over `count` clusters, in scaled units: Σdd', Σss', Σ|d|² and Σ|d|⁴, as in `LeftOut`.

    Any `shifts` are some rows' positions, and how far their predictions fall without their
    clusters.
    """

    count: int
    moves: Floats
    scores: Floats
    regret: float
    regret_squares: float
    unidentified: list[Floats]
    lone: int = 0
    largest_distance: float = 0.0
    shifts: list[tuple[Integers, Floats]] = field(default_factory=list)

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        self.count += other.count
        self.moves += other.moves
        self.scores += other.scores
        self.regret += other.regret
        self.regret_squares += other.regret_squares
        self.unidentified += other.unidentified
        self.lone += other.lone
        self.largest_distance = max(self.largest_distance, other.largest_distance)
        self.shifts += other.shifts
        return self


def cluster_sums(unit: float, keep: bool, clusters: LeftOut) -> ClusterSums:
    """`unit` is the scaled response's. With `keep`, the rows must have their positions."""
    moves, scores, lengths = (
        clusters.moves.T / unit,
        clusters.scores.T / unit,
        clusters.lengths / unit / unit,
    )
    return ClusterSums(
        len(lengths),
        times(moves, moves, 1),
        times(scores, scores, 1),
        float(lengths.sum()),
        float(np.square(lengths).sum()),
        [clusters.unidentified] if len(clusters.unidentified) else [],
        clusters.lone,
        clusters.largest_distance,
        [
            (x.block.keys[POSITION].view(np.int64), x.held_out - x.residuals)
            for x in clusters.rows
            if keep
        ],
    )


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
    return reduce_by_key(
        rows, jackknife.pack, row_bytes, partial(jackknife.summarise, summarise, merge), merge
    )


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

    def summarise(
        self, summarise: Callable[[LeftOut], Summary], merge: Merge[Summary], bucket: Bucket
    ) -> Summary:
        blocks = partial(map, partial(_unpack, self.curvature.layout, self.key), bucket)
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
        scaling, sizes = self.curvature.whitening.scaling, np.diff(bounds)
        weights, moving = scaling.weights(block), None
        if self.curvature.elimination:
            totals = np.add.reduceat(scaling.row_weights(block), bounds[:-1])
            moving = self._moves_further(totals).repeat(sizes)
        whitened = self._whitened(block, moving)
        cells = self._cells([(block, whitened, moving)])
        rank, held_out = whitened.shape[1] - 1, np.empty(block.size)
        (moves, scores), directions = np.zeros((2, len(sizes), rank)), np.zeros((rank, rank))
        spread = cells.spread(block, whitened, 0.5) if cells else whitened
        found = _native.leave_clusters_out(
            spread, weights, bounds, self.tolerance, moves, scores, held_out, directions
        )
        directions, lengths = directions[:found].copy(), np.einsum("ij,ij->i", moves, moves)
        if cells and spread is not whitened:
            scores = np.add.reduceat(
                whitened[:, :-1] * (whitened[:, -1] * scaling.row_weights(block))[:, None],
                bounds[:-1],
            )
            own = moves.repeat(sizes, axis=0)
            held_out = _held_out(cells.spread(block, whitened, 1), own, directions)
            lengths += np.add.reduceat(cells.lengths(block, own), bounds[:-1])
        if cells:
            held_out[cells.are_whole(block)] = np.nan
        rows = [HeldOutRows(block, bounds[:-1], whitened[:, -1], held_out)]
        return self._left_out(
            scores, moves, lengths, directions, cells, self._farthest(whitened), rows
        )

    def _one_large(self, blocks: Callable[[], Iterable[Block]]) -> LeftOut:
        """Passes over a cluster for its cells and cross-products, and one for its rows."""
        scaling = self.curvature.whitening.scaling

        def chunks() -> Iterator[tuple[Block, Floats, Mask]]:
            for chunk in (chunk for block in blocks() for chunk in block.chunks(self.width)):
                yield chunk, self._whitened(chunk, moving := np.ones(chunk.size, bool)), moving

        def rows() -> Iterator[HeldOutRows]:
            for block, whitened, _ in chunks():
                spread = cells.spread(block, whitened, 1) if cells else whitened
                held_out = _held_out(spread, move, directions)
                held_out[cells.are_whole(block) if cells else []] = np.nan
                yield HeldOutRows(block, np.zeros(1, np.int64), whitened[:, -1], held_out)

        cells, gram, score, farthest = self._cells(chunks()), np.zeros(()), np.zeros(()), 0.0
        for block, whitened, _ in chunks():
            weights, farthest = scaling.row_weights(block), max(farthest, self._farthest(whitened))
            columns = (cells.spread(block, whitened, 0.5) if cells else whitened).T * np.sqrt(
                weights
            )
            gram = gram + times(columns, columns, 1)
            score = score + np.einsum("ij,i,i->j", whitened[:, :-1], whitened[:, -1], weights)[None]
        move, directions = _solve(
            np.eye(len(gram) - 1) - gram[:-1, :-1], gram[-1:, :-1], self.tolerance
        )
        lengths = np.einsum("ij,ij->i", move, move)
        for block in blocks() if cells else ():
            assert cells
            lengths += cells.lengths(block, np.broadcast_to(move, (block.size, move.size))).sum()
        return self._left_out(score, move, lengths, directions, cells, farthest, rows())

    def _left_out(
        self,
        scores: Floats,
        moves: Floats,
        lengths: Floats,
        directions: Floats,
        cells: "_Cells | None",
        farthest: float,
        rows: Iterable[HeldOutRows],
    ) -> LeftOut:
        """In the fit's own coordinates, which are the last."""
        lone = len(directions) + (cells.whole_levels if cells else 0)
        if extra := moves.shape[1] - self.curvature.whitening.rank:
            scores, moves, directions = (own[:, extra:] for own in (scores, moves, directions))
            directions = orthonormal(directions[np.square(directions).sum(axis=1) > 1e-14])
        return LeftOut(scores, moves, lengths, directions, lone, farthest, rows)

    def _farthest(self, whitened: Floats) -> float:
        z = whitened[:, :-1]
        return 0.0 if self.curvature.elimination else float(np.einsum("ij,ij->i", z, z).max())

    def _moves_further(self, weights: Floats) -> Mask:
        """Which clusters of these total weights move the further categories' effects."""
        assert self.curvature.elimination
        totals, order = (
            self.curvature.elimination.totals,
            self.curvature.elimination.categories.order,
        )
        return weights > SLIGHT * min((totals[k].min() for k in order[1:]), default=np.inf)

    def _whitened(self, block: Block, moving: Mask | None) -> Floats:
        whitened, elimination = self.curvature.whitening.whiten(block), self.curvature.elimination
        if self.root is None or elimination is None or moving is None or not moving.any():
            return whitened
        further = elimination.further_coordinates(self.root, block) * moving[:, None]
        return np.hstack([further, whitened])

    def _cells(self, chunks: Iterable[tuple[Block, Floats, Mask | None]]) -> "_Cells | None":
        if not (elimination := self.curvature.elimination):
            return None
        order, found = elimination.categories.order, dict[int, KeyedSums]()
        for block, whitened, moving in chunks:
            weights, columns = (
                self.curvature.whitening.scaling.row_weights(block),
                list(whitened.T.copy()),
            )
            wanted = (
                order if self.root is None and moving is not None and moving.any() else order[:1]
            )
            for k in wanted:
                totals = elimination.totals[k].take(block.absorbed[k])
                own = weights if k == order[0] or moving is None else weights * moving
                sums = keyed_sums(_cell_keys(self.key, k, block), [1 / totals, *columns], own)
                found[k] = found[k].merge(sums) if k in found else sums
        return _Cells(self.key, found, self.tolerance, self.curvature.whitening.scaling.row_weights)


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
            means = (sums[cells, -1] + np.einsum("ij,ij->i", sums[cells, 2:-1], moves)) / weights
            parts += self.weights(block) * shares * np.square(means / rest[cells])
        return parts


def _held_out(spread: Floats, moves: Floats, unidentified: Floats) -> Floats:
    """From rows of z and the residual, and the move of each one's cluster."""
    z = spread[:, :-1]
    held_out = spread[:, -1] + np.einsum("ij,ij->i", z, np.broadcast_to(moves, z.shape))
    return np.where(relies_on(z, unidentified), np.nan, held_out)


def _unpack(layout: Layout, key: str, packed: Packed) -> Block:
    keys, numbers, codes, *positions = packed
    dense, rest = numbers[: layout.dense], list(numbers[layout.dense + 1 :])
    terms = [(row, rest.pop(0) if layout.valued else None) for row in codes[: layout.terms]]
    named = dict(zip((key, POSITION), (keys, *positions), strict=False))
    weights, absorbed = rest[0] if rest else None, list(codes[layout.terms :])
    return Block(
        len(keys),
        list(dense),
        numbers[layout.dense],
        None,
        terms,
        weights,
        named,
        absorbed=absorbed,
    )


def _solve(system: Floats, right: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """The shortest solution of a semi-definite system, and its null space, orthonormal."""
    size = len(system)
    root = inverse_root(system, np.full(size, sqrt(tolerance)))
    free = root.diagonal() == 0
    solved = times(times(np.vstack([system[free], right]), root, 1), root.T, 1)
    solved[:-1] -= np.eye(size)[free]
    for i, row in enumerate(solved[:-1]):
        row /= sqrt((row**2).sum())
        solved[i + 1 :] -= times(solved[i + 1 :], row[None], 1) * row
    return solved[-1:], solved[:-1]
