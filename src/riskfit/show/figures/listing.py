"""Names listed down the side of a chart: whether they have an order, and how long ones fit."""

import re
from collections.abc import Sequence
from textwrap import wrap

from riskfit.design.terms.design import Variable
from riskfit.design.terms.levels import GAP, sorted_labels
from riskfit.errors import printable
from riskfit.show.style import literal

# The letters in one line of a name, and the height of a name of two lines beside that of one.
NAME_WIDTH, TWO_LINES = 28, 1.6


def line_height(names: Sequence[str]) -> float:
    return TWO_LINES if max(map(len, names), default=0) > NAME_WIDTH else 1


def has_order(variable: Variable) -> bool:
    """Whether a category's levels are numbers, dates or intervals, or were given an order."""
    assert variable.levels
    labels = [label for label in variable.levels.labels[1:] if label != GAP]
    counted = all(re.match(r"[-+(\[]*\.?[0-9]", label) for label in labels)
    return counted or variable.source.is_call("cut") or labels != sorted_labels(labels)


def side_labels(names: Sequence[str]) -> list[str]:
    """A long name takes two lines, and then loses its end, unless only that tells it apart."""
    labels = [_two_lines(printable(name)) for name in names]
    return [
        "\n".join(literal(line, 2 * NAME_WIDTH) for line in lines)
        if labels.count(lines) == 1
        else literal(name, 2 * NAME_WIDTH)
        for name, lines in zip(names, labels, strict=True)
    ]


def _two_lines(name: str) -> list[str]:
    if len(name) <= NAME_WIDTH:
        return [name]
    # After a colon or a comma, or before a level, if there is such a place in the first line.
    breaks = [match.end() for match in re.finditer(r":|, |.(?=\[)", name[: NAME_WIDTH + 1])]
    cut = breaks[-1] if breaks else len(wrap(name, NAME_WIDTH, drop_whitespace=False)[0])
    rest = name[cut:]
    limit = NAME_WIDTH + 8
    return [name[:cut].rstrip(), rest if len(rest) <= limit else rest[: limit - 1] + "…"]
