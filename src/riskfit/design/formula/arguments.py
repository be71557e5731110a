"""Match a call's arguments to its parameters, and read the constants among them."""

from math import floor, inf, isfinite, pi

from riskfit.design.formula.functions import FUNCTIONS, LEARNED
from riskfit.design.formula.syntax import LOGICALS, Node
from riskfit.errors import quoted, suggestion

MOST_ITEMS = 10_000

_INFINITIES = ("Inf", "np.inf")


def arguments(call: Node, signature: tuple[str, ...] = ()) -> dict[str, Node]:
    """A call's arguments by parameter, matched by name and then by position.

    The signature is the function's own unless one is given.
    """
    signature = signature or LEARNED.get(call.value) or FUNCTIONS[call.value].parameters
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


def is_flag(node: Node) -> bool:
    """Whether a constant is spelt as true or false, and not as a number."""
    return node.label in (*LOGICALS, "T", "F")


def flag(given: dict[str, Node], name: str, default: bool) -> bool:
    """The value of an optional true/false argument."""
    return bool(whole_number(given[name], 0, 1)) if name in given else default


def constant(node: Node, infinite: bool = False) -> float:
    """The value of a number that is written out. `infinite` allows `Inf` too."""
    if node.kind == "prefix" and node.value == "-":
        return -constant(node.parts[0], infinite)
    if node.kind == "name" and node.value in ("T", "F"):
        return float(node.value == "T")
    if infinite and node.kind == "name" and node.value in _INFINITIES:
        return inf
    if node.kind != "number" or not isfinite(float(node.value)):
        raise node.error("Expected a plain number here.")
    return float(node.value)


def named_constant(node: Node) -> float | None:
    """Inside a calculation `pi` is the number; in backticks it is a column."""
    return pi if node.source[node.start : node.stop] in ("pi", "np.pi") else None


def whole_number(node: Node, least: int, most: int) -> int:
    value = constant(node)
    if value != int(value) or not least <= value <= most:
        raise node.error(f"Expected a whole number from {least} to {most:,} here.")
    return int(value)


def constants(node: Node, infinite: bool = False) -> list[float]:
    """The numbers in `c(1, 2)`, `1:3`, `seq(0, 10, 5)` or a single constant."""
    if node.is_call("c"):
        return [value for part in node.parts for value in constants(part, infinite)]
    if node.is_call("seq"):
        given = arguments(node, ("from", "to", "by?"))
        return _sequence(node, *map(constant, given.values()))
    if node.kind == "chain" and node.tags == (":",):
        return _sequence(node, *map(constant, node.parts))
    return [constant(node, infinite)]


def _sequence(node: Node, first: float, last: float, step: float | None = None) -> list[float]:
    step = (1.0 if first <= last else -1.0) if step is None else step
    if not step or not 0 <= (steps := (last - first) / step) < MOST_ITEMS:
        raise node.error(f"A sequence must reach its end in fewer than {MOST_ITEMS:,} steps.")
    # The allowance for rounding, and the clipping, are R's.
    clip = min if step > 0 else max
    return [clip(first + i * step, last) for i in range(floor(steps + 1e-10) + 1)]


def literals(node: Node) -> list[str | float]:
    """Like `constants`, where text in quotes may stand too."""
    if node.is_call("c"):
        return [value for part in node.parts for value in literals(part)]
    return [node.value] if node.kind == "text" else [*constants(node)]
