"""From a formula and an open table to rows that a solver can pass over."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from riskfit import thresholds
from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula, read_formula
from riskfit.design.formula.indicators import fillable_columns
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.survey.levels import with_large_pools
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading, make_reading
from riskfit.errors import RiskfitError, checked_choice, listed, quoted, suggestion
from riskfit.fitting.numeric_fast_path import fast_path_rows
from riskfit.flexible.additive import Additive, make_additive
from riskfit.losses import Family, Loss, as_loss
from riskfit.model.record import Inputs
from riskfit.passes.rows import Rows


def make_inputs(
    weights: object,
    cluster: object,
    na: object,
    encoding: object,
    missing: object = "drop",
    counts: object = None,
) -> Inputs:
    encoding = str(encoding or "utf-8")
    if not isinstance(weights, str | None):
        raise RiskfitError("weights must name one column of the data.")
    if not isinstance(counts, str | None):
        raise RiskfitError("counts must name one column of the data.")
    first, second = _cluster_columns(cluster)
    gaps, missing = None if na is None else tuple(map(str, _several(na))), checked_missing(missing)
    return Inputs(
        weights, first, gaps, encoding, second_cluster=second, missing=missing, counts=counts
    )


def _several(given: object) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def made_flexible(inputs: Inputs, formula: str) -> Inputs:
    """A flexible fit always fills gaps."""
    return replace(inputs, flexible=formula, missing="fill")


def with_directions(inputs: Inputs, increasing: object, decreasing: object) -> Inputs:
    """Each is a column's name, some names, or None."""
    up, down = (() if own is None else _several(own) for own in (increasing, decreasing))
    if not all(isinstance(name, str) for name in up + down):
        raise RiskfitError("increasing and decreasing take the names of columns, as in ['age'].")
    if both := [name for name in up if name in down]:
        raise RiskfitError(f"{listed(both)} cannot be both increasing and decreasing. Choose one.")
    return replace(inputs, increasing=up, decreasing=down)


def require_predictors(formula: Formula, names: Iterable[str]) -> None:
    known = formula.sources(formula.uses.names)
    for name in names:
        if name not in known:
            advice = suggestion(name, known, "Name a column, such as x for the term log(x).")
            raise RiskfitError(
                f"{quoted(name)} is to be increasing or decreasing, but is not a column that the "
                f"formula predicts from. {advice}"
            )


def checked_missing(missing: object) -> str:
    return checked_choice("missing", missing, ("drop", "fill"))


def _cluster_columns(cluster: object) -> tuple[str | None, str | None]:
    match cluster:
        case None | []:
            return None, None
        case str(name) | [str(name)]:
            return name, None
        case [str(first), str(second)] if first != second:
            return first, second
    raise RiskfitError(
        "cluster must name one column of the data, or two different ones for two-way errors."
    )


def read_for(inputs: Inputs, loss: Loss) -> Inputs:
    """How to read the data for a fit by this loss."""
    return replace(inputs, family=loss.text if isinstance(loss, Family) else None)


def wanted_columns(texts: Iterable[str], inputs: Inputs) -> list[str]:
    named = [name for own in map(read_formula, texts) for name in own.sources(own.named)]
    others = inputs.weights, *inputs.clusters, inputs.time, inputs.series
    return [*named, *(name for name in others if name is not None)]


def table_formula(job: Job, text: str, inputs: Inputs) -> Formula:
    """The formula, with '.' standing for this table's columns."""
    formula, names = read_formula(text), job.table.names
    for name, node in (formula.response_uses.constants | formula.uses.constants).items():
        if name in names:
            raise node.error(
                f"The table has a column {quoted(name)}. Put it in `backticks` to use it, "
                "or write the number out."
            )
    if formula.tallies and inputs.family != "logistic":
        raise formula.response.error(
            "cbind(yes, no) counts successes and failures, and needs loss='logistic'. For two "
            "responses, fit each one."
        )
    if formula.dotted:
        others = [n for n in names if n not in (inputs.weights, inputs.counts, *inputs.clusters)]
        formula = read_formula(text, others)
    return formula.under(as_loss(inputs.family) if inputs.family else None)


def eliminated(job: Job, formula: Formula, inputs: Inputs, lists: bool = True) -> Formula:
    """With its large pools eliminated, and smaller ones too in time, or if it `lists` no levels."""
    most = thresholds.CODED_LEVELS
    if inputs.time is not None or not lists:
        most = min(most, thresholds.FORECAST_CODED_LEVELS)
    return with_large_pools(job, formula, inputs.na, inputs.missing == "fill", most)


def training_reading(formulas: Sequence[Formula], inputs: Inputs) -> Reading:
    uses = [use for formula in formulas for use in (formula.response_uses, formula.uses)]
    reading = make_reading(uses, (), (), inputs.na, inputs.weights, inputs.clusters)
    if inputs.missing == "fill":
        fills = {name: 0.0 for formula in formulas for name in fillable_columns(formula)}
        responses = [name for formula in formulas for name in formula.response_uses.columns]
        reading = reading.filling(fills, responses)
    reading = reading.in_time(inputs.time, inputs.series)
    return replace(reading, booleans_are_numbers=inputs.from_arrays)


class Prepared(NamedTuple):
    """A formula, and its design and rows, with what a survey `learned` if they needed one.

    A flexible fit starts from an `additive` formula.
    """

    formula: Formula
    reading: Reading
    additive: Additive | None
    design: Design
    rows: Rows
    learned: Learned | None


def prepare(job: Job, text: str, inputs: Inputs, lists: bool = True) -> Prepared:
    """Survey the table for gaps, types and levels, and freeze the formula into a design.

    Plain numeric columns skip the survey, unless the solver's first pass finds a gap in them.
    """
    formula = table_formula(job, text, inputs)
    additive = make_additive(job, formula, inputs.na) if inputs.flexible else None
    formula = additive.formula if additive else eliminated(job, formula, inputs, lists)
    reading = training_reading([formula], inputs)
    found = None if additive else fast_path_rows(job, formula, reading)
    if found is None:
        learned = learn_designs(job, [formula], reading)
        found = learned.designs[0], learned.rows(job, learned.designs[0]), learned
    design, rows, survey = found
    # These take many passes, in each of which keys would be made again.
    rows = rows.held() if formula.absorbed or inputs.time is not None else rows
    reading = survey.reading if survey else reading
    return Prepared(formula, reading, additive, design, rows, survey)
