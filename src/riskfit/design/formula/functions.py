"""What a formula may compute from the values in one row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from riskfit.arrays import Floats


def _logical(operation: Callable[..., Any]) -> Callable[..., Floats]:
    """The operation as 1 or 0, and NaN where an operand is, so that no fault is hidden."""

    def apply(*operands: Floats) -> Floats:
        result = np.asarray(operation(*operands), dtype=np.float64)
        for operand in operands:
            result = np.where(np.isnan(operand), np.nan, result)
        return result

    return apply


def _power(base: Floats, exponent: Floats) -> Floats:
    if exponent.ndim == 0 and exponent == 2:
        return base * base
    # Unlike np.power, this has no vectorised form whose last digit varies with the processor.
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, np.float_power(base, exponent))


def _log(values: Floats, base: Floats | None = None) -> Floats:
    return np.log(values) if base is None else np.log(values) / np.log(base)


def _round(values: Floats, digits: Floats | None = None) -> Floats:
    factor = 1.0 if digits is None else 10.0**digits
    return np.round(values * factor) / factor


def _ifelse(test: Floats, yes: Floats, no: Floats) -> Floats:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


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
    "&": _logical(np.logical_and),
    "|": _logical(np.logical_or),
}
PREFIXES: dict[str, Callable[..., Floats]] = {
    "-": np.negative,
    "+": np.positive,
    "!": _logical(np.logical_not),
}

_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_PLAIN = ("exp", "expm1", "log1p", "log2", "log10", "sqrt", "abs", "sign", "floor", "ceil", "trunc")
_UNARY = {
    **{name: getattr(np, name) for name in _PLAIN + _TRIGONOMETRIC},
    **{"a" + name: getattr(np, "arc" + name) for name in _TRIGONOMETRIC},
    "ceiling": np.ceil,
    "I": np.asarray,
}
# Each function with its parameters. Those that end in "?" may be left out.
FUNCTIONS: dict[str, tuple[Callable[..., Floats], tuple[str, ...]]] = {
    **{name: (function, ("x",)) for name, function in _UNARY.items()},
    "log": (_log, ("x", "base?")),
    "round": (_round, ("x", "digits?")),
    "pmin": (np.minimum, ("x", "y")),
    "pmax": (np.maximum, ("x", "y")),
    "ifelse": (_ifelse, ("test", "yes", "no")),
}
