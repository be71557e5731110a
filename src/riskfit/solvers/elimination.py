"""Categories that have no columns: their effects are eliminated, from sums by level.

With D their dummies and Λ their strengths, the normal equations' block for them is A = D'WD + Λ. An
absorbed category is a pooled one whose strength is 0. The largest category's part of A is diagonal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from riskfit import _native, thresholds
from riskfit.arrays import Codes, Floats, Integers, mixed
from riskfit.linalg.algebra import times
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block, Layout
from riskfit.passes.keyed import KeyedSums, keyed_sums, merge_sums
from riskfit.passes.rows import Rows
from riskfit.solvers.further_levels import RUN, Factored, Iterated, further_system, level_products

# The random columns by which leverages are estimated.
PROBES = 32


@dataclass(frozen=True, slots=True, eq=False)
class Categories:
    """The `order` of a block's absorbed categories, largest first.

    The further ones' levels are numbered together, from their `starts`. Their cross-tabulation
    with the largest is held in full if it is `dense`.
    """

    order: tuple[int, ...]
    starts: Integers
    dense: bool

    @staticmethod
    def of(layout: Layout) -> "Categories":
        sizes = [len(counts) for counts in layout.absorbed]
        order = tuple(sorted(range(len(sizes)), key=lambda k: -sizes[k]))
        starts = np.cumsum([0, *(sizes[k] for k in order[1:])])
        return Categories(order, starts, int(starts[-1]) <= thresholds.DENSE_LEVELS)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Those whose cross-tabulations are sparse."""
        return [x for x in combinations(range(len(self.order)), 2) if x[0] or not self.dense]

    def codes(self, block: Block) -> list[Codes]:
        first, *others = (block.absorbed[k] for k in self.order)
        return [first, *(x + int(start) for x, start in zip(others, self.starts, strict=False))]

    def sums(self, scaling: Scaling, block: Block) -> list[KeyedSums]:
        """The sums of a block's columns by each category's levels, and its weights by pairs."""
        if not self.order:
            return []
        values, weights = written_columns(scaling.coded, block), scaling.weights(block)
        shift = np.append(np.zeros(scaling.coded), scaling.shift)
        first, *others = codes = self.codes(block)
        marks, width = (others, int(self.starts[-1])) if self.dense else ((), 0)
        crossed = (codes[a].astype(np.int64) << 32 | codes[b] for a, b in self.pairs)
        return [
            keyed_sums(first, values, weights, shift, marks, width),
            *(keyed_sums(own, values, weights, shift) for own in others),
            *(keyed_sums(own, (), weights) for own in crossed),
        ]


@dataclass(frozen=True, slots=True, eq=False)
class LevelSums:
    """D'WX and D'WD, scaled as the kernels' cross-products are.

    `tables` has a row for each level of each category, in the block's order, with the kernels'
    columns. That of the `ones` has the levels' weights. `crossed` has the largest category's
    weights with the further levels, and `further` has theirs with one another, off the diagonal.
    """

    categories: Categories
    tables: Sequence[Floats]
    ones: int
    crossed: Any = None
    further: Any = None

    def weights(self, category: int) -> Floats:
        return self.tables[category][:, self.ones]

    def eliminated(self, strengths: Floats, damping: float = 0.0) -> "Elimination":
        """`strengths` has one for each category. With `damping`, no level's pivot is dropped."""
        categories, (first, *others) = self.categories, self.categories.order
        totals = [self.weights(k) + strength for k, strength in enumerate(strengths)]
        reciprocals = 1 / np.where(totals[first] > 1e-300, totals[first], np.inf)
        if not others:
            return Elimination(categories, strengths, totals, reciprocals)
        from scipy import sparse

        weights, scale = np.concatenate([totals[k] for k in others]), reciprocals[:, None]
        shares = self.crossed * scale if categories.dense else self.crossed.multiply(scale).tocsr()
        own = (self.further + sparse.diags_array(weights * (1 + 100 * damping))).tocsr()
        # A pivot's rounding comes from all the levels that were eliminated before it.
        noise = 1e-10 * weights + np.minimum(1e-13 * totals[first].sum(), 1e-5 * weights)
        noise *= (strengths[others] == 0).repeat(np.diff(categories.starts)) * (not damping)
        ends = zip(others, pairwise(categories.starts.tolist()), strict=True)
        unshrunk = [own for k, own in ends if not strengths[k]][int(strengths[first] > 0) :]
        system = further_system(totals[first], shares, own, noise, unshrunk)
        return Elimination(categories, strengths, totals, reciprocals, shares, own, system)


