"""The charts of the coefficients, of how far each column moves the predictions, and of one row."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from math import ceil
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes

from riskfit.arrays import Array, Floats, Integers, Mask
from riskfit.design.formula.syntax import column_node
from riskfit.design.response import outer_inverse
from riskfit.design.terms.design import Design
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import GAP, labels_at, numeral
from riskfit.design.terms.statistics import Spread
from riskfit.errors import RiskfitError, quoted, significant, suggestion
from riskfit.model.explanation import explained
from riskfit.model.prediction import predictions, scale_conversion
from riskfit.model.record import FitRecord
from riskfit.model.tables import ratio_columns, ratio_name, term_columns
from riskfit.show.figures.chart import (
    Chart,
    Inapplicable,
    has_order,
    legend_above,
    line_height,
    list_down,
    prediction_label,
    room,
    side_labels,
)
from riskfit.show.figures.scan import Scan
from riskfit.show.figures.summaries import largest
from riskfit.show.style import BLUE, GREY, VERMILION, literal, literals, logarithmic, set_labels
from riskfit.show.text import plain_number, shortened

MOST_LINES, MOST_KEPT, MOST_BARS, MOST_STEPS = 30, 100, 20, 12


def coefficients_chart(
    model: FitRecord,
    contributions: Sequence[Spread] = (),
    keep: str | Sequence[str] | None = None,
    exponentiate: bool = False,
) -> Chart:
    """The strongest coefficients, on comparable scales, or those in `keep`, as they are."""
    sizes = _sizes(model, contributions)
    kept = None if keep is None else _kept(model, keep)
    if kept is not None:
        sizes[~kept] = np.nan
    elif model.design.layout.intercept and model.rank > 1:
        sizes[0] = np.nan
    for term in model.design.terms:
        if term.basis and keep is None:
            sizes[term.start : term.stop] = np.nan
    present = (~np.isnan(sizes)).nonzero()[0]
    if not len(present) and keep is None:
        raise Inapplicable(
            "There are no coefficients to plot: every term is a curve, or is pooled, absorbed or "
            "aliased. Plot the effects instead."
        )
    if not len(present):
        raise RiskfitError("There is no coefficient to draw: those chosen are all aliased.")
    units = _units(model) if keep is None and len(present) > 1 else np.ones(len(sizes))
    columns = term_columns(model, 0.95)
    columns = {name: columns[name] * units for name in ("estimate", "conf_low", "conf_high")}
    values, low, high = (ratio_columns(model, columns) if exponentiate else columns).values()
    bars, null = bool(np.isfinite(model.se).any()), float(exponentiate)
    label = (ratio_name(model) if exponentiate else "Estimate") + ", with 95% interval" * bars
    if kept is not None and (study := _event_chart(model, kept, [values, low, high], null, label)):
        return study
    unknown, ranks = np.isnan(low) & bars, _ranks(model.design, values)

    def name(i: int) -> str:
        return model.terms[i] + f", per {significant(units[i], 2)}" * bool(units[i] != 1)

    most = MOST_LINES if keep is None else MOST_KEPT
    names = [name(i) for i in largest(sizes, most)]
    height = line_height(names)

    def draw(ax: Axes) -> None:
        fitting = most if keep is not None else min(int(room(ax) / height), most)
        shown = np.array(sorted(largest(sizes, fitting), key=ranks.__getitem__))
        _draw_estimates(ax, values[shown], low[shown], high[shown], unknown[shown], null)
        list_down(ax, side_labels([name(i) for i in shown]))
        some = f"The {len(shown)} strongest of {len(present):,}" * (len(shown) < len(present))
        set_labels(ax, "Coefficients", label, some)
        if exponentiate:
            logarithmic(ax, "x")

    doubt = (
        "A bar is a 95% interval. A dot is hollow if that includes zero: the data does not settle "
        "its direction."
        if bars
        else "This kind of fit gives no intervals for them."
    )
    doubt += " A cross on a dotted line has no interval." * bool(unknown[present].any())
    choice = " The terms that move the predictions most are shown." * (len(present) > most)
    step = "one more unit of the term"
    if (units[present] != 1).any():
        step = "the stated rise in a number, which is about its standard deviation"
    strongest = int(np.nanargmax(sizes))
    family = model.design.formula.family
    scale = f"the {family.link} of " if family else ""
    return Chart(
        "The coefficients",
        f"A dot is the change in {scale}the prediction for {step}, or for a level in place of the "
        f"baseline level, with the other terms fixed. {doubt}{choice}",
        "A dot for each coefficient. The one that matters most is "
        f"{shortened(name(strongest))}, at {significant(values[strongest])}.",
        draw,
        int(np.ceil(height * len(names))),
    )


def deviations(model: FitRecord) -> Floats:
    """Each design column's weighted standard deviation on the training rows."""
    scaling = model.estimate.predictor.scaling
    squares, sums = model.estimate.checksum.sums[:2, :-1]
    weight = sums[scaling.coded]
    spread = np.sqrt((squares / weight - np.square(sums / weight)).clip(0))
    return cast(Floats, (spread / scaling.column_scales())[model.design.layout.places])


