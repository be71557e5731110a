"""Score predictions beside what happened: over all the rows, and in each segment."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from hashlib import blake2b
from math import inf, nan
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from riskfit import _native
from riskfit.arrays import Array, Codes, Floats, Integers
from riskfit.check.columns import Cutting, Sample, whole_rows
from riskfit.design.terms.blocks import Encoded
from riskfit.losses import Differentiable, Family, PiecewiseLinear, Predictions
from riskfit.losses.family import bounded
from riskfit.model.prediction import response_bounds
from riskfit.model.record import FitRecord
from riskfit.model.spread import interval_ends
from riskfit.passes.keyed import KeyedSums, KeyIndex, keyed_sums
from riskfit.risk.statistics import critical

# Clusters are hashed into so many groups, which are as independent as they are.
GROUPS = 4096
# Predictions are ranked in bins, this many to a unit of the link or of the response's spread.
LINK_BINS, RESPONSE_BINS = 8192, 512
COVERAGE = 0.9


@dataclass(frozen=True, eq=False)
class Scored:
    """Some rows with a prediction each. `rows` picks them from the encoded ones, if not all.

    Rows of different `groups` are independent. Without groups, all rows are.
    """

    model: FitRecord
    encoded: Encoded
    rows: Integers | slice
    predictions: Predictions
    weights: Floats
    groups: Integers | None

    @property
    def family(self) -> Family | None:
        return self.model.design.formula.family

    @cached_property
    def predicted(self) -> Floats:
        values = self.predictions.values
        return self.family.mean(bounded(values)) if self.family else values

    @cached_property
    def errors(self) -> Floats:
        own = self.predictions
        return own.response - self.predicted if self.family else own.residuals

    @cached_property
    def rate(self) -> Floats:
        """What orders the rows: the linear predictor, less any offset under a log link."""
        return self.predictions.values - self.offset

    @cached_property
    def offset(self) -> Floats | float:
        logged = self.family and self.family.link == "log"
        return self.predictions.offset if logged and self.predictions.offset is not None else 0.0

    @cached_property
    def exposure(self) -> Floats:
        return np.broadcast_to(np.exp(self.offset), self.weights.shape).copy()

    @cached_property
    def bins(self) -> Integers:
        unit = self.model.estimate.predictor.scaling.response_unit
        places = self.rate * (LINK_BINS if self.family else RESPONSE_BINS / unit)
        return np.asarray(np.floor(places.clip(-1e18, 1e18)), np.int64)

    def leanings(self) -> Floats:
        """What has mean 0 if the predictions are right: the error, or else the loss's slope."""
        loss, errors = self.model.loss, self.errors
        if loss.predicts_mean:
            return errors
        if isinstance(loss, PiecewiseLinear):
            return np.where(errors == 0, 0.0, loss.level - (errors < 0))
        return loss.derivative(errors) if isinstance(loss, Differentiable) else 0 * errors


class Totals(NamedTuple):
    """Sums over a segment's rows, with w the weight, ℓ the loss, and u the leaning.

    `variance` is Σw²V(μ), for the variance function V of the loss.
    """

    rows: Floats
    w: Floats
    actual: Floats
    predicted: Floats
    wl: Floats
    wu: Floats
    wwll: Floats
    wwuu: Floats
    variance: Floats
    ww: Floats
    wwl: Floats
    wwu: Floats


@dataclass(slots=True, eq=False)
class Segments:
    """The `Totals` of a column's segments, and each one's w, wℓ and wu in each group of rows.

    A segment's key is a multiple of `GROUPS`, to which a cell's adds its group.
    """

    names: dict[int, str]
    totals: KeyedSums
    cells: KeyedSums

    def merge(self, other: "Segments") -> "Segments":
        self.names.update(other.names)
        return Segments(self.names, self.totals.merge(other.totals), self.cells.merge(other.cells))


@dataclass(slots=True, eq=False)
class Sums:
    """All that the first pass finds. The first of the `segments` is the whole table.

    Each of the `bins` has the weighted totals of 1, the response, the prediction, the rate and the
    exposure. `sample` has the responses less any offset, and the weights.
    """

    segments: list[Segments]
    bins: KeyedSums
    sample: Sample

    def merge(self, other: "Sums") -> "Sums":
        segments = [*map(Segments.merge, self.segments, other.segments)]
        return Sums(segments, self.bins.merge(other.bins), self.sample.merge(other.sample))


