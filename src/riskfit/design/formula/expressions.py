"""Check a variable's expression, and find its type, the columns it reads and what it learns."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields

from riskfit.design.formula.categories import (
    CATEGORIES,
    FACTORS,
    crossed_factors,
    has_fixed_levels,
    is_category,
    read_cut,
    read_factor,
)
from riskfit.design.formula.functions import (
    BASES,
    COMPARISONS,
    FUNCTIONS,
    LEARNED,
    OPERATORS,
    SMOOTHS,
    UNCUT_DATE,
)
from riskfit.design.formula.syntax import Node, arguments, literals, named_constant
from riskfit.errors import quoted, suggestion
from riskfit.tables import date_days

_KNOWN = ("lag", "diff", *FUNCTIONS, *LEARNED, *CATEGORIES, *SMOOTHS)


@dataclass(slots=True)
class Uses:
    """What some variables read. One column may be used in several ways.

    `columns` has them all. `numbers` must be numbers; those that are not `calculated` are only
    tested for equality with one. `labels` are used as categories, and `bare` ones stand alone, so
    that the data decides their type. A gap in a `required` column always drops its row.
    `conditional` variables, by key, must be evaluated to find which rows they lack. `learned` has
    the calls that learn from a whole column, innermost first, and `constants` the uses of `pi`.
    """

    columns: dict[str, Node] = field(default_factory=dict)
    numbers: set[str] = field(default_factory=set)
    calculated: set[str] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)
    bare: set[str] = field(default_factory=set)
    required: set[str] = field(default_factory=set)
    conditional: dict[str, Node] = field(default_factory=dict)
    learned: dict[str, Node] = field(default_factory=dict)
    constants: dict[str, Node] = field(default_factory=dict)
    # The absorbed categories' columns, which are read only as keys, and so are not in `columns`.
    keys: dict[str, Node] = field(default_factory=dict)
    # Those of them in which a gap is a level of its own.
    filled_keys: set[str] = field(default_factory=set)

    @property
    def names(self) -> list[str]:
        """Every column that is read, the absorbed categories' included."""
        return [*self.columns, *self.keys]

    @property
    def gaps_only(self) -> set[str]:
        """The columns that only `is.na` reads, which may be of any type."""
        return self.columns.keys() - self.numbers - self.labels - self.bare


def note_variable(node: Node, uses: Uses) -> None:
    """Check one variable of a formula, which may be a category or a basis, and add its uses."""
    if node.kind == "name":
        uses.columns.setdefault(node.value, node)
        uses.bare.add(node.value)
        uses.required.add(node.value)
        return
    own = Uses()
    if is_category(node):
        _note_labels(node, own)
    else:
        _note(node, own, whole=True)
    if not own.columns:
        raise node.error(
            "This uses no column. A column called pi goes in `backticks`."
            if own.constants
            else "This uses no column. The intercept is already in the model."
        )
    sees_gaps = any(part.is_call("is.na") for part in node.walk())
    if not sees_gaps:
        own.required.update(own.columns)
    if sees_gaps or any(map(has_fixed_levels, node.walk())):
        own.conditional[node.key] = node
    for kind in fields(Uses):
        getattr(uses, kind.name).update(getattr(own, kind.name))


def uses_of(*variables: Node) -> Uses:
    """Check some variables, and gather what they read."""
    uses = Uses()
    for node in variables:
        note_variable(node, uses)
    return uses


def columns_of(node: Node) -> list[str]:
    """The columns that a variable reads."""
    return list(uses_of(node).columns)


def is_logical(node: Node, booleans: Collection[str]) -> bool:
    """Whether R gives the expression the type true/false. `booleans` are the columns of it."""
    if node.kind == "name":
        return node.value in booleans
    if node.kind == "chain":
        return node.tags[-1] in (*COMPARISONS, "&", "|", "%in%")
    if node.kind == "call" and node.value in FUNCTIONS:
        function = FUNCTIONS[node.value]
        typed_by = [arguments(node)[name] for name in function.typed_by]
        return function.logical and all(is_logical(part, booleans) for part in typed_by)
    return node.value == "!" if node.kind == "prefix" else node.is_flag


def label_test(node: Node) -> tuple[Node, list[str | float]] | None:
    """The subject and the values of a test like x == "a" or x %in% c("a", "b")."""
    if node.kind != "chain" or node.tags not in [("==",), ("!=",), ("%in%",)]:
        return None
    left, right = node.parts
    if node.tags == ("%in%",):
        return left, literals(right)
    if left.kind == "text":
        left, right = right, left
    labelled = left.kind == "name" or is_category(left)
    return (left, [right.value]) if labelled and right.kind == "text" else None


