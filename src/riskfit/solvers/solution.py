"""What every fit gives: its predictor, and what hold-outs and covariances need to know about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt

import numpy as np

from riskfit.arrays import Mask
from riskfit.linalg.algebra import symmetric
from riskfit.linalg.predictor import Predictor, TrainingChecksum
from riskfit.linalg.whitening import Whitening, make_whitening
from riskfit.losses import Loss, PiecewiseLinear
from riskfit.passes.block import Layout
from riskfit.passes.rows import Rows
from riskfit.penalties import Roughness, SmoothFit
from riskfit.risk.histogram import Grid, make_grid
from riskfit.solvers.curvature import Curvature, loss_curvature, squares_curvature
from riskfit.solvers.fits import Fit
from riskfit.solvers.paths import Tuning, degrees_of_freedom
from riskfit.solvers.sketch import ZERO, Profile, block_profile
from riskfit.solvers.system import Factor

NO_ERRORS = "There are no standard errors: {}."


@dataclass(frozen=True, slots=True, eq=False)
class Solution:
    """The predictor that minimises the mean loss plus any penalties.

    Attributes:
        fit: As the solver left it, with the loss's own Hessian in its system where there is one.
        loss: With any parameter that the fit chose.
        degrees_of_freedom: The fit's, with those of any eliminated categories.
        grid: Where its predictions and residuals lie, for their histogram.
        whitening: The design's, in which the Hessian or else least squares is the identity. A ridge
            or lasso penalty leaves none.
        curvature: The loss about its minimum, where that gives standard errors.
        smooths: What was tuned for each `s` or `pool` term.
        notes: Remarks that only the solver can make.
        bound: The columns whose constraints moved it, in a fit with no ridge or lasso penalty.
    """

    fit: Fit
    tuning: Tuning
    loss: Loss
    predictor: Predictor
    checksum: TrainingChecksum
    degrees_of_freedom: float
    grid: Grid
    whitening: Whitening | None
    curvature: Curvature | None
    smooths: tuple[SmoothFit, ...]
    notes: tuple[str, ...]
    bound: tuple[str, ...] = ()

    @property
    def rows(self) -> Rows:
        """Those that were fitted, which may now be held in memory."""
        return self.fit.objective.problem.rows

    @property
    def aliased(self) -> Mask:
        """Which columns were dropped, in the formula's order."""
        return self.fit.objective.structure.dropped[self.rows.layout.places]

    @property
    def parameters(self) -> float:
        """The degrees of freedom as intervals take them: at most half the rows, if shrunk."""
        shrunk = self.smooths or self.fit.objective.problem.penalty
        return min(self.degrees_of_freedom, self.rows.count / 2 if shrunk else inf)

    @property
    def absorbed_rank(self) -> int:
        """How many of the eliminated categories' effects the rows determine."""
        return self.fit.objective.absorbed_rank

    @property
    def penalty(self) -> str | None:
        """Its text, with the strength that was given or chosen."""
        objective = self.fit.objective
        penalty = objective.problem.penalty
        return replace(penalty, strength=objective.strength).text if penalty else None


