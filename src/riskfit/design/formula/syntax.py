"""R's expression grammar, parsed into a tree. Nothing here, or later, runs the text as code."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import floor, inf, isfinite, pi
from typing import Literal, NamedTuple

from riskfit.design.formula.functions import ALIASES, FUNCTIONS, LEARNED
from riskfit.errors import RiskfitError, printable, quoted, suggestion

LONGEST = 100_000
DEEPEST = 32
MOST_ITEMS = 10_000
NO_INSTRUMENTS = "riskfit has no instrumental variables: for those, use pyfixest or linearmodels."

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>(?:[\w.]|[^\x00-\x7f\s‘’“”−×])+)
    | `(?P<ticked>(?:[^`\\]|\\.)*)`
    | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<symbol>\*\*|[<>=!]=|%in%|%%|%/%|[-+*/^:~(),<>=&|!\[\]])
    | (?P<end>\Z)
    | (?P<other>.))""",
    re.VERBOSE | re.DOTALL,
)
_BINDING = {
    **dict(zip("~=|&+-*/:^", (1, 1, 2, 3, 6, 6, 7, 7, 9, 11), strict=True)),
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], 5),
    **dict.fromkeys(["%in%", "%%", "%/%"], 8),
}
_PREFIX = {"!": 4, "-": 10, "+": 10}
LOGICALS = {"TRUE": "1", "True": "1", "FALSE": "0", "False": "0"}

Kind = Literal["name", "number", "text", "dot", "call", "prefix", "chain"]


@dataclass(slots=True, eq=False)
class Node:
    """One expression in a parsed formula.

    `value` is the name, literal, function or prefix operator.
    A call's `tags` are its arguments' keywords, or "". A chain is operands of one precedence, and
    its `tags` are the operators between them. Equal expressions have equal `key`s however they
    were spaced, and `start` to `stop` is the node's place in `source`. A node that stands for
    another, as a lagged column does for a call of `lag`, has that one as `written`.
    """

    kind: Kind
    value: str
    key: str
    source: str
    start: int
    stop: int
    parts: tuple["Node", ...] = ()
    tags: tuple[str, ...] = ()
    written: "Node | None" = None

    @property
    def label(self) -> str:
        """As the user wrote it; a lone name loses its backticks."""
        return self.value if self.kind == "name" else self.source[self.start : self.stop]

    @property
    def is_flag(self) -> bool:
        """Whether it is a constant that is spelt as true or false, and not as a number."""
        return self.label in (*LOGICALS, "T", "F")

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions

    def walk(self) -> Iterator["Node"]:
        """This node and every node inside it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def error(self, message: str) -> RiskfitError:
        return located(self.source, self.start, self.stop, message)


def column_node(name: str, place: Node | None = None) -> Node:
    """A formula spells a column's name in backticks, unless it is a plain word."""
    plain = name.replace(".", "_").isidentifier() and name[0] != "." and name.isascii()
    ticked = "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
    text = name if plain and name not in ("pi", *LOGICALS) else ticked
    where = (place.source, place.start, place.stop) if place else (text, 0, len(text))
    return Node("name", name, repr(name), *where)


def compound_key(value: str, tags: Iterable[str], parts: Iterable[Node]) -> str:
    """The `key` of a call, a prefix or a chain."""
    return f"{value}({','.join(tags)};{','.join(part.key for part in parts)})"


def implied_call(function: str, argument: Node) -> Node:
    """A call that the formula only implies. It is labelled as its argument."""
    key, where = compound_key(function, [""], [argument]), (argument.start, argument.stop)
    return Node("call", function, key, argument.source, *where, (argument,), ("",))


def number_node(value: int) -> Node:
    return Node("number", str(value), repr(float(value)), str(value), 0, len(str(value)))


def call_node(function: str, *parts: Node, **numbers: int | None) -> Node:
    """A call, as its own label would be parsed. A keyword that is None is left out."""
    given = [("", part.written or part) for part in parts]
    given += [(tag, number_node(value)) for tag, value in numbers.items() if value is not None]
    text = ", ".join(f"{tag}=" * bool(tag) + spelled(part) for tag, part in given)
    tags, parts = zip(*given, strict=True)
    return _built("call", function, f"{function}({text})", parts, tags)


def chain_node(operator: str, parts: Iterable[Node]) -> Node:
    """One or more operands joined by an operator, as its own label would be parsed."""
    parts, texts = tuple(part.written or part for part in parts), list[str]()
    for part in parts:
        binding = _BINDING[part.tags[0]] if part.kind == "chain" else inf
        binding = _PREFIX[part.value] if part.kind == "prefix" else binding
        loose = binding < _BINDING[operator] + bool(texts)
        texts.append(f"({spelled(part)})" if loose else spelled(part))
    text = (":" if operator == ":" else f" {operator} ").join(texts)
    return _built("chain", "", text, parts, (operator,) * len(parts[1:])) if parts[1:] else parts[0]


