"""Build a query from SQLGlot's trees, in steps that name each value once."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import isinf
from typing import Any, TypeAlias

from sqlglot import exp, parse_one

from riskfit.errors import RiskfitError, quoted

# An expression tree. Where one is taken, a float or a string stands for its literal.
Sql: TypeAlias = Any

# The milliseconds since 1970 of the time `:x`, in each dialect.
_EPOCH = {
    "duckdb": "EPOCH_US(CAST(:x AS TIMESTAMP)) / 1e3",
    "postgres": "EXTRACT(EPOCH FROM CAST(:x AS TIMESTAMP)) * 1000",
    "sqlite": "IIF(TYPEOF(:x) = 'text', ROUND((JULIANDAY(:x) - 2440587.5) * 864e5), NULL)",
    "bigquery": "UNIX_MICROS(CAST(:x AS TIMESTAMP)) / 1e3",
    "snowflake": "DATE_PART(EPOCH_MICROSECOND, CAST(:x AS TIMESTAMP_NTZ)) / 1e3",
    "spark": "UNIX_MICROS(CAST(:x AS TIMESTAMP)) / 1e3",
}
DIALECTS = tuple(_EPOCH)
# A step of PostgreSQL's has at most 1,664 columns, and one of SQLite's at most 64 tables.
MOST_VALUES, MOST_JOINS = 1_600, 30
# These take about a million bytes of a query, so theirs is not indented.
LIMITED, MOST_BYTES = ("bigquery", "snowflake"), 1_000_000
_ROWS, _PREFIX = "t", "_riskfit_"


def tree(value: Sql) -> Sql:
    """An exponent makes a literal a float, where it would be a decimal or a whole number."""
    if isinstance(value, str):
        if "\0" in value:
            raise RiskfitError(f"SQL cannot hold the null character in {quoted(value)}.")
        return exp.Literal.string(value)
    if not isinstance(value, float):
        return exp.Literal.number(value) if isinstance(value, int) else value
    if isinf(value):
        return cast("Infinity" if value > 0 else "-Infinity")
    text = repr(abs(float(value))).removesuffix(".0")
    literal = exp.Literal(this=text if "e" in text else text + "e0", is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def binary(kind: Any, left: Sql, right: Sql) -> Sql:
    a, b = (exp.Paren(this=x) if isinstance(x, exp.Binary) else tree(x) for x in (left, right))
    return kind(this=a, expression=b)


add, sub, mul, eq, ne, lt, le, gt, ge, both, either = (
    partial(binary, getattr(exp, name))
    for name in ("Add", "Sub", "Mul", "EQ", "NEQ", "LT", "LTE", "GT", "GTE", "And", "Or")
)
div = partial(binary, partial(exp.Div, typed=True))


def call(name: str, *arguments: Sql) -> Sql:
    """A function that every dialect spells alike."""
    return exp.Anonymous(this=name, expressions=[*map(tree, arguments)])


def cast(value: Sql, kind: str = "double") -> Sql:
    return exp.Cast(this=tree(value), to=exp.DataType.build(kind))


def null(value: Sql) -> Sql:
    return binary(exp.Is, value, exp.Null())


def case(branches: Iterable[tuple[Sql, Sql]], otherwise: Sql = None, of: Sql = None) -> Sql:
    """The result of the first test that holds or, given `of`, of the first value that equals it."""
    ifs = [exp.If(this=tree(a), true=exp.Null() if x is None else tree(x)) for a, x in branches]
    return exp.Case(this=of, ifs=ifs, default=tree(otherwise)) if ifs else tree(otherwise)


def clip(x: Sql, low: Sql, high: Sql) -> Sql:
    """Unlike GREATEST and LEAST, this keeps a NULL in every dialect."""
    return case([(lt(x, low), low), (gt(x, high), high)], x)


def total(parts: Sequence[Sql], operation: Any = add) -> Sql:
    """As a balanced tree, since databases limit an expression's depth."""
    if len(parts) < 2:
        return tree(parts[0] if parts else 0.0)
    half = len(parts) // 2
    return operation(total(parts[:half], operation), total(parts[half:], operation))


