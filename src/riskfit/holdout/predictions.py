"""Held-out predictions: each training row's, by a fit that was made without it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from riskfit.arrays import Array, Floats, Integers
from riskfit.linalg.cross_products import fold_combine
from riskfit.linalg.predictor import Predictor
from riskfit.losses import Family, Loss, Predictions
from riskfit.losses.family import bounded
from riskfit.passes.block import Block, Layout
from riskfit.passes.folds import Folds, Split, units_of
from riskfit.solvers.solve import Refit

# The effects of more levels than this are averaged in as many groups.
MOST_EFFECTS = 64


class HeldOut(ABC):
    """Gives each training row a prediction that was made without it. It pickles."""

    def __call__(self, block: Block) -> Predictions:
        return block.predictions(self.residuals(block))

    @abstractmethod
    def residuals(self, block: Block) -> Floats:
        """NaN for a row that the rows which remain cannot predict."""

    @abstractmethod
    def groups(self, block: Block) -> Array:
        """A whole number for each row, which is the same for rows that are left out together."""


@dataclass(frozen=True, eq=False)
class Stored(HeldOut):
    """`values` has every row's residual, in order, without the row or its `key`'s cluster."""

    values: Floats
    key: str | None

    def residuals(self, block: Block) -> Floats:
        return self.values[block.first : block.first + block.size]

    def groups(self, block: Block) -> Array:
        return units_of(block, self.key)


@dataclass(frozen=True, eq=False)
class Patched(HeldOut):
    """Another hold-out, with other residuals for the rows at some ascending positions."""

    base: HeldOut
    positions: Integers
    values: Floats

    def residuals(self, block: Block) -> Floats:
        residuals = self.base.residuals(block).copy()
        own = slice(*self.positions.searchsorted([block.first, block.first + block.size]))
        residuals[self.positions[own] - block.first] = self.values[own]
        return residuals

    def groups(self, block: Block) -> Array:
        return self.base.groups(block)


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
        labels, quick = self.folds.of(block), {}
        if self.base is None and not block.absorbed:
            quick = {
                k: x.predictor
                for k, x in self.fits.items()
                if isinstance(x, SameDesign) and x.is_plain
            }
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

    def groups(self, block: Block) -> Array:
        return self.base.groups(block) if self.base else self.folds.of(block)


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
                linear = block.predictions(residuals).values[rows]
                residuals[rows] -= mean_over_levels(self.loss, linear, effects) - linear
        return residuals


def mean_over_levels(family: Family, linear: Floats, effects: Floats) -> Floats:
    """The link of the mean prediction, over these effects added to each linear predictor."""
    groups = np.array_split(np.sort(effects), min(len(effects), MOST_EFFECTS))
    # A group's effect is the one that has its mean under a log link.
    points = [float(np.logaddexp.reduce(own) - np.log(len(own))) for own in groups]
    means = sum(
        len(own) * family.mean(bounded(linear + x)) for own, x in zip(groups, points, strict=True)
    )
    with np.errstate(divide="ignore"):
        return bounded(family.linear(np.minimum(means / len(effects), family.ends[1])))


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
        effects = np.zeros(layout.sizes[position])
        for term in layout.smooths:
            if (
                term.kind == "pool"
                and term.label in layout.shrunk_by[position - len(layout.absorbed)]
            ):
                effects[: term.size] = (
                    predictor.combination[0, term.columns] * -predictor.scaling.response_unit
                )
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
