"""Running a job in a child process, so that a decoder that crashes or hangs costs one scan and no worker.

Each thread borrows a child, which keeps its models loaded from one job to the next. A job goes in steps:
the first finds the scans in its files, and each further step does one of them. Jobs and replies are
pickled; ``child.py`` is the other end.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from organloc.cohort.records import Failure

# Workers already fill the cores, so no library may start a thread pool of its own.
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMBA_NUM_THREADS",
    ),
    "1",
)
ATTEMPTS = 2  # a child can also be killed from outside, through no fault of the scan


class Child:
    """A process that is started when it is needed, and again after it has died."""

    def __init__(self) -> None:
        self.is_busy = True
        self._is_dismissed = False
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, job: bytes, step: int, timeout: float) -> Any:
        """The reply, or a ``Failure`` that says what happened to the process."""
        for _ in range(ATTEMPTS):
            with _lock:
                if self._is_dismissed:
                    break
                process = self._process = self._process or _start()
            started = time.monotonic()
            if (reply := _exchange(process, (timeout, step, job), timeout)) is not None:
                return reply
            self._process = None
            cause = _end(process)
            if time.monotonic() - started >= timeout:
                return Failure(f"Reading it hung: there was no result after {timeout:g} s.")
        if self._is_dismissed:
            return Failure("The run was stopped.", is_transient=True)
        return Failure(f"Reading it crashed the process ({cause}).")

    def dismiss(self) -> None:
        self._is_dismissed = True
        if process := self._process:
            process.kill()
            if not self.is_busy:  # or else the thread that waits for it tidies up
                _end(process)


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "organloc.cohort.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # decoders print there, across the progress bar
        env={**os.environ, **ONE_THREAD, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )


def _exchange(process: subprocess.Popen[bytes], request: tuple[float, int, bytes], timeout: float) -> Any:
    assert process.stdin and process.stdout
    timer = threading.Timer(timeout, process.kill)
    timer.daemon = True
    timer.start()
    try:
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
    finally:
        timer.cancel()


def _end(process: subprocess.Popen[bytes]) -> str:
    """Close a process that has died or been killed, and say what ended it."""
    with suppress(OSError), process:
        pass
    code = process.wait()
    return str(signal.strsignal(-code)) if code < 0 else f"exit status {code}"


_lock = threading.Lock()
_children: defaultdict[str, list[Child]] = defaultdict(list)  # by team: each run has its own
_dismissed: set[str] = set()


def run_isolated(team: str, job: bytes, timeout: float) -> list[Any]:
    """The task of an executor. Returns the replies to every step of a pickled ``job``."""
    with _lock:
        child = next((child for child in _children[team] if not child.is_busy), None)
        if team in _dismissed:
            return [Failure("The run was stopped.", is_transient=True)]
        if child is None:
            _children[team].append(child := Child())
        child.is_busy = True
    try:
        first = child.ask(job, 0, timeout)
        rest = [child.ask(job, step, timeout) for step, _ in enumerate(getattr(first, "scans", ()), 1)]
        return [first, *rest]
    finally:
        child.is_busy = False


def dismiss(team: str) -> None:
    """End this worker's children of ``team``, busy or not."""
    with _lock:
        _dismissed.add(team)
        for child in _children.pop(team, ()):
            child.dismiss()
