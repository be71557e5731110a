"""Find the levels of absorbed categories, and which pools have too many levels to code."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from riskfit.arrays import Keys
from riskfit.design.feed import Job
from riskfit.design.formula.categories import pooled_columns
from riskfit.design.formula.expansion import Formula
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import KeyedCategory, crossed_keys, labels_at
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.transforms import State
from riskfit.passes.keyed import KeyedSums, KeyIndex
from riskfit.passes.runner import merge_each
from riskfit.tables.batch import Batch, Request

# A category's levels: their keys with their rows' counts, and their labels in Arrow arrays.
_Found: TypeAlias = tuple[KeyedSums, list[Any]]


def learn_absorbed(
    job: Job,
    reading: Reading,
    categories: Sequence[tuple[str, ...]],
    learned: dict[str, State],
    gappy: Collection[str],
) -> dict[tuple[str, ...], KeyedCategory]:
    """Each category, by its columns, on the rows used. Only `gappy` columns have gaps."""
    if not categories:
        return {}
    import pyarrow as pa

    def find(batch: Batch) -> list[_Found] | None:
        evaluator = reading.usable(batch, learned, gappy)
        return [_find(evaluator, columns) for columns in categories] if evaluator.size else None

    request = replace(reading.request, labelled=tuple(dict.fromkeys(chain(*categories))))
    found = job.reduce(request, find, merge_each(*[_merge] * len(categories)), "Finding levels")
    return {
        x: KeyedCategory(x, own.index, pa.concat_arrays(labels), own.sums[:, 0].astype(np.int64))
        for x, (own, labels) in zip(categories, found, strict=True)
    }


def _find(evaluator: Evaluator, columns: tuple[str, ...]) -> _Found:
    batch, index = evaluator.batch, KeyIndex()
    codes = index.add(evaluator.kept(crossed_keys(columns, batch.keys))).astype(np.intp)
    examples = np.empty(len(index), np.int64)
    examples[codes] = evaluator.kept(np.arange(batch.size))
    counts = KeyedSums(index, np.bincount(codes)[:, None].astype(np.float64))
    return counts, [labels_at(columns, batch, examples)]


def _merge(total: _Found, more: _Found) -> _Found:
    import pyarrow as pa

    from riskfit.tables.values.arrow import take

    (counts, labels), (other_counts, pieces) = total, more
    labels.append(take(pa.concat_arrays(pieces), counts.index.find(other_counts.index.keys) < 0))
    counts.merge(other_counts)
    return total


def with_large_pools(
    job: Job, formula: Formula, na: tuple[str, ...] | None, fill: bool, most: int
) -> Formula:
    """The formula, with the `pool` terms of more than `most` levels read by their keys.

    A coded category costs the cube of its levels in every round of tuning.
    """
    whole = (smooth for smooth, _ in formula.smooths if not smooth.levels)
    categories = {x.node.label: columns for x in whole if (columns := pooled_columns(x))}
    if not categories:
        return formula

    def distinct(*parts: Keys) -> Keys:
        """Enough of the keys to show whether there are too many."""
        return KeyIndex(np.concatenate(parts)).keys[: most + 1]

    def levels(batch: Batch) -> list[Keys]:
        return [distinct(crossed_keys(columns, batch.keys)) for columns in categories.values()]

    request = Request((), keys=tuple(dict.fromkeys(chain(*categories.values()))), na=na)
    found = job.reduce(request, levels, merge_each(*[distinct] * len(categories)))
    large = [label for label, own in zip(categories, found, strict=True) if len(own) > most]
    return formula.eliminating([*formula.pooled, *large], fill) if large else formula
