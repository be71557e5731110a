"""Add to an additive fit the pairs of variables, and the cells, that its residuals call for."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.formula.categories import category_source, levels_in_surface
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.expressions import columns_of
from riskfit.design.formula.indicators import with_indicators
from riskfit.design.formula.syntax import Node, call_node
from riskfit.design.survey.knots import place_knots
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.terms.design import Design, make_design, used_variables
from riskfit.errors import RiskfitError, listed
from riskfit.flexible.additive import Additive, Input, pair_term
from riskfit.flexible.cells import SEARCHED_INPUTS, Budget, find_cells, valued_block
from riskfit.flexible.clusters import for_new_clusters
from riskfit.flexible.screening import is_confirmed, joined_block, screen, without_each_row
from riskfit.linalg.algebra import symmetric
from riskfit.losses import Family, Loss
from riskfit.passes.block import CLUSTER, PERIOD
from riskfit.passes.folds import EVERYTHING, Selection
from riskfit.passes.rows import Rows
from riskfit.penalties import Roughness
from riskfit.risk.scoring import Predict
from riskfit.solvers.fits import Fit, smoothed, working_block
from riskfit.solvers.reml import evidence
from riskfit.solvers.solve import start, tuned

# A pair's knots on each side, from coarse to fine, and those of a second, finer curve, which has
# fewer where the rows are few.
PAIR_SIZES, FINE_CURVE, ROWS_PER_FINE_KNOT = (7, 20, 32), 200, 6
# Each round screens at these sizes, and adds at most this many terms. A pair that shows at size 3
# comes in at 7. The round with no sizes is that of cells.
FINE = (*PAIR_SIZES, FINE_CURVE)
ROUNDS = (((3, 7), 16), ((), 6), (FINE, 10), (FINE, 8))
# A term must gain this much in twice the log likelihood, and about this share of the risk.
LEAST_GAIN, LEAST_SHARE = 4.0, 5e-4
# One that screened at this many times that, but shows no gain once fitted, stays if the held-out
# loss is clearly worse without it: by the root of this many standard errors.
DOUBTED_GAIN, CLEARLY = 10, 9
# What a term must gain for each of its columns, which take time, and the greatest width that cells
# may bring a design to: by whether the loss is squared, since any other takes several steps a fit.
BUDGETS = {True: (0.02, 3700), False: (0.1, 1500)}
# The most columns in a design, and in the margins of a screening.
MOST_WIDTH, SCREENED_WIDTH = 2600, 400
BLOCK_ROWS = 1 << 15
HIDDEN_GROUPS = (
    "Rows are alike where they agree in {}. That often marks a hidden group, such as a person or a "
    "day, and the risk is for new rows of the same groups. If new rows will be of new groups, give "
    "a column that names them as cluster=."
)


class Candidate(NamedTuple):
    gain: float
    columns: int
    term: Node
    eliminated: bool = False


@dataclass(frozen=True, eq=False)
class Choice:
    """The design with the `pairs` that were chosen, by their labels, and its tuned fit."""

    pairs: Mapping[str, Node]
    design: Design
    fit: Fit
    # For new clusters, by a term's label: its strengths over REML's, and the noise that it meets.
    multipliers: Mapping[str, float] = field(default_factory=dict)
    noises: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def held_out(self) -> Predict:
        return without_each_row(self.fit)

    def strengths(self, design: Design) -> Floats:
        """The fit's strengths for another design's terms, with 0 for a term that is new."""
        structure = self.fit.objective.structure
        own = structure.by_term(self.fit.objective.strengths / self.fit.system.stiffness)
        known = {term.label: found for term, found in zip(structure.terms, own, strict=True)}
        counts = {term.label: len(term.matrices) for term in design.layout.smooths}
        counts |= dict.fromkeys(filter(None, design.layout.pooled), 1)
        return np.concatenate([known.get(label, np.zeros(n)) for label, n in counts.items()])


@dataclass(frozen=True, eq=False)
class Search:
    """`design` is the additive formula's, and `learned` is what its survey found.

    No cell reads the `monotone` columns. If it is `clustered`, new rows will be of new clusters.
    """

    job: Job
    additive: Additive
    learned: Learned
    design: Design
    loss: Loss
    monotone: Collection[str] = ()
    clustered: bool = False
    # By its label, a design of each cell that has been surveyed.
    _surveyed: dict[str, Design] = field(default_factory=dict)

    def choose(self, selection: Selection = EVERYTHING) -> Choice:
        """Every choice is made on the selected rows."""
        choice, tried = self._tuned({}, selection, None), dict[str, float]()
        least, kept = max(LEAST_GAIN, LEAST_SHARE * choice.fit.scales.rows), choice.pairs
        # Fine terms would learn to tell the clusters apart, which is of no use for a new one.
        rounds = ROUNDS[:1] if CLUSTER in self.learned.reading.keys else ROUNDS
        for sizes, most in rounds:
            budget = _budget(choice, kept, cells=not sizes)
            if sizes:
                found = self._screened(choice, sizes, selection)
            else:
                found = islice(self._cells(choice, budget), most)
            # A round fits the columns that are there again, so they count against it too.
            added, width = dict[str, Node](), budget.width
            surplus = -width * budget.cost * max(width / 1000, 1) ** 2
            for gain, size, term, eliminated in sorted(found, key=_merit, reverse=True):
                net = gain - least - budget.price(size, eliminated)
                if net > 0 and term.label not in tried and len(added) < most:
                    tried[term.label], added[term.label] = gain, term
                    budget, surplus = budget.plus(size, eliminated), surplus + net
            if surplus > 0:
                wider = self._tuned({**kept, **added}, selection, choice)
                useful = self._useful(wider, max(LEAST_GAIN, least / 2), tried, selection)
                new = len(set(added).intersection(useful))
                if new and self._is_confirmed(choice, wider, new, selection):
                    choice, kept = wider, useful
            if sizes == FINE and set(added).isdisjoint(kept):
                break
        return choice if kept == choice.pairs else self._tuned(kept, selection, choice)

    def notes(self, design: Design) -> tuple[str, ...]:
        """On the columns that were left out, and on any cells in a design that it chose."""
        cells = (
            self._surveyed[x].formula.right.parts[0] for x in design.labels if x in self._surveyed
        )
        named = [listed(list(dict.fromkeys(columns_of(node)))) for node in cells]
        return (
            *self.additive.notes,
            *[HIDDEN_GROUPS.format("; and ".join(dict.fromkeys(named)))] * bool(named),
        )

    def without_pairs(self) -> Choice:
        return self._tuned({}, EVERYTHING, None)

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
        self, pairs: Mapping[str, Node], selection: Selection, before: Choice | None
    ) -> Choice:
        formula = self.additive.formula.having([self.additive.formula.right, *pairs.values()])
        if large := [
            x for x in pairs if x in self._surveyed and not self._surveyed[x].layout.smooths
        ]:
            formula = formula.eliminating(large, fill=True)
        design = self._design(with_indicators(formula, self.design.formula.indicated))
        strengths = before.strengths(design) if before else None
        # A gain in likelihood of this size is about that share of the risk.
        tolerance = max(0.5, LEAST_SHARE * self.learned.survey.used / 2)
        loss = before.fit.objective.problem.loss if before else self.loss
        fit = tuned(
            start(self.rows(design), loss, None, selection, strengths, tolerance), tolerance
        )
        # A pool of the clusters themselves takes their effects, which leaves the rows independent.
        pooled = {category_source(x.node).value for x in self.additive.inputs if x.category}
        if not self.clustered or self.learned.reading.keys[CLUSTER] in pooled:
            return Choice(pairs, design, fit)
        entries = [term.basis.nonzeros for term in design.terms if term.basis]
        multipliers, noises = for_new_clusters(fit, entries, tolerance)
        return Choice(pairs, design, smoothed(fit, multipliers), multipliers, noises)

    def _joined(self, *designs: Design) -> Rows:
        """The first design's rows, with the others' entries too."""
        prepares = [self.learned.prepare(design) for design in designs]
        return self._counted.alike(designs[0].layout, partial(joined_block, prepares))

    def _is_confirmed(
        self, before: Choice, after: Choice, terms: int, selection: Selection
    ) -> bool:
        joined = selection.of(self._joined(before.design, after.design))
        return is_confirmed(
            joined, after.fit.objective.problem.loss, before.held_out, after.held_out, terms
        )

    def _useful(
        self, choice: Choice, least: float, screened: Mapping[str, float], selection: Selection
    ) -> Mapping[str, Node]:
        """The added terms that gain this much beside the others.

        A curve, or a cell with no columns, need only have some shape.

        Terms that say the same thing hide each other's gain, so those that fail go one at a time,
        from the one that was `screened` as worst. The gain is Wald's, from the curvature at the
        fit. Under a link that vanishes as a term separates the responses (Hauck and Donner, 1977),
        so those with a shape that were screened as far better are tested by a fit without them.
        """
        factor = choice.fit.factor()

        def gains_of(terms: Sequence[Roughness]) -> list[float]:
            noise = max(choice.noises.get(x.label, choice.fit.dispersion) for x in terms)
            return evidence(factor, noise, terms)

        freedoms = zip(factor.system.structure.terms, factor.degrees_of_freedom(), strict=True)
        terms = {term: freedom for term, freedom in freedoms if term.label in choice.pairs}
        tested = [x for x in choice.design.layout.smooths if x in terms and x.kind != "curve"]
        weak = [x for x in tested if gains_of([x])[0] <= least]
        if weak[1:]:
            weak.sort(key=lambda term: screened[term.label])
            weak = [term for term, gain in zip(weak, gains_of(weak), strict=True) if gain <= least]
        doubted = {
            x.label for x in weak if terms[x] > 1 and screened[x.label] > DOUBTED_GAIN * least
        }
        weak += [x for x, freedom in terms.items() if x not in tested and freedom <= least]
        useful = {x.label: choice.pairs[x.label] for x in terms if x not in weak}
        if doubted and isinstance(self.loss, Family):
            without = self._tuned(useful, selection, choice)
            if self._is_confirmed(without, choice, CLEARLY, selection):
                return {x: term for x, term in choice.pairs.items() if x in useful or x in doubted}
        return useful

    def _cells(self, choice: Choice, budget: Budget) -> Iterator[Candidate]:
        """None in time, where a cell would mark some days, and the rows to come are of others."""
        learned, held = self.learned, set(self.monotone)
        ranked = _by_importance(choice.fit, self.additive.inputs)
        inputs = [x for x in ranked if held.isdisjoint(columns_of(x.node))][:SEARCHED_INPUTS]
        if PERIOD in learned.reading.keys or not inputs:
            return
        prepare = partial(valued_block, learned, learned.prepare(choice.design), inputs)
        rows, formula = self._counted.alike(choice.design.layout, prepare), self.design.formula
        for gain, cell in find_cells(rows, working_block(choice.fit), inputs, learned, budget):
            label = cell.term.label
            # All the rows may have far more levels than those that were searched.
            with suppress(RiskfitError):
                if label not in self._surveyed:
                    alone = formula.having([cell.term])
                    alone = alone.eliminating([label] * cell.eliminated, fill=True)
                    self._surveyed[label] = learn_designs(
                        self.job, [alone], learned.reading
                    ).designs[0]
                layout = self._surveyed[label].layout
                size = layout.coded or len(layout.absorbed[-1])
                yield Candidate(gain, size, cell.term, not layout.smooths)

    def _screened(
        self, choice: Choice, sizes: Sequence[int], selection: Selection
    ) -> Iterator[Candidate]:
        """One pass, which screens at all the sizes."""
        ranked = _by_importance(choice.fit, self.additive.inputs)
        knots = min(FINE_CURVE, max(self.learned.survey.used // ROWS_PER_FINE_KNOT, 2))
        groups = {size: own for size in sizes if (own := _screened_inputs(ranked, size, knots))}
        margins = [
            (self._margins(own, knots if size == FINE_CURVE else size), size != FINE_CURVE)
            for size, own in groups.items()
        ]
        if not margins:
            return
        found = screen(
            selection.of(self._joined(choice.design, *dict(margins))),
            working_block(choice.fit),
            margins,
        )
        for (size, inputs), (design, paired), gains in zip(
            groups.items(), margins, found, strict=True
        ):
            if paired:
                for i, j in zip(*(gains > LEAST_GAIN).nonzero(), strict=True):
                    pair = sorted((inputs[i], inputs[j]), key=self.additive.inputs.index)
                    yield _pair(gains[i, j], pair, size)
            else:
                curves = (smooth.node for smooth, _ in design.formula.smooths)
                for gain, term, node in zip(gains, design.terms, curves, strict=True):
                    yield Candidate(gain, term.stop - term.start, node)

    def _margins(self, inputs: Sequence[Input], size: int) -> Design:
        """A term for each input, with the basis that it has in a pair of this size."""
        terms = (
            call_node("pool", each.marked, k=levels_in_surface(size))
            if each.category
            else call_node("s", each.node, k=size, degree=1)
            for each in inputs
        )
        formula = self.design.formula
        return self._design(formula.having(terms, formula.lags.items()))

    def _design(self, formula: Formula) -> Design:
        """For a formula of the additive one's variables, with no need to survey them again."""
        base, samples = self.design, self.learned.samples
        levels = {k: v for own in (*self._surveyed.values(), base) for k, v in own.levels.items()}
        for node in used_variables(formula).values():
            # A column of text stands bare in a pair, and has the levels that `pool` found.
            if node.key not in levels.keys() | samples.keys() and f"C(;{node.key})" in levels:
                levels[node.key] = levels[f"C(;{node.key})"]
        knots = {smooth.node.key: place_knots(smooth, samples) for smooth, _ in formula.smooths}
        logical = {variable.node.key for variable in base.variables.values() if variable.logical}
        made = make_design(formula, levels, base.learned, base.dates, logical, knots)
        made = made.absorbing(
            [*base.absorbed, *(self._surveyed[x].absorbed[-1] for x in formula.pooled if x)]
        )
        return replace(made, units=base.units, zones=base.zones, fills=base.fills)


