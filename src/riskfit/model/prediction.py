"""Predictions and their intervals, a batch at a time."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.design.response import Inverse, response_inverse
from riskfit.design.terms.blocks import Encoded, design_reading
from riskfit.errors import RiskfitError, checked_choice, checked_level, quoted
from riskfit.losses import Family, Indicator, Loss, Predictions
from riskfit.losses.family import bounded
from riskfit.model.new_rows import as_table, each_encoded, flag_rows, open_rows, unseen_rule
from riskfit.model.record import Estimate, FitRecord
from riskfit.model.spread import interval_ends, spread_reading
from riskfit.model.unseen_levels import LinearPredictor
from riskfit.risk.bands import Bands, Curves, falling_at_most, shrunk, steps
from riskfit.risk.statistics import critical

if TYPE_CHECKING:
    import polars as pl

KINDS = ("empirical", "gaussian", "mean")
# The share of a rise in the prediction that a fall in the smearing may cancel.
MOST_CANCELLED = 0.9


@lru_cache(maxsize=8)
def smearing(bands: Bands, rate: float, spread: float, continuous: bool = True) -> Curves:
    """The shift and the variance that `Inverse.mean` needs, as functions of the prediction.

    `rate` is the inverse's. For a log the shift is log(mean(exp(rate·r)))/rate over the held-out
    residuals r. For a square root they are the residuals' mean and variance. Each is measured in
    the bands' groups, smoothed, and kept from falling so fast that the mean would. `spread` is
    about the predictions' standard deviation.
    """
    counts = bands.sizes()
    if rate:
        factors = bands.means(lambda r: np.exp((r * rate).clip(-300, 300)))
        squares = bands.means(lambda r: np.exp((r * rate).clip(-300, 300) * 2))
        measured = [np.log(factors) / rate, np.zeros(len(counts))]
        noises = [(squares / factors**2 - 1) / rate**2, measured[1]]
    else:
        mean = bands.means(lambda r: r)
        variance, fourth = bands.means(np.square, mean), bands.means(lambda r: r**4, mean)
        measured, noises = [mean, variance], [variance, fourth - variance**2]
    if len(counts) == 1 or not continuous:
        return steps(bands.cuts, np.array(measured))
    centres = _guessed_centres(bands.cuts, spread) if bands.centres is None else bands.centres
    # The outer groups reach about as far beyond their centres as they do inward.
    ends = 2 * centres[[0, -1]] - bands.cuts[[0, -1]]
    knots = np.unique(np.append(centres, ends))
    shift, variance = (
        shrunk(centres, values, counts, noise, knots, bands.scatter)
        for values, noise in zip(measured, np.average(noises, 1, counts), strict=True)
    )
    shift = falling_at_most(shift, MOST_CANCELLED * np.diff(knots))
    # Between two knots the square rises most slowly at the first.
    rises = 2 * (knots + shift)[:-1].clip(0) * np.diff(knots + shift)
    variance = falling_at_most(variance, MOST_CANCELLED * rises).clip(0)
    return Curves(knots, np.array([shift, variance]))


def _guessed_centres(cuts: Floats, spread: float) -> Floats:
    """Midway between the cuts, for a version 1 file, which does not say where its groups lie."""
    first, last = np.diff(cuts)[[0, -1]] if len(cuts) > 1 else (1.3 * spread,) * 2
    edges = np.concatenate([cuts[:1] - 1.3 * first, cuts, cuts[-1:] + 1.3 * last])
    return (edges[1:] + edges[:-1]) / 2


@dataclass(frozen=True, slots=True, eq=False)
class _Averaged(Predictions):
    """With the rows that have an unseen level, and their `means` in the response's units."""

    means: tuple[Integers, Floats] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Conversion:
    """Converts from the fitted scale to the response's. A mean needs `smearing`, too.

    Under a `family`, it converts from the linear predictor to the mean.
    """

    inverse: Inverse | None = None
    smearing: Curves | None = None
    family: Family | None = None

    @property
    def curved_mean(self) -> bool:
        """Whether predictions are means, and not linear in the coefficients."""
        return bool(self.family or self.smearing)

    def quantiles(self, values: Floats) -> Floats:
        return values if self.inverse is None else self.inverse.undo(values)

    def centres(self, values: Floats, fitted: Floats) -> Floats:
        """Point predictions on the new scale, from the linear predictor's `values`.

        `fitted` is the same without any offset, which is what the smearing is a function of.
        """
        if self.family:
            return self.family.mean(values)
        if self.inverse is None or self.smearing is None:
            return self.quantiles(values)
        return self.inverse.mean(values, *self.smearing.at(fitted))

    def derivatives(self, values: Floats, fitted: Floats) -> Floats:
        """The derivative of `centres` in the linear predictor, with the smearing held fixed."""
        if self.family:
            return self.family.mean_slope(values)
        if self.inverse is None:
            return np.ones_like(values)
        return self.inverse.slope(values + (self.smearing.at(fitted)[0] if self.smearing else 0))

    def averaged(self, linear: LinearPredictor, function: Callable[..., Floats]) -> Floats:
        """`centres` or `derivatives` of new rows. An unseen level gets the known levels' mean."""
        values = function(linear.fitted, linear.combined)
        if self.curved_mean:
            np.put(values, *linear.level_means(function))
        return values

    def unconverted(self, linear: LinearPredictor) -> Predictions:
        """New rows' predictions beside their responses, from which `scored` takes them."""
        block = linear.encoded.block
        own = block.predictions(linear.model.estimate.predictor.residuals(block) - linear.shift)
        if not (self.curved_mean and linear.unseen):
            return own
        rows, means = linear.level_means(self.centres)
        if not (family := self.family):
            return _Averaged(own.response, own.residuals, own.targets, own.offset, (rows, means))
        with np.errstate(divide="ignore"):
            wanted = bounded(family.linear(means.clip(*family.ends)))
        own.residuals[rows] += own.values[rows] - wanted
        return own

    def scored(self, loss: Loss, predictions: Predictions) -> Predictions:
        """The predictions on the new scale, as this loss scores them."""
        family = self.family
        if family and isinstance(loss, Indicator) and not 0 < loss.tolerance < family.ends[1]:
            raise RiskfitError(
                f"The loss {quoted(loss.text)} says nothing about a {family.name} model, "
                "which predicts probabilities or means. Use its own loss or 'squared', or for the "
                "share of wrong calls of yes or no, 'threshold:0.5'."
            )
        if family == loss or not (family or self.inverse or isinstance(loss, Family)):
            return predictions
        fitted, response = predictions.values, self.quantiles(predictions.response)
        combined = fitted if predictions.offset is None else fitted - predictions.offset
        centres = self.centres(fitted, combined)
        if isinstance(predictions, _Averaged) and predictions.means:
            np.put(centres, *predictions.means)
        return loss.predictions(response, centres)


