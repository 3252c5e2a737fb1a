"""Running jobs on Dask: on workers of our own, or on a cluster that the user names."""

import json
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, TypeVar

import dask.config
import distributed
from dask.system import CPU_COUNT
from distributed.comm import inproc
from distributed.utils import silence_logging_cmgr

from organloc.cohort import isolation
from organloc.errors import InputError

Tag = TypeVar("Tag")
Replies = list[dict[str, Any]]

JOBS_PER_THREAD = 3  # in flight: enough that no thread waits, few enough that memory stays flat
RECOUNT_SECONDS = 5  # a cluster grows as its batch jobs start
CONNECT_SECONDS = 10
# Our own workers only wait for their children, so there is nothing to watch or to balance.
_QUIET = {
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.low-level-log-length": 0,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-ttl": None,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


class Workers:
    """Runs requests through ``isolation.run_isolated`` on a Dask client."""

    def __init__(self, client: Any, team: str, timeout: float) -> None:
        self._client, self._team, self._timeout = client, team, timeout

    def map(self, jobs: Iterable[tuple[Tag, dict[str, Any]]]) -> Iterator[tuple[Tag, Replies]]:
        """Yield each job's tag and replies as it finishes. Takes from ``jobs`` only as workers come free."""
        jobs = iter(jobs)
        tags: dict[Any, Tag] = {}
        finished = distributed.as_completed(loop=self._client.loop)
        window, counted = 0, -float("inf")
        try:
            while True:
                if time.monotonic() - counted > RECOUNT_SECONDS:
                    threads = sum(self._client.nthreads().values())
                    window, counted = JOBS_PER_THREAD * max(threads, 2), time.monotonic()
                for tag, request in islice(jobs, max(window - len(tags), 0)):
                    future = self._client.submit(
                        isolation.run_isolated, self._team, json.dumps(request), self._timeout, pure=False
                    )
                    tags[future] = tag
                    finished.add(future)
                if not tags:
                    return
                future = next(finished)
                yield tags.pop(future), _replies(future)
        finally:
            for future in tags:
                future.release()


def _replies(future: Any) -> Replies:
    try:
        replies = json.loads(future.result())
    except distributed.KilledWorker:
        return [{"failure": "Every Dask worker that tried it died.", "passing": True}]
    except (distributed.CancelledError, OSError) as error:
        raise InputError("Lost the Dask cluster. Run the same command again to go on.") from error
    except Exception as error:
        raise InputError(
            f"The cluster cannot run organloc; is it installed on every node? {error!r}"
        ) from error
    for reply in replies:
        if "fatal" in reply:
            raise InputError(f"A worker cannot run organloc: {reply['fatal']}")
    return replies


@contextmanager
def start_workers(scheduler: str | None, count: int | None, timeout: float) -> Iterator[Workers]:
    """Join the cluster at ``scheduler``, or start ``count`` workers here; by default, one for each core."""
    team = os.urandom(8).hex()
    with ExitStack() as stack:
        if scheduler is None:
            stack.enter_context(dask.config.set(_QUIET))
            cluster = stack.enter_context(_local_cluster(count or CPU_COUNT))
            client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
            stack.callback(isolation.dismiss, team)
        else:
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # we say what went wrong, once
            client = stack.enter_context(_join(scheduler))
            stack.callback(_dismiss_everywhere, client, team)
        yield Workers(client, team, timeout)


def _join(scheduler: str) -> Any:
    try:
        return distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error


def _dismiss_everywhere(client: Any, team: str) -> None:
    if client.status == "running":
        with suppress(Exception):  # idle children end by themselves in time
            client.run(isolation.dismiss, team, on_error="ignore")


class _WithoutHttp:
    """Dask opens an HTTP port on every node, even one with no dashboard."""

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        pass


class _Scheduler(_WithoutHttp, distributed.Scheduler):
    pass


class _Worker(_WithoutHttp, distributed.Worker):
    pass


def _local_cluster(count: int) -> Any:
    """A scheduler and a worker inside this process, which therefore open no port at all.

    The work is done in the ``count`` children of the worker's threads. Unlike Dask's own processes, they
    do not import the caller's script, so it needs no ``__main__`` guard.
    """
    # Dask would find an address for its in-process names by pointing a socket at a public server.
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
    common = {"protocol": "inproc://", "dashboard": False}
    return distributed.SpecCluster(
        scheduler={"cls": _Scheduler, "options": common},
        workers={"local": {"cls": _Worker, "options": {**common, "nthreads": count, "memory_limit": 0}}},
        silence_logs=logging.CRITICAL,
    )
