"""Remarks that apply to a fit by any method, made only where there is something to act on."""

from collections.abc import Iterator
from functools import partial
from math import log

from riskfit.design.survey.learning import Learned
from riskfit.design.terms.design import Design
from riskfit.errors import counted, listed, quoted
from riskfit.fitting.method import Fitted
from riskfit.passes.rows import Rows
from riskfit.risk.serial import serial_correlation

FEW_CLUSTERS = 30


def data_notes(learned: Learned, design: Design) -> Iterator[str]:
    survey = learned.survey
    yield from survey.reading_notes()
    if survey.used < survey.rows:
        spelt = any(map(any, survey.spellings.values()))
        advice = (
            " If such a spelling is a real level, replace the spellings with na." if spelt else ""
        )
        yield f"Dropped {counted(survey.rows - survey.used, 'row')}: {survey.causes()}.{advice}"
    for name in learned.codes:
        labels = design.levels[repr(name)].labels
        yield f"{quoted(name)} is treated as a category, with the levels {listed(labels)}."
    for name in survey.numerals:
        if survey.numerals[name] and name not in design.formula.uses.numbers:
            yield (
                f"{quoted(name)} is stored as text but is treated as numbers. If they are codes, "
                "wrap it in C()."
            )
    for name, twins in learned.twins.items():
        yield (
            f"{quoted(name)} has the levels {listed(twins)}, which differ only in letter case, "
            "spacing or punctuation. If they mean the same, spell them alike."
        )
    for variable in design.variables.values():
        if variable.levels and len(variable.levels.labels) == 1:
            yield (
                f"{quoted(variable.node.label)} is constant: its only level on the rows used is "
                f"{quoted(variable.levels.labels[0])}."
            )


def fit_notes(fitted: Fitted, design: Design, rows: Rows) -> Iterator[str]:
    estimate = fitted.estimate
    if estimate.aliased.any():
        names = listed(design.names[i] for i in estimate.aliased.nonzero()[0])
        yield f"Dropped as constant or as a combination of earlier columns (aliased): {names}."
    yield from fitted.notes
    if estimate.clusters is not None and estimate.clusters < FEW_CLUSTERS:
        yield (
            f"There are only {estimate.clusters} clusters. With fewer than {FEW_CLUSTERS}, the "
            "intervals tend to be too narrow."
        )
    tally = fitted.tally
    effective = tally.weight**2 / tally.second[0] if tally.count and tally.second[0] else 1
    if effective < min(tally.count / 4, 20):
        what = "weights" if estimate.clusters is None else "clusters' sizes or weights"
        yield (
            f"The {what} are so uneven that the risk rests on about {effective:.0f} of them. "
            "Do not rely on its interval."
        )
    yield from _tail_note(fitted)
    if estimate.clusters is None:
        correlation = rows.first(partial(serial_correlation, estimate.predictor))
        if correlation is not None:
            yield (
                f"Neighbouring rows' errors are correlated ({correlation:.2f}), as in a time "
                "series, so the intervals are too narrow. Give a column of periods as the "
                "cluster, or fit on earlier rows and evaluate on later ones."
            )


def _tail_note(fitted: Fitted) -> Iterator[str]:
    tally, count = fitted.tally, fitted.tally.count
    loss = fitted.estimate.loss
    # The exponential loss always rests on its largest errors, and has a note of its own.
    if count < 30 or loss.indicator or loss.name == "exponential" or not tally.mean:
        return
    share = sum(tally.largest) * tally.unit / (tally.mean * tally.weight)
    # About what the five largest squares, or fourth powers, of that many normal errors carry.
    square, steep = 2 * log(count / 5), loss.power == 4
    usual = 5 * (square**2 / 3 if steep else square) / count
    if share > min(max(2 * usual, 0.2), 0.98 if steep else 0.8):
        units = "rows" if fitted.estimate.clusters is None else "clusters"
        yield (
            f"Five {units} carry {min(share, 1):.0%} of the held-out loss. Check them for "
            "mistakes. If they are real, rarer and larger errors may exist, which the interval "
            "cannot allow for."
        )