def _key(label: str) -> int:
    """The same in every process, as `hash` is not."""
    digest = blake2b(label.encode(errors="surrogatepass"), digest_size=6).digest()
    return int.from_bytes(digest, "big") * GROUPS


def sum_rows(cuttings: Sequence[Cutting], scored: Scored) -> Sums:
    own, w, family, model = scored.predictions, scored.weights, scored.family, scored.model
    wl, wu, ww = w * model.loss.losses(own).clip(max=1e140), w * scored.leanings(), w * w
    variance = ww * family.variance(bounded(own.values)) if family else ww
    values = [w, w * own.response, w * scored.predicted, wl, wu, wl * wl, wu * wu, variance]
    values += [ww, w * wl, w * wu] if model.inputs.weights else []
    kept, batch = scored.encoded.evaluator.kept, scored.encoded.evaluator.batch
    evaluator = whole_rows(batch, model.inputs.na, cuttings)
    if len(w) < batch.size:
        evaluator = evaluator.taking(kept(np.arange(batch.size))[scored.rows])
    found = [(np.zeros(len(w), np.int32), ["all"]), *(x.segments(evaluator) for x in cuttings)]
    segments = []
    for (codes, labels), table in zip(found, _tables(found, values), strict=True):
        keys = np.array([*map(_key, labels)])
        names = dict(zip(keys.tolist(), labels, strict=True))
        totals = table if model.inputs.weights else table[:, [*range(9), 1, 4, 5]]
        cells = KeyedSums(KeyIndex(), np.zeros((0, 3)))
        if scored.groups is not None:
            cells = keyed_sums(keys[codes] + scored.groups, [wl / w, wu / w], w)
        # Two labels may be spellings of one level.
        index, merged = KeyIndex(keys), np.zeros((len(names), totals.shape[1]))
        np.add.at(merged, index.find(keys), totals)
        segments.append(Segments(names, KeyedSums(index, merged), cells))
    columns = [own.response, scored.predicted, scored.rate, scored.exposure]
    bins = keyed_sums(scored.bins, [np.ascontiguousarray(x) for x in columns], w)
    plain = own.response if own.offset is None else own.response - own.offset
    return Sums(segments, bins, Sample(np.array([plain, w])))


def _tables(found: Sequence[tuple[Codes, Sequence[str]]], values: list[Floats]) -> Iterator[Floats]:
    """Each column's count and totals by segment. Several share one cross-tabulation, for speed."""
    start = 0
    while start < len(found):
        (codes, labels), stop = found[start], start + 1
        shape = [len(labels)]
        while stop < len(found) and np.prod(shape) * len(found[stop][1]) <= 2048:
            shape.append(len(found[stop][1]))
            codes, stop = codes * np.int32(shape[-1]) + found[stop][0], stop + 1
        table = np.zeros((np.prod(shape), 1 + len(values)))
        _native.add_rows(table, codes, values, np.zeros(len(values)), None)
        for axis, size in enumerate(shape):
            own = np.moveaxis(table.reshape(*shape, -1), axis, 0)
            yield own.reshape(size, -1, table.shape[1]).sum(axis=1)
        start = stop


class Measured(NamedTuple):
    """Each segment's mean loss and leaning, with their variances and degrees of freedom."""

    names: list[str]
    totals: Totals
    risk: Floats
    leaning: Floats
    risk_variance: Floats
    leaning_variance: Floats
    degrees: Floats

    def ends(self, level: float) -> Floats:
        """An interval for each risk, which is symmetric on the log scale."""
        t = stdtrit(np.where(self.degrees > 0.5, self.degrees, nan), (1 + level) / 2)
        spread = np.sqrt(self.risk_variance) / np.where(self.risk > 0, self.risk, inf)
        return np.asarray(self.risk * np.exp((np.outer([-1, 1], t * spread)).clip(max=50)))

    def p_values(self, inflation: Floats | float) -> Floats:
        """Of no leaning, with its variance so many times larger for the fit's own error."""
        t = self.leaning / np.sqrt(self.leaning_variance * inflation)
        return np.asarray(np.nan_to_num(2 * stdtr(self.degrees, -np.abs(t)), nan=1.0))


def _of_mean(squares: Floats, w: Floats, ww: Array) -> tuple[Floats, Floats]:
    """A weighted mean's variance, from Σw²(v - mean)², Σw and Σw², and its effective count."""
    units = w**2 / ww
    return squares.clip(0) / w**2 * units / (units - 1), units


