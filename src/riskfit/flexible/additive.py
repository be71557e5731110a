"""Rewrite a formula so that its numbers are curves and its categories are pooled."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from riskfit.design.feed import Job
from riskfit.design.formula.categories import DEFAULT_SIZES, category_source, is_category
from riskfit.design.formula.expansion import Formula, read_formula
from riskfit.design.formula.functions import BASES
from riskfit.design.formula.indicators import spelled_column
from riskfit.design.formula.syntax import Node
from riskfit.design.survey.census import Census, take_census
from riskfit.design.survey.kinds import HANDFUL
from riskfit.errors import RiskfitError, listed

# The columns that the curves may take up between them, and likewise the categories.
CURVE_COLUMNS, LEVEL_COLUMNS = 800, 1500
# Past enough knots for a plain shape, the curves have one column for this many rows.
ENOUGH_KNOTS, ROWS_PER_KNOT = 12, 4
_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|key|index|row_?(name|number)?s?)|id[\W_].*|unnamed: 0|pid|obs)"
    r"|.*[a-z](Id|ID)|\.\.\.1|"
)


class Input(NamedTuple):
    """A variable as a formula spells it, and how many values it has, or at least."""

    text: str
    category: bool
    distinct: int
    # How to spell it where nothing else says that it is a category.
    marked: str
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

    def with_terms(self, terms: Iterable[str]) -> Formula:
        formula = self.formula
        text = " + ".join([formula.text, *terms])
        return read_formula(text, formula.others, formula.aliases).under(formula.family)


def make_additive(job: Job, formula: Formula, na: tuple[str, ...] | None) -> Additive:
    """Products of numbers, bases, offsets and the formula's own `s` and `pool` terms are kept."""
    if formula.absorbed:
        raise RiskfitError(
            "A flexible fit pools its categories, and absorbs none. Put them before the '|', or "
            "write the curves yourself, as in y ~ s(x) | g."
        )
    if not formula.intercept:
        raise RiskfitError(
            "A flexible fit needs an intercept, since its curves and pooled levels are centred. "
            "Keep the intercept or, for a fit through the origin, leave out flexible."
        )
    census = take_census(job, list(formula.uses.columns), list(formula.response_uses.required), na)
    singles = (smooth for smooth, _ in formula.smooths if len(smooth.margins) == 1)
    own = {category_source(smooth.margins[0]).key: smooth for smooth in singles}
    inputs: list[Input] = []
    kept = [smooth.node.label for smooth, _ in formula.smooths if smooth not in own.values()]
    unused: dict[str, list[str]] = {"constant": [], "an ID": []}
    for term in formula.terms:
        nodes = [formula.variables[i] for i in term]
        if any(node.is_call(*BASES) for node in nodes) or len(nodes) > 2:
            kept.append(":".join(map(spelled, nodes)))
        elif len(nodes) == 2:
            a, b = (_input(node, census, na) for node in nodes)
            kept.append(pair_term(a, b) if a.category or b.category else f"{a.text}:{b.text}")
        elif periods := _periods(nodes[0], census):
            inputs += periods
        elif reason := _useless(nodes[0], census, na):
            unused[reason].append(nodes[0].value)
        elif category_source(nodes[0]).key not in own:
            inputs.append(_input(nodes[0], census, na))
            inputs += _calendar(nodes[0], census)
    rows = max((column.rows for column in census.values()), default=0)
    inputs = list({each.marked: each for each in inputs}.values())
    terms = [*_main_terms(inputs, rows), *(smooth.node.label for smooth in own.values()), *kept]
    inputs += [_input(smooth.margins[0], census, na) for smooth in own.values()]
    used = read_formula(" + ".join(["` ` ~ 1", *terms]), (), formula.aliases).uses.columns
    terms += [
        f"pool(is.na({spelled(formula.uses.columns[name])}))"
        for name, column in census.items()
        if 0 < column.gaps < column.rows
        and name not in formula.response_lags
        and (name in unused["constant"] or (name in used and not column.is_category(na)))
    ]
    terms += [node.label for node in formula.offsets]
    text = f"{spelled(formula.response)} ~ " + (" + ".join(terms) or "1")
    notes = [f"Left out as {why}: {listed(names)}." for why, names in unused.items() if names]
    rewritten = read_formula(text, formula.others, formula.aliases).under(formula.family)
    return Additive(rewritten, tuple(inputs), tuple(notes))


