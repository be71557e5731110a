"""Tune a flexible fit's strengths for new clusters.

REML takes the rows as independent, so a term that is constant within clusters learns their own
effects. Let rows have noise σ²/w and clusters effects of variance τ². A term with the values f then
meets noise of σ² + τ²·D, where D = Σ(Σw·f)²/Σw·f², and the inner sum is over a cluster (Moulton,
1986). Each term takes the strength that REML gives it under that much noise.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import add

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.predictor import Predictor
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.runner import merge_each
from riskfit.solvers.fits import Fit, working_block
from riskfit.solvers.reml import maximise_likelihood

# How often the variances are estimated, and the most levels of noise at which REML is run.
TURNS, NOISE_LEVELS = 3, 8


def for_new_clusters(
    fit: Fit, entries: list[int], tolerance: float
) -> tuple[Fit, dict[str, float]]:
    """The fit at those strengths, and by its label each term's noise over REML's.

    `entries` counts each coded term's in a block. The variances come from residuals, at first those
    of flat terms, since wiggly ones would leave no sign of the clusters' effects.
    """
    first, rows = fit.factor(), fit.objective.problem.rows
    system, terms = first.system, first.system.structure.terms
    owners = np.repeat(range(len(terms)), [len(term.matrices) for term in terms])
    factor, levels, path = system.factor(system.balanced_strengths() * 1e4), np.zeros(1), [first]
    summarise = partial(_sums, working_block(fit), fit.predictor, entries)
    for turn in range(TURNS):
        found = rows.reduce(partial(summarise, factor.predictor), merge_each(KeyedSums.merge, add))
        noises = _noises(*found, system.products.count, factor.degrees_of_freedom())
        if not turn:
            levels = np.linspace(0, top := noises.max(), min(2 + int(top / 1.5), NOISE_LEVELS))
            for noise in fit.dispersion * np.exp(levels[1:]):
                path.append(maximise_likelihood(path[-1], tolerance, rows.runner.progress, noise))
        logs = np.log([own.strengths for own in path]).T
        chosen = [np.interp(noises[i], levels, own) for i, own in zip(owners, logs, strict=True)]
        factor = system.factor(np.exp(chosen))
    fit = fit.having(strengths=factor.strengths * system.stiffness).at(factor.predictor)
    ratios = {term.label: float(np.exp(own)) for term, own in zip(terms, noises, strict=True)}
    return replace(fit, known=factor), ratios


def _sums(
    working: Callable[[Block], Block],
    fitted: Predictor,
    entries: list[int],
    tried: Predictor,
    block: Block,
) -> tuple[KeyedSums, Floats]:
    """Sums by cluster, and squares: of the working residuals, those `tried`, and each term."""
    rows, coefficients = working(block), np.append(fitted.combination[0], 0)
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
    return np.log(np.nan_to_num(noises * count / squares[0], posinf=1).clip(1))
