"""Each column's part of a prediction: its exact Shapley value on the linear predictor.

Column i of a term's k columns gets Σ (v(S + i) - v(S))/(k·C(k - 1, |S|)), over the sets S of the
others. v(S) is the term's mean when the columns outside S come from each background row in turn.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from math import comb, prod
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from riskfit import thresholds
from riskfit.arrays import Array, Floats, Integers, Keys, mixed
from riskfit.design.feed import Job, rows_at, some_rows
from riskfit.design.formula.expressions import columns_of
from riskfit.design.terms.blocks import Encoded, Unseen, design_reading
from riskfit.design.terms.design import Design, Variable
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, counted, listed
from riskfit.model.effects import Factor, Inputs, Product, fitted_terms, inputs_of
from riskfit.model.new_rows import (
    add_unseen,
    as_table,
    each_encoded,
    encode_new,
    open_rows,
    require_seen,
    unseen_rule,
)
from riskfit.model.prediction import with_kept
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
    task = partial(anywhere, partial(_sample_batch, reading, most))
    kept: list[tuple[Keys, Batch]] = []
    for found in job.runner.each(job.feed(reading.request), task, "Sampling"):
        kept.append(found)
        if len(hashes := np.concatenate([own for own, _ in kept])) > most:
            last = np.partition(hashes, most - 1)[most - 1]
            picks = ((own, batch, (own <= last).nonzero()[0]) for own, batch in kept)
            kept = [(own[rows], some_rows(batch, rows)) for own, batch, rows in picks if len(rows)]
    return [batch for _, batch in kept if batch.size]


def _sample_batch(reading: Reading, most: int, batch: Batch) -> tuple[Keys, Batch]:
    evaluator = Evaluator(batch, reading.request.na, reading.numeric, None, reading.fills)
    evaluator.keep(replace(reading, conditional=()).unusable(evaluator, batch.columns).values())
    rows, origin = evaluator.kept(np.arange(batch.size)), batch.origin
    places = origin.first + rows if origin.numbers is None else origin.numbers[rows]
    if origin.numbers is not None:
        # The rows that a count stands for share their place.
        places = places + ((np.arange(len(rows)) - places.searchsorted(places)) << 36)
    hashes = mixed(places.astype(np.uint64) + np.uint64(crc32(origin.name.encode()) << 32))
    if len(rows) > most:
        least = (hashes <= np.partition(hashes, most - 1)[most - 1]).nonzero()[0]
        hashes, rows = hashes[least], rows[least]
    return hashes, some_rows(batch, rows)


@dataclass(frozen=True, slots=True, eq=False)
class Explainer:
    """A model's terms, with what they need of the `background`, which has `size` rows.

    `averaged` has each term, by its position, averaged over all but a set of its columns.
    """

    design: Design
    terms: Sequence[Product]
    background: Sequence[Encoded]
    size: int
    base: float
    averaged: dict[tuple[int, tuple[str, ...]], Product]

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys(self.design.formula.uses.names)]

    def parts(self, encoded: Encoded) -> Floats:
        """A row for each of the `columns`, with its part of each of the block's predictions."""
        places = {name: i for i, name in enumerate(self.columns)}
        parts, constants = np.zeros((len(places), encoded.block.size)), np.zeros(len(places))
        inputs = inputs_of(self.design, encoded)
        for index, term in enumerate(self.terms if encoded.block.size else ()):
            count = len(columns := term.columns)
            for present in _subsets(columns):
                own = self.averaged.get((index, present), term if present[count - 1 :] else None)
                value = own.at(inputs) if own else self._crossed(term, present, encoded.evaluator)
                for name in columns:
                    inside = name in present
                    weight = (2 * inside - 1) / (count * comb(count - 1, len(present) - inside))
                    if present:
                        parts[places[name]] += value if weight == 1 else weight * value
                    else:
                        constants[places[name]] += weight * value
        parts += constants[:, None]
        return parts

    def _crossed(self, term: Product, present: Sequence[str], rows: Evaluator) -> Floats:
        """v(S) by its definition: on each distinct row joined to each distinct background row."""
        absent = [name for name in term.columns if name not in present]
        own, places, _ = _distinct(rows, present)
        total = np.zeros(own.size)
        for encoded in self.background:
            other, _, counts = _distinct(encoded.evaluator, absent)
            for start in range(0, own.size, step := CROSSED_ROWS // other.size + 1):
                some = np.arange(start, min(start + step, own.size))
                first = rows_at(own, some.repeat(other.size))
                second = rows_at(other, np.tile(np.arange(other.size), len(some)))
                batch = replace(
                    first,
                    columns={**first.columns, **second.columns},
                    keys={**first.keys, **second.keys},
                    kept={**first.kept, **second.kept},
                )
                numeric = [x for x in batch.columns if isinstance(rows.columns[x], Numbers)]
                numeric = [x for x in numeric if x in self.design.numeric_columns()]
                try:
                    values = term.at(
                        Inputs(Evaluator(batch, rows.na, numeric, rows.learned, rows.fills))
                    )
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

    def only(columns: Any) -> Any:
        return {key: own for key, own in columns.items() if key.partition("\0")[0] in names}

    whole = rows.batch
    batch = replace(
        whole, columns=only(whole.columns), keys=only(whole.keys), kept=only(whole.kept)
    )
    cells: list[Array] = [
        x.values if isinstance(x, Numbers) else x.codes for x in batch.columns.values()
    ]
    codes = np.zeros(rows.size, np.int64)
    for values in (*cells, *batch.keys.values()):
        own = np.unique(rows.kept(values), return_inverse=True)[1]
        _, first, codes = np.unique(codes * rows.size + own, return_index=True, return_inverse=True)
    return rows_at(batch, rows.kept(np.arange(whole.size))[first]), codes, np.bincount(codes)


def make_explainer(
    design: Design,
    estimate: Estimate,
    terms: Sequence[Product],
    na: tuple[str, ...] | None,
    batches: Sequence[Batch],
    rule: str | None,
) -> Explainer:
    """With these rows as the background. `rule` is the value of `unseen`."""
    reading = design_reading(design, na, response=False)
    background = [encode_new(design, reading, False, rule, batch) for batch in batches]
    unseen: Unseen = {}
    for encoded in background if rule in (None, "error") else ():
        add_unseen(unseen, encoded.unseen)
    require_seen(unseen)
    background = [encoded for encoded in background if encoded.block.size]
    size, averaged = sum(encoded.block.size for encoded in background), {}
    inputs = [(inputs_of(design, encoded), encoded.block.size) for encoded in background]
    for index, term in enumerate(terms):
        if len(columns := term.columns) > MOST_COLUMNS:
            raise RiskfitError(
                f"One term reads {len(columns)} columns, {listed(columns)}, and at most "
                f"{MOST_COLUMNS} can be parted. Add its value to the table as a column."
            )
        for present in [()] if is_entangled(term) else [*_subsets(columns)][:-1]:
            averaged[index, present] = _averaged(term, present, inputs)
    base = sum(float(own.table) for (_, present), own in averaged.items() if not present)
    base += estimate.predictor.combined(estimate.predictor.scaling.origin(), exact=True)[0]
    return Explainer(design, terms, background, size, base, averaged)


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


def explainer_on(model: FitRecord, job: Job, rule: str | None) -> Explainer:
    """With a job's rows as the background."""
    design, na = model.design, model.inputs.na
    terms = all_terms(design, model.estimate)
    batches = sample_rows(design, job, design_reading(design, na, response=False), terms)
    return make_explainer(design, model.estimate, terms, na, batches, rule)


def explained(
    model: FitRecord,
    data: Any,
    background: Any,
    unseen: str | None,
    encoding: str | None,
    keep: Sequence[str] = (),
) -> Iterator[tuple[Explainer, Encoded, Floats]]:
    """Each batch with its parts. `keep` names columns to copy."""
    design, rule = model.design, unseen_rule(unseen)
    names, reading = design.formula.uses.names, design_reading(design, model.inputs.na, False)
    reading = replace(reading, request=replace(reading.request, kept=tuple(keep)))
    with open_rows(model, as_table(model, data), [*names, *keep], encoding, repeated=False) as job:
        if background is None and model.inputs.counts is None:
            explainer = explainer_on(model, job, rule)
        else:
            table = as_table(model, data if background is None else background)
            with open_rows(model, table, names, encoding) as other:
                explainer = explainer_on(model, other, rule)
        if explainer.size < FEWEST_ROWS:
            raise RiskfitError(
                f"A prediction is explained against a background of {FEWEST_ROWS} rows or more, "
                f"but {'the data' if background is None else 'this one'} has "
                f"{counted(explainer.size, 'usable row')}. Give typical rows, such as the training "
                "data, as background (--background)."
            )
        yield from each_encoded(
            job, design, reading, False, rule, lambda x: (explainer, x, explainer.parts(x))
        )


def frames(
    model: FitRecord, batches: Iterable[tuple[Explainer, Encoded, Floats]], keep: Sequence[str] = ()
) -> Iterator["pl.DataFrame"]:
    """At least one, of `base` and the parts, which are null where a row has no prediction."""
    import polars as pl

    base, names, table = "base", [*dict.fromkeys(model.design.formula.uses.names)], None
    while base in names:
        base += "_"
    for explainer, encoded, parts in batches:
        columns = [np.full(parts.shape[1], explainer.base), *parts]
        table = pl.DataFrame(dict(zip([base, *names], columns, strict=True)))
        batch, index = encoded.evaluator.batch, encoded.evaluator.index
        if index is not None:
            places = pl.repeat(None, batch.size, dtype=pl.Int64, eager=True)
            table = table.select(pl.all().gather(places.scatter(index, np.arange(len(index)))))
        yield with_kept(table, {name: batch.kept[name] for name in keep}) if keep else table
    if table is None:
        yield pl.DataFrame(schema=dict.fromkeys([*keep, base, *names], pl.Float64))
