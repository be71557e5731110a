"""A pass that refits least squares without each cluster in turn."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from math import sqrt

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Integers, Keys
from riskfit.linalg.algebra import inverse_factor, times
from riskfit.linalg.basis import Basis, relies_on
from riskfit.passes.block import CLUSTER, Block, Layout, chunk_rows
from riskfit.passes.partition import Bucket, Record, reduce_by_key, sort_keys
from riskfit.passes.rows import Rows
from riskfit.passes.runner import fold
from riskfit.risk.histogram import Grid, Histogram, histogram
from riskfit.risk.moments import LossMoments, tally_totals


@dataclass(frozen=True, slots=True)
class ClusterJob:
    """`mean` and the grid are in the response's units, and `weight` is the scaled total."""

    basis: Basis
    mean: float
    weight: float
    tolerance: float
    grid: Grid
    keep_moves: bool


@dataclass(slots=True, eq=False)
class ClusterSums:
    """Sums over clusters, of the move d in the basis without each and of its score s = Z'We.

    `tally` has a cluster's mean held-out loss for a row, over the `scored` rows that the other
    clusters can predict. `meats` are Σdd' and Σss', `fourth` is Σ|d|⁴ in scaled units, and
    `baseline` is the total loss of the other clusters' mean. `lone` holds the directions that one
    cluster alone determines.
    """

    clusters: int
    scored: int
    tally: LossMoments
    histogram: Histogram
    baseline: float
    fourth: float
    meats: Floats
    lone: list[Floats]
    moves: list[tuple[Keys, Floats]]

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        self.clusters += other.clusters
        self.scored += other.scored
        self.tally = self.tally.merge(other.tally)
        self.histogram = self.histogram.merge(other.histogram)
        self.baseline += other.baseline
        self.fourth += other.fourth
        self.meats += other.meats
        self.lone += other.lone
        self.moves += other.moves
        return self


def leave_clusters_out(rows: Rows, job: ClusterJob) -> ClusterSums:
    layout = rows.layout
    row_bytes = 8 * (layout.dense + 3) + layout.terms * (12 if layout.valued else 4)
    summarise = partial(_summarise, layout, job)
    return reduce_by_key(rows, partial(_record, layout), row_bytes, summarise, ClusterSums.merge)


def _record(layout: Layout, block: Block) -> Record:
    """Categories travel as codes: whitened, a row would be as long as the design is wide."""
    numbers = [block.values(column) for column in (*block.dense, block.response)]
    if layout.valued:
        numbers += [np.ones(block.size) if v is None else v for _, v in block.terms]
    if block.weights is not None:
        numbers.append(block.weights)
    codes = np.array([codes for codes, _ in block.terms], np.int32).reshape(-1, block.size)
    return block.keys[CLUSTER], np.array(numbers), codes


def _block(layout: Layout, record: Record) -> Block:
    keys, numbers, codes = record
    dense, rest = numbers[: layout.dense], list(numbers[layout.dense + 1 :])
    terms = [(row, rest.pop(0) if layout.valued else None) for row in codes]
    weights = rest[0] if rest else None
    return Block(
        len(keys), list(dense), numbers[layout.dense], None, terms, weights, {CLUSTER: keys}
    )


def _summarise(layout: Layout, job: ClusterJob, bucket: Bucket) -> ClusterSums:
    if len(bucket) > 1:
        return _one_large(job, lambda: (_block(layout, record) for record in bucket))
    block = _block(layout, *bucket)
    order, bounds = sort_keys(block.keys[CLUSTER])
    total = fold(ClusterSums.merge, _in_chunks(job, block.select(order), bounds))
    assert total is not None
    return total


def _in_chunks(job: ClusterJob, block: Block, bounds: Integers) -> Iterator[ClusterSums]:
    step, start = chunk_rows(job.basis.scaling.width), 0
    while start < len(bounds) - 1:
        stop = max(int(bounds.searchsorted(bounds[start] + step, "right")) - 1, start + 1)
        piece = block.between(int(bounds[start]), int(bounds[stop]))
        if piece.size > 4 * step:
            yield _one_large(job, partial(list, [piece]))
        else:
            yield _whole(job, piece, bounds[start : stop + 1] - bounds[start])
        start = stop