def measure(segments: Segments, whole: Totals, grouped: bool, rounding: float) -> Measured:
    """A variance is the largest of three: from the segment's rows, its groups, and all the rows.

    The last keeps a few rows that happen to agree, such as all zeros, from seeming sure.
    """
    used = segments.totals.sums[:, 0] > 0
    keys, own = segments.totals.index.keys[used], Totals(*segments.totals.sums[used].T)
    means = np.array([own.wl, own.wu]) / own.w
    crossed, squares = np.array([own.wwl, own.wwu]), np.array([own.wwll, own.wwuu])
    variances, units = _of_mean(squares - means * (2 * crossed - means * own.ww), own.w, own.ww)
    centre = whole.wu / whole.w
    dispersion = (whole.wwuu - centre * (2 * whole.wwu - centre * whole.ww)) / whole.variance
    variances[1] = np.fmax(variances[1], dispersion * own.variance / own.w**2) + rounding**2
    if grouped:
        cells, (w, *sums) = segments.cells.index.keys, segments.cells.sums.T
        of = KeyIndex(keys).find(cells - cells % np.uint64(GROUPS))
        ww, *parts = (np.bincount(of, x * x, len(keys)) for x in (w, *sums - means[:, of] * w))
        by_group, units = _of_mean(np.array(parts), own.w, ww)
        variances = np.fmax(variances, by_group)
    names = [segments.names[key] for key in keys.tolist()]
    return Measured(names, own, means[0], means[1], variances[0], variances[1], units - 1)


Influence = Callable[[Scored], Floats]


def calibration_groups(bins: KeyedSums, count: int = 10) -> Floats:
    """The predicted and the actual mean, per exposure, in groups of about equal exposure."""
    _, actual, predicted, _, exposure = bins.sums[bins.index.keys.view(np.int64).argsort()].T
    labels = (exposure.cumsum() - exposure / 2) * count // exposure.sum()
    sums = np.add.reduceat([predicted, actual, exposure], np.unique(labels, True)[1], axis=1)
    return np.asarray(sums[:2] / sums[2])


def _concordance(bins: KeyedSums, binary: bool) -> Influence:
    """The chance that a unit of response ranks above a no or, if not `binary`, a unit of exposure.

    That is the AUC, whose influence values are DeLong's placements, or (1 + Gini)/2.
    """
    order, (w, ups, _, _, exposure) = bins.index.keys.view(np.int64).argsort(), bins.sums.T
    masses = np.array([ups, w - ups if binary else exposure])
    totals, below = masses.sum(axis=1), np.empty_like(masses)
    below[:, order] = masses[:, order].cumsum(axis=1)
    below = (below - masses / 2) / totals[:, None]
    area = float((ups * below[1]).sum() / totals[0])
    placements = (np.array([below[1], 1 - below[0]]) - area) * (w.sum() / totals[:, None])

    def influence(scored: Scored) -> Floats:
        y, places = scored.predictions.response, bins.index.find(scored.bins)
        up, down = placements.take(places, axis=1)
        return np.asarray(area + y * up + (1 - y if binary else scored.exposure) * down)

    return influence


def _slope(bins: KeyedSums, family: Family | None) -> Influence:
    """The slope b of the fit of the response by link(mean) = a + b·rate, by Newton's method."""
    w, actual, _, rate, exposure = bins.sums.T
    centre, mean = rate.sum() / w.sum(), family.mean if family else np.positive
    x = np.array([np.ones(len(w)), rate / w - centre])
    start = coef = np.array([centre, 1.0])
    for _ in range(50):
        linear = bounded(coef @ x) if family else coef @ x
        curvature = exposure * (family.mean_slope(linear) if family else 1)
        (a, b), (_, d) = (x * curvature) @ x.T
        inverse = np.array([[d, -b], [-b, a]]) / (a * d - b * b if len(w) > 1 else nan)
        step = inverse @ (x @ (actual - exposure * mean(linear)))
        coef = coef + step / (max(np.abs(step @ x).max() / 2, 1) if family else 1)
        if not abs(step[1]) > 1e-9 and not abs(step[0]) > 1e-9 * (1 + abs(coef[0])):
            break
    else:
        coef = start * nan

    def influence(scored: Scored) -> Floats:
        own = scored.rate - centre
        errors = scored.predictions.response - scored.exposure * mean(coef[0] + coef[1] * own)
        return np.asarray(coef[1] + w.sum() * (inverse[1, 0] + inverse[1, 1] * own) * errors)

    return influence


