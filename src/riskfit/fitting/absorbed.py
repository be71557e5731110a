"""The hold-out and the covariance of least squares beside absorbed categories."""

from dataclasses import dataclass, replace
from functools import partial
from math import sqrt
from operator import add

import numpy as np

from riskfit import _native
from riskfit.arrays import Floats
from riskfit.covariance.absorbed import (
    Scores,
    clustered_meat,
    last_coordinates,
    make_scores,
    score_products,
)
from riskfit.covariance.meats import Meat, expected_regret, find_meats, row_meats, second_power
from riskfit.covariance.rows import ResponseScales, RowSums, row_sums, whitened_meat
from riskfit.fitting.measurement import Measurement
from riskfit.fitting.method import Method
from riskfit.fitting.settling import is_jackknife_cheap
from riskfit.fitting.shortcut import measure_least_squares
from riskfit.holdout.one_step import ByRows, one_step
from riskfit.linalg.algebra import orthonormal
from riskfit.linalg.whitening import Whitening
from riskfit.passes.block import CLUSTER, SECOND_CLUSTER, Block
from riskfit.passes.budget import affordable
from riskfit.passes.keyed import KeyedSums, keyed_sums
from riskfit.passes.nesting import NESTINGS
from riskfit.passes.partition import reduce_cluster_sums, require_clusters
from riskfit.passes.rows import Rows
from riskfit.passes.runner import merge_each, merged
from riskfit.risk.bands import make_bands
from riskfit.risk.estimate import Regret, make_regret
from riskfit.risk.mean import Mean
from riskfit.risk.moments import LossMoments, cluster_moments
from riskfit.risk.scoring import FitLosses
from riskfit.risk.statistics import FitStatistics, fit_statistics
from riskfit.solvers.absorbed.dummies import with_dummies
from riskfit.solvers.absorbed.within import Within
from riskfit.solvers.solution import Solution


def measure_absorbed(rows: Rows, solution: Solution, method: Method) -> Measurement:
    """One pass leaves each row out, and sums each cluster's losses and scores."""
    squares, curvature, within = solution.least_squares, solution.curvature, solution.within
    assert squares is not None and curvature is not None and within is not None
    whole, grid = within.whole_whitening(), solution.grid
    scaling, kinds = squares.whitening.scaling, {method.vcov}
    scales = ResponseScales(squares.mean, squares.weight, squares.mean_square, grid.scaled(scaling))
    scores = make_scores(rows, within.whitening) if method.vcov == "CR1" else None
    scorer = _Scorer(within, whole, squares.tolerance, scores)
    # With a nested category the clusters have been counted, and their sums may fit in memory.
    clusters = (rows.once(NESTINGS[CLUSTER]).clusters or rows.count) if method.key else 0
    held = affordable(rows.runner, 16 * clusters * (scorer.count + 4))
    summarise = partial(
        _summarise, scorer, second_power(kinds), scales, method.key if held else None
    )
    merge = merge_each(RowSums.merge, _merge_clusters)
    sums, by_cluster = rows.reduce(summarise, merge, "Leaving rows out")

    unit, scored = scaling.response_unit**2 / squares.weight, sums.held_out.count
    means = Mean(sums.squares * unit), Mean(sums.baseline * unit)
    losses = FitLosses(sums.held_out, scored, *means, make_bands(grid, sums.histogram))
    regret = _regret(
        whole, sums, within.projection.rank, curvature.regret_unit * scaling.response_unit**2
    )
    own = np.append(np.arange(whole.scaling.width - 3), -1)
    sums.meats = sums.meats[:, own][..., own]
    sums.unidentified = [orthonormal(np.concatenate(sums.unidentified))]
    meats = row_meats(curvature, kinds, sums)
    if method.key is None:
        losses = replace(losses, serial_correlation=sums.neighbours.correlation())
    else:
        merge = merge_each(LossMoments.merge, add, merge_each(add, add))
        moments, count, products = (
            _cluster_summary(by_cluster.sums.T[1:])
            if by_cluster
            else reduce_cluster_sums(
                rows, method.key, scorer, scorer.count, _cluster_summary, merge
            )
        )
        require_clusters(count)
        losses = replace(losses, held_out=moments, clusters=count)
        if scores:
            meats["CR1"] = clustered_meat(rows, curvature, products, method.two_way)
    measured = Measurement(
        losses,
        meats,
        0.0,
        fit_statistics(
            rows.count,
            int(solution.parameters),
            True,
            sums.squares,
            sums.deviations,
            scaling.response_unit / sqrt(scaling.weight_scale),
            sums.log_weights,
        ),
        ByRows(solution.predictor, within.whole_block, whole, squares.tolerance),
        regret,
        solution.parameters - (rows.count - scored),
    )
    if solution.smooths:
        measured = replace(measured, statistics=FitStatistics())
    if rows.layout.pooled:
        return measured
    if method.folding.key or method.vcov == "CR3":
        measured = _with_clusters_left_out(rows, solution, method, measured)
    if method.vcov != "CR1":
        return measured
    # CR1's scores are near zero along a direction that one cluster determines, which only the
    # jackknife can find.
    meats = dict(measured.meats)
    directions = [meats["CR1"].unidentified]
    for key in (CLUSTER, SECOND_CLUSTER)[: 1 + method.two_way]:
        if key == CLUSTER and "CR3" in meats:
            directions.append(meats["CR3"].unidentified)
        elif is_jackknife_cheap(rows, rows.once(NESTINGS[key])):
            directions.append(_jackknife(rows, solution, key).unidentified)
    meat = replace(meats["CR1"], unidentified=orthonormal(np.concatenate(directions)))
    return replace(measured, meats={**meats, "CR1": meat})


