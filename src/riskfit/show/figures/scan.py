"""One pass over the training rows, for all that the figures show of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.design.feed import Job
from riskfit.design.formula.categories import category_source
from riskfit.design.formula.expressions import Uses, note_variable
from riskfit.design.formula.functions import CALENDAR
from riskfit.design.formula.syntax import Node, column_node
from riskfit.design.terms.blocks import Encoded, design_reading
from riskfit.design.terms.design import Design
from riskfit.design.terms.levels import GAP
from riskfit.design.terms.statistics import Spread
from riskfit.model.diagnosis import Diagnosed, each_diagnosed, training_columns
from riskfit.model.effects import Product, pure_terms
from riskfit.model.importance import merge_spreads, term_spreads, training_importance
from riskfit.model.new_rows import as_table, open_rows
from riskfit.model.record import FitRecord
from riskfit.model.spread import interval_ends
from riskfit.passes.block import PERIOD
from riskfit.show.figures.summaries import Cloud, Distribution, largest
from riskfit.time.periods import periods_of
from riskfit.time.reading import clock_of
from riskfit.time.timeline import BAND_LEVEL

# Up to this many rows are drawn one by one, and about this many are sampled from more.
MOST_POINTS = 2000
NOTABLE = 10

# Under a spread, `low` and `high` are the ends of the row's own 95% interval for its residual.
_FIGURES = ("fitted", "residual", "standardised", "leverage", "cooks", "low", "high")
_ROW = np.dtype([("row", np.int64)] + [(name, np.float64) for name in _FIGURES])


def calendar_calls(design: Design) -> dict[str, Node]:
    """The terms' calls such as `weekday(day)`, by label."""
    nodes = (part for variable in design.variables.values() for part in variable.node.walk())
    return {node.label: node for node in nodes if node.is_call(*CALENDAR)}


def with_calendar_columns(model: FitRecord) -> FitRecord:
    """The same model, but one that reads `weekday(day)` from a column of that name.

    On one axis of dates, a trend, a season and a weekday's effect would hide one another.
    """
    design, old = model.design, model.design.formula.uses
    if not calendar_calls(design):
        return model
    variables, uses = {}, Uses(keys=old.keys, filled_keys=old.filled_keys)
    for position, variable in design.variables.items():
        node = _as_columns(variable.node)
        variables[position] = replace(variable, node=node, source=category_source(node))
    for node in (*design.formula.offsets, *(variable.node for variable in variables.values())):
        note_variable(node, uses)
    formula = replace(design.formula, uses=uses)
    return replace(model, design=replace(design, formula=formula, variables=variables))


def _as_columns(node: Node) -> Node:
    """Keys stay as they were, since levels and transforms are found by them."""
    if node.is_call(*CALENDAR):
        return replace(node, kind="name", value=node.label, parts=(), tags=())
    return replace(node, parts=tuple(map(_as_columns, node.parts)))


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    """A mergeable summary of training rows, with all that the figures draw of them.

    The clouds are of (fitted, residual), (fitted, response), (leverage, standardised residual) and,
    for one numeric predictor, (predictor, response). `trend` has Σw, Σw·fitted and Σw·residual in
    each band's group. Under a spread, `band` has Σw and the weighted sums of the rows' intervals'
    offsets at each point of a backtest. `worst` and `influential` are the rows with the largest
    residual and Cook's distance. `columns` has the predictors of the rows in `sample`.
    `contributions` has the spread of each term's part of the prediction, and `importance` that of
    each column's.
    """

    residuals: Cloud
    actual: Cloud
    influence: Cloud
    fit: Cloud
    errors: Distribution
    trend: Floats
    band: Floats
    worst: Array
    influential: Array
    sample: Array
    columns: Mapping[str, Array]
    contributions: list[Spread]
    importance: tuple[tuple[str, float], ...] = ()

    @property
    def exact(self) -> bool:
        """Whether every residual is no more than the rounding of a prediction."""
        fitted, residual = np.abs(self.residuals.bounds).max(axis=0)
        return bool(residual <= 2.0**-48 * fitted)

    def merge(self, other: "Scan") -> "Scan":
        worst = np.append(self.worst, other.worst)
        influential = np.append(self.influential, other.influential)
        return Scan(
            self.residuals.merge(other.residuals),
            self.actual.merge(other.actual),
            self.influence.merge(other.influence),
            self.fit.merge(other.fit),
            self.errors.merge(other.errors),
            self.trend + other.trend,
            self.band + other.band,
            worst[largest(np.abs(worst["residual"]), NOTABLE)],
            influential[largest(influential["cooks"], NOTABLE)],
            np.append(self.sample, other.sample),
            {name: np.append(own, other.columns[name]) for name, own in self.columns.items()},
            merge_spreads(self.contributions, other.contributions),
        )


def scan_rows(model: FitRecord, data: Any) -> Scan:
    """Summarise the training rows in one pass. Other data is refused."""
    total: Scan | None = None
    with open_rows(model, as_table(model, data), training_columns(model), periods=True) as job:
        job.runner.progress.stage = "Figures. "
        terms = pure_terms(model.design, model.estimate)[0]
        work = partial(_scan_batch, model, with_calendar_columns(model).design, terms, job)
        for first, part in each_diagnosed(model, job, work):
            for rows in (part.worst, part.influential, part.sample):
                rows["row"] += first
            # Too many rows are about to be refused, and must not pile up until then.
            if total is None or total.residuals.counts.sum() < model.n:
                total = total.merge(part) if total else part
        reading = design_reading(model.design, model.inputs.na, True, model.inputs.weights)
        ranked = model.estimate.column_spreads or training_importance(
            model.design, model.estimate, job, reading
        )
    assert total is not None
    return replace(total, importance=ranked)


