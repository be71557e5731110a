"""Check a model on some rows: where it fails, and whether it still holds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import inf, isnan, nan, sqrt
from os import PathLike
from textwrap import fill
from typing import Any, TypeVar

import numpy as np
import polars as pl

from riskfit.arrays import Floats, Mask
from riskfit.check import columns, scores
from riskfit.check.columns import Cutting, Profile
from riskfit.check.result import Findings, Tables, words
from riskfit.check.scores import GROUPS, Measured, Scored, Sums, Totals
from riskfit.design.feed import Job, open_job
from riskfit.design.terms.blocks import Encoded
from riskfit.design.terms.levels import GAP, sorted_labels
from riskfit.errors import RiskfitError, checked_level, listed, quoted
from riskfit.fitting.paired import held_out_residuals
from riskfit.model import evaluation
from riskfit.model.diagnosis import training_columns, training_rows_reading, was_fitted_to
from riskfit.model.new_rows import as_table, encode_new, open_rows
from riskfit.model.prediction import scale_conversion
from riskfit.model.record import FitRecord
from riskfit.model.spread import spread_reading
from riskfit.model.unseen_levels import LinearPredictor
from riskfit.passes.block import CLUSTER, PERIOD
from riskfit.passes.runner import merged
from riskfit.risk.estimate import Risk
from riskfit.risk.statistics import critical
from riskfit.show.text import WIDTH, aligned, bullets
from riskfit.tables import input_files
from riskfit.threads import ordered_map
from riskfit.time.periods import find_periods, periods_of

Result = TypeVar("Result")

# A bias is material past this share of the typical error or, under a link, of the predicted mean.
MATERIAL = 0.1
# The error over time is drawn in up to this many runs.
TIME_PARTS = 24
SEGMENTS = {"column": str, "segment": str, "rows": int}
SEGMENTS |= dict.fromkeys(["actual", "predicted", "risk", "risk_low", "risk_high"], float)
SEGMENTS |= {"flag": str}
SCORES = {"metric": str, "estimate": float, "low": float, "high": float}


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Check(Tables):
    """Where a model fails on some rows, and whether it holds on them. Print it for the verdict.

    Attributes:
        holds: False if the risk is clearly above the model's own estimate, or the predictions are
            clearly and materially biased, or no row with a response has a prediction. None
            without responses.
        risk: The `Risk` on these rows, or None if none can be scored.
        expected: The risk to expect from the predictors alone, or NaN if the model cannot say.
        scores: `metric, estimate, low, high`.
        segments: `column, segment, rows, actual, predicted, risk, risk_low, risk_high, flag`.
        drift: `column, missing, unseen, outside`, as shares of the rows, and any `shift`.
    """

    def plot(self) -> Any:
        """Draw the segments, the calibration, the error over time and the drift.

        Returns:
            A Matplotlib figure.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> check = riskfit.fit("body_mass_g ~ flipper_length_mm", data).check(data)
            >>> check.plot().axes[0].get_xlabel()
            'Mean body_mass_g'
        """
        from riskfit.check.figures import plot

        return plot(self)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one HTML file with the verdict, the tables and the figures.

        Args:
            path: The file's name.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> check = riskfit.fit("body_mass_g ~ flipper_length_mm", data).check(data)
            >>> check.report("check.html")
        """
        from riskfit.check.figures import write_page

        write_page(self, path)

    def __str__(self) -> str:
        own = words(self)
        parts = [fill(own.verdict, WIDTH), own.answer.text()]
        for sentence, table in ((own.where, own.segments), (own.changes, own.drift)):
            parts.append(fill(sentence, WIDTH) + ("\n" + aligned(table) if table else ""))
        return "\n\n".join(filter(None, [*parts, "Notes\n" * bool(own.notes) + bullets(own.notes)]))

    __repr__ = __str__


