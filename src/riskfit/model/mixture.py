"""The mean response at an unseen level: the mean of the predictions that the known levels give.

Under a link, or with a log undone, that is not the prediction at the levels' mean effect. Several
unseen categories take their levels independently. Those that stand alone in their terms only add
to the linear predictor, so their sum has one distribution for all rows. The others are tried level
by level.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import compress
from math import prod
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.design.formula.expansion import MOST_COLUMNS
from riskfit.design.terms.blocks import Encoded, reevaluated
from riskfit.design.terms.design import Design
from riskfit.design.terms.levels import canonical
from riskfit.design.terms.reading import Reading
from riskfit.model.record import FitRecord

# A distribution of more effects than this is binned, which changes a mean by about 0.01%.
MOST_POINTS = 256
CHUNK = 1 << 20


class _Category(NamedTuple):
    """A column's known levels, with their `shares`, and the block's `rows` that have none of them.

    `codes` has those levels for each variable that reads the column, as in pool(g) + s(x, g).
    `effects` is what absorbing the column adds at each level, beyond its mean effect.
    """

    rows: Integers
    shares: Floats
    codes: dict[int, Integers]
    effects: Floats


def level_means(
    model: FitRecord,
    reading: Reading,
    encoded: Encoded,
    function: Callable[[Floats, Floats], Floats],
) -> tuple[Integers, Floats]:
    """The block's rows that have an unseen level, and a function's mean over the levels for each.

    The function takes the linear predictor, and the same without any offset.
    """
    categories = _categories(model, encoded) if model.estimate.averages_responses else []
    unseen = np.zeros((encoded.block.size, len(categories)), bool)
    for i, category in enumerate(categories):
        unseen[category.rows, i] = True
    rows = np.flatnonzero(unseen.any(axis=1))
    means = np.empty(len(rows))
    for pattern in np.unique(unseen[rows], axis=0) if len(rows) else ():
        own = (unseen[rows] == pattern).all(axis=1)
        varied = list(compress(categories, pattern))
        means[own] = _means(model, reading, encoded, function, rows[own], varied)
    return rows, means


def _categories(model: FitRecord, encoded: Encoded) -> list[_Category]:
    """Levels are weighted as in their mean effect: by their training rows, or alike if pooled."""
    design, found = model.design, dict[tuple[str, frozenset[str]], _Category]()

    def add(key: tuple[str, frozenset[str]], rows: Integers, sizes: Floats) -> _Category:
        return found.setdefault(key, _Category(rows, sizes / sizes.sum(), {}, np.zeros(len(sizes))))

    pooled = design.pooled_variables()
    for position in sorted(encoded.averaged, key=pooled.__contains__):
        variable = design.variables[position]
        assert variable.levels
        labels, order = variable.levels.labels, np.argsort(variable.levels.labels)
        sizes = np.ones(len(order)) if position in pooled else np.array(variable.levels.counts)
        key = variable.source.label, frozenset(labels)
        add(key, encoded.averaged[position].nonzero()[0], sizes[order]).codes[position] = order
    absorbed = (
        design.absorbed,
        design.layout.pooled,
        encoded.block.absorbed,
        model.estimate.predictor.effects,
    )
    for category, label, codes, effects in zip(*absorbed, strict=False):
        if len(rows := (codes < 0).nonzero()[0]):
            # Only a column that a term reads too needs its labels, which may be millions.
            shared = any(name == category.label for name, _ in found)
            names = [*map(canonical, category.labels.to_pylist())] if shared else []
            sizes = np.ones(len(effects) - 1) if label else category.counts
            ranks = np.argsort(names) if names else np.arange(len(sizes))
            own = add((category.label, frozenset(names)), rows, sizes[ranks].astype(np.float64))
            own.effects[:] += effects[ranks] - effects[-1]
    return list(found.values())


def _means(
    model: FitRecord,
    reading: Reading,
    encoded: Encoded,
    function: Callable[[Floats, Floats], Floats],
    rows: Integers,
    categories: Sequence[_Category],
) -> Floats:
    """For rows that are unseen in just these categories."""
    alone = [own for own in categories if not _interacts(model.design, own)]
    crossed = [own for own in categories if _interacts(model.design, own)]
    first = {i: codes[:1] for own in categories for i, codes in own.codes.items()}

    def predict(rows: Integers, given: dict[int, Integers], count: int) -> tuple[Floats, Floats]:
        """The linear predictor and the offset, with a row's `count` sets of levels side by side."""
        copies = rows.repeat(count)
        levels = {i: codes[copies] for i, codes in encoded.levels.items()}
        levels |= {
            i: np.resize(x, len(copies)).astype(np.int32) for i, x in (first | given).items()
        }
        known = replace(encoded, levels=levels, averaged={})
        block = reevaluated(model.design, reading, known, encoded.evaluator.taking(copies)).block
        offset = np.zeros(block.size) if block.offset is None else block.offset
        combined = model.estimate.predictor.combined(block)
        return combined.reshape(-1, count, 1), offset.reshape(-1, count, 1)

    points, masses = np.zeros(1), np.ones(1)
    for own in alone:
        parts = predict(rows[:1], own.codes, len(own.shares) if own.codes else 1)[0].ravel()
        effects, shares = binned(parts - parts[0] + own.effects, own.shares)
        points, masses = binned(np.add.outer(points, effects), np.outer(masses, shares))
    choices, weights = _combinations([own.shares for own in crossed])
    pairs = list(zip(crossed, choices, strict=True))
    given = {i: codes[chosen] for own, chosen in pairs for i, codes in own.codes.items()}
    added = sum(own.effects[chosen, None] for own, chosen in pairs) + points
    step, means = max(CHUNK // added.size, 1), []
    for start in range(0, len(rows), step):
        combined, offset = predict(rows[start : start + step], given, len(weights))
        values = function((combined + offset + added).ravel(), (combined + added).ravel())
        values = values.reshape(len(combined), len(weights), len(masses))
        means.append(np.einsum("ijk,j,k->i", values, weights, masses))
    return np.concatenate(means)


def _interacts(design: Design, category: _Category) -> bool:
    return any(
        len(term.numbers) + len(term.categories) > 1
        for term in design.terms
        if not category.codes.keys().isdisjoint(dict(term.categories))
    )


def _combinations(shares: Sequence[Floats]) -> tuple[list[Integers], Floats]:
    """Each category's level in every combination, or in a fixed sample, and their weights."""
    sizes = [len(own) for own in shares]
    if prod(sizes) <= MOST_COLUMNS:
        weights = reduce(np.multiply.outer, shares, np.ones(1))
        return [own.ravel() for own in np.indices(sizes)], weights.ravel()
    # A Latin hypercube gives each level its own share of the sample.
    random, grid = np.random.default_rng(0), (np.arange(MOST_COLUMNS) + 0.5) / MOST_COLUMNS
    choices = [own.cumsum().searchsorted(random.permutation(grid)) for own in shares]
    return choices, np.full(MOST_COLUMNS, 1 / MOST_COLUMNS)


def binned(points: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """The same distribution or, if it has too many points, the means of bins of equal width."""
    points, masses = points.ravel(), masses.ravel()
    if len(points) <= MOST_POINTS:
        return points, masses
    bins = ((points - points.min()) / (np.ptp(points) or 1) * (MOST_POINTS - 1)).astype(np.int64)
    totals = np.asarray(np.bincount(bins, masses), np.float64)
    return np.bincount(bins, masses * points)[totals > 0] / totals[totals > 0], totals[totals > 0]