def level_sums(categories: Categories, scaling: Scaling, found: Sequence[KeyedSums]) -> LevelSums:
    """From the merged `Categories.sums`, which it uses up."""
    order, width, coded, tables = categories.order, scaling.width, scaling.coded, {}
    for k, own in zip(order, found, strict=False):
        table = tables[k] = own.by_code()
        if coded:
            table[:, : coded + 1] = np.roll(table[:, : coded + 1], -1, axis=1)
        table[:, coded + 1 : width] *= scaling.scale
    listed, first = [tables[k][:, :width] for k in sorted(tables)], tables[order[0]]
    if len(order) == 1:
        return LevelSums(categories, listed, coded)
    pairs = list(zip(categories.pairs, found[len(order) :], strict=True))
    count = categories.starts[-1]
    crossed = first[:, width:]
    if not categories.dense:
        crossed = _table([own for (a, _), own in pairs if not a], len(first), count)
    further = _table([own for (a, _), own in pairs if a], count, count)
    return LevelSums(categories, listed, coded, crossed, further + further.T)


def _table(parts: Sequence[KeyedSums], *shape: int) -> Any:
    """A sparse matrix, from sums whose keys have the row in their upper half."""
    from scipy import sparse

    keys = np.concatenate([np.zeros(0, np.uint64), *(part.index.keys for part in parts)])
    values = np.concatenate([np.zeros(0), *(part.sums[:, 0] for part in parts)])
    keys, values = keys[values > 0], values[values > 0]
    places = (keys >> np.uint64(32)).astype(np.int32), keys.astype(np.int32)
    return sparse.coo_array((values, places), shape).tocsr()


