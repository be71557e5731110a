"""The choices that make a fit, checked before any row is read."""

from dataclasses import dataclass

from riskfit.covariance.meats import CLUSTER_KINDS, KINDS, jackknife_kind
from riskfit.errors import RiskfitError, checked_choice, checked_count, quoted
from riskfit.losses import Differentiable, Family, Loss, PiecewiseLinear, as_loss
from riskfit.passes.block import CLUSTER
from riskfit.passes.folds import Folding
from riskfit.penalties import ColumnPenalty, as_penalty


@dataclass(frozen=True, slots=True)
class Method:
    """A loss, any penalties, what is held out (rows, or a key's clusters), and a covariance.

    With `known_clusters`, rows are held out, and clusters give only the intervals.
    """

    loss: Loss
    penalties: tuple[ColumnPenalty, ...]
    folding: Folding
    vcov: str
    two_way: bool = False
    vcov_given: bool = False
    known_clusters: bool = False

    @property
    def key(self) -> str | None:
        """That of the groups which are independent of one another."""
        return CLUSTER if self.known_clusters else self.folding.key


def make_method(
    loss: object, penalty: object, vcov: object, clusters: int, seed: int, flexible: bool = False
) -> Method:
    """Every combination that has no answer is refused here. `clusters` counts their columns."""
    scored, penalised = as_loss(loss), None if penalty is None else as_penalty(penalty)
    kind = None if vcov is None else checked_choice("vcov", vcov, KINDS)
    if kind in CLUSTER_KINDS and not clusters:
        raise RiskfitError(f"vcov='{kind}' needs a cluster column.")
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
    return Method(
        scored, penalties, folding, kind, clusters == 2 and kind in CLUSTER_KINDS, vcov is not None
    )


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
