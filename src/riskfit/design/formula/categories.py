"""Read the terms that are not plain numbers: categories, `s`, `pool`, and those after a `|`."""

from dataclasses import dataclass
from typing import Literal

from riskfit.design.formula.functions import BASES, SMOOTHS
from riskfit.design.formula.syntax import (
    NO_INSTRUMENTS,
    Node,
    arguments,
    constant,
    constants,
    flag,
    implied_call,
    literals,
    whole_number,
)
from riskfit.errors import RiskfitError

MOST_INTERVALS, MOST_FUNCTIONS = 1_000, 200
# A margin's basis functions, by the spline's degree and the number of margins.
DEFAULT_SIZES = {(3, 1): 32, (3, 2): 12, (1, 1): 48, (1, 2): 7}

FACTORS = ("C", "factor", "as.factor", "relevel")
CATEGORIES = (*FACTORS, "cut", "interaction")
_BASELINES = ("ref", "reference", "base", "baseline")


@dataclass(frozen=True, slots=True)
class Factor:
    """A call that makes a category of `inner`, with the `levels` and `baseline` that it gives.

    `number_is` says what a baseline that is a number means: the level with that value; a position
    counted from 1, as in R; or, as in patsy, that level if there is one and else an index from 0.
    """

    inner: Node
    levels: list[str | float] | None
    baseline: Node | None
    number_is: Literal["level", "position", "level or index"]


@dataclass(frozen=True, slots=True)
class Cut:
    """The arguments of `cut`. `breaks` is None where `count` equal intervals are to be learned."""

    inner: Node
    breaks: tuple[float, ...] | None
    count: int
    labels: list[str | float] | None
    include_lowest: bool
    right: bool
    digits: int


def is_category(node: Node) -> bool:
    return node.is_call(*CATEGORIES)


def category_source(node: Node) -> Node:
    """The column or expression whose values are the levels, inside any `C()` or `factor()`."""
    while node.is_call(*FACTORS):
        node = node.parts[0]
    return node


def read_factor(call: Node) -> Factor:
    name, levels, baseline = call.value, None, None
    usage = f'{name}(x), {name}(x, ref="a") or {name}(x, levels=c("a", "b"))'
    if not call.parts:
        raise call.error(f"The call should be {usage}.")
    by_position = name == "relevel"
    for tag, part in zip(call.tags[1:], call.parts[1:], strict=True):
        several = part.is_call("c", "seq") or part.kind == "chain"
        if levels is None and (tag == "levels" or (name == "factor" and not tag and several)):
            levels = literals(part)
            if len(set(levels)) < len(levels):
                raise part.error("A level is listed twice.")
        elif baseline is None and tag in ("", *_BASELINES):
            baseline, by_position = part, by_position or tag == "base"
        else:
            raise part.error(f"The call should be {usage}.")
    if baseline is None or baseline.label in ("Treatment", "Treatment()"):
        return Factor(call.parts[0], levels, None, "level")
    treatment = baseline.is_call("Treatment") and len(baseline.parts) == 1
    baseline = baseline.parts[0] if treatment else baseline
    if baseline.kind in ("name", "call"):
        raise baseline.error(
            "Put the baseline level in quotes. Levels are always compared with a baseline: "
            "other contrasts are not supported."
        )
    if baseline.kind != "text":
        constant(baseline)
    if baseline.kind == "text" or baseline.is_flag or not (treatment or by_position):
        return Factor(call.parts[0], levels, baseline, "level")
    return Factor(call.parts[0], levels, baseline, "level or index" if treatment else "position")


def read_cut(call: Node) -> Cut:
    given = arguments(call)
    breaks = tuple(sorted(constants(given["breaks"], infinite=True)))
    count = len(breaks) - 1
    if not count:
        single = given["breaks"]
        count = whole_number(single.parts[0] if single.is_call("c") else single, 2, MOST_INTERVALS)
    elif len(set(breaks)) < len(breaks) or not 0 < count <= MOST_INTERVALS:
        raise given["breaks"].error(f"Expected 2 to {MOST_INTERVALS + 1:,} different numbers.")
    labels = literals(given["labels"]) if "labels" in given else None
    if labels is not None and (len(labels) != count or given["labels"].is_flag):
        raise given["labels"].error(
            f"Expected a label for each of the {count} intervals. "
            "For their numbers, write as.numeric(cut(...))."
        )
    lowest, right = flag(given, "include.lowest", False), flag(given, "right", True)
    digits = whole_number(given["dig.lab"], 1, 17) if "dig.lab" in given else 3
    return Cut(given["x"], breaks if breaks[1:] else None, count, labels, lowest, right, digits)


def crossed_factors(call: Node) -> list[Node]:
    """The arguments of `interaction`, each as a category. Unused combinations are never levels."""
    tagged = list(zip(call.tags, call.parts, strict=True))
    if "" not in call.tags or not {"", "drop"}.issuperset(call.tags):
        wrong = next((part for tag, part in tagged if tag not in ("", "drop")), call)
        raise wrong.error("The call should be interaction(a, b).")
    return [implied_call("factor", part) for tag, part in tagged if not tag]


def has_fixed_levels(node: Node) -> bool:
    """Whether the call itself sets the levels, so that a value outside them is missing."""
    return node.is_call("cut") or (node.is_call(*FACTORS) and read_factor(node).levels is not None)


@dataclass(frozen=True, slots=True)
class Smooth:
    """A curve, a surface or a pooled category, over one or two variables called its `margins`.

    A numeric margin has at most `size` B-splines of this `degree`. Given a number of `levels`, only
    a category's commonest get columns.
    """

    node: Node
    margins: tuple[Node, ...]
    size: int = 0
    degree: int = 0
    levels: int | None = None

    @property
    def pooled(self) -> bool:
        return self.node.value == "pool"


def levels_in_surface(size: int) -> int:
    """How many levels take part in a surface of degree 1, where a number has `size` knots."""
    return size + 5


def read_smooth(call: Node) -> Smooth:
    if call.value == "pool":
        given = arguments(call, ("g", "k?"))
        inner = given["g"]
        if call.tags.count("") > 1 or (inner.kind == "chain" and ":" in inner.tags):
            raise call.error("To pool the combinations of a and b, write pool(interaction(a, b)).")
        most = whole_number(given["k"], 1, 10**9) if "k" in given else None
        margin = inner if is_category(inner) else implied_call("C", inner)
        return Smooth(call, (margin,), levels=most)
    if "by" in call.tags:
        raise call.error("For a curve in x at each level of g, write s(x, g).")
    if call.tags.count("") > 2:
        raise call.error("The call should be s(x) or s(x, z).")
    given = arguments(call, ("x", "z?", "k?", "degree?"))
    margins = tuple(given[name] for name in ("x", "z") if name in given)
    for margin in margins:
        if margin.is_call(*BASES, *SMOOTHS):
            raise margin.error("s() makes its own basis. Give it a column, or a calculation.")
        if margin.kind == "number":
            raise margin.error("Expected a column here. The size of the basis is given as k=10.")
    if margins[1:] and margins[0].key == margins[1].key:
        raise call.error("The two variables of a surface must differ.")
    degree = whole_number(given["degree"], 1, 3) if "degree" in given else 3
    if degree == 2:
        raise given["degree"].error("The degree is 3, for a smooth curve, or 1, for a broken line.")
    size = DEFAULT_SIZES[degree, len(margins)]
    size = whole_number(given["k"], degree + 1, MOST_FUNCTIONS) if "k" in given else size
    return Smooth(call, margins, size, degree, levels_in_surface(size) if degree == 1 else None)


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
