"""A model's terms as functions: one curve for each column, pure pairs, and their rating tables.

The coefficients stay as they were fitted. Only their division among the terms changes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import reduce
from itertools import product
from math import prod
from operator import iadd
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.design.formula.expressions import columns_of, is_logical
from riskfit.design.terms.bases import LevelMargin, Margin, SplineMargin
from riskfit.design.terms.blocks import Encoded
from riskfit.design.terms.design import Design, Term, Variable
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import CROSS, KeyedCategory, match
from riskfit.errors import RiskfitError, listed, quoted
from riskfit.model.record import Estimate, FitRecord
from riskfit.model.tables import frame
from riskfit.tables.batch import Batch, Numbers, Origin

if TYPE_CHECKING:
    import polars as pl

# Each row's non-zero functions of a basis: their positions, and their values (None for 1).
Entries: TypeAlias = Sequence[tuple[Array | int, Floats | None]]


@dataclass(frozen=True, slots=True, eq=False)
class Factor:
    """The basis functions that a term has of one variable or absorbed category.

    A category's last function is for levels that have no other. `both_values` gives a logical
    variable a function for false as well as for true.
    """

    source: Variable | KeyedCategory
    columns: tuple[str, ...]
    margin: Margin | None = None
    both_values: bool = False

    @property
    def variable(self) -> Variable:
        assert isinstance(self.source, Variable)
        return self.source

    @property
    def key(self) -> object:
        return self.source.node.key if isinstance(self.source, Variable) else self.source

    @property
    def subject(self) -> tuple[str, bool]:
        """The same for g in pool(g) and in s(x, g), but not for a number and its levels."""
        return self.variable.source.key, bool(self.variable.levels)

    def by_level(self, table: Floats, axis: int) -> Floats:
        """A term's table with, on a category's axis, each level and then an unseen one."""
        if not isinstance(margin := self.margin, LevelMargin):
            return table
        return table.take(margin.columns.clip(-1), axis) + table.take([0], axis) * margin.shared

    def read(self, evaluator: Evaluator) -> Array:
        """The rows' values, or their levels, which are negative where unseen."""
        if isinstance(self.source, KeyedCategory):
            return evaluator.kept(self.source.codes(evaluator.batch))
        if not self.source.levels:
            return evaluator.variable(self.source.node)
        column = evaluator.labels(self.source.node)
        return match(column.labels, self.source.levels.labels).take(column.codes, mode="wrap")

    def entries(self, values: Array) -> Entries:
        if isinstance(self.margin, SplineMargin):
            return self.margin.entries(values, 0)
        if self.margin:
            found = self.margin.entries(values, 0)
            return [(np.where(codes < 0, self.margin.size, codes), None) for codes, _ in found]
        if isinstance(self.source, KeyedCategory):
            return [(values, None)]
        if self.source.levels:
            return [(np.where(values < 0, len(self.source.levels.labels), values), None)]
        return [*enumerate([1 - values, values] if self.both_values else np.atleast_2d(values))]


class Product(NamedTuple):
    """Σ table[i, j, ...]·a_i·b_j·..., over the basis functions a, b, ... of its factors."""

    factors: tuple[Factor, ...]
    table: Floats

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys(name for factor in self.factors for name in factor.columns)]

    def cells(self, inputs: "Inputs") -> Iterator[tuple[Array | int, list[Floats]]]:
        """Each row's non-zero products: a place in the flattened table, and what to multiply."""
        for chosen in product(*map(inputs.entries, self.factors)):
            place = chosen[0][0] if chosen else 0
            for (codes, _), size in zip(chosen[1:], self.table.shape[1:], strict=True):
                place = place * size + codes
            yield place, [values for _, values in chosen if values is not None]

    def at(self, inputs: "Inputs") -> Floats:
        flat = self.table.ravel()
        parts = (prod(values, start=flat.take(place)) for place, values in self.cells(inputs))
        return np.asarray(reduce(iadd, parts))


@dataclass(frozen=True, slots=True)
class Inputs:
    """The factors' values on some rows, by key. Any that is not given is read when first needed."""

    evaluator: Evaluator | None
    values: dict[object, Array] = field(default_factory=dict)
    _entries: dict[object, Entries] = field(default_factory=dict)

    def entries(self, factor: Factor) -> Entries:
        if factor.key not in self.values:
            assert self.evaluator
            self.values[factor.key] = factor.read(self.evaluator)
        key = factor.key, factor.margin, factor.both_values
        if key not in self._entries:
            self._entries[key] = factor.entries(self.values[factor.key])
        return self._entries[key]