def _event_chart(
    model: FitRecord, kept: Mask, figures: list[Floats], null: float, label: str
) -> Chart | None:
    """An event study, if `keep` is of one term whose levels are periods around a baseline.

    Periods that count from the event start at 0. Of others, only the baseline is known.
    """
    design = model.design
    first, *_, last = (kept & ~model.estimate.aliased).nonzero()[0].repeat(2)
    term = next((x for x in design.terms if x.start <= first < last < x.stop), None)
    if term is None or term.basis:
        return None
    variables = (design.variables[i] for i, skipped in term.categories if skipped)
    variable = next((x for x in variables if x.columns(1) == term.stop - term.start), None)
    if variable is None or variable.levels is None:
        return None
    names, own = variable.levels.labels, slice(term.start, term.stop)
    dated = all(re.fullmatch(r"\d{4}-?(Q\d|\d\d(-\d\d)?)", name) for name in names)
    times: list[Any] = [name if dated else numeral(name) for name in names]
    if None in times:
        return None
    relative, named = not dated and times[0] < 0, len(variable.node.parts) > 1
    if times[0] == min(times) and not (relative and named):
        return None
    order = sorted(np.append(True, kept[own]).nonzero()[0].tolist(), key=times.__getitem__)
    values, low, high = (np.append(null, x[own])[order] for x in figures)
    places, baseline = np.arange(len(order)), order.index(0)
    start = sum(times[i] < 0 for i in order) if relative else baseline + 1

    def draw(ax: Axes) -> None:
        ax.axhline(null, color=GREY, linewidth=0.9)
        ax.vlines(places, low, high, color=BLUE, linewidth=1.6)
        unknown = np.isnan(low) & np.isfinite(values) & np.isfinite(model.se).any()
        dots = ~unknown & (places != baseline)
        fills = _fills(low, high, null)[dots]
        ax.scatter(places[dots], values[dots], 28, fills, edgecolors=BLUE, zorder=3)
        ax.plot(baseline, null, "D", color=GREY, markersize=5, label="Baseline")
        if unknown.any():
            ax.plot(places[unknown], values[unknown], "x", color=GREY, label="No interval")
        # Alone, levels such as years or doses need not have an event among them.
        if start < len(order) and (relative or term.numbers or term.categories[1:]):
            words = "Start" if relative else f"After {names[0]}"
            ax.axvline(start - 0.5, color=VERMILION, linestyle="--", linewidth=1.2, label=words)
        step = ceil(len(order) * (max(map(len, names)) + 1) / 44)
        ticks = places[(start if relative else baseline) % step :: step]
        ax.set_xticks(ticks, [names[order[i]] for i in ticks])
        ax.grid(False, axis="x")
        if null:
            logarithmic(ax, "y")
        source = literal(variable.source.label)
        set_labels(ax, f"Effect by {source}", source, label)
        legend_above(ax, 0.1, ncols=3)

    reading = "A dot is a period's difference from the baseline."
    return Chart("The effect in each period", reading, reading, draw)


def _fills(low: Floats, high: Floats, null: float) -> Array:
    """A dot is hollow if its interval includes no effect."""
    return np.where((low <= null) & (high >= null), "white", BLUE)


def _draw_estimates(
    ax: Axes, values: Floats, low: Floats, high: Floats, unknown: Mask, null: float
) -> None:
    places, margin = np.arange(len(values)), ax.get_yaxis_transform()
    ax.axvline(null, color=GREY, linewidth=0.9)
    ax.hlines(places, low, high, color=BLUE, linewidth=1.6)
    fills = _fills(low, high, null)
    ax.scatter(values[~unknown], places[~unknown], 28, fills[~unknown], edgecolors=BLUE, zorder=3)
    # A bare dot would look like the narrowest interval of all, so this one spans the chart.
    for place in places[unknown]:
        ax.axhline(place, color=GREY, linewidth=1.2, linestyle=":")
    if unknown.any():
        ax.scatter(values[unknown], places[unknown], 28, GREY, marker="x", zorder=3)
    for place, value in enumerate(values):
        text = significant(value) + ", no interval" * bool(unknown[place])
        ax.text(1.02, place, text, transform=margin, va="center", size=8, c=GREY)