def _whole(job: ClusterJob, block: Block, bounds: Integers) -> ClusterSums:
    rank, weights = job.basis.rank, job.basis.scaling.weights(block)
    whitened, held_out = job.basis.whiten(block), np.empty(block.size)
    (moves, scores), lone = np.zeros((2, len(bounds) - 1, rank)), np.zeros((rank, rank))
    found = _native.leave_clusters_out(
        whitened, weights, bounds, job.tolerance, moves, scores, held_out, lone
    )
    values, counts = _row_values(job, block, whitened, held_out)
    totals = np.add.reduceat(values, bounds[:-1], axis=1)
    return _sums(
        job, block.keys[CLUSTER][bounds[:-1]], totals, counts, moves, scores, lone[:found].copy()
    )


def _one_large(job: ClusterJob, blocks: Callable[[], Iterable[Block]]) -> ClusterSums:
    """Two passes over one cluster: its cross-products, and then its held-out residuals."""
    basis, rank = job.basis, job.basis.rank

    def chunks() -> Iterator[tuple[Block, Floats]]:
        pieces = (chunk for block in blocks() for chunk in block.chunks(basis.scaling.width))
        return ((piece, basis.whiten(piece)) for piece in pieces)

    gram = np.zeros((rank + 1, rank + 1))
    for block, whitened in chunks():
        weights = basis.scaling.weights(block)
        columns = whitened.T if weights is None else whitened.T * np.sqrt(weights)
        gram += times(columns, columns, 1)
    score = gram[-1:, :-1]
    move, lone = _solve(np.eye(rank) - gram[:-1, :-1], score, job.tolerance)
    totals, counts = np.zeros((6, 1)), histogram(job.grid, np.empty(0), np.empty(0))
    for block, whitened in chunks():
        held_out = whitened[:, -1] + times(whitened[:, :-1], move, 1)[:, 0]
        held_out[relies_on(whitened[:, :-1], lone)] = np.nan
        values, more = _row_values(job, block, whitened, held_out)
        totals, counts = totals + values.sum(axis=1, keepdims=True), counts.merge(more)
    return _sums(job, block.keys[CLUSTER][:1].copy(), totals, counts, move, score, lone)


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


def _row_values(
    job: ClusterJob, block: Block, whitened: Floats, held_out: Floats
) -> tuple[Floats, Histogram]:
    response, weights = block.values(block.response), job.basis.scaling.weights(block)
    values = np.empty((6, block.size))
    values[0] = values[1] = held_out == held_out
    values[2] = np.where(values[0], held_out, 0) ** 2
    values[3], values[4] = 1, response - job.mean
    values[5] = values[4] ** 2
    if weights is not None:
        values[1:] *= weights
    return values, histogram(job.grid, response - whitened[:, -1], held_out)


def _sums(
    job: ClusterJob,
    keys: Keys,
    totals: Floats,
    counts: Histogram,
    moves: Floats,
    scores: Floats,
    lone: Floats,
) -> ClusterSums:
    scored, scored_weight, loss, weight, deviation, squares = totals
    # Without a cluster, the mean moves away from it by this much.
    away = deviation / np.maximum(job.weight - weight, 1e-15 * job.weight)
    lengths = np.einsum("ij,ij->i", moves, moves) / job.basis.scaling.response_unit**2
    return ClusterSums(
        len(keys),
        int(scored.sum()),
        tally_totals(np.array([scored_weight, loss])),
        counts,
        float((squares + away * (2 * deviation + away * weight)).sum()),
        float((lengths**2).sum()),
        np.array([times(moves.T, moves.T, 1), times(scores.T, scores.T, 1)]),
        [lone] if len(lone) else [],
        [(keys, moves)] if job.keep_moves else [],
    )
