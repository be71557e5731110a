"""A model's summary as plain text: the answer, the coefficients, and then any notes."""

import re
from math import inf
from textwrap import fill

from riskfit.errors import printable
from riskfit.model.record import FitRecord
from riskfit.show.answer import model_answer
from riskfit.show.terms import TermTable, coefficient_table, smooth_table
from riskfit.show.text import WIDTH, aligned, bullets

_ERRORS = {
    "classical": "Standard errors assume a straight line and constant noise.",
    "HC": "Standard errors are robust ({}): they allow for curves and for noise that varies.",
    "CR": "Standard errors are clustered ({}): they allow for a cluster's rows being alike.",
}


def title(model: FitRecord) -> str:
    """The formula, and how it was fitted if that was not plain least squares."""
    inputs, formula = model.inputs, " ".join((model.inputs.flexible or model.formula).split())
    settings = {
        "loss": None if model.loss.power == 2 else _short(model.loss.text),
        "penalty": model.penalty and _short(model.penalty),
        "weights": inputs.weights,
        "counts": inputs.counts,
        "cluster": " and ".join(inputs.clusters),
        "time": inputs.time,
        "series": inputs.series,
    }
    given = [f"{name} {value}" for name, value in settings.items() if value]
    how = ", ".join(["flexible"] * bool(inputs.flexible) + given)
    return printable(formula + (f"   ({how})" if how else ""))


def _short(text: str) -> str:
    """A loss's or a penalty's text, with its numbers rounded."""
    return re.sub(r"(?<=:)\d[\d.]*(e[-+]?\d+)?(?=:|$)", lambda m: f"{float(m[0]):.4g}", text)


def errors_line(model: FitRecord) -> str:
    covariance = model.estimate.covariance
    if covariance is None:
        return ""
    kind = covariance.kind
    if covariance.degrees_of_freedom == inf:
        weights = ", with weights as " + ("exposure" if model.loss.name == "poisson" else "trials")
        trust = f"Standard errors trust the {model.loss.name} likelihood"
        return f"{trust}{weights * bool(model.inputs.weights)}. Tests use z."
    if kind.startswith("HAC"):
        return f"Standard errors are Newey and West's ({kind}): they allow for nearby periods."
    if kind.startswith("CR") and not model.inputs.clusters and model.risk.tested:
        runs = f"{covariance.degrees_of_freedom + 1:,.0f} runs of periods"
        return f"Standard errors are from {runs} ({kind}): they allow for errors that persist."
    if kind.startswith("CR") and len(clusters := model.inputs.clusters) == 2:
        return printable(
            f"Standard errors are two-way clustered ({kind}), by {' and '.join(clusters)}."
        )
    return _ERRORS.get(kind, _ERRORS["CR" if kind.startswith("CR") else "HC"]).format(kind)


def _table(table: TermTable, last: str = "") -> str:
    remarks = fill(" ".join(table.remarks), WIDTH)
    return "\n".join(filter(None, [aligned(table.rows), remarks, last])) if table.rows else remarks


def summary(model: FitRecord) -> str:
    tables = [_table(smooth_table(model)), _table(coefficient_table(model), errors_line(model))]
    parts = [title(model), model_answer(model).text(), *filter(None, tables)]
    if model.notes:
        parts.append("Notes\n" + bullets(model.notes))
    return "\n\n".join(parts)
