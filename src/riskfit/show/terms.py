"""The table of a model's terms, which the terminal, the notebook and the report share."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.errors import counted, p_value, printable, significant
from riskfit.model.record import FitRecord
from riskfit.model.tables import ratio_name, term_columns
from riskfit.show.text import Remark, shortened

# Past this many rows, the terms with the most coefficients are folded to one row each.
USUAL_ROWS = 40
MOST_ROWS = 500
LONGEST_NAME = 40

_HEADER = ["Term", "Estimate", "Std. error", "95% low", "95% high", "p"]


class TermTable(NamedTuple):
    """A header and rows, and sentences on what the rows leave out."""

    rows: list[list[str]]
    remarks: list[str]


def coefficient_table(
    model: FitRecord, room: int = USUAL_ROWS, exponentiate: bool = False
) -> TermTable:
    """A row for each coefficient or, where they need more than `room`, for each of the long terms.

    The coefficients that a penalty set to zero are only counted.
    """
    design = model.design
    zero = (model.coef == 0) & bool(model.penalty)
    zero[: design.layout.intercept] = False
    spans = [("Intercept", 0, 1)] * design.layout.intercept
    spans += [(term.label, term.start, term.stop) for term in design.terms if not term.basis]
    groups = [(label, start + (~zero[start:stop]).nonzero()[0]) for label, start, stop in spans]
    lengths = [len(own) for _, own in groups]
    # The rows that the table takes, by how many coefficients a term may list: at least 2.
    needed = {most: sum(1 if x > most else x for x in lengths) for most in {2, *lengths}}
    longest = max([2, *(most for most, count in needed.items() if count <= room)])
    columns, rows = term_columns(model, 0.95, exponentiate), []
    for (label, own), (_, start, stop) in zip(groups, spans, strict=True):
        if start == stop:
            rows.append([label, Remark("no coefficient")])
        elif len(own) > longest:
            rows.append([label, _folded(columns["estimate"][own])])
        else:
            rows += [[model.terms[i], *_figures(columns, i)] for i in own[: MOST_ROWS - len(rows)]]
    remarks = []
    if zero.any():
        remarks.append(
            f"The penalty set {zero.sum():,} of the {len(zero):,} coefficients to zero, and they "
            "are not listed."
        )
    if (rest := needed[longest] - MOST_ROWS) > 0:
        remarks.append(f"There is no room for {counted(rest, 'more row')}.")
    if remarks or any(length > longest for length in lengths):
        remarks.append("tidy() or --json gives every coefficient.")
    if absorbed := design.unshrunk_absorbed:
        names = (f"{x.label} ({counted(len(x.counts), 'level')})" for x in absorbed)
        remarks.append(f"Absorbed, and listed by effects(): {printable(', '.join(names))}.")
    if not rows:
        return TermTable([], remarks)
    width = len(_HEADER) if model.estimate.covariance else 2
    rows = [row[:width] for row in (_HEADER, *_fitted_names(rows[:MOST_ROWS]))]
    if exponentiate:
        # The standard error is of the ratio's logarithm, so it is left out.
        rows = [row[:2] + row[3:] for row in rows]
        rows[0][1] = ratio_name(model)
    return TermTable(rows, remarks)


def smooth_table(model: FitRecord) -> TermTable:
    """With curves or pooled levels, a row for each column, the most important first.

    A model that has no importance of columns, as from an older file, lists those terms instead.
    """
    design, smooths = model.design, model.estimate.smooths
    if not smooths:
        return TermTable([], [])
    noun, ranked = "column", list(model.estimate.column_spreads)
    uses = [design.columns_of(term) for term in design.terms] + [x.columns for x in design.absorbed]
    columns = dict(zip(design.labels, uses, strict=True))
    if not ranked:
        noun, columns = "term", {x.label: [x.label] for x in smooths}
        ranked = sorted(((x.label, x.spread) for x in smooths), key=lambda pair: -pair[1])
    freedom: dict[str, float] = {}
    for smooth in smooths:
        for name in (own := columns[smooth.label]):
            freedom[name] = freedom.get(name, 0) + smooth.degrees_of_freedom / len(own)
    # One count of decimals, so that a term that has been tuned away shows as zero.
    places = len(significant(ranked[0][1], 4).partition(".")[2])
    plain = "e" not in significant(ranked[0][1])
    rows = [
        [
            printable(name),
            f"{spread:,.{places}f}" if plain else significant(spread),
            f"{freedom[name]:,.1f}" if name in freedom else "",
        ]
        for name, spread in ranked[:MOST_ROWS]
    ]
    remarks = [
        f"Importance is the standard deviation of a {noun}'s part of the prediction. Degrees of "
        "freedom are those of curves and pooled levels: a straight line has 1, and 0 adds nothing."
    ]
    if pairs := dict.fromkeys(":".join(own) for own in columns.values() if own[1:]):
        remarks.append(
            f"These columns act together, and share both: {printable(', '.join(pairs))}."
        )
    return TermTable([[noun.title(), "Importance", "Degrees of freedom"], *rows], remarks)


def _figures(columns: dict[str, Floats], i: int) -> list[str]:
    names = ("estimate", "std_error", "conf_low", "conf_high")
    estimate, *rest = (significant(float(columns[name][i]), 4) for name in names)
    return [estimate or "aliased", *rest, p_value(columns["p_value"][i])]


def _folded(values: Floats) -> Remark:
    known = values[~np.isnan(values)]
    text = counted(len(values), "coefficient")
    if len(known):
        text += f", from {significant(known.min())} to {significant(known.max())}"
    aliased = len(values) - len(known)
    return Remark(text + f"; {aliased:,} aliased" * bool(aliased))


def _fitted_names(rows: list[list[str]]) -> list[list[str]]:
    """Cut long names of levels, unless two would then look alike."""
    names = [printable(row[0]) for row in rows]
    cut = [shortened(name, LONGEST_NAME) if "[" in name else name for name in names]
    counts = Counter(cut)
    return [
        [short if counts[short] == 1 else name, *row[1:]]
        for short, name, row in zip(cut, names, rows, strict=True)
    ]