def label_columns(design: Design) -> set[str]:
    """The table's columns that the terms use as labels."""
    sources = (variable.source for variable in design.variables.values() if variable.levels)
    named = {node.value for node in sources if node.kind == "name"}
    return design.formula.uses.labels | design.formula.uses.gaps_only | named


def only_number(design: Design) -> str | None:
    """The only predictor, if there is just one and it is a number."""
    names = list(design.formula.uses.columns)
    others = names[1:] or label_columns(design) or design.absorbed
    return names[0] if names and design.formula.uses.required and not others else None


def _standardised(model: FitRecord, batch: Diagnosed) -> Floats:
    """√w·e/(σ·√(1 - h)) for least squares, as R's rstandard, and otherwise the residual."""
    if not model.estimate.is_least_squares:
        return batch.residual
    weights = batch.encoded.block.weights
    share = (1 - batch.leverage) * (1.0 if weights is None else weights)
    return batch.loo_residual * np.sqrt(share) / model.estimate.statistics.sigma


def _columns(
    drawn: Design, calls: Mapping[str, Node], batch: Diagnosed, picks: Array
) -> dict[str, Array]:
    """The values in each column, or calendar call, that is drawn. Labels are objects."""
    evaluator, uses, labels = batch.encoded.evaluator, drawn.formula.uses, label_columns(drawn)
    columns = {}
    for name in uses.columns:
        if name in labels:
            column = evaluator.labels(calls.get(name) or column_node(name))
            texts = ["(present)"] * len(column.labels) if name in uses.gaps_only else column.labels
            columns[name] = np.array([*texts, GAP], object)[column.codes[picks]]
        elif name in calls:
            columns[name] = evaluator.variable(calls[name])[picks]
        else:
            columns[name] = evaluator.unfilled(name)[batch.rows[picks]].astype(np.float64)
    return columns


def _band(model: FitRecord, job: Job, encoded: Encoded, combined: Floats) -> Floats:
    test, block = model.estimate.backtest, encoded.block
    if not (test and model.estimate.spread and PERIOD in block.keys):
        return np.zeros((3, len(test.times) if test else 0))
    # A period's time may be rounded otherwise than when the model was fitted.
    starts = test.times[1:] - 1e-6 * np.diff(test.times)
    points = starts.searchsorted(clock_of(job).times_of(periods_of(block)))
    weights = np.ones(block.size) if block.weights is None else block.weights
    offsets = interval_ends(model, BAND_LEVEL)(encoded, combined)
    return np.array([np.bincount(points, weights * x, len(test.times)) for x in (1, *offsets)])


def _scan_batch(
    model: FitRecord, drawn: Design, terms: list[list[Product]], job: Job, batch: Diagnosed
) -> Scan:
    encoded, block, many = batch.encoded, batch.encoded.block, model.n > MOST_POINTS
    fitted, residual, standardised = batch.fitted, batch.residual, _standardised(model, batch)
    combined, calls = model.estimate.predictor.combined(block), calendar_calls(model.design)
    ends = np.broadcast_to(np.nan, (2, block.size))
    if model.estimate.spread:
        ends = interval_ends(model, 0.95)(encoded, combined)
    fields = batch.table_rows, fitted, residual, standardised, batch.leverage, batch.cooks_distance

    def rows(picks: Array) -> Array:
        return np.rec.fromarrays([x[picks] for x in (*fields, *ends)], _ROW).view(_ROW, np.ndarray)

    picks = np.arange(block.size)
    if many:
        # Seeded by the batch itself, so that the same data always gives the same picture.
        random = np.random.default_rng(residual[:4].copy().view(np.uint64))
        count = random.binomial(block.size, MOST_POINTS / model.n)
        picks = np.sort(random.choice(block.size, count, replace=False))
    cuts, weights = model.estimate.bands.cuts, 1.0 if block.weights is None else block.weights
    groups, parts = cuts.searchsorted(combined, "right"), (np.ones(block.size), fitted, residual)
    x, y = np.zeros(0), np.zeros(0)
    if (name := only_number(drawn)) is not None:
        x = encoded.evaluator.variable(calls.get(name) or column_node(name))
        y = block.predictions(residual).response
    return Scan(
        Cloud.of(fitted, residual, many),
        Cloud.of(fitted, fitted + residual, many),
        Cloud.of(batch.leverage, standardised, many),
        Cloud.of(x, y, many),
        Distribution.of(standardised, many),
        np.array([np.bincount(groups, weights * part, len(cuts) + 1) for part in parts]),
        _band(model, job, encoded, combined),
        rows(largest(np.abs(residual), NOTABLE)),
        rows(largest(batch.cooks_distance, NOTABLE)),
        rows(picks),
        _columns(drawn, calls, batch, picks),
        term_spreads(model.design, terms, encoded) or [],
    )
