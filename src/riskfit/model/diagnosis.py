"""Pass over the training rows again, for each one's residual, leverage and influence."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar
from warnings import warn

import numpy as np

from riskfit.arrays import Array, Floats, Integers
from riskfit.design.counts import TABLE_ROW
from riskfit.design.feed import Job
from riskfit.design.terms.blocks import Encoded, design_reading, encode
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError
from riskfit.linalg.cross_products import CrossProducts, block_cross_products
from riskfit.linalg.whitening import Whitening
from riskfit.losses.family import bounded
from riskfit.model.new_rows import each_encoded, open_rows
from riskfit.model.record import FitRecord
from riskfit.passes.block import Block
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.runner import merged
from riskfit.solvers.solve import finish, start

Result = TypeVar("Result")

COLUMNS = ("fitted", "residual", "loo_residual", "leverage", "cooks_distance")


@dataclass(frozen=True, slots=True, eq=False)
class Diagnosed:
    """A batch's rows that were used. `rows` counts from the start of the batch.

    `loo_residual`, `leverage` and `cooks_distance` are NaN except under least squares.
    """

    encoded: Encoded
    rows: Integers
    fitted: Floats
    residual: Floats
    loo_residual: Floats
    leverage: Floats
    cooks_distance: Floats

    @property
    def table_rows(self) -> Integers:
        """`rows` or, for a table of counts, the positions in it of the rows that they repeat."""
        kept = self.encoded.evaluator.batch.kept
        return kept[TABLE_ROW][self.rows] if TABLE_ROW in kept else self.rows


def training_columns(model: FitRecord) -> list[str]:
    """The names of the columns that the fit read: its response, predictors and weights."""
    formula, weights = model.design.formula, model.inputs.weights
    return [*formula.response_uses.columns, *formula.uses.names, *filter(None, [weights])]


def training_rows_reading(model: FitRecord, job: Job) -> Reading:
    """Drops the rows that the fit dropped, for a gap in any of its columns that the table has."""
    inputs, names = model.inputs, job.table.names
    clusters = [name for name in inputs.clusters if name in names]
    reading = design_reading(model.design, inputs.na, True, inputs.weights, clusters)
    return reading.in_time(*(x if x in names else None for x in (inputs.time, inputs.series)))


def each_diagnosed(
    model: FitRecord, job: Job, function: Callable[[Diagnosed], Result]
) -> Iterator[tuple[int, Result]]:
    """Each batch's first row and the function's result. Other data is refused, at the end."""
    design, estimate, reading = model.design, model.estimate, training_rows_reading(model, job)
    scaling = estimate.predictor.scaling
    leverage = _leverage(model, job, reading)
    # Under a link, the training rows of a level with no finite effect are unseen.
    sets_aside = design.formula.family is not None

    def work(encoded: Encoded) -> tuple[int, bool, CrossProducts | None, Any]:
        size = 0 if job.table.repeated else encoded.evaluator.batch.size
        unseen = bool(encoded.averaged or (encoded.unseen and not sets_aside))
        if not encoded.block.size:
            return size, unseen, None, None
        with np.errstate(all="ignore"):
            result = function(_diagnose(model, leverage, encoded))
        return size, unseen, block_cross_products(scaling, encoded.block), result

    first, has_unseen, total = 0, False, None
    for size, unseen, products, result in each_encoded(job, design, reading, True, "missing", work):
        if products:
            total = merged(CrossProducts.merge, [total, products])
            yield first, result
        first, has_unseen = first + size, has_unseen or unseen
    if has_unseen or total is None or not estimate.checksum.matches(scaling, total):
        raise _other_data(model, total.count if total else 0)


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


def _other_data(model: FitRecord, count: int) -> RiskfitError:
    how = f"it has {count:,} usable rows, not {model.n:,}" if count != model.n else "values differ"
    return RiskfitError(
        f"This is not the data that the model was fitted to: {how}. "
        "For other rows use predict or evaluate."
    )


def augment_columns(model: FitRecord, job: Job, hold_out: Callable[[], Floats]) -> dict[str, Array]:
    """`hold_out` gives the held-out residuals, unless the table lacks a column that it needs."""

    def own(found: Diagnosed) -> tuple[Array, ...]:
        targets = found.encoded.block.predictions(np.zeros(len(found.rows))).values
        return *attrgetter("table_rows", *COLUMNS)(found), targets

    pieces = [(rows + first, *rest) for first, (rows, *rest) in each_diagnosed(model, job, own)]
    *columns, targets = map(np.concatenate, zip(*pieces, strict=True))
    held_out, family = np.full(len(targets), np.nan), model.design.formula.family
    try:
        held_out = targets - np.asarray(hold_out())
    except RiskfitError as error:
        warn(f"held_out is null, because the model cannot be fitted again. {error}", stacklevel=3)
    held_out = family.mean(bounded(held_out)) if family else held_out
    return dict(zip(("row", *COLUMNS, "held_out"), (*columns, held_out), strict=True))


def _leverage(
    model: FitRecord, job: Job, reading: Reading
) -> Callable[[Block], tuple[Floats, Floats]] | None:
    """Gives a least-squares fit's residuals and leverages. Absorbed effects are fitted again."""
    design, estimate = model.design, model.estimate
    if not estimate.is_least_squares or estimate.whitening is None:
        return None
    if not design.absorbed:
        return partial(_leverages, estimate.whitening)
    known = partial(encode, design, reading, True)
    rows = job.rows(design.layout, reading.request, lambda batch: known(batch).block)
    counted = rows.reduce(
        lambda block: [keyed_sums(codes, (), None) for codes in block.absorbed],
        lambda first, second: list(map(KeyedSums.merge, first, second)),
    )
    for found, category in zip(counted, design.absorbed, strict=True):
        if not np.array_equal(found.by_code()[:, 0], category.counts):
            raise _other_data(model, rows.count)
    curvature = finish(start(rows.held(), estimate.loss)).curvature
    assert curvature

    def diagnose(block: Block) -> tuple[Floats, Floats]:
        residuals, leverages = curvature.leverages(block)
        slack = 1e-4 * estimate.statistics.sigma + 1e-6 * estimate.predictor.scaling.response_unit
        if np.abs(residuals - estimate.predictor.residuals(block)).max() > slack:
            raise _other_data(model, model.n)
        return residuals, leverages

    return diagnose