def _sizes(model: FitRecord, contributions: Sequence[Spread]) -> Floats:
    """|coefficient|·sd(column): how far each moves the predictions. The largest are drawn.

    A term's columns may cancel, so each is capped at the spread of the term's whole contribution.
    """
    sizes = np.abs(model.coef) * deviations(model)
    for term, spread in zip(model.design.terms, contributions, strict=False):
        own = sizes[term.start : term.stop]
        if (most := np.nanmax(own, initial=0)) > spread.sd:
            own *= spread.sd / most
    return sizes


def _kept(model: FitRecord, keep: object) -> Mask:
    """The coefficients that `keep` selects: by name, term or column, or else by a pattern."""
    texts: Sequence[Any] = keep if isinstance(keep, list | tuple) else [keep]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise RiskfitError("keep is the name of a term, a column or a coefficient, or a list.")
    design, kept = model.design, np.zeros(len(model.terms), bool)
    for text in texts:
        found = np.array([name == text for name in model.terms])
        terms = [term for term in design.terms if term.label == text]
        for term in terms or [term for term in design.terms if text in design.columns_of(term)]:
            found[term.start : term.stop] = True
        if not found.any():
            found = np.array([text in name for name in model.terms])
        if not found.any():
            with suppress(re.error):
                found = np.array([bool(re.search(text, name)) for name in model.terms])
        if not found.any():
            advice = suggestion(text, [term.label for term in design.terms])
            raise RiskfitError(f"No term, column or coefficient matches {quoted(text)}. {advice}")
        kept |= found
    return kept


def _units(model: FitRecord) -> Floats:
    """The rise in each column whose effect is drawn.

    That is 1 for a column of zeros and ones, and otherwise the standard deviation to two digits.
    A number crossed with a category has one unit for all levels: its main effect's, if it has one.
    """
    scaling, places = model.estimate.predictor.scaling, model.design.layout.places
    sums, spreads = model.estimate.checksum.sums[1, :-1], deviations(model)
    shifts = np.concatenate([np.zeros(scaling.coded + 1), scaling.shift[:-1]])
    means = (sums / sums[scaling.coded] / scaling.column_scales() + shifts)[places].clip(0, 1)
    binary = np.isclose(spreads, np.sqrt(means * (1 - means)), rtol=1e-6, atol=0)
    units = np.ones(len(places))
    alone: dict[tuple[int, ...], float] = {}
    for term in model.design.terms:
        own = slice(term.start, term.stop)
        if not term.numbers or binary[own].all():
            continue
        if term.categories:
            units[own] = alone.get(term.numbers) or np.hypot.reduce(spreads[own])
        else:
            units[own] = spreads[own]
            alone[term.numbers] = spreads[term.start] * (term.stop - term.start == 1)
    return np.array([float(f"{unit:.2g}") or 1.0 for unit in units])


def _ranks(design: Design, values: Floats) -> Integers:
    """Each coefficient's place: terms as in the formula, and levels by value or else by effect."""
    order = np.arange(len(values))
    for term in design.terms:
        own = slice(term.start, term.stop)
        categories = [(design.variables[i], skip) for i, skip in term.categories]
        if not categories or any(design.variables[i].width for i in term.numbers):
            continue
        (first, skip), size = categories[0], term.stop - term.start
        numbers = [numeral(label) for label in first.levels.labels[skip:]] if first.levels else []
        if len(numbers) == size and None not in numbers:
            order[own] = order[own][np.argsort(np.array(numbers, float), kind="stable")]
        elif not any(has_order(variable) for variable, _ in categories):
            order[own] = order[own][np.argsort(-values[own], kind="stable")]
    return order.argsort()


def importance_chart(model: FitRecord, scan: Scan) -> Chart:
    if not scan.contributions:
        raise Inapplicable("There is no importance to plot: the model has no predictors.")
    # The sizes of bases would crowd out the columns' names.
    terms = (re.sub(r", *(k|degree) *= *\d+", "", label) for label in model.design.labels)
    ranked = scan.importance or [*zip(terms, (x.sd for x in scan.contributions), strict=True)]
    noun, spreads = "column" if scan.importance else "term", np.array([x for _, x in ranked])
    order = np.argsort(-spreads, kind="stable")[:MOST_BARS]
    labels = [ranked[i][0] for i in order]
    height = line_height(labels)

    def draw(ax: Axes) -> None:
        count = min(int(room(ax) / height), len(order))
        ax.barh(range(count), spreads[order[:count]], 0.7, color=BLUE)
        list_down(ax, side_labels(labels[:count]))
        ax.grid(False, axis="y")
        some = f"The first {count} of {len(spreads):,}" * (count < len(spreads))
        set_labels(ax, "Importance", "Standard deviation of its part", some)

    return Chart(
        f"Which {noun}s matter",
        f"A bar is how far a {noun} moves the predictions from row to row. Those that overlap "
        "share their importance, or can cancel.",
        f"A bar for each {noun}. The longest is {shortened(labels[0])}, at "
        f"{significant(spreads[order[0]])}.",
        draw,
        ceil(height * len(order)),
    )


