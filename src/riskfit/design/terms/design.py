"""A frozen design: the columns that a formula makes, given what was learned from the data."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np

from riskfit.design.formula.categories import Smooth, category_source
from riskfit.design.formula.expansion import MOST_COLUMNS, Formula
from riskfit.design.formula.expressions import columns_of
from riskfit.design.formula.syntax import Node
from riskfit.design.terms import transforms
from riskfit.design.terms.bases import (
    Basis,
    LevelMargin,
    Margin,
    SplineMargin,
    level_margin,
    roughness,
)
from riskfit.design.terms.levels import CROSS, KeyedCategory, Levels
from riskfit.errors import RiskfitError, listed, printable, quoted
from riskfit.passes.block import Effects, Layout
from riskfit.tables.batch import Zones

# Those of each margin of a term. A category has none.
Knots: TypeAlias = tuple[transforms.State, ...]


@dataclass(frozen=True, slots=True)
class Variable:
    """A category has `levels`, of the column or expression `source`; a basis has a `width`.

    A `logical` variable is true or false. It is held as a number, but coded as a category is.
    """

    node: Node
    source: Node
    levels: Levels | None
    width: int | None
    logical: bool

    def shown(self, label: str) -> str:
        """One of its levels, as users see it."""
        return label.replace(CROSS, ".") if self.source.is_call("interaction") else label

    def columns(self, skipped_levels: int) -> int:
        if self.logical:
            return 2 - skipped_levels
        return len(self.levels.labels) - skipped_levels if self.levels else self.width or 1


@dataclass(frozen=True, slots=True)
class Term:
    """Design columns `start` to `stop`: the products of its variables' columns.

    `categories` pairs a variable's position with the number of leading levels, 0 or 1, that it
    leaves out. A term with any is coded, from the kernels' column `first_code`. `both_values` are
    the logical variables among its `numbers` that get a column for false as well as for true.

    A `bare` term is one of the table's columns of numbers, as it stands.
    An `s` or `pool` term is coded too, and its columns are instead those of its `basis`.
    """

    label: str
    keys: frozenset[str]
    numbers: tuple[int, ...]
    categories: tuple[tuple[int, int], ...]
    start: int
    stop: int
    first_code: int
    both_values: frozenset[int] = frozenset()
    bare: bool = False
    basis: Basis | None = None

    @property
    def width(self) -> int:
        return self.stop - self.start

    @property
    def positions(self) -> list[int]:
        return sorted([*self.numbers, *dict(self.categories)])

    def skipped(self, position: int) -> int:
        """How many leading levels a category or a logical variable leaves out."""
        return dict(self.categories).get(position, int(position not in self.both_values))


@dataclass(frozen=True, slots=True, eq=False)
class Design:
    """A formula with all that it learned from the training rows, and the columns that it makes.

    `levels` and `learned` are by the key of the variable or call, and `variables` by position in
    the formula. `dates` are the table's columns that held dates. `names` are the coefficients'.
    """

    formula: Formula
    levels: Mapping[str, Levels]
    learned: Mapping[str, transforms.State]
    dates: frozenset[str]
    variables: Mapping[int, Variable]
    terms: tuple[Term, ...]
    names: tuple[str, ...]
    layout: Layout
    # The knots of each `s` or `pool` term, by the term's key.
    knots: Mapping[str, Knots]
    # The unit at the fit, as in `Numbers`, of each column of amounts or dates, where it is known.
    units: Mapping[str, str] = field(default_factory=dict)
    # The zones at the fit of each column of times that had one.
    zones: Mapping[str, Zones] = field(default_factory=dict)
    # The columns whose gaps are filled, each with its training mean, or 0 if it has no numbers.
    fills: Mapping[str, float] = field(default_factory=dict)
    absorbed: tuple[KeyedCategory, ...] = ()

    @property
    def labels(self) -> list[str]:
        """Those of the terms, and then those of the absorbed categories."""
        pairs = zip(self.formula.pooled, self.absorbed, strict=True)
        return [term.label for term in self.terms] + [label or own.label for label, own in pairs]

    @property
    def unshrunk_absorbed(self) -> list[KeyedCategory]:
        """The categories after the formula's '|', without the pooled ones that are eliminated."""
        return list(self.absorbed[: self.formula.pooled.count(None)])

    @property
    def learns(self) -> bool:
        """Whether other rows would give other columns for the same levels, as through knots."""
        return bool(self.formula.learned or self.fills or any(map(any, self.knots.values())))

    def pooled_variables(self) -> set[int]:
        """The categories that only penalised terms use, for which any level has a prediction."""
        ordinary = {i for term in self.terms if not term.basis for i, _ in term.categories}
        return {i for term in self.terms for i, _ in term.categories} - ordinary

    def absorbing(self, categories: Iterable[KeyedCategory]) -> "Design":
        """With the levels of the categories after the formula's '|'."""
        absorbed, pooled = tuple(categories), self.formula.pooled
        counts = tuple(own.counts for own in absorbed)
        alone = any(label and own.max() == 1 for label, own in zip(pooled, counts, strict=True))
        alone |= self.layout.pools_rows
        layout = replace(self.layout, absorbed=counts, pooled=pooled, pools_rows=alone)
        return replace(self, absorbed=absorbed, layout=layout)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """For a response of two words, the one that counts as no and the one that counts as yes."""
        found = self.levels.get(self.formula.response.key)
        return found.labels if found else ()

    def columns_of(self, term: Term) -> list[str]:
        """The table's columns that a term reads."""
        nodes = (self.variables[i].node for i in (*term.numbers, *dict(term.categories)))
        return list(dict.fromkeys(name for node in nodes for name in columns_of(node)))

    def numeric_columns(self) -> set[str]:
        """The table's columns that the terms use as numbers."""
        bare = (v.node for v in self.variables.values() if v.node.kind == "name" and not v.levels)
        return self.formula.uses.numbers | {node.value for node in bare}


