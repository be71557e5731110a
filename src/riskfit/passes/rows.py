"""The rows of a design, as something that can be passed over again and again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from operator import attrgetter, iadd, ior, not_
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from riskfit.errors import RiskfitError
from riskfit.passes.block import Block, Layout
from riskfit.passes.runner import Feed, Merge, Place, Read, Runner, Task, each_of_part, merge_each
from riskfit.threads import interruptibly

Summary = TypeVar("Summary")
Prepare: TypeAlias = Callable[[Any], Block]

CHANGED = "The data changed between two passes over it."
NO_ROWS = "There are no rows to use."
# Past this width even the shortest block may take a second.
SLOW_WIDTH = 1000


@dataclass(slots=True)
class _Numbering:
    """How many rows each block has and how many come before it, once a pass has counted them."""

    count: int | None = None
    sizes: dict[Place, int] = field(default_factory=dict)
    starts: dict[Place, int] = field(default_factory=dict)

    def record(self, sizes: dict[Place, int]) -> None:
        if self.count is None:
            self.sizes, self.count = sizes, sum(sizes.values())
            self.starts = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        elif sizes != self.sizes:
            raise RiskfitError(CHANGED)


class Rows:
    """Blocks on demand: `prepare` turns each of a feed's batches into one.

    The first pass counts the rows, and later ones give each block its `first`. A function that
    is passed in may run on any thread or on a Dask worker, so it must be pure and must pickle.
    `expected` is the number of rows, if a survey has found it already.
    """

    def __init__(
        self,
        layout: Layout,
        feed: Feed,
        prepare: Prepare,
        runner: Runner,
        expected: int | None = None,
    ) -> None:
        self.layout, self.feed, self.prepare, self.runner = layout, feed, prepare, runner
        self._expected, self._numbering = expected, _Numbering()
        self._head: Block | None = None
        self._whole: Block | None = None
        self._results: dict[Callable[[Rows], Any], Any] = {}

    @property
    def is_one_block(self) -> bool:
        """Whether they are known to be, in which case that block is kept."""
        return self._whole is not None

    @property
    def known_count(self) -> int | None:
        """The number of rows, if it is known without another pass."""
        if self._whole:
            return self._whole.size
        return self._numbering.count or self._expected

    @property
    def count(self) -> int:
        """The number of rows. A pass or a survey must have counted them."""
        assert self.known_count is not None
        return self.known_count

    def numbered(self) -> "Rows":
        """These rows, after a pass that gives each block its `first` if none has yet."""
        if self._numbering.count is None:
            self.reduce(attrgetter("size"), iadd, "Reading")
        return self

    def alike(self, layout: Layout, prepare: Prepare) -> "Rows":
        """The same rows of the same feed, in another design. They share one numbering."""
        other = Rows(layout, self.feed, prepare, self.runner, self.known_count)
        other._numbering = self._numbering
        return other

    def mapped(self, layout: Layout, change: Callable[[Block], Block]) -> "Rows":
        """The same rows, with each block changed."""
        other = self.alike(layout, _Changed(self.prepare, change))
        if self._whole:
            other._head = other._whole = change(self._whole)
        return other

    @property
    def weighted(self) -> bool:
        return self.first(_has_weights)

    def unweighted(self) -> "Rows":
        return self.mapped(self.layout, partial(replace, weights=None))

    def held(self, change: Callable[[Block], Block] = copy, more_bytes: int = 0) -> "Rows":
        """The same rows, prepared once and kept, if they fit in this process's memory budget.

        Blocks that are kept have the `change` made to them, which takes `more_bytes` for each row.
        """
        layout = self.layout
        size = 8 * (layout.dense + 2 * layout.terms + len(layout.absorbed) + 4) + more_bytes
        if self.runner.client is not None or self.count * size > self.runner.memory:
            return self
        held = listed_rows(layout, self.collect(change, "Reading"), self.runner)
        held._results = dict(self._results)
        return held

    def once(self, function: Callable[["Rows"], Summary]) -> Summary:
        """The function's result on these rows, which is computed only the first time."""
        if function not in self._results:
            self._results[function] = function(self)
        return cast(Summary, self._results[function])

    def reduce(
        self,
        summarise: Callable[[Block], Summary],
        merge: Merge[Summary],
        doing: str = "Fitting",
        stop: Callable[[Summary], bool] | None = None,
    ) -> Summary:
        """One pass: summarise each block, and merge in order, perhaps into the first argument.

        The pass may end early, with any summary for which `stop` holds.
        """
        if self.layout.width > SLOW_WIDTH:
            summarise = partial(interruptibly, summarise)
        if self._whole:
            return summarise(self._whole)
        task, join = self._task(summarise), merge_each(merge, ior)
        if self.runner.client is not None:
            total = self.runner.reduce(self.feed, task, join, doing)
        else:
            total = None
            for more in filter(None, self.runner.each(self.feed, task, doing)):
                if stop and stop(more[0]):
                    return cast(Summary, more[0])
                total = join(total, more) if total else more
        self._numbering.record(total[1] if total else {})
        if total is None:
            raise RiskfitError(NO_ROWS)
        return cast(Summary, total[0])

    def collect(
        self, function: Callable[[Block], Summary], doing: str = "Fitting"
    ) -> list[Summary]:
        """One pass that keeps every block's result, in order."""
        return self.reduce(partial(_listed, function), iadd, doing)

    def stream(self, function: Callable[[Block], Summary], doing: str) -> Iterator[Summary]:
        """Each block's result as it is ready, in order."""
        if self._whole:
            return iter([function(self._whole)])
        results = self.runner.stream(self.feed, self._task(function), doing)
        return (done[0] for done in results if done)

    def on_parts(self, function: Callable[[Block], Summary]) -> list[Any]:
        """A Dask task for each part, which lists its blocks' results."""
        task = self._task(function)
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
            batches = self.feed.batches()
            self._head = next((b for b in map(self.prepare, batches) if b.size), None)
            if self._head is None:
                raise RiskfitError(NO_ROWS)
            # A table of one block is prepared once.
            self._whole = None if next(batches, None) else self._head
        return function(self._head)

    def _task(self, summarise: Callable[[Block], Summary]) -> Task[Any]:
        return partial(_summarise, self.prepare, summarise, self._numbering.starts)


