"""Squared loss with a penalty, whose strength is given or is chosen by nested cross-validation."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from math import sqrt

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import RiskfitError, counted
from riskfit.fitting.method import Fitted, Method, require_clusters, require_moderate
from riskfit.fitting.squared import response_grid
from riskfit.fitting.validation import FoldResiduals, Validation, validate
from riskfit.linalg.checksum import make_checksum
from riskfit.linalg.cross_products import CrossProducts
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling, sampled_scaling
from riskfit.model.record import Estimate, PenaltyPath
from riskfit.passes.block import Block, Layout
from riskfit.passes.folds import Folds, make_folds
from riskfit.passes.rows import Rows
from riskfit.penalties import Penalty
from riskfit.risk.estimate import Regret
from riskfit.risk.histogram import Grid, make_grid
from riskfit.solvers.fold_products import FoldProducts, Standardised, fold_products
from riskfit.solvers.lasso import lasso_path
from riskfit.solvers.ridge import ridge_path
from riskfit.solvers.squares import first_pass
from riskfit.solvers.strengths import freedoms, require_determined, strength_grid
from riskfit.threads import ordered_map

# Paths of fewer columns than this are mostly Python, which threads would only slow.
THREADED_WIDTH = 64


@dataclass(frozen=True, slots=True, eq=False)
class _Paths:
    """The strengths on Σ|b| and on Σb², for the scaled response."""

    products: FoldProducts
    absolutes: Floats
    squares: Floats

    def coefficients(self, problem: Standardised) -> Floats:
        if self.absolutes.any():
            return lasso_path(problem, self.absolutes, self.squares)
        return ridge_path(problem, self.squares)

    def without(self, folds: Collection[int]) -> tuple[Floats, list[Floats]]:
        """The path that is fitted to the other folds, and each of these folds' squared error."""
        problem = self.products.standardised(folds)
        path = problem.combinations(self.coefficients(problem))
        return path, [self.products.squares(fold, path) for fold in folds]


def fit_penalised(rows: Rows, method: Method, penalty: Penalty) -> Fitted:
    layout, (scaling, moments), tuned = rows.layout, _first_pass(rows), penalty.strength is None
    folds = make_folds(rows, method.clustered, method.seed)
    _require_folds(folds, tuned)
    products, unit = fold_products(rows, scaling, folds), scaling.response_unit
    problem = products.standardised()
    strengths = strength_grid(penalty, problem, unit, moments.count)
    paths = _Paths(products, strengths * penalty.share / unit, strengths * (1 - penalty.share))
    coefficients = paths.coefficients(problem)
    threads = rows.runner.threads if layout.width >= THREADED_WIDTH else 1
    squares, by_fold = _cross_validate(rows, paths, folds.count, threads)

    chosen, path = _best(squares), problem.combinations(coefficients)
    require_determined(problem, coefficients[chosen], penalty, float(paths.squares[chosen]))
    freedom = freedoms(problem, coefficients, paths.squares) + layout.intercept
    weights, totals = products.response_sums()
    predictor, risks = _predictor(scaling, path[chosen]), squares / weights.sum()
    total = products.total()
    validation = Validation(
        method.loss,
        predictor,
        FoldResiduals(folds, [_predictor(scaling, combination) for combination in by_fold]),
        partial(_from_mean, folds, scaling.shift[-1] + _others(totals) / _others(weights) * unit),
        _grid(scaling, total, path[chosen], float(risks[chosen])),
    )
    parameters = min(float(freedom[chosen]), moments.count / 2)
    validated = validate(rows, validation, method.clustered, parameters, Regret())
    aliased = problem.scales == 0
    aliased[layout.coded] = False
    moments = CrossProducts(moments.count, total[None], moments.ranges)
    estimate = Estimate(
        method.loss,
        predictor,
        aliased[layout.places],
        validated.risk,
        validated.bands,
        make_checksum(layout, scaling, moments, None),
        clusters=folds.clusters,
        penalty=replace(penalty, strength=float(strengths[chosen])).text,
    )
    if tuned:
        table = np.where(estimate.aliased, np.nan, _in_own_units(layout, scaling, path))
        estimate = replace(estimate, path=PenaltyPath(strengths, risks * unit**2, freedom, table))
    notes = tuple(_notes(chosen, len(strengths), bool(problem.scales.any())))
    return Fitted(estimate, moments.ranges, validated.tally, validation.held_out, notes)


