"""The last pass of a fit by any loss or penalty: held-out losses, and the residuals' histogram."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from riskfit.arrays import Floats
from riskfit.engine.block import Block
from riskfit.engine.folds import Folds
from riskfit.engine.histogram import Grid, Histogram, histogram
from riskfit.engine.predictor import Predictor
from riskfit.engine.rows import Rows
from riskfit.engine.tally import Tally, tally
from riskfit.inference.bands import Bands, make_bands
from riskfit.inference.held_out import residual_scores, tally_clusters
from riskfit.inference.risk import Regret, Risk, make_risk, mean_of
from riskfit.losses import Loss

Residuals: TypeAlias = Callable[[Block], Floats]


@dataclass(frozen=True, slots=True, eq=False)
class FoldResiduals:
    """Each row's residual from the fit without its fold.

    It is NaN where the fold has a `probe` that is not zero: the other folds cannot predict it.
    """

    folds: Folds
    predictors: Sequence[Predictor]
    probes: Sequence[Predictor | None] = ()

    def __call__(self, block: Block) -> Floats:
        out = np.empty(block.size)
        for fold, picks in self.folds.split(self.folds.of(block)):
            own = block.select(picks)
            residuals = self.predictors[fold].residuals(own)
            if self.probes and (probe := self.probes[fold]):
                residuals[np.abs(probe.predict(own)) > 1] = np.nan
            out[picks] = residuals
        return out


@dataclass(frozen=True, slots=True, eq=False)
class Validation:
    """What gives a block's residuals: from the fit, held out, and held out for the best constant."""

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
    tally: Tally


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


_Scored: TypeAlias = tuple[list[Tally], Histogram]


def _score(validation: Validation, block: Block) -> _Scored:
    response, weights = block.values(block.response), validation.predictor.scaling.weights(block)
    training, held_out = validation.predictor.residuals(block), validation.held_out(block)
    tallies = []
    for residuals in (training, held_out, validation.constant(block)):
        with np.errstate(over="ignore"):
            losses, exponent = validation.loss.scores(residuals, response)
        tallies.append(tally(losses, weights, exponent))
    return tallies, histogram(validation.grid, response - training, held_out)


def _merge(total: _Scored, more: _Scored) -> _Scored:
    return list(map(Tally.merge, total[0], more[0])), total[1].merge(more[1])
