"""The covariance where scores are correlated in time: by runs of periods, or Newey and West's."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.covariance.clusters import move_without
from riskfit.covariance.matrix import Covariance
from riskfit.covariance.meats import CLUSTER_KINDS, Meat, cluster_meats, find_meats
from riskfit.covariance.rows import ScoreSums
from riskfit.covariance.sandwich import find_covariance
from riskfit.errors import RiskfitError, quoted
from riskfit.linalg.algebra import sandwich, symmetric, times
from riskfit.linalg.cross_products import run_grams
from riskfit.linalg.whitening import Whitening
from riskfit.passes.block import CLUSTER, Block
from riskfit.passes.partition import Packed, in_order, sort_rows
from riskfit.passes.rows import Rows
from riskfit.passes.runner import WORKING_BYTES, affordable
from riskfit.solvers.curvature import Curvature
from riskfit.solvers.solution import Solution
from riskfit.time.periods import Periods, Runs, find_periods, period_sums, periods_of
from riskfit.time.timeline import residual_correlation

HAC = "HAC:"
# Cross-products have the digits to leave a run out, if the others keep this share of each pivot.
LEAST_LEFT = 1e-2


def hac_kind(vcov: object) -> str | None:
    """`HAC:12` in its usual spelling, or None if the text names another kind."""
    if not isinstance(vcov, str) or not vcov.strip().upper().startswith("HAC"):
        return None
    if not (match := re.fullmatch(r"\s*HAC\s*:\s*([0-9]{1,9})\s*", vcov.upper())):
        raise RiskfitError(f"vcov={quoted(vcov)} needs a whole number of lags, as in 'HAC:12'.")
    return f"{HAC}{int(match[1])}"


def covariance_in_time(solution: Solution, kind: str, clusters: int) -> Covariance:
    """With no cluster column, those of CR1 and CR3 are up to 0.4·T^(2/3) + 1 runs of T periods."""
    rows, curvature = solution.rows, solution.curvature
    assert curvature
    periods, meat = rows.once(find_periods), None
    if kind.startswith(HAC):
        meat = _hac_meat(rows, curvature, kind, periods)
    elif kind in CLUSTER_KINDS and not clusters:
        correlation = residual_correlation(rows, solution.loss, solution.predictor)
        runs = periods.runs(correlation.runs(0.4 * periods.count ** (2 / 3) + 1 + 1e-9))
        meat = _short_runs_meat(rows, curvature, kind, runs)
        rows = rows.mapped(rows.layout, partial(_with_runs, runs))
    return find_covariance(rows, solution, kind, clusters, {kind: meat} if meat else {})


def _with_runs(runs: Runs, block: Block) -> Block:
    clusters = runs.of(periods_of(block)).astype(np.uint64)
    return replace(block, keys={**block.keys, CLUSTER: clusters})


def _short_runs_meat(rows: Rows, curvature: Curvature, kind: str, runs: Runs) -> Meat | None:
    """The clustered meat from each run's cross-products, which needs no rows brought together.

    It is None unless float64 is enough, nothing is eliminated, the sums fit in memory, and no run
    nearly determines a direction alone.
    """
    rows, whitening = curvature.working_rows(rows), curvature.whitening
    scaling, rank = whitening.scaling, whitening.rank
    fits = affordable(rows.runner, 8 * len(runs) * scaling.width**2)
    if curvature.elimination or scaling.exact or not fits:
        return None
    grams = np.zeros((len(runs) + 1, scaling.width, scaling.width))
    for first, own in rows.stream(partial(run_grams, scaling, runs), "Leaving runs out"):
        grams[first : first + len(own)] += own
    whiten = whitening.map[0, np.append(whitening.kept, -1)]
    total = ScoreSums(0, np.zeros((2, rank, rank)))
    step = max(WORKING_BYTES // (32 * scaling.width**2), 1)
    for start in range(1, len(grams), step):
        own = symmetric(grams[start : start + step])
        own = whiten @ own @ whiten.T if len(own) > 1 else sandwich(whiten, own[0])[None]
        light, moves = np.einsum("kii->k", own[:, :-1, :-1]) < 0.5, np.empty((len(own), rank))
        systems = np.eye(rank) - own[light, :-1, :-1]
        moves[light] = np.linalg.solve(systems, own[light, :-1, -1:])[..., 0]
        for run in (~light).nonzero()[0]:
            moves[run], directions = move_without(own[run], LEAST_LEFT)
            if len(directions):
                return None
        meats = np.array([times(x.T, x.T, 1) for x in (moves, own[:, :-1, -1])])
        total.merge(ScoreSums(len(own), meats))
    return cluster_meats(curvature, total)[kind]


def _hac_meat(rows: Rows, curvature: Curvature, kind: str, periods: Periods) -> Meat:
    """Σ(1 - |t - u|/(L + 1))·s(t)s(u)' over periods at most L apart, where s is a period's score.

    Running sums give each period's weighted sum of earlier scores, at a cost that is the same for
    any L. The degrees of freedom are those of the rows, or of the periods if that is less.
    """
    robust = find_meats(rows, curvature, ["HC3"])["HC3"]
    rows, rank = curvature.working_rows(rows), curvature.whitening.rank
    lags = int(kind.removeprefix(HAC))
    blocks = rows.stream(partial(_period_scores, curvature.whitening), "Summing scores")
    matrix, known, scores = np.zeros((rank, rank)), np.zeros(0, np.int64), np.zeros((rank, 0))
    for window in sort_rows(blocks, rows.runner.memory):
        own, sums = period_sums(*window)
        for start in range(0, len(own), step := max((1 << 18) // (rank + 1), lags)):
            first = len(known)
            known = np.append(known, own[start : start + step])
            scores = np.hstack([scores, sums[:, start : start + step]])
            matrix += times(scores[:, first:], _earlier(known, scores, lags)[:, first:], 1)
            recent = known > known[-1] - lags
            known, scores = known[recent], scores[:, recent]
    degrees = min(rows.count - rank, periods.count - 1)
    return replace(robust, matrix=matrix + matrix.T, degrees_of_freedom=degrees)


def _earlier(periods: Integers, scores: Floats, lags: int) -> Floats:
    """Half of each period's score, plus the earlier ones under Bartlett's weights."""
    # A hole that no lag spans may as well be short, which keeps the sums' digits.
    places = np.diff(periods, prepend=periods[0]).clip(max=lags + 1).cumsum()
    firsts = places.searchsorted(places - lags)
    plain, moment = (np.cumsum(values, axis=1) - values for values in (scores, scores * places))
    plain, moment = plain - plain[:, firsts], moment - moment[:, firsts]
    return np.asarray(scores / 2 + plain - (places * plain - moment) / (lags + 1))


def _period_scores(whitening: Whitening, block: Block) -> Packed:
    found = []
    for chunk in block.chunks(whitening.scaling.width):
        whitened, weights = whitening.whiten(chunk).T, whitening.scaling.weights(chunk)
        residuals = whitened[-1] / whitening.scaling.response_unit
        scores = whitened[:-1] * (residuals if weights is None else residuals * weights)
        found.append(period_sums(*in_order((periods_of(chunk), scores))))
    return tuple(np.concatenate(arrays, axis=-1) for arrays in zip(*found, strict=True))
