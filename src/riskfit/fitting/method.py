"""What an estimator is asked to do, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, counted
from riskfit.linalg.scaling import Scaling
from riskfit.losses import Loss
from riskfit.model.record import Estimate
from riskfit.passes.block import Block
from riskfit.penalties import Penalty
from riskfit.risk.moments import LossMoments


@dataclass(frozen=True, slots=True)
class Method:
    """`vcov` is a known kind or None for the default.

    A fit `for_comparison` must be able to give each row's held-out residual again.
    """

    loss: Loss
    penalty: Penalty | None
    vcov: str | None
    clustered: bool
    seed: int
    for_comparison: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Fitted:
    """An estimate, and what is only needed on the way to a model.

    `ranges` are the first pass's. `tally` has the held-out losses behind the risk, of rows or of
    clusters. `held_out` gives a training block's held-out residuals, NaN where there are none; it
    pickles. `notes` are the remarks that only this estimator can make.
    """

    estimate: Estimate
    ranges: Floats
    tally: LossMoments
    held_out: Callable[[Block], Floats]
    notes: tuple[str, ...] = ()


def require_spare_rows(count: int, rank: int) -> None:
    if not rank:
        raise RiskfitError("Every column of the design is zero, so there is nothing to fit.")
    if count <= rank:
        raise RiskfitError(
            f"With {counted(count, 'usable row')} and at least as many coefficients, the fit would "
            "be exact whatever the truth. Use fewer terms, more rows, or a penalty such as 'ridge'."
        )


def require_clusters(count: int) -> None:
    if count < 2:
        raise RiskfitError(
            "Every row is in a single cluster, so there is no other to test a fit on. "
            "Give a cluster column with several values, or leave it out."
        )


def require_moderate(scaling: Scaling, power: int = 2, purpose: str = "for this loss") -> None:
    """The response's spread must survive being raised to this power."""
    limit = 10 ** (280 / power)
    if not 1 / limit < scaling.response_unit < limit:
        size = "large" if scaling.response_unit > 1 else "small"
        raise RiskfitError(f"The response is too {size} {purpose} in float64. Change its units.")
