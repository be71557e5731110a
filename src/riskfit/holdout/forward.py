"""Hold out later periods: each row is predicted by a fit to rows that came well before it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from operator import iadd

import numpy as np

from riskfit.arrays import Array, Floats, Integers
from riskfit.design.feed import some_rows
from riskfit.design.terms.blocks import design_reading, encode
from riskfit.design.terms.design import Design
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.holdout.base import HeldOut
from riskfit.linalg.algebra import inverse_root, solved, symmetric
from riskfit.linalg.by_fold import fold_combine, run_grams
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling, sampled_scaling
from riskfit.losses import Predictions
from riskfit.passes.block import Block
from riskfit.passes.budget import affordable
from riskfit.passes.periods import Periods, Runs, periods_of
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each
from riskfit.tables.batch import Batch

MOST_FITS = 100
# Cross-products in float64 keep nine digits of a fit up to this variance inflation.
MOST_INFLATION = 1e6


@dataclass(frozen=True, slots=True, eq=False)
class Schedule:
    """The `tested` runs of periods, each predicted by a fit to the periods up to its `cutoff`."""

    tested: Runs
    cutoffs: Integers


def make_schedule(periods: Periods, horizon: int, most_fits: int) -> Schedule:
    periods.require_horizon(horizon)
    tested = periods.runs(most_fits, periods.tested)
    return Schedule(tested, tested.starts - horizon)


@dataclass(frozen=True, slots=True, eq=False)
class Sourced(Block):
    """A block with the `batch` of its own rows, from which another design can make its columns."""

    batch: Batch | None = None


def sourced(
    prepare: Callable[[Batch], Block], design: Design, reading: Reading, batch: Batch
) -> Block:
    """The block that `prepare` makes of a batch, with the batch's usable rows attached."""
    block, request = prepare(batch), reading.request
    if block.size < batch.size:
        evaluator = Evaluator(batch, request.na, reading.numeric, design.learned, reading.fills)
        evaluator.keep(reading.unusable(evaluator, request.columns).values())
        batch = some_rows(batch, evaluator.kept(np.arange(batch.size)))
    return Sourced(**{own.name: getattr(block, own.name) for own in fields(Block)}, batch=batch)


@dataclass(frozen=True, slots=True, eq=False)
class Refit:
    """A fit to earlier rows, with the levels and transforms that it learned from them alone."""

    design: Design
    predictor: Predictor
    na: tuple[str, ...] | None

    def residuals(self, batch: Batch) -> Floats:
        """NaN for a row that it would not predict, such as one with a level that it never saw."""
        out, rows = np.full(batch.size, np.nan), np.arange(batch.size)
        for category in () if self.design.layout.pooled else self.design.absorbed:
            rows = rows[category.codes(batch)[rows] >= 0]
        if len(rows):
            reading = design_reading(self.design, self.na, True)
            encoded = encode(self.design, reading, True, some_rows(batch, rows))
            if encoded.block.size:
                out[encoded.evaluator.kept(rows)] = self.predictor.residuals(encoded.block)
        return out


@dataclass(frozen=True, slots=True, eq=False)
class RunningFits:
    """Least-squares fits in the design's own columns, as a `Predictor`'s combination for each run.

    Row 0 is for the rows that are not tested. It is NaN, and so is a fit that was not found.
    """

    scaling: Scaling
    combinations: Floats

    def has(self, run: int) -> bool:
        return not np.isnan(self.combinations[run, -1])


@dataclass(frozen=True, eq=False)
class Forward(HeldOut):
    """A run's rows are predicted by its `running` fit, or else by its refit.

    `refits` are by run, counted from 1. With any, the blocks must be `Sourced`.
    """

    tested: Runs
    running: RunningFits | None = None
    refits: Mapping[int, Refit] = field(default_factory=dict)

    def __call__(self, block: Block) -> Predictions:
        runs = self.groups(block)
        if self.running is None or not runs.any():
            residuals = np.full(block.size, np.nan)
        else:
            scaling = self.running.scaling
            table = self.running.combinations * scaling.response_unit
            residuals = fold_combine(scaling, table, block, runs)
        for run in self.refits.keys() & set(np.unique(runs).tolist()) if self.refits else ():
            assert isinstance(block, Sourced) and block.batch is not None
            rows = (runs == run).nonzero()[0]
            residuals[rows] = self.refits[run].residuals(some_rows(block.batch, rows))
        return block.predictions(residuals)

    def groups(self, block: Block) -> Array:
        return self.tested.of(periods_of(block))


@dataclass(frozen=True, eq=False)
class Constants(HeldOut):
    """Each run's rows are all given that run's value, on the scale that the kernels fit."""

    tested: Runs
    values: Floats

    def __call__(self, block: Block) -> Predictions:
        return block.predictions(block.values(block.response) - self.values[self.groups(block)])

    def groups(self, block: Block) -> Array:
        return self.tested.of(periods_of(block))


def running_fits(rows: Rows, kept: Integers, schedule: Schedule) -> RunningFits | None:
    """Every fit from one pass, by running sums of cross-products of the `kept` columns.

    A fit is left out where the earlier rows do not settle all those columns well, as when a level
    has yet to appear. The result is None where the sums would not fit in memory.
    """
    fits, width = len(schedule.cutoffs), rows.layout.width
    if not affordable(rows.runner, 32 * fits * width**2):
        return None
    scaling = rows.first(partial(sampled_scaling, rows.layout))
    summarise = partial(_grams, scaling, Runs(schedule.cutoffs + 1))
    sums = rows.reduce(summarise, merge_each(iadd, iadd), "Fitting earlier periods")
    grams, counts = symmetric(sums[0].cumsum(axis=0)), sums[1].cumsum()
    combinations, ones = np.full((fits + 1, width), np.nan), scaling.coded
    for combination, gram, count in zip(combinations[1:], grams, counts, strict=False):
        own = gram[np.ix_(kept, kept)]
        if count <= len(kept) or not (np.isfinite(gram).all() and own.diagonal().all()):
            continue
        root = inverse_root(own, np.sqrt(own.diagonal() / MOST_INFLATION))
        inflation = np.square(root).sum(axis=0) * own.diagonal()
        centred = 1 - gram[-1, ones] ** 2 / (gram[ones, ones] * gram[-1, -1] or 1)
        if (
            root.diagonal().all()
            and max(inflation.max(), 1 / max(centred, 1e-300)) < MOST_INFLATION
        ):
            combination[:] = 0
            combination[kept], combination[-1] = -solved(root, gram[-1, kept]), 1
    return RunningFits(scaling, combinations)


def _grams(scaling: Scaling, segments: Runs, block: Block) -> tuple[Floats, Integers]:
    """The cross-products and the number of rows before the segments, and in each."""
    grams = np.zeros((len(segments) + 1, scaling.width, scaling.width))
    first, own = run_grams(scaling, segments, block)
    grams[first : first + len(own)] = own
    return grams, segments.sizes(segments.of(periods_of(block)))
