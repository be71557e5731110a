"""A fit's covariance of any kind: its meat, what its penalties' bias adds, and the bread around them."""

from collections.abc import Mapping
from functools import partial
from math import inf

import numpy as np

from riskfit.arrays import Codes, Floats, Integers
from riskfit.covariance.matrix import Covariance
from riskfit.covariance.meats import Meat, find_meats, two_way_meat
from riskfit.covariance.small_sample import recounted
from riskfit.linalg.algebra import orthonormal, sandwich
from riskfit.losses import Family
from riskfit.passes.block import CLUSTER, SECOND_CLUSTER, Block
from riskfit.passes.levels import SEVERAL, group_numbers, sole_groups
from riskfit.passes.rows import Rows
from riskfit.solvers.further_levels import level_products
from riskfit.solvers.solution import Solution


def find_covariance(
    rows: Rows, solution: Solution, kind: str, clusters: int, meats: Mapping[str, Meat]
) -> Covariance:
    """In the solution's whitening, where the bread is the identity, and the response's units.

    The rows have so many `clusters` keys. `meats` are those that the hold-out found on its way.
    """
    curvature, whitening, loss = solution.curvature, solution.whitening, solution.loss
    assert curvature and whitening
    meat = meats.get(kind) or find_meats(rows, curvature, [kind])[kind]
    if two_way := clusters == 2 and kind.startswith("CR"):
        meat = two_way_meat(rows, curvature, kind, meat)
    meat = recounted(meat, kind, rows, solution, (CLUSTER, SECOND_CLUSTER)[: 1 + two_way])
    matrix, degrees = meat.matrix, float(meat.degrees_of_freedom)
    if kind == "classical":
        degrees = inf if isinstance(loss, Family) and loss.dispersion else degrees
    elif solution.smooths:
        # The classical kind has the bias already.
        prior = _prior(rows, solution, kind.startswith("CR"))
        matrix = matrix + sandwich(whitening.map[0, whitening.kept], prior, rows.runner.threads)
    unidentified = orthonormal(np.concatenate([meat.unidentified, curvature.flat]))
    return Covariance(kind, matrix * whitening.scaling.response_unit**2, degrees, unidentified)


def _prior(rows: Rows, solution: Solution, clustered: bool) -> Floats:
    """The penalties times the dispersion, in the kernels' order: their bias's variance over its prior.

    A pooled level within one cluster is left out, since the cluster's score has its variance.
    """
    fit, within = solution.fit, solution.curvature.within if solution.curvature else None
    structure, width = fit.objective.structure, rows.layout.width
    strengths = fit.objective.strengths / fit.system.stiffness
    prior = structure.add_penalties(np.zeros((width, width)), strengths)
    pools = [term for term in structure.coded_terms if term.kind == "pool"]
    sizes = [width, *(len(rows.layout.absorbed[k]) for k in structure.pooled)]
    shared = [np.ones(size, bool) for size in sizes]
    if clustered and (pools or structure.pooled):
        found = sole_groups(rows, sizes, partial(_clusters_by_level, structure.pooled))
        shared = [own == SEVERAL for own in found]
    for term in pools:
        prior[term.columns, term.columns] *= np.outer(*[shared[0][term.columns]] * 2)
    for k, own in zip(structure.pooled, shared[1:], strict=True):
        assert within
        effects = np.zeros((len(own), within.scaling.width))
        effects[:, 1:] = within.tables[k] * within.scaling.scale
        effects = effects[:, within.places]
        prior += level_products(effects, effects, own * structure.level_strengths(strengths)[k])
    return prior * fit.dispersion


def _clusters_by_level(pooled: list[int], block: Block) -> list[tuple[Codes, Integers]]:
    """For the indicator columns together, and then for each eliminated pooled category."""
    clusters = group_numbers(block.keys[CLUSTER])
    codes = np.ravel([own for own, values in block.terms if values is None]).astype(np.int32)
    coded = codes[codes >= 0], np.resize(clusters, len(codes))[codes >= 0]
    return [coded, *((block.absorbed[k], clusters) for k in pooled)]
