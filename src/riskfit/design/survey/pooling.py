"""Find a pooled category that has too many levels to be coded, and is eliminated instead."""

from collections.abc import Sequence
from functools import partial

from riskfit.design.feed import Job
from riskfit.design.formula.absorbed import pooled_columns
from riskfit.design.formula.expansion import MOST_COLUMNS, Formula
from riskfit.design.terms.absorbed import crossed_keys
from riskfit.passes.keyed import KeyIndex
from riskfit.passes.runner import anywhere, merge_each
from riskfit.tables.batch import Batch, Request

# A coded category costs the cube of its levels in every round of tuning.
MOST_CODED = 2_000


def with_largest_pooled(
    job: Job, formula: Formula, na: tuple[str, ...] | None, fill: bool
) -> Formula:
    """The formula, in which the largest `pool` term is read by its keys if it is that large."""
    found = {smooth.node.label: pooled_columns(smooth) for smooth, _ in formula.smooths}
    categories = {label: columns for label, columns in found.items() if columns}
    if formula.absorbed or not categories:
        return formula
    keys = tuple(dict.fromkeys(name for columns in categories.values() for name in columns))
    task = partial(anywhere, partial(_levels, list(categories.values())))
    merge = merge_each(*[_merge] * len(categories))
    levels = job.runner.reduce(job.feed(Request((), keys=keys, na=na)), task, merge, "Reading")
    count, label = max(zip(map(len, levels or ()), categories, strict=False), default=(0, ""))
    return formula.eliminating(label, fill) if count > MOST_CODED else formula


def _levels(categories: Sequence[Sequence[str]], batch: Batch) -> tuple[KeyIndex, ...]:
    indexes = tuple(KeyIndex() for _ in categories)
    for index, columns in zip(indexes, categories, strict=True):
        index.add(crossed_keys(columns, batch.keys))
    return indexes


def _merge(total: KeyIndex, more: KeyIndex) -> KeyIndex:
    if len(total) <= MOST_COLUMNS:
        total.add(more.keys)
    return total
