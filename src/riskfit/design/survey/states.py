"""Learn the states of a formula's transforms, and the means that fill gaps, in shared passes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job
from riskfit.design.formula.expressions import Uses, note_variable
from riskfit.design.formula.syntax import Node, arguments
from riskfit.design.terms import transforms
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.statistics import Spread, spread_of
from riskfit.passes.rows import NO_ROWS
from riskfit.passes.runner import Merge, anywhere, merge_each, merged
from riskfit.tables.batch import Batch, Numbers


@dataclass(eq=False)
class _NeedsPassError(Exception):
    """A transform has asked for a summary of its argument that no pass has made yet."""

    summarise: Callable[[Floats], Any]
    merge: Merge[Any]


def learn_states(
    job: Job, reading: Reading, calls: Mapping[str, Node]
) -> dict[str, transforms.State]:
    """Each call's state, by its key.

    A transform asks for one summary after another. It is run afresh on those that it has been
    given until it asks for a new one, and one pass then answers every transform that is waiting.
    """
    uses = {key: Uses() for key in calls}
    for key, call in calls.items():
        note_variable(call, uses[key])
    states: dict[str, transforms.State] = {}
    answers: dict[str, list[Any]] = {key: [] for key in calls}
    while True:
        waiting, summaries, merges = [], [], []
        for key, call in calls.items():
            # A call that holds others waits for their states.
            if uses[key].learned.keys() - states.keys() != {key}:
                continue
            try:
                states[key] = transforms.learn(call, partial(_next_answer, iter(answers[key])))
            except _NeedsPassError as need:
                argument = arguments(call)["x"]
                waiting.append((key, argument))
                summaries.append(partial(_summary, argument, uses[key], need.summarise))
                merges.append(partial(_merge, need.merge))
        if not waiting:
            return {key: states[key] for key in calls}
        task = partial(anywhere, partial(_summaries, summaries, reading, dict(states)))
        feed = job.feed(reading.request)
        totals = job.runner.reduce(feed, task, merge_each(*merges), "Learning transforms")
        for (key, argument), total in zip(waiting, totals or [None] * len(waiting), strict=True):
            if total is None:
                raise argument.error(f"{NO_ROWS} This has no values.")
            answers[key].append(total)


def _next_answer(
    answers: Iterator[Any], summarise: Callable[[Floats], Any], merge: Merge[Any]
) -> Any:
    if (answer := next(answers, None)) is None:
        raise _NeedsPassError(summarise, merge)
    return answer


def _merge(merge: Merge[Any], first: Any, second: Any) -> Any:
    return merged(merge, (first, second))


def _summaries(
    summaries: Sequence[Callable[..., Any]],
    reading: Reading,
    states: Mapping[str, transforms.State],
    batch: Batch,
) -> tuple[Any, ...]:
    return tuple(summary(reading, states, batch) for summary in summaries)


def _summary(
    argument: Node,
    uses: Uses,
    summarise: Callable[[Floats], Any],
    reading: Reading,
    states: Mapping[str, transforms.State],
    batch: Batch,
) -> Any:
    """Of the argument, wherever its own columns have values; None if that is nowhere."""
    evaluator = Evaluator(batch, reading.request.na, uses.numbers, states)
    if uses.conditional and argument.kind != "name":
        evaluator.keep(evaluator.lacking(argument).values())
    else:
        evaluator.keep(map(evaluator.gaps, uses.columns))
    return summarise(evaluator.variable(argument, inner=True)) if evaluator.size else None


def learn_fills(job: Job, reading: Reading) -> dict[str, float]:
    """Each filled column's unweighted mean over the rows used, or 0 if it has no numbers."""
    task = partial(anywhere, partial(_spreads, reading))
    found = job.runner.reduce(job.feed(reading.request), task, _merge_spreads, "Reading") or {}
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


def _merge_spreads(first: dict[str, Spread], second: dict[str, Spread]) -> dict[str, Spread]:
    return first | {
        name: own.merge(first[name]) if name in first else own for name, own in second.items()
    }
