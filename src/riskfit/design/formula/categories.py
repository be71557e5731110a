"""Read the calls that make a category: `C`, `factor`, `relevel`, `cut` and `interaction`."""

from dataclasses import dataclass
from typing import Literal

from riskfit.design.formula.arguments import (
    arguments,
    constant,
    constants,
    flag,
    is_flag,
    literals,
    whole_number,
)
from riskfit.design.formula.syntax import Node, call_node

MOST_INTERVALS = 1_000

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
    if baseline.kind == "text" or is_flag(baseline) or not (treatment or by_position):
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
    if labels is not None and (len(labels) != count or is_flag(given["labels"])):
        raise given["labels"].error(
            f"Expected a label for each of the {count} intervals. "
            "For their numbers, write as.numeric(cut(...))."
        )
    return Cut(
        given["x"],
        breaks if len(breaks) > 1 else None,
        count,
        labels,
        flag(given, "include.lowest", False),
        flag(given, "right", True),
        whole_number(given["dig.lab"], 1, 17) if "dig.lab" in given else 3,
    )


def crossed_factors(call: Node) -> list[Node]:
    """The arguments of `interaction`, each as a category. Unused combinations are never levels."""
    factors = []
    for tag, part in zip(call.tags, call.parts, strict=True):
        if tag not in ("", "drop"):
            raise part.error("The call should be interaction(a, b).")
        if not tag:
            factors.append(call_node("factor", part))
    if not factors:
        raise call.error("The call should be interaction(a, b).")
    return factors


def has_fixed_levels(node: Node) -> bool:
    """Whether the call itself sets the levels, so that a value outside them is missing."""
    return node.is_call("cut") or (node.is_call(*FACTORS) and read_factor(node).levels is not None)
