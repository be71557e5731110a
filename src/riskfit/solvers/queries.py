"""Requests for a loss's value, gradient and Hessian, and the passes that compute them.

A fit is a generator that yields its next request, so that one pass serves many fits.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.losses import Predictions
from riskfit.solvers.coordinates import Axes, WhitenedBlock
from riskfit.solvers.fused import can_fuse, fused_sums
from riskfit.solvers.shapes import Shape, Sums
from riskfit.solvers.whitened import WhitenedRows

Result = TypeVar("Result")

# The bytes of Hessians that one pass may gather.
PASS_BYTES = 1 << 25


class Query(NamedTuple):
    """Asks for a shape's sums after a step, over the rows outside the `excluded` folds."""

    excluded: tuple[int, ...]
    shape: Shape
    step: Floats
    damping: float

    def working(
        self, predictions: Predictions, weights: Floats, folds: Array, distances: Floats
    ) -> tuple[Sums, Floats, Floats]:
        """`Shape.working` on the rows that count."""
        for fold in self.excluded:
            # A row that is held out must not overflow either.
            weights, residuals = weights * (folds != fold), predictions.residuals * (folds != fold)
            predictions = replace(predictions, residuals=residuals)
        # A trial step may go far enough to overflow, and is then shortened.
        with np.errstate(all="ignore"):
            return self.shape.working(predictions, weights, distances, self.damping)


Asking: TypeAlias = Generator[Query, Sums, Result]


def run(
    answer: Callable[[list[Query]], Sequence[Sums]], fits: Iterable[Asking[Result]], most: int = 1
) -> list[Result]:
    """Each fit's result. Up to `most` fits have their questions answered together."""
    waiting, results = enumerate(fits), {}
    asking: list[tuple[int, Asking[Result], Query]] = []
    while asking := asking + [(i, f, next(f)) for i, f in islice(waiting, most - len(asking))]:
        answered, asking = zip(asking, answer([query for *_, query in asking]), strict=True), []
        for (number, fit, _), sums in answered:
            try:
                asking.append((number, fit, fit.send(sums)))
            except StopIteration as stop:
                results[number] = stop.value
    return [results[number] for number in sorted(results)]


def run_on(training: WhitenedRows, fits: Iterable[Asking[Result]]) -> list[Result]:
    """Each fit's result, with one pass over whitened rows for each round of their questions."""

    def answer(queries: list[Query]) -> list[Sums]:
        return training.reduce(partial(block_sums, training.axes, queries), merge_sums)

    return run(answer, fits, max(PASS_BYTES // (8 * training.axes.rank**2), 1))


def block_sums(axes: Axes, queries: list[Query], whitened: WhitenedBlock) -> list[Sums]:
    return [_sums(axes, query, whitened) for query in queries]


def _sums(axes: Axes, query: Query, whitened: WhitenedBlock) -> Sums:
    if can_fuse(axes) and not query.excluded and (kernel := query.shape.kernel):
        return fused_sums(kernel, whitened, query.step, query.damping)
    sums, weights, response = query.working(
        axes.predictions(whitened, query.step), whitened.weights, whitened.folds, whitened.distances
    )
    sums.products = axes.gram(whitened, weights, response)
    return sums


def merge_sums(totals: list[Sums], more: list[Sums]) -> list[Sums]:
    return [total.merge(other) for total, other in zip(totals, more, strict=True)]
