"""The choices that make a fit, checked before any row is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from riskfit.covariance.meats import CLUSTER_KINDS, KINDS, jackknife_kind
from riskfit.covariance.serial import HAC, hac_kind
from riskfit.errors import RiskfitError, checked_choice, checked_count, quoted
from riskfit.losses import Differentiable, Family, Loss, PiecewiseLinear, as_loss
from riskfit.passes.block import CLUSTER
from riskfit.passes.folds import Folding
from riskfit.passes.periods import ForwardFolding
from riskfit.penalties import ColumnPenalty, as_penalty


@dataclass(frozen=True, slots=True)
class Method:
    """A loss, any penalties, what is held out (rows, or a key's clusters), and a covariance.

    With `known_clusters`, rows are held out, and clusters give only the intervals. The
    strengths that REML finds for `s` and `pool` terms are scaled by their labels' `multipliers`.
    """

    loss: Loss
    penalties: tuple[ColumnPenalty, ...]
    folding: Folding
    vcov: str
    two_way: bool = False
    vcov_given: bool = False
    known_clusters: bool = False
    clustered: bool = False
    multipliers: Mapping[str, float] = field(default_factory=dict)

    @property
    def horizon(self) -> int | None:
        """How many periods ahead later rows are predicted, if they are what is held out."""
        return self.folding.horizon if isinstance(self.folding, ForwardFolding) else None

    def in_time(self, horizon: int) -> "Method":
        """The same, with later periods held out. Errors then come from runs of them by default."""
        vcov = self.vcov if self.vcov_given or self.clustered else "CR3"
        return replace(self, folding=ForwardFolding(None, self.folding.seed, horizon), vcov=vcov)

    @property
    def key(self) -> str | None:
        """That of the groups which are independent of one another."""
        return CLUSTER if self.known_clusters else self.folding.key


def make_method(
    loss: object,
    penalty: object,
    vcov: object,
    clusters: int,
    seed: int,
    flexible: bool = False,
    horizon: int | None = None,
) -> Method:
    """Every combination that has no answer is refused here.

    `clusters` counts their columns. There is a `horizon` if there is a time column.
    """
    scored, penalised = as_loss(loss), None if penalty is None else as_penalty(penalty)
    kind = (
        None if vcov is None else hac_kind(vcov) or checked_choice("vcov", vcov, (*KINDS, "HAC:12"))
    )
    if kind in CLUSTER_KINDS and not (clusters or horizon):
        raise RiskfitError(f"vcov='{kind}' needs a cluster column.")
    if kind and kind.startswith(HAC) and not horizon:
        raise RiskfitError(f"vcov='{kind}' needs time=, the column that orders the rows.")
    if penalised and scored.indicator:
        raise RiskfitError(
            f"The penalty '{penalised.name}' is not supported with the loss {quoted(scored.text)}, "
            "which is not convex. Use 'absolute' or 'huber', or leave the penalty out."
        )
    if kind and flexible:
        raise RiskfitError(
            f"vcov='{kind}' is not supported with a flexible fit, whose terms are chosen from the "
            "data. Leave vcov out, or write the terms with s() and pool() for standard errors."
        )
    if kind and penalised:
        raise RiskfitError(
            f"vcov='{kind}' is not supported with the penalty '{penalised.name}': penalised "
            "coefficients have no standard errors. Leave vcov out."
        )
    if kind and not isinstance(scored, Differentiable | PiecewiseLinear | Family):
        raise RiskfitError(
            f"vcov='{kind}' is not supported with the loss {quoted(scored.text)}, which has no "
            "standard errors. Leave vcov out."
        )
    if isinstance(scored, Differentiable):
        scored.check()
    folding = Folding(CLUSTER if clusters else None, checked_count("The seed", seed, 0))
    penalties = (ColumnPenalty(penalised),) if penalised else ()
    kind = kind or ("CR1" if clusters == 2 else jackknife_kind(folding.key))
    two_way = clusters == 2 and kind in CLUSTER_KINDS
    method = Method(
        scored, penalties, folding, kind, two_way, vcov is not None, clustered=clusters > 0
    )
    return method.in_time(horizon) if horizon else method


def require_tunable(method: Method) -> None:
    """Refuse what cannot go with `s` and `pool` terms, which bring penalties of their own."""
    if method.loss.indicator:
        raise RiskfitError(
            f"s(), pool() and flexible fits are not supported with the loss "
            f"{quoted(method.loss.text)}, which is not convex. Use 'absolute' or 'huber'."
        )
    if method.penalties:
        raise RiskfitError(
            f"s(), pool() and flexible fits tune penalties of their own, and cannot take the "
            f"penalty '{method.penalties[0].penalty.name}' too. Leave it out."
        )
