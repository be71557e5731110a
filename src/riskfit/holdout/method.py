"""The choices that make a fit, checked before any row is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from riskfit.covariance.meats import CLUSTER_KINDS, KINDS, jackknife_kind
from riskfit.errors import RiskfitError, checked_choice, checked_count, quoted
from riskfit.losses import Differentiable, Family, Loss, PiecewiseLinear, as_loss
from riskfit.passes.block import CLUSTER
from riskfit.passes.folds import Folding, Folds
from riskfit.passes.nesting import NESTINGS
from riskfit.passes.rows import Rows
from riskfit.penalties import Penalty, as_penalty
from riskfit.time.covariance import HAC, hac_kind
from riskfit.time.periods import ForwardFolding


@dataclass(frozen=True, slots=True)
class Method:
    """A loss, any penalty, what is held out (rows, clusters or later periods), and a covariance.

    The rows have so many `clusters` columns. With `known_clusters`, rows are held out, and clusters
    give only the intervals. `directions` has 1 for each increasing column, and -1 for each
    decreasing one. Given `folds`, every held-out prediction is by a refit on those.
    """

    loss: Loss
    penalty: Penalty | None
    folding: Folding
    vcov: str
    clusters: int = 0
    vcov_given: bool = False
    known_clusters: bool = False
    directions: Mapping[str, int] = field(default_factory=dict)
    folds: Folds | None = None

    @property
    def horizon(self) -> int | None:
        """How many periods ahead later rows are predicted, if they are what is held out."""
        return self.folding.horizon if isinstance(self.folding, ForwardFolding) else None

    def in_time(self, horizon: int) -> "Method":
        """The same, with later periods held out. Errors then come from runs of them by default."""
        vcov = self.vcov if self.vcov_given or self.clusters else "CR3"
        return replace(self, folding=ForwardFolding(None, self.folding.seed, horizon), vcov=vcov)

    @property
    def key(self) -> str | None:
        """That of the groups which are independent of one another."""
        return CLUSTER if self.known_clusters else self.folding.key

    def with_known_clusters(self) -> "Method":
        return replace(self, folding=replace(self.folding, key=None), known_clusters=True)

    def on(self, rows: Rows) -> "Method":
        """The same for a design's rows, if it has an answer for their terms.

        If each cluster has an unshrunk effect of its own, the risk is for new rows of known
        clusters.
        """
        if self.loss.indicator and (rows.layout.smooths or rows.layout.absorbed):
            raise RiskfitError(
                f"The loss {quoted(self.loss.text)} is not convex, so it takes no s(), pool(), '|' "
                "or flexible fit. Use 'absolute' or 'huber', or plain terms such as ns(x, 4) "
                "and C(g)."
            )
        nested = self.key == CLUSTER and rows.once(NESTINGS[CLUSTER]).any
        return self.with_known_clusters() if nested else self


def make_method(
    loss: object,
    penalty: object,
    vcov: object,
    clusters: int,
    seed: int,
    flexible: bool = False,
    horizon: int | None = None,
    directions: Mapping[str, int] | None = None,
) -> Method:
    """Every combination that has no answer is refused here or, for terms, in `Method.on`.

    `clusters` counts their columns. There is a `horizon` if there is a time column.
    """
    scored, penalised = as_loss(loss), None if penalty is None else as_penalty(penalty)
    kinds = (*KINDS, "HAC:12")
    kind = None if vcov is None else hac_kind(vcov) or checked_choice("vcov", vcov, kinds)
    if kind in CLUSTER_KINDS and not (clusters or horizon):
        raise RiskfitError(f"vcov='{kind}' needs a cluster column.")
    if kind and kind.startswith(HAC) and not horizon:
        raise RiskfitError(f"vcov='{kind}' needs time=, the column that orders the rows.")
    if penalised and scored.indicator:
        raise RiskfitError(
            f"The penalty '{penalised.name}' is not supported with the loss {quoted(scored.text)}, "
            "which is not convex. Use 'absolute' or 'huber', or leave the penalty out."
        )
    if directions and scored.indicator:
        raise RiskfitError(
            f"The loss {quoted(scored.text)} is not convex, so it takes no increasing or "
            "decreasing columns. Use 'absolute' or 'huber'."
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
    kind = kind or ("CR1" if clusters == 2 else jackknife_kind(folding.key))
    given, directions = vcov is not None, directions or {}
    method = Method(scored, penalised, folding, kind, clusters, given, directions=directions)
    return method.in_time(horizon) if horizon else method
