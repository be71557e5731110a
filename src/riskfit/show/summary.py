"""A model's summary: the lines on risk that open it, the coefficients, and then any notes."""

from dataclasses import dataclass, replace
from math import exp, expm1, inf, isnan, log, nan, sqrt
from textwrap import fill

from riskfit.design.response import outer_inverse
from riskfit.errors import percentage, printable, significant
from riskfit.losses import Loss
from riskfit.losses.family import LogLink
from riskfit.model.record import FitRecord
from riskfit.model.regression_table import rounded_setting
from riskfit.risk.estimate import Risk
from riskfit.risk.moments import Mean
from riskfit.risk.scoring import Calibration
from riskfit.risk.wording import DEPENDENT, Line, figure, headline, interval_digits, no_estimate
from riskfit.show.terms import TermTable, coefficient_table, smooth_table
from riskfit.show.text import WIDTH, aligned, bullets, shortened


@dataclass(frozen=True, slots=True)
class Answer:
    """A summary's top lines, the risk on new data first. `measure` says what the figures are.

    `warning` says why there is no estimate, if that is for rows that could not be scored.
    """

    lines: tuple[Line, ...]
    measure: str
    warning: str = ""

    def text(self) -> str:
        labels = max(len(line.label) for line in self.lines)
        values = max(len(line.value) for line in self.lines)
        rows = (
            f"{x.label:<{labels}}  {x.value:<{values}}  {x.remark}".rstrip() for x in self.lines
        )
        return "\n".join(
            [*rows, self.measure, *(["", fill(self.warning, WIDTH)] if self.warning else [])]
        )


def model_answer(model: FitRecord) -> Answer:
    loss, risk, estimate = model.loss, model.risk, model.estimate
    response = model.design.formula.response
    others = "clusters" if estimate.clusters and not estimate.known_clusters else "rows"
    new = "rows of known clusters" if estimate.known_clusters else others.replace("rows", "data")
    ends, dependent = risk.ends(0.95), not isnan(risk.serial_correlation)
    where = "later rows" if risk.tested else f"new {new}"
    first = headline(loss, risk.held_out, ends, where, dependent)
    digits = interval_digits(loss, ends)
    if isnan(risk.estimate) and (risk.tested or not risk.unscored):
        first = replace(first, remark="see the notes")
    lines, inverse, miss = [first], outer_inverse(response), estimate.bands.median_miss()
    median = significant(float(f"{miss:.2g}"), 2)
    if inverse and inverse.rate and loss.power and not isnan(risk.interval()[1]):
        logs = [float(x.root(loss.power)) * inverse.rate for x in (ends[0], risk.held_out, ends[1])]
        # An error of 600% would suggest that a prediction can be 600% too low, too.
        factor = logs[1] >= log(2)
        low, middle, high = (_growth(x, digits, factor) for x in logs)
        median = "a factor of " * factor + _growth(miss * inverse.rate, 2 + factor, factor)
        added = f" + {inverse.offset:g}" if inverse.offset else ""
        whole = f"{'in' if factor else 'of'} {printable(inverse.inner.label)}{added}"
        remark = f"{whole}; 95% interval {low} to {high}" + DEPENDENT * dependent
        lines = [
            Line(first.label, "a factor of " * factor + middle, remark),
            Line("The same, on the log scale", first.value, first.remark.removesuffix(DEPENDENT)),
        ]
    lines.append(Line("On the training rows", figure(loss, risk.on_training, digits)))
    if baseline := figure(loss, risk.of_constant, digits):
        lines.append(Line("With no predictors", baseline, _gain(loss, risk, risk.of_constant)))
    if not isnan(risk.last_value):
        last, label = risk.of_last_value, "Repeating the last known value"
        lines.append(
            Line(label, figure(loss, last, digits), _gain(loss, risk, last))
            if last.log < inf
            else Line(label, "infinite", "it is sure of values that then change")
        )
    if not isnan(risk.best) and risk.estimate > 0:
        share = 1 - (risk.best / risk.estimate) ** (1 / (loss.power or 1))
        remark = f"more rows could remove about {percentage(share)} of the {loss.noun}"
        remark = remark if share >= 0.001 else "more rows could remove under 0.1% of it"
        lines.append(Line("With unlimited rows", figure(loss, Mean(risk.best), digits), remark))
    if estimate.calibration is not None and not isnan(estimate.calibration.familiar):
        lines.append(_familiar(model, estimate.calibration))
    if loss.name == "logistic" and estimate.calibration and estimate.calibration.auc >= 0:
        remark = "the chance that a held-out yes ranks above a no"
        lines.append(Line("AUC", f"{estimate.calibration.auc:.2f}", remark))
    ratio = estimate.calibration.total_ratio if estimate.calibration else nan
    if isinstance(loss, LogLink) and not isnan(ratio):
        remark = "the total of the held-out predictions over the actual total"
        lines.append(Line("Predicted over actual", significant(ratio, 3), remark))
    clusters = f"in {estimate.clusters:,} clusters, " if estimate.clusters else ""
    dropped = f"{model.dropped:,}" if model.dropped else "none"
    lines.append(Line("Rows used", f"{model.n:,}", f"{clusters}{dropped} dropped"))
    weighted = "weighted " if model.inputs.weights else ""
    units = f", in units of {printable(response.label)}" if loss.power else ""
    measure = "share of rows that are missed" if loss.indicator else loss.measure + units
    unscored = 0 if risk.tested else risk.unscored
    warning = no_estimate(unscored, model.n, others) if unscored else ""
    figures = "Losses are" if estimate.calibration else "Figures are"
    tested = f"\nTested by {printable(risk.tested)}." if risk.tested and risk.n else ""
    measure = f"{figures} the {weighted}{measure}."
    if loss.power and risk.estimate > 0:
        measure += "\nLarge misses pull the typical error up."
        # Beside shrunk effects the bands may be for known clusters, whose misses are smaller.
        if estimate.bands.counts.any() and not (others == "clusters" and estimate.smooths):
            measure += f" The {'unweighted ' * bool(weighted)}median miss is about {median}."
    return Answer(tuple(lines), measure + tested + _spread_line(model), warning)


