"""The table of a comparison, which prints with what it shows in words."""

from collections.abc import Sequence
from html import escape

import numpy as np
import polars as pl

from riskfit.arrays import Floats
from riskfit.errors import counted, listed, printable, quoted, significant
from riskfit.losses import Loss
from riskfit.risk.differences import Differences
from riskfit.risk.estimate import Risk
from riskfit.show.text import aligned, bullets


class Ranking(pl.DataFrame):
    """An ordinary data frame. One derived from it has no `notes`, and prints as usual."""

    notes: tuple[str, ...] = ()
    # That of a learner that is the only entry.
    _risk: Risk

    def __str__(self) -> str:
        if not self.notes:
            return super().__str__()
        rows = [["Model", "Risk", "Worse by", "Low", "High"]]
        for position, (name, _, risk, *difference) in enumerate(self.iter_rows()):
            figures = list(map(significant, difference)) if position else ["", "", ""]
            rows.append([printable(name), significant(risk, 4), *figures])
        return f"{aligned(rows)}\n\n{bullets(self.notes)}"

    def _repr_html_(self, *, _from_series: bool = False) -> str:
        return super()._repr_html_() + "".join(f"<p>{escape(note)}</p>" for note in self.notes)


def ranking(
    names: Sequence[str],
    found: Differences,
    margins: Floats,
    level: float,
    loss: Loss,
    units: str,
    dropped: int,
    known_clusters: bool,
) -> Ranking:
    """The models, best first. `margins` are half the widths of their differences' intervals."""
    order = found.risks.argsort(kind="stable")
    names, risks, margins = [names[i] for i in order], found.risks[order], margins[order]
    differences = risks - risks[0]
    table = Ranking(
        {
            "model": names,
            "n": np.full(len(names), found.count),
            "risk": risks,
            "difference": differences,
            "difference_low": differences - margins,
            "difference_high": differences + margins,
        }
    )
    tied = [names[i] for i in range(1, len(names)) if differences[i] <= margins[i]]
    worse = [name for name in names[1:] if name not in tied]
    notes = [f"{quoted(names[0])} predicts clearly better than {listed(worse)}."] if worse else []
    if tied:
        notes.append(f"The data cannot tell {quoted(names[0])} apart from {listed(tied)}.")
    if known_clusters:
        notes.append("The risks are for new rows of known clusters.")
    left_out = f", leaving out {dropped:,}" if dropped else ""
    table.notes = (
        *notes,
        f"Risk is the mean held-out {printable(loss.text)} loss for {printable(units)}, on the "
        f"{counted(found.count, 'row')} that every model can use{left_out}. Low and high are the "
        f"ends of a {100 * level:g}% interval for the difference from the best.",
    )
    return table
