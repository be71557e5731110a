"""Many passes over a design's whitened blocks, which are kept between passes if they fit."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate
from operator import iadd
from typing import NamedTuple, TypeVar

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.linalg.algebra import inverse_root, null_steps
from riskfit.passes.block import Block
from riskfit.passes.folds import Folds
from riskfit.passes.rows import Rows
from riskfit.passes.runner import Merge, merge_each
from riskfit.solvers.coordinates import Axes, WhitenedBlock
from riskfit.solvers.sample import Sampling, sample_size
from riskfit.solvers.sketch import QuantileSketch, sketch
from riskfit.threads import ordered_map

Summary = TypeVar("Summary")

# What is left of a column of length 1 when float64 cross-products cannot tell it from the others.
NOISE = 3e-7


@dataclass(frozen=True, slots=True)
class Scales:
    """The sizes by which a solver judges its progress.

    They are the total `weight`, the response's `spread` about its shift, and the `typical` and
    `largest` residual where the solver starts.
    """

    weight: float
    spread: float
    typical: float
    largest: float


class NullSpace(NamedTuple):
    """The coordinates that some rows determine, and the steps that change none of those rows."""

    free: Mask
    steps: Floats


class WhitenedRows:
    """The training rows in the coordinates of `axes`. `largest_distance` is their largest z'z.

    Functions of a whitened block must be pure and must pickle, as those that `Rows` takes do.
    """

    def __init__(self, rows: Rows, axes: Axes, folds: Folds) -> None:
        self.rows, self.runner, self.folds, self.count = rows, rows.runner, folds, rows.count
        self.row_bytes = 8 * (axes.rank - axes.coded + 4) + 12 * rows.layout.terms + 1
        self._start(axes)

    def _start(self, axes: Axes) -> None:
        self.axes, runner = axes, self.runner
        self._blocks: Callable[[Block], Iterable[WhitenedBlock]] = partial(axes.blocks, self.folds)
        vars(self).pop("sample", None)
        self._held: list[list[WhitenedBlock]] | None = None
        if runner.client is None and self.count * self.row_bytes <= runner.memory // 2:
            self._held = self.rows.collect(lambda block: list(self._blocks(block)))
        summarise = partial(_sketches, float(axes.whitening.scaling.shift[-1]))
        merge = merge_each(QuantileSketch.merge, QuantileSketch.merge, max)
        response, residuals, self.largest_distance = self.reduce(summarise, merge)
        self.scales = Scales(
            response.total, response.typical(), residuals.typical(), residuals.largest()
        )

    def recentre(self, step: Floats) -> None:
        """Residuals are rounded at the centre, so they lose digits over a long step from it."""
        self._start(self.axes.centred(step))

    def reduce(
        self,
        summarise: Callable[[WhitenedBlock], Summary],
        merge: Merge[Summary],
        doing: str = "Fitting",
    ) -> Summary:
        work = partial(_over, summarise, merge)
        if self._held is None:
            return self.rows.reduce(partial(_of_block, self._blocks, work), merge, doing)
        self.runner.progress.show(doing, 0, None)
        return reduce(merge, ordered_map(work, self._held, self.runner.threads))

    @property
    def held(self) -> bool:
        return self._held is not None

    @cached_property
    def sample(self) -> "WhitenedRows | None":
        """A weighted sample, if the rows are many. The memory budget does not change it."""
        size = sample_size(self.count, self.axes.rank)
        if size is None:
            return None
        sampling, sample = Sampling(size, self.count, self.axes.rank), copy(self)
        sample.count, sample.sample = size, None
        sample._blocks = partial(_sampled, sampling, self._blocks)
        if self._held is not None:
            sizes = (sum(len(block.weights) for block in blocks) for blocks in self._held)
            parts = zip(accumulate(sizes, initial=0), self._held, strict=False)
            sample._held = list(ordered_map(lambda x: sampling(*x), parts, self.runner.threads))
        elif size * self.row_bytes <= self.runner.memory // 8:
            sample._held = self.rows.collect(partial(_sampled, sampling, self._blocks))
        return sample

    @cached_property
    def null_spaces(self) -> list[NullSpace]:
        """For each fold, what the other folds leave open: a level that it alone has, say."""
        grams = self.reduce(partial(self.axes.fold_grams, self.folds.count), iadd)
        total = grams.sum(axis=0)
        return [null_space(self.axes.completed(total - gram)) for gram in grams]

    def free(self, fold: int | None) -> Mask:
        return np.ones(self.axes.rank, bool) if fold is None else self.null_spaces[fold].free


def null_space(gram: Floats) -> NullSpace:
    root = inverse_root(gram, np.full(len(gram), NOISE))
    return NullSpace(root.diagonal() != 0, null_steps(gram, root))


def _over(
    summarise: Callable[[WhitenedBlock], Summary],
    merge: Merge[Summary],
    blocks: Iterable[WhitenedBlock],
) -> Summary:
    return reduce(merge, map(summarise, blocks))


def _of_block(
    blocks: Callable[[Block], Iterable[WhitenedBlock]],
    work: Callable[[Iterable[WhitenedBlock]], Summary],
    block: Block,
) -> Summary:
    return work(blocks(block))


def _sampled(
    sampling: Sampling, blocks: Callable[[Block], Iterable[WhitenedBlock]], block: Block
) -> list[WhitenedBlock]:
    return sampling(block.first, blocks(block))


def _sketches(
    shift: float, whitened: WhitenedBlock
) -> tuple[QuantileSketch, QuantileSketch, float]:
    return (
        sketch(whitened.response - shift, whitened.weights),
        sketch(whitened.residuals, whitened.weights),
        float(whitened.distances.max()),
    )
