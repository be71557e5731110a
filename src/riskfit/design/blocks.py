"""Turn a batch into a block of a design, without writing out the columns of any category."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from riskfit.arrays import Array, Codes, Floats, Mask
from riskfit.design.cells import Cells
from riskfit.design.design import Design, Term, Variable
from riskfit.design.levels import UNSEEN, match
from riskfit.design.reading import Reading, make_reading
from riskfit.errors import RiskfitError, printable
from riskfit.passes.block import Block, Unchecked
from riskfit.passes.rows import CHANGED
from riskfit.tables import missing_labels
from riskfit.tables.batch import Batch, Numbers

Unseen = dict[str, Counter[str]]


@dataclass(frozen=True, slots=True, eq=False)
class Encoded:
    """A block, the cells of its rows, and each category's level in them.

    `unseen` counts the rows left out for a level that the design lacks, by variable and label.
    """

    block: Block
    cells: Cells
    levels: Mapping[int, Codes]
    unseen: Unseen


def design_reading(
    design: Design,
    na: tuple[str, ...] | None,
    response: bool,
    weights: str | None = None,
    cluster: str | None = None,
) -> Reading:
    formula = design.formula
    bare = [variable for variable in design.variables.values() if variable.node.kind == "name"]
    return make_reading(
        [formula.response_uses, formula.uses] if response else [formula.uses],
        [variable.node.value for variable in bare if variable.levels],
        [variable.node.value for variable in bare if not variable.levels],
        na,
        weights,
        cluster,
    )


def trusting_block(design: Design, reading: Reading, batch: Batch) -> Block:
    """For a design of bare numeric columns: views alone, in the hope that nothing is missing."""
    arrays = {
        name: column.values
        for name, column in batch.columns.items()
        if isinstance(column, Numbers) and column.kind not in ("numerals", "date")
    }
    if len(arrays) < len(batch.columns) or not all(keys.all() for keys in batch.keys.values()):
        raise Unchecked
    weights = None
    if reading.weights is not None and batch.size:
        weights = np.ascontiguousarray(arrays[reading.weights], dtype=np.float64)
        if not 0 < weights.min() <= weights.max() < np.inf:
            raise Unchecked
    dense = [arrays[term.label] for term in design.terms]
    response = arrays[design.formula.response.value]
    keys = {role: batch.keys[name] for role, name in reading.keys.items()}
    return Block(batch.size, dense, response, None, (), weights, keys, unchecked=True)


def surveyed_block(design: Design, reading: Reading, gappy: tuple[str, ...], batch: Batch) -> Block:
    """For rows that a survey has checked, and found gaps only in the `gappy` columns."""
    cells = Cells(batch, reading.request.na, reading.numeric, design.learned)
    cells.keep(reading.unusable(cells, gappy).values())
    levels = _levels(design, cells)
    if any(codes.min(initial=0) < 0 for codes in levels.values()):
        raise RiskfitError(CHANGED)
    return _block(design, reading, cells, levels, response=True)


def encode(design: Design, reading: Reading, response: bool, batch: Batch) -> Encoded:
    """For new rows, which may hold anything."""
    cells = Cells(batch, reading.request.na, reading.numeric, design.learned)
    dropped = list(reading.unusable(cells, reading.request.columns).values())
    cells.keep(dropped)
    for name in reading.numeric:
        cells.refuse_infinity(name)
        cells.require_kind(name, name in design.dates)
    levels = _levels(design, cells)
    unseen: Unseen = {}
    for position, codes in levels.items():
        if (strange := codes == UNSEEN).any():
            variable = design.variables[position]
            unseen[variable.source.label] = _count_labels(cells, variable, strange)
            dropped.append(np.zeros(batch.size, bool))
            dropped[-1][cells.kept(np.arange(batch.size))] = strange
    if unseen:
        cells.keep(dropped)
        levels = _levels(design, cells)
    return Encoded(_block(design, reading, cells, levels, response), cells, levels, unseen)


def _count_labels(cells: Cells, variable: Variable, rows: Mask) -> Counter[str]:
    column = cells.labels(variable.source)
    codes, counts = np.unique(column.codes[rows], return_counts=True)
    return Counter({column.labels[c]: int(n) for c, n in zip(codes, counts, strict=True)})


def _levels(design: Design, cells: Cells) -> dict[int, Codes]:
    found = {}
    for position, variable in design.variables.items():
        if variable.levels:
            column = cells.labels(variable.source)
            lookup = match(column.labels, variable.levels.labels, missing_labels(cells.na))
            found[position] = lookup.take(column.codes, mode="wrap")
    return found


def _block(
    design: Design, reading: Reading, cells: Cells, levels: Mapping[int, Codes], response: bool
) -> Block:
    if not cells.size:
        return Block(0, [np.zeros((0, design.layout.dense))], np.zeros(0))
    node = design.formula.response
    # Bare columns are read in place, through the index; computed ones are already gathered.
    in_place = cells.index is None or (
        (node.kind == "name" or not response)
        and all(term.categories or _bare(design, term) for term in design.terms)
    )
    values: dict[int, Floats] = {}
    dense: list[Array] = []
    terms: list[tuple[Codes, Floats | None]] = []
    for term in design.terms:
        if in_place and _bare(design, term):
            dense.append(cells.raw(term.label))
            continue
        columns = _products(design, term, cells, values)
        if not term.categories:
            dense += columns
        elif term.stop > term.start:
            terms += _coded(design, term, levels, columns)
    if not response:
        target = np.broadcast_to(0.0, cells.batch.size)
    elif in_place and node.kind == "name":
        target = cells.raw(node.value)
    else:
        target = cells.variable(node)
    weights = None if reading.weights is None else cells.numbers(reading.weights)
    return Block(
        cells.size,
        dense,
        target if in_place else target[: cells.size],
        cells.index if in_place else None,
        terms,
        None if weights is None else np.ascontiguousarray(weights),
        {role: cells.kept(cells.batch.keys[name]) for role, name in reading.keys.items()},
        list(levels.values()),
    )


def _bare(design: Design, term: Term) -> bool:
    alone = len(term.numbers) == 1 and not term.categories
    return alone and design.variables[term.numbers[0]].node.kind == "name"


def _products(design: Design, term: Term, cells: Cells, values: dict[int, Floats]) -> list[Floats]:
    """The term's numeric columns, with the first variable's varying fastest."""
    for i in term.numbers:
        if i not in values:
            values[i] = np.atleast_2d(cells.variable(design.variables[i].node))
    if len(term.numbers) < 2:
        return [column for i in term.numbers for column in values[i]]
    with np.errstate(over="ignore", invalid="ignore"):
        factors = product(*(values[i] for i in reversed(term.numbers)))
        columns: list[Floats] = [reduce(np.multiply, parts) for parts in factors]
    for column in columns:
        if not (finite := np.isfinite(column)).all():
            where = cells.locate(int(finite.argmin()))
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
