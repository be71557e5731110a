"""Functions that learn a few numbers from a whole column, and use them unchanged ever after."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import hypot, inf, isfinite, sqrt
from operator import add
from typing import TypeAlias, cast

import numpy as np

from riskfit import _native
from riskfit.arrays import Codes, Floats
from riskfit.design.formula.categories import read_cut
from riskfit.design.formula.functions import STATISTICS
from riskfit.design.formula.syntax import Node, arguments, constant, constants, flag, whole_number
from riskfit.design.terms.statistics import Passes, Spread, quantiles, spread_of

State: TypeAlias = tuple[float, ...]

MOST_DEGREES, MOST_SPLINES = 100, 1_000


def _padded(knots: Sequence[float], degree: int) -> Floats:
    return np.array([knots[0]] * degree + list(knots) + [knots[-1]] * degree, np.float64)


def nonzero_splines(x: Floats, knots: Sequence[float], degree: int) -> tuple[Codes, Floats]:
    """Each value's first B-spline that is not zero, and a row for it and for the next `degree`."""
    first, values = np.empty(len(x), np.int32), np.empty((degree + 1, len(x)))
    _native.splines(x, _padded(knots, degree), degree, 0, first, None, values)
    return first, values


def b_spline(x: Floats, knots: Sequence[float], degree: int, intercept: bool) -> Floats:
    """Beyond a boundary, the last polynomial piece goes on."""
    basis = np.empty((len(knots) + degree - 2 + intercept, len(x)))
    _native.splines(x, _padded(knots, degree), degree, 0, None, None, basis)
    return basis


def natural_spline(x: Floats, knots: Sequence[float], intercept: bool) -> Floats:
    """Cubic splines with no curvature at the boundaries, and straight beyond them."""
    padded, count = _padded(knots, 3), len(knots) + 1 + intercept
    curvature, mirrors = np.empty((count, 2)), np.zeros((2, len(knots) + 2))
    _native.splines(padded[[0, -1]], padded, 3, 2, None, None, curvature)
    # Two Householder reflections move the constraints onto the first two rows, which are dropped.
    own, other = curvature.T
    for mirror in (mirrors[0, -count:], mirrors[1, 1 - count :]):
        mirror[:] = own / np.abs(own).max()
        mirror[0] += np.sqrt((mirror**2).sum()) * (1 if mirror[0] >= 0 else -1)
        mirror *= np.sqrt(2 / (mirror**2).sum())
        own = other = (other - mirror * (mirror * other).cumsum()[-1])[1:]
    basis = np.empty((count - 2, len(x)))
    _native.splines(x, padded, 3, 0, None, mirrors, basis)
    return basis


@dataclass(frozen=True, slots=True)
class _Spline:
    degree: int
    intercept: bool
    columns: int
    knots: list[float] | None
    knot_count: int
    boundary: list[float] | None


def _spline(call: Node) -> _Spline:
    given = arguments(call)
    degree = whole_number(given["degree"], 1, 20) if "degree" in given else 3
    intercept = flag(given, "intercept", False)
    least = (degree if call.value == "bs" else 1) + intercept
    knots, boundary = (
        sorted(constants(given[name])) if name in given else None
        for name in ("knots", "Boundary.knots")
    )
    if boundary is not None and (len(boundary) != 2 or boundary[0] == boundary[1]):
        raise given["Boundary.knots"].error("Expected two different numbers, as in c(0, 10).")
    count = len(knots or ())
    if knots is None and "df" in given:
        count = whole_number(given["df"], least, MOST_SPLINES) - least
    elif count > MOST_SPLINES:
        raise call.error(f"A spline can have at most {MOST_SPLINES:,} knots.")
    return _Spline(degree, intercept, least + count, knots, count, boundary)


def width(node: Node) -> int | None:
    """How many columns a basis has; None for anything else."""
    if node.is_call("poly"):
        return whole_number(arguments(node)["degree"], 1, MOST_DEGREES)
    return _spline(node).columns if node.is_call("bs", "ns") else None


def is_valid(call: Node, state: State) -> bool:
    """Whether `learn` could have given this state."""
    if not all(map(isfinite, state)):
        return False
    if call.value in ("bs", "ns"):
        ordered = len(state) == _spline(call).knot_count + 2 and list(state) == sorted(state)
        return ordered and state[0] < state[1] and state[-2] < state[-1]
    if call.value == "cut":
        return len(state) == read_cut(call).count + 1 and list(state) == sorted(set(state))
    if call.value == "poly":
        raw = flag(arguments(call), "raw", False)
        return len(state) == (0 if raw else 3 + 2 * (width(call) or 0))
    return len(state) == (1 if call.value in STATISTICS else 2)


