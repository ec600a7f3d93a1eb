"""The thread count, and parallel maps over row chunks."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import threadpoolctl

from askew._core.progress import track_progress
from askew.settings import Count, check_parameter

MIN_THREADED_ROWS = 20_000  # With fewer in each column, threads would mostly wait for the GIL.

_thread_count: int | None = None
_pool_lock = threading.Lock()


def set_threads(count: int) -> None:
    """Use `count` threads in this process: in askew's kernels, in BLAS and in PyTorch.

    Examples
    --------
    >>> import askew
    >>> askew.set_threads(1)
    """
    global _thread_count
    check_parameter("The number of threads", count, Count)
    _thread_count = count
    os.environ["OMP_NUM_THREADS"] = str(count)  # For libraries that are not imported yet.
    threadpoolctl.threadpool_limits(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


def get_thread_count() -> int:
    """Return the count from `set_threads`, else OMP_NUM_THREADS, else every core this process may use."""
    if _thread_count is not None:
        return _thread_count
    if (configured := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(configured):
        return int(configured)
    return os.process_cpu_count() or 1


def split_range(n_rows: int, size: int) -> list[slice]:
    """Return consecutive slices of at most `size` rows that cover `n_rows`."""
    size = max(size, 1)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


@functools.cache
def _get_blas_controller(has_scipy: bool) -> threadpoolctl.ThreadpoolController:
    """`has_scipy` keys the cache, since SciPy loads a BLAS of its own on first use."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextmanager
def acquire_thread_pool() -> Iterator[bool]:
    """Yield whether the caller may run a pool. Meanwhile BLAS and nested maps use one thread."""
    if get_thread_count() == 1 or not _pool_lock.acquire(blocking=False):
        yield False
        return
    try:
        with _get_blas_controller("scipy.linalg" in sys.modules).limit(limits=1):
            yield True
    finally:
        _pool_lock.release()


def map_parallel[T, R](
    function: Callable[[T], R], items: Iterable[T], description: str = "Scoring"
) -> list[R]:
    """Map `function` over `items` on threads. The pool lives for one call, so forking is safe."""
    items = list(items)
    if len(items) < 2:
        return [function(item) for item in items]
    with acquire_thread_pool() as has_pool:
        if not has_pool:
            return [function(item) for item in track_progress(items, description)]
        pool = ThreadPoolExecutor(min(get_thread_count(), len(items)))
        try:
            return list(track_progress(pool.map(function, items), description, len(items)))
        finally:
            pool.shutdown(cancel_futures=True)


def map_columns[T, R](function: Callable[[T], R], columns: Iterable[T], row_count: int) -> list[R]:
    """Map `function` over the columns of a table, on threads if its `row_count` makes them worthwhile."""
    if row_count < MIN_THREADED_ROWS:
        return [*map(function, columns)]
    return map_parallel(function, columns, "Reading columns")


def map_with_prefetch[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map `function` lazily and in order over `items`, prefetching a few results on threads."""
    if get_thread_count() == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(min(get_thread_count(), 8)) as pool:
        yield from pool.map(function, items, buffersize=min(2 * get_thread_count(), 16))
