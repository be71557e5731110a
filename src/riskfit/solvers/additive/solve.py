"""From rows with `s` or `pool` terms, and a convex loss, to their solution."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.arrays import Floats, Keys
from riskfit.errors import RiskfitError, counted
from riskfit.linalg.algebra import symmetric
from riskfit.linalg.checksum import TrainingChecksum, make_checksum
from riskfit.linalg.cross_products import CrossProducts
from riskfit.linalg.predictor import Predictor
from riskfit.linalg.scaling import Scaling
from riskfit.linalg.whitening import Whitening
from riskfit.losses import Family, Loss
from riskfit.passes.block import Block
from riskfit.passes.folds import Folding, Folds
from riskfit.passes.nesting import nested_smooths
from riskfit.passes.rows import Rows
from riskfit.penalties import Roughness, SmoothFit
from riskfit.solvers.absorbed.pooled import eliminate_pooled
from riskfit.solvers.additive.curvature import LEVERAGE_TOLERANCE, loss_curvature, squares_curvature
from riskfit.solvers.additive.descent import finish, residual_profile, tune_loss
from riskfit.solvers.additive.pooled import PooledSystem
from riskfit.solvers.additive.system import inverse_block
from riskfit.solvers.additive.tuned import (
    TOLERANCE,
    Tuned,
    smoothed,
    squares_at,
    tune_squares,
    without_fold,
)
from riskfit.solvers.curvature import Curvature
from riskfit.solvers.limits import require_moderate
from riskfit.solvers.separation import LEAST_MOVE, Separation
from riskfit.solvers.solution import Refits, Solution
from riskfit.solvers.squares import LeastSquares
from riskfit.solvers.unpenalised import NO_ERRORS

# With this many rows or clusters for each strength, tuning flatters the risk by about 1% at most.
AMPLE = 200
# Enough for a fit whose only use is to score a fold.
FOLD_TOLERANCE = 0.05


def solve_additive(
    rows: Rows, loss: Loss, folding: Folding, multipliers: Mapping[str, float]
) -> Solution:
    """With REML's strengths, times any `multipliers` for the terms of those labels."""
    return additive_solution(smoothed(tune_any(rows, loss), multipliers), folding)


def tune_any(
    rows: Rows,
    loss: Loss,
    scaling: Scaling | None = None,
    start: Floats | None = None,
    tolerance: float = TOLERANCE,
) -> Tuned:
    """Tune the strengths under any convex loss. `start` has some to begin from."""
    if loss.power == 2:
        fit = tune_squares(rows, scaling, start, tolerance)
        require_moderate(fit.scaling, loss)
        return replace(fit, loss=loss)
    fit = tune_squares(rows, scaling, start, max(tolerance, 1))
    require_moderate(fit.scaling, loss)
    return tune_loss(fit, loss, tolerance)


