"""Check the method that was asked for, and choose its estimator."""

from riskfit.covariance.matrix import KINDS
from riskfit.errors import RiskfitError, checked_choice, checked_count, quoted
from riskfit.fitting.clustered import fit_clustered
from riskfit.fitting.general import fit_general
from riskfit.fitting.method import Fitted, Method
from riskfit.fitting.penalised import fit_penalised
from riskfit.fitting.squared import fit_squared
from riskfit.losses import Custom, Squared, as_loss
from riskfit.passes.rows import Rows
from riskfit.penalties import as_penalty


def make_method(loss: object, penalty: object, vcov: object, clustered: bool, seed: int) -> Method:
    """Whatever can be refused before any row is read is refused here."""
    scored, penalised = as_loss(loss), None if penalty is None else as_penalty(penalty)
    kind = None if vcov is None else checked_choice("vcov", vcov, KINDS)
    if kind in ("CR1", "CR3") and not clustered:
        raise RiskfitError(f"vcov='{kind}' needs a cluster column.")
    if penalised and scored != Squared():
        raise RiskfitError(
            f"The penalty '{penalised.name}' is not supported with the loss {quoted(scored.text)}. "
            "Penalties are for squared loss."
        )
    if kind and penalised:
        raise RiskfitError(
            f"vcov='{kind}' is not supported with the penalty '{penalised.name}': penalised "
            "coefficients have no standard errors. Leave vcov out."
        )
    if kind and scored != Squared():
        raise RiskfitError(
            f"vcov='{kind}' is a least-squares formula, and is not supported with the loss "
            f"{quoted(scored.text)}. Leave vcov out, for that loss's own standard errors if it "
            "has any."
        )
    if isinstance(scored, Custom):
        scored.check()
    return Method(scored, penalised, kind, clustered, checked_count("The seed", seed, 0))


def estimate(rows: Rows, method: Method) -> Fitted:
    if method.penalty:
        return fit_penalised(rows, method, method.penalty)
    if method.loss != Squared():
        return fit_general(rows, method)
    return fit_clustered(rows, method) if method.clustered else fit_squared(rows, method)[0]
