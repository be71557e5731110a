"""Read the calls that make a penalised term: `s` and `pool`."""

from dataclasses import dataclass

from riskfit.design.formula.arguments import arguments, whole_number
from riskfit.design.formula.categories import is_category
from riskfit.design.formula.functions import BASES, SMOOTHS
from riskfit.design.formula.syntax import Node, call_node

MOST_FUNCTIONS = 200
# A margin's basis functions, by the spline's degree and the number of margins.
DEFAULT_SIZES = {(3, 1): 32, (3, 2): 12, (1, 1): 48, (1, 2): 7}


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
        return Smooth(call, (inner if is_category(inner) else call_node("C", inner),), levels=most)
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
