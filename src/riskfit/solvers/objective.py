"""What one fit minimises: a loss on some rows, plus penalties at given strengths."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import inf

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.errors import RiskfitError
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling, exact_scaling, sampled_scaling
from riskfit.losses import Family, Loss, PiecewiseLinear
from riskfit.passes.block import Block
from riskfit.passes.folds import Selection
from riskfit.passes.keyed import merge_sums
from riskfit.passes.rows import Rows, has_whole_responses
from riskfit.passes.runner import FREE_PRODUCTS, require_memory
from riskfit.passes.shared import Passes, run
from riskfit.penalties import Penalty
from riskfit.solvers.elastic_net import CONSTANT, Standardised, standardise
from riskfit.solvers.least_squares import LeastSquares, least_squares, scaled_products
from riskfit.solvers.monotone import Cone
from riskfit.solvers.problem import Problem
from riskfit.solvers.smoothing import kernel_of
from riskfit.solvers.system import Factor, Products, Structure, System, make_structure, make_system

# A strength that holds every coefficient at zero.
OVERWHELMING = 1e200


@dataclass(frozen=True, eq=False)
class Objective:
    """Σw·loss + Σλ·b'Sb + Σw·strength·(share·Σ|sd·b| + (1 - share)·Σ(sd·b)²) on the selected rows.

    Attributes:
        squares: Their least-squares system.
        start: Its solution, unless the problem has a penalty, whose columns it could not settle.
        deviations: The standard deviation of each column that the penalty covers, and otherwise 0.
        absorbed_rank: How many of the eliminated categories' effects are determined.
        strengths: λ for each matrix S of the `s` and `pool` terms.
        strength: The penalty's.
    """

    problem: Problem
    selection: Selection
    squares: System
    start: LeastSquares | None
    deviations: Floats
    absorbed_rank: int
    strengths: Floats = field(default_factory=lambda: np.zeros(0))
    strength: float = 0.0

    @property
    def structure(self) -> Structure:
        return self.squares.structure

    @property
    def weight(self) -> float:
        return self.squares.weight

    @property
    def covered(self) -> Mask:
        return self.deviations > 0

    def column_strengths(self, strengths: Floats) -> tuple[Floats, Floats]:
        """Those on each |b| and on each b², with a row for each of the penalty's."""
        share = self.problem.penalty.share if self.problem.penalty else 0.0
        shares = np.where(strengths < OVERWHELMING, share, 1.0)[:, None]
        totals = strengths[:, None] * self.weight * self.deviations
        return totals * shares, totals * (1 - shares) * self.deviations

    @cached_property
    def _own_strengths(self) -> Floats:
        """The `column_strengths` at its own strength, as two rows."""
        return np.concatenate(self.column_strengths(np.array([self.strength])))

    def penalty(self, predictor: Predictor, move: Predictor) -> tuple[float, float, float]:
        """Its value at a predictor, and its slopes along a move just before and just after that."""
        if not (self.strength or len(self.strengths)):
            return 0.0, 0.0, 0.0
        unit, structure = predictor.scaling.response_unit, self.structure
        own, along = -unit * predictor.combination[0], -unit * move.combination[0]
        own[-1] = along[-1] = 0
        absolute, square = self._own_strengths
        pull = structure.pull(self.strengths, own) + square * own
        value = (own * pull + absolute * np.abs(own)).sum()
        slope = ((2 * pull + absolute * np.sign(own)) * along).sum()
        levels = structure.level_strengths(self.strengths) if move.effects else ()
        for k, strength in enumerate(levels):
            value += strength * np.einsum("i,i->", predictor.effects[k], predictor.effects[k])
            slope += 2 * strength * np.einsum("i,i->", predictor.effects[k], move.effects[k])
        corner = (absolute * np.abs(along))[own == 0].sum()
        return max(float(value), 0.0), float(slope - corner), float(slope + corner)

    def step(self, system: System, standardised: Standardised | None = None) -> Predictor:
        """The move to the minimum of a system plus the penalties, within any cone."""
        if not self.problem.penalty:
            factor = self.factor(system)
            if not self.problem.cone or self.allows(factor.predictor):
                return factor.move
            found = self.problem.cone.projected(factor, factor.predictor)[0]
            # The effects follow from the move itself, which has more digits than their difference.
            left = np.append(found.combination[0, :-1] + system.coefficients, 1)
            return system.move(left, factor.effects)
        standardised = standardised or self.standardised(system)
        (combination,) = self.path(standardised, *self._own_strengths[:, None])
        return system.move(combination, standardised.effects)

    def allows(self, predictor: Predictor) -> bool:
        return not self.problem.cone or self.problem.cone.holds(predictor)

    def allowed(self, predictor: Predictor) -> Predictor:
        """One near it that is within any cone."""
        if (cone := self.problem.cone) and self.start:
            return cone.projected(self.start.factor, predictor)[0]
        return cone.exact(predictor) if cone else predictor

    def standardised(self, system: System, stiffness: float | None = None) -> Standardised:
        return standardise(system, self.strengths / (stiffness or system.stiffness), self.covered)

    def path(self, standardised: Standardised, absolutes: Floats, squares: Floats) -> Floats:
        """The combination that such a move leaves, at each row of some `column_strengths`."""
        free, system = standardised.path(absolutes, squares, self.covered), standardised.system
        if cone := self.problem.cone:
            strengths = self.strengths / system.stiffness
            return cone.penalised(system, strengths, absolutes, squares, free)
        return free

    def factor(self, system: System, predictor: Predictor | None = None) -> Factor:
        """A system's at these strengths. The penalty is taken as the ridge that has the same slope
        at a `predictor`, and the columns that it holds at zero are dropped.
        """
        strengths = self.strengths / system.stiffness
        if predictor is None or not self.problem.penalty:
            return system.factor(strengths)
        sizes = np.abs(predictor.combination[0]) * predictor.scaling.response_unit
        absolute, square = self._own_strengths
        held = (sizes == 0) & (absolute > 0)
        ridge = (square + absolute / np.where(sizes > 0, 2 * sizes, np.inf)) / system.stiffness
        return system.having(dropped=system.structure.dropped | held).factor(strengths, ridge)