def learn(call: Node) -> Passes[State]:
    """The call's state, from passes over the values of its argument."""
    name, given = call.value, arguments(call)
    if name == "poly" and flag(given, "raw", False):
        return ()
    if name == "median":
        return tuple((yield from quantiles([0.5], -inf, inf)))
    whole: Spread = yield spread_of, Spread.merge
    if name in STATISTICS:
        spreads = {"sd": whole.sd, "np.std": whole.population_sd}
        return ({"mean": whole.mean, "min": whole.low, "max": whole.high, **spreads}[name],)
    if name == "poly":
        return (yield from _learn_polynomials(call, whole))
    if name in ("bs", "ns"):
        return (yield from _learn_knots(call, whole))
    if name == "cut":
        return _learn_breaks(call, whole.low, whole.high)
    if name == "scale":
        return _learn_scale(given, whole)
    return whole.mean, (whole.population_sd or 1.0) if name == "standardize" else 1.0


def _learn_breaks(call: Node, low: float, high: float) -> State:
    """The ends of equal intervals, with the outer two moved out by 0.1% of the range."""
    margin = ((high - low) or abs(low) or 1) / 1000
    ends = low - margin, high + margin
    even = np.linspace(*(ends if low == high else (low, high)), read_cut(call).count + 1)
    if not is_valid(call, breaks := (ends[0], *even[1:-1].tolist(), ends[1])):
        raise call.error("The column's range is too narrow for so many intervals.")
    return breaks


def _learn_scale(given: dict[str, Node], whole: Spread) -> State:
    """As in R, `center` and `scale` are each true, false or the number to use."""
    numbers = {x: constant(node) for x, node in given.items() if x != "x" and not node.is_flag}
    if (centre := numbers.get("center")) is None:
        centre = whole.mean if flag(given, "center", True) else 0.0
    if numbers.get("scale") == 0:
        raise given["scale"].error("This would divide by 0. For no scaling write scale=FALSE.")
    if "scale" in numbers or not flag(given, "scale", True):
        return centre, numbers.get("scale", 1.0)
    size = hypot(whole.norm, (whole.mean - centre) * sqrt(whole.count))
    # A constant column stays constant, to be dropped by name like any other.
    return centre, size / sqrt(whole.count - 1) if size and whole.count > 1 else 1.0


def apply(call: Node, state: State, x: Floats) -> Floats:
    """A number, a column, or for a basis a row for each of its columns."""
    name = call.value
    if name in STATISTICS:
        return np.asarray(state[0])
    if name == "poly":
        if not state:
            return cast(Floats, np.float_power(x, np.arange(1.0, (width(call) or 0) + 1)[:, None]))
        basis = np.empty(((len(state) - 3) // 2, len(x)))
        _native.polynomials(x, state, basis)
        return basis
    if name == "bs":
        spline = _spline(call)
        return b_spline(x, state, spline.degree, spline.intercept)
    if name == "ns":
        return natural_spline(x, state, _spline(call).intercept)
    centred = x - state[0]
    centred /= state[1]
    return centred


def _learn_knots(call: Node, whole: Spread) -> Passes[State]:
    spline = _spline(call)
    low, high = spline.boundary or (whole.low, whole.high)
    knots = spline.knots
    if knots is None:
        steps = [(i + 1) / (spline.knot_count + 1) for i in range(spline.knot_count)]
        found = yield from quantiles(steps, low, high)
        # Quantiles that tie with a boundary move an eighth of the way to the next knot, as in R.
        inner = [knot for knot in found if low < knot < high]
        first, last = min(inner, default=high), max(inner, default=low)
        moved = {low: low + (first - low) / 8, high: high - (high - last) / 8}
        knots = [moved.get(knot, knot) for knot in found]
    state = (low, *knots, high)
    if not is_valid(call, state):
        raise call.error(
            f"The knots must lie strictly between the ends of the range, {low:g} and {high:g}."
        )
    return state


def _next_sums(state: State, x: Floats) -> Floats:
    """Σp² and Σp²t, for the state's last polynomial."""
    return np.array(_native.polynomials(x, state, None))


def _learn_polynomials(call: Node, whole: Spread) -> Passes[State]:
    """Orthonormal polynomials of t = (x - centre) / unit: b·p' = (t - a)·p - b_before·p_before.

    The state is the centre, the unit, the constant polynomial, and then a and b for each degree.
    Stieltjes' procedure takes a pass for each degree.
    """
    state: State = (whole.mean, whole.sd or 1.0, 1 / sqrt(whole.count))
    norm, moment = yield partial(_next_sums, state), add
    for _ in range(width(call) or 0):
        centre = float(moment / norm)
        norm, moment = yield partial(_next_sums, (*state, centre, 1.0)), add
        if not norm > 1e-16:
            raise call.error("The degree must be less than the number of distinct values.")
        state = (*state, centre, sqrt(norm))
    return state
