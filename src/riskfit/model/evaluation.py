"""A fitted model's risk on rows that it has not seen."""

from collections import deque
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.terms.blocks import design_reading, encode
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, quoted
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Loss
from riskfit.model.new_rows import each_encoded
from riskfit.model.prediction import Conversion
from riskfit.passes.block import Block
from riskfit.passes.rows import CHANGED
from riskfit.risk.estimate import Risk
from riskfit.risk.scoring import held_out_risk
from riskfit.tables.batch import Batch

if TYPE_CHECKING:
    from riskfit.model.model import Model


class _UnseenLevel(Exception):
    """Ends a pass, so that another can count every unseen level for the message."""


def evaluate(
    model: "Model", job: Job, loss: Loss, convert: Conversion, refuse_unseen: bool, weighted: bool
) -> Risk:
    design, inputs, names = model.design, model.inputs, job.table.names
    weights = inputs.weights if weighted else None
    if weights is not None and weights not in names:
        raise RiskfitError(
            f"The model was fitted with the weights {quoted(weights)}, which these rows lack. "
            "Add them, or pass weighted=False to count every row once."
        )
    cluster = inputs.cluster if inputs.cluster in names else None
    reading = design_reading(design, inputs.na, True, weights, cluster)
    rows = job.rows(design.layout, reading.request, partial(_block, design, reading, refuse_unseen))
    scores = partial(_scores, loss, model.estimate.predictor, convert)
    try:
        return held_out_risk(rows, loss, scores, cluster is not None)
    except _UnseenLevel:
        deque(each_encoded(job, design, reading, True, True, id), maxlen=0)
        raise RiskfitError(CHANGED) from None


def _block(design: Design, reading: Reading, refuse_unseen: bool, batch: Batch) -> Block:
    encoded = encode(design, reading, True, batch)
    if encoded.unseen and refuse_unseen:
        raise _UnseenLevel
    return encoded.block


def _scores(
    loss: Loss, predictor: Predictor, convert: Conversion, block: Block
) -> tuple[Floats, float]:
    response, residuals = convert.converted(
        block.values(block.response), predictor.residuals(block)
    )
    with np.errstate(over="ignore"):
        return loss.scores(residuals, response)
