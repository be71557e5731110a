"""From a formula and an open table to rows that a solver can pass over."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeGuard

import numpy as np

from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula, read_formula
from riskfit.design.formula.indicators import fillable_columns
from riskfit.design.survey.absorbed import learn_absorbed
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.survey.pooling import with_largest_pooled
from riskfit.design.terms.blocks import is_trusted, trusting_block
from riskfit.design.terms.design import Design, make_design
from riskfit.design.terms.reading import Reading, make_reading
from riskfit.errors import RiskfitError, checked_choice, quoted
from riskfit.fitting.flexible.additive import Additive, make_additive
from riskfit.linalg.cross_products import CrossProducts
from riskfit.losses import Family, Loss, as_loss
from riskfit.model.record import Inputs
from riskfit.passes.block import Block
from riskfit.passes.rows import CHANGED, Rows
from riskfit.solvers.squares import first_pass
from riskfit.tables.batch import Batch, Column, Numbers
from riskfit.tables.values.spellings import MISSING_CODES

# Past this many columns a survey costs little beside the cross-products, and counts the rows.
MOST_UNSURVEYED = 256


def make_inputs(
    weights: object, cluster: object, na: object, encoding: object, missing: object = "drop"
) -> Inputs:
    encoding = str(encoding or "utf-8")
    if not isinstance(weights, str | None):
        raise RiskfitError("weights must name one column of the data.")
    first, second = _cluster_columns(cluster)
    spellings = na if isinstance(na, Iterable) and not isinstance(na, str) else [na]
    listed = None if na is None else tuple(map(str, spellings))
    return Inputs(
        weights, first, listed, encoding, second_cluster=second, missing=checked_missing(missing)
    )


def made_flexible(inputs: Inputs, formula: str) -> Inputs:
    """A flexible fit always fills gaps."""
    return replace(inputs, flexible=formula, missing="fill")


def checked_missing(missing: object) -> str:
    return checked_choice("missing", missing, ("drop", "fill"))


def _cluster_columns(cluster: object) -> tuple[str | None, str | None]:
    match cluster:
        case None | []:
            return None, None
        case str(name) | [str(name)]:
            return name, None
        case [str(first), str(second)] if first != second:
            return first, second
    raise RiskfitError(
        "cluster must name one column of the data, or two different ones for two-way errors."
    )


def read_for(inputs: Inputs, loss: Loss) -> Inputs:
    """How to read the data for a fit by this loss."""
    return replace(inputs, family=loss.text if isinstance(loss, Family) else None)


def wanted_columns(texts: Iterable[str], inputs: Inputs) -> list[str]:
    named = [name for own in map(read_formula, texts) for name in own.sources(own.named)]
    others = inputs.weights, *inputs.clusters, inputs.time, inputs.series
    return [*named, *(name for name in others if name is not None)]


def table_formula(job: Job, text: str, inputs: Inputs) -> Formula:
    """The formula, with '.' standing for this table's columns."""
    formula, names = read_formula(text), job.table.names
    for name, node in (formula.response_uses.constants | formula.uses.constants).items():
        if name in names:
            raise node.error(
                f"The table has a column {quoted(name)}. Put it in `backticks` to use it, "
                "or write the number out."
            )
    if formula.dotted:
        others = [n for n in names if n not in (inputs.weights, *inputs.clusters)]
        formula = read_formula(text, others)
    return formula.under(as_loss(inputs.family) if inputs.family else None)


def eliminated(job: Job, formula: Formula, inputs: Inputs) -> Formula:
    return with_largest_pooled(job, formula, inputs.na, inputs.missing == "fill")


def training_reading(formulas: Sequence[Formula], inputs: Inputs) -> Reading:
    uses = [use for formula in formulas for use in (formula.response_uses, formula.uses)]
    reading = make_reading(uses, (), (), inputs.na, inputs.weights, inputs.clusters)
    if inputs.missing == "fill":
        fills = {name: 0.0 for formula in formulas for name in fillable_columns(formula)}
        responses = [name for formula in formulas for name in formula.response_uses.columns]
        reading = reading.filling(fills, responses)
    reading = reading.in_time(inputs.time, inputs.series)
    return replace(reading, booleans_are_numbers=inputs.from_arrays)


