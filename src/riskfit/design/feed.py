"""An open table with the resources to pass over it, as feeds of batches and rows of a design."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

from riskfit.arrays import Integers
from riskfit.errors import RiskfitError, checked_number
from riskfit.passes.block import LONGEST_BLOCK, Block, Layout
from riskfit.passes.progress import Progress
from riskfit.passes.rows import NO_ROWS, Rows
from riskfit.passes.runner import MEMORY, Feed, Merge, Runner, anywhere, as_task
from riskfit.spill import Spill, Store
from riskfit.tables import open_table
from riskfit.tables.batch import Batch, Column, Numbers, Request
from riskfit.tables.table import Reader, Table

Summary = TypeVar("Summary")

# A job's parts share one budget and one temporary file in each worker's process.
_SPILLS: WeakValueDictionary[str, Spill] = WeakValueDictionary()


class ParsedPart:
    """A part's batches, which are held within the job's memory budget and spilled beyond it.

    Dask keeps it as a task's result, and so sends later tasks to it. If Dask moves it instead, only
    the part travels, and is parsed again where it arrives.
    """

    def __init__(self, request: Request, job: str, memory: int, part: Reader) -> None:
        self._arguments = request, job, memory, part
        self._store = Store[Batch](_SPILLS.setdefault(job, Spill(memory)))
        self._rows = 0
        for batch in part.batches(request):
            self._store.append(batch)
            self._rows += batch.size

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._store)

    def __reduce__(self) -> tuple[Any, ...]:
        return ParsedPart, self._arguments

    def __sizeof__(self) -> int:
        """What Dask weighs a move by. It is capped, or Dask would try to spill this itself."""
        return min(64 * self._rows, 1 << 24)


class View:
    """Changes each batch as it is read, here or on a worker. This one changes nothing."""

    def request(self, request: Request) -> Request:
        """What to ask the table for, so as to answer a request."""
        return request

    def batch(self, request: Request, batch: Batch) -> Batch:
        return batch


@dataclass(frozen=True, slots=True)
class Job:
    table: Table
    runner: Runner
    view: View = field(default_factory=View)
    _parsed: dict[Request, list[Any]] = field(default_factory=dict)

    def feed(self, request: Request, most_rows: int = LONGEST_BLOCK) -> Feed:
        view, asked = self.view, self.view.request(request)

        def read(part: Table | Reader | ParsedPart) -> Iterator[Batch]:
            for batch in part if isinstance(part, ParsedPart) else part.batches(asked):
                for start in range(0, batch.size, most_rows):
                    own = view.batch(request, rows_at(batch, slice(start, start + most_rows)))
                    if own.size:
                        yield own

        table = self.table
        return Feed(partial(read, table), partial(self._parts, asked), read, table.rows_hint)

    def reduce(
        self,
        request: Request,
        summarise: Callable[[Batch], Summary | None],
        merge: Merge[Any],
        doing: str = "Reading",
    ) -> Summary:
        """One pass over the table. A batch with no rows to use has the summary None."""
        task = partial(anywhere, summarise)
        total: Summary | None = self.runner.reduce(self.feed(request), task, merge, doing)
        if total is None:
            raise RiskfitError(NO_ROWS)
        return total

    def rows(
        self,
        layout: Layout,
        request: Request,
        prepare: Callable[[Batch], Block],
        count: int | None = None,
    ) -> Rows:
        return Rows(layout, self.feed(request, layout.block_rows), prepare, self.runner, count)

    def _parts(self, request: Request) -> list[Any]:
        """What workers read. Those that are costly to read again are parsed once and kept there."""
        from dask import delayed, is_dask_collection

        if request not in self._parsed:
            parts, memory = self.table.parts(), self.runner.memory
            parse = delayed(partial(ParsedPart, request, uuid4().hex, memory), traverse=False)
            slow = [i for i, part in enumerate(parts) if is_dask_collection(part) or not part.quick]
            tasks = [parse(as_task(parts[i])) for i in slow]
            kept = dict(zip(slow, tasks and self.runner.client.persist(tasks), strict=True))
            self._parsed[request] = [kept.get(i, part) for i, part in enumerate(parts)]
        return self._parsed[request]


@contextmanager
def open_job(
    data: object,
    wanted: Collection[str],
    encoding: str,
    memory: float = MEMORY,
    threads: int | None = None,
    client: Any = None,
) -> Iterator[Job]:
    budget = int(checked_number("The memory budget, in bytes,", memory, above=0))
    if client is not None and not hasattr(client, "compute"):
        raise RiskfitError(
            "client must be a Dask client, as from dask.distributed.Client(address)."
        )
    with closing(Progress()) as progress:
        table = open_table(data, wanted, encoding=encoding, memory=budget, threads=threads)
        try:
            yield Job(table, Runner(threads, budget, None if table.local else client, progress))
        finally:
            if table is not data:
                table.close()


def some_rows(batch: Batch, rows: Integers) -> Batch:
    """The rows at these ascending positions, as views if they are consecutive."""
    start = int(rows[0]) if len(rows) else 0
    consecutive = not len(rows) or rows[-1] - start == len(rows) - 1
    return rows_at(batch, slice(start, start + len(rows)) if consecutive else rows)


def rows_at(batch: Batch, rows: slice | Integers) -> Batch:
    """A view of a slice of rows, or a copy of the rows at some positions, which may repeat."""
    origin, notes = batch.origin, batch.notes
    if isinstance(rows, slice):
        if (size := min(rows.stop, batch.size) - rows.start) == batch.size:
            return batch
        origin, notes = origin.between(rows.start, rows.stop), () if rows.start else notes
        kept = {name: own[rows] for name, own in batch.kept.items()}
    else:
        numbers = origin.first + rows if origin.numbers is None else origin.numbers[rows]
        size, origin = len(rows), replace(origin, numbers=numbers)
        kept = {name: own.take(rows) for name, own in batch.kept.items()}
    columns = {name: _cells(column, rows) for name, column in batch.columns.items()}
    keys = {name: own[rows] for name, own in batch.keys.items()}
    return Batch(size, columns, origin, keys, kept, notes)


def _cells(column: Column, rows: slice | Integers) -> Column:
    if isinstance(column, Numbers):
        zone = column.zone if isinstance(column.zone, str) else column.zone[rows]
        return replace(column, values=column.values[rows], zone=zone)
    return replace(column, codes=column.codes[rows])
