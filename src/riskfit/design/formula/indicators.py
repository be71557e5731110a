"""Which of a formula's columns have their gaps filled, and the `is.na` terms that mark them."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace

from riskfit.design.formula.categories import category_source
from riskfit.design.formula.expansion import Formula, read_formula
from riskfit.design.formula.expressions import note_variable
from riskfit.design.formula.syntax import Node, call_node, column_node


def fillable_columns(formula: Formula) -> list[str]:
    """The predictors, less those whose gaps the formula itself deals with through `is.na`.

    A lag of the response is left out too. Its gaps in training are mostly the first periods, so
    a future row whose lag is not yet known would be forecast at their level.
    """
    uses = formula.uses
    calls = (part for node in uses.conditional.values() for part in node.walk())
    tested = {part.value for call in calls if call.is_call("is.na") for part in call.walk()}
    skipped = formula.response_lags | tested.difference(uses.required)
    return [name for name in uses.columns if name not in skipped]


def columns_to_indicate(
    formula: Formula, gappy: Collection[str], categories: Collection[str]
) -> list[str]:
    """The gappy columns that have neither an `is.na` term nor a category's level for their gaps.

    `categories` has the keys of the variables that have levels.
    """
    nodes = [formula.variables[i] for i in formula.used]
    sources = {category_source(node).key for node in nodes if node.key in categories}
    alone = {formula.variables[term[0]].key for term in formula.terms if len(term) == 1}
    alone |= {category_source(own.margins[0]).key for own, _ in formula.smooths if own.pooled}
    names = (name for name in formula.uses.columns if name in gappy and repr(name) not in sources)
    return [name for name in names if _indicator(name).key not in alone]


def with_indicators(formula: Formula, names: Collection[str]) -> Formula:
    """The formula, with the term `is.na(x)` after its own for each of these columns."""
    if not names:
        return formula
    nodes, uses, first = [*map(_indicator, names)], deepcopy(formula.uses), len(formula.variables)
    for node in nodes:
        note_variable(node, uses)
    variables = (*formula.variables, *nodes)
    terms = (*formula.terms, *((i,) for i in range(first, len(variables))))
    return replace(formula, variables=variables, terms=terms, uses=uses, indicated=tuple(names))


def without_indicators(formula: Formula) -> Formula:
    return read_formula(formula.text, formula.others, formula.aliases).under(formula.family)


def _indicator(name: str) -> Node:
    return call_node("is.na", column_node(name))
