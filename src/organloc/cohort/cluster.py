"""A Dask cluster as an executor."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import distributed
from distributed.utils import silence_logging_cmgr

from organloc.cohort import isolation
from organloc.cohort.workers import Pool
from organloc.core.errors import InputError

CONNECT_SECONDS = 10


@contextmanager
def cluster_pool(scheduler: str, team: str) -> Iterator[Pool]:
    with silence_logging_cmgr(logging.CRITICAL):  # we say what went wrong, once
        try:
            client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error

        def threads() -> int:
            try:
                return sum(client.nthreads().values())
            except Exception as error:
                raise InputError("Lost the Dask cluster. Run the same command again to go on.") from error

        with client:
            try:
                yield client.get_executor(pure=False), threads
            finally:
                with suppress(Exception):  # idle children end by themselves in time
                    client.run(isolation.dismiss, team, on_error="ignore")