def has_whole_responses(rows: Rows) -> bool:
    """Whether every response is a whole number. Use it through `rows.once`."""
    return rows.reduce(_is_whole, min, "Reading", stop=not_)


def _is_whole(block: Block) -> bool:
    return bool((np.floor(values := block.responses) == values).all())


def listed_rows(layout: Layout, blocks: Sequence[Block], runner: Runner) -> Rows:
    """Blocks that are in this process's memory, and know their positions."""
    count = sum(block.size for block in blocks)
    feed = Feed(partial(iter, blocks), list, iter, count)
    rows = Rows(layout, feed, copy, replace(runner, client=None), count)
    rows._numbering.record({(0, i): block.size for i, block in enumerate(blocks)})
    rows._head, rows._whole = blocks[0], None if blocks[1:] else blocks[0]
    return rows


def _has_weights(block: Block) -> bool:
    return block.weights is not None


@dataclass(frozen=True, slots=True)
class _Changed:
    """Prepares a block and then changes it. The change sees the block's `first`."""

    prepare: Prepare
    change: Callable[[Block], Block]

    def __call__(self, batch: Any, first: int = 0) -> Block:
        block = _numbered(self.prepare, batch, first)
        return self.change(block) if block.size else block


def _numbered(prepare: Prepare, batch: Any, first: int) -> Block:
    block = prepare(batch, first) if isinstance(prepare, _Changed) else prepare(batch)
    return replace(block, first=first) if first else block


def _summarise(
    prepare: Prepare,
    summarise: Callable[[Block], Summary],
    starts: Mapping[Place, int],
    batch: Any,
    place: Place,
) -> tuple[Summary, dict[Place, int]] | None:
    """A block's summary with its size, by its place; or None if it has no rows."""
    block = _numbered(prepare, batch, starts.get(place, 0))
    return (summarise(block), {place: block.size}) if block.size else None


def _listed(function: Callable[[Block], Summary], block: Block) -> list[Summary]:
    return [function(block)]


def _all_of_part(read: Read, task: Task[Any], part: Any, number: int) -> list[Any]:
    return [done[0] for done in each_of_part(read, task, part, number) if done]


def _first_of_part(
    read: Read, prepare: Prepare, function: Callable[[Block], Summary], part: Any, _number: int
) -> list[Summary]:
    block = next((b for b in map(prepare, read(part)) if b.size), None)
    return [function(block)] if block else []
