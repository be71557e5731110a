"""Read linear restrictions on the coefficients, such as `(a + b)/2 = 0`, by the formula parser."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.formula.syntax import LONGEST, Node, parse
from riskfit.errors import RiskfitError, quoted, suggestion


def read_restrictions(text: str, names: Sequence[str], terms: Sequence[str]) -> Floats:
    """Rows [R, -r] for text such as `x = 0, 2*a - b = 1`. `terms` only serve to correct a typo."""
    if len(text) > LONGEST:
        raise RiskfitError(f"A hypothesis can have at most {LONGEST:,} characters.")
    equations, rows = _numbered(text, names, terms).split(","), []
    if sum(max(equation.count("="), 1) for equation in equations) > len(names) + 1:
        raise RiskfitError("There are more restrictions than coefficients.")
    try:
        for tree in map(parse, equations):
            with np.errstate(all="ignore"):
                if "=" in tree.tags:
                    sides = [_linear(side, len(names)) for side in tree.parts]
                    rows += [left - right for left, right in pairwise(sides)]
                else:
                    rows.append(_linear(tree, len(names)))
    except RiskfitError:
        raise RiskfitError(
            f"{quoted(text)} is neither a term nor linear restrictions such as "
            "'a = 0, (b + c)/2 = 1'."
        ) from None
    return np.array(rows)


def _numbered(text: str, names: Sequence[str], terms: Sequence[str]) -> str:
    """The text with each coefficient's position, in backticks, in place of its name.

    A name such as `cut[Very Good]` is outside the formula's grammar, so names are found first.
    The longest that fits is taken.
    """
    places = {spelt: i for i, name in enumerate(names) for spelt in (name, f"`{name}`")}
    present = sorted((name for name in places if name and name in text), key=len, reverse=True)
    pattern = (
        rf"(?P<name>{'|'.join(map(re.escape, present)) or '(?!)'})(?![\w.:\[])"
        r"|(?P<number>[0-9.]+(?:[eE][-+]?[0-9]+)?)|(?P<symbol>==|[-+*/^()=,;])|"
        r"\S(?:\([^()]*\)|\[[^\[\]]*\]|[^-+*/=,;])*"
    )
    pieces, previous = [], None
    for token in re.finditer(pattern, text):
        if token.lastgroup is None:
            word = token[0].rstrip(" " if "(" in token[0] else " )")
            advice = suggestion(word, dict.fromkeys([*terms, *names]))
            raise RiskfitError(f"The model has no term or coefficient {quoted(word)}. {advice}")
        if token.lastgroup == "name":
            pieces.append("*" * (previous == "number") + f"`{places[token[0]]}`")
        else:
            pieces.append({"==": "=", ";": ","}.get(token[0], token[0]))
        previous = token.lastgroup
    return " ".join(pieces)


def _linear(node: Node, size: int) -> Floats:
    """The expression's factor on each of `size` coefficients, and then its constant."""
    if node.kind in ("name", "number"):
        row = np.zeros(size + 1)
        place, value = (int(node.value), 1.0) if node.kind == "name" else (size, float(node.value))
        row[place] = value
        return row
    if node.kind == "prefix":
        return _linear(node.parts[0], size) * (-1 if node.value == "-" else 1)
    if node.kind != "chain":
        raise node.error("This is not linear.")
    total = _linear(node.parts[0], size)
    for operator, part in zip(node.tags, node.parts[1:], strict=True):
        other = _linear(part, size)
        if operator in "+-":
            total = total + other if operator == "+" else total - other
        elif operator in "*/" and not other[:-1].any():
            total = total * other[-1] if operator == "*" else total / other[-1]
        elif operator == "*" and not total[:-1].any():
            total = total[-1] * other
        else:
            raise node.error("This is not linear.")
    return total
