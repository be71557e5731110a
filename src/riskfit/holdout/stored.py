"""Held-out predictions that were made beforehand, by a different design in each fold."""

from dataclasses import dataclass

from riskfit.arrays import Array, Floats
from riskfit.holdout.base import HeldOut
from riskfit.losses import Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds


@dataclass(frozen=True, eq=False)
class Stored(HeldOut):
    """`residuals` has an entry for every row, in order."""

    residuals: Floats
    folds: Folds

    def __call__(self, block: Block) -> Predictions:
        return block.predictions(self.residuals[block.first : block.first + block.size])

    def groups(self, block: Block) -> Array:
        return self.folds.of(block)
