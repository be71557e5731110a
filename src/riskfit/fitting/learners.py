"""Train an estimator that is not riskfit's on each split, and keep what it predicts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.syntax import number_node
from riskfit.design.response import Inverse
from riskfit.design.terms.design import Design
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, missing_extra, quoted
from riskfit.fitting.pipeline import Fitted
from riskfit.holdout.predictions import Stored
from riskfit.holdout.refits import Source, Sourced
from riskfit.linalg.scaling import unscaled
from riskfit.losses import Family, Loss
from riskfit.model.prediction import Conversion, smearing
from riskfit.passes.block import Block, Layout
from riskfit.passes.folds import Folds
from riskfit.passes.rows import Rows
from riskfit.risk.bands import Curves, bands_of, steps
from riskfit.risk.differences import ComparedFit, as_given
from riskfit.risk.estimate import Risk
from riskfit.risk.scoring import new_rows_risk
from riskfit.tables.batch import Labels
from riskfit.time.periods import find_periods
from riskfit.time.timeline import later_rows_risk


class BlackBox(ABC):
    """An estimator that is given a `formula`'s numeric design or, if `raw`, its columns."""

    formula: str
    raw: bool

    @abstractmethod
    def _trainer(self, loss: Loss, weighted: bool) -> Callable[[Any, Floats, Any, Any], Any]:
        """A function of rows, their responses, any weights and new rows, which predicts those."""


def constant_of(formula: Formula) -> Formula:
    """The formula of a learner's baseline, which stands in for it among the fits."""
    if formula.absorbed:
        raise RiskfitError("A Learner absorbs nothing. Put the categories after '|' before it.")
    if formula.offsets and formula.family:
        raise RiskfitError(
            f"A Learner takes no offset under the {formula.family.name} loss. For an exposure, "
            "make the rate the response, and give the exposure as weights."
        )
    return formula.having([number_node(1), *formula.offsets], formula.lags.items())


def many_levels_advice(design: Design) -> str:
    """If a category has hundreds of levels, the sentences that open a refusal for memory."""
    sizes = {x.source: len(x.levels.labels) for x in design.variables.values() if x.levels}
    if max(sizes.values(), default=0) < 200:
        return ""
    widest = max(sizes, key=sizes.__getitem__)
    return (
        f"{quoted(widest.label)} has {sizes[widest]:,} levels, and each becomes a column. If it is "
        f"an ID, leave it out, as in {quoted(f'y ~ . - `{widest.label}`')}. "
    )


@dataclass(frozen=True, slots=True, eq=False)
class Trained:
    """A learner's `held_out` predictions, and its `baseline`.

    `fitted` are those predictions without any offset. Unless the rows are in time, `refits` have
    each split's predictions for all of them.
    """

    baseline: Fitted
    held_out: Stored
    fitted: Floats
    refits: Sequence[Stored]

    def risk(self, fitting: Floats | None) -> Risk:
        """The variance that its `fitting` adds, as in `Differences`, is at most the losses' own."""
        rows, loss = self.baseline.solution.rows, self.baseline.estimate.loss
        plain = self.baseline.estimate.risk
        if self.baseline.method.horizon:
            risk = later_rows_risk(rows, loss, self.held_out, rows.once(find_periods).tested)
        else:
            risk = new_rows_risk(rows, loss, self.held_out)
        if fitting is not None and (own := (risk.spread * risk.estimate) ** 2) > 0:
            wider = 1 + min(float(fitting[0]) / own, 1)
            risk = replace(risk, spread=risk.spread * wider**0.5, trials=risk.trials / wider)
        return replace(
            risk, of_constant=plain.held_out, of_last_value=plain.of_last_value, tested=plain.tested
        )

    def compared(self, inverse: Inverse | None, scored: Loss) -> ComparedFit:
        """In the response's units. In time, the errors' variance is used, and not their bias."""
        loss, tested = self.baseline.estimate.loss, ~np.isnan(self.fitted)
        fitted, errors = self.fitted[tested], self.held_out.values[tested]
        if not (inverse and loss.predicts_mean):
            convert = Conversion(inverse, family=loss if isinstance(loss, Family) else None)
        elif self.baseline.method.horizon:
            convert = Conversion(inverse, normal_smearing(inverse, float(errors.var())))
        else:
            bands = bands_of(fitted, errors, np.abs(errors).mean())
            convert = Conversion(inverse, smearing(bands, inverse.rate, fitted.std()))
        predictor = self.baseline.estimate.predictor
        fixed = as_given(predictor, self.held_out, partial(convert.scored, scored))
        return replace(fixed, refits=self.refits)


