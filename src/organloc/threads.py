"""How many threads organloc uses, and a map over them."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_limit: int | None = None


def set_threads(count: int | None) -> None:
    """Use at most ``count`` threads in this process; ``None`` means every core that it may run on."""
    global _limit
    _limit = count


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(_limit or cores, cores))


def thread_map(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """``map`` on all threads, for work that releases the GIL: numpy, onnxruntime, compiled kernels."""
    if thread_count() == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(function, items))


def both(aside: Callable[[], Item], here: Callable[[], Outcome]) -> tuple[Item, Outcome]:
    """Do two jobs at once, if there is more than one thread."""
    if thread_count() == 1:
        return aside(), here()
    with ThreadPoolExecutor(1) as pool:
        first, second = pool.submit(aside), here()
        return first.result(), second