def additive_solution(fit: Tuned, folding: Folding, flexible: bool = False) -> Solution:
    """Finish a tuned fit. A `flexible` one has no standard errors, and repeats its own choices."""
    rows, layout, tuned = fit.rows, fit.rows.layout, fit
    _require_spare_rows(fit)
    folds, notes = folding.folds(rows), []
    errors = not flexible
    retuned = errors and (folds.clusters or rows.count) < AMPLE * len(fit.factor.strengths)
    # Leaving out each cluster takes every row in full, which a wide design cannot afford.
    by_folds = retuned or (bool(flexible or layout.pooled) and folding.key is not None)
    curvature: Curvature | None
    if fit.loss.power == 2:
        curvature = squares_curvature(fit)
        squares = fit.dispersion * max(rows.count - fit.parameters, 1)
        least = LeastSquares(curvature.whitening, fit.products, squares, LEVERAGE_TOLERANCE)
        grid = least.grid(layout.intercept)
    else:
        fit, move = finish(fit)
        if isinstance(fit.loss, Family) and rows.reduce(partial(_largest, move), max) > LEAST_MOVE:
            raise Separation(move)
        profile, least = residual_profile(fit, fit.loss), None
        grid = profile.grid(float(fit.scaling.shift[-1]), fit.scaling.response_unit)
        fit, curvature = loss_curvature(fit, profile)
        if curvature:
            whitening = replace(curvature.whitening, scaling=fit.scaling)
            least = LeastSquares(whitening, fit.products, 0.0, LEVERAGE_TOLERANCE)
        elif errors:
            notes.append(NO_ERRORS.format("this loss has no steady curvature at this fit"))
    if curvature and errors:
        curvature = with_prior(fit, curvature, folding.key)
    within = None
    if curvature and isinstance(fit.system, PooledSystem):
        nested = folding.key is not None and layout.pooled in rows.once(nested_smooths)
        curvature, within = eliminate_pooled(fit.system, fit.factor, curvature, nested)
    return Solution(
        fit.loss,
        fit.predictor,
        fit.system.dropped[layout.places],
        _checksum(fit),
        fit.products.ranges,
        min(fit.parameters, rows.count / 2),
        grid,
        refit=partial(_refits, tuned, folds, retuned) if by_folds or fit.loss.power != 2 else None,
        least_squares=least,
        curvature=curvature,
        clusters=folds.clusters,
        notes=tuple(notes),
        smooths=smooth_fits(fit, banded=not (curvature and errors)),
        smoother=lambda multipliers: smoothed(tuned, multipliers).predictor,
        retuned=by_folds,
        within=within,
    )


def finished(fit: Tuned) -> Tuned:
    """With the coefficients that minimise the loss itself."""
    return fit if fit.loss.power == 2 else finish(fit)[0]


def with_prior(fit: Tuned, curvature: Curvature, key: str | None = None) -> Curvature:
    """The prior is the penalty times the dispersion.

    A pooled level within one cluster is left out, since the cluster's score has its variance.
    """
    size = fit.scaling.width
    prior = fit.system.add_penalties(np.zeros((size, size)), fit.factor.strengths, False)
    pools = [term for term in fit.system.coded.terms if term.label.startswith("pool")]
    if key is not None and pools:
        least, greatest = fit.rows.reduce(partial(_key_ranges, key, size), _least)
        for term in pools:
            shared = (least != ~greatest)[term.columns]
            prior[term.columns, term.columns] *= shared & shared[:, None]
    return replace(curvature, prior=prior * fit.dispersion)


def _least(first: Keys, second: Keys) -> Keys:
    return np.minimum(first, second)


def _key_ranges(key: str, size: int, block: Block) -> Keys:
    """For each indicator column, the least key of its rows, and the complement of the greatest."""
    ends = np.full((2, size), np.iinfo(np.uint64).max, np.uint64)
    for codes in (codes.clip(-1) for codes, values in block.terms if values is None):
        np.minimum.at(ends[0], codes, block.keys[key])
        np.minimum.at(ends[1], codes, ~block.keys[key])
    return ends


def _require_spare_rows(fit: Tuned) -> None:
    if fit.system.count < 3 or fit.parameters > fit.system.count - 1e-6:
        raise RiskfitError(
            f"With {counted(fit.system.count, 'usable row')}, the fit would be exact whatever the "
            "truth. Use fewer terms, or more rows."
        )


def _refits(fit: Tuned, folds: Folds, retuned: bool) -> Refits:
    """Without each fold, the strengths are tuned afresh unless the rows are ample."""
    predictors, probes = [], []
    for fold in range(folds.count):
        fit.rows.runner.progress.show("Fitting the folds", fold, folds.count)
        rest = without_fold(fit.rows, folds, fold)
        if retuned:
            own = tune_any(rest, fit.loss, fit.scaling, None, FOLD_TOLERANCE)
        else:
            own = squares_at(rest, fit)
            own = own if fit.loss.power == 2 else replace(own, predictor=fit.predictor)
        predictors.append(finished(own).predictor)
        probes.append(_fold_probe(own))
    return Refits(folds, predictors, probes)