class Query:
    """Named values, each computed in the first step that has all of its inputs.

    A row for which any of the `refusals` holds gets NULL.
    """

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self.refusals: list[Sql] = []
        self._steps: list[Any] = []
        self._places: dict[str, int] = {}
        # These two have no `* EXCEPT` to hide the named values, so take the steps row by row.
        self._by_row = dialect in ("postgres", "sqlite")

    def column(self, name: str) -> Sql:
        tree(name)
        return exp.column(exp.to_identifier(name, quoted=True), _ROWS)

    def let(self, value: Sql) -> Sql:
        """A name for the value."""
        value = tree(value)
        if isinstance(value, exp.Column | exp.Literal):
            return value
        used = (self._places[x.name] + 1 for x in value.find_all(exp.Column) if not x.table)
        name = self._name(place := max(used, default=0))
        self._steps[place].append("expressions", exp.Alias(this=value, alias=name.this))
        return name

    def _name(self, place: int) -> Sql:
        if place == len(self._steps):
            self._steps.append(exp.select("*") if place or not self._by_row else exp.select())
        name = f"{_PREFIX}{len(self._places)}"
        self._places[name] = place
        return exp.column(name)

    def join(self, key: Sql, columns: Sequence[Sequence[float]]) -> list[Sql]:
        """Repeat a row whose `key` is 1 for each entry of these columns. Others get NULL there."""
        joins = len(self._steps[-1].args.get("joins") or ())
        place = len(self._steps) - (0 < joins < MOST_JOINS)
        names = [self._name(place) for _ in range(len(columns) + 1)]
        # SQLite has these names for the columns of VALUES, and takes no others.
        given = [exp.to_identifier(f"column{i + 1}") for i in range(len(names))]
        rows = [exp.Tuple(expressions=[*map(tree, (1, *x))]) for x in zip(*columns, strict=True)]
        alias = exp.TableAlias(this="v", columns=given * (self.dialect != "sqlite"))
        values = exp.Values(expressions=rows, alias=alias)
        renamed = (exp.column(old).as_(new.name) for old, new in zip(given, names, strict=True))
        table = exp.select(*renamed).from_(values, copy=False).subquery(f"j{joins}", copy=False)
        self._steps[place].append("joins", exp.Join(this=table, side="LEFT", on=eq(key, names[0])))
        return names[1:]

    def number(self, x: Sql) -> Sql:
        """A number, or text that spells one, as a float. Anything else is NULL."""
        if self.dialect == "sqlite":
            # The comparison reads text as a number only if all of it is one.
            return case([(eq(cast(x, "decimal"), x), cast(x))])
        if self.dialect == "postgres":
            pattern = r"^ *[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?|Infinity) *$"
            return case([(binary(exp.RegexpLike, x, pattern), cast(x))])
        return exp.TryCast(this=x, to=exp.DataType.build("double"), requires_string=True)

    def days(self, x: Sql, zoned: bool) -> Sql:
        """The days since 1970 of a date or a time."""
        template = parse_one(_EPOCH[self.dialect], read=self.dialect)
        for node in list(template.find_all(exp.Placeholder)):
            if zoned and isinstance(node.parent, exp.Cast):
                node.parent.set("to", exp.DataType.build("timestamptz"))
            node.replace(x.copy())
        return div(cast(template), 864e5)

    def written(self, table: Sequence[str], value: Sql, weight: Sql = None) -> str:
        """The table's columns and the value, averaged by `weight` over the copies of each row."""
        value = case([(test, None) for test in self.refusals], value)
        value, first = self.let(value if weight is None else mul(weight, value)), None
        if weight is not None and not self._by_row:
            # Numbering the rows keeps their order in DuckDB, but would gather them in the others.
            numbered = exp.Window(this=exp.RowNumber())
            row = self.let(numbered if self.dialect == "duckdb" else exp.Uuid())
            order = exp.Order(expressions=[exp.Ordered(this=value)])
            value = self.let(exp.Window(this=exp.Sum(this=value), partition_by=[row]))
            first = self.let(exp.Window(this=exp.RowNumber(), partition_by=[row], order=order))
        if self._by_row and len(self._places) > MOST_VALUES:
            raise RiskfitError(
                f"The query needs {len(self._places):,} values for each row, and {self.dialect} "
                f"allows about {MOST_VALUES:,}. Use fewer columns, or another dialect."
            )
        parts = [exp.to_identifier(tree(part).this, quoted=True) for part in reversed(table)]
        source = exp.Table(**dict(zip(("this", "db", "catalog"), parts, strict=False))).as_(_ROWS)
        last: Sql = None if self._by_row else source
        steps = []
        for i, step in enumerate(self._steps):
            step = step if last is None else step.from_(last, copy=False)
            # An offset stops a step from being merged into the next, and computed at each use.
            step = step.offset(0, copy=False) if self._by_row else step
            last = exp.table_(f"{_PREFIX}step_{i}", alias=None if self._by_row else _ROWS)
            steps.append(exp.CTE(this=step, alias=exp.TableAlias(this=last.this)))
        if self._by_row:
            inner = exp.select(value if weight is None else exp.Sum(this=value)).from_(last)
            inner.set("with_", exp.With(expressions=steps))
            named = exp.Alias(this=exp.Subquery(this=inner), alias="prediction")
            query = exp.Select(expressions=[exp.Star(), named]).from_(source, copy=False)
        else:
            star = exp.Star(except_=[*map(exp.column, self._places)])
            query = exp.select(star, value.as_("prediction")).from_(last)
            if first is not None:
                query = query.where(eq(first, 1))
                query = query.order_by(row) if self.dialect == "duckdb" else query
            query.set("with_", exp.With(expressions=steps))
        query = query.copy()
        for node in list(query.find_all(exp.Literal)):
            if self.dialect == "sqlite" and node.this in ("Infinity", "-Infinity"):
                # SQLite reads infinity only as a number that is too large.
                if isinstance(node.parent, exp.Cast):
                    node.set("this", node.this.replace("Infinity", "9e999"))
            elif self.dialect == "snowflake" and not node.is_string and "e" in node.this:
                # Snowflake's literals are decimals, even with an exponent.
                node.replace(cast(node.copy()))
        return str(query.sql(self.dialect, copy=False, pretty=self.dialect not in LIMITED))
