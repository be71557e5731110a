"""Find a category's levels: their order, whether they are too many to code, and their keys."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from riskfit.design.feed import Job
from riskfit.design.formula.categories import (
    FACTORS,
    Factor,
    crossed_factors,
    pooled_columns,
    read_factor,
)
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.syntax import Node, constant, literals, whole_number
from riskfit.design.survey.survey import LabelCounts
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import (
    CROSS,
    GAP,
    KeyedCategory,
    Levels,
    as_label,
    crossed_keys,
    labels_at,
    match,
    sorted_labels,
)
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.transforms import State
from riskfit.errors import RiskfitError, quoted, suggestion
from riskfit.passes.keyed import KeyedSums, KeyIndex
from riskfit.passes.rows import NO_ROWS
from riskfit.passes.runner import anywhere, merge_each
from riskfit.tables.batch import Batch, Request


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
    keys = tuple(dict.fromkeys(name for columns in categories.values() for name in columns))
    task = partial(anywhere, partial(_levels, list(categories.values())))
    merge = merge_each(*[partial(_merge, most)] * len(categories))
    levels = job.runner.reduce(job.feed(Request((), keys=keys, na=na)), task, merge, "Reading")
    large = [label for label, own in zip(categories, levels or (), strict=False) if len(own) > most]
    return formula.eliminating([*formula.pooled, *large], fill) if large else formula


def _levels(categories: Sequence[Sequence[str]], batch: Batch) -> tuple[KeyIndex, ...]:
    indexes = tuple(KeyIndex() for _ in categories)
    for index, columns in zip(indexes, categories, strict=True):
        index.add(crossed_keys(columns, batch.keys))
    return indexes


def _merge(most: int, total: KeyIndex, more: KeyIndex) -> KeyIndex:
    if len(total) <= most:
        total.add(more.keys)
    return total


def ordered_levels(node: Node, surveyed: Mapping[str, LabelCounts]) -> Levels:
    """The levels on the rows used. `surveyed` has every category's counts, by its key."""
    counts = surveyed[node.key]
    order = [label for label in _order(node, counts, surveyed) if label != GAP]
    labels = tuple(label for label in (*order, GAP) if label in counts.used)
    return Levels(labels, tuple(counts.used[label] for label in labels))


def _order(node: Node, counts: LabelCounts, surveyed: Mapping[str, LabelCounts]) -> list[str]:
    """All the levels, with those that no row uses, since R counts them in a level's position."""
    if node.is_call("interaction"):
        factors = [ordered_levels(factor, surveyed).labels for factor in crossed_factors(node)]
        ranks = [{label: i for i, label in enumerate(labels)} for labels in reversed(factors)]

        def rank(label: str) -> list[int]:
            parts = reversed(label.split(CROSS))
            return [known.get(part, 0) for known, part in zip(ranks, parts, strict=False)]

        return sorted(sorted_labels(counts.used), key=rank)
    if not node.is_call(*FACTORS):
        return counts.order or sorted_labels((counts.used.keys() | counts.unused) - {GAP})
    factor = read_factor(node)
    labels = _order(factor.inner, counts, surveyed)
    if factor.levels is not None:
        listed = [*map(as_label, factor.levels)]
        places = dict(zip(labels, match(labels, listed).tolist(), strict=False))
        present = set(places.values())
        places |= {label: i for i, label in enumerate(listed) if i not in present}
        labels = sorted((label for label in places if places[label] >= 0), key=places.__getitem__)
    if factor.baseline is None or not counts.used:
        return labels
    baseline = _baseline(factor, factor.baseline, labels)
    if baseline not in counts.used:
        advice = suggestion(baseline, counts.used)
        raise factor.baseline.error(
            f"No row that is used has the level {quoted(baseline)}. {advice}"
        )
    return [baseline, *(label for label in labels if label != baseline)]


def _baseline(factor: Factor, given: Node, labels: list[str]) -> str:
    if factor.number_is == "position":
        if not 1 <= constant(given) <= len(labels):
            raise given.error(
                f"A number here is a position among the {len(labels):,} levels, as in R. "
                f'To name a level, put it in quotes: "{given.label}".'
            )
        return labels[whole_number(given, 1, len(labels)) - 1]
    label = as_label(literals(given)[0])
    if (position := int(match([label], labels)[0])) >= 0:
        return labels[position]
    if factor.number_is == "level or index" and constant(given) in range(-len(labels), len(labels)):
        return labels[int(constant(given))]
    return label
