"""Check a variable's expression, and find what it reads and what it must learn."""

from dataclasses import dataclass, field
from math import isfinite, pi

from riskfit.design.formula.functions import FUNCTIONS, OPERATORS
from riskfit.design.formula.syntax import Node
from riskfit.errors import quoted, suggestion

# Functions that learn from the whole column. Parameters after the first are constants.
STATISTICS = ("mean", "sd", "min", "max", "median")
LEARNED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(STATISTICS, ("x", "na.rm?")),
    "center": ("x",),
    "scale": ("x", "center?", "scale?"),
    "poly": ("x", "degree", "raw?"),
    "bs": ("x", "df?", "knots?", "degree?", "intercept?", "Boundary.knots?"),
    "ns": ("x", "df?", "knots?", "intercept?", "Boundary.knots?"),
}
BASES = ("poly", "bs", "ns")
CATEGORIES = ("C", "factor", "as.factor", "relevel")
_BASELINES = ("ref", "reference", "base", "baseline")
_KNOWN = (*FUNCTIONS, *LEARNED, *CATEGORIES)


@dataclass(slots=True)
class Uses:
    """The columns that expressions read, by how, and their learned calls, innermost first."""

    columns: dict[str, Node] = field(default_factory=dict)
    numbers: set[str] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)
    learned: dict[str, Node] = field(default_factory=dict)
    constants: dict[str, Node] = field(default_factory=dict)


def arguments(call: Node) -> dict[str, Node]:
    """A call's arguments by parameter, matched by name and then by position."""
    signature = LEARNED.get(call.value) or FUNCTIONS[call.value][1]
    names = [name.rstrip("?") for name in signature]
    given: dict[str, Node] = {}
    for tag, part in zip(call.tags, call.parts, strict=True):
        if tag and (tag not in names or tag in given):
            problem = "is given twice." if tag in given else f"is unknown. {suggestion(tag, names)}"
            raise part.error(f"The argument {quoted(tag)} of {call.value}() {problem}")
        given |= {tag: part} if tag else {}
    free = [name for name in names if name not in given]
    positional = [part for tag, part in zip(call.tags, call.parts, strict=True) if not tag]
    given.update(zip(free, positional, strict=False))
    needed = [name for name in signature if not name.endswith("?")]
    if len(positional) > len(free) or not all(name in given for name in needed):
        raise call.error(f"The call should be {call.value}({', '.join(needed)}).")
    return {name: given[name] for name in names if name in given}


def constant(node: Node) -> float:
    if node.kind == "prefix" and node.value == "-":
        return -constant(node.parts[0])
    if node.kind == "name" and node.value in ("T", "F"):
        return float(node.value == "T")
    if node.kind != "number" or not isfinite(float(node.value)):
        raise node.error("Expected a plain number here.")
    return float(node.value)


def items(node: Node) -> tuple[Node, ...]:
    """The members of c(...), or the one value."""
    return node.parts if node.kind == "call" and node.value == "c" else (node,)


def whole_number(node: Node, least: int, most: int) -> int:
    value = constant(node)
    if value != int(value) or not least <= value <= most:
        raise node.error(f"Expected a whole number from {least} to {most:,} here.")
    return int(value)


def is_category(node: Node) -> bool:
    return node.kind == "call" and node.value in CATEGORIES


def category_parts(call: Node) -> tuple[Node, Node | None]:
    """What C(...) is taken of, and its chosen baseline: C(x, "a"), or with ref= or Treatment()."""
    if not 1 <= len(call.parts) <= 2 or call.tags[1:] not in [(), ("",), *zip(_BASELINES)]:
        raise call.error(f'The call should be {call.value}(x) or {call.value}(x, ref="level").')
    inner, baseline = call.parts[0], call.parts[1] if call.parts[1:] else None
    if baseline and baseline.kind == "call" and baseline.value == "Treatment":
        baseline = baseline.parts[0] if len(baseline.parts) == 1 else baseline
    if baseline and baseline.kind != "text":
        if baseline.kind == "name":
            raise baseline.error("Put the baseline level in quotes.")
        constant(baseline)
    if is_category(inner):
        inner, earlier = category_parts(inner)
        return inner, baseline or earlier
    return inner, baseline


def text_test(node: Node) -> tuple[Node, tuple[Node, ...]] | None:
    """The column and the values of a test like x == "a" or x %in% c("a", "b")."""
    if node.kind != "chain" or node.tags not in [("==",), ("!=",), ("%in%",)]:
        return None
    left, right = node.parts
    if left.kind == "text":
        left, right = right, left
    listed = node.tags == ("%in%",)
    return (
        (left, items(right)) if left.kind == "name" and (listed or right.kind == "text") else None
    )


def note_variable(node: Node, uses: Uses) -> None:
    """Check one variable of a formula, which may be a category or a basis."""
    if node.kind == "name":
        uses.columns.setdefault(node.value, node)
        return
    own = Uses()
    if is_category(node):
        inner, _ = category_parts(node)
        (_note_labels if inner.kind == "name" else _note)(inner, own)
    else:
        _note(node, own, whole=True)
    if not own.columns:
        raise node.error(
            "This uses no column. A column called pi goes in `backticks`."
            if own.constants
            else "This uses no column. The intercept is already in the model."
        )
    uses.columns |= own.columns
    uses.numbers |= own.numbers
    uses.labels |= own.labels
    uses.learned |= own.learned
    uses.constants |= own.constants


def named_constant(node: Node) -> float | None:
    """Inside a calculation `pi` is the number; in backticks it is a column."""
    return pi if node.source[node.start : node.stop] == "pi" else None


def _note_labels(node: Node, uses: Uses) -> None:
    uses.columns.setdefault(node.value, node)
    uses.labels.add(node.value)


def _note(node: Node, uses: Uses, whole: bool = False) -> None:
    if node.kind == "name":
        if named_constant(node) is None:
            uses.columns.setdefault(node.value, node)
            uses.numbers.add(node.value)
        else:
            uses.constants[node.value] = node
    elif node.kind in ("text", "dot"):
        advice = " A column name goes in `backticks`." if node.kind == "text" else ""
        raise node.error(f"Expected a number or a column here.{advice}")
    elif test := text_test(node):
        _note_labels(test[0], uses)
        for value in test[1]:
            if value.kind != "text":
                constant(value)
    elif node.kind == "call":
        _note_call(node, uses, whole)
    else:
        for operator in node.tags:
            if operator not in OPERATORS:
                raise node.error(f"'{operator}' cannot be used inside a calculation.")
        for part in node.parts:
            _note(part, uses)


def _note_call(node: Node, uses: Uses, whole: bool) -> None:
    name = node.value
    if name == "offset":
        raise node.error("Subtract an offset from the response instead, as in I(y - z) ~ x.")
    if name not in _KNOWN:
        advice = suggestion(name.removeprefix("np."), _KNOWN)
        raise node.error(f"{quoted(name)} is not a function that a formula can use. {advice}")
    if name in CATEGORIES or (name in BASES and not whole):
        raise node.error(f"{name}() gives several columns, so it cannot be part of a calculation.")
    given = arguments(node)
    for part in [given["x"]] if name in LEARNED else given.values():
        _note(part, uses)
    if name in LEARNED:
        uses.learned[node.key] = node