def conversion(estimate: Estimate, inverse: Inverse | None, continuous: bool = True) -> Conversion:
    if isinstance(family := estimate.loss, Family):
        if inverse:
            raise RiskfitError(
                f"The {family.name} loss has its own link, so a log or square root of the response "
                "cannot be undone. Fit the response itself."
            )
        return Conversion(family=family)
    if inverse is None or not estimate.loss.predicts_mean:
        return Conversion(inverse)
    if not len(estimate.bands.counts):
        raise RiskfitError(
            "No row of this fit could be predicted from the others, so there are no held-out "
            "residuals with which to convert a mean to the response's scale."
        )
    spread = float(np.sqrt(max(estimate.risk.baseline - estimate.risk.training, 0)))
    spread = spread if spread > 0 else estimate.bands.unit
    return Conversion(inverse, smearing(estimate.bands, inverse.rate, spread, continuous))


def scale_conversion(model: FitRecord, scale: str) -> Conversion:
    scale = checked_choice("scale", scale, ("fitted", "response", "link"))
    if scale != "response":
        return Conversion(family=None if scale == "link" else model.design.formula.family)
    # Categories alone predict a few values, which guessed centres would miss.
    continuous = model.estimate.bands.centres is not None or bool(model.design.numeric_columns())
    return conversion(model.estimate, response_inverse(model.design.formula.response), continuous)


