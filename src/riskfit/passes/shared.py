"""Work that asks for its passes over the rows, so that one pass can serve many fits.

Such work is a generator. It yields a `Pass`, and is sent the merged summary.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from itertools import islice
from threading import Event
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from riskfit.passes.block import Block
from riskfit.passes.rows import Rows
from riskfit.passes.runner import Merge, merge_each
from riskfit.threads import ordered_map

Result = TypeVar("Result")
Summarise: TypeAlias = Callable[[Block], Any]


class Pass(NamedTuple):
    """How to summarise a block, and how to merge two summaries. Both must pickle."""

    summarise: Summarise
    merge: Merge[Any]


Passes: TypeAlias = Generator[Pass, Any, Result]


class _Done(NamedTuple):
    result: Any


def after(change: Callable[[Block], Block], summarise: Summarise) -> Summarise:
    """Summarises a block once it has been changed. It pickles."""
    return partial(_after, change, summarise)


def _after(change: Callable[[Block], Block], summarise: Summarise, block: Block) -> Any:
    return summarise(change(block))


def run(
    rows: Rows, work: Passes[Result], doing: str = "Fitting", end: Event | None = None
) -> Result:
    """The work's result, with each pass that it asks for made over these rows."""
    asked = _advanced((work, None))
    while isinstance(asked, Pass):
        if end and end.is_set():
            raise CancelledError
        asked = _advanced((work, rows.reduce(*asked, doing)))
    return cast(Result, asked.result)


def together(
    rows: Rows, works: Iterable[Passes[Result]], most: int, threads: int | None = 1
) -> Passes[list[Result]]:
    """Each work's result, on some `threads`. Up to `most` share each pass over the rows."""
    if rows.is_one_block:
        end = Event()
        try:
            return list(ordered_map(partial(run, rows, end=end), works, threads))
        finally:
            # After Ctrl-C or an error, the other threads must not go on to finish their works.
            end.set()
    waiting, results = enumerate(works), {}
    pending: dict[int, tuple[Passes[Result], Pass]] = {}
    ready: dict[int, tuple[Passes[Result], Any]] = {}
    while True:
        ready |= {i: (work, None) for i, work in islice(waiting, most - len(pending) - len(ready))}
        if ready:
            advanced = ordered_map(_advanced, ready.values(), threads)
            for (i, (work, _)), asked in zip(ready.items(), advanced, strict=True):
                if isinstance(asked, Pass):
                    pending[i] = work, asked
                else:
                    results[i] = asked.result
            ready = {}
        elif pending:
            summarisers, merges = zip(*(asked for _, asked in pending.values()), strict=True)
            found = yield Pass(partial(_each, summarisers), merge_each(*merges))
            ready = {i: (pending[i][0], own) for i, own in zip(pending, found, strict=True)}
            pending, found = {}, None
        else:
            return [results[i] for i in sorted(results)]


def _advanced(pair: tuple[Passes[Any], Any]) -> Pass | _Done:
    try:
        return pair[0].send(pair[1])
    except StopIteration as stop:
        return _Done(stop.value)


def _each(summarisers: Sequence[Summarise], block: Block) -> tuple[Any, ...]:
    return tuple(summarise(block) for summarise in summarisers)