def _baseline(model: FitRecord, sums: Sums) -> Influence:
    """The losses of the best constant for these rows, beside any offset."""
    loss, family, (values, weights) = model.loss, model.design.formula.family, sums.sample.values
    _, actual, _, _, exposure = sums.bins.sums.sum(axis=0)
    if family:
        constant = bounded(family.linear(np.array(actual / exposure)))
    elif loss.power == 2 and not model.design.formula.offsets:
        constant = actual / exposure
    else:
        tried = np.unique(np.quantile(values, np.linspace(0, 1, 201), method="nearest"))
        risks = [(weights * loss.losses(Predictions(values, values - x))).sum() for x in tried]
        constant = tried[np.argmin(risks)]

    def losses(scored: Scored) -> Floats:
        own = scored.predictions
        linear = constant + (scored.offset if family or own.offset is None else own.offset)
        residuals = own.residuals + own.values - linear
        return loss.losses(Predictions(own.response, residuals, own.targets))

    return losses


def _covered(model: FitRecord) -> Influence:
    offsets_of = interval_ends(model, COVERAGE)

    def covered(scored: Scored) -> Floats:
        own = scored.predictions
        combined = np.zeros(scored.encoded.block.size)
        combined[scored.rows] = own.values if own.offset is None else own.values - own.offset
        offsets = offsets_of(scored.encoded, combined)[:, scored.rows]
        ends = response_bounds(model, own.values, offsets)
        return np.asarray((ends[0] <= own.response) & (own.response <= ends[1]), np.float64)

    return covered


def influences(model: FitRecord, sums: Sums) -> dict[str, Influence]:
    """For each score, rows' values whose weighted mean is the score, and varies as it does."""
    family, (w, actual, predicted, *_) = model.design.formula.family, sums.bins.sums.sum(axis=0)
    scores: dict[str, Influence] = {
        "baseline": _baseline(model, sums),
        "bias": lambda scored: scored.errors,
        "calibration_slope": _slope(sums.bins, family),
    }
    if family and family.takes_words:
        auc = _concordance(sums.bins, True)
        return scores | {"auc": auc, "brier": lambda scored: np.square(scored.errors)}
    scores["coverage"] = _covered(model)
    if family:
        ratio, area = actual / predicted, _concordance(sums.bins, False)
        scores["actual_over_expected"] = lambda x: (
            ratio + (x.predictions.response - ratio * x.predicted) * w / predicted
        )
        scores["gini"] = lambda scored: 2 * area(scored) - 1
    return scores


def influence_sums(scores: Mapping[str, Influence], scored: Scored) -> tuple[Floats, Floats]:
    """For 1 and each score's value v: Σwv, Σw²v and Σw²v², and then Σwv in each group."""
    w, groups = scored.weights, scored.groups
    values = [w, *(w * own(scored) for own in scores.values())]
    rows = [[x.sum(), np.einsum("i,i->", x, w), np.einsum("i,i->", x, x)] for x in values]
    by_group = [] if groups is None else [np.bincount(groups, x, GROUPS) for x in values]
    return np.array(rows).T, np.array(by_group)


_LIMITS = {"bias": (-inf, inf), "calibration_slope": (-inf, inf), "gini": (-1, 1)}
_LIMITS |= dict.fromkeys(["auc", "brier", "coverage"], (0, 1))


def score_rows(
    names: Iterable[str], parts: Iterable[tuple[Floats, Floats]], grouped: bool, level: float
) -> Iterator[tuple[str, float, float, float]]:
    """Each score with its interval: from the groups' totals, and no narrower than from the rows."""
    (totals, crossed, squares), groups = reduce(lambda a, b: tuple(map(add, a, b)), parts)
    w, ww, means = totals[0], squares[0], totals / totals[0]
    variances, units = _of_mean(squares - means * (2 * crossed - means * ww), w, ww)
    if grouped:
        parts = np.square(groups - np.outer(means, groups[0])).sum(axis=1)
        by_group, units = _of_mean(parts, w, np.square(groups[0]).sum())
        variances = np.maximum(variances, by_group)
    margins = critical(level, float(units) - 1) * np.sqrt(variances)
    for name, mean, margin in zip(names, means[1:], margins[1:], strict=True):
        low, high = np.clip([mean - margin, mean + margin], *_LIMITS.get(name, (0, inf)))
        yield name, float(mean), float(low), float(high)
