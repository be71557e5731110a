"""A model's figures as plain columns and rows."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.response import outer_inverse
from riskfit.errors import RiskfitError, checked_level
from riskfit.model.record import FitRecord
from riskfit.risk.estimate import Risk
from riskfit.risk.statistics import critical, two_sided_p

if TYPE_CHECKING:
    import polars as pl


def term_columns(model: FitRecord, level: float, exponentiate: bool = False) -> dict[str, Floats]:
    """The columns of `tidy`, by Student's t on the covariance's degrees of freedom."""
    covariance = model.estimate.covariance
    degrees_of_freedom = np.nan if covariance is None else covariance.degrees_of_freedom
    margin = critical(checked_level(level), degrees_of_freedom) * model.se
    with np.errstate(all="ignore"):
        statistic = model.coef / model.se
        columns = {
            "estimate": model.coef,
            "std_error": model.se,
            "statistic": statistic,
            "p_value": two_sided_p(statistic, degrees_of_freedom),
            "conf_low": model.coef - margin,
            "conf_high": model.coef + margin,
        }
    return columns | ratio_columns(model, columns) if exponentiate else columns


def ratio_name(model: FitRecord) -> str:
    family = model.design.formula.family
    return family.ratio.capitalize() if family else "Ratio"


def ratio_columns(model: FitRecord, columns: Mapping[str, Floats]) -> dict[str, Floats]:
    """The estimates and their intervals, as the factors by which they multiply the odds or mean."""
    inverse = outer_inverse(model.design.formula.response)
    rate = 1.0 if model.design.formula.family else inverse and inverse.rate
    if not rate:
        raise RiskfitError(
            "exponentiate is for a loss with a link, such as 'logistic' or 'poisson', or for a log "
            "response. These coefficients add to the response, and are not ratios."
        )
    with np.errstate(over="ignore"):
        return {x: np.exp(rate * columns[x]) for x in ("estimate", "conf_low", "conf_high")}


def model_row(model: FitRecord) -> dict[str, float]:
    risk, (low, high) = model.risk, model.risk.interval()
    return {
        "n": model.n,
        "dropped": model.dropped,
        "rank": model.rank,
        "training_risk": risk.training,
        "risk": risk.estimate,
        "risk_low": low,
        "risk_high": high,
        "baseline_risk": risk.baseline,
        **({"last_value_risk": risk.last_value} if risk.tested else {}),
        "regret": risk.regret,
        **asdict(model.estimate.statistics),
    }


def risk_warnings(risk: Risk) -> dict[str, float]:
    """`serial_correlation` and `unscored`, each only if it applies."""
    found = {"serial_correlation": risk.serial_correlation, "unscored": risk.unscored or np.nan}
    return {name: value for name, value in found.items() if not np.isnan(value)}


def frame(columns: Mapping[str, Any]) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(columns, nan_to_null=True)
