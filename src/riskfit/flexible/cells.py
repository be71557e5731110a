"""Find the combinations of a few columns whose rows share a residual: `pool(interaction(...))`.

Such cells are what a tree's leaves find and a sum of pairs does not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, combinations, product
from typing import NamedTuple
from zlib import crc32

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Floats, Integers, mixed
from riskfit.design.formula.syntax import Node, call_node, parse
from riskfit.design.survey.learning import Learned
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import canonical, spelled
from riskfit.flexible.additive import Input
from riskfit.passes.block import Block
from riskfit.passes.folds import units_of
from riskfit.passes.rows import Rows
from riskfit.tables.batch import Batch

# A cell crosses at most this many columns, and so many of the best are grown by each further one.
DEPTH, BEAM = 4, 3
# A number enters as it is, or cut at its quantiles into this many parts.
PARTS = (4, 8, 16)
# The shrinkages that are tried, as rows with no residual that are added to each level.
PRIORS = np.array([[1.5], [8.0]])
# A cell is taken if it gains this many standard errors, and is grown past three at this many.
CLEAR, PROMISING = 3.0, 1.0
# Once pairs are fitted they give no sign of a triple, so all those of this many inputs are tried.
TRIPLED_INPUTS = 7
SEARCHED_ROWS, SEARCHED_INPUTS, UNKEYED_LEVELS = 1 << 15, 16, 2000


class Budget(NamedTuple):
    """A design's coded `columns` and eliminated `levels`, and how far a round may add to them.

    Its `width` is that of a design of columns alone which is as slow to factor. A term must gain
    the `cost` for each unit of that, and more once it is wide.
    """

    columns: int
    levels: int
    cost: float
    most_columns: int = 0
    most_width: float = 0.0

    @property
    def width(self) -> float:
        return float(np.cbrt(self.columns**2 * (self.columns + 3.0 * self.levels)))

    def plus(self, size: int, eliminated: bool) -> "Budget":
        if eliminated:
            return self._replace(levels=self.levels + size)
        return self._replace(columns=self.columns + size)

    def price(self, size: int, eliminated: bool) -> float:
        """What a term must gain, which is infinite if there is no room for it."""
        after = self.plus(size, eliminated)
        if after.columns > self.most_columns or after.width > self.most_width:
            return np.inf
        return self.cost * (after.width - self.width) * max(after.width / 2000, 1) ** 2


class Factor(NamedTuple):
    """One of the `input`s as a category: each row's level, among `size`."""

    input: int
    node: Node
    codes: Integers
    size: int
    # Whether it is a column whose keys are read.
    keyed: bool = False


class Cell(NamedTuple):
    """Crossed factors, and by how many standard `errors` its leave-one-out `means` gain."""

    factors: tuple[Factor, ...]
    codes: Integers
    size: int
    means: Floats | float = 0.0
    gain: float = 0.0
    errors: float = 0.0

    @property
    def eliminated(self) -> bool:
        return self.size > thresholds.CODED_LEVELS and all(own.keyed for own in self.factors)

    @property
    def term(self) -> Node:
        nodes = (own.node for own in sorted(self.factors, key=lambda own: own.input))
        return call_node("pool", call_node("interaction", *nodes))


def valued_block(
    learned: Learned, prepare: Callable[[Batch], Block], inputs: Sequence[Input], batch: Batch
) -> Block:
    """A design's block, with the bits of each input's value among its keys. Labels are hashed."""
    block, reading, states = prepare(batch), learned.reading, learned.designs[0].learned
    evaluator = Evaluator(batch, reading.request.na, reading.numeric, states, reading.fills)
    evaluator.keep(reading.unusable(evaluator, reading.request.columns).values())
    keys = dict(block.keys)
    for each in inputs if block.size else ():
        if each.category:
            column = evaluator.labels(each.node)
            hashes = [crc32(canonical(label).encode(errors="replace")) for label in column.labels]
            values = np.array(hashes, float)[column.codes]
        else:
            values = evaluator.variable(each.node) + 0.0
        keys[each.node.key] = values.view(np.uint64)
    return replace(block, keys=keys)


def _sample(
    working: Callable[[Block], Block], inputs: Sequence[Input], share: float, block: Block
) -> Floats:
    """Some rows' weights, working residuals and inputs. The draw depends only on their places."""
    rows = working(block)
    weights = np.ones(block.size) if rows.weights is None else rows.weights
    drawn = (weights > 0) & (mixed(units_of(block, None)) / 2.0**64 <= share)
    values = (block.keys[each.node.key].view(float) for each in inputs)
    return np.array([own[drawn] for own in (weights, rows.values(rows.response), *values)])


def find_cells(
    valued: Rows,
    working: Callable[[Block], Block],
    inputs: Sequence[Input],
    learned: Learned,
    budget: Budget,
) -> Iterator[tuple[float, Cell]]:
    """Cells, each on the residuals that the last leaves, with about twice their log likelihoods."""
    draw = partial(_sample, working, inputs, SEARCHED_ROWS / valued.count)
    weights, residuals, *columns = np.concatenate(valued.collect(draw, "Screening cells"), axis=1)
    weights, factors = weights / weights.mean(), list(_factors(inputs, columns, learned))
    scores = weights * residuals
    if not (noise := np.square(scores).sum() / weights.sum()) > 0:
        return
    scores /= np.sqrt(noise)
    while (cell := _best_cell(factors, scores, weights, budget)).errors > CLEAR:
        yield cell.gain * max(valued.count / SEARCHED_ROWS, 1), cell
        scores, budget = scores - weights * cell.means, budget.plus(cell.size, cell.eliminated)


