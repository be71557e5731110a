"""Hold out a row or a cluster at a time, by one Newton step. For least squares that is exact."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from operator import iadd

import numpy as np

from riskfit.arrays import Array, Floats, Keys
from riskfit.covariance.clusters import LeftOut, leave_clusters_out
from riskfit.holdout.base import HeldOut
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.whitening import Whitening, relies_on
from riskfit.losses import Predictions
from riskfit.passes.block import Block
from riskfit.passes.folds import groups_of
from riskfit.solvers.curvature import Curvature


@dataclass(frozen=True, eq=False)
class OneStep(HeldOut):
    """`working` and `whitening` are those of the loss's `Curvature` at the `predictor`."""

    predictor: Predictor
    working: Callable[[Block], Block]
    whitening: Whitening

    def __call__(self, block: Block) -> Predictions:
        residuals = self.predictor.residuals(block) + self.shifts(block)
        return block.predictions(residuals)

    @abstractmethod
    def shifts(self, block: Block) -> Floats:
        """How far each row's prediction falls when it is held out, or NaN if it then has none."""


@dataclass(frozen=True, eq=False)
class ByRows(OneStep):
    """With working residual e and leverage h, a row's prediction falls by e·h/(1 - h)."""

    tolerance: float

    def shifts(self, block: Block) -> Floats:
        working = self.working(block)
        residuals, distances = self.whitening.diagnose(working)
        weights = self.whitening.scaling.weights(working)
        leverage = distances if weights is None else distances * weights
        return residuals * leverage / np.where(1 - leverage > self.tolerance, 1 - leverage, np.nan)

    def groups(self, block: Block) -> Array:
        return groups_of(block, None)


@dataclass(frozen=True, eq=False)
class ByClusters(OneStep):
    """A row's prediction falls by z'd, where d is its cluster's move. `keys` are sorted."""

    key: str
    keys: Keys
    moves: Floats
    unidentified: Floats

    def shifts(self, block: Block) -> Floats:
        shifts = []
        for chunk in block.chunks(self.whitening.scaling.width):
            z = self.whitening.whiten(self.working(chunk))[:, :-1]
            own = np.einsum("ij,ij->i", z, self.moves[self.keys.searchsorted(self.groups(chunk))])
            shifts.append(np.where(relies_on(z, self.unidentified), np.nan, own))
        return np.concatenate(shifts)

    def groups(self, block: Block) -> Array:
        return block.keys[self.key]


def one_step(predictor: Predictor, curvature: Curvature, key: str | None) -> OneStep:
    """For rows, or for the clusters of a key. That takes a pass, and holds each cluster's move."""
    if key is None:
        return ByRows(predictor, curvature.working, curvature.whitening, curvature.tolerance)
    found = leave_clusters_out(curvature, key, _moves, iadd)
    keys, moves, unidentified = map(np.concatenate, zip(*found, strict=True))
    order = keys.argsort()
    return ByClusters(
        predictor,
        curvature.working,
        curvature.whitening,
        key,
        keys[order],
        moves[order],
        unidentified,
    )


def _moves(clusters: LeftOut) -> list[tuple[Keys, Floats, Floats]]:
    return [(clusters.keys, clusters.moves, clusters.unidentified)]
