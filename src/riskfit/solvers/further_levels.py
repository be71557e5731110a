"""The normal equations of the further categories, once the largest has been eliminated.

With W the largest category's total weights, C its weighted cross-tabulation with the others' levels
and F theirs with themselves, the matrix is S = F - C'W⁻¹C. The rows of W⁻¹C are the `shares`. W and
F include the strengths of any pooled categories.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any

import numpy as np

from riskfit import _native, thresholds
from riskfit.arrays import Codes, Floats, Integers
from riskfit.linalg.algebra import inverse_root, times
from riskfit.linalg.sparse import Envelope, conjugate_gradients, narrow_envelope

# The share of a column's size that iteration may leave in its residual.
PRECISION = 1e-12
# The random columns of Hutchinson's estimate, and the levels that are multiplied at a time.
PROBES, RUN = 8, 1 << 13


@dataclass(frozen=True, eq=False)
class Factored:
    """S as its Cholesky factor. A pivot within its `noise` is 0.

    `shares` has its columns in the envelope's order, as entries and, if sparse, compressed rows.
    """

    matrix: Any
    noise: Floats
    envelope: Envelope
    shares: tuple[Floats, tuple[Integers, Codes] | None]

    @cached_property
    def _factor(self) -> Floats:
        entries, places, ends = self.matrix.tocoo(), self.envelope.places, self.envelope.ends
        rows, columns = places[entries.row], places[entries.col]
        lower, values = rows >= columns, np.zeros(ends[-1])
        values[(ends[rows + 1] - 1 - rows + columns)[lower]] = entries.data[lower]
        _native.envelope_factor(values, ends, self.noise[places.argsort()])
        return values

    @cached_property
    def _inverse(self) -> Floats:
        """Those entries of a generalised inverse that lie in the envelope."""
        values = self._factor.copy()
        _native.envelope_invert(values, self.envelope.ends)
        return values

    @cached_property
    def _forms(self) -> Floats:
        """c'S⁻c for each row c of the shares."""
        entries, rows = self.shares
        forms = np.empty(len(entries) if rows is None else len(rows[0]) - 1)
        _native.level_forms(self._inverse, self.envelope.ends, entries, rows, forms)
        return forms

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self._factor[self.envelope.ends[1:] - 1]))

    @property
    def log_determinant(self) -> float:
        reciprocals = self._factor[self.envelope.ends[1:] - 1]
        return -2 * float(np.log(reciprocals[reciprocals > 0]).sum())

    def solve(self, right: Floats, squares: Floats) -> Floats:
        """A solution for each column of `right`, which is 0 in the dropped columns."""
        solutions = np.empty(right.shape[::-1])
        solutions[:, self.envelope.places] = right.T
        for solution in solutions:
            _native.envelope_solve(self._factor, self.envelope.ends, solution)
        return np.ascontiguousarray(solutions.T[self.envelope.places])

    def inverse_diagonals(self, pooled: Floats) -> tuple[float, Floats]:
        """What S adds to the trace of the largest category's inverse, and the diagonal of S⁻."""
        diagonal = self._inverse[self.envelope.ends[1:] - 1][self.envelope.places]
        return float(self._forms.sum()), diagonal

    def distances(self, codes: Codes, others: list[Codes]) -> Floats:
        """(d - c)'S⁻(d - c), where d marks a row's `others` and c is its level's shares."""
        places, out = self.envelope.places.astype(np.int32), np.empty(len(codes))
        marks = [places.take(own) for own in others]
        _native.row_forms(self._inverse, self.envelope.ends, *self.shares, codes, marks, out)
        out += self._forms.take(codes)
        return out

    def root(self) -> Floats:
        """R in full, with R'R = S⁻."""
        root = inverse_root(self.matrix.toarray(), np.sqrt(self.noise) / 30)
        return root.compress(root.diagonal() != 0, axis=0)


