"""For a large, sparse, positive semi-definite system: its factor's shape, and iteration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.errors import RiskfitError

MOST_ITERATIONS = 20_000


@dataclass(frozen=True, slots=True, eq=False)
class Envelope:
    """The shape of a lower triangle whose rows start at their first non-zero.

    Column j of the matrix stands at `places[j]`, and row i's entries end at `ends[i + 1]`.
    Cholesky's factor has no entry outside it.
    """

    places: Integers
    ends: Integers

    @property
    def work(self) -> float:
        """About how many multiplications a factor takes: Σ of the columns' squared lengths."""
        size = len(self.places)
        starts = np.arange(1, size + 1) - np.diff(self.ends)
        lengths = np.bincount(starts, minlength=size).cumsum() - np.arange(size)
        return float(np.square(lengths, dtype=np.float64).sum())


def narrow_envelope(pattern: Any, cuts: Sequence[int]) -> Envelope:
    """The cheapest of some orders. Each has the columns before a cut by reverse Cuthill-McKee.

    The columns after the cut stay last, as suits those that meet nearly all the others.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    size, envelopes = pattern.shape[0], []
    for cut in cuts:
        places = np.arange(size)
        places[reverse_cuthill_mckee(pattern[:cut, :cut], symmetric_mode=True)] = np.arange(cut)
        lengths = np.zeros(size + 1, np.int64)
        first = np.minimum.reduceat(places[pattern.indices], pattern.indptr[:-1])
        lengths[places + 1] = places - first + 1
        envelopes.append(Envelope(places, lengths.cumsum()))
    return min(envelopes, key=lambda envelope: envelope.work)


def conjugate_gradients(
    multiply: Callable[[Floats], Floats], reciprocals: Floats, right: Floats, allowed: Floats
) -> Floats:
    """A solution for each column of `right`, preconditioned by the diagonal's `reciprocals`.

    A column is done once its residual r has Σr²/diagonal within what is `allowed` for it.
    """
    solutions, active = np.zeros(right.shape), np.arange(right.shape[1])
    found, residuals = solutions.copy(), right.copy()
    steps = residuals * reciprocals[:, None]
    sizes = np.einsum("ij,ij->j", residuals, steps)
    for _ in range(MOST_ITERATIONS):
        if not (more := sizes > allowed[active]).all():
            solutions[:, active] = found
            if not more.any():
                return solutions
            active, sizes, found, residuals, steps = (
                own.compress(more, -1) for own in (active, sizes, found, residuals, steps)
            )
        products = multiply(steps)
        lengths = sizes / np.einsum("ij,ij->j", steps, products)
        found += lengths * steps
        residuals -= lengths * products
        scaled = residuals * reciprocals[:, None]
        before, sizes = sizes, np.einsum("ij,ij->j", residuals, scaled)
        steps *= sizes / before
        steps += scaled
    raise RiskfitError(
        f"The absorbed effects did not converge in {MOST_ITERATIONS:,} iterations: too few rows "
        "link their levels. Absorb fewer categories, or cross them, as in worker:firm. Either is "
        "another model."
    )
