"""Read rows for a fitted model, with its levels, and say which rest on little that it has seen."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from riskfit.arrays import Floats, Integers, Mask
from riskfit.design.counts import written_out
from riskfit.design.feed import Job, open_job
from riskfit.design.formula.indicators import columns_to_indicate
from riskfit.design.terms.blocks import Encoded, Unseen, encode
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, checked_choice, counted, listed, quoted
from riskfit.model import matrices
from riskfit.model.record import FitRecord
from riskfit.passes.runner import anywhere
from riskfit.tables.batch import Batch
from riskfit.time.reading import in_time
from riskfit.time.steps import clock_for

Result = TypeVar("Result")

# Past this many distinct labels, unseen ones are counted as rows only.
MOST_UNSEEN = 1000
# A level with fewer training rows than this is flagged.
THIN_LEVEL = 5
RULES = ("error", "missing", "average")


def unseen_rule(unseen: str | None, choices: tuple[str, ...] = RULES) -> str | None:
    return None if unseen is None else checked_choice("unseen", unseen, choices)


def encode_new(
    design: Design, reading: Reading, response: bool, rule: str | None, batch: Batch
) -> Encoded:
    """`encode`, under a value of `unseen`."""
    return encode(design, reading, response, batch, rule == "average", "none" if rule else "new")


def as_table(model: FitRecord, data: Any, y: Any = None) -> Any:
    """For a model of arrays, turn X, (X, y) or (X, y, weights) into named columns.

    For any model, do so with a dict of one row's values, or a list of such dicts.
    """
    formula = model.design.formula
    data = matrices.rows_as_columns(data, formula.sources(formula.uses.names))
    if not model.inputs.from_arrays:
        if y is not None:
            raise RiskfitError("This model reads its response from the table, so give no y.")
        return data
    if isinstance(data, str | PathLike | Mapping) or hasattr(data, "batches"):
        return data
    matrix, rest = data, [] if y is None else [y]
    if isinstance(data, tuple) and len(data) in (2, 3) and y is None:
        matrix, *rest = data
    if rest[1:] and model.inputs.weights is None:
        raise RiskfitError("The fit had no weights. For a weighted risk, use riskfit.assess.")
    names, own = formula.others, matrices.frame_names(matrix)
    if own and (names != matrices.default_names(len(names)) or set(names) <= set(own)):
        if not rest:
            return matrix
        names = own
    columns = matrices.matrix_columns(matrix)
    if len(columns) != len(names):
        raise RiskfitError(
            f"X has {counted(len(columns), 'column')}, but the model was fitted to {len(names):,}."
        )
    if not names:
        # A column that nothing reads, to carry the number of rows.
        names, columns = ("",), [np.broadcast_to(0.0, len(matrix))]
    extra = [formula.response.value, model.inputs.weights or "weights"][: len(rest)]
    return matrices.named_columns([*names, *extra], [*columns, *map(matrices.vector, extra, rest)])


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
            "".join(
                f"Column {quoted(name)} has {counted(counts.total(), 'row')} with a level that "
                f"the fit never saw: {listed(label for label in counts if label)}.\n"
                for name, counts in unseen.items()
            )
            + "Respell a known level. A new one gets the mean effect with unseen='average', and "
            "no prediction with unseen='missing' (--unseen)."
        )


def add_unseen(unseen: Unseen, more: Unseen) -> Unseen:
    for name, counts in more.items():
        total = unseen.setdefault(name, Counter())
        for label, count in counts.items():
            total[label if label in total or len(total) < MOST_UNSEEN else ""] += count
    return unseen


def flag_rows(
    model: FitRecord, encoded: Encoded, fitted: Floats, bounds: Floats
) -> tuple[Integers, list[str | None]]:
    """Each row's flag, as an index into a list of reasons whose first entry, None, is no flag."""
    evaluator = encoded.evaluator
    reasons: list[str | None] = [None, "a missing value or an unseen level"]
    own = np.zeros(evaluator.size, np.int64)
    for reason, rows in _doubts(model, encoded, fitted, bounds):
        if rows.any():
            own[rows & (own == 0)] = len(reasons)
            reasons.append(reason)
    positions = np.ones(evaluator.batch.size, np.int64)
    for name in model.design.formula.lags:
        if name in evaluator.columns and (gaps := evaluator.gaps(name)) is not None:
            positions[gaps & (positions == 1)] = len(reasons)
            reasons.append(f"no {name}: these rows lack that earlier value")
    positions[slice(None) if evaluator.index is None else evaluator.index] = own
    return positions, reasons


def _doubts(
    model: FitRecord, encoded: Encoded, fitted: Floats, bounds: Floats
) -> Iterator[tuple[str, Mask]]:
    """Each reason to doubt a prediction, most specific first, with the rows that it applies to."""
    design, estimate, block = model.design, model.estimate, encoded.block
    absorbed = list(zip(design.absorbed, block.absorbed, strict=False))
    unseen = [(own.label, codes < 0) for own, codes in absorbed]
    unseen += [(design.variables[i].source.label, rows) for i, rows in encoded.averaged.items()]
    for name, rows in unseen:
        yield f"an unseen level of {name}, given the mean effect", rows
    yield "too few training rows for this interval", np.asarray(~np.isfinite(bounds).all(axis=0))
    if estimate.response_kind == "binary" and not design.formula.family:
        yield "outside 0 to 1", (fitted < 0) | (fitted > 1)
    elif estimate.response_kind and not design.formula.family:
        yield "a negative count", fitted < 0
    categories = [own.node.key for own in design.variables.values() if own.levels]
    unmarked = columns_to_indicate(design.formula, design.fills, categories)
    # A forecast lies beyond the training times by design, and the risk allows for that.
    clock, trend = model.inputs.clock, model.inputs.time in model.ranges
    # An offset's coefficient is not estimated, so it holds for any exposure.
    estimated = {name for term in design.terms for name in design.columns_of(term)}
    for name, (low, high) in model.ranges.items():
        values = encoded.evaluator.numbers(name)
        if trend and clock and name == model.inputs.time:
            if name not in design.dates:
                values, (low, high) = map(clock.as_days, (values, np.array([low, high])))
            high = clock.later(high, model.inputs.horizon)
        if name in estimated:
            yield f"outside the training range of {name}", (values < low) | (values > high)
        if name in unmarked and (gaps := encoded.evaluator.gaps(name)) is not None:
            yield f"no {name}, so its training mean was used", encoded.evaluator.kept(gaps)
    for position, variable in design.variables.items():
        if variable.levels:
            thin = (np.array(variable.levels.counts) < THIN_LEVEL)[encoded.levels[position]]
            yield f"too few training rows with this {variable.source.label}", thin
    for own, codes in absorbed:
        yield f"too few training rows with this {own.label}", own.counts[codes] < THIN_LEVEL
    undetermined = estimate.checksum.undetermined(estimate.predictor.scaling, block)
    yield "a combination that the training rows lack", undetermined
    if estimate.whitening is not None and estimate.largest_distance and not trend:
        far = estimate.whitening.diagnose(block)[1] > estimate.largest_distance * (1 + 1e-6)
        yield "further from the centre than any training row", far
