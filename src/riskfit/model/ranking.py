"""Score several fitted models as they are on the same rows, and pair their losses."""

from collections import Counter, deque
from collections.abc import Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.design.feed import Job, some_rows
from riskfit.design.response import common_inverses
from riskfit.design.terms.blocks import Encoded
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, quoted
from riskfit.losses import Loss
from riskfit.model.diagnosis import each_diagnosed, training_columns
from riskfit.model.evaluation import Scorer, predictions_of, rows_to_score, scoring_reading
from riskfit.model.new_rows import open_rows
from riskfit.model.prediction import scale_conversion
from riskfit.model.record import FitRecord, Inputs
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.partition import reduce_cluster_sums, require_clusters
from riskfit.passes.rows import Rows
from riskfit.risk.differences import (
    ComparedFit,
    Differences,
    Together,
    as_given,
    paired_differences,
)
from riskfit.tables.batch import Batch, Request
from riskfit.time.periods import find_periods
from riskfit.time.timeline import forward_differences

_READ, _USED = "\0read", "\0used"


def was_fitted_to(model: FitRecord, job: Job) -> bool:
    """Whether the job's table is the model's training data."""
    wanted = training_columns(model)
    if not set(model.design.formula.sources(wanted)) <= set(job.table.names):
        return False
    try:
        with open_rows(model, job.table, wanted, client=job.runner.client, periods=True) as own:
            deque(each_diagnosed(model, own, id), 0)
    except RiskfitError:
        return False
    return True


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