def inputs_of(design: Design, encoded: Encoded) -> Inputs:
    values: dict[object, Array] = dict(zip(design.absorbed, encoded.block.absorbed, strict=False))
    for position, codes in encoded.levels.items():
        unseen = encoded.averaged.get(position)
        key = design.variables[position].node.key
        values[key] = codes if unseen is None else np.where(unseen, -1, codes)
    return Inputs(encoded.evaluator, values)


def fitted_terms(design: Design, estimate: Estimate) -> list[Product]:
    """One for each of the design's `labels`."""
    coefficients = np.where(estimate.aliased, 0, estimate.predictor.coefficients(design.layout))
    columns = {i: tuple(columns_of(variable.node)) for i, variable in design.variables.items()}
    found, shared = [], dict[object, Margin]()
    for index, term in enumerate(design.terms):
        table, factors = coefficients[term.start : term.stop], []
        if term.basis:
            table = table.reshape([margin.size for margin in term.basis.margins])
            for i, margin in zip(term.basis.variables, term.basis.margins, strict=True):
                if isinstance(margin, SplineMargin):
                    # Pairs with the same knots then evaluate them once.
                    margin = shared.setdefault((margin.degree, *margin.knots), margin)
                factors.append(Factor(design.variables[i], columns[i], margin))
            table = np.pad(table, [(0, int(isinstance(x.margin, LevelMargin))) for x in factors])
        else:
            order = design.formula.terms[index]
            table = _with_every_level(design, term, order, table)
            factors = [
                Factor(design.variables[i], columns[i], None, i in term.both_values) for i in order
            ]
        found.append(Product(tuple(factors), np.ascontiguousarray(table)))
    absorbed = zip(design.absorbed, estimate.predictor.effects, strict=True)
    return found + [Product((Factor(own, own.columns),), effects) for own, effects in absorbed]


def _with_every_level(design: Design, term: Term, order: Sequence[int], own: Floats) -> Floats:
    """An ordinary term's table: 0 for a baseline, and the levels' mean for an unseen level."""
    skips = {i: int(i not in term.both_values) for i in term.numbers} | dict(term.categories)
    table = own.reshape([design.variables[i].columns(skips[i]) for i in order], order="F")
    for axis, i in enumerate(order):
        if levels := design.variables[i].levels:
            table = np.insert(table, [0] * skips[i], 0, axis) if skips[i] else table
            mean = np.average(table, axis, np.array(levels.counts, float), keepdims=True)
            table = np.concatenate([table, mean], axis)
    return table


def pure_terms(design: Design, estimate: Estimate) -> tuple[list[list[Product]], float]:
    """For each of the design's `labels`, the products that add up to it; and a constant left over.

    A variable's first curve or pool takes any later one, which is left empty. It also takes each
    pair's margin: the pair averaged over the training rows' values of its other variable.
    """
    terms = [[term] for term in fitted_terms(design, estimate)]
    owners, constant = dict[object, list[Product]](), 0.0
    smooths = [(term, own) for term, own in zip(design.terms, terms, strict=False) if term.basis]
    pairs = [(term, own) for term, own in smooths if own[0].factors[1:]]
    for own in [own for _, own in smooths if not own[0].factors[1:]]:
        if (first := owners.setdefault(own[0].factors[0].subject, own)) is not own:
            first.append(own.pop())
    for term, own in pairs:
        factors, table = own[0]
        sums = estimate.checksum.sums[1, term.first_code :][: term.stop - term.start]
        means = _mean_functions(factors, sums)
        mean = np.einsum("i,ij,j->", means[0], table, means[1])
        for factor, turned, other in zip(factors, (table, table.T), means[::-1], strict=True):
            if owner := owners.get(factor.subject):
                margin = np.einsum("ij,j->i", turned, other)
                owner += [Product((factor,), margin), Product((), np.array(-mean))]
                own += [Product((factor,), -margin), Product((), np.array(mean))]
        if own[1:]:
            own.append(Product((), np.array(-mean)))
            constant += float(mean)
    return terms, constant


