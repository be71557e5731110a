"""A formula's numbers and levels as SQL, with NULL where the evaluator has NaN."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from functools import partial, reduce
from math import inf, log

import numpy as np
from sqlglot import exp

from riskfit.design.formula import categories
from riskfit.design.formula.expressions import date_constant, label_test
from riskfit.design.formula.functions import CALENDAR, LEARNED, STATISTICS, UNCUT_DATE
from riskfit.design.formula.syntax import Node, arguments, named_constant
from riskfit.design.terms import levels as labelling
from riskfit.design.terms.levels import CROSS, GAP, TRUTHS, as_label, match, meaning_of
from riskfit.errors import RiskfitError, quoted
from riskfit.export import query as q
from riskfit.export.query import Query, Sql, add, call, case, div, eq, ge, gt, le, lt, mul, ne, sub
from riskfit.model.record import FitRecord
from riskfit.tables import date_days, missing_labels
from riskfit.tables.batch import ZONED
from riskfit.tables.values.conventions import PLAIN_NUMBER, number_gaps, sentinels

_SPACES = [" ", *(exp.Chr(expressions=[q.tree(code)]) for code in (9, 10, 13, 160))]
_TESTS = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
_floor, _ceil, _abs = (partial(call, name) for name in ("FLOOR", "CEIL", "ABS"))


def unwritable(label: str, reason: str) -> RiskfitError:
    return RiskfitError(f"{quoted(label)} cannot be written as SQL: {reason}")


def _flag(test: Sql) -> Sql:
    return case([(test, 1.0), (exp.Not(this=exp.Paren(this=test)), 0.0)])


def _among(x: Sql, values: Collection[str | float]) -> Sql:
    return exp.In(this=x, expressions=[*map(q.tree, sorted(values))])


def _log(x: Sql) -> Sql:
    return case([(gt(x, 0.0), call("LN", x)), (eq(x, 0.0), -inf)])


def exponential(x: Sql) -> Sql:
    return case([(gt(x, 709.78), inf), (lt(x, -700.0), 0.0)], call("EXP", x))


def _divide(x: Sql, y: Sql) -> Sql:
    by_zero = case([(gt(x, 0.0), inf), (lt(x, 0.0), -inf)])
    return case([(eq(y, 0.0), by_zero)], div(x, call("NULLIF", y, 0.0)))


def _power(x: Sql, y: Sql) -> Sql:
    undefined = q.both(lt(x, 0.0), ne(y, _floor(y)))
    return case([(undefined, None), (q.both(eq(x, 0.0), lt(y, 0.0)), inf)], call("POWER", x, y))


def _within(name: str, bound: float, x: Sql) -> Sql:
    return case([(le(_abs(x), bound), call(name, x))])


def _hyperbolic(operation: Sql, x: Sql) -> Sql:
    return div(operation(exponential(x), exponential(sub(0.0, x))), 2.0)


def _least(x: Sql, y: Sql) -> Sql:
    return case([(le(x, y), x), (gt(x, y), y)])


def _greatest(x: Sql, y: Sql) -> Sql:
    return case([(le(x, y), y), (gt(x, y), x)])


# Each is guarded, since most databases stop the whole query at a value outside the domain.
_FUNCTIONS: dict[str, Callable[..., Sql]] = {
    **{name: lambda x, y, test=test: _flag(test(x, y)) for name, test in _TESTS.items()},
    **dict(zip("+-*/^", (add, sub, mul, _divide, _power), strict=True)),
    "np.power": _power,
    **dict.fromkeys(("I", "as.numeric", "as.character", UNCUT_DATE), lambda x: x),
    "floor": _floor,
    "as.Date": _floor,
    "ceil": _ceil,
    "ceiling": _ceil,
    "abs": _abs,
    **{name: partial(_within, name.upper(), 1e300) for name in ("sin", "cos", "tan")},
    **{name: partial(_within, name.upper(), 1.0) for name in ("asin", "acos")},
    **{name: partial(call, name.upper()) for name in ("atan", "asinh")},
    "sinh": partial(_hyperbolic, sub),
    "cosh": partial(_hyperbolic, add),
    "exp": exponential,
    "pmin": _least,
    "pmax": _greatest,
    "&": lambda x, y: _flag(q.both(ne(x, 0.0), ne(y, 0.0))),
    "|": lambda x, y: _flag(q.either(ne(x, 0.0), ne(y, 0.0))),
    "tanh": lambda x: call("TANH", q.clip(x, -20.0, 20.0)),
    "acosh": lambda x: case([(ge(x, 1.0), call("ACOSH", x))]),
    "atanh": lambda x: div(sub(_log(add(1.0, x)), _log(sub(1.0, x))), 2.0),
    "expm1": lambda x: sub(exponential(x), 1.0),
    "log": lambda x, base=None: _log(x) if base is None else _divide(_log(x), _log(base)),
    "log1p": lambda x: _log(add(1.0, x)),
    "sqrt": lambda x: case([(ge(x, 0.0), call("SQRT", x))]),
    "sign": lambda x: sub(_flag(gt(x, 0.0)), _flag(lt(x, 0.0))),
    "trunc": lambda x: case([(lt(x, 0.0), _ceil(x))], _floor(x)),
    "is.na": lambda x: case([(q.null(x), 1.0)], 0.0),
    "as.logical": lambda x: _flag(ne(x, 0.0)),
    "ifelse": lambda test, yes, no: case([(ne(test, 0.0), yes), (eq(test, 0.0), no)]),
    "np.square": lambda x: mul(x, x),
    "np.clip": lambda x, low, high: _least(_greatest(x, low), high),
}


class Variables:
    """Writes each column, expression and category of a model once."""

    def __init__(self, model: FitRecord, query: Query) -> None:
        self.model, self.design, self.query, self.let = model, model.design, query, query.let
        self.filled = {*self.design.fills, *self.design.formula.uses.filled_keys}
        self._written: dict[object, Sql] = {}

    def _once(self, key: object, make: Callable[[], Sql]) -> Sql:
        if key not in self._written:
            self._written[key] = self.let(make())
        return self._written[key]

    def read(self, name: str) -> Sql:
        """A column as numbers or as text, before any gap is filled."""
        return self._numbers(name) if name in self.design.numeric_columns() else self._text(name)

    def _text(self, name: str) -> Sql:
        text = q.cast(self.query.column(name), "text")
        gaps = _among(text, {"", *missing_labels(self.model.inputs.na)})
        return self._once(("text", name), lambda: case([(gaps, None)], text))

    def _spelled(self, text: Sql) -> Sql:
        """The number that some text spells. True is 1."""
        return case([("true", 1.0), ("false", 0.0)], self.query.number(text), call("LOWER", text))

    def _numbers(self, name: str, local: bool = False) -> Sql:
        zones = self.design.zones.get(name, ())
        local = local and bool(set(zones) - {"UTC", 0})
        if (key := ("numbers", name, local)) in self._written:
            return self._written[key]
        query, na = self.query, self.model.inputs.na
        column = query.column(name)
        text = q.cast(column, "text")
        if local:
            named = len(zones) == 1 and isinstance(zones[0], str)
            if not (named and query.dialect in ("duckdb", "postgres")):
                raise unwritable(
                    name,
                    "the parts of a time with a zone need a named zone, and DuckDB or PostgreSQL. "
                    "Fit to local times without a zone.",
                )
            column = exp.AtTimeZone(this=q.cast(column, "timestamptz"), zone=q.tree(zones[0]))
        if name in self.design.dates:
            x = query.days(column, self.design.units.get(name) == ZONED and not local)
        elif {*self.model.ranges.get(name, ())} <= {0, 1}:
            x = self._spelled(text)
        else:
            x = query.number(column) if query.dialect == "sqlite" else q.cast(column)
        x = self.let(x)
        if name in self.filled or name not in self.design.formula.uses.required:
            # What is neither a finite number nor a gap must not pass for a gap.
            gap = q.either(q.null(text), _among(text, number_gaps(na)))
            query.refusals.append(eq(self.let(case([(lt(_abs(x), inf), 0), (gap, 0)], 1)), 1))
        coded = [(_among(x, sentinels(na)), None)] if sentinels(na) else []
        return self._once(key, lambda: case([*coded, (lt(_abs(x), inf), x)]))

    def variable(self, node: Node) -> Sql:
        """The expression's value. A row on which that is not finite is refused."""
        if node.kind == "name":
            return self._column(node.value)
        if (key := ("finite", node.key)) not in self._written:
            x = self.value(node)
            self._written[key] = self.let(case([(lt(_abs(x), inf), x)]))
            self.query.refusals.append(q.null(self._written[key]))
        return self._written[key]

    def _column(self, name: str, local: bool = False) -> Sql:
        x, fill = self._numbers(name, local), self.design.fills.get(name)
        return x if fill is None else self._once(x.name, lambda: call("COALESCE", x, float(fill)))

    def value(self, node: Node, local: bool = False) -> Sql:
        """With `local`, a time that has a zone is read on its own clock."""
        if node.kind == "name":
            constant = named_constant(node)
            return self._column(node.value, local) if constant is None else q.tree(constant)
        if node.kind in ("number", "text"):
            return q.tree(float(node.value) if node.kind == "number" else date_constant(node))
        return self._once((node.key, local), lambda: self._computed(node, local))

    def _computed(self, node: Node, local: bool) -> Sql:
        if node.kind == "prefix":
            x = self.value(node.parts[0], local)
            return {"-": sub(0.0, x), "+": x, "!": _flag(eq(x, 0.0))}[node.value]
        if test := label_test(node):
            wanted = [*map(as_label, test[1])]
            wanted += [labelling.spelled_date(x) for x in map(date_days, wanted) if x is not None]
            place = self.position(test[0], list(dict.fromkeys(wanted)))
            found = _flag((lt if node.tags == ("!=",) else ge)(place, 0))
            return call("COALESCE", found, 0.0) if node.tags == ("%in%",) else found
        if node.kind == "chain":
            result, *rest = (self.value(part, local) for part in node.parts)
            for operator, x in zip(node.tags, rest, strict=True):
                result = self._apply(node, operator, result, x)
            return result
        if categories.is_category(node):
            return self._ranks(node)
        name, given = node.value, arguments(node)
        first = next(iter(given.values()))
        if name == "is.na" and first.kind == "name":
            return _FUNCTIONS[name](self.read(first.value))
        if name in LEARNED:
            state = [*map(float, self.design.learned[node.key])]
            if name in STATISTICS:
                return q.cast(state[0])
            return div(sub(self.value(first, local), state[0]), state[1])
        if name not in CALENDAR:
            return self._apply(node, name, *(self.value(x, local) for x in given.values()))
        if first.kind == "name" and first.value not in self.design.dates:
            raise unwritable(node.label, "its column holds no dates. Store the hour as a number.")
        return self._calendar(name, self.value(first, local=True))

    def _apply(self, node: Node, name: str, *inputs: Sql) -> Sql:
        x, y = inputs[0], inputs[-1]
        if name in ("round", "np.round"):
            result = self._round(name == "round", *inputs)
        elif name in ("%%", "%/%"):
            result = self._modulo(x, y)[name == "%%"]
        elif name in ("log2", "log10"):
            # Exact at whole powers, as floor(log10(x)) needs.
            rough = self.let(div(_log(x), log(base := float(name[3:]))))
            whole = self.let(_floor(add(q.clip(rough, -300.0, 300.0), 0.5)))
            result = case([(eq(call("POWER", base, whole), x), whole)], rough)
        elif name in _FUNCTIONS:
            result = _FUNCTIONS[name](*inputs)
        else:
            raise unwritable(node.label, f"{name}() has no translation. Add it as a column.")
        result = self.let(result)
        # Infinities can make a NaN, which most databases rank above every number.
        nested = name in ("+", "-", "*", "/") and any(part.parts for part in node.parts)
        return self.let(case([(le(_abs(result), inf), result)])) if nested else result

    def _modulo(self, x: Sql, y: Sql) -> tuple[Sql, Sql]:
        """The quotient and the remainder. Dekker's exact product finds that 1 %/% 0.1 is 9."""

        def halves(value: Sql) -> tuple[Sql, Sql]:
            large = mul(value, 2.0**27 + 1)
            high = self.let(sub(large, sub(large, value)))
            return high, sub(value, high)

        x, y = self.let(q.cast(x)), self.let(call("NULLIF", q.cast(y), 0.0))
        times = self.let(_floor(div(x, y)))
        rounded, others = mul(times, y), halves(y)
        error = reduce(add, [mul(a, b) for a in halves(times) for b in others], sub(0.0, rounded))
        rest = self.let(sub(sub(x, rounded), error))
        over = self.let(_flag(lt(mul(rest, y), 0.0)))
        return sub(times, over), add(rest, mul(over, y))

    def _round(self, as_in_r: bool, x: Sql, digits: Sql = 0.0) -> Sql:
        """A tie goes to the even neighbour, where ROUND would go away from zero."""
        digits = _floor(add(digits, 0.5)) if as_in_r else digits
        factor = self.let(call("POWER", q.cast(10.0), digits))
        size = self.let(mul(_abs(x), factor))
        below, above = (self.let(div(end(size), factor)) for end in (_floor, _ceil))
        down, up = sub(_abs(x), below), sub(above, _abs(x))
        down, up = (down, up) if as_in_r else (sub(size, _floor(size)), 0.5)
        even = eq(mul(2.0, _floor(div(size, 2.0))), _floor(size))
        nearer = case([(q.either(lt(down, up), q.both(eq(down, up), even)), below)], above)
        return mul(_FUNCTIONS["sign"](x), nearer)

    def _calendar(self, name: str, days: Sql) -> Sql:
        """By arithmetic on the days since 1970, which is the same in every dialect."""

        def split(count: Sql, size: float, most: float = inf) -> tuple[Sql, Sql]:
            whole = _floor(div(count, size))
            whole = self.let(_least(whole, most) if most < inf else whole)
            return whole, self.let(sub(count, mul(whole, size)))

        day, time = split(self.let(_floor(add(mul(days, 864e8), 0.5))), 864e8)
        if name == "hour":
            return _floor(div(time, 36e8))
        if name == "weekday":
            return add(split(add(day, 3.0), 7.0)[1], 1.0)
        # Since the first day of the year 1: spans of 400, 100, 4 and 1 years, and the days left.
        rest, year, spans = add(day, 719162.0), 1.0, list[Sql]()
        for years, size, most in ((400, 146097, inf), (100, 36524, 3), (4, 1461, inf), (1, 365, 3)):
            count, rest = split(rest, float(size), float(most))
            year, spans = add(year, mul(count, float(years))), [*spans, count]
        if name in ("year", "yday"):
            return year if name == "year" else add(rest, 1.0)
        leap = _flag(q.both(eq(spans[3], 3.0), q.either(ne(spans[2], 24.0), eq(spans[1], 3.0))))
        # As if February had 30 days, which makes the months' lengths regular.
        rest = self.let(case([(lt(rest, add(59.0, leap)), rest)], sub(add(rest, 2.0), leap)))
        month = self.let(_floor(div(add(mul(rest, 12.0), 373.0), 367.0)))
        if name == "day":
            return sub(add(rest, 1.0), _floor(div(sub(mul(month, 367.0), 362.0), 12.0)))
        return month if name == "month" else _ceil(div(month, 3.0))

    def _ranks(self, category: Node) -> Sql:
        """The level's place in the list, from 1. A filled gap goes in the middle."""
        if category.is_call("cut"):
            return self._intervals(category, np.arange(1.0, categories.MOST_INTERVALS + 1).tolist())
        factor = category.is_call(*categories.FACTORS)
        listed = [*map(as_label, (factor and categories.read_factor(category).levels) or ())]
        place = self.position(category, listed)
        return case([(lt(place, 0), (len(listed) + 1) / 2)], add(place, 1.0))

    def _intervals(self, node: Node, results: Sequence[float]) -> Sql:
        cut = categories.read_cut(node)
        x, breaks = self.value(cut.inner), cut.breaks or self.design.learned[node.key]
        tests = [le if cut.right else lt] * len(breaks)
        if cut.include_lowest:
            tests[0], tests[-1] = lt, le
        branches = zip(tests, breaks, [None, *results], strict=False)
        return case((test(x, float(end)), result) for test, end, result in branches)

    def position(self, node: Node, levels: Sequence[str], loose: bool = False) -> Sql:
        """The row's place among the levels: negative for another label, and NULL for none.

        `loose` disregards case and spacing.
        """
        key = node.key, tuple(levels), loose
        return self._once(key, lambda: self._position(node, levels, loose))

    def _position(self, node: Node, levels: Sequence[str], loose: bool) -> Sql:
        if node.is_call(*categories.FACTORS):
            factor = categories.read_factor(node)
            place = self.position(factor.inner, levels, loose)
            if factor.levels is None:
                return place
            allowed = [*map(as_label, factor.levels), *[GAP] * bool(self.design.fills)]
            return case([(ge(self.position(factor.inner, allowed), 0), place)])
        if node.is_call("interaction"):
            return self.crossed(categories.crossed_factors(node), levels, loose)
        if node.is_call("cut"):
            cut = categories.read_cut(node)
            breaks = cut.breaks or self.design.learned[node.key]
            names = labelling.intervals(cut, breaks, np.zeros(0)).labels
            return self._intervals(node, match(names, levels)[:-1].tolist())
        meanings = [*map(meaning_of, levels)]
        counts = Counter(meanings)
        unique = ((i, x) for i, x in enumerate(meanings) if counts[x] == 1)
        values = {i: float(x) for i, x in unique if isinstance(x, Decimal)}
        if node.kind != "name":
            x = self.value(node)
            return case([(lt(_abs(x), inf), case(((v, i) for i, v in values.items()), -1, x))])
        name, text = node.value, self._text(node.value)
        if name in self.design.zones:
            raise unwritable(name, "its levels are times with a zone. Use as.Date(), or text.")
        truths = {TRUTHS[x.lower()]: x for x in levels if x.lower() in TRUTHS}
        if truths and self.query.dialect == "duckdb":
            # DuckDB reads a file's yes and no as booleans, which would pass for unseen levels.
            boolean = eq(call("TYPEOF", self.query.column(name)), "BOOLEAN")
            text = self.let(case([(boolean, case(truths.items(), text, text))], text))
        # A date is matched by its spelling, and so is a code with more digits than a float.
        dates = {i for i in values if not re.fullmatch(f"(?i)true|false|{PLAIN_NUMBER}", levels[i])}
        values = {i: x for i, x in values.items() if abs(x) < 2**53 and i not in dates}
        words = {label: i for i, label in enumerate(levels) if i not in values}
        words |= {f"{levels[i]} 00:00:00": i for i in sorted(dates)}
        read = partial(self._numbers, name) if name in self.design.dates else None
        number = values and self._once(("spelled", name), read or partial(self._spelled, text))
        place = case(((x, i) for i, x in values.items()), -1, number)
        spelling = text
        if loose and words:
            words = {"".join(x.lower().split()): i for x, i in words.items()}
            words |= {TRUTHS[x]: i for x, i in words.items() if x in TRUTHS}
            plain = partial(reduce, lambda x, space: call("REPLACE", x, space, ""), _SPACES)
            spelling = self._once(("plain", text.name), lambda: plain(call("LOWER", text)))
        gap = int(match([GAP], levels)[0]) if name in self.filled else None
        return case([(q.null(text), gap)], case(words.items(), place, spelling))

    def crossed(self, nodes: Sequence[Node], levels: Sequence[str], loose: bool) -> Sql:
        """`position`, for the combinations of several categories."""
        if len(nodes) == 1:
            return self.position(nodes[0], levels, loose)
        labels = [level.split(CROSS) for level in levels]
        if {*map(len, labels)} - {len(nodes)}:
            raise unwritable(nodes[0].label, "write its combinations as one interaction(a, b, c).")
        parts, keys, stride = [], np.zeros(len(levels)), 1.0
        for i, node in enumerate(nodes):
            own, codes = np.unique([label[i] for label in labels], return_inverse=True)
            # Another label is -1 or -2, and so takes a digit that no level has.
            parts.append(mul(add(self.position(node, own.tolist(), loose), 2), stride))
            keys, stride = keys + (codes + 2) * stride, stride * (len(own) + 2)
        key = self.let(q.total(parts))
        found = case(zip(keys.tolist(), range(len(keys)), strict=True), -1, key)
        return self.let(case([(q.null(key), None)], found))

    def gaps(self, node: Node) -> list[Sql]:
        """Tests, any of which shows that the category's label has a filled gap in it."""
        node = categories.category_source(node)
        if node.is_call("interaction"):
            return [x for part in categories.crossed_factors(node) for x in self.gaps(part)]
        filled = node.kind == "name" and node.value in self.filled
        return [q.null(self._text(node.value))] if filled else []
