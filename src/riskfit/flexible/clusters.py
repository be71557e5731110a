"""Tune a flexible fit's strengths for new clusters.

REML takes the rows as independent, so a term that is constant within clusters learns their own
effects. Let rows have noise σ²/w and clusters effects of variance τ². A term with the values f then
meets noise of σ² + τ²·D, where D = Σ(Σw·f)²/Σw·f², and the inner sum is over a cluster (Moulton,
1986). Each term takes the strength that REML gives it under that much noise.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import exp
from operator import add
from statistics import geometric_mean

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.runner import merge_each
from riskfit.solvers.fits import Fit, residual_block, working_block
from riskfit.solvers.reml import maximise_likelihood

# The variances are estimated in turns with the strengths. REML is run once for each level of
# noise, and the levels' logarithms are a step apart.
MOST_TURNS, STEP = 12, 0.4


def for_new_clusters(
    fit: Fit, entries: list[int], tolerance: float
) -> tuple[dict[str, float], dict[str, float]]:
    """By each term's label, what to multiply its strengths by, and the noise that it meets.

    `entries` counts each term's in a block. The variances come from residuals, at first those of
    flat terms, since wiggly ones would leave no sign of the clusters' effects.
    """
    first, problem = fit.factor(), fit.objective.problem
    system, structure, rows = first.system, first.system.structure, problem.rows
    # Under a loss with straight parts, the working residuals have no variance.
    working = partial(residual_block, fit.objective.selection, fit.predictor)
    summarise = partial(
        _sums,
        working_block(fit) if isinstance(problem.loss, Family) else working,
        fit.predictor,
        entries,
    )
    factor, path = system.factor(system.balanced_strengths() * 1e4), {0: first}
    merge, levels = merge_each(KeyedSums.merge, add), list[int]()
    for _ in range(MOST_TURNS):
        sums, squares = rows.reduce(partial(summarise, factor.predictor), merge, "Tuning")
        noises = _noises(sums, squares, system.products.count, factor.degrees_of_freedom())
        before, levels = levels, [round(own / STEP) for own in noises]
        if levels == before:
            break
        for level in sorted(set(levels) - path.keys()):
            below, noise = (
                path[max(x for x in path if x < level)],
                fit.dispersion * exp(level * STEP),
            )
            path[level] = maximise_likelihood(below, tolerance, rows.runner.progress, noise)
        rises = [
            structure.by_term(path[x].strengths / first.strengths)[i] for i, x in enumerate(levels)
        ]
        factor = system.factor(first.strengths * np.concatenate(rises))
    labels = [term.label for term in structure.terms]
    return (
        dict(zip(labels, map(geometric_mean, rises), strict=True)),
        dict(zip(labels, fit.dispersion * np.exp(noises), strict=True)),
    )


def _sums(
    working: Callable[[Block], Block],
    fitted: Predictor,
    entries: list[int],
    tried: Predictor,
    block: Block,
) -> tuple[KeyedSums, Floats]:
    """Sums by cluster, and squares: of the working residuals, those `tried`, and each term."""
    rows = working(block)
    coefficients = np.append(fitted.combination[0], 0) * fitted.scaling.response_unit
    residuals = rows.values(rows.response)
    parts = [coefficients[x.clip(-1)] * (1 if y is None else y) for x, y in block.terms]
    ends = len(parts) - sum(entries) + np.cumsum([0, *entries])
    columns = [residuals, residuals + fitted.combined(block) - tried.combined(block)]
    columns += [np.sum(parts[a:b], axis=0) for a, b in pairwise(ends)]
    weights = fitted.scaling.row_weights(rows)
    squares = np.array([np.einsum("i,i,i", weights, own, own) for own in columns])
    return keyed_sums(block.keys[CLUSTER], columns, weights), squares


@np.errstate(all="ignore")
def _noises(clusters: KeyedSums, squares: Floats, count: int, freedoms: Floats) -> Floats:
    """The logarithm of each term's noise over REML's, by the analysis of variance."""
    weights, sums = np.hsplit(clusters.sums[clusters.sums[:, 0] > 0], [1])
    means = sums.sum(axis=0) / (total := weights.sum())
    sums, squares = sums - weights * means, squares - total * means**2
    between = np.square(sums / np.sqrt(weights)).sum(axis=0)
    within = (squares[1] - between[1]) / max(count - len(weights), 1)
    # A term uses up the clusters' degrees of freedom as far as it lies between them.
    spare = max(len(weights) - 1 - np.nansum(freedoms * between[2:] / squares[2:]), 1)
    shared = max(between[1] / spare - within, 0) * len(weights) / total
    noises = within + shared * np.square(sums[:, 2:]).sum(axis=0) / squares[2:]
    # What an exact fit leaves is rounding, and REML takes no less than this.
    usual = max(squares[0], 1e-14 * squares[2:].sum()) / count
    return np.asarray(np.log(np.nan_to_num(noises / usual, posinf=1).clip(1)))
