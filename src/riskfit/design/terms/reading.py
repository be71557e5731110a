"""Which columns a job reads and how, and which of their rows it can use."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from riskfit.arrays import Mask
from riskfit.design.formula.expressions import Uses
from riskfit.design.terms.evaluator import Evaluator
from riskfit.errors import RiskfitError, quoted
from riskfit.passes.block import CLUSTER
from riskfit.tables.batch import Request


@dataclass(frozen=True, slots=True)
class Reading:
    """`numeric` columns must be numbers. `keys` gives the column behind each of a block's keys.

    `carried` columns are only passed along, so their gaps drop no rows.
    """

    request: Request
    numeric: tuple[str, ...]
    weights: str | None
    keys: Mapping[str, str]
    carried: frozenset[str] = frozenset()

    def unusable(self, evaluator: Evaluator, columns: Collection[str]) -> dict[str, Mask]:
        """The rows to leave out, by the column that has the gap; zero weights are under ""."""
        masks = {name: evaluator.gaps(name) for name in columns if name not in self.carried}
        masks |= {name: keys == 0 for name, keys in evaluator.batch.keys.items() if not keys.all()}
        if (
            self.weights is not None
            and not (weights := evaluator.raw(self.weights)).min(initial=1) > 0
        ):
            if (negative := weights < 0).any():
                row = int(negative.argmax())
                raise RiskfitError(
                    f"The weights column {quoted(self.weights)} is negative at "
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
    cluster: str | None = None,
) -> Reading:
    """`categories` and `numbers` name the bare columns that are known to be one or the other."""
    extra = [] if weights is None else [weights]
    columns = tuple(dict.fromkeys([*(name for use in uses for name in use.columns), *extra]))
    numeric = {*numbers, *extra, *(name for use in uses for name in use.numbers)}
    labels = {*categories, *(name for use in uses for name in use.labels)} - numeric
    keys = {} if cluster is None else {CLUSTER: cluster}
    request = Request(columns, frozenset(labels.intersection(columns)), tuple(keys.values()), na)
    return Reading(request, tuple(name for name in columns if name in numeric), weights, keys)