def _budget(choice: Choice, kept: Collection[str], cells: bool) -> Budget:
    """For a round of pairs or of cells, once the terms that are not `kept` have gone."""
    structure, idle = choice.fit.objective.structure, choice.pairs.keys() - kept
    columns = sum(x.size for x in structure.coded_terms if x.label not in idle)
    levels = sum(x.size for x in structure.terms if x.label not in idle) - columns
    cost, celled = BUDGETS[choice.fit.objective.problem.loss.power == 2]
    budget = Budget(columns, levels, cost, columns + choice.fit.scales.rows // (2 if cells else 3))
    widest = max(celled if cells else MOST_WIDTH, budget.width + MOST_WIDTH // 8)
    return budget._replace(most_width=widest)


def _merit(candidate: Candidate) -> tuple[float, int, str]:
    return candidate.gain, candidate.columns, candidate.term.label


def _by_importance(fit: Fit, inputs: Sequence[Input]) -> list[Input]:
    """Largest first, by the sum of squares of each input's own term."""
    squares = []
    for term in fit.objective.structure.terms[: len(inputs)]:
        own = fit.predictor.combination[0, term.columns]
        gram = fit.system.products.matrix[0, term.columns, term.columns]
        squares.append(-np.einsum("i,ij,j->", own, symmetric(gram), own))
    return [inputs[i] for i in np.argsort(squares, kind="stable")]


def _screened_inputs(ranked: Sequence[Input], size: int, fine_knots: int) -> list[Input]:
    """As many as there is room for, or none if a coarser size has shown all that they could."""
    if size == FINE_CURVE:
        return [x for x in ranked if not x.category and x.distinct > 0.3 * fine_knots][:16]
    room = SCREENED_WIDTH * (1 if size > PAIR_SIZES[0] else 2)
    widths = np.cumsum([_width(each, size) for each in ranked])
    inputs = list(ranked[: int(widths.searchsorted(room, "right"))])
    return inputs if inputs[1:] and _least_size(inputs, size) >= size else []


def _pair(gain: float, inputs: Sequence[Input], size: int) -> Candidate:
    (first, second), size = inputs, _least_size(inputs, size)
    return Candidate(
        gain, _width(first, size) * _width(second, size), pair_term(first, second, size)
    )


def _least_size(inputs: Sequence[Input], size: int) -> int:
    """The coarsest size of a pair that gives every input as many columns as this one does."""
    return min(own for own in PAIR_SIZES if all(_width(x, own) >= _width(x, size) for x in inputs))


def _width(variable: Input, size: int) -> int:
    return min(variable.distinct, levels_in_surface(size) if variable.category else size)
