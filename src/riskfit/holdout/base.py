"""What every hold-out offers."""

from abc import ABC, abstractmethod

from riskfit.arrays import Array
from riskfit.losses import Predictions
from riskfit.passes.block import Block


class HeldOut(ABC):
    """Gives each training row a prediction that was made without it. It pickles."""

    @abstractmethod
    def __call__(self, block: Block) -> Predictions:
        """NaN for a row that the rows which remain cannot predict."""

    @abstractmethod
    def groups(self, block: Block) -> Array:
        """A whole number for each row, which is the same for rows that are left out together."""
