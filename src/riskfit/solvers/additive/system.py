"""The penalised normal equations: where X'WX + ΣλS is factored, and its traces are taken."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.linalg.algebra import column_products, triangular_inverse
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Layout
from riskfit.penalties import Roughness


class Factor(NamedTuple):
    """The system's solution at some strengths. With H = X'WX + ΣλS and b the coefficients:

    Attributes:
        strengths: λ for each matrix S of each term, in order.
        map: H's inverse Cholesky factor, and last the residual's combination, as in `Whitening`.
        squares: The residual sum of squares plus the penalty.
        log_determinant: log|H|.
        traces: λ·tr(H⁻¹S) for each S.
        penalties: λ·b'Sb for each S.
    """

    strengths: Floats
    map: Floats
    squares: float
    log_determinant: float
    traces: Floats
    penalties: Floats


@dataclass(frozen=True, slots=True, eq=False)
class PenalisedSystem:
    """`gram` is the lower triangle of the cross-products of `count` rows, with the response last.

    `centres` has a vector c for each curve. A penalty (c'b)² gives the curve the mean 0, and moves
    no prediction. `dropped` are the columns that are aliased in spite of the penalties.
    """

    gram: Floats
    count: int
    terms: tuple[Roughness, ...]
    centres: tuple[Floats | None, ...]
    dropped: Mask

    @property
    def coded(self) -> "PenalisedSystem":
        """The system of the terms that have columns, as all of these do."""
        return self

    def predictor(self, scaling: Scaling, factor: Factor) -> Predictor:
        return as_predictor(scaling, factor.map[-1])

    @property
    def penalised(self) -> int:
        """The rank of the penalties, with the centres."""
        ranks = (np.count_nonzero(term.spectra.any(axis=0)) for term in self.terms)
        return int(sum(ranks)) + sum(centre is not None for centre in self.centres)

    def matrices(self) -> Iterator[tuple[Roughness, Floats]]:
        return ((term, matrix) for term in self.terms for matrix in term.matrices)

    def by_term(self, values: Floats) -> list[Floats]:
        """One value for each matrix, split among the terms."""
        return np.split(values, np.cumsum([len(term.matrices) for term in self.terms[:-1]]))

    def balanced_strengths(self) -> Floats:
        """The strengths at which each penalty is about as large as its columns' cross-products."""
        diagonal = self.gram.diagonal()
        sizes = []
        for term, matrix in self.matrices():
            own = matrix if matrix.ndim == 1 else matrix.diagonal()
            sizes.append(diagonal[term.columns][own > 0].sum() / own.sum() or 1.0)
        return np.array(sizes)

    def add_penalties(self, matrix: Floats, strengths: Floats, centred: bool = True) -> Floats:
        """Add ΣλS to a matrix in the kernels' order, and return it."""
        for (term, own), strength in zip(self.matrices(), strengths, strict=True):
            corner = matrix[term.columns, term.columns]
            (np.einsum("ii->i", corner) if own.ndim == 1 else corner)[...] += strength * own
        for term, centre in zip(self.terms, self.centres, strict=True):
            if centred and centre is not None:
                matrix[term.columns, term.columns] += centre * centre[:, None]
        return matrix

    def factor(self, strengths: Floats, find_aliases: bool = False) -> Factor:
        noise = np.sqrt(self.gram.diagonal()) * (1e-6 if find_aliases else 1e-9)
        noise[self.dropped] = 1e100
        map, squares = triangular_inverse(self.add_penalties(self.gram.copy(), strengths), noise)
        traces, penalties = [], []
        for term in self.terms:
            columns, own = map[term.start : -1, term.columns].T, map[-1, term.columns]
            if term.matrices and term.matrices[0].ndim == 1:
                traces += [np.einsum("ij,ij,i->", columns, columns, *term.matrices)]
                penalties += [np.einsum("i,i,i->", own, own, *term.matrices)]
                continue
            inverse = inverse_block(map, term)
            traces += [np.einsum("ij,ij->", inverse, matrix) for matrix in term.matrices]
            penalties += [np.einsum("i,ij,j->", own, matrix, own) for matrix in term.matrices]
        pivots = map.diagonal()[:-1]
        return Factor(
            strengths,
            map,
            squares,
            -2 * float(np.log(pivots[pivots > 0]).sum()),
            strengths * traces,
            strengths * np.maximum(penalties, 0),
        )

    def degrees_of_freedom(self, factor: Factor) -> Floats:
        """Each term's share of tr(H⁻¹X'WX)."""
        kept = factor.map.diagonal() > 0
        shares = [
            np.count_nonzero(kept[term.columns]) - traces.sum() - (centre is not None)
            for term, centre, traces in zip(
                self.terms, self.centres, self.by_term(factor.traces), strict=True
            )
        ]
        return np.maximum(shares, 0)

    def parameters(self, factor: Factor) -> float:
        """The whole fit's degrees of freedom."""
        ordinary = factor.map.diagonal()[:-1] > 0
        for term in self.terms:
            ordinary[term.columns] = False
        return np.count_nonzero(ordinary) + float(self.degrees_of_freedom(factor).sum())

    def started(self, strengths: Floats | None = None) -> tuple["PenalisedSystem", Factor]:
        """The system without its aliased columns, and a first factor of it.

        The strengths are kept moderate, since great ones would hide aliasing in rounding.
        """
        balanced = self.balanced_strengths()
        given = balanced if strengths is None else np.where(strengths > 0, strengths, balanced)
        factor = self.factor(given.clip(balanced / 1e3, balanced * 1e3), find_aliases=True)
        return replace(self, dropped=np.append(factor.map.diagonal()[:-1] == 0, False)), factor


def as_predictor(scaling: Scaling, combination: Floats, effects: Floats | None = None) -> Predictor:
    """With any `effects` of an eliminated category, whose mean is 0."""
    levels = () if effects is None else (np.append(effects, 0),)
    return Predictor(scaling, np.array([combination, np.zeros(len(combination))]), levels)


def make_system(layout: Layout, gram: Floats, count: int) -> PenalisedSystem:
    ones, dropped = layout.coded, np.zeros(layout.width, bool)
    dropped[ones] = not layout.intercept
    # Without a constant elsewhere in the design, a curve has to keep its own.
    centred = layout.intercept or bool(layout.indicators)
    centres = tuple(
        gram[ones, term.columns] / np.sqrt(gram[ones, ones]) if term.curve and centred else None
        for term in layout.smooths
    )
    return PenalisedSystem(gram, count, layout.smooths, centres, dropped)


def inverse_block(map: Floats, term: Roughness) -> Floats:
    """The term's diagonal block of H⁻¹."""
    return column_products(map[term.start : -1, term.columns])
