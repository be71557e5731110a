"""Whole refits, which learn their own design: the job for some rows, and the predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from riskfit.arrays import Array, Floats, Integers, Mask
from riskfit.design.feed import Job, some_rows
from riskfit.design.terms.blocks import design_reading, encode
from riskfit.design.terms.design import Design
from riskfit.design.terms.reading import Reading
from riskfit.holdout.predictions import averaging_gain, pooled_effects
from riskfit.linalg.predictor import Predictor
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds, Selection, Split
from riskfit.passes.rows import Rows
from riskfit.tables.batch import Batch, Request


@dataclass(frozen=True, slots=True, eq=False)
class Sourced(Block):
    """A block with the `batch` of its own rows, from which another design can make its columns."""

    batch: Batch | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """Where a design's rows come from: a job, how it is read, and what makes a batch's block."""

    job: Job
    design: Design
    reading: Reading
    prepare: Callable[[Batch], Block]

    def sourced(self) -> Callable[[Batch], Block]:
        """Like `prepare`, with the batch's usable rows attached. It pickles."""
        return partial(_sourced, self.prepare, self.design, self.reading)

    def sourced_rows(self) -> Rows:
        """They are numbered, since held-out predictions may be kept by position."""
        layout = self.design.layout
        rows = self.job.rows(layout, self.reading.request, self.prepare).numbered()
        return rows.alike(layout, self.sourced())

    def _blocks(self) -> Iterator[tuple[Batch, Integers, Block]]:
        """Each batch in this process, with the positions of its usable rows, and their block."""
        first = 0
        for batch in self.job.feed(self.reading.request).batches():
            block = replace(self.prepare(batch), first=first)
            first += block.size
            yield batch, _usable_rows(self.design, self.reading, batch, block.size), block

    def only(self, keeps: Callable[[Block], Mask]) -> Job:
        """The job without the usable rows that are not kept. It is read in this process."""
        marks = []
        for batch, rows, block in self._blocks():
            marks.append(own := np.ones(batch.size, bool))
            own[rows] = keeps(block) if block.size else True
        batches = partial(_marked_batches, self.job, np.packbits(np.concatenate(marks)))
        table = replace(self.job.table, batches=batches, local=True, columnar=False)
        return Job(table, replace(self.job.runner, client=None))

    def refit(self, fit: Callable[[Job], "OwnDesign"], folds: Folds, split: Split) -> "Listed":
        """The residuals of a split's tested rows, by a whole fit to its others."""
        fitted, parts = fit(self.only(Selection(folds, split.excluded).keeps)), []
        for batch, rows, block in (found for found in self._blocks() if found[2].size):
            picks = np.isin(folds.of(block), split.tested).nonzero()[0]
            parts.append((picks + block.first, fitted.residuals(some_rows(batch, rows[picks]))))
        return Listed(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, slots=True, eq=False)
class Listed:
    """A refit of which only the residuals are kept, for the rows at some ascending positions."""

    positions: Integers
    values: Floats

    def residuals_of(self, block: Block, rows: Integers) -> Floats:
        return self.values[self.positions.searchsorted(rows + block.first)]


def _marked_batches(job: Job, marks: Array, request: Request) -> Iterator[Batch]:
    first = 0
    for batch in job.feed(request).batches():
        own = np.unpackbits(marks[first // 8 : (first + batch.size) // 8 + 1])
        yield some_rows(batch, own[first % 8 :][: batch.size].nonzero()[0])
        first += batch.size


def _usable_rows(design: Design, reading: Reading, batch: Batch, count: int) -> Integers:
    rows = np.arange(batch.size)
    return rows if count == batch.size else reading.usable(batch, design.learned).kept(rows)


def _sourced(
    prepare: Callable[[Batch], Block], design: Design, reading: Reading, batch: Batch
) -> Block:
    block = prepare(batch)
    batch = some_rows(batch, _usable_rows(design, reading, batch, block.size))
    return Sourced(**{own.name: getattr(block, own.name) for own in fields(Block)}, batch=batch)


@dataclass(frozen=True, slots=True, eq=False)
class OwnDesign:
    """A refit with the levels and transforms that it learned from its own rows alone."""

    design: Design
    predictor: Predictor
    na: tuple[str, ...] | None

    def residuals_of(self, block: Block, rows: Integers) -> Floats:
        assert isinstance(block, Sourced) and block.batch is not None
        return self.residuals(some_rows(block.batch, rows))

    def residuals(self, batch: Batch) -> Floats:
        """NaN for a row that it would not predict, such as one with a level that it never saw."""
        design, out, rows = self.design, np.full(batch.size, np.nan), np.arange(batch.size)
        for category in design.unshrunk_absorbed:
            rows = rows[category.codes(batch)[rows] >= 0]
        if not len(rows):
            return out
        reading, family = design_reading(design, self.na, True), design.formula.family
        encoded = encode(design, reading, True, some_rows(batch, rows))
        if not (block := encoded.block).size:
            return out
        residuals, averaged = self.predictor.residuals(block), encoded.averaged
        unseen = *(codes < 0 for codes in block.absorbed), *map(averaged.get, encoded.levels)
        for position, own in enumerate(unseen):
            if family and own is not None and own.any():
                effects = pooled_effects(design.layout, self.predictor, position)
                if effects is not None:
                    residuals[own] -= averaging_gain(family, block, residuals, own, effects)
        out[encoded.evaluator.kept(rows)] = residuals
        return out
