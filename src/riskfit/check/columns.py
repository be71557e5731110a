"""What a table's columns hold: how to cut each into segments, and how far it has drifted."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from math import inf
from typing import TypeVar

import numpy as np
import polars as pl

from riskfit.arrays import Codes, Floats, Integers, Mask
from riskfit.design.feed import Job
from riskfit.design.formula.expressions import Uses, columns_of
from riskfit.design.formula.syntax import column_node
from riskfit.design.terms.blocks import design_reading
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import GAP, canonical, number_labels, with_gap_label
from riskfit.design.terms.reading import Reading
from riskfit.errors import significant
from riskfit.model.new_rows import encode_new
from riskfit.model.prediction import scale_conversion
from riskfit.model.record import FitRecord
from riskfit.model.spread import expected_losses, spread_reading
from riskfit.model.unseen_levels import LinearPredictor
from riskfit.passes.runner import anywhere, merged
from riskfit.tables.batch import Batch, Kind, Numbers
from riskfit.tables.values.numbers import moments

Result = TypeVar("Result")

# A number with more values than this is cut at its quantiles, which come from about so many rows.
FEW_VALUES, SAMPLE_ROWS = 10, 1 << 15
# Dates that span more months than this are cut into years.
MOST_MONTHS = 36


def each_batch(
    model: FitRecord,
    job: Job,
    reading: Reading,
    names: Sequence[str],
    function: Callable[[Batch], Result],
    here: bool = False,
) -> Iterator[Result]:
    """The function's result for each batch, which has these columns too. A gap drops no row.

    Any Dask workers do the work, unless it must be done `here`.
    """
    own = reading.request
    levels = set(model.design.formula.uses.keys).intersection(names)
    columns = tuple(dict.fromkeys([*own.columns, *names]))
    request = replace(own, columns=columns, labels=own.labels | levels.difference(own.columns))
    feed = job.feed(request, min(model.design.layout.block_rows, 1 << 16))
    each = job.runner.each if here else job.runner.stream
    return each(feed, partial(anywhere, function), "Checking")


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """Evenly spaced entries on the last axis of an array, each of which stands for `step` rows."""

    values: Floats
    step: int = 1

    def merge(self, other: "Sample") -> "Sample":
        step = max(self.step, other.step)
        values = np.concatenate([x.values[..., :: step // x.step] for x in (self, other)], axis=-1)
        if values.shape[-1] > 2 * SAMPLE_ROWS:
            return Sample(values[..., ::3], 3 * step)
        return Sample(values, step)


@dataclass(frozen=True, slots=True, eq=False)
class Cutting:
    """A column's segments: one for each label or, given `starts`, for each range of numbers."""

    column: str
    starts: Floats | None = None
    labels: Sequence[str] = ()

    def segments(self, evaluator: Evaluator) -> tuple[Codes, Sequence[str]]:
        """The segment of each of the evaluator's rows, as a position in a list of names."""
        if self.starts is None:
            found = with_gap_label(evaluator.labels(column_node(self.column)))
            return found.codes, [*map(canonical, found.labels)]
        values = np.ascontiguousarray(evaluator.kept(evaluator.unfilled(self.column)))
        codes = np.zeros(len(values), np.int16)
        for start in self.starts[1:]:
            codes += values >= start
        codes[np.isnan(values)] = len(self.labels)
        return codes.astype(np.int32), [*self.labels, GAP]