def _leverages(whitening: Whitening, block: Block) -> tuple[Floats, Floats]:
    residuals, distances = whitening.diagnose(block)
    return residuals, distances * whitening.scaling.row_weights(block)


def _diagnose(
    model: FitRecord, diagnose: Callable[[Block], tuple[Floats, Floats]] | None, encoded: Encoded
) -> Diagnosed:
    """With leverage h, the held-out residual is r = e/(1 - h) and Cook's distance w·r²·h/(p·σ²)."""
    estimate, block = model.estimate, encoded.block
    rows = encoded.evaluator.kept(np.arange(encoded.evaluator.batch.size))
    fitted = estimate.predictor.predict(block)
    if diagnose is None:
        absent = np.full(block.size, np.nan)
        residual = estimate.predictor.residuals(block)
        if (family := model.design.formula.family) and block.observed is not None:
            fitted = family.mean(fitted)
            residual = block.observed - fitted
        return Diagnosed(encoded, rows, fitted, residual, absent, absent, absent)
    residual, leverage = diagnose(block)
    weights = 1.0 if block.weights is None else block.weights
    unidentified = leverage >= 1 - estimate.tolerance
    leverage[unidentified] = 1
    held_out = np.where(unidentified, np.nan, residual / (1 - leverage))
    parameters = model.rank + estimate.absorbed_rank
    cooks = np.square(held_out / estimate.statistics.sigma) * weights * leverage / parameters
    return Diagnosed(encoded, rows, fitted, residual, held_out, leverage, cooks)
