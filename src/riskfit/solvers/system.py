"""One penalised, weighted least-squares problem over dense, coded and eliminated columns.

Every step of every fit is such a problem. All its figures are in the kernels' order and scaled
units.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import frexp, ldexp
from typing import Any, NamedTuple

import numpy as np

from riskfit import _native, thresholds
from riskfit.arrays import Floats, Mask
from riskfit.linalg.algebra import column_products, inverse_of_factor, times
from riskfit.linalg.cross_products import block_cross_products
from riskfit.linalg.predictor import Predictor, as_predictor
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block, Layout
from riskfit.passes.keyed import KeyedSums, merge_sums
from riskfit.penalties import Roughness
from riskfit.solvers.elimination import Categories, Elimination, LevelSums, level_sums
from riskfit.solvers.further_levels import level_products

# Noise that drops a column, and cannot overflow when it is squared.
DROP = 1e100


@dataclass(slots=True, eq=False)
class Products:
    """What a pass sums over `count` rows that have weight: cross-products, and sums by level.

    `matrix` is a double-double lower triangle. For a penalty on more columns than rows it is
    instead the rows themselves, times their root weights, which is smaller: they are then `wide`.
    """

    count: int
    matrix: Floats
    levels: list[KeyedSums] = field(default_factory=list)

    @property
    def wide(self) -> bool:
        return self.matrix.ndim == 2

    @np.errstate(all="ignore")
    def merge(self, other: "Products") -> "Products":
        self.count += other.count
        if self.wide:
            self.matrix = np.concatenate([self.matrix, other.matrix])
        else:
            _native.accumulate(self.matrix, other.matrix)
        self.levels = merge_sums(self.levels, other.levels)
        return self

    def multiply(self, factor: float) -> None:
        """As if every weight had been multiplied."""
        self.matrix *= factor**0.5 if self.wide else factor
        for own in self.levels:
            own.room *= factor

    def with_column(self, column: int) -> Floats:
        """Every column's weighted products with one of them."""
        if self.wide:
            return np.asarray(np.einsum("i,ij->j", self.matrix[:, column], self.matrix))
        return np.concatenate([self.matrix[0, column, :column], self.matrix[0, column:, column]])

    def squares(self) -> Floats:
        if self.wide:
            return np.asarray(np.einsum("ij,ij->j", self.matrix, self.matrix))
        return np.asarray(self.matrix[0].diagonal())


def block_products(scaling: Scaling, categories: Categories, block: Block) -> Products:
    levels = categories.sums(scaling, block)
    # In a wide design it is quicker to pick the rows that have weight than to multiply the rest.
    if len(scaling.scale) > thresholds.FUSED_COLUMNS and block.weights is not None:
        block = block if block.weights.all() else block.select(block.weights.nonzero()[0])
    found = block_cross_products(scaling, block)
    return Products(found.count, found.gram, levels)


@dataclass(frozen=True, slots=True, eq=False)
class Structure:
    """What all the systems of one fit share.

    Attributes:
        terms: The `s` and `pool` terms' penalties. Those of eliminated categories come last.
        centres: For each curve a vector c. A penalty (c'b)² gives the curve the mean 0, and moves
            no prediction.
        dropped: The columns that are aliased in spite of the penalties.
    """

    layout: Layout
    scaling: Scaling
    categories: Categories
    terms: tuple[Roughness, ...]
    centres: tuple[Floats | None, ...]
    dropped: Mask

    @property
    def coded_terms(self) -> tuple[Roughness, ...]:
        return self.terms[: len(self.layout.smooths)]

    @property
    def pooled(self) -> list[int]:
        """The positions of the eliminated categories that have a strength."""
        return [k for k, label in enumerate(self.layout.pooled) if label]

    @property
    def penalised(self) -> int:
        """The rank of the penalties, with the centres."""
        ranks = (np.count_nonzero(term.spectra.any(axis=0)) for term in self.terms)
        return int(sum(ranks)) + sum(centre is not None for centre in self.centres)

    def matrices(self) -> Iterator[tuple[Roughness, Floats]]:
        """Those of the coded terms, each of which has a strength."""
        return ((term, matrix) for term in self.coded_terms for matrix in term.matrices)

    def by_term(self, values: Floats) -> list[Floats]:
        """One value for each strength, split among the terms."""
        return np.split(values, np.cumsum([len(term.matrices) for term in self.terms]))[:-1]

    def level_strengths(self, strengths: Floats) -> Floats:
        """That of each eliminated category, which is 0 for an absorbed one."""
        found, pooled = np.zeros(len(self.layout.pooled)), self.pooled
        found[pooled] = strengths[len(strengths) - len(pooled) :]
        return found

    def add_penalties(self, matrix: Floats, strengths: Floats) -> Floats:
        """Add the coded terms' ΣλS to a matrix, and return it."""
        for (term, own), strength in zip(self.matrices(), strengths, strict=False):
            corner = matrix[term.columns, term.columns]
            (np.einsum("ii->i", corner) if own.ndim == 1 else corner)[...] += strength * own
        return matrix

    def pull(self, strengths: Floats, coefficients: Floats) -> Floats:
        """The coded terms' ΣλS times some coefficients."""
        out = np.zeros(len(coefficients))
        for (term, own), strength in zip(self.matrices(), strengths, strict=False):
            part = coefficients[term.columns]
            part = own * part if own.ndim == 1 else np.einsum("ij,j->i", own, part)
            out[term.columns] += strength * part
        return out


