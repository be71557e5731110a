"""A model's prediction as a query. A term is an array of coefficients, with an axis a factor."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from riskfit.arrays import Floats
from riskfit.design.formula.syntax import Node, arguments, column_node, constant
from riskfit.design.response import LARGEST_LOG
from riskfit.design.terms import transforms
from riskfit.design.terms.bases import LevelMargin, SplineMargin
from riskfit.errors import RiskfitError, checked_choice, listed
from riskfit.export import query as q
from riskfit.export.query import Query, Sql, add, call, case, div, eq, lt, mul, sub
from riskfit.export.variables import Variables, exponential, unwritable
from riskfit.model.effects import Factor, Product, fitted_terms
from riskfit.model.mixture import binned
from riskfit.model.new_rows import unseen_rule
from riskfit.model.prediction import Conversion, scale_conversion
from riskfit.model.record import FitRecord

MOST_LEVELS = 10_000
# A row's unseen levels are averaged over at most this many combinations of known ones.
MOST_COMBINATIONS = 100_000


@dataclass(eq=False)
class _Levels:
    """A category. Its axis has each level, and then an unseen one, whose `code` is negative.

    If unseen levels are `averaged`, the known ones count by their `sizes`.
    """

    source: str
    labels: Sequence[str]
    sizes: Floats
    code: Sql
    averaged: bool


class _Pieces(NamedTuple):
    """Piecewise polynomials of `x`. Each piece has its end, its origin and a row for each power."""

    x: Sql
    pieces: list[tuple[float, float, Floats]]


class _Term(NamedTuple):
    """A factor that is a list has plain columns."""

    label: str
    factors: list[_Levels | _Pieces | list[Sql]]
    coefficients: Floats


def to_sql(
    model: FitRecord, table: str | Sequence[str], dialect: str, scale: str, unseen: str | None
) -> str:
    """See `Model.to_sql`."""
    query = Query(checked_choice("dialect", dialect, q.DIALECTS))
    path = table.split(".") if isinstance(table, str) else table
    named = isinstance(path, list | tuple) and all(isinstance(x, str) and x for x in path)
    if not (named and 0 < len(path) < 4):
        raise RiskfitError("The table must be a name, such as 'loans' or 'credit.loans'.")
    formula, predictor = model.design.formula, model.estimate.predictor
    if formula.lags:
        raise unwritable(
            next(iter(formula.lags)),
            "it needs other rows. Compute the earlier value as a column, and fit to that.",
        )
    convert, variables = scale_conversion(model, scale), Variables(model, query)
    required = (x for x in formula.uses.columns if x in formula.uses.required - variables.filled)
    query.refusals += [q.null(variables.read(name)) for name in required]
    terms = _Terms(variables, unseen_rule(unseen)).all()
    offset = query.let(q.total([*map(variables.variable, formula.offsets)]))
    if formula.offsets and formula.family and formula.family.link == "log":
        query.refusals.append(q.gt(offset, float(LARGEST_LOG)))
    mixed = convert.curved_mean and model.estimate.averages_responses
    origin = float(predictor.combined(predictor.scaling.origin(), exact=True)[0])
    parts, weight = _mixture(query, terms, mixed)
    combined = query.let(q.total([origin, *parts]))
    fitted = query.let(add(combined, offset)) if formula.offsets else combined
    text = query.written(path, _converted(query, convert, fitted, combined), weight)
    if query.dialect in q.LIMITED and (size := len(text.encode())) > q.MOST_BYTES:
        largest = sorted(terms, key=lambda term: -term.coefficients.size)[:3]
        raise RiskfitError(
            f"The query has {size:,} bytes, and {query.dialect} takes {q.MOST_BYTES:,}. Leave out "
            f"or shrink the largest terms: {listed(term.label for term in largest)}."
        )
    return text


class _Terms:
    """A model's terms, under a value of `unseen`."""

    def __init__(self, variables: Variables, rule: str | None) -> None:
        self.variables, self.design, self.rule = variables, variables.design, rule
        pooled = self.design.pooled_variables()
        self.levels: dict[object, _Levels] = {
            own.node.key: self._category(
                own.source.label, [own.node], own.levels.labels, own.levels.counts, i in pooled
            )
            for i, own in self.design.variables.items()
            if own.levels
        }
        for keyed, label in zip(self.design.absorbed, self.design.formula.pooled, strict=True):
            nodes, labels = [*map(column_node, keyed.columns)], keyed.labels[: MOST_LEVELS + 1]
            self.levels[keyed] = self._category(
                keyed.label, nodes, labels.to_pylist(), keyed.counts, bool(label)
            )

    def all(self) -> list[_Term]:
        terms = fitted_terms(self.design, self.variables.model.estimate)
        return [*map(self._term, self.design.labels, terms)]

    def _category(
        self, source: str, nodes: list[Node], labels: Sequence[str], counts: ArrayLike, pooled: bool
    ) -> _Levels:
        variables, sizes = self.variables, np.array(counts, float)
        if len(sizes) > MOST_LEVELS:
            raise unwritable(
                source,
                f"it has {len(sizes):,} levels, and the limit is {MOST_LEVELS:,}. Keep its "
                "commonest levels, or load model.effects() as a table and join that.",
            )
        code, lenient = variables.crossed(nodes, labels, False), pooled and self.rule is None
        gaps = [test for node in nodes for test in variables.gaps(node)]
        variables.query.refusals.append(q.null(code))
        if self.rule != "average":
            refused = lt(code, 0)
            if lenient:
                refused = q.both(refused, q.ge(variables.crossed(nodes, labels, True), 0))
            if gaps:
                refused = eq(case([*((test, 0) for test in gaps), (refused, 1)]), 1)
            variables.query.refusals.append(refused)
        averaged = self.rule == "average" or lenient or bool(gaps)
        return _Levels(source, labels, np.ones(len(sizes)) if pooled else sizes, code, averaged)

    def _term(self, label: str, term: Product) -> _Term:
        table = term.table
        for axis, factor in enumerate(term.factors):
            if isinstance(margin := factor.margin, LevelMargin):
                shared = table.take([0], axis) * margin.shared
                table = table.take(margin.columns.clip(-1), axis) + shared
        factors = [self.levels.get(x.key) or self._numbers(x) for x in term.factors]
        # With the levels outermost, a row computes only its own level's part.
        axes = np.argsort([not isinstance(x, _Levels) for x in factors], kind="stable")
        return _Term(label, [factors[axis] for axis in axes], table.transpose(axes))

    def _numbers(self, factor: Factor) -> _Pieces | list[Sql]:
        variable, margin, let = factor.variable, factor.margin, self.variables.let
        node = variable.node
        x = self.variables.variable(arguments(node)["x"] if variable.width else node)
        if isinstance(margin, SplineMargin):
            if not margin.degree:
                return [1.0]
            knots = margin.knots.tolist()
            basis = partial(transforms.b_spline, knots=knots, degree=margin.degree, intercept=True)
            inside = let(q.clip(x, knots[0], knots[-1]))
            return _Pieces(inside, _pieces(basis, knots, margin.degree))
        if not variable.width:
            return [sub(1.0, x), x] if factor.both_values else [x]
        state = [*map(float, self.design.learned[node.key])]
        basis = partial(transforms.apply, node, tuple(state))
        if node.value == "bs":
            given = arguments(node).get("degree")
            return _Pieces(x, _pieces(basis, state, int(constant(given)) if given else 3))
        if node.value == "ns":
            low, high = state[0], state[-1]
            before, after = (_pieces(basis, [a, a + high - low], 1) for a in (2 * low - high, high))
            return _Pieces(x, [(low, *before[0][1:]), *_pieces(basis, state, 3), *after])
        if not state:
            return [call("POWER", x, power + 1.0) for power in range(variable.width)]
        t, columns, norm = let(div(sub(x, state[0]), state[1])), [0.0, state[2]], 0.0
        for a, b in zip(state[3::2], state[4::2], strict=True):
            columns.append(let(div(sub(mul(sub(t, a), columns[-1]), mul(norm, columns[-2])), b)))
            norm = b
        return columns[2:]