def make_solution(fit: Fit, tuning: Tuning, notes: list[str]) -> Solution:
    """From a fit at its minimum. It takes a pass for the curvature and one for the residuals."""
    objective, problem = fit.objective, fit.objective.problem
    layout, scaling, start = problem.rows.layout, objective.structure.scaling, objective.start
    if fit.predictor.scaling is not scaling:
        fit = fit.at(replace(fit.predictor, scaling=scaling))
    curvature, factor, bound = None, None, set[str]()
    if cone := problem.cone:
        fit = fit.at(cone.exact(fit.predictor))
        bound = cone.projected(free := fit.factor(), free.predictor)[1] if start else bound
    if problem.is_quadratic and start and not bound:
        factor = fit.factor() if layout.is_tuned else start.factor
        curvature, grid = squares_curvature(fit, factor), _squares_grid(factor)
    else:
        profile, noise = residual_profile(fit, not isinstance(problem.loss, PiecewiseLinear))
        spread = fit.scales.spread or scaling.response_unit
        grid = profile.grid(float(scaling.shift[-1]), spread)
        # A fit to more columns than rows may leave them no residual, unlike the rows held out.
        grid = grid._replace(residual=max(grid.residual, problem.wide * scaling.response_unit))
        found = loss_curvature(fit, profile, noise) if start and not bound else None
        if isinstance(found, tuple):
            fit, factor, curvature = found
        elif found:
            notes = [*notes, NO_ERRORS.format(found)]
    if factor is None and layout.is_tuned:
        factor = fit.factor()
    whitening = start.whitening if start else None
    if curvature and factor and not (start and factor is start.factor):
        whitening = make_whitening(scaling, factor.map) if layout.absorbed else curvature.whitening
    if start:
        freedom = factor.parameters if factor and layout.is_tuned else start.factor.rank
    else:
        freedom, tuning = _penalised_freedom(fit, factor, tuning)
        notes = [*notes, *_penalty_notes(fit, tuning)]
    products, probe = objective.squares.products, start.probe if start else None
    sums = [products.squares(), *(products.with_column(k) for k in (layout.coded, -1))]
    effects = _centred(layout, probe).effects if probe else ()
    combination = probe.combination if probe else None
    return Solution(
        fit,
        tuning,
        problem.loss,
        _centred(layout, fit.predictor),
        TrainingChecksum(products.count, np.array(sums), combination, effects),
        freedom,
        grid,
        whitening and replace(whitening, scaling=scaling),
        curvature,
        tuple(_smooth_fits(fit, factor)) if factor and layout.is_tuned else (),
        tuple(notes),
        tuple(sorted(bound)),
    )


def residual_profile(fit: Fit, sampled: bool) -> tuple[Profile, float]:
    """The sizes of a fit's residuals, perhaps on a sample; and the size below which one is zero."""
    problem, scaling = fit.objective.problem, fit.predictor.scaling
    spread = fit.scales.spread or scaling.response_unit
    noise = ZERO * spread
    if isinstance(problem.loss, PiecewiseLinear) and fit.system is not fit.objective.squares:
        # The rows that the fit passes through are left within its rounded corner.
        least = fit.schedule(rough=False).least
        if fit.width <= least:
            noise = max(noise, least * (3 if problem.rows.layout.is_tuned else 1e5))
    sample = problem.sample if sampled else None
    rows = sample.rows if sample else fit.objective.selection.of(problem.rows)
    summarise = partial(block_profile, problem.loss, fit.predictor, spread, noise)
    return rows.reduce(summarise, Profile.merge), noise


def _squares_grid(factor: Factor) -> Grid:
    """From the cross-products alone."""
    system, layout = factor.system, factor.system.structure.layout
    response, weight = system.products.with_column(-1), system.weight
    squares = factor.squares - float(factor.penalties.sum())
    mean, explained = response[layout.coded] / weight, response[-1] - squares * layout.has_constant
    residual = sqrt(max(squares, 1e-32 * response[-1], 1e-100) / weight)
    grid = make_grid(mean, sqrt(max(explained / weight - mean**2, 0)), residual)
    return grid.unscaled(system.structure.scaling)


def _centred(layout: Layout, predictor: Predictor) -> Predictor:
    """The first absorbed category takes the others' means over the rows. Each ends with its own."""
    effects = list(predictor.effects)
    absorbed = [k for k, label in enumerate(layout.pooled) if label is None]
    means = [np.average(effects[k][:-1], weights=layout.absorbed[k]) for k in absorbed]
    for k, mean in zip(absorbed, means, strict=True):
        effects[k] = np.append(effects[k][:-1], mean) + (sum(means) * (k == absorbed[0]) - mean)
    return replace(predictor, effects=tuple(effects))


