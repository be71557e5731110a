"""Charts of what the model predicts as one predictor changes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from math import ceil, floor
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from riskfit.arrays import Array, Floats
from riskfit.design.formula.expressions import columns_of
from riskfit.design.response import outer_inverse
from riskfit.errors import RiskfitError, digits_apart, quoted, significant, suggestion
from riskfit.model.record import FitRecord
from riskfit.show.figures.chart import (
    Chart,
    Inapplicable,
    has_order,
    legend_above,
    line_height,
    list_down,
    number_axis,
    prediction_label,
    room,
    side_labels,
)
from riskfit.show.figures.scan import Scan
from riskfit.show.figures.scenarios import Scenario, make_scenario, ranked_predictors
from riskfit.show.figures.summaries import largest
from riskfit.show.style import COLOURS, GREY, INK, add_legend, literal, literals, set_labels
from riskfit.show.text import plain_number, shortened

MOST_LEVELS, MOST_CURVES, MOST_DOTS = 20, 4, 400
ACROSS, DOWN = 3, 4
# Colour alone would not tell the curves apart in print.
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^D"


class _Effect(NamedTuple):
    """`curves` has a prediction and its two ends at each of `values`, for each of `settings`.

    A category's values have `counts`, and are some of its `levels`.
    """

    name: str
    partner: str | None
    values: Array
    counts: Floats
    levels: int
    settings: list[str]
    curves: Floats


def effect_charts(model: FitRecord, scan: Scan, most: int, rest: bool) -> Iterator[Chart]:
    """A chart for each of the most important predictors, but none that a penalty has dropped.

    The `rest` go a dozen to a chart, so that a hundred are quick to draw.
    """
    scenario, partners = make_scenario(model, scan), ranked_predictors(model, scan)
    if model.penalty:
        terms = (term for term in model.design.terms if model.coef[term.start : term.stop].any())
        kept = {name for term in terms for name in model.design.columns_of(term)}
        partners = {name: partner for name, partner in partners.items() if name in kept}

    def effects(pairs: Iterable[tuple[str, str | None]]) -> Iterator[_Effect]:
        for name, partner in pairs:
            with suppress(Inapplicable):
                yield _effect(scenario, name, partner)

    for effect in islice(effects(islice(partners.items(), 3 * most)), most):
        yield _chart(scenario, effect)
    found = [*effects((name, None) for name in partners)] if rest and len(partners) > most else []
    for start in range(most, len(found), ACROSS * DOWN):
        own = found[start : start + ACROSS * DOWN]
        free = any(_direction(model, effect.name) for effect in own)
        yield Chart(
            f"Effects {start + 1} to {start + len(own)}, in brief",
            "Each has its own scales. Under its name is the difference between its least and "
            "greatest prediction. A line is a number, with its 95% band, and dots are a category's "
            "levels." + " Bands ignore constraints." * free + _held(scenario, " All are at {}."),
            f"Small plots of the effects of {', '.join(shortened(x.name) for x in own)}.",
            partial(_draw_small, own),
            5 * ceil(len(own) / ACROSS) - 3,
        )


def effect_chart(model: FitRecord, scan: Scan, predictor: str | None = None) -> Chart:
    """The effect chart of one predictor, by default the most important."""
    partners = ranked_predictors(model, scan)
    if not partners:
        raise Inapplicable("There is no effect to plot: the model has no predictors.")
    name = next(iter(partners)) if predictor is None else str(predictor)
    if name not in partners:
        raise RiskfitError(
            f"{quoted(name)} is not a column that the model predicts from. "
            + suggestion(name, partners)
        )
    scenario = make_scenario(model, scan)
    return _chart(scenario, _effect(scenario, name, partners[name]))


def _direction(model: FitRecord, name: str) -> str:
    """The way in which a constraint keeps this column's effect from going, if there is one."""
    inputs = model.inputs
    return "falls" if name in inputs.increasing else "rises" if name in inputs.decreasing else ""


def _natural(model: FitRecord, values: Floats) -> Floats:
    """Predictions with any log or square root of the response undone."""
    inverse = outer_inverse(model.design.formula.response)
    values = inverse.undo(values) if inverse else values
    return np.where(np.abs(values) < 1e300, values, np.nan)


def _settings(scenario: Scenario, name: str) -> tuple[Array, list[str]]:
    """A few values of an interacting column: its commonest levels, or low, middle and high."""
    if (column := scenario.scan.columns[name]).dtype == object:
        labels, counts = scenario.levels(name)
        labels = labels[np.sort(largest(counts, MOST_CURVES))]
        return labels, labels.tolist()
    values = np.unique(np.nanquantile(column, [0.1, 0.5, 0.9], method="nearest"))
    values = values if len(values) > 1 else np.unique(np.nanquantile(column, [0, 1]))
    if name in scenario.model.design.dates:
        return values, [str(np.datetime64(floor(value), "D")) for value in values]
    digits = max([3, *(digits_apart(*sorted(np.abs(pair))) for pair in pairwise(values))])
    texts = (f"{v:.0f}" if v % 1 == 0 and abs(v) < 1e9 else significant(v, digits) for v in values)
    return values, list(texts)


