"""An ordered map on threads, within the limits that the user has set for numerical code."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain, islice
from math import ceil
from pathlib import Path
from threading import Lock, current_thread, main_thread
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
WORKER = "riskfit-worker"
# The limit is the whole process's, so fits on several threads take turns to set and restore it.
_BLAS_LIMIT = Lock()


@cache
def _controller() -> Any:
    return sys.modules["threadpoolctl"].ThreadpoolController()


def _set_for_dask_workers() -> bool:
    """Dask limits its worker processes through the environment of the process that starts them."""
    started = bool(sys.modules.get("distributed")) and "MALLOC_TRIM_THRESHOLD_" in os.environ
    ones = all(os.environ.get(name) == "1" for name in LIMITS[:3])
    return started and ones and sys.modules["multiprocessing"].parent_process() is None


def _environment_limits() -> list[int]:
    return [int(text) for name in LIMITS if (text := os.environ.get(name, "")).isdecimal()]


_FIRST_LIMITS = [] if _set_for_dask_workers() else _environment_limits()


@cache
def _quota_limits(root: Path = Path("/")) -> list[int]:
    """The CPU quotas, in whole cores, of this process's Linux control groups and their parents.

    A container sees all of its host's cores, and is throttled if it uses more than its quota.
    """
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 1 names its controllers, and keeps the quota and its period in two files.
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group, mount = Path(path.lstrip("/")), root / "sys/fs/cgroup" / controllers
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):
                    text = " ".join((mount / folder / name).read_text() for name in files)
                    quota, period = map(int, text.split())
                    limits += [ceil(quota / period)] * (quota > 0)
    return limits


def allowed_threads() -> int:
    """The usable cores, or fewer where a quota, the environment, joblib or threadpoolctl says."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1, *_quota_limits()]
    overwritten = _set_for_dask_workers()
    limits += _FIRST_LIMITS if overwritten else _environment_limits()
    if "threadpoolctl" in sys.modules:
        pools = [library.num_threads for library in _controller().lib_controllers]
        # A library that loaded after Dask's change has taken it for a limit.
        limits += [max(pools, default=0)] if overwritten else pools
    return min(limit for limit in limits if limit)


@cache
def _blas() -> Any:
    """NumPy and SciPy each bring a library, and only those that are loaded can be found."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's last digits change with its threads, which also spin for long on a busy machine."""
    with _BLAS_LIMIT, _blas().limit(limits=1):
        yield


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """`map`, with only a few items in flight.

    The pool lasts for one call, so a forked process inherits no dead threads. A map within a map
    starts no more of them.
    """
    rest = iter(items)
    start = deque(islice(rest, 2))
    several = len(start) > 1 and not current_thread().name.startswith(WORKER)
    items = chain((start.popleft() for _ in range(len(start))), rest)
    threads = (threads or allowed_threads()) if several else 1
    if threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, WORKER)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        pool.shutdown()
    finally:
        # Ctrl-C does not wait for the items in hand.
        pool.shutdown(wait=False, cancel_futures=True)


def interruptibly(function: Callable[[Item], Result], item: Item) -> Result:
    """Call a slow kernel from another thread, since the main one must be free to hear Ctrl-C."""
    if current_thread() is not main_thread():
        return function(item)
    pool = ThreadPoolExecutor(1, "riskfit")
    try:
        return pool.submit(function, item).result()
    finally:
        pool.shutdown(wait=False)
