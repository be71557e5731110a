"""Learn the means that fill the predictors' gaps."""

from functools import partial

import numpy as np

from riskfit.design.feed import Job
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.statistics import Spread, spread_of
from riskfit.passes.runner import anywhere
from riskfit.tables.batch import Batch, Numbers


def learn_fills(job: Job, reading: Reading) -> dict[str, float]:
    """Each filled column's unweighted mean over the rows used, or 0 if it has no numbers."""
    task = partial(anywhere, partial(_spreads, reading))
    found = job.runner.reduce(job.feed(reading.request), task, _merge, "Reading") or {}
    return {name: found[name].mean if name in found else 0.0 for name in reading.fills}


def _spreads(reading: Reading, batch: Batch) -> dict[str, Spread]:
    evaluator = Evaluator(batch, reading.request.na, reading.numeric)
    # The means are not known yet, so only gaps that always drop a row count here.
    required = (name for name in reading.request.columns if name not in reading.optional)
    dropped = [*map(evaluator.gaps, required), *(keys == 0 for keys in batch.keys.values())]
    if reading.weights is not None:
        dropped.append(evaluator.raw(reading.weights) == 0)
    evaluator.keep(dropped)
    found = {}
    for name in reading.fills:
        if isinstance(evaluator.columns[name], Numbers):
            values = evaluator.numbers(name)
            if len(values := values[np.isfinite(values)]):
                found[name] = spread_of(values)
    return found


def _merge(first: dict[str, Spread], second: dict[str, Spread]) -> dict[str, Spread]:
    return first | {
        name: own.merge(first[name]) if name in first else own for name, own in second.items()
    }