def _pieces(
    basis: Callable[[Floats], Floats], knots: Sequence[float], degree: int
) -> list[tuple[float, float, Floats]]:
    """Between two knots a spline is the polynomial through its values at Chebyshev's nodes."""
    pieces, nodes = [], (1 + np.polynomial.chebyshev.chebpts1(degree + 1)) / 2
    for low, high in pairwise(sorted(set(knots))):
        x = low + nodes * (high - low)
        powers = np.vander((x - low) / (high - low), increasing=True)
        rows = np.linalg.lstsq(powers, basis(x).T, rcond=1e-16)[0]
        pieces.append((high, low, rows / (high - low) ** np.arange(degree + 1.0)[:, None]))
    return pieces


def _contracted(factors: Sequence[_Levels | _Pieces | list[Sql]], table: Floats) -> Sql:
    """The sum, over the table's entries, of each times its factors."""
    if not factors or not table.any():
        return float(table.sum())
    factor, inner = factors[0], partial(_contracted, factors[1:])
    if isinstance(factor, _Levels):
        own = ((i, inner(row)) for i, row in enumerate(table[:-1]) if (row != table[-1]).any())
        return case(own, inner(table[-1]), factor.code)
    if not isinstance(factor, _Pieces):
        return q.total([mul(inner(row), x) for row, x in zip(table, factor, strict=True)])
    branches = []
    for end, origin, rows in factor.pieces:
        t, powers = sub(factor.x, origin), [*map(inner, np.tensordot(rows, table, 1)[::-1])]
        branches.append((lt(factor.x, end), reduce(partial(_horner, t), powers)))
    return case(branches[:-1], branches[-1][1])


