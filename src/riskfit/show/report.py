"""The report: one HTML file with a model's answer, figures and tables."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from io import BytesIO
from math import isnan
from os import PathLike
from threading import Lock
from typing import Any
from warnings import catch_warnings, filterwarnings

import numpy as np
from matplotlib import style

from riskfit.design.response import Inverse, outer_inverse
from riskfit.design.terms.design import Design
from riskfit.errors import RiskfitError, digits_apart, significant
from riskfit.model.record import FitRecord
from riskfit.model.tables import model_row
from riskfit.risk.wording import Line
from riskfit.show.figures.chart import Chart
from riskfit.show.figures.gallery import sections
from riskfit.show.figures.scan import Scan, scan_rows
from riskfit.show.headroom import Headroom, headroom_words
from riskfit.show.page import render
from riskfit.show.style import new_figure
from riskfit.show.terms import MOST_ROWS
from riskfit.show.waiting import showing
from riskfit.tables import atomic_path

MOST_EFFECTS = 11
# Narrow enough that the lettering can be read on a phone.
INCHES = 4.4

# Text stays text, for the browser to set in a font that has its letters.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "riskfit"}
_SETTINGS = Lock()

_STATISTICS = {
    "r_squared": ("R²", "the share of the training rows' variation that is explained"),
    "adj_r_squared": ("Adjusted R²", "the same, allowing for the number of terms"),
    "sigma": ("Sigma", "the standard deviation of the errors"),
    "aic": ("AIC", "for comparing fits to the same rows: lower is better"),
    "bic": ("BIC", "the same, but harder on extra terms"),
}


@showing("Writing the report")
def write_report(
    model: FitRecord,
    data: Any,
    path: str | PathLike[str],
    inputs: Iterable[str | PathLike[str]] = (),
    headroom: Headroom[Any] | None = None,
    check: object = None,
) -> None:
    """Write the report from the training data and the words of its `check`, sparing `inputs`."""
    if not isinstance(path, str | PathLike):
        raise RiskfitError(
            f"The report's path must be a file's name, not {type(path).__name__}. "
            "The data comes first, and the path second."
        )
    with atomic_path(path, inputs=inputs) as temporary:
        page = _page(model, scan_rows(model, data), headroom, check)
        temporary.write_text(page, encoding="utf-8")


def _page(model: FitRecord, scan: Scan, headroom: Headroom[Any] | None, check: object) -> str:
    says, trust = sections(model, scan, MOST_EFFECTS, every_smooth=True)
    response, figures = model.design.formula.response, model_row(model)
    inverse, level = outer_inverse(response), getattr(model.loss, "level", None)
    return render(
        "report.html",
        model,
        MOST_ROWS,
        headroom=headroom and headroom_words(headroom),
        check=check,
        says=pictures(says),
        trust=pictures(trust),
        response=response.label,
        natural=inverse.inner.label if inverse else "",
        predictors=len(scan.columns),
        most_effects=MOST_EFFECTS,
        quantile=f"{100 * level:g}%" if level else "",
        family=model.design.formula.family,
        offset=bool(model.design.formula.offsets),
        known=not isnan(model.risk.estimate),
        baselines=_baselines(model.design),
        worst=_worst_rows(scan, inverse),
        statistics=[
            Line(label, significant(figures[name], 4), meaning)
            for name, (label, meaning) in _STATISTICS.items()
            if not isnan(figures[name])
        ],
    )


def pictures(charts: Sequence[Chart]) -> list[tuple[Chart, str]]:
    """Each chart, with its drawing as the source of an image."""
    # The page is the same whatever the user's settings. Those are global, so threads take turns.
    with _SETTINGS, style.context(["default", _SVG]), catch_warnings(), showing("Drawing") as bar:
        filterwarnings("ignore", "Glyph .* missing from")
        return [(chart, _picture(chart)) for chart in bar.over("Drawing the figures", charts)]


def _picture(chart: Chart) -> str:
    figure, (ax,) = new_figure(chart=(INCHES, chart.height), shown=False)
    chart.draw(ax)
    # The page gives it a heading instead.
    ax.set_title("", loc="left")
    drawing = BytesIO()
    blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(drawing, format="svg", dpi=170, metadata=blank)
    return "data:image/svg+xml;base64," + b64encode(drawing.getvalue()).decode()


def _baselines(design: Design) -> list[str]:
    """The levels that some term leaves out."""
    skipping = {i for term in design.terms for i, skipped in term.categories if skipped}
    variables = (design.variables[i] for i in sorted(skipping))
    return [f"{v.node.label}[{v.shown(v.levels.labels[0])}]" for v in variables if v.levels]


def _worst_rows(scan: Scan, inverse: Inverse | None) -> list[list[str]]:
    worst = scan.worst[(scan.worst["residual"] != 0) & (not scan.exact)]
    pairs = np.array([worst["fitted"] + worst["residual"], worst["fitted"]])
    rows = [["Row", "Actual", "Predicted", "Error"]]
    for row, pair in zip(worst["row"], (inverse.undo(pairs) if inverse else pairs).T, strict=True):
        digits = max(digits_apart(*sorted(np.abs(pair))), 4)
        figures = [significant(figure, digits) for figure in pair]
        rows.append([f"{row:,}", *figures, significant(pair[0] - pair[1], 4)])
    return rows
