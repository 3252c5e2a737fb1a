"""How many threads organloc uses, and how it spreads work over them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_limit: int | None = None
_blas_lock, _blas_holders = Lock(), 0
_blas_limiter: Any = None


def set_threads(count: int | None) -> None:
    """Use at most ``count`` threads in this process; ``None`` means every core that it may run on."""
    global _limit
    _limit = count


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(_limit or cores, cores))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep numpy's matrix products on the calling thread, until the last such block ends.

    Ours are small, and the BLAS threads would spin after each on the cores that our own threads need.
    """
    global _blas_holders, _blas_limiter
    with _blas_lock:
        if _blas_holders == 0:
            _blas_limiter = _blas_libraries().limit(limits=1)
        _blas_holders += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_holders -= 1
            if _blas_holders == 0:
                _blas_limiter.restore_original_limits()


@cache
def _blas_libraries() -> Any:
    import numpy  # noqa: F401 (the controller sees only what is loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@serial_blas()
def thread_map(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """``map`` on all threads, for work that releases the GIL: numpy, onnxruntime, compiled kernels."""
    outcomes: list[Any] = list(items)
    pending, helpers = iter(range(len(outcomes))), min(thread_count(), len(outcomes)) - 1

    def work() -> None:
        try:
            for number in pending:
                outcomes[number] = function(outcomes[number])
        finally:
            deque(pending, maxlen=0)  # after an error, the other threads stop too

    # The caller works too, and no item gets a future: most take less time than handing one over.
    with ThreadPoolExecutor(max(helpers, 1)) as pool:
        others = [pool.submit(work) for _ in range(helpers)]
        work()
        for other in others:
            other.result()
    return outcomes


@serial_blas()
def both(aside: Callable[[], Item], here: Callable[[], Outcome]) -> tuple[Item, Outcome]:
    """Do two jobs at once, if there is more than one thread."""
    if thread_count() == 1:
        return aside(), here()
    with ThreadPoolExecutor(1) as pool:
        first, second = pool.submit(aside), here()
        return first.result(), second
