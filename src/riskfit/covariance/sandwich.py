"""Standard errors, regret and one-step held-out residuals for a loss with a curvature.

With ψ the loss's slope, the bread is H = Σwψ'zz' and the meat is Σss', where s is a row's wψz or
a cluster's sum of them. Then V = H⁻¹(Σss')H⁻¹, and the expected regret is tr(HV)/(2Σw).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import exp, inf, pi, sqrt
from operator import iadd
from typing import TypeAlias

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.matrix import Covariance
from riskfit.distributions import critical
from riskfit.linalg.algebra import sandwich, times
from riskfit.linalg.basis import Basis
from riskfit.losses import Smooth
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.folds import Folds
from riskfit.passes.partition import Bucket, Record, reduce_by_key, sort_keys
from riskfit.risk.estimate import Regret, make_regret
from riskfit.solvers.coordinates import Axes, Panel, inverse_root, join, null_steps
from riskfit.solvers.sketch import QuantileSketch
from riskfit.solvers.sweep import NOISE, Sweep

# ψ and ψ' of each residual.
Slopes: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
LONE = 1e-10


def smooth_slopes(loss: Smooth, residuals: Floats) -> tuple[Floats, Floats]:
    with np.errstate(all="ignore"):
        return loss.derivative(residuals), np.nan_to_num(loss.curvature(residuals), posinf=0)


def quantile_slopes(
    level: float, bandwidth: float, noise: float, residuals: Floats
) -> tuple[Floats, Floats]:
    """Powell's estimate: the kink's curvature is spread over a normal density.

    The rows that the fit was drawn through would inflate that density, so they count for little.
    """
    sizes = np.abs(residuals)
    slopes, exact = np.where(residuals < 0, level - 1, level), sizes <= noise
    densities = np.exp(-0.5 * np.square(np.minimum(sizes, 20 * bandwidth) / bandwidth))
    slopes[exact], densities[exact] = sqrt(level * (1 - level)), 0.1
    return slopes, densities / (bandwidth * sqrt(2 * pi))


def density_bandwidth(residuals: QuantileSketch, count: int) -> tuple[float, float]:
    """Half the span of the residuals within Hall and Sheather's share of 0, and that share."""
    level = min(max(residuals.share_negative(), 1e-9), 1 - 1e-9)
    z = critical(abs(2 * level - 1), inf)
    share = (1.96**2 * 1.5 * exp(-z * z) / (2 * pi) / (2 * z * z + 1) / count) ** (1 / 3)
    share = min(share, 0.12, 0.9 * level, 0.9 * (1 - level))
    low, high = residuals.quantiles(np.array([level - share, level + share]))
    return float(high - low) / 2, share


@dataclass(frozen=True, slots=True, eq=False)
class Influence:
    """How the fit at `step` answers to each row. `metric` gives q = z'H⁻¹z."""

    axes: Axes
    folds: Folds
    step: Floats
    slopes: Slopes
    metric: Basis

    def terms(self, panel: Panel) -> tuple[Floats, Floats, Floats, Floats]:
        """r, wψ, q, and the one-step move wψq/(1 - wψ'q), which is NaN at a leverage of 1."""
        residuals = self.axes.left(panel, self.step)
        slopes, curvatures = self.slopes(residuals)
        scores, lengths = panel.weights * slopes, self.axes.lengths(panel, self.metric)
        rest = 1 - panel.weights * curvatures * lengths
        moves = np.where(rest > LONE, scores * lengths / np.maximum(rest, LONE), np.inf)
        moves[panel.weights * panel.distances > 1 - LONE] = np.nan
        return residuals, scores, lengths, moves

    def held_out(self, block: Block) -> Floats:
        terms = map(self.terms, self.axes.panels(self.folds, block))
        return np.concatenate([residuals + moves for residuals, _, _, moves in terms])


@dataclass(frozen=True, slots=True, eq=False)
class Sandwich:
    """`move` is the furthest that leaving out a row moves its own prediction, by one step."""

    covariance: Covariance
    regret: Regret
    influence: Influence
    move: float


