"""Refuse to fit expressions that can be computed, but would not mean what their writer meant."""

from collections.abc import Iterator

from riskfit.design.formula.categories import read_cut
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.expressions import LIST_THE_LEVELS, label_test
from riskfit.design.formula.functions import COMPARISONS
from riskfit.design.formula.syntax import Node
from riskfit.design.survey.survey import Survey
from riskfit.design.terms.design import used_variables


def refuse_ambiguous_syntax(formula: Formula) -> None:
    """The checks that need no data."""
    for node in _expressions(formula):
        if _is_comparison(node) and node.tags[1:]:
            raise node.error("Comparisons cannot be chained. Join them with &: 0 < x & x < 1.")
        if node.is_call("min", "max", "mean") and node.tags[1:] == ("",):
            raise node.error(
                f"{node.value}() takes one column. For the lesser or greater of two values in "
                "each row, use pmin or pmax."
            )


def refuse_ambiguous_types(formula: Formula, survey: Survey) -> None:
    """The checks that need the columns' types."""
    declared = survey.columns_of_type("category")
    for node in _expressions(formula):
        if node.is_call("as.numeric") and _names(node.parts[0], declared):
            raise node.error(LIST_THE_LEVELS)
        if node.is_call("cut") and _names(read_cut(node).inner, survey.dates):
            raise node.error(
                'cut() does not take dates. Compare them, as in I(day >= "2021-04-01"), or cut '
                "their days since 1970: cut(as.numeric(day), 4)."
            )
        if _is_comparison(node) and not label_test(node):
            columns = {part.value for part in node.walk() if part.kind == "name"}
            if any(part.kind == "text" for part in node.parts) and not columns & survey.dates:
                raise node.error("This compares a date with a column that does not hold dates.")
    for node in used_variables(formula).values():
        if node.is_call("I") and _names(node.parts[0], declared):
            raise node.error(
                "This column is a category. Leave out I(), or for the numbers that its levels "
                "spell write as.numeric(as.character(x))."
            )


def _expressions(formula: Formula) -> Iterator[Node]:
    for variable in (formula.response, *used_variables(formula).values()):
        yield from variable.walk()


def _is_comparison(node: Node) -> bool:
    return node.kind == "chain" and node.tags[0] in COMPARISONS


def _names(node: Node, columns: set[str]) -> bool:
    return node.kind == "name" and node.value in columns
