"""Expand a formula into its response and its terms, by R's rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice, product

from riskfit.design.formula import categories
from riskfit.design.formula.categories import FACTORS, Smooth, is_category, read_factor, read_smooth
from riskfit.design.formula.expressions import Uses, note_variable, uses_of
from riskfit.design.formula.functions import BASES, SMOOTHS
from riskfit.design.formula.syntax import (
    NO_INSTRUMENTS,
    Node,
    chain_node,
    column_node,
    parse,
    whole_number,
)
from riskfit.errors import RiskfitError
from riskfit.losses import Family, Loss
from riskfit.time.lags import SHIFTS, Lag, Lagging

MOST_COLUMNS = 10_000
_MOST_WORK = 1_000_000

# A term is a set of variables' positions. A dict of them keeps their order.
_Term = frozenset[int]
_Terms = dict[_Term, None]
# Pairs of a function's name in the text and the function that it stands for.
Aliases = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True, eq=False)
class Formula:
    """A formula's `text` and its `tree`, expanded into its response and its terms.

    `terms` list positions in `variables`, and `others` are the columns that '.' stood for.
    `squared` are variables written as x^2 or x:x, which R reads as x. `uses` covers the terms,
    and `response_uses` the response; `named` is every column that the text names.
    `offsets` enter the prediction with a coefficient of 1. `family` is the loss, if it has a link.
    """

    text: str
    tree: Node
    others: tuple[str, ...]
    aliases: Aliases
    response: Node
    intercept: bool
    variables: tuple[Node, ...]
    terms: tuple[tuple[int, ...], ...]
    squared: tuple[tuple[int, Node], ...]
    uses: Uses
    response_uses: Uses
    named: tuple[str, ...]
    dotted: bool
    offsets: tuple[Node, ...] = ()
    family: Family | None = None
    # The `s` and `pool` terms, which `terms` lacks, each with its margins' positions.
    smooths: tuple[tuple[Smooth, tuple[int, ...]], ...] = ()
    # The columns of each category after the '|'. With any, there is no intercept.
    absorbed: tuple[tuple[str, ...], ...] = ()
    # The label of a `pool` term that is not in `smooths`, but is the only category in `absorbed`.
    pooled: tuple[str | None, ...] = ()
    # The columns whose `is.na` terms the text lacks, and which were added to mark filled gaps.
    indicated: tuple[str, ...] = ()
    # The columns that are not the table's own, but those of some periods earlier.
    lags: Mapping[str, Lag] = field(default_factory=dict)
    # The two counts of `cbind(yes, no)`. The response is then a column that their rows supply.
    tallies: tuple[Node, ...] = ()
    # The columns that are written as whole terms both before and after the '|'.
    both_sides: tuple[Node, ...] = ()

    @property
    def used(self) -> list[int]:
        """The positions of the variables that some term uses."""
        return sorted(set().union(*self.terms, *(margins for _, margins in self.smooths)))

    def sources(self, names: Iterable[str]) -> list[str]:
        """The table's own columns that these come from."""
        made = {name: [lag.column] for name, lag in self.lags.items()}
        if self.tallies:
            made[self.response.value] = [*uses_of(*self.tallies).columns]
        return [*dict.fromkeys(source for name in names for source in made.get(name, [name]))]

    @property
    def response_lags(self) -> set[str]:
        """The lagged columns that hold earlier values of the response's own columns."""
        responses = self.sources(self.response_uses.columns)
        return {name for name, lag in self.lags.items() if lag.column in responses}

    @property
    def learned(self) -> dict[str, Node]:
        """The calls that learn from a whole column, innermost first."""
        return self.response_uses.learned | self.uses.learned

    @property
    def right(self) -> Node:
        """The terms as they were written, without any '|'."""
        return categories.split_absorbed(self.tree.parts[1])[0]

    def having(self, terms: Iterable[Node], lags: Iterable[tuple[str, Lag]] = ()) -> "Formula":
        """With these terms in place of its own. Any `lags` keep their names."""
        response, right = self.tree.parts
        after = () if right is self.right else right.parts[1:]
        tree = chain_node("~", [response, chain_node("|", [chain_node("+", terms), *after])])
        return _expand(tree.label, tree, self.others, self.aliases, lags=lags).under(self.family)

    def eliminating(self, labels: Iterable[str | None], fill: bool) -> "Formula":
        """With these `pool` terms among the absorbed categories. `fill` gives gaps a level."""
        pooled = tuple(filter(None, labels))
        found = _expand(self.text, self.tree, self.others, self.aliases, pooled, fill)
        return found.under(self.family)

    def under(self, loss: Loss | None) -> "Formula":
        """This formula, for a fit by that loss. A yes-or-no response may then be text."""
        if not isinstance(loss, Family):
            return self
        uses = self.response_uses
        if loss.takes_words and self.response.kind == "name":
            uses = replace(uses, numbers=set())
        return replace(self, family=loss, response_uses=uses)