@dataclass(frozen=True, slots=True, eq=False)
class Elimination:
    """A, ready to be solved. `totals` are each category's levels' weights plus its strength.

    A level that has no weight and no strength has an effect of 0.
    """

    categories: Categories
    strengths: Floats
    totals: Sequence[Floats]
    reciprocals: Floats
    shares: Any = None
    own: Any = None
    system: Factored | Iterated | None = None

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.reciprocals)) + (self.system.rank if self.system else 0)

    @property
    def log_determinant(self) -> float:
        """NaN if the further levels are solved iteratively."""
        first = -float(np.log(self.reciprocals[self.reciprocals > 0]).sum())
        return first + (self.system.log_determinant if self.system else 0)

    def solve(self, sums: Sequence[Floats]) -> list[Floats]:
        """A⁻ times a table for each category, in the block's order."""
        first, *others = order = self.categories.order
        found = [means := sums[first] * self.reciprocals[:, None]]
        if self.system:
            right, totals = np.concatenate([sums[k] for k in others]), self.totals[first]
            weights = np.concatenate([self.totals[k] for k in others]).clip(1e-300)
            squares = np.einsum("i,ij,ij->j", totals, means, means)
            squares += np.einsum("ij,ij->j", right, right / weights[:, None])
            effects = self.system.solve(right - level_products(self.shares, means, totals), squares)
            _subtract_shared(means, self.shares, effects)
            found += np.split(effects, self.categories.starts[1:-1])
        return [found[order.index(k)] for k in range(len(order))]

    def traces(self) -> Floats:
        """The trace of each pooled category's block of A⁻¹."""
        (first, *others), starts = self.categories.order, self.categories.starts
        traces, pooled = np.zeros(len(self.totals)), (self.strengths > 0) * 1.0
        traces[first] = self.reciprocals.sum()
        if self.system:
            marks = np.append(pooled[first], pooled[others].repeat(np.diff(starts)))
            added, diagonal = self.system.inverse_diagonals(marks)
            traces[first] += added
            traces[others] = np.add.reduceat(diagonal, starts[:-1])
        return traces

    def distances(self, block: Block) -> Floats:
        """d'A⁻d for each row's dummies d, less the part of any iterated categories."""
        first, *others = self.categories.codes(block)
        distances: Floats = self.reciprocals.take(first)
        if isinstance(self.system, Factored):
            distances += self.system.distances(first, others)
        return distances

    def further_coordinates(self, root: Floats, block: Block) -> Floats:
        """Each row's further dummies, whitened by the `root` once the largest is eliminated."""
        first, *others = self.categories.codes(block)
        shares = self.shares[first]
        dummies = -(shares if isinstance(shares, np.ndarray) else shares.toarray())
        for codes in others:
            dummies[np.arange(block.size), codes] += 1
        return level_products(dummies.T, root.T)

    def unlinked(self) -> list[Floats]:
        """Arbitrary effects that sum to zero on every row that has weight, from v - A⁻Av."""
        first, *others = self.categories.order
        assert self.system is not None
        mix = np.random.default_rng(0).standard_normal((int(self.categories.starts[-1]), 1))
        cuts = self.categories.starts[1:-1]
        sums = dict(zip(others, np.split(self.own @ mix, cuts), strict=True))
        sums[first] = (self.shares @ mix) * self.totals[first][:, None]
        left = [-own[:, 0] for own in self.solve([sums[k] for k in sorted(sums)])]
        for k, own in zip(others, np.split(mix[:, 0], cuts), strict=True):
            left[k] += own
        return left


def _subtract_shared(table: Floats, shares: Any, effects: Floats) -> None:
    """Take from each level's row the mean of its rows' further effects."""
    if not isinstance(shares, np.ndarray):
        table -= shares @ effects
        return
    for start in range(0, len(table), RUN):
        table[start : start + RUN] -= times(shares[start : start + RUN], effects.T, 1)


def written_columns(coded: int, block: Block) -> list[Floats]:
    """A design's coded columns in full, its dense columns, and the response."""
    out = np.zeros((coded, block.size))
    for codes, values in block.terms:
        present = (codes >= 0).nonzero()[0]
        out[codes[present], present] += 1 if values is None else values[present]
    return [*out, *map(block.values, block.dense), block.values(block.response)]


@dataclass(frozen=True, slots=True, eq=False)
class Within:
    """Gives what the eliminated effects leave of a block's columns (Frisch and Waugh), all dense.

    `places` has each of the kernels' columns' position among those, which are read under `scaling`.
    """

    coded: int
    intercept: bool
    shift: Floats
    tables: Sequence[Floats]
    places: Integers
    scaling: Scaling

    def __call__(self, block: Block) -> Block:
        columns = written_columns(self.coded, block)
        columns[self.coded : self.coded] = [np.ones(block.size)] * self.intercept
        out = np.empty((len(columns), block.size))
        _native.subtract_rows(columns, self.shift, self.tables, block.absorbed, out)
        kept = {name: getattr(block, name) for name in ("weights", "keys", "first", "absorbed")}
        return Block(block.size, list(out[:-1]), out[-1], **kept)

    def reordered(self, matrices: Floats) -> Floats:
        """From the kernels' order for the design's columns, to that for these."""
        out = np.zeros((*matrices.shape[:-2], *[self.scaling.width] * 2))
        out[..., self.places[:, None], self.places] = matrices
        return out


