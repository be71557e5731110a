"""Sort numbers into intervals, and name the intervals, as R's `cut` does."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.formula.categories import Cut
from riskfit.design.terms.levels import as_label
from riskfit.tables.batch import Labels


def equal_breaks(count: int, low: float, high: float) -> tuple[float, ...]:
    """The ends of `count` equal intervals, with the outer two moved out by 0.1% of the range."""
    margin = ((high - low) or abs(low) or 1) / 1000
    if low == high:
        return tuple(np.linspace(low - margin, high + margin, count + 1).tolist())
    return (low - margin, *np.linspace(low, high, count + 1)[1:-1].tolist(), high + margin)


def intervals(cut: Cut, breaks: Sequence[float], x: Floats) -> Labels:
    """The interval of each value, or the code -1 if it is in none."""
    codes = np.searchsorted(breaks, x, "left" if cut.right else "right").astype(np.int32) - 1
    codes[codes == cut.count] = -1
    if cut.include_lowest:
        codes[x == breaks[0 if cut.right else -1]] = 0 if cut.right else cut.count - 1
    labels = [*map(as_label, cut.labels)] if cut.labels else _interval_names(cut, breaks)
    return Labels(codes, labels, declared=True, ordered=True)


def _interval_names(cut: Cut, breaks: Sequence[float]) -> list[str]:
    """Names such as `(0,35]`, with more digits than asked for if the ends would look alike."""
    for digits in range(cut.digits, 18):
        ends = [f"{end + 0.0:.{digits}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    names = [f"({a},{b}]" if cut.right else f"[{a},{b})" for a, b in pairwise(ends)]
    if cut.include_lowest:
        closed = 0 if cut.right else -1
        names[closed] = f"[{names[closed][1:-1]}]"
    return names
