"""Wald tests of linear restrictions on the coefficients."""

from dataclasses import dataclass, replace
from math import inf, isnan, nan

import numpy as np

from riskfit.arrays import Floats
from riskfit.covariance.matrix import Covariance
from riskfit.distributions import critical
from riskfit.errors import RiskfitError, printable, quoted


@dataclass(frozen=True, slots=True)
class WaldTest:
    """F = (Rβ - r)'(RVR')⁻¹(Rβ - r)/df, on `df` and `df_residual` degrees of freedom.

    Where the dispersion is known `df_residual` is infinite, and df·F is Wald's chi-squared.
    A single restriction also has the `estimate` of its left side less its right side, with a
    standard error and an interval at `level`. For several restrictions these are NaN.
    """

    hypothesis: str
    statistic: float
    df: int
    df_residual: float
    p_value: float
    vcov: str
    estimate: float = nan
    std_error: float = nan
    conf_low: float = nan
    conf_high: float = nan
    level: float = nan

    def __str__(self) -> str:
        test = (
            f"{printable(self.hypothesis)}: F({self.df}, {self.df_residual:.0f}) = "
            f"{self.statistic:.4g}, p = {self.p_value:.3g}, with {self.vcov} errors"
        )
        if isnan(self.estimate):
            return test
        return (
            f"{test}\nEstimate {self.estimate:.4g}, standard error {self.std_error:.4g}, "
            f"{100 * self.level:g}% interval {self.conf_low:.4g} to {self.conf_high:.4g}"
        )


def wald_test(
    hypothesis: str, loadings: Floats, differences: Floats, covariance: Covariance, level: float
) -> WaldTest:
    """`differences` are Rβ - r, and `loadings` is R in the covariance's whitened coordinates."""
    from scipy import special

    sizes = np.abs(loadings).max(axis=1)
    if not (sizes.all() and np.isfinite(sizes).all() and np.isfinite(differences).all()):
        raise RiskfitError("Each restriction needs a coefficient, and finite numbers.")
    loadings, differences = loadings / sizes[:, None], differences / sizes
    # Orthonormal restrictions keep the columns' ill-conditioning from being squared.
    frame, triangle = np.linalg.qr(loadings.T)
    if len(differences) > len(frame) or np.abs(triangle.diagonal()).min() < 1e-13:
        raise RiskfitError("The restrictions repeat or contradict one another.")
    variances, axes = np.linalg.eigh(frame.T @ covariance.whitened @ frame)
    if variances[0] < -1e-12 * np.abs(covariance.whitened).max():
        raise RiskfitError(
            f"The two-way variance is negative for {quoted(hypothesis)}, as it can be with few "
            "clusters. Clustering on one column gives a test that ignores the other's dependence."
        )
    if not variances[0] > 1e-13 * variances[-1]:
        raise RiskfitError(
            f"The {covariance.kind} covariance is singular for {quoted(hypothesis)}: the fit is "
            "exact, or there are too few rows or clusters for so many restrictions."
        )
    along = axes.T @ np.linalg.solve(triangle.T, differences)
    with np.errstate(over="ignore"):
        statistic = float(np.square(along / np.sqrt(variances)).mean())
    count, spare = len(differences), covariance.degrees_of_freedom
    p_value = float(
        special.chdtrc(count, count * statistic)
        if spare == inf
        else special.fdtrc(count, spare, statistic)
    )
    test = WaldTest(hypothesis, statistic, count, spare, p_value, covariance.kind)
    if len(differences) > 1:
        return test
    estimate, error = (
        float(differences[0] * sizes[0]),
        float(covariance.of_combinations(loadings)[0] * sizes[0]),
    )
    margin = error * critical(level, covariance.degrees_of_freedom)
    return replace(
        test,
        estimate=estimate,
        std_error=error,
        conf_low=estimate - margin,
        conf_high=estimate + margin,
        level=level,
    )
