"""The risk of any model's held-out predictions."""

from dataclasses import replace
from functools import partial
from typing import Any

from riskfit.design.feed import open_job
from riskfit.design.formula.expansion import read_formula
from riskfit.design.survey.learning import learn_designs
from riskfit.fitting.preparation import training_reading
from riskfit.losses import Loss, Predictions, as_loss
from riskfit.model.matrices import named_columns, vector
from riskfit.model.record import Inputs
from riskfit.passes.block import Block
from riskfit.risk.estimate import Risk
from riskfit.risk.scoring import new_rows_risk


def assess(
    y: Any, predictions: Any, *, loss: object = "squared", weights: Any = None, cluster: Any = None
) -> Risk:
    """The mean loss of predictions for rows that they were not fitted to, with its interval.

    Args:
        y: The responses. A row with a missing value is left out, and counted.
        predictions: Any model's prediction for each. Under `logistic`, the probability of yes:
            of two words, the one that `fit` would count as yes.
        loss: As for `fit`.
        weights: A weight for each row.
        cluster: A label for each row's group, if the rows of a group are not independent.

    Returns:
        A `Risk`, with an `estimate` and its `interval()`.

    Example:
        >>> riskfit.assess([1, 2, 5, 8], [2, 2, 4, 6], loss="absolute").estimate
        1.0
    """
    scored = as_loss(loss)
    extra = {"weights": weights, "cluster": cluster}
    given = {"y": y, "predictions": predictions} | {k: v for k, v in extra.items() if v is not None}
    columns = named_columns(list(given), [vector(*pair) for pair in given.items()])
    inputs = Inputs(None if weights is None else "weights", None if cluster is None else "cluster")
    formulas = [read_formula("y ~ 0 + I(predictions)").under(scored)]
    with open_job(columns, (), inputs.encoding) as job:
        learned = learn_designs(job, formulas, training_reading(formulas, inputs))
        rows = learned.rows(job, learned.designs[0])
        risk, survey = new_rows_risk(rows, scored, partial(_predictions, scored)), learned.survey
    return replace(risk, dropped=survey.rows - survey.used, dropped_causes=survey.causes())


def _predictions(loss: Loss, block: Block) -> Predictions:
    response = block.values(block.response) if block.observed is None else block.observed
    return loss.predictions(response, block.values(block.dense[0]))