class _Expansion:
    """Applies the term operators to a right-hand side, and numbers the variables that it meets."""

    def __init__(self, others: Sequence[str], lagging: Lagging) -> None:
        self.lagging = lagging
        self.others, self.dotted = others, False
        self.variables: dict[str, tuple[int, Node]] = {}
        self.squared: list[tuple[int, Node]] = []
        self.intercept, self.work = True, 0

    def terms(self, node: Node, adding: bool = True) -> _Terms:
        if node.kind == "number":
            if float(node.value) not in (0, 1):
                raise node.error("Only 0 and 1 can stand alone. Put arithmetic inside I().")
            self.intercept = adding == bool(float(node.value))
            return {}
        if node.kind == "dot":
            self.dotted = True
            self.spend(node, 10 * len(self.others), len(self.others))
            return {self.variable(column_node(name, node)): None for name in self.others}
        if node.kind == "prefix" and node.value != "!":
            terms = self.terms(node.parts[0], adding == (node.value == "+"))
            return terms if node.value == "+" else {}
        if node.kind == "chain" and node.tags[0] in ("+", "-", "*", "/", ":", "%in%", "^"):
            return self.chain(node, adding)
        if node.kind == "chain" and node.tags[0] == "|":
            raise node.error(
                "'|' has no meaning inside a term. For an effect that is shrunk, write pool(g), "
                "and to absorb one, y ~ x | g. For rows that come in groups, give cluster=."
            )
        own = self.lagging.variables(node)
        self.spend(node, 10 * len(own), len(own))
        return dict.fromkeys(map(self.variable, own))

    def variable(self, node: Node) -> _Term:
        return frozenset([self.variables.setdefault(node.key, (len(self.variables), node))[0]])

    def smooths(self, terms: Iterable[_Term]) -> dict[_Term, Smooth]:
        """The terms that are calls of `s` or `pool`."""
        nodes, found = dict(self.variables.values()), {}
        for term in terms:
            for node in (nodes[i] for i in term if nodes[i].is_call(*SMOOTHS)):
                if len(term) > 1:
                    raise node.error(
                        f"{node.value}() cannot be part of an interaction. Write s(x, z) for a "
                        "surface or a curve at each level, or pool(interaction(a, b))."
                    )
                found[term] = read_smooth(node)
        return found

    def with_baselines(self, terms: list[_Term]) -> list[_Term]:
        """Add `x` for each `x:C(g, baseline)`, which spans the same columns.

        Without it every level has a column. Where absorbed effects determine `x`, the last level
        would then be aliased, and act as the baseline in place of the one that was named.
        """
        factors = {i: node for i, node in self.variables.values() if node.is_call(*FACTORS)}
        based = {i for i, node in factors.items() if read_factor(node).baseline is not None}
        rests = (term - based for term in terms if len(term & based) == 1 < len(term))
        return sorted(dict.fromkeys([*terms, *rests]), key=len)

    def chain(self, node: Node, adding: bool) -> _Terms:
        left = self.terms(node.parts[0], adding)
        for operator, part in zip(node.tags, node.parts[1:], strict=True):
            if operator == "^":
                base, power = left, whole_number(part, 1, MOST_COLUMNS)
                for _ in range(min(power, len(base) + 1) - 1):
                    left = self.product(node, base, left)
                continue
            if operator not in "+-" and part.kind == "number":
                raise node.error("Put arithmetic inside I(), as in I(x / 2).")
            right = self.terms(part, adding != (operator == "-"))
            if operator == "+":
                left.update(right)
            elif operator == "-":
                for term in right:
                    left.pop(term, None)
            elif operator == ":":
                left = self.product(node, left, right)
            elif operator == "*":
                left = left | right | self.product(node, left, right)
            elif operator == "/":
                left = left | self.product(node, [frozenset().union(*left)], right)
            elif operator == "%in%":
                left = self.product(node, left, [frozenset().union(*right)])
            else:
                raise node.error("Put arithmetic inside I().")
            self.spend(node, len(right), len(left))
        return left

    def product(self, node: Node, left: Iterable[_Term], right: Iterable[_Term]) -> _Terms:
        left, right = list(left), list(right)
        if left == right and len(left) == len(left[0] if left else ()) == 1:
            self.squared.append((min(left[0]), node))
        self.spend(node, len(left) * sum(map(len, right)) + len(right) * sum(map(len, left)), 0)
        terms = dict.fromkeys(a | b for a in left for b in right)
        self.spend(node, 0, len(terms))
        return terms

    def spend(self, node: Node, work: int, terms: int) -> None:
        """Refuse a formula that has too many terms, or that would take too long to expand."""
        self.work += work
        if terms > MOST_COLUMNS or self.work > _MOST_WORK:
            raise node.error(f"This makes too many terms: the limit is {MOST_COLUMNS:,} columns.")