def make_within(scaling: Scaling, intercept: bool, effects: Sequence[Floats]) -> Within:
    """From each category's effects on the kernels' scaled columns."""
    coded, places = scaling.coded, np.arange(1, scaling.width + 1)
    kept = np.arange(scaling.width)
    if not intercept:
        places[coded:] -= 1
        places[coded], kept = 0, np.delete(kept, coded)
    scale = np.append(np.ones(coded + 1), scaling.scale)[kept]
    shift = np.append(np.zeros(coded + 1), scaling.shift)[kept]
    tables = [np.ascontiguousarray(own[:, kept] / scale) for own in effects]
    dense = Scaling(0, 0 * shift, scale, scaling.weight_scale, scaling.exact, True)
    return Within(coded, intercept, shift, tables, places, dense)


@dataclass(frozen=True, slots=True, eq=False)
class EstimatedDistances:
    """d'A⁻d by random projections: the largest category's effects on some probes, and all's."""

    elimination: Elimination
    weight_scale: float
    largest: Floats
    every: Sequence[Floats]

    def __call__(self, block: Block) -> Floats:
        """The largest category's leverage h₁ is exact, and the probes divide what it leaves.

        With t the ratio of the probes' squares that the further categories explain to those that
        they leave, 1 - h is (1 - h₁)/(1 + t). So a row that alone links two levels has h = 1. t is
        nearly an F ratio, whose first two moments give a (1 + t)² without bias.
        """
        ratios, first, shift = [], self.elimination.categories.order[0], np.zeros(PROBES)
        for start in range(0, block.size, 1 << 12):
            run = block.between(start, start + (1 << 12))
            probes, (alone, left) = _probes(self.weight_scale, run), np.empty((2, PROBES, run.size))
            _native.subtract_rows(probes, shift, [self.largest], [run.absorbed[first]], alone)
            _native.subtract_rows(probes, shift, self.every, run.absorbed, left)
            squares = (np.einsum("ji,ji->i", own, own) for own in (alone - left, left))
            ratios.append(next(squares) / np.maximum(next(squares), 1e-100))
        t, r = np.concatenate(ratios), PROBES
        growth = np.sqrt(1 + (r - 2) / r * t * (2 + t * (r - 4) / (r + 2)))
        weights = 1.0 if block.weights is None else block.weights * self.weight_scale
        found: Floats = (1 - (1 - weights * self.elimination.distances(block)) / growth) / weights
        return found


def estimate_distances(
    rows: Rows, elimination: Elimination, weight_scale: float
) -> EstimatedDistances:
    """It takes a pass over the rows whose sums were eliminated."""
    found = rows.reduce(partial(_probe_sums, weight_scale), merge_sums, "Summing by level")
    random, first = np.random.default_rng(0), elimination.categories.order[0]
    # A strength acts as one more row for each level.
    sums = [
        own.by_code()[:, 1:] + strength**0.5 * random.choice([-1, 1], (len(own.index), PROBES))
        for own, strength in zip(found, elimination.strengths, strict=True)
    ]
    largest = sums[first] * elimination.reciprocals[:, None]
    return EstimatedDistances(elimination, weight_scale, largest, elimination.solve(sums))


def _probes(weight_scale: float, block: Block) -> list[Floats]:
    """Columns of random signs over root weights, which depend on a row's position alone."""
    bits = mixed(np.arange(block.first, block.first + block.size, dtype=np.uint64))
    octets = np.ascontiguousarray(bits.view(np.int8).reshape(-1, 8).T)
    sizes = 1.0 if block.weights is None else 1 / np.sqrt(block.weights * weight_scale)
    return [((octets[i // 8] >> i % 8 & 1) * 2 - 1) * sizes for i in range(PROBES)]


def _probe_sums(weight_scale: float, block: Block) -> list[KeyedSums]:
    probes = _probes(weight_scale, block)
    weights = None if block.weights is None else block.weights * weight_scale
    return [keyed_sums(codes, probes, weights) for codes in block.absorbed]