def make_structure(layout: Layout, scaling: Scaling, products: Products) -> Structure:
    """For rows with these products. Nothing is known to be aliased yet."""
    sums, dropped = products.with_column(layout.coded), np.zeros(layout.width, bool)
    dropped[layout.coded] = not layout.intercept
    # Without a constant elsewhere in the design, a curve has to keep its own.
    centred = layout.has_constant or bool(layout.indicators)
    terms = list(layout.smooths)
    for label, counts in zip(layout.pooled, layout.absorbed, strict=True):
        if label:
            ones = np.ones(len(counts))
            terms.append(Roughness(label, layout.width, len(ones), (ones,), ones[None], "pool"))
    centres = tuple(
        sums[x.columns] / np.sqrt(sums[layout.coded]) if x.kind == "curve" and centred else None
        for x in terms
    )
    return Structure(layout, scaling, Categories.of(layout), tuple(terms), centres, dropped)


@dataclass(frozen=True, eq=False)
class System:
    """Minimise Σw(r - x·d)² plus the penalties on b + d, where b is the `centre`'s coefficients.

    Attributes:
        products: Of the columns x and the residuals r, whose weights w average about 1.
        centre: None for b = 0, when r is the response itself.
        stiffness: What turns this sum of squares into the loss that it approximates.
        damping: The share by which the diagonal is raised, so that rounding drops no column.
        within: The cross-products of what absorbed categories leave of the columns, where a pass
            has found them to more digits than a subtraction would.
    """

    structure: Structure
    products: Products
    levels: LevelSums | None = None
    centre: Predictor | None = None
    stiffness: float = 1.0
    damping: float = 0.0
    within: Floats | None = None

    @cached_property
    def weight(self) -> float:
        return float(self.products.squares()[self.structure.layout.coded])

    @cached_property
    def coefficients(self) -> Floats:
        """b, for the scaled columns."""
        if self.centre is None:
            return np.zeros(self.structure.layout.width - 1)
        return -self.centre.combination[0, :-1]

    def having(self, **changes: Any) -> "System":
        """With these changes to its structure."""
        return replace(self, structure=replace(self.structure, **changes))

    def balanced_strengths(self) -> Floats:
        """The strengths at which each penalty is about as large as its columns' cross-products."""
        diagonal, sizes = self.products.squares(), []
        for term, matrix in self.structure.matrices():
            own = matrix if matrix.ndim == 1 else matrix.diagonal()
            sizes.append(diagonal[term.columns][own > 0].sum() / own.sum() or 1.0)
        levels = self.structure.layout.absorbed
        return np.array([*sizes, *(self.weight / len(levels[k]) for k in self.structure.pooled)])

    def descent(self, move: Predictor) -> float:
        """Σw·r·(x·move), which is half the rate at which the squares fall along a move."""
        rate = -np.einsum("i,i->", self.products.with_column(-1), move.combination[0])
        for table, own in zip(self.levels.tables if self.levels else (), move.effects, strict=True):
            rate += np.einsum("i,i->", table[:, -1], own[:-1]) / move.scaling.response_unit
        return float(rate)

    def reduced(self, strengths: Floats, ridge: Floats | None = None) -> "Reduced":
        """With the penalties added and the categories eliminated. `ridge` is one on each column."""
        structure, unit = self.structure, self.structure.scaling.response_unit
        source = self.products.matrix if self.within is None else self.within
        lower = source[: 1 + structure.scaling.exact].copy()
        diagonals = np.einsum("kii->ki", lower)
        structure.add_penalties(lower[0], strengths)
        if ridge is not None:
            diagonals[0] += ridge
        if self.damping:
            diagonals[-1] += (diagonals[0] * self.damping ** len(lower)).clip(0)
        centre = np.append(self.coefficients, 0)
        pull = structure.pull(strengths, centre) + (0 if ridge is None else ridge * centre)
        for term, own in zip(structure.terms, structure.centres, strict=True):
            if own is not None:
                lower[0, term.columns, term.columns] += own * own[:, None]
                pull[term.columns] += own * np.einsum("i,i->", own, centre[term.columns])
        lower[0, -1] -= pull
        lower[0, -1, -1] += np.einsum("i,i->", pull, centre)
        if self.levels is None:
            return Reduced(lower, None, ())
        own, tables = structure.level_strengths(strengths), list(self.levels.tables)
        if self.centre:
            for k in structure.pooled:
                effects, tables[k] = self.centre.effects[k][:-1] / unit, tables[k].copy()
                tables[k][:, -1] -= own[k] * effects
                lower[0, -1, -1] += own[k] * np.einsum("i,i->", effects, effects)
        elimination = self.levels.eliminated(own, self.damping)
        solved = elimination.solve(tables)
        if self.within is None:
            lower[0] -= np.tril(sum(map(level_products, tables, solved)))
        return Reduced(lower, elimination, solved)

    def factor(self, strengths: Floats, ridge: Floats | None = None) -> "Factor":
        """The solution by Cholesky's method."""
        reduced, noise = self.reduced(strengths, ridge), np.where(self.structure.dropped, DROP, 0.0)
        map, squares = inverse_of_factor(reduced.lower, noise)
        return Factor(self, strengths, ridge, map, squares, reduced.elimination, reduced.effects)

    def move(self, combination: Floats, effects: Sequence[Floats]) -> Predictor:
        """The move d, from the combination of columns that it leaves, and the `Reduced` effects."""
        scaling, combination = self.structure.scaling, np.atleast_2d(combination)
        factors = combination[0] * scaling.response_unit
        levels = (np.einsum("ij,j->i", own, factors) for own in effects)
        move = as_predictor(scaling, combination, levels)
        move.combination[:, -1] = 0
        return move

    def moved(self, move: Predictor) -> Predictor:
        """The predictor with the coefficients b + d."""
        if self.centre is not None:
            return self.centre.plus(move)
        combination = move.combination.copy()
        combination[0, -1] = 1
        return replace(move, combination=combination)


