"""The attributes through which maketables reads a model, for a regression table."""

import re
import sys
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from riskfit.errors import RiskfitError, significant
from riskfit.model.record import FitRecord
from riskfit.model.tables import model_row, ratio_columns, term_columns

_STATISTIC_LABELS = {"risk": "Risk on new data", "loss": "Loss", "penalty": "Penalty"}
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


def rounded_setting(text: str) -> str:
    """A loss's or a penalty's text, with its numbers rounded."""
    return re.sub(r"(?<=:)\d[\d.]*(e[-+]?\d+)?(?=:|$)", lambda m: f"{float(m[0]):.4g}", text)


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


def _unlisted(model: FitRecord) -> dict[str, str]:
    """The terms whose coefficients are left out, by names with no +, at which maketables splits."""
    names = [term.label for term in model.design.terms if term.basis]
    names += model.design.labels[len(model.design.terms) :]
    return {name.replace("+", "\N{INVISIBLE PLUS}"): name for name in names}


class Tabulated(FitRecord):
    """A record that maketables can read."""

    __maketables_stat_labels__: ClassVar = _STATISTIC_LABELS

    @property
    def __maketables_coef_table__(self) -> Any:
        """A pandas frame of the ordinary coefficients. Levels cannot be labelled, so are marked."""
        import pandas as pd

        columns = term_columns(self, 0.95)
        names = {"b": "estimate", "se": "std_error", "t": "statistic", "p": "p_value"}
        names |= {"ci95l": "conf_low", "ci95u": "conf_high"}
        table = pd.DataFrame({short: columns[x] for short, x in names.items()}, _row_names(self))
        # Where a model lacks a column, maketables would print the column's name in its cells.
        table[ratios := ["ratio", "ratio95l", "ratio95u"]] = np.nan
        with suppress(RiskfitError):
            table[ratios] = np.transpose([*ratio_columns(self, columns).values()])
        shown = ~self.estimate.aliased
        for term in self.design.terms:
            shown[term.start : term.stop] &= term.basis is None
        # maketables adds text to each column as formatted, and an empty one keeps its type.
        return table[shown] if shown.any() else table[shown].astype(object)

    @property
    def __maketables_depvar__(self) -> str:
        return self.design.formula.response.label

    @property
    def __maketables_fixef_string__(self) -> str | None:
        """The terms that get a row which only says whether the model has them."""
        return "+".join(_unlisted(self)) or None

    @property
    def __maketables_var_labels__(self) -> dict[str, str]:
        """Row labels with their marks. The names stay unmarked, to match `keep=` and `drop=`."""
        nodes = [x for own in self.design.variables.values() for x in (own.node, own.source)]
        names = {x.label: x.label for x in (self.design.formula.response, *nodes)} | _unlisted(self)
        table = getattr(sys.modules.get("maketables"), "MTable", None)
        chosen = getattr(table, "DEFAULT_LABELS", {})
        return {key: _marked(name) for key, name in names.items() if key not in chosen}

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        """The statistics shown by default, with the loss among them unless it is squared loss."""
        keys = ["N", "se_type"] + ["r2"] * self.estimate.is_least_squares
        keys += ["loss"] * (self.loss.power != 2) + ["penalty"] * bool(self.penalty)
        return [*keys, "risk"]

    def __maketables_stat__(self, key: str) -> Any:
        """By maketables' name or a column of `glance`, or None if the model has no such figure."""
        covariance, clusters = self.estimate.covariance, self.inputs.clusters
        if key == "se_type" and covariance:
            by = f" by {' and '.join(clusters)}" * covariance.kind.startswith("CR") * bool(clusters)
            return _marked(covariance.kind + by)
        if key in ("loss", "penalty"):
            text = self.loss.text if key == "loss" else self.penalty
            return _marked(rounded_setting(text)) if text else None
        row = model_row(self) | {"n_clusters": self.estimate.clusters}
        value = row.get(_STATISTIC_NAMES.get(key, key))
        # maketables keeps three decimals, which would leave little of a small risk.
        return significant(value) if "risk" in key and value and value < 0.1 else value
