"""Tune the strengths of `s` and `pool` terms by restricted maximum likelihood (REML)."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import column_products, inverse_root
from riskfit.passes.runner import Progress
from riskfit.penalties import Roughness
from riskfit.solvers.system import Factor

MOST_ROUNDS = 100
# The logarithm of how far a strength may go from the balanced one, and move in a round.
WIDEST, LONGEST_STEP = 18.0, 5.0


class _Round(NamedTuple):
    """Minus twice the log likelihood, its slopes in log λ, and Fellner and Schall's steps."""

    factor: Factor
    criterion: float
    slopes: Floats
    steps: Floats


def maximise_likelihood(
    start: Factor, tolerance: float, progress: Progress, dispersion: float | None = None
) -> Factor:
    """Repeat λ ← σ²·d/(b'Sb), where d = λ·tr(S_λ⁻S) - λ·tr(H⁻¹S), until little is left to gain.

    That is the iteration of Wood and Fasiolo (2017). Steps that keep their direction are
    lengthened. σ² is the `dispersion`, or is estimated too. The `tolerance` is on twice the log
    likelihood.
    """
    system, balanced = start.system, np.log(start.system.balanced_strengths())
    best, boost = _round(start, dispersion), np.ones(len(balanced))
    for done in range(MOST_ROUNDS):
        progress.show("Tuning the strengths", done, None)
        now = np.log(best.factor.strengths)
        moves = (boost * best.steps).clip(-LONGEST_STEP, LONGEST_STEP)
        moves = (now + moves).clip(balanced - WIDEST, balanced + WIDEST) - now
        if (np.abs(best.slopes) * np.minimum(np.abs(moves), 1)).sum() <= tolerance:
            break
        trial = _round(system.factor(np.exp(now + moves), start.ridge), dispersion)
        if trial.criterion > best.criterion:
            if boost.max() < 0.3:
                break
            boost = np.minimum(boost, 1) if boost.max() > 1 else boost / 2
            continue
        # The secant through the last two steps says how far it is to where they vanish.
        with np.errstate(all="ignore"):
            reach = moves / (best.steps - trial.steps)
        boost = np.where(reach > 0, reach, np.inf).clip(1, 3 * np.maximum(boost, 1))
        boost[trial.steps * best.steps <= 0] = 1
        best = trial
    return best.factor


def _round(factor: Factor, dispersion: float | None) -> _Round:
    ranks, log_determinant = [], 0.0
    structure, products = factor.system.structure, factor.system.products
    for term, strengths in zip(structure.terms, structure.by_term(factor.strengths), strict=True):
        spectra = strengths[:, None] * term.spectra[:, term.spectra.any(axis=0)]
        ranks.append((spectra / spectra.sum(axis=0)).sum(axis=1))
        log_determinant += float(np.log(spectra.sum(axis=0)).sum())
    if dispersion is None:
        # What an exact fit leaves is rounding.
        squares = max(factor.squares, 1e-13 * float(products.squares()[-1]), 1e-200)
        spare = max(products.count - factor.rank + structure.penalised, 1)
        dispersion, misfit = squares / spare, spare * log(squares)
    else:
        misfit = factor.squares / dispersion
    freedom = np.maximum(np.concatenate(ranks) - factor.traces, 1e-9)
    penalties = np.maximum(factor.penalties / dispersion, 1e-10)
    criterion = misfit + factor.log_determinant - log_determinant
    return _Round(factor, criterion, penalties - freedom, np.log(freedom / penalties))


def evidence(factor: Factor, dispersion: float, terms: Sequence[Roughness]) -> list[float]:
    """Twice the log likelihood that is lost as each term goes in turn. Penalties have full rank.

    With V its block of H⁻¹ and S its penalty, that is b'V⁻¹b/σ² + log|VS|. The Cholesky factor of
    the terms' joint block gives each one's V and b once the earlier ones are zero.
    """
    structure, places = factor.system.structure, np.r_[tuple(term.columns for term in terms)]
    own, strengths = factor.predictor.combination[0, places], structure.by_term(factor.strengths)
    block = column_products(np.asarray(factor.map[0, places.min() : -1].take(places, axis=1)))
    root = inverse_root(block, np.zeros(len(own)))
    parts = np.einsum("ij,j->i", root, own) ** 2 / dispersion - 2 * np.log(root.diagonal())
    ends = np.cumsum([term.size for term in terms])
    return [
        float(part.sum() + np.log(strengths[structure.terms.index(term)] @ term.spectra).sum())
        for term, part in zip(terms, np.split(parts, ends[:-1]), strict=True)
    ]
