"""Score fitted models as they are on new rows: one's risk, or the differences of several."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial, reduce
from math import isclose
from operator import add, attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.design.feed import Job, some_rows
from riskfit.design.response import common_inverses
from riskfit.design.survey.survey import Survey
from riskfit.design.terms.blocks import Encoded, Unseen, design_reading
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, counted, quoted
from riskfit.losses import Loss, Predictions, as_loss
from riskfit.model.new_rows import add_unseen, encode_new, open_rows, require_seen, unseen_rule
from riskfit.model.prediction import Conversion, scale_conversion
from riskfit.model.record import FitRecord, Inputs
from riskfit.model.unseen_levels import LinearPredictor
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.partition import reduce_cluster_sums, require_clusters
from riskfit.passes.rows import NO_ROWS, Rows
from riskfit.passes.runner import merge_each, merged
from riskfit.risk.differences import (
    ComparedFit,
    Differences,
    Together,
    as_given,
    paired_differences,
)
from riskfit.risk.estimate import Risk
from riskfit.risk.moments import LossMoments
from riskfit.risk.scoring import Predict, block_losses, new_rows_risk
from riskfit.tables.batch import Batch, Request
from riskfit.time.clock import ORIGIN, Clock
from riskfit.time.periods import find_periods
from riskfit.time.reading import after_origin
from riskfit.time.timeline import forward_differences, later_rows_risk

Summary = TypeVar("Summary")

_READ, _USED = "\0read", "\0used"
EARLIER_ROWS = "Give the earlier rows too, which supply the lags."


def evaluate(
    model: FitRecord,
    table: Any,
    loss: object = None,
    unseen: str | None = None,
    scale: str = "fitted",
    weighted: bool = True,
    encoding: str | None = None,
    client: Any = None,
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
    weights = model.inputs.weights if weighted else None
    with open_rows(model, table, wanted, encoding, client, periods=True) as job:
        if weights is not None and weights not in job.table.names:
            raise RiskfitError(
                f"The model was fitted with the weights {quoted(weights)}, which these rows lack. "
                "Add them, or pass weighted=False to count every row once."
            )
        inputs = as_present(replace(model.inputs, weights=weights), job.table.names)
        return _risk(Scorer(model, scoring_reading(model, inputs), convert, unseen), job, scored)


@dataclass(frozen=True, slots=True, eq=False)
class _Predicted(Block):
    """A block with its predictions."""

    own: Predictions | None = None


predictions_of: Predict = attrgetter("own")


class Scorer(NamedTuple):
    """Reads rows with their responses, and predicts them. `rule` is the value of `unseen`."""

    model: FitRecord
    reading: Reading
    convert: Conversion
    rule: str | None

    def encode(self, batch: Batch) -> Encoded:
        return encode_new(self.model.design, self.reading, True, self.rule, batch)

    def predicted(self, encoded: Encoded) -> Block:
        """The block, with `predictions_of` it that are ready for the conversion to score."""
        if not (block := encoded.block).size:
            return block
        own = self.convert.unconverted(LinearPredictor(self.model, encoded))
        return _Predicted(**{x.name: getattr(block, x.name) for x in fields(Block)}, own=own)


def _risk(scorer: Scorer, job: Job, loss: Loss) -> Risk:
    model, reading, convert, rule = scorer
    design, scaling = model.design, model.estimate.predictor.scaling

    def predict(block: Block) -> Predictions:
        return convert.scored(loss, predictions_of(block))

    def tally(batch: Batch, _: object) -> tuple[LossMoments | None, Survey, Unseen, Integers]:
        """The losses, the rows left out, and the counts of rows averaged and filled."""
        encoded = scorer.encode(batch)
        block, evaluator = scorer.predicted(encoded), encoded.evaluator
        moments = block_losses(loss, scaling, predict, block) if block.size else None
        unusable = reading.unusable(evaluator, reading.request.columns)
        missing = {name: int(rows.sum()) for name, rows in unusable.items()}
        gaps = [*map(evaluator.gaps, reading.fills)]
        gaps += [batch.keys[name] == 0 for name in reading.filled_keys]
        filled = [evaluator.kept(rows) for rows in gaps if rows is not None]
        averaged = list(LinearPredictor(model, encoded).unseen.values())
        counts = np.array([np.any(masks, axis=0).sum() for masks in (averaged, filled)])
        return moments, Survey(batch.size, block.size, +Counter(missing)), encoded.unseen, counts

    merge = merge_each(lambda *both: merged(LossMoments.merge, both), Survey.merge, add_unseen, add)

    def scored(own: Job) -> Any:
        feed = own.feed(reading.request, design.layout.block_rows)
        return job.runner.reduce(feed, tally, merge, "Scoring")

    job, tested, total = rows_to_score(job, [model], model.inputs.clock, scored)
    moments, survey, unseen, counts = total
    if rule in (None, "error"):
        require_seen(unseen)
    new = [
        f"{rows.total():,} with a level of {quoted(name)} that the fit never saw"
        for name, rows in unseen.items()
    ]
    dropped, causes = survey.rows - survey.used, ", ".join(filter(None, [survey.causes(), *new]))
    if moments is None:
        advice = f" {EARLIER_ROWS}" * bool(design.formula.lags)
        raise RiskfitError(f"{NO_ROWS} Dropped {counted(dropped, 'row')}: {causes}.{advice}")
    rows = job.rows(design.layout, reading.request, lambda x: scorer.predicted(scorer.encode(x)))
    if reading.time is None:
        risk = new_rows_risk(rows, loss, predict, moments)
    else:
        risk = later_rows_risk(rows, loss, predict)
    if risk.n == model.n and isclose(risk.estimate, model.risk.training):
        risk = replace(risk, on_training=risk.held_out)
    risk = replace(risk, averaged=int(counts[0]), filled=int(counts[1]))
    return replace(risk, dropped=dropped, dropped_causes=causes, tested=tested)


def as_present(inputs: Inputs, names: Collection[str]) -> Inputs:
    """Without the cluster or the time, if a table lacks that column."""
    cluster, time = (name if name in names else None for name in (inputs.cluster, inputs.time))
    return replace(inputs, cluster=cluster, second_cluster=None, time=time)


def scoring_reading(model: FitRecord, inputs: Inputs) -> Reading:
    reading = design_reading(model.design, inputs.na, True, inputs.weights, inputs.clusters)
    return reading.in_time(inputs.time, None)


def rows_to_score(
    job: Job,
    models: Sequence[FitRecord],
    clock: Clock | None,
    summarise: Callable[[Job], Summary | None],
) -> tuple[Job, str, Summary]:
    """The rows, their words and their summary. Training rows may be there only to supply lags."""
    choices = [(job, "")]
    if clock and any(model.design.formula.lags and model.risk.n for model in models):
        since = f"predicting the rows after {clock.spelled(ORIGIN)}, where the training rows end"
        choices.insert(0, (after_origin(job, clock), since))
    for own, tested in choices:
        if summary := summarise(own):
            return own, tested, summary
    raise RiskfitError(NO_ROWS)


def differences_as_fitted(
    job: Job, models: Sequence[FitRecord], inputs: Inputs, loss: Loss
) -> tuple[Differences, float, int, list[str]]:
    """The differences, their degrees of freedom, the rows left out, and remarks.

    The job has any periods and lags. A row is scored if every model's `predict` answers it.
    """
    inverses = common_inverses([model.design.formula.response for model in models])
    scales = ["response" if inverse else "fitted" for inverse in inverses]
    scorers = [
        Scorer(model, scoring_reading(model, inputs), scale_conversion(model, scale), None)
        for model, scale in zip(models, scales, strict=True)
    ]
    request = _joint_request([own.reading for own in scorers])
    layout = min((model.design.layout for model in models), key=lambda own: own.block_rows)

    def count(own: Job) -> Counter[str] | None:
        feed = own.feed(request, layout.block_rows)
        return own.runner.reduce(feed, partial(_tally, scorers), add, "Reading")

    job, tested, tally = rows_to_score(job, models, inputs.clock, count)
    total, used = tally.pop(_READ), tally.pop(_USED, 0)
    notes = [f"Rows are left out for a level of {quoted(x)} that a fit never saw." for x in tally]
    if used < 2:
        raise RiskfitError("\n".join(["Fewer than two rows suit every model.", *notes]))
    fits = [
        as_given(own.model.estimate.predictor, predictions_of, partial(own.convert.scored, loss))
        for own in scorers
    ]
    rows = job.rows(layout, request, partial(_together, scorers), used)
    if inputs.time is not None:
        periods = find_periods(rows)
        found, degrees = forward_differences(rows, fits, loss, periods, periods.count)
    else:
        found, degrees = fixed_differences(rows, fits, loss, inputs.cluster is not None)
    return found, max(degrees, 1), total - used, notes + [f"Tested by {tested}."] * bool(tested)


def fixed_differences(
    rows: Rows, fits: Sequence[ComparedFit], loss: Loss, clustered: bool
) -> tuple[Differences, int]:
    """Those of predictions that owe nothing to these rows, and their degrees of freedom."""
    clusters = None
    if clustered:
        require_clusters(clusters := reduce_cluster_sums(rows, CLUSTER, _ones, 1, np.size, add))
    return paired_differences(rows, fits, loss, clusters), (clusters or rows.count) - 1


def _joint_request(readings: Sequence[Reading]) -> Request:
    columns, labels, keys, labelled, verbatim = (
        tuple(dict.fromkeys(name for own in readings for name in getattr(own.request, role)))
        for role in ("columns", "labels", "keys", "labelled", "verbatim")
    )
    as_text = frozenset(labels).difference(*(own.numeric for own in readings))
    return Request(columns, as_text, keys, readings[0].request.na, (), labelled, verbatim)


def _common(scorers: Sequence[Scorer], batch: Batch) -> tuple[list[Encoded], Integers]:
    """Each model's coding of a batch, and the rows that all of them keep."""
    found = [own.encode(batch) for own in scorers]
    return found, reduce(np.intersect1d, [x.evaluator.kept(np.arange(batch.size)) for x in found])


def _tally(scorers: Sequence[Scorer], batch: Batch, _: object) -> Counter[str]:
    """Counts of the rows, and an entry for each column that has an unseen level."""
    found, common = _common(scorers, batch)
    tally = Counter({_READ: batch.size, _USED: len(common)})
    return tally + Counter(name for own in found for name in own.unseen)


def _together(scorers: Sequence[Scorer], batch: Batch) -> Block:
    found, common = _common(scorers, batch)
    if len(common) < batch.size:
        found = [own.encode(some_rows(batch, common)) for own in scorers]
    first, blocks = found[0].block, list(map(Scorer.predicted, scorers, found))
    return Together(
        first.size, (), first.response, weights=first.weights, keys=first.keys, members=blocks
    )


def _ones(block: Block) -> Floats:
    return np.ones((1, block.size))
