"""Expectations over independent predictors, by finite sums and adaptive quadrature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import pi, prod, sqrt
from typing import TypeAlias

import numpy as np
from numpy.polynomial import Legendre
from numpy.random import Generator

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError

# Nodes and their probabilities.
Rule: TypeAlias = tuple[Floats, Floats]
# From a matrix of rows to a matrix with a row for each quantity. Typical values are near 1.
Integrand: TypeAlias = Callable[[Floats], Floats]

# In normal scores. The probability beyond the last is 1e-57.
EDGES = np.array([-16.0, -8, -4, -2, 0, 2, 4, 8, 16])
AIM, ACCEPTED = 1e-12, 1e-6
MOST_NODES, MOST_SEGMENTS, CHUNK = 20_000_000, 20_000, 1 << 17

# Lobatto's rule of 11 nodes on [0, 1]. It has one at each end, so no jump hides between segments.
_NODES = np.concatenate([[-1], Legendre.basis(10).deriv().roots(), [1]])
_PLACES, _SHARES = (_NODES + 1) / 2, 1 / (11 * 10 * np.square(Legendre.basis(10)(_NODES)))


@dataclass(frozen=True, slots=True, eq=False)
class Marginal:
    """One predictor. A discrete one has `atoms`; a continuous one is `quantile` of a normal."""

    mean: float
    variance: float
    draw: Callable[[Generator, int], Floats]
    quantile: Callable[[Floats], Floats] = np.asarray
    atoms: Rule | None = None


def discrete(values: Floats, chances: Floats) -> Marginal:
    mean = float(chances @ values)
    variance = float(chances @ np.square(values - mean))
    return Marginal(
        mean,
        variance,
        lambda random, n: random.choice(values, n, p=chances),
        atoms=(values, chances),
    )


def settled_rules(integrand: Integrand, marginals: Sequence[Marginal]) -> list[Rule]:
    """A rule for each predictor, whose product integrates the integrand.

    Each axis is bisected where the integrand, roughly averaged over the others, needs it: that
    finds steps and kinks along an axis. For a slanting kink, the full rules are then bisected too.
    """
    coarse = [_rule(marginal, EDGES) for marginal in marginals]
    edges = [
        EDGES if marginal.atoms else _adapted(integrand, marginal, coarse, axis)
        for axis, marginal in enumerate(marginals)
    ]
    while True:
        rules, settled = list(map(_rule, marginals, edges)), True
        for axis, marginal in enumerate(marginals):
            if marginal.atoms:
                continue
            terms = partial(_terms, integrand, marginal, rules, axis)
            starts, stops = edges[axis][:-1], edges[axis][1:]
            middles, whole = (starts + stops) / 2, terms(starts, stops).sum(axis=2)
            halves = (terms(starts, middles) + terms(middles, stops)).sum(axis=2)
            moved = (np.abs(halves - whole) / _scale(whole)).max(axis=0)
            if moved.sum() > ACCEPTED:
                edges[axis] = np.union1d(edges[axis], middles[moved > moved.max() / 8])
                settled = False
        if settled:
            return rules


def expectation(integrand: Integrand, rules: Sequence[Rule]) -> Floats:
    return np.asarray(_along(integrand, rules, 0) @ rules[0][1])


def _along(integrand: Integrand, rules: Sequence[Rule], axis: int) -> Floats:
    """The integrand's mean over the other predictors, at each node of this one."""
    shape = [len(nodes) for nodes, _ in rules]
    if (size := prod(shape)) > MOST_NODES:
        raise _unsettled()
    pieces = []
    for start in range(0, size, CHUNK):
        places = np.unravel_index(np.arange(start, min(start + CHUNK, size)), shape)
        X = np.column_stack([nodes[at] for (nodes, _), at in zip(rules, places, strict=True)])
        weights = prod(rules[i][1][at] for i, at in enumerate(places) if i != axis)
        with np.errstate(all="ignore"):
            values = integrand(X) * weights
        if not np.isfinite(values).all():
            row = X[np.isfinite(values).all(axis=0).argmin()]
            raise RiskfitError(
                f"The mean or the spread is not finite, or too large to square, at x = "
                f"{', '.join(f'{x:.4g}' for x in row)}, which the distribution of x can reach."
            )
        pieces.append([np.bincount(places[axis], row, shape[axis]) for row in values])
    return np.asarray(np.sum(pieces, axis=0))


def _terms(
    integrand: Integrand,
    marginal: Marginal,
    rules: list[Rule],
    axis: int,
    starts: Floats,
    stops: Floats,
) -> Floats:
    """The terms of the integral over these segments of one axis, by quantity, segment and node."""
    nodes, weights = _segments(marginal, starts, stops)
    rules = [*rules[:axis], (nodes.ravel(), weights.ravel()), *rules[axis + 1 :]]
    return _along(integrand, rules, axis).reshape(-1, *nodes.shape) * weights


def _scale(by_segment: Floats) -> Floats:
    return np.asarray(np.maximum(np.abs(by_segment).sum(axis=1, keepdims=True), 1))


def _adapted(integrand: Integrand, marginal: Marginal, rules: list[Rule], axis: int) -> Floats:
    terms = partial(_terms, integrand, marginal, rules, axis)
    edges, starts, stops = EDGES, EDGES[:-1], EDGES[1:]
    first = terms(starts, stops)
    whole = first.sum(axis=2)
    scale = _scale(whole)
    reached = first.reshape(len(first), -1)[:, _segments(marginal, starts, stops)[1].ravel() > 0]
    if (np.abs(reached[:, [0, -1]]) > ACCEPTED / 100 * scale).any():
        raise RiskfitError(
            "The risk is infinite, or rests on values of x too rare to integrate. Use a "
            "distribution of x with lighter tails, or functions of x that grow more slowly."
        )
    while len(starts):
        middles = (starts + stops) / 2
        starts, stops = np.append(starts, middles), np.append(middles, stops)
        halves = terms(starts, stops).sum(axis=2)
        moved = np.abs(np.add(*np.split(halves, 2, axis=1)) - whole)
        rough = (moved > AIM * scale).any(axis=0)
        edges, both = np.union1d(edges, middles[rough]), np.tile(rough, 2)
        starts, stops, whole = starts[both], stops[both], halves[:, both]
        if len(edges) > MOST_SEGMENTS or (stops - starts < 1e-15).any():
            raise _unsettled()
    return edges


def _rule(marginal: Marginal, edges: Floats) -> Rule:
    if marginal.atoms:
        return marginal.atoms
    nodes, weights = _segments(marginal, edges[:-1], edges[1:])
    return nodes[weights > 0], weights[weights > 0]


def _segments(marginal: Marginal, starts: Floats, stops: Floats) -> Rule:
    widths = (stops - starts)[:, None]
    scores = starts[:, None] + widths * _PLACES
    weights = widths * _SHARES * np.exp(-np.square(scores) / 2) / sqrt(2 * pi)
    with np.errstate(all="ignore"):
        nodes = marginal.quantile(scores)
    # Some quantile functions give up in the far tails. `_adapted` checks that little is lost.
    known = np.isfinite(nodes)
    return np.where(known, nodes, marginal.mean), weights * known


def _unsettled() -> RiskfitError:
    return RiskfitError(
        f"The risk does not settle to six digits within {MOST_NODES:,} points, as when a function "
        "is unbounded, or jumps along a slant. Smooth it, use fewer predictors, or use a table."
    )
