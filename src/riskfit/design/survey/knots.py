"""Place the knots of curves and surfaces, from a sample of each variable's distinct values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Array, Floats, mixed
from riskfit.design.feed import Job
from riskfit.design.formula.categories import Smooth
from riskfit.design.formula.syntax import Node
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.transforms import State
from riskfit.passes.runner import merge_each
from riskfit.tables.batch import Batch

SAMPLED = 4096
# The share of a cubic spline's knots that are spread evenly over the range.
EVEN = 0.5


@dataclass(frozen=True, slots=True, eq=False)
class DistinctValues:
    """A column's range, and its distinct values of least hash, in order, with their rows' counts.

    The sample is the same however the rows are ordered or cut into batches.
    """

    values: Floats
    counts: Array
    low: float
    high: float

    def merge(self, other: "DistinctValues") -> "DistinctValues":
        values, places = np.unique(np.append(self.values, other.values), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts))
        return _sampled(values, counts, min(self.low, other.low), max(self.high, other.high))

    def trimmed(self) -> "DistinctValues":
        """Without the few rows at each end, unless the values are so many that they are sampled."""
        if len(self.values) == SAMPLED:
            return self
        below = self.counts.cumsum()
        rows = least_support(int(below[-1]))
        kept = slice(below.searchsorted(rows), below.searchsorted(below[-1] - rows, "right") + 1)
        values = self.values[kept]
        return DistinctValues(values, self.counts[kept], float(values[0]), float(values[-1]))

    def knots(self, count: int, even: float) -> State:
        """Every value, if there are few. Else quantiles, in which ties count by their root."""
        values, weights = self.values, np.sqrt(self.counts)
        if len(values) <= count:
            return tuple(values.tolist())
        ranks = weights.cumsum() - weights / 2 - weights[0] / 2
        shares = ranks / (weights.sum() - weights[0] / 2 - weights[-1] / 2)
        places = (values / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
        steps, positions = np.linspace(0, 1, count)[1:-1], np.arange(len(values))
        inner = np.interp(steps, (1 - even) * shares + even * places, positions)
        # Without even spacing the knots are values, so that none falls in a gap between ties.
        found = np.interp(inner if even else inner.round(), positions, values)
        return tuple(np.unique([self.low, *found, self.high]).tolist())


def least_support(rows: int) -> int:
    """The fewest of so many rows that may decide a coefficient of a flexible fit.

    A term that rests on fewer can be tuned to follow a single outlier.
    """
    return min(rows // 300 + 1, 6)


def distinct_values(x: Floats) -> DistinctValues:
    values, counts = np.unique(x + 0.0, return_counts=True)
    return _sampled(values, counts, float(values[0]), float(values[-1]))


def _sampled(values: Floats, counts: Array, low: float, high: float) -> DistinctValues:
    if len(values) > SAMPLED:
        hashes = mixed(values.view(np.uint64))
        kept = (hashes <= np.partition(hashes, SAMPLED - 1)[SAMPLED - 1]).nonzero()[0]
        values, counts = values[kept], counts[kept]
    return DistinctValues(values, counts, low, high)


def sample_margins(
    job: Job, reading: Reading, margins: Sequence[Node], learned: Mapping[str, State]
) -> dict[str, DistinctValues]:
    """One pass over the rows used, for these numeric variables by their keys."""
    nodes = {node.key: node for node in margins}
    if not nodes:
        return {}

    def sample(batch: Batch) -> list[DistinctValues] | None:
        if not (evaluator := reading.usable(batch, learned)).size:
            return None
        return [distinct_values(evaluator.variable(node)) for node in nodes.values()]

    merge = merge_each(*[DistinctValues.merge] * len(nodes))
    found = job.reduce(reading.request, sample, merge, "Placing knots")
    return dict(zip(nodes, found, strict=True))


def place_knots(smooth: Smooth, samples: Mapping[str, DistinctValues]) -> tuple[State, ...]:
    """Each margin's knots. A category has none."""
    found = (samples.get(node.key) for node in smooth.margins)
    if smooth.degree == 1:
        return tuple(own.trimmed().knots(smooth.size, 0) if own else () for own in found)
    return tuple(own.knots(smooth.size - 2, EVEN) if own else () for own in found)
