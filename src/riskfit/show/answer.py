"""The answer to "how good is it?", in words that the terminal and the page share."""

from dataclasses import dataclass, replace
from math import expm1, inf, isnan, log
from typing import TYPE_CHECKING

import numpy as np

from riskfit.design.response import outer_inverse
from riskfit.errors import counted, printable
from riskfit.losses import Loss, as_loss
from riskfit.risk.estimate import Mean, Risk
from riskfit.show.numbers import digits_apart, large, percentage, significant

if TYPE_CHECKING:
    from riskfit.model.model import Model


@dataclass(frozen=True, slots=True)
class Line:
    label: str
    value: str
    remark: str = ""


@dataclass(frozen=True, slots=True)
class Answer:
    """The first line is the risk on new data. `measure` says what the figures are."""

    lines: tuple[Line, ...]
    measure: str

    def text(self) -> str:
        labels = max(len(line.label) for line in self.lines)
        values = max(len(line.value) for line in self.lines)
        rows = (
            f"{x.label:<{labels}}  {x.value:<{values}}  {x.remark}".rstrip() for x in self.lines
        )
        return "\n".join([*rows, self.measure])


def typical(loss: Loss, mean: Mean) -> Mean:
    """A risk in the response's units, where the loss is a power of the error."""
    power = loss.power or 1
    return Mean(float(np.power(mean.value, 1 / power)), mean.exponent / power)


def _figure(loss: Loss, mean: Mean, digits: int = 3) -> str:
    if loss.indicator:
        return percentage(float(mean), digits - 1)
    shown = typical(loss, mean)
    return large(shown, digits) if loss.name == "exponential" else significant(float(shown), digits)


def _headline(loss: Loss, risk: Risk, new: str) -> tuple[Line, int]:
    what = "Typical error on" if loss.power else "Average loss on"
    label = f"{loss.measure.capitalize()} on" if loss.indicator else f"{what} {new}"
    if isnan(risk.estimate):
        return Line(f"{what} {new}", "unknown", "see the notes"), 3
    low, high = risk.ends(0.95)
    digits = digits_apart(float(typical(loss, low)), float(typical(loss, high)))
    ends = f"95% interval {_figure(loss, low, digits)} to {_figure(loss, high, digits)}"
    ends = "too few rows for an interval" if isnan(float(high)) else ends
    figure = _figure(loss, risk.held_out, digits)
    if loss.indicator:
        return Line(label, f"{figure} of {new.replace('data', 'rows')}", ends), digits
    return Line(label, figure, ends), digits


def model_answer(model: "Model") -> Answer:
    loss, risk, estimate = model.loss, model.risk, model.estimate
    response = model.design.formula.response
    first, digits = _headline(loss, risk, "new clusters" if estimate.clusters else "new data")
    lines, inverse = [first], outer_inverse(response)
    if inverse and inverse.rate and loss.power and not isnan(risk.interval()[1]):
        low, middle, high = (
            _growth(float(typical(loss, mean)) * inverse.rate, digits)
            for mean in (risk.ends(0.95)[0], risk.held_out, risk.ends(0.95)[1])
        )
        whole = printable(inverse.inner.label) + (
            f" + {inverse.offset:g}" if inverse.offset else ""
        )
        lines = [
            Line(first.label, middle, f"of {whole}; 95% interval {low} to {high}"),
            replace(first, label="The same, on the log scale"),
        ]
    lines.append(Line("On the training rows", _figure(loss, risk.on_training, digits)))
    baseline = _figure(loss, risk.of_constant, digits)
    lines.append(Line("With no predictors", baseline, _gain(loss, risk)))
    if not isnan(risk.best) and risk.estimate > 0:
        share = 1 - (risk.best / risk.estimate) ** (1 / (loss.power or 1))
        noun = "error" if loss.power else "loss"
        remark = f"more rows could remove about {percentage(share)} of the {noun}"
        remark = remark if share >= 0.001 else "more rows could remove under 0.1% of it"
        lines.append(Line("With unlimited rows", _figure(loss, Mean(risk.best), digits), remark))
    clusters = f"in {estimate.clusters:,} clusters, " if estimate.clusters else ""
    dropped = f"{model.dropped:,}" if model.dropped else "none"
    lines.append(Line("Rows used", f"{model.n:,}", f"{clusters}{dropped} dropped"))
    weighted = "weighted " if model.inputs.weights else ""
    units = f", in units of {printable(response.label)}" if loss.power else ""
    if loss.indicator:
        return Answer(tuple(lines), f"Figures are the {weighted}share of rows that are missed.")
    return Answer(tuple(lines), f"Figures are the {weighted}{loss.measure}{units}.")


def _growth(log_ratio: float, digits: int) -> str:
    return percentage(expm1(log_ratio), digits) if log_ratio < log(1e9) else "vast"


def _gain(loss: Loss, risk: Risk) -> str:
    """How the model compares with the best constant."""
    change = (risk.held_out.log - risk.of_constant.log) / (loss.power or 1)
    if isnan(change):
        return ""
    if change > -1e-9:
        return "the model is no better than this"
    noun = "error" if loss.power else "misses" if loss.indicator else "loss"
    share = "over 99.9%" if -inf < change < log(1e-3) else percentage(-expm1(change))
    return f"the model removes {share} of the {noun}"


def risk_text(risk: Risk) -> str:
    """A risk by itself."""
    loss = as_loss(risk.loss)
    first, _ = _headline(loss, risk, "new data")
    rows = f"From {counted(risk.n, 'held-out row')}"
    if not loss.power or loss.power == 1:
        return f"{first.label} {first.value} ({first.remark})\n{rows}" + (
            "." if loss.indicator else f": the {loss.measure}."
        )
    low, high = map(significant, risk.interval())
    ends = f" ({low} to {high})" if high else ""
    return (
        f"{first.label} {first.value} ({first.remark})\n{rows}: the {loss.measure}. "
        f"The risk, or mean {loss.name} loss, is {significant(risk.estimate)}{ends}."
    )
