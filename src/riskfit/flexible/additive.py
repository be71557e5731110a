"""Rewrite a formula so that its numbers are curves and its categories are pooled."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from riskfit import thresholds
from riskfit.design.feed import Job
from riskfit.design.formula.categories import DEFAULT_SIZES, category_source, is_category
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.functions import BASES
from riskfit.design.formula.syntax import Node, call_node, chain_node, number_node
from riskfit.design.survey.census import Census, take_census
from riskfit.design.survey.kinds import HANDFUL
from riskfit.errors import RiskfitError, listed
from riskfit.losses import Logistic

# The columns that the curves may take up between them, and likewise the categories.
CURVE_COLUMNS, LEVEL_COLUMNS = 800, 1500
# Past enough knots for a plain shape, the curves have one column for this many rows.
ENOUGH_KNOTS, ROWS_PER_KNOT = 12, 4
# A yes or no tells much less than a number does, so it takes this many rows to tell as much.
ROWS_PER_ANSWER = 10
_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|key|index|row_?(name|number)?s?)|id[\W_].*|unnamed: 0|pid|obs)"
    r"|.*[a-z](Id|ID)|\.\.\.1|"
)


class Input(NamedTuple):
    """A variable, and how many values it has, or at least."""

    node: Node
    category: bool
    distinct: int
    # The same, for where nothing else says that it is a category.
    marked: Node
    # How many of its commonest levels to pool, if not all.
    levels: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Additive:
    """The rewritten formula, and notes on what it leaves out.

    Pairs are made of the `inputs`, whose own terms are the formula's first penalised ones.
    """

    formula: Formula
    inputs: tuple[Input, ...]
    notes: tuple[str, ...]


def make_additive(job: Job, formula: Formula, na: tuple[str, ...] | None) -> Additive:
    """Products of numbers, bases, offsets, absorbed categories, `s` and `pool` terms are kept."""
    if not (formula.intercept or formula.absorbed):
        raise RiskfitError(
            "A flexible fit needs an intercept, since its curves and pooled levels are centred. "
            "Keep the intercept or, for a fit through the origin, leave out flexible."
        )
    census = take_census(job, list(formula.uses.columns), list(formula.response_uses.required), na)
    singles = (smooth for smooth, _ in formula.smooths if len(smooth.margins) == 1)
    own = {category_source(smooth.margins[0]).key: smooth for smooth in singles}
    inputs: list[Input] = []
    kept = [smooth.node for smooth, _ in formula.smooths if smooth not in own.values()]
    unused: dict[str, list[str]] = {"constant": [], "an ID": []}
    for term in formula.terms:
        nodes = [formula.variables[i] for i in term]
        if any(node.is_call(*BASES) for node in nodes) or len(nodes) > 2:
            kept.append(chain_node(":", nodes))
        elif len(nodes) == 2:
            a, b = (_input(node, census, na) for node in nodes)
            kept.append(pair_term(a, b) if a.category or b.category else chain_node(":", nodes))
        elif periods := _periods(nodes[0], census):
            inputs += periods
        elif reason := _useless(nodes[0], census, na):
            unused[reason].append(nodes[0].value)
        elif category_source(nodes[0]).key not in own:
            inputs.append(_input(nodes[0], census, na))
            inputs += _calendar(nodes[0], census)
    rows = max((column.rows for column in census.values()), default=0)
    inputs = list({each.marked.key: each for each in inputs}.values())
    worth = rows // ROWS_PER_ANSWER if isinstance(formula.family, Logistic) else rows
    terms = [*_main_terms(inputs, rows, worth), *(smooth.node for smooth in own.values()), *kept]
    inputs += [_input(smooth.margins[0], census, na) for smooth in own.values()]
    used = formula.having([number_node(1), *terms]).uses.columns
    terms += [
        call_node("pool", call_node("is.na", formula.uses.columns[name]))
        for name, column in census.items()
        if 0 < column.gaps < column.rows
        and name not in formula.response_lags
        and (name in unused["constant"] or (name in used and not column.is_category(na)))
    ]
    notes = [f"Left out as {why}: {listed(names)}." for why, names in unused.items() if names]
    rewritten = formula.having([*terms, *formula.offsets] or [number_node(1)])
    if respelled := sorted(rewritten.lags.keys() - formula.lags.keys()):
        raise RiskfitError(f"The formula spells {listed(respelled)} in two ways. Use one of them.")
    numbers = tuple(x for x in formula.both_sides if not census[x.value].is_category(na))
    # A cell with too many levels to code is read by its columns' keys, so those are asked for now.
    names = (x.node for x in inputs if x.node.kind == "name" and x.node.value not in formula.lags)
    keys = {x.value: x for x in names if _may_group(census[x.value])}
    rewritten.uses.keys |= keys
    rewritten.uses.filled_keys |= keys.keys()
    return Additive(replace(rewritten, both_sides=numbers), tuple(inputs), tuple(notes))


def pair_term(first: Input, second: Input, size: int = DEFAULT_SIZES[1, 2]) -> Node:
    given = None if size == DEFAULT_SIZES[1, 2] else size
    return call_node("s", first.marked, second.marked, k=given, degree=1)


def _input(node: Node, census: Mapping[str, Census], na: tuple[str, ...] | None) -> Input:
    source = category_source(node)
    column = census[source.value] if source.kind == "name" else None
    # The category inside `pool(g)` has the place in the text of g alone.
    implied = node is not source and (node.start, node.stop) == (source.start, source.stop)
    distinct = column.distinct if column else 1000
    if is_category(node) and not implied:
        return Input(node, True, distinct, node)
    category = implied or bool(column and column.is_category(na))
    plain = not category or bool(column and column.is_text)
    levels = column.sound_levels if column else None
    return Input(source, category, distinct, source if plain else call_node("C", source), levels)


def _part(function: str, column: Node, distinct: int, category: bool = False) -> Input:
    """A function of a column, such as a date's month."""
    node = call_node(function, column)
    return Input(node, category, distinct, call_node("C", node) if category else node)


