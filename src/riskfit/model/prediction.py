"""Predictions and their intervals, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from riskfit.arrays import Array, Floats, Integers
from riskfit.design.response import Inverse, response_inverse
from riskfit.design.terms.blocks import Encoded, design_reading
from riskfit.errors import RiskfitError, checked_choice, checked_level, quoted
from riskfit.losses import Family, Indicator, Loss, Predictions
from riskfit.losses.family import bounded
from riskfit.model.mixture import level_means
from riskfit.model.new_rows import as_table, each_encoded, flag_rows, open_rows, unseen_rule
from riskfit.model.record import Estimate, FitRecord
from riskfit.model.spread import interval_ends, spread_reading
from riskfit.model.unseen_levels import average_shift, unseen_margins
from riskfit.risk.bands import Bands, Curves, falling_at_most, shrunk, steps
from riskfit.risk.statistics import critical
from riskfit.tables.batch import Batch, Origin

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
        factors, squares = (bands.means(partial(_growth, rate, power)) for power in (1, 2))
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
        shrunk(
            centres, values, counts, float(np.average(noise, weights=counts)), knots, bands.scatter
        )
        for values, noise in zip(measured, noises, strict=True)
    )
    shift = falling_at_most(shift, MOST_CANCELLED * np.diff(knots))
    # Between two knots the square rises most slowly at the first.
    rises = 2 * (knots + shift)[:-1].clip(0) * np.diff(knots + shift)
    variance = falling_at_most(variance, MOST_CANCELLED * rises).clip(0)
    return Curves(knots, np.array([shift, variance]))


def _growth(rate: float, power: int, residuals: Floats) -> Floats:
    return np.asarray(np.exp((residuals * rate).clip(-300, 300) * power))


def _guessed_centres(cuts: Floats, spread: float) -> Floats:
    """Midway between the cuts, for a version 1 file, which does not say where its groups lie."""
    first, last = np.diff(cuts)[[0, -1]] if len(cuts) > 1 else (1.3 * spread,) * 2
    edges = np.concatenate([cuts[:1] - 1.3 * first, cuts, cuts[-1:] + 1.3 * last])
    return (edges[1:] + edges[:-1]) / 2


if TYPE_CHECKING:
    import polars as pl

KINDS = ("empirical", "gaussian", "mean")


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

    def scored(
        self, loss: Loss, predictions: Predictions, means: tuple[Integers, Floats] | None = None
    ) -> Predictions:
        """The predictions on the new scale, as this loss scores them. Some rows' may be given."""
        if (
            self.family
            and isinstance(loss, Indicator)
            and not 0 < loss.tolerance < self.family.ends[1]
        ):
            raise RiskfitError(
                f"The loss {quoted(loss.text)} says nothing about a {self.family.name} model, "
                "which predicts probabilities or means. Use its own loss or 'squared', or for the "
                "share of wrong calls of yes or no, 'threshold:0.5'."
            )
        if self.family == loss or not (self.family or self.inverse or isinstance(loss, Family)):
            return predictions
        fitted, response = predictions.values, self.quantiles(predictions.response)
        combined = fitted if predictions.offset is None else fitted - predictions.offset
        centres = self.centres(fitted, combined)
        if means:
            centres[means[0]] = means[1]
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


@dataclass(frozen=True, slots=True, eq=False)
class Predicted:
    """A batch's results. `values` has a row of predictions, and then any lower and upper ends."""

    batch: Batch
    values: Floats
    flags: tuple[Array, Sequence[str | None]] | None

    def frame(self) -> "pl.DataFrame":
        import polars as pl

        columns = []
        for name, values in zip(("prediction", "lower", "upper"), self.values, strict=False):
            columns.append(pl.Series(name, values, nan_to_null=True))
        if self.flags:
            columns.append(pl.Series("flag", self.flags[1], pl.String).gather(self.flags[0]))
        return pl.DataFrame(columns)

    def table(self) -> Any:
        return with_kept(self.frame(), self.batch.kept)


def with_kept(results: "pl.DataFrame", kept: Mapping[str, Any]) -> Any:
    """The kept columns and the results, in Arrow, which has every type that a source may."""
    table = results.to_arrow()
    if clashes := set(table.column_names) & set(kept):
        raise RiskfitError(f"The kept column {quoted(min(clashes))} has the name of a result.")
    for position, (name, column) in enumerate(kept.items()):
        table = table.add_column(position, name, column)
    return table


