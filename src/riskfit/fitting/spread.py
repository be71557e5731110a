"""What intervals need of a fit: how the size of its error varies, and a flexible mean's error."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Array, Floats
from riskfit.covariance.sandwich import find_covariance
from riskfit.design.feed import open_job, some_rows
from riskfit.design.terms.blocks import design_reading, encode
from riskfit.design.terms.levels import labels_at
from riskfit.errors import RiskfitError
from riskfit.fitting.notes import level_name
from riskfit.fitting.pipeline import Fitted, Record, fit_model
from riskfit.holdout.measurement import shared_parameters
from riskfit.holdout.method import make_method
from riskfit.holdout.predictions import HeldOut
from riskfit.holdout.refits import Source, Sourced
from riskfit.losses import Family
from riskfit.losses.family import bounded
from riskfit.model import spread as second
from riskfit.model.record import FitRecord, Inputs, MeanErrors, Segment, Spread
from riskfit.model.spread import LOG_WEIGHT, PREDICTION, SERIES
from riskfit.passes.block import Block
from riskfit.risk.bands import bands_of
from riskfit.threads import one_blas_thread
from riskfit.time.covariance import covariance_in_time

# The second fit needs this many rows, and so does a segment that the summary names.
LEAST_ROWS, KNOTS = 20, 6


def with_intervals(spread: bool | None, model: Record, source: Source, fitted: Fitted) -> Record:
    """The last step of `fit`, which no hold-out or comparison needs."""
    found = _spread(spread, model, source, fitted), _mean_errors(model, fitted)
    return replace(model, estimate=replace(model.estimate, spread=found[0], mean_errors=found[1]))


def _mean_errors(model: FitRecord, fitted: Fitted) -> MeanErrors | None:
    """For a flexible fit, a root of the covariance that its terms would have if written out."""
    solution, method, rows = fitted.solution, fitted.method, fitted.solution.rows
    whitening, lacking = solution.whitening, model.inputs.flexible and not model.estimate.whitening
    if not (lacking and whitening and solution.curvature) or model.design.unshrunk_absorbed:
        return None
    if not model.loss.predicts_mean:
        return None
    try:
        if method.horizon:
            covariance = covariance_in_time(solution, method.vcov, method.clusters)
        else:
            meats = fitted.measured.meats
            covariance = find_covariance(rows, solution, method.vcov, method.clusters, meats)
    except RiskfitError:
        return None
    root = _root(covariance.whitened)
    if (count := thresholds.COVARIANCE_ROOTS) < len(root):
        draws = np.random.default_rng(0).normal(size=(len(root), count))
        root = root @ np.linalg.qr(draws)[0] * np.sqrt(len(root) / count)
    roots = root.T @ whitening.map[0, whitening.kept] / whitening.scaling.response_unit
    if effects := covariance.effects:
        centres = tuple(root.T @ own for own in effects.centres)
        effects = replace(effects, centre=root.T @ effects.centre, centres=centres)
    return MeanErrors(roots, covariance.degrees_of_freedom, effects)


def _root(matrix: Floats) -> Floats:
    """R with RR' = V. Pivots would let rounding choose the root, so a slight ridge is added."""
    with one_blas_thread():
        try:
            return np.linalg.cholesky(matrix + 1e-12 * matrix.trace() * np.eye(len(matrix)))
        except np.linalg.LinAlgError:
            # Two-way clusters can make V negative in some directions, which count as 0.
            variances, axes = np.linalg.eigh(matrix)
            return np.asarray(axes * np.sqrt(variances.clip(0)) @ axes.T)


def _spread(wanted: bool | None, model: FitRecord, source: Source, fitted: Fitted) -> Spread | None:
    """There is one if it is `wanted`, or if the weights are trials or exposure."""
    inputs, solution, method = model.inputs, fitted.solution, fitted.method
    wanted = bool(inputs.flexible or inputs.series) if wanted is None else wanted
    trials = isinstance(model.loss, Family) and solution.rows.weighted
    binary = model.design.formula.family and model.estimate.response_kind == "binary"
    if not (wanted or trials) or binary or not 0 < model.risk.estimate < np.inf:
        return None
    if inputs.series:
        request = source.reading.request
        request = replace(request, labelled=(*{*request.labelled, inputs.series},))
        source = replace(source, reading=replace(source.reading, request=request))
    take = partial(_sample, model, fitted.measured.held_out, thresholds.SPREAD_ROWS / model.n)
    parts = [part for part in source.sourced_rows().stream(take, "Sampling errors") if part]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if not method.horizon and shared_parameters(solution, method):
        # As in the ordinary bands, a held-out cluster's errors would include its own effect.
        rows["error"] = rows["own"] * model.n / (model.n - solution.parameters)
    return _learn(model, rows, wanted, trials)


def _sample(model: FitRecord, held_out: HeldOut, share: float, block: Block) -> dict[str, Array]:
    """Some rows' columns and errors."""
    assert isinstance(block, Sourced) and block.batch is not None
    if not len(rows := block.drawn(share)):
        return {}
    design, predictor, own = model.design, model.estimate.predictor, block.select(rows)
    batch, series = some_rows(block.batch, rows), model.inputs.series
    encoded = encode(design, design_reading(design, model.inputs.na, False), False, batch)
    columns = second.spread_columns(model, replace(encoded, block=own), predictor.combined(own))
    if series:
        names = labels_at((series,), batch, np.arange(len(rows)))
        columns["name"] = np.array(names.to_pylist(), object)
    return columns | {
        "error": model.loss.errors(held_out(block))[rows],
        "own": model.loss.errors(own.predictions(predictor.residuals(own))),
        "linear": predictor.predict(own),
    }