def first_objective(
    rows: Rows, loss: Loss, penalty: Penalty | None, selection: Selection, cone: Cone | None = None
) -> Objective:
    """Make the problem, with the passes that scale its columns and sum their cross-products."""
    layout, own = rows.layout, selection.of(rows)
    sampled = own.first(partial(sampled_scaling, layout))
    plain = not (layout.smooths or layout.absorbed or cone)
    if wide := bool(penalty and plain and (rows.known_count or inf) < layout.width):
        what = "With more columns than rows, a penalty must hold the rows"
        require_memory(rows.runner, 8 * rows.count * layout.width, what)
        ends = np.array(rows.collect(_ranges))
        ranges = np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])
        scaling = exact_scaling(layout, ranges, sampled.weight_scale)
        scaling = replace(scaling, shift=sampled.shift, exact=False)
    else:
        scaling, found = scaled_products(own, not (penalty or layout.is_tuned))
        ranges, products = found.ranges, Products(found.count, found.gram)
    _require_moderate(scaling, loss)
    whole = layout.is_tuned and isinstance(loss, Family) and rows.once(has_whole_responses)
    problem = Problem(rows, loss, penalty, scaling, ranges, wide, whole, cone)
    if wide:
        problem = problem.held(fuses=False)
        products = run(problem.rows, problem.products(selection))
    structure = make_structure(layout, scaling, products)
    if layout.absorbed:
        if (size := 8 * max(map(len, layout.absorbed)) * layout.width) > FREE_PRODUCTS:
            what = "This fit must hold each level's mean of every column"
            require_memory(rows.runner, size, what)
        summarise = partial(structure.categories.sums, scaling)
        products.levels = own.reduce(summarise, merge_sums, "Summing by level")
    system, aim = make_system(structure, products), ranges if problem.is_quadratic else None
    objective = run(rows, make_objective(problem, selection, system, aim))
    problem = replace(problem, scaling=objective.structure.scaling)
    if not (problem.is_quadratic or wide):
        fuses = isinstance(loss, PiecewiseLinear) or bool(kernel_of(loss)) or loss.needs_scale
        problem = problem.held(fuses)
    return replace(objective, problem=problem)


def _ranges(block: Block) -> Floats:
    values = np.array([block.values(column) for column in (*block.dense, block.response)])
    return np.array([values.min(axis=1), values.max(axis=1)])


def _require_moderate(scaling: Scaling, loss: Loss) -> None:
    """The response's spread must survive being squared, and so must the loss's slope."""
    power = max(2 * (loss.power or 1) - 2, 2)
    limit = 10 ** (280 / power)
    if not 1 / limit < scaling.response_unit < limit:
        size = "large" if scaling.response_unit > 1 else "small"
        purpose = "to square" if power == 2 else "for this loss"
        raise RiskfitError(f"The response is too {size} {purpose} in float64. Change its units.")


def make_objective(
    problem: Problem, selection: Selection, system: System, ranges: Floats | None = None
) -> Passes[Objective]:
    """From the selected rows' first system, with no strengths. See `least_squares` for `ranges`."""
    structure, layout = system.structure, system.structure.layout
    make = partial(Objective, problem, selection)
    if not problem.penalty:
        threads = problem.rows.runner.threads if selection.is_everything else 1
        start = yield from least_squares(system, selection, ranges, threads)
        system = start.factor.system
        if not problem.is_quadratic:
            system = system.having(scaling=replace(system.structure.scaling, exact=start.delicate))
        return make(system, start, np.zeros(layout.width), _absorbed_rank(start))
    covered = np.zeros(layout.width, bool)
    covered[layout.places] = True
    covered[layout.smooths[0].start if layout.smooths else layout.coded : layout.coded + 1] = False
    squares = system.products.squares() / system.weight
    means = system.products.with_column(layout.coded) * (layout.has_constant / system.weight)
    rank, varies = 0, covered & (squares - means**2 > CONSTANT * squares)
    if layout.smooths or layout.absorbed:
        bare = system.having(dropped=structure.dropped | covered)
        free = yield from least_squares(bare, selection, None)
        structure = replace(free.factor.system.structure, scaling=structure.scaling)
        rank = _absorbed_rank(free)
        system = replace(system, structure=structure)
        varies[:-1] &= standardise(system, system.balanced_strengths(), varies).scales > 0
    system = system.having(dropped=(structure.dropped | covered) & ~varies)
    deviations = np.sqrt((squares - means**2) * varies)
    return make(system, None, deviations, rank)


def _absorbed_rank(start: LeastSquares) -> int:
    return start.factor.elimination.rank if start.factor.elimination else 0