def _built(
    kind: Kind, value: str, text: str, parts: tuple[Node, ...], tags: tuple[str, ...]
) -> Node:
    _require_short(text)
    return Node(kind, value, compound_key(value, tags, parts), text, 0, len(text), parts, tags)


def spelled(node: Node) -> str:
    """The node as a formula spells it."""
    node = node.written or node
    return column_node(node.value).source if node.kind == "name" else node.label


def located(source: str, start: int, stop: int, message: str) -> RiskfitError:
    """A refusal that shows the formula, with a mark under the place."""
    first, stop = max(start - 50, 0), min(stop, start + 40)
    before, marked, after = (
        printable(re.sub(r"\s", " ", text))
        for text in (source[first:start], source[start:stop], source[stop : stop + 30])
    )
    before = "..." * (first > 0) + before
    after += "..." * (len(source) > stop + 30)
    mark = " " * len(before) + "^" * max(len(marked), 1)
    return RiskfitError(f"{message}\n    {before}{marked}{after}\n    {mark}")


class _Token(NamedTuple):
    kind: str
    value: str
    start: int
    stop: int


def _tokens(source: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(source):
        kind = match.lastgroup or "end"
        value, start = match[kind], match.start(kind) - (kind == "ticked")
        if kind == "other":
            problem = "is never closed" if value in "`'\"" else "has no meaning in a formula"
            advice = "" if value in "`'\"" else " Put a column name that holds it in `backticks`."
            raise located(source, start, start + 1, f"This {quoted(value)} {problem}.{advice}")
        if kind in ("ticked", "text"):
            value = re.sub(r"""\\([\\`'"])""", r"\1", value[1:-1] if kind == "text" else value)
        elif kind == "symbol":
            kind = value = "^" if value == "**" else value
        tokens.append(_Token(kind, value, start, match.end()))
    return tokens


class _Parser:
    def __init__(self, source: str, aliases: Iterable[tuple[str, str]]) -> None:
        self.aliases = ALIASES | dict(aliases)
        self.source, self.tokens, self.at = source, _tokens(source), 0

    def unexpected(self, wanted: str) -> RiskfitError:
        token = self.tokens[self.at]
        message = f"Expected {wanted}" + (" at the end." if token.kind == "end" else " here.")
        if token.kind == "~" and any(other.kind == "~" for other in self.tokens[: self.at]):
            message = f"A formula has one '~'. {NO_INSTRUMENTS}"
        words = ("name", "number")
        if self.at and token.kind in words and self.tokens[self.at - 1].kind in words:
            message += " Put a column name that has spaces or starts with a digit in `backticks`."
        return located(self.source, token.start, token.stop, message)

    def take(self, kind: str) -> bool:
        found = self.tokens[self.at].kind == kind
        self.at += found
        return found

    def node(self, kind: Kind, value: str, start: int, parts: list[Node], tags: list[str]) -> Node:
        key, stop = compound_key(value, tags, parts), self.tokens[self.at - 1].stop
        return Node(kind, value, key, self.source, start, stop, tuple(parts), tuple(tags))

    def expression(self, above: int, depth: int) -> Node:
        token = self.tokens[self.at]
        if depth > 4 * DEEPEST:
            message = f"The formula is nested too deeply: the limit is {DEEPEST} levels."
            raise located(self.source, token.start, token.stop, message)
        left = self.operand(depth + 4)
        while (binding := _BINDING.get(self.tokens[self.at].kind, 0)) > above:
            parts, operators = [left], []
            while _BINDING.get(operator := self.tokens[self.at].kind) == binding:
                self.at += 1
                operators.append(operator)
                # A power binds to the right, and takes a sign there.
                parts.append(self.expression(binding - (operator == "^"), depth + 1))
            left = self.node("chain", "", token.start, parts, operators)
        return left

    def operand(self, depth: int) -> Node:
        kind, value, start, stop = self.tokens[self.at]
        if kind not in ("number", "name", "ticked", "text", "(", "[", *_PREFIX):
            raise self.unexpected("a column, a number or a function")
        self.at += 1
        if kind in _PREFIX:
            return self.node("prefix", kind, start, [self.expression(_PREFIX[kind], depth)], [])
        if kind == "(":
            inner = self.expression(1, depth)
            if not self.take(")"):
                raise self.unexpected("')'")
            return inner
        if kind == "[":
            return self.call("c", start, "]", depth)
        if kind == "name" and self.take("("):
            call = self.call(self.aliases.get(value, value), start, ")", depth)
            if value == "Q" and [part.kind for part in call.parts] != ["text"]:
                raise call.error('The call should be Q("name of a column").')
            # patsy's Q("a b") is the column `a b`.
            return column_node(call.parts[0].value, call) if value == "Q" else call
        if kind == "number" or (kind == "name" and value in LOGICALS):
            key = value.upper() if value in LOGICALS else repr(float(value))
            return Node("number", LOGICALS.get(value, value), key, self.source, start, stop)
        if kind == "text":
            return Node("text", value, "t" + repr(value), self.source, start, stop)
        if kind == "name" and value == ".":
            return Node("dot", value, value, self.source, start, stop)
        return Node("name", value, repr(value), self.source, start, stop)

    def call(self, function: str, start: int, closer: str, depth: int) -> Node:
        parts: list[Node] = []
        keywords = []
        while not self.take(closer):
            if parts and not self.take(","):
                raise self.unexpected(f"',' or '{closer}'")
            token = self.tokens[self.at]
            named = token.kind == "name" and self.tokens[self.at + 1].kind == "="
            self.at += 2 * named
            keywords.append(token.value if named else "")
            parts.append(self.expression(1, depth))
        return self.node("call", function, start, parts, keywords)


def _require_short(source: str) -> None:
    if len(source) > LONGEST:
        raise RiskfitError(
            f"The formula has {len(source):,} characters, and the limit is {LONGEST:,}. "
            "A '.' stands for all the other columns."
        )


def parse(source: str, aliases: Iterable[tuple[str, str]] = ()) -> Node:
    """Each of the `aliases` pairs a function's name in the text with the function it means."""
    _require_short(source)
    parser = _Parser(source, aliases)
    tree = parser.expression(0, 0)
    if not parser.take("end"):
        raise parser.unexpected("an operator such as '+'")
    return tree


def arguments(call: Node, signature: tuple[str, ...] = ()) -> dict[str, Node]:
    """A call's arguments by parameter, matched by name and then by position.

    The signature is the function's own unless one is given.
    """
    signature = signature or LEARNED.get(call.value) or FUNCTIONS[call.value].parameters
    names = [name.rstrip("?") for name in signature]
    given: dict[str, Node] = {}
    for tag, part in zip(call.tags, call.parts, strict=True):
        if tag and (tag not in names or tag in given):
            problem = "is given twice." if tag in given else f"is unknown. {suggestion(tag, names)}"
            raise part.error(f"The argument {quoted(tag)} of {call.value}() {problem}")
        given |= {tag: part} if tag else {}
    free = [name for name in names if name not in given]
    positional = [part for tag, part in zip(call.tags, call.parts, strict=True) if not tag]
    given.update(zip(free, positional, strict=False))
    needed = [name for name in signature if not name.endswith("?")]
    if len(positional) > len(free) or not all(name in given for name in needed):
        raise call.error(f"The call should be {call.value}({', '.join(needed)}).")
    return {name: given[name] for name in names if name in given}


def flag(given: dict[str, Node], name: str, default: bool) -> bool:
    """The value of an optional true/false argument."""
    return bool(whole_number(given[name], 0, 1)) if name in given else default


def constant(node: Node, infinite: bool = False) -> float:
    """The value of a number that is written out. `infinite` allows `Inf` too."""
    if node.kind == "prefix" and node.value == "-":
        return -constant(node.parts[0], infinite)
    if node.kind == "name" and node.value in ("T", "F"):
        return float(node.value == "T")
    if infinite and node.kind == "name" and node.value in ("Inf", "np.inf"):
        return inf
    if node.kind != "number" or not isfinite(float(node.value)):
        raise node.error("Expected a plain number here.")
    return float(node.value)


def named_constant(node: Node) -> float | None:
    """Inside a calculation `pi` is the number; in backticks it is a column."""
    return pi if node.source[node.start : node.stop] in ("pi", "np.pi") else None


def whole_number(node: Node, least: int, most: int) -> int:
    value = constant(node)
    if value != int(value) or not least <= value <= most:
        raise node.error(f"Expected a whole number from {least} to {most:,} here.")
    return int(value)


def constants(node: Node, infinite: bool = False) -> list[float]:
    """The numbers in `c(1, 2)`, `1:3`, `seq(0, 10, 5)` or a single constant."""
    if node.is_call("c"):
        return [value for part in node.parts for value in constants(part, infinite)]
    if node.is_call("seq"):
        given = arguments(node, ("from", "to", "by?"))
        return _sequence(node, *map(constant, given.values()))
    if node.kind == "chain" and node.tags == (":",):
        return _sequence(node, *map(constant, node.parts))
    return [constant(node, infinite)]


def _sequence(node: Node, first: float, last: float, step: float | None = None) -> list[float]:
    step = (1.0 if first <= last else -1.0) if step is None else step
    if not step or not 0 <= (steps := (last - first) / step) < MOST_ITEMS:
        raise node.error(f"A sequence must reach its end in fewer than {MOST_ITEMS:,} steps.")
    # The allowance for rounding, and the clipping, are R's.
    clip = min if step > 0 else max
    return [clip(first + i * step, last) for i in range(floor(steps + 1e-10) + 1)]


def literals(node: Node) -> list[str | float]:
    """Like `constants`, where text in quotes may stand too."""
    if node.is_call("c"):
        return [value for part in node.parts for value in literals(part)]
    return [node.value] if node.kind == "text" else [*constants(node)]
