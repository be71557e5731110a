"""Many passes over the panels of a design, which are kept between passes if the budget allows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import iadd
from typing import NamedTuple, TypeVar

import numpy as np

from riskfit.arrays import Floats, Mask
from riskfit.passes.block import Block
from riskfit.passes.budget import require_room_for_products
from riskfit.passes.folds import Folds
from riskfit.passes.rows import Rows
from riskfit.passes.runner import Merge
from riskfit.solvers.coordinates import Axes, Panel, inverse_root, null_steps
from riskfit.solvers.sketch import QuantileSketch, sizes
from riskfit.threads import ordered_map

Summary = TypeVar("Summary")

# What is left of a column of length 1 when float64 cross-products cannot tell it from the others.
NOISE = 3e-7


@dataclass(frozen=True, slots=True)
class Outline:
    """The scales of a problem. `spread` is the response's typical distance from its shift."""

    weight: float
    spread: float
    typical: float
    largest: float
    reach: float


class Gaps(NamedTuple):
    """The coordinates that some rows determine, and the steps that change none of those rows."""

    free: Mask
    steps: Floats


class Sweep:
    """Functions of a panel are pure and pickle, as those that `Rows` takes are."""

    def __init__(self, rows: Rows, axes: Axes, folds: Folds) -> None:
        assert rows.count is not None
        self.rows, self.folds, self.count = rows, folds, rows.count
        layout = rows.layout
        self.row_bytes = 8 * (axes.rank - axes.coded + 4) + 12 * layout.terms + 1
        require_room_for_products(rows.runner, folds.count, axes.rank)
        self._start(axes)

    def _start(self, axes: Axes) -> None:
        self.axes, runner = axes, self.rows.runner
        self._held: list[list[Panel]] | None = None
        if runner.client is None and self.count * self.row_bytes <= runner.memory // 2:
            self._held = self.rows.collect(lambda block: list(axes.panels(self.folds, block)))
        shift = float(axes.basis.scaling.shift[-1])
        response, residuals, reach = self.reduce(partial(_outline, shift), _merge_outlines)
        self.outline = Outline(
            response.total, response.typical(), residuals.typical(), residuals.largest(), reach
        )

    def recentre(self, step: Floats) -> None:
        """Residuals are rounded at the centre, so they lose digits over a long step from it."""
        self._start(self.axes.centred(step))

    def reduce(
        self, summarise: Callable[[Panel], Summary], merge: Merge[Summary], doing: str = "Fitting"
    ) -> Summary:
        work = partial(_over, summarise, merge)
        if self._held is None:
            return self.rows.reduce(partial(_of_block, self.axes, self.folds, work), merge, doing)
        self.rows.runner.progress.show(doing, 0, None)
        return reduce(merge, ordered_map(work, self._held, self.rows.runner.threads))

    @cached_property
    def gaps(self) -> list[Gaps]:
        """For each fold, what the other folds leave open: a level that it alone has, say."""
        grams = self.reduce(partial(self.axes.fold_grams, self.folds.count), iadd)
        total = grams.sum(axis=0)
        return [find_gaps(self.axes.completed(total - gram)) for gram in grams]

    def free(self, fold: int | None) -> Mask:
        return np.ones(self.axes.rank, bool) if fold is None else self.gaps[fold].free


def find_gaps(gram: Floats) -> Gaps:
    root = inverse_root(gram, np.full(len(gram), NOISE))
    return Gaps(root.diagonal() != 0, null_steps(gram, root))


def _over(
    summarise: Callable[[Panel], Summary], merge: Merge[Summary], panels: Iterable[Panel]
) -> Summary:
    return reduce(merge, map(summarise, panels))


def _of_block(
    axes: Axes, folds: Folds, work: Callable[[Iterable[Panel]], Summary], block: Block
) -> Summary:
    return work(axes.panels(folds, block))


def _outline(shift: float, panel: Panel) -> tuple[QuantileSketch, QuantileSketch, float]:
    return (
        sizes(panel.response - shift, panel.weights),
        sizes(panel.residuals, panel.weights),
        float(panel.distances.max()),
    )


def _merge_outlines(
    a: tuple[QuantileSketch, QuantileSketch, float], b: tuple[QuantileSketch, QuantileSketch, float]
) -> tuple[QuantileSketch, QuantileSketch, float]:
    return a[0].merge(b[0]), a[1].merge(b[1]), max(a[2], b[2])
