"""Read rows for a fitted model: in order, with its levels, and with unseen ones counted."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from riskfit.design.counts import written_out
from riskfit.design.feed import Job, open_job
from riskfit.design.terms.blocks import Encoded, Unseen, encode
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.design.time.steps import clock_for
from riskfit.design.time.timing import in_time
from riskfit.errors import RiskfitError, checked_choice, counted, listed, quoted
from riskfit.model.matrices import default_names, frame_names, matrix_columns, named_columns, vector
from riskfit.model.record import FitRecord
from riskfit.passes.runner import anywhere
from riskfit.tables.batch import Batch

Result = TypeVar("Result")

# Past this many distinct labels, unseen ones are counted as rows only.
MOST_UNSEEN = 1000
RULES = ("error", "missing", "average")


def unseen_rule(unseen: str | None, choices: tuple[str, ...] = RULES) -> str | None:
    return None if unseen is None else checked_choice("unseen", unseen, choices)


def encode_new(
    design: Design, reading: Reading, response: bool, rule: str | None, batch: Batch
) -> Encoded:
    """`encode`, under a value of `unseen`."""
    return encode(design, reading, response, batch, rule == "average", "none" if rule else "new")


def as_table(model: FitRecord, data: Any, y: Any = None) -> Any:
    """For a model of arrays, turn X, (X, y) or (X, y, weights) into named columns."""
    if not model.inputs.from_arrays:
        if y is not None:
            raise RiskfitError("This model reads its response from the table, so give no y.")
        return data
    if isinstance(data, str | PathLike | Mapping) or hasattr(data, "batches"):
        return data
    formula, matrix, rest = model.design.formula, data, [] if y is None else [y]
    if isinstance(data, tuple) and len(data) in (2, 3) and y is None:
        matrix, *rest = data
    if rest[1:] and model.inputs.weights is None:
        raise RiskfitError("The fit had no weights. For a weighted risk, use riskfit.assess.")
    names, own = formula.others, frame_names(matrix)
    if own and (names != default_names(len(names)) or set(names) <= set(own)):
        if not rest:
            return matrix
        names = own
    columns = matrix_columns(matrix)
    if len(columns) != len(names):
        raise RiskfitError(
            f"X has {counted(len(columns), 'column')}, but the model was fitted to {len(names):,}."
        )
    if not names:
        # A column that nothing reads, to carry the number of rows.
        names, columns = ("",), [np.broadcast_to(0.0, len(matrix))]
    extra = [formula.response.value, model.inputs.weights or "weights"][: len(rest)]
    return named_columns([*names, *extra], [*columns, *map(vector, extra, rest)])


@contextmanager
def open_rows(
    model: FitRecord,
    table: Any,
    wanted: Collection[str],
    encoding: str | None = None,
    client: Any = None,
    periods: bool = False,
    repeated: bool = True,
) -> Iterator[Job]:
    """Open a table, with any lags among the `wanted` columns, and its `periods` if it has any.

    A row is `repeated` by the fit's counts, if the table has them.
    """
    formula, inputs = model.design.formula, model.inputs
    lagged = not formula.lags.keys().isdisjoint(wanted)
    timing = [name for name in (inputs.time, inputs.series) if lagged and name is not None]
    wanted = [*formula.sources(wanted), *timing]
    with open_job(table, wanted, encoding or inputs.encoding, client=client) as job:
        job = written_out(job, [formula], inputs.counts) if repeated else job
        time, clock = inputs.time, inputs.clock
        if clock and time is not None and time in job.table.names and (lagged or periods):
            clock = clock_for(job, time, inputs.na, clock)
            yield in_time(job, [formula] * lagged, clock, time, inputs.series)
        else:
            yield job


def each_encoded(
    job: Job,
    design: Design,
    reading: Reading,
    response: bool,
    rule: str | None,
    function: Callable[[Encoded], Result],
) -> Iterator[Result]:
    """Encode each batch of new rows, and yield the function's result for it.

    `rule` is the value of `unseen`. A refusal waits until all rows are counted.
    """
    unseen: Unseen = {}
    feed = job.feed(reading.request, design.layout.block_rows)

    def task(batch: Batch) -> tuple[Unseen, Result]:
        encoded = encode_new(design, reading, response, rule, batch)
        return encoded.unseen, function(encoded)

    for found, result in job.runner.each(feed, partial(anywhere, task), "Predicting"):
        if rule in (None, "error"):
            add_unseen(unseen, found)
        if not unseen:
            yield result
    require_seen(unseen)


def require_seen(unseen: Unseen) -> None:
    if unseen:
        raise RiskfitError(
            " ".join(
                f"Column {quoted(name)} has {counted(counts.total(), 'row')} with a level that "
                f"the fit never saw: {listed(label for label in counts if label)}."
                for name, counts in unseen.items()
            )
            + " If it is a known level in another case or spacing, respell it. A new one gets the "
            "mean effect with unseen='average', and no prediction with unseen='missing' (on the "
            "command line, --unseen)."
        )


def add_unseen(unseen: Unseen, more: Unseen) -> None:
    for name, counts in more.items():
        total = unseen.setdefault(name, Counter())
        for label, count in counts.items():
            total[label if label in total or len(total) < MOST_UNSEEN else ""] += count
