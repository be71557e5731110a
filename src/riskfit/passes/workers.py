"""Keep a table's parsed rows on Dask's workers, so that each part is parsed once in a job."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from riskfit.passes.runner import Runner, as_task
from riskfit.spill import Spill, Store

# A job's parts share one budget and one temporary file in each worker's process.
_SPILLS: WeakValueDictionary[str, Spill] = WeakValueDictionary()


class ParsedPart:
    """A part's batches, which are held within the job's memory budget and spilled beyond it.

    Dask keeps it as a task's result, and so sends later tasks to it. If Dask moves it instead, only
    the part travels, and is parsed again where it arrives.
    """

    def __init__(
        self, read: Callable[[Any], Iterable[Any]], job: str, memory: int, part: Any
    ) -> None:
        self._arguments = read, job, memory, part
        self._store = Store[Any](_SPILLS.setdefault(job, Spill(memory)))
        self._rows = 0
        for batch in read(part):
            self._store.append(batch)
            self._rows += batch.size

    def __iter__(self) -> Iterator[Any]:
        return iter(self._store)

    def __reduce__(self) -> tuple[Any, ...]:
        return ParsedPart, self._arguments

    def __sizeof__(self) -> int:
        """What Dask weighs a move by. It is capped, or Dask would try to spill this itself."""
        return min(64 * self._rows, 1 << 24)


def keep_parsed(
    runner: Runner, parts: Sequence[Any], read: Callable[[Any], Iterable[Any]]
) -> list[Any]:
    """The parts, each as a Dask task that holds its `ParsedPart`, unless it is `quick` to read."""
    from dask import delayed, is_dask_collection

    parse = delayed(partial(ParsedPart, read, uuid4().hex, runner.memory), traverse=False)
    slow = [i for i, part in enumerate(parts) if is_dask_collection(part) or not part.quick]
    kept = runner.client.persist([parse(as_task(parts[i])) for i in slow]) if slow else []
    return list((dict(enumerate(parts)) | dict(zip(slow, kept, strict=True))).values())
