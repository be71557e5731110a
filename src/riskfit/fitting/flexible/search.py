"""Add to an additive fit the pairs of variables that its residuals call for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula, read_formula
from riskfit.design.formula.indicators import with_indicators
from riskfit.design.formula.smooths import levels_in_surface
from riskfit.design.survey.knots import place_knots
from riskfit.design.survey.learning import Learned
from riskfit.design.terms.design import Design, make_design, used_variables
from riskfit.fitting.flexible.additive import Additive, Input, pair_term, spelled
from riskfit.fitting.flexible.screening import joined_block, pair_scores
from riskfit.losses import Loss
from riskfit.passes.rows import Rows
from riskfit.solvers.additive.descent import working_block
from riskfit.solvers.additive.solve import tune_any
from riskfit.solvers.additive.tuned import Tuned


class Stage(NamedTuple):
    """One round of screening: the margins' `size`, and the most pairs and columns that it adds."""

    size: int
    pairs: int
    columns: int


STAGES = (Stage(7, 16, 800), Stage(20, 4, 1600))
LEAST_SCORE = 0.0
LEAST_FREEDOM = 0.5
GAIN = 2e-4
BLOCK_ROWS = 1 << 15


@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    """The design with the `pairs` that were chosen, and its tuned fit."""

    pairs: tuple[str, ...]
    design: Design
    fit: Tuned

    def strengths(self, design: Design) -> Floats:
        """The fit's strengths for another design's terms, with 0 for a term that is new."""
        system = self.fit.system
        own = system.by_term(self.fit.factor.strengths)
        known = {term.label: found for term, found in zip(system.terms, own, strict=True)}
        terms = design.layout.smooths
        return np.concatenate([known.get(t.label, np.zeros(len(t.matrices))) for t in terms])


@dataclass(frozen=True, eq=False)
class Search:
    """`design` is the additive formula's, and `learned` is what its survey found."""

    job: Job
    additive: Additive
    learned: Learned
    design: Design
    loss: Loss

    def choose(self, restrict: Callable[[Rows], Rows] = lambda rows: rows) -> Choice:
        """Every choice is made on the rows that `restrict` leaves a weight."""
        choice = self._tuned((), restrict, None)
        for stage in STAGES:
            if added := tuple(self._screened(choice, stage, restrict)):
                choice = self._tuned((*self._useful(choice), *added), restrict, choice)
        return choice

    def rows(self, design: Design) -> Rows:
        rows = self._counted.alike(design.layout, self.learned.prepare(design))
        # A table of one block is then prepared once.
        rows.first(id)
        return rows

    @cached_property
    def _counted(self) -> Rows:
        """Every design's rows come from this feed, so that they are numbered and folded alike."""
        learned, prepare = self.learned, self.learned.prepare(self.design)
        feed = self.job.feed(learned.reading.request, BLOCK_ROWS)
        return Rows(self.design.layout, feed, prepare, self.job.runner, learned.survey.used)

    def _tuned(
        self, pairs: tuple[str, ...], restrict: Callable[[Rows], Rows], before: Choice | None
    ) -> Choice:
        formula = with_indicators(self.additive.with_terms(pairs), self.design.formula.indicated)
        design = self._design(formula)
        start = before.strengths(design) if before else None
        # A gain in likelihood of this size is about that share of the risk.
        tolerance = max(0.5, GAIN * self.learned.survey.used)
        fit = tune_any(restrict(self.rows(design)), self.loss, None, start, tolerance)
        return Choice(pairs, design, fit)

    def _useful(self, choice: Choice) -> list[str]:
        """The pairs that their tuned strengths have left something of."""
        system = choice.fit.system
        freedoms = system.degrees_of_freedom(choice.fit.factor)
        idle = {t.label for t, x in zip(system.terms, freedoms, strict=True) if x < LEAST_FREEDOM}
        return [pair for pair in choice.pairs if pair not in idle]

    def _screened(
        self, choice: Choice, stage: Stage, restrict: Callable[[Rows], Rows]
    ) -> Iterator[str]:
        inputs = self.additive.inputs
        if len(inputs) < 2:
            return
        margins = self._margins(inputs, stage.size)
        layout, prepare = choice.design.layout, self.learned.prepare
        joined = partial(joined_block, prepare(choice.design), prepare(margins))
        scores = pair_scores(
            restrict(self._counted.alike(layout, joined)),
            working_block(choice.fit),
            layout.terms,
            [term.first_code for term in margins.terms],
            margins.layout.coded,
        )
        sizes = [term.stop - term.start for term in margins.terms]
        present = {term.label for term in choice.design.terms}
        pairs, columns = stage.pairs, min(stage.columns, self.learned.survey.used)
        for place in np.argsort(-scores, axis=None, kind="stable")[: 4 * stage.pairs].tolist():
            second, first = divmod(place, len(inputs))
            term, size = (
                pair_term(inputs[first], inputs[second], stage.size),
                sizes[first] * sizes[second],
            )
            if not pairs or scores[second, first] <= LEAST_SCORE:
                return
            if size <= columns and term not in present:
                pairs, columns = pairs - 1, columns - size
                yield term

    def _margins(self, inputs: Sequence[Input], size: int) -> Design:
        """A term for each input, with the basis that it has in a pair of this size."""
        terms = (
            f"pool({each.marked}, k={levels_in_surface(size)})"
            if each.category
            else f"s({each.text}, k={size}, degree=1)"
            for each in inputs
        )
        formula = self.design.formula
        text = f"{spelled(formula.response)} ~ " + " + ".join(terms)
        return self._design(read_formula(text, (), formula.aliases).under(formula.family))

    def _design(self, formula: Formula) -> Design:
        """For a formula of the additive one's variables, with no need to survey them again."""
        base, samples, levels = self.design, self.learned.samples, dict(self.design.levels)
        for node in used_variables(formula).values():
            # A column of text stands bare in a pair, and has the levels that `pool` found.
            if node.key not in levels.keys() | samples.keys() and f"C(;{node.key})" in levels:
                levels[node.key] = levels[f"C(;{node.key})"]
        knots = {smooth.node.key: place_knots(smooth, samples) for smooth, _ in formula.smooths}
        logical = {variable.node.key for variable in base.variables.values() if variable.logical}
        made = make_design(formula, levels, base.learned, base.dates, logical, knots)
        return replace(made, units=base.units, fills=base.fills)
