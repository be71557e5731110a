"""Quantile regression on rows that are held, by Barrodale and Roberts's long-step simplex.

A vertex is a fit that passes through as many rows as it has coefficients. Each step frees one of
them, and moves along that edge past as many other rows as lowers the loss.
"""

from copy import copy

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.linalg.algebra import times
from riskfit.solvers.coordinates import Axes, WhitenedBlock
from riskfit.solvers.newton import not_converged

# Residuals are shaken by this share of their size, so that ties cannot make the steps cycle.
JITTER = 1e-11
# A row this nearly parallel to an edge does not move along it.
PARALLEL = 1e-10


class Simplex:
    """`members` are the vertex's rows, and edge j moves the fit at member j by 1 and no other.

    At first the members are the coordinates themselves, marked -1, which cost nothing to leave.
    """

    def __init__(
        self, axes: Axes, whitened: WhitenedBlock, level: float, start: Floats, size: float
    ) -> None:
        self.axes, self.whitened, self.level, self.start = axes, whitened, level, start
        self.exact = axes.left(whitened, start)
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

    def solve(self, fold: int | None, outside: Floats, total: float, lean: Floats) -> Floats | None:
        """The step that minimises Σwρ(r - z's) - outside's, or None if that has no minimum.

        Of several minima it is the one with the least lean's. `total` is the weight of all rows.
        """
        weights, rank = self.whitened.without(fold), self.axes.rank
        floors = np.where(weights > 0, PARALLEL * np.sqrt(self.whitened.distances), np.inf)
        stuck, refreshed, ties = np.zeros(rank, bool), False, 10 * rank + 50
        for count in range(1, 2000 + 500 * rank):
            scores = weights * np.abs(self.sides) * (self.sides / 2 + (self.level - 0.5))
            descents = np.einsum(
                "jk,k->j", self.edges, outside + self.axes.sums(self.whitened, scores)
            )
            lengths = np.sqrt(np.einsum("jk,jk->j", self.edges, self.edges))
            own = np.where(self.members >= 0, weights[self.members], 0)
            slopes = np.array([own * (1 - self.level) - descents, own * self.level + descents])
            # In these units a slope of 1 is the most that rounding could make.
            noise = 1e-13 * np.sqrt(total) * lengths
            merits = np.where(stuck, np.inf, slopes / noise)
            if (idle := (own == 0) & ~stuck).any():
                merits[:, ~idle] = np.inf
            elif merits.min() >= -1:
                leans = np.einsum("jk,k->j", self.edges, lean) / lengths * [[1], [-1]]
                flat = (merits <= 1) & (leans < -1e-9) & (ties > 0)
                if not flat.any() and refreshed:
                    return self._vertex()
                if not flat.any():
                    refreshed = self._refresh()
                    continue
                merits, ties = np.where(flat, leans, np.inf), ties - 1
            side, edge = divmod(int(merits.argmin()), rank)
            need, limits = -slopes[side, edge] - noise[edge], floors * lengths[edge]
            if self._pivot(edge, 1 - 2 * side, need, weights, limits):
                refreshed = count % (100 + 4 * rank) == 0 and self._refresh()
            elif need > 1e4 * noise[edge] or own[edge] > 0:
                return None
            elif not self._pivot(edge, 2 * side - 1, 0, weights, limits):
                stuck[edge] = True
        raise not_converged()

    def _pivot(self, edge: int, sign: int, need: float, weights: Floats, limits: Floats) -> bool:
        """Move until the rows that were crossed have added `need` to the slope."""
        moves = self.axes.fitted(self.whitened, sign * self.edges[edge])
        ahead = (moves * self.sides > limits).nonzero()[0]
        distances = self.residuals[ahead] / moves[ahead]
        for order in (_smallest(distances, 128), None):
            crossed = ahead[distances.argsort() if order is None else order]
            last = int((weights[crossed] * np.abs(moves[crossed])).cumsum().searchsorted(need))
            if last < len(crossed):
                break
        else:
            return False
        row = crossed[last]
        self.residuals -= moves * max(self.residuals[row] / moves[row], 0)
        self.sides[crossed[:last]] *= -1
        if self.members[edge] >= 0:
            self.sides[self.members[edge]] = -sign
        self.members[edge], self.sides[row], self.residuals[row] = row, 0, 0
        self.matrix[edge] = self.axes.written(self.whitened.select(crossed[last : last + 1]))[0]
        products = np.einsum("jk,k->j", self.edges, self.matrix[edge])
        entering = self.edges[edge] / products[edge]
        self.edges -= products[:, None] * entering
        self.edges[edge] = entering
        return True

    def _refresh(self) -> bool:
        """One Newton step for the inverse clears the rounding that its updates have gathered."""
        error = np.eye(len(self.edges)) - times(self.edges, self.matrix, 1)
        self.edges += times(error, self.edges.T, 1)
        return True

    def _vertex(self) -> Floats:
        targets = np.where(self.members >= 0, self.exact[self.members], 0)
        step = np.zeros(len(targets))
        for _ in range(2):
            step += np.einsum(
                "j,jk->k", targets - np.einsum("jk,k->j", self.matrix, step), self.edges
            )
        return self.start + step


def _smallest(values: Floats, count: int) -> Integers:
    places = np.arange(min(len(values), count))
    if len(values) > count:
        places = (values <= np.partition(values, count)[count]).nonzero()[0]
    order: Integers = places[values[places].argsort()]
    return order