def make_sandwich(
    sweep: Sweep, step: Floats, slopes: Slopes, times_loss: int = 1
) -> Sandwich | None:
    """A row's s is divided by 1 - its least-squares leverage, and clusters have CR1's factor.

    The regret is for `times_loss` times the loss that has these slopes.
    """
    axes, clusters, rank = sweep.axes, sweep.folds.clusters, sweep.axes.rank
    threads = sweep.rows.runner.threads
    bread = axes.completed(sweep.reduce(partial(_bread, axes, step, slopes), iadd))
    unit = float(bread.diagonal().max())
    if not 0 < unit < np.inf:
        return None
    root = inverse_root(bread / unit, np.full(rank, NOISE)) / sqrt(unit)
    influence = Influence(axes, sweep.folds, step, slopes, axes.metric(root))
    open_steps = [null_steps(bread, root)]
    if clusters is None:
        meat, fourth, move, lone = sweep.reduce(partial(_row_meat, influence), _merge_rows)
        meat, kind, freedom = axes.completed(meat), "sandwich", sweep.count - rank
    else:
        factor = clusters / (clusters - 1) * (sweep.count - 1) / (sweep.count - rank)
        summarise = partial(_cluster_meat, axes, root, factor)
        record = partial(_record, influence)
        meat, fourth = reduce_by_key(sweep.rows, record, sweep.row_bytes, summarise, _merge_pairs)
        kind, freedom, move, lone = "CR1", clusters - 1, np.inf, []
        open_steps += [gaps.steps for gaps in sweep.gaps]
    # The Hessian is the identity in these coordinates, so the regret needs only their meat.
    meat = sandwich(root, meat, threads)
    scale = float(meat.trace()) or 1.0
    if not np.isfinite(meat).all():
        return None
    regret = make_regret(
        float(meat.trace()) / scale,
        float(np.square(meat / scale).sum()),
        (fourth / scale) ** 2,
        times_loss * scale / (2 * sweep.outline.weight),
    )
    gram = axes.completed(sweep.reduce(partial(_gram, axes), iadd)) if axes.coded else np.eye(rank)
    loadings = axes.whitened(times(root, gram, threads)).T
    unknown = axes.whitened(np.concatenate([times(np.concatenate(open_steps), gram, 1), *lone]))
    covariance = Covariance(kind, sandwich(loadings, meat, threads), freedom, _orthonormal(unknown))
    return Sandwich(
        covariance, regret, influence, move if len(unknown) == sum(map(len, lone)) else np.inf
    )


def _orthonormal(vectors: Floats) -> Floats:
    if not len(vectors):
        return vectors
    vectors = vectors / np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    root = inverse_root(times(vectors, vectors, 1), np.full(len(vectors), 1e-5))
    return times(root[root.diagonal() != 0], vectors.T, 1)


def _bread(axes: Axes, step: Floats, slopes: Slopes, panel: Panel) -> Floats:
    return axes.gram(panel, panel.weights * slopes(axes.left(panel, step))[1])


def _gram(axes: Axes, panel: Panel) -> Floats:
    return axes.gram(panel, panel.weights)


_RowMeat: TypeAlias = tuple[Floats, float, float, list[Floats]]


def _row_meat(influence: Influence, panel: Panel) -> _RowMeat:
    """The meat, the length of the rows' s'H⁻¹s, the largest move, and z for a leverage of 1."""
    axes, (_, scores, lengths, moves) = influence.axes, influence.terms(panel)
    lone, rest = np.isnan(moves), 1 - panel.weights * panel.distances
    squares = np.square(scores / np.where(lone, np.inf, rest))
    rows = [axes.written(panel.select(lone.nonzero()[0]))] if lone.any() else []
    move = float(np.fmax.reduce(np.abs(moves), initial=0))
    return axes.gram(panel, squares), _length(squares * lengths), move, rows


def _length(values: Floats) -> float:
    largest = float(np.abs(values).max()) or 1.0
    return largest * sqrt(np.square(values / largest).sum())


def _merge_rows(a: _RowMeat, b: _RowMeat) -> _RowMeat:
    return a[0] + b[0], float(np.hypot(a[1], b[1])), max(a[2], b[2]), a[3] + b[3]


def _merge_pairs(a: tuple[Floats, float], b: tuple[Floats, float]) -> tuple[Floats, float]:
    return a[0] + b[0], float(np.hypot(a[1], b[1]))


def _record(influence: Influence, block: Block) -> Record:
    """The rows, with wψ for their weights."""
    axes = influence.axes
    panel = join(list(axes.panels(influence.folds, block)))
    slopes = influence.slopes(axes.left(panel, influence.step))[0]
    return block.keys[CLUSTER], *panel._replace(weights=panel.weights * slopes)


def _cluster_meat(axes: Axes, root: Floats, factor: float, bucket: Bucket) -> tuple[Floats, float]:
    total = np.zeros((axes.rank, axes.rank)), 0.0
    for sums in _cluster_sums(axes, bucket):
        shares = factor * np.square(times(sums, root, 1)).sum(axis=1)
        total = _merge_pairs(total, (factor * times(sums.T, sums.T, 1), _length(shares)))
    return total


def _cluster_sums(axes: Axes, bucket: Bucket) -> Iterator[Floats]:
    """s for a few clusters at a time."""
    panels = ((keys, Panel(*arrays)) for keys, *arrays in bucket)
    if len(bucket) > 1:
        yield np.sum([axes.sums(panel, panel.weights) for _, panel in panels], axis=0)[None]
        return
    ((keys, panel),) = panels
    order, bounds = sort_keys(keys)
    cuts = [*range(0, len(bounds) - 1, max((1 << 20) // axes.rank, 1)), len(bounds) - 1]
    for first, last in pairwise(cuts):
        own = panel.select(order[bounds[first] : bounds[last]])
        groups = np.arange(last - first).repeat(np.diff(bounds[first : last + 1]))
        yield axes.grouped(own, own.weights, groups, last - first)
