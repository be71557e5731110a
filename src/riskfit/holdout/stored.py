"""Held-out predictions that were made beforehand, as by a different design in each fold."""

from dataclasses import dataclass

from riskfit.arrays import Array, Floats
from riskfit.holdout.base import HeldOut
from riskfit.losses import Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds, groups_of


@dataclass(frozen=True, eq=False)
class Stored(HeldOut):
    """`residuals` has an entry for every row, in order. Without `folds`, each is its own group."""

    residuals: Floats
    folds: Folds | None = None

    def __call__(self, block: Block) -> Predictions:
        return block.predictions(self.residuals[block.first : block.first + block.size])

    def groups(self, block: Block) -> Array:
        return self.folds.of(block) if self.folds else groups_of(block, None)
