"""Paired differences between models' held-out losses, and their standard errors."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from math import fsum
from operator import add
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError
from riskfit.linalg.algebra import times
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.whitening import Whitening
from riskfit.losses import Loss, Predictions
from riskfit.passes.block import CLUSTER, Block, chunk_rows
from riskfit.passes.partition import reduce_cluster_sums
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.risk.scoring import Predict, predictions_of

# Multiplications that the overlap of two fits may take before it is estimated from a sample.
OVERLAP_WORK = 1 << 33


@dataclass(frozen=True, slots=True, eq=False)
class Together(Block):
    """A block whose `members` are the same rows, coded by each compared model's design."""

    members: Sequence[Block] = ()

    def blocks(self) -> list[Block]:
        return [replace(member, first=self.first) for member in self.members]


@dataclass(frozen=True, slots=True, eq=False)
class ComparedFit:
    """One of the fits that are compared.

    `convert` takes its predictions to the common scale, and `slope` is that change's
    derivative. `covariance` is the fit's under the `whitening`, times half the loss's curvature, so
    that times the mean of zz' it is the regret matrix M.
    """

    predictor: Predictor
    held_out: Predict
    convert: Callable[[Predictions], Predictions]
    slope: Callable[[Floats], Floats]
    parameters: float
    whitening: Whitening | None
    covariance: Floats | None
    # With absorbed categories: what makes the rows that are whitened, and each one's tr M².
    working: Callable[[Block], Block] = copy
    absorbed: Mapping[frozenset[str], float] = field(default_factory=dict)
    # Without a covariance, the most that the regret can be, as a share of the risk.
    largest_share: float = 1.0
    # For a black box, each fold's fit's predictions for all the rows.
    refits: Sequence[Predict] = ()


def as_given(
    predictor: Predictor, predict: Predict, convert: Callable[[Predictions], Predictions]
) -> ComparedFit:
    """Predictions with no coefficient that was fitted to these rows, to add to the variance."""
    return ComparedFit(predictor, predict, convert, np.ones_like, 0, None, None, largest_share=0)


@dataclass(frozen=True, slots=True, eq=False)
class Differences:
    """Each model's risk on the `count` shared rows, and the standard error of risk - best risk.

    `fitting` is the variance that each risk owes to its own fit, where that was estimated.
    """

    count: int
    risks: Floats
    errors: Floats
    fitting: Floats | None = None


def paired_differences(
    rows: Rows, fits: Sequence[ComparedFit], loss: Loss, clusters: int | None
) -> Differences:
    """Each model's risk, and the standard error of its difference from the best.

    The variance is that of the paired differences' mean, plus 4·tr((M₁ - M₂)²), where M is a
    model's regret matrix. The second term comes from fitting both to this sample, which pairing
    cannot see. For a model with no covariance, M is taken to spread half its optimism evenly over
    its parameters, and to share nothing with the other's.

    For a black box, 4·tr M² is about the jackknife variance, over the folds' fits, of each row's or
    cluster's part of the risk, summed. It is doubled, since those fits also differ from the fit to
    all rows. That overstates it for an unstable learner, so the second term is at most the first.
    """
    totals = rows.reduce(partial(_totals, fits, loss), add, "Comparing")
    if not totals[0, 0] > 1:
        raise RiskfitError(
            "No rows can be predicted by every model from the other rows or clusters. "
            "Does a model have a term for each cluster?"
        )
    weight, (risks, training) = totals[0, 1], totals[1:, :].T / totals[0, 1]
    best, count = int(risks.argmin()), int(totals[0, 0])
    units = clusters or count

    def differences(block: Block) -> Floats:
        losses, weights = _held_out(fits, loss, block)
        return np.asarray((losses - losses[best] - (risks - risks[best])[:, None]) * weights)

    def variance(values: Callable[[Block], Floats], size: int) -> Floats:
        if clusters is None:
            squares = rows.reduce(lambda block: _squares(values(block)), add, "Comparing")
        else:
            squares = reduce_cluster_sums(rows, CLUSTER, values, size, _squares, add)
        return np.asarray(squares / weight**2 * units / (units - 1))

    variances = variance(differences, len(fits))
    widest = max(fit.whitening.rank if fit.whitening else 1 for fit in fits)
    share = OVERLAP_WORK / (count * max(widest, 1) ** 2)
    add_each = merge_each(*[add] * (2 * len(fits) + 1))
    sums = rows.reduce(partial(_overlaps, fits, best, share), add_each, "Comparing")
    own, shared = np.square(np.maximum(risks - training, 0) / 2), np.zeros(len(fits))
    for k, fit in enumerate(fits):
        if folds := len(fit.refits):
            own[k] = variance(partial(_disagreements, fit, loss, k), folds).mean() * (folds - 1) / 2
            continue
        if fit.covariance is None:
            largest = (fit.largest_share * risks[k]) ** 2
            own[k] = min(own[k], largest) / max(fit.parameters, 1)
            continue
        own[k] = _trace(fit.covariance, sums[2 * k + 1] / sums[0], fit.covariance)
        if (other := fits[best].covariance) is not None:
            shared[k] = _trace(fit.covariance, sums[2 * k + 2] / sums[0], other)
    fitting = 4 * np.maximum(own + own[best] - 2 * shared, 0)
    for k, fit in enumerate(fits):
        # The absorbed categories that only one of the two fits has.
        sizes, theirs = {**fit.absorbed, **fits[best].absorbed}, fits[best].absorbed.keys()
        fitting[k] += 4 * fsum(sizes[name] for name in fit.absorbed.keys() ^ theirs)
    bounded = [bool(fit.refits or fits[best].refits) for fit in fits]
    errors = np.sqrt(variances + np.where(bounded, np.minimum(fitting, variances), fitting))
    errors[best] = 0
    return Differences(count, risks, errors, 4 * own)


