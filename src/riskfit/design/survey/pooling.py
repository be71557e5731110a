"""Find the pooled categories that have too many levels to be coded, and are eliminated instead."""

from collections.abc import Sequence
from functools import partial

from riskfit import thresholds
from riskfit.design.feed import Job
from riskfit.design.formula.absorbed import pooled_columns
from riskfit.design.formula.expansion import Formula
from riskfit.design.terms.absorbed import crossed_keys
from riskfit.passes.keyed import KeyIndex
from riskfit.passes.runner import anywhere, merge_each
from riskfit.tables.batch import Batch, Request


def with_large_pools(job: Job, formula: Formula, na: tuple[str, ...] | None, fill: bool) -> Formula:
    """The formula, with those `pool` terms read by their keys.

    A coded category costs the cube of its levels in every round of tuning.
    """
    most = thresholds.CODED_LEVELS
    whole = (smooth for smooth, _ in formula.smooths if not smooth.levels)
    categories = {x.node.label: columns for x in whole if (columns := pooled_columns(x))}
    if not categories:
        return formula
    keys = tuple(dict.fromkeys(name for columns in categories.values() for name in columns))
    task = partial(anywhere, partial(_levels, list(categories.values())))
    merge = merge_each(*[_merge] * len(categories))
    levels = job.runner.reduce(job.feed(Request((), keys=keys, na=na)), task, merge, "Reading")
    large = [label for label, own in zip(categories, levels or (), strict=False) if len(own) > most]
    return formula.eliminating(large, fill) if large else formula


def _levels(categories: Sequence[Sequence[str]], batch: Batch) -> tuple[KeyIndex, ...]:
    indexes = tuple(KeyIndex() for _ in categories)
    for index, columns in zip(indexes, categories, strict=True):
        index.add(crossed_keys(columns, batch.keys))
    return indexes


def _merge(total: KeyIndex, more: KeyIndex) -> KeyIndex:
    if len(total) <= thresholds.CODED_LEVELS:
        total.add(more.keys)
    return total