def _mean_functions(factors: Sequence[Factor], sums: Floats) -> list[Floats]:
    """The mean of each factor's functions, from the training sums of a pair's columns.

    Where only a category's commonest levels take part, the other variable's is over their rows.
    """
    ones = [
        np.eye(1, x.size)[0] if isinstance(x, LevelMargin) and x.shared else np.ones(x.size)
        for x in filter(None, (factor.margin for factor in factors))
    ]
    joint, means = sums.reshape(len(ones[0]), -1), []
    for factor, turned, other in zip(factors, (joint, joint.T), ones[::-1], strict=True):
        mean = np.einsum("ij,j->i", turned, other)
        mean /= np.einsum("i,ij,j->", ones[0], joint, ones[1]) or 1.0
        if isinstance(margin := factor.margin, LevelMargin) and (levels := factor.variable.levels):
            share = np.average(margin.columns[:-1] >= 0, weights=levels.counts)
            mean = np.append(mean if margin.shared else mean * share, 0.0)
        means.append(mean)
    return means


def effects(model: FitRecord, name: str) -> "pl.DataFrame":
    """The rating table of a term, by its label or by its variables or columns joined by colons."""
    design, name = model.design, str(name)
    wanted = _bare(part.strip() for part in name.replace("^", ":").split(":"))
    for position, category in enumerate(design.absorbed):
        label = design.labels[len(design.terms) + position]
        if name in (category.label, label) or wanted == _bare(category.columns):
            return _keyed_effects(model, position)
    terms, constant = pure_terms(design, model.estimate)
    listing = [(term.label, own) for term, own in zip(design.terms, terms, strict=False) if own]

    def axes(term: Product) -> set[str]:
        return _bare(_axis_name(model, factor) for factor in term.factors)

    tests: list[Callable[[Product], bool]] = [
        lambda first: wanted == axes(first),
        lambda first: wanted == _bare(x.variable.source.label for x in first.factors),
        # The knots of s(log(x)) would pass for values of x.
        lambda first: wanted == _bare(first.columns) and not _is_curve(first),
    ]
    matches = [[own for _, own in listing if test(own[0])] for test in tests]
    matches.insert(1, [own for label, own in listing if _bare([label]) == _bare([name])])
    if found := next(filter(None, matches), None):
        if all(axes(own[0]) == axes(found[0][0]) for own in found):
            return _rating_table(model, [part for own in found for part in own])
        labels = [label for label, own in listing if any(own is x for x in found)]
        raise RiskfitError(f"{quoted(name)} is in several terms. Name one: {listed(labels)}.")
    if name == "Intercept":
        return frame({"estimate": [constant + (model.coef[0] if design.layout.intercept else 0)]})
    names = {":".join(sorted(axes(own[0]))) for _, own in listing}
    names.update(design.labels[len(design.terms) :])
    nearest = get_close_matches(name[:200], names, len(names) or 1, cutoff=0)
    raise RiskfitError(
        f"{quoted(name)} is not a term of this model, which has {listed(nearest) or 'none'}."
    )


def _bare(names: Iterable[str]) -> set[str]:
    return {name.replace("`", "") for name in names}


def _is_curve(term: Product) -> bool:
    return [type(factor.margin) for factor in term.factors] == [SplineMargin]


def _ranged_column(model: FitRecord, factor: Factor) -> str | None:
    """For an ordinary function of one number, such as log(x), the column to tabulate it over."""
    variable, name = factor.variable, factor.columns[0]
    plain = not (factor.margin or variable.levels or factor.columns[1:] or _is_flag(variable))
    return name if plain and name in model.ranges else None


def _is_flag(variable: Variable) -> bool:
    return variable.logical or is_logical(variable.source, ())


def _axis_name(model: FitRecord, factor: Factor) -> str:
    return _ranged_column(model, factor) or factor.variable.source.label