@dataclass(slots=True, eq=False)
class Column:
    """Counts of a column's rows and, unless it is text, a sample and its first few values."""

    missing: int
    unseen: int = 0
    outside: int = 0
    sample: Sample | None = None
    values: Floats = field(default_factory=lambda: np.zeros(0))
    kind: Kind = "empty"
    ends: tuple[float, float] = (inf, -inf)

    def merge(self, other: "Column") -> "Column":
        return Column(
            self.missing + other.missing,
            self.unseen + other.unseen,
            self.outside + other.outside,
            self.sample and other.sample and self.sample.merge(other.sample),
            np.union1d(self.values, other.values)[: FEW_VALUES + 1],
            other.kind if self.kind == "empty" or other.kind == "padded" else self.kind,
            (min(self.ends[0], other.ends[0]), max(self.ends[1], other.ends[1])),
        )

    @property
    def is_code(self) -> bool:
        """Whether it has whole numbers that were stored as text, or with leading zeros."""
        coded = self.sample if self.kind in ("numerals", "padded") else None
        return coded is not None and bool((coded.values == coded.values.round()).all())

    def cutting(self, name: str, parts: int, calendar: bool = True) -> Cutting:
        """By label, by month or year, by value, or into so many parts of equal size."""
        if self.sample is None or not np.isfinite(self.ends).all():
            return Cutting(name)
        if self.kind == "date" and calendar:
            first, last = moments(np.array(self.ends)).astype("M8[M]")
            unit = "M8[M]" if (last - first).astype(int) < MOST_MONTHS else "M8[Y]"
            periods = np.arange(first.astype(unit), last.astype(unit) + 1)
            return Cutting(name, periods.astype("M8[D]").astype(float), [*map(str, periods)])
        if len(self.values) <= FEW_VALUES:
            return Cutting(name, self.values, number_labels(self.values, self.kind).labels)
        known = np.sort(np.append(self.sample.values[~np.isnan(self.sample.values)], self.ends[0]))
        cuts = known[np.arange(1, parts) * len(known) // parts]
        # A least value that fills a whole part, as 0 may, is a segment of its own.
        after = known[known > cuts[0]][: int(cuts[0] == known[0])]
        starts = np.unique([known[0], *cuts, *after])
        for digits in range(3, 18):
            if len(set(ends := [_rounded(x, digits) for x in starts[1:]])) == len(ends):
                break
        if not ends:
            return Cutting(name, starts, ["all"])
        inner = (f"{low} to {high}" for low, high in pairwise(ends))
        return Cutting(name, starts, [f"under {ends[0]}", *inner, f"{ends[-1]} and over"])


def _rounded(value: float, digits: int) -> str:
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e4 else significant(value, digits)


@dataclass(slots=True, eq=False)
class Profile:
    """A table's columns, and whether any row is `answered` by a response, or is `scorable` too.

    `expected` has the total weight of the rows with a prediction, and their total expected loss.
    """

    rows: int
    answered: bool
    scorable: bool
    expected: Floats
    columns: dict[str, Column]

    def merge(self, other: "Profile") -> "Profile":
        columns = {name: own.merge(other.columns[name]) for name, own in self.columns.items()}
        either = self.answered or other.answered, self.scorable or other.scorable
        return Profile(self.rows + other.rows, *either, self.expected + other.expected, columns)

    def drift(self, names: Sequence[str]) -> pl.DataFrame:
        shares = {
            share: np.array([getattr(self.columns[name], share) for name in names]) / self.rows
            for share in ("missing", "unseen", "outside")
        }
        return pl.DataFrame({"column": np.array(names, str), **shares})


def predictors_reading(model: FitRecord, job: Job) -> Reading:
    """With the weights and the periods, if the table has them."""
    inputs = model.inputs
    weights, time = (x if x in job.table.names else None for x in (inputs.weights, inputs.time))
    reading = design_reading(model.design, inputs.na, False, weights).in_time(time, None)
    return spread_reading(model, reading, job.table.names)


def profile(model: FitRecord, names: Sequence[str], job: Job) -> Profile | None:
    """One pass over every row, whether or not it can be predicted. None if there are no rows."""
    reading = predictors_reading(model, job)
    summarise = partial(_profile, model, reading, names)
    return merged(Profile.merge, each_batch(model, job, reading, names, summarise))


def _profile(model: FitRecord, reading: Reading, names: Sequence[str], batch: Batch) -> Profile:
    design, encoded = model.design, encode_new(model.design, reading, False, "average", batch)
    evaluator, linear = encoded.evaluator, LinearPredictor(model, encoded)
    columns = {name: _column(evaluator, name, model.ranges.get(name)) for name in names}
    sources: dict[object, Sequence[str]] = {own: own.columns for own in design.absorbed}
    sources |= {own.node.key: columns_of(own.node) for own in design.variables.values()}
    for name, column in columns.items():
        if masks := [rows for key, rows in linear.unseen.items() if name in sources[key]]:
            gaps = evaluator.gaps(name)
            present = True if gaps is None else ~evaluator.kept(gaps)
            column.unseen = int(np.sum(np.any(masks, axis=0) & present))
    answered, expected = _answered(design.formula.response_uses, evaluator), np.zeros(2)
    if encoded.block.size:
        weights = model.estimate.predictor.scaling.row_weights(encoded.block)
        expected = np.array([weights.sum(), (weights * _expected(linear)).sum()])
    scorable = bool(evaluator.kept(answered).any())
    return Profile(batch.size, bool(answered.any()), scorable, expected, columns)


def _answered(response: Uses, evaluator: Evaluator) -> Mask:
    """The rows with all of the response's required columns, and at least one of its columns."""
    none = np.zeros(evaluator.batch.size, bool)
    if response.columns.keys() - evaluator.columns.keys():
        return none
    gaps = {x: none if (own := evaluator.gaps(x)) is None else own for x in response.columns}
    lacking = [np.all([*gaps.values()], axis=0), *(gaps[x] for x in response.required)]
    return np.asarray(~np.any(lacking, axis=0))


def _expected(linear: LinearPredictor) -> Floats:
    """Under the logistic loss, a row's expected loss is that of its probability as a response."""
    model, family = linear.model, linear.model.design.formula.family
    if not (family and family.takes_words) or model.estimate.spread:
        return expected_losses(model, linear.encoded)
    convert = scale_conversion(model, "fitted")
    chance = convert.averaged(linear, convert.centres)
    return family.losses(family.predictions(chance, chance))


def _column(evaluator: Evaluator, name: str, trained: tuple[float, float] | None) -> Column:
    gaps, column = evaluator.gaps(name), evaluator.columns[name]
    missing = 0 if gaps is None else int(gaps.sum())
    if not isinstance(column, Numbers):
        return Column(missing)
    values = column.values if gaps is None else column.values[~gaps]
    low, high = (float(values.min()), float(values.max())) if len(values) else (inf, -inf)
    outside = 0
    if trained and (low < trained[0] or high > trained[1]):
        outside = int(np.count_nonzero((values < trained[0]) | (values > trained[1])))
    distinct = np.unique(values[:64])
    if len(distinct) <= FEW_VALUES:
        distinct = np.union1d(distinct, values[~np.isin(values, distinct, kind="sort")])
    few = distinct[: FEW_VALUES + 1].astype(np.float64)
    return Column(missing, 0, outside, Sample(values), few, column.kind, (low, high))


def whole_rows(batch: Batch, na: tuple[str, ...] | None, cuttings: Sequence[Cutting]) -> Evaluator:
    """The batch's columns as these cuttings read them, with no gap filled."""
    return Evaluator(batch, na, [own.column for own in cuttings if own.starts is not None])


def segment_counts(model: FitRecord, job: Job, cuttings: Sequence[Cutting]) -> list[Counter[str]]:
    """How many rows each segment of each column has."""

    def count(batch: Batch) -> list[tuple[Integers, Sequence[str]]]:
        evaluator = whole_rows(batch, model.inputs.na, cuttings)
        return [(np.bincount(x), labels) for x, labels in (c.segments(evaluator) for c in cuttings)]

    totals, names = [Counter[str]() for _ in cuttings], [own.column for own in cuttings]
    for found in each_batch(model, job, predictors_reading(model, job), names, count):
        for total, (counts, labels) in zip(totals, found, strict=True):
            for label, rows in zip(labels, counts.tolist(), strict=False):
                total[label] += rows
    return totals


def stability_index(before: Counter[str], after: Counter[str]) -> float:
    """Σ(q - p)·log(q/p) over the segments' shares. An empty segment counts as half a row.

    The rarest of many levels count as one, since chance alone would move them.
    """
    labels = [label for label, _ in (before + after).most_common()]
    counts = np.array([[own[label] for label in labels] for own in (before, after)], float)
    counts = np.add.reduceat(counts, np.arange(min(len(labels), 20)), axis=1)
    p, q = np.maximum(counts, 0.5) / counts.sum(axis=1, keepdims=True)
    return float(((q - p) * np.log(q / p)).sum())
