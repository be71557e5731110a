"""Regress columns on some categories' dummies, from one pass of sums by level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from riskfit import _native
from riskfit.arrays import Codes, Floats, Integers
from riskfit.linalg.scaling import unscaled
from riskfit.passes.block import Block
from riskfit.passes.budget import FREE_PRODUCTS, require_memory
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.solvers.absorbed.systems import (
    Factored,
    Iterated,
    make_system,
    subtract_shared,
    transposed_times,
)

# Gives some columns of a block's rows. It must pickle.
Columns: TypeAlias = Callable[[Block], list[Floats]]
# Up to this many further levels, their cross-tabulation with the largest category is held in full.
FEW_LEVELS = 24


@dataclass(frozen=True, slots=True, eq=False)
class Effects:
    """Every level's effect on some shifted columns, in each category that `which` picks."""

    columns: Columns
    shift: Floats
    which: tuple[int, ...]
    tables: Sequence[Floats]

    def residuals(self, block: Block) -> Floats:
        """What the effects leave of the columns, shaped (columns, rows)."""
        out, codes = (
            np.empty((len(self.shift), block.size)),
            [block.absorbed[k] for k in self.which],
        )
        _native.subtract_rows(self.columns(block), self.shift, self.tables, codes, out)
        return out


@dataclass(frozen=True, slots=True, eq=False)
class Projection:
    """The normal equations of the categories that `which` picks, the largest first.

    That one is diagonal, with the `totals` of its levels' scaled weights. The others' levels are
    numbered together from their `starts`, and have `shares`, their `own` cross-tabulation and a
    `system`.
    """

    which: tuple[int, ...]
    weight_scale: float
    totals: Floats
    starts: Integers
    shares: Any = None
    own: Any = None
    system: Factored | Iterated | None = None

    @property
    def rank(self) -> int:
        return len(self.totals) + (self.system.rank if self.system else 0)

    def distances(self, block: Block) -> Floats:
        """Each row's leverage in the dummies, over its scaled weight.

        That of the further categories is left out if their system is solved iteratively.
        """
        codes = block.absorbed[self.which[0]]
        distances: Floats = 1 / self.totals.take(codes)
        if isinstance(self.system, Factored):
            distances += self.system.distances(codes, _others(self.which, self.starts, block))
        return distances

    def solve(self, means: Floats, sums: Sequence[Floats]) -> list[Floats]:
        """Each category's effects, from the first's `means`, which they replace, and others' sums.

        Those sums have a level's total weight in their first column.
        """
        if self.system is None:
            return [means]
        weights, right = np.hsplit(np.concatenate(sums), [1])
        squares = np.einsum("i,ij,ij->j", self.totals, means, means) + (right**2 / weights).sum(0)
        effects = self.system.solve(
            right - transposed_times(self.shares, means, self.totals), squares
        )
        subtract_shared(means, self.shares, effects)
        return [means, *np.split(effects, self.starts[1:-1])]


def project(
    rows: Rows, which: Sequence[int], columns: Columns, shift: Floats
) -> tuple[Projection, Effects]:
    """The categories' normal equations, and their effects on the shifted columns."""
    from scipy import sparse

    sizes = [len(counts) for counts in rows.layout.absorbed]
    which = tuple(sorted(which, key=lambda k: -sizes[k]))
    require_room_for_levels(rows, len(shift))
    starts = np.cumsum([0, *(sizes[k] for k in which[1:])])
    scale, count = rows.first(partial(unscaled, rows.layout)).weight_scale, int(starts[-1])
    pairs = [pair for pair in combinations(range(len(which)), 2) if pair[0] or count > FEW_LEVELS]
    width = count if count <= FEW_LEVELS else 0
    summarise = partial(_sums, which, starts, scale, columns, shift, pairs, width)
    merge = merge_each(*[KeyedSums.merge] * (len(which) + len(pairs)))
    found = rows.reduce(summarise, merge, "Summing by level")
    first, *others = (own.by_code() for own in found[: len(which)])
    totals = first[:, 0].copy()
    first /= totals[:, None]
    means, shares = first[:, 1 : 1 + len(shift)], first[:, 1 + len(shift) :]
    projection = Projection(which, scale, totals, starts)
    if others:
        crossed = dict(zip(pairs, found[len(which) :], strict=True))
        if not width:
            shares = _table([v for k, v in crossed.items() if not k[0]], len(totals), count)
            shares.data /= totals.repeat(np.diff(shares.indptr))
        own = _table([v for k, v in crossed.items() if k[0]], count, count)
        own = (own + own.T + sparse.diags_array(np.concatenate(others)[:, 0])).tocsr()
        system = make_system(totals, shares, own, starts)
        projection = Projection(which, scale, totals, starts, shares, own, system)
    return projection, Effects(columns, shift, which, projection.solve(means, others))


def require_room_for_levels(rows: Rows, columns: int) -> None:
    if (size := 8 * max(map(len, rows.layout.absorbed)) * columns) > FREE_PRODUCTS:
        require_memory(rows.runner, size, "This fit must hold each level's mean of every column")


def more_effects(
    rows: Rows, projection: Projection, columns: Columns, count: int
) -> tuple[Effects, Effects]:
    """For `count` other columns: the effects of the largest category alone, and those of all."""
    which, shift = projection.which, np.zeros(count)
    summarise = partial(
        _sums, which, projection.starts, projection.weight_scale, columns, shift, (), 0
    )
    found = rows.reduce(summarise, merge_each(*[KeyedSums.merge] * len(which)), "Summing by level")
    first, *others = (own.by_code() for own in found)
    means = first[:, 1:] / first[:, :1]
    tables = projection.solve(means.copy(), others)
    return Effects(columns, shift, which[:1], [means]), Effects(columns, shift, which, tables)


def _others(which: tuple[int, ...], starts: Integers, block: Block) -> list[Codes]:
    return [block.absorbed[k] + int(start) for k, start in zip(which[1:], starts, strict=False)]


def _sums(
    which: tuple[int, ...],
    starts: Integers,
    weight_scale: float,
    columns: Columns,
    shift: Floats,
    pairs: Sequence[tuple[int, int]],
    width: int,
    block: Block,
) -> tuple[KeyedSums, ...]:
    """The sums by each category's levels, and then the weights by each pair's."""
    values, weights = (
        columns(block),
        None if block.weights is None else block.weights * weight_scale,
    )
    codes = [block.absorbed[which[0]], *_others(which, starts, block)]
    return (
        keyed_sums(codes[0], values, weights, shift, codes[1:] if width else (), width),
        *(keyed_sums(own, values, weights, shift) for own in codes[1:]),
        *(keyed_sums(codes[a].astype(np.int64) << 32 | codes[b], (), weights) for a, b in pairs),
    )


def _table(parts: Sequence[KeyedSums], *shape: int) -> Any:
    """A sparse matrix, from sums whose keys have the row in their upper half."""
    from scipy import sparse

    keys = np.concatenate([np.zeros(0, np.uint64), *(part.index.keys for part in parts)])
    values = np.concatenate([np.zeros(0), *(part.sums[:, 0] for part in parts)])
    places = (keys >> np.uint64(32)).astype(np.int32), keys.astype(np.int32)
    return sparse.coo_array((values, places), shape).tocsr()
