"""The last pass of a fit by any loss or penalty: held-out losses, and the residuals' histogram."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.by_fold import fold_combine
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Loss
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds
from riskfit.passes.rows import Rows
from riskfit.risk.bands import Bands, make_bands
from riskfit.risk.estimate import Regret, Risk, make_risk, mean_of
from riskfit.risk.histogram import Grid, Histogram, histogram
from riskfit.risk.moments import LossMoments, tally
from riskfit.risk.scoring import residual_scores, tally_clusters

Residuals: TypeAlias = Callable[[Block], Floats]


@dataclass(frozen=True, slots=True, eq=False)
class FoldResiduals:
    """Each row's residual from the fit without its fold.

    It is NaN where the fold has a probe that is not zero: the other folds cannot predict it.
    """

    folds: Folds
    predictors: Sequence[Predictor]
    probes: Sequence[Predictor | None] = ()

    def __call__(self, block: Block) -> Floats:
        labels, scaling = self.folds.of(block), self.predictors[0].scaling
        if not (scaling.exact or any(self.probes)):
            table = np.array([predictor.combination[0] for predictor in self.predictors])
            return fold_combine(scaling, table * scaling.response_unit, block, labels)
        out = np.empty(block.size)
        for fold, picks in self.folds.split(labels):
            own = block.select(picks)
            residuals = self.predictors[fold].residuals(own)
            if self.probes and (probe := self.probes[fold]):
                residuals[np.abs(probe.predict(own)) > 1] = np.nan
            out[picks] = residuals
        return out


@dataclass(frozen=True, slots=True, eq=False)
class Validation:
    """What gives a block's residuals: the fit's, held-out ones, and the best constant's."""

    loss: Loss
    predictor: Predictor
    held_out: Residuals
    constant: Residuals
    grid: Grid


@dataclass(frozen=True, slots=True, eq=False)
class Validated:
    """`tally` is of the held-out losses, by cluster if there are clusters."""

    risk: Risk
    bands: Bands
    tally: LossMoments


def validate(
    rows: Rows, validation: Validation, clustered: bool, parameters: float, regret: Regret
) -> Validated:
    tallies, counts = rows.reduce(partial(_score, validation), _merge, "Estimating the risk")
    training, by_row, constant = tallies
    loss, held_out = validation.loss, by_row
    if clustered:
        scores = partial(residual_scores, loss, validation.held_out)
        held_out = tally_clusters(rows, validation.predictor.scaling, scores, by_row.exponent)
    risk = make_risk(
        loss,
        held_out,
        parameters=parameters,
        training=mean_of(training),
        baseline=mean_of(constant),
        regret=regret if by_row.count else Regret(),
        clustered_rows=by_row.count if clustered else None,
    )
    return Validated(risk, make_bands(validation.grid, counts), held_out)


_Scored: TypeAlias = tuple[list[LossMoments], Histogram]


def _score(validation: Validation, block: Block) -> _Scored:
    # Pieces that stay in the cache are quicker, and reuse their memory.
    step = max(1 << 15, 64 * validation.predictor.scaling.width)
    pieces = (block.between(start, start + step) for start in range(0, block.size, step))
    fitted, held_out = np.empty((2, block.size))
    tallies = []
    for piece in pieces:
        response, weights = (
            piece.values(piece.response),
            validation.predictor.scaling.weights(piece),
        )
        kinds = validation.predictor.residuals, validation.held_out, validation.constant
        residuals = [kind(piece) for kind in kinds]
        with np.errstate(over="ignore"):
            scores = [validation.loss.scores(own, response) for own in residuals]
        tallies.append([tally(losses, weights, exponent) for losses, exponent in scores])
        place = slice(piece.first - block.first, piece.first - block.first + step)
        np.subtract(response, residuals[0], out=fitted[place])
        held_out[place] = residuals[1]
    totals = [reduce(LossMoments.merge, kind) for kind in zip(*tallies, strict=True)]
    return totals, histogram(validation.grid, fitted, held_out)


def _merge(total: _Scored, more: _Scored) -> _Scored:
    return list(map(LossMoments.merge, total[0], more[0])), total[1].merge(more[1])