def _useless(node: Node, census: Mapping[str, Census], na: tuple[str, ...] | None) -> str:
    """Why a bare column can tell nothing about new rows, or ""."""
    if node.kind != "name":
        return ""
    column = census[node.value]
    if column.distinct < 2:
        return "constant"
    if column.distinct <= HANDFUL or column.repeated > 0.05:
        return ""
    # Whole numbers that all differ may be measurements, so they need the name of an ID too.
    dotted = node.source[node.start : node.stop] == "."
    numbered = dotted and column.whole and "date" not in column.kinds and _ID.fullmatch(node.value)
    return "an ID" if numbered or column.is_category(na) else ""


def _may_group(column: Census) -> bool:
    return column.rows > thresholds.CODED_LEVELS and not column.gaps and column.repeated > 0.5


def _periods(node: Node, census: Mapping[str, Census]) -> list[Input]:
    """A trend for months or quarters in text and, if there are over twelve, their season."""
    column = census[node.value] if node.kind == "name" else None
    if not (column and column.distinct > 1 and column.is_periods):
        return []
    trend, season = _part("I", node, column.distinct), _part("month", node, 12, category=True)
    return [trend, *[season] * (column.distinct > 12)]


def _calendar(node: Node, census: Mapping[str, Census]) -> Iterator[Input]:
    """The parts of a date that repeat within its range."""
    column = census[node.value] if node.kind == "name" else None
    if not (column and column.numbers and column.kinds == {"date"}):
        return
    days, span = column.numbers.values, column.numbers.high - column.numbers.low
    if span > 400:
        yield _part("yday", node, 366)
    if span > 7 and (days // 1 % 7 != days[0] // 1 % 7).any():
        yield _part("weekday", node, 7, category=True)
    if span > 1 and (days % 1).any():
        yield _part("hour", node, 24)


def _main_terms(inputs: Sequence[Input], rows: int, worth: int) -> Iterator[Node]:
    """Bases are cut down where there are few rows, or so many columns that the fit would drag."""
    usual = DEFAULT_SIZES[1, 1]
    numbers = [min(each.distinct, usual) for each in inputs if not each.category]
    knots = max(_cap(numbers, worth // ROWS_PER_KNOT), ENOUGH_KNOTS)
    knots = max(min(knots, _cap(numbers, min(CURVE_COLUMNS, rows))), 6)
    levels = max(_cap([each.distinct for each in inputs if each.category], LEVEL_COLUMNS), 12)
    for each in inputs:
        if each.category:
            most = min(each.levels or levels, levels)
            limited = each.levels or each.distinct > most
            yield call_node("pool", each.node, k=most if limited else None)
        else:
            limited = min(each.distinct, usual) > knots
            yield call_node("s", each.node, k=knots if limited else None, degree=1)


def _cap(sizes: Sequence[int], total: int) -> int:
    """The greatest limit on each of the sizes that keeps their sum within the total."""
    ordered = sorted(sizes)
    for done, size in enumerate(ordered):
        if size * (len(ordered) - done) > total:
            return total // (len(ordered) - done)
        total -= size
    return max(ordered, default=0)
