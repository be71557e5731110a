"""The classical statistics of a least-squares fit, as R defines them."""

from dataclasses import dataclass
from math import log, nan, pi, sqrt


@dataclass(frozen=True, slots=True)
class FitStatistics:
    r_squared: float = nan
    adj_r_squared: float = nan
    sigma: float = nan
    log_likelihood: float = nan
    aic: float = nan
    bic: float = nan


def least_squares_statistics(
    n: int,
    rank: int,
    intercept: bool,
    squares: float,
    total: float,
    unit: float,
    log_weights: float,
) -> FitStatistics:
    """From Σwe² and the total sum of squares, uncentred without an intercept, both over unit².

    The log-likelihood is (Σ log w - n·(1 + log(2π·Σwe²/n)))/2, and the variance is a parameter.
    """
    unexplained = min(squares / total, 1.0) if total else nan
    log_variance = log(squares / n) + 2 * log(unit) if squares else nan
    likelihood = (log_weights - n * (1 + log(2 * pi) + log_variance)) / 2
    return FitStatistics(
        1 - unexplained,
        1 - unexplained * (n - intercept) / (n - rank),
        sqrt(squares / (n - rank)) * unit,
        likelihood,
        2 * (rank + 1) - 2 * likelihood,
        log(n) * (rank + 1) - 2 * likelihood,
    )
