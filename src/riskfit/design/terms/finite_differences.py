"""Evaluate a design with one column moved a little, to find its derivatives by differences."""

from typing import Self

from riskfit.arrays import Floats, Integers
from riskfit.design.formula.categories import is_category
from riskfit.design.formula.expressions import is_logical
from riskfit.design.formula.functions import CALENDAR, FUNCTIONS
from riskfit.design.formula.syntax import Node, arguments
from riskfit.design.terms.evaluator import Evaluator
from riskfit.tables.batch import Numbers

_STEPS = ("sign", "floor", "ceil", "ceiling", "trunc", "round", "np.round", *CALENDAR)


def is_step(node: Node) -> bool:
    """Whether the expression is flat between jumps, as a test, a rounding or a category is."""
    return (
        is_logical(node, ())
        or is_category(node)
        or node.is_call(*_STEPS)
        or "%/%" in node.tags[-1:]
    )


def moves_with(node: Node, column: str) -> bool:
    """Whether the expression can have a derivative other than zero in that column."""
    if node.kind == "name":
        return node.value == column
    parts = [*arguments(node).values()][1:] if node.is_call("ifelse") else node.parts
    return not is_step(node) and any(moves_with(part, column) for part in parts)


class Perturbed(Evaluator):
    """The same rows as `base`, with new `values` in one column for every row of the batch.

    Steps keep the values that they had, so a row that lies on a jump has no infinite slope.
    """

    def __init__(self, base: Evaluator, column: str, values: Floats) -> None:
        vars(self).update(vars(base))
        self.base, self.columns = base, base.columns | {column: Numbers(values)}

    def taking(self, rows: Integers) -> Self:
        other = super().taking(rows)
        other.base = self.base.taking(rows)
        return other

    def _evaluate(self, node: Node, inner: bool = True) -> Floats:
        if is_step(node):
            return self.base._evaluate(node, inner)
        if node.is_call("ifelse"):
            test, yes, no = arguments(node).values()
            return FUNCTIONS["ifelse"].compute(
                self.base._evaluate(test), *map(self._evaluate, (yes, no))
            )
        if node.kind == "chain" and node.tags[-1] == "%%" and len(node.parts) == 2:
            value, divisor = map(self._evaluate, node.parts)
            return value - divisor * (
                self.base._evaluate(node.parts[0]) // self.base._evaluate(node.parts[1])
            )
        return super()._evaluate(node, inner)
