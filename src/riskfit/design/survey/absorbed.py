"""Find the levels of the absorbed categories, in a pass that makes no Python object for a level."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from riskfit.design.feed import Job
from riskfit.design.terms.absorbed import KeyedCategory, crossed_keys, labels_at
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.transforms import State
from riskfit.errors import RiskfitError
from riskfit.passes.keyed import KeyedSums, KeyIndex
from riskfit.passes.rows import NO_ROWS
from riskfit.passes.runner import anywhere, merge_each
from riskfit.tables.batch import Batch


@dataclass(slots=True, eq=False)
class _Found:
    """Each level's count of rows, and its label, in an Arrow array of several pieces."""

    counts: KeyedSums
    labels: list[Any]

    def merge(self, other: "_Found") -> "_Found":
        from riskfit.tables.values.arrow import take

        new, start = self.counts.index.find(other.counts.index.keys) < 0, 0
        for piece in other.labels:
            own, start = new[start : start + len(piece)], start + len(piece)
            if own.any():
                self.labels.append(take(piece, own))
        self.counts.merge(other.counts)
        return self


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

    names = tuple(dict.fromkeys(name for columns in categories for name in columns))
    task = partial(anywhere, partial(_find, reading, categories, learned, gappy))
    merge = merge_each(*[_Found.merge] * len(categories))
    feed = job.feed(replace(reading.request, labelled=names))
    found = job.runner.reduce(feed, task, merge, "Finding levels")
    if found is None:
        raise RiskfitError(NO_ROWS)
    return {
        columns: KeyedCategory(
            columns,
            own.counts.index,
            pa.concat_arrays(own.labels),
            own.counts.sums[:, 0].astype(np.int64),
        )
        for columns, own in zip(categories, found, strict=True)
    }


def _find(
    reading: Reading,
    categories: Sequence[tuple[str, ...]],
    learned: dict[str, State],
    gappy: Collection[str],
    batch: Batch,
) -> tuple[_Found, ...] | None:
    evaluator = Evaluator(batch, reading.request.na, reading.numeric, learned, reading.fills)
    evaluator.keep(reading.unusable(evaluator, gappy).values())
    if not evaluator.size:
        return None
    found, rows = [], evaluator.kept(np.arange(batch.size))
    for columns in categories:
        index = KeyIndex()
        codes = index.add(evaluator.kept(crossed_keys(columns, batch.keys))).astype(np.intp)
        examples = np.empty(len(index), np.int64)
        examples[codes] = rows
        counts = KeyedSums(index, np.bincount(codes)[:, None].astype(np.float64))
        found.append(_Found(counts, [labels_at(columns, batch, examples)]))
    return tuple(found)
