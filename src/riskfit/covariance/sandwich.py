"""A fit's covariance of any kind: its meat, its penalties' bias, and the bread around them.

The effects are the absorbed categories and the terms of categories alone, which are treated alike.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from math import inf, prod
from operator import add

import numpy as np

from riskfit.arrays import Codes, Floats, Integers, Keys, Mask, mixed
from riskfit.covariance.matrix import Covariance, EffectErrors
from riskfit.covariance.meats import CLUSTER_KINDS, Meat, find_meats, two_way_meat
from riskfit.errors import RiskfitError
from riskfit.linalg.algebra import orthonormal, sandwich, times
from riskfit.losses import Family
from riskfit.passes.block import CLUSTER, PERIOD, SECOND_CLUSTER, Block, Effects
from riskfit.passes.levels import SEVERAL, group_numbers, level_totals, sole_groups
from riskfit.passes.nesting import NESTINGS, counts_without_singletons, is_singleton, nested_smooths
from riskfit.passes.partition import reduce_cluster_sums, require_clusters
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.solvers.curvature import Curvature
from riskfit.solvers.further_levels import level_products
from riskfit.solvers.solution import Solution
from riskfit.threads import one_blas_thread

CELL = "level and cluster"


def recounted(meat: Meat, kind: str, rows: Rows, solution: Solution, keys: Sequence[str]) -> Meat:
    """The meat with fixest's factor, in place of one that counts every row and parameter.

    HC1's is n/(n - p), and CR1's G/(G - 1)·(n - 1)/(n - K). Singletons count in none of n, p, G and
    K. K counts the other coefficients, a constant, and all but one level of each category that is
    not nested in the clusters of any of the `keys`. G is the smaller count of those.
    """
    layout, curvature = rows.layout, solution.curvature
    absorbed = None in layout.pooled
    if kind not in ("HC1", "CR1") or not curvature or not (absorbed or layout.effects):
        return meat
    view = _all_absorbed(rows) if layout.effects or any(layout.pooled) else rows
    counts = view.once(counts_without_singletons)
    count = int(counts[0].sum())
    if kind == "HC1":
        return replace(meat, matrix=meat.matrix * (count or rows.count) / rows.count)
    nested = np.any([view.once(NESTINGS[key]).absorbed for key in keys], axis=0)
    if count == rows.count and not (absorbed or nested.any()):
        return meat

    clusters = before = meat.degrees_of_freedom + 1
    if count < rows.count:
        find = partial(_clusters, keys, [own == 0 for own in counts])
        clusters = min(map(len, view.reduce(find, merge_each(*[np.union1d] * len(keys)))))
        require_clusters(clusters)
    columns = np.unique([i for effects in layout.effects for i in effects.columns]).astype(int)
    pooled = sum(len(layout.absorbed[k]) for k, label in enumerate(layout.pooled) if label)
    rank = solution.absorbed_rank - pooled if absorbed else layout.intercept
    rank = max(rank + int((~solution.aliased[columns]).sum()), *map(len, counts))
    levels = np.array([np.count_nonzero(own) - 1 for own in counts])
    parameters = curvature.parameters - rank + 1 + levels[~nested].sum()
    if count <= parameters:
        raise RiskfitError(
            f"CR1 counts {parameters:,.0f} parameters, and only {count:,} rows are not singletons. "
            "Use vcov='CR3', which needs no such count."
        )
    factor = clusters / (clusters - 1) * (count - 1) / (count - parameters)
    factor /= before / (before - 1) * (rows.count - 1) / curvature.spare_rows
    return replace(meat, matrix=factor * meat.matrix, degrees_of_freedom=clusters - 1)


def _all_absorbed(rows: Rows) -> Rows:
    """The same rows, as if the terms of categories alone stood after the '|'. It takes a pass."""
    layout, effects = rows.layout, rows.layout.effects
    counts = rows.reduce(partial(_cell_counts, effects), merge_each(*[add] * len(effects)))
    kept = [k for k, label in enumerate(layout.pooled) if label is None]
    lookups = {x: (n > 0).cumsum(0, np.int32) - 1 for x, n in zip(effects, counts, strict=True)}
    absorbed = (*(layout.absorbed[k] for k in kept), *(own[own > 0] for own in counts))
    layout = replace(layout, absorbed=absorbed, pooled=(None,) * len(absorbed))
    return rows.mapped(layout, partial(_absorb, lookups, kept))


def _cells(effects: Effects, block: Block) -> Integers:
    levels = [block.levels[i] for i in effects.places]
    return np.asarray(np.ravel_multi_index(levels, effects.sizes))


def _cell_counts(effects: Sequence[Effects], block: Block) -> tuple[Integers, ...]:
    return tuple(np.bincount(_cells(own, block), minlength=prod(own.sizes)) for own in effects)


def _absorb(lookups: Mapping[Effects, Codes], kept: list[int], block: Block) -> Block:
    codes = (lookup[_cells(own, block)] for own, lookup in lookups.items())
    return replace(block, absorbed=[*(block.absorbed[k] for k in kept), *codes])


def _clusters(keys: Sequence[str], emptied: Sequence[Mask], block: Block) -> tuple[Keys, ...]:
    """Each key's clusters that have a row which is no singleton."""
    return tuple(np.unique(block.keys[key][~is_singleton(emptied, block)]) for key in keys)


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
    keys = (CLUSTER, SECOND_CLUSTER)[: (kind in CLUSTER_KINDS) + two_way]
    meat = recounted(meat, kind, rows, solution, keys)
    matrix, degrees = meat.matrix, float(meat.degrees_of_freedom)
    if kind == "classical":
        degrees = inf if isinstance(loss, Family) and loss.dispersion else degrees
    elif solution.smooths:
        # The classical kind has the bias already.
        matrix = _with_bias(matrix, rows, solution, keys)
    unidentified = orthonormal(np.concatenate([meat.unidentified, curvature.flat]))
    matrix = matrix * whitening.scaling.response_unit**2
    effects = _effect_errors(rows, solution, kind, keys, degrees)
    return Covariance(kind, matrix, degrees, unidentified, effects)


