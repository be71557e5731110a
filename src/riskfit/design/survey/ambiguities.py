"""Refuse to fit expressions that can be computed, but would not mean what their writer meant."""

from collections.abc import Iterator

from riskfit.design.formula.arguments import arguments
from riskfit.design.formula.categories import read_cut
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.expressions import LIST_THE_LEVELS, columns_of, label_test
from riskfit.design.formula.functions import COMPARISONS
from riskfit.design.formula.syntax import NO_INSTRUMENTS, Node
from riskfit.design.survey.survey import Survey
from riskfit.design.terms.design import used_variables


def refuse_ambiguous_syntax(formula: Formula) -> None:
    """The checks that need no data."""
    for smooth, _ in formula.smooths:
        if smooth.pooled and _joins_columns(inner := arguments(smooth.node, ("g", "k?"))["g"]):
            raise inner.error(
                "Inside pool() this would be arithmetic on the labels. For b nested in a, as in "
                "lme4's (1 | a/b), write pool(a) + pool(interaction(a, b)), and for crossed "
                "categories pool(a) + pool(b). Slopes by level are s(x, g). Put arithmetic in I()."
            )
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
    for node in formula.both_sides:
        if node.key not in survey.labels and node.value not in survey.columns_of_type("boolean"):
            raise node.error(
                f"This number is on both sides of the '|', as in ivreg. {NO_INSTRUMENTS} Here '|' "
                "absorbs categories: to absorb this one, leave it out before the '|'."
            )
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


def _joins_columns(node: Node) -> bool:
    """Whether it would be several terms, or a random effect, outside a function."""
    if node.kind != "chain":
        return False
    if node.tags[0] == "|":
        return node.parts[-1].kind == "name" or _joins_columns(node.parts[-1])
    return not set(node.tags).isdisjoint("+-*/^") and len(columns_of(node)) > 1


def _is_comparison(node: Node) -> bool:
    return node.kind == "chain" and node.tags[0] in COMPARISONS


def _names(node: Node, columns: set[str]) -> bool:
    return node.kind == "name" and node.value in columns
