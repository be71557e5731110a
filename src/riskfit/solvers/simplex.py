"""Quantile regression on rows that are held, by Barrodale and Roberts's long-step simplex.

A vertex is a fit that passes through as many rows as it has coefficients. Each step frees one of
them, and moves along that edge past as many other rows as lowers the loss.
"""

from copy import copy

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.linalg.algebra import times
from riskfit.solvers.coordinates import Axes, WhitenedBlock

# Residuals are shaken by this share of their size, so that ties cannot make the steps cycle.
JITTER = 1e-11
# A row this nearly parallel to an edge does not move along it.
PARALLEL = 1e-10
# Multiplications that one call of the kernel may take without delaying Ctrl-C.
CALL_WORK = 1 << 29


class Simplex:
    """`members` are the vertex's rows, and edge j moves the fit at member j by 1 and no other.

    At first the members are the coordinates themselves, marked -1, which cost nothing to leave.
    """

    def __init__(self, axes: Axes, whitened: WhitenedBlock, level: float, size: float) -> None:
        self.axes, self.whitened, self.level, self.exact = axes, whitened, level, whitened.residuals
        shake = np.random.default_rng(0).uniform(-1, 1, len(self.exact))
        self.residuals = self.exact + JITTER * size * shake
        self.sides = np.where(self.residuals > 0, 1.0, -1.0)
        self.members = np.full(axes.rank, -1)
        self.matrix, self.edges = np.eye(axes.rank), np.eye(axes.rank)

    def branch(self) -> "Simplex":
        """A copy, from which to solve a nearby problem."""
        other = copy(self)
        for name in ("residuals", "sides", "members", "matrix", "edges"):
            setattr(other, name, getattr(self, name).copy())
        return other

    def solve(
        self, excluded: tuple[int, ...], outside: Floats, total: float, lean: Floats
    ) -> Floats | None:
        """The step that minimises Σwρ(r - z·s) - outside·s, or None if none is found.

        Of several minima it is the one with the least lean·s. `total` is the weight of all rows.
        """
        whitened, rank = self.whitened, self.axes.rank
        weights = whitened.without(excluded)
        floors = np.where(weights > 0, PARALLEL * np.sqrt(whitened.distances), np.inf)
        stuck, ties = np.zeros(rank, bool), np.array([10 * rank + 50])
        most = max(1, min(100 + 4 * rank, CALL_WORK // (1 + whitened.dense.size + rank**2)))
        total_steps, since_refresh = 0, 1
        while total_steps < 2000 + 500 * rank:
            scores = weights * np.abs(self.sides) * (self.sides / 2 + (self.level - 0.5))
            steps = _native.simplex(
                whitened.codes,
                whitened.values,
                self.axes.scales,
                whitened.dense,
                weights,
                floors,
                lean,
                self.level,
                1e-13 * np.sqrt(total),
                most,
                self.residuals,
                self.sides,
                self.members,
                self.matrix,
                self.edges,
                outside + self.axes.sums(whitened, scores),
                stuck,
                ties,
            )
            if steps < 0:
                return None
            total_steps, since_refresh = total_steps + steps, since_refresh + steps
            if not since_refresh:
                return self._vertex()
            if steps < most or since_refresh >= 100 + 4 * rank:
                self._refresh()
                since_refresh = 0
        return None

    def _refresh(self) -> None:
        """One Newton step for the inverse clears the rounding that its updates have gathered."""
        error = np.eye(len(self.edges)) - times(self.edges, self.matrix, 1)
        self.edges += times(error, self.edges.T, 1)

    def _vertex(self) -> Floats:
        targets = np.where(self.members >= 0, self.exact[self.members], 0)
        step = np.zeros(len(targets))
        for _ in range(2):
            step += np.einsum(
                "j,jk->k", targets - np.einsum("jk,k->j", self.matrix, step), self.edges
            )
        return step