def used_variables(formula: Formula) -> dict[int, Node]:
    return {i: formula.variables[i] for i in formula.used}


def make_design(
    formula: Formula,
    levels: Mapping[str, Levels],
    learned: Mapping[str, transforms.State],
    dates: Iterable[str] = (),
    logical: Collection[str] = (),
    knots: Mapping[str, Knots] | None = None,
) -> Design:
    """Lay out the columns. `logical` has the keys of the variables to code as true or false."""
    variables = {
        i: Variable(x, category_source(x), levels.get(x.key), transforms.width(x), x.key in logical)
        for i, x in used_variables(formula).items()
    }
    for position, node in formula.squared:
        if not (variables[position].levels or variables[position].logical):
            label = printable(variables[position].node.label)
            raise node.error(
                f"In a formula this means just {label}. For its square write I({label}**2)."
            )
    knots = {smooth.node.key: (knots or {})[smooth.node.key] for smooth, _ in formula.smooths}
    terms = _terms(formula, variables, knots)
    _check_width(formula, terms)
    names = ["Intercept"] * formula.intercept + [x for own in terms for x in _names(own, variables)]
    if not (names or formula.absorbed):
        raise RiskfitError("The formula has no terms and no intercept, so there is nothing to fit.")
    levels = _outcomes(formula, levels)
    levels |= {own.node.key: own.levels for own in variables.values() if own.levels}
    dated = frozenset(dates).intersection(formula.named)
    layout = _layout(formula, terms, variables)
    return Design(formula, levels, learned, dated, variables, terms, tuple(names), layout, knots)


def _terms(
    formula: Formula, variables: Mapping[int, Variable], knots: Mapping[str, Knots]
) -> tuple[Term, ...]:
    """In the formula's order, with the `s` and `pool` terms last."""
    terms, start, code = [], int(formula.intercept), 0
    for positions, skip in zip(formula.terms, _skipped_levels(formula, variables), strict=True):
        nodes = [variables[i].node for i in positions]
        label, keys = ":".join(node.label for node in nodes), frozenset(node.key for node in nodes)
        numbers = tuple(i for i in positions if not variables[i].levels)
        categories = tuple(pair for pair in skip.items() if pair[0] not in numbers)
        both = frozenset(i for i in numbers if skip.get(i) == 0)
        width = prod(variables[i].columns(skip.get(i, 0)) for i in positions)
        bare = [node.kind for node in nodes] == ["name"] and not (categories or both)
        terms.append(Term(label, keys, numbers, categories, start, start + width, code, both, bare))
        start, code = start + width, code + width * bool(categories)
    for smooth, positions in formula.smooths:
        label, keys = smooth.node.label, frozenset([smooth.node.key])
        numbers = tuple(i for i in positions if not variables[i].levels)
        categories = tuple((i, 0) for i in positions if variables[i].levels)
        pairs = zip(positions, knots[smooth.node.key], strict=True)
        basis = Basis(positions, tuple(_margin(smooth, variables[i], own) for i, own in pairs))
        stop = start + basis.size
        terms.append(Term(label, keys, numbers, categories, start, stop, code, basis=basis))
        start, code = stop, code + basis.size
    return tuple(terms)


