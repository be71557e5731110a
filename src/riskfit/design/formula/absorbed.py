"""Read the categories after a formula's `|`."""

from riskfit.design.formula.categories import FACTORS
from riskfit.design.formula.smooths import Smooth
from riskfit.design.formula.syntax import NO_INSTRUMENTS, Node
from riskfit.errors import RiskfitError


def split_absorbed(right: Node) -> tuple[Node, tuple[tuple[Node, ...], ...]]:
    """The terms before any `|`, and the columns of each category after it."""
    if right.kind != "chain" or right.tags[0] != "|":
        return right, ()
    # In parentheses it is lme4's random effect, which the terms then refuse.
    if right.source[: right.start].rstrip().endswith("("):
        return right, ()
    if len(right.parts) > 2:
        raise right.parts[2].error(
            "A formula has one '|'. Join absorbed categories with +, as in y ~ x | a + b. "
            + NO_INSTRUMENTS
        )
    categories = {frozenset(node.value for node in own): own for own in _sum(right.parts[1])}
    return right.parts[0], tuple(categories.values())


def on_both_sides(terms: Node, absorbed: tuple[tuple[Node, ...], ...]) -> tuple[Node, ...]:
    """The absorbed columns that are also written as terms, as ivreg's exogenous ones are."""
    summed = terms.kind == "chain" and terms.tags[0] in "+-"
    signed = zip(("+", *terms.tags), terms.parts, strict=True) if summed else [("+", terms)]
    added = {part.key for sign, part in signed if sign == "+"}
    return tuple(own[0] for own in absorbed if len(own) == 1 and own[0].key in added)


def pooled_columns(smooth: Smooth) -> tuple[str, ...]:
    """The columns whose combinations a `pool` term's levels are, or none if they are computed."""
    try:
        return tuple(node.value for node in _sum(smooth.margins[0])[0]) * smooth.pooled
    except RiskfitError:
        return ()


def _sum(node: Node) -> list[tuple[Node, ...]]:
    if node.kind == "chain" and set(node.tags) == {"+"}:
        return [category for part in node.parts for category in _sum(part)]
    return [tuple({column.value: column for column in _crossed(node)}.values())]


def _crossed(node: Node) -> list[Node]:
    """`a:b`, fixest's `a^b` and `a*b` all give an effect to each pair of values that occurs."""
    if node.kind == "name":
        return [node]
    if (
        (node.kind == "chain" and set(node.tags) <= set(":^*"))
        or (node.is_call("interaction") and node.parts and not any(node.tags))
        or (node.is_call(*FACTORS) and len(node.parts) == 1)
    ):
        return [column for part in node.parts for column in _crossed(part)]
    raise node.error(
        "After '|' come the columns to absorb, as in y ~ x | worker + state:year. Put a category "
        "that is computed before the '|', inside C(). " + NO_INSTRUMENTS
    )