class Results(NamedTuple):
    """A batch's `values`, with a row for each result, its kept columns, and any `flag_rows`."""

    values: Floats
    kept: Mapping[str, Any]
    flags: tuple[Integers, Sequence[str | None]] | None = None


def for_every_row(encoded: Encoded, values: Floats) -> Results:
    """From the values of the block's rows, with NaN for the rows that it leaves out."""
    batch, index = encoded.evaluator.batch, encoded.evaluator.index
    if index is not None:
        known, values = values, np.full((len(values), batch.size), np.nan)
        values[:, index] = known
    return Results(values, batch.kept)


def result_frames(
    batches: Iterable[Results], names: Sequence[str], keep: Sequence[str], flagged: bool = False
) -> Iterator["pl.DataFrame"]:
    """A Polars frame for each batch, and at least one.

    With columns to `keep` it is a table in Arrow, which has every type that a source may.
    """
    import polars as pl

    if clashes := {*names, *["flag"] * flagged} & set(keep):
        raise RiskfitError(f"The kept column {quoted(min(clashes))} has the name of a result.")

    def frame(own: Results) -> Any:
        table: Any = pl.DataFrame(dict(zip(names, own.values, strict=True)), nan_to_null=True)
        if flagged:
            places, reasons = own.flags or (np.zeros(0, np.int64), ())
            table = table.with_columns(pl.Series("flag", reasons, pl.String).gather(places))
        table = table.to_arrow() if keep else table
        for position, name in enumerate(keep):
            table = table.add_column(position, name, own.kept[name])
        return table

    kept, rest = {x: pl.Series([], dtype=pl.String).to_arrow() for x in keep}, iter(batches)
    return map(frame, chain([next(rest, Results(np.zeros((len(names), 0)), kept))], rest))


def frames(
    batches: Iterable[Results], interval: bool, keep: Sequence[str] = ()
) -> Iterator["pl.DataFrame"]:
    """The `result_frames` of `predictions`."""
    return result_frames(batches, ["prediction", *["lower", "upper"] * interval], keep, interval)


def predictions(
    model: FitRecord,
    data: Any,
    unseen: str | None,
    scale: str,
    encoding: str | None,
    interval: tuple[float, str] | None = None,
    keep: Sequence[str] = (),
) -> Generator[Results, None, None]:
    """Each batch's predictions. `interval` is a level and a kind; `keep` names columns to copy."""
    design, convert = model.design, scale_conversion(model, scale)
    kind = interval and checked_choice("kind", interval[1], KINDS)
    level = checked_level(interval[0]) if interval else 0.0
    ends = _ends(model, level, kind) if kind else None
    if design.formula.family and not convert.family and kind not in (None, "mean"):
        raise RiskfitError("On the link's scale there is an interval only for kind='mean'.")
    weights = model.inputs.weights if kind == "gaussian" else None
    reading = design_reading(design, model.inputs.na, response=False, weights=weights)

    def predict(encoded: Encoded) -> Results:
        linear = LinearPredictor(model, encoded)
        centres, fitted = convert.averaged(linear, convert.centres), linear.fitted
        if not ends:
            return for_every_row(encoded, centres[None])
        offsets, family = ends(encoded, linear.combined), None if kind == "mean" else convert.family
        if (margins := linear.margins(level)).any():
            offsets = _widened(offsets, margins, fitted, family)
        if kind == "mean":
            bounds = convert.centres(fitted + offsets, linear.combined)
        else:
            bounds = convert.quantiles(response_bounds(model, fitted, offsets))
        results = for_every_row(encoded, np.vstack([centres, bounds]))
        return results._replace(flags=flag_rows(model, encoded, fitted, offsets))

    reading = replace(reading, request=replace(reading.request, kept=(*dict.fromkeys(keep),)))
    wanted = [*design.formula.uses.names, *keep]
    with open_rows(model, as_table(model, data), wanted, encoding, repeated=False) as job:
        if weights is not None and weights not in job.table.names:
            raise RiskfitError(
                f"A weighted fit's 'gaussian' interval needs the weights {quoted(weights)} of the "
                "new rows too, since a row's noise variance is sigma squared over its weight."
            )
        own = spread_reading(model, reading, job.table.names) if kind == "empirical" else reading
        yield from each_encoded(job, design, own, False, unseen_rule(unseen), predict)


