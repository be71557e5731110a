"""What the kernels fit, where that is not the response itself: it has a link, or an offset."""

from dataclasses import replace

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.terms.design import Design
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import match
from riskfit.errors import RiskfitError, listed, quoted
from riskfit.passes.block import Block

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
