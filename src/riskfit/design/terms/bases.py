"""The sparse bases of curves, surfaces and pooled categories, and the penalties on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import prod
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from riskfit.arrays import Array, Codes, Floats
from riskfit.design.terms.transforms import nonzero_splines
from riskfit.penalties import Roughness

# A column for each row, negative for none, and the row's value there (None for 1).
Entry: TypeAlias = tuple[Codes, Floats | None]
# So negative that a row keeps no column, whatever is added to it.
NO_COLUMN = -(1 << 16)


@dataclass(frozen=True, slots=True, eq=False)
class SplineMargin:
    """B-splines on `knots` that run from the least training value to the greatest."""

    knots: Floats
    degree: int

    @property
    def size(self) -> int:
        return len(self.knots) + self.degree - 1 if self.degree else 1

    @property
    def nonzeros(self) -> int:
        return self.degree + 1

    def entries(self, x: Array, first: int) -> list[Entry]:
        """Beyond the knots, every function keeps its last value."""
        if not self.degree:
            return [(np.full(len(x), first, np.int32), np.ones(len(x)))]
        inside = np.clip(x, self.knots[0], self.knots[-1])
        codes, values = nonzero_splines(inside, self.knots.tolist(), self.degree)
        return [(codes + np.int32(first + i), own) for i, own in enumerate(values)]


@dataclass(frozen=True, slots=True, eq=False)
class LevelMargin:
    """An indicator for some levels and, first, a `shared` column that is 1 on every row.

    `columns` has each level's indicator, and ends with `NO_COLUMN` for the negative codes.
    """

    columns: Codes
    shared: bool

    @property
    def size(self) -> int:
        return int(self.columns.max()) + 1

    @property
    def nonzeros(self) -> int:
        return 1 + self.shared

    def entries(self, levels: Array, first: int) -> list[Entry]:
        own: Entry = ((self.columns + np.int32(first)).take(np.maximum(levels, -1)), None)
        return [(np.full(len(levels), first, np.int32), None), own] if self.shared else [own]


Margin: TypeAlias = SplineMargin | LevelMargin


@dataclass(frozen=True, slots=True, eq=False)
class Basis:
    """The products of one or two margins' functions, with the last margin's varying fastest.

    `variables` are the margins' positions in the formula.
    """

    variables: tuple[int, ...]
    margins: tuple[Margin, ...]

    @property
    def size(self) -> int:
        return prod(margin.size for margin in self.margins)

    @property
    def nonzeros(self) -> int:
        """How many entries each row has."""
        return prod(margin.nonzeros for margin in self.margins)

    def entries(self, inputs: Sequence[Array], first: int = 0) -> list[Entry]:
        """From each margin's values or levels, with the columns counted from `first`."""
        entries = self.margins[-1].entries(inputs[-1], first)
        if len(self.margins) == 1:
            return entries
        stride = np.int32(self.margins[-1].size)
        return [
            (outer * stride + inner, a if b is None else b if a is None else a * b)
            for outer, a in self.margins[0].entries(inputs[0], 0)
            for inner, b in entries
        ]


def level_margin(counts: Sequence[int], most: int | None, shared: bool) -> LevelMargin:
    """The `most` common levels get an indicator each, or all of them."""
    chosen = np.sort(np.argsort(-np.array(counts), kind="stable")[:most])
    columns = np.full(len(counts) + 1, NO_COLUMN, np.int32)
    columns[chosen] = np.arange(shared, len(chosen) + shared)
    return LevelMargin(columns, shared)


# How many times a pooled level's penalty holds the levels' mean at 0.
HELD = 1e4


class _Part(NamedTuple):
    """A matrix, and its eigenvalues in a basis that makes all of a margin's parts diagonal."""

    matrix: Floats
    spectrum: Floats


def roughness(label: str, start: int, margins: Sequence[Margin], degree: int) -> Roughness:
    """For a term whose columns begin at the kernels' column `start`."""
    first, size = margins[0], prod(margin.size for margin in margins)
    kind: Literal["curve", "surface", "pool"] = "surface"
    if len(margins) == 1 and isinstance(first, LevelMargin):
        kind, parts = "pool", [_pooling(first)]
    elif len(margins) == 1 and isinstance(first, SplineMargin):
        kind, parts = "curve", [_bending(first) if degree == 3 else _broken_line(first.size)]
    elif degree == 1:
        parts = [reduce(_product, map(_local, margins))]
    else:
        parts = _surface(*margins)
    parts = [part for part in parts if part.spectrum.any()]
    spectra = np.array([part.spectrum for part in parts]).reshape(-1, size)
    return Roughness(label, start, size, tuple(part.matrix for part in parts), spectra, kind)