def normal_smearing(inverse: Inverse, variance: float) -> Curves:
    """That of normal errors with this variance."""
    values = [[inverse.rate * variance / 2], [0.0 if inverse.rate else variance]]
    return steps(np.zeros(0), np.array(values))


def train(learner: BlackBox, source: Source, rows: Rows, baseline: Fitted) -> Trained:
    """On each split of the baseline's folds. `rows` are those of the learner's own design."""
    loss, folds, in_time = baseline.estimate.loss, baseline.method.folds, baseline.method.horizon
    assert folds
    predict, splits = learner._trainer(loss, rows.weighted), folds.splits()
    parts = zip(*rows.collect(partial(_vectors, loss, folds), "Reading"), strict=True)
    labels, y, weights = map(np.concatenate, parts)
    if learner.raw:
        X = _frame(source, rows)
    else:
        X = np.concatenate(rows.collect(partial(_matrix, rows.layout), "Reading"))
    held_out, fitted, refits = np.full(len(y), np.nan), np.full(len(y), np.nan), []
    for number, split in enumerate(splits):
        rows.runner.progress.show("Training on the splits", number, len(splits))
        kept, tested = ~np.isin(labels, split.excluded), np.isin(labels, split.tested)
        asked = tested if in_time else slice(None)
        try:
            values = predict(X[kept], y[kept], weights[kept], X[asked])
            values = np.asarray(values, np.float64).reshape(len(y[asked]))
            if not np.isfinite(values).all():
                raise RiskfitError("Some of its predictions are NaN or infinite.")
            found = loss.predictions(y[asked], values)
        except Exception as error:
            kind = "" if isinstance(error, RiskfitError) else f"{type(error).__name__}: "
            raise RiskfitError(
                f"It failed on split {number + 1} of {len(splits)}, which trains on "
                f"{kept.sum():,} rows. {kind}{error}"
            ) from error
        held_out[tested], fitted[tested] = (x[tested[asked]] for x in (found.residuals, values))
        refits += [] if in_time else [Stored(found.residuals)]
    return Trained(baseline, Stored(held_out), fitted, refits)


def _vectors(loss: Loss, folds: Folds, block: Block) -> tuple[Array, Floats, Floats]:
    """Each row's fold, its response less any offset, and its weight."""
    y = block.responses if isinstance(loss, Family) else block.values(block.response)
    return folds.of(block), y, np.ones(block.size) if block.weights is None else block.weights


def _matrix(layout: Layout, block: Block) -> Floats:
    """The design's columns, without the intercept."""
    return unscaled(layout, block).written(block)[:, layout.places[layout.intercept :]]


def _frame(source: Source, rows: Rows) -> Any:
    """The formula's columns in pandas, with text as categories."""
    try:
        import pandas as pd
    except ImportError as error:
        raise missing_extra("raw=True", "sklearn") from error
    names = list(source.design.formula.uses.columns)
    read = partial(_columns, names, source.reading)
    parts = rows.alike(rows.layout, source.sourced()).collect(read, "Reading")
    frame = pd.concat(map(pd.DataFrame, parts), ignore_index=True)
    for name in source.design.dates.intersection(names):
        frame[name] = pd.to_datetime(frame[name], unit="D").dt.round("us")
    text = [name for name in names if frame[name].dtype.kind == "O"]
    return frame.astype(dict.fromkeys(text, "category"))


def _columns(names: list[str], reading: Reading, block: Block) -> dict[str, Array]:
    assert isinstance(block, Sourced) and block.batch
    evaluator, found = Evaluator(block.batch, reading.request.na, reading.numeric), {}
    for name in names:
        if isinstance(column := evaluator.columns[name], Labels):
            gaps = evaluator.gaps(name)
            codes = column.codes if gaps is None else np.where(gaps, -1, column.codes)
            found[name] = np.array([*column.labels, None], object)[codes]
        else:
            found[name] = column.values
    return found
