"""A fitted model's risk on rows that it has not seen."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from math import isclose
from typing import Any

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.design.feed import Job
from riskfit.design.survey.survey import Survey
from riskfit.design.terms.blocks import Encoded, Unseen, design_reading
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, counted, quoted
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Loss, Predictions, as_loss
from riskfit.losses.family import bounded
from riskfit.model.mixture import level_means
from riskfit.model.new_rows import add_unseen, encode_new, open_rows, require_seen, unseen_rule
from riskfit.model.prediction import Conversion, scale_conversion
from riskfit.model.record import FitRecord, Inputs
from riskfit.model.unseen_levels import average_shift
from riskfit.passes.block import Block
from riskfit.passes.rows import NO_ROWS
from riskfit.passes.runner import anywhere, merged
from riskfit.risk.estimate import Risk
from riskfit.risk.moments import LossMoments
from riskfit.risk.scoring import Predict, block_losses, new_rows_risk
from riskfit.tables.batch import Batch
from riskfit.time.clock import ORIGIN
from riskfit.time.reading import after_origin
from riskfit.time.timeline import later_rows_risk


@dataclass(slots=True)
class _Scored:
    """The losses of some rows, if any could be scored, and counts of the rows left out."""

    moments: LossMoments | None
    survey: Survey
    unseen: Unseen
    averaged: int
    filled: int

    def merge(self, other: "_Scored") -> "_Scored":
        self.moments = merged(LossMoments.merge, [self.moments, other.moments])
        self.survey.merge(other.survey)
        add_unseen(self.unseen, other.unseen)
        self.averaged += other.averaged
        self.filled += other.filled
        return self

    def causes(self) -> str:
        unseen = (
            f"{counts.total():,} with a level of {quoted(name)} that the fit never saw"
            for name, counts in self.unseen.items()
        )
        return ", ".join(filter(None, [self.survey.causes(), *unseen]))


def evaluate(
    model: FitRecord,
    table: Any,
    loss: object,
    unseen: str | None,
    scale: str,
    weighted: bool,
    encoding: str | None,
    client: Any,
) -> Risk:
    """`Model.evaluate`, on a table of named columns."""
    scored, formula = model.loss if loss is None else as_loss(loss), model.design.formula
    convert, unseen = scale_conversion(model, scale), unseen_rule(unseen)
    if formula.family and not convert.family:
        raise RiskfitError("A risk is on the response's scale, not the link's. Leave scale out.")
    if convert.inverse and loss is None and not scored.unitless:
        raise RiskfitError(
            f"The loss {quoted(scored.text)} is in the fitted scale's units. "
            "With scale='response', give a loss in the response's."
        )
    wanted = [*formula.response_uses.columns, *formula.uses.names]
    with open_rows(model, table, wanted, encoding, client, periods=True) as job:
        return _risk(model, job, scored, convert, unseen, weighted)


def _risk(
    model: FitRecord, job: Job, loss: Loss, convert: Conversion, unseen: str | None, weighted: bool
) -> Risk:
    design, inputs, names = model.design, model.inputs, job.table.names
    weights = inputs.weights if weighted else None
    if weights is not None and weights not in names:
        raise RiskfitError(
            f"The model was fitted with the weights {quoted(weights)}, which these rows lack. "
            "Add them, or pass weighted=False to count every row once."
        )
    inputs = as_present(replace(inputs, weights=weights), names)
    reading = scoring_reading(model, inputs)
    prepare = partial(shifted_rows, model, reading, convert, unseen)
    predict = partial(_predictions, loss, model.estimate.predictor, convert)
    task = partial(_score_batch, prepare, reading, loss, model.estimate.predictor.scaling, predict)
    for own, tested in rows_to_score(job, [model], inputs):  # noqa: B007
        rows = own.rows(design.layout, reading.request, partial(_block, prepare))
        total = job.runner.reduce(rows.feed, partial(anywhere, task), _Scored.merge, "Scoring")
        if total is not None and total.survey.rows:
            break
    else:
        raise RiskfitError(NO_ROWS)
    if unseen in (None, "error"):
        require_seen(total.unseen)
    dropped = total.survey.rows - total.survey.used
    if total.moments is None:
        advice = " Give the earlier rows too, which supply the lags." * bool(design.formula.lags)
        causes = f"Dropped {counted(dropped, 'row')}: {total.causes()}."
        raise RiskfitError(f"{NO_ROWS} {causes}{advice}")
    risk = (
        new_rows_risk(rows, loss, predict, total.moments)
        if inputs.time is None
        else later_rows_risk(rows, loss, predict)
    )
    fitted = model.estimate
    if risk.n == fitted.checksum.count and isclose(risk.estimate, fitted.risk.training):
        risk = replace(risk, on_training=risk.held_out)
    risk = replace(risk, averaged=total.averaged, filled=total.filled)
    return replace(risk, dropped=dropped, dropped_causes=total.causes(), tested=tested)


def as_present(inputs: Inputs, names: Collection[str]) -> Inputs:
    """Without the cluster or the time, if a table lacks that column."""
    cluster, time = (name if name in names else None for name in (inputs.cluster, inputs.time))
    return replace(inputs, cluster=cluster, second_cluster=None, time=time)


def scoring_reading(model: FitRecord, inputs: Inputs) -> Reading:
    reading = design_reading(model.design, inputs.na, True, inputs.weights, inputs.clusters)
    return reading.in_time(inputs.time, None)


def rows_to_score(
    job: Job, models: Sequence[FitRecord], inputs: Inputs
) -> Iterator[tuple[Job, str]]:
    """The choices in turn, with their words. Training rows may be there only to supply lags."""
    clock = inputs.clock
    if clock and any(model.design.formula.lags and model.estimate.risk.n for model in models):
        since = f"predicting the rows after {clock.spelled(ORIGIN)}, where the training rows end"
        yield after_origin(job, clock), since
    yield job, ""


@dataclass(frozen=True, slots=True, eq=False)
class _Shifted(Block):
    """A block with what its unseen levels add to its linear predictors.

    Where a log or root is to be undone, the rows with such levels have `means` of their own.
    """

    shift: Floats | float = 0.0
    means: tuple[Integers, Floats] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class _Averaged(Predictions):
    """Predictions with their block's `means`."""

    means: tuple[Integers, Floats] | None = None