def response_bounds(model: FitRecord, fitted: Floats, offsets: Floats) -> Floats:
    """An interval's ends. Under a link the offsets are Pearson residuals, and counts stay whole."""
    if not (family := model.design.formula.family):
        return fitted + offsets
    bounds = family.bounds(fitted, offsets)
    return bounds.round() if model.estimate.response_kind else bounds


def _widened(offsets: Floats, margins: Floats, fitted: Floats, family: Family | None) -> Floats:
    """An interval's offsets, with each half and a margin of the linear predictor added in squares.

    Under a `family` the offsets are Pearson residuals, and so the margin is turned into those.
    """
    if family:
        ends = family.mean(bounded(fitted + np.outer([-1, 1], margins)))
        margins = np.array([family.errors(Predictions(end, 0 * fitted, fitted)) for end in ends])
    with np.errstate(invalid="ignore"):
        half = (offsets[1] - offsets[0]) / 2
        growth = np.nan_to_num(np.hypot(half, margins) - half)
    return np.asarray(offsets + [[-1], [1]] * growth)


def _ends(model: FitRecord, level: float, kind: str) -> Callable[[Encoded, Floats], Floats]:
    """What to add to predictions for their bounds, or under a link the Pearson residuals."""
    estimate = model.estimate
    if kind == "empirical":
        return interval_ends(model, level)
    mean, sides = kind == "mean", np.array([[-1.0], [1.0]])
    if mean and (errors := estimate.mean_errors):
        sides *= critical(level, errors.degrees_of_freedom)
        return lambda rows, _: sides * errors.of_predictions(estimate.predictor.scaling, rows.block)
    other = "kind='empirical'" + ", which is for a row's response and not its mean" * mean
    whitening, covariance = estimate.whitening, estimate.covariance
    suits = estimate.loss.predicts_mean if mean else estimate.is_least_squares
    if estimate.bound or (not covariance and suits and not (estimate.penalty or estimate.smooths)):
        why = "a constraint binds" if estimate.bound else "see its notes"
        raise RiskfitError(f"This fit has no standard errors: {why}. Use {other}.")
    if not suits or whitening is None or covariance is None:
        losses = "squared loss" + ", or one with a link," * mean
        flexible = " that has a '|', or is from headroom or an earlier release" * mean
        raise RiskfitError(
            f"The '{kind}' interval is for {losses} with no penalty, and not for a flexible fit"
            f"{flexible}. Use {other}."
        )
    if model.design.unshrunk_absorbed or (model.design.absorbed and not covariance.effects):
        remedy = "Write the categories as C(g)" if model.design.unshrunk_absorbed else "Fit again"
        raise RiskfitError(
            f"The '{kind}' interval needs the effects' covariance, which absorbing them leaves "
            f"out. {remedy}, or use {other}."
        )
    if mean:
        sides *= critical(level, covariance.degrees_of_freedom)
        return lambda rows, _: sides * covariance.of_predictions(whitening, rows.block)
    sides *= critical(level, model.n - whitening.rank) * estimate.statistics.sigma

    def gaussian(encoded: Encoded, _: Floats) -> Floats:
        """t·σ·sqrt(1/w + x'(X'WX)⁻¹x)."""
        block = encoded.block
        noise = 1.0 if block.weights is None else 1 / block.weights
        distances = whitening.diagnose(block)[1] * whitening.scaling.weight_scale
        return np.asarray(sides * np.sqrt(noise + distances))

    return gaussian
