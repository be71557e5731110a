"""Turn `lag` and `diff` into expressions of lagged columns, which a table in time supplies.

Every other function works row by row, so the lag of an expression is that expression of the
lagged columns: `lag(log(y), 12)` is read as the log of a column named `lag(y, 12)`.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from riskfit.design.formula.syntax import (
    Node,
    arguments,
    call_node,
    column_node,
    compound_key,
    constants,
    named_constant,
    number_node,
    parse,
)

SHIFTS = ("lag", "diff")
# The tags of a lagged column's node. Its name is itself the way to spell it.
LAGGED = ("lag",)
LONGEST_LAG = 1_000_000_000
# Each difference of a difference doubles the expression.
MOST_DIFFERENCES = 4
_SIGNATURE = ("x", "k?")
_CONSTANTS = ("T", "F", "Inf", "np.inf", "Treatment")


class Lag(NamedTuple):
    """A column of the table, so many periods earlier."""

    column: str
    periods: int


class Lagging:
    """Rewrites a formula's variables, and gathers the `lags` that they need, by name."""

    def __init__(self, lags: Iterable[tuple[str, Lag]] = ()) -> None:
        self._names = {lag: name for name, lag in lags}
        self._written: dict[Lag, Node] = {}

    @property
    def lags(self) -> dict[str, Lag]:
        return {name: lag for lag, name in self._names.items()}

    def keep_spellings(self, tree: Node) -> None:
        """Name a column's lag as the text does, even where a `diff` needs it first."""
        for node in tree.walk():
            if node.is_call("lag") and arguments(node, _SIGNATURE)["x"].kind == "name":
                self.variables(node)

    def variables(self, node: Node) -> list[Node]:
        """The variable with no `lag` or `diff` in it, or one for each k of a range."""
        if not any(part.is_call(*SHIFTS) for part in node.walk()):
            return [node]
        if node.is_call(*SHIFTS) and len(steps := _steps(node)) > 1:
            inner = arguments(node, _SIGNATURE)["x"]
            text = inner.source[inner.start : inner.stop]
            return [self._shifted(parse(f"{node.value}({text}, {k})"), 0) for k in steps]
        return [self._shifted(node, 0)]

    def _shifted(self, node: Node, periods: int, call: Node | None = None) -> Node:
        """The expression so many periods earlier. It takes the label of the `call` that lags it."""
        if node.is_call(*SHIFTS):
            return self._unwrapped(node, periods, call)
        place, written = call or node, _written(node, periods, call)
        if node.kind == "name" and named_constant(node) is None and (periods or call):
            lag = Lag(node.value, periods)
            spelt = f"lag({node.source[node.start : node.stop]}, {periods})"
            name = self._names.setdefault(lag, call.label if call else spelt)
            written = self._written.setdefault(lag, written)
            return replace(column_node(name, place), tags=LAGGED, written=written)
        if not node.parts:
            return node
        parts = [
            x if i and x.kind == "name" and x.value in _CONSTANTS else self._shifted(x, periods)
            for i, x in enumerate(node.parts)
        ]
        return replace(_rebuilt(node, parts, place), written=written)

    def _unwrapped(self, node: Node, periods: int, call: Node | None) -> Node:
        inner, steps = arguments(node, _SIGNATURE)["x"], _steps(node)
        if len(steps) > 1:
            raise node.error("A range gives several terms, so it cannot be inside a function.")
        if node.value == "lag":
            return self._shifted(inner, periods + steps[0], call or (None if periods else node))
        if sum(part.is_call("diff") for part in node.walk()) > MOST_DIFFERENCES:
            raise node.error(f"diff() can hold at most {MOST_DIFFERENCES - 1} more of itself.")
        place, ends = call or node, [self._shifted(inner, periods + k) for k in (0, steps[0])]
        change = _rebuilt(replace(node, kind="chain", value="", tags=("-",)), ends, place)
        found = _rebuilt(replace(node, value="I", tags=("",)), [change], place)
        return replace(found, written=_written(node, periods, call))


def _written(node: Node, periods: int, call: Node | None) -> Node:
    return call or (call_node("lag", node, number_node(periods)) if periods else node)


def _steps(call: Node) -> list[int]:
    given, least = arguments(call, _SIGNATURE), int(call.value == "diff")
    steps = constants(given["k"]) if "k" in given else [1.0]
    if not steps or not all(k == int(k) and least <= k <= LONGEST_LAG for k in steps):
        raise given["k"].error(
            f"Expected a whole number of periods, {least} or more, or a range such as 1:12."
        )
    return list(map(int, steps))


def _rebuilt(node: Node, parts: list[Node], place: Node) -> Node:
    key, span = compound_key(node.value, node.tags, parts), (place.source, place.start, place.stop)
    return Node(node.kind, node.value, key, *span, tuple(parts), node.tags)
