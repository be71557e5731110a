"""Read a table of counts as the rows that it stands for, so that no later step knows of counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.feed import Job, rows_at
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.expressions import columns_of
from riskfit.design.formula.syntax import Node, column_node
from riskfit.design.terms.evaluator import Evaluator
from riskfit.errors import RiskfitError, listed, quoted
from riskfit.tables.batch import Batch, Numbers, Request
from riskfit.tables.table import Reader, Table
from riskfit.tables.values.frame import batch_rows

# Among a batch's kept columns, the position in the table of the row that each one repeats.
TABLE_ROW = "\0row"
LARGEST_COUNT = 10**9
# A longer table is not taken for one of counts.
MOST_CELLS = 10_000


def written_out(job: Job, formulas: Sequence[Formula], counts: str | None) -> Job:
    """The job, with each row repeated by those of `counts` and `cbind(yes, no)` that it has."""
    table, formula = job.table, max(formulas, key=lambda own: len(own.tallies))
    if formula.tallies and len(names := {own.response.label for own in formulas}) > 1:
        raise RiskfitError(f"The models have different responses: {listed(sorted(names))}.")
    tallied = all(name in table.names for node in formula.tallies for name in columns_of(node))
    tallies = formula.tallies if tallied else ()
    if table.repeated or not (counts in table.names or tallies):
        return job
    column = column_node(counts) if counts and counts in table.names else None
    repeating = partial(_Repeating, column, formula.response.label, tallies)

    def parts() -> list[Any]:
        from dask import delayed, is_dask_collection

        later = delayed(repeating, traverse=False)
        return [
            later(part) if is_dask_collection(part) else repeating(part, part.quick)
            for part in table.parts()
        ]

    batches = repeating(table).batches
    view = replace(table, batches=batches, parts=parts, rows_hint=None, repeated=True)
    return Job(view, job.runner, job.view)


@dataclass(frozen=True, slots=True)
class _Repeating:
    """Reads a row `counts` times. With `tallies`, each time is so many of `response` 1, then 0."""

    counts: Node | None
    response: str
    tallies: tuple[Node, ...]
    source: Table | Reader
    quick: bool = False

    def batches(self, request: Request) -> Iterator[Batch]:
        numbers = [x for node in (self.counts, *self.tallies) if node for x in columns_of(node)]
        asked = request.without([self.response] if self.tallies else [])
        columns = tuple(dict.fromkeys([*asked.columns, *numbers]))
        asked = replace(asked, columns=columns, labels=asked.labels.intersection(columns))
        first, step = 0, batch_rows(request)
        for batch in self.source.batches(asked):
            repeats, outcomes = self._repeats(Evaluator(batch, request.na, numbers))
            ends = repeats.astype(np.int64).cumsum()
            for start in range(0, total := int(repeats.sum()), step):
                cells = ends.searchsorted(np.arange(start, min(start + step, total)), "right")
                rows = cells // outcomes.shape[1]
                own = rows_at(batch, rows)
                found = {self.response: Numbers(outcomes.ravel()[cells]), **own.columns}
                cut = {name: found[name] for name in request.columns}
                kept, notes = {**own.kept, TABLE_ROW: first + rows}, () if start else batch.notes
                yield replace(own, columns=cut, kept=kept, notes=notes)
            first += batch.size

    def _repeats(self, evaluator: Evaluator) -> tuple[Floats, Floats]:
        """For each row and each of its outcomes, how often it occurs, and the response."""
        times = _whole(evaluator, self.counts) if self.counts else np.ones(evaluator.size)
        if not self.tallies:
            return times, np.zeros((evaluator.size, 1))
        # A row that lacks a tally is read once, with no response, and so is dropped and counted.
        evaluator.keep(evaluator.gaps(name) for node in self.tallies for name in columns_of(node))
        rows = evaluator.kept(np.arange(len(times)))
        repeats, outcomes = (np.tile(x, (len(times), 1)) for x in ([1.0, 0.0], [np.nan] * 2))
        repeats[rows] = np.transpose([_whole(evaluator, node) for node in self.tallies])
        outcomes[rows] = 1, 0
        return (repeats * times[:, None]).ravel(), outcomes


def _whole(evaluator: Evaluator, node: Node) -> Floats:
    values = evaluator.numbers(node.value) if node.kind == "name" else evaluator.variable(node)
    # A count that is worked out, as share * trials, may be a rounding away from whole.
    whole: Floats = np.rint(values.clip(0, LARGEST_COUNT))
    if (wrong := ~(np.abs(values - whole) < 1e-6)).any():
        row = int(wrong.argmax())
        value = "missing" if np.isnan(values[row]) else f"{values[row]:.12g}"
        raise RiskfitError(
            f"{quoted(node.label)} is {value} at {evaluator.locate(row)}, but a count of rows is a "
            f"whole number from 0 to {LARGEST_COUNT:,}. To weigh rows, use weights=."
        )
    return whole


def looks_like_cells(job: Job, formula: Formula, weights: str, na: tuple[str, ...] | None) -> bool:
    """Whether the weights are whole, and the rows list combinations of a few values equally often.

    A cross-tabulation does that, even if it has more columns than the formula uses.
    """
    names = tuple(formula.sources([*formula.response_uses.columns, *formula.uses.names]))
    batches = list(job.table.batches(Request((weights,), keys=names, na=na)))
    sizes = np.concatenate([Evaluator(x, na, [weights]).numbers(weights) for x in batches])
    if (sizes != np.rint(sizes)).any() or sizes.min() == sizes.max():
        return False
    keys = np.array([np.concatenate([batch.keys[name] for batch in batches]) for name in names])
    levels = [len(np.unique(own)) for own in keys]
    listings = np.unique(keys, axis=1, return_counts=True)[1]
    filled = 2 * max(levels) <= len(sizes) and prod(levels) <= 2 * len(listings)
    return bool(filled and listings.min() == listings.max())
