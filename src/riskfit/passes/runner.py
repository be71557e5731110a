"""Who maps over the pieces of a table: this process's threads, or a Dask cluster's workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias, TypeVar

from riskfit.passes.progress import Progress
from riskfit.spill import MEMORY as MEMORY
from riskfit.threads import ordered_map

Summary = TypeVar("Summary")
Merge: TypeAlias = Callable[[Summary, Summary], Summary]
Place: TypeAlias = tuple[int, int]

FAN_IN = 16


@dataclass(frozen=True, slots=True)
class Feed:
    """A table as pieces, each with a `size` in rows.

    `pieces` reads them here. For workers, `parts` lists what each is sent, and `read` turns one
    part into pieces.
    """

    pieces: Callable[[], Iterator[Any]]
    parts: Callable[[], Sequence[Any]]
    read: Callable[[Any], Iterator[Any]]
    rows_hint: int | None = None


@dataclass(frozen=True, slots=True)
class Runner:
    """The resources of one job. `memory` is the budget, in bytes, for rows that are held."""

    threads: int | None = None
    memory: int = MEMORY
    client: Any = None
    progress: Progress = field(default_factory=Progress)

    def reduce(
        self,
        feed: Feed,
        task: Callable[[Any, Place], Summary],
        merge: Merge[Summary],
        doing: str,
    ) -> Summary | None:
        """Summarise each piece, and merge the summaries in the pieces' order.

        A piece's place is the same in every pass. `merge` may reuse its first argument.
        """
        if self.client is None:
            return fold(merge, self.each(feed, task, doing))
        work = partial(reduce_part, feed.read, task, merge)
        return self.gather(self.on_parts(feed, work), merge, doing)

    def each(
        self, feed: Feed, task: Callable[[Any, Place], Summary], doing: str
    ) -> Iterator[Summary]:
        """The task's result for each piece, in order, in this process."""
        done = 0
        for size, result in ordered_map(
            lambda item: (item[1].size, task(item[1], (0, item[0]))),
            enumerate(feed.pieces()),
            self.threads,
        ):
            done += size
            self.progress.show(f"{doing}: {done:,} rows", done, feed.rows_hint)
            yield result

    def on_parts(self, feed: Feed, work: Callable[[Any, int], Any]) -> list[Any]:
        """A Dask task for each part, given the part and its number."""
        from dask import delayed, is_dask_collection

        task = delayed(work, traverse=False)
        return [
            task(part if is_dask_collection(part) else delayed(part, traverse=False), number)
            for number, part in enumerate(feed.parts())
        ]

    def gather(self, tasks: list[Any], merge: Merge[Summary], doing: str) -> Summary | None:
        """Run Dask tasks and merge their results in order, on the workers where there are many."""
        from dask import delayed

        while len(tasks) > 4 * FAN_IN:
            join = delayed(partial(_fold_copy, merge), traverse=False)
            tasks = [join(tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
        futures = self.client.compute(tasks)

        def results() -> Iterator[Summary]:
            for done, future in enumerate(futures):
                self.progress.show(doing, done, len(futures))
                yield future.result()

        try:
            return _fold_copy(merge, results())
        finally:
            self.client.cancel(futures)


def anywhere(function: Callable[[Any], Summary], piece: Any, _place: Place) -> Summary:
    """Bound to a function, a task that does not depend on its piece's place."""
    return function(piece)


def fold(merge: Merge[Summary], summaries: Iterable[Summary | None]) -> Summary | None:
    """Merge in order. None stands for no rows."""
    total = None
    for summary in summaries:
        if summary is not None:
            total = summary if total is None else merge(total, summary)
    return total


def _fold_copy(merge: Merge[Summary], summaries: Iterable[Summary | None]) -> Summary | None:
    # Dask may hand a task's result out again, after a worker is lost, so it must stay as it is.
    return fold(merge, map(deepcopy, summaries))


def reduce_part(
    read: Callable[[Any], Iterator[Any]],
    task: Callable[[Any, Place], Summary],
    merge: Merge[Summary],
    part: Any,
    number: int,
) -> Summary | None:
    """What a worker does with one part."""
    return fold(merge, (task(piece, (number, i)) for i, piece in enumerate(read(part))))