def read_formula(text: str, others: Sequence[str] = (), aliases: Aliases = ()) -> Formula:
    """Parse and expand a formula. '.' stands for the `others`, less the response's columns."""
    if not isinstance(text, str):
        raise RiskfitError(
            f"The formula must be text such as 'y ~ x + z', not a {type(text).__name__}. "
            "It comes first, and the data second."
        )
    return _read(text, tuple(others), aliases)


@lru_cache(maxsize=32)
def _read(text: str, others: tuple[str, ...], aliases: Aliases) -> Formula:
    return _expand(text, parse(text, aliases), others, aliases)


def _expand(
    text: str,
    tree: Node,
    others: tuple[str, ...],
    aliases: Aliases,
    pooled: tuple[str, ...] = (),
    fill: bool = False,
    lags: Iterable[tuple[str, Lag]] = (),
) -> Formula:
    if tree.kind == "chain" and tree.tags.count("~") > 1:
        raise tree.parts[2].error(f"A formula has one '~'. {NO_INSTRUMENTS}")
    if tree.kind != "chain" or tree.tags != ("~",):
        raise tree.error("A formula has one '~' after its response, as in 'y ~ x + z'.")
    written, right = tree.parts
    written, tallies = _tallied(written)
    (lagging := Lagging(lags)).keep_spellings(tree)
    response, *more = lagging.variables(written)
    if more or is_category(response) or response.is_call(*BASES, *SMOOTHS):
        raise written.error("The response must be one column of numbers.")
    response_uses = uses_of(response)
    response_uses.numbers |= response_uses.bare

    right, absorbed = categories.split_absorbed(right)
    both_sides = categories.on_both_sides(right, absorbed)
    responses = {*response_uses.columns, *uses_of(*tallies).columns}
    keys = {node.value: node for category in absorbed for node in category}
    if response.kind == "name" and response.value in keys:
        raise keys[response.value].error("The response cannot also be a predictor.")
    expansion = _Expansion([x for x in others if x not in responses and x not in keys], lagging)
    terms = sorted(expansion.terms(right), key=len)
    if absorbed:
        terms = expansion.with_baselines(terms)
    found = expansion.smooths(terms)
    terms = [term for term in terms if term not in found]
    smooths = tuple(
        (smooth, tuple(min(expansion.variable(node)) for node in smooth.margins))
        for smooth in found.values()
        if smooth.node.label not in pooled
    )
    intercept, keyed = expansion.intercept and not absorbed, set[str]()
    labels: list[str | None] = [None] * len(absorbed)
    for smooth in found.values():
        if smooth.node.label in pooled and (names := categories.pooled_columns(smooth)):
            absorbed += (tuple(column_node(name, smooth.node) for name in names),)
            labels.append(smooth.node.label)
            keyed |= set(names) - keys.keys()
            keys |= dict(zip(names, absorbed[-1], strict=True))
    variables = tuple(node for _, node in expansion.variables.values())
    shifts = {i: node for i, node in enumerate(variables) if node.is_call("offset")}
    offsets = tuple(_offset(shifts[i], len(term)) for term in terms for i in term & shifts.keys())
    terms = [term for term in terms if term.isdisjoint(shifts)]
    used = frozenset().union(*terms, *(margins for _, margins in smooths))
    uses, unused = uses_of(*offsets), Uses()
    uses.keys, uses.filled_keys = keys, keyed if fill else set()
    for position, node in enumerate(variables):
        if position in shifts:
            continue
        for part in read_smooth(node).margins if node.is_call(*SMOOTHS) else [node]:
            note_variable(part, uses if position in used else unused)
        if position in used and node.key == response.key:
            raise node.error("The response cannot also be a predictor.")
    return Formula(
        text,
        tree,
        tuple(expansion.others),
        aliases,
        response,
        intercept,
        variables,
        tuple(tuple(sorted(term)) for term in terms),
        tuple(pair for pair in expansion.squared if pair[0] in used),
        uses,
        response_uses,
        tuple(response_uses.columns | uses.columns | unused.columns | keys),
        expansion.dotted,
        offsets,
        lags=lagging.lags,
        smooths=smooths,
        absorbed=tuple(tuple(node.value for node in category) for category in absorbed),
        pooled=tuple(labels),
        tallies=tallies,
        both_sides=both_sides,
    )