def _first_pass(rows: Rows) -> tuple[Scaling, CrossProducts]:
    """The folds' sums are in float64, and so they need columns that are roughly centred."""
    scaling, moments = first_pass(rows)
    require_moderate(scaling)
    if scaling.exact:
        shift = rows.first(partial(sampled_scaling, rows.layout)).shift
        scaling = replace(scaling, shift=shift, exact=False)
    return scaling, moments


def _require_folds(folds: Folds, tuned: bool) -> None:
    if folds.clusters is not None:
        require_clusters(folds.clusters)
    if folds.count < 2 + tuned:
        units = counted(folds.count, "usable row" if folds.clusters is None else "cluster")
        raise RiskfitError(
            f"With {units}, a penalty cannot be tested. It needs 2 at a given strength, as in "
            "'ridge:0.1', and 3 to choose the strength."
        )


def _cross_validate(
    rows: Rows, paths: _Paths, count: int, threads: int | None
) -> tuple[Floats, list[Floats]]:
    """Each strength's held-out squared error, and a fit without each fold.

    That fit's strength is chosen by holding out each of the other folds in turn, so the fold has no
    say in it. The fit without folds j and k serves both j's choice and k's.
    """
    inner = np.zeros((count, len(paths.squares)))
    pairs = list(combinations(range(count), 2)) if len(paths.squares) > 1 else []
    for done, (_, (first, second)) in enumerate(ordered_map(paths.without, pairs, threads)):
        rows.runner.progress.show("Choosing the penalty's strength", done, len(pairs))
        inner[pairs[done][0]] += second
        inner[pairs[done][1]] += first
    total, fits = np.zeros(len(paths.squares)), []
    singles = [[fold] for fold in range(count)]
    for fold, (path, (squares,)) in enumerate(ordered_map(paths.without, singles, threads)):
        total += squares
        fits.append(path[_best(inner[fold])])
    return total, fits


def _best(squares: Floats) -> int:
    """The strongest of those that only rounding tells apart."""
    return int((squares <= squares.min() * (1 + 1e-12)).argmax())


def _others(values: Floats) -> Floats:
    """Sums of all but each, with no subtraction."""
    sums: Floats = ((1 - np.eye(len(values))) * values).sum(axis=1)
    return sums


def _from_mean(folds: Folds, means: Floats, block: Block) -> Floats:
    return block.values(block.response) - means.take(folds.of(block))


def _predictor(scaling: Scaling, combination: Floats) -> Predictor:
    return Predictor(scaling, np.array([combination, np.zeros(len(combination))]))


def _in_own_units(layout: Layout, scaling: Scaling, path: Floats) -> Floats:
    return np.array([_predictor(scaling, row).coefficients(layout) for row in path])


def _grid(scaling: Scaling, total: Floats, combination: Floats, risk: float) -> Grid:
    fit, weight = -combination[:-1], total[scaling.coded, scaling.coded]
    products = np.einsum("ij,j->i", total[:-1, :-1], fit) / weight
    mean = float(products[scaling.coded])
    spread = sqrt(max(float(np.einsum("i,i->", products, fit)) - mean**2, 0))
    residual = sqrt(max(risk, 1e-15 * total[-1, -1] / weight))
    return response_grid(scaling, make_grid(mean, spread, residual))


def _notes(chosen: int, count: int, varies: bool) -> Iterator[str]:
    yield "A penalty biases the coefficients, so they have no standard errors or p-values."
    if count > 1 and varies and chosen == 0:
        yield "The strongest penalty tried did best: these predictors do not seem to help."
    elif count > 1 and chosen == count - 1:
        yield (
            "The weakest penalty tried did best, so this kind does not help. Try another kind or, "
            "with more rows than columns, none."
        )
