"""What a fit in time takes from its own residuals: its training losses, statistics and meat."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from riskfit.covariance.meats import CLUSTER_KINDS, Meat, find_meats
from riskfit.covariance.serial import HAC, clustered_by, error_runs, hac_meat, short_runs_meat
from riskfit.covariance.small_sample import recounted
from riskfit.fitting.method import Method
from riskfit.fitting.pipeline import measure
from riskfit.fitting.settling import settled, with_known_clusters
from riskfit.passes.block import CLUSTER
from riskfit.passes.folds import Folding
from riskfit.passes.periods import Periods
from riskfit.passes.rows import Rows
from riskfit.risk.runs import residual_correlation
from riskfit.risk.scoring import FitLosses, predictions_of, score_fit
from riskfit.risk.statistics import FitStatistics
from riskfit.solvers.solution import Solution


class InSample(NamedTuple):
    """`vcov` is the kind of covariance to report, which is among the `meats` if there are any."""

    losses: FitLosses
    meats: Mapping[str, Meat]
    vcov: str
    largest_distance: float
    statistics: FitStatistics


def in_sample(rows: Rows, solution: Solution, method: Method, periods: Periods) -> InSample:
    """With no cluster column, the clusters of CR1 and CR3 are runs of periods."""
    loss, scaling, curvature = solution.loss, solution.predictor.scaling, solution.curvature
    kind, predict = method.vcov, partial(predictions_of, solution.predictor)
    meat = None
    if curvature and kind in CLUSTER_KINDS and not method.clustered:
        runs = error_runs(periods, residual_correlation(rows, loss, scaling, predict))
        meat = None if solution.within else short_runs_meat(curvature, kind, runs)
        curvature = replace(curvature, rows=clustered_by(runs, curvature.rows))
        rows = clustered_by(runs, rows) if solution.within or kind == "CR1" else rows
        if solution.within:
            solution = replace(solution, curvature=curvature)

    # The usual passes serve, for the kinds that they know.
    by_rows = kind.startswith(HAC) or (kind in CLUSTER_KINDS and not solution.within)
    key = None if by_rows or kind not in CLUSTER_KINDS else CLUSTER
    plain = replace(method, folding=Folding(key, 0), vcov="HC3" if by_rows else kind)
    plain = with_known_clusters(settled(rows, plain)) if key else plain
    if curvature and solution.refit is None:
        found = measure(rows, solution, plain)
        own = InSample(
            found.losses, found.meats, plain.vcov, found.largest_distance, found.statistics
        )
    else:
        losses = score_fit(rows, loss, solution.predictor, predict, predict, solution.grid, None)
        if solution.within:
            meats = measure(rows, replace(solution, refit=None), plain).meats
        else:
            meats = find_meats(curvature, [plain.vcov], None) if curvature else {}
        own = InSample(losses, meats, plain.vcov, solution.largest_distance, FitStatistics())

    if not (curvature and (by_rows or kind == "CR1")):
        return own
    if not by_rows:
        meat = own.meats[kind]
    elif kind.startswith(HAC):
        meat = hac_meat(curvature, kind, periods, own.meats["HC3"].unidentified)
    elif meat is None:
        meat = find_meats(curvature, [kind], CLUSTER)[kind]
    meat = meat if method.clustered else recounted(meat, kind, rows, solution, [CLUSTER])
    return own._replace(meats={kind: meat}, vcov=kind)
