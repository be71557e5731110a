"""Spare plain numeric columns the survey, since the solver's first pass shows any gap in them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias, TypeGuard

import numpy as np

from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.survey.levels import learn_absorbed
from riskfit.design.terms.blocks import is_trusted, trusting_block
from riskfit.design.terms.design import Design, make_design
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError
from riskfit.linalg.cross_products import CrossProducts, first_pass
from riskfit.passes.block import PERIOD, Block
from riskfit.passes.rows import CHANGED, Rows
from riskfit.tables.batch import Batch, Column, Numbers
from riskfit.tables.values.conventions import MISSING_CODES

# Past this many columns a survey costs little beside the cross-products, and counts the rows.
MOST_FAST_COLUMNS = 256

# A design and its rows, with what a survey learned of any other columns.
Found: TypeAlias = tuple[Design, Rows, Learned | None]


def fast_path_rows(job: Job, formula: Formula, reading: Reading) -> Found | None:
    """None if the formula or the rows need the full survey."""
    if reading.fills or formula.both_sides or not _is_plain(formula):
        return None
    design = make_design(formula, {}, {})
    rows = _trusting_rows(job, design, reading)
    if not rows.first(is_trusted):
        if job.table.columnar and not formula.absorbed and PERIOD not in reading.keys:
            # Whatever goes wrong, the full survey finds the cause and words it.
            with suppress(RiskfitError):
                return _partly_surveyed(job, formula, reading)
        return None
    if rows.first(_has_early_gap) or not _is_clean(rows.once(first_pass)[1]):
        return None
    if formula.absorbed:
        design = design.absorbing(learn_absorbed(job, reading, formula.absorbed, {}, ()).values())
        rows = _trusting_rows(job, design, reading, rows.count)
    return design, rows, None


def _partly_surveyed(job: Job, formula: Formula, reading: Reading) -> Found | None:
    """Spare a file's plain numbers one decoding, by surveying only its other columns."""
    head = next(job.feed(reading.request).batches())
    trusted = [x for x in head.columns if x != reading.weights and _is_complete(head.columns[x])]
    learned = learn_designs(job, [formula], reading, trusted)
    design, layout = learned.designs[0], learned.designs[0].layout
    prepare = partial(_checked_block, learned.prepare(design), trusted)
    rows = job.rows(layout, learned.reading.request, prepare)
    if not _is_clean(products := rows.once(first_pass)[1]):
        return None
    ranges = dict(learned.survey.ranges)
    for term in design.terms:
        if term.label in trusted:
            low, high = products.ranges[:, layout.places[term.start] - layout.coded - 1].tolist()
            ranges[term.label] = low, high
    learned.survey.ranges = {name: ranges[name] for name in head.columns if name in ranges}
    return design, rows, learned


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


def _has_early_gap(block: Block) -> bool:
    """Most gappy tables show it at once, before threads have started on several blocks."""
    return bool(np.isnan([column[:256] for column in (*block.dense, block.response)]).any())


def _is_clean(products: CrossProducts) -> bool:
    """Whether the rows had no gap, and no column ends at a number that often stands for one."""
    return products.finite() and MISSING_CODES.isdisjoint(products.ranges.flat)


def _is_plain(formula: Formula) -> bool:
    names = all(node.kind == "name" for node in (formula.response, *formula.variables))
    bare = names and not formula.family
    single = all(len(term) == 1 for term in formula.terms)
    return bare and single and not formula.squared and len(formula.terms) <= MOST_FAST_COLUMNS
