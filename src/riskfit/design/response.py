"""Take a response that is a log or a square root back to its own units."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.formula.expressions import columns_of
from riskfit.design.formula.syntax import Node
from riskfit.errors import RiskfitError, listed, quoted
from riskfit.time.lags import LAGGED

_RATES = {"log": 1.0, "log1p": 1.0, "log2": log(2), "log10": log(10), "sqrt": 0.0}
# No exposure has a larger logarithm.
LARGEST_LOG = 100


@dataclass(frozen=True, slots=True)
class Inverse:
    """The response is log(inner + offset)/rate, or for a rate of 0 is sqrt(inner + offset)."""

    inner: Node
    rate: float
    offset: float

    def undo(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            grown = np.exp(values * self.rate) if self.rate else np.square(values.clip(0))
        return grown - self.offset

    def slope(self, values: Floats) -> Floats:
        return self.rate * np.exp(values * self.rate) if self.rate else 2 * values.clip(0)

    def mean(self, values: Floats, shift: Floats, variance: Floats) -> Floats:
        """The mean in the response's units, given the smearing. A log's `variance` is 0."""
        return self.undo(values + shift) + variance


def _unwrapped(node: Node) -> Node:
    while node.is_call("I"):
        node = node.parts[0]
    return node


def outer_inverse(response: Node) -> Inverse | None:
    """What undoes the outermost function, if it is a log or a square root."""
    response = _unwrapped(response)
    if not response.is_call(*_RATES) or len(response.parts) > 1:
        return None
    inner, offset = _unwrapped(response.parts[0]), float(response.value == "log1p")
    if inner.kind == "chain" and inner.tags == ("+",):
        rest, number = sorted(inner.parts, key=lambda part: part.kind == "number")
        if number.kind == "number":
            inner, offset = rest, offset + float(number.value)
    return Inverse(inner, _RATES[response.value], offset)


def natural_response(response: Node) -> Node:
    """The response with any log or square root undone."""
    inverse = outer_inverse(response)
    return inverse.inner if inverse else _unwrapped(response)


def common_inverses(responses: Sequence[Node]) -> list[Inverse | None]:
    """What takes each response to the common scale."""
    if len({response.key for response in responses}) == 1:
        return [None] * len(responses)
    if len({natural_response(response).key for response in responses}) > 1:
        labels = listed(dict.fromkeys(response.label for response in responses))
        raise RiskfitError(
            f"The models have different responses: {labels}. "
            "Only a response and its log or square root can be compared."
        )
    return list(map(outer_inverse, responses))


def response_inverse(response: Node) -> Inverse | None:
    """For scale='response': None where there is nothing to undo."""
    inner = natural_response(response)
    # A ratio of columns is a quantity in its own right, but y/1000 would pass for y.
    lagged = any(node.tags == LAGGED for node in inner.walk())
    if inner.kind != "name" and (lagged or inner.kind != "chain" or len(columns_of(inner)) < 2):
        raise RiskfitError(
            f"scale='response' undoes log, log1p, log2, log10 and sqrt, but not "
            f"{quoted(response.label)}. Predict on the fitted scale and convert the result, "
            "which gives a typical value and not a mean unless the conversion is linear."
        )
    return outer_inverse(response)
