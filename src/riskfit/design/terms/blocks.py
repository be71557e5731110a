"""Turn a batch into a block of a design, without writing out the columns of any category."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Literal

import numpy as np

from riskfit.arrays import Array, Codes, Floats, Mask
from riskfit.design.response import outcomes_as_numbers, with_target
from riskfit.design.terms.design import Design, Term, Variable
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import CROSS, GAP, UNSEEN, labels_at, match, respelled
from riskfit.design.terms.reading import Reading, make_reading
from riskfit.errors import RiskfitError, printable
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
    arrays = {
        name: column.values
        for name, column in batch.columns.items()
        if isinstance(column, Numbers)
        and column.kind in ("number", "boolean", "empty")
        and not column.unit
    }
    if (
        batch.notes
        or len(arrays) < len(batch.columns)
        or not all(keys.all() for keys in batch.keys.values())
    ):
        return _untrusted(design)
    # Without an intercept, a true/false column makes two columns of the design.
    if not (design.formula.intercept or reading.booleans_are_numbers) and any(
        isinstance(column, Numbers) and column.kind == "boolean"
        for column in batch.columns.values()
    ):
        return _untrusted(design)
    weights = None
    if reading.weights is not None and batch.size:
        weights = np.ascontiguousarray(arrays[reading.weights], dtype=np.float64)
        if not 0 < weights.min() <= weights.max() < np.inf:
            return _untrusted(design)
    dense = [arrays[term.label] for term in design.terms]
    response = arrays[design.formula.response.value]
    keys = {role: batch.keys[name] for role, name in reading.keys.items()}
    absorbed = [category.codes(batch) for category in design.absorbed]
    return Block(batch.size, dense, response, None, (), weights, keys, absorbed=absorbed)


def is_trusted(block: Block) -> bool:
    """Whether `trusting_block` could read this block's batch in place."""
    return not np.isnan(block.response[0])


def _untrusted(design: Design) -> Block:
    gap = np.full(1, np.nan)
    return Block(1, [gap] * design.layout.dense, gap)


def surveyed_block(design: Design, reading: Reading, gappy: tuple[str, ...], batch: Batch) -> Block:
    """A block of training rows, in which the survey found gaps only in the `gappy` columns."""
    evaluator = Evaluator(batch, reading.request.na, reading.numeric, design.learned, reading.fills)
    evaluator.keep(reading.unusable(evaluator, gappy).values())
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
    evaluator = Evaluator(batch, reading.request.na, reading.numeric, design.learned, reading.fills)
    dropped = list(reading.unusable(evaluator, reading.request.columns).values())
    evaluator.keep(dropped)
    for name in reading.numeric:
        evaluator.refuse_infinity(name)
        evaluator.require_kind(name, name in design.dates, design.units.get(name))
    levels = _levels(design, evaluator)
    unseen: Unseen = {}
    lenient = set() if pooled == "none" else design.pooled_variables()
    for position, codes in levels.items():
        strange, variable = codes == UNSEEN, design.variables[position]
        if design.fills and strange.any():
            column = evaluator.labels(variable.node)
            strange &= np.array([GAP not in x.split(CROSS) for x in column.labels])[column.codes]
        if strange.any() and position in lenient:
            assert variable.levels
            column = evaluator.labels(variable.node)
            strange &= (
                pooled == "new" and respelled(column.labels, variable.levels.labels)[column.codes]
            )
        if strange.any() and not average:
            unseen[variable.source.label] = _count_labels(evaluator, variable, strange)
            dropped.append(np.zeros(batch.size, bool))
            dropped[-1][evaluator.kept(np.arange(batch.size))] = strange
    for category, eliminated in zip(design.absorbed, design.formula.pooled, strict=True):
        if average or (eliminated and pooled == "all"):
            continue
        rows = evaluator.kept(np.arange(batch.size))
        rows = rows[category.codes(batch)[rows] < 0]
        for name in reading.filled_keys:
            rows = rows[batch.keys[name][rows] != 0]
        if len(rows) and eliminated and pooled == "new":
            labels = labels_at(category.columns, batch, rows)
            rows = rows[respelled(labels, category.labels)]
        if len(rows):
            unseen[category.label] = category.count_labels(batch, rows)
            dropped.append(np.zeros(batch.size, bool))
            dropped[-1][rows] = True
    if unseen:
        evaluator.keep(dropped)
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


