"""The normal equations of the further categories, once the largest has been eliminated.

With W the largest category's total weights, C its weighted cross-tabulation with the others' levels
and F theirs with themselves, the matrix is S = F - C'W⁻¹C. The rows of W⁻¹C are the `shares`.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from riskfit import _native
from riskfit.arrays import Codes, Floats, Integers
from riskfit.linalg.algebra import times
from riskfit.linalg.sparse import MOST_WORK, Envelope, conjugate_gradients, narrow_envelope

# S is never formed if it might have more non-zeros than this.
MOST_ENTRIES = 3e7
# The share of a column's size that iteration may leave in its residual.
PRECISION = 1e-12


@dataclass(frozen=True, slots=True, eq=False)
class Factored:
    """S as its Cholesky factor, with the entries of its inverse that exact leverage needs.

    `shares` has its columns in the envelope's order, as entries and, if sparse, compressed rows.
    `forms` are c'S⁻c for each of its rows c.
    """

    envelope: Envelope
    factor: Floats
    inverse: Floats
    shares: tuple[Floats, tuple[Integers, Codes] | None]
    forms: Floats

    @property
    def rank(self) -> int:
        return self.envelope.rank(self.factor)

    def solve(self, right: Floats, squares: Floats) -> Floats:
        return self.envelope.solve(self.factor, right)

    def distances(self, codes: Codes, others: list[Codes]) -> Floats:
        """(d - c)'S⁻(d - c), where d marks a row's `others` and c is its level's shares."""
        places, out = self.envelope.places.astype(np.int32), np.empty(len(codes))
        marks = [places.take(own) for own in others]
        _native.row_forms(self.inverse, self.envelope.ends, *self.shares, codes, marks, out)
        out += self.forms.take(codes)
        return out


@dataclass(frozen=True, slots=True, eq=False)
class Iterated:
    """S as `matrix`, less R'R if there is a `root` R. `rank` may be too high by a few."""

    matrix: Any
    root: Any
    reciprocals: Floats
    rank: int

    def solve(self, right: Floats, squares: Floats) -> Floats:
        """`squares` are those of the columns that the right sides were summed from."""
        return conjugate_gradients(self._multiply, self.reciprocals, right, PRECISION**2 * squares)

    def _multiply(self, steps: Floats) -> Floats:
        products: Floats = self.matrix @ steps
        return products if self.root is None else products - self.root.T @ (self.root @ steps)


def make_system(totals: Floats, shares: Any, own: Any, starts: Integers) -> Factored | Iterated:
    """From W, the shares (an array or sparse), F, and where each category's levels start."""
    from scipy import sparse

    weights, size = own.diagonal(), own.shape[0]
    # A pivot's rounding comes from all the levels that were eliminated before it.
    noise = 1e-10 * weights + np.minimum(1e-13 * totals.sum(), 1e-5 * weights)
    if isinstance(shares, np.ndarray):
        shared = sparse.csr_array(transposed_times(shares, shares, totals))
        envelope = Envelope(np.arange(size), np.arange(size + 1).cumsum())
        return _factored(envelope, own - shared, noise, (shares, None), len(totals))
    root = sparse.diags_array(np.sqrt(totals)) @ shares
    if min(np.square(np.diff(root.indptr), dtype=float).sum(), size**2) > MOST_ENTRIES:
        matrix, diagonal = own, weights - root.power(2).sum(axis=0)
    else:
        shared = root.T.tocsr() @ root
        matrix, root = own - shared, None
        envelope = narrow_envelope((own + shared).tocsr(), starts[1:].tolist())
        if envelope.work <= MOST_WORK:
            rows = shares.indptr.astype(np.int64), envelope.places.astype(np.int32)[shares.indices]
            return _factored(envelope, matrix, noise, (shares.data[:, None], rows), len(totals))
        diagonal = matrix.diagonal()
    reciprocals = 1 / np.where(diagonal > noise, diagonal, np.inf)
    return Iterated(matrix, root, reciprocals, size - _components(shares, starts))


def transposed_times(shares: Any, table: Floats, totals: Floats) -> Floats:
    """C' times a table with a row for each of the largest category's levels."""
    if not isinstance(shares, np.ndarray):
        return np.asarray(shares.T @ (table * totals[:, None]))
    total = np.zeros((shares.shape[1], table.shape[1]))
    for rows in _runs(len(totals)):
        total += times(shares[rows].T, table[rows].T * totals[rows], 1)
    return total


def subtract_shared(table: Floats, shares: Any, effects: Floats) -> None:
    """Take from each level's row the mean of its rows' further effects."""
    if not isinstance(shares, np.ndarray):
        table -= shares @ effects
        return
    for rows in _runs(len(table)):
        table[rows] -= times(shares[rows], effects.T, 1)


def _runs(count: int) -> list[slice]:
    return [slice(start, start + (1 << 13)) for start in range(0, count, 1 << 13)]


def _factored(envelope: Envelope, matrix: Any, noise: Floats, shares: Any, count: int) -> Factored:
    factor, forms = envelope.factor(matrix, noise), np.empty(count)
    inverse = envelope.inverse(factor)
    _native.level_forms(inverse, envelope.ends, shares[0], shares[1], forms)
    return Factored(envelope, factor, inverse, shares, forms)


def _components(shares: Any, starts: Integers) -> int:
    """For each further category, the groups of its levels that no level of the largest links."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    count = 0
    for start, stop in pairwise(starts):
        links = shares[:, start:stop]
        firsts = links.indices[links.indptr[:-1]].repeat(np.diff(links.indptr))
        graph = sparse.coo_array((links.data, (firsts, links.indices)), (stop - start,) * 2)
        count += connected_components(graph, directed=False)[0]
    return count
