"""From a formula and an open table to rows that an estimator can pass over."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula, read_formula
from riskfit.design.survey.learning import Learned, learn_designs
from riskfit.design.terms.blocks import trusting_block
from riskfit.design.terms.design import Design, make_design
from riskfit.design.terms.reading import Reading, make_reading
from riskfit.errors import RiskfitError, quoted
from riskfit.model.record import Inputs
from riskfit.passes.block import Unchecked
from riskfit.passes.rows import Rows

Result = TypeVar("Result")


def make_inputs(weights: object, cluster: object, na: object, encoding: object) -> Inputs:
    encoding = str(encoding or "utf-8")
    if not isinstance(weights, str | None) or not isinstance(cluster, str | None):
        raise RiskfitError("weights and cluster each name one column of the data.")
    if na is None:
        return Inputs(weights, cluster, None, encoding)
    spellings = na if isinstance(na, Iterable) and not isinstance(na, str) else [na]
    return Inputs(weights, cluster, tuple(map(str, spellings)), encoding)


def wanted_columns(texts: Iterable[str], inputs: Inputs) -> list[str]:
    named = [name for text in texts for name in read_formula(text).named]
    return [*named, *(name for name in (inputs.weights, inputs.cluster) if name is not None)]


def table_formula(job: Job, text: str, inputs: Inputs) -> Formula:
    """The formula, with '.' standing for this table's columns."""
    formula, names = read_formula(text), job.table.names
    for name, node in (formula.response_uses.constants | formula.uses.constants).items():
        if name in names:
            raise node.error(
                f"The table has a column {quoted(name)}. Put it in `backticks` to use it, "
                "or write the number out."
            )
    if not formula.dotted:
        return formula
    return read_formula(text, [n for n in names if n not in (inputs.weights, inputs.cluster)])


def training_reading(formulas: Iterable[Formula], inputs: Inputs) -> Reading:
    uses = [use for formula in formulas for use in (formula.response_uses, formula.uses)]
    reading = make_reading(uses, (), (), inputs.na, inputs.weights, inputs.cluster)
    return replace(reading, booleans_are_numbers=inputs.from_arrays)


def with_rows(
    job: Job,
    formula: Formula,
    inputs: Inputs,
    work: Callable[[Design, Rows, Learned | None], Result],
) -> Result:
    """Plain numeric columns skip the survey, unless the first pass finds that they needed it."""
    reading = training_reading([formula], inputs)
    plain = all(node.kind == "name" for node in (formula.response, *formula.variables))
    if plain and not formula.squared and all(len(term) == 1 for term in formula.terms):
        design = make_design(formula, {}, {})
        prepare = partial(trusting_block, design, reading)
        try:
            return work(design, job.rows(design.layout, reading.request, prepare), None)
        except Unchecked:
            pass
    learned = learn_designs(job, [formula], reading)
    return work(learned.designs[0], learned.rows(job, learned.designs[0]), learned)