def _penalised_freedom(fit: Fit, factor: Factor | None, tuning: Tuning) -> tuple[float, Tuning]:
    """The degrees of freedom, and the tuning with them and the exact fit in its path."""
    objective, layout = fit.objective, fit.objective.structure.layout
    assert tuning.null
    combinations, grid = fit.predictor.combination[:1], np.array([objective.strength])
    covered = float(degrees_of_freedom(tuning.null, combinations, grid, check=True)[0])
    freedom = factor.parameters if factor else covered + layout.intercept + objective.absorbed_rank
    if path := tuning.path:
        path.coefficients[path.strengths == objective.strength] = fit.predictor.coefficients(layout)
        path.coefficients[:, objective.structure.dropped[layout.places]] = np.nan
        path = replace(path, degrees_of_freedom=path.degrees_of_freedom + (freedom - covered))
    return freedom, replace(tuning, path=path)


def _penalty_notes(fit: Fit, tuning: Tuning) -> Iterator[str]:
    yield "A penalty biases the coefficients, so they have no standard errors or p-values."
    if tuning.path and fit.objective.covered.any() and fit.objective.strength == tuning.grid[0]:
        yield "The strongest penalty tried did best: these predictors do not seem to help."
    elif tuning.path and fit.objective.strength == tuning.grid[-1]:
        yield (
            "The weakest penalty tried did best, so this kind does not help. Try another kind or, "
            "with more rows than columns, none."
        )


def _smooth_fits(fit: Fit, factor: Factor) -> Iterator[SmoothFit]:
    structure = fit.objective.structure
    # On the scale of the mean loss, as other penalties' strengths are.
    strengths = structure.by_term(fit.objective.strengths / fit.objective.weight)
    spreads = [_spread(fit, term) for term in structure.coded_terms]
    for k in structure.pooled:
        effects, counts = fit.predictor.effects[k][:-1], structure.layout.absorbed[k]
        spreads.append(float(np.sqrt(np.cov(effects, fweights=counts, ddof=0))))
    freedoms = factor.degrees_of_freedom().tolist()
    found = zip(structure.terms, strengths, freedoms, spreads, strict=True)
    for term, own, freedom, spread in found:
        yield SmoothFit(term.label, tuple(own.tolist()), freedom, None, spread)


def _spread(fit: Fit, term: Roughness) -> float:
    """sqrt(b'X'WXb/Σw - (1'WXb/Σw)²), over the term's own columns X and coefficients b."""
    gram, own = fit.objective.squares.products.matrix[0], fit.predictor.combination[0, term.columns]
    scaling, weight = fit.predictor.scaling, fit.objective.weight
    mean = (gram[scaling.coded, term.columns] * own).sum() / weight
    square = np.einsum("i,ij,j->", own, symmetric(gram[term.columns, term.columns]), own)
    return float(np.sqrt(max(square / weight - mean**2, 0))) * scaling.response_unit


def with_bands(solution: Solution) -> Sequence[SmoothFit]:
    """Its terms with their own posteriors, for a model that has no covariance matrix.

    A curve has σ²H⁻¹ for its coefficients, given that its mean is 0. A pooled category has the
    variance of each level's effect, less the levels' mean.
    """
    fit, found = solution.fit, list(solution.smooths)
    structure, factor = fit.objective.structure, fit.factor() if found else None
    unit = structure.scaling.response_unit
    for i, (term, centre) in enumerate(zip(structure.coded_terms, structure.centres, strict=False)):
        if factor and term.kind != "surface":
            inverse = factor.inverse_block(term) * fit.dispersion * unit**2
            if centre is not None:
                along = np.einsum("ij,j->i", inverse, centre)
                inverse -= along * along[:, None] / (along * centre).sum()
            if term.kind == "pool":
                inverse = inverse.diagonal() - 2 * inverse.mean(axis=0) + inverse.mean()
            found[i] = replace(found[i], covariance=inverse)
    return found
