"""A frozen design: the columns that a formula makes, given what was learned from the data."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod

import numpy as np

from riskfit.design.formula.categories import category_source
from riskfit.design.formula.expansion import MOST_COLUMNS, Formula
from riskfit.design.formula.syntax import Node
from riskfit.design.terms import transforms
from riskfit.design.terms.levels import CROSS, Levels
from riskfit.errors import RiskfitError, listed, printable, quoted
from riskfit.passes.block import Layout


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
    """

    label: str
    keys: frozenset[str]
    numbers: tuple[int, ...]
    categories: tuple[tuple[int, int], ...]
    start: int
    stop: int
    first_code: int
    both_values: frozenset[int] = frozenset()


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
    # The columns whose gaps are filled, each with its training mean, or 0 if it has no numbers.
    fills: Mapping[str, float] = field(default_factory=dict)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """For a response of two words, the one that counts as no and the one that counts as yes."""
        found = self.levels.get(self.formula.response.key)
        return found.labels if found else ()

    def numeric_columns(self) -> set[str]:
        """The table's columns that the terms use as numbers."""
        bare = (v.node for v in self.variables.values() if v.node.kind == "name" and not v.levels)
        return self.formula.uses.numbers | {node.value for node in bare}


def used_variables(formula: Formula) -> dict[int, Node]:
    return {i: formula.variables[i] for i in sorted({i for term in formula.terms for i in term})}


def make_design(
    formula: Formula,
    levels: Mapping[str, Levels],
    learned: Mapping[str, transforms.State],
    dates: Iterable[str] = (),
    logical: Collection[str] = (),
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
    _check_width(formula, variables, [prod(size) for size in sizes])
    categories = [{i: n for i, n in skip.items() if variables[i].levels} for skip in skips]
    coded = sum(prod(size) for size, own in zip(sizes, categories, strict=True) if own)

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
    if not names:
        raise RiskfitError("The formula has no terms and no intercept, so there is nothing to fit.")
    valued = any(term.numbers and term.categories for term in terms)
    indicators = tuple(
        place for term in terms if not term.numbers for place in places[term.start : term.stop]
    )
    layout = Layout(
        formula.intercept, coded, code_terms, valued, dense, np.array(places), indicators
    )
    levels = _outcomes(formula, levels) | {
        v.node.key: v.levels for v in variables.values() if v.levels
    }
    dated = frozenset(dates).intersection(formula.named)
    return Design(formula, levels, learned, dated, variables, tuple(terms), tuple(names), layout)


def _outcomes(formula: Formula, levels: Mapping[str, Levels]) -> dict[str, Levels]:
    """The response's levels by its key, if it is text."""
    found, label = levels.get(formula.response.key), formula.response.label
    if not (found and formula.family and formula.family.takes_words):
        return {}
    if len(found.labels) != 2:
        raise RiskfitError(
            f"The {formula.family.name} loss needs a response with two values, but {quoted(label)} "
            f"has {listed(found.labels)}. To say which counts as yes, write "
            f"I({printable(label)} == {quoted(found.labels[-1])})."
        )
    return {formula.response.key: found}


def _skipped_levels(formula: Formula, variables: Mapping[int, Variable]) -> list[dict[int, int]]:
    """R's coding: a category drops its baseline where an earlier term holds the rest of its own."""
    holding: dict[int, list[frozenset[int]]] = {}
    earlier: set[frozenset[int]] = {frozenset()}
    skips, needs_intercept = [], not formula.intercept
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
    term = formula.terms[widths.index(max(widths))]
    label = printable(":".join(variables[i].node.label for i in term)[:200])
    counts = [f"{count:,}" if count < 10**15 else "countless" for count in (total, max(widths))]
    raise RiskfitError(
        f"The formula makes {counts[0]} columns, and the limit is {MOST_COLUMNS:,}. "
        f"The widest term is {label}, with {counts[1]}: is an ID column used as a category?"
    )
