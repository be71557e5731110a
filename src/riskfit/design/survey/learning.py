"""Make designs from formulas, by passes that learn their transforms, column types and levels."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from riskfit.design.feed import Job
from riskfit.design.formula.categories import crossed_factors, is_category
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.expressions import is_logical
from riskfit.design.formula.indicators import columns_to_indicate, fillable_columns, with_indicators
from riskfit.design.formula.syntax import Node
from riskfit.design.survey.ambiguities import (
    refuse_ambiguous_syntax,
    refuse_ambiguous_types,
    refuse_missing_codes,
)
from riskfit.design.survey.kinds import one_unit, refuse_slips, stray_words
from riskfit.design.survey.knots import DistinctValues, place_knots, sample_margins
from riskfit.design.survey.levels import learn_absorbed, ordered_levels
from riskfit.design.survey.states import learn_fills, learn_states
from riskfit.design.survey.survey import LabelCounts, Survey, first_stray, survey_batch
from riskfit.design.terms import transforms
from riskfit.design.terms.blocks import surveyed_block
from riskfit.design.terms.design import Design, make_design, used_variables
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError
from riskfit.passes.rows import CHANGED, NO_ROWS, Rows
from riskfit.passes.runner import anywhere
from riskfit.tables.batch import Batch


@dataclass(frozen=True, slots=True, eq=False)
class Learned:
    """Designs on the rows that all of them can use.

    `codes` are categories with some numerals, and `twins` are levels that are spelt almost alike.
    """

    designs: tuple[Design, ...]
    reading: Reading
    survey: Survey
    codes: tuple[str, ...]
    twins: Mapping[str, list[str]]
    # Of each numeric variable of an `s` term, by its key.
    samples: Mapping[str, DistinctValues]

    def prepare(self, design: Design) -> Callable[[Batch], Any]:
        gappy = tuple(name for name in self.reading.request.columns if name in self.survey.gaps)
        return partial(surveyed_block, design, self.reading, gappy)

    def rows(self, job: Job, design: Design) -> Rows:
        return job.rows(design.layout, self.reading.request, self.prepare(design), self.survey.used)


def learn_designs(
    job: Job, formulas: Sequence[Formula], reading: Reading, trusted: Collection[str] = ()
) -> Learned:
    """The survey does not read the `trusted` columns, which are taken for numbers with no gap."""
    for formula in formulas:
        refuse_ambiguous_syntax(formula)
    calls = {key: call for formula in formulas for key, call in formula.learned.items()}
    states = learn_states(job, reading, calls)
    if reading.fills:
        reading = replace(reading, fills=learn_fills(job, reading))
    nodes = {node.key: node for formula in formulas for node in used_variables(formula).values()}
    crosses = (
        part for node in nodes.values() for part in node.walk() if part.is_call("interaction")
    )
    surveyed = {factor.key: factor for call in crosses for factor in crossed_factors(call)} | nodes
    surveyed |= {
        f.response.key: f.response
        for f in formulas
        if f.response_uses.bare - f.response_uses.numbers
    }
    doubtful = tuple(node for node in surveyed.values() if node.kind == "name" or is_category(node))
    survey = _survey(job, reading, doubtful, states, trusted)
    # Arithmetic on numerals that are stored as text shows that they are not codes.
    equated = {name for f in formulas for name in f.uses.numbers - f.uses.calculated}
    if text := survey.to_reread() - (set(reading.numeric) - equated):
        request = replace(reading.request, labels=reading.request.labels | text)
        reading = replace(reading, request=request)
        text &= survey.numerals.keys()
        survey = _survey(job, reading, doubtful, states, trusted)
    codes = tuple(
        counts.node.value
        for counts in survey.labels.values()
        if _is_codes(job, reading, counts) or (counts.every and counts.node.value in text)
    )
    twins = {c.node.value: refuse_slips(c.node.value, c.every) for c in survey.labels.values()}
    if not survey.used:
        causes = f" Dropped: {survey.causes()}." if survey.rows else ""
        raise RiskfitError(NO_ROWS + causes + fill_advice(formulas, survey))
    for formula in formulas:
        refuse_ambiguous_types(formula, survey)
    refuse_missing_codes(job, formulas, reading, survey)
    units = {name: one_unit(name, found) for name, found in survey.units.items()}
    units = {name: unit for name, unit in units.items() if unit or name in survey.dates}
    zones = {name: tuple(sorted(own, key=str)) for name, own in survey.zones.items() if own}
    levels = {key: ordered_levels(c.node, survey.labels) for key, c in survey.labels.items()}
    booleans = set() if reading.booleans_are_numbers else survey.columns_of_type("boolean")
    logical = {key for key, node in nodes.items() if is_logical(node, booleans)}
    numeric = [node.value for node in doubtful if node.key not in levels]
    reading = replace(reading, numeric=tuple(dict.fromkeys([*reading.numeric, *numeric])))
    keyed = list(dict.fromkeys(columns for formula in formulas for columns in formula.absorbed))
    gappy = [name for name in reading.request.columns if name in survey.gaps]
    absorbed = learn_absorbed(job, reading, keyed, states, gappy)
    smooths = [smooth for formula in formulas for smooth, _ in formula.smooths]
    margins = [node for smooth in smooths for node in smooth.margins if node.key not in levels]
    samples = sample_margins(job, reading, margins, states)
    knots = {smooth.node.key: place_knots(smooth, samples) for smooth in smooths}
    designs = []
    for formula in formulas:
        marked = with_indicators(formula, columns_to_indicate(formula, survey.filled, levels))
        design = make_design(marked, levels, states, survey.dates, logical, knots)
        design = design.absorbing(absorbed[columns] for columns in formula.absorbed)
        fills = {name: mean for name, mean in reading.fills.items() if name in formula.uses.columns}
        designs.append(replace(design, units=units, zones=zones, fills=fills))
    return Learned(
        tuple(designs),
        reading,
        survey,
        codes,
        {name: labels for name, labels in twins.items() if labels},
        samples,
    )


def fill_advice(formulas: Sequence[Formula], survey: Survey) -> str:
    """The remedy, if predictors' gaps dropped rows and the other columns' would leave some."""
    lags = (pair for formula in formulas for pair in formula.lags.items())
    if any(survey.gaps[name] == survey.rows > survey.gaps[lag.column] for name, lag in lags):
        return (
            " A lag follows the clock, and no row has a value that long before it. For the "
            "previous row, however long ago, number the rows in order and give that column as time."
        )
    responses = {name for formula in formulas for name in formula.response_uses.columns}
    predictors = {name for formula in formulas for name in fillable_columns(formula)} - responses
    others = [count for name, count in survey.gaps.items() if name not in predictors]
    if predictors.isdisjoint(survey.gaps) or survey.rows in others:
        return ""
    return (
        ' To keep rows with gaps in the predictors, give missing="fill" (--missing fill), or leave '
        "out the gappy columns."
    )


def _survey(
    job: Job,
    reading: Reading,
    doubtful: tuple[Node, ...],
    states: Mapping[str, transforms.State],
    trusted: Collection[str],
) -> Survey:
    # A column that is also a key is still read as one.
    columns = tuple(name for name in reading.request.columns if name not in trusted)
    numeric = tuple(name for name in reading.numeric if name not in trusted)
    reading = replace(reading, request=replace(reading.request, columns=columns), numeric=numeric)
    doubtful = tuple(x for x in doubtful if x.kind != "name" or x.value not in trusted)
    task = partial(anywhere, partial(survey_batch, reading, doubtful, states))
    survey = job.runner.reduce(job.feed(reading.request), task, Survey.merge, "Reading")
    if survey is None:
        raise RiskfitError(NO_ROWS)
    return survey


def _is_codes(job: Job, reading: Reading, counts: LabelCounts) -> bool:
    """Whether a category has numerals among its levels. Numbers with stray words are refused."""
    words = stray_words(counts.every, reading.request.na)
    if words:
        count = sum(counts.every[word] for word in words)
        task = partial(anywhere, partial(first_stray, counts.node.value, words, count))
        found = job.runner.reduce(job.feed(reading.request), task, _earlier, "Reading")
        raise found[0] if found else RiskfitError(CHANGED)
    return words is not None


def _earlier(first: list[RiskfitError], second: list[RiskfitError]) -> list[RiskfitError]:
    return first or second