def check(
    model: FitRecord,
    data: Any,
    by: object = None,
    reference: Any = None,
    level: float = 0.95,
    encoding: str | None = None,
    client: Any = None,
) -> Check:
    """`Model.check`."""
    formula, inputs, level = model.design.formula, model.inputs, checked_level(level)
    predictors = list(dict.fromkeys(formula.uses.names))
    asked = predictors if by is None else [by] if isinstance(by, str) else by
    if not (isinstance(asked, list | tuple) and all(isinstance(x, str) for x in asked)):
        raise RiskfitError("by names a column of the data, or is a list of such names.")
    asked, responses = list(dict.fromkeys(asked)), list(formula.response_uses.columns)
    wanted = formula.sources([*predictors, *asked])
    with open_job(as_table(model, data), wanted, encoding or inputs.encoding) as opened:
        table, present = opened.table, opened.table.names
        responses = responses if set(formula.sources(responses)) <= set(present) else []
        times = [x for x in (inputs.time, *sorted(model.design.dates), *asked, inputs.cluster) if x]
        times = [name for name in times if name in present]
        names = list(dict.fromkeys([*predictors, *asked, *times, *responses]))
        with open_rows(model, table, names, client=client, periods=True) as whole:
            profile = partial(columns.profile, model, names)
            job, _, found = evaluation.rows_to_score(whole, [model], inputs.clock, profile)
            drift = found.drift(predictors)
            if reference is not None:
                shifts = _shifts(model, job, reference, predictors, encoding)
                drift = drift.with_columns(shift=shifts)
            files = (*input_files(data), *input_files(reference))
            about = Findings(model, found.rows, level, files)
            empty = pl.DataFrame(schema=SCORES), pl.DataFrame(schema=SEGMENTS)
            expected = float(found.expected[1] / found.expected[0]) if found.expected[0] else nan
            result = Check(False if found.answered else None, None, expected, *empty, drift, about)
            if not found.scorable:
                return result
            risk = _risk(model, table, client)
            held_out = _held_out(model, opened, risk)
            dated = [x for x in times if x == inputs.time or found.columns[x].kind == "date"]
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                return _scored(result, job, found, asked, dated[:1], risk, held_out)


def training_words(model: FitRecord, data: Any) -> object:
    """Those of the check for a fit's own report, or why its rows cannot be held out."""
    try:
        return words(check(model, data))
    except RiskfitError as error:
        return {"refusal": str(error)}


def _shifts(
    model: FitRecord, job: Job, reference: Any, names: Sequence[str], encoding: str | None
) -> Floats:
    """Each column's population stability index, on the reference's tenths.

    A table's first periods have no lag yet, so a lag's gaps count only where it has nothing else.
    """
    table = as_table(model, reference)
    with open_rows(model, table, names, encoding, job.runner.client, periods=True) as before:
        if not (found := columns.profile(model, names, before)):
            raise RiskfitError("The reference has no rows.")
        cuttings = [found.columns[name].cutting(name, 10, calendar=False) for name in names]
        counts = [columns.segment_counts(model, own, cuttings) for own in (before, job)]
    for name, old, new in zip(names, *counts, strict=True):
        if name in model.design.formula.lags:
            if old[GAP] == old.total():
                raise RiskfitError(
                    f"The reference has no value of {quoted(name)}. Add earlier rows."
                )
            old[GAP], new[GAP] = 0, new[GAP] * (new[GAP] == new.total())
    return np.array([*map(columns.stability_index, *counts)])


def _risk(model: FitRecord, table: Any, client: Any) -> Risk:
    """As `evaluate` gives it. Rows of a single cluster get the interval for that cluster."""
    with open_rows(model, table, training_columns(model)):
        score = partial(evaluation.evaluate, table=table, unseen="average", client=client)
        if model.inputs.cluster:
            with suppress(RiskfitError):
                return score(model)
        return score(replace(model, inputs=replace(model.inputs, cluster=None)))


def _held_out(model: FitRecord, job: Job, risk: Risk) -> Floats | None:
    """The held-out residuals, if these are the training rows. Their risk rules most others out."""
    own, slack = model.risk.training, 1e-6 * model.risk.training + 1e-12 * model.risk.baseline
    alike = risk.n == model.n and not abs(risk.estimate - own) > slack
    # The fit may have dropped rows that can be scored, such as those with no series.
    if not ((alike or 0 < risk.n - model.n <= model.dropped) and was_fitted_to(model, job)):
        return None
    inputs = model.inputs
    if lacking := {*inputs.clusters, inputs.time, inputs.series} - {None, *job.table.names}:
        raise RiskfitError(
            "These are the training rows, and holding them out as the fit did needs "
            f"{listed(sorted(map(str, lacking)))} too. Give a table with every column of the fit."
        )
    return held_out_residuals(model, job.table)


