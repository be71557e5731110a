"""Hold out a fold at a time, and fit again."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.holdout.base import HeldOut
from riskfit.linalg.by_fold import fold_combine
from riskfit.losses import Predictions
from riskfit.passes.block import Block
from riskfit.solvers.solution import Refits


@dataclass(frozen=True, eq=False)
class ByFolds(HeldOut):
    """Each row is predicted by the fit without its fold."""

    refits: Refits

    def __call__(self, block: Block) -> Predictions:
        return block.predictions(self._residuals(block))

    def groups(self, block: Block) -> Array:
        return self.refits.folds.of(block)

    def _residuals(self, block: Block) -> Floats:
        folds, predictors, probes = self.refits.folds, self.refits.predictors, self.refits.probes
        labels, scaling = folds.of(block), predictors[0].scaling
        if not (scaling.exact or any(probes) or block.absorbed):
            table = np.array([predictor.combination[0] for predictor in predictors])
            return fold_combine(scaling, table * scaling.response_unit, block, labels)
        out = np.empty(block.size)
        for fold, picks in folds.split(labels):
            own = block.select(picks)
            residuals = predictors[fold].residuals(own)
            if probes and (probe := probes[fold]):
                residuals[np.abs(probe.combined(own)) > 1] = np.nan
            out[picks] = residuals
        return out
