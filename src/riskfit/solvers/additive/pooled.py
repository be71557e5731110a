"""The penalised normal equations with one pooled category that is eliminated, and not coded.

Its block of the Hessian is diagonal. With W a level's total weight and m its weighted sums of the
other columns, eliminating it takes m'm/(W + λ) from their cross-products.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import times
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.rows import Rows
from riskfit.penalties import Roughness
from riskfit.solvers.absorbed.projection import require_room_for_levels
from riskfit.solvers.absorbed.systems import transposed_times
from riskfit.solvers.absorbed.within import written_columns
from riskfit.solvers.additive.system import Factor, PenalisedSystem, as_predictor


@dataclass(frozen=True, slots=True, eq=False)
class PooledSystem(PenalisedSystem):
    """The last of the `terms` and of any strengths are the category's. `levels` has each one's m.

    A factor's map is for the other columns, once the category is eliminated.
    """

    levels: Floats
    totals: Floats

    @property
    def coded(self) -> PenalisedSystem:
        return self._with(self.gram)

    @property
    def penalised(self) -> int:
        return self.coded.penalised

    def balanced_strengths(self) -> Floats:
        return np.append(self.coded.balanced_strengths(), self.totals.mean())

    def add_penalties(self, matrix: Floats, strengths: Floats, centred: bool = True) -> Floats:
        return self.coded.add_penalties(matrix, strengths[:-1], centred)

    def factor(self, strengths: Floats, find_aliases: bool = False) -> Factor:
        strength, shares = strengths[-1], 1 / (self.totals + strengths[-1])
        left = self._with(self.gram - np.tril(transposed_times(self.levels, self.levels, shares)))
        own = left.factor(strengths[:-1], find_aliases)
        loadings = own.map[:-1]
        trace = shares.sum() + (times(loadings, self.shrunk_products(strength)) * loadings).sum()
        penalty = np.square(self._effects(own.map[-1], strength)).sum()
        return own._replace(
            strengths=strengths,
            log_determinant=own.log_determinant - float(np.log(shares).sum()),
            traces=np.append(own.traces, strength * trace),
            penalties=np.append(own.penalties, strength * penalty),
        )

    def shrunk_products(self, strength: float) -> Floats:
        """Σ m'm/(W + λ)² over the levels."""
        return transposed_times(self.levels, self.levels, (self.totals + strength) ** -2)

    def degrees_of_freedom(self, factor: Factor) -> Floats:
        others = PenalisedSystem.degrees_of_freedom(self, factor)[:-1]
        return np.append(others, max(len(self.totals) - factor.traces[-1], 0))

    def predictor(self, scaling: Scaling, factor: Factor) -> Predictor:
        effects = self._effects(factor.map[-1], factor.strengths[-1]) * scaling.response_unit
        return as_predictor(scaling, factor.map[-1], effects)

    def _effects(self, combination: Floats, strength: float) -> Floats:
        effects: Floats = np.einsum("ij,j->i", self.levels, combination) / (self.totals + strength)
        return effects

    def _with(self, gram: Floats) -> PenalisedSystem:
        return PenalisedSystem(gram, self.count, self.terms[:-1], self.centres[:-1], self.dropped)


def with_pooled(system: PenalisedSystem, rows: Rows, scaling: Scaling) -> PenalisedSystem:
    """The system of the rows' columns, with their pooled category if they have one, by a pass."""
    layout, own = rows.layout, system.coded
    if layout.pooled is None:
        return system
    require_room_for_levels(rows, layout.width)
    levels = level_table(scaling, rows.reduce(partial(level_sums, scaling), KeyedSums.merge))
    ones = np.ones(len(levels))
    term = Roughness(layout.pooled, layout.width, len(levels), (ones,), ones[None], False)
    terms, centres, totals = (*own.terms, term), (*own.centres, None), levels[:, layout.coded]
    return PooledSystem(own.gram, own.count, terms, centres, own.dropped, levels, totals.copy())


def level_sums(scaling: Scaling, block: Block) -> KeyedSums:
    shift = np.append(np.zeros(scaling.coded), scaling.shift)
    columns = written_columns(scaling.coded, False, block)
    return keyed_sums(block.absorbed[0], columns, scaling.weights(block), shift)


def level_table(scaling: Scaling, sums: KeyedSums) -> Floats:
    """The merged `level_sums`, scaled and in the kernels' order."""
    table, coded = sums.by_code(), scaling.coded
    table[:, : coded + 1] = np.roll(table[:, : coded + 1], -1, axis=1)
    table[:, coded + 1 :] *= scaling.scale
    return table