def _passes(
    model: FitRecord, job: Job, cuttings: Sequence[Cutting], risk: Risk, held_out: Floats | None
) -> Callable[[Callable[[Scored], Result]], Iterator[Result]]:
    """Makes passes over the rows that have a prediction, grouped by cluster or run of periods."""
    inputs = evaluation.as_present(model.inputs, job.table.names)
    if held_out is None:
        reading, rule = evaluation.scoring_reading(model, inputs), "average"
    else:
        reading, rule = training_rows_reading(model, job), "missing"
    reading = spread_reading(model, reading, job.table.names)
    encode, runs = partial(encode_new, model.design, reading, True, rule), None
    if inputs.time is not None:
        rows = job.rows(model.design.layout, reading.request, lambda batch: encode(batch).block)
        periods, count = find_periods(rows), int(min(risk.degrees_of_freedom + 1, GROUPS - 1))
        runs = periods.runs(count, None if held_out is None else periods.tested)
    names, request = [own.column for own in cuttings], reading.request
    text = {own.column for own in cuttings if own.starts is None}.difference(request.columns)
    reading = replace(reading, request=replace(request, labels=request.labels | text))
    batches: Any = partial(columns.each_batch, model, job, reading, names)

    def score(function: Callable[[Scored], Result], encoded: Encoded, first: int) -> Result | None:
        if not (block := encoded.block).size:
            return None
        rows: Any = slice(None)
        if held_out is None:
            own = scale_conversion(model, "fitted").unconverted(LinearPredictor(model, encoded))
        else:
            residuals = np.array(held_out[first : first + block.size])
            if not len(rows := (~np.isnan(residuals)).nonzero()[0]):
                return None
            own = (block := block.select(rows)).predictions(residuals[rows])
        groups = None
        if runs and PERIOD in block.keys:
            groups = runs.of(periods_of(block)).astype(np.int64)
        elif CLUSTER in block.keys:
            groups = (block.keys[CLUSTER] % np.uint64(GROUPS)).astype(np.int64)
        weights = model.estimate.predictor.scaling.row_weights(block)
        with np.errstate(all="ignore"):
            return function(Scored(model, encoded, rows, own, weights, groups))

    def numbered() -> Iterator[tuple[Encoded, int]]:
        first = 0
        for encoded in batches(encode, here=True):
            yield encoded, first
            first += encoded.block.size

    def each(function: Callable[[Scored], Result]) -> Iterator[Result]:
        if held_out is None:
            results = batches(lambda batch: score(function, encode(batch), 0))
        else:
            results = ordered_map(lambda x: score(function, *x), numbered(), job.runner.threads)
        return (result for result in results if result is not None)

    return each


def _scored(
    result: Check,
    job: Job,
    found: Profile,
    asked: Sequence[str],
    dated: Sequence[str],
    risk: Risk,
    held_out: Floats | None,
) -> Check:
    """Half the chance of a false alarm goes to the segments, and a quarter to each other test."""
    about, training = result.findings, held_out is not None
    model, level = about.model, about.level
    risk, chance = model.risk if training else risk, 1 - level
    # Clusters are segments themselves, unless they are dates.
    sites = {x for x in asked if x == model.inputs.cluster and found.columns[x].kind != "date"}
    codes = {x for x in asked if found.columns[x].is_code and x not in model.ranges}
    cuttings = [Cutting(x) if x in sites | codes else found.columns[x].cutting(x, 5) for x in asked]
    cuttings += [found.columns[name].cutting(name, TIME_PARTS, calendar=False) for name in dated]
    # A column of clusters with no value in it says nothing of which rows go together.
    if (site := found.columns.get(model.inputs.cluster or "")) and site.missing == found.rows:
        model = replace(model, inputs=replace(model.inputs, cluster=None))
    each: Any = _passes(model, job, cuttings, risk, held_out)
    sums: Sums | None = merged(Sums.merge, each(partial(scores.sum_rows, cuttings)))
    if sums is None:
        raise RiskfitError("No training row can be predicted from the others. Check other rows.")
    totals, groups = Totals(*sums.segments[0].totals.sums.T), len(sums.segments[0].cells.index)
    rounding = 1e-9 * model.estimate.predictor.scaling.response_unit * bool(model.loss.power == 2)
    by_group = [True, *(name not in sites for name in asked), *[False] * len(dated)]
    whole, *parts = (
        scores.measure(own, totals, groups > 1 and grouped, rounding)
        for own, grouped in zip(sums.segments, by_group, strict=True)
    )
    values = scores.influences(model, sums)
    influences = each(partial(scores.influence_sums, values))
    rows = [("risk", risk.estimate, *risk.interval(level))]
    rows += scores.score_rows(values, influences, groups > 1, level)
    tried = max(sum(int((own.degrees > 0).sum()) for own in parts[: len(asked)]), 1)
    inflation = partial(_inflation, model, training, float(totals.rows[0]))
    tables = [
        _segments(x, own, own.p_values(inflation(x.column, own)) < chance / 2 / tried, level)
        for x, own in zip(cuttings, parts, strict=True)
    ]
    # One cluster or period may be off by its own chance, which its rows cannot show.
    clear = groups != 1 and whole.p_values(inflation("", whole))[0] < chance / 4
    biased = bool(clear and _is_material(model, totals))
    worse = not training and _is_worse(model.risk, risk, chance / 4)
    segments = pl.concat([result.segments, *tables[: len(asked)]])
    over_time = None
    if dated and (starts := cuttings[-1].starts) is not None:
        at = dict(zip(cuttings[-1].labels, starts.tolist(), strict=True))
        start = pl.col("segment").replace_strict(at, default=None)
        over_time = tables[-1].with_columns(start=start).drop_nulls("start")
    about = replace(
        about,
        training=training,
        worse=worse,
        biased=biased,
        one_group=groups == 1,
        calibration=scores.calibration_groups(sums.bins),
        over_time=over_time,
        dated=bool(dated) and found.columns[dated[0]].kind == "date",
    )
    table = pl.DataFrame(rows, SCORES, orient="row").fill_nan(None)
    holds = not (worse or biased)
    return Check(holds, risk, result.expected, table, segments, result.drift, about)


