"""A model's prediction as a query. A term is an array of coefficients, with an axis a factor."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, pairwise
from math import inf
from typing import Any, NamedTuple

import numpy as np

from riskfit.arrays import Floats
from riskfit.design.formula.syntax import Node, arguments, column_node, constant
from riskfit.design.response import LARGEST_LOG
from riskfit.design.terms import transforms
from riskfit.design.terms.bases import SplineMargin
from riskfit.errors import RiskfitError, checked_choice, listed
from riskfit.export import query as q
from riskfit.export.query import Query, Sql, add, call, case, div, eq, lt, mul, sub
from riskfit.export.variables import Variables, exponential, unwritable
from riskfit.model.effects import Factor, Product, fitted_terms
from riskfit.model.new_rows import unseen_rule
from riskfit.model.prediction import Conversion, scale_conversion
from riskfit.model.record import FitRecord
from riskfit.model.unseen_levels import binned_effects, categories

MOST_LEVELS = 10_000
# A row's unseen levels are averaged over at most this many combinations of known ones.
MOST_COMBINATIONS = 100_000


class _Level(NamedTuple):
    """A category. Its axis has each level, and then an unseen one, whose `code` is negative."""

    code: Sql


class _Pieces(NamedTuple):
    """Piecewise polynomials of `x`. Each piece has its end, its origin and a row for each power."""

    x: Sql
    pieces: list[tuple[float, float, Floats]]


def to_sql(
    model: FitRecord, table: str | Sequence[str], dialect: str, scale: str, unseen: str | None
) -> str:
    """See `Model.to_sql`."""
    query = Query(checked_choice("dialect", dialect, q.DIALECTS))
    path = table.split(".") if isinstance(table, str) else table
    named = isinstance(path, list | tuple) and all(isinstance(x, str) and x for x in path)
    if not (named and 0 < len(path) < 4):
        raise RiskfitError("The table must be a name, such as 'loans' or 'credit.loans'.")
    formula = model.design.formula
    if formula.lags:
        raise unwritable(
            next(iter(formula.lags)),
            "it needs other rows. Compute the earlier value as a column, and fit to that.",
        )
    convert, variables = scale_conversion(model, scale), Variables(model, query)
    required = (x for x in formula.uses.columns if x in formula.uses.required - variables.filled)
    query.refusals += [q.null(variables.read(name)) for name in required]
    writer = _Terms(variables, unseen_rule(unseen))
    offset = query.let(q.total([*map(variables.variable, formula.offsets)]))
    if formula.offsets and formula.family and formula.family.link == "log":
        query.refusals.append(q.gt(offset, float(LARGEST_LOG)))
    parts, weight = writer.parts(convert.curved_mean and model.estimate.averages_responses)
    combined = query.let(q.total([model.estimate.constant, *parts]))
    fitted = query.let(add(combined, offset)) if formula.offsets else combined
    text = query.written(path, _converted(query, convert, fitted, combined), weight)
    if query.dialect in q.LIMITED and (size := len(text.encode())) > q.MOST_BYTES:
        largest = np.argsort([-term.table.size for term in writer.terms], kind="stable")[:3]
        raise RiskfitError(
            f"The query has {size:,} bytes, and {query.dialect} takes {q.MOST_BYTES:,}. Leave out "
            f"or shrink the largest terms: {listed(model.design.labels[i] for i in largest)}."
        )
    return text


class _Terms:
    """A model's terms, under a value of `unseen`.

    `codes` has each category's level by its factor's key. Those that are `averaged` may be unseen.
    """

    def __init__(self, variables: Variables, rule: str | None) -> None:
        self.variables, self.query, self.rule = variables, variables.query, rule
        self.design = design = variables.design
        self.terms = fitted_terms(design, variables.model.estimate)
        self.codes, self.averaged = dict[object, Sql](), set[object]()
        pooled = design.pooled_variables()
        for i, own in design.variables.items():
            if levels := own.levels:
                self._add(own.node.key, own.source.label, [own.node], levels.labels, i in pooled)
        for keyed, pool in zip(design.absorbed, design.formula.pooled, strict=True):
            nodes = [*map(column_node, keyed.columns)]
            self._add(keyed, keyed.label, nodes, keyed.labels, bool(pool))

    def _add(self, key: object, name: str, nodes: list[Node], labels: Any, pooled: bool) -> None:
        """A category, whose labels are a tuple or are in Arrow."""
        if len(labels) > MOST_LEVELS:
            raise unwritable(
                name,
                f"it has {len(labels):,} levels, and the limit is {MOST_LEVELS:,}. Keep its "
                "commonest levels, or load model.effects() as a table and join that.",
            )
        place = partial(self.variables.crossed, nodes, [*map(str, labels)])
        self.codes[key], lenient = place(False), pooled and self.rule is None
        gaps = [test for node in nodes for test in self.variables.gaps(node)]
        self.query.refusals.append(q.null(self.codes[key]))
        if self.rule != "average":
            refused = lt(self.codes[key], 0)
            if lenient:
                refused = q.both(refused, q.ge(place(True), 0))
            if gaps:
                refused = eq(case([*((test, 0) for test in gaps), (refused, 1)]), 1)
            self.query.refusals.append(refused)
        if self.rule == "average" or lenient or gaps:
            self.averaged.add(key)

    def parts(self, mixed: bool) -> tuple[list[Sql], Sql]:
        """The parts of the linear predictor and, if a row may be repeated, each copy's weight.

        If `mixed`, a row with an unseen level is repeated for each known one, as in `level_means`.
        """
        query, tables, crossed = self.query, [], set[object]()
        for own in categories(self.design, self.averaged if mixed else ()):
            unseen = lt(self.codes[next(iter(own.codes))], 0)
            if any(x.factors for x in own.deviations(self.terms)):
                tables.append((unseen, [*own.codes], [own.shares, *own.codes.values()]))
                crossed.update(own.codes)
            else:
                tables.append((unseen, [], [*binned_effects(own, self.terms)[::-1]]))
        late = [any(x.key in crossed for x in term.factors) for term in self.terms]
        early = (term for term, own in zip(self.terms, late, strict=True) if not own)
        added, weights = [query.let(q.total([*map(self._term, early)]))], []
        if not tables:
            return added, None
        sizes = [case([(unseen, float(len(columns[0])))], 1.0) for unseen, _, columns in tables]
        few = query.let(case([(q.le(q.total(sizes, mul), float(MOST_COMBINATIONS)), 1)]))
        query.refusals.append(q.null(few))
        joined = [query.join(case([(x, few)]), [a.tolist() for a in own]) for x, _, own in tables]
        for (_, keys, _), (share, *values) in zip(tables, joined, strict=True):
            weights.append(call("COALESCE", share, 1.0))
            added += [] if keys else [call("COALESCE", values[0], 0.0)]
            for key, code in zip(keys, values, strict=False):
                self.codes[key] = query.let(call("COALESCE", code, self.codes[key]))
        return [*added, *map(self._term, compress(self.terms, late))], q.total(weights, mul)

    def _term(self, term: Product) -> Sql:
        table, factors = term.table, []
        for axis, own in enumerate(term.factors):
            table, code = own.by_level(table, axis), self.codes.get(own.key)
            factors.append(self._numbers(own) if code is None else _Level(code))
        # With the levels outermost, a row computes only its own level's part.
        axes = np.argsort([not isinstance(x, _Level) for x in factors], kind="stable")
        return self.query.let(_contracted([factors[i] for i in axes], table.transpose(axes)))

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


def _contracted(factors: Sequence[_Level | _Pieces | list[Sql]], table: Floats) -> Sql:
    """The sum, over the table's entries, of each times its factors."""
    if not factors or not table.any():
        return float(table.sum())
    factor, inner = factors[0], partial(_contracted, factors[1:])
    if isinstance(factor, _Level):
        own = ((i, inner(row)) for i, row in enumerate(table[:-1]) if (row != table[-1]).any())
        return case(own, inner(table[-1]), factor.code)
    if not isinstance(factor, _Pieces):
        return q.total([mul(inner(row), x) for row, x in zip(table, factor, strict=True)])
    branches = []
    for end, origin, rows in factor.pieces:
        t, (value, *lower) = sub(factor.x, origin), map(inner, np.tensordot(rows, table, 1)[::-1])
        for coefficient in lower:
            value = add(mul(value, t), coefficient)
        branches.append((lt(factor.x, end), value))
    return case(branches[:-1], branches[-1][1])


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
        lines = np.stack([values[:, :-1].T, slopes.T], axis=1)
        pieces = [(knots[0], 0.0, values[:, :1].T), *zip(knots[1:], knots[:-1], lines, strict=True)]
        factors = [_Pieces(combined, [*pieces, (inf, 0.0, values[:, -1:].T)])]
        shift, variance = (_contracted(factors, row) for row in np.diag(1.0 * values.any(axis=1)))
    x = query.let(add(fitted, shift))
    if inverse.rate:
        return sub(exponential(mul(x, inverse.rate)), inverse.offset)
    return add(sub(case([(lt(x, 0.0), 0.0)], mul(x, x)), inverse.offset), variance)
