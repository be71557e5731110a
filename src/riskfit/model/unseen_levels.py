"""The linear predictor of new rows, and what a level that the fit never saw does to it.

Such a level gets the known levels' mean effect. Under a link, or with a log undone, its row gets
the mean of the predictions that they give, which is not the prediction at their mean effect.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import compress
from math import prod
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats, Integers, Mask
from riskfit.design.formula.expansion import MOST_COLUMNS
from riskfit.design.terms.blocks import Encoded
from riskfit.design.terms.design import Design
from riskfit.design.terms.levels import canonical
from riskfit.model.effects import Inputs, Product, fitted_terms, inputs_of
from riskfit.model.record import FitRecord
from riskfit.risk.statistics import critical

# A distribution of more effects than this is binned, which changes a mean by about 0.01%.
MOST_POINTS = 256
CHUNK = 1 << 20


class Category(NamedTuple):
    """A column's known levels, with their `shares` in its mean effect.

    `codes` has those levels for each factor that reads the column, as in pool(g) + s(x, g).
    """

    shares: Floats
    codes: dict[object, Integers]

    def deviations(self, terms: Sequence[Product]) -> Iterator[Product]:
        """What each level adds to a term in place of an unseen one, on a first axis of its own."""
        for term in terms:
            for axis, factor in enumerate(term.factors):
                if factor.key in self.codes:
                    table = np.moveaxis(factor.by_level(term.table, axis), axis, 0)
                    others = term.factors[:axis] + term.factors[axis + 1 :]
                    yield Product(others, table[self.codes[factor.key]] - table[-1])


def categories(design: Design, keys: Collection[object]) -> list[Category]:
    """Those of the factors with these keys. Levels count by their rows, or alike if only pooled."""
    pooled, found = design.pooled_variables(), dict[object, Category]()
    factors: list[tuple[object, str, Sequence[str], Sequence[int] | Integers, bool]] = [
        (own.node.key, own.source.label, own.levels.labels, own.levels.counts, i in pooled)
        for i, own in design.variables.items()
        if own.levels and own.node.key in keys
    ]
    for keyed, pool in zip(design.absorbed, design.formula.pooled, strict=True):
        if keyed in keys:
            # Only a column that a term reads too needs its labels, which may be millions.
            shared = any(name == keyed.label for _, name, *_ in factors)
            names = [*map(canonical, keyed.labels.to_pylist())] if shared else []
            factors.append((keyed, keyed.label, names, keyed.counts, bool(pool)))
    for key, name, labels, counts, alike in sorted(factors, key=lambda factor: factor[-1]):
        order = np.argsort(labels) if labels else np.arange(len(counts))
        sizes = np.ones(len(order)) if alike else np.array(counts, float)[order]
        own = found.setdefault((name, frozenset(labels)), Category(sizes / sizes.sum(), {}))
        own.codes[key] = order
    return list(found.values())


class LinearPredictor:
    """That of some encoded rows. `unseen` marks the rows with such a level, by the factor's key."""

    def __init__(self, model: FitRecord, encoded: Encoded) -> None:
        self.model, self.encoded, design = model, encoded, model.design
        self.unseen: dict[object, Mask] = {
            design.variables[i].node.key: rows for i, rows in encoded.averaged.items()
        }
        absorbed = zip(design.absorbed, encoded.block.absorbed, strict=False)
        self.unseen |= {own: rows for own, codes in absorbed if (rows := codes < 0).any()}

    @cached_property
    def shift(self) -> Floats | float:
        """The block has the commonest level for an ordinary term's unseen one. This undoes that."""
        design, encoded = self.model.design, self.encoded
        if not encoded.averaged:
            return 0.0
        wanted, held = (inputs_of(design, x) for x in (encoded, replace(encoded, averaged={})))
        return sum(
            own.at(wanted) - own.at(held)
            for term, own in zip(design.terms, self._terms, strict=False)
            if not (term.basis or encoded.averaged.keys().isdisjoint(dict(term.categories)))
        )

    @cached_property
    def combined(self) -> Floats:
        """Without any offset."""
        return self.model.estimate.predictor.combined(self.encoded.block) + self.shift

    @cached_property
    def fitted(self) -> Floats:
        offset = self.encoded.block.offset
        return self.combined if offset is None else self.combined + offset

    @cached_property
    def _terms(self) -> list[Product]:
        return fitted_terms(self.model.design, self.model.estimate)

    @cached_property
    def _categories(self) -> list[tuple[Category, Mask]]:
        found = categories(self.model.design, self.unseen)
        return [(own, self.unseen[next(iter(own.codes))]) for own in found]

    def margins(self, level: float) -> Floats:
        """How far the effects of each row's unseen levels may lie from those that they were given.

        A new level is taken to be one more like the G known ones. If those would change the row's
        prediction by d, its margin is t·sqrt((1 + 1/G)·Σd²/(G - 1)), with t on G - 1 degrees of
        freedom. Several categories' margins add in squares.
        """
        squares = np.zeros(self.encoded.block.size)
        for category, rows in self._categories:
            if (count := len(category.shares)) < 2:
                continue
            inputs = inputs_of(self.model.design, self.encoded)
            factor = critical(level, count - 1) ** 2 * (1 + 1 / count) / (count - 1)
            parts = list(category.deviations(self._terms))
            ends = np.cumsum([x.table[0].size for x in parts])[:-1]
            # A QR factor has the same sum of squares as the levels, in far fewer rows.
            for line in np.linalg.qr(np.hstack([x.table.reshape(count, -1) for x in parts]), "r"):
                change = sum(
                    Product(x.factors, own.reshape(x.table.shape[1:])).at(inputs)
                    for x, own in zip(parts, np.split(line, ends), strict=True)
                )
                squares += rows * factor * change**2
        return np.sqrt(squares)

    def level_means(self, function: Callable[[Floats, Floats], Floats]) -> tuple[Integers, Floats]:
        """The rows that have an unseen level, and a function's mean over the known ones for each.

        The function takes `fitted` and `combined`. Categories take their levels independently.
        """
        if not (self.unseen and self.model.estimate.averages_responses):
            return np.zeros(0, np.int64), np.zeros(0)
        found, masks = zip(*self._categories, strict=True)
        rows = np.flatnonzero(np.any(masks, axis=0))
        means, unseen = np.empty(len(rows)), np.transpose(masks)[rows]
        for pattern in np.unique(unseen, axis=0):
            own = (unseen == pattern).all(axis=1)
            means[own] = self._means(function, rows[own], list(compress(found, pattern)))
        return rows, means

    def _means(
        self, function: Callable[[Floats, Floats], Floats], rows: Integers, unseen: list[Category]
    ) -> Floats:
        """Categories that stand alone in their terms only add, so their sum has one distribution.

        The others are tried level by level.
        """
        points, masses, crossed = np.zeros(1), np.ones(1), []
        for category in unseen:
            if any(x.factors for x in category.deviations(self._terms)):
                crossed.append(category)
            else:
                effects, shares = binned_effects(category, self._terms)
                points, masses = _binned(np.add.outer(points, effects), np.outer(masses, shares))
        tried, weights = _combinations(crossed)
        varied = [term for term in self._terms if any(x.key in tried for x in term.factors)]
        levels = inputs_of(self.model.design, self.encoded).values

        def varied_part(rows: Integers, given: dict[object, Integers]) -> Floats:
            values = {key: codes[rows] for key, codes in levels.items()}
            values |= {key: np.resize(codes, len(rows)) for key, codes in given.items()}
            inputs = Inputs(self.encoded.evaluator.taking(rows), values)
            return sum((term.at(inputs) for term in varied), np.zeros(len(rows)))

        step, means = max(CHUNK // (len(weights) * len(points)), 1), []
        for some in np.split(rows, range(step, len(rows), step)):
            change = varied_part(some.repeat(len(weights)), tried).reshape(len(some), -1, 1)
            change = change - varied_part(some, {})[:, None, None] + points
            moved = ((x[some, None, None] + change).ravel() for x in (self.fitted, self.combined))
            values = function(*moved).reshape(change.shape)
            means.append(np.einsum("ijk,j,k->i", values, weights, masses))
        return np.concatenate(means)


def _combinations(crossed: Sequence[Category]) -> tuple[dict[object, Integers], Floats]:
    """Each factor's level in every combination, or in a fixed sample, and their weights."""
    shares = [own.shares for own in crossed]
    if prod(sizes := [*map(len, shares)]) <= MOST_COLUMNS:
        choices = [own.ravel() for own in np.indices(sizes)]
        weights = reduce(np.multiply.outer, shares, np.ones(1)).ravel()
    else:
        # A Latin hypercube gives each level its own share of the sample.
        random, grid = np.random.default_rng(0), (np.arange(MOST_COLUMNS) + 0.5) / MOST_COLUMNS
        choices = [own.cumsum().searchsorted(random.permutation(grid)) for own in shares]
        weights = np.full(MOST_COLUMNS, 1 / MOST_COLUMNS)
    pairs = zip(crossed, choices, strict=True)
    return {key: x[chosen] for own, chosen in pairs for key, x in own.codes.items()}, weights


def binned_effects(category: Category, terms: Sequence[Product]) -> tuple[Floats, Floats]:
    """What the levels add, and their shares, for a category that stands alone in its terms."""
    return _binned(np.sum([x.table for x in category.deviations(terms)], axis=0), category.shares)


def _binned(points: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """The same distribution or, if it has too many points, the means of bins of equal width."""
    points, masses = points.ravel(), masses.ravel()
    if len(points) <= MOST_POINTS:
        return points, masses
    bins = ((points - points.min()) / (np.ptp(points) or 1) * (MOST_POINTS - 1)).astype(np.int64)
    totals = np.asarray(np.bincount(bins, masses), np.float64)
    return np.bincount(bins, masses * points)[totals > 0] / totals[totals > 0], totals[totals > 0]
