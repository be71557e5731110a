"""What the passes after the solver find."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from riskfit.covariance.meats import Meat
from riskfit.holdout.base import HeldOut
from riskfit.risk.backtest import Backtest
from riskfit.risk.estimate import Regret, Risk
from riskfit.risk.scoring import FitLosses
from riskfit.risk.statistics import FitStatistics


@dataclass(frozen=True, slots=True, eq=False)
class Measurement:
    """A fit's losses, its meats by the covariance's kind, and the largest z'z of a training row.

    Least squares has R's `statistics` too. `held_out` is the hold-out, if one had to be made.
    `regret` and `parameters` are given where the jackknife's meat lacks the absorbed effects.
    """

    losses: FitLosses
    meats: Mapping[str, Meat]
    largest_distance: float
    statistics: FitStatistics = field(default_factory=FitStatistics)
    held_out: HeldOut | None = None
    regret: Regret | None = None
    parameters: float | None = None
    # For a fit in time, whose hold-out makes its own risk and remarks.
    risk: Risk | None = None
    backtest: Backtest | None = None
    notes: tuple[str, ...] = ()
    # The covariance's kind, where that is not the method's own.
    vcov: str | None = None
