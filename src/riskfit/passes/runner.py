"""Who maps over a table's batches, and within what memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import Any, TypeAlias, TypeVar

from riskfit.errors import RiskfitError
from riskfit.passes.progress import Progress as Progress
from riskfit.spill import MEMORY as MEMORY
from riskfit.threads import ordered_map

Summary = TypeVar("Summary")
Merge: TypeAlias = Callable[[Summary, Summary], Summary]
# A batch's part of the table, and its position in that part.
Place: TypeAlias = tuple[int, int]
# Summarises a batch, given its place.
Task: TypeAlias = Callable[[Any, Place], Summary]
Read: TypeAlias = Callable[[Any], Iterator[Any]]

FAN_IN = 16


@dataclass(frozen=True, slots=True)
class Feed:
    """A table that can be read again and again, in batches that each have a `size` in rows.

    `batches` reads them here. For workers, `parts` lists what each is sent, and `read` turns one
    part into batches.
    """

    batches: Callable[[], Iterator[Any]]
    parts: Callable[[], Sequence[Any]]
    read: Read
    rows_hint: int | None = None


@dataclass(frozen=True, slots=True)
class Runner:
    """The resources of one job. `memory` is the budget, in bytes, for rows that are held."""

    threads: int | None = None
    memory: int = MEMORY
    client: Any = None
    progress: Progress = field(default_factory=Progress)

    def reduce(
        self, feed: Feed, task: Task[Summary], merge: Merge[Summary], doing: str
    ) -> Summary | None:
        """Summarise each batch, and merge the summaries in the batches' order.

        A batch's place is the same in every pass. `merge` may reuse its first argument.
        """
        if self.client is None:
            return merged(merge, self.each(feed, task, doing))
        work = partial(_reduce_part, feed.read, task, merge)
        return self.gather(self.on_parts(feed, work), merge, doing)

    def each(self, feed: Feed, task: Task[Summary], doing: str) -> Iterator[Summary]:
        """The task's result for each batch, in order, in this process."""
        done = 0
        for size, result in ordered_map(
            lambda item: (item[1].size, task(item[1], (0, item[0]))),
            enumerate(feed.batches()),
            self.threads,
        ):
            done += size
            self.progress.show(f"{doing}: {done:,} rows", done, feed.rows_hint)
            yield result

    def stream(self, feed: Feed, task: Task[Summary], doing: str) -> Iterator[Summary]:
        """Like `each`, but any Dask workers do the work, a few parts at a time."""
        if self.client is None:
            yield from self.each(feed, task, doing)
            return
        tasks = self.on_parts(feed, partial(each_of_part, feed.read, task))
        step = max(sum(self.client.nthreads().values()), 1)
        for start in self.progress.over(doing, range(0, len(tasks), step)):
            for future in self.client.compute(tasks[start : start + step]):
                yield from future.result()

    def on_parts(self, feed: Feed, work: Callable[[Any, int], Any]) -> list[Any]:
        """A Dask task for each part, given the part and its number."""
        from dask import delayed

        task = delayed(work, traverse=False)
        return [task(as_task(part), number) for number, part in enumerate(feed.parts())]

    def gather(self, tasks: list[Any], merge: Merge[Summary], doing: str) -> Summary | None:
        """Run Dask tasks and merge their results in order, on the workers where there are many."""
        from dask import delayed

        while len(tasks) > 4 * FAN_IN:
            join = delayed(partial(_merged_copies, merge), traverse=False)
            tasks = [join(tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
        futures = self.client.compute(tasks)
        try:
            return _merged_copies(merge, (x.result() for x in self.progress.over(doing, futures)))
        finally:
            self.client.cancel(futures)


def as_task(part: Any) -> Any:
    """A table's part as something that Dask passes to a task whole."""
    from dask import delayed, is_dask_collection

    return part if is_dask_collection(part) else delayed(part, traverse=False)


def anywhere(function: Callable[[Any], Summary], batch: Any, _place: Place) -> Summary:
    """Bound to a function, a task that does not depend on its batch's place."""
    return function(batch)


def merged(merge: Merge[Summary], summaries: Iterable[Summary | None]) -> Summary | None:
    """Merge in order. None stands for no rows."""
    total = None
    for summary in summaries:
        if summary is not None:
            total = summary if total is None else merge(total, summary)
    return total


def merge_each(*merges: Merge[Any]) -> Merge[Any]:
    """The merge of summaries that are tuples, from the merges of their members."""
    return partial(_merge_each, merges)


def _merge_each(merges: Sequence[Merge[Any]], total: Any, more: Any) -> tuple[Any, ...]:
    return tuple(merge(a, b) for merge, a, b in zip(merges, total, more, strict=True))


def _merged_copies(merge: Merge[Summary], summaries: Iterable[Summary | None]) -> Summary | None:
    # Dask may hand a task's result out again, after a worker is lost, so it must stay as it is.
    return merged(merge, map(deepcopy, summaries))


def each_of_part(read: Read, task: Task[Summary], part: Any, number: int) -> list[Summary]:
    return [task(batch, (number, i)) for i, batch in enumerate(read(part))]


def _reduce_part(
    read: Read, task: Task[Summary], merge: Merge[Summary], part: Any, number: int
) -> Summary | None:
    """What a worker does with one part."""
    return merged(merge, (task(batch, (number, i)) for i, batch in enumerate(read(part))))


# Any pass has a block of about this size in hand, whatever the budget.
WORKING_BYTES = 1 << 22
# Cross-products are not rows, and only an unusual size of them counts against the budget.
FREE_PRODUCTS = 2e9


def affordable(runner: Runner, size: float) -> bool:
    return size <= max(runner.memory, WORKING_BYTES)


def require_memory(runner: Runner, size: float, what: str) -> None:
    """`what` begins the sentence, and says who must hold what."""
    if not affordable(runner, size):
        megabytes = ceil(size / 1e6)
        raise RiskfitError(
            f"{what}, which takes {megabytes:,} MB, and the memory budget is "
            f"{runner.memory / 1e6:,g} MB. Raise it with memory={megabytes}e6, or use fewer terms."
        )
