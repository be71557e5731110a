"""The part of a method that depends on the rows: how their categories lie in their clusters."""

from dataclasses import replace

from riskfit.errors import RiskfitError, printable, quoted
from riskfit.fitting.method import Method
from riskfit.losses import Logistic
from riskfit.model.reasons import MATCHED
from riskfit.passes.block import CLUSTER
from riskfit.passes.nesting import NESTINGS, Nesting, nested_smooths
from riskfit.passes.rows import Rows
from riskfit.solvers.solution import Solution

# Leaving clusters out needs a column for each absorbed level that is not nested in them.
MOST_DUMMIES = 2_000
# It is the default while rows times those columns squared are within this, about a second's work,
JACKKNIFE_WORK = 1e10
# and, with effects nested in the clusters too, while there are no more clusters than this.
JACKKNIFE_CLUSTERS = 20_000


def settled(rows: Rows, method: Method) -> Method:
    """If each cluster has an effect of its own, the risk is for new rows of known clusters.

    So it is if leaving clusters out would cost too much, and the default is then CR1.
    """
    layout = rows.layout
    if layout.absorbed and not layout.pooled:
        _require_least_squares(method)
    if method.key != CLUSTER:
        return method
    nesting = rows.once(NESTINGS[CLUSTER])
    if layout.pooled:
        if method.vcov_given and method.vcov == "CR3":
            raise RiskfitError(
                f"{printable(layout.pooled)} has too many levels for vcov='CR3'. Use vcov='CR1'."
            )
        method = method if method.vcov_given else replace(method, vcov="CR1")
        return with_known_clusters(method) if nesting.any else method
    dummies = _dummies(rows, nesting)
    if method.vcov_given and method.vcov == "CR3" and rows.layout.absorbed:
        _require_jackknife(method, dummies)
    costly = dummies and not is_jackknife_cheap(rows, nesting)
    if costly and not method.vcov_given:
        method = replace(method, vcov="CR1")
    return with_known_clusters(method) if nesting.any or costly else method


def is_jackknife_cheap(rows: Rows, nesting: Nesting) -> bool:
    dummies = _dummies(rows, nesting)
    return (
        dummies <= MOST_DUMMIES
        and rows.count * dummies**2 <= JACKKNIFE_WORK
        and nesting.clusters <= JACKKNIFE_CLUSTERS
    )


def _dummies(rows: Rows, nesting: Nesting) -> int:
    pairs = zip(rows.layout.absorbed, nesting.absorbed, strict=True)
    return sum(len(counts) for counts, nested in pairs if not nested)


def with_known_clusters(method: Method) -> Method:
    return replace(method, folding=replace(method.folding, key=None), known_clusters=True)


def shared_parameters(rows: Rows, solution: Solution, method: Method) -> float | None:
    """The degrees of freedom that bear on a new cluster, if shrunk effects are nested in clusters.

    A new cluster gets none of those effects, however many rows there are. So neither the
    jackknife's moves in them nor the gap that they open to the training risk is regret.
    """
    if method.folding.key != CLUSTER or not (nested := rows.once(nested_smooths)):
        return None
    own = sum(term.degrees_of_freedom for term in solution.smooths if term.label in nested)
    return max(solution.parameters - own, 1)


def _require_least_squares(method: Method) -> None:
    if method.loss.power != 2 or method.penalties:
        what = "a penalty" if method.penalties else f"the loss {quoted(method.loss.text)}"
        remedy = "Put them before the '|', as C(g) or, to shrink their levels, as pool(g)."
        if isinstance(method.loss, Logistic):
            remedy = f"To predict, write pool(g), which does not compare within levels. {MATCHED}"
        raise RiskfitError(
            f"Absorbed categories are for least squares, and not for {what}. {remedy}"
        )


def _require_jackknife(method: Method, dummies: int) -> None:
    if method.two_way:
        raise RiskfitError("With absorbed categories, two-way errors are CR1. Leave vcov out.")
    if dummies > MOST_DUMMIES:
        raise RiskfitError(
            f"vcov='CR3' needs a column for each of the {dummies:,} absorbed levels that are not "
            f"nested in the clusters, and the limit is {MOST_DUMMIES:,}. Use vcov='CR1'."
        )
