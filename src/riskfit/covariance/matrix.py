"""The coefficients' covariance, kept in whitened coordinates, where it is well-conditioned."""

from dataclasses import dataclass

import numpy as np

from riskfit.arrays import Floats
from riskfit.linalg.algebra import sandwich, times
from riskfit.linalg.whitening import Whitening, relies_on
from riskfit.passes.block import Block, Layout


@dataclass(frozen=True, slots=True, eq=False)
class Covariance:
    """`whitened` is the covariance of the fit's whitened coordinates, in the response's units.

    Its t statistics have `degrees_of_freedom`. It says nothing along the orthonormal `unidentified`
    directions, which a single row or cluster determines.
    """

    kind: str
    whitened: Floats
    degrees_of_freedom: float
    unidentified: Floats

    def of_coefficients(
        self, whitening: Whitening, layout: Layout, threads: int | None = None
    ) -> tuple[Floats, Floats]:
        """Standard errors and their matrix, with NaN for what is aliased or undetermined."""
        loadings, scales = whitening.loadings(layout)
        matrix = sandwich(loadings, self.whitened, threads)
        scales[whitening.aliased(layout) | relies_on(loadings, self.unidentified)] = np.nan
        # A variance can leave the range of float64 where its root does not.
        with np.errstate(over="ignore"):
            errors = self._roots(matrix.diagonal(), loadings) * scales
            matrix *= scales
            matrix *= scales[:, None]
        return errors, matrix

    def of_predictions(
        self, whitening: Whitening, block: Block, origin: Block | None = None
    ) -> Floats:
        """sqrt(x'Vx) for each row, or for its difference from the one row of an `origin`."""
        errors, start = [np.zeros(0)], 0.0 if origin is None else whitening.whiten(origin)[:, :-1]
        for chunk in block.chunks(whitening.scaling.width):
            errors.append(self.of_combinations(whitening.whiten(chunk)[:, :-1] - start))
        return np.concatenate(errors)

    def of_combinations(self, loadings: Floats) -> Floats:
        """The standard error of each row's combination of the whitened coordinates."""
        variances = np.einsum("ij,ij->i", times(loadings, self.whitened, 1), loadings)
        return self._roots(variances, loadings)

    def _roots(self, variances: Floats, loadings: Floats) -> Floats:
        """NaN if undetermined, or negative by more than rounding, as two-way variances can be."""
        lengths = np.einsum("ij,ij->i", loadings, loadings)
        rounding = 1e-12 * np.abs(self.whitened.diagonal()).max(initial=0) * lengths
        unknown = (variances < -rounding) | relies_on(loadings, self.unidentified)
        return np.where(unknown, np.nan, np.sqrt(variances.clip(0)))
