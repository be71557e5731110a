"""Held-out predictions: each training row's, by a fit that was made without it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Protocol

import numpy as np

from riskfit.arrays import Array, Floats, Integers
from riskfit.linalg.cross_products import fold_combine
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family, Loss, Predictions
from riskfit.losses.family import bounded
from riskfit.passes.block import Block, Layout
from riskfit.passes.folds import Folds, Split
from riskfit.passes.rows import Rows
from riskfit.passes.runner import WORKING_BYTES, affordable
from riskfit.solvers.solve import Refit
from riskfit.spill import temporary_folder_error

# The effects of more levels than this are averaged in as many groups.
MOST_EFFECTS = 64


class HeldOut(ABC):
    """Gives each training row a prediction that was made without it. It pickles."""

    def __call__(self, block: Block) -> Predictions:
        return block.predictions(self.residuals(block))

    @abstractmethod
    def residuals(self, block: Block) -> Floats:
        """NaN for a row that the rows which remain cannot predict."""


@dataclass(frozen=True, eq=False)
class Stored(HeldOut):
    """`values` has every row's residual, in order."""

    values: Floats

    def residuals(self, block: Block) -> Floats:
        return self.values[block.first : block.first + block.size]


def row_array(rows: Rows) -> Floats:
    """A number for each row, in a temporary file if the memory budget has no room for them."""
    if affordable(rows.runner, size := 8 * rows.count):
        return np.empty(rows.count)
    try:
        with TemporaryFile() as file:
            # A mapped file that outgrows its disk ends the process, so the room is taken first.
            file.writelines(bytes(WORKING_BYTES) for _ in range(0, size, WORKING_BYTES))
            file.flush()
            return np.asarray(np.memmap(file, np.float64, "r+", shape=rows.count))
    except OSError as error:
        raise temporary_folder_error(error) from None


class FoldFit(Protocol):
    """A fit that was made without some rows."""

    def residuals_of(self, block: Block, rows: Integers) -> Floats:
        """For these of a block's rows, with NaN where `predict` would refuse one."""


@dataclass(frozen=True, eq=False)
class Refitted(HeldOut):
    """A fold's rows are predicted by its fit, if it has one, and otherwise by any `base`."""

    folds: Folds
    fits: Mapping[int, FoldFit]
    base: HeldOut | None = None

    def residuals(self, block: Block) -> Floats:
        labels = self.folds.of(block)
        plain = {k: x for k, x in self.fits.items() if isinstance(x, SameDesign) and x.is_plain}
        quick = {} if self.base or block.absorbed else {k: x.predictor for k, x in plain.items()}
        if quick:
            scaling = next(iter(quick.values())).scaling
            table = np.full((self.folds.count, scaling.width), np.nan)
            table[list(quick)] = [own.combination[0] for own in quick.values()]
            out = fold_combine(scaling, table * scaling.response_unit, block, labels)
        else:
            out = self.base.residuals(block).copy() if self.base else np.full(block.size, np.nan)
        for fold in self.fits.keys() - quick.keys():
            if len(rows := (labels == fold).nonzero()[0]):
                out[rows] = self.fits[fold].residuals_of(block, rows)
        return out


def by_fold(splits: Sequence[Split], fits: Sequence[FoldFit | None]) -> dict[int, FoldFit]:
    return {k: fit for split, fit in zip(splits, fits, strict=True) if fit for k in split.tested}


@dataclass(frozen=True, slots=True, eq=False)
class UnseenLevels:
    """What `predict` does with levels that the fit never saw, for a block's `categories`.

    Each of the `levels` is a category's position, the group without which each of its levels is
    unseen, and any pooled effects. Such a row gets the mean over those, and otherwise no
    prediction.
    """

    loss: Loss
    levels: Sequence[tuple[int, Integers, Floats | None]]

    def applied(self, block: Block, residuals: Floats, groups: Integers | int) -> Floats:
        for position, sole, effects in self.levels:
            rows = (sole.take(block.categories[position]) == groups).nonzero()[0]
            if effects is None:
                residuals[rows] = np.nan
            elif len(rows) and isinstance(self.loss, Family):
                residuals[rows] -= averaging_gain(self.loss, block, residuals, rows, effects)
        return residuals


def averaging_gain(
    family: Family, block: Block, residuals: Floats, rows: Array, effects: Floats
) -> Floats:
    """How far these rows' linear predictors rise, when their means are averaged over effects."""
    linear = block.predictions(residuals).values[rows]
    groups = np.array_split(np.sort(effects), min(len(effects), MOST_EFFECTS))
    # A group's effect is the one that has its mean under a log link.
    points = [float(np.logaddexp.reduce(own) - np.log(len(own))) for own in groups]
    means = sum(
        len(own) * family.mean(bounded(linear + x)) for own, x in zip(groups, points, strict=True)
    )
    with np.errstate(divide="ignore"):
        return bounded(family.linear(np.minimum(means / len(effects), family.ends[1]))) - linear


def pooled_effects(
    layout: Layout, predictor: Predictor, position: int, absent: int = 0
) -> Floats | None:
    """Those of the levels of one of a block's `categories`, less so many that have no rows.

    They are None if the category has effects that are not shrunk.
    """
    if position in layout.unshrunk_categories():
        return None
    if position < len(layout.absorbed):
        effects = predictor.effects[position][:-1]
    else:
        effects, unit = np.zeros(layout.sizes[position]), predictor.scaling.response_unit
        labels = layout.shrunk_by[position - len(layout.absorbed)]
        for term in layout.smooths:
            if term.kind == "pool" and term.label in labels:
                effects[: term.size] = predictor.combination[0, term.columns] * -unit
    # A level with no rows has no effect.
    return effects[np.abs(effects).argsort()[min(absent, len(effects) - 1) :]]


@dataclass(frozen=True, slots=True, eq=False)
class SameDesign:
    """A refit in the whole fit's own columns."""

    predictor: Predictor
    probe: Predictor | None
    unseen: UnseenLevels

    @property
    def is_plain(self) -> bool:
        return not (self.probe or self.unseen.levels or self.predictor.scaling.exact)

    def residuals_of(self, block: Block, rows: Integers) -> Floats:
        block = block.select(rows)
        residuals = self.predictor.residuals(block)
        if self.probe:
            moves = np.abs(self.probe.combined(block, exact=True))
            residuals[moves > 1e-5 * self.probe.scaling.response_unit] = np.nan
        return self.unseen.applied(block, residuals, 1)


def same_design(layout: Layout, loss: Loss, refit: Refit) -> SameDesign:
    levels = [
        (k, absent.astype(np.int64), pooled_effects(layout, refit.predictor, k, int(absent.sum())))
        for k, absent in refit.selection.absent
    ]
    return SameDesign(refit.predictor, refit.probe, UnseenLevels(loss, levels))