def _held(scenario: Scenario, sentence: str, *varied: str | None) -> str:
    """The sentence with the fixed values of the offsets' columns, or nothing if there are none."""
    names = (name for node in scenario.model.design.formula.offsets for name in columns_of(node))
    values = {name: scenario.typical[name][0] for name in names if name not in varied}
    parts = (f"{k} = {v if isinstance(v, str) else plain_number(v)}" for k, v in values.items())
    return sentence.format(", ".join(parts)) if values else ""


def _effect(scenario: Scenario, name: str, partner: str | None) -> _Effect:
    model, scan, counts, levels = scenario.model, scenario.scan, np.zeros(0), 0
    if scan.columns[name].dtype == object:
        values, counts = scenario.levels(name)
        levels, shown = len(values), np.sort(largest(counts, MOST_LEVELS))
        values, counts = values[shown], counts[shown]
    else:
        values = scenario.grid(name, trimmed=bool(model.estimate.smooths))
    changes: list[dict[str, Array]] = [{}]
    settings = [""]
    if partner:
        others, settings = _settings(scenario, partner)
        changes = [{partner: others[[i]]} for i in range(len(others))]
    curves = _natural(model, np.array([scenario.predict({name: values, **c}) for c in changes]))
    if np.isfinite(curves[:, 0]).any(axis=0).sum() < 2:
        raise Inapplicable(
            f"There is no effect of {quoted(name)} to plot: in the training rows it is constant, "
            "or never changes apart from other predictors."
        )
    own = (x for x in model.design.variables.values() if x.levels and x.source.label == name)
    if levels and not any(map(has_order, own)):
        order = np.argsort(-np.nan_to_num(curves[:, 0]).sum(axis=0), kind="stable")
        values, counts, curves = values[order], counts[order], curves[:, :, order]
    return _Effect(name, partner, values, counts, levels, settings, curves)


def _band_words(model: FitRecord, effect: _Effect) -> str:
    if not np.isfinite(effect.curves[:, 1]).any():
        return ""
    design, name, covariance = model.design, effect.name, model.estimate.covariance
    what = "prediction itself" if covariance else "effect about its mean"
    what = "change from a typical row" if design.absorbed else what
    mark = "A bar" if effect.levels else "Shading"
    words = f" {mark} is a 95% interval for the {what}, not for single rows."
    if direction := _direction(model, name):
        words = (
            f" {mark} is only a rough guide. It is as wide as a 95% interval for the {what} would "
            f"be without the constraint that the prediction never {direction}."
        )
    pairs = (design.columns_of(term) for term in design.terms if term.basis)
    if not covariance and any(name in own and own[1:] for own in pairs):
        words += " It leaves out the doubt about its pairs."
    return words


