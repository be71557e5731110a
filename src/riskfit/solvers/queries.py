"""What Newton's method asks about a point, and the passes that answer.

A fit is a generator that yields its next question, so that one pass serves many fits.
"""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from math import exp, inf, log
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from riskfit.arrays import Floats
from riskfit.solvers.coordinates import Axes, Panel
from riskfit.solvers.shapes import Shape
from riskfit.solvers.sweep import Sweep

Result = TypeVar("Result")

# The bytes of Hessians that one pass may gather.
PASS_BYTES = 1 << 25


class Query(NamedTuple):
    fold: int | None
    shape: Shape
    step: Floats
    damping: float


@dataclass(slots=True, eq=False)
class Sums:
    """Weighted sums of a shape's terms at one point, over exp(exponent) if there is one.

    `totals` are of the loss, the curvature c, c², c·z'z and the squared slope. `gram` is the
    kernel's, from which `finish` takes the `pull`: minus the gradient.
    """

    totals: Floats
    gram: Floats
    exponent: float | None
    pull: Floats = field(init=False)

    def merge(self, other: "Sums") -> "Sums":
        if self.exponent is not None and other.exponent is not None:
            top = max(self.exponent, other.exponent)
            self.rescale(exp(self.exponent - top))
            other.rescale(exp(other.exponent - top))
            self.exponent = top
        with np.errstate(all="ignore"):
            self.totals += other.totals
            self.gram += other.gram
        return self

    def rescale(self, factor: float) -> None:
        self.totals *= [factor, factor, factor * factor, factor, factor]
        self.gram *= factor

    def finish(self, axes: Axes) -> "Sums":
        """A sum of exponentials is minimised through its logarithm."""
        if self.exponent is not None:
            total = float(self.totals[0])
            self.rescale(1 / total)
            self.totals[0] = log(total) + self.exponent
            self.totals[4] = 0
        self.pull = axes.with_response(self.gram)
        return self

    @property
    def value(self) -> float:
        return float(self.totals[0])

    @property
    def curvature(self) -> float:
        return float(self.totals[1])

    @property
    def support(self) -> float:
        """How many rows carry the curvature, in effect."""
        return self.curvature * (self.curvature / (float(self.totals[2]) or inf))


Asking: TypeAlias = Generator[Query, Sums, Result]


def run(sweep: Sweep, fits: Iterable[Asking[Result]]) -> list[Result]:
    """Each fit's result, with one pass for each round of their questions."""
    waiting, results = enumerate(fits), {}
    most = max(PASS_BYTES // (8 * sweep.axes.rank**2), 1)
    asking: list[tuple[int, Asking[Result], Query]] = []
    while asking := asking + [(i, f, next(f)) for i, f in islice(waiting, most - len(asking))]:
        task = partial(_all_sums, sweep.axes, [query for _, _, query in asking])
        answered, asking = zip(asking, sweep.reduce(task, _merge), strict=True), []
        for (number, fit, _), sums in answered:
            try:
                asking.append((number, fit, fit.send(sums.finish(sweep.axes))))
            except StopIteration as stop:
                results[number] = stop.value
    return [results[number] for number in sorted(results)]


def run_on(axes: Axes, panel: Panel, fit: Asking[Result]) -> Result:
    """One fit's result on rows that are held."""
    query = next(fit)
    try:
        while True:
            query = fit.send(_sums(axes, panel, query).finish(axes))
    except StopIteration as stop:
        return cast(Result, stop.value)


def _all_sums(axes: Axes, queries: list[Query], panel: Panel) -> list[Sums]:
    return [_sums(axes, panel, query) for query in queries]


def _merge(totals: list[Sums], more: list[Sums]) -> list[Sums]:
    return list(map(Sums.merge, totals, more))


def _sums(axes: Axes, panel: Panel, query: Query) -> Sums:
    weights, residuals = panel.training(query.fold), axes.left(panel, query.step)
    if query.fold is not None:
        # A row that is held out must not overflow, nor set the exponent.
        residuals *= weights > 0
    # A trial step may go far enough to overflow, and is then shortened.
    with np.errstate(all="ignore"):
        terms = query.shape.terms(residuals)
        curvatures = weights * terms.curvatures
        totals = [
            np.einsum("i,i->", weights, terms.values),
            curvatures.sum(),
            np.einsum("i,i->", curvatures, curvatures),
            np.einsum("i,i->", curvatures, panel.distances),
            np.einsum("i,i->", weights * terms.slopes, terms.slopes),
        ]
        # As in reweighted least squares, one product gives both the Hessian and the gradient.
        damped = terms.curvatures + query.damping * terms.secants
        gram = axes.gram(panel, weights * damped, terms.slopes / damped)
    return Sums(np.array(totals), gram, terms.exponent)
