"""The meat of each kind of covariance, and the sandwich around it.

Every meat is in the coordinates of a `Curvature`, where the bread is the identity, and in the
scaled response's units.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import nan
from operator import attrgetter

import numpy as np

from riskfit.arrays import Floats, mixed
from riskfit.covariance.clusters import leave_clusters_out
from riskfit.covariance.rows import ScoreSums, leave_rows_out, whitened_meat
from riskfit.linalg.algebra import orthonormal
from riskfit.passes.block import CLUSTER, SECOND_CLUSTER, Block
from riskfit.passes.partition import require_clusters
from riskfit.passes.rows import Rows
from riskfit.risk.estimate import Regret, make_regret
from riskfit.solvers.curvature import Curvature

PAIR = "pair of clusters"
ROW_KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
CLUSTER_KINDS = ("CR1", "CR3")
KINDS = ROW_KINDS + CLUSTER_KINDS
# The power of 1 - leverage that divides a squared score, where it is not HC3's 2.
_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1}


@dataclass(frozen=True, slots=True, eq=False)
class Meat:
    """Σss' over independent rows or clusters, for t statistics with these degrees of freedom.

    It says nothing along the orthonormal `unidentified` directions, which a single row or cluster
    determines. With any eliminated effects, there are `lone` such directions, and a jackknife has
    the `trace` Σ|s|² and the `fourth_powers` Σ|s|⁴. The last two are as in `ScoreSums`.
    """

    matrix: Floats
    degrees_of_freedom: int
    unidentified: Floats
    lone: int = 0
    trace: float = nan
    fourth_powers: float = nan
    largest_distance: float = 0.0
    largest_leverage: float = 0.0


def jackknife_kind(key: str | None) -> str:
    """The kind that leaves out one row, or one cluster of this key, at a time: the default."""
    return "HC3" if key is None else "CR3"


def find_meats(
    rows: Rows, curvature: Curvature, kinds: Collection[str], key: str = CLUSTER
) -> dict[str, Meat]:
    """These kinds at least: one pass gives those of rows, and one those of a key's clusters."""
    meats: dict[str, Meat] = {}
    if not set(kinds).isdisjoint(ROW_KINDS):
        sums = leave_rows_out(rows, curvature, second_power(kinds), False)
        meats |= row_meats(curvature, kinds, sums)
    if not set(kinds).isdisjoint(CLUSTER_KINDS):
        sums = leave_clusters_out(rows, curvature, key, attrgetter("sums"), ScoreSums.merge)
        meats |= cluster_meats(curvature, sums)
    return meats


def second_power(kinds: Collection[str]) -> int | None:
    """What the pass over rows needs, to give these kinds beside HC3."""
    return next((_POWERS[kind] for kind in kinds if kind in _POWERS), None)


def row_meats(curvature: Curvature, kinds: Collection[str], sums: ScoreSums) -> dict[str, Meat]:
    """HC0 is Σ(we)²zz', and HC1 is n/(n - p) times it. HC2 divides by 1 - h, HC3 by its square."""
    whitening, spare = curvature.whitening, curvature.spare_rows
    lone = _directions(sums.unidentified, whitening.rank)
    sizes, meats = (sums.lone, sums.regret, sums.regret_squares, sums.largest_distance), {}
    for kind in {*kinds, "HC3"}.intersection(ROW_KINDS):
        if kind == "classical":
            matrix = np.eye(whitening.rank) * (curvature.dispersion or sums.squares / spare)
        else:
            matrix = whitened_meat(whitening, sums.meats[int(kind != "HC3")])
            matrix *= curvature.count / spare if kind == "HC1" else 1
        meats[kind] = Meat(matrix, spare, lone[:0] if kind == "classical" else lone, *sizes)
    return meats


def cluster_meats(curvature: Curvature, sums: ScoreSums) -> dict[str, Meat]:
    """CR3 is (G - 1)/G·Σdd', and CR1 is G/(G - 1)·(n - 1)/(n - p)·Σss', on G - 1 degrees."""
    require_clusters(sums.count)
    shrink, lone = 1 - 1 / sums.count, _directions(sums.unidentified, curvature.whitening.rank)
    sizes = sums.lone, shrink * sums.regret, shrink**2 * sums.regret_squares
    largest = sums.largest_distance, sums.largest_leverage
    jackknife = Meat(shrink * sums.meats[0], sums.count - 1, lone, *sizes, *largest)
    factor = (curvature.count - 1) / curvature.spare_rows / shrink
    return {"CR1": replace(jackknife, matrix=factor * sums.meats[1]), "CR3": jackknife}


def two_way_meat(rows: Rows, curvature: Curvature, kind: str, first: Meat) -> Meat:
    """V(a) + V(b) - V(a and b), given the `first` of them. It takes two passes.

    The degrees of freedom, and CR1's factor G/(G - 1), come from the smaller count of clusters.
    The difference can be negative in some directions, and is left so: a repair would change the
    variances in every other.
    """
    paired = rows.mapped(rows.layout, _with_pairs)
    second, both = (find_meats(paired, curvature, [kind], x)[kind] for x in (SECOND_CLUSTER, PAIR))
    degrees, matrix = min(first.degrees_of_freedom, second.degrees_of_freedom), np.zeros(())
    for sign, meat in ((1, first), (1, second), (-1, both)):
        factor = (1 + 1 / degrees) / (1 + 1 / meat.degrees_of_freedom) if kind == "CR1" else 1
        matrix = matrix + sign * factor * meat.matrix
    unidentified = orthonormal(np.concatenate([first.unidentified, second.unidentified]))
    return replace(first, matrix=matrix, degrees_of_freedom=degrees, unidentified=unidentified)


def _with_pairs(block: Block) -> Block:
    pairs = mixed(mixed(block.keys[CLUSTER]) + block.keys[SECOND_CLUSTER])
    return replace(block, keys={**block.keys, PAIR: pairs})


def expected_regret(curvature: Curvature, jackknife: Meat) -> Regret:
    """tr(HV)/(2Σw), with H the Hessian of the total loss and V the jackknife's covariance.

    For its bound, any eliminated effects' part is taken to be spread evenly over them.
    """
    unit = curvature.regret_unit * curvature.whitening.scaling.response_unit**2
    own, squares = float(jackknife.matrix.trace()), float(np.square(jackknife.matrix).sum())
    if curvature.elimination:
        squares += (jackknife.trace - own) ** 2 / curvature.elimination.rank
        own = jackknife.trace
    return make_regret(own, squares, jackknife.fourth_powers, unit)


def _directions(parts: list[Floats], rank: int) -> Floats:
    return orthonormal(np.concatenate([np.zeros((0, rank)), *parts]))
