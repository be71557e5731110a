"""The meat of each kind of covariance, and the sandwich around it.

Every meat is in the coordinates of a `Curvature`, where the bread is the identity, and in the
scaled response's units.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from math import nan

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.clusters import ClusterSums, cluster_sums, leave_clusters_out
from riskfit.covariance.matrix import Covariance
from riskfit.covariance.rows import ResponseScales, RowSums, leave_rows_out, whitened_meat
from riskfit.linalg.algebra import orthonormal, sandwich, times
from riskfit.passes.partition import require_clusters
from riskfit.risk.estimate import Regret, make_regret
from riskfit.solvers.curvature import Curvature

ROW_KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
CLUSTER_KINDS = ("CR1", "CR3")
KINDS = ROW_KINDS + CLUSTER_KINDS
# The power of 1 - leverage that divides a squared score, where it is not HC3's 2.
_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1}


@dataclass(frozen=True, slots=True, eq=False)
class Meat:
    """Σss' over independent rows or clusters, for t statistics with these degrees of freedom.

    It says nothing along the orthonormal `unidentified` directions, which a single row or cluster
    determines. A jackknife has Σ|s|⁴ too.
    """

    matrix: Floats
    degrees_of_freedom: int
    unidentified: Floats
    fourth_powers: float = nan


def jackknife_kind(key: str | None) -> str:
    """The kind that leaves out one row, or one cluster of this key, at a time: the default."""
    return "HC3" if key is None else "CR3"


def find_meats(curvature: Curvature, kinds: Collection[str], key: str | None) -> dict[str, Meat]:
    """These kinds at least, from one pass for those of rows and one for those of clusters."""
    meats: dict[str, Meat] = {}
    if not set(kinds).isdisjoint(ROW_KINDS):
        sums = leave_rows_out(curvature, second_power(kinds), ResponseScales())
        meats |= row_meats(curvature, kinds, sums)
    if key is not None:
        summarise = partial(cluster_sums, curvature.whitening.scaling.response_unit)
        meats |= cluster_meats(
            curvature, leave_clusters_out(curvature, key, summarise, ClusterSums.merge)
        )
    return meats


def second_power(kinds: Collection[str]) -> int | None:
    """What the pass over rows needs, to give these kinds beside HC3."""
    return next((_POWERS[kind] for kind in kinds if kind in _POWERS), None)


def row_meats(curvature: Curvature, kinds: Collection[str], sums: RowSums) -> dict[str, Meat]:
    """HC0 is Σ(we)²zz', and HC1 is n/(n - p) times it. HC2 divides by 1 - h, HC3 by its square."""
    whitening, count, threads = (
        curvature.whitening,
        curvature.rows.count,
        curvature.rows.runner.threads,
    )
    spare, unidentified = curvature.spare_rows, _unit_rows(sums.unidentified, whitening.rank)
    meats = {}
    for kind in set(kinds).intersection(ROW_KINDS):
        if kind == "classical":
            dispersion = curvature.dispersion or sums.squares / spare
            meats[kind] = Meat(np.eye(whitening.rank) * dispersion, spare, unidentified[:0])
        else:
            matrix = whitened_meat(whitening, sums.meats[int(kind != "HC3")], threads)
            factor = count / spare if kind == "HC1" else 1
            meats[kind] = Meat(matrix * factor, spare, unidentified, sums.regret_squares)
    return meats


def cluster_meats(curvature: Curvature, sums: ClusterSums) -> dict[str, Meat]:
    """CR3 is (G - 1)/G·Σdd', and CR1 is G/(G - 1)·(n - 1)/(n - p)·Σss', on G - 1 degrees."""
    require_clusters(sums.count)
    count, rank, shrink = curvature.rows.count, curvature.whitening.rank, 1 - 1 / sums.count
    unidentified, factor = (
        _unit_rows(sums.unidentified, rank),
        (count - 1) / curvature.spare_rows / shrink,
    )
    return {
        "CR1": Meat(factor * sums.scores, sums.count - 1, unidentified),
        "CR3": Meat(
            shrink * sums.moves, sums.count - 1, unidentified, shrink**2 * sums.fourth_powers
        ),
    }


def make_covariance(curvature: Curvature, kind: str, meat: Meat) -> Covariance:
    """Bread, meat and bread, in the design's least-squares whitening and the response's units."""
    matrix, unidentified, bread = meat.matrix, meat.unidentified, curvature.loadings
    if curvature.prior is not None and kind != "classical":
        # What a penalty's bias adds, on average over its prior. The classical kind has it already.
        whitening = curvature.whitening
        factor = whitening.map[0, whitening.kept]
        matrix = matrix + sandwich(factor, curvature.prior, curvature.rows.runner.threads)
    if bread is not None:
        threads = curvature.rows.runner.threads
        matrix = sandwich(bread, matrix, threads)
        unidentified = orthonormal(
            np.concatenate([times(unidentified, bread, threads), curvature.flat])
        )
    matrix = matrix * curvature.whitening.scaling.response_unit**2
    return Covariance(kind, matrix, meat.degrees_of_freedom, unidentified)


def expected_regret(curvature: Curvature, jackknife: Meat) -> Regret:
    """tr(HV)/(2Σw), with H the Hessian of the total loss and V the jackknife's covariance."""
    unit = curvature.regret_unit * curvature.whitening.scaling.response_unit**2
    matrix = jackknife.matrix
    return make_regret(
        float(matrix.trace()), float(np.square(matrix).sum()), jackknife.fourth_powers, unit
    )


def _unit_rows(parts: list[Floats], rank: int) -> Floats:
    """Different rows' or clusters' directions are orthogonal already, so they need only scaling."""
    directions = np.concatenate([np.zeros((0, rank)), *parts])
    lengths: Floats = np.sqrt(np.square(directions).sum(axis=1, keepdims=True))
    return directions / lengths