def _margin(smooth: Smooth, variable: Variable, knots: transforms.State) -> Margin:
    if not variable.levels:
        # With a single knot, the spline is a constant.
        return SplineMargin(np.array(knots), smooth.degree if len(knots) > 1 else 0)
    if not smooth.pooled and len(smooth.margins) == 1:
        raise smooth.node.error(
            f"{printable(variable.node.label)} is a category, and a curve needs numbers. Shrink "
            "its levels with pool() or, if they spell numbers, use as.numeric(as.character(x))."
        )
    return level_margin(variable.levels.counts, smooth.levels, smooth.degree == 3)


def _layout(formula: Formula, terms: Sequence[Term], variables: Mapping[int, Variable]) -> Layout:
    coded = sum(term.width for term in terms if term.categories or term.basis)
    places, dense, entries = [coded] * formula.intercept, 0, 0
    for term in terms:
        if term.basis:
            places += range(term.first_code, term.first_code + term.width)
            entries += term.basis.nonzeros
        elif not term.categories:
            places += range(coded + 1 + dense, coded + 1 + dense + term.width)
            dense += term.width
        elif term.width:
            places += _codes(term, variables)
            entries += prod(variables[i].columns(term.skipped(i)) for i in term.numbers)
    levels = {i: own.levels for i, own in variables.items() if own.levels}
    plain = [term for term in terms if not (term.numbers or term.basis)]
    marks = [term for term in terms if not term.basis and term.both_values >= {*term.numbers}]
    unshrunk = {i for term in terms if not term.basis for i, _ in term.categories}
    intercepts = {i for term in plain for i, _ in term.categories}
    smooths = [(term, term.basis) for term in terms if term.basis]
    pools = [i for smooth, (i, *_) in formula.smooths if smooth.pooled and i in levels]
    return Layout(
        formula.intercept,
        coded,
        entries,
        any(term.numbers and (term.categories or term.basis) for term in terms),
        dense,
        np.array(places, np.int64),
        indicators=tuple(place for term in marks for place in places[term.start : term.stop]),
        smooths=tuple(
            roughness(term.label, term.first_code, basis.margins, smooth.degree)
            for (term, basis), (smooth, _) in zip(smooths, formula.smooths, strict=True)
        ),
        unshrunk=tuple(i in unshrunk for i in levels),
        level_counts=tuple(len(own.labels) for own in levels.values()),
        pools_rows=any(max(levels[i].counts) == 1 for i in pools),
        intercepts=tuple(i in intercepts for i in levels),
        shrunk_by=tuple(tuple(x.label for x, own in smooths if i in own.variables) for i in levels),
        effects=tuple(_effects(plain, levels)),
        computed=not all(term.categories or term.basis or term.bare for term in terms),
    )


def _effects(plain: Sequence[Term], levels: Mapping[int, Levels]) -> Iterator[Effects]:
    """Of the terms of categories alone, those that are not a margin of another."""
    for term in plain:
        if not any(term.keys < other.keys for other in plain):
            own, margins = dict(term.categories), (x for x in plain if x.keys <= term.keys)
            sizes = tuple(len(levels[i].labels) for i in own)
            columns = [i for margin in margins for i in range(margin.start, margin.stop)]
            yield Effects(term.label, tuple(map(list(levels).index, own)), sizes, columns)


