"""An open table with the resources to pass over it, as feeds of batches and rows of a design."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import Any

from riskfit.errors import RiskfitError, checked_number
from riskfit.passes.block import LONGEST_BLOCK, Block, Layout
from riskfit.passes.rows import Rows
from riskfit.passes.runner import MEMORY, Feed, Runner
from riskfit.passes.workers import ParsedPart, keep_parsed
from riskfit.tables import open_table
from riskfit.tables.batch import Batch, Column, Numbers, Part, Request, Table


@dataclass(frozen=True, slots=True)
class Job:
    table: Table
    runner: Runner
    _parsed: dict[Request, list[Any]] = field(default_factory=dict)

    def feed(self, request: Request, most_rows: int = LONGEST_BLOCK) -> Feed:
        return Feed(
            lambda: _shortened(self.table.batches(request), most_rows),
            partial(self._parts, request),
            partial(_read_part, request, most_rows),
            self.table.rows_hint,
        )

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
        if request not in self._parsed:
            read = methodcaller("batches", request)
            self._parsed[request] = keep_parsed(self.runner, self.table.parts(), read)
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
    table = open_table(data, wanted, encoding=encoding, memory=budget, threads=threads)
    if getattr(table, "local", False):
        client = None
    runner = Runner(threads, budget, client)
    try:
        yield Job(table, runner)
    finally:
        runner.progress.close()
        if table is not data:
            table.close()


def _read_part(request: Request, most_rows: int, part: Part | ParsedPart) -> Iterator[Batch]:
    return _shortened(part if isinstance(part, ParsedPart) else part.batches(request), most_rows)


def _shortened(batches: Iterable[Batch], most_rows: int) -> Iterator[Batch]:
    for batch in batches:
        if batch.size <= most_rows:
            yield batch
            continue
        for start in range(0, batch.size, most_rows):
            cut = slice(start, start + most_rows)
            yield Batch(
                min(most_rows, batch.size - start),
                {name: _cut(column, cut) for name, column in batch.columns.items()},
                batch.origin.between(start, start + most_rows),
                {name: keys[cut] for name, keys in batch.keys.items()},
                {name: kept[cut] for name, kept in batch.kept.items()},
                () if start else batch.notes,
            )


def _cut(column: Column, cut: slice) -> Column:
    if isinstance(column, Numbers):
        zone = column.zone if isinstance(column.zone, str) else column.zone[cut]
        return replace(column, values=column.values[cut], zone=zone)
    return replace(column, codes=column.codes[cut])
