"""A frozen design: the columns that a formula makes, given what was learned from the data."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod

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
    level_margin,
    roughness,
    spline_margin,
)
from riskfit.design.terms.levels import CROSS, KeyedCategory, Levels
from riskfit.errors import RiskfitError, listed, printable, quoted
from riskfit.passes.block import Effects, Layout
from riskfit.tables.batch import Zones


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
    basis: Basis | None = None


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
    # The unit at the fit, as in `Numbers`, of each column of amounts or dates, where it is known.
    units: Mapping[str, str] = field(default_factory=dict)
    # The zones at the fit of each column of times that had one.
    zones: Mapping[str, Zones] = field(default_factory=dict)
    # The columns whose gaps are filled, each with its training mean, or 0 if it has no numbers.
    fills: Mapping[str, float] = field(default_factory=dict)
    absorbed: tuple[KeyedCategory, ...] = ()
    # The knots of each margin of each `s` or `pool` term, by the term's key. A category has none.
    knots: Mapping[str, tuple[transforms.State, ...]] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        """Those of the terms, and then those of the absorbed categories."""
        return [
            *(term.label for term in self.terms),
            *(x or own.label for x, own in zip(self.formula.pooled, self.absorbed, strict=True)),
        ]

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
        layout = replace(
            self.layout, absorbed=counts, pooled=pooled, pools_rows=self.layout.pools_rows or alone
        )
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
    knots: Mapping[str, tuple[transforms.State, ...]] | None = None,
) -> Design:
    """Lay out the columns. `logical` has the keys of the variables to code as true or false."""
    variables = {
        i: Variable(
            node,
            category_source(node),
            levels.get(node.key),
            transforms.width(node),
            node.key in logical,
        )
        for i, node in used_variables(formula).items()
    }
    for position, node in formula.squared:
        if not (variables[position].levels or variables[position].logical):
            label = printable(variables[position].node.label)
            raise node.error(
                f"In a formula this means just {label}. For its square write I({label}**2)."
            )
    skips = _skipped_levels(formula, variables)
    sizes = [
        [variables[i].columns(skip.get(i, 0)) for i in term]
        for term, skip in zip(formula.terms, skips, strict=True)
    ]
    knots = {smooth.node.key: (knots or {})[smooth.node.key] for smooth, _ in formula.smooths}
    bases = [_basis(*pair, variables, knots[pair[0].node.key]) for pair in formula.smooths]
    _check_width(formula, variables, [*map(prod, sizes), *(basis.size for basis in bases)])
    categories = [{i: n for i, n in skip.items() if variables[i].levels} for skip in skips]
    coded = sum(prod(size) for size, own in zip(sizes, categories, strict=True) if own)
    coded += sum(basis.size for basis in bases)

    names, places = (["Intercept"], [coded]) if formula.intercept else ([], [])
    terms, next_code, dense, code_terms = [], 0, 0, 0
    for term, skip, own, size in zip(formula.terms, skips, categories, sizes, strict=True):
        start, numbers = len(names), tuple(i for i in term if i not in own)
        parts = [_column_names(variables[i], skip.get(i, 0)) for i in reversed(term)]
        names += [":".join(reversed(name)) for name in product(*parts)]
        count = len(names) - start
        label = ":".join(variables[i].node.label for i in term)
        keys = frozenset(variables[i].node.key for i in term)
        both = frozenset(i for i in numbers if skip.get(i) == 0)
        pairs = tuple(own.items())
        terms.append(Term(label, keys, numbers, pairs, start, len(names), next_code, both))
        if not own:
            places += range(coded + 1 + dense, coded + 1 + dense + count)
            dense += count
        elif count:
            places += [next_code + code for code in _codes(term, own, size)]
            next_code += count
            code_terms += prod(variables[i].columns(skip.get(i, 0)) for i in numbers)
    indicators = tuple(
        place for term in terms if not term.numbers for place in places[term.start : term.stop]
    )
    penalties = []
    for (smooth, _), basis in zip(formula.smooths, bases, strict=True):
        terms.append(_smooth_term(smooth, basis, variables, len(names), next_code))
        penalties.append(roughness(smooth.node.label, next_code, basis.margins, smooth.degree))
        names += _smooth_names(smooth, basis, variables)
        places += range(next_code, next_code + basis.size)
        next_code, code_terms = next_code + basis.size, code_terms + basis.nonzeros
    if not (names or formula.absorbed):
        raise RiskfitError("The formula has no terms and no intercept, so there is nothing to fit.")
    valued = any(term.numbers and (term.categories or term.basis) for term in terms)
    layout = Layout(
        formula.intercept,
        coded,
        code_terms,
        valued,
        dense,
        np.array(places, np.int64),
        indicators,
        tuple(penalties),
        unshrunk=tuple(
            any(i in own for own in categories) for i in variables if variables[i].levels
        ),
        level_counts=tuple(len(own.levels.labels) for own in variables.values() if own.levels),
        pools_rows=any(
            smooth.pooled and (found := variables[i].levels) is not None and max(found.counts) == 1
            for smooth, (i, *_) in formula.smooths
        ),
        intercepts=tuple(
            any(i in dict(term.categories) and not (term.numbers or term.basis) for term in terms)
            for i in variables
            if variables[i].levels
        ),
        shrunk_by=tuple(
            tuple(term.label for term in terms if term.basis and i in term.basis.variables)
            for i in variables
            if variables[i].levels
        ),
        effects=tuple(_effects(terms, variables)),
    )
    levels = _outcomes(formula, levels) | {
        v.node.key: v.levels for v in variables.values() if v.levels
    }
    dated = frozenset(dates).intersection(formula.named)
    return Design(
        formula, levels, learned, dated, variables, tuple(terms), tuple(names), layout, knots=knots
    )


def _effects(terms: list[Term], variables: Mapping[int, Variable]) -> Iterator[Effects]:
    """The terms of categories alone that are not a margin of another."""
    order = [i for i in variables if variables[i].levels]
    plain = [term for term in terms if term.categories and not (term.numbers or term.basis)]
    for term in plain:
        if not any(term.keys < other.keys for other in plain):
            own, margins = dict(term.categories), (x for x in plain if x.keys <= term.keys)
            sizes = tuple(variables[i].columns(0) for i in own)
            columns = [i for margin in margins for i in range(margin.start, margin.stop)]
            yield Effects(term.label, tuple(map(order.index, own)), sizes, columns)


def _basis(
    smooth: Smooth,
    positions: tuple[int, ...],
    variables: Mapping[int, Variable],
    knots: tuple[transforms.State, ...],
) -> Basis:
    margins: list[Margin] = []
    for variable, own in zip(map(variables.__getitem__, positions), knots, strict=True):
        if not variable.levels:
            margins.append(spline_margin(own, smooth.degree))
        elif smooth.pooled or len(positions) == 2:
            margins.append(level_margin(variable.levels.counts, smooth.levels, smooth.degree == 3))
        else:
            raise smooth.node.error(
                f"{printable(variable.node.label)} is a category, and a curve needs numbers. "
                "Shrink its levels with pool() or, if they spell numbers, use "
                "as.numeric(as.character(x))."
            )
    return Basis(positions, tuple(margins))


def _smooth_term(
    smooth: Smooth, basis: Basis, variables: Mapping[int, Variable], start: int, first_code: int
) -> Term:
    numbers = tuple(i for i in basis.variables if not variables[i].levels)
    categories = tuple((i, 0) for i in basis.variables if variables[i].levels)
    label, keys, stop = smooth.node.label, frozenset([smooth.node.key]), start + basis.size
    return Term(label, keys, numbers, categories, start, stop, first_code, basis=basis)


def _smooth_names(smooth: Smooth, basis: Basis, variables: Mapping[int, Variable]) -> list[str]:
    parts = []
    for position, margin in zip(basis.variables, basis.margins, strict=True):
        variable = variables[position]
        if isinstance(margin, LevelMargin) and variable.levels:
            pairs = zip(variable.levels.labels, margin.columns.tolist(), strict=False)
            shown = [variable.shown(label) for label, column in pairs if column >= 0]
            parts.append(["(all)"] * margin.shared + shown)
        else:
            parts.append([str(i + 1) for i in range(margin.size)])
    label = smooth.node.label
    return [f"{label}[{', '.join(name)}]" for name in product(*parts)]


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
    skips, needs_intercept = (
        [],
        not (formula.intercept or absorbed),
    )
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


def _column_names(variable: Variable, skip: int) -> list[str]:
    label = variable.node.label
    if variable.levels:
        return [f"{label}[{variable.shown(level)}]" for level in variable.levels.labels[skip:]]
    if variable.logical and not skip:
        return [f"{label}[false]", f"{label}[true]"]
    return [f"{label}[{i + 1}]" for i in range(variable.width)] if variable.width else [label]


def _codes(term: tuple[int, ...], skip: Mapping[int, int], sizes: list[int]) -> list[int]:
    """Names vary fastest in the first variable, but codes vary fastest in the categories."""
    strides, stride = {}, 1
    for i, size in sorted(zip(term, sizes, strict=True), key=lambda pair: pair[0] not in skip):
        strides[i], stride = range(0, stride * size, stride), stride * size
    return [sum(steps) for steps in product(*(strides[i] for i in reversed(term)))]


def _check_width(formula: Formula, variables: Mapping[int, Variable], widths: list[int]) -> None:
    total = sum(widths) + formula.intercept
    if total <= MOST_COLUMNS:
        return
    labels = [":".join(variables[i].node.label for i in term) for term in formula.terms]
    labels += [smooth.node.label for smooth, _ in formula.smooths]
    label = printable(labels[widths.index(max(widths))][:200])
    counts = [f"{count:,}" if count < 10**15 else "countless" for count in (total, max(widths))]
    raise RiskfitError(
        f"The formula makes {counts[0]} columns, and the limit is {MOST_COLUMNS:,}. "
        f"The widest term is {label}, with {counts[1]}: is an ID column used as a category? "
        "Absorb such a category, as in y ~ x | g, or shrink its levels with pool(g)."
    )
