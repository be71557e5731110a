"""A check's figures, and its page."""

from collections.abc import Iterator
from functools import partial
from os import PathLike

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskfit.arrays import Floats
from riskfit.check.result import LARGE_SHIFT, Findings, Tables, words, worst_segments
from riskfit.errors import RiskfitError
from riskfit.show.figures.chart import Chart, in_grid, list_down, number_axis
from riskfit.show.page import render_parts
from riskfit.show.report import pictures
from riskfit.show.style import BLUE, GREY, VERMILION, add_legend, literal, literals, set_labels
from riskfit.show.summary import title
from riskfit.show.waiting import showing
from riskfit.tables import atomic_path

# At most this many columns have a chart of their segments, and a chart has this many lines.
MOST_COLUMNS, MOST_LINES = 6, 14


def charts(check: Tables) -> Iterator[tuple[str, Chart]]:
    """Each chart, after the part of the page that it belongs in."""
    about, ranked = check.findings, worst_segments(check)
    response = literal(about.model.design.formula.response.label)
    for column in ranked["column"].unique(maintain_order=True).head(MOST_COLUMNS):
        own = check.segments.filter(column=column)
        reading = "Mean actual and predicted values. A red dot is a segment that is clearly biased."
        if len(own) > MOST_LINES:
            reading += f" These are the worst {MOST_LINES} of {len(own):,}."
            own = ranked.filter(column=column).head(MOST_LINES)
        draw = partial(_segments, own, response)
        yield "segments", Chart(f"By {column}", reading, f"Actual and predicted by {column}", draw)
    if about.calibration is not None:
        formula = about.model.design.formula
        exposed = bool(formula.offsets and formula.family and formula.family.link == "log")
        reading = (
            "The rows in ten groups, from the lowest predictions to the highest"
            + ", for each unit of exposure" * exposed
            + ". If the predicted means are right, the dots lie on the line."
        )
        draw = partial(_calibration, about.calibration, response)
        yield "overall", Chart("Calibration", reading, "Actual against predicted means", draw)
    if about.over_time is not None and len(about.over_time) > 1:
        reading = "The error in each stretch of time, with an interval for that stretch alone."
        draw = partial(_over_time, about.over_time, about)
        alternative = "The error in each run of rows"
        yield "overall", Chart("The error over time", reading, alternative, draw)
    if len(check.drift) and not about.training:
        reading = "The shares of rows with a gap, a new level, or a number beyond the fit's range."
        yield "drift", Chart("Unfamiliar values", reading, reading, partial(_odd, check.drift))
    if "shift" in check.drift.columns and len(check.drift):
        reading = (
            "The population stability index: how far each column has moved from the reference."
        )
        yield "drift", Chart("Shift", reading, reading, partial(_shift, check.drift))


def _segments(table: pl.DataFrame, response: str, ax: Axes) -> None:
    places, flagged = np.arange(len(table)), table["flag"].is_not_null().to_numpy()
    actual, predicted = table["actual"].to_numpy(), table["predicted"].to_numpy()
    ax.hlines(places, actual, predicted, color=GREY, linewidth=1)
    ax.scatter(predicted, places, 90, marker="|", color=GREY, label="Predicted")
    for rows, colour, label in ((~flagged, BLUE, "Actual"), (flagged, VERMILION, "Actual, biased")):
        if rows.any():
            ax.scatter(actual[rows], places[rows], 28, color=colour, zorder=3, label=label)
    list_down(ax, literals(table["segment"], 22))
    set_labels(ax, f"By {literal(table['column'][0])}", f"Mean {response}")
    add_legend(ax)


def _calibration(groups: Floats, response: str, ax: Axes) -> None:
    ends = [groups.min(), groups.max()]
    ax.plot(ends, ends, color=GREY, linewidth=1)
    ax.plot(*groups, "o", color=BLUE)
    ax.locator_params(nbins=5)
    set_labels(ax, "Calibration", f"Predicted {response}", f"Actual {response}")


def _over_time(table: pl.DataFrame, about: Findings, ax: Axes) -> None:
    loss, times = about.model.loss, table["start"].to_numpy()
    root = 1 / (loss.power or 1)
    risk, low, high = table.select("risk", "risk_low", "risk_high").to_numpy().T ** root
    ax.plot(times, risk, "o-", color=BLUE, markersize=4, label="These rows")
    ax.axhline(about.model.risk.estimate**root, color=GREY, linestyle="--", label="Promised")
    ax.set_ylim(0, 1.3 * ax.get_ylim()[1])
    ax.vlines(times, low, high, color=BLUE, alpha=0.35)
    number_axis(ax, about.dated)
    side = "Typical error" if loss.power else "Average loss"
    set_labels(ax, "The error over time", literal(table["column"][0]), side)
    add_legend(ax)


def _odd(drift: pl.DataFrame, ax: Axes) -> None:
    kinds = {"missing": "Missing", "unseen": "Unseen level", "outside": "Out of range"}
    drift = drift.sort(pl.sum_horizontal(*kinds), descending=True, maintain_order=True)[:MOST_LINES]
    left = np.zeros(len(drift))
    for kind, label in kinds.items():
        ax.barh(range(len(drift)), shares := 100 * drift[kind].to_numpy(), 0.6, left, label=label)
        left = left + shares
    list_down(ax, literals(drift["column"], 22))
    ax.set_xlim(0, max(1.05 * left.max(), 5))
    set_labels(ax, "Unfamiliar values", "Rows, %")
    add_legend(ax)


def _shift(drift: pl.DataFrame, ax: Axes) -> None:
    drift = drift.sort("shift", descending=True, maintain_order=True)[:MOST_LINES]
    ax.barh(range(len(drift)), drift["shift"].to_numpy(), 0.6, color=BLUE)
    ax.axvline(LARGE_SHIFT, color=GREY, linestyle="--", label="Large")
    list_down(ax, literals(drift["column"], 22))
    set_labels(ax, "Shift", "Population stability index")
    add_legend(ax)


@showing("Drawing")
def plot(check: Tables) -> Figure:
    if not (found := [chart for _, chart in charts(check)]):
        raise RiskfitError("There is nothing to draw without predictors or responses.")
    return in_grid(found, min(len(found), 3))


@showing("Writing the report")
def write_page(check: Tables, path: str | PathLike[str]) -> None:
    if not isinstance(path, str | PathLike):
        raise RiskfitError(f"The report's path must be a file's name, not {type(path).__name__}.")
    found, model = list(charts(check)), check.findings.model
    parts = {
        part: pictures([chart for own, chart in found if own == part])
        for part in ("segments", "overall", "drift")
    }
    page = render_parts("check.html", title=title(model), check=words(check), **parts)
    with atomic_path(path, inputs=check.findings.inputs) as temporary:
        temporary.write_text(page, encoding="utf-8")