def _factors(
    inputs: Sequence[Input], columns: Sequence[Floats], learned: Learned
) -> Iterator[Factor]:
    for i, (each, values) in enumerate(zip(inputs, columns, strict=True)):
        distinct, codes = np.unique(values, return_inverse=True)
        bare = each.node.kind == "name"
        # The last digit of a calculation must not decide its level.
        if len(distinct) > 1 and (each.category or bare):
            keyed = bare and each.node.value in learned.reading.request.keys
            if keyed or len(distinct) <= UNKEYED_LEVELS:
                yield Factor(i, each.node, codes, len(distinct), keyed)
        for parts in PARTS if not each.category else ():
            breaks = learned.samples[each.node.key].knots(parts + 1, 0)[1:-1]
            if breaks and len(distinct) > 1.5 * parts:
                listed = parse(f"c(-Inf, {', '.join(map(spelled, breaks))}, Inf)")
                dated = bare and each.node.value in learned.survey.dates
                number = call_node("as.numeric", each.node) if dated else each.node
                node = call_node("cut", number, listed)
                yield Factor(i, node, np.searchsorted(breaks, values), len(breaks) + 1)


def _best_cell(factors: Sequence[Factor], scores: Floats, weights: Floats, budget: Budget) -> Cell:
    """Grow cells a column at a time, for as long as that helps, and then swap their factors."""
    best = Cell((), np.zeros(len(scores), np.int64), 1)
    beam, met = [best], set[frozenset[str]]()

    def merit(cell: Cell) -> float:
        # Rounded, so that equal partitions tie whatever the order of their sums.
        return round(cell.gain - budget.price(cell.size, cell.eliminated), 6)

    for depth in range(DEPTH):
        grown: list[Cell] = []
        splits = product(beam, factors)
        for cell, factor in chain(splits, _triples(factors)) if depth == 2 else splits:
            key = frozenset(own.node.key for own in (*cell.factors, factor))
            if key not in met:
                met.add(key)
                grown += _crossed(cell, factor, scores, weights, budget)
                grown = sorted(grown, key=merit, reverse=True)[:BEAM]
        if not (beam := grown) or (depth > 1 and merit(beam[0]) <= merit(best)):
            break
        best = max(best, beam[0], key=merit)
        if depth > 1 and beam[0].errors < PROMISING:
            break
    # A coarse cut leads to a group, which the column itself may then mark far better.
    while best.errors > CLEAR:
        rests = map(_joined, combinations(best.factors, len(best.factors) - 1))
        swapped = (_crossed(*x, scores, weights, budget) for x in product(rests, factors))
        if merit(other := max(chain.from_iterable(swapped), key=merit, default=best)) <= merit(
            best
        ):
            break
        best = other
    return best


def _joined(factors: Sequence[Factor]) -> Cell:
    codes = reduce(lambda codes, own: codes * own.size + own.codes, factors, np.zeros(1, np.int64))
    distinct, codes = np.unique(codes, return_inverse=True)
    return Cell(tuple(factors), codes, len(distinct))


def _triples(factors: Sequence[Factor]) -> Iterator[tuple[Cell, Factor]]:
    """A pair and a third, for each three of the first inputs at their coarsest."""
    coarsest = {own.input: own for own in sorted(factors, key=lambda own: -own.size)}
    for a, b, c in combinations([coarsest[i] for i in sorted(coarsest)[:TRIPLED_INPUTS]], 3):
        yield Cell((a, b), a.codes * b.size + b.codes, a.size * b.size), c


def _crossed(
    cell: Cell, factor: Factor, scores: Floats, weights: Floats, budget: Budget
) -> list[Cell]:
    """The cell split by a factor, if that gives it more levels and there is room for them.

    A row with the weight w and the residual e has the mean m of its level's other rows, shrunk,
    and gains w·e² - w·(e - m)².
    """
    if any(own.input == factor.input for own in cell.factors):
        return []
    codes, size = cell.codes * factor.size + factor.codes, cell.size * factor.size
    if size > 16 * len(codes):
        codes = np.unique(codes, return_inverse=True)[1]
    totals = np.bincount(codes, weights)
    split = Cell((*cell.factors, factor), codes, int(np.count_nonzero(totals)))
    if split.size <= cell.size or budget.price(split.size, split.eliminated) == np.inf:
        return []
    means = (np.bincount(codes, scores)[codes] - scores) / (totals[codes] - weights + PRIORS)
    gains = means * (2 * scores - weights * means)
    best = (sums := gains.sum(axis=1)).argmax()
    error = np.sqrt(max(np.einsum("i,i", gains[best], gains[best]), 1e-200))
    codes = ((totals > 0).cumsum() - 1)[codes]
    return [Cell(split.factors, codes, split.size, means[best], sums[best], sums[best] / error)]