def frames(
    batches: Iterable[Predicted], interval: bool, keep: Sequence[str] = ()
) -> Iterator["pl.DataFrame"]:
    """A Polars frame for each batch, or an Arrow table if columns are kept. At least one."""
    import polars as pl

    nothing = np.zeros(0, np.int32)
    batch = Batch(
        0, {}, Origin(), kept={x: pl.Series([], dtype=pl.String).to_arrow() for x in keep}
    )
    empty = Predicted(batch, np.zeros((1 + 2 * interval, 0)), (nothing, ()) if interval else None)
    rest = iter(batches)
    return map(Predicted.table if keep else Predicted.frame, chain([next(rest, empty)], rest))


def predictions(
    model: FitRecord,
    data: Any,
    unseen: str | None,
    scale: str,
    encoding: str | None,
    interval: tuple[float, str] | None = None,
    keep: Sequence[str] = (),
) -> Iterator[Predicted]:
    """Each batch's predictions. `interval` is a level and a kind; `keep` names columns to copy."""
    design, convert = model.design, scale_conversion(model, scale)
    kind = interval and checked_choice("kind", interval[1], KINDS)
    level = checked_level(interval[0]) if interval else 0.0
    ends = _ends(model, level, kind) if kind else None
    if design.formula.family and not convert.family and kind not in (None, "mean"):
        raise RiskfitError("On the link's scale there is an interval only for kind='mean'.")
    weights = model.inputs.weights if kind == "gaussian" else None
    reading = design_reading(design, model.inputs.na, response=False, weights=weights)

    def predict(encoded: Encoded) -> Predicted:
        block, flags = encoded.block, None
        combined = model.estimate.predictor.combined(block) + average_shift(model, encoded)
        fitted = combined if block.offset is None else combined + block.offset
        values = convert.centres(fitted, combined)[None]
        if convert.curved_mean:
            rows, means = level_means(model, reading, encoded, convert.centres)
            values[0, rows] = means
        if ends:
            offsets = ends(encoded, combined)
            if (margins := unseen_margins(model, encoded, level)).any():
                family = None if kind == "mean" else convert.family
                offsets = _widened(offsets, margins, fitted, family)
            flags = flag_rows(model, encoded, fitted, offsets)
            if kind == "mean":
                bounds = convert.centres(fitted + offsets, combined)
            elif convert.family:
                bounds = convert.family.bounds(fitted, offsets)
                bounds = bounds.round() if model.estimate.response_kind else bounds
            else:
                bounds = convert.quantiles(fitted + offsets)
            values = np.concatenate([values, bounds])
        evaluator = encoded.evaluator
        if evaluator.index is not None:
            known, values = values, np.full((len(values), evaluator.batch.size), np.nan)
            values[:, evaluator.index] = known
        kept = {name: evaluator.batch.kept[name] for name in keep}
        return Predicted(replace(evaluator.batch, kept=kept), values, flags)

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
    if kind == "mean" and (errors := estimate.mean_errors):
        sides = np.array([[-1.0], [1.0]]) * critical(level, errors.degrees_of_freedom)
        return lambda rows, _: sides * errors.of_predictions(estimate.predictor.scaling, rows.block)
    other = "kind='empirical'" + ", which is for a row's response and not its mean" * (
        kind == "mean"
    )
    whitening, covariance = estimate.whitening, estimate.covariance
    suits = estimate.is_least_squares if kind == "gaussian" else estimate.loss.predicts_mean
    if estimate.bound or (not covariance and suits and not (estimate.penalty or estimate.smooths)):
        why = "a constraint binds" if estimate.bound else "see its notes"
        raise RiskfitError(f"This fit has no standard errors: {why}. Use {other}.")
    if not suits or whitening is None or covariance is None:
        losses = "squared loss" if kind == "gaussian" else "squared loss, or one with a link,"
        flexible = (
            " that has a '|', or is from headroom or an earlier release" if kind == "mean" else ""
        )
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
    degrees_of_freedom = (
        covariance.degrees_of_freedom
        if kind == "mean"
        else estimate.checksum.count - whitening.rank
    )
    signs = np.array([[-1.0], [1.0]]) * critical(level, degrees_of_freedom)
    if kind == "mean":
        return lambda rows, _: signs * covariance.of_predictions(whitening, rows.block)

    def gaussian(encoded: Encoded, _: Floats) -> Floats:
        """t·σ·sqrt(1/w + x'(X'WX)⁻¹x)."""
        block = encoded.block
        noise = 1.0 if block.weights is None else 1 / block.weights
        distances = whitening.diagnose(block)[1] * whitening.scaling.weight_scale
        return cast(Floats, signs * estimate.statistics.sigma * np.sqrt(noise + distances))

    return gaussian
