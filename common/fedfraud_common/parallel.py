"""The one thread pool, which spreads NumPy, torch and compiled kernels over all cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


_USABLE = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
CORES = max(1, int(os.environ.get("FEDFRAUD_THREADS") or _USABLE or 1))
_pool = ThreadPoolExecutor(CORES, thread_name_prefix="fedfraud-kernel")


def _forget_threads() -> None:
    global _pool
    _pool = ThreadPoolExecutor(CORES, thread_name_prefix="fedfraud-kernel")


os.register_at_fork(after_in_child=_forget_threads)


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on all cores. The function must not itself wait for the pool."""
    work = list(items)
    if len(work) < 2 or CORES == 1:
        return [function(item) for item in work]
    return list(_pool.map(function, work))


def chunks(rows: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
