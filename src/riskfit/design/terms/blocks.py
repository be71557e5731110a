"""Turn a batch into a block of a design, without writing out the columns of any category."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Literal

import numpy as np

from riskfit.arrays import Array, Codes, Floats, Integers, Mask
from riskfit.design.response import LARGEST_LOG
from riskfit.design.terms.bases import NO_COLUMN, Entry
from riskfit.design.terms.design import Design, Term
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import CROSS, GAP, UNSEEN, labels_at, match, respelled
from riskfit.design.terms.reading import Reading, make_reading
from riskfit.errors import RiskfitError, listed, printable, quoted
from riskfit.passes.block import Block
from riskfit.passes.rows import CHANGED
from riskfit.tables.batch import Batch, Numbers

Unseen = dict[str, Counter[str]]
Pooled = Literal["all", "new", "none"]


@dataclass(frozen=True, slots=True, eq=False)
class Encoded:
    """A block, the evaluator of its rows, and the level of each category on those rows.

    `unseen` counts the rows left out for a level that the design lacks, by variable and label.
    `averaged` marks, by variable, the rows that were kept with such a level. The block has the
    commonest level in its place.
    """

    block: Block
    evaluator: Evaluator
    levels: Mapping[int, Codes]
    unseen: Unseen
    averaged: Mapping[int, Mask]


def design_reading(
    design: Design,
    na: tuple[str, ...] | None,
    response: bool,
    weights: str | None = None,
    clusters: Sequence[str] = (),
) -> Reading:
    formula = design.formula
    bare = [variable for variable in design.variables.values() if variable.node.kind == "name"]
    worded = [formula.response.value] if response and design.outcomes else []
    numeric = formula.response_uses.bare if response and not worded else ()
    reading = make_reading(
        [formula.response_uses, formula.uses] if response else [formula.uses],
        [*worded, *(variable.node.value for variable in bare if variable.levels)],
        [*numeric, *(variable.node.value for variable in bare if not variable.levels)],
        na,
        weights,
        clusters,
    )
    # An absorbed level's label is needed only if its key is unknown.
    verbatim = tuple(name for own in design.absorbed if own.verbatim for name in own.columns)
    request = replace(reading.request, labelled=tuple(formula.uses.keys), verbatim=verbatim)
    reading = replace(reading, request=request)
    return reading.filling(design.fills, formula.response_uses.columns if response else ())


def trusting_block(design: Design, reading: Reading, batch: Batch) -> Block:
    """A block of views of bare numeric columns, in the hope that nothing is missing.

    A batch that plainly needs a survey becomes one row of gaps, which any sum over it will show.
    """
    # Without an intercept, a true/false column makes two columns of the design.
    booleans = design.formula.intercept or reading.booleans_are_numbers
    kinds = ["number", "empty", *["boolean"] * booleans]
    arrays = {
        name: column.values
        for name, column in batch.columns.items()
        if isinstance(column, Numbers) and column.kind in kinds and not column.unit
    }
    plain = len(arrays) == len(batch.columns) and all(keys.all() for keys in batch.keys.values())
    weights = None
    if plain and reading.weights is not None and batch.size:
        weights = np.ascontiguousarray(arrays[reading.weights], dtype=np.float64)
        plain = 0 < weights.min() <= weights.max() < np.inf
    if batch.notes or not plain:
        gap = np.full(1, np.nan)
        return Block(1, [gap] * design.layout.dense, gap)
    dense = [arrays[term.label] for term in design.terms]
    response = arrays[design.formula.response.value]
    keys = {role: batch.keys[name] for role, name in reading.keys.items()}
    absorbed = [category.codes(batch) for category in design.absorbed]
    return Block(batch.size, dense, response, None, (), weights, keys, absorbed=absorbed)


def is_trusted(block: Block) -> bool:
    """Whether `trusting_block` could read this block's batch in place."""
    return not np.isnan(block.response[0])


def surveyed_block(design: Design, reading: Reading, gappy: Sequence[str], batch: Batch) -> Block:
    """A block of training rows, in which the survey found gaps only in the `gappy` columns."""
    evaluator = reading.usable(batch, design.learned, gappy)
    levels = _levels(design, evaluator)
    if any(codes.min(initial=0) < 0 for codes in levels.values()):
        raise RiskfitError(CHANGED)
    return _block(design, reading, evaluator, levels, response=True)


