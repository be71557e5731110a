"""The rows of a design, as something that can be passed over again and again."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import iadd
from typing import Any, Generic, TypeVar, cast

from riskfit.errors import RiskfitError
from riskfit.passes.block import Block, Layout
from riskfit.passes.runner import Feed, Merge, Place, Runner, reduce_part
from riskfit.threads import interruptibly

Summary = TypeVar("Summary")

CHANGED = "The data changed between two passes over it."
NO_ROWS = "There are no rows to use."
# Past this width even the shortest block may take a second.
SLOW_WIDTH = 1000


class Rows:
    """Blocks on demand: `prepare` turns each of a feed's pieces into one.

    The first pass counts the rows, and later ones give each block its `first`. A function that
    is passed in may run on any thread or on a Dask worker, so it must be pure and must pickle.
    """

    def __init__(
        self, layout: Layout, feed: Feed, prepare: Callable[[Any], Block], runner: Runner
    ) -> None:
        self.layout, self.feed, self.prepare, self.runner = layout, feed, prepare, runner
        self.count: int | None = None
        self._sizes: dict[Place, int] = {}
        self._starts: dict[Place, int] = {}
        self._head: Block | None = None
        self._whole = False

    def reduce(
        self, summarise: Callable[[Block], Summary], merge: Merge[Summary], doing: str = "Fitting"
    ) -> Summary:
        """One pass: summarise each block, and merge in order, perhaps into the first argument."""
        if self.layout.width > SLOW_WIDTH:
            summarise = partial(interruptibly, summarise)
        if self._whole and self._head:
            return summarise(self._head)
        task = partial(_summarise, self.prepare, summarise, self._starts)
        total = self.runner.reduce(self.feed, task, partial(_merge, merge), doing)
        sizes = total.sizes if total else {}
        if self.count is None:
            self._sizes, self.count = sizes, sum(sizes.values())
            self._starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        elif sizes != self._sizes:
            raise RiskfitError(CHANGED)
        if total is None:
            raise RiskfitError(NO_ROWS)
        return cast(Summary, total.summary)

    def collect(
        self, function: Callable[[Block], Summary], doing: str = "Fitting"
    ) -> list[Summary]:
        """One pass that keeps every block's result, in order."""
        return self.reduce(partial(_listed, function), iadd, doing)

    def each(self, function: Callable[[Block], Summary], doing: str) -> Iterator[Summary]:
        """Each block's result as it is ready, in order, in this process."""
        task = partial(_summarise, self.prepare, function, self._starts)
        return (done.summary for done in self.runner.each(self.feed, task, doing) if done)

    def on_parts(self, function: Callable[[Block], Summary]) -> list[Any]:
        """A Dask task for each part, which lists its blocks' results."""
        task = partial(_summarise, self.prepare, partial(_listed, function), self._starts)
        return self.runner.on_parts(self.feed, partial(_all_of_part, self.feed.read, task))

    def first(self, function: Callable[[Block], Summary]) -> Summary:
        """The function's result on the first block that has rows."""
        if self.runner.client is not None:
            work = partial(_first_of_part, self.feed.read, self.prepare, function)
            for task in self.runner.on_parts(self.feed, work):
                for result in self.runner.client.compute(task).result():
                    return cast(Summary, result)
            raise RiskfitError(NO_ROWS)
        if self._head is None:
            pieces = self.feed.pieces()
            self._head = next((b for b in map(self.prepare, pieces) if b.size), None)
            if self._head is None:
                raise RiskfitError(NO_ROWS)
            # A table of one block is prepared once.
            self._whole = next(pieces, None) is None
            if self._whole:
                self.count = self._head.size
        return function(self._head)


@dataclass(slots=True)
class _Counted(Generic[Summary]):
    summary: Summary
    sizes: dict[Place, int]


def _summarise(
    prepare: Callable[[Any], Block],
    summarise: Callable[[Block], Summary],
    starts: Mapping[Place, int],
    piece: Any,
    place: Place,
) -> Any:
    block = prepare(piece)
    if not block.size:
        return None
    if first := starts.get(place):
        block = replace(block, first=first)
    return _Counted(summarise(block), {place: block.size})


def _merge(
    merge: Merge[Summary], total: _Counted[Summary], more: _Counted[Summary]
) -> _Counted[Summary]:
    total.summary = merge(total.summary, more.summary)
    total.sizes.update(more.sizes)
    return total


def _listed(function: Callable[[Block], Summary], block: Block) -> list[Summary]:
    return [function(block)]


def _all_of_part(
    read: Callable[[Any], Iterator[Any]], task: Callable[[Any, Place], Any], part: Any, number: int
) -> list[Any]:
    total = reduce_part(read, task, partial(_merge, iadd), part, number)
    return total.summary if total else []


def _first_of_part(
    read: Callable[[Any], Iterator[Any]],
    prepare: Callable[[Any], Block],
    function: Callable[[Block], Summary],
    part: Any,
    _number: int,
) -> list[Summary]:
    block = next((b for b in map(prepare, read(part)) if b.size), None)
    return [function(block)] if block else []
