"""Each column's part of a prediction: its exact Shapley value on the linear predictor.

Column i of a term's k columns gets Σ (v(S + i) - v(S))/(k·C(k - 1, |S|)), over the sets S of the
others. v(S) is the term's mean when the columns outside S come from each background row in turn.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations
from math import comb, prod
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Floats, Integers, Keys, mixed
from riskfit.design.feed import Job, rows_at, some_rows
from riskfit.design.formula.expressions import columns_of
from riskfit.design.terms.blocks import Encoded, Unseen, design_reading
from riskfit.design.terms.design import Design, Variable
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, counted, listed
from riskfit.model import new_rows
from riskfit.model.effects import Factor, Inputs, Product, fitted_terms, inputs_of
from riskfit.model.new_rows import as_table, open_rows
from riskfit.model.prediction import for_every_row, result_frames
from riskfit.model.record import Estimate, FitRecord
from riskfit.passes.runner import anywhere
from riskfit.tables.batch import Batch, Numbers

if TYPE_CHECKING:
    import polars as pl

FEWEST_ROWS = 30
# A term's work doubles with each of its columns.
MOST_COLUMNS = 12
# How many made-up rows are evaluated at once.
CROSSED_ROWS = 1 << 18
# The fields of a batch that hold its columns.
_CELLS = ("columns", "keys", "kept")


def all_terms(design: Design, estimate: Estimate) -> list[Product]:
    """With the offsets."""
    offsets = (
        Factor(Variable(node, node, None, None, False), tuple(columns_of(node)))
        for node in design.formula.offsets
    )
    return [*fitted_terms(design, estimate), *(Product((x,), np.ones(1)) for x in offsets)]


def is_entangled(term: Product) -> bool:
    """Whether one of its variables, such as I(x/z), reads several columns."""
    return any(factor.columns[1:] for factor in term.factors)


def sample_rows(
    design: Design, job: Job, reading: Reading, terms: Sequence[Product]
) -> list[Batch]:
    """The usable rows or, of too many, those whose places in the table have the least hashes."""
    most = thresholds.CROSSED_BACKGROUND if any(map(is_entangled, terms)) else thresholds.BACKGROUND
    # The sample is held in memory, so a very wide design has a smaller one.
    most = min(most, max((1 << 23) // (design.layout.dense + design.layout.terms + 1), 1000))
    task = partial(anywhere, partial(_hashed_rows, reading))
    kept: list[tuple[Keys, Batch]] = []
    for found in job.runner.each(job.feed(reading.request), task, "Sampling"):
        kept.append(found)
        if len(hashes := np.concatenate([own for own, _ in kept])) > most:
            last = np.partition(hashes, most - 1)[most - 1]
            picks = ((own, batch, (own <= last).nonzero()[0]) for own, batch in kept)
            kept = [(own[rows], some_rows(batch, rows)) for own, batch, rows in picks if len(rows)]
    return [batch for _, batch in kept if batch.size]


def _hashed_rows(reading: Reading, batch: Batch) -> tuple[Keys, Batch]:
    evaluator = Evaluator(batch, reading.request.na, reading.numeric, None, reading.fills)
    evaluator.keep(replace(reading, conditional=()).unusable(evaluator, batch.columns).values())
    rows, origin = evaluator.kept(np.arange(batch.size)), batch.origin
    places = origin.first + rows if origin.numbers is None else origin.numbers[rows]
    if origin.numbers is not None:
        # The rows that a count stands for share their place.
        places = places + ((np.arange(len(rows)) - places.searchsorted(places)) << 36)
    hashes = mixed(places.astype(np.uint64) + np.uint64(crc32(origin.name.encode()) << 32))
    return hashes, some_rows(batch, rows)


class Explainer:
    """A model's terms, with a job's rows as the `background`. `rule` is the value of `unseen`.

    `averaged` has each term, by its position, averaged over all but a set of its columns.
    """

    def __init__(
        self, design: Design, estimate: Estimate, job: Job, reading: Reading, rule: str | None
    ) -> None:
        self.design, self.terms = design, all_terms(design, estimate)
        self.columns = [*dict.fromkeys(design.formula.uses.names)]
        batches = sample_rows(design, job, reading, self.terms)
        reading = design_reading(design, reading.request.na, response=False)
        found = [new_rows.encode_new(design, reading, False, rule, batch) for batch in batches]
        if rule in (None, "error"):
            new_rows.require_seen(reduce(new_rows.add_unseen, [x.unseen for x in found], Unseen()))
        self.background = [encoded for encoded in found if encoded.block.size]
        self.size = sum(encoded.block.size for encoded in found)
        self.averaged: dict[tuple[int, tuple[str, ...]], Product] = {}
        inputs = [(inputs_of(design, encoded), encoded.block.size) for encoded in self.background]
        for index, term in enumerate(self.terms):
            if len(columns := term.columns) > MOST_COLUMNS:
                raise RiskfitError(
                    f"One term reads {len(columns)} columns, {listed(columns)}, and at most "
                    f"{MOST_COLUMNS} can be parted. Add its value to the table as a column."
                )
            for present in [()] if is_entangled(term) else [*_subsets(columns)][:-1]:
                self.averaged[index, present] = _averaged(term, present, inputs)
        means = (float(own.table) for (_, present), own in self.averaged.items() if not present)
        self.base = sum(means) + estimate.constant

    def parts(self, encoded: Encoded) -> Floats:
        """A row for each of the `columns`, with its part of each of the block's predictions."""
        places, inputs = {x: i for i, x in enumerate(self.columns)}, inputs_of(self.design, encoded)
        parts = np.zeros((len(places), encoded.block.size))
        for index, term in enumerate(self.terms if encoded.block.size else ()):
            count = len(columns := term.columns)
            for present in _subsets(columns):
                own = self.averaged.get((index, present), term if present[count - 1 :] else None)
                value = own.at(inputs) if own else self._crossed(term, present, encoded.evaluator)
                for name in columns:
                    inside = name in present
                    weight = (2 * inside - 1) / (count * comb(count - 1, len(present) - inside))
                    parts[places[name]] += weight * value
        return parts

    def _crossed(self, term: Product, present: Sequence[str], rows: Evaluator) -> Floats:
        """v(S) by its definition: on each distinct row joined to each distinct background row."""
        absent = [name for name in term.columns if name not in present]
        numeric = [x for x in term.columns if x in self.design.numeric_columns()]
        own, places, _ = _distinct(rows, present)
        total = np.zeros(own.size)
        for encoded in self.background:
            other, _, counts = _distinct(encoded.evaluator, absent)
            for start in range(0, own.size, step := CROSSED_ROWS // other.size + 1):
                some = np.arange(start, min(start + step, own.size))
                first = rows_at(own, some.repeat(other.size))
                second = rows_at(other, np.tile(np.arange(other.size), len(some)))
                joined: Any = {x: {**getattr(first, x), **getattr(second, x)} for x in _CELLS}
                crossed = replace(first, **joined)
                try:
                    evaluator = Evaluator(crossed, rows.na, numeric, rows.learned, rows.fills)
                    values = term.at(Inputs(evaluator))
                except RiskfitError as error:
                    raise RiskfitError(
                        f"To part {listed(term.columns)}, each row is tried with the background's "
                        f"values, and then {error} Add that variable to the table as a column."
                    ) from None
                total[some] += np.einsum("ij,j->i", values.reshape(len(some), -1), counts)
        return total[places] / self.size


def _subsets(columns: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return (own for size in range(len(columns) + 1) for own in combinations(columns, size))


def _distinct(rows: Evaluator, names: Sequence[str]) -> tuple[Batch, Integers, Integers]:
    """These columns' distinct rows, each row's place among them, and their counts."""
    cut: Any = {
        part: {k: x for k, x in getattr(rows.batch, part).items() if k.partition("\0")[0] in names}
        for part in _CELLS
    }
    batch = replace(rows.batch, **cut)
    cells = [x.values if isinstance(x, Numbers) else x.codes for x in batch.columns.values()]
    codes = np.zeros(rows.size, np.int64)
    for values in (*cells, *batch.keys.values()):
        own = np.unique(rows.kept(values), return_inverse=True)[1]
        _, first, codes = np.unique(codes * rows.size + own, return_index=True, return_inverse=True)
    return rows_at(batch, rows.kept(np.arange(batch.size))[first]), codes, np.bincount(codes)


def _averaged(
    term: Product, present: Sequence[str], background: Sequence[tuple[Inputs, int]]
) -> Product:
    """The term's table times the mean product of the absent columns' functions."""
    kept = [i for i, factor in enumerate(term.factors) if factor.columns[0] in present]
    gone = [i for i in range(len(term.factors)) if i not in kept]
    table = term.table.transpose([*kept, *gone])
    sums = np.zeros(table.shape[len(kept) :])
    absent, flat = Product(tuple(term.factors[i] for i in gone), sums), sums.reshape(-1)
    for inputs, size in background:
        for place, multipliers in absent.cells(inputs):
            weights = prod(multipliers, start=np.ones(size))
            if isinstance(place, int):
                flat[place] += weights.sum()
            else:
                flat += np.bincount(place % len(flat), weights, len(flat))
    flat /= sum(size for _, size in background) or 1
    own = np.einsum("ij,j->i", table.reshape(-1, len(flat)), flat).reshape(table.shape[: len(kept)])
    return Product(tuple(term.factors[i] for i in kept), own)


def explained(
    model: FitRecord,
    data: Any,
    background: Any,
    unseen: str | None,
    encoding: str | None,
    keep: Sequence[str] = (),
) -> Generator[tuple[Explainer, Encoded, Floats], None, None]:
    """Each batch with its parts. `keep` names columns to copy."""
    design, rule = model.design, new_rows.unseen_rule(unseen)
    names, reading = design.formula.uses.names, design_reading(design, model.inputs.na, False)
    with open_rows(model, as_table(model, data), [*names, *keep], encoding, repeated=False) as job:
        if background is None and model.inputs.counts is None:
            explainer = Explainer(design, model.estimate, job, reading, rule)
        else:
            table = as_table(model, data if background is None else background)
            with open_rows(model, table, names, encoding) as other:
                explainer = Explainer(design, model.estimate, other, reading, rule)
        if explainer.size < FEWEST_ROWS:
            raise RiskfitError(
                f"A prediction is explained against a background of {FEWEST_ROWS} rows or more, "
                f"but {'the data' if background is None else 'this one'} has "
                f"{counted(explainer.size, 'usable row')}. Give typical rows, such as the training "
                "data, as background (--background)."
            )
        reading = replace(reading, request=replace(reading.request, kept=tuple(keep)))
        yield from new_rows.each_encoded(
            job, design, reading, False, rule, lambda x: (explainer, x, explainer.parts(x))
        )


def frames(
    model: FitRecord, batches: Iterable[tuple[Explainer, Encoded, Floats]], keep: Sequence[str] = ()
) -> Iterator["pl.DataFrame"]:
    """At least one, of `base` and the parts, which are null where a row has no prediction."""
    base, names = "base", [*dict.fromkeys(model.design.formula.uses.names)]
    while base in names:
        base += "_"
    results = (for_every_row(rows, np.insert(x, 0, own.base, axis=0)) for own, rows, x in batches)
    return result_frames(results, [base, *names], keep)