def _chart(scenario: Scenario, effect: _Effect) -> Chart:
    model, scan, name, partner = scenario.model, scenario.scan, effect.name, effect.partner
    response = model.design.formula.response
    label = (inverse.inner if (inverse := outer_inverse(response)) else response).label
    held = literal(_held(scenario, "at {}", name, partner), 48)
    axis_label = prediction_label(model, label) + f"\n{held}" * bool(held)
    short, rest = shortened(name), len(scan.columns) > 1 + bool(partner)
    words = f"The prediction as {short} changes" + ", with the rest held typical" * rest + "."
    words += _held(scenario, " The offset is held at {}.", name, partner)
    if partner:
        other = shortened(partner)
        words += f" Its effect may depend on {other}, so it is shown for a few values of that."
    words += _band_words(model, effect)
    if effect.levels:
        draw = partial(_draw_levels, effect, axis_label)
    else:
        dots, ends = np.zeros((2, 0)), effect.values[[0, -1]]
        if tuple(ends) != model.ranges.get(name, tuple(ends)):
            words += " The farthest 1% of values are off the chart."
        # Under a link, the other predictors cannot be taken out of a row by subtraction.
        if not partner and not model.design.formula.family:
            some = slice(None, None, -(-len(scan.sample) // MOST_DOTS))
            x = scan.columns[name][some]
            y = scenario.predict({name: x})[0] + scan.sample["residual"][some]
            dots = np.array([x, _natural(model, y)])[:, (ends[0] <= x) & (x <= ends[1])]
            which = "rows" if len(x) == model.n else "a sample of rows"
            words += f" Dots are {which}" + ", adjusted for the rest" * rest + "."
        draw = partial(_draw_curves, effect, axis_label, dots, name in model.design.dates)
    low, high = (significant(end(effect.curves[:, 0])) for end in (np.nanmin, np.nanmax))
    return Chart(
        f"The effect of {short}",
        words,
        f"Predicted {shortened(label)} against {short}. It runs from {low} to {high}.",
        draw,
        ceil(effect.levels and len(effect.counts) * line_height(effect.values.tolist())),
    )


def _draw_curves(effect: _Effect, label: str, dots: Floats, dated: bool, ax: Axes) -> None:
    ax.scatter(dots[0], dots[1], 7, color=GREY, alpha=0.4, linewidths=0, rasterized=True)
    for (middle, low, high), colour, dashes in zip(effect.curves, COLOURS, _DASHES, strict=False):
        ax.fill_between(effect.values, low, high, color=colour, alpha=0.2, linewidth=0)
        marker = "o" if np.isfinite(middle).sum() <= 12 else ""
        ax.plot(effect.values, middle, dashes, color=colour, linewidth=2, marker=marker, ms=4)
    number_axis(ax, dated)
    if len(effect.values) == 2 and not dated:
        ax.set_xticks(effect.values)
    _label(ax, effect, literal(effect.name), label)


def _draw_levels(effect: _Effect, label: str, ax: Axes) -> None:
    fitting = int(room(ax) / line_height(effect.values.tolist()))
    shown, count = np.sort(largest(effect.counts, fitting)), len(effect.curves)
    for i, (middle, low, high) in enumerate(effect.curves[:, :, shown]):
        places = np.arange(len(shown)) + (i - (count - 1) / 2) * 0.7 / max(count, 3)
        colour = COLOURS[i]
        ax.hlines(places, low, high, color=colour, linewidth=1.4)
        ax.plot(middle, places, _MARKERS[i], color=colour, markersize=4 if count > 1 else 5)
        # Beside absorbed effects, bars are for the change from one level, which then has none.
        for x, y in zip(middle[low == high], places[low == high], strict=True):
            ax.annotate("reference", (x, y), (6, -3), textcoords="offset points", size=8, c=GREY)
    list_down(ax, side_labels(effect.values[shown].tolist()))
    if count > 1:
        ax.grid(False, axis="y")
        for place in range(0, len(shown), 2):
            ax.axhspan(place - 0.5, place + 0.5, color=GREY, alpha=0.09, linewidth=0, zorder=0)
    some = f"The {len(shown)} commonest of {effect.levels:,}" * (len(shown) < effect.levels)
    _label(ax, effect, label, some)


def _draw_small(effects: list[_Effect], ax: Axes) -> None:
    """A grid of effects in one pair of axes, which is far quicker than a pair for each."""
    names = literals((effect.name for effect in effects), 20)
    for i, effect in enumerate(effects):
        left, bottom, curves = i % ACROSS, -(i // ACROSS), effect.curves[0]
        if effect.levels:
            curves = curves[:, curves[0].argsort()]
        places = np.arange(len(effect.values)) if effect.levels else effect.values
        x = left + 0.05 + 0.85 * (places - places[0]) / np.ptp(places)
        least, extent = np.nanmin(curves), np.nanmax(curves) - np.nanmin(curves)
        extent = max(extent, 1e-6 * abs(least)) or 1
        middle, low, high = bottom + 0.1 + 0.5 * (curves - least) / extent
        ax.fill_between(x, low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
        ax.plot(x, middle, "o" if effect.levels else "-", color=COLOURS[0], ms=2.5, linewidth=1.4)
        span = significant(np.nanmax(curves[0]) - np.nanmin(curves[0]), 2)
        ax.text(x[0], bottom + 0.82, names[i], size=7, color=INK)
        ax.text(x[0], bottom + 0.66, span, size=8, color=GREY)
    ax.set(xlim=(0, ACROSS), ylim=(min(bottom, -2), 1))
    ax.set_axis_off()
    set_labels(ax, "More effects")


def _label(ax: Axes, effect: _Effect, x: str, y: str) -> None:
    set_labels(ax, f"Effect of {literal(effect.name, 22)}", x, y)
    if not effect.partner:
        return
    key = {
        "handles": ax.lines[-len(effect.settings) :],
        "labels": literals(effect.settings, 16),
        "title": literal(effect.partner, 30),
        "title_fontsize": 8.5,
    }
    if effect.levels:
        short = len("".join(effect.settings)) <= 16
        columns = len(effect.settings) if short else 2
        lines = 1.3 + ceil(len(effect.settings) / columns)
        legend_above(ax, lines / max(room(ax) - lines, 1), ncols=columns, handlelength=0.8, **key)
    else:
        add_legend(ax, loc="best", **key)
