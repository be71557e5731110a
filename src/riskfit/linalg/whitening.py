"""Coordinates in which the design's columns are orthonormal, centred on the least-squares fit."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats, Integers, Mask
from riskfit.linalg.algebra import column_products, scaled_exactly, times, with_low_order
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.passes.block import Block, Layout


@dataclass(frozen=True, slots=True, eq=False)
class Whitening:
    """A row x maps to z = W x, where Σ w z z' is the identity for the scaled weights w.

    However ill-conditioned the columns, every later step is well-conditioned in z. `map` is W in
    double-double, lower-triangular in the kernels' order, with zero rows for aliased columns and
    the least-squares residual as its last row. `kept` lists the other rows. `coupling` is W'W for
    the coded columns, unless they are expanded.
    """

    scaling: Scaling
    map: Floats
    kept: Integers
    coupling: Floats

    @property
    def rank(self) -> int:
        return len(self.kept)

    def aliased(self, layout: Layout) -> Mask:
        """Which columns were dropped, in the formula's order."""
        return cast(Mask, np.equal(self.map[0].diagonal()[layout.places], 0))

    def whiten(self, block: Block) -> Floats:
        """For each row, z and then the least-squares residual in the response's units."""
        scaling = self.scaling
        out = np.empty((block.size, scaling.width))
        _native.whiten(scaling.bind(block), self.map, self.coupling, scaling.exact, out)
        out[:, -1] *= scaling.response_unit
        return out if self.rank + 1 == scaling.width else out.take(np.append(self.kept, -1), axis=1)

    def columns(self, block: Block) -> Floats:
        """A row for each coordinate of z that is not scattered, the scaled residual, and z'z."""
        scaling = self.scaling
        out = np.empty((scaling.width - scaling.coded * (not scaling.expand) + 1, block.size))
        _native.whiten_columns(scaling.bind(block), self.map, self.coupling, scaling.exact, out)
        return out

    def diagnose(self, block: Block) -> tuple[Floats, Floats]:
        """Least-squares residuals, and z'z, which times a row's scaled weight is its leverage."""
        scaling = self.scaling
        out = np.empty((2, block.size))
        _native.diagnose(scaling.bind(block), self.map, self.coupling, scaling.exact, out)
        return out[0] * scaling.response_unit, out[1]

    def predictor(self, step: Floats | None = None) -> Predictor:
        """The least-squares predictor, plus z'step."""
        combination = self.map[:, -1].copy()
        if step is not None:
            _native.accumulate(combination, self.combine(step / -self.scaling.response_unit))
        return Predictor(self.scaling, combination)

    def combine(self, sizes: Floats) -> Floats:
        """W'sizes in double-double, since the rows of W cancel where columns are near collinear."""
        total = np.zeros((2, self.scaling.width))
        for size, row in zip(sizes, self.kept, strict=True):
            _native.accumulate(total, scaled_exactly(self.map[:, row], size))
        return total

    def loadings(self, layout: Layout) -> tuple[Floats, Floats]:
        """A matrix R and scales s: a step in z moves the coefficients by s * (R @ step)."""
        loadings = self.map[0, self.kept, :-1].T
        if layout.intercept:
            loadings[layout.coded] = self.whiten(self.scaling.origin())[0, :-1]
        return loadings[layout.places], self.scaling.column_scales()[layout.places]


def make_whitening(scaling: Scaling, map: Floats) -> Whitening:
    """`map` may lack its low-order part."""
    map = with_low_order(map) if len(map) == 1 else map
    coded = map[0, : scaling.coded, : scaling.coded]
    coupling = np.zeros(0) if scaling.expand else column_products(coded)
    return Whitening(scaling, map, map[0].diagonal()[:-1].nonzero()[0], coupling)


def relies_on(vectors: Floats, directions: Floats) -> Mask:
    """Which rows have more than rounding along any of some orthonormal directions."""
    if not len(directions):
        return np.zeros(len(vectors), bool)
    along = times(vectors, directions, 1)
    squares = np.einsum("ij,ij->i", vectors, vectors)
    return cast(Mask, np.einsum("ij,ij->i", along, along) > 1e-14 * squares)