def _fold_probe(fit: Tuned) -> Predictor | None:
    """Is far from zero on the rows whose predictions the fit's rows do not determine."""
    probe = _checksum(fit).probe
    return (
        probe
        if probe is None
        else Predictor(fit.scaling, probe * (1e5 / fit.scaling.response_unit))
    )


def _checksum(fit: Tuned) -> TrainingChecksum:
    """The sums are those of the rows. What is aliased, the penalties have a say in."""
    layout, plain = fit.rows.layout, make_checksum(fit.rows.layout, fit.scaling, fit.products, None)
    if not fit.system.dropped[layout.places].any():
        return plain
    system = replace(fit.system.coded, gram=fit.products.gram[0])
    strengths = system.balanced_strengths()
    map = system.factor(strengths).map
    gram = np.tril(system.add_penalties(system.gram.copy(), strengths))
    whitening = Whitening(
        fit.scaling, np.array([map, 0 * map]), map.diagonal()[:-1].nonzero()[0], gram
    )
    products = CrossProducts(plain.count, gram[None], fit.products.ranges)
    return replace(plain, probe=make_checksum(layout, fit.scaling, products, whitening).probe)


def smooth_fits(fit: Tuned, banded: bool) -> tuple[SmoothFit, ...]:
    system, factor, found = fit.system, fit.factor, []
    # On the scale of the mean loss, as other penalties' strengths are.
    strengths = system.by_term(factor.strengths * (fit.curvature / 2 / fit.weight))
    freedoms = system.degrees_of_freedom(factor).tolist()
    for term, own, freedom in zip(system.terms, strengths, freedoms, strict=True):
        covariance = _posterior(fit, term) if banded and term.curve else None
        if banded and term.label.startswith("pool(") and term.label != fit.rows.layout.pooled:
            covariance = _level_variances(fit, term)
        found.append(
            SmoothFit(term.label, tuple(own.tolist()), freedom, covariance, _spread(fit, term))
        )
    return tuple(found)


def _spread(fit: Tuned, term: Roughness) -> float:
    """sqrt(b'X'WXb/Σw - (1'WXb/Σw)²), over the term's own columns X and coefficients b."""
    if term.label == fit.rows.layout.pooled:
        effects, counts = fit.predictor.effects[0][:-1], fit.rows.layout.absorbed[0]
        return float(np.sqrt(np.cov(effects, fweights=counts, ddof=0)))
    gram, own = fit.products.gram[0], fit.predictor.combination[0, term.columns]
    mean = (gram[fit.scaling.coded, term.columns] * own).sum() / fit.weight
    square = np.einsum("i,ij,j->", own, symmetric(gram[term.columns, term.columns]), own)
    return float(np.sqrt(max(square / fit.weight - mean**2, 0))) * fit.scaling.response_unit


def _posterior(fit: Tuned, term: Roughness) -> Floats:
    """σ²H⁻¹ for a curve's coefficients, given that the curve's mean is 0."""
    inverse, centre = (
        inverse_block(fit.factor.map, term),
        fit.system.centres[fit.system.terms.index(term)],
    )
    if centre is not None:
        along = np.einsum("ij,j->i", inverse, centre)
        inverse -= along * along[:, None] / (along * centre).sum()
    return inverse * fit.dispersion * fit.scaling.response_unit**2


def _level_variances(fit: Tuned, term: Roughness) -> Floats:
    """The posterior variance of each pooled level's effect, less the levels' mean."""
    matrix = _posterior(fit, term)
    return np.asarray(matrix.diagonal() - 2 * matrix.mean(axis=0) + matrix.mean())


def _largest(move: Predictor, block: Block) -> float:
    return float(np.abs(move.combined(block)).max())