def waterfall_chart(model: FitRecord, row: Any, background: Any, unseen: str | None) -> Chart:
    """From the background's mean to one row's prediction, a column at a time."""
    found = [*islice(explained(model, row, background, unseen, None), 2)]
    if [encoded.evaluator.batch.size for _, encoded, _ in found] != [1]:
        raise RiskfitError(
            "A waterfall is of one row. Give a dict of its values, or a table of it."
        )
    explainer, encoded, parts = found[0]
    if not encoded.block.size:
        raise RiskfitError("This row has a missing value or an unseen level, so has no prediction.")
    order = np.argsort(-np.abs(parts[:, 0]), kind="stable")
    steps, names = parts[order, 0], [explainer.columns[i] for i in order]
    cells = (literal(_cell(encoded.evaluator, name), 20) for name in names)
    labels = [f"{name} = {cell}" for name, cell in zip(literals(names, 28), cells, strict=True)]
    if len(steps) > MOST_STEPS:
        labels[MOST_STEPS - 1 :] = [f"{len(steps) - MOST_STEPS + 1:,} other columns"]
        steps = np.append(steps[: MOST_STEPS - 1], steps[MOST_STEPS - 1 :].sum())
    ends = explainer.base + np.append(0, steps.cumsum())
    response, family = model.design.formula.response, model.design.formula.family
    inverse = None if family else outer_inverse(response)
    scale, offset = "response" if inverse else "fitted", encoded.block.offset
    convert = scale_conversion(model, scale)
    (result,) = predictions(model, row, unseen, scale, None)
    prediction = significant(result.values[0, 0], 3 if family else 4)
    units = prediction_label(model, (inverse.inner if inverse else response).label)

    def natural(values: Floats) -> Floats:
        return convert.centres(values, values if offset is None else values - offset)

    def draw(ax: Axes) -> None:
        places = np.arange(1, len(ends))
        bars = ax.barh(places, steps, 0.7, ends[:-1], color=np.where(steps > 0, VERMILION, BLUE))
        texts = ["+" * bool(x > 0) + significant(x, 3) for x in steps]
        ax.bar_label(bars, texts, padding=3, size=8)
        ax.vlines(ends, np.arange(len(ends)), np.arange(len(ends)) + 1, GREY, linewidth=0.8)
        ax.plot(ends[[0, -1]], [0, len(ends)], "o", color=GREY, markersize=5)
        base = significant(natural(ends)[0], 3)
        list_down(ax, [f"Base: {base}", *labels, f"Prediction: {prediction}"])
        ax.use_sticky_edges = False
        ax.margins(x=0.2)
        ax.grid(False, axis="y")
        if family or inverse:
            _round_ticks(ax, natural)
        link = f"its {family.link}" if family else response.label if inverse else ""
        steps_in = f"\nSteps are in {literal(link)}" * bool(link)
        set_labels(ax, "Why this prediction", units + steps_in)

    reading = "A bar is one column's part of the way from a typical prediction to this one."
    return Chart("Why this prediction", reading, f"It is {prediction}.", draw, len(ends) + 6)


def _round_ticks(ax: Axes, natural: Callable[[Floats], Floats]) -> None:
    """Mark the middle of each quarter of x, or near it, where the rising `natural` is roundest."""
    ticks = {}
    for places in np.linspace(*ax.get_xlim(), 400).reshape(4, 100)[:, 25:75]:
        values = natural(places)
        roundings = (float(f"{values[25]:.{digits}g}") for digits in range(1, 13))
        if tick := next((x for x in roundings if values[0] < x < values[-1]), None):
            ticks[np.interp(tick, values, places)] = f"{tick:,.12g}"
    ax.set_xticks(list(ticks), list(ticks.values()))


def _cell(row: Evaluator, name: str) -> str:
    """The row's value in a column, as text."""
    if name not in row.columns:
        return str(labels_at((name,), row.batch, np.zeros(1, np.int64))[0].as_py() or GAP)
    column = row.all_labels(column_node(name))
    text = [*column.labels, GAP][column.codes[0]]
    return plain_number(float(text)) if re.fullmatch(r"-?\d+\.\d{5,}", text) else text