def encode(
    design: Design,
    reading: Reading,
    response: bool,
    batch: Batch,
    average: bool = False,
    pooled: Pooled = "all",
) -> Encoded:
    """Check new rows, leave out those with a gap or an unseen level, and make their block.

    An unseen level keeps its row if it is a filled gap, or if all are to be `average`d. Of unseen
    `pooled` levels `all` keep theirs, or `none`, or the `new` ones, which respell no known level.
    """
    for name, zones in (dict.fromkeys(design.formula.lags, ()) | dict(design.zones)).items():
        if isinstance(times := batch.columns.get(name), Numbers):
            # A model that was saved without zones read a lag's offsets as UTC.
            zones = zones or (() if isinstance(times.zone, str) else ("UTC",))
            batch = replace(batch, columns={**batch.columns, name: replace(times, home=zones)})
    evaluator = reading.usable(batch, design.learned)
    for name in reading.numeric:
        evaluator.refuse_infinity(name)
        evaluator.require_kind(name, name in design.dates, design.units.get(name))
    levels = _levels(design, evaluator)
    unseen: Unseen = {}
    if not average and (found := [*_unseen_rows(design, reading, evaluator, levels, pooled)]):
        unseen = {name: Counter(labels) for name, _, labels in found}
        left_out = np.concatenate([rows for _, rows, _ in found])
        evaluator = evaluator.taking(np.delete(np.arange(evaluator.size), left_out))
        levels = _levels(design, evaluator)
    averaged = {i: rows for i, codes in levels.items() if (rows := codes == UNSEEN).any()}
    for position, rows in averaged.items():
        known = design.variables[position].levels
        assert known
        levels[position][rows] = np.argmax(known.counts)
    block = _block(design, reading, evaluator, levels, response, averaged)
    return Encoded(block, evaluator, levels, unseen, averaged)


def reevaluated(
    design: Design, reading: Reading, encoded: Encoded, evaluator: Evaluator
) -> Encoded:
    """The same rows and levels, with their numbers from another evaluator and no response."""
    block = _block(design, reading, evaluator, encoded.levels, False, encoded.averaged)
    return replace(encoded, block=block, evaluator=evaluator)


def _unseen_rows(
    design: Design,
    reading: Reading,
    evaluator: Evaluator,
    levels: Mapping[int, Codes],
    pooled: Pooled,
) -> Iterator[tuple[str, Integers, list[str]]]:
    """Each category that leaves rows out, with those of the evaluator's rows and their labels."""
    for position, codes in levels.items():
        variable, rows = design.variables[position], (codes == UNSEEN).nonzero()[0]
        if not (len(rows) and variable.levels):
            continue
        column = evaluator.labels(variable.node)
        refused = np.array([not design.fills or GAP not in x.split(CROSS) for x in column.labels])
        if pooled != "none" and position in design.pooled_variables():
            refused &= pooled == "new" and respelled(column.labels, variable.levels.labels)
        if len(rows := rows[refused[column.codes[rows]]]):
            shown = np.array([*map(variable.shown, column.labels)], object)
            yield variable.source.label, rows, shown[np.sort(column.codes[rows])].tolist()
    for category, eliminated in zip(design.absorbed, design.formula.pooled, strict=True):
        if eliminated and pooled == "all":
            continue
        batch, unknown = evaluator.batch, category.codes(evaluator.batch) < 0
        for name in reading.filled_keys.intersection(category.columns):
            unknown &= batch.keys[name] != 0
        if not len(rows := evaluator.kept(unknown).nonzero()[0]):
            continue
        places = evaluator.kept(np.arange(batch.size))
        if eliminated and pooled == "new":
            labels = labels_at(category.columns, batch, places[rows])
            rows = rows[respelled(labels, category.labels)]
        if len(rows):
            texts = labels_at(category.columns, batch, places[rows]).to_pylist()
            yield category.label, rows, [text.replace(CROSS, ":") for text in texts]


def _levels(design: Design, evaluator: Evaluator) -> dict[int, Codes]:
    found = {}
    for position, variable in design.variables.items():
        if variable.levels:
            column = evaluator.labels(variable.node)
            lookup = match(column.labels, variable.levels.labels)
            found[position] = lookup.take(column.codes, mode="wrap")
    return found