@dataclass(frozen=True, slots=True, eq=False)
class Prepared:
    """A design and its rows, with what a survey `learned` if they needed one."""

    design: Design
    rows: Rows
    learned: Learned | None
    reading: Reading
    # For a flexible fit, which starts from this design.
    additive: Additive | None = None


def prepare(job: Job, text: str, inputs: Inputs) -> Prepared:
    """Survey the table for gaps, types and levels, and freeze the formula into a design.

    Plain numeric columns skip the survey, unless the solver's first pass finds a gap in them.
    """
    formula = table_formula(job, text, inputs)
    additive = make_additive(job, formula, inputs.na) if inputs.flexible else None
    formula = additive.formula if additive else eliminated(job, formula, inputs)
    reading = training_reading([formula], inputs)
    # These take many passes, in each of which keys would be made again.
    keyed = formula.absorbed or inputs.time is not None
    if _is_plain(formula) and not (reading.fills or additive):
        design = make_design(formula, {}, {})
        rows = _trusting_rows(job, design, reading)
        if rows.first(is_trusted) and _is_clean(rows.once(first_pass)[1]):
            if formula.absorbed:
                absorbed = learn_absorbed(job, reading, formula.absorbed, {}, ())
                design = design.absorbing(absorbed.values())
                rows = _trusting_rows(job, design, reading, rows.count)
            return Prepared(design, rows.held() if keyed else rows, None, reading)
        if getattr(job.table, "columnar", False) and not keyed:
            # Whatever goes wrong, the full survey finds the cause and words it.
            with suppress(RiskfitError):
                if not rows.first(is_trusted) and (
                    prepared := _partly_surveyed(job, formula, reading)
                ):
                    return prepared
    learned = learn_designs(job, [formula], reading)
    rows = learned.rows(job, learned.designs[0])
    return Prepared(
        learned.designs[0],
        rows.held() if keyed else rows,
        learned,
        learned.reading,
        additive,
    )


def _partly_surveyed(job: Job, formula: Formula, reading: Reading) -> Prepared | None:
    """Spare a file's plain numbers one decoding, by surveying only its other columns."""
    head = next(job.feed(reading.request).batches())
    trusted = [x for x in head.columns if x != reading.weights and _is_complete(head.columns[x])]
    learned = learn_designs(job, [formula], reading, trusted)
    design, layout = learned.designs[0], learned.designs[0].layout
    prepare = partial(_checked_block, learned.prepare(design), trusted)
    rows = job.rows(layout, learned.reading.request, prepare)
    if not _is_clean(products := rows.once(first_pass)[1]):
        return None
    dense = {
        x.label: layout.places[x.start] - layout.coded - 1
        for x in design.terms
        if x.label in trusted
    }
    ranges = learned.survey.ranges | {
        x: tuple(products.ranges[:, i].tolist()) for x, i in dense.items()
    }
    learned.survey.ranges = {name: ranges[name] for name in head.columns if name in ranges}
    return Prepared(design, rows, learned, learned.reading)


def _is_number(column: Column) -> TypeGuard[Numbers]:
    return isinstance(column, Numbers) and column.kind == "number" and not column.unit


def _is_complete(column: Column) -> bool:
    return _is_number(column) and not np.isnan(column.values).any()


def _checked_block(
    prepare: Callable[[Batch], Block], trusted: Sequence[str], batch: Batch
) -> Block:
    """The cross-products show a gap in a trusted column, unless its row is dropped."""
    block = prepare(batch)
    check = _is_number if block.size == batch.size else _is_complete
    if not all(check(batch.columns[name]) for name in trusted):
        raise RiskfitError(CHANGED)
    return block


def _trusting_rows(job: Job, design: Design, reading: Reading, count: int | None = None) -> Rows:
    return job.rows(design.layout, reading.request, partial(trusting_block, design, reading), count)


def _is_clean(products: CrossProducts) -> bool:
    """Whether the rows had no gap, and no column ends at a number that often stands for one."""
    return products.finite() and MISSING_CODES.isdisjoint(products.ranges.flat)


def _is_plain(formula: Formula) -> bool:
    bare = not formula.family and all(
        node.kind == "name" for node in (formula.response, *formula.variables)
    )
    single = all(len(term) == 1 for term in formula.terms)
    return bare and single and not formula.squared and len(formula.terms) <= MOST_UNSURVEYED