def shifted_rows(
    model: FitRecord,
    reading: Reading,
    convert: Conversion,
    unseen: str | None,
    batch: Batch,
    response: bool = True,
) -> Encoded:
    """New rows, whose block is ready for `scored_predictions`."""
    encoded = encode_new(model.design, reading, response, unseen, batch)
    block, shift, means = encoded.block, average_shift(model, encoded), None
    if convert.curved_mean:
        rows, values = level_means(model, reading, encoded, convert.centres)
        if len(rows) and convert.family:
            shift = shift + np.zeros(block.size)
            with np.errstate(divide="ignore"):
                linear = bounded(convert.family.linear(values.clip(*convert.family.ends)))
            shift[rows] = linear - model.estimate.predictor.predict(block)[rows]
        elif len(rows):
            means = rows, values
    own = {field.name: getattr(block, field.name) for field in fields(Block)}
    return replace(encoded, block=_Shifted(**own, shift=shift, means=means))


def _block(prepare: Callable[[Batch], Encoded], batch: Batch) -> Block:
    return prepare(batch).block


def _score_batch(
    prepare: Callable[[Batch], Encoded],
    reading: Reading,
    loss: Loss,
    scaling: Scaling,
    predict: Predict,
    batch: Batch,
) -> _Scored:
    encoded = prepare(batch)
    block, missing = encoded.block, Counter[str]()
    if block.size < batch.size:
        unusable = reading.unusable(encoded.evaluator, reading.request.columns)
        missing.update({name: int(np.count_nonzero(rows)) for name, rows in unusable.items()})
    moments = block_losses(loss, scaling, predict, block) if block.size else None
    evaluator, keys = encoded.evaluator, batch.keys
    gaps = [*map(evaluator.gaps, reading.fills), *(keys[x] == 0 for x in reading.filled_keys)]
    filled = [evaluator.kept(rows) for rows in gaps if rows is not None]
    averaged = [*encoded.averaged.values(), *(codes < 0 for codes in block.absorbed)]
    counts = (int(np.any(masks, axis=0).sum()) for masks in (averaged, filled))
    return _Scored(moments, Survey(batch.size, block.size, +missing), encoded.unseen, *counts)


def scored_predictions(predictor: Predictor, block: Block) -> Predictions:
    """On the fitted scale, from which `converted` takes them."""
    own = block.predictions(predictor.residuals(block) - getattr(block, "shift", 0.0))
    means = getattr(block, "means", None)
    return _Averaged(own.response, own.residuals, own.targets, own.offset, means)


def converted(convert: Conversion, loss: Loss, predictions: Predictions) -> Predictions:
    return convert.scored(loss, predictions, getattr(predictions, "means", None))


def _predictions(
    loss: Loss, predictor: Predictor, convert: Conversion, block: Block
) -> Predictions:
    return converted(convert, loss, scored_predictions(predictor, block))