def _horner(t: Sql, higher: Sql, coefficient: Sql) -> Sql:
    return add(mul(higher, t), coefficient)


def _mixture(query: Query, terms: list[_Term], mixed: bool) -> tuple[list[Sql], Sql]:
    """The parts of the linear predictor and, if a row may be repeated, each copy's weight.

    Where `mixed`, a row with an unseen level is repeated for each known one, as in `level_means`.
    """
    groups: dict[object, list[_Levels]] = {}
    found = (x for term in terms for x in term.factors if isinstance(x, _Levels))
    for own in dict.fromkeys(found) if mixed else ():
        if own.averaged:
            groups.setdefault((own.source, frozenset(own.labels)), []).append(own)
    tables, crossed = [], set()
    for group in groups.values():
        orders = {own: np.argsort(own.labels) for own in group}
        lead = max(group, key=lambda own: own.sizes.max())
        shares = lead.sizes[orders[lead]] / lead.sizes.sum()
        used = [x for x in terms if any(own is f for own in group for f in x.factors)]
        if any(len(term.factors) > 1 for term in used):
            tables.append((lead.code, group, [shares, *orders.values()]))
            crossed |= {term.label for term in used}
        else:
            effects = sum(
                x.coefficients[orders[own]] - x.coefficients[-1]
                for x in used
                for own in group
                if own is x.factors[0]
            )
            tables.append((lead.code, [], [*binned(np.asarray(effects), shares)[::-1]]))

    def parts(late: bool) -> Iterator[Sql]:
        chosen = (term for term in terms if (term.label in crossed) == late)
        return (query.let(_contracted(x.factors, x.coefficients)) for x in chosen)

    added, weights = [query.let(q.total([*parts(False)]))], []
    if not tables:
        return added, None
    sizes = [case([(lt(code, 0), float(len(columns[0])))], 1.0) for code, _, columns in tables]
    few = query.let(case([(q.le(q.total(sizes, mul), float(MOST_COMBINATIONS)), 1)]))
    query.refusals.append(q.null(few))
    joined = [
        query.join(case([(lt(code, 0), few)]), [x.tolist() for x in own]) for code, _, own in tables
    ]
    for (_, group, _), (share, *values) in zip(tables, joined, strict=True):
        weights.append(call("COALESCE", share, 1.0))
        added += [] if group else [call("COALESCE", values[0], 0.0)]
        for own, code in zip(group, values, strict=False):
            own.code = query.let(call("COALESCE", code, own.code))
    return [*added, *parts(True)], q.total(weights, mul)


def _converted(query: Query, convert: Conversion, fitted: Sql, combined: Sql) -> Sql:
    """As `Conversion.centres`."""
    if convert.family:
        bounded = q.clip(fitted, -700.0, 700.0)
        if convert.family.link == "log":
            return call("EXP", bounded)
        return div(1.0, add(1.0, call("EXP", sub(0.0, bounded))))
    if not (inverse := convert.inverse):
        return fitted
    shift = variance = 0.0
    if curves := convert.smearing:
        knots, values = curves.knots, curves.values
        slopes = np.diff(values) / np.diff(knots)
        pieces = [(knots[0], 0.0, values[:, :1].T)]
        pieces += [
            (b, a, np.array([values[:, i], slopes[:, i]]))
            for i, (a, b) in enumerate(pairwise(knots))
        ]
        lines = [_Pieces(combined, [*pieces, (inf, 0.0, values[:, -1:].T)])]
        shift, variance = (
            _contracted(lines, row) if own.any() else 0.0
            for row, own in zip(np.eye(2), values, strict=True)
        )
    x = query.let(add(fitted, shift))
    grown = (
        exponential(mul(x, inverse.rate)) if inverse.rate else case([(lt(x, 0.0), 0.0)], mul(x, x))
    )
    return add(sub(grown, inverse.offset), variance)