def pair_term(first: Input, second: Input, size: int = DEFAULT_SIZES[1, 2]) -> str:
    given = "" if size == DEFAULT_SIZES[1, 2] else f", k={size}"
    return f"s({first.marked}, {second.marked}{given}, degree=1)"


def spelled(node: Node) -> str:
    return spelled_column(node.value) if node.kind == "name" and not node.tags else node.label


def _input(node: Node, census: Mapping[str, Census], na: tuple[str, ...] | None) -> Input:
    source = category_source(node)
    column = census[source.value] if source.kind == "name" else None
    # The category inside `pool(g)` has the place in the text of g alone.
    implied = node is not source and node.label == spelled(source)
    text, distinct = spelled(node), column.distinct if column else 1000
    if is_category(node) and not implied:
        return Input(text, True, distinct, text)
    category = implied or bool(column and column.is_category(na))
    plain = not category or bool(column and column.is_text)
    levels = column.sound_levels if column else None
    return Input(text, category, distinct, text if plain else f"C({text})", levels)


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


def _periods(node: Node, census: Mapping[str, Census]) -> list[Input]:
    """A trend for months or quarters in text and, if there are over twelve, their season."""
    column, name = census[node.value] if node.kind == "name" else None, spelled(node)
    if not (column and column.distinct > 1 and column.is_periods):
        return []
    season = Input(f"month({name})", True, 12, f"C(month({name}))")
    trend = Input(f"I({name})", False, column.distinct, f"I({name})")
    return [trend, *[season] * (column.distinct > 12)]


def _calendar(node: Node, census: Mapping[str, Census]) -> Iterator[Input]:
    """The parts of a date that repeat within its range."""
    column = census[node.value] if node.kind == "name" else None
    if not (column and column.numbers and column.kinds == {"date"}):
        return
    days, span = column.numbers.values, column.numbers.high - column.numbers.low
    name = spelled(node)
    if span > 400:
        yield Input(f"yday({name})", False, 366, f"yday({name})")
    if span > 7 and (days // 1 % 7 != days[0] // 1 % 7).any():
        yield Input(f"weekday({name})", True, 7, f"C(weekday({name}))")
    if span > 1 and (days % 1).any():
        yield Input(f"hour({name})", False, 24, f"hour({name})")


def _main_terms(inputs: Sequence[Input], rows: int) -> Iterator[str]:
    """Bases are cut down where there are few rows, or so many columns that the fit would drag."""
    usual = DEFAULT_SIZES[1, 1]
    numbers = [min(each.distinct, usual) for each in inputs if not each.category]
    knots = max(_cap(numbers, rows // ROWS_PER_KNOT), ENOUGH_KNOTS)
    knots = max(min(knots, _cap(numbers, min(CURVE_COLUMNS, rows))), 6)
    levels = max(_cap([each.distinct for each in inputs if each.category], LEVEL_COLUMNS), 12)
    for each in inputs:
        if each.category:
            most = min(each.levels or levels, levels)
            yield f"pool({each.text}{f', k={most}' * bool(each.levels or each.distinct > most)})"
        else:
            yield f"s({each.text}{f', k={knots}' * (min(each.distinct, usual) > knots)}, degree=1)"


def _cap(sizes: Sequence[int], total: int) -> int:
    """The greatest limit on each of the sizes that keeps their sum within the total."""
    ordered = sorted(sizes)
    for done, size in enumerate(ordered):
        if size * (len(ordered) - done) > total:
            return total // (len(ordered) - done)
        total -= size
    return max(ordered, default=0)
