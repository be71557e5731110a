"""What maketables asks of a model, to set it in a column of a regression table."""

import re
import sys
from typing import Any

from riskfit.model.record import FitRecord
from riskfit.model.tables import model_row, term_columns
from riskfit.rounding import significant

STATISTIC_LABELS = {"risk": "Risk on new data", "loss": "Loss", "penalty": "Penalty"}
_STATISTIC_NAMES = {"N": "n", "r2": "r_squared", "adj_r2": "adj_r_squared", "ll": "log_likelihood"}

# maketables escapes names in HTML, but writes them into LaTeX as they are. So each character that
# LaTeX would act on gets this invisible mark before it, and an entry in maketables' table of
# symbols, which spells the pair for each format.
_MARK = "\N{WORD JOINER}"
_LATEX = {sign: "\\" + sign for sign in "_%&#${}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def _marked(text: str) -> str:
    symbols = getattr(sys.modules.get("maketables.symbols"), "SYMBOLS", None)
    if symbols is None:
        return text
    symbols |= {_MARK + sign: {"tex": spelt} for sign, spelt in _LATEX.items()}
    symbols[_MARK] = dict.fromkeys(("tex", "typst", "html", "docx", "plain"), "")
    return "".join(_MARK * (sign in _LATEX) + sign for sign in text)


def coefficient_table(model: FitRecord) -> Any:
    """A pandas frame of the ordinary coefficients. Levels cannot be labelled, so are marked."""
    import pandas as pd

    columns = term_columns(model, 0.95)
    names = {"b": "estimate", "se": "std_error", "t": "statistic", "p": "p_value"}
    names |= {"ci95l": "conf_low", "ci95u": "conf_high"}
    index = [re.sub(r"(?s)\[.*?\](?=:|\Z)", lambda m: _marked(m[0]), name) for name in model.terms]
    table = pd.DataFrame({short: columns[name] for short, name in names.items()}, index)
    shown = ~model.estimate.aliased
    for term in model.design.terms:
        shown[term.start : term.stop] &= term.basis is None
    return table[shown]


def _unlisted(model: FitRecord) -> dict[str, str]:
    """The terms whose coefficients are left out, by names with no +, at which maketables splits."""
    names = [term.label for term in model.design.terms if term.basis]
    names += [category.label for category in model.design.absorbed]
    return {name.replace("+", "\N{INVISIBLE PLUS}"): name for name in names}


def fixed_effects(model: FitRecord) -> str | None:
    """The terms that get a row which only says whether the model has them."""
    return "+".join(_unlisted(model)) or None


def labels(model: FitRecord) -> dict[str, str]:
    """Row labels with their marks. The names stay unmarked, to match `keep=` and `drop=`."""
    variables = model.design.variables.values()
    nodes = [model.design.formula.response, *(v.node for v in variables)]
    names = {node.label: node.label for node in (*nodes, *(v.source for v in variables))}
    chosen = getattr(getattr(sys.modules.get("maketables"), "MTable", None), "DEFAULT_LABELS", {})
    return {
        key: _marked(name) for key, name in (names | _unlisted(model)).items() if key not in chosen
    }


def statistic(model: FitRecord, key: str) -> Any:
    """By maketables' name or a column of `glance`, or None if the model has no such figure."""
    covariance, clusters = model.estimate.covariance, model.inputs.clusters
    if key == "se_type" and covariance:
        by = f" by {' and '.join(clusters)}" * covariance.kind.startswith("CR") * bool(clusters)
        return _marked(covariance.kind + by)
    if key in ("loss", "penalty"):
        return _marked(model.loss.text if key == "loss" else model.penalty or "") or None
    row = model_row(model) | {"n_clusters": model.estimate.clusters}
    value = row.get(_STATISTIC_NAMES.get(key, key))
    # maketables keeps three decimals, which would leave little of a small risk.
    return significant(value) if "risk" in key and value and value < 0.1 else value


def default_statistics(model: FitRecord) -> list[str]:
    """The statistics shown by default, with the loss among them unless it is squared loss."""
    keys = ["N", "se_type", "r2"] if model.estimate.is_least_squares else ["N", "se_type"]
    return keys + ["loss"] * (model.loss.power != 2) + ["penalty"] * bool(model.penalty) + ["risk"]
