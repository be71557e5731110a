"""Score several fitted models as they are on the same rows, and pair their losses."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job, some_rows
from riskfit.design.response import common_inverses
from riskfit.design.terms.blocks import Encoded
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, quoted
from riskfit.losses import Loss
from riskfit.model.diagnosis import each_diagnosed, training_columns
from riskfit.model.evaluation import (
    converted,
    rows_to_score,
    scored_predictions,
    scoring_reading,
    shifted_rows,
)
from riskfit.model.new_rows import open_rows
from riskfit.model.prediction import scale_conversion
from riskfit.model.record import FitRecord, Inputs
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.partition import reduce_cluster_sums, require_clusters
from riskfit.passes.rows import NO_ROWS, Rows
from riskfit.passes.runner import anywhere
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
            for _ in each_diagnosed(model, own, id):
                pass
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
    readings = [scoring_reading(model, inputs) for model in models]
    scales = ["response" if inverse else "fitted" for inverse in inverses]
    conversions = list(map(scale_conversion, models, scales))
    encoders = [
        partial(shifted_rows, *own, None) for own in zip(models, readings, conversions, strict=True)
    ]
    request, task = _joint_request(readings), partial(anywhere, partial(_tally, encoders))
    layout = min((model.design.layout for model in models), key=lambda own: own.block_rows)
    for own, tested in rows_to_score(job, models, inputs):  # noqa: B007
        rows = own.rows(layout, request, partial(_together, encoders))
        if tally := job.runner.reduce(rows.feed, task, add, "Reading"):
            break
    else:
        raise RiskfitError(NO_ROWS)
    total, used = tally.pop(_READ), tally.pop(_USED, 0)
    notes = [f"Rows are left out for a level of {quoted(x)} that a fit never saw." for x in tally]
    if used < 2:
        raise RiskfitError("\n".join(["Fewer than two rows suit every model.", *notes]))
    fits = []
    for model, convert in zip(models, conversions, strict=True):
        predictor = model.estimate.predictor
        predict, scored = partial(scored_predictions, predictor), partial(converted, convert, loss)
        fits.append(as_given(predictor, predict, scored))
    rows = own.rows(layout, request, rows.prepare, used)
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


def _common(
    encoders: Sequence[Callable[[Batch], Encoded]], batch: Batch
) -> tuple[list[Encoded], Batch]:
    """Each model's coding of a batch, and the rows that all of them keep."""
    found = [encode(batch) for encode in encoders]
    kept = [own.evaluator.kept(np.arange(batch.size)) for own in found]
    return found, some_rows(batch, reduce(np.intersect1d, kept))


def _tally(encoders: Sequence[Callable[[Batch], Encoded]], batch: Batch) -> Counter[str]:
    """Counts of the rows, and an entry for each column that has an unseen level."""
    found, common = _common(encoders, batch)
    tally = Counter({_READ: batch.size, _USED: common.size})
    return tally + Counter(name for own in found for name in own.unseen)


def _together(encoders: Sequence[Callable[[Batch], Encoded]], batch: Batch) -> Block:
    found, common = _common(encoders, batch)
    if common.size < batch.size:
        found = [encode(common) for encode in encoders]
    first, blocks = found[0].block, [own.block for own in found]
    return Together(
        first.size, (), first.response, weights=first.weights, keys=first.keys, members=blocks
    )


def _ones(block: Block) -> Floats:
    return np.ones((1, block.size))
