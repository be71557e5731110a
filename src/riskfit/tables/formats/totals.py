"""Refuse a row that adds up the others, as people leave in a sheet or a text file."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from riskfit.arrays import Array, Mask
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import Batch, Numbers, Origin
from riskfit.tables.formats.layout import Rows, columns, filled
from riskfit.tables.values.meanings import NUMBER, interpret

_TITLE = re.compile(r"(?i)(?:grand )?(?:total|totals|totale|totaal|sum|summe|gesamt)\b")


def total_title(row: Sequence[Any]) -> str | None:
    """The cell that calls the row a total, if one does."""
    return next(filter(_TITLE.match, filled(row)), None)


def _adds_up(total: Array, others: Array) -> Mask:
    """For each column, which is a row of `others`. A total may be of figures not yet rounded."""
    return np.asarray((total != 0) & np.isclose(total, others.sum(axis=1), rtol=1e-3, atol=0))


def refuse_titled_total(rows: Rows, origin: Origin, complete: bool) -> None:
    """Refuse a last row with a `total_title` and a column's sum, or a sum not yet worked out.

    Unless the rows are the `complete` table, exceeding their sum is all that a total can show.
    """
    title = total_title(last := rows[-1])
    if not title or any(title in filled(row) for row in rows[:-1]):
        return
    cells = columns(rows, range(len(last)))
    meanings = interpret(cells.labels, None, cells.typed)
    values = np.where((meanings.kinds == NUMBER) & np.isfinite(meanings.values), meanings.values, 0)
    values = np.pad(values, [(0, 0), (0, 1)])[:, cells.codes].reshape(-1, len(rows))
    total, above = values[:, -1], values[:, :-1].sum(axis=1)
    exceeds = (total > above) & (above > 0) & (not complete)
    if (last[1:] and filled(last) == [title]) or (_adds_up(total, values[:, :-1]) | exceeds).any():
        raise RiskfitError(
            f"The last row, {origin.locate(len(rows) - 1)}, is a row of totals "
            f"({quoted(title)}), not an observation. Delete it."
        )


@np.errstate(all="ignore")
def refuse_sums(batch: Batch) -> None:
    """Refuse a row, whatever its title, that is the sum of the rows above it or of all the others.

    So that chance cannot explain it, this must hold in two columns and half of those that it
    fills, each for eight numbers or more. In a series that doubles, every row is nearly such a sum.
    """
    numbers = [x.values for x in batch.columns.values() if isinstance(x, Numbers)]
    values = np.nan_to_num(np.array(numbers, float).reshape(-1, batch.size))
    sizes = np.abs(values)
    peaks = sizes[:, 1:] > 2.1 * np.maximum.accumulate(sizes, axis=1)[:, :-1]
    for row in [0, *np.flatnonzero(peaks.sum(axis=0) > 1) + 1]:
        for others in (values[:, :row], np.delete(values, row, axis=1)):
            adds_up = _adds_up(values[:, row], others) & (np.count_nonzero(others, axis=1) >= 8)
            adds_up &= sizes[:, row] > 2.1 * np.abs(others).max(axis=1, initial=0)
            if adds_up.sum() >= max(2, np.count_nonzero(sizes[:, row]) / 2):
                raise RiskfitError(
                    f"The numbers at {batch.origin.locate(row)} add up other rows, so that is a "
                    "row of totals, not an observation. Delete it."
                )