def _spread_line(model: FitRecord) -> str:
    """Where the error is largest and least, on a new line, or nothing if there is no spread."""
    if not (model.estimate.spread and (segments := model.estimate.spread.segments)):
        return ""
    least, most = (pick(segments, key=lambda x: x.error) for pick in (min, max))
    if most.error < 1.2 * least.error:
        return "\nThe error is much the same size throughout."
    high, low = (
        f"{shortened(x.column)} is {shortened(x.level)} ({significant(x.error, 2)})"
        for x in (most, least)
    )
    return "\n" + fill(
        printable(f"The mean error is largest where {high}, and least where {low}."), WIDTH
    )


def _familiar(model: FitRecord, calibration: Calibration) -> Line:
    """The line with the share of wrong calls, or the typical error in the response's units."""
    own, baseline = calibration.familiar, calibration.familiar_baseline
    family = model.design.formula.family
    if family and family.takes_words:
        remark = f"calling yes above even odds; {percentage(baseline)} with no predictors"
        return Line("Wrong calls", percentage(own), remark)
    units = printable(model.design.formula.response.label)
    remark = f"root mean square, in {units}; {significant(sqrt(baseline), 3)} with no predictors"
    return Line("Typical error", significant(sqrt(own), 3), remark)


def _growth(log_ratio: float, digits: int, factor: bool) -> str:
    if not log_ratio < log(1e9):
        return "billions" if factor else "vast"
    return (
        significant(exp(log_ratio), digits - 1) if factor else percentage(expm1(log_ratio), digits)
    )


def _gain(loss: Loss, risk: Risk, baseline: Mean) -> str:
    """How the model compares with a baseline."""
    change = (risk.held_out.log - baseline.log) / (loss.power or 1)
    if isnan(change):
        return ""
    if change > -1e-9:
        return "the model is no better than this"
    share = "over 99.9%" if -inf < change < log(1e-3) else percentage(-expm1(change))
    return f"the model removes {share} of the {loss.noun}"


def title(model: FitRecord) -> str:
    """The formula, and how it was fitted if that was not plain least squares."""
    inputs, formula = model.inputs, " ".join((model.inputs.flexible or model.formula).split())
    settings = {
        "loss": None if model.loss.power == 2 else rounded_setting(model.loss.text),
        "penalty": model.penalty and rounded_setting(model.penalty),
        "increasing in": " and ".join(inputs.increasing),
        "decreasing in": " and ".join(inputs.decreasing),
        "weights": inputs.weights,
        "counts": inputs.counts,
        "cluster": " and ".join(inputs.clusters),
        "time": inputs.time,
        "series": inputs.series,
    }
    given = [f"{name} {value}" for name, value in settings.items() if value]
    how = ", ".join(["flexible"] * bool(inputs.flexible) + given)
    return printable(formula + (f"   ({how})" if how else ""))


def errors_line(model: FitRecord) -> str:
    covariance = model.estimate.covariance
    if covariance is None:
        return ""
    kind, clusters = covariance.kind, model.inputs.clusters
    if covariance.degrees_of_freedom == inf:
        weights = ", with weights as " + ("exposure" if model.loss.name == "poisson" else "trials")
        trust = f"Standard errors trust the {model.loss.name} likelihood"
        return f"{trust}{weights * bool(model.inputs.weights)}. Tests use z."
    if kind.startswith("HAC"):
        return f"Standard errors are Newey and West's ({kind}): they allow for nearby periods."
    if kind == "classical":
        return "Standard errors assume a straight line and constant noise."
    if not kind.startswith("CR"):
        allowed = "curves and for noise that varies"
        return f"Standard errors are robust ({kind}): they allow for {allowed}."
    if not clusters and model.risk.tested:
        runs = f"{covariance.degrees_of_freedom + 1:,.0f} runs of periods"
        return f"Standard errors are from {runs} ({kind}): they allow for errors that persist."
    if len(clusters) == 2:
        both = printable(" and ".join(clusters))
        return f"Standard errors are two-way clustered ({kind}), by {both}."
    return f"Standard errors are clustered ({kind}): they allow for a cluster's rows being alike."


def _table(table: TermTable, last: str = "") -> str:
    remarks = fill(" ".join(table.remarks), WIDTH)
    return "\n".join(filter(None, [aligned(table.rows), remarks, last])) if table.rows else remarks


def summary(model: FitRecord, exponentiate: bool = False) -> str:
    coefficients = coefficient_table(model, exponentiate=exponentiate)
    tables = [_table(smooth_table(model)), _table(coefficients, errors_line(model))]
    parts = [title(model), model_answer(model).text(), *filter(None, tables)]
    if model.notes:
        parts.append("Notes\n" + bullets(model.notes))
    return "\n\n".join(parts)
