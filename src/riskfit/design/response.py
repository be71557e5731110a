"""The response as the kernels fit it, after any link or offset, and back in its own units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.formula.expressions import Uses, note_variable
from riskfit.design.formula.syntax import Node
from riskfit.design.terms.design import Design
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import match
from riskfit.errors import RiskfitError, listed, quoted
from riskfit.passes.block import Block
from riskfit.time.lags import LAGGED

_RATES = {"log": 1.0, "log1p": 1.0, "log2": log(2), "log10": log(10), "sqrt": 0.0}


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
    while node.kind == "call" and node.value == "I":
        node = node.parts[0]
    return node


def outer_inverse(response: Node) -> Inverse | None:
    """What undoes the outermost function, if it is a log or a square root."""
    response = _unwrapped(response)
    if response.kind != "call" or response.value not in _RATES or len(response.parts) > 1:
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
    inner, uses = natural_response(response), Uses()
    note_variable(inner, uses)
    # A ratio of columns is a quantity in its own right, but y/1000 would pass for y.
    lagged = any(node.tags == LAGGED for node in inner.walk())
    if inner.kind != "name" and (lagged or len(uses.columns) < 2 or inner.kind != "chain"):
        raise RiskfitError(
            f"scale='response' undoes log, log1p, log2, log10 and sqrt, but not "
            f"{quoted(response.label)}. Predict on the fitted scale and convert the result, "
            "which gives a typical value and not a mean unless the conversion is linear."
        )
    return outer_inverse(response)


# No exposure has a larger logarithm.
LARGEST_LOG = 100


def outcomes_as_numbers(design: Design, evaluator: Evaluator) -> Floats:
    """A response of two words as 0 for the first and 1 for the second."""
    node = design.formula.response
    column = evaluator.labels(node)
    values = match(column.labels, design.outcomes).take(column.codes, mode="wrap")
    if values.min() < 0:
        row = int(values.argmin())
        raise RiskfitError(
            f"Column {quoted(node.label)} holds {quoted(column.labels[column.codes[row]])} at "
            f"{evaluator.locate(row)}, but the model's outcomes are {listed(design.outcomes)}."
        )
    return values.astype(np.float64)


def with_target(design: Design, evaluator: Evaluator, block: Block, response: bool) -> Block:
    """The block with its offset and, if it has a response, with the kernels' target for that."""
    formula, family = design.formula, design.formula.family
    if not (formula.offsets or family):
        return block
    offsets = [evaluator.variable(node) for node in formula.offsets]
    offset = np.sum(offsets, axis=0) if offsets else None
    if offset is not None and family and family.link == "log":
        _require_logarithm(design, evaluator, offset)
    if not response:
        return replace(block, offset=offset)
    observed = target = block.values(block.response)
    if family:
        if (outside := family.outside(observed)).any():
            row = int(outside.argmax())
            label, where = quoted(formula.response.label), evaluator.locate(row)
            raise family.refusal(f"{label} is {observed[row]:g} at {where}")
        target = family.targets(observed)
    target = target if offset is None else target - offset
    if block.index is not None:
        target, own = np.zeros(len(block.response)), target
        target[block.index] = own
    return replace(block, response=target, observed=observed, offset=offset)


def _require_logarithm(design: Design, evaluator: Evaluator, offset: Floats) -> None:
    if (large := offset > LARGEST_LOG).any():
        row, label = int(large.argmax()), " + ".join(x.label for x in design.formula.offsets)
        raise RiskfitError(
            f"{quoted(label)} is {offset[row]:g} at {evaluator.locate(row)}, and the mean would be "
            "multiplied by the exponential of that. For an exposure, write offset(log(exposure)) "
            "or, under the Tweedie loss, fit the rate with the exposure as weights."
        )
