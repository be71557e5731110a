"""Which columns a job reads and how, and which of their rows it can use."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from riskfit.arrays import Mask
from riskfit.design.formula.expressions import Uses
from riskfit.design.formula.syntax import Node
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.transforms import State
from riskfit.errors import RiskfitError, quoted
from riskfit.passes.block import CLUSTER, PERIOD, SECOND_CLUSTER, SERIES
from riskfit.tables.batch import Batch, Request

# After a time column's name, it names the key that is its periods rather than its hashes.
PERIOD_MARK = "\0period"


@dataclass(frozen=True, slots=True)
class Reading:
    """What to ask a table for, and the rules for which of its rows can be used.

    `numeric` columns must be numbers. `keys` gives the column behind each of a block's keys.
    A gap in an `optional` column drops its row only if it leaves one of the `conditional`
    variables without a value.
    `booleans_are_numbers` is for a matrix, each column of which must get one coefficient.
    `fills` has the columns whose gaps are filled, each with the number that fills them.
    """

    request: Request
    numeric: tuple[str, ...]
    weights: str | None
    keys: Mapping[str, str]
    optional: frozenset[str] = frozenset()
    conditional: tuple[Node, ...] = ()
    filled_keys: frozenset[str] = frozenset()
    booleans_are_numbers: bool = False
    fills: Mapping[str, float] = field(default_factory=dict)

    @property
    def time(self) -> str | None:
        """The column that gives the rows their periods, if one does."""
        return self.keys[PERIOD].removesuffix(PERIOD_MARK) if PERIOD in self.keys else None

    def filling(self, fills: Mapping[str, float], required: Collection[str]) -> "Reading":
        """The same reading, in which gaps are filled. Those in `required` still drop their rows."""
        optional = self.optional | fills.keys() - {*required, self.weights}
        return replace(self, optional=optional, fills=fills)

    def in_time(self, time: str | None, series: str | None) -> "Reading":
        """The same reading, in which rows have the keys of a period and a series, if given."""
        named = {} if time is None else {PERIOD: time + PERIOD_MARK}
        named |= {} if series is None else {SERIES: series}
        wanted = tuple(dict.fromkeys([*self.request.keys, *named.values()]))
        request = replace(self.request, keys=wanted)
        return replace(self, request=request, keys={**self.keys, **named})

    def usable(
        self, batch: Batch, learned: Mapping[str, State], gappy: Collection[str] | None = None
    ) -> Evaluator:
        """An evaluator of the rows that can be used. A survey may tell the `gappy` columns."""
        evaluator = Evaluator(batch, self.request.na, self.numeric, learned, self.fills)
        columns = self.request.columns if gappy is None else gappy
        evaluator.keep(self.unusable(evaluator, columns).values())
        return evaluator

    def unusable(self, evaluator: Evaluator, columns: Collection[str]) -> dict[str, Mask]:
        """The rows to leave out, by the column or call at fault; zero weights are under ""."""
        masks = {name: evaluator.gaps(name) for name in columns if name not in self.optional}
        for node in self.conditional:
            for cause, rows in evaluator.lacking(node).items():
                masks[cause] = rows if (known := masks.get(cause)) is None else known | rows
        for name, keys in evaluator.batch.keys.items():
            if name not in self.filled_keys and not keys.all():
                masks[name.removesuffix(PERIOD_MARK)] = keys == 0
        weights = None if self.weights is None else evaluator.raw(self.weights)
        if weights is not None and not weights.min(initial=1) > 0:
            if (negative := weights < 0).any():
                row = int(negative.argmax())
                raise RiskfitError(
                    f"The weights column {quoted(str(self.weights))} is negative at "
                    f"{evaluator.batch.origin.locate(row)}: {weights[row]:g}."
                )
            masks[""] = weights == 0
        return {name: mask for name, mask in masks.items() if mask is not None}


def make_reading(
    uses: Collection[Uses],
    categories: Collection[str],
    numbers: Collection[str],
    na: tuple[str, ...] | None,
    weights: str | None = None,
    clusters: Sequence[str] = (),
) -> Reading:
    """`categories` and `numbers` name the bare columns that are known to be one or the other.

    Any other bare column is read as its own type, whatever else uses it as a category.
    """
    extra = [] if weights is None else [weights]
    columns = tuple(dict.fromkeys([*(name for use in uses for name in use.columns), *extra]))
    numeric = {*numbers, *extra, *(name for use in uses for name in use.numbers)}
    bare = {name for use in uses for name in use.bare}
    labels = ({name for use in uses for name in use.labels} - bare).union(categories) - numeric
    optional = frozenset(columns).difference(extra, *(use.required for use in uses))
    conditional = tuple({x.key: x for use in uses for x in use.conditional.values()}.values())
    keys = dict(zip((CLUSTER, SECOND_CLUSTER), clusters, strict=False))
    keyed = tuple(dict.fromkeys([*keys.values(), *(name for use in uses for name in use.keys)]))
    request = Request(columns, frozenset(labels.intersection(columns)), keyed, na)
    numeric_columns = tuple(name for name in columns if name in numeric)
    filled = frozenset(name for use in uses for name in use.filled_keys) - {*clusters}
    return Reading(request, numeric_columns, weights, keys, optional, conditional, filled)