def _learn(model: FitRecord, every: dict[str, Array], wanted: bool, trials: bool) -> Spread | None:
    rows = {name: own[np.isfinite(every["error"])] for name, own in every.items()}
    errors, fitted = rows["error"], rows[PREDICTION]
    if len(errors) < LEAST_ROWS or not errors.any():
        return None
    labels = (_predictors(model) if wanted else {}) | ({LOG_WEIGHT: "the weight"} if trials else {})
    # A column must vary by more than rounding.
    labels = {x: own for x, own in labels.items() if np.ptp(rows[x]) > 1e-13 * abs(rows[x]).max()}
    terms = [
        f"s({name}, k={KNOTS}, degree=1)" if rows[name].dtype.kind == "f" else f"pool(C({name}))"
        for name in labels
    ]
    # Chance alone would make the error fall with the root of the trials or exposure.
    terms += [f"offset(-0.5 * {LOG_WEIGHT})"] * trials
    table = {name: rows[name] for name in (*labels, *[LOG_WEIGHT] * trials)}
    table["size"] = np.abs(errors) + 0.01 * np.abs(errors).mean()
    try:
        fit, sizes = _second_fit("size ~ " + (" + ".join(terms) or "1"), table)
    except RiskfitError:
        return None
    columns = {name: every[name] for name in (PREDICTION, *table) if name != "size"}
    own = second.error_sizes(fit, columns)
    fitted_sizes = own[np.isfinite(every["error"])]
    limits = float(fitted_sizes.min()), float(fitted_sizes.max())
    sizes, own = np.where(np.isfinite(sizes), sizes, fitted_sizes), own.clip(*limits)
    bands = bands_of(fitted, errors / sizes.clip(*limits))
    if model.risk.tested:
        # A forecast that ran too high through the tested periods is as likely to run too low next.
        usual = bands_of(every[PREDICTION], every["own"] / own).usual_residual()
        bands = bands.either_way(bands.usual_residual() - usual)
    loss, linear = model.loss, rows["linear"]
    losses = second.rescaled_losses(loss, bands.quantiles(second.QUANTILES), fitted_sizes, linear)
    mean = float(np.average(losses, weights=np.exp(np.nan_to_num(rows[LOG_WEIGHT]))))
    if isinstance(loss, Family):
        fitted_sizes = fitted_sizes * np.sqrt(loss.variance(bounded(linear)))
    labels.pop(PREDICTION, None)
    segments = (x for pair in labels.items() for x in _extremes(model, *pair, rows, fitted_sizes))
    return Spread(fit, bands, model.risk.estimate / mean if mean else 1.0, (*segments,), limits)


def _predictors(model: FitRecord) -> dict[str, str]:
    """The labels of the second fit's columns. A trend is left out: new rows lie beyond it."""
    design, time, series = model.design, model.inputs.time, model.inputs.series
    absorbed = design.unshrunk_absorbed if model.inputs.flexible else design.absorbed
    names = {own.label: f"a{i}" for i, own in enumerate(absorbed)}
    for i, own in design.variables.items():
        label = (own.source if own.levels else second.number_of(own.node, own.width)).label
        # A search's cell has too few rows in a level to tell their size, and its columns are here.
        cell = model.inputs.flexible and own.node.is_call("interaction")
        if not cell and label not in (time, f"I({time})"):
            names.setdefault(label, f"x{i}")
    if series:
        names.setdefault(series, SERIES)
    return {PREDICTION: "the prediction"} | {name: label for label, name in names.items()}


def _second_fit(formula: str, table: dict[str, Array]) -> tuple[FitRecord, Floats]:
    """The gamma fit, with no more than it needs to predict, and each row's held-out σ."""
    sizes: list[Floats] = []

    def last_step(fit: FitRecord, _: Source, fitted: Fitted) -> FitRecord:
        held_out = fitted.measured.held_out
        sizes.extend(np.exp(x.values) for x in fitted.solution.rows.stream(held_out, "Predicting"))
        estimate = replace(fit.estimate, whitening=None, covariance=None, calibration=None)
        return replace(fit, estimate=replace(estimate, column_spreads=()), notes=())

    method = make_method("gamma", None, None, 0, 0)
    with open_job(table, table, "utf-8", threads=1) as job:
        fit = fit_model(FitRecord, job, formula, Inputs(), method, last_step, lists=False)
    return fit, np.concatenate(sizes)


def _extremes(
    model: FitRecord, name: str, label: str, rows: dict[str, Array], sizes: Floats
) -> Iterator[Segment]:
    """Among a column's levels, or its fifths, those with the least and the largest mean σ."""
    values, design = np.exp(rows[name]) if name == LOG_WEIGHT else rows[name], model.design
    distinct, groups = np.unique(values, return_inverse=True)
    if (numeric := values.dtype.kind == "f") and len(distinct) > 10:
        groups = np.quantile(values, [0.2, 0.4, 0.6, 0.8]).searchsorted(values)
    counts = np.bincount(groups)
    means, large = np.bincount(groups, sizes) / counts.clip(1), (counts >= LEAST_ROWS).nonzero()[0]
    for group in large[means[large].argsort()[[0, -1]]] if len(large) > 1 else ():
        own = values[groups == group]
        if numeric:
            dated = label in design.dates
            ends = (own.min(), own.max())
            shown = (str(np.datetime64(int(x), "D")) if dated else _number(x) for x in ends)
            level = " to ".join(dict.fromkeys(shown))
        elif name == SERIES:
            level = rows["name"][groups == group][0]
        else:
            categories = design.absorbed if name[0] == "a" else design.variables
            level = level_name(categories[int(name[1:])], own[0])
        yield Segment(label, level, float(means[group]))


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value - round(value)) < 1e-9 * abs(value) else f"{value:.4g}"