def _outcomes(formula: Formula, levels: Mapping[str, Levels]) -> dict[str, Levels]:
    """The response's levels by its key, if it is text."""
    found, label = levels.get(formula.response.key), formula.response.label
    if not (found and formula.family and formula.family.takes_words):
        return {}
    if len(found.labels) != 2:
        fault = f"is {listed(found.labels)} on every row used."
        if len(found.labels) > 2:
            fault = (
                f"has {listed(found.labels)}. To say which counts as yes, write "
                f"I({printable(label)} == {quoted(found.labels[-1])})."
            )
        raise RiskfitError(
            f"The {formula.family.name} loss needs a response with two values, but {quoted(label)} "
            + fault
        )
    if found.labels[0].casefold() in ("yes", "y", "true"):
        found = Levels(found.labels[::-1], found.counts[::-1])
    return {formula.response.key: found}


def _skipped_levels(formula: Formula, variables: Mapping[int, Variable]) -> list[dict[int, int]]:
    """R's coding: a category drops its baseline where an earlier term holds the rest of its own."""
    holding: dict[int, list[frozenset[int]]] = {}
    earlier: set[frozenset[int]] = {frozenset()}
    # An absorbed column's own effects are in the model, as if an earlier term held them.
    pairs = zip(formula.absorbed, formula.pooled, strict=True)
    absorbed = {name for own, label in pairs if label is None for name in own}
    for i, variable in variables.items():
        if variable.levels and variable.source.kind == "name" and variable.source.value in absorbed:
            earlier.add(frozenset([i]))
    skips, needs_intercept = [], not (formula.intercept or absorbed)
    for term in formula.terms:
        whole, skip = frozenset(term), {}
        for i in term:
            if variables[i].levels or variables[i].logical:
                rest = whole - {i}
                held = rest in earlier or any(map(rest.issubset, holding.get(max(rest), ())))
                skip[i], needs_intercept = int(held and not needs_intercept), False
        skips.append(skip)
        earlier.add(whole)
        for i in term:
            holding.setdefault(i, []).append(whole)
    return skips


def _names(term: Term, variables: Mapping[int, Variable]) -> list[str]:
    if term.basis:
        parts = map(_margin_names, [variables[i] for i in term.basis.variables], term.basis.margins)
        return [f"{term.label}[{', '.join(name)}]" for name in product(*parts)]
    factors = [_column_names(variables[i], term.skipped(i)) for i in reversed(term.positions)]
    return [":".join(reversed(name)) for name in product(*factors)]


def _margin_names(variable: Variable, margin: Margin) -> list[str]:
    if not (isinstance(margin, LevelMargin) and variable.levels):
        return [str(i + 1) for i in range(margin.size)]
    pairs = zip(variable.levels.labels, margin.columns.tolist(), strict=False)
    return ["(all)"] * margin.shared + [variable.shown(x) for x, column in pairs if column >= 0]


def _column_names(variable: Variable, skip: int) -> list[str]:
    label = variable.node.label
    if variable.levels:
        return [f"{label}[{variable.shown(level)}]" for level in variable.levels.labels[skip:]]
    if variable.logical and not skip:
        return [f"{label}[false]", f"{label}[true]"]
    return [f"{label}[{i + 1}]" for i in range(variable.width)] if variable.width else [label]


def _codes(term: Term, variables: Mapping[int, Variable]) -> list[int]:
    """Names vary fastest in the first variable, but codes vary fastest in the categories."""
    strides, stride = {}, 1
    for i in (*dict(term.categories), *term.numbers):
        size = variables[i].columns(term.skipped(i))
        strides[i], stride = range(0, stride * size, stride), stride * size
    steps = product(*(strides[i] for i in reversed(term.positions)))
    return [term.first_code + sum(own) for own in steps]


def _check_width(formula: Formula, terms: Sequence[Term]) -> None:
    if (total := sum(term.width for term in terms) + formula.intercept) > MOST_COLUMNS:
        widest = max(terms, key=lambda term: term.width)
        whole, own = (f"{x:,}" if x < 10**15 else "countless" for x in (total, widest.width))
        raise RiskfitError(
            f"The formula makes {whole} columns, and the limit is {MOST_COLUMNS:,}. The widest "
            f"term is {printable(widest.label[:200])}, with {own}: is an ID column used as a "
            "category? Absorb such a category, as in y ~ x | g, or shrink its levels with pool(g)."
        )
