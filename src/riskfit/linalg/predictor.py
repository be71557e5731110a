"""A linear predictor, held to more digits than its coefficients show, and its rows' checksum."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError
from riskfit.linalg.algebra import scaled_exactly, with_low_order
from riskfit.linalg.cross_products import CrossProducts
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block, Layout


@dataclass(frozen=True, slots=True, eq=False)
class Predictor:
    """`combination` is minus the coefficients of the scaled columns, and then 1 for the response.

    It is double-double, with shape (2, width): large coefficients that cancel, as those of raw
    powers do, still predict to full precision. Each absorbed category has `effects`, in the
    response's units: one for each level, and then their mean over the training rows.
    """

    scaling: Scaling
    combination: Floats
    effects: tuple[Floats, ...] = ()

    def residuals(self, block: Block) -> Floats:
        return self._combine(self.scaling.bind(block), block, 1, self.scaling.exact)

    def predict(self, block: Block) -> Floats:
        """The linear predictor, with the block's offset."""
        return self.combined(block) if block.offset is None else self.combined(block) + block.offset

    def combined(self, block: Block, exact: bool = False) -> Floats:
        """The columns times their coefficients."""
        zeros = np.broadcast_to(0.0, len(block.response))
        bound = self.scaling.bind(block, zeros)
        return self._combine(bound, block, -1, exact or self.scaling.exact)

    def plus(self, move: "Predictor", length: float = 1.0) -> "Predictor":
        """With a multiple of another's coefficients and effects added."""
        combination = self.combination.copy()
        if self.scaling.exact:
            _native.accumulate(combination, scaled_exactly(move.combination, length))
        else:
            combination[0] += length * move.combination[0]
        effects = (a + length * b for a, b in zip(self.effects, move.effects, strict=True))
        return Predictor(self.scaling, combination, tuple(effects))

    def coefficients(self, layout: Layout) -> Floats:
        """In the columns' own units and the formula's order."""
        with np.errstate(over="ignore"):
            values = 0 - self.combination[0, :-1] * self.scaling.response_unit
            values *= self.scaling.column_scales()
        values[layout.coded] = self.combined(self.scaling.origin(), exact=True)[0]
        if not np.isfinite(values[layout.places]).all():
            raise RiskfitError("A coefficient is too large for float64. Change the columns' units.")
        return values[layout.places]

    def _combine(self, bound: _native.Block, block: Block, sign: int, exact: bool) -> Floats:
        out = np.empty(block.size)
        _native.combine(bound, self.combination * (sign * self.scaling.response_unit), exact, out)
        for effects, codes in zip(self.effects, block.absorbed, strict=False):
            out -= sign * effects.take(codes)
        return out


def as_predictor(
    scaling: Scaling, combination: Floats, effects: Iterable[Floats] = ()
) -> Predictor:
    """From a combination that may lack its low-order part, and effects that lack their mean."""
    both = with_low_order(np.atleast_2d(combination))
    return Predictor(scaling, both, tuple(np.append(own, 0) for own in effects))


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
        errors = np.abs(_sums(scaling, products) - self.sums)
        return products.count == self.count and bool((errors <= slack).all())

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
    with_ones = np.concatenate([gram[ones, :ones], gram[ones:, ones]])
    return np.array([gram.diagonal(), with_ones, gram[-1]])