def date_constant(node: Node) -> float:
    """The days since 1970 of a date in quotes."""
    value = date_days(node.value) if node.kind == "text" else None
    if value is None:
        raise node.error(
            'Expected a date such as "2021-04-01" here. Other text can only be compared with a '
            "column, by ==, != or %in%."
        )
    return value


def _note_labels(node: Node, uses: Uses) -> None:
    """Note an expression whose distinct values are taken as labels."""
    if node.kind == "name":
        uses.columns.setdefault(node.value, node)
        uses.labels.add(node.value)
    elif node.is_call(*FACTORS):
        _note_labels(read_factor(node).inner, uses)
    elif node.is_call("interaction"):
        for factor in crossed_factors(node):
            _note_labels(factor, uses)
    elif node.is_call("cut"):
        cut = read_cut(node)
        _note(cut.inner, uses)
        if cut.breaks is None:
            uses.learned[node.key] = node
    else:
        _note(node, uses)


def _note(node: Node, uses: Uses, whole: bool = False) -> None:
    """Note an expression that gives numbers. Only a `whole` variable may be a basis."""
    if node.kind == "name":
        if named_constant(node) is None:
            uses.columns.setdefault(node.value, node)
            uses.numbers.add(node.value)
            uses.calculated.add(node.value)
        else:
            uses.constants[node.value] = node
    elif node.kind in ("text", "dot"):
        advice = " A column name goes in `backticks`." if node.kind == "text" else ""
        raise node.error(f"Expected a number or a column here.{advice}")
    elif test := label_test(node):
        _note_labels(test[0], uses)
    elif column := _equated_column(node):
        uses.columns.setdefault(column.value, column)
        uses.numbers.add(column.value)
    elif node.kind == "call":
        _note_call(node, uses, whole)
    else:
        for operator in node.tags:
            if operator not in OPERATORS:
                raise node.error(f"'{operator}' cannot be used inside a calculation.")
        for part in node.parts:
            if part.kind == "text" and node.tags and node.tags[0] in COMPARISONS:
                date_constant(part)
            else:
                _note(part, uses)


def _equated_column(node: Node) -> Node | None:
    """The column in a test like x == 3, which says nothing of whether x holds codes."""
    if node.kind != "chain" or node.tags not in [("==",), ("!=",)]:
        return None
    column, number = sorted(node.parts, key=lambda part: part.kind)
    plain = (column.kind, number.kind) == ("name", "number") and named_constant(column) is None
    return column if plain else None


def _note_call(node: Node, uses: Uses, whole: bool) -> None:
    name = node.value
    if name == "offset":
        raise node.error("An offset is a term of its own, as in y ~ x + offset(log(z)).")
    if name == "i":
        raise node.error("For fixest's i(x, ref=-1) write C(x, -1). For arithmetic, write I().")
    if name == "as.character":
        raise node.error("For a category write C(x), and for numbers as.numeric(as.character(x)).")
    if name not in _KNOWN:
        advice = suggestion(
            name.removeprefix("np."),
            _KNOWN,
            "The usual ones are log, sqrt, s, poly and C. For any other, add a column.",
        )
        raise node.error(f"{quoted(name)} is not a function that a formula can use. {advice}")
    if name in (*CATEGORIES, *SMOOTHS) or (name in BASES and not whole):
        raise node.error(f"{name}() gives several columns, so it cannot be part of a calculation.")
    given = arguments(node)
    first = next(iter(given.values()))
    if name == "is.na" and first.kind == "name":
        uses.columns.setdefault(first.value, first)
    elif name in ("as.Date", UNCUT_DATE) and first.kind == "text":
        date_constant(first)
    elif name == "as.numeric" and first.is_call("as.character"):
        _note(arguments(first)["x"], uses)
    elif name in ("as.numeric", "is.na") and is_category(first):
        # A baseline would move a level from its listed position to the front.
        moved = first.is_call(*FACTORS) and read_factor(first).baseline is not None
        if name == "as.numeric" and (moved or not has_fixed_levels(first)):
            raise first.error(LIST_THE_LEVELS)
        _note_labels(first, uses)
    else:
        for part in [first] if name in LEARNED else given.values():
            _note(part, uses)
    if name in LEARNED:
        uses.learned[node.key] = node


LIST_THE_LEVELS = (
    "In R, as.numeric of a category gives the positions of its levels. For those, list the levels, "
    'as in as.numeric(factor(x, levels=c("low", "high"))). For the numbers that the levels spell, '
    "write as.numeric(as.character(x))."
)
