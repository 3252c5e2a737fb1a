"""Running jobs on any executor: threads here, or a Dask cluster.

Either way, the work is done in child processes.
"""

import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

from organloc.cohort import isolation
from organloc.cohort.records import Failure
from organloc.core.errors import InputError
from organloc.threads import thread_count

Tag = TypeVar("Tag")
Pool = tuple[Executor, Callable[[], int]]  # and how many jobs it can run at once, by now

JOBS_PER_THREAD = 3  # in flight: enough that no thread waits, few enough that memory stays flat
RECOUNT_SECONDS = 5  # a cluster grows as its batch jobs start


class Workers(ExitStack):
    """Joins the cluster at ``scheduler``, or starts ``count`` workers here, when the first job comes.

    ``most_jobs`` bounds how many run at once, however large the cluster.
    """

    def __init__(
        self, scheduler: str | None, count: int | None, timeout: float, most_jobs: int | None = None
    ) -> None:
        super().__init__()
        self._most_jobs = most_jobs or sys.maxsize
        self._scheduler, self._count, self._timeout, self._team = (
            scheduler,
            count,
            timeout,
            os.urandom(8).hex(),
        )

    @cached_property
    def _pool(self) -> Pool:
        if self._scheduler is None:
            return self.enter_context(_local_pool(self._count or thread_count(), self._team))
        from organloc.cohort.cluster import cluster_pool

        return self.enter_context(cluster_pool(self._scheduler, self._team))

    def __call__(self, jobs: Iterable[tuple[Tag, Any]]) -> Iterator[tuple[Tag, list[Any]]]:
        """Yield each job's tag and replies as it finishes. Takes from ``jobs`` only as workers come free."""
        (executor, capacity), jobs = self._pool, iter(jobs)
        tags: dict[Future[list[Any]], Tag] = {}
        window, counted = 0, -float("inf")
        while True:
            if time.monotonic() - counted > RECOUNT_SECONDS:
                window, counted = min(JOBS_PER_THREAD * max(capacity(), 2), self._most_jobs), time.monotonic()
            for tag, job in islice(jobs, max(window - len(tags), 0)):
                tags[
                    executor.submit(isolation.run_isolated, self._team, pickle.dumps(job), self._timeout)
                ] = tag
            if not tags:
                return
            for future in wait(tags, RECOUNT_SECONDS, FIRST_COMPLETED).done:
                yield tags.pop(future), _replies(future)


def _replies(future: Future[list[Any]]) -> list[Any]:
    try:
        replies = future.result()
    except Exception as error:
        if type(error).__name__ == "KilledWorker":
            return [Failure("Every Dask worker that tried it died.", is_transient=True)]
        raise InputError(
            f"Lost the workers, or they cannot run organloc: {error!r}. Is it installed on every node? "
            "Run the same command again to go on."
        ) from error
    for reply in replies:
        if isinstance(reply, Failure) and reply.is_fatal:
            raise InputError(reply.message)
    return replies


@contextmanager
def _local_pool(count: int, team: str) -> Iterator[Pool]:
    with ThreadPoolExecutor(count) as executor:
        try:
            yield executor, lambda: count
        finally:
            isolation.dismiss(team)
