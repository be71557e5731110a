"""Column sums that identify the training rows, and a test for rows that they do not determine."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.linalg.cross_products import CrossProducts
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block


@dataclass(frozen=True, slots=True, eq=False)
class TrainingChecksum:
    """`sums` are each column's products with itself, with ones and with the response.

    `probe` is a combination of columns that is zero on every training row because some columns are
    aliased. A row on which it is not zero has a prediction that the training rows do not determine.
    With absorbed categories, the combination has their `probe_effects` in it too.
    """

    count: int
    sums: Floats
    probe: Floats | None
    probe_effects: tuple[Floats, ...] = ()

    def matches(self, scaling: Scaling, products: CrossProducts) -> bool:
        """Whether these are the training rows' products. Their order does not matter."""
        norms = np.sqrt(np.abs(self.sums[0]))
        slack = 1e-10 * np.array([norms**2, norms * norms[scaling.coded], norms * norms[-1]])
        return products.count == self.count and bool(
            (np.abs(_sums(scaling, products) - self.sums) <= slack).all()
        )

    def undetermined(self, scaling: Scaling, block: Block, origin: Block | None = None) -> Mask:
        """Whose prediction is undetermined, or whose difference from the one row of an `origin`."""
        if self.probe is None:
            return np.zeros(block.size, bool)
        probe = Predictor(scaling, self.probe, self.probe_effects)
        values = probe.combined(block, exact=True)
        values -= 0 if origin is None else probe.combined(origin, exact=True)
        return np.abs(values) > 1e-5 * scaling.response_unit


def _sums(scaling: Scaling, products: CrossProducts) -> Floats:
    gram, ones = products.gram[0], scaling.coded
    return np.array(
        [gram.diagonal(), np.concatenate([gram[ones, :ones], gram[ones:, ones]]), gram[-1]]
    )