def _effect_errors(
    rows: Rows, solution: Solution, kind: str, keys: Sequence[str], degrees: float
) -> EffectErrors | None:
    """A pooled level of weight W has the share W/(W + λ) and the variance (S + λσ²)/(W + λ)².

    S is Wσ² for the classical kind. Otherwise it is the level's squared scores: by row as in HC3,
    or by the clusters of the `keys` as in CR3 on these `degrees` of freedom. Clusters that a pool
    is nested in do not count, since one score for each level says nothing of its variance.
    """
    fit, curvature, whitening = solution.fit, solution.curvature, solution.whitening
    if not (curvature and curvature.elimination and whitening):
        return None
    elimination, layout, start = curvature.elimination, rows.layout, fit.objective.start
    noise = start.factor.dispersion if start and curvature.dispersion is None else fit.dispersion
    noise *= whitening.scaling.response_unit**2
    levels, rest = [np.zeros((2, 0))] * len(layout.absorbed), float(None not in layout.pooled)
    centres, within = [np.zeros((whitening.rank, 0))] * len(levels), curvature.within
    # Each takes a pass, which serves every pool.
    nested = cache(partial(nested_smooths, rows))
    by_row = cache(partial(level_totals, rows, partial(_squared_scores, curvature)))
    for k in fit.objective.structure.pooled:
        assert within
        whiten = curvature.whitening.map[0, curvature.whitening.kept, 1:] * within.scaling.scale
        centres[k] = times(whiten, within.tables[k], rows.runner.threads)
        totals, strength = elimination.totals[k], elimination.strengths[k]
        squares = totals * noise
        crossed = [key for key in keys if layout.pooled[k] not in nested(key)]
        if crossed or kind.startswith("HAC"):
            by = partial(_squared_cluster_scores, rows, curvature, kind, k, totals)
            own = by(*crossed)
            if len(crossed) == 2:
                own = (by(CLUSTER) + by(SECOND_CLUSTER) - own).clip(0)
            squares = own * degrees / (degrees + 1) + strength * noise
        elif kind != "classical":
            squares = by_row()[k][:, 0] + strength * noise
        levels[k] = np.array([squares / totals**2, 1 - strength / totals])
        rest *= 1 - np.average(levels[k][1], weights=totals - strength)
    means = fit.system.products.with_column(layout.coded) / fit.system.weight
    centre = np.einsum("ij,j->i", whitening.map[0, whitening.kept], means)
    if not layout.intercept:
        centre -= whitening.whiten(whitening.scaling.origin())[0, :-1]
    overall = np.array([noise / fit.system.weight, 1]) * (1 - rest)
    return EffectErrors(centre, overall, tuple(levels), tuple(centres))


def _squared_scores(curvature: Curvature, block: Block) -> list[Floats]:
    residuals, leverages = curvature.leverages(block)
    weights = curvature.whitening.scaling.row_weights(curvature.weighted(block))
    return [np.square(weights * residuals / (1 - leverages).clip(1e-8))]


