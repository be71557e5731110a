"""Make designs from formulas, by passes that learn their transforms, column types and levels."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.formula.categories import crossed_factors, is_category
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.expressions import is_logical, uses_of
from riskfit.design.formula.indicators import columns_to_indicate, fillable_columns, with_indicators
from riskfit.design.formula.syntax import Node, arguments
from riskfit.design.survey import ambiguities
from riskfit.design.survey.kinds import first_stray, one_unit, refuse_slips, stray_words
from riskfit.design.survey.knots import DistinctValues, place_knots, sample_margins
from riskfit.design.survey.levels import learn_absorbed
from riskfit.design.survey.survey import Survey, ordered_levels, survey_batch
from riskfit.design.terms.blocks import surveyed_block
from riskfit.design.terms.design import Design, make_design, used_variables
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.statistics import Spread, spread_of
from riskfit.design.terms.transforms import State, learn
from riskfit.errors import RiskfitError
from riskfit.passes.rows import CHANGED, NO_ROWS, Rows
from riskfit.passes.runner import Merge
from riskfit.tables.batch import Batch, Numbers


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
        return partial(surveyed_block, design, self.reading, self.survey.gappy(self.reading))

    def rows(self, job: Job, design: Design) -> Rows:
        return job.rows(design.layout, self.reading.request, self.prepare(design), self.survey.used)


def learn_designs(
    job: Job, formulas: Sequence[Formula], reading: Reading, trusted: Collection[str] = ()
) -> Learned:
    """The survey does not read the `trusted` columns, which are taken for numbers with no gap."""
    for formula in formulas:
        ambiguities.refuse_ambiguous_syntax(formula)
    calls = {key: call for formula in formulas for key, call in formula.learned.items()}
    states = _learn_states(job, reading, calls)
    if reading.fills:
        reading = replace(reading, fills=_learn_fills(job, reading))
    nodes = {node.key: node for formula in formulas for node in used_variables(formula).values()}
    crosses = (x for node in nodes.values() for x in node.walk() if x.is_call("interaction"))
    factors = [factor for call in crosses for factor in crossed_factors(call)]
    worded = [f.response for f in formulas if f.response_uses.bare - f.response_uses.numbers]
    surveyed = {node.key: node for node in (*factors, *nodes.values(), *worded)}
    doubtful = tuple(node for node in surveyed.values() if node.kind == "name" or is_category(node))
    survey = _survey(job, reading, doubtful, states, trusted)
    # Arithmetic on numerals that are stored as text shows that they are not codes.
    equated = {name for f in formulas for name in f.uses.numbers - f.uses.calculated}
    if text := survey.to_reread() - (set(reading.numeric) - equated):
        request = replace(reading.request, labels=reading.request.labels | text)
        reading = replace(reading, request=request)
        text &= survey.numerals.keys()
        survey = _survey(job, reading, doubtful, states, trusted)
    texts = {counts.node.value: counts.every for counts in survey.labels.values() if counts.every}
    codes = tuple(x for x, every in texts.items() if _is_codes(job, reading, x, every) or x in text)
    twins = {name: own for name, every in texts.items() if (own := refuse_slips(name, every))}
    if not survey.used:
        causes = f" Dropped: {survey.causes()}." if survey.rows else ""
        raise RiskfitError(NO_ROWS + causes + fill_advice(formulas, survey))
    for formula in formulas:
        ambiguities.refuse_ambiguous_types(formula, survey)
    ambiguities.refuse_missing_codes(job, formulas, reading, survey)
    units = {name: one_unit(name, found) for name, found in survey.units.items()}
    units = {name: unit for name, unit in units.items() if unit or name in survey.dates}
    zones = {name: tuple(sorted(own, key=str)) for name, own in survey.zones.items() if own}
    levels = {key: ordered_levels(c.node, survey.labels) for key, c in survey.labels.items()}
    booleans = set() if reading.booleans_are_numbers else survey.columns_of_type("boolean")
    logical = {key for key, node in nodes.items() if is_logical(node, booleans)}
    numeric = [node.value for node in doubtful if node.key not in levels]
    reading = replace(reading, numeric=tuple(dict.fromkeys([*reading.numeric, *numeric])))
    keyed = list(dict.fromkeys(columns for formula in formulas for columns in formula.absorbed))
    absorbed = learn_absorbed(job, reading, keyed, states, survey.gappy(reading))
    smooths = [smooth for formula in formulas for smooth, _ in formula.smooths]
    margins = [node for smooth in smooths for node in smooth.margins if node.key not in levels]
    samples = sample_margins(job, reading, margins, states)
    knots = {smooth.node.key: place_knots(smooth, samples) for smooth in smooths}
    designs = []
    for formula in formulas:
        marked = with_indicators(formula, columns_to_indicate(formula, survey.filled, levels))
        design = make_design(marked, levels, states, survey.dates, logical, knots)
        design = design.absorbing(absorbed[columns] for columns in formula.absorbed)
        ambiguities.refuse_uncentred_curves(design)
        fills = {name: mean for name, mean in reading.fills.items() if name in formula.uses.columns}
        designs.append(replace(design, units=units, zones=zones, fills=fills))
    return Learned(tuple(designs), reading, survey, codes, twins, samples)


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
    states: Mapping[str, State],
    trusted: Collection[str],
) -> Survey:
    # A column that is also a key is still read as one.
    columns = tuple(name for name in reading.request.columns if name not in trusted)
    numeric = tuple(name for name in reading.numeric if name not in trusted)
    reading = replace(reading, request=replace(reading.request, columns=columns), numeric=numeric)
    doubtful = tuple(x for x in doubtful if x.kind != "name" or x.value not in trusted)
    task = partial(survey_batch, reading, doubtful, states)
    return job.reduce(reading.request, task, Survey.merge)


def _is_codes(job: Job, reading: Reading, name: str, counts: Mapping[str, int]) -> bool:
    """Whether a category has numerals among its levels. Numbers with stray words are refused."""
    if words := stray_words(counts, reading.request.na):
        found = job.reduce(reading.request, lambda x: [first_stray(name, words, counts, x)], add)
        raise next(filter(None, found), RiskfitError(CHANGED))
    return words is not None


def _learn_states(job: Job, reading: Reading, calls: Mapping[str, Node]) -> dict[str, State]:
    """Each call's state, by its key. One pass answers every transform that is waiting for one."""
    learners = {key: learn(call) for key, call in calls.items()}
    uses = {key: uses_of(call) for key, call in calls.items()}
    states: dict[str, State] = {}
    totals: dict[str, Any] = {}

    def summarise(asked: Mapping[str, Callable[[Floats], Any]], batch: Batch) -> dict[str, Any]:
        """Of each argument, wherever its own columns have values."""
        found = {}
        for key, summary in asked.items():
            argument = arguments(calls[key])["x"]
            evaluator = Evaluator(batch, reading.request.na, uses[key].numbers, states)
            if uses[key].conditional and argument.kind != "name":
                evaluator.keep(evaluator.lacking(argument).values())
            else:
                evaluator.keep(map(evaluator.gaps, uses[key].columns))
            if evaluator.size:
                found[key] = summary(evaluator.variable(argument, inner=True))
        return found

    while True:
        asked, merges = {}, {}
        for key, learner in learners.items():
            # A call that holds others waits for their states.
            if uses[key].learned.keys() - states.keys() == {key}:
                try:
                    asked[key], merges[key] = learner.send(totals.get(key))
                except StopIteration as end:
                    states[key] = end.value
        if not asked:
            return {key: states[key] for key in calls}
        task, merge = partial(summarise, asked), partial(_merge_by_key, merges)
        totals = job.reduce(reading.request, task, merge, "Learning transforms")
        if empty := [key for key in asked if key not in totals]:
            raise arguments(calls[empty[0]])["x"].error(f"{NO_ROWS} This has no values.")


def _learn_fills(job: Job, reading: Reading) -> dict[str, float]:
    """Each filled column's unweighted mean over the rows used, or 0 if it has no numbers."""
    # The means are not known yet, so only gaps that always drop a row count here.
    unfilled = replace(reading, conditional=(), fills={})

    def spreads(batch: Batch) -> dict[str, Spread]:
        evaluator, found = unfilled.usable(batch, {}), {}
        for name in reading.fills:
            if isinstance(evaluator.columns[name], Numbers):
                values = evaluator.numbers(name)
                if len(values := values[np.isfinite(values)]):
                    found[name] = spread_of(values)
        return found

    merge = partial(_merge_by_key, dict.fromkeys(reading.fills, Spread.merge))
    found = job.reduce(reading.request, spreads, merge)
    return {name: found[name].mean if name in found else 0.0 for name in reading.fills}


def _merge_by_key(
    merges: Mapping[str, Merge[Any]], total: dict[str, Any], more: dict[str, Any]
) -> dict[str, Any]:
    """Merge summaries by their keys. Either side may lack some."""
    return total | {x: merges[x](total[x], own) if x in total else own for x, own in more.items()}
