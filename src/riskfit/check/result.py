"""The result of a check, and how it is put in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isnan
from typing import Any, NamedTuple

import polars as pl

from riskfit.arrays import Floats
from riskfit.design.response import outer_inverse
from riskfit.errors import counted, percentage, printable, significant
from riskfit.model.evaluation import EARLIER_ROWS
from riskfit.model.record import FitRecord
from riskfit.risk.estimate import Risk
from riskfit.risk.moments import Mean
from riskfit.risk.wording import Line, figure
from riskfit.show.summary import Answer
from riskfit.show.text import shortened_apart

# A table in words lists at most this many segments or columns.
MOST_LISTED = 8
# A column has drifted past this share of odd rows, or this population stability index.
ODD_ROWS, LARGE_SHIFT = 0.02, 0.25

_SCORES = {
    "bias": "Actual less predicted",
    "calibration_slope": "Calibration slope",
    "coverage": "Inside their 90% intervals",
    "auc": "AUC",
    "brier": "Brier score",
    "actual_over_expected": "Actual over expected",
    "gini": "Gini",
}


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    """What a check's words and figures need, beside its tables.

    The risk may be `worse` than promised, and the predictions `biased`. The rows may be the
    `training` rows, or `one_group`: a single cluster or period. `inputs` are the files read.
    """

    model: FitRecord
    rows: int
    level: float
    inputs: tuple[Any, ...]
    training: bool = False
    worse: bool = False
    biased: bool = False
    one_group: bool = False
    calibration: Floats | None = None
    over_time: pl.DataFrame | None = None
    dated: bool = False


class Words(NamedTuple):
    """The verdict and its figures, and then a sentence and a table on segments and on drift."""

    verdict: str
    answer: Answer
    where: str
    segments: list[list[str]]
    changes: str
    drift: list[list[str]]
    notes: list[str]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Tables:
    """The fields of a `Check`, as plain data."""

    holds: bool | None
    risk: Risk | None
    expected: float
    scores: pl.DataFrame
    segments: pl.DataFrame
    drift: pl.DataFrame
    findings: Findings


def fields(check: Tables) -> dict[str, object]:
    """Everything as plain values, for JSON."""
    about, said, risk = check.findings, words(check), check.risk
    tables = {name: getattr(check, name).to_dicts() for name in ("scores", "segments", "drift")}
    return {
        "holds": check.holds,
        "verdict": said.verdict,
        "training": about.training,
        "rows": about.rows,
        "n": risk and risk.n,
        "risk": risk and risk.estimate,
        "promised": about.model.risk.estimate,
        "expected": check.expected,
        **tables,
        "notes": said.notes,
    }


def worst_segments(check: Tables) -> pl.DataFrame:
    """The flagged segments, most biased first, and then those whose risk is most surely high."""
    bias = (pl.col("actual") - pl.col("predicted")).abs() * pl.col("rows").sqrt()
    keys = pl.when(pl.col("flag").is_not_null()).then(bias), pl.col("risk_low")
    return check.segments.sort(keys, descending=True, nulls_last=True, maintain_order=True)


def words(check: Tables) -> Words:
    model = check.findings.model
    measure = "share of rows that are missed" if model.loss.indicator else model.loss.measure
    weighted = "weighted " * bool(model.inputs.weights)
    response = model.design.formula.response
    units = f", for {printable(response.label)}" if outer_inverse(response) else ""
    answer = Answer(tuple(_lines(check)), f"Errors and losses are the {weighted}{measure}{units}.")
    return Words(_verdict(check), answer, *_where(check), *_changes(check), list(_notes(check)))


def _verdict(check: Tables) -> str:
    about, noun = check.findings, "error" if check.findings.model.loss.power else "loss"
    if check.holds is None:
        return "These rows have no responses yet, so it is too early to say if the model holds."
    if check.risk is None:
        return (
            "The model does not hold on these rows: none can be scored, since each one with a "
            "response lacks a value that the model needs."
        ) + f" {EARLIER_ROWS}" * bool(about.model.design.formula.lags)
    flagged = check.segments["flag"].count()
    but = f" But it is clearly biased in {counted(flagged, 'segment')}." * bool(flagged)
    faults = [f"its {noun} is clearly above what it promised"] * about.worse
    faults += ["its predictions are clearly biased"] * about.biased
    rows = "its training rows, each predicted without it" if about.training else "these rows"
    harder = check.expected > max(about.model.risk.estimate, check.risk.interval(about.level)[0])
    why = f" Harder rows explain the rise: the {noun} is not clearly above that to expect of them."
    if faults:
        why *= about.worse and harder
        return f"The model does not hold on {rows}: {', and '.join(faults)}.{why}"
    if about.training or isnan(about.model.risk.estimate):
        return f"The model has no clear overall bias on {rows}.{but}"
    return f"The model holds on {rows}: its {noun} is not clearly above what it promised.{but}"


def _lines(check: Tables) -> Iterator[Line]:
    about, loss = check.findings, check.findings.model.loss
    noun = "Typical error" if loss.power else "Misses" if loss.indicator else "Average loss"

    def line(label: str, *figures: str) -> Line:
        ends = f"{100 * about.level:g}% interval {figures[1]} to {figures[2]}" if figures[2] else ""
        return Line(label, figures[0] or "unknown", ends)

    def of_risk(label: str, risk: Risk) -> Line:
        return line(label, *(figure(loss, x) for x in (risk.held_out, *risk.ends(about.level))))

    if check.risk:
        yield of_risk(f"{noun} on {'held-out' if about.training else 'these'} rows", check.risk)
    if not (about.training or isnan(check.expected)):
        expected = figure(loss, Mean(check.expected))
        yield Line(f"{noun} to expect", expected, "from the predictors alone")
    if not about.training:
        yield of_risk(f"{noun} promised by the fit", about.model.risk)
    for metric, *values in check.scores.fill_null(float("nan")).rows()[1:]:
        if metric == "baseline":
            yield line("With the best constant", *(figure(loss, Mean(x)) for x in values))
        else:
            shown = percentage if metric == "coverage" else significant
            yield line(_SCORES[metric], *("" if isnan(x) else shown(x) for x in values))
    yield Line("Rows", f"{check.risk.n if check.risk else about.rows:,}")


def _where(check: Tables) -> tuple[str, list[list[str]]]:
    if check.segments.is_empty():
        return "", []
    flagged, tried = check.segments["flag"].count(), counted(len(check.segments), "segment")
    loss, shown = check.findings.model.loss, min(flagged, MOST_LISTED) or 3
    sentence = f"Of {tried}, none is clearly biased. These are the hardest to predict:"
    if flagged:
        sentence = f"Of {tried}, {flagged:,} {'is' if flagged == 1 else 'are'} clearly biased"
        sentence += f". The worst {shown}:" if flagged > shown else ":"
    table = [["", "Rows", "Actual", "Predicted", loss.noun.capitalize()]]
    worst = worst_segments(check)[:shown]
    parts = shortened_apart(worst["column"], 24), shortened_apart(worst["segment"], 28)
    names = map(": ".join, zip(*parts, strict=True))
    for name, (_, _, rows, *means, risk, _, _, _) in zip(names, worst.rows(), strict=True):
        figures = (significant(mean, 4) for mean in means)
        table.append([name, f"{rows:,}", *figures, figure(loss, Mean(risk))])
    return sentence, table


def _changes(check: Tables) -> tuple[str, list[list[str]]]:
    """Later rows lie beyond the training times by design, so the time column is left out."""
    if check.findings.training or check.drift.is_empty():
        return "", []
    drift, shift = check.drift, "shift" in check.drift.columns
    size = pl.max_horizontal("missing", "unseen", "outside") / ODD_ROWS
    size = pl.max_horizontal(size, pl.col("shift") / LARGE_SHIFT) if shift else size
    others = pl.col("column").ne_missing(check.findings.model.inputs.time)
    drift = drift.filter(others, (size >= 1) | (pl.col("unseen") > 0))
    drift = drift.sort(size, descending=True, maintain_order=True)
    if drift.is_empty():
        more = ", and none has shifted far" if shift else ""
        return f"No column has many gaps or values that the fit never saw{more}.", []
    table = [["", "Missing", "Unseen level", "Out of range", *["Shift"] * shift]]
    names = shortened_apart(drift["column"][:MOST_LISTED], 40)
    for name, (_, *shares) in zip(names, drift[:MOST_LISTED].rows(), strict=True):
        index = [f"{shares.pop():.2f}"] if shift else []
        table.append([name, *map(percentage, shares), *index])
    sentence = f"{counted(len(drift), 'column')} to look at"
    return sentence + f", where a shift over {LARGE_SHIFT} is large" * shift + ":", table


def _notes(check: Tables) -> Iterator[str]:
    about, risk = check.findings, check.risk
    if risk and risk.tested:
        yield f"Tested by {printable(risk.tested)}."
    if risk and risk.dropped:
        yield f"Dropped {counted(risk.dropped, 'row')}: {risk.dropped_causes}."
    if risk and risk.averaged:
        yield f"An unseen level got the mean effect in {counted(risk.averaged, 'row')}."
    if about.one_group:
        yield (
            "These rows are a single cluster or period. The intervals and flags are for it alone, "
            "and its bias plays no part in the verdict."
        )
    if risk and not about.model.loss.predicts_mean:
        yield "The model does not aim at the mean, so bias is judged by the slope of its loss."