def _rating_table(model: FitRecord, parts: Sequence[Product]) -> "pl.DataFrame":
    """The parts' sum at every combination of their variables' levels, knots or round values."""
    axes: dict[str, list[Factor]] = {}
    for factor in (factor for part in parts for factor in part.factors):
        axes.setdefault(_axis_name(model, factor), []).append(factor)
    found = [_axis(model, name, factors) for name, factors in axes.items()]
    sizes = [len(shown) for shown, _ in found]
    places, inputs = np.indices(sizes).reshape(len(sizes), -1), Inputs(None)
    for (_, values), own in zip(found, places, strict=True):
        inputs.values.update({key: x[..., own] for key, x in values.items()})
    estimates = sum((part.at(inputs) for part in parts), np.zeros(prod(sizes)))
    shown = [column.gather(own) for (column, _), own in zip(found, places, strict=True)]
    if shown[1:]:
        names = [name + "_" * (name == "estimate") for name in axes]
        return frame({**dict(zip(names, shown, strict=True)), "estimate": estimates})
    (factors,) = axes.values()
    if levels := next((x.variable.levels for x in factors if x.variable.levels), None):
        return frame({"level": shown[0], "estimate": estimates, "rows": levels.counts})
    return frame({"value": shown[0], "estimate": estimates})


def _axis(
    model: FitRecord, name: str, factors: Sequence[Factor]
) -> tuple["pl.Series", dict[object, Array]]:
    """One side of a rating table: what it shows, and each factor's value there."""
    import polars as pl

    values: dict[object, Array] = {}
    shown, dated = None, name in model.design.dates
    if category := next((x.variable for x in factors if x.variable.levels), None):
        assert category.levels
        labels = category.levels.labels
        shown = pl.Series([*map(category.shown, labels)])
        shown = shown.replace({"0": "false", "1": "true"}) if _is_flag(category) else shown
        # The column may be a number in another term.
        grid = shown.replace({"false": "0", "true": "1"}).cast(float, strict=False).to_numpy()
    elif knots := [x.margin.knots for x in factors if isinstance(x.margin, SplineMargin)]:
        grid = np.unique(np.concatenate(knots))
    elif _ranged_column(model, factors[0]):
        grid = _round_values(*model.ranges[name])
    elif factors[0].variable.width:
        raise RiskfitError(f"{quoted(name)} has no known range. Add its input as a column.")
    else:
        grid = np.arange(2.0)
        shown = pl.Series([False, True]) if _is_flag(factors[0].variable) else None
    for factor in factors:
        if own := factor.variable.levels:
            values[factor.key] = match(labels, own.labels)[:-1]
        elif _ranged_column(model, factor):
            batch = Batch(len(grid), {name: Numbers(grid, "date" if dated else "number")}, Origin())
            values[factor.key] = factor.read(Evaluator(batch, None, (), model.design.learned))
        else:
            values[factor.key] = grid
    if shown is None and dated:
        times = pl.Series((grid * 864e5).round().astype("datetime64[ms]"))
        shown = times if (grid % 1).any() else times.dt.date()
    return pl.Series(grid) if shown is None else shown, values


def _round_values(low: float, high: float) -> Floats:
    """A range's ends, and up to ten round values between them. From 0 to 1 there are none."""
    if low == high or (low, high) == (0, 1):
        return np.unique([low, high])
    digits = -int(np.floor(np.log10((high - low) / 10)))
    steps = np.array([1, 2, 5, 10]) * 10.0**-digits
    step = steps[min(steps.searchsorted((high - low) / 10), 3)]
    inner = (np.arange(np.ceil(low / step), high / step) * step).round(digits)
    return np.unique(np.append(inner.clip(low, high) + 0.0, [low, high]))


def _keyed_effects(model: FitRecord, position: int) -> "pl.DataFrame":
    """Levels that are numbers come in their order, and then text."""
    import polars as pl

    category = model.design.absorbed[position]
    effects = model.estimate.predictor.effects[position][:-1]
    if not (position or model.design.layout.pooled[0]):
        effects = effects + model.estimate.constant
    labels = pl.Series(category.labels)
    table = frame({"level": labels, "estimate": effects, "rows": category.counts})
    parts = pl.col("level").str.splitn(CROSS, count := len(category.columns)).struct
    keys = [(parts[i].cast(pl.Float64, strict=False), parts[i]) for i in range(count)]
    table = table.sort([key for pair in keys for key in pair], nulls_last=True)
    joint = "." if model.design.formula.pooled[position] and not category.verbatim else ":"
    return table.with_columns(pl.col("level").str.replace_all(CROSS, joint))