@dataclass(frozen=True, slots=True, eq=False)
class Iterated:
    """S as `matrix`, less R'R if there is a `root` R. `rank` may be too high by a few."""

    matrix: Any
    root: Any
    reciprocals: Floats
    shares: Any
    rank: int
    log_determinant: float = nan

    def solve(self, right: Floats, squares: Floats) -> Floats:
        """`squares` are those of the columns that the right sides were summed from."""
        return conjugate_gradients(self._multiply, self.reciprocals, right, PRECISION**2 * squares)

    def inverse_diagonals(self, pooled: Floats) -> tuple[float, Floats]:
        """As for `Factored`, by Hutchinson's estimate, for the levels where `pooled` is 1.

        Its first entry is for all the largest category's levels.
        """
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (sum(self.shares.shape), PROBES))
        first, others = np.split(signs, [self.shares.shape[0]])
        right = np.hstack([self.shares.T @ first * pooled[0], others * pooled[1:, None]])
        squares = 1e14 * np.einsum("ij,ij,i->j", right, right, self.reciprocals)
        products = np.hsplit(right * self.solve(right, squares), 2)
        return float(products[0].mean(axis=1).sum()), products[1].mean(axis=1)

    def _multiply(self, steps: Floats) -> Floats:
        products: Floats = self.matrix @ steps
        return products if self.root is None else products - self.root.T @ (self.root @ steps)


def further_system(
    totals: Floats, shares: Any, own: Any, noise: Floats, unshrunk: Sequence[tuple[int, int]]
) -> Factored | Iterated:
    """From W, the shares (an array or sparse) and F.

    `unshrunk` are the first and last levels of the categories that repeat the largest's constant.
    """
    from scipy import sparse

    size = own.shape[0]
    if isinstance(shares, np.ndarray):
        shared = sparse.csr_array(level_products(shares, shares, totals))
        envelope = Envelope(np.arange(size), np.arange(size + 1).cumsum())
        return Factored(own - shared, noise, envelope, (shares, None))
    root, most = sparse.diags_array(np.sqrt(totals)) @ shares, thresholds.FACTOR_ENTRIES
    if min(np.square(np.diff(root.indptr), dtype=float).sum(), size**2) > most:
        matrix, diagonal = own, own.diagonal() - root.power(2).sum(axis=0)
    else:
        shared = root.T.tocsr() @ root
        matrix, root = own - shared, None
        cuts = sorted({size, *(stop for _, stop in unshrunk)})
        envelope = narrow_envelope((own + shared + sparse.eye_array(size)).tocsr(), cuts)
        if envelope.work <= thresholds.FACTOR_WORK:
            rows = shares.indptr.astype(np.int64), envelope.places.astype(np.int32)[shares.indices]
            return Factored(matrix, noise, envelope, (shares.data[:, None], rows))
        diagonal = matrix.diagonal()
    reciprocals = 1 / np.where(diagonal > noise, diagonal, np.inf)
    lost = sum(_components(shares[:, start:stop]) for start, stop in unshrunk)
    return Iterated(matrix, root, reciprocals, shares, size - lost)


def level_products(first: Any, second: Floats, weights: Floats | None = None) -> Floats:
    """Σ weight·a·b' over the rows a and b of two tables. The first may be sparse."""
    if not isinstance(first, np.ndarray):
        return np.asarray(first.T @ (second if weights is None else second * weights[:, None]))
    total = np.zeros((first.shape[1], second.shape[1]))
    for rows in (slice(start, start + RUN) for start in range(0, len(second), RUN)):
        total += times(first[rows].T, second[rows].T * (1 if weights is None else weights[rows]), 1)
    return total


def _components(links: Any) -> int:
    """The groups of a further category's levels that no level of the largest links."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    firsts = links.indices[links.indptr[:-1].repeat(np.diff(links.indptr))]
    graph = sparse.coo_array((links.data, (firsts, links.indices)), (links.shape[1],) * 2)
    return int(connected_components(graph, directed=False)[0])
