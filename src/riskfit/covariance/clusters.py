"""A pass that leaves out each cluster of a weighted least-squares problem in turn."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from math import sqrt
from typing import NamedTuple, TypeVar

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Integers, Keys
from riskfit.linalg.algebra import inverse_factor, times
from riskfit.linalg.whitening import Whitening, relies_on
from riskfit.passes.block import Block, Layout, chunk_rows
from riskfit.passes.partition import Bucket, Packed, reduce_by_key, sort_keys
from riskfit.passes.runner import Merge
from riskfit.solvers.curvature import Curvature

Summary = TypeVar("Summary")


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

    Leaving the cluster out takes d from the whitened coefficients. `unidentified` are the
    directions that one cluster alone determines. `rows` come in several blocks only if they are a
    single cluster's.
    """

    keys: Keys
    scores: Floats
    moves: Floats
    unidentified: Floats
    rows: Iterable[HeldOutRows]


@dataclass(slots=True, eq=False)
class ClusterSums:
    """Over `count` clusters: Σdd', Σss', Σ|d|⁴ in scaled units, and the unidentified directions."""

    count: int
    moves: Floats
    scores: Floats
    fourth_powers: float
    unidentified: list[Floats]

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        self.count += other.count
        self.moves += other.moves
        self.scores += other.scores
        self.fourth_powers += other.fourth_powers
        self.unidentified += other.unidentified
        return self


def cluster_sums(unit: float, clusters: LeftOut) -> ClusterSums:
    """`unit` is the scaled response's."""
    moves, scores = clusters.moves.T / unit, clusters.scores.T / unit
    return ClusterSums(
        len(clusters.keys),
        times(moves, moves, 1),
        times(scores, scores, 1),
        float(np.square(np.einsum("ji,ji->i", moves, moves)).sum()),
        [clusters.unidentified] if len(clusters.unidentified) else [],
    )


def leave_clusters_out(
    curvature: Curvature, key: str, summarise: Callable[[LeftOut], Summary], merge: Merge[Summary]
) -> Summary:
    """Partition the rows by a key, and summarise their clusters, some at a time."""
    layout, tolerance = curvature.rows.layout, max(curvature.tolerance, 1e-10)
    row_bytes = 8 * (layout.dense + 3) + layout.terms * (12 if layout.valued else 4)
    work = partial(_summarise, layout, key, curvature.whitening, tolerance, summarise, merge)
    return reduce_by_key(curvature.rows, partial(_pack, layout, key), row_bytes, work, merge)


def _pack(layout: Layout, key: str, block: Block) -> Packed:
    """Categories travel as codes: whitened, a row would be as long as the design is wide."""
    numbers = [block.values(column) for column in (*block.dense, block.response)]
    if layout.valued:
        numbers += [np.ones(block.size) if v is None else v for _, v in block.terms]
    if block.weights is not None:
        numbers.append(block.weights)
    codes = np.array([codes for codes, _ in block.terms], np.int32).reshape(-1, block.size)
    return block.keys[key], np.array(numbers), codes


def _unpack(layout: Layout, key: str, packed: Packed) -> Block:
    keys, numbers, codes = packed
    dense, rest = numbers[: layout.dense], list(numbers[layout.dense + 1 :])
    terms = [(row, rest.pop(0) if layout.valued else None) for row in codes]
    weights = rest[0] if rest else None
    return Block(len(keys), list(dense), numbers[layout.dense], None, terms, weights, {key: keys})


def _summarise(
    layout: Layout,
    key: str,
    whitening: Whitening,
    tolerance: float,
    summarise: Callable[[LeftOut], Summary],
    merge: Merge[Summary],
    bucket: Bucket,
) -> Summary:
    blocks = partial(map, partial(_unpack, layout, key), bucket)
    if len(bucket) > 1:
        return summarise(_one_large(key, whitening, tolerance, blocks))
    return reduce(merge, map(summarise, _in_chunks(key, whitening, tolerance, *blocks())))


def _in_chunks(key: str, whitening: Whitening, tolerance: float, block: Block) -> Iterator[LeftOut]:
    order, bounds = sort_keys(block.keys[key])
    block, step, start = block.select(order), chunk_rows(whitening.scaling.width), 0
    while start < len(bounds) - 1:
        stop = max(int(bounds.searchsorted(bounds[start] + step, "right")) - 1, start + 1)
        chunk = block.between(int(bounds[start]), int(bounds[stop]))
        if chunk.size > 4 * step:
            yield _one_large(key, whitening, tolerance, partial(list, [chunk]))
        else:
            yield _several(
                key, whitening, tolerance, chunk, bounds[start : stop + 1] - bounds[start]
            )
        start = stop


def _several(
    key: str, whitening: Whitening, tolerance: float, block: Block, bounds: Integers
) -> LeftOut:
    rank, weights = whitening.rank, whitening.scaling.weights(block)
    whitened, held_out = whitening.whiten(block), np.empty(block.size)
    (moves, scores), directions = np.zeros((2, len(bounds) - 1, rank)), np.zeros((rank, rank))
    found = _native.leave_clusters_out(
        whitened, weights, bounds, tolerance, moves, scores, held_out, directions
    )
    rows = HeldOutRows(block, bounds[:-1], whitened[:, -1], held_out)
    return LeftOut(block.keys[key][bounds[:-1]], scores, moves, directions[:found].copy(), [rows])


def _one_large(
    key: str, whitening: Whitening, tolerance: float, blocks: Callable[[], Iterable[Block]]
) -> LeftOut:
    """One pass over a cluster for its cross-products, and another if its rows are wanted."""

    def chunks() -> Iterator[tuple[Block, Floats]]:
        short = (chunk for block in blocks() for chunk in block.chunks(whitening.scaling.width))
        return ((chunk, whitening.whiten(chunk)) for chunk in short)

    def rows() -> Iterator[HeldOutRows]:
        for block, whitened in chunks():
            held_out = whitened[:, -1] + times(whitened[:, :-1], move, 1)[:, 0]
            held_out[relies_on(whitened[:, :-1], unidentified)] = np.nan
            yield HeldOutRows(block, np.zeros(1, np.int64), whitened[:, -1], held_out)

    gram = np.zeros((whitening.rank + 1, whitening.rank + 1))
    for block, whitened in chunks():
        weights = whitening.scaling.weights(block)
        columns = whitened.T if weights is None else whitened.T * np.sqrt(weights)
        gram += times(columns, columns, 1)
    score = gram[-1:, :-1]
    move, unidentified = _solve(np.eye(whitening.rank) - gram[:-1, :-1], score, tolerance)
    return LeftOut(block.keys[key][:1].copy(), score, move, unidentified, rows())


def _solve(system: Floats, right: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """The shortest solution of a semi-definite system, and its null space, orthonormal."""
    size = len(system)
    root = inverse_factor(np.array([system, 0 * system]), np.full(size, sqrt(tolerance)), 0)[0][0]
    free = root.diagonal() == 0
    solved = times(times(np.vstack([system[free], right]), root, 1), root.T, 1)
    solved[:-1] -= np.eye(size)[free]
    for i, row in enumerate(solved[:-1]):
        row /= sqrt((row**2).sum())
        solved[i + 1 :] -= times(solved[i + 1 :], row[None], 1) * row
    return solved[-1:], solved[:-1]