def _block(
    design: Design,
    reading: Reading,
    evaluator: Evaluator,
    levels: Mapping[int, Codes],
    response: bool,
    averaged: Mapping[int, Mask] | None = None,
) -> Block:
    if not evaluator.size:
        return Block(0, [np.zeros((0, design.layout.dense))], np.zeros(0))
    node = design.formula.response
    # Bare columns are read in place, through the index; computed ones are already gathered.
    bare = not response or (node.kind == "name" and not design.outcomes)
    in_place = evaluator.index is None or (bare and not design.layout.computed)
    # A penalised term has no column for an unseen level, which leaves it at the levels' mean.
    inputs: dict[int, Array] = dict(levels)
    inputs |= {i: np.where(rows, UNSEEN, levels[i]) for i, rows in (averaged or {}).items()}
    dense: list[Array] = []
    coded: list[Entry] = []
    # Lone columns move into one matrix, whose memory the allocator keeps for the next block.
    written = design.layout.computed or not in_place
    matrix = np.empty((design.layout.dense * written, evaluator.size))
    for term in design.terms:
        if in_place and term.bare:
            dense.append(evaluator.raw(term.label))
            continue
        for i in term.numbers:
            if i not in inputs:
                inputs[i] = evaluator.variable(design.variables[i].node)
        if term.basis:
            coded += term.basis.entries([inputs[i] for i in term.basis.variables], term.first_code)
        elif not term.categories:
            dense += _products(term, evaluator, inputs)
            if term.width == len(term.numbers) == 1:
                matrix[len(dense) - 1] = dense[-1]
                dense[-1] = inputs[term.numbers[0]] = matrix[len(dense) - 1]
        elif term.width:
            coded += _coded(design, term, levels, _products(term, evaluator, inputs))
    if not response:
        target = np.broadcast_to(0.0, evaluator.batch.size if in_place else evaluator.size)
    elif design.outcomes:
        target = _outcomes_as_numbers(design, evaluator)
    elif in_place and node.kind == "name":
        target = evaluator.raw(node.value)
    else:
        target = evaluator.variable(node)
    weights = None if reading.weights is None else evaluator.numbers(reading.weights)
    block = Block(
        evaluator.size,
        dense,
        target,
        evaluator.index if in_place else None,
        coded,
        None if weights is None else np.ascontiguousarray(weights),
        {role: evaluator.kept(evaluator.batch.keys[name]) for role, name in reading.keys.items()},
        list(levels.values()),
        absorbed=[evaluator.kept(own.codes(evaluator.batch)) for own in design.absorbed],
    )
    return _with_target(design, evaluator, block, response)


def _outcomes_as_numbers(design: Design, evaluator: Evaluator) -> Floats:
    """A response of two words as 0 for the first and 1 for the second."""
    node = design.formula.response
    column = evaluator.labels(node)
    values = match(column.labels, design.outcomes).take(column.codes, mode="wrap")
    if values[row := int(values.argmin())] < 0:
        raise RiskfitError(
            f"Column {quoted(node.label)} holds {quoted(column.labels[column.codes[row]])} at "
            f"{evaluator.locate(row)}, but the model's outcomes are {listed(design.outcomes)}."
        )
    return values.astype(np.float64)


def _with_target(design: Design, evaluator: Evaluator, block: Block, response: bool) -> Block:
    """The block with its offset and, if it has a response, with the kernels' target for that."""
    formula, family = design.formula, design.formula.family
    if not (formula.offsets or family):
        return block
    offsets = [evaluator.variable(node) for node in formula.offsets]
    offset = np.sum(offsets, axis=0) if offsets else None
    if offset is not None and family and family.link == "log" and offset.max() > LARGEST_LOG:
        row, label = np.argmax(offset > LARGEST_LOG), " + ".join(x.label for x in formula.offsets)
        raise RiskfitError(
            f"{quoted(label)} is {offset[row]:g} at {evaluator.locate(int(row))}, and the mean "
            "would be multiplied by the exponential of that. For an exposure, write "
            "offset(log(exposure)) or, under the Tweedie loss, fit the rate with the exposure as "
            "weights."
        )
    if not response:
        return replace(block, offset=offset)
    observed = target = block.values(block.response)
    if family:
        if (outside := family.outside(observed)).any():
            label, where = quoted(formula.response.label), evaluator.locate(int(outside.argmax()))
            raise family.refusal(f"{label} is {observed[outside][0]:g} at {where}")
        target = family.targets(observed)
    target = target if offset is None else target - offset
    return replace(block.with_response(target, block.weights), observed=observed, offset=offset)


def _products(term: Term, evaluator: Evaluator, values: Mapping[int, Floats]) -> list[Floats]:
    """The term's numeric columns, with the first variable's varying fastest."""
    own = [
        np.vstack([1 - values[i], values[i]]) if i in term.both_values else np.atleast_2d(values[i])
        for i in term.numbers
    ]
    if len(own) < 2:
        return [column for columns in own for column in columns]
    with np.errstate(over="ignore", invalid="ignore"):
        factors = product(*reversed(own))
        columns: list[Floats] = [reduce(np.multiply, parts) for parts in factors]
    for column in columns:
        if not (finite := np.isfinite(column)).all():
            where = evaluator.locate(int(finite.argmin()))
            raise RiskfitError(f"{printable(term.label[:200])} overflows at {where}.")
    return columns


def _coded(
    design: Design, term: Term, levels: Mapping[int, Codes], columns: list[Floats]
) -> list[Entry]:
    codes, stride = None, 1
    for position, skip in term.categories:
        count = design.variables[position].columns(skip)
        steps = np.arange(-skip, count, dtype=np.int32) * np.int32(stride)
        steps += term.first_code if codes is None else 0
        steps[:skip] = NO_COLUMN
        step = steps.take(levels[position], mode="wrap")
        codes, stride = step if codes is None else codes + step, stride * count
    assert codes is not None
    if not columns:
        return [(codes, None)]
    return [(codes + np.int32(i * stride), np.ascontiguousarray(x)) for i, x in enumerate(columns)]