def _jackknife(rows: Rows, solution: Solution, key: str) -> Meat:
    """The meat from leaving out each of a key's clusters, with the levels nested in it."""
    curvature, within = solution.curvature, solution.within
    assert curvature is not None and within is not None
    if not all(nested := rows.once(NESTINGS[key]).absorbed):
        curvature = with_dummies(rows, within, nested)[1]
    meat = find_meats(curvature, ["CR3"], key)["CR3"]
    return last_coordinates(meat, curvature.whitening, within.whitening)


def _with_clusters_left_out(
    rows: Rows, solution: Solution, method: Method, measured: Measurement
) -> Measurement:
    """With the jackknife's meat and, unless the clusters are known, their held-out losses."""
    if method.known_clusters:
        jackknife = _jackknife(rows, solution, CLUSTER)
        return replace(measured, meats={**measured.meats, "CR3": jackknife})
    within = solution.within
    assert within is not None
    squares, curvature = with_dummies(rows, within, rows.once(NESTINGS[CLUSTER]).absorbed)
    dummies = replace(solution, least_squares=squares, curvature=curvature)
    found = measure_least_squares(curvature.rows, dummies, replace(method, vcov="CR3"))
    jackknife = found.meats["CR3"]
    own = last_coordinates(jackknife, curvature.whitening, within.whitening)
    return replace(
        measured,
        losses=found.losses,
        meats={**measured.meats, "CR3": own},
        held_out=one_step(solution.predictor, curvature, CLUSTER),
        regret=expected_regret(curvature, jackknife),
        parameters=solution.parameters - len(jackknife.unidentified),
    )


@dataclass(frozen=True, slots=True, eq=False)
class _Scorer:
    """Gives what is summed by cluster: the weight of a row that is scored, its loss, and scores."""

    within: Within
    whole: Whitening
    tolerance: float
    scores: Scores | None

    @property
    def count(self) -> int:
        return 3 + self.within.whitening.rank * bool(self.scores)

    def __call__(self, block: Block) -> Floats:
        return np.array(self.columns(self.within.whole_block(block))[0])

    def columns(self, block: Block) -> tuple[list[Floats], Floats]:
        """Those of a whole block, and the directions that a single one of its rows determines."""
        whole, scaling, kept = self.whole, self.whole.scaling, self.within.whitening.kept
        out = np.empty((scaling.width + 1, block.size))
        _native.whiten_columns(scaling.bind(block), whole.map, whole.coupling, scaling.exact, out)
        residuals, distances, weights = out[-2], out[-1], scaling.weights(block)
        shares = np.ones(block.size) if weights is None else weights.copy()
        rest = 1 - distances * shares
        alone = (rest <= self.tolerance).nonzero()[0]
        z = out[:, alone][kept].T
        rest[alone], shares[alone] = 1, 0
        columns = [shares, np.square(residuals * scaling.response_unit / rest) * shares]
        columns.append(self.scores.counts(block) if self.scores else shares)
        if self.scores:
            factors = residuals if weights is None else residuals * weights
            columns += (np.multiply(out[j], factors, out=out[j]) for j in kept)
        return columns, orthonormal(z[np.square(z).sum(axis=1) > 1e-12 * distances[alone]])


def _summarise(
    scorer: _Scorer, power: int | None, scales: ResponseScales, key: str | None, block: Block
) -> tuple[RowSums, KeyedSums | None]:
    block = scorer.within.whole_block(block)
    sums = row_sums(scorer.whole, scorer.tolerance, power, scales, block)
    # The kernel lists only a few rows of leverage 1, and most here determine only an effect.
    sums.unidentified = [np.zeros((0, scorer.within.whitening.rank))]
    if key is None and sums.held_out.count == block.size:
        return sums, None
    columns, sums.unidentified[0] = scorer.columns(block)
    return sums, None if key is None else keyed_sums(block.keys[key], columns, None)


def _cluster_summary(totals: Floats) -> tuple[LossMoments, int, tuple[Floats, int]]:
    return cluster_moments(totals[:2]), totals.shape[1], score_products(totals[2:])


def _merge_clusters(total: KeyedSums | None, more: KeyedSums | None) -> KeyedSums | None:
    return merged(KeyedSums.merge, (total, more))


def _regret(whole: Whitening, sums: RowSums, levels: int, unit: float) -> Regret:
    """tr M is exact. For its bound, the effects' part is taken to be spread evenly over them."""
    meat = whitened_meat(whole, sums.meats[0])
    squares = np.square(meat[:-1, :-1]).sum() + meat[-1, -1] ** 2 / levels
    return make_regret(float(meat.trace()), float(squares), sums.regret_squares, unit)