def _pooling(margin: LevelMargin) -> _Part:
    """Levels with no column get 0, so the others' mean is held there.

    Else those levels would share an effect, which one outlier among a few rows could set.
    """
    ones = np.ones(margin.size)
    if (margin.columns[:-1] >= 0).all() or not margin.size:
        return _Part(ones, ones)
    return _Part(np.eye(margin.size) + HELD / margin.size, np.append(ones[1:], 1 + HELD))


def _bending(margin: SplineMargin) -> _Part:
    """Squared changes of slope between the control points, so a straight line costs nothing.

    On even knots these are the second differences of Eilers and Marx. Dividing each square by the
    knots' spacing would give the integral of f''². Its root lets the curve bend a little more where
    the rows are dense. Very close knots are let off, so that float64 keeps the other terms.
    """
    if margin.size < 3:
        return _Part(np.zeros((margin.size, margin.size)), np.zeros(margin.size))
    knots = np.pad(margin.knots - margin.knots[0], margin.degree, "edge") / np.ptp(margin.knots)
    windows = np.lib.stride_tricks.sliding_window_view(knots[1:-1], margin.degree)
    gaps = np.diff(windows.mean(axis=1))
    slopes = np.diff(np.eye(margin.size), axis=0) / gaps[:, None]
    spans = (gaps[1:] + gaps[:-1]) / 2
    factors = spans / np.maximum(spans, 1e-3) ** 1.25
    return _squares(np.diff(slopes, axis=0) * factors[:, None])


@cache
def _broken_line(size: int) -> _Part:
    """Second differences and a tenth of the first, so that a curve of no use falls flat."""
    steps = np.diff(np.eye(size), axis=0)
    rows = np.vstack([np.diff(steps, axis=0), 0.1**0.5 * steps])
    return _squares(rows, size - 1)


def _local(margin: Margin) -> _Part:
    """Neighbours are alike, and a stretch with no rows falls back to zero."""
    if isinstance(margin, LevelMargin):
        return _identity(margin)
    steps = np.diff(np.eye(margin.size), axis=0)
    return _squares(np.vstack([steps, 0.05**0.5 * np.eye(margin.size)]), margin.size)


def _surface(first: Margin, second: Margin) -> list[_Part]:
    """Bending along each number and, apart, what does not bend. Levels shrink to a shared curve."""
    (rough, flat), (other_rough, other_flat) = _split(first), _split(second)
    if isinstance(first, SplineMargin) and isinstance(second, SplineMargin):
        pairs = [(rough, _identity(second)), (_identity(first), other_rough), (flat, other_flat)]
    else:
        pairs = [(a, b) for a in (rough, flat) for b in (other_rough, other_flat)]
    return [_product(*pair) for pair in pairs]


def _split(margin: Margin) -> tuple[_Part, _Part]:
    """What varies, and the projection on the rest: straight lines, or the shared column."""
    if isinstance(margin, LevelMargin):
        own = (np.arange(margin.size) > 0).astype(float)
        return _Part(np.diag(own), own), _Part(np.diag(1 - own), 1 - own)
    rough = _bending(margin)
    free = rough.spectrum == 0
    lines = np.linalg.eigh(rough.matrix)[1][:, free]
    return rough, _Part(lines @ lines.T, free.astype(float))


def _identity(margin: Margin) -> _Part:
    return _Part(np.eye(margin.size), np.ones(margin.size))


def _product(first: _Part, second: _Part) -> _Part:
    return _Part._make(map(np.kron, first, second))


def _squares(rows: Floats, rank: int | None = None) -> _Part:
    """The sum of squares of these combinations, which are independent unless given a `rank`."""
    matrix, rank = np.einsum("ki,kj->ij", rows, rows), len(rows) if rank is None else rank
    values = np.linalg.svd(rows, compute_uv=False)[:rank] ** 2 if rank else np.zeros(0)
    return _Part(matrix, np.append(np.zeros(len(matrix) - rank), values[::-1]))
