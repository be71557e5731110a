"""Check the method that was asked for, and choose its estimator."""

from riskfit.engine.rows import Rows
from riskfit.errors import RiskfitError, checked_choice, checked_count
from riskfit.fitting.clustered import fit_clustered
from riskfit.fitting.method import Fitted, Method
from riskfit.fitting.squared import fit_squared
from riskfit.inference.covariance import KINDS
from riskfit.losses import as_loss


def make_method(loss: object, penalty: object, vcov: object, clustered: bool, seed: int) -> Method:
    """Whatever can be refused before any row is read is refused here."""
    kind = None if vcov is None else checked_choice("vcov", vcov, KINDS)
    if kind in ("CR1", "CR3") and not clustered:
        raise RiskfitError(f"vcov='{kind}' needs a cluster column.")
    return Method(as_loss(loss), penalty, kind, clustered, checked_count("The seed", seed, 0))


def estimate(rows: Rows, method: Method) -> Fitted:
    return fit_clustered(rows, method) if method.clustered else fit_squared(rows, method)[0]