def _squared_cluster_scores(
    rows: Rows, curvature: Curvature, kind: str, k: int, totals: Floats, *keys: str
) -> Floats:
    """For each level of category k, Σ(s/(1 - ρ))², where a cluster has the share ρ of its total.

    A cluster's rows agree in all the `keys`. Under HAC:L they are a run of L + 1 periods instead,
    since two periods then share a cluster as often as Bartlett's weight says.
    """

    def with_cells(block: Block) -> Block:
        clusters = [block.keys[key] for key in keys]
        if kind.startswith("HAC"):
            clusters = [block.keys[PERIOD] // np.uint64(int(kind.removeprefix("HAC:")) + 1)]
        cells = block.absorbed[k].astype(np.uint64)
        for own in clusters:
            # Scrambled first, so that no other level and cluster have the same sum.
            cells = mixed(mixed(own) + cells)
        return replace(block, keys={**block.keys, CELL: cells})

    def values(block: Block) -> Floats:
        weights = curvature.whitening.scaling.row_weights(curvature.weighted(block))
        scores = weights * curvature.leverages(block)[0]
        return np.array([np.ones(block.size), block.absorbed[k], weights, scores])

    def squares(sums: Floats) -> Floats:
        counts, codes, weights, scores = sums
        levels = (codes / counts).astype(int)
        moves = scores / (1 - weights / totals[levels]).clip(1e-8)
        return np.asarray(np.bincount(levels, np.square(moves), len(totals)), np.float64)

    return reduce_cluster_sums(rows.mapped(rows.layout, with_cells), CELL, values, 4, squares, add)


def _with_bias(meat: Floats, rows: Rows, solution: Solution, keys: Sequence[str]) -> Floats:
    """The meat plus the variance of the penalties' bias.

    A pooled level within one cluster of the `keys` is left out, since that cluster's score has it.
    """
    fit, curvature, whitening = solution.fit, solution.curvature, solution.whitening
    assert curvature and whitening
    structure, width, within = fit.objective.structure, rows.layout.width, curvature.within
    strengths, pooled = fit.objective.strengths / fit.system.stiffness, np.zeros(width, bool)
    for term in structure.coded_terms:
        pooled[term.columns] = term.kind == "pool"
    sizes = [width, *(len(rows.layout.absorbed[k]) for k in structure.pooled)]
    shared = [np.ones(size, bool) for size in sizes]
    for key in keys if pooled.any() or structure.pooled else ():
        found = sole_groups(rows, sizes, partial(_clusters_by_level, structure.pooled, key))
        shared = [known & (own == SEVERAL) for known, own in zip(shared, found, strict=True)]
    prior, nested = _penalties(solution), pooled & ~shared[0]
    prior[nested] = prior[:, nested] = 0
    for k, own in zip(structure.pooled, shared[1:], strict=True):
        assert within
        effects = np.zeros((len(own), within.scaling.width))
        effects[:, 1:] = within.tables[k] * within.scaling.scale
        effects = effects[:, within.places]
        prior += level_products(effects, effects, own * structure.level_strengths(strengths)[k])
    prior *= fit.dispersion
    meat = meat + sandwich(whitening.map[0, whitening.kept], prior, rows.runner.threads)
    nested = nested[whitening.kept]
    return _by_rows_along(nested, meat, rows, solution) if nested.any() else meat


def _penalties(solution: Solution) -> Floats:
    """The coded terms', in the kernels' order. Times the dispersion, it is their bias' variance."""
    fit, width = solution.fit, solution.rows.layout.width
    strengths = fit.objective.strengths / fit.system.stiffness
    return fit.objective.structure.add_penalties(np.zeros((width, width)), strengths)


def _by_rows_along(levels: Mask, meat: Floats, rows: Rows, solution: Solution) -> Floats:
    """The meat, but HC3's with the bias along some levels' means, of which one score says nothing.

    A level's mean lies along its row of the Cholesky factor, and no other term's loadings do.
    """
    from scipy.linalg import solve_triangular

    curvature, whitening, threads = solution.curvature, solution.whitening, rows.runner.threads
    assert curvature and whitening
    identity, whiten = np.eye(whitening.rank), whitening.map[0, whitening.kept]
    with one_blas_thread():
        means = solve_triangular(whiten[:, whitening.kept].T, identity[:, levels])
    axes = orthonormal(means.T).T
    onto = times(axes, axes, threads)
    bias = sandwich(whiten, _penalties(solution) * solution.fit.dispersion, threads)
    of_rows = find_meats(rows, curvature, ["HC3"])["HC3"].matrix + bias
    return sandwich(identity - onto, meat, threads) + sandwich(onto, of_rows, threads)


def _clusters_by_level(pooled: list[int], key: str, block: Block) -> list[tuple[Codes, Integers]]:
    """For the indicator columns together, and then for each eliminated pooled category."""
    clusters = group_numbers(block.keys[key])
    codes = np.ravel([own for own, values in block.terms if values is None]).astype(np.int32)
    coded = codes[codes >= 0], np.resize(clusters, len(codes))[codes >= 0]
    return [coded, *((block.absorbed[k], clusters) for k in pooled)]