def _count_labels(evaluator: Evaluator, variable: Variable, rows: Mask) -> Counter[str]:
    column = evaluator.labels(variable.node)
    codes, counts = np.unique(column.codes[rows], return_counts=True)
    return Counter(
        {variable.shown(column.labels[c]): int(n) for c, n in zip(codes, counts, strict=True)}
    )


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
    in_place = evaluator.index is None or (
        ((node.kind == "name" and not design.outcomes) or not response)
        and all(term.categories or term.basis or _bare(design, term) for term in design.terms)
    )
    values: dict[int, Floats] = {}
    dense: list[Array] = []
    coded: list[tuple[Codes, Floats | None]] = []
    # A penalised term has no column for an unseen level, which leaves it at the levels' mean.
    given = {i: np.where(rows, UNSEEN, levels[i]) for i, rows in (averaged or {}).items()}
    inputs: dict[int, Array] = {**levels, **given}
    for term in design.terms:
        if term.basis:
            for i in set(term.numbers) - inputs.keys():
                inputs[i] = evaluator.variable(design.variables[i].node)
            coded += term.basis.entries([inputs[i] for i in term.basis.variables], term.first_code)
            continue
        if in_place and _bare(design, term):
            dense.append(evaluator.raw(term.label))
            continue
        columns = _products(design, term, evaluator, values)
        if not term.categories:
            dense += columns
        elif term.stop > term.start:
            coded += _coded(design, term, levels, columns)
    if not response:
        target = np.broadcast_to(0.0, evaluator.batch.size if in_place else evaluator.size)
    elif design.outcomes:
        target = outcomes_as_numbers(design, evaluator)
    elif in_place and node.kind == "name":
        target = evaluator.raw(node.value)
    else:
        target = evaluator.variable(node)
    weights = None if reading.weights is None else evaluator.numbers(reading.weights)
    block = Block(
        evaluator.size,
        dense,
        target if in_place else target[: evaluator.size],
        evaluator.index if in_place else None,
        coded,
        None if weights is None else np.ascontiguousarray(weights),
        {role: evaluator.kept(evaluator.batch.keys[name]) for role, name in reading.keys.items()},
        list(levels.values()),
        absorbed=[evaluator.kept(own.codes(evaluator.batch)) for own in design.absorbed],
    )
    return with_target(design, evaluator, block, response)


def _bare(design: Design, term: Term) -> bool:
    alone = len(term.numbers) == 1 and not term.categories and not term.both_values
    return alone and design.variables[term.numbers[0]].node.kind == "name"


def _products(
    design: Design, term: Term, evaluator: Evaluator, values: dict[int, Floats]
) -> list[Floats]:
    """The term's numeric columns, with the first variable's varying fastest."""
    for i in term.numbers:
        if i not in values:
            values[i] = np.atleast_2d(evaluator.variable(design.variables[i].node))
    own = [
        np.vstack([1 - values[i], values[i]]) if i in term.both_values else values[i]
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
) -> list[tuple[Codes, Floats | None]]:
    # A baseline adds so large a negative number that the row's code stays negative.
    codes, stride, nothing = None, 1, -(1 << 16)
    for position, skip in term.categories:
        count = design.variables[position].columns(skip)
        steps = np.arange(-skip, count, dtype=np.int32) * np.int32(stride)
        steps += term.first_code if codes is None else 0
        steps[:skip] = nothing
        step = steps.take(levels[position], mode="wrap")
        codes, stride = step if codes is None else codes + step, stride * count
    assert codes is not None
    if not columns:
        return [(codes, None)]
    return [
        (codes + np.int32(i * stride), np.ascontiguousarray(column))
        for i, column in enumerate(columns)
    ]
