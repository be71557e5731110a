"""One pass over the training rows, for all that the figures show of them.

On one axis of dates, a trend, a season and a weekday's effect would hide one another.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.design.formula.categories import category_source
from riskfit.design.formula.expressions import Uses, note_variable
from riskfit.design.formula.functions import CALENDAR
from riskfit.design.formula.syntax import Node, column_node
from riskfit.design.terms.blocks import design_reading
from riskfit.design.terms.design import Design
from riskfit.design.terms.levels import GAP
from riskfit.design.terms.statistics import Spread
from riskfit.model.diagnosis import Diagnosed, each_diagnosed, training_columns
from riskfit.model.effects import Product, pure_terms
from riskfit.model.importance import merge_spreads, term_spreads, training_importance
from riskfit.model.new_rows import as_table, open_rows
from riskfit.model.record import FitRecord
from riskfit.show.figures.summaries import (
    Cloud,
    Distribution,
    largest,
    make_cloud,
    make_distribution,
)


def calendar_calls(design: Design) -> dict[str, Node]:
    """The terms' calls such as `weekday(day)`, by label."""
    nodes = (part for variable in design.variables.values() for part in variable.node.walk())
    return {node.label: node for node in nodes if node.is_call(*CALENDAR)}


def with_calendar_columns(model: FitRecord) -> FitRecord:
    """The same model, but one that reads `weekday(day)` from a column of that name."""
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


# Up to this many rows are drawn one by one, and about this many are sampled from more.
MOST_POINTS = 2000
NOTABLE = 10

_ROW = np.dtype(
    [("row", np.int64)]
    + [(name, np.float64) for name in ("fitted", "residual", "standardised", "leverage", "cooks")]
)


@dataclass(frozen=True, slots=True, eq=False)
class Scan:
    """A mergeable summary of training rows, with all that the figures draw of them.

    The clouds are of (fitted, residual), (fitted, response), (leverage, standardised residual) and,
    for one numeric predictor, (predictor, response). `trend` has Σw, Σw·fitted and Σw·residual in
    each band's group. `worst` and `influential` are the rows with the largest residual and
    Cook's distance. `columns` has the predictors of the rows in `sample`. `contributions`
    has the spread of each term's part of the prediction, and `importance` that of each column's.
    """

    residuals: Cloud
    actual: Cloud
    influence: Cloud
    fit: Cloud
    errors: Distribution
    trend: Floats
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
            worst[largest(np.abs(worst["residual"]), NOTABLE)],
            influential[largest(influential["cooks"], NOTABLE)],
            np.append(self.sample, other.sample),
            {name: np.append(own, other.columns[name]) for name, own in self.columns.items()},
            merge_spreads(self.contributions, other.contributions),
        )


def scan_rows(model: FitRecord, data: Any) -> Scan:
    """Summarise the training rows in one pass. Other data is refused."""
    total: Scan | None = None
    drawn, calls = with_calendar_columns(model).design, calendar_calls(model.design)
    columns = partial(_columns, drawn.formula.uses, label_columns(drawn), calls)
    name = only_number(drawn)
    only = None if name is None else calls.get(name) or column_node(name)
    work = partial(_scan_batch, model, pure_terms(model.design, model.estimate)[0], columns, only)
    with open_rows(model, as_table(model, data), training_columns(model), periods=True) as job:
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
    return (
        names[0]
        if len(names) == 1
        and design.formula.uses.required
        and not (label_columns(design) or design.absorbed)
        else None
    )


def _standardised(model: FitRecord, batch: Diagnosed) -> Floats:
    """√w·e/(σ·√(1 - h)) for least squares, as R's rstandard, and otherwise the residual."""
    if not model.estimate.is_least_squares:
        return batch.residual
    weights = batch.encoded.block.weights
    share = (1 - batch.leverage) * (1.0 if weights is None else weights)
    return batch.loo_residual * np.sqrt(share) / model.estimate.statistics.sigma


def _columns(
    uses: Uses, labels: set[str], calls: Mapping[str, Node], batch: Diagnosed, picks: Array
) -> dict[str, Array]:
    """Some rows' values in each column, or calendar call, that is drawn. Labels are objects."""
    evaluator, columns = batch.encoded.evaluator, {}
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


def _scan_batch(
    model: FitRecord,
    terms: list[list[Product]],
    columns: Callable[[Diagnosed, Array], dict[str, Array]],
    only: Node | None,
    batch: Diagnosed,
) -> Scan:
    block, evaluator, many = batch.encoded.block, batch.encoded.evaluator, model.n > MOST_POINTS
    fitted, residual, standardised = batch.fitted, batch.residual, _standardised(model, batch)
    fields = (
        batch.table_rows,
        fitted,
        residual,
        standardised,
        batch.leverage,
        batch.cooks_distance,
    )

    def rows(picks: Array) -> Array:
        return np.rec.fromarrays([field[picks] for field in fields], _ROW).view(_ROW, np.ndarray)

    picks = np.arange(block.size)
    if many:
        # Seeded by the batch itself, so that the same data always gives the same picture.
        random = np.random.default_rng(residual[:4].copy().view(np.uint64))
        count = random.binomial(block.size, MOST_POINTS / model.n)
        picks = np.sort(random.choice(block.size, count, replace=False))
    cuts, weights = model.estimate.bands.cuts, 1.0 if block.weights is None else block.weights
    groups = cuts.searchsorted(model.estimate.predictor.combined(block), "right")
    parts = (np.ones(block.size), fitted, residual)
    x, y = np.zeros(0), np.zeros(0)
    if only is not None:
        x, y = evaluator.variable(only), block.predictions(residual).response
    return Scan(
        make_cloud(fitted, residual, many),
        make_cloud(fitted, fitted + residual, many),
        make_cloud(batch.leverage, standardised, many),
        make_cloud(x, y, many),
        make_distribution(standardised, many),
        np.array([np.bincount(groups, weights * part, len(cuts) + 1) for part in parts]),
        rows(largest(np.abs(residual), NOTABLE)),
        rows(largest(batch.cooks_distance, NOTABLE)),
        rows(picks),
        columns(batch, picks),
        term_spreads(model.design, terms, batch.encoded) or [],
    )
