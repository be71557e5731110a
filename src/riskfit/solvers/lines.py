"""Exact searches for the fit with most hits: along a line of fits, or over all of them."""

from itertools import combinations, product
from math import comb

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.linalg.algebra import times

# Lines times rows, and sets of rows, up to which every line is tried.
EXACT_WORK, EXACT_SETS = 2_500_000, 20_000
BATCH = 1 << 15
PARALLEL = 1e-10


def best_on_lines(
    residuals: Floats, moves: Floats, reaches: Floats, weights: Floats, floors: Floats
) -> tuple[Floats, Floats]:
    """For each line, the most weight with |residual - t·move| ≤ reach, and a t that has it.

    A row is hit on an interval of t, so this is the deepest overlap of intervals. A move within
    the row's floor is none. Whole numbers for weights keep ties exact.
    """
    still = np.abs(moves) <= floors
    inverse = 1 / np.where(still, 1, moves)
    middles, halves, moving = residuals * inverse, reaches * np.abs(inverse), ~still * weights
    ends = np.concatenate([middles - halves, middles + halves], axis=1)
    order = ends.argsort(axis=1)
    depths = np.take_along_axis(np.concatenate([moving, -moving], axis=1), order, 1).cumsum(axis=1)
    lines, deepest = np.arange(len(moves)), depths[:, :-1].argmax(axis=1)
    places = (ends[lines, order[lines, deepest]] + ends[lines, order[lines, deepest + 1]]) / 2
    always = np.einsum("li,i->l", still & (np.abs(residuals) <= reaches), weights)
    return depths[lines, deepest] + always, places


def enumerable(count: int, rank: int, tolerance: float) -> bool:
    if rank > 40:
        return False
    sets = comb(count, rank - 1)
    return sets <= EXACT_SETS and sets * count * (2 if tolerance else 1) ** (rank - 1) <= EXACT_WORK


def best_of_all(
    rows: Floats, residuals: Floats, tolerance: float, slack: Floats, weights: Floats
) -> tuple[float, Floats]:
    """The most weight that any fit hits, and such a fit. The rows must have full rank.

    Some best fit has p rows on the edges of their bands, and so lies on the line that p - 1 of
    them leave open. Every such line is searched.
    """
    count, rank = rows.shape
    sets = np.array(list(combinations(range(count), rank - 1)), np.int64)
    edges = np.array(list(product({-tolerance, tolerance}, repeat=rank - 1)))
    floors = PARALLEL * np.sqrt(np.einsum("ij,ij->i", rows, rows))
    most, best, batch = -1.0, np.zeros(rank), max(BATCH // (count * len(edges)), 1)
    for start in range(0, len(sets), batch):
        points, directions = _lines(rows, residuals, sets[start : start + batch], edges)
        if not len(points):
            continue
        left, moves = residuals - times(points, rows, 1), times(directions, rows, 1)
        hits, places = best_on_lines(left, moves, tolerance + slack, weights, floors)
        if hits[line := hits.argmax()] > most:
            most, best = float(hits[line]), points[line] + places[line] * directions[line]
    return most, best


def _lines(rows: Floats, residuals: Floats, sets: Integers, edges: Floats) -> tuple[Floats, Floats]:
    if not sets.size:
        return np.zeros((1, 1)), np.ones((1, 1))
    left, values, right = np.linalg.svd(rows[sets])
    good = values[:, -1] > PARALLEL * values[:, 0]
    targets = residuals[sets[good]][:, None] - edges
    along = np.einsum("sij,sei->sej", left[good], targets) / values[good][:, None]
    points = np.einsum("sej,sjk->sek", along, right[good, :-1])
    return points.reshape(-1, rows.shape[1]), right[good, -1].repeat(len(edges), axis=0)