def _tallied(response: Node) -> tuple[Node, tuple[Node, ...]]:
    """For `cbind(yes, no)`, a column of that name and the two counts."""
    if not response.is_call("cbind"):
        return response, ()
    for part in (response, *response.parts):
        shifted = any(node.is_call(*SHIFTS) for node in part.walk())
        learns = part is not response and not shifted and uses_of(part).learned
        if len(response.parts) != 2 or shifted or learns or is_category(part):
            raise part.error("The response should be cbind(yes, no), with two counts in each row.")
    name = "cbind({}, {})".format(*(x.source[x.start : x.stop] for x in response.parts))
    return replace(column_node(name, response), tags=("cbind",)), response.parts


def _offset(call: Node, variables: int) -> Node:
    """The offset's value, as a call of `I`."""
    if variables > 1:
        raise call.error("An offset cannot be part of an interaction. Multiply inside it.")
    return replace(call, value="I", written=call.written or call)


def term_keys(text: str, formula: Formula) -> list[frozenset[str]]:
    """The variables of text that spells a term such as `b:a`, or several, as `lag(x, 1:3)` does."""
    tree = parse(text)
    parts = tree.parts if tree.kind == "chain" and set(tree.tags) == {":"} else (tree,)
    spelled = product(*map(Lagging(formula.lags.items()).variables, parts))
    return [frozenset(node.key for node in term) for term in islice(spelled, MOST_COLUMNS)]
