"""Least squares on rows that come in clusters: the risk for a new cluster, and CR3 or CR1."""

from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.arrays import Floats, Keys
from riskfit.covariance.matrix import Covariance, lone_directions
from riskfit.errors import counted
from riskfit.fitting.method import Fitted, Method, require_clusters
from riskfit.fitting.squared import fit_squared, response_grid
from riskfit.holdout.clusters import ClusterJob, ClusterSums, leave_clusters_out
from riskfit.linalg.basis import Basis, relies_on
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.rows import Rows
from riskfit.risk.bands import make_bands
from riskfit.risk.estimate import Regret, make_regret, make_risk
from riskfit.risk.mean import Mean


def fit_clustered(rows: Rows, method: Method) -> Fitted:
    """CR3 is (G - 1)/G·Σdd', and CR1 is G/(G - 1)·(n - 1)/(n - p)·Σss', on G - 1 degrees."""
    by_row, first = fit_squared(rows, method)
    basis, scaling, estimate = first.basis, first.basis.scaling, by_row.estimate
    unit, grid = scaling.response_unit, response_grid(scaling, first.grid)
    mean, tolerance = first.mean * unit + float(scaling.shift[-1]), max(first.tolerance, 1e-10)
    job = ClusterJob(basis, mean, first.weight, tolerance, grid, method.for_comparison)
    sums = leave_clusters_out(rows, job)
    require_clusters(sums.clusters)

    count, shrink = estimate.checksum.count, (sums.clusters - 1) / sums.clusters
    lone, jackknife = lone_directions(sums.lone, basis.rank), shrink * sums.meats[0]
    covariance = estimate.covariance
    if method.vcov in (None, "CR3"):
        covariance = Covariance("CR3", jackknife, sums.clusters - 1, lone)
    elif method.vcov == "CR1":
        factor = (count - 1) / (count - basis.rank) / shrink
        covariance = Covariance("CR1", factor * sums.meats[1], sums.clusters - 1, lone)
    scaled = jackknife / unit**2
    regret = make_regret(
        float(scaled.trace()),
        float(np.square(scaled).sum()),
        shrink**2 * sums.fourth,
        unit**2 / first.weight,
    )
    risk = make_risk(
        method.loss,
        sums.tally,
        parameters=basis.rank - len(lone),
        training=estimate.risk.on_training,
        baseline=Mean(sums.baseline / first.weight),
        regret=regret if sums.scored else Regret(),
        clustered_rows=sums.scored,
    )
    estimate = replace(
        estimate,
        risk=risk,
        bands=make_bands(grid, sums.histogram),
        covariance=covariance,
        clusters=sums.clusters,
    )
    held_out = partial(_held_out, basis, lone, *_moves(sums))
    notes = (_lone_note(count, sums.scored),) if len(lone) else ()
    return Fitted(estimate, by_row.ranges, sums.tally, held_out, notes)


def _moves(sums: ClusterSums) -> tuple[Keys, Floats]:
    if not sums.moves:
        return np.zeros(0, np.uint64), np.zeros(0)
    keys, moves = map(np.concatenate, zip(*sums.moves, strict=True))
    order = keys.argsort()
    return keys[order], moves[order]


def _held_out(basis: Basis, lone: Floats, keys: Keys, moves: Floats, block: Block) -> Floats:
    pieces = []
    for chunk in block.chunks(basis.scaling.width):
        whitened = basis.whiten(chunk)
        z, own = whitened[:, :-1], moves[keys.searchsorted(chunk.keys[CLUSTER])]
        held_out = whitened[:, -1] + np.einsum("ij,ij->i", z, own)
        pieces.append(np.where(relies_on(z, lone), np.nan, held_out))
    return np.concatenate(pieces)


def _lone_note(count: int, scored: int) -> str:
    if not scored:
        return (
            "Every cluster has a coefficient of its own, so nothing can be predicted for a new "
            "cluster and there is no risk to report. Those coefficients have no clustered standard "
            "error; the others do. Drop that term for the risk on new clusters, or drop the "
            "cluster option for the risk on new rows of these clusters."
        )
    return (
        "Some coefficients are determined by a single cluster. They have no clustered standard "
        f"error, and the risk leaves out the {counted(count - scored, 'row')} that cannot be "
        "predicted from the other clusters."
    )