def compared_losses(fit: ComparedFit, loss: Loss, predictions: Predictions) -> Floats:
    with np.errstate(over="ignore"):
        losses = loss.losses(fit.convert(predictions))
    if np.fmax.reduce(losses) > 1e140:
        raise RiskfitError("The losses are too large to compare. Use larger units or a scale.")
    return losses


def _held_out(fits: Sequence[ComparedFit], loss: Loss, rows: Any) -> tuple[Floats, Floats]:
    """Every fit's losses, and weights that are 0 on a row that some fit cannot predict."""
    pairs = zip(fits, rows.blocks(), strict=True)
    losses = np.array([compared_losses(e, loss, e.held_out(block)) for e, block in pairs])
    common = ~np.isnan(losses).any(axis=0)
    return np.nan_to_num(losses), common * fits[0].predictor.scaling.row_weights(rows)


def _totals(fits: Sequence[ComparedFit], loss: Loss, rows: Any) -> Floats:
    """The count and weight, and then each fit's total held-out and training loss."""
    losses, weights = _held_out(fits, loss, rows)
    totals = [[np.count_nonzero(weights), weights.sum()]]
    for fit, block, held_out in zip(fits, rows.blocks(), losses, strict=True):
        training = compared_losses(fit, loss, predictions_of(fit.predictor, block))
        totals.append([(held_out * weights).sum(), (training * weights).sum()])
    return np.array(totals)


def _disagreements(fit: ComparedFit, loss: Loss, position: int, rows: Any) -> Floats:
    """Each row's weighted loss under each fold's fit, less its mean over those."""
    block = rows.blocks()[position]
    losses = np.array([compared_losses(fit, loss, own(block)) for own in fit.refits])
    return np.asarray((losses - losses.mean(axis=0)) * fit.predictor.scaling.row_weights(block))


def _squares(values: Floats) -> Floats:
    return np.asarray(np.square(values).sum(axis=1))


def _overlaps(fits: Sequence[ComparedFit], best: int, share: float, rows: Any) -> list[Any]:
    """Σw, and for each fit Σw·uu' with itself and with the best, where u is slope times z."""
    picks, step = rows.drawn(share), chunk_rows(max(fit.predictor.scaling.width for fit in fits))
    total: list[Any] = [0.0] * (2 * len(fits) + 1)
    for start in range(0, len(picks), step):
        blocks = [block.select(picks[start : start + step]) for block in rows.members]
        weights = fits[0].predictor.scaling.row_weights(blocks[0])
        columns = list(map(partial(_sensitivity, np.sqrt(weights)), fits, blocks))
        products = [times(own, other, 1) for own in columns for other in (own, columns[best])]
        total = list(map(add, total, [weights.sum(), *products]))
    return total


def _sensitivity(roots: Floats, fit: ComparedFit, block: Block) -> Floats:
    if fit.whitening is None or fit.covariance is None:
        return np.zeros((0, block.size))
    whitened = fit.whitening.whiten(fit.working(block))[:, :-1].T
    return np.asarray(whitened * (roots * fit.slope(fit.predictor.predict(block))))


def _trace(left: Floats, overlap: Floats, right: Floats) -> float:
    """tr(left·overlap·right·overlap')."""
    return float((times(left, overlap.T) * times(overlap, right)).sum())
