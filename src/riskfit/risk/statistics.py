"""Classical statistics: Student's t, those of a fit, and serial correlation."""

from dataclasses import dataclass
from math import nan, sqrt

import numpy as np

from riskfit.arrays import Floats


@dataclass(frozen=True, slots=True)
class FitStatistics:
    r_squared: float = nan
    adj_r_squared: float = nan
    sigma: float = nan
    log_likelihood: float = nan
    aic: float = nan
    bic: float = nan


def critical(level: float, degrees_of_freedom: float) -> float:
    """The t for which P(|T| < t) is the level. Infinite degrees of freedom give the normal's."""
    from scipy import special

    if degrees_of_freedom == np.inf:
        return abs(float(special.ndtri((1 - level) / 2)))
    return abs(float(special.stdtrit(degrees_of_freedom, (1 - level) / 2)))


def two_sided_p(statistics: Floats, degrees_of_freedom: float) -> Floats:
    """P(|T| > |t|) for each statistic t."""
    from scipy import special

    return np.asarray(2 * special.stdtr(degrees_of_freedom, -np.abs(statistics)), np.float64)


# A correlation is reported if it is this large, and this many standard errors above zero.
LEAST_CORRELATION, STANDARD_ERRORS = 0.1, 2.4


@dataclass(frozen=True, slots=True)
class NeighbourSums:
    """Sums of residuals u times their root weights, in the table's order.

    They are Σu, Σu², and the sum and sum of squares of the products of neighbours. `ends` are
    the first u and the last.
    """

    count: int
    total: float
    squares: float
    products: float
    product_squares: float
    ends: tuple[float, float]

    def merge(self, other: "NeighbourSums") -> "NeighbourSums":
        across = self.ends[1] * other.ends[0]
        return NeighbourSums(
            self.count + other.count,
            self.total + other.total,
            self.squares + other.squares,
            self.products + other.products + across,
            self.product_squares + other.product_squares + across * across,
            (self.ends[0], other.ends[1]),
        )

    def correlation(self) -> float:
        """The lag-1 correlation, or NaN if independent rows could well have given it.

        Its standard error is from the products' own spread, so noise that grows along the rows does
        not pass for correlation. The residuals must be scaled, so that 1e-12 of a unit is rounding.
        """
        mean = self.total / self.count
        products = self.products - mean * (self.total + mean - sum(self.ends))
        squares = self.squares - mean * self.total
        spread = sqrt(max(self.product_squares - self.products**2 / self.count, 0))
        least = max(LEAST_CORRELATION * squares, STANDARD_ERRORS * spread, 1e-24 * self.count)
        return products / squares if products > least and self.count >= 20 else nan


def neighbour_sums(residuals: Floats, weights: Floats | None) -> NeighbourSums:
    """The sums for one run of rows. The test has more power if the residuals are about centred."""
    own = (residuals if weights is None else residuals * np.sqrt(weights)).clip(-1e60, 1e60)
    products = own[1:] * own[:-1]
    total, squares = float(own.sum()), float(np.einsum("i,i->", own, own))
    sums = float(products.sum()), float(np.einsum("i,i->", products, products))
    return NeighbourSums(len(own), total, squares, *sums, (float(own[0]), float(own[-1])))