def _inflation(
    model: FitRecord, training: bool, rows: float, column: str, own: Measured
) -> Floats | float:
    """1 + m/n, for a segment's m rows here and n in the fit, whose error is at most their mean's.

    Held-out errors have the fit's error in them, unless whole clusters or periods were held out.
    """
    here, design = own.totals.rows, model.design
    if training and model.inputs.time is not None:
        return 1 + rows / max(model.n - rows, 1)
    if training:
        return rows / np.maximum(rows - here, 1) if column == model.inputs.cluster else 1.0
    counts: dict[str, int] = {}
    for variable in design.variables.values():
        if variable.levels and variable.source.label == column:
            counts.update(zip(variable.levels.labels, variable.levels.counts, strict=True))
    for category in design.absorbed:
        if category.columns == (column,):
            counts.update(zip(category.labels.to_pylist(), category.counts, strict=True))
    known = np.array([counts.get(name, 0) for name in own.names])
    return np.asarray(1 + np.where(known > 0, here / known, rows / model.n))


def _is_material(model: FitRecord, totals: Totals) -> bool:
    size, mean = sqrt(totals.wwuu[0] / totals.ww[0]), totals.predicted[0] / totals.w[0]
    if family := model.design.formula.family:
        size = min(size, mean, family.ends[1] - mean)
    return bool(abs(totals.wu[0] / totals.w[0]) > MATERIAL * size)


def _is_worse(promise: Risk, risk: Risk, chance: float) -> bool:
    """A one-sided t test of log(risk/promise), with the doubt in both.

    If nothing has changed, a row adds as much variance to either, so the larger estimate is used.
    In time a change would itself inflate the new rows' estimate, so that serves for them alone.
    """
    if not promise.n or isnan(promise.estimate):
        return False
    per_row = np.fmax(promise.spread**2 * promise.n, risk.spread**2 * risk.n)
    before = promise.spread**2 if promise.tested else per_row / promise.n
    degrees = promise.degrees_of_freedom + risk.degrees_of_freedom
    margin = critical(1 - 2 * chance, degrees) * sqrt(before + per_row / risk.n)
    promised = promise.log_estimate if promise.estimate else promise.log_interval()[1]
    return bool(risk.log_estimate > max(promised + margin, promise.of_constant.log - 28))


def _segments(cutting: Cutting, own: Measured, biased: Mask, level: float) -> pl.DataFrame:
    totals, flags = own.totals, np.where(own.leaning > 0, "predicts too low", "predicts too high")
    figures = [totals.actual / totals.w, totals.predicted / totals.w, own.risk, *own.ends(level)]
    flagged = np.where(biased, flags.astype(object), None).tolist()  # type: ignore[call-overload]
    values = [[cutting.column] * len(flags), own.names, totals.rows.astype(int), *figures, flagged]
    places = {name: i for i, name in enumerate(cutting.labels or sorted_labels(own.names))}
    order = np.argsort([places.get(name, inf) for name in own.names])
    return pl.DataFrame(dict(zip(SEGMENTS, values, strict=True)), SEGMENTS).fill_nan(None)[order]
