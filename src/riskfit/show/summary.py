"""A model's summary as plain text: the answer, the coefficients, and then any notes."""

import re
from collections.abc import Sequence
from textwrap import fill

from riskfit.errors import counted, printable
from riskfit.model.record import FitRecord
from riskfit.model.tables import term_columns
from riskfit.rounding import p_value, significant
from riskfit.show.answer import WIDTH, model_answer

MOST_TERMS = 60

_ERRORS = {
    "classical": "Standard errors assume a straight line and constant noise.",
    "HC": "Standard errors are robust ({}): they hold if the truth curves or the noise varies.",
    "CR": "Standard errors are clustered ({}): they hold if a cluster's rows are alike.",
}


def title(model: FitRecord) -> str:
    """The formula, and how it was fitted if that was not plain least squares."""
    inputs, formula = model.inputs, " ".join(model.formula.split())
    settings = {
        "loss": None if model.loss.power == 2 else _short(model.loss.text),
        "penalty": model.penalty and _short(model.penalty),
        "weights": inputs.weights,
        "cluster": " and ".join(inputs.clusters),
    }
    how = ", ".join(f"{name} {value}" for name, value in settings.items() if value)
    return printable(formula + (f"   ({how})" if how else ""))


def _short(text: str) -> str:
    """A loss's or a penalty's text, with its numbers rounded."""
    return re.sub(r"(?<=:)\d[\d.]*(e[-+]?\d+)?(?=:|$)", lambda m: f"{float(m[0]):.4g}", text)


def term_rows(model: FitRecord, most: int) -> list[list[str]]:
    """A header, and a row for each of the first terms."""
    columns = {name: values[:most].tolist() for name, values in term_columns(model, 0.95).items()}
    rows = [["Term", "Estimate", "Std. error", "95% low", "95% high", "p"]]
    for i, name in enumerate(model.terms[:most]):
        figures = [
            significant(columns[c][i], 4)
            for c in ("estimate", "std_error", "conf_low", "conf_high")
        ]
        figures[0] = figures[0] or "aliased"
        rows.append([printable(name), *figures, p_value(columns["p_value"][i])])
    return rows if model.estimate.covariance else [row[:2] for row in rows]


def errors_line(model: FitRecord) -> str:
    covariance = model.estimate.covariance
    if covariance is None:
        return ""
    kind = covariance.kind
    if kind.startswith("CR") and len(clusters := model.inputs.clusters) == 2:
        return printable(
            f"Standard errors are two-way clustered ({kind}), by {' and '.join(clusters)}."
        )
    return _ERRORS.get(kind, _ERRORS["CR" if kind.startswith("CR") else "HC"]).format(kind)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows as a text table, with the first column flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(min(widths[0], 48)), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def bullets(notes: Sequence[str]) -> str:
    return "\n".join(
        fill(
            printable(note),
            WIDTH,
            initial_indent="- ",
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for note in notes
    )


def summary(model: FitRecord) -> str:
    table = [aligned(term_rows(model, MOST_TERMS))]
    if (rest := len(model.terms) - MOST_TERMS) > 0:
        table.append(f"... and {counted(rest, 'more term')}: tidy() or --json gives them all.")
    table += filter(None, [errors_line(model)])
    parts = [title(model), model_answer(model).text(), "\n".join(table)]
    if model.notes:
        parts.append("Notes\n" + bullets(model.notes))
    return "\n\n".join(parts)
