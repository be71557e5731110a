"""The operators and functions that a formula may use, with the parts of a date."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.tables.values.numbers import moments


def _since(unit: str, within: str | None, first: int, days: Floats) -> Floats:
    """The whole units since the start of a larger one, or of 1970, counted from `first`."""
    times = moments(days)
    counts = times.astype(f"M8[{unit}]")
    counts = counts - times.astype(f"M8[{within}]") if within else counts
    return np.where(np.isnat(times), np.nan, counts.view(np.int64) + float(first))


CALENDAR: dict[str, Callable[[Floats], Floats]] = {
    "year": partial(_since, "Y", None, 1970),
    "quarter": lambda days: _since("M", "Y", 0, days) // 3 + 1,
    "month": partial(_since, "M", "Y", 1),
    "day": partial(_since, "D", "M", 1),
    # The first day of 1970 was a Thursday.
    "weekday": lambda days: _since("D", None, 3, days) % 7 + 1,
    "yday": partial(_since, "D", "Y", 1),
    "hour": partial(_since, "h", "D", 0),
}


class Function(NamedTuple):
    """A function of the values in one row. Parameters that end in "?" may be left out.

    A `logical` function gives true or false, provided that its `typed_by` arguments do.
    """

    compute: Callable[..., Floats]
    parameters: tuple[str, ...] = ("x",)
    logical: bool = False
    typed_by: tuple[str, ...] = ()


def _logical(operation: Callable[..., Any]) -> Callable[..., Floats]:
    """The operation as 1 or 0, and NaN where an operand is, so that no fault is hidden."""

    def apply(*operands: Floats) -> Floats:
        result = np.asarray(operation(*operands), dtype=np.float64)
        for operand in operands:
            result = np.where(np.isnan(operand), np.nan, result)
        return result

    return apply


_not = _logical(np.logical_not)


def _and(left: Floats, right: Floats) -> Floats:
    """As in R, false and anything is false, even if the other is missing."""
    return np.where((left == 0) | (right == 0), 0.0, _logical(np.logical_and)(left, right))


def _or(left: Floats, right: Floats) -> Floats:
    return 1 - _and(_not(left), _not(right))


def _power(base: Floats, exponent: Floats) -> Floats:
    if exponent.ndim == 0 and exponent == 2:
        return base * base
    # Unlike np.power, this has no vectorised form whose last digit varies with the processor.
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, np.float_power(base, exponent))


def _log(values: Floats, base: Floats | None = None) -> Floats:
    return np.log(values) if base is None else np.log(values) / np.log(base)


def _round(values: Floats, digits: Floats | None = None) -> Floats:
    """R's rule: the nearer of the two candidates as floats, and at a tie the even one."""
    factor = 1.0 if digits is None else 10.0 ** np.floor(digits + 0.5)
    size = np.abs(values)
    steps = np.floor(size * factor)
    below, above = steps / factor, np.ceil(size * factor) / factor
    down = (size - below < above - size) | ((size - below == above - size) & (steps % 2 == 0))
    return np.copysign(np.where(down, below, above), values)


def _numpy_round(values: Floats, digits: Floats | None = None) -> Floats:
    factor = 1.0 if digits is None else 10.0**digits
    return np.round(values * factor) / factor


def _ifelse(test: Floats, yes: Floats, no: Floats) -> Floats:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
OPERATORS: dict[str, Callable[..., Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": _power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "==": _logical(np.equal),
    "!=": _logical(np.not_equal),
    "<": _logical(np.less),
    "<=": _logical(np.less_equal),
    ">": _logical(np.greater),
    ">=": _logical(np.greater_equal),
    "&": _and,
    "|": _or,
}
PREFIXES: dict[str, Callable[..., Floats]] = {"-": np.negative, "+": np.positive, "!": _not}

# What `as.Date` means in a model that was saved before it cut a time to its day.
UNCUT_DATE = "as.Date, uncut"
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_PLAIN = ("exp", "expm1", "log1p", "log2", "log10", "sqrt", "abs", "sign", "floor", "ceil", "trunc")
_UNARY = {
    **{name: getattr(np, name) for name in _PLAIN + _TRIGONOMETRIC},
    **{"a" + name: getattr(np, "arc" + name) for name in _TRIGONOMETRIC},
    "ceiling": np.ceil,
    "np.square": np.square,
    **dict.fromkeys(("as.numeric", "as.character", UNCUT_DATE), np.asarray),
    "as.Date": np.floor,
}
FUNCTIONS: dict[str, Function] = {
    **{name: Function(compute) for name, compute in (_UNARY | CALENDAR).items()},
    "I": Function(np.asarray, logical=True, typed_by=("x",)),
    "is.na": Function(lambda x: np.isnan(x).astype(np.float64), logical=True),
    "as.logical": Function(lambda x: _not(_not(x)), logical=True),
    "log": Function(_log, ("x", "base?")),
    "round": Function(_round, ("x", "digits?")),
    "pmin": Function(np.minimum, ("x", "y")),
    "pmax": Function(np.maximum, ("x", "y")),
    "ifelse": Function(_ifelse, ("test", "yes", "no"), logical=True, typed_by=("yes", "no")),
    "np.round": Function(_numpy_round, ("x", "digits?")),
    "np.power": Function(_power, ("x", "y")),
    "np.clip": Function(np.clip, ("x", "a_min", "a_max")),
}

# Functions that learn from the whole column. Parameters after the first are constants.
STATISTICS = ("mean", "sd", "min", "max", "median", "np.std")
BASES = ("poly", "bs", "ns")
# Penalised terms, which stand alone.
SMOOTHS = ("s", "pool")
LEARNED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(STATISTICS, ("x", "na.rm?")),
    "np.std": ("x",),
    "center": ("x",),
    "standardize": ("x",),
    "scale": ("x", "center?", "scale?"),
    "poly": ("x", "degree", "raw?"),
    "bs": ("x", "df?", "knots?", "degree?", "intercept?", "Boundary.knots?"),
    "ns": ("x", "df?", "knots?", "intercept?", "Boundary.knots?"),
    "cut": ("x", "breaks", "labels?", "include.lowest?", "right?", "dig.lab?"),
}

# Other names of the functions above, which the parser replaces.
_AS_IN_NUMPY = (*_PLAIN, *_TRIGONOMETRIC, "log", "mean", "median", "min", "max")
ALIASES = {
    **{f"np.{name}": name for name in _AS_IN_NUMPY},
    **{f"np.arc{name}": f"a{name}" for name in _TRIGONOMETRIC},
    "np.absolute": "abs",
    "np.minimum": "pmin",
    "np.maximum": "pmax",
    "np.where": "ifelse",
    "np.isnan": "is.na",
    "as.double": "as.numeric",
}