def make_system(
    structure: Structure, products: Products, centre: Predictor | None = None, weight: float = 0.0
) -> System:
    """From a pass's products, which it uses up.

    Given the rows' total `weight`, those of the products are a loss's curvatures, and are brought
    near it by a power of two.
    """
    scale = 1.0
    if weight:
        total = float(products.squares()[structure.layout.coded])
        products.multiply(1 / (scale := ldexp(1.0, max(frexp(total / weight / 1.5)[1], -1000))))
        # A row with a slope and next to no curvature has a residual that is too large to square.
        if not products.wide:
            products.matrix[:, -1, -1] = 0
    levels = None
    if products.levels:
        levels = level_sums(structure.categories, structure.scaling, products.levels)
        products = Products(products.count, products.matrix)
    return System(structure, products, levels, centre, scale / 2 if weight else 1.0)


class Reduced(NamedTuple):
    """The normal equations of the columns alone, and each category's `effects` on every column."""

    lower: Floats
    elimination: Elimination | None
    effects: Sequence[Floats]


@dataclass(frozen=True, eq=False)
class Factor:
    """A system's solution at some strengths. H is its matrix, with the penalties.

    Attributes:
        strengths: λ for each matrix S of each term, in order, in the system's units.
        ridge: Any further penalty on each column's square.
        map: The inverse Cholesky factor of H, once the categories are eliminated, and last the
            combination that is left, as in `Whitening`. It has a low-order part only if exact.
        squares: The least value of the squares plus the penalties.
    """

    system: System
    strengths: Floats
    ridge: Floats | None
    map: Floats
    squares: float
    elimination: Elimination | None
    effects: Sequence[Floats]

    @property
    def kept(self) -> Mask:
        return np.asarray(self.map[0].diagonal()[:-1] > 0)

    @property
    def rank(self) -> int:
        """Of H, with the eliminated levels."""
        return int(np.count_nonzero(self.kept)) + (self.elimination.rank if self.elimination else 0)

    @cached_property
    def move(self) -> Predictor:
        return self.system.move(self.map[:, -1], self.effects)

    @cached_property
    def predictor(self) -> Predictor:
        return self.system.moved(self.move)

    @property
    def log_determinant(self) -> float:
        own = -2 * float(np.log(self.map[0].diagonal()[:-1][self.kept]).sum())
        return own + (self.elimination.log_determinant if self.elimination else 0)

    def inverse_block(self, term: Roughness) -> Floats:
        """A coded term's diagonal block of H⁻¹."""
        return column_products(self.map[0, term.start : -1, term.columns])

    @cached_property
    def traces(self) -> Floats:
        """λ·tr(H⁻¹S) for each S."""
        structure, traces = self.system.structure, []
        for term in structure.coded_terms:
            if term.matrices and term.matrices[0].ndim == 1:
                columns = self.map[0, term.start : -1, term.columns]
                traces.append(np.einsum("ji,ji,i->", columns, columns, *term.matrices))
            elif term.matrices:
                inverse = self.inverse_block(term)
                traces += [np.einsum("ij,ij->", inverse, matrix) for matrix in term.matrices]
        if self.elimination and structure.pooled:
            own, root = self.elimination.traces(), self.map[0, :-1, :-1]
            for k in structure.pooled:
                products = level_products(*[self.effects[k][:, :-1]] * 2)
                traces.append(own[k] + (times(root, products) * root).sum())
        return np.asarray(self.strengths * traces)

    @cached_property
    def penalties(self) -> Floats:
        """λ·b'Sb for each S, at the solution."""
        structure, predictor, found = self.system.structure, self.predictor, []
        for term, matrix in structure.matrices():
            own = predictor.combination[0, term.columns]
            found.append(np.einsum("i,i,i->" if matrix.ndim == 1 else "i,ij,j->", own, matrix, own))
        for k in structure.pooled:
            found.append(np.square(predictor.effects[k] / structure.scaling.response_unit).sum())
        return self.strengths * np.maximum(found, 0)

    def degrees_of_freedom(self) -> Floats:
        """Each term's share of tr(H⁻¹X'WX)."""
        structure = self.system.structure
        sizes = [int(self.kept[term.columns].sum()) for term in structure.coded_terms]
        sizes += [term.size for term in structure.terms[len(sizes) :]]
        lost = zip(structure.by_term(self.traces), structure.centres, strict=True)
        return np.maximum(np.subtract(sizes, [x.sum() + (c is not None) for x, c in lost]), 0)

    @cached_property
    def parameters(self) -> float:
        """The whole fit's degrees of freedom."""
        centres = sum(own is not None for own in self.system.structure.centres)
        shrunk = float(self.traces.sum()) + centres
        if self.ridge is not None:
            shrunk += float(np.einsum("ij,ij,j->", self.map[0, :-1], self.map[0, :-1], self.ridge))
        return max(self.rank - shrunk, 0.0)

    @property
    def dispersion(self) -> float:
        """The residuals' squares over the rows that the fit leaves to spare."""
        squares, products = self.squares - float(self.penalties.sum()), self.system.products
        if self.ridge is not None:
            squares -= float((self.ridge * self.predictor.combination[0] ** 2).sum())
        squares = max(squares, 1e-14 * float(products.squares()[-1]), 1e-200)
        return squares / max(products.count - self.parameters, 1)
