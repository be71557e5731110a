"""How large each new row's error is likely to be: its interval's offsets, and its expected loss."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.design.feed import open_job
from riskfit.design.formula.syntax import Node, arguments
from riskfit.design.terms.blocks import Encoded, design_reading
from riskfit.design.terms.reading import Reading
from riskfit.losses import Family, Loss
from riskfit.model.new_rows import each_encoded
from riskfit.model.record import FitRecord, Spread
from riskfit.model.unseen_levels import LinearPredictor
from riskfit.tables.batch import Numbers

# The second fit's columns, beside x0, x1, ... for the variables and a0, a1, ... for the absorbed.
PREDICTION, SERIES, LOG_WEIGHT = "prediction", "series", "log_weight"
QUANTILES = (np.arange(64) + 0.5) / 64


def spread_reading(model: FitRecord, reading: Reading, names: Collection[str]) -> Reading:
    """Also read the rows' weights and series, if the spread follows them and `names` has them.

    A gap in either leaves no row out.
    """
    spread, series, request = model.estimate.spread, model.inputs.series, reading.request
    used = spread.model.design.formula.uses.columns if spread else ()
    weights = model.inputs.weights
    if LOG_WEIGHT in used and weights and weights in names and weights not in request.columns:
        request = replace(request, columns=(*request.columns, weights))
        numeric, optional = (*reading.numeric, weights), reading.optional | {weights}
        reading = replace(reading, numeric=numeric, optional=optional)
    if SERIES in used and series and series in names and series not in request.keys:
        request = replace(request, keys=(*request.keys, series))
        reading = replace(reading, filled_keys=reading.filled_keys | {series})
    return replace(reading, request=request)


def _weights(model: FitRecord, encoded: Encoded) -> Floats:
    """NaN where the rows do not say."""
    evaluator, name, weights = encoded.evaluator, model.inputs.weights, encoded.block.weights
    if weights is None and name and isinstance(evaluator.columns.get(name), Numbers):
        weights = evaluator.numbers(name)
    if weights is None:
        return np.full(evaluator.size, np.nan)
    return np.where((weights > 0) & (weights < np.inf), weights, np.nan)


def number_of(node: Node, width: int | None) -> Node:
    """A numeric variable, or what a basis such as `poly(x, 3)`, a log or a root is made from."""
    inner = width or node.is_call("log", "log1p", "log2", "log10", "sqrt", "scale")
    return number_of(arguments(node)["x"], None) if inner else node


def spread_columns(model: FitRecord, encoded: Encoded, combined: Floats) -> dict[str, Array]:
    """What the size of the error may follow. A category is a column of its levels' codes."""
    evaluator, series = encoded.evaluator, model.inputs.series
    columns: dict[str, Array] = {PREDICTION: combined, LOG_WEIGHT: np.log(_weights(model, encoded))}
    for i, variable in model.design.variables.items():
        if variable.levels:
            columns[f"x{i}"] = np.where(encoded.averaged.get(i, False), -1, encoded.levels[i])
        else:
            columns[f"x{i}"] = evaluator.variable(number_of(variable.node, variable.width))
    columns |= {f"a{i}": codes for i, codes in enumerate(encoded.block.absorbed)}
    keys = evaluator.batch.keys.get(series or "", np.zeros(evaluator.batch.size, np.uint64))
    return columns | {SERIES: (evaluator.kept(keys) >> 24).astype(np.int64)}


def error_sizes(
    second: FitRecord, columns: dict[str, Array], limits: tuple[float, float] | None = None
) -> Floats:
    """σ, from the second fit. It is level beyond that fit's ranges, but for a row's weight.

    Columns that are each in range may still combine as none did there, so σ has `limits` too.
    """
    design, ends = second.design, {k: v for k, v in second.ranges.items() if k != LOG_WEIGHT}
    table = {k: v.clip(*ends[k]) if k in ends else np.nan_to_num(v) for k, v in columns.items()}
    with open_job(table, design.formula.uses.names, "utf-8", threads=1) as job:
        reading = design_reading(design, None, response=False)
        blocks = each_encoded(job, design, reading, False, "average", lambda rows: rows.block)
        sizes = np.concatenate([np.exp(second.estimate.predictor.predict(x)) for x in blocks])
    (low, high), beyond = limits or (0, np.inf), 0.0
    if weights := second.ranges.get(LOG_WEIGHT):
        beyond = table[LOG_WEIGHT] - table[LOG_WEIGHT].clip(*weights)
    chance = np.exp(-0.5 * beyond)
    return np.asarray(sizes.clip(low * np.minimum(chance, 1), high * np.maximum(chance, 1)))


def _sizes(model: FitRecord, spread: Spread, encoded: Encoded, combined: Floats) -> Floats:
    """σ, or NaN for a row that lacks a weight which it needs."""
    columns = spread_columns(model, encoded, combined)
    sizes = error_sizes(spread.model, columns, spread.limits)
    if LOG_WEIGHT in spread.model.design.formula.uses.columns:
        sizes[np.isnan(columns[LOG_WEIGHT])] = np.nan
    return sizes


def interval_ends(model: FitRecord, level: float) -> Callable[[Encoded, Floats], Floats]:
    """Quantiles of e/σ, times σ. Where those are unknown or unbounded, the quantiles of e serve."""
    plain, spread = model.estimate.interval_offsets(level), model.estimate.spread
    scaled = spread.bands.offsets(level) if spread else plain

    def ends(encoded: Encoded, combined: Floats) -> Floats:
        if not (spread and len(combined)):
            return plain.at(combined)
        own = scaled.at(combined) * _sizes(model, spread, encoded, combined)
        return np.where(np.isfinite(own), own, plain.at(combined))

    return ends


def rescaled_losses(loss: Loss, errors: Floats, sizes: Floats, linear: Floats) -> Floats:
    """Each row's mean loss, were its error each of these `errors` times its size."""
    total = np.zeros(len(sizes))
    for error in errors:
        if isinstance(loss, Family):
            means = loss.mean(linear.clip(-30, 200 if loss.ends[1] > 1 else 30))
            # A response of exactly 0 has no finite gamma loss.
            responses = np.maximum(loss.bounds(linear, error * sizes), 1e-3 * means)
            total += loss.losses(loss.predictions(responses, means))
        else:
            total += loss.losses(loss.predictions(error * sizes, np.zeros(len(sizes))))
    return total / len(errors)


def expected_losses(model: FitRecord, encoded: Encoded) -> Floats:
    """The loss to expect of each row of `encoded.block`.

    It is the mean loss of the held-out errors, rescaled to the row's σ, times the factor that makes
    the training rows' mean the risk. Under squared loss that is R·σ²/mean σ². The rows need no
    response, and follow their weights and series if they were read by `spread_reading`. Every row
    gets NaN if the model has no spread, as for a yes-or-no response.
    """
    spread, block = model.estimate.spread, encoded.block
    if not (spread and block.size):
        return np.full(block.size, np.nan)
    linear = LinearPredictor(model, encoded)
    sizes = _sizes(model, spread, encoded, linear.combined)
    losses = rescaled_losses(model.loss, spread.bands.quantiles(QUANTILES), sizes, linear.fitted)
    return np.where(np.isnan(sizes), model.risk.estimate, losses * spread.loss_factor)
