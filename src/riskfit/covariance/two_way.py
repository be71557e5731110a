"""The meat for rows that are clustered in two ways, such as by worker and by year."""

from dataclasses import replace

import numpy as np

from riskfit.covariance.meats import Meat, find_meats
from riskfit.hashing import mixed
from riskfit.linalg.algebra import orthonormal
from riskfit.passes.block import CLUSTER, SECOND_CLUSTER, Block
from riskfit.solvers.curvature import Curvature

PAIR = "pair of clusters"


def two_way_meat(curvature: Curvature, kind: str, first: Meat) -> Meat:
    """V(a) + V(b) - V(a and b), given the `first` of them. It takes two passes.

    The degrees of freedom, and CR1's factor G/(G - 1), come from the smaller count of clusters.
    The difference can be negative in some directions, and is left so: a repair would change the
    variances in every other.
    """
    paired = replace(curvature, rows=curvature.rows.mapped(curvature.rows.layout, with_pairs))
    second, both = (find_meats(paired, [kind], key)[kind] for key in (SECOND_CLUSTER, PAIR))
    degrees = min(first.degrees_of_freedom, second.degrees_of_freedom)
    a, b, overlap = (
        meat.matrix
        * ((1 + 1 / degrees) / (1 + 1 / meat.degrees_of_freedom) if kind == "CR1" else 1)
        for meat in (first, second, both)
    )
    unidentified = orthonormal(np.concatenate([first.unidentified, second.unidentified]))
    return Meat(a + b - overlap, degrees, unidentified)


def with_pairs(block: Block) -> Block:
    pairs = mixed(mixed(block.keys[CLUSTER]) + block.keys[SECOND_CLUSTER])
    return replace(block, keys={**block.keys, PAIR: pairs})
