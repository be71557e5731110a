"""A model's figures as plain columns and rows, and as maketables asks for them."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.response import outer_inverse
from riskfit.errors import RiskfitError, checked_level, significant
from riskfit.model.record import FitRecord
from riskfit.risk.estimate import Risk
from riskfit.risk.statistics import critical, two_sided_p

if TYPE_CHECKING:
    import polars as pl


def term_columns(model: FitRecord, level: float, exponentiate: bool = False) -> dict[str, Floats]:
    """The columns of `tidy`, by Student's t on the covariance's degrees of freedom."""
    covariance = model.estimate.covariance
    degrees_of_freedom = np.nan if covariance is None else covariance.degrees_of_freedom
    margin = critical(checked_level(level), degrees_of_freedom) * model.se
    with np.errstate(all="ignore"):
        statistic = model.coef / model.se
        columns = {
            "estimate": model.coef,
            "std_error": model.se,
            "statistic": statistic,
            "p_value": two_sided_p(statistic, degrees_of_freedom),
            "conf_low": model.coef - margin,
            "conf_high": model.coef + margin,
        }
    return columns | ratio_columns(model, columns) if exponentiate else columns


def ratio_name(model: FitRecord) -> str:
    family = model.design.formula.family
    return family.ratio.capitalize() if family else "Ratio"


def ratio_columns(model: FitRecord, columns: Mapping[str, Floats]) -> dict[str, Floats]:
    """The estimates and their intervals, as the factors by which they multiply the odds or mean."""
    inverse = outer_inverse(model.design.formula.response)
    rate = 1.0 if model.design.formula.family else inverse and inverse.rate
    if not rate:
        raise RiskfitError(
            "exponentiate is for a loss with a link, such as 'logistic' or 'poisson', or for a log "
            "response. These coefficients add to the response, and are not ratios."
        )
    with np.errstate(over="ignore"):
        return {x: np.exp(rate * columns[x]) for x in ("estimate", "conf_low", "conf_high")}


def model_row(model: FitRecord) -> dict[str, float]:
    risk, statistics = model.risk, model.estimate.statistics
    low, high = risk.interval()
    return {
        "n": model.n,
        "dropped": model.dropped,
        "rank": model.rank,
        "training_risk": risk.training,
        "risk": risk.estimate,
        "risk_low": low,
        "risk_high": high,
        "baseline_risk": risk.baseline,
        **({"last_value_risk": risk.last_value} if risk.tested else {}),
        "regret": risk.regret,
        "r_squared": statistics.r_squared,
        "adj_r_squared": statistics.adj_r_squared,
        "sigma": statistics.sigma,
        "log_likelihood": statistics.log_likelihood,
        "aic": statistics.aic,
        "bic": statistics.bic,
    }


def risk_warnings(risk: Risk) -> dict[str, float]:
    """`serial_correlation` and `unscored`, each only if it applies."""
    found = {"serial_correlation": risk.serial_correlation, "unscored": risk.unscored or np.nan}
    return {name: value for name, value in found.items() if not np.isnan(value)}


def frame(columns: Mapping[str, Any]) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(columns, nan_to_null=True)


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
# maketables also parses names by these signs. Where it would go wrong, they travel in full width.
_WIDE = {sign: _MARK + chr(ord(sign) + 0xFEE0) for sign in "()[]:"}
_FORMATS = ("tex", "typst", "html", "docx", "plain")


def _marked(text: str, hidden: bool = False) -> str:
    """Text that is safe in every format and, if `hidden`, from being parsed."""
    symbols = getattr(sys.modules.get("maketables.symbols"), "SYMBOLS", None)
    if symbols is None:
        return text
    symbols |= {_MARK + sign: {"tex": spelt} for sign, spelt in _LATEX.items()}
    symbols |= {wide: dict.fromkeys(_FORMATS, sign) for sign, wide in _WIDE.items()}
    for sign in "[]":
        symbols[_WIDE[sign]]["typst"] = "\\" + sign
    symbols[_MARK] = dict.fromkeys(_FORMATS, "")
    marked = "".join(_MARK * (sign in _LATEX) + sign for sign in text)
    return marked.translate(str.maketrans(_WIDE)) if hidden else marked


def _splits(text: str) -> bool:
    """Whether there is a colon outside brackets, or a bracket without its pair."""
    while (rest := re.sub(r"[(\[][^][()]*[])]", "", text)) != text:
        text = rest
    return not _WIDE.keys().isdisjoint(text)


def _row_names(model: FitRecord) -> list[str]:
    """The coefficients' names, changed only where maketables would misread them."""
    sources = {v.node.label: v.source.label for v in model.design.variables.values()}
    names = "|".join(map(re.escape, sorted(sources, key=len, reverse=True))) or "(?!)"

    def part(found: re.Match[str]) -> str:
        name, level = found.groups()
        # It shows C(g, ...) as whatever precedes the first comma.
        wrapped = level and name.startswith("C(")
        cut = wrapped and re.split(r",|\)\Z", name[2:])[0] != sources[name]
        if cut or _splits(name) or re.search(r"[][]|::" if level else r"\[|::|C\(", name):
            name = _marked(sources[name] if wrapped else name, hidden=True)
        if level is None:
            return name
        # It takes a leading T. for the mark of treatment coding.
        start = _MARK * level.startswith("T.")
        return f"{name}[{start}{_marked(level, _splits(f'({level})') or ']:' in level)}]"

    pattern = rf"(?s)(?<![^:])({names})(?:\[(.*?)\])?(?=:(?:{names})|\Z)"
    return [re.sub(pattern, part, name) for name in model.terms]


def coefficient_table(model: FitRecord) -> Any:
    """A pandas frame of the ordinary coefficients. Levels cannot be labelled, so are marked."""
    import pandas as pd

    columns = term_columns(model, 0.95)
    names = {"b": "estimate", "se": "std_error", "t": "statistic", "p": "p_value"}
    names |= {"ci95l": "conf_low", "ci95u": "conf_high"}
    table = pd.DataFrame({short: columns[name] for short, name in names.items()}, _row_names(model))
    # Where a model lacks a column, maketables would print the column's name in its cells.
    table[ratios := ["ratio", "ratio95l", "ratio95u"]] = np.nan
    with suppress(RiskfitError):
        table[ratios] = np.transpose([*ratio_columns(model, columns).values()])
    shown = ~model.estimate.aliased
    for term in model.design.terms:
        shown[term.start : term.stop] &= term.basis is None
    # maketables adds text to each column as formatted, and an empty one keeps its type.
    return table[shown] if shown.any() else table[shown].astype(object)


def _unlisted(model: FitRecord) -> dict[str, str]:
    """The terms whose coefficients are left out, by names with no +, at which maketables splits."""
    names = [term.label for term in model.design.terms if term.basis]
    names += model.design.labels[len(model.design.terms) :]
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
